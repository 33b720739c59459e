//! Runs one step of the rollout policy for the scheduled members.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use landfall_api::{
    IntOrPercent, OpaqueJson,
    deployment::{OnFailure, RolloutSpec, format_control_token, split_undo_token},
};
use landfall_scheduler::{MemberHealth, MemberName};
use smol_str::SmolStr;

use super::{
    MEMBER_CHANGE_DEBOUNCE,
    changes::TargetComparison,
    policy::{
        ConcurrencyLimit, FailureAction, RolloutCommand, RolloutInput, RolloutMember, RolloutPhase,
        RolloutPolicy, RolloutState, RolloutStep, RunningRevision, UpdateProgress,
        compute_rollout_step,
    },
    removal_limit::RemovalStep,
    removals::{evaluate_removals, list_removal_candidates},
};
use crate::{
    ProblemReason, Revision,
    assignment::MemberStatus,
    placement::{MemberContext, PlanContext, RolloutControls, Schedule},
};

/// The result of one rollout step.
pub(crate) struct RolloutProgress {
    pub step: RolloutStep,
    pub removals: RemovalStep,
    /// The members that are soaking on a revision that equals the target in everything they use.
    /// They stay on it, because a new assignment would restart their soak.
    pub equivalent_members: BTreeSet<MemberName>,
    /// The revision to roll back to, if one exists and is loaded.
    pub fallback: Option<Arc<Revision>>,
    /// The digest of the last revision whose rollout completed, which may be the target.
    pub completed_digest: Option<SmolStr>,
    /// When the last rollout completed.
    pub completed_at: Option<Timestamp>,
    /// The last value of `spec.clusters` whose rollout completed.
    pub completed_clusters: Option<OpaqueJson>,
    /// The digest of `spec.clusters`, while it differs from `completed_clusters`.
    pub clusters_digest: Option<SmolStr>,
    /// The number of scheduled members.
    pub member_count: usize,
    /// Whether the pause or undo annotation names the target.
    pub is_paused_by_user: bool,
}

/// Computes the next rollout step for the members in `schedule`, and decides on the removals that
/// `schedule` implies. Deselects the replacements of data whose removal is blocked.
pub(crate) fn advance_rollout(
    context: &PlanContext<'_>,
    schedule: &mut Schedule<'_>,
    now: Timestamp,
) -> RolloutProgress {
    let candidates = list_removal_candidates(context, schedule);
    if schedule.input.has_immovable_data
        && schedule.selecting_spec().is_selective()
        && evaluate_removals(context, schedule, &candidates, false, now)
            .block_cause
            .is_some()
    {
        schedule.withhold_replacements(context);
    }
    let target = schedule.target;
    let scheduled = context
        .members
        .iter()
        .filter(|member| schedule.result.members.contains_key(member.name));
    let scheduled: Vec<_> = scheduled.collect();
    let comparison = TargetComparison::new(context, target);
    let state = restore_state(context, target, &comparison, &scheduled, now);
    let previous = context.previous.rollout;
    let previous_completed_digest = previous.and_then(|rollout| rollout.completed_digest);
    let previous_completed_at = previous.and_then(|rollout| rollout.completed_at);
    let is_values_rollout =
        previous_completed_digest == Some(&target.digest) && state.affected_count().is_some();
    let fallback = match previous_completed_digest {
        Some(digest) if digest != target.digest => context.input.revisions.get(digest).cloned(),
        _ => is_values_rollout.then(|| target.clone()),
    };
    let control_token = format_control_token(
        &target.digest,
        previous_completed_at.filter(|_| is_values_rollout),
    );
    let reverts_clusters = context.get_reverted_clusters().is_some();
    let command = parse_command(
        context.input.controls,
        &control_token,
        reverts_clusters && fallback.is_some(),
    );
    let members: Vec<_> = scheduled
        .iter()
        .map(|member| {
            let mut rollout_member = build_rollout_member(member, schedule, &comparison);
            // The revision number in the status does not show which values an unsynced member has.
            if !member.cache.has_synced()
                && member.is_deployed()
                && target.spec.has_overrides()
                && !state.is_member_admitted(member.name)
            {
                rollout_member.running_revision = RunningRevision::Older;
            }
            rollout_member.is_broken &= previous_completed_digest.is_some_and(|completed| {
                member
                    .current_digest
                    .is_some_and(|digest| digest != completed)
            });
            rollout_member
        })
        .collect();
    let mut step = compute_rollout_step(RolloutInput {
        policy: &build_policy(&context.input.deployment.rollout),
        members: &members,
        state: &state,
        // The member whose failure caused the rollback may be outside the reverted selection.
        command: if schedule.is_reverted() {
            RolloutCommand::Undo
        } else {
            command
        },
        can_roll_back: fallback.is_some(),
        now,
    });
    let is_complete = step.state.has_completed();
    if reverts_clusters && step.phase == RolloutPhase::Complete {
        step.phase = RolloutPhase::RolledBack;
    }
    // Removals come last, so that a rollout that is paused or undone has removed nothing. A
    // finished rollback removes the members that only the undone selection had added.
    let allows_removals = is_complete
        || ((schedule.is_reverted() || reverts_clusters) && step.phase == RolloutPhase::RolledBack);
    let removals = evaluate_removals(context, schedule, &candidates, allows_removals, now);
    let is_verified = is_complete && step.updated_count > 0;
    // An edit of the selectors can be undone for as long as its removals are pending.
    let is_undoable = removals.status.has_pending()
        && fallback
            .as_ref()
            .is_some_and(|fallback| fallback.spec.selection_digest != target.spec.selection_digest);
    let completed_digest = if is_verified && !is_undoable {
        Some(target.digest.clone())
    } else {
        previous_completed_digest.map(SmolStr::new)
    };
    // The time marks the values to roll back to, so only a spec that can read values needs it.
    let was_complete =
        state.has_completed() && !previous.is_some_and(|rollout| rollout.is_values_rollout);
    let completed_at = if is_verified && !was_complete && target.spec.has_overrides() {
        Some(now)
    } else {
        previous_completed_at
    };
    let is_soaking_on_equivalent = |member: &&&MemberContext<'_>| {
        member
            .current_digest
            .is_some_and(|digest| *digest != target.digest)
            && step.state.is_member_updating(member.name)
            && comparison.is_up_to_date(member)
    };
    let equivalent_members = scheduled
        .iter()
        .filter(is_soaking_on_equivalent)
        .map(|member| member.name.clone())
        .collect();
    let pending_edit = context
        .clusters_edit
        .as_ref()
        .filter(|_| reverts_clusters || !is_complete || removals.status.has_pending());
    RolloutProgress {
        completed_clusters: pending_edit
            .map(|edit| edit.completed)
            .or(schedule.compiled.member_selectors.clusters_json.as_ref())
            .cloned(),
        clusters_digest: pending_edit.map(|edit| edit.digest.clone()),
        completed_at,
        equivalent_members,
        removals,
        step,
        fallback,
        completed_digest,
        member_count: members.len(),
        is_paused_by_user: command != RolloutCommand::Proceed,
    }
}

