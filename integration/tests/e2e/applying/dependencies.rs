//! ConfigMaps, Secrets and ServiceAccounts that are copied from the hub as dependencies.

use landfall_lab::*;

use super::{FLEET, build_west_selector};
use crate::support::scope::{Scope, pod_spec_mut};

const SETTINGS: (&str, &str) = ("configmap", "settings");

/// Builds a spec for a Deployment in `west` that reads the ConfigMap `settings`.
fn build_reader_spec(name: &str) -> Value {
    let mut deployment = build_deployment(name, 1);
    pod_spec_mut(&mut deployment)["containers"][0]["envFrom"] =
        json!([{"configMapRef": {"name": "settings"}}]);
    json!({"manifests": [deployment], "clusters": build_west_selector()})
}

async fn set_hub_settings(scope: &Scope<'_>, value: &str) {
    scope
        .hub
        .apply_in_namespace(&scope.namespace, build_config_map("settings", value))
        .await;
}

#[test]
fn referenced_objects_are_copied_and_updated() {
    FLEET.run_scoped(async |scope| {
        let secret = |name: &str| {
            json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": name},
                "data": {"k": "dg=="},
            })
        };
        let mut tracked = secret("mounted");
        tracked["metadata"]["labels"] =
            json!({"team": "shop", "argocd.argoproj.io/instance": "hub"});
        tracked["metadata"]["annotations"] = json!({"meta.helm.sh/release-name": "hub"});
        let mut token = secret("token");
        token["type"] = "kubernetes.io/service-account-token".into();
        token["metadata"]["annotations"] = json!({"kubernetes.io/service-account.name": "runner"});
        let account = json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": "runner"},
        });
        for object in [tracked, token, account, secret("listed"), secret("unnamed")] {
            scope.hub.apply_in_namespace(&scope.namespace, object).await;
        }
        let mut spec = build_reader_spec("web");
        let pod = pod_spec_mut(&mut spec["manifests"][0]);
        pod["serviceAccountName"] = "runner".into();
        pod["volumes"] = ["mounted", "token"]
            .map(|name| json!({"name": name, "secret": {"secretName": name}}))
            .into();
        spec["dependencies"] = json!([{"kind": "Secret", "name": "listed"}]);
        scope.deploy("web", spec).await;

        scope["west"]
            .wait_for_object("deployment", &scope.object_key("web"))
            .await;
        assert_eq!(
            Vec::from_iter(
                scope["west"]
                    .list_uids("secrets", &scope.namespace)
                    .await
                    .into_keys()
            ),
            ["listed", "mounted"]
        );
        assert_eq!(
            get_name(&scope.get_object("west", "serviceaccount", "runner").await),
            "runner"
        );
        let copy = scope.get_object("west", "secret", "mounted").await;
        assert_eq!(
            (&copy["data"]["k"], &copy["metadata"]["labels"]["team"]),
            (&json!("dg=="), &json!("shop"))
        );
        assert!(
            !copy.to_string().contains("argocd") && !copy.to_string().contains("helm"),
            "{copy}"
        );

        for value in ["appeared later", "changed"] {
            set_hub_settings(scope, value).await;
            scope
                .wait_for_field("west", SETTINGS, "/data/value", value)
                .await;
        }
        scope.patch_spec("web", json!({"dependencies": null})).await;
        scope["west"]
            .wait_for_deletion("secret", &scope.object_key("listed"))
            .await;
        assert_eq!(
            scope["east"].list("secrets", &scope.namespace).await,
            [] as [Value; 0]
        );
    });
}

#[test]
fn copies_remain_when_hub_dependency_is_deleted() {
    FLEET.run_scoped(async |scope| {
        set_hub_settings(scope, "1").await;
        scope.deploy("web", build_reader_spec("web")).await;
        scope.wait_until_ready("web").await;
        let copy = scope.get_object("west", "configmap", "settings").await;

        scope
            .hub
            .delete("configmap", &scope.object_key("settings"))
            .await;
        scope
            .patch_spec(
                "web",
                json!({"images": [{"name": "nginx", "newTag": "1.28"}]}),
            )
            .await;
        scope
            .wait_for_field(
                "west",
                ("deployment", "web"),
                "/spec/template/spec/containers/0/image",
                "nginx:1.28",
            )
            .await;
        scope.wait_until_idle().await;
        let retained = scope.get_object("west", "configmap", "settings").await;
        assert_eq!(
            (&retained["metadata"]["uid"], &retained["data"]["value"]),
            (&copy["metadata"]["uid"], &json!("1"))
        );

        scope.delete_deployment("web").await;
        scope["west"]
            .wait_for_deletion("configmap", &scope.object_key("settings"))
            .await;
    });
}

#[test]
fn shared_dependency_remains_until_last_owner_is_deleted() {
    FLEET.run_scoped(async |scope| {
        set_hub_settings(scope, "1").await;
        for name in ["first", "second"] {
            scope.deploy(name, build_reader_spec(name)).await;
            scope.wait_until_ready(name).await;
        }
        let uid = scope.get_object("west", "configmap", "settings").await["metadata"]["uid"].take();
        scope.wait_until_idle().await;

        scope.delete_deployment("first").await;
        set_hub_settings(scope, "2").await;
        scope
            .wait_for_field("west", SETTINGS, "/data/value", "2")
            .await;
        scope
            .wait_for_field("west", SETTINGS, "/metadata/uid", uid)
            .await;

        scope.delete_deployment("second").await;
        scope["west"]
            .wait_for_deletion("configmap", &scope.object_key("settings"))
            .await;
    });
}

#[test]
fn dependency_change_restarts_pods_unless_restart_on_change_is_false() {
    FLEET.run_scoped(async |scope| {
        set_hub_settings(scope, "1").await;
        let mut steady = build_reader_spec("steady");
        steady["restartOnChange"] = false.into();
        scope.deploy("steady", steady).await;
        let mut restarting = build_reader_spec("restarting");
        restarting["restartOnChange"] = true.into();
        scope.deploy("restarting", restarting).await;
        let steady = scope.wait_for_pod_nodes("steady", &["paris"]).await;
        let restarting = scope.wait_for_pod_nodes("restarting", &["paris"]).await;

        set_hub_settings(scope, "2").await;
        wait_until("the pod is replaced", async || {
            scope.wait_for_pod_nodes("restarting", &["paris"]).await != restarting
        })
        .await;
        scope
            .wait_for_field("west", SETTINGS, "/data/value", "2")
            .await;
        scope.wait_until_idle().await;
        assert_eq!(scope.get_pod_nodes("steady").await, steady);
    });
}

#[test]
fn declared_dependency_that_does_not_exist_is_reported() {
    FLEET.run_scoped(async |scope| {
        let spec = json!({
            "manifests": [build_config_map("app", "")],
            "dependencies": [{"kind": "ConfigMap", "name": "settings"}],
            "clusters": build_west_selector(),
        });
        scope.deploy("app", spec).await;
        scope.wait_until_ready("app").await;
        let placement = scope.get_placement("app", "west").await;
        assert_eq!(placement["reason"], "DependencyMissing");
        assert!(
            as_str(&placement["message"]).contains("ConfigMap/settings"),
            "{placement}"
        );

        set_hub_settings(scope, "1").await;
        wait_until_eq("the reason is cleared", Value::Null, async || {
            scope.get_placement("app", "west").await["reason"].take()
        })
        .await;
    });
}
