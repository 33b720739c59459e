//! Guarantees 1 and 3: checks each removal in the members' audit logs, and each pod that stopped.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use landfall_lab::*;

use crate::{
    harness::Harness,
    justification::{Justification, WorkloadHistory},
    pods::PodRecord,
    workload::{WORKLOAD_NAMES, WorkloadSpec, format_key},
};

/// The period over which removals count against `maxRemovals`.
pub const REMOVAL_WINDOW: SignedDuration = SignedDuration::from_mins(10);
/// The window starts when a removal is admitted, and faults can delay its execution by this much.
const MAX_REMOVAL_DELAY: SignedDuration = SignedDuration::from_mins(2);

/// A write of Landfall's that may have been committed, with the index of its member.
type MemberWrite = (usize, AuditedWrite);

/// Checks each round, and remembers the removals that count against the limit in later rounds.
#[derive(Default)]
pub struct RemovalChecker {
    /// The number of removals checked, for the final summary.
    pub counts: BTreeMap<Justification, usize>,
    /// The last removal of each workload that only the limit justified.
    limited_removals: BTreeMap<&'static str, AuditedWrite>,
}

impl RemovalChecker {
    /// Checks the round of `harness`, after the fleet has converged.
    pub async fn check_round(&mut self, harness: &Harness) {
        let mut writes_by_workload = list_writes_by_workload(harness);
        let pods = harness.pods.list_pods();
        for name in WORKLOAD_NAMES {
            let writes = writes_by_workload.remove(name).unwrap_or_default();
            let history = build_history(harness, name, &pods, &writes);
            let owner = harness.fleet.hub.get("sd", &format_key(name)).await;
            self.check_removals(name, &history, &writes, &owner);
            assert_unaffected_pods_kept_running(&history, &writes);
        }
        for (_, write) in writes_by_workload.values().flatten() {
            assert!(
                !write.is_removal(),
                "guarantee 1: nothing justifies {write:?}"
            );
        }
    }

    fn check_removals(
        &mut self,
        name: &'static str,
        history: &WorkloadHistory<'_>,
        writes: &[MemberWrite],
        owner: &Value,
    ) {
        for (member, removal) in writes.iter().filter(|(_, write)| write.is_removal()) {
            let time = removal.received_at;
            let justify_member_removal = || history.justify_member_removal(*member, time);
            let justification = match removal.resource.as_str() {
                "deployments" => justify_member_removal(),
                // The deletion of the Deployment is checked instead.
                "configmaps" if has_lost_deployment(writes, *member) => continue,
                "configmaps" => history
                    .justify_pruning(time)
                    .or_else(justify_member_removal),
                _ => history.justify_eviction(&removal.name, time),
            };
            let Some(justification) = justification else {
                panic!(
                    "guarantee 1: nothing justifies {removal:?}; {}",
                    describe_history(history)
                );
            };
            *self.counts.entry(justification).or_default() += 1;
            if justification == Justification::WithinLimit {
                self.count_against_limit(name, history, removal, owner);
            }
        }
        // The window is in the status, so it ends with the SelectiveDeployment.
        if history.is_deleted(Timestamp::now()) {
            self.limited_removals.remove(name);
        }
    }

    /// Asserts that `removal` is the only one in its window: the default `maxRemovals` is one of up
    /// to four members.
    fn count_against_limit(
        &mut self,
        name: &'static str,
        history: &WorkloadHistory<'_>,
        removal: &AuditedWrite,
        owner: &Value,
    ) {
        if let Some(earlier) = self.limited_removals.get(name) {
            let is_same_removal = earlier.cluster == removal.cluster
                && earlier.received_at >= history.round.started_at;
            let interval = removal.received_at.duration_since(earlier.received_at);
            assert!(
                is_same_removal || interval > REMOVAL_WINDOW - MAX_REMOVAL_DELAY,
                "guarantee 1: {removal:?} exceeds the removal limit after {earlier:?}; {}",
                describe_history(history)
            );
        }
        // A leader that fails before it writes the status cannot pass the removal to its successor.
        let is_stored = list_window_starts(owner).any(|time| time <= removal.received_at);
        if is_stored || !history.round.has_leader_fault {
            self.limited_removals.insert(name, removal.clone());
        }
    }
}

/// Lists the times of the removals that the status of `owner` counts against the limit.
pub fn list_window_starts(owner: &Value) -> impl Iterator<Item = Timestamp> {
    let batches = as_array(&owner["status"]["removals"]["recent"]).iter();
    batches.map(|batch| as_str(&batch["time"]).parse().expect("a batch has a time"))
}

