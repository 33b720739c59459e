//! The state of one SelectiveDeployment in one member: its assignment and its last status.

use std::sync::Arc;

use landfall_api::deployment::SelectiveDeploymentStatus;

use crate::{
    ProblemReason,
    assignment::{Assignment, DesiredState, MemberStatus},
    diff::ReconcileHistory,
};

/// An assignment, with what the member's reconciler has recorded about it.
#[derive(Debug)]
pub struct AssignmentState {
    /// What the last plan assigned to the member.
    pub assignment: Assignment,
    /// The last reported status, which may belong to an earlier assignment.
    pub status: Option<MemberStatus>,
    /// Write backoff and Job history, kept between reconciles.
    pub history: ReconcileHistory,
    /// The time of the first write for the desired state. Cleared once that state is applied.
    pub(super) apply_started_at: Option<jiff::Timestamp>,
    /// Whether the assignment was planned after the member's last health change. Only then may it
    /// be executed.
    is_current: bool,
    /// Whether `status` was recorded after `assignment` last changed.
    has_reported: bool,
}

impl AssignmentState {
    /// Creates the state for `member`, restoring its history from the stored `status`.
    pub(super) fn new(
        assignment: Assignment,
        member: &str,
        status: Option<&SelectiveDeploymentStatus>,
    ) -> Self {
        let created_jobs = status.and_then(|status| status.created_jobs.get(member));
        let mut placements = status.into_iter().flat_map(|status| &status.placements);
        let history = ReconcileHistory {
            job_history: created_jobs.into_iter().flatten().map(Into::into).collect(),
            expects_conflict: placements.any(|placement| {
                placement.reason.is_some()
                    && placement.cluster == member
                    && ProblemReason::from_placement(placement) == Some(ProblemReason::Conflict)
            }),
            ..ReconcileHistory::default()
        };
        Self {
            assignment,
            status: None,
            history,
            apply_started_at: None,
            is_current: true,
            has_reported: false,
        }
    }

    /// Replaces the assignment and marks it current. Returns whether it must be reconciled.
    pub(super) fn set_assignment(&mut self, assignment: Assignment) -> bool {
        let has_changed = self.assignment != assignment;
        if has_changed {
            if self.assignment.desired_state() != assignment.desired_state() {
                self.history.write_backoff = Default::default();
                self.history.was_applied = false;
            }
            // The member may start applying another revision immediately, so a later rollback must
            // not find the old status still `updated`.
            if let Some((desired, status)) = assignment.desired_state().zip(self.status.as_mut()) {
                status.updated &= status
                    .desired
                    .as_ref()
                    .is_none_or(|reported| reported.has_same_content(desired));
            }
            self.assignment = assignment;
            self.has_reported = false;
        }
        !std::mem::replace(&mut self.is_current, true) || has_changed
    }

    /// Suspends execution until the assignment is planned again.
    pub(super) fn invalidate(&mut self) {
        self.is_current = false;
    }

    /// Whether the assignment was planned after the member's last health change.
    pub fn is_current(&self) -> bool {
        self.is_current
    }

    /// Records `status` for the current assignment. Returns whether the planner must see it.
    pub(super) fn record_status(&mut self, status: MemberStatus) -> bool {
        self.history.was_applied |= status.applied;
        self.history.expects_conflict &= !status.applied;
        let is_changed = !std::mem::replace(&mut self.has_reported, true)
            || self.status.as_ref() != Some(&status);
        self.status = Some(status);
        is_changed
    }

    /// Returns the last status if it was reported for `assignment`.
    pub fn get_status_for(&self, assignment: &Assignment) -> Option<&MemberStatus> {
        let is_current = match assignment.desired_state() {
            Some(desired) => self.status.as_ref()?.desired.as_ref() == Some(desired),
            None => self.has_reported && self.assignment == *assignment,
        };
        self.status.as_ref().filter(|_| is_current)
    }

    /// The desired state, if the assignment is [`Assignment::Run`].
    pub fn desired_state(&self) -> Option<&Arc<DesiredState>> {
        self.assignment.desired_state()
    }
}

#[cfg(test)]
mod tests {
    use landfall_primitives::ObjectKey;

    use super::*;
    use crate::{CompiledSpec, Revision, spec::Owner};

    fn build_assignment(digest: &str, node_count: u32) -> Assignment {
        let spec = Arc::new(CompiledSpec::from_test_json(serde_json::json!({})).unwrap());
        let key = ObjectKey::new("shop", "web");
        let desired = DesiredState {
            owner: Arc::new(Owner {
                key,
                uid: "1".into(),
                generation: 1,
                creation_timestamp: jiff::Timestamp::UNIX_EPOCH,
                fleet_id: "default".into(),
            }),
            revision: Arc::new(Revision {
                digest: digest.into(),
                ..Revision::new(1, spec, Default::default())
            }),
            member: Default::default(),
            member_values: None,
            cluster_identity: Default::default(),
            node_label: None,
            node_count,
            replica_shares: Default::default(),
            grant: Default::default(),
            adopt: false,
            is_selector_only: false,
        };
        Assignment::Run {
            desired: Arc::new(desired),
            scale_down: Default::default(),
        }
    }

    #[test]
    fn status_from_before_another_revision_does_not_count_as_updated() {
        let mut state = AssignmentState::new(build_assignment("good", 1), "paris", None);
        let updated_status = MemberStatus {
            desired: state.desired_state().cloned(),
            updated: true,
            ..MemberStatus::default()
        };
        let is_updated = |state: &AssignmentState| state.status.as_ref().unwrap().updated;
        state.record_status(updated_status.clone());
        state.set_assignment(build_assignment("good", 2));
        assert!(is_updated(&state), "a new node must not restart a soak");
        state.set_assignment(build_assignment("bad", 1));
        state.set_assignment(build_assignment("good", 1));
        assert!(!is_updated(&state));
        assert!(state.record_status(updated_status) && is_updated(&state));
    }
}
