//! Fills the counted selectors: first with previous nodes that are not due for replacement, then
//! with the highest-ranked new nodes, and finally with previous nodes that have no replacement.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashSet;

use super::{
    assignments::{NodeAssignments, SelectedNode},
    bin_packer::{BinPacker, JobState},
    candidate::CandidateMember,
    diagnosis,
    failover::{FailoverState, FailoverTimers},
    fit::ReservationMode,
    member_draft, retention,
    search::NodeSearch,
};
use crate::{
    FitError, IndexedNode, MemberHealth, PreviousPlacement, Relocation, RelocationCause,
    ReplicaDistribution, SchedulingRequest, WorkloadCategory,
};

/// A failed search for a reassignment proves that the selectors that it visited cannot give up a
/// node, except under `maxPerDomain`, where that depends on the node. After this many failures the
/// exception is ignored, so that the cost is not quadratic in the number of selectors.
const MAX_EXHAUSTIVE_FAILURES: usize = 8;

/// The nodes selected by the counted selectors.
pub(super) struct CountedSelection<'a> {
    pub assignments: NodeAssignments<'a>,
    /// Computed before blocked relocations are assigned, so a node that is kept only for lack of a
    /// replacement does not count toward `count`.
    pub fit_error: Option<FitError>,
    /// The number of selected nodes that are not in the previous placement.
    pub new_node_count: usize,
    pub relocations: Vec<Relocation>,
    pub blocked_relocations: Vec<Relocation>,
}

struct CountedNodeSelector<'a> {
    candidates: &'a [CandidateMember<'a>],
    previous: &'a PreviousPlacement,
    assignments: NodeAssignments<'a>,
    /// Indexes of the members whose pods did not fit even with every node that could be assigned.
    insufficient_members: HashSet<usize>,
    /// Indexes of the selectors that no unassigned node can fill. Filling never unassigns a node,
    /// so
    /// their search is not repeated.
    exhausted_selectors: HashSet<usize>,
}

/// Selects the nodes of each counted selector of `request`.
pub(super) fn select_counted_nodes<'a>(
    candidates: &'a [CandidateMember<'a>],
    request: &'a SchedulingRequest,
    previous: &'a PreviousPlacement,
    timers: &FailoverTimers,
) -> CountedSelection<'a> {
    let selector_count = request.selection.counted.len();
    let mut node_selector = CountedNodeSelector {
        candidates,
        previous,
        assignments: NodeAssignments::new(&request.selection),
        insufficient_members: HashSet::default(),
        exhausted_selectors: HashSet::default(),
    };
    let due_nodes = node_selector.retain_previous_nodes(timers);

    // The selector that a node matches is unknown until its member is listed, so with several
    // selectors it is unknown which one is unfilled.
    let has_unsynced_member = selector_count > 1
        && node_selector
            .assignments
            .iter()
            .any(|selected| selected.candidate.member.health() == MemberHealth::Unsynced);
    if !has_unsynced_member {
        for selector_index in 0..selector_count {
            node_selector.fill_selector(selector_index);
        }
        if selector_count > 1 {
            node_selector.fill_by_reassignment();
        }
    }

    let mut assignments = node_selector.assignments;
    let fit_error = diagnosis::diagnose_unfilled_selectors(candidates, &assignments);
    let previous_nodes: HashSet<_> = previous
        .nodes
        .iter()
        .map(|(member, node)| (member, node))
        .collect();
    let new_node_count = assignments
        .iter()
        .filter(|selected| {
            !previous_nodes.contains(&(selected.candidate.member.name(), selected.name))
        })
        .count();
    let mut relocations = Vec::new();
    let mut blocked_relocations = Vec::new();
    for (selected, cause) in due_nodes {
        let relocation = Relocation {
            member: selected.candidate.member.name().clone(),
            node: Some(selected.name.clone()),
            cause,
        };
        if assignments.try_assign_node(selected) {
            blocked_relocations.push(relocation);
        } else if !assignments.contains(selected.candidate, selected.name)
            && relocations.len() < new_node_count
        {
            relocations.push(relocation);
        }
    }
    CountedSelection {
        assignments,
        fit_error,
        new_node_count,
        relocations,
        blocked_relocations,
    }
}

