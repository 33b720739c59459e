//! Dry run: the state that applying a spec would converge to, ignoring the rollout gate.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use landfall_api::{
    deployment::ManagementState,
    report::{ObjectPlanReport, PlanAction, PlanCause},
};
use landfall_scheduler::MemberName;
use smol_str::SmolStr;

use crate::{
    Problem, ProblemReason,
    assignment::{Assignment, DesiredState, ScaleDownGate},
    cache::FleetCache,
    conditions::PlacementReason,
    diff::{DiffContext, WriteEffect, WriteOperation, compute_diff, plan_owner_removal},
    manifest::ObjectId,
    member_values::ValuesVersion,
    placement::{
        DesiredStateBuilder, MemberContext, PlanContext, PlanInput, Schedule, SchedulingInput,
    },
    render::RenderedObjects,
    rollout::{advance_rollout, policy::RolloutPhase},
};

/// The result of a dry run.
#[derive(Default)]
pub struct Preview {
    /// Why less would be scheduled than requested.
    pub shortfall: Option<PlanCause>,
    /// The members that have or would have objects of the deployment, sorted by name.
    pub members: Vec<MemberPreview>,
}

/// The result of a dry run in one member.
pub struct MemberPreview {
    pub member: MemberName,
    pub action: PreviewAction,
    /// Why `action` would be prevented or delayed.
    pub blocked: Option<PlanCause>,
    /// The member's 1-based stage, if the rollout declares stages.
    pub stage: Option<u32>,
    /// Whether the member runs a revision now.
    pub is_deployed: bool,
    /// The owner UIDs of the member's objects.
    owner_uids: BTreeSet<SmolStr>,
}

/// What would happen in a member.
pub enum PreviewAction {
    /// The member would converge to `desired`, with `pod_count` pods.
    Run {
        desired: Arc<DesiredState>,
        pod_count: u32,
    },
    /// The member's objects would be removed.
    Remove,
    /// Nothing would change.
    Keep,
}

/// Previews `input` without reserving resources. Fails if the spec is rejected as a whole.
pub fn preview_deployment(
    cache: &FleetCache,
    input: &PlanInput<'_>,
    now: Timestamp,
) -> Result<Preview, Problem> {
    let context = PlanContext::new(cache, *input);
    match input.deployment.management_state {
        ManagementState::Managed => preview_managed(&context, now),
        ManagementState::Unmanaged => Ok(preview_inactive(&context, || PreviewAction::Keep)),
        ManagementState::Removed => Ok(preview_inactive(&context, || PreviewAction::Remove)),
    }
}

fn preview_inactive(context: &PlanContext<'_>, build_action: fn() -> PreviewAction) -> Preview {
    let members = context.members.iter().filter(|member| member.is_deployed());
    Preview {
        shortfall: None,
        members: members
            .map(|member| MemberPreview::new(member, build_action()))
            .collect(),
    }
}

fn preview_managed(context: &PlanContext<'_>, now: Timestamp) -> Result<Preview, Problem> {
    let compiled = context
        .input
        .deployment
        .compiled
        .as_ref()
        .map_err(Problem::clone)?;
    let target = context.input.target.as_ref().map_err(Problem::clone)?;
    let mut input = SchedulingInput::new(context, compiled, target, &target.spec);
    // Members watch the `existing` workloads only after the spec is applied. Until then, assume
    // that every authorized member has them.
    if input.is_discovering {
        input.request.eligible_members = context
            .members
            .iter()
            .filter(|member| {
                member.is_selected && !input.rejected_members.contains_key(member.name)
            })
            .map(|member| member.name.clone())
            .collect();
        input.has_no_workloads = false;
    }
    let mut schedule = Schedule::from_input(context, compiled, target, input, now)?;
    let rollout = advance_rollout(context, &mut schedule, now);
    let removals = &rollout.removals;
    let schedule = &schedule;
    let builder = DesiredStateBuilder { context, schedule };
    let mut members: Vec<_> = context
        .members
        .iter()
        .filter_map(|member| preview_member(builder, member))
        .collect();
    if rollout.step.phase == RolloutPhase::StageUnverified {
        let message = format!(
            "no member of stage {} can verify the change, so the rollout would stop there; \
             check the stage's clusters",
            rollout.step.stage.unwrap_or_default() + 1
        );
        for preview in members
            .iter_mut()
            .filter(|preview| rollout.step.waiting_members.contains_key(&preview.member))
        {
            preview
                .blocked
                .get_or_insert_with(|| PlanCause::new(rollout.step.phase.as_str(), &message));
        }
    }
    if let Some(problem) = removals.describe_block(&context.owner().key) {
        for preview in members
            .iter_mut()
            .filter(|preview| removals.status.blocked.contains(&*preview.member))
        {
            preview.blocked = Some((&problem).into());
        }
    }
    Ok(Preview {
        members,
        shortfall: schedule.describe_placement_failure(),
    })
}

