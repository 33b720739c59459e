//! Members are registered, unregistered and given new credentials while Landfall runs.

use super::*;

#[tokio::test]
async fn membership_changes_apply_despite_unreachable_members() {
    let fleet = start_unregistered_fleet(&["eu", "late"]).await;
    let eu = &fleet["eu"];
    let late = &fleet["late"];
    let closed_port = Port::reserve();
    let stalled_proxy = late.start_proxy();
    stalled_proxy.stall_traffic();
    fleet
        .register_kubeconfig(
            "dead",
            eu.kubeconfig()
                .with_server(&format!("https://{closed_port}")),
            &[],
        )
        .await;
    fleet
        .register_kubeconfig("stalled", stalled_proxy.kubeconfig(), &[])
        .await;
    fleet
        .register_kubeconfig("malformed", "{ not a kubeconfig", &[])
        .await;
    fleet
        .register_kubeconfig("unauthorized", late.kubeconfig().with_token("wrong"), &[])
        .await;
    fleet.register_member("eu", &[("env", "prod")]).await;
    let landfall = fleet.start_landfall(&[]).await;

    let mut spec = build_france_spec(&[build_deployment("web", 1)]);
    spec["clusters"] = json!({"matchLabels": {"env": "prod"}});
    fleet
        .hub
        .apply(build_selective_deployment("shop/web", spec))
        .await;
    deploy_config_map(&fleet, "settings", "a").await;
    eu.wait_for_object("deployment", "shop/web").await;
    wait_for_config_map(eu, "settings", "a").await;

    let status = fleet
        .hub
        .wait_for_match("mcl", "eu", |member| member["status"]["readyNodes"] == 1)
        .await["status"]
        .take();
    assert_eq!(
        status["identity"],
        eu.get("namespace", "kube-system").await["metadata"]["uid"]
    );
    assert_eq!(
        status["version"],
        eu.request("GET", "/version", &Value::Null)
            .await
            .expect_success()["gitVersion"]
    );
    assert_eq!([&status["capacity"]["cpu"], &status["place"]], ["8", "FR"]);
    fleet
        .wait_for_member_condition("malformed", "Ready=False/InvalidKubeconfig")
        .await;
    fleet
        .wait_for_member_condition("dead", "Ready=False/Unreachable")
        .await;
    fleet
        .wait_for_member_condition("unauthorized", "Ready=False/Unauthorized")
        .await;
    assert_eq!(
        landfall
            .scrape_metric("landfall_member_ready", &[("member", "dead")])
            .await,
        Some(0.0)
    );
    let clusters = landfall.get("/api/v1/clusters").await.expect_success();
    let ready: Vec<_> = as_array(&clusters["items"])
        .iter()
        .filter(|c| c["ready"] == true)
        .map(|c| &c["name"])
        .collect();
    assert_eq!(ready, ["eu"]);
    for name in ["dead", "stalled", "malformed", "unauthorized"] {
        fleet.unregister_member(name).await;
        fleet.hub.wait_for_deletion("mcl", name).await;
    }

    // A new member receives the workloads that select it, and more when its labels change.
    fleet.register_member("late", &[]).await;
    wait_for_config_map(late, "settings", "a").await;
    fleet.wait_for_barrier(&["late"]).await;
    assert!(!late.exists("deployment", "shop/web").await);
    fleet.register_member("late", &[("env", "prod")]).await;
    let deployment = late.wait_for_object("deployment", "shop/web").await;

    // An unregistered member keeps its workloads and receives no further writes.
    fleet.wait_for_quiescence().await;
    let start_time = fleet.now();
    fleet.unregister_member("late").await;
    fleet.hub.wait_for_deletion("mcl", "late").await;
    deploy_config_map(&fleet, "settings", "b").await;
    wait_for_config_map(eu, "settings", "b").await;
    fleet.wait_for_barrier(&["eu"]).await;
    assert_no_writes(late.list_writes_since(start_time));
    assert_eq!(
        landfall
            .scrape_metric("landfall_member_ready", &[("member", "late")])
            .await,
        None
    );

    fleet.register_member("late", &[("env", "prod")]).await;
    wait_for_config_map(late, "settings", "b").await;
    assert_eq!(late.get("deployment", "shop/web").await, deployment);
}