impl<'a> CountedNodeSelector<'a> {
    /// Assigns the previous nodes that are not due for replacement, and returns those that are.
    fn retain_previous_nodes(
        &mut self,
        timers: &FailoverTimers,
    ) -> Vec<(SelectedNode<'a>, RelocationCause)> {
        let mut retained = Vec::new();
        let mut due_nodes = Vec::new();
        for (member, name) in self
            .previous
            .nodes
            .iter()
            .filter(|_| self.assignments.selection.has_counted_selector())
        {
            let Some(candidate) = CandidateMember::find_by_name(self.candidates, member) else {
                continue;
            };
            let selected = SelectedNode {
                candidate,
                name,
                node: candidate
                    .member
                    .node(name)
                    .filter(|_| candidate.member.is_listed()),
            };
            match evaluate_selected_node(&selected, timers) {
                FailoverState::Due(cause) => due_nodes.push((selected, cause)),
                FailoverState::Healthy | FailoverState::Deferred => retained.push(selected),
            }
        }
        if self.previous.spec_changed {
            retained = retention::order_by_retention_priority(&retained, &self.assignments);
        }
        for selected in &retained {
            self.assignments.try_assign_node(*selected);
        }
        if !self.previous.spec_changed {
            self.retain_displaced_nodes(&retained);
        }

        let assigned_members: BTreeMap<_, _> = self
            .assignments
            .iter()
            .map(|selected| (selected.candidate.index, selected.candidate))
            .collect();
        let mut overfull_members = HashSet::default();
        for candidate in assigned_members
            .into_values()
            .filter(|candidate| candidate.member.health() == MemberHealth::Ready)
        {
            let pods_fit = self.fits_per_member_pods(candidate, ReservationMode::Ignore)
                && self.fits_any_divided_replica(candidate);
            if !pods_fit
                && timers.evaluate_insufficient_resources(candidate) != FailoverState::Deferred
                && !self.add_nodes_until_pods_fit(candidate)
            {
                overfull_members.insert(candidate.index);
            }
        }
        if !overfull_members.is_empty() {
            let entries: Vec<_> = (0..self.assignments.len())
                .map(|index| self.assignments.get(index))
                .collect();
            self.assignments.truncate(0);
            for (selected, selector_index) in entries {
                if overfull_members.contains(&selected.candidate.index) {
                    due_nodes.push((selected, RelocationCause::InsufficientResources));
                } else {
                    self.assignments.push(selected, selector_index);
                }
            }
        }
        due_nodes
    }

