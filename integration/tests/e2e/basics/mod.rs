//! Core behaviour: geographic placement, drift repair, and member registration and removal.

mod edge_cases;
mod invalid_input;
mod kubeconfigs;
mod locations;
mod members;
mod ownership;
mod placement;
mod restarts;

use landfall_lab::*;

use crate::support::assertions::*;

/// Starts the fleet of [`start_unregistered_fleet`], registers its members and starts Landfall.
async fn start_fleet_with_landfall(members: &[&str]) -> (Fleet, Landfall) {
    let fleet = start_unregistered_fleet(members).await;
    fleet.register_all_members().await;
    let landfall = fleet.start_landfall(&[]).await;
    (fleet, landfall)
}

/// Starts `members` with one Paris node each and no controllers, and creates the hub namespace
/// `shop`.
async fn start_unregistered_fleet(members: &[&str]) -> Fleet {
    let fleet = Fleet::builder(members).start().await;
    for member in &fleet.members {
        member.add_nodes(&["Paris"]).await;
    }
    fleet.hub.ensure_namespace("shop").await;
    fleet
}

fn build_france_spec(manifests: &[Value]) -> Value {
    json!({"manifests": manifests, "selectors": [{"countries": ["FR"]}]})
}

/// Applies the SelectiveDeployment `shop/{name}`, which deploys a ConfigMap of that name to every
/// member.
async fn deploy_config_map(fleet: &Fleet, name: &str, value: &str) {
    fleet
        .hub
        .apply(build_selective_deployment(
            &format!("shop/{name}"),
            json!({"manifests": [build_config_map(name, value)]}),
        ))
        .await;
}

async fn wait_for_config_map(member: &Cluster, name: &str, value: &str) -> Value {
    member
        .wait_for_match("configmap", &format!("shop/{name}"), |actual| {
            actual["data"]["value"] == value
        })
        .await
}

/// Returns the nodes of `member` that match the `nodeSelector` of `deployment`.
async fn list_eligible_nodes(member: &Cluster, deployment: &str) -> Vec<String> {
    let deployment = member.wait_for_object("deployment", deployment).await;
    let entries = deployment["spec"]["template"]["spec"]["nodeSelector"]
        .as_object()
        .into_iter()
        .flatten();
    let selector: Vec<_> = entries
        .map(|(key, value)| format!("{key}={}", as_str(value)))
        .collect();
    let nodes = member.list_by_label("nodes", "", &selector.join(",")).await;
    nodes.iter().map(|node| get_name(node).to_owned()).collect()
}

#[track_caller]
fn assert_message_contains(condition: &Value, fragment: &str) {
    assert_contains(as_str(&condition["message"]), fragment);
}

#[track_caller]
fn assert_no_writes(writes: Vec<AuditedWrite>) {
    assert!(writes.is_empty(), "unexpected writes: {writes:#?}");
}
