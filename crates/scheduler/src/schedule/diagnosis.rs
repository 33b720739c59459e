//! Builds the [`FitError`] of an unsatisfied request from the filter failures of the unselected
//! nodes.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::{
    assignments::{NodeAssignments, SelectedNode},
    candidate::CandidateMember,
    member_draft::{self, MemberDraft},
};
use crate::{
    FilterFailure, FitError, FitErrorReason, IndexedNode, SchedulingRequest, WorkloadRequirements,
    selection::Area,
};

/// The maximum number of selectors that a message describes.
const MAX_SELECTORS_IN_MESSAGE: usize = 3;
/// The maximum number of filter failures, or of workloads, that a message lists in one clause.
const MAX_REASONS_IN_MESSAGE: usize = 8;

/// Returns an error if any counted selector has fewer nodes than its `count`.
pub(super) fn diagnose_unfilled_selectors<'a>(
    candidates: &'a [CandidateMember<'a>],
    assignments: &NodeAssignments<'a>,
) -> Option<FitError> {
    let selection = assignments.selection;
    let unfilled: Vec<_> = (0..selection.counted.len())
        .filter(|selector_index| assignments.remaining_count(*selector_index) > 0)
        .collect();
    let mut clauses = Vec::new();
    let mut remedy = None;
    for &selector_index in unfilled.iter().take(MAX_SELECTORS_IN_MESSAGE) {
        let selector = &selection.counted[selector_index];
        let histogram =
            FailureHistogram::collect(candidates, &[&selector.area], |candidate, node| {
                let find_failure = || {
                    check_assignable(
                        assignments,
                        selector_index,
                        &SelectedNode::new(candidate, node),
                    )
                    .err()
                    .unwrap_or(FilterFailure::InsufficientMemberCapacity)
                };
                (!assignments.contains(candidate, node.name())).then(find_failure)
            });
        let has_several_selectors = selection.areas().nth(1).is_some();
        let prefix = if has_several_selectors {
            format!("selectors[{}]: ", selector.index)
        } else {
            String::new()
        };
        let assigned_count = selector.count - assignments.remaining_count(selector_index);
        let noun = if selector.count == 1 { "node" } else { "nodes" };
        clauses.push(format!(
            "{prefix}{assigned_count} of {} {noun}; {}",
            selector.count,
            histogram.format_message(["other", "others"])
        ));
        remedy.get_or_insert(histogram.select_remedy());
    }
    if unfilled.len() > MAX_SELECTORS_IN_MESSAGE {
        clauses.push(format!(
            "{} more selectors have too few nodes",
            unfilled.len() - MAX_SELECTORS_IN_MESSAGE
        ));
    }
    let remedy = remedy?;
    let no_node_selected = assignments.len() == 0
        && candidates
            .iter()
            .all(|candidate| member_draft::count_uncounted_nodes(candidate).selected == 0);
    let reason = if no_node_selected {
        FitErrorReason::NoMatchingNodes
    } else {
        FitErrorReason::TooFewNodes
    };
    Some(FitError {
        reason,
        message: clauses.join("; "),
        remedy,
    })
}

/// Checks that `selected`, which is inside the selector's area, passes the remaining filters.
pub(super) fn check_assignable<'a>(
    assignments: &NodeAssignments<'a>,
    selector_index: usize,
    selected: &SelectedNode<'a>,
) -> Result<(), FilterFailure> {
    selected.candidate.check_schedulable()?;
    selected
        .node
        .map_or(Ok(()), |node| selected.candidate.check_node_fit(node))?;
    let selector = &assignments.selection.counted[selector_index];
    if selector.max_per_domain.is_some() {
        assignments.check_domain_limit(selector_index, selected.spread_domain(selector))
    } else {
        Ok(())
    }
}

/// Returns an error if the uncounted selectors match no node.
pub(super) fn diagnose_no_matching_nodes<'a>(
    candidates: &'a [CandidateMember<'a>],
    request: &SchedulingRequest,
    drafts: &[MemberDraft<'_>],
) -> Option<FitError> {
    let needs_no_node = request.workloads.is_empty() && request.selection.selects_all_nodes();
    if drafts.iter().any(|draft| {
        needs_no_node || draft.node_counts.selected > 0 || !draft.candidate.member.is_listed()
    }) {
        return None;
    }
    let areas: Vec<_> = request.selection.areas().collect();
    let histogram = FailureHistogram::collect(candidates, &areas, |candidate, _| {
        candidate.check_schedulable().err()
    });
    let message = format!(
        "no node matches; {}",
        histogram.format_message(["node", "nodes"])
    );
    Some(FitError {
        reason: FitErrorReason::NoMatchingNodes,
        message,
        remedy: histogram.select_remedy(),
    })
}

