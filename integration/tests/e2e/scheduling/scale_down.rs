//! When a member's replica count decreases, the correct pods are removed, and only after their
//! replacements are ready.

use landfall_lab::*;

use super::FLEET;
use crate::support::scope::assert_pods_retained;

#[test]
fn replicas_move_only_after_replacements_are_ready() {
    FLEET.run_scoped(async |scope| {
        scope.add_city_nodes("west", &["Paris"]).await;
        scope.add_city_nodes("east", &["Berlin"]).await;
        scope.wait_for_node_count(2).await;
        let failover = json!({"nodeAfter": "1s"});
        scope
            .deploy(
                "web",
                json!({
                    "manifests": [build_deployment("web", 2)],
                    "selectors": [{}],
                    "replicas": "Total",
                    "failover": failover,
                }),
            )
            .await;
        scope.wait_until_ready("web").await;
        let before = scope.wait_for_pod_nodes("web", &["paris", "berlin"]).await;
        let quota = json!({
            "apiVersion": "v1",
            "kind": "ResourceQuota",
            "metadata": {"name": "one"},
            "spec": {"hard": {"pods": "1"}},
        });
        scope.apply_to_member("east", quota).await;
        let exhausted_quota = json!({"hard": {"pods": "1"}, "used": {"pods": "1"}});
        scope["east"]
            .patch_status("resourcequota", &scope.object_key("one"), exhausted_quota)
            .await;

        scope["west"]
            .set_node_cordoned(&scope.node_name("paris"), true)
            .await;
        scope
            .wait_for_field("east", ("deployment", "web"), "/spec/replicas", 2)
            .await;
        scope.wait_until_idle().await;
        assert_eq!(scope.get_pod_nodes("web").await, before);

        scope["east"]
            .delete("resourcequota", &scope.object_key("one"))
            .await;
        // Any update requeues the ReplicaSet immediately, bypassing its backoff.
        for set in scope["east"].list("replicasets", &scope.namespace).await {
            let annotation_patch = json!({"metadata": {"annotations": {"retry": "now"}}});
            scope["east"]
                .patch(
                    "replicaset",
                    &scope.object_key(get_name(&set)),
                    annotation_patch,
                )
                .await;
        }
        scope.wait_for_pod_nodes("web", &["berlin", "berlin"]).await;
        scope.wait_until_ready("web").await;

        scope
            .patch_spec("web", json!({"manifests": [build_deployment("web", 1)]}))
            .await;
        scope.wait_for_pod_nodes("web", &["berlin"]).await;
    });
}

#[test]
fn node_deletion_removes_no_pod_from_other_nodes() {
    FLEET.run_scoped(async |scope| {
        scope.add_city_nodes("west", &["Paris"]).await;
        scope
            .deploy(
                "web",
                json!({
                    "manifests": [build_deployment("web", 1)],
                    "selectors": [{}],
                    "replicas": "PerNode",
                }),
            )
            .await;
        scope.wait_until_ready("web").await;
        // With this deletion cost, the ReplicaSet controller would remove any other pod first.
        let first = scope["west"]
            .list_ready_pods(&scope.namespace)
            .await
            .remove(0);
        let cost = json!({
            "metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "1"}},
        });
        scope["west"]
            .patch("pod", &scope.object_key(get_name(&first)), cost)
            .await;
        scope.add_city_nodes("west", &["Lyon"]).await;
        let before = scope.wait_for_pod_nodes("web", &["paris", "lyon"]).await;
        scope
            .hub
            .wait_for_match("sd", &scope.object_key("web"), |web| {
                web["status"]["readyPods"] == 2
            })
            .await;

        scope["west"]
            .delete("node", &scope.node_name("paris"))
            .await;
        assert_pods_retained(
            &before,
            &scope.wait_for_pod_nodes("web", &["lyon"]).await,
            &["lyon"],
        );
    });
}