/// Returns the stored rollout state, brought up to date with the resume annotation and with the
/// members that have changed.
///
/// A new target starts from the default state, unless it differs from the previous target only in
/// dependencies that some of `members` do not use.
fn restore_state(
    context: &PlanContext<'_>,
    target: &Revision,
    comparison: &TargetComparison<'_>,
    members: &[&MemberContext<'_>],
    now: Timestamp,
) -> RolloutState {
    let Some(previous) = context.previous.rollout else {
        return RolloutState::default();
    };
    let mut state: RolloutState = previous
        .serialized_state
        .and_then(|json| json.parse())
        .unwrap_or_default();
    let is_outdated =
        |member: &MemberContext<'_>| member.is_deployed() && !comparison.is_up_to_date(member);
    let list_members = |predicate: &dyn Fn(&MemberContext<'_>) -> bool| -> Vec<_> {
        members
            .iter()
            .filter(|member| predicate(member))
            .map(|member| member.name.clone())
            .collect()
    };
    if previous.target_digest != target.digest {
        let is_partial = comparison.is_comparable(previous.target_digest)
            && !state.is_rolled_back()
            && members
                .iter()
                .any(|member| member.is_deployed() && !is_outdated(member));
        if !is_partial {
            return RolloutState::default();
        }
        state.restart_members(&list_members(&is_outdated), now);
        return state;
    }
    let has_latest_values =
        |member: &&MemberContext<'_>| member.cache.has_synced() && !member.has_outdated_values();
    // The Secrets have the values that were rolled back to, so nothing is left to roll out.
    if previous.is_values_rollout && state.is_rolled_back() && members.iter().all(has_latest_values)
    {
        return RolloutState::completed();
    }
    if previous.resume_token != context.input.controls.resume.as_deref() {
        state.resume();
    }
    let changed = list_members(&|member| {
        // After a restart, the objects of a member whose apply failed still have earlier values.
        let is_updating = state.is_member_updating(member.name)
            && !state.is_rolled_back()
            && (member.assigned_state().is_some() || !state.has_member_failed(member.name));
        member.has_outdated_values() && (is_updating || state.is_member_updated(member.name))
    });
    state.restart_members(&changed, now + MEMBER_CHANGE_DEBOUNCE);
    state
}

/// An annotation applies only while its value is the rollout's `control_token`. An undo that also
/// names an edit of `spec.clusters` applies only if `accepts_clusters_digest`.
fn parse_command(
    controls: &RolloutControls,
    control_token: &str,
    accepts_clusters_digest: bool,
) -> RolloutCommand {
    let undo = controls.undo.as_deref().map(split_undo_token);
    if undo.is_some_and(|(token, digest)| {
        token == control_token && (digest.is_none() || accepts_clusters_digest)
    }) {
        RolloutCommand::Undo
    } else if controls.pause.as_deref() == Some(control_token) {
        RolloutCommand::Pause
    } else {
        RolloutCommand::Proceed
    }
}

fn build_policy(spec: &RolloutSpec) -> RolloutPolicy {
    RolloutPolicy {
        soak_durations: spec
            .stages
            .iter()
            .map(|stage| {
                stage
                    .soak
                    .map(|soak| soak.to_duration())
                    .unwrap_or_default()
            })
            .collect(),
        max_concurrent: match spec.max_concurrent {
            IntOrPercent::Count(count) => ConcurrencyLimit::Count(count),
            IntOrPercent::Percent(percent) => ConcurrencyLimit::Percent(percent),
        },
        max_failures: spec.max_failures,
        deadline: spec.progress_deadline.to_duration(),
        on_failure: match spec.on_failure {
            OnFailure::Pause => FailureAction::Pause,
            OnFailure::Rollback => FailureAction::Rollback,
        },
    }
}

/// How a member's problem with the target revision affects the rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ProblemEffect {
    /// The problem says nothing about the revision, so the member neither fails nor verifies it.
    Inconclusive,
    /// The member counts as failed immediately.
    Failure,
    /// The member's progress and the deadline decide.
    Deferred,
}

