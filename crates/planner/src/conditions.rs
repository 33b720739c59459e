//! The condition types and the reasons in a SelectiveDeployment's status, except the reasons of
//! errors, which are [`crate::ProblemReason`]s. Every string here is part of the API.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use landfall_api::deployment::PlacementStatus;
use strum::{Display, EnumString, IntoStaticStr};

/// The `type` of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr)]
pub enum ConditionKind {
    /// The scheduler satisfied the whole request.
    #[strum(serialize = "Placed")]
    Placed,
    /// Enough members have a ready pod.
    #[strum(serialize = "Available")]
    Available,
    /// A rollout is in progress.
    #[strum(serialize = "Progressing")]
    Progressing,
    /// The spec, a member or the rollout has failed.
    #[strum(serialize = "Degraded")]
    Degraded,
    /// Placed and Available are true, and Progressing and Degraded are false.
    #[strum(serialize = "Ready")]
    Ready,
}

impl ConditionKind {
    /// Every type, in the order of `status.conditions`.
    pub const ALL: [Self; 5] = [
        Self::Placed,
        Self::Available,
        Self::Progressing,
        Self::Degraded,
        Self::Ready,
    ];

    /// Returns the condition of this type in `conditions`.
    pub fn find(self, conditions: &[Condition]) -> Option<&Condition> {
        let type_name: &str = self.into();
        conditions
            .iter()
            .find(|condition| condition.type_ == type_name)
    }

    /// Returns the condition of this type in `conditions`, if its status is `True`.
    pub fn find_true(self, conditions: &[Condition]) -> Option<&Condition> {
        self.find(conditions)
            .filter(|condition| condition.status == "True")
    }
}

/// The `reason` of a condition that does not come from a placement, the scheduler or the rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum ConditionReason {
    /// Placed is true.
    #[strum(serialize = "Placed")]
    Placed,
    /// Placed is true, and the failover circuit breaker is open.
    #[strum(serialize = "FailoverBraked")]
    FailoverBraked,
    /// Placed is false: `managementState` is `Removed`.
    #[strum(serialize = "Removed")]
    Removed,
    /// Placed is false: the SelectiveDeployment is being deleted.
    #[strum(serialize = "Deleting")]
    Deleting,
    /// Available is true.
    #[strum(serialize = "Available")]
    Available,
    /// Available is false: there is no placement.
    #[strum(serialize = "NothingPlaced")]
    NothingPlaced,
    /// Available is false, and the unavailable placement has no reason.
    #[strum(serialize = "Unavailable")]
    Unavailable,
    /// Progressing is false: no rollout has ever started.
    #[strum(serialize = "Idle")]
    Idle,
    /// Degraded is false.
    #[strum(serialize = "AsExpected")]
    AsExpected,
    /// Ready is true.
    #[strum(serialize = "Ready")]
    Ready,
}

/// The `reason` of a placement, or of a member in a preview, that has no error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
pub enum PlacementReason {
    /// The member has not reported on its first assignment.
    #[strum(serialize = "Applying")]
    Applying,
    /// No node of the member matches the selection.
    #[strum(serialize = "NoMatchingNodes")]
    NoMatchingNodes,
    /// Fewer pods are ready than desired.
    #[strum(serialize = "PodsNotReady")]
    PodsNotReady,
    /// Enough pods are ready, but some have an earlier template.
    #[strum(serialize = "Updating")]
    Updating,
    /// The pods are ready, but some selected nodes cannot run pods.
    #[strum(serialize = "NodesUnavailable")]
    NodesUnavailable,
    /// The pods are ready, but an entry of `spec.dependencies` does not exist.
    #[strum(serialize = "DependencyMissing")]
    DependencyMissing,
    /// The member's Secret has the hold annotation.
    #[strum(serialize = "Held")]
    Held,
    /// The rollout is paused.
    #[strum(serialize = "Paused")]
    Paused,
    /// An earlier stage of the rollout has not finished.
    #[strum(serialize = "EarlierStage")]
    EarlierStage,
    /// `maxConcurrent` members are already updating.
    #[strum(serialize = "Throttled")]
    Throttled,
    /// A dependency keeps its old version until another SelectiveDeployment's rollout arrives.
    #[strum(serialize = "SharedDependency")]
    SharedDependency,
    /// The target revision was rolled back.
    #[strum(serialize = "RolledBack")]
    RolledBack,
    /// `managementState` is `Unmanaged`.
    #[strum(serialize = "Unmanaged")]
    Unmanaged,
    /// The member is drained, but has `existing` workloads.
    #[strum(serialize = "Draining")]
    Draining,
    /// The member is deselected, and its replacement is not ready.
    #[strum(serialize = "AwaitingReplacement")]
    AwaitingReplacement,
    /// The member is deselected, and its removal waits for the rollout to complete.
    #[strum(serialize = "AwaitingRollout")]
    AwaitingRollout,
    /// The member has not confirmed the removal of its objects.
    #[strum(serialize = "Removing")]
    Removing,
    /// The member is deselected and unreachable.
    #[strum(serialize = "Unreachable")]
    Unreachable,
    /// In a preview: the member's initial sync has not finished.
    #[strum(serialize = "Unsynced")]
    Unsynced,
    /// In a preview: the member's `existing` workloads are not watched yet.
    #[strum(serialize = "NotLookedUp")]
    NotLookedUp,
}

impl PlacementReason {
    /// Parses the reason of a stored placement. Returns `None` if it is not one of these reasons.
    pub fn from_placement(placement: &PlacementStatus) -> Option<Self> {
        placement.reason.as_deref()?.parse().ok()
    }
}
