//! A restart causes no writes, however slowly the initial lists complete.

use std::time::Duration;

use super::*;

const MEMBERS: [&str; 2] = ["east", "west"];

/// Deploys two workloads and waits until they are ready: one selects by country, and one selects
/// the node nearest to Lyon, which is in `west`.
async fn deploy_workloads(fleet: &Fleet) {
    fleet["east"].add_nodes(&["Paris"]).await;
    fleet["west"].add_nodes(&["Lyon", "Berlin"]).await;
    fleet.hub.ensure_namespace("shop").await;
    for member in MEMBERS {
        fleet.wait_for_member_condition(member, "Ready=True").await;
    }
    let get_node_counts = async || {
        json!(
            fleet
                .hub
                .list("mcl", "")
                .await
                .iter()
                .map(|m| &m["status"]["nodes"])
                .collect::<Vec<_>>()
        )
    };
    wait_until_eq("all nodes are known", json!([1, 2]), get_node_counts).await;

    fleet
        .hub
        .apply(build_selective_deployment(
            "shop/web",
            build_france_spec(&[
                build_deployment("web", 1),
                build_config_map("settings", "a"),
            ]),
        ))
        .await;
    let nearest = json!({
        "manifests": [build_deployment("nearest", 1)],
        "selectors": [{"near": {"lat": 45.76, "lon": 4.84}, "count": 1}],
        "failover": {"nodeAfter": "1s", "clusterAfter": "10s"},
    });
    fleet
        .hub
        .apply(build_selective_deployment("shop/nearest", nearest))
        .await;
    fleet.wait_for_condition("shop/web", "Ready=True").await;
    fleet.wait_for_condition("shop/nearest", "Ready=True").await;
    fleet.wait_for_barrier(&MEMBERS).await;
}

#[tokio::test]
async fn restart_of_converged_fleet_writes_nothing() {
    let fleet = Fleet::builder(&MEMBERS).with_controllers().start().await;
    fleet.register_all_members().await;
    let mut landfall = fleet.start_landfall(&[]).await;
    deploy_workloads(&fleet).await;
    let pods = fleet["west"].list_uids("pods", "shop").await;
    let start_time = fleet.now();

    assert!(
        landfall.stop().await.success(),
        "SIGTERM exits with status 0"
    );
    landfall.restart().await;
    fleet.wait_for_barrier(&MEMBERS).await;

    // A standby takes over from a leader that is killed.
    let standby = fleet.start_landfall(&[]).await;
    assert_eq!(
        standby.scrape_metric("landfall_leader", &[]).await,
        Some(0.0)
    );
    landfall.kill();
    standby.wait_until_leader().await;
    fleet.wait_for_barrier(&MEMBERS).await;

    assert_no_writes(fleet.list_writes_since(start_time));
    assert_eq!(fleet["west"].list_uids("pods", "shop").await, pods);
}

#[tokio::test]
async fn slow_lists_after_a_restart_delete_and_move_nothing() {
    let fleet = Fleet::builder(&MEMBERS).with_controllers().start().await;
    let hub = fleet.hub.start_proxy();
    let west = fleet["west"].start_proxy();
    fleet.register_member("east", &[]).await;
    fleet
        .register_kubeconfig("west", west.kubeconfig(), &[])
        .await;
    let landfall = fleet.start_landfall(&[]).await;
    deploy_workloads(&fleet).await;
    landfall.stop().await;
    let start_time = fleet.now();
    let check_no_member_writes = async || {
        check_that(
            list_member_writes(&fleet, start_time).is_empty(),
            list_member_writes(&fleet, start_time),
        )
    };

    hub.delay_lists(WAIT_TIMEOUT);
    west.delay_lists(WAIT_TIMEOUT);
    let landfall = fleet.spawn_landfall(&hub.kubeconfig(), &[]);
    wait_until("Landfall lists SelectiveDeployments", async || {
        hub.requests()
            .iter()
            .any(|line| line.contains("/selectivedeployments?"))
    })
    .await;
    assert_holds_for(
        Duration::from_secs(30),
        "no member is written to before the hub cache syncs",
        check_no_member_writes,
    )
    .await;
    assert_eq!(landfall.get_as("", "/healthz").await.status, 200);
    assert_eq!(landfall.get_as("", "/readyz").await.status, 503);

    hub.clear_faults();
    landfall.wait_until_ready().await;
    assert_holds_for(
        Duration::from_secs(30),
        "no member is written to before all member caches sync",
        check_no_member_writes,
    )
    .await;
    west.clear_faults();
    fleet.wait_for_barrier(&MEMBERS).await;

    assert_no_writes(list_member_writes(&fleet, start_time));
    fleet.wait_for_condition("shop/nearest", "Ready=True").await;
    assert_eq!(
        fleet.hub.get("sd", "shop/nearest").await["status"]["placements"][0]["nodes"],
        json!(["lyon-1"])
    );
}
