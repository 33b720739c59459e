//! Guarantees that depend on the interaction of several features.

use super::*;
use crate::support::shared_fleet::{Fixture, SharedFleet};

static FLEET: SharedFleet = SharedFleet::new(|| Box::pin(start_fixture()));

async fn start_fixture() -> Fixture {
    let fleet = Fleet::builder(&["east", "west"])
        .with_controllers()
        .start()
        .await;
    fleet["east"].add_nodes(&["Lyon", "London"]).await;
    fleet["west"].add_nodes(&["Paris"]).await;
    fleet.register_all_members().await;
    let landfall = fleet.start_landfall(&[]).await;
    for tenant in ["scaled", "jobs", "typo", "shared", "widened", "revoked"] {
        fleet.hub.ensure_namespace(tenant).await;
    }
    for member in ["east", "west"] {
        fleet.wait_for_member_condition(member, "Ready=True").await;
    }
    Fixture::new(fleet, landfall)
}

#[test]
fn shared_dependency_is_pruned_when_all_owners_are_deleted_together() {
    FLEET.run_exclusive(
        async |Fixture {
                   fleet, landfall, ..
               }| {
            deploy_with_shared_dependency(fleet).await;
            landfall.stop().await;
            for key in ["shared/a", "shared/b"] {
                fleet.hub.delete("sd", key).await;
            }
            landfall.restart().await;
            fleet["east"]
                .wait_for_deletion("configmap", "shared/common")
                .await;
        },
    );
}

#[test]
fn restored_hub_with_narrower_selection_prunes_nothing() {
    FLEET.run_exclusive(
        async |Fixture {
                   fleet, landfall, ..
               }| {
            deploy_to_all_members(fleet).await;
            landfall.stop().await;
            restore_narrower_spec(fleet).await;
            landfall.restart().await;
            fleet
                .wait_for_condition("widened/web", "Degraded=True/HubBehind")
                .await;
            assert!(fleet["west"].exists("configmap", "widened/web").await);
        },
    );
}

#[test]
fn last_valid_selection_is_enforced_after_restart() {
    FLEET.run_exclusive(
        async |Fixture {
                   fleet, landfall, ..
               }| {
            let west = &fleet["west"];
            deploy_and_invalidate_spec(fleet).await;
            landfall.restart().await;
            assert_eq!(list_eligible_nodes(west, "typo/web").await, ["paris-1"]);
            // Without a second matching node, the removal limit would keep the label on the first.
            west.add_nodes(&["Lille"]).await;
            let original = west.get("node", "paris-1").await["metadata"]["annotations"].take();
            let berlin = json!({"landfall.dev/lat": "52.52", "landfall.dev/lon": "13.4"});
            for (annotations, expected) in [
                (berlin, &["lille-1"][..]),
                (original, &["lille-1", "paris-1"]),
            ] {
                west.patch(
                    "node",
                    "paris-1",
                    json!({"metadata": {"annotations": annotations}}),
                )
                .await;
                wait_until_eq(
                    "the node label follows the location",
                    expected,
                    async || list_eligible_nodes(west, "typo/web").await,
                )
                .await;
            }
            west.delete("node", "lille-1").await;
        },
    );
}

fn build_member_selector(member: &str) -> Value {
    json!({"matchLabels": {"landfall.dev/cluster": member}})
}

#[test]
fn job_pod_moves_after_new_exclusion() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let pod = json!({
            "restartPolicy": "Never",
            "containers": [{"name": "app", "image": "endless"}],
        });
        let metadata = json!({"name": "task"});
        let job = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata,
            "spec": {"template": {"spec": pod}},
        });
        let spec = json!({
            "manifests": [job],
            "clusters": build_member_selector("east"),
            "selectors": [{"countries": ["GB"]}],
        });
        fleet
            .hub
            .apply(build_selective_deployment("jobs/task", spec))
            .await;
        wait_until_eq("the pod runs in London", ["london-1"], async || {
            fleet["east"].list_pod_nodes("jobs").await
        })
        .await;

        let edit = json!({
            "selectors": [{"continents": ["Europe"]}],
            "exclude": [{"countries": ["GB"]}],
        });
        fleet
            .hub
            .patch("sd", "jobs/task", json!({"spec": edit}))
            .await;
        wait_until_eq("the replacement pod runs in Lyon", ["lyon-1"], async || {
            fleet["east"].list_pod_nodes("jobs").await
        })
        .await;
    });
}

#[test]
fn invalid_spec_does_not_preserve_revoked_permission() {
    FLEET.run_exclusive(async |Fixture { fleet, .. }| {
        let hub = &fleet.hub;
        let west = &fleet["west"];
        west.ensure_namespace("revoked").await;
        let object = |kind, spec| {
            json!({
                "apiVersion": "landfall.dev/v1alpha1",
                "kind": kind,
                "metadata": {"name": "t"},
                "spec": spec,
            })
        };
        hub.apply(object("FleetRole", json!({"placement": {}})))
            .await;
        let role = json!({"kind": "FleetRole", "name": "t"});
        hub.apply(object(
            "FleetRoleBinding",
            json!({"roleRef": role, "tenants": ["revoked"], "clusters": {}}),
        ))
        .await;
        hub.apply(build_selective_deployment(
            "revoked/web",
            json!({
                "manifests": [build_config_map("web", "a")],
                "clusters": build_member_selector("west"),
            }),
        ))
        .await;
        fleet.wait_for_condition("revoked/web", "Ready=True").await;

        hub.patch(
            "sd",
            "revoked/web",
            json!({"spec": {"selectors": [{"countries": ["Atlantis"]}]}}),
        )
        .await;
        fleet
            .wait_for_condition("revoked/web", "Degraded=True/InvalidSpec")
            .await;
        hub.delete("fleetrolebinding", "t").await;
        hub.wait_for_match("sd", "revoked/web", |actual| {
            actual["status"]["placements"][0]["state"] == "Forbidden"
        })
        .await;
        west.delete("configmap", "revoked/web").await;
        fleet.wait_for_barrier(&["west"]).await;
        assert!(!west.exists("configmap", "revoked/web").await);
    });
}