/// Groups the round's writes by the first word of the object's name, oldest first.
fn list_writes_by_workload(harness: &Harness) -> BTreeMap<String, Vec<MemberWrite>> {
    let mut writes = Vec::new();
    for (index, member) in harness.fleet.members.iter().enumerate() {
        let member_writes = member.list_writes_since(harness.round.started_at);
        writes.extend(member_writes.into_iter().map(|write| (index, write)));
    }
    writes.retain(|(_, write)| write.may_be_committed());
    writes.sort_by_key(|(_, write)| write.received_at);
    let mut groups = BTreeMap::<String, Vec<_>>::new();
    for (member, write) in writes {
        let workload = write.name.split('-').next().unwrap_or_default().to_owned();
        groups.entry(workload).or_default().push((member, write));
    }
    groups
}

fn build_history<'a>(
    harness: &'a Harness,
    name: &'a str,
    pods: &'a [PodRecord],
    writes: &[MemberWrite],
) -> WorkloadHistory<'a> {
    let creations = writes
        .iter()
        .filter(|(_, write)| {
            write.resource == "deployments" && !write.is_removal() && write.code != 200
        })
        .map(|(member, write)| (*member, write.received_at));
    let evictions = writes
        .iter()
        .filter(|(_, write)| write.is_removal() && write.resource.starts_with("pods"));
    WorkloadHistory {
        name,
        round: &harness.round,
        versions: harness.list_versions_in_round(name),
        pods: pods.iter().filter(|pod| pod.workload == name).collect(),
        creations: creations.collect(),
        members_with_evictions: evictions.map(|(member, _)| *member).collect(),
    }
}

fn describe_history(history: &WorkloadHistory<'_>) -> String {
    let round = history.round;
    format!(
        "versions {:?}, mistakes {:?}, mistyped specs {:?}, creations {:?}, new pods {:?}",
        history.versions,
        round.mistakes,
        Vec::from_iter(round.list_mistyped_specs(history.name)),
        history.creations,
        Vec::from_iter(history.list_new_pods(Timestamp::now())),
    )
}

fn has_lost_deployment(writes: &[MemberWrite], member: usize) -> bool {
    writes.iter().any(|(other, write)| {
        *other == member && write.is_removal() && write.resource == "deployments"
    })
}

/// Guarantee 3: without `count`, no fault stops a pod. With `count`, only a fault of the pod's own
/// node or member does. No mistake stops a pod in a member whose removal is blocked.
fn assert_unaffected_pods_kept_running(history: &WorkloadHistory<'_>, writes: &[MemberWrite]) {
    let round = history.round;
    // An intended edit replaces every pod.
    let [version] = history.versions[..] else {
        return;
    };
    let Some(spec) = &version.spec else { return };
    if round.drifted_workloads.contains(history.name) {
        return;
    }
    let was_running = |pod: &PodRecord| round.pods_before.iter().any(|old| old.name == pod.name);
    for pod in &history.pods {
        if pod.is_running || !was_running(pod) {
            continue;
        }
        let member = pod.node.member_index;
        let may_fail_over = spec.count.is_some()
            && (round.faulted_nodes.contains(pod.node.name)
                || round.faulted_members.contains(&member));
        // Guarantee 1 has justified the deletion of the Deployment.
        let is_removed = has_lost_deployment(writes, member);
        assert!(
            may_fail_over || is_removed || is_replaced_by_mistake(history, spec, pod),
            "guarantee 3: {pod:?} was stopped; {}",
            describe_history(history)
        );
    }
}

/// Returns whether a mistake that does not deselect the member of `pod` may have replaced the pod.
/// Under `count`, a mistake in any member can move pods, once their replacements are ready.
fn is_replaced_by_mistake(
    history: &WorkloadHistory<'_>,
    spec: &WorkloadSpec,
    pod: &PodRecord,
) -> bool {
    let round = history.round;
    let mut mistyped_specs = round.list_mistyped_specs(history.name);
    let has_new_pod = history.list_new_pods(Timestamp::now()).next().is_some();
    round.moves_pod_within_member(spec, pod.node)
        || mistyped_specs.any(|mistyped| mistyped.selects_member(pod.node.member_index))
        || (spec.count.is_some() && has_new_pod && round.may_move_counted_pods(history.name))
}
