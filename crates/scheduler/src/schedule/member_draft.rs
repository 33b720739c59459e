//! Determines which members are selected and counts their selected nodes, a whole region bucket at
//! a time where possible.

use foldhash::HashSet;

use super::{
    assignments::{NodeAssignments, SelectedNode},
    bin_packer::{BinPacker, JobState},
    candidate::CandidateMember,
    fit::ReservationMode,
};
use crate::{
    FilterFailure, IndexedNode, MemberHealth, NodeCounts, PreviousPlacement, ReplicaDistribution,
    SchedulingRequest, result::Reservation,
};

/// The steps that recording one workload's replica count in a member's allocation takes.
const ALLOCATION_STEPS_PER_WORKLOAD: usize = 10;

/// One member's allocation while it is being computed.
pub(super) struct MemberDraft<'a> {
    pub candidate: &'a CandidateMember<'a>,
    pub counted_nodes: Vec<SelectedNode<'a>>,
    pub node_counts: NodeCounts,
    /// Under `Total`, the replica count of each workload, by workload index.
    pub divided_replicas: Vec<u32>,
    pub reservations: Vec<Reservation>,
}

impl<'a> MemberDraft<'a> {
    /// Iterates over the selected nodes that are present in the index.
    pub fn selected_nodes(&self) -> impl Iterator<Item = &'a IndexedNode> {
        let member = self.candidate.member;
        let selection = &self.candidate.request.selection;
        let scan_limit = if member.is_listed()
            && !selection.uncounted.is_empty()
            && self
                .candidate
                .budget
                .try_charge_uncounted_matches(member.nodes().len())
        {
            usize::MAX
        } else {
            0
        };
        let uncounted = member
            .nodes()
            .take(scan_limit)
            .filter(|node| selection.matches_uncounted(node));
        uncounted.chain(
            self.counted_nodes
                .iter()
                .filter_map(|selected| selected.node)
                .filter(|node| !selection.matches_uncounted(node)),
        )
    }

    /// Computes the reservations on the counted nodes for the pods that are not yet bound.
    pub fn compute_reservations(&mut self, previous: &PreviousPlacement) {
        if !self.counted_nodes.is_empty() {
            let schedulable = self
                .counted_nodes
                .iter()
                .filter_map(|selected| selected.node)
                .filter(|node| self.candidate.filter_node(node).is_ok());
            self.reservations = BinPacker::new(
                self.candidate,
                schedulable,
                ReservationMode::Include,
                get_job_state(self.candidate, previous),
            )
            .build_reservations();
        }
    }
}

/// Returns whether the member's Jobs were created by an earlier placement.
pub(super) fn get_job_state(
    candidate: &CandidateMember<'_>,
    previous: &PreviousPlacement,
) -> JobState {
    if previous.members.contains_key(candidate.member.name()) {
        JobState::Created
    } else {
        JobState::Pending
    }
}

/// Returns a draft for each selected member, sorted by member name.
pub(super) fn build_member_drafts<'a>(
    candidates: &'a [CandidateMember<'a>],
    assignments: &NodeAssignments<'a>,
    request: &SchedulingRequest,
    previous: &PreviousPlacement,
) -> Vec<MemberDraft<'a>> {
    let selection = &request.selection;
    let mut sorted: Vec<_> = assignments.iter().copied().collect();
    sorted.sort_by_key(|selected| selected.candidate.index);
    let mut by_member = sorted
        .chunk_by(|left, right| left.candidate.index == right.candidate.index)
        .peekable();
    let previously_counted: HashSet<_> = previous.nodes.iter().map(|(member, _)| member).collect();

    let mut drafts = Vec::new();
    for candidate in candidates {
        let counted_nodes = by_member
            .next_if(|chunk| chunk[0].candidate.index == candidate.index)
            .unwrap_or_default();
        if counted_nodes.is_empty() && selection.uncounted.is_empty() {
            continue;
        }
        if !candidate
            .budget
            .try_charge_uncounted_matches(counted_nodes.len())
        {
            break;
        }
        let member = candidate.member;
        let mut node_counts = count_uncounted_nodes(candidate);
        let was_selected = previous.members.contains_key(member.name());
        let matches = node_counts.selected > 0 || selection.selects_all_nodes();
        // A member that loses its last matching node keeps its objects until the spec changes. An
        // unlisted member always keeps them, because it may still have matching nodes.
        let is_retained = was_selected
            && !previously_counted.contains(member.name())
            && !(previous.spec_changed && member.is_listed());
        let allowed = match request.replica_mode {
            // A draining member keeps its replicas until they fit elsewhere.
            ReplicaDistribution::Total => {
                was_selected
                    || (member.health() == MemberHealth::Ready && !member.attributes().draining)
            }
            ReplicaDistribution::PerCluster | ReplicaDistribution::PerNode => {
                !member.attributes().draining
            }
        };
        if counted_nodes.is_empty() && !(allowed && (matches || is_retained)) {
            continue;
        }
        if !candidate
            .budget
            .try_charge(candidate.workloads().len() * ALLOCATION_STEPS_PER_WORKLOAD)
        {
            break;
        }
        for selected in counted_nodes {
            match selected.node {
                Some(node) if selection.matches_uncounted(node) => {}
                Some(node) => record_node(&mut node_counts, candidate.filter_node(node)),
                None => record_node(
                    &mut node_counts,
                    if member.is_listed() {
                        Err(FilterFailure::NotReady)
                    } else {
                        Ok(())
                    },
                ),
            }
        }
        drafts.push(MemberDraft {
            candidate,
            counted_nodes: counted_nodes.to_vec(),
            node_counts,
            divided_replicas: Vec::new(),
            reservations: Vec::new(),
        });
    }
    drafts
}

/// Counts the member's nodes that the uncounted selectors select.
pub(super) fn count_uncounted_nodes(candidate: &CandidateMember<'_>) -> NodeCounts {
    let selection = &candidate.request.selection;
    let mut counts = NodeCounts::default();
    let buckets = &candidate.member.nodes.buckets;
    let budget = candidate.budget;
    if selection.uncounted.is_empty()
        || !candidate.member.is_listed()
        || !budget.try_charge_uncounted_matches(buckets.len())
    {
        return counts;
    }
    for bucket in buckets {
        match selection.matches_bucket(&selection.uncounted, bucket) {
            Some(false) => {}
            Some(true) if bucket.restricted_count == 0 => {
                counts.selected += bucket.entries.len() as u32
            }
            None if !budget.try_charge_uncounted_matches(bucket.entries.len()) => break,
            bucket_match => {
                for entry in &bucket.entries {
                    let node = candidate.resolve_entry(entry);
                    if bucket_match.is_some() || selection.matches_uncounted(node) {
                        record_node(
                            &mut counts,
                            if entry.is_unrestricted {
                                Ok(())
                            } else {
                                candidate.filter_node(node)
                            },
                        );
                    }
                }
            }
        }
    }
    counts
}

/// Adds one selected node with `filter_result` to `counts`.
fn record_node(counts: &mut NodeCounts, filter_result: Result<(), FilterFailure>) {
    counts.selected += 1;
    match filter_result {
        Err(FilterFailure::NotReady) => counts.not_ready += 1,
        Err(FilterFailure::Cordoned) => counts.cordoned += 1,
        Err(FilterFailure::UntoleratedTaint(_)) => counts.untolerated += 1,
        _ => {}
    }
}
