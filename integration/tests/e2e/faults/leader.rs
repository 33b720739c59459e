//! Leader election between two replicas.

use super::*;

async fn is_leader(landfall: &Landfall) -> bool {
    landfall.scrape_metric("landfall_leader", &[]).await == Some(1.0)
}

#[tokio::test]
async fn only_one_replica_writes_across_leader_changes() {
    let fleet = Fleet::builder(&["eu"])
        .with_user("landfall-b", &["system:masters"])
        .start()
        .await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    eu.add_nodes(&["Paris"]).await;
    fleet.register_all_members().await;
    let mut replica_a = fleet.start_landfall(&SHORT_LEASE).await;
    replica_a.wait_until_leader().await;
    fleet.wait_for_member_condition("eu", "Ready=True").await;
    hub.ensure_namespace("shop").await;
    hub.apply(build_config_map_deployment("web", "1")).await;
    fleet.wait_for_condition("shop/web", "Ready=True").await;

    // The replicas use different users, so that the hub's audit log distinguishes their writes.
    let mut replica_b = fleet.spawn_landfall(&hub.kubeconfig_for_user("landfall-b"), &SHORT_LEASE);
    let list_replica_b_writes = |start_time| {
        hub.list_writes_since(start_time)
            .into_iter()
            .filter(|write| write.user == "landfall-b")
            .collect::<Vec<_>>()
    };
    replica_b.wait_until_ready().await;
    let start_time = fleet.now();
    hub.apply(build_config_map_deployment("web", "2")).await;
    wait_until(
        "the standby serves the status that the leader wrote",
        async || {
            let served = replica_b
                .get("/api/v1/placements/shop/web")
                .await
                .parse_json();
            check_that(
                served["revision"] == 2 && served["readyClusters"] == 1,
                served,
            )
        },
    )
    .await;
    assert!(!is_leader(&replica_b).await);
    assert_eq!(list_replica_b_writes(start_time), []);

    // A graceful shutdown releases the Lease, so the standby need not wait for it to expire.
    fleet.wait_for_quiescence().await;
    let start_time = fleet.now();
    assert!(replica_a.stop().await.success());
    let is_release = |write: &AuditedWrite| {
        write.resource == "leases"
            && write.verb == "update"
            && write.body["spec"]["holderIdentity"].is_null()
    };
    assert!(
        hub.read_audit_log()
            .iter()
            .any(|write| write.received_at > start_time && is_release(write))
    );
    replica_b.wait_until_leader().await;
    replica_a.restart().await;
    replica_b.kill();
    replica_a.wait_until_leader().await;
    fleet.wait_for_barrier(&["eu"]).await;
    assert_eq!(fleet.list_writes_since(start_time), []);

    // A suspended leader resumes with a backlog of watch events and stale leadership state.
    replica_b.restart().await;
    replica_a.restart().await;
    replica_b.wait_until_leader().await;
    replica_b.suspend();
    hub.apply(build_config_map_deployment("web", "3")).await;
    wait_for_config_map(eu, "web", "3").await;
    hub.apply(build_config_map_deployment("web", "4")).await;
    wait_for_config_map(eu, "web", "4").await;
    fleet.wait_for_quiescence().await;
    let start_time = fleet.now();
    replica_b.resume();
    wait_until("the former leader steps down", async || {
        !is_leader(&replica_b).await
    })
    .await;
    fleet.wait_for_barrier(&["eu"]).await;
    assert_eq!(fleet.list_writes_since(start_time), []);

    // The former leader can acquire the Lease again.
    replica_a.stop().await;
    hub.apply(build_config_map_deployment("web", "5")).await;
    wait_for_config_map(eu, "web", "5").await;
}
