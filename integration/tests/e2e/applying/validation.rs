//! Specs that the API server or Landfall rejects.

use landfall_lab::*;

use super::{FLEET, build_west_selector};
use crate::support::scope::pod_spec_mut;

#[test]
fn crd_schema_rejects_invalid_fields() {
    FLEET.run_scoped(async |scope| {
        let lower_case =
            json!({"matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]});
        for changes in [
            json!({"clusters": lower_case}),
            json!({"namespaces": null, "namespaceSelector": lower_case}),
        ] {
            let response = scope
                .hub
                .try_apply(&crate::access::build_binding("narrowed", changes))
                .await;
            assert!(
                !response.is_success() && response.text.contains("operator"),
                "{response}"
            );
        }
        for (spec, expected_fragment) in [
            (
                json!({"selectors": [{"near": {"lat": 45, "lon": 4}}]}),
                "radiusKm or count",
            ),
            (
                json!({"selectors": [{"near": {"lat": 91, "lon": 4}, "count": 1}]}),
                "near.lat",
            ),
            (json!({"selectors": [{"count": 0}]}), "count"),
            (json!({"selectors": [{"countries": []}]}), "countries"),
            (json!({"selectors": [{"countries": [false]}]}), "countries"),
            (
                json!({"selectors": [{"count": 2, "maxPerDomain": 1}]}),
                "spreadBy",
            ),
            (
                json!({"exclude": [{"near": {"lat": 45, "lon": 4}}]}),
                "radiusKm",
            ),
            (json!({"replicas": "PerPlanet"}), "replicas"),
            (json!({"failover": {"nodeAfter": "soon"}}), "nodeAfter"),
            (json!({"overrides": [{}]}), "patch"),
            (json!({"selectors": [{}]}), "at least 1 properties"),
            (json!({"exclude": [{}]}), "at least 1 properties"),
            (json!({"clusters": lower_case}), "operator"),
            (json!({"selectors": [{"nodes": lower_case}]}), "Gt"),
            (json!({"exclude": [{"nodes": lower_case}]}), "operator"),
            (
                json!({"overrides": [{"clusters": lower_case, "patch": []}]}),
                "operator",
            ),
            (
                json!({"rollout": {"stages": [{"clusters": lower_case}]}}),
                "operator",
            ),
            (
                json!({"existing": [{"kind": "Job", "name": "a"}]}),
                "existing[0].kind",
            ),
            (
                json!({"dependencies": [{"kind": "Deployment", "name": "a"}]}),
                "dependencies[0].kind",
            ),
            (
                json!({"rollout": {"progressDeadline": "0m0.0s"}}),
                "progressDeadline",
            ),
        ] {
            let response = scope
                .hub
                .try_apply(&build_selective_deployment(
                    &scope.object_key("app"),
                    spec.clone(),
                ))
                .await;
            assert!(
                !response.is_success() && response.text.contains(expected_fragment),
                "{spec}: {response}"
            );
        }
    });
}

#[test]
fn invalid_spec_reports_field_and_writes_nothing() {
    FLEET.run_scoped(async |scope| {
    let any_case = json!([{"kind": "configmap", "name": "absent"}]);
    let valid = json!({
        "manifests": [build_deployment("web", 1)],
        "clusters": build_west_selector(),
        "dependencies": any_case,
    });
    scope.deploy("web", valid.clone()).await;
    scope.wait_until_ready("web").await;
    let start_time = scope.now();

    let mut pinned = build_deployment("web", 1);
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "bare"},
        "spec": pod_spec_mut(&mut pinned),
    });
    pod_spec_mut(&mut pinned)["nodeName"] = "paris".into();
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2",
        "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "web"},
        "spec": {
            "maxReplicas": 5,
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        },
    });
    let large = ["a", "b"].map(|name| build_config_map(name, &"x".repeat(530_000)));
    for (changes, expected_fragment) in [
        (
            json!({"selectors": [{"countries": ["Atlantis"]}]}),
            "selectors[0].countries",
        ),
        (
            json!({
                "exclude": [{"polygon": {"type": "Polygon", "coordinates": [[[0, 0], [1, 1]]]}}],
            }),
            "exclude[0].polygon",
        ),
        (
            json!({"selectors": [{"countries": null, "count": 1}]}),
            "selectors[0].countries: has no value",
        ),
        (
            json!({"selectors": [{"polygon": null, "count": 1}]}),
            "selectors[0].polygon",
        ),
        (json!({"manifests": [pod]}), "Pod"),
        (json!({"manifests": [pinned]}), "nodeName"),
        (
            json!({
                "manifests": [build_workload("StatefulSet", "db")],
                "replicas": "PerNode",
            }),
            "StatefulSet",
        ),
        (
            json!({
                "manifests": [build_deployment("web", 1), autoscaler],
                "replicas": "Total",
            }),
            "autoscale",
        ),
        (json!({"manifests": large}), "1 MiB"),
    ] {
        let mut spec = valid.clone();
        spec.as_object_mut()
            .unwrap()
            .extend(changes.as_object().unwrap().clone());
        scope.deploy("web", spec).await;
        scope.wait_for_message_fragment("web", "Degraded=True/InvalidSpec", expected_fragment)
            .await;
    }
    scope.deploy("web", valid).await;
    scope.wait_until_ready("web").await;
    assert_eq!(scope.list_member_writes(start_time), []);
});
}

#[test]
fn forbidden_manifest_blocks_entire_spec() {
    FLEET.run_scoped(async |scope| {
        let object = |api_version: &str, kind: &str| {
            json!({
                "apiVersion": api_version,
                "kind": kind,
                "metadata": {"name": "x"},
            })
        };
        let allowed_manifest = build_config_map("harmless", "1");
        let mut elsewhere = build_config_map("x", "1");
        elsewhere["metadata"]["namespace"] = "kube-system".into();
        let moved = json!([
            {"target": {"name": "x"}, "mergePatch": {"metadata": {"namespace": "kube-system"}}},
        ]);
        let start_time = scope.now();
        for (name, manifest, overrides, expected_fragment) in [
            (
                "cluster-scoped",
                object("rbac.authorization.k8s.io/v1", "ClusterRole"),
                json!([]),
                "cluster-scoped",
            ),
            (
                "ungranted",
                object("v1", "ResourceQuota"),
                json!([]),
                "extraKinds",
            ),
            ("elsewhere", elsewhere, json!([]), "namespace"),
            ("moved", build_config_map("x", "1"), moved, "namespace"),
        ] {
            scope
                .deploy(
                    name,
                    json!({"manifests": [allowed_manifest, manifest], "overrides": overrides}),
                )
                .await;
            scope
                .wait_for_message_fragment(name, "Degraded=True/Forbidden", expected_fragment)
                .await;
        }
        assert_eq!(scope.list_member_writes(start_time), []);

        for namespace in ["kube-public", "landfall-system"] {
            let key = format!("{namespace}/harmless");
            scope
                .hub
                .apply(build_selective_deployment(
                    &key,
                    json!({"manifests": [allowed_manifest]}),
                ))
                .await;
            scope
                .wait_for_condition(&key, "Degraded=True/Forbidden")
                .await;
            assert!(!scope["west"].exists("configmap", &key).await);
        }
    });
}

#[test]
fn misspelled_manifest_field_fails_without_retries() {
    FLEET.run_scoped(async |scope| {
        let mut web = build_deployment("web", 1);
        web["spec"]["replcas"] = 2.into();
        scope.deploy("web", json!({"manifests": [web]})).await;
        scope
            .wait_for_message_fragment("web", "Degraded=True/ApplyFailed", ".spec.replcas")
            .await;
    });
}
