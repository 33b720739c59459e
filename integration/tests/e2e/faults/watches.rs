//! A member whose owned objects cannot be watched is unreachable, and a member that never connected
//! does not trip the failover circuit breaker.

use super::*;

#[tokio::test]
async fn failing_watch_of_owned_objects_marks_member_unknown() {
    let fleet = Fleet::builder(&["eu", "us"]).start().await;
    let [eu_proxy, _us_proxy] = register_through_proxies(&fleet).await;
    let mut landfall = fleet.start_landfall(&[]).await;
    fleet.hub.ensure_namespace("shop").await;
    fleet
        .hub
        .apply(build_config_map_deployment("app", "1"))
        .await;
    let wait_for_eu_state = async |state: &str| {
        let has_both = |app: &Value| {
            find_placement(app, "eu")["state"] == state
                && find_placement(app, "us")["state"] == "Ready"
        };
        fleet.hub.wait_for_match("sd", "shop/app", has_both).await
    };
    wait_for_eu_state("Ready").await;

    eu_proxy.fail_requests("/configmaps", 403);
    eu_proxy.expire_watches();
    let app = wait_for_eu_state("Unknown").await;
    assert!(
        find_placement(&app, "eu")["reason"] == "Forbidden"
            && find_placement(&app, "eu")["lastContact"].is_string(),
        "{app}"
    );
    eu_proxy.clear_faults();
    wait_for_eu_state("Ready").await;

    // At startup, a watch that keeps failing must not block the initial sync of the other members.
    eu_proxy.fail_requests("/secrets", 500);
    landfall.restart().await;
    fleet
        .hub
        .apply(build_config_map_deployment("app", "2"))
        .await;
    fleet
        .wait_for_member_condition("eu", "Ready=False/WatchFailed")
        .await;
    wait_for_config_map(&fleet["us"], "app", "2").await;
    eu_proxy.clear_faults();
    wait_for_config_map(&fleet["eu"], "app", "2").await;
}

#[tokio::test]
async fn members_that_never_connected_do_not_suspend_failover() {
    let fleet = Fleet::builder(&["eu", "us"]).start().await;
    fleet.register_all_members().await;
    let _landfall = fleet.start_landfall(&[]).await;
    fleet.hub.ensure_namespace("shop").await;

    // Two of the four members are not Ready, but not because of a connectivity failure.
    for name in ["malformed-a", "malformed-b"] {
        fleet
            .register_kubeconfig(name, "{ not a kubeconfig", &[])
            .await;
        fleet
            .wait_for_member_condition(name, "Ready=False/InvalidKubeconfig")
            .await;
    }
    let node = fleet["eu"].add_nodes(&["Paris"]).await.remove(0);
    let spec = json!({
        "manifests": [build_deployment("web", 1)],
        "selectors": [{"count": 1}],
        "failover": {"nodeAfter": "1s"},
    });
    fleet
        .hub
        .apply(build_selective_deployment("shop/web", spec))
        .await;
    fleet["eu"].wait_for_object("deployment", "shop/web").await;
    fleet["us"].add_nodes(&["Berlin"]).await;
    fleet["eu"].set_node_cordoned(&node, true).await;
    fleet["us"].wait_for_object("deployment", "shop/web").await;
}
