//! The selection is enforced where the target revision is not applied: in members that wait for a
//! rollout stage, after a failed apply, and for `existing` workloads.

use landfall_lab::*;

use super::{FLEET, build_gb_exclusion};
use crate::support::scope::{NODE_COUNTER, Scope, build_job, pod_spec_mut};

#[test]
fn restart_does_not_rewrite_workload_with_two_claims() {
    FLEET.run_exclusive(async |fixture| {
        let scope = Scope::new(&fixture.fleet).await;
        create_claims_by_country(&scope).await;
        let start_time = scope.now();
        fixture.landfall.restart().await;
        fixture.landfall.wait_until_leader().await;
        scope.wait_for_node_count(2).await;
        scope.wait_until_idle().await;
        let mut writes = scope.list_member_writes(start_time);
        writes.retain(|write| write.name != NODE_COUNTER);
        assert_eq!(writes, []);
    });
}

async fn get_node_selector(scope: &Scope<'_>, member: &str) -> Value {
    pod_spec_mut(&mut scope.get_object(member, "deployment", "web").await)["nodeSelector"].take()
}

async fn wait_for_placement_reason(scope: &Scope<'_>, member: &str, reason: &str) {
    wait_until_eq(
        "the placement has the expected reason",
        json!(reason),
        async || scope.get_placement("web", member).await["reason"].take(),
    )
    .await;
}

#[test]
fn member_waiting_for_stage_keeps_node_selector() {
    FLEET.run_scoped(async |scope| {
        scope.add_city_nodes("west", &["Paris"]).await;
        let mut spec = json!({
            "manifests": [build_deployment("web", 1)],
            "selectors": [{"countries": ["FR"]}],
        });
        scope.deploy("web", spec.clone()).await;
        scope.wait_until_ready("web").await;
        let before = get_node_selector(scope, "west").await;

        spec["rollout"] = json!({"stages": [{"clusters": {"matchLabels": {"ring": "nobody"}}}]});
        for manifests in [
            json!([build_deployment("web", 1), build_job("migrate")]),
            json!([build_config_map("notes", "1")]),
        ] {
            spec["manifests"] = manifests;
            scope.deploy("web", spec.clone()).await;
            scope
                .wait_for_condition_message("web", "Progressing=True/StageUnverified")
                .await;
            scope.wait_until_idle().await;
            assert_eq!(get_node_selector(scope, "west").await, before);
        }
    });
}

/// Applies `web` to both members, restricted to the scope's nodes by node affinity so that no field
/// manager owns its `nodeSelector`.
async fn apply_web_to_all_members(scope: &Scope<'_>) {
    let mut web = build_deployment("web", 1);
    let terms = json!([
        {"matchExpressions": [{"key": "case", "operator": "In", "values": [scope.namespace]}]},
    ]);
    pod_spec_mut(&mut web)["affinity"] = json!({
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms},
        },
    });
    for member in ["west", "east"] {
        scope.apply_to_member(member, web.clone()).await;
    }
}

/// Waits until the bound pods of `web` are on exactly `nodes`, given in sorted order. Ignores
/// unschedulable pods.
async fn wait_for_bound_nodes(scope: &Scope<'_>, nodes: &[&str]) {
    let bound = async || {
        let mut bound: Vec<_> = scope
            .get_pod_nodes("web")
            .await
            .into_values()
            .filter(|node| !node.is_empty())
            .collect();
        bound.sort();
        bound
    };
    wait_until_eq("web is bound only to the expected nodes", nodes, bound).await;
}

