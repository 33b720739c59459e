//! The strings and order of the enum variants in statuses, HTTP responses and metrics.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use landfall_api::{access::GrantState, deployment::PlacementState};
use landfall_planner::{
    ProblemReason,
    conditions::{ConditionKind, ConditionReason, PlacementReason},
};
use landfall_scheduler::FitErrorReason;
use serde_json::{from_value, json};

/// Most severe first.
const REASONS: [(ProblemReason, &str); 12] = [
    (ProblemReason::InvalidSpec, "InvalidSpec"),
    (ProblemReason::Forbidden, "Forbidden"),
    (ProblemReason::HubBehind, "HubBehind"),
    (ProblemReason::MissingValue, "MissingValue"),
    (ProblemReason::HookFailed, "HookFailed"),
    (ProblemReason::KindNotServed, "KindNotServed"),
    (ProblemReason::ApplyFailed, "ApplyFailed"),
    (ProblemReason::Conflict, "Conflict"),
    (ProblemReason::JobFailed, "JobFailed"),
    (ProblemReason::ApplyRetrying, "ApplyRetrying"),
    (
        ProblemReason::ProgressDeadlineExceeded,
        "ProgressDeadlineExceeded",
    ),
    (ProblemReason::OutsideSelection, "OutsideSelection"),
];

/// In the order of `status.conditions`.
const CONDITION_KINDS: [(ConditionKind, &str); 5] = [
    (ConditionKind::Placed, "Placed"),
    (ConditionKind::Available, "Available"),
    (ConditionKind::Progressing, "Progressing"),
    (ConditionKind::Degraded, "Degraded"),
    (ConditionKind::Ready, "Ready"),
];

/// Most severe first.
const PLACEMENT_STATES: [(PlacementState, &str); 8] = [
    (PlacementState::Degraded, "Degraded"),
    (PlacementState::Forbidden, "Forbidden"),
    (PlacementState::Unknown, "Unknown"),
    (PlacementState::Pending, "Pending"),
    (PlacementState::Waiting, "Waiting"),
    (PlacementState::Leaving, "Leaving"),
    (PlacementState::Unmanaged, "Unmanaged"),
    (PlacementState::Ready, "Ready"),
];

/// In declaration order.
const GRANT_STATES: [(GrantState, &str); 4] = [
    (GrantState::Applied, "Applied"),
    (GrantState::Pending, "Pending"),
    (GrantState::Revoking, "Revoking"),
    (GrantState::Failed, "Failed"),
];

#[test]
fn reason_strings_are_stable() {
    for (variant, expected) in REASONS {
        assert_eq!(variant.to_string(), expected);
    }
}

#[test]
fn reasons_sort_by_severity() {
    assert!(REASONS.is_sorted_by_key(|(variant, _)| variant.severity_rank()));
}

#[test]
fn reasons_have_distinct_severities() {
    let ranks = REASONS.map(|(variant, _)| variant.severity_rank());
    assert!(ranks.is_sorted_by(|left, right| left < right), "{ranks:?}");
}

#[test]
fn stored_reason_strings_parse() {
    for (expected, text) in REASONS {
        assert_eq!(text.parse(), Ok(expected));
    }
}

#[test]
fn condition_reason_strings_are_stable() {
    for (variant, expected) in [
        (ConditionReason::Placed, "Placed"),
        (ConditionReason::FailoverBraked, "FailoverBraked"),
        (ConditionReason::Removed, "Removed"),
        (ConditionReason::Deleting, "Deleting"),
        (ConditionReason::Available, "Available"),
        (ConditionReason::NothingPlaced, "NothingPlaced"),
        (ConditionReason::Unavailable, "Unavailable"),
        (ConditionReason::Idle, "Idle"),
        (ConditionReason::AsExpected, "AsExpected"),
        (ConditionReason::Ready, "Ready"),
    ] {
        assert_eq!(variant.to_string(), expected);
    }
}

#[test]
fn placement_reason_strings_are_stable() {
    for (variant, expected) in [
        (PlacementReason::Applying, "Applying"),
        (PlacementReason::NoMatchingNodes, "NoMatchingNodes"),
        (PlacementReason::PodsNotReady, "PodsNotReady"),
        (PlacementReason::Updating, "Updating"),
        (PlacementReason::NodesUnavailable, "NodesUnavailable"),
        (PlacementReason::DependencyMissing, "DependencyMissing"),
        (PlacementReason::Held, "Held"),
        (PlacementReason::Paused, "Paused"),
        (PlacementReason::EarlierStage, "EarlierStage"),
        (PlacementReason::Throttled, "Throttled"),
        (PlacementReason::SharedDependency, "SharedDependency"),
        (PlacementReason::RolledBack, "RolledBack"),
        (PlacementReason::Unmanaged, "Unmanaged"),
        (PlacementReason::Draining, "Draining"),
        (PlacementReason::AwaitingReplacement, "AwaitingReplacement"),
        (PlacementReason::Removing, "Removing"),
        (PlacementReason::Unreachable, "Unreachable"),
        (PlacementReason::Unsynced, "Unsynced"),
        (PlacementReason::NotLookedUp, "NotLookedUp"),
    ] {
        assert_eq!(variant.to_string(), expected);
    }
}

#[test]
fn condition_type_strings_are_stable() {
    for (variant, expected) in CONDITION_KINDS {
        let condition: Condition = from_value(json!({
            "type": expected,
            "status": "True",
            "reason": "Test",
            "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }))
        .unwrap();
        assert!(
            variant.find(&[condition]).is_some(),
            "{variant:?} does not match type {expected}"
        );
    }
}

#[test]
fn condition_order_is_stable() {
    assert_eq!(
        ConditionKind::ALL,
        CONDITION_KINDS.map(|(variant, _)| variant)
    );
}

#[test]
fn placement_state_display_strings_are_stable() {
    for (variant, expected) in PLACEMENT_STATES {
        assert_eq!(variant.to_string(), expected);
    }
}

#[test]
fn placement_state_json_is_stable() {
    for (variant, expected) in PLACEMENT_STATES {
        assert_eq!(json!(variant), expected);
    }
}

#[test]
fn placement_states_sort_by_severity() {
    assert!(PLACEMENT_STATES.is_sorted_by_key(|(variant, _)| variant));
}

#[test]
fn placement_state_list_order_is_stable() {
    assert_eq!(
        PlacementState::ALL,
        PLACEMENT_STATES.map(|(variant, _)| variant)
    );
}

#[test]
fn grant_state_json_is_stable() {
    for (variant, expected) in GRANT_STATES {
        assert_eq!(json!(variant), expected);
    }
}

#[test]
fn grant_state_debug_strings_are_stable() {
    for (variant, expected) in GRANT_STATES {
        assert_eq!(format!("{variant:?}"), expected);
    }
}

#[test]
fn grant_state_order_is_stable() {
    assert_eq!(
        GRANT_STATES.map(|(variant, _)| variant as usize),
        [0, 1, 2, 3]
    );
}

#[test]
fn shortfall_reason_strings_are_stable() {
    assert_eq!(FitErrorReason::NoMatchingNodes.as_str(), "NoMatchingNodes");
    assert_eq!(FitErrorReason::TooFewNodes.as_str(), "TooFewNodes");
}
