//! Builds `status.rollout`, and the rollout's part of the Progressing and Degraded conditions.

use landfall_api::{OpaqueJson, deployment::RolloutStatus, report::PlanCause};

use super::aggregate::{StatusInput, format_count};
use crate::{
    Revision,
    placement::RolloutControls,
    plan::ManagedPlan,
    problem::format_member_names,
    rollout::{RolloutProgress, policy::RolloutPhase, to_stored_status},
};

/// Sets the rollout fields of `input` from `managed`.
pub(super) fn add_rollout_fields(
    input: &mut StatusInput,
    managed: &ManagedPlan<'_>,
    controls: &RolloutControls,
) {
    let target = managed.schedule.target;
    let rollout = &managed.rollout;
    let phase = rollout.step.phase;
    let cause = PlanCause::new(phase.as_str(), describe_rollout(rollout, target));
    let is_finished = matches!(phase, RolloutPhase::Complete | RolloutPhase::RolledBack);
    input.removals = to_stored_status(&rollout.removals.status);
    input.rollout_failure = phase.is_rollback().then(|| cause.clone());
    input.rollout_progress = (!is_finished).then_some(cause);
    input.rollout = Some(RolloutStatus {
        digest: target.digest.to_string(),
        phase: phase.as_str().to_owned(),
        updated_clusters: rollout.step.updated_count as u32,
        completed: rollout.completed_digest.as_ref().map(ToString::to_string),
        completed_at: rollout.completed_at,
        completed_clusters: rollout.completed_clusters.clone(),
        clusters_digest: rollout.clusters_digest.as_ref().map(ToString::to_string),
        affected_clusters: rollout
            .step
            .state
            .affected_count()
            .map(|count| count as u32),
        resumed: controls.resume.as_ref().map(ToString::to_string),
        clocks: OpaqueJson::from_value(&rollout.step.state),
    });
}

fn describe_rollout(rollout: &RolloutProgress, target: &Revision) -> String {
    const REMEDY: &str = "fix the spec, or run `landfall rollout resume`";
    let step = &rollout.step;
    let progress = format!(
        "revision {} is in {} of {}",
        target.number,
        step.updated_count,
        format_count(rollout.member_count as u64, "member")
    );
    match step.phase {
        RolloutPhase::Progressing | RolloutPhase::Soaking | RolloutPhase::Complete => progress,
        RolloutPhase::Paused if rollout.is_paused_by_user => {
            format!("{progress}; paused until `landfall rollout resume`")
        }
        RolloutPhase::Paused => format!(
            "{progress}; paused because {}; {REMEDY}",
            describe_failure(rollout)
        ),
        RolloutPhase::StageUnverified => format!(
            "{progress}; no member of stage {} has verified the revision: the stage is empty, or \
             each member is unreachable, held or failing; restore a member, or change the stages",
            step.stage.unwrap_or_default() + 1
        ),
        RolloutPhase::RolledBack if rollout.fallback.is_none() => {
            format!("the edit of spec.clusters was undone; {REMEDY}")
        }
        RolloutPhase::RollingBack | RolloutPhase::RolledBack
            if rollout.fallback.as_deref() == Some(target) =>
        {
            format!(
                "rolling back to the members' previous labels and annotations because {}; fix \
                 the members' Secrets, or run `landfall rollout resume`",
                describe_failure(rollout)
            )
        }
        RolloutPhase::RollingBack | RolloutPhase::RolledBack => format!(
            "rolling back from revision {} to revision {} because {}; {REMEDY}",
            target.number,
            rollout
                .fallback
                .as_ref()
                .map_or(0, |revision| revision.number),
            describe_failure(rollout)
        ),
    }
}

fn describe_failure(rollout: &RolloutProgress) -> String {
    let failed_members = &rollout.step.failed_members;
    if failed_members.is_empty() {
        "the rollout was undone".to_owned()
    } else {
        format!(
            "the update failed in {}",
            format_member_names(failed_members.keys().map(|name| &**name))
        )
    }
}
