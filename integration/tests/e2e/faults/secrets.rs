//! Replacing a member's Secret or restoring the hub removes nothing from a member. Editing the
//! Secret does.

use super::*;

const PROD: [(&str, &str); 2] = [("env", "prod"), ("landfall.dev/country", "FR")];

fn restrict_to_prod(mut object: Value) -> Value {
    object["spec"]["clusters"] = json!({"matchLabels": {"env": "prod"}});
    object
}

#[tokio::test]
async fn only_in_place_edit_of_member_secret_removes_objects() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    eu.add_node(Node::new("unlocated")).await;
    fleet.register_member("eu", &PROD).await;
    let mut landfall = fleet.start_landfall(&[]).await;
    hub.ensure_namespace("shop").await;
    hub.apply(restrict_to_prod(build_config_map_deployment("prod", "1")))
        .await;
    hub.apply(build_selective_deployment(
        "shop/web",
        json!({
            "manifests": [build_deployment("web", 1)],
            "selectors": [{"countries": ["FR"]}],
        }),
    ))
    .await;
    hub.apply(restrict_to_prod(build_view_binding("oncall", &["alice"])))
        .await;
    let wait_for_adoption = async |member: &str| {
        hub.wait_for_match("sd", "shop/prod", |actual| {
            find_placement(actual, member)["state"] == "Ready"
        })
        .await;
        hub.wait_for_match("sd", "shop/web", |actual| {
            find_placement(actual, member)["reason"] == "PodsNotReady"
        })
        .await;
        hub.wait_for_match("fleetrolebinding", "oncall", |actual| {
            actual["status"]["clusters"][0]["state"] == "Applied"
        })
        .await;
    };
    let wait_for_secret_uid = async |member: &str| {
        let uid = hub
            .get("secret", &format!("landfall-system/{member}"))
            .await["metadata"]["uid"]
            .take();
        hub.wait_for_match("mcl", member, |actual| actual["status"]["secretUid"] == uid)
            .await;
    };
    wait_for_adoption("eu").await;
    let start_time = fleet.now();
    let wait_for_hub_behind = async |member: &str| {
        for key in ["shop/prod", "shop/web"] {
            hub.wait_for_match("sd", key, |actual| {
                find_placement(actual, member)["reason"] == "HubBehind"
            })
            .await;
        }
        hub.wait_for_match("fleetrolebinding", "oncall", |actual| {
            actual["status"]["clusters"][0]["reason"] == "HubBehind"
        })
        .await;
        assert_no_member_writes_for(&fleet, start_time, 1).await;
    };

    // A duplicate registration takes over the cluster, without the `env` label or the location.
    fleet
        .register_kubeconfig("duplicate", eu.kubeconfig(), &[])
        .await;
    fleet
        .wait_for_member_condition("duplicate", "Ready=False/Duplicate")
        .await;
    fleet.unregister_member("eu").await;
    wait_for_hub_behind("duplicate").await;
    landfall.restart().await;
    landfall.wait_until_leader().await;
    wait_for_hub_behind("duplicate").await;
    // The `HubBehind` state survives an invalid spec and a period of being `Unmanaged`.
    for (edit, revert) in [
        (
            json!({"exclude": [{"countries": ["Atlantis"]}]}),
            json!({"exclude": null}),
        ),
        (
            json!({"managementState": "Unmanaged"}),
            json!({"managementState": "Managed"}),
        ),
    ] {
        for change in [edit, revert] {
            for key in ["shop/prod", "shop/web"] {
                hub.patch("sd", key, json!({"spec": change})).await;
                hub.wait_for_match("sd", key, |actual| {
                    actual["status"]["observedGeneration"] == actual["metadata"]["generation"]
                })
                .await;
            }
            wait_for_hub_behind("duplicate").await;
        }
    }
    fleet
        .register_kubeconfig("duplicate", eu.kubeconfig(), &PROD)
        .await;
    wait_for_adoption("duplicate").await;

    // A second Secret for the same member name takes over, also without the labels.
    let mut successor = build_member_secret(
        "duplicate-kubeconfig",
        eu.kubeconfig(),
        &[("cluster.x-k8s.io/cluster-name", "duplicate")],
    );
    for field in ["data", "stringData"] {
        if let Some(kubeconfig) = successor.get(field).map(|data| data["kubeconfig"].clone()) {
            successor[field] = json!({"value": kubeconfig});
        }
    }
    hub.apply(successor).await;
    fleet.unregister_member("duplicate").await;
    wait_for_hub_behind("duplicate").await;
    fleet.register_member("eu", &PROD).await;
    fleet.unregister_member("duplicate-kubeconfig").await;
    wait_for_adoption("eu").await;

    // An older Secret is restored while Landfall is down.
    wait_for_secret_uid("eu").await;
    landfall.stop().await;
    fleet.unregister_member("eu").await;
    fleet.register_member("eu", &[]).await;
    landfall.restart().await;
    wait_for_hub_behind("eu").await;
    fleet
        .cli(&["rollout", "resume", "web", "-n", "shop"])
        .await
        .expect_success();
    // The node's location is now unknown, so it keeps its selection label.
    hub.wait_for_match("sd", "shop/web", |actual| {
        find_placement(actual, "eu")["reason"] == "PodsNotReady"
    })
    .await;
    assert!(has_selection_label(
        &eu.get("node", "unlocated").await["metadata"]["labels"]
    ));
    fleet.register_member("eu", &PROD).await;
    wait_for_adoption("eu").await;

    // A user removes the labels while Landfall is stopped.
    wait_for_secret_uid("eu").await;
    landfall.stop().await;
    fleet.register_member("eu", &[]).await;
    landfall.restart().await;
    fleet
        .wait_for_condition("shop/prod", "Degraded=True/RemovalBlocked")
        .await;
    fleet
        .cli(&["rollout", "approve", "prod", "-n", "shop"])
        .await
        .expect_success();
    eu.wait_for_deletion("configmap", "shop/prod").await;
    wait_for_bound_users(eu, &[]).await;
}

#[tokio::test]
async fn restored_removed_state_does_not_delete_later_generation() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    fleet.register_all_members().await;
    let mut landfall = fleet.start_landfall(&[]).await;
    hub.ensure_namespace("shop").await;

    // The hub is restored to a generation at which a SelectiveDeployment was `Removed`. The member
    // has a later generation.
    hub.apply(build_config_map_deployment("back", "1")).await;
    fleet.wait_for_condition("shop/back", "Ready=True").await;
    landfall.stop().await;
    hub.patch(
        "sd",
        "shop/back",
        json!({"spec": {"managementState": "Removed"}}),
    )
    .await;
    eu.patch(
        "configmap",
        "shop/back",
        json!({"metadata": {"labels": {"landfall.dev/generation": "3"}}}),
    )
    .await;
    landfall.restart().await;
    hub.wait_for_match("sd", "shop/back", |actual| {
        find_placement(actual, "eu")["reason"] == "HubBehind"
    })
    .await;
    assert!(eu.exists("configmap", "shop/back").await);
}
