//! When a changed ConfigMap reaches a member, and which pods restart as a result.

use landfall_lab::*;

use super::{FLEET, build_west_selector};
use crate::support::scope::{Scope, pod_spec_mut};

const SETTINGS: (&str, &str) = ("configmap", "settings");

async fn set_hub_settings(scope: &Scope<'_>, value: &str) {
    scope
        .hub
        .apply_in_namespace(&scope.namespace, build_config_map("settings", value))
        .await;
}

/// Builds a Deployment with the volume `settings`, whose container has `value` in `field`.
fn build_reader(name: &str, field: &str, value: Value) -> Value {
    let mut deployment = build_deployment(name, 1);
    let pod_spec = pod_spec_mut(&mut deployment);
    pod_spec["volumes"] = json!([{"name": "settings", "configMap": {"name": "settings"}}]);
    pod_spec["containers"][0][field] = json!([value]);
    deployment
}

fn build_env_from_reader(name: &str) -> Value {
    build_reader(
        name,
        "envFrom",
        json!({"configMapRef": {"name": "settings"}}),
    )
}

/// Deploys `older`, which runs one pod in `west`, and then `younger`, whose canary is `east`. Both
/// use the ConfigMap `settings`.
async fn deploy_sharing_pair(scope: &Scope<'_>) {
    set_hub_settings(scope, "1").await;
    let older = json!({
        "manifests": [build_env_from_reader("older")],
        "clusters": build_west_selector(),
        "restartOnChange": true,
    });
    let canary = json!({"matchLabels": {"landfall.dev/cluster": "east"}});
    let younger = json!({
        "manifests": [build_config_map("younger", "")],
        "dependencies": [{"kind": "ConfigMap", "name": "settings"}],
        "rollout": {"stages": [{"clusters": canary, "soak": "1h"}]},
    });
    for (name, spec) in [("older", older), ("younger", younger)] {
        scope.deploy(name, spec).await;
        scope.wait_until_ready(name).await;
    }
}

#[test]
fn shared_dependency_changes_once_every_user_has_reached_member() {
    FLEET.run_scoped(async |scope| {
        deploy_sharing_pair(scope).await;
        let before = scope.wait_for_pod_nodes("older", &["paris"]).await;

        set_hub_settings(scope, "2").await;
        scope
            .wait_for_field("east", SETTINGS, "/data/value", "2")
            .await;
        scope.wait_until_idle().await;
        let copy = scope.get_object("west", "configmap", "settings").await;
        assert_eq!(copy["data"]["value"], "1");
        assert_eq!(scope.get_pod_nodes("older").await, before);
        scope
            .wait_for_message_fragment("older", "Ready=False/SharedDependency", "younger")
            .await;
        let status = [
            "rollout",
            "status",
            "older",
            "--timeout=1s",
            "-n",
            &scope.namespace,
        ];
        let output = scope.cli(&status).await;
        assert!(
            output.stdout.contains("west (SharedDependency)")
                && output.stderr.contains("still waiting"),
            "{}{}",
            output.stdout,
            output.stderr
        );

        scope.patch_spec("younger", json!({"rollout": null})).await;
        scope
            .wait_for_field("west", SETTINGS, "/data/value", "2")
            .await;
        wait_until("the pod is replaced", async || {
            scope.wait_for_pod_nodes("older", &["paris"]).await != before
        })
        .await;
        scope.wait_until_ready("older").await;
    });
}

