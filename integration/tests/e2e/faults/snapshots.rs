//! Restoring the hub's etcd from a snapshot undoes nothing in the members.

use super::*;

/// Starts a hub that can be restored, and deploys `shop/web` with the dependency `settings` to the
/// members with the label `env=prod`. Returns the path of a snapshot of the hub.
async fn deploy_and_save_snapshot(members: &[&str]) -> (Fleet, Landfall, String) {
    let fleet = Fleet::builder(members).with_own_etcd("hub").start().await;
    let hub = &fleet.hub;
    fleet.register_all_members().await;
    fleet.register_member("eu", &[("env", "prod")]).await;
    let landfall = fleet.start_landfall(&[]).await;
    hub.ensure_namespace("shop").await;
    set_settings(&fleet, "old").await;
    let mut deployment = build_config_map_deployment("web", "1");
    deployment["spec"]["clusters"] = json!({"matchLabels": {"env": "prod"}});
    deployment["spec"]["dependencies"] = json!([{"kind": "ConfigMap", "name": "settings"}]);
    hub.apply(deployment).await;
    fleet.wait_for_condition("shop/web", "Ready=True").await;
    fleet.wait_for_quiescence().await;
    let snapshot = hub.save_snapshot().await;
    (fleet, landfall, snapshot)
}

async fn set_settings(fleet: &Fleet, value: &str) {
    fleet
        .hub
        .apply_in_namespace("shop", build_config_map("settings", value))
        .await;
}

async fn wait_for_revision(fleet: &Fleet, member: &str, revision: u32) {
    fleet
        .hub
        .wait_for_match("sd", "shop/web", |actual| {
            find_placement(actual, member)["revision"] == revision
        })
        .await;
}

async fn wait_for_hub_behind(fleet: &Fleet, member: &str) {
    fleet
        .hub
        .wait_for_match("sd", "shop/web", |actual| {
            find_placement(actual, member)["reason"] == "HubBehind"
        })
        .await;
}

#[tokio::test]
async fn running_process_exits_on_a_restore_and_a_member_labeled_since_keeps_its_workload() {
    let (fleet, mut landfall, snapshot) = deploy_and_save_snapshot(&["eu", "us"]).await;
    fleet.register_member("us", &[("env", "prod")]).await;
    wait_for_revision(&fleet, "us", 1).await;

    let start_time = fleet.now();
    fleet.hub.restore_snapshot(&snapshot).await;
    assert!(!landfall.wait_for_exit().await.success());
    landfall.wait_for_log("restored from a backup").await;
    landfall.restart().await;
    wait_for_hub_behind(&fleet, "us").await;
    fleet.wait_for_barrier(&["eu", "us"]).await;
    assert_eq!(list_member_writes(&fleet, start_time), []);
}

#[tokio::test]
async fn restored_dependency_is_not_written_until_resumed() {
    let (fleet, mut landfall, snapshot) = deploy_and_save_snapshot(&["eu"]).await;
    set_settings(&fleet, "rotated").await;
    wait_for_revision(&fleet, "eu", 2).await;

    let start_time = fleet.now();
    fleet.hub.restore_snapshot(&snapshot).await;
    landfall.wait_for_exit().await;
    // The second restart shows that the status alone keeps the member protected.
    for _ in 0..2 {
        landfall.restart().await;
        wait_for_hub_behind(&fleet, "eu").await;
        fleet.wait_for_barrier(&["eu"]).await;
        assert_eq!(list_member_writes(&fleet, start_time), []);
    }

    fleet
        .cli(&["rollout", "resume", "web", "-n", "shop"])
        .await
        .expect_success();
    wait_for_config_map(&fleet["eu"], "settings", "old").await;
    fleet.wait_for_condition("shop/web", "Ready=True").await;
}
