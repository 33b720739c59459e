//! The result of planning, and its conversion to the actions that a controller applies.

use std::sync::Arc;

use jiff::Timestamp;
use landfall_api::{deployment::ManagementState, report::PlanCause};
use landfall_scheduler::{MemberAllocation, MemberName};
use smol_str::SmolStr;

use crate::{
    Revision,
    assignment::Assignment,
    cache::ReservationUpdate,
    flat::FlatSet,
    placement::{PlanContext, Schedule},
    problem::format_member_names,
    rollout::RolloutProgress,
};

/// The new assignment of each listed member. `None` removes the member's assignment.
pub type AssignmentUpdates = Vec<(MemberName, Option<Assignment>)>;

/// The decisions for one SelectiveDeployment, and the snapshot that they were made on.
///
/// Pass it to [`crate::status::build_status`], then call [`Self::into_actions`], which ends the
/// borrow of the cache.
pub struct PlanOutput<'a> {
    pub(crate) context: PlanContext<'a>,
    /// `None` if the spec is rejected or is not managed.
    pub(crate) managed: Option<ManagedPlan<'a>>,
    /// Each decision, with the index of its member in `context.members`.
    pub(crate) decisions: Vec<(usize, MemberDecision)>,
    pub(super) revision_requests: RevisionRequests,
}

/// The results of scheduling and of the rollout gate.
pub(crate) struct ManagedPlan<'a> {
    pub schedule: Schedule<'a>,
    pub rollout: RolloutProgress,
}

/// A member's assignment, classified by why the member has it.
pub(crate) enum MemberDecision {
    /// The scheduler selected the member.
    Scheduled(Assignment),
    /// The spec is rejected or unmanaged, and the member keeps its placement.
    Inactive(Assignment),
    /// The member is not scheduled, but its `existing` workloads need a `nodeSelector`.
    SelectorOnly(Assignment),
    /// The member is not scheduled, and only watches for the `existing` workloads.
    Discovery(Assignment),
    /// The member is not scheduled. It has an assignment while it may have objects.
    Unscheduled(Option<Assignment>),
}

/// The changes that a controller applies after a plan.
pub struct PlanActions {
    pub assignments: AssignmentUpdates,
    pub reservation: ReservationUpdate,
    pub revisions: RevisionUsage,
    /// The digests of saved revisions that the plan needs but that were not in its input. The
    /// caller should load them and plan again.
    pub missing_revisions: FlatSet<SmolStr>,
    /// The Events to record, apart from the one that the status builder returns.
    pub events: Vec<PlanEvent>,
    /// When the deployment must be planned again even if nothing changes.
    pub requeue_at: Option<Timestamp>,
}

/// The digests of the revisions that must be retained and saved.
#[derive(Clone, Debug, Default)]
pub struct RevisionUsage {
    /// The target, the last completed revision, and the revisions that members run.
    pub in_use: FlatSet<SmolStr>,
    /// Whether the revision of every member is known, so that `in_use` is exhaustive.
    pub is_complete: bool,
    /// The revisions that must be saved in Secrets.
    pub to_save: FlatSet<SmolStr>,
}

/// A Kubernetes Event to record on the SelectiveDeployment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlanEvent {
    pub cause: PlanCause,
    pub is_warning: bool,
}

/// The digests of the revisions that a plan needs saved or loaded.
#[derive(Default)]
pub(super) struct RevisionRequests {
    pub to_save: FlatSet<SmolStr>,
    pub to_load: FlatSet<SmolStr>,
}

impl PlanEvent {
    /// Builds an Event of type `Warning`.
    pub fn warning(reason: &str, message: String) -> Self {
        Self {
            cause: PlanCause::new(reason, message),
            is_warning: true,
        }
    }
}

impl RevisionRequests {
    /// Returns the earlier revision with `digest`. Requests that it be saved if it is loaded, and
    /// loaded otherwise.
    pub fn request_revision<'a>(
        &mut self,
        context: &PlanContext<'a>,
        digest: &SmolStr,
    ) -> Option<&'a Arc<Revision>> {
        let revision = context.input.revisions.get(digest);
        if revision.is_some() {
            self.to_save.insert(digest.clone());
        } else {
            self.to_load.insert(digest.clone());
        }
        revision
    }
}