#[test]
fn undo_reverts_shared_dependency_of_another_owner() {
    FLEET.run_scoped(async |scope| {
        deploy_sharing_pair(scope).await;
        let stages = json!([{"clusters": build_west_selector(), "soak": "1h"}]);
        scope
            .patch_spec("younger", json!({"rollout": {"stages": stages}}))
            .await;
        scope.wait_until_ready("younger").await;
        set_hub_settings(scope, "2").await;
        scope
            .wait_for_field("west", SETTINGS, "/data/value", "2")
            .await;
        scope
            .hub
            .wait_for_match("sd", &scope.object_key("younger"), |younger| {
                younger["status"]["revision"] == 2
            })
            .await;

        scope
            .cli(&["rollout", "undo", "younger", "-n", &scope.namespace])
            .await
            .expect_success();

        scope
            .wait_for_field("west", SETTINGS, "/data/value", "1")
            .await;
        scope.wait_until_idle().await;
        let copy = scope.get_object("west", "configmap", "settings").await;
        assert_eq!(copy["data"]["value"], "1");
    });
}

#[test]
fn by_default_only_pods_that_read_changed_data_at_startup_restart() {
    FLEET.run_scoped(async |scope| {
        set_hub_settings(scope, "1").await;
        let other_key = json!({"name": "settings", "key": "other", "optional": true});
        let manifests = [
            build_env_from_reader("env-from"),
            build_reader(
                "sub-path",
                "volumeMounts",
                json!({"name": "settings", "mountPath": "/value", "subPath": "value"}),
            ),
            build_reader(
                "directory",
                "volumeMounts",
                json!({"name": "settings", "mountPath": "/settings"}),
            ),
            build_reader(
                "other-key",
                "env",
                json!({"name": "OTHER", "valueFrom": {"configMapKeyRef": other_key}}),
            ),
        ];
        scope
            .deploy(
                "app",
                json!({"manifests": manifests, "clusters": build_west_selector()}),
            )
            .await;
        scope.wait_until_ready("app").await;
        let mut pods_before = Vec::new();
        for manifest in &manifests {
            pods_before.push(scope.get_pod_nodes(get_name(manifest)).await);
        }

        set_hub_settings(scope, "2").await;
        scope
            .wait_for_field("west", SETTINGS, "/data/value", "2")
            .await;
        wait_until("revision 2 is complete", async || {
            let app = scope.hub.get("sd", &scope.object_key("app")).await;
            app["status"]["revision"] == 2 && app["status"]["rollout"]["phase"] == "Complete"
        })
        .await;

        let mut restarted = Vec::new();
        for (name, before) in manifests.iter().map(get_name).zip(pods_before) {
            if scope.wait_for_pod_nodes(name, &["paris"]).await != before {
                restarted.push(name);
            }
        }
        assert_eq!(restarted, ["env-from", "sub-path"]);
    });
}

#[test]
fn workload_is_not_changed_while_the_write_of_its_data_is_rejected() {
    FLEET.run_scoped(async |scope| {
        const IMAGE: &str = "/spec/template/spec/containers/0/image";
        let deploy = async |value: &str, image: &str| {
            let mut manifests = [
                build_env_from_reader("reader"),
                build_deployment("unrelated", 1),
                build_config_map("settings", value),
            ];
            for workload in &mut manifests[..2] {
                pod_spec_mut(workload)["containers"][0]["image"] = image.into();
            }
            scope
                .deploy(
                    "app",
                    json!({"manifests": manifests, "clusters": build_west_selector()}),
                )
                .await;
        };
        deploy("1", "nginx:1.27").await;
        scope.wait_until_ready("app").await;
        let key = scope.object_key("settings");
        scope["west"]
            .patch("configmap", &key, json!({"immutable": true}))
            .await;

        deploy("2", "nginx:1.28").await;
        scope
            .wait_for_message_fragment("app", "Degraded=True/ApplyFailed", "ConfigMap/settings")
            .await;
        scope
            .wait_for_field("west", ("deployment", "unrelated"), IMAGE, "nginx:1.28")
            .await;
        let reader = scope.get_object("west", "deployment", "reader").await;
        assert_eq!(reader.pointer(IMAGE).unwrap(), "nginx:1.27");

        scope["west"].delete("configmap", &key).await;
        scope
            .wait_for_field("west", ("deployment", "reader"), IMAGE, "nginx:1.28")
            .await;
    });
}
