//! A change to one node moves only the pods of that node.

use landfall_lab::*;

use super::{
    FLEET,
    selectors::{build_near_lyon_selector, build_per_node_spec},
};
use crate::support::scope::{Scope, assert_pods_retained};

#[test]
fn replacing_a_node_restarts_no_other_pod() {
    FLEET.run_scoped(async |scope| {
        scope
            .add_city_nodes("west", &["Lyon", "Grenoble", "Geneva", "Marseille"])
            .await;
        scope.add_city_nodes("east", &["Milan"]).await;
        scope.wait_for_node_count(5).await;
        let mut spec = build_per_node_spec(&[build_near_lyon_selector(3)]);
        spec["failover"] = json!({"nodeAfter": "1s"});
        scope.deploy("web", spec).await;
        scope.wait_until_ready("web").await;
        let first = scope
            .wait_for_pod_nodes("web", &["lyon", "grenoble", "geneva"])
            .await;

        scope["west"]
            .mark_node_unreachable(&scope.node_name("grenoble"))
            .await;
        let second = scope
            .wait_for_pod_nodes("web", &["lyon", "geneva", "marseille"])
            .await;
        assert_pods_retained(&first, &second, &["lyon", "geneva"]);

        scope["west"]
            .set_node_cordoned(&scope.node_name("geneva"), true)
            .await;
        let third = scope
            .wait_for_pod_nodes("web", &["lyon", "marseille", "milan"])
            .await;
        assert_pods_retained(&second, &third, &["lyon", "marseille"]);
        scope.wait_until_ready("web").await;
    });
}

#[test]
fn reducing_count_removes_only_pods_of_deselected_nodes() {
    FLEET.run_scoped(async |scope| {
        // The nodes that stay selected get the newest pods, which the ReplicaSet controller would
        // remove first.
        scope.add_city_nodes("west", &["Paris", "Berlin"]).await;
        let spec = |count| {
            json!({
                "manifests": [build_deployment("web", 2)],
                "selectors": [build_near_lyon_selector(count)],
                "replicas": "PerNode",
            })
        };
        scope.deploy("web", spec(4)).await;
        scope
            .wait_for_pod_nodes("web", &["paris", "berlin"].repeat(2))
            .await;
        scope.add_city_nodes("west", &["Lyon", "Grenoble"]).await;
        scope.wait_until_ready("web").await;
        let before = scope
            .wait_for_pod_nodes("web", &["paris", "berlin", "lyon", "grenoble"].repeat(2))
            .await;

        scope.deploy("web", spec(2)).await;
        scope.wait_until_ready("web").await;
        assert_pods_retained(
            &before,
            &scope
                .wait_for_pod_nodes("web", &["lyon", "grenoble"].repeat(2))
                .await,
            &["lyon", "grenoble"],
        );
    });
}

async fn move_to_london(scope: &Scope<'_>, node: &str) {
    let annotations = &Node::new(node).city("London").0["metadata"]["annotations"];
    scope["west"]
        .patch(
            "node",
            &scope.node_name(node),
            json!({"metadata": {"annotations": annotations}}),
        )
        .await;
}

#[test]
fn pod_outside_selection_is_evicted() {
    FLEET.run_scoped(async |scope| {
        scope.add_city_nodes("west", &["Paris"]).await;
        let manifests = [
            build_deployment("web", 1),
            build_workload("DaemonSet", "agent"),
        ];
        let spec = json!({
            "manifests": manifests,
            "selectors": [{"continents": ["Europe"]}],
            "exclude": [{"countries": ["GB"]}],
        });
        scope.deploy("web", spec).await;
        scope.wait_for_pod_nodes("web", &["paris"]).await;
        scope.add_city_nodes("west", &["Lyon"]).await;
        let agents = scope.wait_for_pod_nodes("agent", &["paris", "lyon"]).await;

        let start_time = scope.now();
        move_to_london(scope, "paris").await;
        scope.wait_for_pod_nodes("web", &["lyon"]).await;
        assert_pods_retained(
            &agents,
            &scope.wait_for_pod_nodes("agent", &["lyon"]).await,
            &["lyon"],
        );
        scope.wait_until_ready("web").await;
        let removals: Vec<_> = scope
            .list_member_writes(start_time)
            .into_iter()
            .filter(AuditedWrite::is_removal)
            .collect();
        let evicts_web = |write: &AuditedWrite| {
            write.resource == "pods/eviction" && write.name.starts_with("web-")
        };
        assert!(
            !removals.is_empty() && removals.iter().all(evicts_web),
            "{removals:?}"
        );
    });
}

#[test]
fn disruption_budget_delays_eviction_and_is_reported() {
    FLEET.run_scoped(async |scope| {
        scope.add_city_nodes("west", &["Paris"]).await;
        scope
            .deploy(
                "web",
                json!({
                    "manifests": [build_deployment("web", 1)],
                    "selectors": [{"countries": ["FR"]}],
                }),
            )
            .await;
        scope.wait_until_ready("web").await;
        let before = scope.wait_for_pod_nodes("web", &["paris"]).await;
        let budget = json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"},
            "spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"app": "web"}}},
        });
        scope.apply_to_member("west", budget).await;
        scope
            .wait_for_field("west", ("pdb", "web"), "/status/currentHealthy", 1)
            .await;

        scope.add_city_nodes("west", &["Lyon"]).await;
        move_to_london(scope, "paris").await;
        scope
            .wait_for_condition_message("web", "Ready=False/OutsideSelection")
            .await;
        assert_eq!(
            scope.get_placement("web", "west").await["reason"],
            "OutsideSelection"
        );
        assert_eq!(scope.get_pod_nodes("web").await, before);

        scope["west"].delete("pdb", &scope.object_key("web")).await;
        scope.wait_for_pod_nodes("web", &["lyon"]).await;
        scope.wait_until_ready("web").await;
    });
}