#[tokio::test]
async fn duplicate_registration_is_reported_and_prunes_nothing() {
    let (fleet, mut landfall) = start_fleet_with_landfall(&["eu"]).await;
    let eu = &fleet["eu"];
    fleet
        .hub
        .apply(build_selective_deployment(
            "shop/web",
            build_france_spec(&[build_deployment("web", 1)]),
        ))
        .await;
    let deployment = eu.wait_for_object("deployment", "shop/web").await;
    let second_endpoint = eu.start_proxy();
    let register_duplicate = async || {
        fleet
            .register_kubeconfig("duplicate", second_endpoint.kubeconfig(), &[])
            .await;
        assert_message_contains(
            &fleet
                .wait_for_member_condition("duplicate", "Ready=False/Duplicate")
                .await,
            "eu",
        );
        fleet.wait_for_member_condition("eu", "Ready=True").await;
    };

    register_duplicate().await;
    fleet.unregister_member("duplicate").await;
    fleet.hub.wait_for_deletion("mcl", "duplicate").await;
    fleet.wait_for_barrier(&["eu"]).await;

    // The first registration keeps the cluster across a restart, even if the second responds
    // sooner.
    register_duplicate().await;
    landfall.restart().await;
    fleet.wait_for_barrier(&["eu"]).await;
    fleet
        .wait_for_member_condition("duplicate", "Ready=False/Duplicate")
        .await;

    fleet.unregister_member("eu").await;
    fleet
        .wait_for_member_condition("duplicate", "Ready=True")
        .await;
    fleet
        .hub
        .wait_for_match("sd", "shop/web", |sd| {
            sd["status"]["placements"][0]["cluster"] == "duplicate"
        })
        .await;
    fleet.wait_for_barrier(&["eu"]).await;
    assert_no_writes(
        eu.list_writes()
            .into_iter()
            .filter(AuditedWrite::is_removal)
            .collect(),
    );
    assert_eq!(eu.get("deployment", "shop/web").await, deployment);
    assert_eq!(list_eligible_nodes(eu, "shop/web").await, ["paris-1"]);
}

#[tokio::test]
async fn token_rotation_writes_nothing_and_drift_repair_continues() {
    let fleet = start_unregistered_fleet(&["eu"]).await;
    let eu = &fleet["eu"];
    let proxy = fleet["eu"].start_proxy();
    let old = eu.create_revocable_token().await;
    let new = eu.create_revocable_token().await;
    fleet
        .register_kubeconfig("eu", proxy.kubeconfig().with_token(&old), &[])
        .await;
    let landfall = fleet.start_landfall(&[]).await;
    deploy_config_map(&fleet, "settings", "a").await;
    fleet
        .hub
        .apply(
            "
apiVersion: landfall.dev/v1alpha1
kind: FleetRole
metadata: {name: reader}
spec: {rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]}
---
apiVersion: landfall.dev/v1alpha1
kind: FleetRoleBinding
metadata: {name: readers}
spec:
  roleRef: {kind: FleetRole, name: reader}
  subjects: [{kind: User, name: alice}]
  clusters: {}
  namespaces: [default]",
        )
        .await;
    let role = wait_until("the Role is created", async || {
        eu.list("roles", "default").await.pop()
    })
    .await;
    wait_for_config_map(eu, "settings", "a").await;
    fleet.wait_for_barrier(&["eu"]).await;

    let start_time = fleet.now();
    fleet
        .register_kubeconfig("eu", proxy.kubeconfig().with_token(&new), &[])
        .await;
    eu.revoke_token(&old).await;
    proxy.drop_connections();
    fleet.wait_for_barrier(&["eu"]).await;
    assert_no_writes(eu.list_writes_since(start_time));
    assert_eq!(proxy.connection_count(), 1);

    let key = format!("default/{}", get_name(&role));
    eu.patch(
        "role",
        &key,
        json!([{"op": "add", "path": "/rules/0/verbs/-", "value": "delete"}]),
    )
    .await;
    eu.patch(
        "configmap",
        "shop/settings",
        json!({"data": {"value": "edited"}}),
    )
    .await;
    eu.wait_for_match("role", &key, |actual| actual["rules"] == role["rules"])
        .await;
    wait_for_config_map(eu, "settings", "a").await;
    assert!(!landfall.read_log().contains(&old) && !landfall.read_log().contains(&new));
}