impl MemberDecision {
    /// Returns the assignment, if the member has one.
    pub fn into_assignment(self) -> Option<Assignment> {
        match self {
            Self::Scheduled(assignment)
            | Self::Inactive(assignment)
            | Self::SelectorOnly(assignment)
            | Self::Discovery(assignment) => Some(assignment),
            Self::Unscheduled(assignment) => assignment,
        }
    }
}

impl PlanOutput<'_> {
    /// Converts the decisions to the changes to apply.
    pub fn into_actions(self) -> PlanActions {
        let members = &self.context.members;
        let revisions = RevisionUsage {
            in_use: self.collect_revisions_in_use(),
            is_complete: members
                .iter()
                .all(|member| member.cache.has_synced() || member.previous.is_none()),
            to_save: self.revision_requests.to_save,
        };
        let assignments = self.decisions.into_iter().filter_map(|(index, decision)| {
            let member = &members[index];
            let assignment = decision.into_assignment();
            let is_update = assignment.is_some() || member.assignment_state.is_some();
            // A member gets no assignment until its objects have been listed.
            is_update.then(|| {
                (
                    member.name.clone(),
                    assignment.filter(|_| member.cache.has_synced()),
                )
            })
        });
        let mut actions = PlanActions {
            assignments: assignments.collect(),
            reservation: ReservationUpdate::Unchanged,
            revisions,
            missing_revisions: self.revision_requests.to_load,
            events: Vec::new(),
            requeue_at: None,
        };
        if let Some(ManagedPlan { schedule, rollout }) = self.managed {
            let mut result = schedule.result;
            // A new matching node in a deselected member cancels its pending removal.
            result.is_provisional = rollout.removals.status.has_pending();
            // A deselected member that still runs its pods needs their events too.
            for (name, assignment) in &actions.assignments {
                if matches!(assignment, Some(Assignment::Run { .. }))
                    && !result.members.contains_key(name)
                {
                    result
                        .members
                        .insert(name.clone(), MemberAllocation::default());
                }
            }
            actions.events = result
                .relocations
                .iter()
                .map(|relocation| PlanEvent::warning("Failover", format!("replacing {relocation}")))
                .collect();
            let removals = &rollout.removals;
            for (members, reason, outcome) in [
                (&removals.approved, "RemovalApproved", "was approved"),
                (
                    &removals.within_limit,
                    "RemovalAdmitted",
                    "is within the removal limit",
                ),
            ] {
                if !members.is_empty() {
                    let message = format!(
                        "the removal from {} {outcome}",
                        format_member_names(members)
                    );
                    actions.events.push(PlanEvent {
                        cause: PlanCause::new(reason, message),
                        is_warning: false,
                    });
                }
            }
            actions.requeue_at = result
                .requeue_at
                .into_iter()
                .chain(rollout.step.requeue_at)
                .chain(rollout.removals.requeue_at)
                .min();
            actions.reservation =
                ReservationUpdate::Reserved(Box::new((schedule.input.request, result)));
        } else if self.context.input.deployment.management_state == ManagementState::Removed {
            actions.reservation = ReservationUpdate::Released;
        }
        actions
    }

    fn collect_revisions_in_use(&self) -> FlatSet<SmolStr> {
        let rollout_digests = match (&self.managed, self.context.previous.rollout) {
            (Some(managed), _) => [
                Some(managed.schedule.target.digest.as_str()),
                managed.rollout.completed_digest.as_deref(),
            ],
            (None, Some(previous)) => [Some(previous.target_digest), previous.completed_digest],
            (None, None) => [None, None],
        };
        let member_digests = self
            .context
            .members
            .iter()
            .flat_map(|member| member.list_revisions_in_use());
        let mut digests = FlatSet::default();
        digests.extend(
            rollout_digests
                .into_iter()
                .flatten()
                .map(SmolStr::new)
                .chain(member_digests),
        );
        digests
    }
}
