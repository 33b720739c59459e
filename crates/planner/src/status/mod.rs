//! Builds a SelectiveDeployment's status from a plan and the members' reports.
//!
//! Nothing in this module runs the scheduler or changes an assignment.

mod aggregate;
mod job_history;
mod placement_state;
mod placement_status;
mod rollout_status;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use landfall_api::deployment::{ManagementState, SelectiveDeploymentStatus};
pub use landfall_api::report::PlanCause;

pub use self::aggregate::{build_condition, truncate_status, truncate_to_seconds};
use self::{
    aggregate::{StatusInput, aggregate_status},
    placement_status::EntryBuilder,
};
use crate::{
    conditions::ConditionReason,
    placement::PlanContext,
    plan::{FinalizationPlan, ManagedPlan, PlanEvent, PlanOutput},
};
pub use crate::{
    conditions::{ConditionKind, PlacementReason},
    rollout::policy::RolloutPhase,
};

/// The result of [`build_status`].
pub struct StatusOutput {
    pub status: SelectiveDeploymentStatus,
    /// Whether a ready member has not reported on its assignment, so `status` will change soon.
    pub has_pending_reports: bool,
    /// The Event to record if `Degraded` became true or its reason changed.
    pub degraded_event: Option<PlanEvent>,
}

/// Builds the status that describes `plan`. `now` is the time of any condition transition.
pub fn build_status(plan: &PlanOutput<'_>, now: Timestamp) -> StatusOutput {
    let context = &plan.context;
    let mut entries = EntryBuilder::new(context, plan.managed.as_ref());
    for (index, decision) in &plan.decisions {
        entries.add_decision(&context.members[*index], decision);
    }
    entries.add_unregistered_entries();
    let has_pending_reports = entries.has_pending_reports
        || plan
            .managed
            .as_ref()
            .is_some_and(|managed| managed.schedule.input.is_discovering);

    let mut input = build_status_input(context, entries);
    match &plan.managed {
        Some(managed) => add_managed_fields(&mut input, context, managed),
        None => add_inactive_fields(&mut input, context),
    }
    let status = finish_status(input, context, now);
    let degraded_event = build_degraded_event(get_previous_conditions(context), &status.conditions);
    StatusOutput {
        status,
        has_pending_reports,
        degraded_event,
    }
}

/// Builds the status of a deployment that is being deleted, which lists the members that deletion
/// is waiting for.
pub fn build_finalization_status(
    plan: &FinalizationPlan<'_>,
    now: Timestamp,
) -> SelectiveDeploymentStatus {
    let context = &plan.context;
    let mut entries = EntryBuilder::new(context, None);
    for (member, assignment) in context.members.iter().zip(&plan.assignments) {
        entries.add_unscheduled_entry(member, assignment.as_ref());
    }
    let mut input = build_status_input(context, entries);
    copy_previous_fields(&mut input, context);
    input.placement_failure = Some(PlanCause::new(
        ConditionReason::Deleting,
        "the SelectiveDeployment is being deleted; waiting for the members in status.placements",
    ));
    finish_status(input, context, now)
}

fn build_status_input(context: &PlanContext<'_>, entries: EntryBuilder<'_>) -> StatusInput {
    StatusInput {
        generation: context.owner().generation,
        max_unavailable: context.input.deployment.max_unavailable,
        entries: entries.entries,
        ahead_revisions: entries
            .ahead_revisions
            .into_iter()
            .map(str::to_owned)
            .collect(),
        created_jobs: job_history::collect_job_history(context),
        ..StatusInput::default()
    }
}

fn add_managed_fields(
    input: &mut StatusInput,
    context: &PlanContext<'_>,
    managed: &ManagedPlan<'_>,
) {
    let schedule = &managed.schedule;
    input.revision = schedule.target.number;
    input.preference = schedule.input.preference.clone();
    input.placement_failure = schedule.describe_placement_failure();
    input.failover_suspension = schedule.result.failover_suspended.then(|| {
        PlanCause::new(
            ConditionReason::FailoverBraked,
            "so many members became unreachable at once that the hub's network is the likely \
             cause; failover is suspended until they reconnect",
        )
    });
    rollout_status::add_rollout_fields(input, managed, context.input.controls);
}

fn add_inactive_fields(input: &mut StatusInput, context: &PlanContext<'_>) {
    copy_previous_fields(input, context);
    match context.input.deployment.management_state {
        ManagementState::Managed => input.rejection = context.input.target.as_ref().err().cloned(),
        ManagementState::Unmanaged => {}
        ManagementState::Removed => {
            input.placement_failure = Some(PlanCause::new(
                ConditionReason::Removed,
                "managementState is Removed; set it to Managed to deploy again",
            ));
            input.removals = None;
            if let Some(rollout) = &mut input.rollout {
                rollout.clocks = None;
                rollout.updated_clusters = 0;
            }
        }
    }
}

/// Preserves the fields that only scheduling and the rollout gate update.
fn copy_previous_fields(input: &mut StatusInput, context: &PlanContext<'_>) {
    if let Some(previous) = context.input.previous_status {
        input.revision = previous.revision;
        input.rollout = previous.rollout.clone();
        input.removals = previous.removals.clone();
        input.preference = previous.preference.clone();
    }
}

fn finish_status(
    input: StatusInput,
    context: &PlanContext<'_>,
    now: Timestamp,
) -> SelectiveDeploymentStatus {
    let condition_kinds = context.input.deployment.pipeline.conditions();
    aggregate_status(
        input,
        condition_kinds,
        get_previous_conditions(context),
        now,
    )
}

fn get_previous_conditions<'a>(context: &PlanContext<'a>) -> &'a [Condition] {
    context
        .input
        .previous_status
        .map_or(&[], |status| &status.conditions)
}

fn build_degraded_event(previous: &[Condition], current: &[Condition]) -> Option<PlanEvent> {
    let degraded = ConditionKind::Degraded.find_true(current)?;
    let is_transition = ConditionKind::Degraded
        .find_true(previous)
        .is_none_or(|previous| previous.reason != degraded.reason);
    is_transition.then(|| PlanEvent::warning(&degraded.reason, degraded.message.clone()))
}