#[test]
fn existing_workload_is_constrained_in_member_without_selected_nodes() {
    FLEET.run_scoped(async |scope| {
        scope.add_city_nodes("west", &["Paris"]).await;
        scope.add_city_nodes("east", &["London"]).await;
        apply_web_to_all_members(scope).await;
        scope.wait_for_pod_nodes("web", &["paris", "london"]).await;
        let mut spec = json!({
            "existing": [{"kind": "Deployment", "name": "web"}],
            "manifests": [build_config_map("notes", "1")],
            "selectors": [{"nodes": {"matchLabels": {"case": scope.namespace}}}],
            "exclude": build_gb_exclusion(),
        });
        let plan = scope
            .cli(&["plan", "-f", "-", "-o", "json"])
            .stdin(build_selective_deployment(&scope.object_key("web"), spec.clone()).to_string())
            .await;
        let plan: Value = serde_json::from_str(&plan.stdout).unwrap();
        assert_eq!(
            [
                &plan["members"][0]["cluster"],
                &plan["members"][0]["blocked"]["reason"]
            ],
            ["east", "NoMatchingNodes"]
        );

        let assert_east_excluded = async || {
            wait_for_placement_reason(scope, "east", "NoMatchingNodes").await;
            wait_for_bound_nodes(scope, &["paris"]).await;
            scope.wait_until_ready("web").await;
            scope["east"]
                .wait_for_deletion("configmap", &scope.object_key("notes"))
                .await;
            assert_eq!(
                get_node_selector(scope, "east").await,
                get_node_selector(scope, "west").await
            );
        };
        scope.deploy("web", spec.clone()).await;
        assert_east_excluded().await;

        // The result is the same when the exclusion is added after the member was selected.
        spec["exclude"] = json!([]);
        scope.deploy("web", spec.clone()).await;
        scope.wait_for_pod_nodes("web", &["paris", "london"]).await;
        scope["east"]
            .wait_for_object("configmap", &scope.object_key("notes"))
            .await;
        scope
            .patch_spec("web", json!({"exclude": build_gb_exclusion()}))
            .await;
        assert_east_excluded().await;
        scope.wait_until_idle().await;

        scope.delete_deployment("web").await;
        assert_eq!(get_node_selector(scope, "east").await, Value::Null);
    });
}

#[test]
fn existing_workload_runs_only_in_member_selected_by_count() {
    FLEET.run_scoped(async |scope| {
        scope.add_city_nodes("west", &["Paris"]).await;
        scope.add_city_nodes("east", &["Berlin"]).await;
        scope.wait_for_node_count(2).await;
        apply_web_to_all_members(scope).await;
        scope.wait_for_pod_nodes("web", &["paris", "berlin"]).await;
        let selectors = json!([{"near": {"lat": 48.86, "lon": 2.35}, "count": 1}]);
        let existing = json!([{"kind": "Deployment", "name": "web"}]);
        scope
            .deploy(
                "web",
                json!({
                    "existing": existing,
                    "selectors": selectors,
                    "failover": {"nodeAfter": "1s"},
                }),
            )
            .await;
        scope.approve_removals("web").await;
        wait_for_bound_nodes(scope, &["paris"]).await;
        scope.wait_until_ready("web").await;

        scope["west"]
            .set_node_cordoned(&scope.node_name("paris"), true)
            .await;
        wait_for_bound_nodes(scope, &["berlin"]).await;
        wait_for_placement_reason(scope, "west", "NoMatchingNodes").await;
        scope.wait_until_ready("web").await;
        scope.wait_until_idle().await;
    });
}

/// Creates two SelectiveDeployments, each of which runs `web` in one member and is idle in the
/// other.
async fn create_claims_by_country(scope: &Scope<'_>) {
    scope.add_city_nodes("west", &["Paris"]).await;
    scope.add_city_nodes("east", &["Berlin"]).await;
    apply_web_to_all_members(scope).await;
    let existing = json!([{"kind": "Deployment", "name": "web"}]);
    for (name, country, nodes) in [
        ("web", "FR", &["paris"][..]),
        ("web-de", "DE", &["berlin", "paris"]),
    ] {
        scope
            .deploy(
                name,
                json!({"existing": existing, "selectors": [{"countries": [country]}]}),
            )
            .await;
        // Only the first SelectiveDeployment stops pods, namely those in the member `east`.
        if name == "web" {
            scope.approve_removals(name).await;
        }
        scope.wait_until_ready(name).await;
        wait_for_bound_nodes(scope, nodes).await;
    }
    scope.wait_until_idle().await;
}

