//! Divides replicas among members under `Total`. Each member keeps its previous replicas, and the
//! remainder is distributed in proportion to available resources.

use std::{cmp::Reverse, collections::BinaryHeap};

use foldhash::HashMap;

use super::{
    bin_packer::BinPacker,
    counted,
    failover::{FailoverState, FailoverTimers},
    member_draft::{self, MemberDraft},
};
use crate::{
    MemberName, PreviousPlacement, Relocation, RelocationCause, SchedulingRequest,
    WorkloadCategory, WorkloadRequirements,
};

/// The relocations and unschedulable replicas that result from a division.
#[derive(Default)]
pub(super) struct ReplicaDivision<'a> {
    pub relocations: Vec<Relocation>,
    pub blocked_relocations: Vec<Relocation>,
    /// Each workload that has replicas which fit in no member, with their count.
    pub unschedulable: Vec<(&'a WorkloadRequirements, u32)>,
}

/// The replicas of one workload in one member.
struct MemberReplicas {
    draft_index: usize,
    /// The workload's index in the member's workload list.
    workload_index: usize,
    previous_count: u32,
    count: u32,
    /// Set if the previous replicas in excess of `count` are due for relocation.
    relocation_cause: Option<RelocationCause>,
}

/// Sets `divided_replicas` and `reservations` in each of `drafts`, and removes the drafts of
/// draining or failed-over members that are left empty.
pub(super) fn divide_replicas<'a>(
    drafts: &mut Vec<MemberDraft<'a>>,
    request: &'a SchedulingRequest,
    previous: &PreviousPlacement,
    timers: &FailoverTimers,
) -> ReplicaDivision<'a> {
    let mut packers = LazyPackers {
        by_draft: drafts.iter().map(|_| None).collect(),
        previous,
    };
    let mut previous_node_counts: HashMap<&MemberName, usize> = HashMap::default();
    for (member, _) in &previous.nodes {
        *previous_node_counts.entry(member).or_default() += 1;
    }

    let replicated = request
        .workloads
        .iter()
        .filter(|workload| workload.category == WorkloadCategory::Replicated);
    let mut by_workload: Vec<_> = replicated
        .map(|workload| {
            (
                workload,
                collect_previous_replicas(drafts, workload, previous, &previous_node_counts),
            )
        })
        .collect();
    // Pack the existing pods of every workload before the new pods of any workload.
    for member_replicas in by_workload
        .iter_mut()
        .flat_map(|(_, members)| members)
        .filter(|member_replicas| member_replicas.previous_count > 0)
    {
        member_replicas.count = packers
            .get_or_create(drafts, member_replicas.draft_index)
            .pack_existing_pods(
                member_replicas.workload_index,
                member_replicas.previous_count,
            );
    }
    for member_replicas in by_workload
        .iter_mut()
        .flat_map(|(_, members)| members)
        .filter(|member_replicas| member_replicas.previous_count > 0)
    {
        member_replicas.count += packers
            .get_or_create(drafts, member_replicas.draft_index)
            .pack_new_pods(
                member_replicas.workload_index,
                member_replicas.previous_count - member_replicas.count,
            );
        if member_replicas.count < member_replicas.previous_count {
            match evaluate_member_replicas(&drafts[member_replicas.draft_index], timers) {
                FailoverState::Due(cause) => member_replicas.relocation_cause = Some(cause),
                FailoverState::Healthy | FailoverState::Deferred => {
                    member_replicas.count = member_replicas.previous_count
                }
            }
        }
    }

    let mut division = ReplicaDivision::default();
    for draft in drafts.iter_mut() {
        draft.divided_replicas = vec![0; draft.candidate.workloads().len()];
    }
    for (workload, mut members) in by_workload {
        let unallocated = workload.replicas
            - members
                .iter()
                .map(|member_replicas| member_replicas.count)
                .sum::<u32>();
        let mut remaining = distribute_replicas(&mut members, unallocated, drafts, &mut packers);
        for member_replicas in members {
            let draft = &mut drafts[member_replicas.draft_index];
            let blocked_count = member_replicas
                .previous_count
                .saturating_sub(member_replicas.count)
                .min(remaining);
            remaining -= blocked_count;
            draft.divided_replicas[member_replicas.workload_index] =
                member_replicas.count + blocked_count;
            if let Some(cause) = member_replicas.relocation_cause {
                let relocation = Relocation {
                    member: draft.candidate.member.name().clone(),
                    node: None,
                    cause,
                };
                let relocations = if blocked_count > 0 {
                    &mut division.blocked_relocations
                } else {
                    &mut division.relocations
                };
                relocations.extend((!relocations.contains(&relocation)).then_some(relocation));
            }
        }
        division
            .unschedulable
            .extend((remaining > 0).then_some((workload, remaining)));
    }

    for index in 0..drafts.len() {
        if !drafts[index].counted_nodes.is_empty()
            || drafts[index]
                .divided_replicas
                .iter()
                .any(|pod_count| *pod_count > 0)
        {
            drafts[index].reservations = packers.get_or_create(drafts, index).build_reservations();
        }
    }
    drafts.retain(|draft| {
        let is_empty = draft.counted_nodes.is_empty()
            && draft
                .divided_replicas
                .iter()
                .all(|pod_count| *pod_count == 0);
        !(is_empty
            && matches!(
                timers.evaluate_member(draft.candidate),
                FailoverState::Due(_)
            ))
    });
    division
}

