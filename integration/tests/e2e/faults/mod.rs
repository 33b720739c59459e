//! Outages, restarts, restores and leader loss: no workload is deleted, and all state converges.

mod connections;
mod deletion;
mod failover;
mod leader;
mod restore;
mod revocations;
mod saved_revisions;
mod secrets;
mod snapshots;
mod transient_writes;
mod visibility;
mod watches;

use std::time::Duration;

use jiff::Timestamp;
use landfall_lab::*;

use crate::support::assertions::*;

/// A Lease duration that a loaded machine can renew within, and that tests can wait to expire.
const SHORT_LEASE: [&str; 2] = ["--lease-duration", "4s"];

/// Registers every member through its own fault-injection proxy.
async fn register_through_proxies<const N: usize>(fleet: &Fleet) -> [Proxy; N] {
    let proxies = std::array::from_fn(|index| fleet.members[index].start_proxy());
    for (member, proxy) in fleet.members.iter().zip(&proxies) {
        fleet
            .register_kubeconfig(member.name(), Proxy::kubeconfig(proxy), &[])
            .await;
    }
    proxies
}

/// Builds the SelectiveDeployment `shop/{name}`, which deploys a ConfigMap of that name to all
/// members concurrently.
fn build_config_map_deployment(name: &str, value: &str) -> Value {
    build_selective_deployment(
        &format!("shop/{name}"),
        json!({
            "manifests": [build_config_map(name, value)],
            "rollout": {"maxConcurrent": "100%"},
        }),
    )
}

async fn wait_for_config_map(member: &Cluster, name: &str, value: &str) -> Value {
    member
        .wait_for_match("configmap", &format!("shop/{name}"), |actual| {
            actual["data"]["value"] == value
        })
        .await
}

/// Builds a FleetRoleBinding that grants `users` the ClusterRole `view` in every member.
fn build_view_binding(name: &str, users: &[&str]) -> Value {
    let subjects: Vec<_> = users
        .iter()
        .map(|user| json!({"kind": "User", "name": user}))
        .collect();
    json!({
        "apiVersion": "landfall.dev/v1alpha1",
        "kind": "FleetRoleBinding",
        "metadata": {"name": name},
        "spec": {
            "roleRef": {"kind": "ClusterRole", "name": "view"},
            "subjects": subjects,
            "clusters": {},
            "clusterWide": true,
        },
    })
}

/// Returns the subjects of Landfall's ClusterRoleBindings in `member`, sorted.
async fn list_bound_users(member: &Cluster) -> Vec<String> {
    let bindings = member
        .list_by_label("clusterrolebinding", "", "landfall.dev/access-fleet")
        .await;
    let subjects = bindings
        .iter()
        .flat_map(|binding| as_array(&binding["subjects"]));
    let mut users: Vec<_> = subjects
        .map(|subject| as_str(&subject["name"]).to_owned())
        .collect();
    users.sort();
    users
}

async fn wait_for_bound_users(member: &Cluster, users: &[&str]) {
    wait_until_eq("the expected users are bound", users, async || {
        list_bound_users(member).await
    })
    .await;
}

/// Asserts for `seconds` that no member was written to since `start_time`. Use it to outlast one of
/// Landfall's timers.
async fn assert_no_member_writes_for(fleet: &Fleet, start_time: Timestamp, seconds: u64) {
    assert_holds_for(
        Duration::from_secs(seconds),
        "no member is written to",
        async || {
            let writes = list_member_writes(fleet, start_time);
            check_that(writes.is_empty(), writes)
        },
    )
    .await;
}

#[track_caller]
fn assert_no_removals(member: &Cluster) {
    let removals: Vec<_> = member
        .list_writes()
        .into_iter()
        .filter(AuditedWrite::is_removal)
        .collect();
    assert_eq!(removals, []);
}