fn classify_problem(reason: ProblemReason) -> ProblemEffect {
    match reason {
        ProblemReason::InvalidSpec
        | ProblemReason::Forbidden
        | ProblemReason::HubBehind
        | ProblemReason::RemovalBlocked
        | ProblemReason::MissingValue
        | ProblemReason::HookFailed
        | ProblemReason::KindNotServed
        | ProblemReason::Conflict => ProblemEffect::Inconclusive,
        ProblemReason::ApplyFailed | ProblemReason::JobFailed => ProblemEffect::Failure,
        ProblemReason::ApplyRetrying
        | ProblemReason::ProgressDeadlineExceeded
        | ProblemReason::OutsideSelection => ProblemEffect::Deferred,
    }
}

fn find_running_revision(
    member: &MemberContext<'_>,
    comparison: &TargetComparison<'_>,
) -> RunningRevision {
    if !member.is_deployed() {
        RunningRevision::Nothing
    } else if comparison.is_up_to_date(member) {
        RunningRevision::Target
    } else if member.owned.newest_labels.is_none() && member.previous_revision_number().is_none() {
        // The earlier assignment was never applied, so this is still a first placement.
        RunningRevision::Nothing
    } else {
        RunningRevision::Older
    }
}

fn build_rollout_member(
    member: &MemberContext<'_>,
    schedule: &Schedule<'_>,
    comparison: &TargetComparison<'_>,
) -> RolloutMember {
    let running_revision = find_running_revision(member, comparison);
    let last_status = member.last_status();
    let is_for_current_revision = |status: &&MemberStatus| {
        status.desired.as_ref().is_none_or(|desired| {
            Some(&desired.revision.digest) == member.current_digest
                && desired.member_values.as_ref() == member.recorded_values
        })
    };
    let current_status = last_status.filter(is_for_current_revision);
    let problem_effect = current_status
        .filter(|_| running_revision == RunningRevision::Target)
        .and_then(|status| status.problem.as_ref())
        .map(|problem| classify_problem(problem.reason));
    let progress = if problem_effect == Some(ProblemEffect::Failure) {
        UpdateProgress::ApplyFailed
    } else if current_status.is_some_and(|status| status.updated && status.desired.is_some()) {
        UpdateProgress::Done
    } else {
        UpdateProgress::InProgress
    };
    // The progress of a member that has objects is unknown until its first report.
    let awaits_first_report =
        member.cache.is_ready() && member.owned.newest_labels.is_some() && last_status.is_none();
    RolloutMember {
        name: member.name.clone(),
        stage: schedule
            .compiled
            .member_selectors
            .find_stage_index(member.cache.values()),
        health: if awaits_first_report {
            MemberHealth::Unsynced
        } else {
            member.cache.health()
        },
        held: member.cache.is_held()
            || schedule.is_rejected(member)
            || problem_effect == Some(ProblemEffect::Inconclusive)
            || member.is_ahead_of_hub(),
        running_revision,
        progress,
        is_broken: running_revision == RunningRevision::Older
            && last_status.is_some()
            && progress != UpdateProgress::Done,
        available: last_status.is_some_and(|status| status.available || status.ready_pods > 0),
    }
}