/// Returns `None` if `member` neither has nor would have objects.
fn preview_member(
    builder: DesiredStateBuilder<'_>,
    member: &MemberContext<'_>,
) -> Option<MemberPreview> {
    let schedule = builder.schedule;
    let Some(allocation) = schedule.result.members.get(member.name) else {
        return preview_unscheduled_member(builder, member);
    };
    let action = PreviewAction::Run {
        desired: builder.build_desired_state(
            member,
            schedule.target,
            ValuesVersion::Latest,
            Some(allocation),
        ),
        pod_count: allocation
            .replicas
            .values()
            .copied()
            .fold(0, u32::saturating_add),
    };
    let mut preview = MemberPreview::new(member, action);
    preview.stage = schedule.find_stage_number(member);
    if let Some(rejection) = schedule.get_rejection(member) {
        preview.action = PreviewAction::Keep;
        preview.blocked = Some(rejection.into());
    } else if schedule.input.is_discovering && preview.blocked.is_none() {
        preview.blocked = Some(PlanCause::new(
            PlacementReason::NotLookedUp,
            "this assumes that the member has the existing workloads; they are looked up when \
             the spec is applied",
        ));
    }
    Some(preview)
}

fn preview_unscheduled_member(
    builder: DesiredStateBuilder<'_>,
    member: &MemberContext<'_>,
) -> Option<MemberPreview> {
    let input = &builder.schedule.input;
    let may_have_workloads =
        input.is_discovering && input.request.eligible_members.contains(member.name);
    if !may_have_workloads && !builder.requires_node_selector(member) {
        return member
            .is_deployed()
            .then(|| MemberPreview::new(member, PreviewAction::Remove));
    }
    let action = PreviewAction::Run {
        desired: builder.build_selector_only_state(member, builder.schedule.target),
        pod_count: 0,
    };
    let mut preview = MemberPreview::new(member, action);
    preview
        .blocked
        .get_or_insert_with(|| DesiredStateBuilder::describe_selector_only(member));
    Some(preview)
}

/// Describes why no change can be made in `member` now.
fn describe_blocked_member(member: &MemberContext<'_>) -> Option<PlanCause> {
    if member.is_ahead_of_hub() {
        Some(PlanCause::new(
            ProblemReason::HubBehind,
            "the member runs a newer spec than the hub has; see `landfall rollout resume`",
        ))
    } else if let Some(outage) = member.cache.outage() {
        Some(outage.cause.clone())
    } else if !member.cache.is_ready() {
        Some(PlanCause::new(
            PlacementReason::Unsynced,
            "the member's initial sync has not finished",
        ))
    } else if member.cache.is_held() {
        Some(PlanCause::new(
            PlacementReason::Held,
            "the member's Secret has the landfall.dev/hold annotation",
        ))
    } else {
        None
    }
}

impl MemberPreview {
    fn new(member: &MemberContext<'_>, action: PreviewAction) -> Self {
        Self {
            member: member.name.clone(),
            action,
            blocked: describe_blocked_member(member),
            stage: None,
            is_deployed: member.is_deployed(),
            owner_uids: member.owned.owner_uids.clone(),
        }
    }

    /// Returns the changes that the member's reconciler would make, and records in `blocked` any
    /// problem that it would report. `rendered` is the result of rendering the desired state, if
    /// the action has one.
    pub fn compute_object_plans(
        &mut self,
        context: &DiffContext<'_>,
        rendered: Option<&Result<RenderedObjects, Problem>>,
    ) -> Vec<ObjectPlanReport> {
        let prune_all = || plan_owner_removal(context, &self.owner_uids);
        let operations = match &self.action {
            PreviewAction::Keep => Vec::new(),
            PreviewAction::Remove => prune_all(),
            PreviewAction::Run { desired, .. } => {
                let assignment = Assignment::Run {
                    desired: desired.clone(),
                    scale_down: ScaleDownGate::default(),
                };
                let mut diff = compute_diff(context, &assignment, rendered);
                if let Some(problem) = &diff.status.problem {
                    self.blocked = Some(problem.into());
                } else if let Some(Ok(rendered)) = rendered {
                    // The reconciler prunes only in a later pass, after the desired objects exist.
                    let retained_ids = rendered.collect_retained_ids(desired);
                    diff.operations
                        .extend(prune_all().into_iter().filter(|operation| {
                            classify_operation(operation)
                                .is_some_and(|(id, _)| !retained_ids.contains(id))
                        }));
                }
                diff.operations
            }
        };
        let actions: BTreeSet<_> = operations.iter().filter_map(classify_operation).collect();
        let build_report = |(id, action): (&ObjectId, _)| ObjectPlanReport {
            kind: id.kind.name.to_string(),
            name: id.name.to_string(),
            action,
        };
        actions.into_iter().map(build_report).collect()
    }
}

/// Returns the object and the user-visible action of `operation`, or `None` if it is not shown.
fn classify_operation(operation: &WriteOperation) -> Option<(&ObjectId, PlanAction)> {
    match operation {
        WriteOperation::Apply { id, effect, .. } | WriteOperation::Patch { id, effect, .. } => {
            match effect {
                WriteEffect::Add => Some((id, PlanAction::Add)),
                WriteEffect::Change | WriteEffect::Repair => Some((id, PlanAction::Change)),
                WriteEffect::Restart | WriteEffect::EnforceSelection => {
                    Some((id, PlanAction::Restart))
                }
                WriteEffect::Relabel => None,
            }
        }
        // A released workload loses its `nodeSelector` entry, which restarts its pods. A released
        // PersistentVolumeClaim loses only a label.
        WriteOperation::Release { id, .. } => {
            id.kind.is_workload().then_some((id, PlanAction::Restart))
        }
        WriteOperation::Delete { id, .. } => Some((id, PlanAction::Remove)),
        WriteOperation::LowerDeletionCost { .. } | WriteOperation::Evict { .. } => None,
    }
}