#[test]
fn idle_claim_yields_to_active_claim() {
    FLEET.run_scoped(async |scope| {
        create_claims_by_country(scope).await;
        wait_for_placement_reason(scope, "east", "NoMatchingNodes").await;
        scope.wait_until_ready("web").await;
        scope.delete_deployment("web-de").await;
        wait_for_bound_nodes(scope, &["paris"]).await;
    });
}

/// Runs one pod of `workload` in London, then adds a Paris node to the same member.
async fn deploy_to_london(scope: &Scope<'_>, workload: Value) {
    scope.add_city_nodes("west", &["London"]).await;
    scope
        .deploy("web", json!({"manifests": [workload], "selectors": [{}]}))
        .await;
    scope.wait_for_pod_nodes("web", &["london"]).await;
    scope.wait_until_ready("web").await;
    scope.add_city_nodes("west", &["Paris"]).await;
    scope.wait_for_node_count(2).await;
}

#[test]
fn exclusion_is_enforced_despite_missing_value() {
    FLEET.run_scoped(async |scope| {
    deploy_to_london(scope, build_deployment("web", 1)).await;
    let patch = json!([
        {"op": "add", "path": "/metadata/labels", "value": {"store": "${member.labels.absent}"}},
    ]);
    scope.patch_spec(
        "web",
        json!({
            "exclude": build_gb_exclusion(),
            "overrides": [{"target": {"kind": "Deployment"}, "patch": patch}],
        }),
    )
    .await;
    scope.wait_for_condition_message("web", "Degraded=True/MissingValue").await;
    scope.wait_for_pod_nodes("web", &["paris"]).await;
    scope.wait_until_idle().await;

    let only_west = json!({"matchLabels": {"landfall.dev/cluster": "west"}});
    scope.patch_spec(
        "web",
        json!({
            "exclude": null,
            "overrides": null,
            "selectors": null,
            "clusters": only_west,
        }),
    )
    .await;
    wait_until_eq(
        "the nodeSelector entry is removed with the selectors",
        Value::Null,
        async || get_node_selector(scope, "west").await,
    )
    .await;
    scope.delete_deployment("web").await;
});
}

#[test]
fn exclusion_is_enforced_despite_failed_apply() {
    FLEET.run_scoped(async |scope| {
        deploy_to_london(scope, build_deployment("web", 1)).await;
        let mut immutable = build_deployment("web", 1);
        immutable["spec"]["selector"]["matchLabels"]["tier"] = "new".into();
        immutable["spec"]["template"]["metadata"]["labels"]["tier"] = "new".into();
        scope
            .patch_spec(
                "web",
                json!({"exclude": build_gb_exclusion(), "manifests": [immutable]}),
            )
            .await;
        scope
            .wait_for_condition_message("web", "Degraded=True/ApplyFailed")
            .await;
        scope.wait_for_pod_nodes("web", &["paris"]).await;
        scope.wait_until_idle().await;
    });
}

#[test]
fn partitioned_stateful_set_is_reported_without_eviction_loop() {
    FLEET.run_scoped(async |scope| {
        let partitioned = |partition| {
            let mut set = build_workload("StatefulSet", "web");
            set["spec"]["updateStrategy"] =
                json!({"type": "RollingUpdate", "rollingUpdate": {"partition": partition}});
            set
        };
        deploy_to_london(scope, partitioned(1)).await;
        let before = scope.get_pod_nodes("web").await;
        scope
            .patch_spec("web", json!({"exclude": build_gb_exclusion()}))
            .await;
        scope
            .wait_for_message_fragment("web", "Degraded=True/OutsideSelection", "partition")
            .await;
        scope.wait_until_idle().await;
        assert_eq!(scope.get_pod_nodes("web").await, before);

        scope
            .patch_spec("web", json!({"manifests": [partitioned(0)]}))
            .await;
        scope.wait_for_pod_nodes("web", &["paris"]).await;
        scope.wait_until_ready("web").await;
    });
}
