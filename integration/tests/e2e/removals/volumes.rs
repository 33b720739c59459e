//! A workload with persistent volumes is never replaced by an empty copy without approval.

use std::collections::BTreeMap;

use landfall_lab::*;

use super::{FLEET, assert_pods_unchanged, wait_for_blocked_members};
use crate::support::{
    assertions::assert_contains,
    scope::{Scope, pod_spec_mut},
};

/// Builds a spec that runs the StatefulSet `web`, whose pod requests `cpu`, on one French node.
fn build_stateful_spec(cpu: &str) -> Value {
    let mut set = build_workload("StatefulSet", "web");
    set["spec"]["volumeClaimTemplates"] =
        json!([{"metadata": {"name": "data"}, "spec": build_claim_spec()}]);
    pod_spec_mut(&mut set)["containers"][0]["resources"] = json!({"requests": {"cpu": cpu}});
    let selector = json!({"countries": ["FR"], "near": {"lat": 48.86, "lon": 2.35}, "count": 1});
    json!({"manifests": [set], "selectors": [selector]})
}

fn build_claim_spec() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}

/// Creates a bound claim for the pod `web-0` in `member`, because the lab has no provisioner.
async fn create_bound_claim(scope: &Scope<'_>, member: &str) {
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": scope.namespace},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "hostPath": {"path": "/data"},
        },
    });
    scope[member].apply(volume).await;
    let mut spec = build_claim_spec();
    spec["volumeName"] = scope.namespace.as_str().into();
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {
            "name": "data-web-0",
            "annotations": {"pv.kubernetes.io/bind-completed": "yes"},
        },
        "spec": spec,
    });
    scope.apply_to_member(member, claim).await;
}

/// Runs `web` on a 2-CPU node in the member `a`, with a larger node in `b` as the alternative.
/// Returns [`Scope::get_pod_nodes`].
async fn deploy_stateful_set(scope: &Scope<'_>) -> BTreeMap<String, String> {
    scope
        .add_node("a", "paris", |node| node.coordinates(48.86, 2.35).cpu(2))
        .await;
    scope.add_city_nodes("b", &["Lyon"]).await;
    for member in ["a", "b"] {
        create_bound_claim(scope, member).await;
    }
    scope.wait_for_node_count(2).await;
    scope.deploy("web", build_stateful_spec("1")).await;
    scope.wait_until_ready("web").await;
    scope.wait_for_pod_nodes("web", &["paris"]).await
}

async fn set_node_latitude(scope: &Scope<'_>, latitude: &str) {
    let patch = json!({"metadata": {"annotations": {"landfall.dev/lat": latitude}}});
    scope["a"]
        .patch("node", &scope.node_name("paris"), patch)
        .await;
}

/// Asserts that the removal from `a` is blocked, that `pods` keep running, and that `b` has no
/// copy.
async fn assert_move_is_blocked(scope: &Scope<'_>, pods: &BTreeMap<String, String>) {
    assert_contains(
        &wait_for_blocked_members(scope, &["a"]).await,
        "persistent volumes",
    );
    assert_pods_unchanged(scope, pods).await;
    assert_eq!(
        scope.get_object("b", "statefulset", "web").await,
        Value::Null
    );
}

/// Waits until `web` is ready, and asserts that it still has exactly `pods`.
async fn assert_recovered_in_place(scope: &Scope<'_>, pods: &BTreeMap<String, String>) {
    scope.wait_until_ready("web").await;
    assert_pods_unchanged(scope, pods).await;
}

#[test]
fn mistyped_node_latitude_does_not_move_data() {
    FLEET.run_scoped(async |scope| {
        let pods = deploy_stateful_set(scope).await;

        set_node_latitude(scope, "48,86").await;
        let condition = scope
            .wait_for_member_condition("a", "LocationValid=False/InvalidLocation")
            .await;
        assert_contains(as_str(&condition["message"]), &scope.node_name("paris"));
        assert_pods_unchanged(scope, &pods).await;
        // This latitude is valid, and in Algeria.
        set_node_latitude(scope, "28.86").await;
        assert_move_is_blocked(scope, &pods).await;

        set_node_latitude(scope, "48.86").await;
        assert_recovered_in_place(scope, &pods).await;
    });
}

#[test]
fn recreated_member_secret_does_not_move_data() {
    FLEET.run_exclusive(async |fixture| {
        let scope = &Scope::new(&fixture.fleet).await;
        let pods = deploy_stateful_set(scope).await;

        scope.unregister_member("a").await;
        assert_move_is_blocked(scope, &pods).await;
        fixture.landfall.restart().await;
        fixture.landfall.wait_until_leader().await;
        assert_move_is_blocked(scope, &pods).await;

        scope
            .register_kubeconfig("a", fixture.proxies[0].kubeconfig(), &[])
            .await;
        assert_recovered_in_place(scope, &pods).await;
    });
}

#[test]
fn request_above_node_capacity_moves_data_only_after_approval() {
    FLEET.run_scoped(async |scope| {
        let pods = deploy_stateful_set(scope).await;

        scope.deploy("web", build_stateful_spec("4")).await;
        assert_move_is_blocked(scope, &pods).await;
        scope.deploy("web", build_stateful_spec("1")).await;
        assert_recovered_in_place(scope, &pods).await;

        scope.deploy("web", build_stateful_spec("4")).await;
        scope.approve_removals("web").await;
        scope.wait_for_pod_nodes("web", &["lyon"]).await;
        scope.wait_until_ready("web").await;
    });
}
