//! State that a restarted process must recover from the clusters alone.

use landfall_lab::*;

use super::{FLEET, build_west_selector};
use crate::support::{
    scope::{Scope, build_job},
    shared_fleet::Fixture,
};

#[test]
fn restart_prunes_only_dropped_objects_and_reruns_no_job() {
    FLEET.run_exclusive(
        async |Fixture {
                   fleet, landfall, ..
               }| {
            let scope = Scope::new(fleet).await;
            let object = |api_version: &str, kind: &str, spec: Value| {
                json!({
                    "apiVersion": api_version,
                    "kind": kind,
                    "metadata": {"name": "dropped"},
                    "spec": spec,
                })
            };
            let policy = object(
                "networking.k8s.io/v1",
                "NetworkPolicy",
                json!({"podSelector": {}}),
            );
            let storage = json!({
                "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": "1Gi"}},
            });
            let claim = object("v1", "PersistentVolumeClaim", storage);
            scope
                .deploy(
                    "web",
                    json!({
                        "manifests": [build_deployment("web", 1), policy, claim],
                        "clusters": build_west_selector(),
                    }),
                )
                .await;
            let mut once = build_job("once");
            once["spec"]["ttlSecondsAfterFinished"] = 0.into();
            let start_time = scope.now();
            scope
                .deploy(
                    "once",
                    json!({"manifests": [once], "clusters": build_west_selector()}),
                )
                .await;
            scope.wait_until_ready("web").await;
            scope.wait_until_ready("once").await;
            scope["west"]
                .wait_for_deletion("job", &scope.object_key("once"))
                .await;
            scope.wait_until_idle().await;
            let count_job_creations = || {
                scope
                    .list_member_writes(start_time)
                    .iter()
                    .filter(|write| write.resource == "jobs" && write.code == 201)
                    .count()
            };
            assert_eq!(count_job_creations(), 1);
            let pods = scope.wait_for_pod_nodes("web", &["paris"]).await;

            landfall.stop().await;
            let stop_time = scope.now();
            scope
                .patch_spec("web", json!({"manifests": [build_deployment("web", 1)]}))
                .await;
            landfall.restart().await;
            scope["west"]
                .wait_for_deletion("networkpolicy", &scope.object_key("dropped"))
                .await;
            scope.wait_until_ready("web").await;
            scope.wait_until_idle().await;
            let removed = fleet
                .list_writes_since(stop_time)
                .into_iter()
                .filter(|write| write.cluster != "hub" && write.is_removal());
            assert_eq!(
                removed.map(|write| write.resource).collect::<Vec<_>>(),
                ["networkpolicies"]
            );
            assert_eq!(
                (scope.get_pod_nodes("web").await, count_job_creations()),
                (pods, 1)
            );

            scope
                .patch_spec(
                    "once",
                    json!({"images": [{"name": "nginx", "newTag": "1.28"}]}),
                )
                .await;
            wait_until_eq("a changed Job runs", 2, async || count_job_creations()).await;
        },
    );
}

#[test]
fn unserved_kind_blocks_only_that_object() {
    FLEET.run_exclusive(
        async |Fixture {
                   fleet,
                   landfall,
                   proxies,
               }| {
            let east = &proxies[0];
            let scope = Scope::new(fleet).await;
            let definition = "
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: widgets.example.com}
        spec:
          group: example.com
          scope: Namespaced
          names: {kind: Widget, plural: widgets}
          versions:
          - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}";
            let grant = |kind: &str, spec: Value| {
                json!({
                    "apiVersion": "landfall.dev/v1alpha1",
                    "kind": kind,
                    "metadata": {"name": "widgets"},
                    "spec": spec,
                })
            };
            let binding = json!({
                "roleRef": {"kind": "FleetRole", "name": "widgets"},
                "tenants": [scope.namespace],
                "clusters": {},
            });
            scope
                .hub
                .apply(grant(
                    "FleetRole",
                    json!({"placement": {"extraKinds": ["Widget.example.com"]}}),
                ))
                .await;
            scope.hub.apply(grant("FleetRoleBinding", binding)).await;
            scope["west"].apply(definition).await;

            let widget = json!({
                "apiVersion": "example.com/v1",
                "kind": "Widget",
                "metadata": {"name": "knob"},
            });
            let spec = |value| {
                json!({
                    "manifests": [widget, build_config_map("settings", value)],
                    "rollout": {"maxConcurrent": "100%"},
                })
            };
            scope.deploy("app", spec("1")).await;
            scope["west"]
                .wait_for_object("widget", &scope.object_key("knob"))
                .await;
            scope
                .wait_for_message_fragment("app", "Degraded=True/KindNotServed", "east")
                .await;
            scope
                .wait_for_field("east", ("configmap", "settings"), "/data/value", "1")
                .await;

            scope["east"].apply(definition).await;
            scope.wait_until_ready("app").await;

            let start_time = scope.now();
            east.fail_requests("/apis/example.com", 503);
            landfall.restart().await;
            scope.deploy("app", spec("2")).await;
            for member in ["west", "east"] {
                scope
                    .wait_for_field(member, ("configmap", "settings"), "/data/value", "2")
                    .await;
            }
            scope
                .wait_for_message_fragment("app", "Degraded=True", "east")
                .await;
            east.clear_faults();
            scope.wait_until_ready("app").await;
            assert!(
                !scope
                    .list_member_writes(start_time)
                    .iter()
                    .any(AuditedWrite::is_removal),
                "{:?}",
                scope.list_member_writes(start_time)
            );
        },
    );
}
