//! Invalid or forbidden input, which must neither be applied nor stop reconciliation.

use super::*;

#[tokio::test]
async fn invalid_spec_leaves_running_workload_unchanged() {
    let (fleet, _landfall) = start_fleet_with_landfall(&["eu"]).await;
    let eu = &fleet["eu"];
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
    eu.wait_for_object("deployment", "shop/web").await;
    fleet.wait_for_barrier(&["eu"]).await;
    let start_time = fleet.now();

    let mut pinned = build_deployment("web", 1);
    pinned["spec"]["template"]["spec"]["nodeName"] = json!("paris-1");
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare"}});
    for (spec, expected_fragment) in [
        (
            json!({
                "manifests": [build_deployment("web", 3)],
                "selectors": [{"countries": ["Frnace"]}],
            }),
            "Frnace",
        ),
        (
            json!({
                "manifests": [build_deployment("web", 3)],
                "exclude": [{"continents": ["Atlantis"]}],
            }),
            "Atlantis",
        ),
        (build_france_spec(&[pinned]), "nodeName"),
        (build_france_spec(&[pod]), "Pod"),
    ] {
        fleet
            .hub
            .apply(build_selective_deployment("shop/web", spec))
            .await;
        assert_message_contains(
            &fleet
                .wait_for_condition("shop/web", "Degraded=True/InvalidSpec")
                .await,
            expected_fragment,
        );
        fleet.wait_for_condition("shop/web", "Ready=False").await;
    }
    let unbounded = build_selective_deployment(
        "shop/web",
        json!({"selectors": [{"near": {"lat": 1, "lon": 2}}]}),
    );
    assert_eq!(fleet.hub.try_apply(&unbounded).await.status, 422);
    fleet.wait_for_barrier(&["eu"]).await;
    assert_no_writes(eu.list_writes_since(start_time));

    fleet
        .hub
        .apply(build_selective_deployment(
            "shop/web",
            build_france_spec(&[build_deployment("web", 3)]),
        ))
        .await;
    eu.wait_for_match("deployment", "shop/web", |actual| {
        actual["spec"]["replicas"] == 3
    })
    .await;
    fleet.wait_for_condition("shop/web", "Degraded=False").await;
}

#[tokio::test]
async fn forbidden_event_is_logged_as_warning() {
    let (fleet, landfall) = start_fleet_with_landfall(&[]).await;
    let policy = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-events}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [events]}]
  validations: [{expression: 'false', reason: Forbidden}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-events}
spec: {policyName: no-events, validationActions: [Deny]}
";
    fleet
        .hub
        .kubectl(&["apply", "-f", "-"])
        .stdin(policy)
        .await
        .expect_success();
    let event = json!({
        "metadata": {"generateName": "probe-"},
        "involvedObject": {"namespace": "shop"},
    });
    let create = async || {
        fleet
            .hub
            .request("POST", "/api/v1/namespaces/shop/events", &event)
            .await
            .status
    };
    wait_until("the admission policy is enforced", async || {
        create().await == 403
    })
    .await;

    let clusters = json!({"matchExpressions": [{"key": "env", "operator": "NotIn", "values": []}]});
    fleet
        .hub
        .apply(build_selective_deployment(
            "shop/web",
            json!({"manifests": [build_config_map("a", "a")], "clusters": clusters}),
        ))
        .await;
    assert_message_contains(
        &fleet
            .wait_for_condition("shop/web", "Degraded=True/InvalidSpec")
            .await,
        "spec.clusters",
    );
    landfall.wait_for_log("the hub refused an Event").await;
    let log = landfall.read_log();
    assert!(
        log.lines()
            .any(|line| line.contains("WARN") && line.contains("refused an Event")),
        "{log}"
    );
}

#[tokio::test]
async fn manifests_outside_tenant_namespace_are_forbidden() {
    let (fleet, _landfall) = start_fleet_with_landfall(&["eu"]).await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    let mut elsewhere = build_config_map("elsewhere", "a");
    elsewhere["metadata"]["namespace"] = json!("default");
    let role = |kind| {
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": "r"},
        })
    };
    for (key, rejected, expected_fragment) in [
        ("shop/cluster-scoped", role("ClusterRole"), "ClusterRole"),
        ("shop/ungranted", role("Role"), "Role"),
        ("shop/elsewhere", elsewhere, "default"),
        (
            "kube-system/system",
            build_config_map("b", "b"),
            "kube-system",
        ),
        (
            "landfall-system/credentials",
            build_config_map("b", "b"),
            "landfall-system",
        ),
    ] {
        hub.apply(build_selective_deployment(
            key,
            json!({"manifests": [build_config_map("harmless", "a"), rejected]}),
        ))
        .await;
        assert_message_contains(
            &fleet
                .wait_for_condition(key, "Degraded=True/Forbidden")
                .await,
            expected_fragment,
        );
    }
    fleet.wait_for_barrier(&["eu"]).await;
    assert_no_writes(eu.list_writes());
}