/// One bin packer for each draft, created on first use, so that an unchanged total visits only the
/// members that have replicas.
struct LazyPackers<'a, 'p> {
    by_draft: Vec<Option<BinPacker<'a>>>,
    previous: &'p PreviousPlacement,
}

impl<'a> LazyPackers<'a, '_> {
    fn get_or_create(&mut self, drafts: &[MemberDraft<'a>], index: usize) -> &mut BinPacker<'a> {
        self.by_draft[index].get_or_insert_with(|| {
            let candidate = drafts[index].candidate;
            let nodes = drafts[index]
                .selected_nodes()
                .filter(|_| candidate.check_schedulable().is_ok());
            BinPacker::with_per_workload_filter(
                candidate,
                nodes,
                member_draft::get_job_state(candidate, self.previous),
            )
        })
    }
}

/// Returns each member's previous replica count for `workload`. A count is scaled down in
/// proportion to the counted nodes that the member lost, and again if the total has decreased.
fn collect_previous_replicas(
    drafts: &[MemberDraft<'_>],
    workload: &WorkloadRequirements,
    previous: &PreviousPlacement,
    previous_node_counts: &HashMap<&MemberName, usize>,
) -> Vec<MemberReplicas> {
    let build_entry = |(index, draft): (usize, &MemberDraft<'_>)| {
        let search_steps = draft.candidate.workloads().len() / 2;
        if !draft.candidate.budget.try_charge(search_steps) {
            return None;
        }
        let name = draft.candidate.member.name();
        let workload_index = draft
            .candidate
            .workloads()
            .iter()
            .position(|other| other.reference == workload.reference)?;
        let previous_count = previous
            .members
            .get(name)
            .and_then(|replicas| replicas.get(&workload.reference))
            .map_or(0, |pod_count| *pod_count as usize);
        let previous_count = match previous_node_counts.get(name) {
            Some(&previous_node_count)
                if (draft.node_counts.selected as usize) < previous_node_count =>
            {
                (previous_count * draft.node_counts.selected as usize).div_ceil(previous_node_count)
            }
            _ => previous_count,
        };
        Some(MemberReplicas {
            draft_index: index,
            workload_index,
            previous_count: previous_count as u32,
            count: 0,
            relocation_cause: None,
        })
    };
    let mut members: Vec<_> = drafts.iter().enumerate().filter_map(build_entry).collect();
    let sum: u64 = members
        .iter()
        .map(|member_replicas| u64::from(member_replicas.previous_count))
        .sum();
    if sum > workload.replicas.into() {
        let entries = members
            .iter()
            .map(|member_replicas| ApportionmentEntry {
                weight: member_replicas.previous_count,
                allocated: 0,
                limit: member_replicas.previous_count,
                minimum: 1,
            })
            .collect();
        let scaled_counts = apportion_replicas(entries, workload.replicas);
        for (member_replicas, previous_count) in members.iter_mut().zip(scaled_counts) {
            member_replicas.previous_count = previous_count;
        }
    }
    members
}

/// Returns whether the replicas that do not fit on the member's schedulable nodes are due for
/// relocation.
fn evaluate_member_replicas(draft: &MemberDraft<'_>, timers: &FailoverTimers) -> FailoverState {
    let candidate = draft.candidate;
    let member_state = timers.evaluate_member(candidate);
    if member_state != FailoverState::Healthy {
        return member_state;
    }
    let deleted_node_states = draft
        .counted_nodes
        .iter()
        .filter(|selected| selected.node.is_none())
        .map(|selected| counted::evaluate_selected_node(selected, timers));
    let has_uncounted_selector = !candidate.request.selection.uncounted.is_empty();
    let last_loss = candidate.member.nodes.last_loss;
    let may_have_lost_selected_node =
        (has_uncounted_selector && last_loss.is_some()) || draft.node_counts.selected == 0;
    let last_loss_state =
        may_have_lost_selected_node.then(|| timers.evaluate_deleted_node(candidate, last_loss));
    let states: Vec<_> = draft
        .selected_nodes()
        .map(|node| timers.evaluate_node(candidate, node))
        .chain(deleted_node_states)
        .chain(last_loss_state)
        .collect();
    if states.contains(&FailoverState::Deferred) {
        return FailoverState::Deferred;
    }
    let causes = [RelocationCause::NodeLost, RelocationCause::NodeCordoned].map(FailoverState::Due);
    causes
        .into_iter()
        .find(|cause| states.contains(cause))
        .unwrap_or_else(|| timers.evaluate_insufficient_resources(candidate))
}

/// Distributes `pod_count` additional replicas in proportion to free pod slots. Returns the number
/// that did not fit.
fn distribute_replicas<'a>(
    members: &mut [MemberReplicas],
    pod_count: u32,
    drafts: &[MemberDraft<'a>],
    packers: &mut LazyPackers<'a, '_>,
) -> u32 {
    if pod_count == 0 {
        return 0;
    }
    let build_entry = |member_replicas: &MemberReplicas| {
        let limit = packers
            .get_or_create(drafts, member_replicas.draft_index)
            .count_free_slots(member_replicas.workload_index)
            .saturating_add(member_replicas.count);
        ApportionmentEntry {
            weight: limit,
            allocated: member_replicas.count,
            limit,
            minimum: drafts[member_replicas.draft_index].counted_nodes.len() as u32,
        }
    };
    let totals = apportion_replicas(members.iter().map(build_entry).collect(), pod_count);
    members
        .iter_mut()
        .zip(totals)
        .fold(pod_count, |remaining, (member_replicas, total)| {
            let added = packers
                .get_or_create(drafts, member_replicas.draft_index)
                .pack_new_pods(
                    member_replicas.workload_index,
                    total - member_replicas.count,
                );
            member_replicas.count += added;
            remaining - added
        })
}

struct ApportionmentEntry {
    weight: u32,
    allocated: u32,
    limit: u32,
    /// The entry has priority over the others until `allocated` reaches this value.
    minimum: u32,
}

/// Allocates up to `pod_count` replicas in proportion to `weight`, by the Sainte-Laguë method.
/// Returns the final `allocated` of each entry.
fn apportion_replicas(mut entries: Vec<ApportionmentEntry>, mut pod_count: u32) -> Vec<u32> {
    let compute_priority = |entry: &ApportionmentEntry, index: usize| {
        let quotient = f64::from(entry.weight) / (2.0 * f64::from(entry.allocated) + 1.0);
        (entry.allocated < entry.limit).then_some((
            entry.allocated < entry.minimum,
            quotient.to_bits(),
            Reverse(index),
        ))
    };
    let mut queue: BinaryHeap<_> = entries
        .iter()
        .enumerate()
        .filter_map(|(index, entry)| compute_priority(entry, index))
        .collect();
    while pod_count > 0
        && let Some((_, _, Reverse(index))) = queue.pop()
    {
        // Allocate a large total in batches, so that the iteration count is not proportional to it.
        let batch = (pod_count / 64 / entries.len() as u32)
            .clamp(1, entries[index].limit - entries[index].allocated);
        entries[index].allocated += batch;
        pod_count -= batch;
        queue.extend(compute_priority(&entries[index], index));
    }
    entries.into_iter().map(|entry| entry.allocated).collect()
}
