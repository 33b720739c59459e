//! The rollout state that the status stores, so that a restart neither skips a soak nor loses a
//! failure. The JSON is a stored format.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Not,
};

use jiff::Timestamp;
use landfall_scheduler::MemberName;
use serde::{Deserialize, Serialize};

use super::RolloutFailure;

/// The persistent state of the rollout of one revision. It shrinks to two flags once every member
/// is updated.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutState {
    /// The members that were admitted to the target and have not finished their soak.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[serde(rename = "changing")]
    pub(super) updating: BTreeMap<MemberName, MemberTimers>,
    /// Before the rollout completes: the members that have finished.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) updated: BTreeSet<MemberName>,
    /// After the rollout completes: the members that have not finished.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[serde(rename = "behind")]
    pub(super) outdated: BTreeSet<MemberName>,
    /// Whether the target replaces an earlier revision, so that stages and soaks apply.
    #[serde(skip_serializing_if = "Not::not")]
    #[serde(rename = "replacing")]
    pub(super) replaces_revision: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) complete: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) rolled_back: bool,
    /// Until the rollout completes: its members, if the change affects only some.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) affected: Option<BTreeSet<MemberName>>,
    /// No member starts to update before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) not_before: Option<Timestamp>,
}

/// The state of one updating member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct MemberTimers {
    /// The start of the progress deadline. It restarts after the member was unreachable, or after
    /// a resume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    /// The start of the soak.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthy_since: Option<Timestamp>,
    /// Whether the member had no available pod when it was admitted, so that it does not count
    /// against `maxConcurrent`. A member that the target makes unavailable still counts, because
    /// otherwise a faulty revision would free slots for its own rollout.
    #[serde(skip_serializing_if = "Not::not")]
    #[serde(rename = "slotless")]
    pub exempt_from_limit: bool,
    /// Kept until the member finishes its soak or the user resumes the rollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<RolloutFailure>,
}

impl RolloutState {
    /// Clears all failures, restarts the deadlines of the failed members, and allows a rolled-back
    /// target to be retried.
    pub fn resume(&mut self) {
        if std::mem::take(&mut self.rolled_back) {
            self.updating.clear();
        }
        for timers in self
            .updating
            .values_mut()
            .filter(|timers| timers.failure.is_some())
        {
            timers.failure = None;
            timers.started = None;
        }
    }

    /// Whether the rollout has ever completed, even if some members have not been updated yet.
    pub fn has_completed(&self) -> bool {
        self.complete
    }

    /// Returns whether `member` has finished its soak.
    pub(crate) fn is_member_updated(&self, member: &MemberName) -> bool {
        if self.complete {
            !self.outdated.contains(member)
        } else {
            self.updated.contains(member) || !self.is_affected(member)
        }
    }

    /// Returns whether the rollout has recorded a failure of `member`.
    pub(crate) fn has_member_failed(&self, member: &MemberName) -> bool {
        self.updating
            .get(member)
            .is_some_and(|timers| timers.failure.is_some())
    }

    /// Makes `members` pass the rollout again, from `not_before`. The progress of the other members
    /// is kept, and a completed rollout reopens for `members` alone.
    pub fn restart_members(&mut self, members: &[MemberName], not_before: Timestamp) {
        if members.is_empty() {
            return;
        }
        for member in members {
            self.updated.remove(member);
            self.updating.remove(member);
        }
        if std::mem::take(&mut self.complete) {
            self.outdated.clear();
            self.replaces_revision = true;
            self.affected = Some(self.updating.keys().cloned().collect());
        }
        if let Some(affected) = &mut self.affected {
            affected.extend(members.iter().cloned());
        }
        self.not_before = Some(not_before);
    }

    /// The state of a rollout that has reached every member.
    pub fn completed() -> Self {
        Self {
            replaces_revision: true,
            complete: true,
            ..Self::default()
        }
    }

    /// Returns whether `member` has been admitted and has not finished its soak.
    pub fn is_member_updating(&self, member: &MemberName) -> bool {
        self.updating.contains_key(member)
    }

    /// Returns whether the rollout has admitted `member`, which may have finished since.
    pub fn is_member_admitted(&self, member: &MemberName) -> bool {
        self.is_member_updated(member) || self.is_member_updating(member)
    }

    /// Returns whether the rollout has been rolled back and not resumed.
    pub fn is_rolled_back(&self) -> bool {
        self.rolled_back
    }

    /// The number of members that the rollout changes, if it changes only some.
    pub fn affected_count(&self) -> Option<usize> {
        self.affected.as_ref().map(BTreeSet::len)
    }

    pub(super) fn is_affected(&self, member: &MemberName) -> bool {
        self.affected
            .as_ref()
            .is_none_or(|affected| affected.contains(member))
    }
}
