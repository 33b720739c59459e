//! Deleting hub objects: which deletions reach the members, and when.

use super::*;

#[tokio::test]
async fn deleting_secret_crds_or_system_namespace_preserves_member_objects() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    hub.start_base_controllers().await;
    eu.add_nodes(&["Paris"]).await;
    fleet.register_all_members().await;
    let mut landfall = fleet.start_landfall(&[]).await;
    hub.ensure_namespace("shop").await;
    let web = build_selective_deployment(
        "shop/web",
        json!({
            "manifests": [build_deployment("web", 1)],
            "selectors": [{"countries": ["FR"]}],
        }),
    );
    hub.apply(&web).await;
    hub.apply(build_view_binding("oncall", &["alice"])).await;
    let deployed = eu.wait_for_object("deploy", "shop/web").await;
    wait_for_bound_users(eu, &["alice"]).await;
    let labels = eu.get("node", "paris-1").await["metadata"]["labels"].clone();
    let assert_member_unchanged = async || {
        fleet.wait_for_quiescence().await;
        assert_no_removals(eu);
        assert_eq!(eu.get("deploy", "shop/web").await["spec"], deployed["spec"]);
        assert_eq!(
            eu.get("node", "paris-1").await["metadata"]["labels"],
            labels
        );
        assert_eq!(list_bound_users(eu).await, ["alice"]);
    };

    fleet.unregister_member("eu").await;
    hub.wait_for_deletion("mcl", "eu").await;
    assert_member_unchanged().await;
    fleet.register_all_members().await;
    fleet.wait_for_member_condition("eu", "Ready=True").await;
    assert_member_unchanged().await;

    for plural in [
        "selectivedeployments",
        "fleetrolebindings",
        "fleetroles",
        "memberclusters",
    ] {
        hub.delete("crd", &format!("{plural}.landfall.dev")).await;
        hub.wait_for_deletion("crd", &format!("{plural}.landfall.dev"))
            .await;
    }
    assert_member_unchanged().await;

    landfall.restart().await;
    hub.apply(&web).await;
    hub.apply(build_view_binding("oncall", &["alice"])).await;
    fleet.wait_for_barrier(&["eu"]).await;
    assert_member_unchanged().await;

    hub.delete("namespace", "landfall-system").await;
    hub.wait_for_deletion("namespace", "landfall-system").await;
    assert_member_unchanged().await;
    assert!(landfall.stop().await.success());
    assert_member_unchanged().await;
}

#[tokio::test]
async fn pending_removals_apply_only_to_same_cluster_on_reconnect() {
    let fleet = Fleet::builder(&["eu", "rebuilt"]).start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    let rebuilt = &fleet["rebuilt"];
    let proxy = eu.start_proxy();
    fleet
        .register_kubeconfig("eu", proxy.kubeconfig(), &[("env", "prod")])
        .await;
    let mut landfall = fleet.start_landfall(&[]).await;
    hub.ensure_namespace("shop").await;
    for name in ["deleted", "recreated", "later", "kept"] {
        hub.apply(build_config_map_deployment(name, "1")).await;
        wait_for_config_map(eu, name, "1").await;
    }
    hub.apply(build_view_binding("oncall", &["alice"])).await;
    wait_for_bound_users(eu, &["alice"]).await;
    let delete_while_unreachable = async |objects: &[(&str, &str)]| {
        proxy.refuse_connections();
        fleet.wait_for_member_condition("eu", "Ready=False").await;
        for (kind, key) in objects {
            hub.delete(kind, key).await;
            wait_until_with_timeout(
                Duration::from_secs(30),
                "the hub object is finalized",
                async || !hub.exists(kind, key).await,
            )
            .await;
        }
    };

    let original = eu.get("configmap", "shop/recreated").await;
    delete_while_unreachable(&[
        ("sd", "shop/deleted"),
        ("sd", "shop/recreated"),
        ("fleetrolebinding", "oncall"),
    ])
    .await;
    assert_eq!(
        as_array(&hub.get("mcl", "eu").await["status"]["pendingRemovals"]).len(),
        2
    );
    hub.apply(build_config_map_deployment("recreated", "2"))
        .await;
    landfall.restart().await;
    proxy.clear_faults();
    eu.wait_for_deletion("configmap", "shop/deleted").await;
    wait_for_bound_users(eu, &[]).await;
    assert_eq!(
        wait_for_config_map(eu, "recreated", "2").await["metadata"]["uid"],
        original["metadata"]["uid"],
        "the recreated owner adopts the object"
    );
    let has_no_pending_work = |member: &Value| {
        member["status"]["pendingRemovals"].is_null()
            && member["status"]["pendingRevocations"].is_null()
    };
    hub.wait_for_match("mcl", "eu", has_no_pending_work).await;

    // A different cluster behind the same URL has an exact copy of an object whose removal is
    // pending.
    delete_while_unreachable(&[("sd", "shop/later")]).await;
    rebuilt
        .apply(json!({
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": "shop", "labels": {"landfall.dev/tenant": "true"}},
        }))
        .await;
    rebuilt
        .create(&restore::strip_server_fields(
            eu.get("configmap", "shop/later").await,
        ))
        .await;
    proxy.set_target(rebuilt);
    proxy.clear_faults();
    wait_for_config_map(rebuilt, "kept", "1").await;
    fleet.wait_for_barrier(&["rebuilt"]).await;
    assert_no_removals(rebuilt);
    let member = hub.get("mcl", "eu").await;
    assert_eq!(
        member["status"]["identity"],
        rebuilt.get("namespace", "kube-system").await["metadata"]["uid"]
    );

    // The pending removals of an unreachable member outlive its Secret until `leave --forget`.
    delete_while_unreachable(&[("sd", "shop/kept")]).await;
    fleet.unregister_member("eu").await;
    fleet.wait_for_quiescence().await;
    assert!(!has_no_pending_work(&hub.get("mcl", "eu").await));
    fleet
        .cli(&["leave", "eu", "--forget"])
        .await
        .expect_success();
    hub.wait_for_deletion("mcl", "eu").await;
}