    /// Assigns the `retained` nodes beyond `count` while one of them is in a member that is not
    /// listed. During the rollout of a new selection, the previous placement includes nodes that
    /// only the old one matches, and an unlisted node must not displace one that does match.
    fn retain_displaced_nodes(&mut self, retained: &[SelectedNode<'a>]) {
        if retained.len() == self.assignments.len()
            || retained
                .iter()
                .all(|selected| selected.candidate.member.is_listed())
        {
            return;
        }
        let inferred: HashSet<_> = self
            .previous
            .nodes
            .iter()
            .rev()
            .take(self.previous.inferred_node_count)
            .map(|(member, node)| (member, node))
            .collect();
        let selector_count = self.assignments.selection.counted.len();
        for selected in retained {
            if !self.assignments.contains(selected.candidate, selected.name)
                && !inferred.contains(&(selected.candidate.member.name(), selected.name))
                && let Some(selector_index) =
                    (0..selector_count).find(|index| self.assignments.can_assign(*index, selected))
            {
                self.assignments.push(*selected, selector_index);
            }
        }
    }

    /// Assigns the highest-ranked feasible nodes to the selector until its `count` is satisfied or
    /// no node remains.
    fn fill_selector(&mut self, selector_index: usize) {
        if self.assignments.remaining_count(selector_index) == 0
            || self.exhausted_selectors.contains(&selector_index)
            || !self.has_unassigned_node()
        {
            return;
        }
        let selectors = &self.assignments.selection.counted;
        let mut may_fill_later = selectors[selector_index].max_per_domain.is_some();
        let mut search = NodeSearch::new(self.candidates, &self.assignments, selector_index);
        while self.assignments.remaining_count(selector_index) > 0
            && let Some(selected) = search.find_next_node(&self.assignments)
        {
            let previous_len = self.assignments.len();
            let is_first_in_member = self
                .assignments
                .nodes_in_member(selected.candidate)
                .next()
                .is_none();
            self.assignments.push(selected, selector_index);
            if is_first_in_member
                && !self.fits_per_member_pods(selected.candidate, ReservationMode::Include)
                && !self.add_nodes_until_pods_fit(selected.candidate)
            {
                self.assignments.truncate(previous_len);
                may_fill_later = true;
            }
        }
        if !may_fill_later && self.assignments.remaining_count(selector_index) > 0 {
            self.exhausted_selectors.insert(selector_index);
        }
    }

    /// Whether any node of an eligible member is not assigned to a selector.
    fn has_unassigned_node(&self) -> bool {
        let assigned_count = self.assignments.len();
        let mut node_count = 0;
        let has_more_nodes = self.candidates.iter().any(|candidate| {
            node_count += candidate.member.nodes().len();
            node_count > assigned_count
        });
        has_more_nodes
            || self
                .assignments
                .iter()
                .any(|selected| selected.node.is_none())
    }

    /// Fills each unfilled selector with nodes of the selectors that can replace them.
    fn fill_by_reassignment(&mut self) {
        let selector_count = self.assignments.selection.counted.len();
        let mut visited = vec![false; selector_count];
        let mut failure_count = 0;
        for selector_index in 0..selector_count {
            while self.assignments.remaining_count(selector_index) > 0 && self.has_unassigned_node()
            {
                let is_reassigned = self.reassign_from_other_selector(selector_index, &mut visited);
                failure_count += usize::from(!is_reassigned);
                if is_reassigned || failure_count < MAX_EXHAUSTIVE_FAILURES {
                    visited.fill(false);
                }
                if !is_reassigned {
                    break;
                }
            }
        }
    }

    /// Moves one node to the selector `unfilled` from another selector, provided that the other
    /// selector can replace the node, by search or by a recursive reassignment. Returns whether a
    /// node was moved.
    fn reassign_from_other_selector(&mut self, unfilled: usize, visited: &mut [bool]) -> bool {
        visited[unfilled] = true;
        for index in (0..self.assignments.len()).rev() {
            let (selected, source) = self.assignments.get(index);
            if !selected.candidate.budget.try_charge(1) {
                break;
            }
            if visited[source]
                || selected.node.is_none()
                || !self.assignments.can_assign(unfilled, &selected)
            {
                continue;
            }
            let previous_len = self.assignments.len();
            self.assignments.reassign(index, unfilled);
            self.fill_selector(source);
            if self.assignments.len() > previous_len
                || self.reassign_from_other_selector(source, visited)
            {
                return true;
            }
            self.assignments.reassign(index, source);
        }
        false
    }

    /// Whether the member's per-member pods fit on its assigned nodes.
    fn fits_per_member_pods(
        &self,
        candidate: &'a CandidateMember<'a>,
        reservation_mode: ReservationMode,
    ) -> bool {
        let mut pod_counts = candidate
            .workloads()
            .iter()
            .filter_map(|workload| candidate.pods_per_member(workload));
        let pod_count = pod_counts
            .try_fold(0_u32, u32::checked_add)
            .unwrap_or(u32::MAX);
        // `check_node_fit` has already verified that any single pod fits on a newly assigned node.
        if pod_count == 0
            || (pod_count == 1 && reservation_mode == ReservationMode::Include)
            || member_draft::count_uncounted_nodes(candidate).selected > 0
        {
            return true;
        }
        let Some(nodes) = self
            .assignments
            .nodes_in_member(candidate)
            .collect::<Option<Vec<_>>>()
        else {
            return true;
        };
        BinPacker::new(
            candidate,
            nodes,
            reservation_mode,
            member_draft::get_job_state(candidate, self.previous),
        )
        .per_member_pods_fit
    }

    /// Under `Total`, whether at least one replica of each workload that the member runs fits on
    /// its assigned nodes. Replicas that do not fit move to other members, so the nodes are
    /// replaced only if none fits.
    fn fits_any_divided_replica(&self, candidate: &'a CandidateMember<'a>) -> bool {
        let previous_replicas = self
            .previous
            .members
            .get(candidate.member.name())
            .filter(|_| candidate.request.replica_mode == ReplicaDistribution::Total);
        let Some((previous_replicas, nodes)) = previous_replicas.zip(
            self.assignments
                .nodes_in_member(candidate)
                .collect::<Option<Vec<_>>>(),
        ) else {
            return true;
        };
        let packer = BinPacker::new(candidate, nodes, ReservationMode::Ignore, JobState::Created);
        candidate
            .workloads()
            .iter()
            .enumerate()
            .all(|(index, workload)| {
                let has_divided_replicas = workload.category == WorkloadCategory::Replicated
                    && previous_replicas
                        .get(&workload.reference)
                        .is_some_and(|pod_count| *pod_count > 0);
                !has_divided_replicas || packer.count_fitting_pods(index) > 0
            })
    }

    /// Assigns more of the member's nodes, most free resources first, until its per-member pods
    /// fit. If they never fit, reverts these assignments and returns `false`.
    fn add_nodes_until_pods_fit(&mut self, candidate: &'a CandidateMember<'a>) -> bool {
        if !self.assignments.has_unfilled_selector()
            || self.insufficient_members.contains(&candidate.index)
            || candidate.budget.is_exhausted()
        {
            return false;
        }
        let previous_len = self.assignments.len();
        let mut nodes: Vec<&IndexedNode> = candidate
            .member
            .nodes()
            .filter(|node| candidate.check_node_fit(node).is_ok())
            .collect();
        nodes.sort_unstable_by_key(|node| (Reverse(node.free_cpu_and_memory()), node.name()));
        // Bin-packing after every node would be quadratic, so it is deferred until each workload
        // fits on its own.
        let mut unfitted_counts: Vec<_> = candidate
            .workloads()
            .iter()
            .map(|workload| {
                candidate
                    .pods_per_member(workload)
                    .filter(|_| workload.category != WorkloadCategory::Job)
                    .unwrap_or(0)
            })
            .collect();
        let mut add_node_capacity = |node: &'a IndexedNode| {
            let packer = BinPacker::empty(
                candidate,
                [node],
                ReservationMode::Ignore,
                JobState::Created,
            );
            for (workload_index, pod_count) in unfitted_counts.iter_mut().enumerate() {
                *pod_count = pod_count.saturating_sub(packer.count_fitting_pods(workload_index));
            }
            unfitted_counts.iter().all(|pod_count| *pod_count == 0)
        };
        for node in self.assignments.nodes_in_member(candidate).flatten() {
            add_node_capacity(node);
        }
        for node in nodes
            .into_iter()
            .take_while(|_| !candidate.budget.is_exhausted())
        {
            let selected = SelectedNode::new(candidate, node);
            let unfilled = (0..self.assignments.selection.counted.len()).find(|index| {
                self.assignments.remaining_count(*index) > 0
                    && self.assignments.can_assign(*index, &selected)
            });
            if let Some(selector_index) =
                unfilled.filter(|_| !self.assignments.contains(candidate, selected.name))
            {
                self.assignments.push(selected, selector_index);
                if add_node_capacity(node)
                    && self.fits_per_member_pods(candidate, ReservationMode::Include)
                {
                    return true;
                }
            }
        }
        self.assignments.truncate(previous_len);
        self.insufficient_members.insert(candidate.index);
        false
    }
}

/// Returns whether the previously selected node is due for replacement.
pub(super) fn evaluate_selected_node(
    selected: &SelectedNode<'_>,
    timers: &FailoverTimers,
) -> FailoverState {
    let candidate = selected.candidate;
    match (timers.evaluate_member(candidate), selected.node) {
        (FailoverState::Healthy, None) => timers.evaluate_deleted_node(
            candidate,
            candidate.member.nodes.get_loss_time(selected.name),
        ),
        (FailoverState::Healthy, Some(node)) => match timers.evaluate_node(candidate, node) {
            FailoverState::Healthy if !fits_per_node_pods(candidate, node) => {
                timers.evaluate_insufficient_resources(candidate)
            }
            state => state,
        },
        (state, _) => state,
    }
}

fn fits_per_node_pods<'a>(candidate: &'a CandidateMember<'a>, node: &'a IndexedNode) -> bool {
    let has_per_node_pods = candidate
        .workloads()
        .iter()
        .any(|workload| candidate.pods_per_node(workload).is_some());
    !has_per_node_pods
        || BinPacker::new(
            candidate,
            [node],
            ReservationMode::Ignore,
            JobState::Created,
        )
        .per_node_pods_fit
}
