//! The scheduling algorithm: selects members and nodes for one request.
//!
//! 1. `candidate` lists the eligible members and filters their nodes.
//! 2. `counted` fills the counted selectors, using `failover` to decide which previous nodes to
//!    replace and `search` to rank new nodes.
//! 3. `member_draft` adds the nodes of the uncounted selectors.
//! 4. `divide` divides the replicas under `Total`.
//! 5. `bin_packer` computes the reservations, and `diagnosis` explains any unsatisfied part.

mod assignments;
mod bin_packer;
mod candidate;
mod counted;
mod cursor;
mod diagnosis;
mod divide;
mod explain;
mod failover;
mod fit;
mod member_draft;
mod retention;
mod search;
mod work_budget;

use std::collections::BTreeMap;

use jiff::Timestamp;

use self::{
    candidate::{CandidateMember, FitThreshold},
    counted::CountedSelection,
    failover::FailoverTimers,
    member_draft::MemberDraft,
    work_budget::WorkBudget,
};
pub use self::{
    explain::{MemberFilterResults, explain_result, try_explain_result},
    work_budget::WorkLimitExceeded,
};
use crate::{
    FleetIndex, MemberAllocation, PreviousPlacement, ReplicaDistribution, ScheduleResult,
    SchedulingRequest, WorkloadCategory,
};

/// Selects members and nodes for `request`, keeping each node of `previous` that still fits.
///
/// Feasible nodes are ranked by distance if the selector has `near`, then by free CPU, then by free
/// memory. Ties are broken by member name, region and node name. Nothing is reserved until the
/// result is passed to [`FleetIndex::reserve`].
pub fn schedule_request(
    fleet: &FleetIndex,
    request: &SchedulingRequest,
    previous: &PreviousPlacement,
    now: Timestamp,
) -> ScheduleResult {
    let budget = WorkBudget::with_limit(usize::MAX, &request.selection);
    schedule_with_budget(fleet, request, previous, now, &budget)
}

/// Like [`schedule_request`], for an untrusted `request`: fails instead of doing more work than one
/// request may use in a fleet of this size.
pub fn try_schedule_request(
    fleet: &FleetIndex,
    request: &SchedulingRequest,
    previous: &PreviousPlacement,
    now: Timestamp,
) -> Result<ScheduleResult, WorkLimitExceeded> {
    let budget = WorkBudget::new(fleet, &request.selection);
    let result = schedule_with_budget(fleet, request, previous, now, &budget);
    if budget.is_exhausted() {
        Err(WorkLimitExceeded)
    } else {
        Ok(result)
    }
}

/// The result is meaningless if `budget` is exhausted afterwards.
fn schedule_with_budget(
    fleet: &FleetIndex,
    request: &SchedulingRequest,
    previous: &PreviousPlacement,
    now: Timestamp,
    budget: &WorkBudget,
) -> ScheduleResult {
    let (result, new_nodes_too_small) =
        schedule_with_threshold(fleet, request, previous, now, FitThreshold::OnePod, budget);
    if !new_nodes_too_small {
        return result;
    }
    // Each top-ranked node fits one pod, but together they do not fit the total. Retry with only
    // nodes that fit an even share of it.
    let (retry_result, _) = schedule_with_threshold(
        fleet,
        request,
        previous,
        now,
        FitThreshold::EvenShare,
        budget,
    );
    if retry_result.fit_error.is_none() {
        retry_result
    } else {
        result
    }
}

/// Runs one scheduling pass. The second value is `true` if newly selected counted nodes do not fit
/// all replicas under `Total`.
fn schedule_with_threshold(
    fleet: &FleetIndex,
    request: &SchedulingRequest,
    previous: &PreviousPlacement,
    now: Timestamp,
    fit_threshold: FitThreshold,
    budget: &WorkBudget,
) -> (ScheduleResult, bool) {
    let candidates = CandidateMember::list_eligible(fleet, request, fit_threshold, budget);
    let timers = FailoverTimers::new(fleet, request, previous, now);
    let CountedSelection {
        assignments,
        fit_error,
        new_node_count,
        mut relocations,
        mut blocked_relocations,
    } = counted::select_counted_nodes(&candidates, request, previous, &timers);
    let mut drafts =
        member_draft::build_member_drafts(&candidates, &assignments, request, previous);

    let mut unschedulable = Vec::new();
    if request.replica_mode == ReplicaDistribution::Total {
        let division = divide::divide_replicas(&mut drafts, request, previous, &timers);
        relocations.extend(division.relocations);
        blocked_relocations.extend(division.blocked_relocations);
        unschedulable = division.unschedulable;
    } else {
        for draft in &mut drafts {
            draft.compute_reservations(previous);
        }
    }

    let new_nodes_too_small = new_node_count > 0 && !unschedulable.is_empty();
    let fit_error = fit_error
        .or_else(|| diagnosis::diagnose_no_matching_nodes(&candidates, request, &drafts))
        .or_else(|| diagnosis::diagnose_unschedulable_replicas(request, &drafts, &unschedulable));
    let mut result = ScheduleResult {
        fit_error,
        relocations,
        blocked_relocations,
        failover_suspended: timers.failover_suspended(),
        requeue_at: timers.next_deadline(),
        counted_nodes: assignments
            .iter()
            .map(|selected| {
                (
                    selected.candidate.member.name().clone(),
                    selected.name.clone(),
                )
            })
            .collect(),
        ..ScheduleResult::default()
    };
    let members = drafts.into_iter().map(|mut draft| {
        let name = draft.candidate.member.name();
        if !draft.reservations.is_empty() {
            result
                .reservations
                .insert(name.clone(), std::mem::take(&mut draft.reservations));
        }
        (name.clone(), build_member_allocation(draft, previous))
    });
    result.members = members.collect();
    (result, new_nodes_too_small)
}

fn build_member_allocation(
    draft: MemberDraft<'_>,
    previous: &PreviousPlacement,
) -> MemberAllocation {
    let candidate = draft.candidate;
    let nodes_known =
        candidate.member.is_listed() || candidate.request.selection.uncounted.is_empty();
    let mut replicas = BTreeMap::new();
    for (index, workload) in candidate.workloads().iter().enumerate() {
        let pod_count = match candidate.pods_per_node(workload) {
            Some(pods_per_node) if nodes_known => {
                Some(pods_per_node.saturating_mul(draft.node_counts.selected))
            }
            Some(_) => previous
                .members
                .get(candidate.member.name())
                .and_then(|replicas_by_workload| replicas_by_workload.get(&workload.reference))
                .copied(),
            None if candidate.request.replica_mode == ReplicaDistribution::Total
                && workload.category == WorkloadCategory::Replicated =>
            {
                Some(draft.divided_replicas[index])
            }
            None => Some(workload.replicas),
        };
        replicas.extend(pod_count.map(|pod_count| (workload.reference.clone(), pod_count)));
    }
    let mut counted_nodes: Vec<_> = draft
        .counted_nodes
        .iter()
        .map(|selected| selected.name.clone())
        .collect();
    counted_nodes.sort_unstable();
    MemberAllocation {
        counted_nodes,
        node_counts: draft.node_counts,
        replicas,
    }
}
