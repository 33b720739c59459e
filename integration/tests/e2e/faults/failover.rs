//! Failover between members, and the conditions that suppress it.

use super::*;
use crate::support::shared_fleet::{Fixture, SharedFleet};

const MEMBERS: [&str; 3] = ["paris", "lyon", "berlin"];

static FLEET: SharedFleet = SharedFleet::new(|| Box::pin(start_fixture()));

/// Runs `test` alone on the shared fleet, with one proxy per entry of [`MEMBERS`], and then deletes
/// its SelectiveDeployments.
fn run_failover_test(test: impl AsyncFnOnce(&Fleet, &[Proxy])) {
    FLEET.run_exclusive(async |Fixture { fleet, proxies, .. }| {
        test(fleet, proxies).await;
        for member in MEMBERS {
            fleet.wait_for_member_condition(member, "Ready=True").await;
        }
        fleet
            .hub
            .kubectl(&["delete", "sd", "--all", "-n", "shop"])
            .await
            .expect_success();
        for member in &fleet.members {
            wait_until("all pods are deleted", async || {
                member.list("pods", "shop").await.is_empty()
            })
            .await;
        }
        fleet.wait_for_quiescence().await;
    });
}

/// Starts three members with one node each, in order of distance from Paris.
async fn start_fixture() -> Fixture {
    let fleet = Fleet::builder(&MEMBERS).with_controllers().start().await;
    for (member, city) in fleet.members.iter().zip(["Paris", "Lyon", "Berlin"]) {
        member.add_nodes(&[city]).await;
    }
    let proxies = register_through_proxies::<3>(&fleet).await.into();
    let landfall = fleet.start_landfall(&[]).await;
    for member in MEMBERS {
        fleet
            .hub
            .wait_for_match("mcl", member, |member| member["status"]["readyNodes"] == 1)
            .await;
    }
    fleet.hub.ensure_namespace("shop").await;
    Fixture {
        landfall,
        proxies,
        fleet,
    }
}

fn build_nearest_paris_deployment(
    name: &str,
    count: u32,
    manifests: Value,
    failover_delay: &str,
) -> Value {
    let selectors = json!([{"near": {"lat": 48.86, "lon": 2.35}, "count": count}]);
    let failover = json!({"nodeAfter": failover_delay, "clusterAfter": failover_delay});
    build_selective_deployment(
        &format!("shop/{name}"),
        json!({"manifests": manifests, "selectors": selectors, "failover": failover}),
    )
}

/// Returns the members that have the object `shop/{name}`.
async fn list_members_with_object(fleet: &Fleet, kind: &str, name: &str) -> Vec<&'static str> {
    let mut members = Vec::new();
    for member in MEMBERS {
        if fleet[member].exists(kind, &format!("shop/{name}")).await {
            members.push(member);
        }
    }
    members
}

async fn wait_until_only_in_member(fleet: &Fleet, name: &str, member: &str) {
    wait_until_eq("the workload is in one member", [member], async || {
        list_members_with_object(fleet, "deploy", name).await
    })
    .await;
    fleet
        .wait_for_condition(&format!("shop/{name}"), "Ready=True")
        .await;
}

/// Returns the reasons of the Events about the SelectiveDeployment `shop/{name}`.
async fn list_event_reasons(fleet: &Fleet, name: &str) -> Vec<String> {
    fleet
        .hub
        .list("events", "shop")
        .await
        .iter()
        .filter(|event| event["involvedObject"]["name"] == name)
        .map(|event| as_str(&event["reason"]).to_owned())
        .collect()
}

async fn wait_for_event(fleet: &Fleet, name: &str, reason: &str) {
    wait_until(&format!("shop/{name} has a {reason} Event"), async || {
        let reasons = list_event_reasons(fleet, name).await;
        check_that(reasons.iter().any(|actual| actual == reason), reasons)
    })
    .await;
}

/// Deploys the one-pod Deployment `name`, and waits until it is ready in the member `paris`.
async fn deploy_to_paris(fleet: &Fleet, name: &str, failover_delay: &str) {
    let manifests = json!([build_deployment(name, 1)]);
    fleet
        .hub
        .apply(build_nearest_paris_deployment(
            name,
            1,
            manifests,
            failover_delay,
        ))
        .await;
    wait_until_only_in_member(fleet, name, "paris").await;
}

fn build_total_deployment(name: &str, replicas: u32) -> Value {
    let spec = json!({"manifests": [build_deployment(name, replicas)], "replicas": "Total"});
    build_selective_deployment(&format!("shop/{name}"), spec)
}

