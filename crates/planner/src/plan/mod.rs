//! Decides the assignment of every member for one SelectiveDeployment.
//!
//! The steps are: schedule, pass the rollout gate, derive each member's desired state, and build
//! the assignments. [`crate::status`] builds the status from the result.

mod assignment_builder;
mod finalization;
mod inactive;
mod output;
mod preview;
mod removal;

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;

pub(crate) use self::output::{ManagedPlan, MemberDecision};
use self::{assignment_builder::AssignmentBuilder, output::RevisionRequests};
pub use self::{
    finalization::{FinalizationActions, FinalizationPlan, plan_finalization},
    output::{AssignmentUpdates, PlanActions, PlanEvent, PlanOutput, RevisionUsage},
    preview::{MemberPreview, Preview, PreviewAction, preview_deployment},
    removal::{is_orphan, plan_pending_removals},
};
pub use crate::placement::{PlanInput, RolloutControls};
use crate::{
    Problem, Revision,
    cache::FleetCache,
    placement::{PlanContext, Schedule},
    rollout::advance_rollout,
};

/// Plans one SelectiveDeployment. Equal values of `cache`, `input` and `now` give equal results.
/// Nothing is reserved or assigned until the caller applies [`PlanOutput::into_actions`].
pub fn plan_deployment<'a>(
    cache: &'a FleetCache,
    input: &PlanInput<'a>,
    now: Timestamp,
) -> PlanOutput<'a> {
    let context = PlanContext::new(cache, *input);
    let schedule = match Schedule::compute(&context, now).transpose() {
        Ok(schedule) => schedule,
        Err(problem) => {
            // The plan borrows its input, and this problem is the same for every spec.
            static REJECTED_TARGET: OnceLock<Result<Arc<Revision>, Problem>> = OnceLock::new();
            let target = REJECTED_TARGET.get_or_init(|| Err(problem));
            return plan_deployment(cache, &PlanInput { target, ..*input }, now);
        }
    };
    let mut revision_requests = RevisionRequests::default();
    let managed = schedule.map(|schedule| plan_managed(&context, schedule, now));
    let decisions = match &managed {
        Some(managed) => {
            AssignmentBuilder::new(&context, managed, &mut revision_requests).build_decisions()
        }
        None => inactive::plan_inactive(&context, &mut revision_requests),
    };
    PlanOutput {
        context,
        managed,
        decisions,
        revision_requests,
    }
}

/// Passes `schedule` through the rollout gate. A rollback also reverts the selection.
fn plan_managed<'a>(
    context: &PlanContext<'a>,
    mut schedule: Schedule<'a>,
    now: Timestamp,
) -> ManagedPlan<'a> {
    let mut rollout = advance_rollout(context, &mut schedule, now);
    if rollout.step.phase.is_rollback()
        && let Some(fallback) = &rollout.fallback
        && let Some(reverted) = schedule.revert_selection(context, fallback, now)
    {
        schedule = reverted;
        rollout = advance_rollout(context, &mut schedule, now);
    }
    ManagedPlan { schedule, rollout }
}
