//! A Job runs once, inside the selection, and its failure remains in status.

use landfall_lab::*;

use super::{FLEET, build_gb_exclusion};
use crate::support::scope::{Scope, build_job, pod_spec_mut};

fn build_endless_job(name: &str) -> Value {
    let mut job = build_job(name);
    pod_spec_mut(&mut job)["containers"][0]["image"] = "endless:1".into();
    job
}

/// Builds an endless Job whose own `nodeSelector` restricts it to the nodes of `scope`.
fn build_scoped_job(scope: &Scope<'_>, name: &str) -> Value {
    let mut job = build_endless_job(name);
    pod_spec_mut(&mut job)["nodeSelector"] = json!({"case": scope.namespace});
    job
}

/// Deploys `manifest` to `west` without node selectors. Only the London node is schedulable.
async fn deploy_without_selectors(scope: &Scope<'_>, manifest: Value) {
    scope.add_city_nodes("west", &["London"]).await;
    // The cordoned Paris node keeps the member selected after Great Britain is excluded, regardless
    // of the nodes of other tests.
    scope.add_city_nodes("west", &["Paris"]).await;
    scope["west"]
        .set_node_cordoned(&scope.node_name("paris"), true)
        .await;
    let only_west = json!({"matchLabels": {"landfall.dev/cluster": "west"}});
    scope
        .deploy(
            "task",
            json!({"manifests": [manifest], "clusters": only_west}),
        )
        .await;
}

#[test]
fn suspended_job_resumes_when_rejected_edit_is_reverted() {
    FLEET.run_scoped(async |scope| {
    deploy_without_selectors(scope, build_scoped_job(scope, "task")).await;
    scope.wait_for_pod_nodes("task", &["london"]).await;
    let patch = json!([
        {"op": "add", "path": "/metadata/labels", "value": {"store": "${member.labels.absent}"}},
    ]);
    scope.patch_spec(
        "task",
        json!({"exclude": build_gb_exclusion(), "overrides": [{"patch": patch}]}),
    )
    .await;
    scope.wait_for_condition_message("task", "Degraded=True/MissingValue").await;
    scope.wait_for_pod_nodes("task", &[]).await;

    scope.patch_spec("task", json!({"exclude": null, "overrides": null}))
        .await;
    scope.wait_for_pod_nodes("task", &["london"]).await;
    scope.wait_until_ready("task").await;
    scope.wait_until_idle().await;
});
}

#[test]
fn exclusion_stops_cron_job_run_but_not_similarly_named_job() {
    FLEET.run_scoped(async |scope| {
        let cron_job = json!({
            "apiVersion": "batch/v1",
            "kind": "CronJob",
            "metadata": {"name": "report"},
            "spec": {
                "schedule": "@yearly",
                "suspend": true,
                "jobTemplate": {"spec": build_scoped_job(scope, "report")["spec"]},
            },
        });
        deploy_without_selectors(scope, cron_job).await;
        scope.wait_until_ready("task").await;
        let run = [
            "-n",
            &scope.namespace,
            "create",
            "job",
            "report-29984400",
            "--from=cronjob/report",
        ];
        scope["west"].kubectl(&run).await.expect_success();
        let manual_job = scope
            .apply_to_member("west", build_scoped_job(scope, "report-20270104"))
            .await;
        scope.wait_for_pod_nodes("report", &["london"]).await;
        let pods = scope
            .wait_for_pod_nodes("report-20270104", &["london"])
            .await;

        scope
            .patch_spec("task", json!({"exclude": build_gb_exclusion()}))
            .await;
        scope.wait_for_pod_nodes("report", &[]).await;
        scope.wait_until_idle().await;
        assert_eq!(
            scope.get_object("west", "job", "report-20270104").await["spec"],
            manual_job["spec"]
        );
        assert_eq!(scope.get_pod_nodes("report-20270104").await, pods);
    });
}

