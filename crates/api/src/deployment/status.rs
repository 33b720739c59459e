//! The status of a SelectiveDeployment, which also persists state across restarts.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AnyObject, OpaqueJson, wire_string::impl_display_via_serde};

/// The observed state of a SelectiveDeployment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SelectiveDeploymentStatus {
    /// The generation that this status describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// The Placed, Available, Progressing, Degraded and Ready conditions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The number of the latest revision. It increases with each change to the deployed objects,
    /// including dependencies.
    #[serde(default)]
    pub revision: u32,
    /// The number of members with a placement.
    #[serde(default)]
    pub clusters: u32,
    /// The number of members whose placement is Ready.
    #[serde(default)]
    pub ready_clusters: u32,
    /// The number of selected nodes in all members.
    #[serde(default)]
    pub node_count: u32,
    /// The number of ready pods in reachable members.
    #[serde(default)]
    pub ready_pods: u32,
    /// The desired number of pods in all members.
    #[serde(default)]
    pub desired_pods: u32,
    /// The progress of the latest revision's rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutStatus>,
    /// The pending and recent removals from members that are no longer selected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removals: Option<Box<RemovalStatus>>,
    /// The digest of the ranking inputs (`near` centres and `spreadBy`) with which the nodes were
    /// selected. A change to those inputs selects the nodes again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preference: Option<String>,
    /// Digests of revisions that members run but that are unknown to this hub, because it was
    /// restored from a backup.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ahead_revisions: Vec<String>,
    /// For each member, the digests of the Jobs that were already created in it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[serde(rename = "jobsMade")]
    pub created_jobs: BTreeMap<String, Vec<String>>,
    /// One entry for each member, most severe state first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub placements: Vec<PlacementStatus>,
    /// Whether `placements` was truncated to limit the size of the status. The HTTP API returns
    /// all entries.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

/// The progress of a rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The digest of the latest revision.
    pub digest: String,
    /// Progressing, Soaking, Paused, StageUnverified, RollingBack, RolledBack or Complete.
    pub phase: String,
    /// The number of members that are updated to the latest revision and available.
    #[serde(default)]
    pub updated_clusters: u32,
    /// The digest of the last completed revision, which is the target of a rollback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed: Option<String>,
    /// When the last rollout completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed_at: Option<Timestamp>,
    /// The last value of `spec.clusters` whose rollout completed, which an undo restores.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<AnyObject>")]
    pub completed_clusters: Option<OpaqueJson>,
    /// The digest of `spec.clusters`, while it differs from `completedClusters`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clusters_digest: Option<String>,
    /// The number of members that the rollout changes, if the change affects only some members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affected_clusters: Option<u32>,
    /// The last value of the `landfall.dev/resume` annotation that was processed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed: Option<String>,
    /// The progress deadline and soak timers, persisted so that a restart neither skips nor
    /// repeats them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<AnyObject>")]
    pub clocks: Option<OpaqueJson>,
}

impl RolloutStatus {
    /// Returns whether the rollout applies a change of members' values to a revision that has
    /// completed.
    pub fn is_values_rollout(&self) -> bool {
        self.affected_clusters.is_some() && self.completed.as_ref() == Some(&self.digest)
    }

    /// Returns the value with which the pause and undo annotations name this rollout and no later
    /// one.
    pub fn to_control_token(&self) -> String {
        format_control_token(
            &self.digest,
            self.completed_at.filter(|_| self.is_values_rollout()),
        )
    }

    /// Returns the value of the undo annotation that also names an edit of `spec.clusters`.
    pub fn to_undo_token(&self) -> String {
        let token = self.to_control_token();
        match &self.clusters_digest {
            Some(digest) => format!("{token}+{digest}"),
            None => token,
        }
    }
}

/// Splits the undo annotation into the control token and the digest of `spec.clusters`.
pub fn split_undo_token(token: &str) -> (&str, Option<&str>) {
    token
        .split_once('+')
        .map_or((token, None), |(token, digest)| (token, Some(digest)))
}

/// Formats the name of a rollout of the revision `digest`. A revision is rolled out again for each
/// change of members' values, which `completed_at` distinguishes.
pub fn format_control_token(digest: &str, completed_at: Option<Timestamp>) -> String {
    completed_at.map_or_else(|| digest.to_owned(), |time| format!("{digest}@{time}"))
}

/// The state of the removal limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RemovalStatus {
    /// The members whose removal is over the limit. They keep running their revision.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub blocked: BTreeSet<String>,
    /// The value that the `landfall.dev/approve-removals` annotation must have to admit the
    /// removals in `blocked`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_token: Option<String>,
    /// The members whose removal is within the limit, and waits for the rollout or for
    /// replacements.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub waiting: BTreeSet<String>,
    /// The earliest time at which the removals in `blocked` or `waiting` can be admitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admissible_at: Option<Timestamp>,
    /// The members that the same change added. Each offsets one removal once it is available.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub replacements: BTreeSet<String>,
    /// The members whose removal was admitted and has not finished.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub admitted: BTreeSet<String>,
    /// The removals of the last 10 minutes that count against `maxRemovals`, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recent: Vec<RemovalBatch>,
}

impl RemovalStatus {
    /// Returns whether any removal is blocked or waiting.
    pub fn has_pending(&self) -> bool {
        !self.blocked.is_empty() || !self.waiting.is_empty()
    }

    /// Returns whether the removal from `member` is blocked or waiting.
    pub fn is_pending(&self, member: &str) -> bool {
        self.blocked.contains(member) || self.waiting.contains(member)
    }
}

/// Removals that were admitted together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RemovalBatch {
    /// When they were admitted.
    pub time: Timestamp,
    /// The number of members.
    pub count: u32,
}

/// The state of a SelectiveDeployment in one member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlacementStatus {
    /// The member's name.
    pub cluster: String,
    /// Degraded, Forbidden, Unknown, Pending, Waiting, Leaving, Unmanaged or Ready.
    pub state: PlacementState,
    /// A machine-readable reason why the placement is not fully ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The cause, and its remedy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The number of the revision that the member runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    /// The member's stage, numbered from 1, if the rollout has stages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<u32>,
    /// The number of selected nodes in the member.
    #[serde(default)]
    pub node_count: u32,
    /// The nodes that were selected by `count`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// With `replicas: Total`, the member's replica count for each workload, by `Kind/name`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shares: BTreeMap<String, u32>,
    /// The number of ready pods. For an unreachable member, the last observed number.
    #[serde(default)]
    pub ready_pods: u32,
    /// The desired number of pods in the member.
    #[serde(default)]
    pub desired_pods: u32,
    /// The time of the last response from the member, while it is unreachable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_contact: Option<Timestamp>,
}

/// The state of a placement. Variants are ordered from most to least severe.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub enum PlacementState {
    #[serde(rename = "Degraded")]
    Degraded,
    #[serde(rename = "Forbidden")]
    Forbidden,
    #[serde(rename = "Unknown")]
    Unknown,
    #[default]
    #[serde(rename = "Pending")]
    Pending,
    #[serde(rename = "Waiting")]
    Waiting,
    #[serde(rename = "Leaving")]
    Leaving,
    #[serde(rename = "Unmanaged")]
    Unmanaged,
    #[serde(rename = "Ready")]
    Ready,
}

impl PlacementState {
    /// Every state, from most to least severe.
    pub const ALL: [Self; 8] = [
        Self::Degraded,
        Self::Forbidden,
        Self::Unknown,
        Self::Pending,
        Self::Waiting,
        Self::Leaving,
        Self::Unmanaged,
        Self::Ready,
    ];
}

impl_display_via_serde!(PlacementState);
