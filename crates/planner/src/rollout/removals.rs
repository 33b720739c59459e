//! Classifies the members that a schedule deselects, and passes their removals through the limit.

use jiff::Timestamp;
use landfall_api::deployment::RemovalStatus;

use super::removal_limit::{
    BlockCause, RemovalCandidate, RemovalInput, RemovalStep, ScheduledMember, compute_removal_step,
};
use crate::{
    observed::ObjectRole,
    placement::{DesiredStateBuilder, MemberContext, PlanContext, Schedule},
};

/// Lists the members that would lose the workload because `schedule` no longer selects them.
pub(super) fn list_removal_candidates<'a>(
    context: &PlanContext<'a>,
    schedule: &Schedule<'_>,
) -> Vec<RemovalCandidate<'a>> {
    let is_scheduled =
        |member: &MemberContext<'_>| schedule.result.members.contains_key(member.name);
    let volume_protection = schedule
        .input
        .has_immovable_data
        .then_some(BlockCause::PersistentVolumes);
    let is_moving_data = schedule.input.has_immovable_data
        && (schedule.has_new_counted_node()
            || context
                .members
                .iter()
                .any(|member| is_scheduled(member) && !member.is_deployed()));
    let is_scheduler_trusted = schedule.result.fit_error.is_none() && !is_moving_data;
    let spec = schedule.selecting_spec();

    let was_pending = |member: &MemberContext<'_>| {
        context
            .previous
            .removals
            .is_some_and(|removals| removals.is_pending(member.name))
    };
    let mut candidates = Vec::new();
    for member in context
        .members
        .iter()
        .filter(|member| !is_scheduled(member))
    {
        let requires_node_selector =
            DesiredStateBuilder { context, schedule }.requires_node_selector(member);
        let loses_workload = if member.is_selector_only(spec) {
            requires_node_selector && has_unmanaged_existing_workload(member)
        } else {
            // Failover and a lower `count` deselect a member that still matches the spec.
            let is_scheduler_choice = || {
                is_scheduler_trusted
                    && spec.is_selective()
                    && matches_spec(context, schedule, member)
                    && (member.cache.has_synced() || !was_pending(member))
            };
            has_workload(member) && !is_scheduler_choice()
        };
        if loses_workload
            && !member.is_ahead_of_hub()
            && !is_fully_excluded(context, schedule, member)
        {
            let protection = requires_node_selector
                .then_some(BlockCause::ExistingWorkload)
                .or(volume_protection);
            candidates.push(RemovalCandidate {
                name: member.name,
                protection,
            });
        }
    }
    // The data of an unregistered member still exists, so an empty copy must not replace it.
    if schedule.input.has_immovable_data && spec.is_selective() {
        let unregistered = context.list_unregistered_entries();
        candidates.extend(unregistered.map(|entry| RemovalCandidate {
            name: entry.member_name(),
            protection: volume_protection,
        }));
    }
    candidates
}

/// Returns whether `member` has objects of the deployment. The previous status decides for an
/// unsynced member.
fn has_workload(member: &MemberContext<'_>) -> bool {
    member.owned.newest_labels.is_some() || (!member.cache.has_synced() && member.is_deployed())
}

/// Returns whether `member` has an `existing` workload that no SelectiveDeployment manages yet.
fn has_unmanaged_existing_workload(member: &MemberContext<'_>) -> bool {
    let namespace = member.namespace();
    let mut ids = member
        .last_status()
        .into_iter()
        .flat_map(|status| status.existing_workloads.keys());
    ids.any(|id| {
        let labels = namespace
            .get(id)
            .and_then(|observed| observed.owner_labels.as_ref());
        labels.is_none_or(|labels| labels.role != ObjectRole::Existing)
    })
}

/// Returns whether the target's `clusters` and `selectors` allow the scheduler to select `member`.
fn matches_spec(
    context: &PlanContext<'_>,
    schedule: &Schedule<'_>,
    member: &MemberContext<'_>,
) -> bool {
    let selection = &schedule.selecting_spec().selection;
    let mut nodes = context.list_nodes(member);
    // Data is on the nodes that the workloads use, so another matching node does not count.
    let has_deselected_data = schedule.input.has_immovable_data
        && context
            .list_usable_nodes(member)
            .any(|node| !selection.matches(node));
    // A member that is unsynced, or whose nodes were deleted, can only have failed over.
    let has_matching_node =
        nodes.any(|node| selection.matches(node)) || !context.has_usable_node(member, selection);
    member.is_selected && !member.is_draining() && has_matching_node && !has_deselected_data
}

/// Returns whether the target's `exclude` leaves the pods of `member` no node to run on.
///
/// An `existing` workload that is not managed yet has no `nodeSelector`, so blocking its removal
/// would let its pods start on an excluded node. One such node therefore suffices.
fn is_fully_excluded(
    context: &PlanContext<'_>,
    schedule: &Schedule<'_>,
    member: &MemberContext<'_>,
) -> bool {
    let selection = &schedule.selecting_spec().selection;
    context
        .list_nodes(member)
        .any(|node| selection.evicts(node))
        && (member.is_selector_only(&schedule.compiled.spec)
            || !context.has_usable_node(member, selection))
}

/// Applies the removal limit to `candidates`.
pub(super) fn evaluate_removals(
    context: &PlanContext<'_>,
    schedule: &Schedule<'_>,
    candidates: &[RemovalCandidate<'_>],
    is_rollout_complete: bool,
    now: Timestamp,
) -> RemovalStep {
    let members = if candidates.is_empty() {
        &[][..]
    } else {
        &context.members
    };
    let scheduled: Vec<_> = members
        .iter()
        .filter(|member| schedule.result.members.contains_key(member.name))
        .map(|member| ScheduledMember {
            name: member.name,
            is_new: !member.is_deployed() && member.previous_placement().is_none(),
            is_available: member.cache.is_ready()
                && member
                    .last_status()
                    .is_some_and(|status| status.applied && status.available),
        })
        .collect();
    compute_removal_step(&RemovalInput {
        max_removals: context.input.deployment.rollout.max_removals,
        candidates,
        scheduled: &scheduled,
        previous: context.previous.removals,
        approval: context.input.controls.approve_removals.as_deref(),
        is_spec_edit: context.is_spec_edit(),
        is_selective: schedule.selecting_spec().is_selective(),
        is_rollout_complete,
        now,
    })
}

/// Returns `status` unless it is empty, so that a deployment without removals stores nothing.
pub(crate) fn to_stored_status(status: &RemovalStatus) -> Option<Box<RemovalStatus>> {
    (*status != RemovalStatus::default()).then(|| Box::new(status.clone()))
}