#[test]
fn exclusion_suspends_job_created_without_selectors() {
    FLEET.run_scoped(async |scope| {
        deploy_without_selectors(scope, build_scoped_job(scope, "task")).await;
        let own_selector = json!({"case": scope.namespace});
        scope.wait_for_pod_nodes("task", &["london"]).await;
        assert_eq!(
            pod_spec_mut(&mut scope.get_object("west", "job", "task").await)["nodeSelector"],
            own_selector
        );

        scope
            .patch_spec("task", json!({"exclude": build_gb_exclusion()}))
            .await;
        scope
            .wait_for_message_fragment("task", "Degraded=True/OutsideSelection", "suspended")
            .await;
        scope.wait_for_pod_nodes("task", &[]).await;
        scope.wait_until_idle().await;

        scope.patch_spec("task", json!({"exclude": null})).await;
        scope.wait_for_pod_nodes("task", &["london"]).await;
    });
}

#[test]
fn job_failure_is_reported_after_job_is_deleted() {
    FLEET.run_scoped(async |scope| {
        scope.add_city_nodes("west", &["Paris"]).await;
        let mut migrate = build_endless_job("migrate");
        (
            migrate["spec"]["backoffLimit"],
            migrate["spec"]["ttlSecondsAfterFinished"],
        ) = (0.into(), 0.into());
        scope
            .deploy("app", json!({"manifests": [migrate], "selectors": [{}]}))
            .await;
        scope.wait_until_ready("app").await;
        let pod = scope["west"]
            .list_ready_pods(&scope.namespace)
            .await
            .remove(0);
        scope["west"]
            .delete("pod", &scope.object_key(get_name(&pod)))
            .await;
        scope["west"]
            .wait_for_deletion("job", &scope.object_key("migrate"))
            .await;
        scope
            .wait_for_message_fragment("app", "Degraded=True/JobFailed", "since been deleted")
            .await;

        scope
            .patch_spec("app", json!({"manifests": [build_job("migrate-again")]}))
            .await;
        scope.wait_until_ready("app").await;
    });
}

#[test]
fn reverting_spec_does_not_rerun_job() {
    FLEET.run_scoped(async |scope| {
        scope.add_city_nodes("west", &["Paris"]).await;
        let start_time = scope.now();
        for manifest in [
            build_job("first"),
            build_job("second"),
            build_config_map("none", ""),
            build_job("first"),
        ] {
            scope
                .deploy("app", json!({"manifests": [manifest], "selectors": [{}]}))
                .await;
            scope.wait_until_ready("app").await;
        }
        scope.wait_until_idle().await;
        let job_creations = scope
            .list_member_writes(start_time)
            .into_iter()
            .filter(|write| write.resource == "jobs" && write.code == 201);
        assert_eq!(
            job_creations.map(|write| write.name).collect::<Vec<_>>(),
            ["first", "second"]
        );
    });
}

#[test]
fn job_prevents_failover_unless_enabled() {
    FLEET.run_scoped(async |scope| {
        scope.add_city_nodes("west", &["Paris"]).await;
        scope.add_city_nodes("east", &["Berlin"]).await;
        scope.wait_for_node_count(2).await;
        for (name, failover) in [
            ("stays", json!({"nodeAfter": "1s"})),
            ("moves", json!({"nodeAfter": "2s", "enabled": true})),
        ] {
            let manifests = [
                build_deployment(name, 1),
                build_endless_job(&format!("task-that-{name}")),
            ];
            let selectors = json!([{"near": {"lat": 48.86, "lon": 2.35}, "count": 1}]);
            scope
                .deploy(
                    name,
                    json!({"manifests": manifests, "selectors": selectors, "failover": failover}),
                )
                .await;
            scope.wait_until_ready(name).await;
        }
        scope["west"]
            .set_node_cordoned(&scope.node_name("paris"), true)
            .await;
        scope.wait_for_pod_nodes("moves", &["berlin"]).await;
        scope
            .wait_for_pod_nodes("task-that-moves", &["berlin"])
            .await;
        assert_eq!(
            scope.get_object("east", "job", "task-that-stays").await,
            Value::Null
        );
        scope
            .wait_for_pod_nodes("task-that-stays", &["paris"])
            .await;
    });
}
