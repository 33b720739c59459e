//! Builds the assignments that remove a SelectiveDeployment's objects from members.

use std::collections::BTreeSet;

use landfall_primitives::ObjectKey;
use smol_str::SmolStr;

use super::output::AssignmentUpdates;
use crate::{
    assignment::Assignment,
    cache::{FleetCache, MemberCache, PendingRemoval},
    diff::prune_owned_objects,
    observed::OwnerLabels,
    placement::MemberContext,
    spec::Owner,
};

/// Builds the assignment that removes the objects of `owner_uid` and of its predecessors from
/// `member`. Returns `None` if the member is confirmed to have none.
pub(super) fn build_remove_assignment(
    member: &MemberContext<'_>,
    owner_uid: &SmolStr,
) -> Option<Assignment> {
    let uids: BTreeSet<_> = member
        .owned
        .owner_uids
        .iter()
        .chain([owner_uid])
        .cloned()
        .collect();
    // A reconcile of a `Run` assignment may still be writing. Only a report on a later assignment
    // proves that it has stopped.
    let has_stopped_writing = member
        .assignment_state
        .is_none_or(|state| match &state.assignment {
            Assignment::Keep { .. } => true,
            Assignment::Run { .. } => false,
            assignment => state
                .get_status_for(assignment)
                .is_some_and(|status| status.applied),
        });
    let remaining_operations =
        prune_owned_objects(member.namespace(), &member.key.name, &uids, false);
    (!has_stopped_writing || !remaining_operations.is_empty()).then_some(Assignment::Remove {
        uids,
        include_orphans: false,
        stops_kept_workloads: false,
    })
}

/// Builds the assignment for a pending prune of an earlier deployment with the name of `owner`. It
/// takes precedence over any other assignment, because those objects may conflict with new ones.
pub(super) fn build_prune_assignment(
    member: &MemberContext<'_>,
    owner: &Owner,
) -> Option<Assignment> {
    let pending_prunes = member
        .cache
        .list_pending_removals(&owner.key)
        .filter(|pending| pending.is_prune && pending.removal.uid != owner.uid);
    build_pending_removal_assignment(member.cache, pending_prunes)
}

/// Builds the assignment for the first of `pending_removals` that `member` has not completed.
fn build_pending_removal_assignment<'a>(
    member: &MemberCache,
    mut pending_removals: impl Iterator<Item = &'a PendingRemoval>,
) -> Option<Assignment> {
    let pending = pending_removals.find(|pending| !member.is_removal_complete(pending))?;
    Some(Assignment::Remove {
        uids: [pending.removal.uid.as_str().into()].into(),
        include_orphans: pending.is_prune,
        stops_kept_workloads: false,
    })
}

/// Returns the assignments for a `key` that does not exist on the hub: only recorded removals.
pub fn plan_pending_removals(cache: &FleetCache, key: &ObjectKey) -> AssignmentUpdates {
    let assignments = cache.members().iter().filter_map(|(name, member)| {
        let assignment =
            build_pending_removal_assignment(member, member.list_pending_removals(key))
                .filter(|_| member.is_ready());
        (assignment.is_some() || member.assignment(key).is_some())
            .then(|| (name.clone(), assignment))
    });
    assignments.collect()
}

/// Returns whether nothing on the hub accounts for the object with `labels` in `namespace`.
/// `is_owner_name_on_hub` is whether the hub has a SelectiveDeployment with the owner's name.
pub fn is_orphan(
    member: &MemberCache,
    namespace: &str,
    labels: &OwnerLabels,
    is_owner_name_on_hub: bool,
) -> bool {
    let covers_object = |pending: &PendingRemoval| {
        !pending.is_prune
            && pending.removal.uid == labels.owner_uid
            && pending.removal.namespace == namespace
    };
    // A deployment with the same name either adopts the object or reports it as `HubBehind`.
    labels.orphaned
        || (!is_owner_name_on_hub && !member.pending_removals().iter().any(covers_object))
}
