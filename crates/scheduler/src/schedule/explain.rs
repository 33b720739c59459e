//! Reports the first filter failure of each node, for `landfall explain`.

use super::{
    assignments::{NodeAssignments, SelectedNode},
    candidate::{CandidateMember, FitThreshold},
    diagnosis::check_assignable,
    work_budget::{WorkBudget, WorkLimitExceeded},
};
use crate::{
    FilterFailure, FleetIndex, IndexedMember, IndexedNode, ScheduleResult, SchedulingRequest,
};

/// The filter result of each node in one member.
pub struct MemberFilterResults<'a> {
    pub member: &'a IndexedMember,
    /// Each node in unspecified order, with `Ok` if it is selected and otherwise its first filter
    /// failure.
    pub nodes: Vec<(&'a IndexedNode, Result<(), FilterFailure>)>,
}

/// Explains `result` for each of `members`, in the given order. Pass [`FleetIndex::members`] to
/// explain the whole fleet.
pub fn explain_result<'a>(
    fleet: &'a FleetIndex,
    request: &SchedulingRequest,
    result: &ScheduleResult,
    members: impl IntoIterator<Item = &'a IndexedMember>,
) -> Vec<MemberFilterResults<'a>> {
    let budget = WorkBudget::with_limit(usize::MAX, &request.selection);
    explain_with_budget(fleet, request, result, members, &budget)
}

/// Like [`explain_result`], for an untrusted `request`: fails instead of doing more work than one
/// scheduling call may.
pub fn try_explain_result<'a>(
    fleet: &'a FleetIndex,
    request: &SchedulingRequest,
    result: &ScheduleResult,
    members: impl IntoIterator<Item = &'a IndexedMember>,
) -> Result<Vec<MemberFilterResults<'a>>, WorkLimitExceeded> {
    let budget = WorkBudget::new(fleet, &request.selection);
    let results = explain_with_budget(fleet, request, result, members, &budget);
    if budget.is_exhausted() {
        Err(WorkLimitExceeded)
    } else {
        Ok(results)
    }
}

/// The results are incomplete if `budget` is exhausted afterwards.
fn explain_with_budget<'a>(
    fleet: &'a FleetIndex,
    request: &SchedulingRequest,
    result: &ScheduleResult,
    members: impl IntoIterator<Item = &'a IndexedMember>,
    budget: &WorkBudget,
) -> Vec<MemberFilterResults<'a>> {
    let try_charge_selectors = |match_count: usize| {
        budget.try_charge_uncounted_matches(match_count)
            && request.selection.counted.iter().all(|selector| {
                budget.try_charge_matches(match_count, selector.area.estimate_match_steps())
            })
    };
    let candidates = CandidateMember::list_eligible(fleet, request, FitThreshold::OnePod, budget);
    let mut assignments = NodeAssignments::new(&request.selection);
    for (member, name) in &result.counted_nodes {
        if let Some(candidate) = CandidateMember::find_by_name(&candidates, member) {
            assignments.try_assign_node(SelectedNode {
                candidate,
                name,
                node: candidate.member.node(name),
            });
        }
    }
    let explain_member = |member: &'a IndexedMember| {
        let Some(candidate) = CandidateMember::find_by_name(&candidates, member.name()) else {
            let nodes = member
                .nodes()
                .map(|node| (node, Err(FilterFailure::MemberIneligible)))
                .collect();
            return MemberFilterResults { member, nodes };
        };
        let is_member_selected = result.members.contains_key(member.name());
        let mut nodes = Vec::with_capacity(member.nodes().len());
        let mut bucket_results = Vec::new();
        for bucket in &member.nodes.buckets {
            if !try_charge_selectors(1) {
                break;
            }
            let selection = &request.selection;
            let bucket_nodes = bucket
                .entries
                .iter()
                .map(|entry| &member.nodes.all[entry.node_index as usize]);
            if let Some(Err(failure)) = selection.check_bucket(selection.areas(), bucket) {
                nodes.extend(bucket_nodes.map(|node| (node, Err(failure.clone()))));
                continue;
            }
            if !try_charge_selectors(bucket.entries.len()) {
                break;
            }
            bucket_results.clear();
            bucket_results.extend(
                selection
                    .counted
                    .iter()
                    .map(|selector| selection.check_bucket([&selector.area], bucket)),
            );
            nodes.extend(bucket_nodes.map(|node| {
                let selected = SelectedNode::new(candidate, node);
                (
                    node,
                    explain_node(
                        &assignments,
                        &selected,
                        node,
                        is_member_selected,
                        &bucket_results,
                    ),
                )
            }));
        }
        MemberFilterResults { member, nodes }
    };
    members.into_iter().map(explain_member).collect()
}

/// Returns the filter result of one node. `bucket_results` holds each counted selector's result for
/// the node's whole bucket, or `None` where the result differs between nodes.
fn explain_node<'a>(
    assignments: &NodeAssignments<'a>,
    selected: &SelectedNode<'a>,
    node: &IndexedNode,
    is_member_selected: bool,
    bucket_results: &[Option<Result<(), FilterFailure>>],
) -> Result<(), FilterFailure> {
    let selection = assignments.selection;
    if assignments.contains(selected.candidate, selected.name) {
        return Ok(());
    }
    // With several selectors, report the one for which the node passed the most filters.
    let mut furthest_failure = FilterFailure::MemberIneligible;
    if !selection.uncounted.is_empty() {
        let area_result =
            selection.check_node(&selection.uncounted, node.location(), node.labels());
        match area_result.and_then(|()| {
            if is_member_selected {
                Ok(())
            } else {
                selected.candidate.check_schedulable()
            }
        }) {
            Ok(()) => return Ok(()),
            Err(failure) => furthest_failure = failure,
        }
    }
    for (selector_index, (selector, bucket_result)) in
        selection.counted.iter().zip(bucket_results).enumerate()
    {
        let area_result = bucket_result.clone().unwrap_or_else(|| {
            selection.check_node([&selector.area], node.location(), node.labels())
        });
        furthest_failure = furthest_failure.max(
            match area_result.and_then(|()| check_assignable(assignments, selector_index, selected))
            {
                Err(failure) => failure,
                Ok(()) if assignments.remaining_count(selector_index) > 0 => {
                    FilterFailure::InsufficientMemberCapacity
                }
                Ok(()) => FilterFailure::CountSatisfied,
            },
        );
    }
    Err(furthest_failure)
}