#[test]
fn failover_removes_old_copy_only_after_replacement_is_ready() {
    run_failover_test(async |fleet, _| {
        let paris = &fleet["paris"];
        let lyon = &fleet["lyon"];
        let start_time = fleet.now();
        deploy_to_paris(fleet, "web", "1s").await;
        // Events are written asynchronously, so wait for any pending one before asserting absence.
        fleet.wait_for_barrier(&MEMBERS).await;
        assert_eq!(
            list_event_reasons(fleet, "web").await,
            [""; 0],
            "a successful placement records no Event"
        );

        // A quota of zero pods prevents the replacement from starting.
        let metadata = json!({"name": "shop", "labels": {"landfall.dev/tenant": "true"}});
        lyon.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
            .await;
        let quota = json!({
            "apiVersion": "v1",
            "kind": "ResourceQuota",
            "metadata": {"name": "none"},
            "spec": {"hard": {"pods": "0"}},
        });
        lyon.apply_in_namespace("shop", quota).await;
        lyon.patch_status(
            "resourcequota",
            "shop/none",
            json!({"hard": {"pods": "0"}, "used": {"pods": "0"}}),
        )
        .await;
        paris.set_node_cordoned("paris-1", true).await;
        lyon.wait_for_object("deploy", "shop/web").await;
        fleet.wait_for_quiescence().await;
        assert_no_removals_since(paris, start_time);
        assert_eq!(paris.list_pod_nodes("shop").await, ["paris-1"]);
        lyon.delete("resourcequota", "shop/none").await;
        wait_until_only_in_member(fleet, "web", "lyon").await;
        wait_for_event(fleet, "web", "Failover").await;

        // The label of the old node is removed last, after its pod.
        paris
            .wait_for_match("node", "paris-1", |node| {
                !has_selection_label(&node["metadata"]["labels"])
            })
            .await;
        paris.set_node_cordoned("paris-1", false).await;
    });
}

#[test]
fn workload_does_not_return_to_flapping_member() {
    run_failover_test(async |fleet, proxies| {
        let paris = &fleet["paris"];
        deploy_to_paris(fleet, "moved", "1s").await;
        paris.set_node_cordoned("paris-1", true).await;
        wait_until_only_in_member(fleet, "moved", "lyon").await;
        paris
            .wait_for_match("node", "paris-1", |node| {
                !has_selection_label(&node["metadata"]["labels"])
            })
            .await;
        fleet.wait_for_quiescence().await;

        // First the node and then the connection fails, each for longer than the failover delay.
        let start_time = fleet.now();
        paris.set_node_cordoned("paris-1", false).await;
        paris.mark_node_unreachable("paris-1").await;
        assert_no_member_writes_for(fleet, start_time, 2).await;
        paris.mark_node_ready("paris-1").await;
        proxies[0].refuse_connections();
        assert_no_member_writes_for(fleet, start_time, 2).await;
        proxies[0].clear_faults();
        fleet.wait_for_member_condition("paris", "Ready=True").await;
        assert_no_member_writes_for(fleet, start_time, 1).await;
    });
}

#[test]
fn volumes_and_jobs_fail_over_only_when_enabled() {
    run_failover_test(async |fleet, proxies| {
        let paris = &fleet["paris"];
        let mut with_volume = build_deployment("db", 1);
        with_volume["spec"]["template"]["spec"]["volumes"] =
            json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        let pod = json!({
            "restartPolicy": "Never",
            "containers": [{"name": "app", "image": "endless:1"}],
        });
        let job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "job"},
            "spec": {"template": {"spec": pod}},
        });
        for (name, manifest) in [("db", with_volume), ("job", job)] {
            fleet
                .hub
                .apply(build_nearest_paris_deployment(
                    name,
                    1,
                    json!([manifest]),
                    "1s",
                ))
                .await;
        }
        paris.wait_for_object("deploy", "shop/db").await;
        paris.wait_for_object("job", "shop/job").await;
        deploy_to_paris(fleet, "stateless", "1s").await;

        // The failover of the stateless workload shows that the failover delay has elapsed.
        paris.set_node_cordoned("paris-1", true).await;
        wait_until_only_in_member(fleet, "stateless", "lyon").await;
        fleet.wait_for_quiescence().await;
        let start_time = fleet.now();
        paris.mark_node_unreachable("paris-1").await;
        assert_no_member_writes_for(fleet, start_time, 2).await;
        paris.mark_node_ready("paris-1").await;
        proxies[0].refuse_connections();
        assert_no_member_writes_for(fleet, start_time, 2).await;
        proxies[0].clear_faults();
        fleet.wait_for_member_condition("paris", "Ready=True").await;
        assert_eq!(
            list_members_with_object(fleet, "deploy", "db").await,
            ["paris"]
        );
        assert_eq!(
            list_members_with_object(fleet, "job", "job").await,
            ["paris"]
        );

        fleet
            .hub
            .patch(
                "sd",
                "shop/db",
                json!({"spec": {"failover": {"enabled": true}}}),
            )
            .await;
        fleet["lyon"].wait_for_object("deploy", "shop/db").await;
        paris.set_node_cordoned("paris-1", false).await;
    });
}

