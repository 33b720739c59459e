//! Derives the state, reason and message of a placement from the member's report.

use std::fmt::Display;

use landfall_api::{deployment::PlacementState, report::PlanCause};
use landfall_scheduler::NodeCounts;

use crate::{
    Problem, ProblemReason,
    assignment::MemberStatus,
    conditions::PlacementReason,
    placement::MemberContext,
    rollout::policy::{RolloutFailure, RolloutStep, WaitReason},
};

/// The `state` of an entry, with its `reason` and `message`.
pub(super) type StateAndCause = (PlacementState, Option<PlanCause>);

pub(super) fn build_state(
    state: PlacementState,
    reason: impl Display,
    message: impl Display,
) -> StateAndCause {
    (state, Some(PlanCause::new(reason, message)))
}

pub(super) fn build_problem_state(problem: &Problem) -> StateAndCause {
    let state = if problem.reason == ProblemReason::Forbidden {
        PlacementState::Forbidden
    } else {
        PlacementState::Degraded
    };
    (state, Some(problem.into()))
}

/// Returns whether `member` is ready and has neither applied its assignment nor reported a problem.
pub(super) fn is_report_pending(member: &MemberContext<'_>, report: Option<&MemberStatus>) -> bool {
    member.cache.is_ready()
        && report.is_none_or(|report| !report.applied && report.problem.is_none())
}

/// Only the status entry persists `HubBehind`, so it is kept until the member has synced.
pub(super) fn is_hub_behind(member: &MemberContext<'_>) -> bool {
    member.is_ahead_of_hub() || (!member.cache.has_synced() && member.was_hub_behind())
}

/// Returns the state and availability of a member that has not reported. The previous state is
/// kept, so that a restart of the hub causes no status write.
pub(super) fn restore_previous_state(member: &MemberContext<'_>) -> (StateAndCause, bool) {
    let Some(entry) = member.previous_placement() else {
        let state = build_state(
            PlacementState::Pending,
            PlacementReason::Applying,
            "the objects are being applied",
        );
        return (state, false);
    };
    let stored = entry.as_stored();
    let cause = stored
        .reason
        .as_ref()
        .map(|reason| PlanCause::new(reason, stored.message.as_deref().unwrap_or_default()));
    let was_available = stored.state == PlacementState::Ready
        || (stored.ready_pods > 0 && stored.state != PlacementState::Unknown);
    ((stored.state, cause), was_available)
}

/// Returns the member's state if it has missed its deadline or is not allowed to run the target.
pub(super) fn evaluate_rollout_state(
    step: &RolloutStep,
    member: &MemberContext<'_>,
    report: &MemberStatus,
) -> Option<StateAndCause> {
    let is_rollback = step.phase.is_rollback();
    if !is_rollback
        && step.failed_members.get(member.name) == Some(&RolloutFailure::DeadlineExceeded)
    {
        let message = format!(
            "not updated and available within the progress deadline: {}",
            describe_pod_readiness(report)
        );
        return Some(build_state(
            PlacementState::Degraded,
            ProblemReason::ProgressDeadlineExceeded,
            message,
        ));
    }
    let (reason, message) = match step.waiting_members.get(member.name) {
        Some(WaitReason::Held) => (
            PlacementReason::Held,
            "the member keeps its current revision; remove landfall.dev/hold from its Secret to \
             update it"
                .to_owned(),
        ),
        Some(WaitReason::Paused) => (
            PlacementReason::Paused,
            "the rollout is paused; see the Progressing condition".to_owned(),
        ),
        Some(WaitReason::Stage(index)) => (
            PlacementReason::EarlierStage,
            format!("the member waits for stage {}", index + 1),
        ),
        Some(WaitReason::ConcurrencyLimit) => (
            PlacementReason::Throttled,
            "the member waits for a free slot under maxConcurrent".to_owned(),
        ),
        Some(WaitReason::Unreachable) => return None,
        _ if is_rollback => (
            PlacementReason::RolledBack,
            "the newest revision was rolled back; see the Degraded condition".to_owned(),
        ),
        _ if step.rollback_members.contains(member.name) => (
            PlacementReason::EarlierStage,
            "the member runs the last completed revision until the rollout reaches it".to_owned(),
        ),
        _ => return None,
    };
    Some(build_state(PlacementState::Waiting, reason, message))
}

/// Returns the state that follows from the member's pods. `node_counts` is `None` if the nodes are
/// irrelevant or were not scheduled.
pub(super) fn evaluate_pod_state(
    report: &MemberStatus,
    node_counts: Option<NodeCounts>,
) -> StateAndCause {
    if node_counts.is_some_and(|counts| counts.selected == 0) {
        return build_state(
            PlacementState::Pending,
            PlacementReason::NoMatchingNodes,
            "no node in the member matches; the objects are kept until a node matches or the \
             spec is edited",
        );
    }
    let unavailable_nodes = node_counts.and_then(describe_unavailable_nodes);
    let has_all_pods_ready = report.available && report.ready_pods >= report.desired_pods;
    if has_all_pods_ready && report.updated {
        if let Some(message) = &report.shared_dependency_message {
            return build_state(
                PlacementState::Waiting,
                PlacementReason::SharedDependency,
                message,
            );
        }
        let cause = describe_missing_dependency(report)
            .map(|message| PlanCause::new(PlacementReason::DependencyMissing, message))
            .or(unavailable_nodes
                .map(|message| PlanCause::new(PlacementReason::NodesUnavailable, message)));
        return (PlacementState::Ready, cause);
    }
    let reason = if has_all_pods_ready {
        PlacementReason::Updating
    } else {
        PlacementReason::PodsNotReady
    };
    let mut message = describe_pod_readiness(report);
    for detail in unavailable_nodes
        .into_iter()
        .chain(describe_missing_dependency(report))
    {
        message = format!("{message}; {detail}");
    }
    build_state(PlacementState::Pending, reason, message)
}

fn describe_missing_dependency(report: &MemberStatus) -> Option<String> {
    let id = report.missing_dependency.as_ref()?;
    Some(format!(
        "spec.dependencies names {id}, which the hub namespace lacks or never copies; create it \
         there, or correct the name"
    ))
}

fn describe_pod_readiness(report: &MemberStatus) -> String {
    let readiness = format!(
        "{} of {} pods are ready",
        report.ready_pods, report.desired_pods
    );
    match &report.blocking_message {
        Some(cause) => format!("{readiness}; {cause}"),
        None => readiness,
    }
}

/// Describes the selected nodes that cannot run pods. Returns `None` if there are none.
fn describe_unavailable_nodes(counts: NodeCounts) -> Option<String> {
    let descriptions: Vec<_> = [
        (counts.not_ready, "not ready"),
        (counts.cordoned, "cordoned"),
        (counts.untolerated, "tainted"),
    ]
    .into_iter()
    .filter(|(count, _)| *count > 0)
    .map(|(count, condition)| format!("{count} {condition}"))
    .collect();
    (!descriptions.is_empty()).then(|| format!("selected nodes: {}", descriptions.join(", ")))
}