#[tokio::test]
async fn namespace_is_created_with_hub_level_or_requires_tenant_label() {
    let (fleet, _landfall) = start_fleet_with_landfall(&["eu"]).await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];

    // A missing namespace is created with the Pod Security level of the hub namespace.
    const LEVEL: &str = "pod-security.kubernetes.io/enforce";
    hub.ensure_namespace("strict").await;
    hub.patch(
        "namespace",
        "strict",
        json!({"metadata": {"labels": {LEVEL: "restricted"}}}),
    )
    .await;
    for (tenant, level) in [("shop", "baseline"), ("strict", "restricted")] {
        hub.apply(build_selective_deployment(
            &format!("{tenant}/settings"),
            json!({"manifests": [build_config_map("settings", "a")]}),
        ))
        .await;
        let labels = &eu.wait_for_object("namespace", tenant).await["metadata"]["labels"];
        assert_eq!(
            [&labels["landfall.dev/tenant"], &labels[LEVEL]],
            ["true", level]
        );
    }

    // A namespace that already exists in the member is used only once it has the tenant label.
    hub.ensure_namespace("billing").await;
    eu.ensure_namespace("billing").await;
    hub.apply(build_selective_deployment(
        "billing/settings",
        json!({"manifests": [build_config_map("settings", "a")]}),
    ))
    .await;
    let rejected = hub
        .wait_for_match("sd", "billing/settings", |deployment| {
            deployment["status"]["placements"][0]["state"] == "Forbidden"
        })
        .await;
    assert_message_contains(&rejected["status"]["placements"][0], "landfall.dev/tenant");
    assert!(!eu.exists("configmap", "billing/settings").await);
    eu.patch(
        "namespace",
        "billing",
        json!({"metadata": {"labels": {"landfall.dev/tenant": "true"}}}),
    )
    .await;
    fleet
        .wait_for_condition("billing/settings", "Ready=True")
        .await;
    assert!(eu.exists("configmap", "billing/settings").await);
}

#[tokio::test]
async fn malformed_objects_do_not_block_reconciliation() {
    let (fleet, mut landfall) = start_fleet_with_landfall(&["eu"]).await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    fleet
        .hub
        .apply(build_selective_deployment(
            "shop/web",
            build_france_spec(&[build_deployment("web", 1)]),
        ))
        .await;
    let deployment = eu.wait_for_object("deployment", "shop/web").await;

    // In the member: a node with invalid coordinates, and an object with invalid owner labels.
    let malformed_node = Node::new("malformed")
        .annotation("landfall.dev/lat", "north")
        .annotation("landfall.dev/lon", "1e999");
    eu.add_node(malformed_node.resource("memory", "9E")).await;
    let mut forged = build_config_map("forged", "a");
    forged["metadata"]["labels"] =
        json!({"landfall.dev/fleet": "default", "landfall.dev/generation": "many"});
    eu.apply_in_namespace("shop", forged).await;

    // On the hub: a manifest that the member rejects, and a spec stored under a permissive schema.
    let mut rejected = build_deployment("refused", 1);
    rejected["spec"]["strategy"] = json!({"type": "Sideways"});
    hub.apply(build_selective_deployment(
        "shop/refused",
        build_france_spec(&[rejected]),
    ))
    .await;
    assert_message_contains(
        &fleet
            .wait_for_condition("shop/refused", "Degraded=True")
            .await,
        "Sideways",
    );
    let permissive_schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema_patch = json!([
        {
            "op": "replace",
            "path": "/spec/versions/0/schema/openAPIV3Schema",
            "value": permissive_schema,
        },
    ]);
    hub.patch("crd", "selectivedeployments.landfall.dev", schema_patch)
        .await;
    let path = hub.resolve_object_path("sd", "shop/web").await;
    let malformed_spec = json!({"spec": {"selectors": [{"countries": 33}]}});
    wait_until("the permissive schema is served", async || {
        hub.request("PATCH", &path, &malformed_spec)
            .await
            .is_success()
    })
    .await;
    fleet
        .wait_for_condition("shop/web", "Degraded=True/InvalidSpec")
        .await;

    // Landfall receives the malformed objects first from a watch, then from a list after a restart.
    deploy_config_map(&fleet, "good", "watched").await;
    wait_for_config_map(eu, "good", "watched").await;
    landfall.restart().await;
    deploy_config_map(&fleet, "good", "listed").await;
    wait_for_config_map(eu, "good", "listed").await;
    fleet.wait_for_condition("shop/good", "Ready=True").await;

    fleet.wait_for_barrier(&["eu"]).await;
    assert_eq!(eu.get("deployment", "shop/web").await, deployment);
    assert_eq!(list_eligible_nodes(eu, "shop/web").await, ["paris-1"]);
    assert!(eu.exists("configmap", "shop/forged").await);
    let nodes = landfall.get("/api/v1/nodes").await.expect_success();
    let malformed_node = as_array(&nodes["items"])
        .iter()
        .find(|node| node["name"] == "malformed")
        .unwrap();
    assert!(
        as_str(&malformed_node["place"]["problem"]).contains("north"),
        "{malformed_node}"
    );
}
