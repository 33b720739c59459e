//! The stored status, parsed into the typed state that decisions read.
//!
//! No decision compares a reason string or depends on the order of `status.placements`.

use std::collections::HashMap;

use jiff::Timestamp;
use landfall_api::{
    OpaqueJson,
    deployment::{PlacementState, PlacementStatus, RemovalStatus, SelectiveDeploymentStatus},
};

use crate::{ProblemReason, manifest::ObjectId};

/// What the previous plan recorded. Every field has its default if there is no stored status.
#[derive(Default)]
pub(crate) struct PreviousStatus<'a> {
    /// The generation that was planned, or `None` if there is no stored status.
    pub observed_generation: Option<i64>,
    /// Whether placements were dropped to fit the size limit, so a missing entry proves nothing.
    pub is_truncated: bool,
    /// The digest of the selection's node preference.
    pub preference: Option<&'a str>,
    pub rollout: Option<PreviousRollout<'a>>,
    pub removals: Option<&'a RemovalStatus>,
    placements: HashMap<&'a str, &'a PlacementStatus>,
}

/// The rollout that the previous plan recorded.
#[derive(Clone, Copy)]
pub(crate) struct PreviousRollout<'a> {
    pub target_digest: &'a str,
    /// The digest of the last revision whose rollout completed.
    pub completed_digest: Option<&'a str>,
    /// When the last rollout completed.
    pub completed_at: Option<Timestamp>,
    /// Whether the rollout applies a change of members' values to a completed revision.
    pub is_values_rollout: bool,

    /// The value of the resume annotation that was last handled.
    pub resume_token: Option<&'a str>,
    /// The serialized `RolloutState`, which is valid only for `target_digest`.
    pub serialized_state: Option<&'a OpaqueJson>,
}

/// One member's entry in the stored status.
#[derive(Clone, Copy)]
pub(crate) struct PreviousEntry<'a> {
    stored: &'a PlacementStatus,
    problem_reason: Option<ProblemReason>,
}

impl<'a> PreviousStatus<'a> {
    /// Parses `status`.
    pub fn parse(status: Option<&'a SelectiveDeploymentStatus>) -> Self {
        let Some(status) = status else {
            return Self::default();
        };
        Self {
            observed_generation: Some(status.observed_generation),
            is_truncated: status.truncated,
            preference: status.preference.as_deref(),
            removals: status.removals.as_deref(),
            rollout: status.rollout.as_ref().map(|rollout| PreviousRollout {
                target_digest: &rollout.digest,
                completed_digest: rollout.completed.as_deref(),
                completed_at: rollout.completed_at,
                is_values_rollout: rollout.is_values_rollout(),
                resume_token: rollout.resumed.as_deref(),
                serialized_state: rollout.clocks.as_ref(),
            }),
            placements: status
                .placements
                .iter()
                .map(|placement| (placement.cluster.as_str(), placement))
                .collect(),
        }
    }

    /// Returns the entry of the member `member_name`.
    pub fn find_entry(&self, member_name: &str) -> Option<PreviousEntry<'a>> {
        let stored = *self.placements.get(member_name)?;
        Some(PreviousEntry {
            stored,
            problem_reason: ProblemReason::from_placement(stored),
        })
    }

    /// Lists every entry, in no particular order.
    pub fn list_entries(&self) -> impl Iterator<Item = PreviousEntry<'a>> {
        self.placements
            .keys()
            .filter_map(|name| self.find_entry(name))
    }

    /// Returns whether the previous plan blocked a removal.
    pub fn has_blocked_removals(&self) -> bool {
        self.removals
            .is_some_and(|removals| !removals.blocked.is_empty())
    }

    /// Returns whether the status exists and has an entry for every placement.
    pub fn lists_all_placements(&self) -> bool {
        self.observed_generation.is_some() && !self.is_truncated
    }
}

impl<'a> PreviousEntry<'a> {
    /// The entry as stored, for the status builder to copy fields from. Decisions do not use it.
    pub fn as_stored(self) -> &'a PlacementStatus {
        self.stored
    }

    /// The member's name.
    pub fn member_name(self) -> &'a str {
        &self.stored.cluster
    }

    /// Whether the member was deselected and its objects were pending removal.
    pub fn is_leaving(self) -> bool {
        self.stored.state == PlacementState::Leaving
    }

    /// Whether the member had objects that the hub had no record of.
    pub fn is_hub_behind(self) -> bool {
        self.problem_reason == Some(ProblemReason::HubBehind)
    }

    /// Whether every desired pod, and at least one pod, was ready.
    pub fn has_all_pods_ready(self) -> bool {
        self.stored.ready_pods >= self.stored.desired_pods.max(1)
    }

    /// The number of the revision that the member ran.
    pub fn revision_number(self) -> Option<u32> {
        self.stored.revision
    }

    /// The number of selected nodes.
    pub fn node_count(self) -> u32 {
        self.stored.node_count
    }

    /// The nodes that counted selectors selected.
    pub fn counted_nodes(self) -> &'a [String] {
        &self.stored.nodes
    }

    /// Returns the member's share of the replicas of workload `id` under `replicas: Total`.
    pub fn get_replica_share(self, id: &ObjectId) -> Option<u32> {
        self.stored.shares.get(&id.to_string()).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hub_behind_entry_is_found_at_any_index() {
        let build_placement = |cluster: &str, reason: Option<&str>| PlacementStatus {
            cluster: cluster.into(),
            reason: reason.map(Into::into),
            ..PlacementStatus::default()
        };
        let status = SelectiveDeploymentStatus {
            placements: vec![
                build_placement("a", None),
                build_placement("b", Some("ReasonFromNewerVersion")),
                build_placement("c", Some("HubBehind")),
            ],
            ..SelectiveDeploymentStatus::default()
        };
        let previous = PreviousStatus::parse(Some(&status));
        let is_hub_behind = |name| previous.find_entry(name).map(PreviousEntry::is_hub_behind);
        assert_eq!(
            ["a", "b", "c", "d"].map(is_hub_behind),
            [Some(false), Some(false), Some(true), None]
        );
    }

    #[test]
    fn missing_or_truncated_status_does_not_list_all_placements() {
        let complete = SelectiveDeploymentStatus::default();
        let truncated = SelectiveDeploymentStatus {
            truncated: true,
            ..SelectiveDeploymentStatus::default()
        };
        assert!(PreviousStatus::parse(Some(&complete)).lists_all_placements());
        assert!(!PreviousStatus::parse(Some(&truncated)).lists_all_placements());
        assert!(!PreviousStatus::parse(None).lists_all_placements());
    }
}