/// Returns an error if any replicas under `Total` fit in no member.
pub(super) fn diagnose_unschedulable_replicas(
    request: &SchedulingRequest,
    drafts: &[MemberDraft<'_>],
    unschedulable: &[(&WorkloadRequirements, u32)],
) -> Option<FitError> {
    let format_clause = |(workload, missing): &(&WorkloadRequirements, u32)| {
        format!(
            "{} of {} replicas of {} fit",
            workload.replicas - missing,
            workload.replicas,
            workload.reference
        )
    };
    let clauses: Vec<_> = unschedulable
        .iter()
        .take(MAX_REASONS_IN_MESSAGE)
        .map(format_clause)
        .collect();
    let node_count: u32 = drafts.iter().map(|draft| draft.node_counts.selected).sum();
    let remedy = if request.selection.has_counted_selector() {
        FilterFailure::InsufficientMemberCapacity
    } else {
        FilterFailure::InsufficientResource("".into())
    };
    (!clauses.is_empty()).then(|| FitError {
        reason: FitErrorReason::TooFewNodes,
        message: format!(
            "{} on the {node_count} selected {}",
            clauses.join(", "),
            if node_count == 1 { "node" } else { "nodes" }
        ),
        remedy: remedy.remedy(),
    })
}

/// Counts the nodes of the eligible members by their first filter failure.
struct FailureHistogram {
    node_counts: HashMap<FilterFailure, usize>,
    area_description: String,
    member_count: usize,
    unlisted_member_count: usize,
}

impl FailureHistogram {
    /// `filter_node` returns the failure, if any, of a node that is inside one of `areas`
    /// and not excluded.
    fn collect<'a>(
        candidates: &'a [CandidateMember<'a>],
        areas: &[&Area],
        filter_node: impl Fn(&'a CandidateMember<'a>, &'a IndexedNode) -> Option<FilterFailure>,
    ) -> Self {
        let mut node_counts = HashMap::default();
        let area_steps = areas.iter().map(|area| area.estimate_match_steps()).sum();
        for candidate in candidates
            .iter()
            .filter(|candidate| candidate.member.is_listed())
            .take_while(|candidate| {
                let bucket_count = candidate.member.nodes.buckets.len();
                candidate
                    .budget
                    .try_charge_matches(bucket_count, area_steps)
            })
        {
            let selection = &candidate.request.selection;
            for bucket in &candidate.member.nodes.buckets {
                let bucket_result = selection.check_bucket(areas.iter().copied(), bucket);
                if let Some(Err(failure)) = bucket_result {
                    *node_counts.entry(failure).or_default() += bucket.entries.len();
                    continue;
                }
                if bucket_result.is_none()
                    && !candidate
                        .budget
                        .try_charge_matches(bucket.entries.len(), area_steps)
                {
                    break;
                }
                for node in bucket
                    .entries
                    .iter()
                    .map(|entry| candidate.resolve_entry(entry))
                {
                    let area_result = bucket_result.clone().unwrap_or_else(|| {
                        selection.check_node(areas.iter().copied(), node.location(), node.labels())
                    });
                    if let Some(failure) =
                        area_result.err().or_else(|| filter_node(candidate, node))
                    {
                        *node_counts.entry(failure).or_default() += 1;
                    }
                }
            }
        }
        let area_description = if let [area_description] = areas {
            area_description.to_string()
        } else {
            "the selectors".to_owned()
        };
        let unlisted_member_count = candidates
            .iter()
            .filter(|candidate| !candidate.member.is_listed())
            .count();
        Self {
            node_counts,
            area_description,
            member_count: candidates.len(),
            unlisted_member_count,
        }
    }

    /// Returns each failure with its node count, most frequent first.
    fn sort_by_frequency(&self) -> Vec<(&FilterFailure, usize)> {
        let mut reasons: Vec<_> = self
            .node_counts
            .iter()
            .map(|(failure, node_count)| (failure, *node_count))
            .filter(|(_, node_count)| *node_count > 0)
            .collect();
        reasons.sort_by_key(|(failure, node_count)| (Reverse(*node_count), *failure));
        reasons
    }

    fn format_message(&self, [singular, plural]: [&str; 2]) -> String {
        let reasons = self.sort_by_frequency();
        let mut phrases: Vec<_> = reasons
            .iter()
            .take(MAX_REASONS_IN_MESSAGE)
            .map(|(failure, node_count)| {
                format!(
                    "{node_count} {}",
                    failure.format_predicate(*node_count, &self.area_description)
                )
            })
            .collect();
        let omitted_count: usize = reasons
            .iter()
            .skip(MAX_REASONS_IN_MESSAGE)
            .map(|(_, node_count)| node_count)
            .sum();
        phrases
            .extend((omitted_count > 0).then(|| format!("{omitted_count} more for other reasons")));
        let text = match reasons.iter().map(|(_, node_count)| node_count).sum() {
            _ if self.member_count == 0 => "no member is selected".to_owned(),
            0 => format!("there are no {plural}"),
            1 => format!("of 1 {singular}, {}", phrases.join(", ")),
            node_count => format!("of {node_count} {plural}, {}", phrases.join(", ")),
        };
        match self.unlisted_member_count {
            0 => text,
            1 => format!("{text}; 1 member has not been reached"),
            member_count => format!("{text}; {member_count} members have not been reached"),
        }
    }

    /// Returns the remedy for the nodes that passed the most filters.
    fn select_remedy(&self) -> &'static str {
        match self
            .sort_by_frequency()
            .into_iter()
            .map(|(failure, _)| failure)
            .max()
        {
            _ if self.member_count == 0 => FilterFailure::MemberIneligible.remedy(),
            Some(furthest_failure) => furthest_failure.remedy(),
            None if self.unlisted_member_count > 0 => FilterFailure::MemberUnreachable.remedy(),
            None => "add nodes",
        }
    }
}
