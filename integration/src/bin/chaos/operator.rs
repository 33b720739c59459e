//! Acts as the fleet's operator: makes mistakes, reverts them, and confirms intended changes.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use landfall_lab::*;

use crate::{
    harness::Harness,
    mistakes::{Mistake, SpecTypo},
    nodes::{MEMBERS, NodeSpec},
    round::Approval,
    workload::{
        CLUSTER_LABEL, IMAGE_TAG_LABEL, NAMESPACE, WORKLOAD_NAMES, WorkloadSpec, WorkloadVersion,
        format_key,
    },
};

/// How long the replicas have to detect a restore and exit, before they are killed.
const RESTORE_EXIT_TIMEOUT: Duration = Duration::from_secs(6);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(50);
const OVERWRITE_ANNOTATION: &str = "landfall.dev/overwrite";

/// Makes `mistake`, and records it in the current round of `harness`.
pub async fn make_mistake(harness: &mut Harness, mistake: Mistake) {
    harness.round.mistakes.push(mistake);
    match mistake {
        Mistake::Spec {
            workload_index,
            typo,
        } => apply_mistyped_spec(harness, workload_index, typo).await,
        Mistake::MemberLabel(member) => {
            set_member_label(harness, member, (CLUSTER_LABEL.0, "prdo")).await;
        }
        Mistake::OverrideValue(member) => {
            set_member_label(harness, member, (IMAGE_TAG_LABEL.0, "broken")).await;
        }
        Mistake::WrongLocation(node) => {
            set_node_coordinates(harness, node, format_coordinates("Warsaw")).await;
        }
        Mistake::InvalidLocation(node) => {
            let [lat, lon] = format_coordinates(node.city);
            set_node_coordinates(harness, node, [lat.replace('.', ","), lon]).await;
        }
        Mistake::RecreatedSecret(member) => {
            // Landfall disconnects from the member, and `count` selects among the others.
            harness.round.faulted_members.insert(member);
            let kubeconfig = harness.proxies[member].kubeconfig();
            let fleet = &harness.fleet;
            fleet.unregister_member(MEMBERS[member]).await;
            fleet
                .register_kubeconfig(MEMBERS[member], kubeconfig, &[])
                .await;
        }
        Mistake::HubRestore => restore_hub(harness).await,
    }
}

/// Reverts each mistake of the round that is still in effect.
pub async fn revert_mistakes(harness: &mut Harness) {
    for mistake in &harness.round.mistakes[harness.round.reverted_count..] {
        match *mistake {
            Mistake::Spec { .. } | Mistake::HubRestore => {
                for version in harness.get_latest_versions().into_values() {
                    harness.apply_version(version).await;
                }
            }
            Mistake::MemberLabel(member)
            | Mistake::OverrideValue(member)
            | Mistake::RecreatedSecret(member) => {
                for label in [IMAGE_TAG_LABEL, CLUSTER_LABEL] {
                    set_member_label(harness, member, label).await;
                }
            }
            Mistake::WrongLocation(node) | Mistake::InvalidLocation(node) => {
                set_node_coordinates(harness, node, format_coordinates(node.city)).await;
            }
        }
    }
    harness.round.reverted_count = harness.round.mistakes.len();
}

async fn apply_mistyped_spec(harness: &mut Harness, workload_index: usize, typo: SpecTypo) {
    let latest_versions = harness.get_latest_versions();
    let mut names = WORKLOAD_NAMES;
    names.rotate_left(workload_index);
    let mistyped = names.into_iter().find_map(|name| {
        let version = latest_versions.get(name)?;
        let mut spec = version.spec.clone()?;
        match typo {
            SpecTypo::AllCountries => spec.countries = vec!["FI"],
            SpecTypo::FirstCountry => spec.countries[0] = "FI",
            SpecTypo::ClusterLabel => spec.cluster_label_value = "porod",
        }
        Some(WorkloadVersion {
            name,
            number: version.number,
            spec: Some(spec),
            applied_at: harness.fleet.now(),
        })
    });
    if let Some(version) = mistyped {
        println!("applying {version:?}");
        harness.apply_version(&version).await;
        harness.round.mistyped_versions.push(version);
    }
}

async fn set_member_label(harness: &Harness, member: usize, (key, value): (&str, &str)) {
    let secret_key = format!("landfall-system/{}", MEMBERS[member]);
    let patch = json!({"metadata": {"labels": {key: value}}});
    harness.fleet.hub.patch("secret", &secret_key, patch).await;
}

