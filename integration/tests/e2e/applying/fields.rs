//! Fields that other controllers set, mutate or reject in a member.

use std::time::Duration;

use landfall_lab::*;

use super::{FLEET, admission, build_west_selector};
use crate::support::scope::{build_job, pod_spec_mut};

const WEB: (&str, &str) = ("deployment", "web");
const IMAGE: &str = "/spec/template/spec/containers/0/image";

fn build_image_override(tag: &str) -> Value {
    json!({"images": [{"name": "nginx", "newTag": tag}]})
}

#[test]
fn image_update_preserves_autoscaler_replicas() {
    FLEET.run_scoped(async |scope| {
        let autoscaler = json!({
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": "web"},
            "spec": {
                "maxReplicas": 5,
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
            },
        });
        scope
            .deploy(
                "web",
                json!({
                    "manifests": [build_deployment("web", 2), autoscaler],
                    "clusters": build_west_selector(),
                }),
            )
            .await;
        scope.wait_until_ready("web").await;
        // The lab has no metrics API, so the test makes the autoscaler's write to `/scale`.
        let scale = format!(
            "{}/scale",
            scope["west"]
                .resolve_object_path("deployment", &scope.object_key("web"))
                .await
        );
        scope["west"]
            .request("PATCH", &scale, &json!({"spec": {"replicas": 3}}))
            .await
            .expect_success();
        scope.wait_for_pod_nodes("web", &["paris"; 3]).await;

        scope.patch_spec("web", build_image_override("1.28")).await;
        scope.wait_for_field("west", WEB, IMAGE, "nginx:1.28").await;
        scope.wait_until_ready("web").await;
        assert_eq!(
            scope.get_object("west", "deployment", "web").await["spec"]["replicas"],
            3
        );
    });
}

#[test]
fn admission_mutations_are_not_treated_as_drift() {
    FLEET.run_scoped(async |scope| {
        admission::start_mutating_webhook(&scope["west"], &scope.namespace).await;
        wait_until("the webhook is called", async || {
            scope
                .apply_to_member(
                    "west",
                    build_deployment(&format!("probe-{}", fastrand::u32(..)), 0),
                )
                .await
                .pointer(IMAGE)
                == Some(&json!(admission::IMAGE))
        })
        .await;
        scope
            .deploy(
                "web",
                json!({
                    "manifests": [build_deployment("web", 1)],
                    "clusters": build_west_selector(),
                }),
            )
            .await;
        scope.wait_until_ready("web").await;
        scope
            .wait_for_field("west", WEB, IMAGE, admission::IMAGE)
            .await;
        scope.wait_until_idle().await;

        let start_time = scope.now();
        scope["west"]
            .patch(
                "deployment",
                &scope.object_key("web"),
                json!({"metadata": {"labels": {"seen": "yes"}}}),
            )
            .await;
        scope.wait_until_idle().await;
        assert_eq!(scope.list_member_writes(start_time), []);
        scope.wait_until_ready("web").await;
    });
}

#[test]
fn repeated_drift_is_rate_limited_and_reported() {
    FLEET.run_scoped(async |scope| {
        scope
            .deploy(
                "app",
                json!({
                    "manifests": [build_config_map("settings", "desired")],
                    "clusters": build_west_selector(),
                }),
            )
            .await;
        scope.wait_until_ready("app").await;
        let start_time = scope.now();
        let revert = async || {
            scope["west"]
                .patch(
                    "configmap",
                    &scope.object_key("settings"),
                    json!({"data": {"value": "external"}}),
                )
                .await
        };
        let degraded = wait_until("the field conflict is reported", async || {
            revert().await;
            let degraded = get_condition(
                &scope.hub.get("sd", &scope.object_key("app")).await,
                "Degraded",
            )
            .clone();
            (degraded["status"] == "True").then_some(degraded)
        })
        .await;
        assert!(
            degraded["reason"] == "Conflict" && as_str(&degraded["message"]).contains("settings"),
            "{degraded}"
        );
        for _ in 0..40 {
            revert().await;
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let writes = scope.list_member_writes(start_time);
        assert!(writes.len() < 20, "{writes:#?}");
        scope
            .wait_for_field("west", ("configmap", "settings"), "/data/value", "desired")
            .await;
    });
}

#[test]
fn immutable_field_change_is_reported_and_deletes_nothing() {
    FLEET.run_scoped(async |scope| {
        scope
            .deploy(
                "web",
                json!({
                    "manifests": [build_deployment("web", 1)],
                    "clusters": build_west_selector(),
                }),
            )
            .await;
        scope.wait_until_ready("web").await;
        let pods = scope.wait_for_pod_nodes("web", &["paris"]).await;
        let start_time = scope.now();

        let mut reselected = build_deployment("other", 1);
        reselected["metadata"]["name"] = "web".into();
        scope
            .patch_spec("web", json!({"manifests": [reselected]}))
            .await;
        scope
            .wait_for_message_fragment("web", "Degraded=True/ApplyFailed", "immutable")
            .await;
        scope.wait_until_idle().await;
        let writes = scope.list_member_writes(start_time);
        assert!(
            writes.len() < 10 && !writes.iter().any(AuditedWrite::is_removal),
            "{writes:#?}"
        );
        assert_eq!(scope.get_pod_nodes("web").await, pods);

        scope
            .patch_spec("web", json!({"manifests": [build_deployment("web", 1)]}))
            .await;
        scope.wait_until_ready("web").await;
    });
}

#[test]
fn exported_manifests_are_sanitized_and_applied() {
    FLEET.run_scoped(async |scope| {
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"},
            "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]},
        });
        for object in [build_deployment("web", 1), build_job("once"), service] {
            scope.hub.apply_in_namespace(&scope.namespace, object).await;
        }
        let export = [
            "get",
            "deployment,job,service",
            "-n",
            &scope.namespace,
            "-ojson",
            "--show-managed-fields",
        ];
        let list = scope.hub.kubectl(&export).await.expect_json();
        // Allocate the exported `clusterIP` in the member, so that applying it would fail.
        let mut conflicting_service = list["items"][2].clone();
        conflicting_service["metadata"] = json!({"name": "same-ip"});
        scope.apply_to_member("west", conflicting_service).await;

        scope
            .deploy(
                "app",
                json!({"manifests": [list], "clusters": build_west_selector()}),
            )
            .await;
        scope.wait_until_ready("app").await;
        scope.wait_for_pod_nodes("web", &["paris"]).await;
        scope
            .wait_for_field("west", ("job", "once"), "/status/succeeded", 1)
            .await;
        scope
            .wait_for_field("west", ("service", "web"), "/spec/ports/0/port", 80)
            .await;
        scope.wait_until_idle().await;
    });
}

#[test]
fn exceeded_progress_deadline_is_degraded_until_fixed() {
    FLEET.run_scoped(async |scope| {
        let mut web = build_deployment("web", 1);
        pod_spec_mut(&mut web)["containers"][0]["image"] = "nginx:broken".into();
        scope
            .deploy(
                "web",
                json!({
                    "manifests": [web],
                    "clusters": build_west_selector(),
                    "rollout": {"progressDeadline": "2s"},
                }),
            )
            .await;
        scope
            .wait_for_message_fragment("web", "Degraded=True/ProgressDeadlineExceeded", "west")
            .await;
        scope
            .wait_for_condition_message("web", "Available=False")
            .await;

        scope
            .patch_spec(
                "web",
                json!({
                    "images": build_image_override("1.28")["images"],
                    "rollout": {"progressDeadline": "5m"},
                }),
            )
            .await;
        scope.wait_until_ready("web").await;
    });
}
