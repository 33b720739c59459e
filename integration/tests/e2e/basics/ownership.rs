//! Landfall repairs the objects that it owns and does not modify other objects.

use super::*;

fn build_service(name: &str, port: u16) -> Value {
    let spec = json!({
        "type": "NodePort",
        "selector": {"app": name},
        "ports": [{"name": "http", "port": port}],
    });
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

/// Deploys a Deployment, a ConfigMap and a Service to the member `eu`, and waits for all three.
async fn start_fleet_with_workload() -> (Fleet, Landfall) {
    let (fleet, landfall) = start_fleet_with_landfall(&["eu"]).await;
    let eu = &fleet["eu"];
    let manifests = [
        build_deployment("web", 2),
        build_config_map("settings", "a"),
        build_service("web", 80),
    ];
    fleet
        .hub
        .apply(build_selective_deployment(
            "shop/web",
            build_france_spec(&manifests),
        ))
        .await;
    eu.wait_for_object("deployment", "shop/web").await;
    eu.wait_for_object("service", "shop/web").await;
    wait_for_config_map(eu, "settings", "a").await;
    (fleet, landfall)
}

#[tokio::test]
async fn drift_is_repaired() {
    let (fleet, landfall) = start_fleet_with_workload().await;
    let eu = &fleet["eu"];
    let deployed = eu.get("deployment", "shop/web").await;

    // Fields that the manifest sets are restored. Other fields are preserved.
    let edit = json!([
        {"op": "add", "path": "/spec/replicas", "value": 9},
        {"op": "add", "path": "/spec/minReadySeconds", "value": 7},
        {"op": "add", "path": "/spec/template/spec/containers/0/image", "value": "other"},
        {"op": "remove", "path": "/spec/template/spec/nodeSelector"},
    ]);
    eu.patch("deployment", "shop/web", edit).await;
    let repaired = eu
        .wait_for_match("deployment", "shop/web", |actual| {
            actual["spec"]["replicas"] == 2
        })
        .await;
    assert_eq!(repaired["spec"]["template"], deployed["spec"]["template"]);
    assert_eq!(repaired["spec"]["minReadySeconds"], 7);
    assert_eq!(repaired["metadata"]["uid"], deployed["metadata"]["uid"]);

    eu.kubectl(&["scale", "deployment/web", "-n", "shop", "--replicas=0"])
        .await
        .expect_success();
    eu.wait_for_match("deployment", "shop/web", |actual| {
        actual["spec"]["replicas"] == 2
    })
    .await;

    eu.patch(
        "configmap",
        "shop/settings",
        json!({"data": {"value": "edited", "extra": "kept"}}),
    )
    .await;
    assert_eq!(
        wait_for_config_map(eu, "settings", "a").await["data"]["extra"],
        "kept"
    );

    eu.delete("deployment", "shop/web").await;
    eu.wait_for_match("deployment", "shop/web", |actual| {
        actual["metadata"]["uid"] != deployed["metadata"]["uid"]
    })
    .await;
    assert!(
        landfall
            .scrape_metric("landfall_drift_repairs_total", &[])
            .await
            >= Some(3.0)
    );
}

#[tokio::test]
async fn spec_edits_prune_removed_objects() {
    let (fleet, _landfall) = start_fleet_with_workload().await;
    let eu = &fleet["eu"];
    // Objects are pruned only once the Deployment is available.
    eu.start_controllers().await;
    let allocated = eu.get("service", "shop/web").await;

    // An edit prunes the manifests that it removes, and a Service keeps its allocated cluster IP
    // and node port.
    let mut changed = build_service("web", 80);
    changed["spec"]["ports"][0]["targetPort"] = json!(8080);
    fleet
        .hub
        .apply(build_selective_deployment(
            "shop/web",
            build_france_spec(&[build_deployment("web", 2), changed]),
        ))
        .await;
    eu.wait_for_deletion("configmap", "shop/settings").await;
    let retained = eu
        .wait_for_match("service", "shop/web", |actual| {
            actual["spec"]["ports"][0]["targetPort"] == 8080
        })
        .await;
    for field in ["/metadata/uid", "/spec/clusterIP", "/spec/ports/0/nodePort"] {
        assert_eq!(
            retained.pointer(field).unwrap(),
            allocated.pointer(field).unwrap(),
            "{field}"
        );
    }

    // All objects are pruned from a member that is no longer selected. It is the last member, so
    // the removal needs an approval.
    fleet
        .hub
        .patch(
            "sd",
            "shop/web",
            json!({"spec": {"clusters": {"matchLabels": {"env": "none"}}}}),
        )
        .await;
    fleet
        .wait_for_condition("shop/web", "Degraded=True/RemovalBlocked")
        .await;
    fleet
        .cli(&["rollout", "approve", "web", "-n", "shop"])
        .await
        .expect_success();
    eu.wait_for_deletion("deployment", "shop/web").await;
    eu.wait_for_deletion("service", "shop/web").await;
}

#[tokio::test]
async fn unowned_object_is_never_modified() {
    let (fleet, _landfall) = start_fleet_with_landfall(&["eu"]).await;
    let eu = &fleet["eu"];
    deploy_config_map(&fleet, "first", "older").await;
    wait_for_config_map(eu, "first", "older").await;

    let unowned = eu
        .apply_in_namespace("shop", build_config_map("unowned", "manual"))
        .await;
    deploy_config_map(&fleet, "unowned", "from the hub").await;
    assert_message_contains(
        &fleet
            .wait_for_condition("shop/unowned", "Degraded=True/Conflict")
            .await,
        "unowned",
    );
    fleet.hub.delete("sd", "shop/unowned").await;
    fleet.hub.wait_for_deletion("sd", "shop/unowned").await;
    fleet.wait_for_barrier(&["eu"]).await;
    assert_eq!(eu.get("configmap", "shop/unowned").await, unowned);

    // Once the conflicting object is deleted, the manifest is applied without another edit.
    deploy_config_map(&fleet, "unowned", "from the hub").await;
    fleet
        .wait_for_condition("shop/unowned", "Degraded=True/Conflict")
        .await;
    eu.delete("configmap", "shop/unowned").await;
    wait_for_config_map(eu, "unowned", "from the hub").await;
    fleet.wait_for_condition("shop/unowned", "Ready=True").await;
}

#[tokio::test]
async fn older_claim_wins_until_it_is_deleted() {
    let (fleet, _landfall) = start_fleet_with_landfall(&["eu"]).await;
    let eu = &fleet["eu"];
    deploy_config_map(&fleet, "first", "older").await;
    wait_for_config_map(eu, "first", "older").await;

    fleet
        .hub
        .apply(build_selective_deployment(
            "shop/a-second",
            json!({"manifests": [build_config_map("first", "younger")]}),
        ))
        .await;
    assert_message_contains(
        &fleet
            .wait_for_condition("shop/a-second", "Degraded=True/Conflict")
            .await,
        "first",
    );
    fleet.wait_for_condition("shop/first", "Ready=True").await;
    assert_eq!(
        eu.get("configmap", "shop/first").await["data"]["value"],
        "older"
    );
    fleet.hub.delete("sd", "shop/first").await;
    wait_for_config_map(eu, "first", "younger").await;
    fleet
        .wait_for_condition("shop/a-second", "Ready=True")
        .await;
}

#[tokio::test]
async fn long_and_dotted_names_do_not_collide() {
    let fleet = start_unregistered_fleet(&["eu"]).await;
    let eu = &fleet["eu"];
    let build_long_name = |length: usize, last: char| format!("{}{last}", "n".repeat(length - 1));
    let member = format!("eu.west.{}", build_long_name(100, 'm'));
    let tenant = build_long_name(63, 't');
    fleet
        .register_kubeconfig(&member, eu.kubeconfig(), &[])
        .await;
    let _landfall = fleet.start_landfall(&[]).await;
    fleet.wait_for_member_condition(&member, "Ready=True").await;
    fleet.hub.ensure_namespace(&tenant).await;

    let names = [
        build_long_name(63, 'a'),
        build_long_name(63, 'b'),
        build_long_name(253, 'a'),
        build_long_name(253, 'b'),
        "shop.v1.example".to_owned(),
    ];
    let keys = names.clone().map(|name| format!("{tenant}/{name}"));
    for (index, (name, key)) in names.iter().zip(&keys).enumerate() {
        let manifests = [
            build_config_map(name, "a"),
            build_deployment(&format!("web-{index}"), 0),
        ];
        fleet
            .hub
            .apply(build_selective_deployment(
                key,
                json!({"manifests": manifests, "selectors": [{"countries": ["FR"], "count": 1}]}),
            ))
            .await;
    }
    for key in &keys {
        eu.wait_for_object("configmap", key).await;
        eu.delete("configmap", key).await;
        eu.wait_for_object("configmap", key).await;
        fleet.wait_for_condition(key, "Degraded=False").await;
    }
    for key in [&keys[0], &keys[2]] {
        fleet.hub.delete("sd", key).await;
        fleet.hub.wait_for_deletion("sd", key).await;
    }
    fleet.wait_for_quiescence().await;
    let remaining: Vec<_> = eu
        .list_uids("configmaps", &tenant)
        .await
        .into_keys()
        .collect();
    assert_eq!(
        remaining,
        [&names[1], &names[3], &names[4]].map(String::as_str)
    );
    for index in [1, 3, 4] {
        assert_eq!(
            list_eligible_nodes(eu, &format!("{tenant}/web-{index}")).await,
            ["paris-1"]
        );
    }
}