fn format_coordinates(city: &str) -> [String; 2] {
    let city = City::from_name(city);
    [city.lat.to_string(), city.lon.to_string()]
}

async fn set_node_coordinates(harness: &Harness, node: &NodeSpec, [lat, lon]: [String; 2]) {
    let annotations = json!({"landfall.dev/lat": lat, "landfall.dev/lon": lon});
    let patch = json!({"metadata": {"annotations": annotations}});
    harness.fleet.members[node.member_index]
        .patch("node", node.name, patch)
        .await;
}

/// Restores the hub while both replicas run, and then restarts them as a supervisor would.
async fn restore_hub(harness: &mut Harness) {
    harness.round.has_leader_fault = true;
    harness.hub_proxy.clear_faults();
    for replica in &harness.replicas {
        replica.resume();
    }
    let hub = &harness.fleet.hub;
    let snapshot = harness.round.hub_snapshot.as_deref();
    hub.restore_snapshot(snapshot.expect("a snapshot is saved before a restore"))
        .await;
    wait_until("the hub serves SelectiveDeployments", async || {
        let path = "/apis/landfall.dev/v1alpha1/selectivedeployments";
        hub.request("GET", path, &Value::Null).await
    })
    .await;
    // A replica that has not listed anything since it started has no restore to detect.
    let deadline = Instant::now() + RESTORE_EXIT_TIMEOUT;
    for index in 0..harness.replicas.len() {
        while harness.replicas[index].poll_exit_status().is_none() && Instant::now() < deadline {
            tokio::time::sleep(EXIT_POLL_INTERVAL).await;
        }
        let exit_status = harness.replicas[index].poll_exit_status();
        println!("replica {index} after the restore: exit status {exit_status:?}");
        harness.replicas[index].kill();
        harness.respawn_replica(index);
    }
}

/// Approves the blocked removals of `owner`, unless the intended `spec` selects one of their
/// members. Such a removal is blocked by a mistake, whose revert must unblock it.
pub async fn approve_intended_removals(
    harness: &mut Harness,
    workload: &'static str,
    spec: &WorkloadSpec,
    owner: &Value,
) {
    let blocked = as_array(&owner["status"]["removals"]["blocked"]);
    let blocks_selected_member = (0..MEMBERS.len())
        .any(|member| spec.selects_member(member) && blocked.contains(&json!(MEMBERS[member])));
    if blocked.is_empty() || blocks_selected_member {
        return;
    }
    let given_at = harness.fleet.now();
    // The command fails if the status is outdated; the next poll retries.
    let args = ["rollout", "approve", workload, "-n", NAMESPACE];
    let output = harness.fleet.cli(&args).await;
    print!("{given_at:.3} {}{}", output.stdout, output.stderr);
    for (member, name) in MEMBERS.iter().enumerate() {
        if output.stdout.contains(name) && !spec.selects_member(member) {
            harness.round.approvals.push(Approval {
                workload,
                member,
                given_at,
            });
        }
    }
}

/// Allows Landfall to overwrite the revisions that `owner` reports as newer than the hub's. This
/// approves no removal. Unlike `landfall rollout resume`, it does not end a rollback.
pub async fn overwrite_ahead_revisions(harness: &Harness, owner: &Value) {
    let annotation = as_str(&owner["metadata"]["annotations"][OVERWRITE_ANNOTATION]);
    let mut digests: BTreeSet<_> = annotation.split_terminator(',').collect();
    let previous_count = digests.len();
    digests.extend(
        as_array(&owner["status"]["aheadRevisions"])
            .iter()
            .map(as_str),
    );
    if digests.len() > previous_count {
        let name = get_name(owner);
        let digests = Vec::from_iter(digests).join(",");
        println!("{:.3} overwriting {digests} of {name}", harness.fleet.now());
        let patch = json!({"metadata": {"annotations": {OVERWRITE_ANNOTATION: digests}}});
        let hub = &harness.fleet.hub;
        let path = hub.resolve_object_path("sd", &format_key(name)).await;
        // The object may have been deleted since it was listed.
        hub.request("PATCH", &path, &patch).await;
    }
}

/// Runs `landfall prune` for the objects of the deleted workload `name`.
pub async fn prune_orphans(harness: &Harness, name: &str) {
    let args = ["prune", name, "-n", NAMESPACE, "--yes"];
    let output = harness.fleet.cli(&args).await;
    print!("{}{}", output.stdout, output.stderr);
}