#[test]
fn unreachable_member_is_replaced_and_pruned_on_return() {
    run_failover_test(async |fleet, proxies| {
        deploy_to_paris(fleet, "replaced", "1s").await;
        proxies[0].refuse_connections();
        fleet["lyon"]
            .wait_for_object("deploy", "shop/replaced")
            .await;
        proxies[0].clear_faults();
        wait_until_only_in_member(fleet, "replaced", "lyon").await;
        wait_for_event(fleet, "replaced", "Failover").await;
    });
}

#[test]
fn ownership_conflict_records_event() {
    run_failover_test(async |fleet, _| {
        fleet
            .hub
            .apply(build_config_map_deployment("first", "1"))
            .await;
        wait_for_config_map(&fleet["paris"], "first", "1").await;
        let spec = json!({"manifests": [build_config_map("first", "2")]});
        fleet
            .hub
            .apply(build_selective_deployment("shop/second", spec))
            .await;
        wait_for_event(fleet, "second", "Conflict").await;
    });
}

#[test]
fn drain_annotation_empties_member() {
    run_failover_test(async |fleet, _| {
        let set_drain = async |value: Value| {
            let patch = json!({"metadata": {"annotations": {"landfall.dev/drain": value}}});
            fleet
                .hub
                .patch("secret", "landfall-system/paris", patch)
                .await;
        };
        deploy_to_paris(fleet, "drained", "1s").await;
        fleet
            .hub
            .apply(build_config_map_deployment("everywhere", "1"))
            .await;
        wait_for_config_map(&fleet["paris"], "everywhere", "1").await;

        set_drain("true".into()).await;
        wait_until_only_in_member(fleet, "drained", "lyon").await;
        fleet["paris"]
            .wait_for_deletion("configmap", "shop/everywhere")
            .await;
        set_drain(Value::Null).await;
        wait_for_config_map(&fleet["paris"], "everywhere", "1").await;
    });
}

#[test]
fn circuit_breaker_suspends_failover_when_all_members_are_unreachable() {
    run_failover_test(async |fleet, proxies| {
        deploy_to_paris(fleet, "counted", "8s").await;
        fleet.hub.apply(build_total_deployment("total", 6)).await;
        fleet.wait_for_condition("shop/total", "Ready=True").await;
        fleet.wait_for_quiescence().await;

        let start_time = fleet.now();
        for proxy in proxies {
            proxy.refuse_connections();
        }
        fleet
            .hub
            .wait_for_match("sd", "shop/counted", |deployment| {
                get_condition(deployment, "Placed")["reason"] == "FailoverBraked"
            })
            .await;
        assert_no_member_writes_for(fleet, start_time, 9).await;
        // The member that has the workload reconnects last, after its failover delay has elapsed.
        proxies[2].clear_faults();
        fleet
            .wait_for_member_condition("berlin", "Ready=True")
            .await;
        assert_no_member_writes_for(fleet, start_time, 1).await;
        proxies[1].clear_faults();
        fleet.wait_for_member_condition("lyon", "Ready=True").await;
        proxies[0].clear_faults();
        fleet.wait_for_condition("shop/counted", "Ready=True").await;
        fleet.wait_for_condition("shop/total", "Ready=True").await;
        assert_no_member_writes_for(fleet, start_time, 1).await;
    });
}

#[test]
fn scaling_during_brief_outage_removes_no_pod() {
    run_failover_test(async |fleet, proxies| {
        let hub = &fleet.hub;
        let paris = &fleet["paris"];
        let start_time = fleet.now();
        // The delay must exceed the outage, including its detection and the reconnect backoff.
        deploy_to_paris(fleet, "unmoved", "45s").await;
        hub.apply(build_total_deployment("scaled", 6)).await;
        fleet.wait_for_condition("shop/scaled", "Ready=True").await;
        let pods = paris.list_uids("pods", "shop").await;

        proxies[0].refuse_connections();
        fleet
            .wait_for_member_condition("paris", "Ready=False")
            .await;
        hub.apply(build_total_deployment("scaled", 9)).await;
        hub.wait_for_match("sd", "shop/scaled", |scaled| {
            scaled["status"]["observedGeneration"] == 2
        })
        .await;
        fleet.wait_for_quiescence().await;
        proxies[0].clear_faults();
        hub.wait_for_match("sd", "shop/scaled", |scaled| {
            scaled["status"]["readyPods"] == 9 && get_condition(scaled, "Ready")["status"] == "True"
        })
        .await;
        assert_uids_retained(&pods, &paris.list_uids("pods", "shop").await);
        for member in &fleet.members {
            assert_no_removals_since(member, start_time);
        }
    });
}

#[track_caller]
fn assert_no_removals_since(member: &Cluster, start_time: Timestamp) {
    let mut removals = member.list_writes_since(start_time);
    removals.retain(AuditedWrite::is_removal);
    assert_eq!(removals, []);
}