#[test]
fn failover_waits_for_pods_of_autoscaled_replacement() {
    FLEET.run_exclusive(async |Fixture { fleet, .. }| {
        let east = &fleet["east"];
        let west = &fleet["west"];
        let labels = json!({
            "landfall.dev/tenant": "true",
            "pod-security.kubernetes.io/enforce": "restricted",
        });
        west.apply(json!({
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": "scaled", "labels": labels},
        }))
        .await;
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let autoscaler = json!({
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": "web"},
            "spec": {"scaleTargetRef": target, "maxReplicas": 3},
        });
        let spec = json!({
            "manifests": [build_deployment("web", 1), autoscaler],
            "selectors": [{"near": {"lat": 45.76, "lon": 4.84}, "count": 1}],
            "failover": {"nodeAfter": "1s"},
        });
        fleet
            .hub
            .apply(build_selective_deployment("scaled/web", spec))
            .await;
        wait_until_eq("the pod runs in Lyon", ["lyon-1"], async || {
            east.list_pod_nodes("scaled").await
        })
        .await;

        east.set_node_cordoned("lyon-1", true).await;
        let is_blocked = |actual: &Value| {
            as_str(&find_placement(actual, "west")["message"]).contains("PodSecurity")
        };
        fleet
            .hub
            .wait_for_match("sd", "scaled/web", is_blocked)
            .await;
        assert_eq!(east.list_pod_nodes("scaled").await, ["lyon-1"]);

        let relaxed =
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}});
        west.patch("namespace", "scaled", relaxed).await;
        east.wait_for_deletion("deployment", "scaled/web").await;
        assert_eq!(west.list_pod_nodes("scaled").await, ["paris-1"]);
        east.set_node_cordoned("lyon-1", false).await;
    });
}

async fn deploy_and_invalidate_spec(fleet: &Fleet) {
    fleet
        .hub
        .apply(build_selective_deployment(
            "typo/web",
            json!({
                "manifests": [build_deployment("web", 1)],
                "selectors": [{"countries": ["FR"]}],
            }),
        ))
        .await;
    fleet.wait_for_condition("typo/web", "Ready=True").await;
    fleet
        .hub
        .patch(
            "sd",
            "typo/web",
            json!({"spec": {"selectors": [{"countries": ["Frnace"]}]}}),
        )
        .await;
    fleet
        .wait_for_condition("typo/web", "Degraded=True/InvalidSpec")
        .await;
}

async fn deploy_with_shared_dependency(fleet: &Fleet) {
    fleet
        .hub
        .apply_in_namespace("shared", build_config_map("common", "a"))
        .await;
    for name in ["a", "b"] {
        let spec = json!({
            "manifests": [build_config_map(name, "a")],
            "dependencies": [{"kind": "ConfigMap", "name": "common"}],
        });
        fleet
            .hub
            .apply(build_selective_deployment(&format!("shared/{name}"), spec))
            .await;
        fleet
            .wait_for_condition(&format!("shared/{name}"), "Ready=True")
            .await;
    }
    assert!(fleet["east"].exists("configmap", "shared/common").await);
}

async fn deploy_to_all_members(fleet: &Fleet) {
    fleet
        .hub
        .apply(build_selective_deployment(
            "widened/web",
            json!({"manifests": [build_config_map("web", "a")]}),
        ))
        .await;
    fleet["west"]
        .wait_for_object("configmap", "widened/web")
        .await;
    fleet.wait_for_condition("widened/web", "Ready=True").await;
}

/// Simulates restoring a backup in which `widened/web` selects only `east`.
async fn restore_narrower_spec(fleet: &Fleet) {
    fleet
        .hub
        .patch(
            "sd",
            "widened/web",
            json!({"metadata": {"finalizers": null}}),
        )
        .await;
    fleet.hub.delete("sd", "widened/web").await;
    fleet
        .hub
        .apply(build_selective_deployment(
            "widened/web",
            json!({
                "manifests": [build_config_map("web", "a")],
                "clusters": build_member_selector("east"),
            }),
        ))
        .await;
}

#[tokio::test]
async fn pending_deletion_reports_remaining_members() {
    let fleet = start_unregistered_fleet(&["slow", "quick"]).await;
    let proxy = fleet["slow"].start_proxy();
    fleet
        .register_kubeconfig("slow", proxy.kubeconfig(), &[])
        .await;
    fleet.register_member("quick", &[]).await;
    let _landfall = fleet.start_landfall(&[]).await;
    deploy_config_map(&fleet, "web", "a").await;
    fleet
        .hub
        .wait_for_match("sd", "shop/web", |actual| {
            actual["status"]["readyClusters"] == 2
        })
        .await;

    proxy.fail_requests("DELETE", 429);
    fleet.hub.delete("sd", "shop/web").await;
    fleet
        .wait_for_condition("shop/web", "Ready=False/Deleting")
        .await;
    let deleting = fleet.hub.get("sd", "shop/web").await;
    let states = as_array(&deleting["status"]["placements"])
        .iter()
        .map(|entry| (as_str(&entry["cluster"]), as_str(&entry["state"])));
    assert_eq!(states.collect::<Vec<_>>(), [("slow", "Leaving")]);

    proxy.clear_faults();
    fleet.hub.wait_for_deletion("sd", "shop/web").await;
    assert!(!fleet["slow"].exists("configmap", "shop/web").await);
}
