//! Plans the cleanup of a SelectiveDeployment that is being deleted.

use landfall_api::{
    deployment::{DeletionPolicy, ManagementState, SelectiveDeploymentStatus},
    member::RemovalRecord,
};
use landfall_scheduler::MemberName;

use super::{output::AssignmentUpdates, removal::build_remove_assignment};
use crate::{
    assignment::Assignment,
    cache::FleetCache,
    placement::{MemberContext, PlanContext, PlanInput},
    spec::ParsedDeployment,
};

/// The decisions for a deployment that is being deleted, and the snapshot that they were made on.
///
/// Pass it to [`crate::status::build_finalization_status`], then call [`Self::into_actions`].
pub struct FinalizationPlan<'a> {
    pub(crate) context: PlanContext<'a>,
    /// The assignment of each of `context.members`.
    pub(crate) assignments: Vec<Option<Assignment>>,
}

/// The changes that a controller applies after planning a finalization.
pub struct FinalizationActions {
    pub assignments: AssignmentUpdates,
    /// The removals to record for members that are not ready and may still have objects.
    pub pending_removals: Vec<(MemberName, RemovalRecord)>,
    /// Whether every ready member has confirmed its cleanup.
    pub is_complete: bool,
}

/// Plans the next step of deleting `deployment`.
pub fn plan_finalization<'a>(
    cache: &'a FleetCache,
    deployment: &'a ParsedDeployment,
    previous_status: Option<&'a SelectiveDeploymentStatus>,
) -> FinalizationPlan<'a> {
    let input = PlanInput::for_finalization(deployment, previous_status);
    let context = PlanContext::without_history_check(cache, input);
    let assignments = context
        .members
        .iter()
        .map(|member| build_cleanup_assignment(deployment, member))
        .collect();
    FinalizationPlan {
        context,
        assignments,
    }
}

impl FinalizationPlan<'_> {
    /// Converts the decisions to the changes to apply.
    pub fn into_actions(self) -> FinalizationActions {
        let mut actions = FinalizationActions {
            assignments: Vec::new(),
            pending_removals: Vec::new(),
            is_complete: true,
        };
        for (member, assignment) in self.context.members.iter().zip(self.assignments) {
            // A member that is not ready keeps its assignment, which is the evidence that it may
            // have objects.
            if member.cache.is_ready() {
                actions.is_complete &= is_cleanup_confirmed(member, assignment.as_ref());
                actions.assignments.push((member.name.clone(), assignment));
            } else if let Some(record) = build_removal_record(&self.context, member) {
                actions.pending_removals.push((member.name.clone(), record));
            }
        }
        actions
    }
}

/// Returns whether deleting `deployment` deletes its objects. Otherwise they are orphaned.
fn deletes_objects(deployment: &ParsedDeployment) -> bool {
    deployment.deletion_policy == DeletionPolicy::Delete
        && deployment.management_state != ManagementState::Unmanaged
}

fn build_cleanup_assignment(
    deployment: &ParsedDeployment,
    member: &MemberContext<'_>,
) -> Option<Assignment> {
    if member.is_ahead_of_hub() || !member.cache.is_ready() {
        return None;
    }
    if deletes_objects(deployment) {
        return build_remove_assignment(member, &deployment.owner.uid);
    }
    (member.assignment_state.is_some() || !member.owned.owner_uids.is_empty())
        .then_some(Assignment::Orphan)
}

fn is_cleanup_confirmed(member: &MemberContext<'_>, assignment: Option<&Assignment>) -> bool {
    match assignment {
        None => true,
        Some(Assignment::Remove { .. }) => false,
        Some(assignment) => member
            .get_status_for(assignment)
            .is_some_and(|status| status.applied),
    }
}

/// Builds the record of a deferred removal for a member that is not ready, if it may have objects
/// to delete.
fn build_removal_record(
    context: &PlanContext<'_>,
    member: &MemberContext<'_>,
) -> Option<RemovalRecord> {
    let may_have_unlisted_objects = !member.cache.has_synced()
        && (member.previous.is_some() || !context.previous.lists_all_placements());
    let may_have_objects = may_have_unlisted_objects
        || member.current_digest.is_some()
        || !member.owned.owner_uids.is_empty();
    if !deletes_objects(context.input.deployment) || !may_have_objects || member.is_ahead_of_hub() {
        return None;
    }
    let owner = context.owner();
    Some(RemovalRecord {
        identity: member.cache.identity()?.to_string(),
        namespace: owner.key.namespace.to_string(),
        name: owner.key.name.to_string(),
        uid: owner.uid.to_string(),
    })
}
