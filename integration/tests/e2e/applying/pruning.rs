//! Which objects are Landfall's, and when they are pruned, orphaned or handed over.

use landfall_lab::*;

use super::{FLEET, build_west_selector};
use crate::support::scope::{Scope, pod_spec_mut};

fn build_spec(manifests: &[Value]) -> Value {
    json!({"manifests": manifests, "clusters": build_west_selector()})
}

/// Builds the Deployment `web`, which runs `image` and mounts the ConfigMap `config_name`.
fn build_web(image: &str, config_name: &str) -> Value {
    let mut web = build_deployment("web", 1);
    let pod_spec = pod_spec_mut(&mut web);
    pod_spec["containers"][0]["image"] = image.into();
    pod_spec["volumes"] = json!([{"name": "config", "configMap": {"name": config_name}}]);
    web
}

fn build_service(name: &str, port: Value) -> Value {
    let spec = json!({"type": "NodePort", "ports": [port]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

async fn get_uid(scope: &Scope<'_>, kind: &str, name: &str) -> Value {
    scope.get_object("west", kind, name).await["metadata"]["uid"].clone()
}

async fn wait_for_orphan_label(scope: &Scope<'_>, object: (&str, &str), expected: Value) {
    scope
        .wait_for_field(
            "west",
            object,
            "/metadata/labels/landfall.dev~1orphaned",
            expected,
        )
        .await;
}

#[test]
fn object_with_copied_labels_is_not_modified() {
    FLEET.run_scoped(async |scope| {
        let settings = build_config_map("settings", "1");
        scope
            .deploy("app", build_spec(std::slice::from_ref(&settings)))
            .await;
        scope.wait_until_ready("app").await;
        // The copy is sent with the original's `managedFields` too.
        let mut copy = scope.get_object("west", "configmap", "settings").await;
        copy["metadata"]["name"] = "copy".into();
        copy["metadata"]["uid"].take();
        copy["metadata"]["resourceVersion"].take();
        let copy = scope["west"].create(&copy).await;
        scope.wait_until_idle().await;
        assert_eq!(scope.get_object("west", "configmap", "copy").await, copy);

        scope
            .deploy(
                "app",
                build_spec(&[settings, build_config_map("copy", "2")]),
            )
            .await;
        scope
            .wait_for_message_fragment("app", "Degraded=True/Conflict", "ConfigMap/copy")
            .await;
        scope.delete_deployment("app").await;

        assert_eq!(get_uid(scope, "configmap", "settings").await, Value::Null);
        assert_eq!(scope.get_object("west", "configmap", "copy").await, copy);
    });
}

#[test]
fn objects_are_still_owned_after_restore_or_managed_fields_reset() {
    FLEET.run_scoped(async |scope| {
        let names = ["restored", "reset"];
        scope
            .deploy(
                "app",
                build_spec(&names.map(|name| build_config_map(name, "1"))),
            )
            .await;
        scope.wait_until_ready("app").await;
        scope
            .patch_spec("app", json!({"managementState": "Unmanaged"}))
            .await;
        wait_until_eq("the placement is Unmanaged", "Unmanaged", async || {
            scope.get_placement("app", "west").await["state"].take()
        })
        .await;
        let west = &scope["west"];
        let mut backup = scope.get_object("west", "configmap", "restored").await;
        for field in ["uid", "resourceVersion", "managedFields"] {
            backup["metadata"][field].take();
        }
        west.delete("configmap", &scope.object_key("restored"))
            .await;
        west.create(&backup).await;
        let reset = json!({"metadata": {"managedFields": [{}]}});
        west.patch("configmap", &scope.object_key("reset"), reset)
            .await;

        scope
            .patch_spec("app", json!({"managementState": "Managed"}))
            .await;
        scope.wait_until_ready("app").await;
        scope.delete_deployment("app").await;

        for name in names {
            assert_eq!(
                get_uid(scope, "configmap", name).await,
                Value::Null,
                "{name}"
            );
        }
    });
}

#[test]
fn dropped_object_is_pruned_only_after_member_is_healthy() {
    FLEET.run_scoped(async |scope| {
        let deploy = async |image, config_name| {
            let manifests = [
                build_web(image, config_name),
                build_config_map(config_name, ""),
            ];
            scope.deploy("web", build_spec(&manifests)).await;
        };
        deploy("nginx:1.27", "config-1").await;
        scope.wait_until_ready("web").await;

        deploy("nginx:broken", "config-2").await;
        scope["west"]
            .wait_for_object("configmap", &scope.object_key("config-2"))
            .await;
        scope.wait_until_idle().await;
        assert_ne!(get_uid(scope, "configmap", "config-1").await, Value::Null);

        deploy("nginx:1.28", "config-2").await;
        scope["west"]
            .wait_for_deletion("configmap", &scope.object_key("config-1"))
            .await;
        scope.wait_until_ready("web").await;
    });
}

#[test]
fn dropped_shared_dependency_is_pruned_only_after_every_consumer_is_healthy() {
    FLEET.run_scoped(async |scope| {
        for name in ["config-1", "config-2"] {
            scope
                .hub
                .apply_in_namespace(&scope.namespace, build_config_map(name, ""))
                .await;
        }
        let deploy = async |name: &str, image: &str, config_name: &str| {
            let mut workload = build_deployment(name, 1);
            *pod_spec_mut(&mut workload) = pod_spec_mut(&mut build_web(image, config_name)).take();
            scope.deploy(name, build_spec(&[workload])).await;
        };
        for name in ["older", "younger"] {
            deploy(name, "nginx:1.27", "config-1").await;
            scope.wait_until_ready(name).await;
        }

        deploy("younger", "nginx:broken", "config-2").await;
        scope
            .wait_for_pod_nodes("younger", &["paris", "paris"])
            .await;
        deploy("older", "nginx:1.27", "config-2").await;
        scope.wait_until_ready("older").await;
        assert_ne!(get_uid(scope, "configmap", "config-1").await, Value::Null);

        deploy("younger", "nginx:1.28", "config-2").await;
        scope["west"]
            .wait_for_deletion("configmap", &scope.object_key("config-1"))
            .await;
    });
}

#[test]
fn dropped_objects_that_hold_ports_of_their_replacements_are_pruned_first() {
    FLEET.run_scoped(async |scope| {
        let labels = json!({"pod-security.kubernetes.io/enforce": "privileged"});
        scope
            .hub
            .patch(
                "namespace",
                &scope.namespace,
                json!({"metadata": {"labels": labels}}),
            )
            .await;
        let deploy = async |name| {
            let mut deployment = build_deployment(name, 1);
            pod_spec_mut(&mut deployment)["containers"][0]["ports"] =
                json!([{"containerPort": 80, "hostPort": 8080}]);
            let service = build_service(name, json!({"port": 80, "nodePort": 30011}));
            scope
                .deploy("app", build_spec(&[deployment, service]))
                .await;
            scope.wait_for_pod_nodes(name, &["paris"]).await;
            scope.wait_until_ready("app").await;
        };
        deploy("old").await;
        deploy("new").await;

        for kind in ["deployment", "service"] {
            assert_eq!(get_uid(scope, kind, "old").await, Value::Null, "{kind}");
        }
        scope
            .wait_for_field("west", ("service", "new"), "/spec/ports/0/nodePort", 30011)
            .await;
    });
}

#[test]
fn keep_policy_orphans_workload_with_its_dependency() {
    FLEET.run_scoped(async |scope| {
        scope
            .hub
            .apply_in_namespace(&scope.namespace, build_config_map("config", "1"))
            .await;
        let mut web = build_web("nginx:1.27", "config");
        web["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        let manifests = [web, build_config_map("other", "1")];
        scope.deploy("app", build_spec(&manifests)).await;
        scope.wait_until_ready("app").await;
        let uids = async || {
            [
                get_uid(scope, "deployment", "web").await,
                get_uid(scope, "configmap", "config").await,
            ]
        };
        let before = uids().await;

        scope.deploy("app", build_spec(&manifests[1..])).await;
        wait_for_orphan_label(scope, ("deployment", "web"), "true".into()).await;
        scope.deploy("app", build_spec(&manifests)).await;
        wait_for_orphan_label(scope, ("deployment", "web"), Value::Null).await;
        scope.wait_until_ready("app").await;
        scope.delete_deployment("app").await;

        assert_eq!(uids().await, before);
        assert_eq!(get_uid(scope, "configmap", "other").await, Value::Null);
    });
}

#[test]
fn exclusion_stops_workload_despite_keep_policy() {
    FLEET.run_scoped(async |scope| {
        let mut web = build_deployment("web", 1);
        web["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        let mut spec = build_spec(&[web]);
        scope.deploy("app", spec.clone()).await;
        scope.wait_until_ready("app").await;

        let every_node = json!({"key": "kubernetes.io/hostname", "operator": "Exists"});
        spec["exclude"] = json!([{"nodes": {"matchExpressions": [every_node]}}]);
        scope.deploy("app", spec).await;
        wait_until_eq("the Deployment is deleted", Value::Null, async || {
            get_uid(scope, "deployment", "web").await
        })
        .await;
    });
}

#[test]
fn deletion_with_cascade_orphan_keeps_objects() {
    FLEET.run_scoped(async |scope| {
        scope
            .deploy("app", build_spec(&[build_config_map("settings", "1")]))
            .await;
        scope.wait_until_ready("app").await;
        let key = scope.object_key("app");

        let delete = [
            "delete",
            "sd",
            "app",
            "-n",
            &scope.namespace,
            "--cascade=orphan",
            "--wait=false",
        ];
        scope.hub.kubectl(&delete).await.expect_success();
        // This hub has no garbage collector, which would remove the finalizer.
        let removal = json!([
            {"op": "test", "path": "/metadata/finalizers", "value": ["orphan"]},
            {"op": "remove", "path": "/metadata/finalizers/0"},
        ]);
        scope
            .hub
            .wait_for_match("sd", &key, |app| {
                app["metadata"]["finalizers"] == json!(["orphan"])
            })
            .await;
        scope.hub.patch("sd", &key, removal).await;

        scope.hub.wait_for_deletion("sd", &key).await;
        let settings = scope.get_object("west", "configmap", "settings").await;
        assert_eq!(
            settings["metadata"]["labels"]["landfall.dev/orphaned"],
            "true"
        );
    });
}

#[test]
fn cascade_orphan_while_landfall_is_stopped_keeps_objects() {
    FLEET.run_exclusive(async |fixture| {
        let scope = Scope::new(&fixture.fleet).await;
        for name in ["orphaned", "deleted"] {
            scope
                .deploy(name, build_spec(&[build_config_map(name, "1")]))
                .await;
            scope.wait_until_ready(name).await;
        }
        fixture.landfall.stop().await;

        for (name, cascade) in [
            ("orphaned", "--cascade=orphan"),
            ("deleted", "--cascade=background"),
        ] {
            let delete = [
                "delete",
                "sd",
                name,
                "-n",
                &scope.namespace,
                cascade,
                "--wait=false",
            ];
            scope.hub.kubectl(&delete).await.expect_success();
        }
        // The first patch is the garbage collector's. The second puts another version after it.
        let key = scope.object_key("orphaned");
        let removal = json!([
            {"op": "test", "path": "/metadata/finalizers/1", "value": "orphan"},
            {"op": "remove", "path": "/metadata/finalizers/1"},
        ]);
        scope.hub.patch("sd", &key, removal).await;
        scope
            .hub
            .patch("sd", &key, json!({"metadata": {"labels": {"a": "b"}}}))
            .await;
        fixture.landfall.restart().await;

        for name in ["orphaned", "deleted"] {
            scope
                .hub
                .wait_for_deletion("sd", &scope.object_key(name))
                .await;
        }
        assert_ne!(get_uid(&scope, "configmap", "orphaned").await, Value::Null);
        assert_eq!(get_uid(&scope, "configmap", "deleted").await, Value::Null);
    });
}

/// Deploys the Service `web` with the SelectiveDeployment `first`. Returns the Service's UID, and a
/// spec that adopts it.
async fn deploy_service_to_hand_over(scope: &Scope<'_>) -> (Value, Value) {
    let service = build_service("web", json!({"port": 80}));
    scope
        .deploy(
            "first",
            build_spec(&[service.clone(), build_config_map("first", "")]),
        )
        .await;
    scope.wait_until_ready("first").await;
    let mut spec = build_spec(&[service]);
    spec["adopt"] = true.into();
    (get_uid(scope, "service", "web").await, spec)
}

async fn wait_for_service_owner(scope: &Scope<'_>, owner: &str) {
    scope
        .wait_for_field(
            "west",
            ("service", "web"),
            "/metadata/annotations/landfall.dev~1owner",
            owner,
        )
        .await;
    scope.wait_until_ready(owner).await;
}

#[test]
fn dropped_object_is_handed_over_in_place() {
    FLEET.run_scoped(async |scope| {
        let (uid, spec) = deploy_service_to_hand_over(scope).await;
        scope.deploy("second", spec).await;
        scope
            .wait_for_condition_message("second", "Degraded=True/Conflict")
            .await;

        let spec = build_spec(&[build_config_map("renamed", "")]);
        let proposed = build_selective_deployment(&scope.object_key("first"), spec.clone());
        let plan = scope
            .cli(&["plan", "-f", "-"])
            .stdin(proposed.to_string())
            .await
            .expect_success();
        assert!(
            plan.contains("Remove ConfigMap/first") && !plan.contains("Service/web"),
            "{plan}"
        );
        scope.deploy("first", spec).await;

        wait_for_service_owner(scope, "second").await;
        assert_eq!(get_uid(scope, "service", "web").await, uid);
    });
}

#[test]
fn object_of_deleted_owner_waits_for_rollout_of_adopter() {
    FLEET.run_scoped(async |scope| {
        let (uid, mut spec) = deploy_service_to_hand_over(scope).await;
        // During the soak in `east`, `west` keeps the adopter's first revision.
        spec["clusters"].take();
        let canary = json!({"matchLabels": {"landfall.dev/cluster": "east"}});
        spec["rollout"] = json!({"stages": [{"clusters": canary, "soak": "1h"}]});
        let mut first_spec = spec.clone();
        first_spec["manifests"] = json!([build_config_map("second", "")]);
        scope.deploy("second", first_spec).await;
        scope.wait_until_ready("second").await;
        scope.deploy("second", spec).await;
        scope["east"]
            .wait_for_object("service", &scope.object_key("web"))
            .await;

        scope.delete_deployment("first").await;
        assert_eq!(get_uid(scope, "service", "web").await, uid);

        scope.patch_spec("second", json!({"rollout": null})).await;
        wait_for_service_owner(scope, "second").await;
        assert_eq!(get_uid(scope, "service", "web").await, uid);
    });
}
