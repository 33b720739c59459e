//! The rollout state machine: computes the next step from what each member runs and the state that
//! the status stores.
//!
//! Call [`compute_rollout_step`] whenever a member changes and at [`RolloutStep::requeue_at`], and
//! store [`RolloutStep::state`] for the next call. A new target revision starts with the default
//! [`RolloutState`].

mod state;
mod step;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use landfall_scheduler::{MemberHealth, MemberName};
use strum::IntoStaticStr;

pub use self::{state::RolloutState, step::compute_rollout_step};

/// The parameters of a rollout, from `spec.rollout`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RolloutPolicy {
    /// The soak duration of each declared stage. The members that are in no stage form a final
    /// stage without a soak.
    pub soak_durations: Vec<Duration>,
    pub max_concurrent: ConcurrencyLimit,
    /// The number of failed members that the rollout tolerates.
    pub max_failures: u32,
    /// The time within which an admitted member must become updated and available.
    pub deadline: Duration,
    pub on_failure: FailureAction,
}

/// The number of members that may update concurrently. The effective limit is at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConcurrencyLimit {
    Count(u32),
    /// A percentage of all scheduled members, rounded down.
    Percent(u32),
}

/// What the rollout does when more than `max_failures` members have failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureAction {
    Pause,
    Rollback,
}

/// The state of one scheduled member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RolloutMember {
    pub name: MemberName,
    /// An index into [`RolloutPolicy::soak_durations`], or its length for the final stage.
    pub stage: usize,
    /// An unsynced member may be in the middle of an update, so no other member starts one.
    pub health: MemberHealth,
    /// Whether the member must not change revision, and can neither fail nor verify the target.
    pub held: bool,
    pub running_revision: RunningRevision,
    pub progress: UpdateProgress,
    /// Whether the member has an available pod, which an update could disrupt.
    pub available: bool,
    /// Whether the member is unhealthy on a change whose rollout never completed. It takes a slot
    /// before any healthy member does, so that consecutive bad revisions do not spread.
    pub is_broken: bool,
}

/// Which revision a member runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunningRevision {
    Nothing,
    Older,
    /// At least one object has the target revision.
    Target,
}

/// A member's progress with the revision that it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpdateProgress {
    /// Some replicas are not updated and available.
    InProgress,
    /// All replicas are updated and available, and each workload has observed its generation.
    Done,
    /// The member rejected the *target* revision.
    ApplyFailed,
}

/// The user's command for the rollout of the target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RolloutCommand {
    #[default]
    Proceed,
    Pause,
    /// Roll back. Without a completed revision to roll back to, this pauses the rollout.
    Undo,
}

/// The input of [`compute_rollout_step`].
#[derive(Clone, Copy, Debug)]
pub struct RolloutInput<'a> {
    pub policy: &'a RolloutPolicy,
    pub members: &'a [RolloutMember],
    /// The state that the previous step returned.
    pub state: &'a RolloutState,
    pub command: RolloutCommand,
    /// Whether a completed revision other than the target exists.
    pub can_roll_back: bool,
    pub now: Timestamp,
}

/// The result of [`compute_rollout_step`]. Each member is in exactly one of `target_members`,
/// `rollback_members` and `waiting_members`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RolloutStep {
    pub phase: RolloutPhase,
    /// The members that should run the target now, including those that already do.
    pub target_members: BTreeSet<MemberName>,
    /// The members that should run the last completed revision: those that are rolled back, and new
    /// members that may not run the target yet.
    pub rollback_members: BTreeSet<MemberName>,
    /// The members that keep their current revision, with the reason.
    pub waiting_members: BTreeMap<MemberName, WaitReason>,
    pub failed_members: BTreeMap<MemberName, RolloutFailure>,
    /// The number of members that were updated and available throughout their soak.
    pub updated_count: usize,
    /// The first stage that is not finished, if any.
    pub stage: Option<usize>,
    /// The state to store for the next step.
    pub state: RolloutState,
    /// When the next soak or deadline expires.
    pub requeue_at: Option<Timestamp>,
}

/// The value of `status.rollout.phase`. The strings are part of the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
pub enum RolloutPhase {
    /// At least one member is updating or waiting to update.
    #[strum(serialize = "Progressing")]
    Progressing,
    /// Every updating member is healthy, and is waiting for its soak to end.
    #[strum(serialize = "Soaking")]
    Soaking,
    /// The user paused the rollout, or too many members failed.
    #[strum(serialize = "Paused")]
    Paused,
    /// [`RolloutStep::stage`] has no member that could verify the target.
    #[strum(serialize = "StageUnverified")]
    StageUnverified,
    /// Members are returning to the last completed revision.
    #[strum(serialize = "RollingBack")]
    RollingBack,
    /// Every reachable member has returned to the last completed revision.
    #[strum(serialize = "RolledBack")]
    RolledBack,
    /// Every updatable member is updated. Unreachable and held members update later, under the
    /// concurrency limit.
    #[strum(serialize = "Complete")]
    Complete,
}

impl RolloutPhase {
    /// Whether members are being or have been returned to the last completed revision.
    pub fn is_rollback(self) -> bool {
        matches!(self, Self::RollingBack | Self::RolledBack)
    }

    /// The wire string.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// Why a member keeps its current revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitReason {
    Held,
    /// The member is unreachable or unsynced.
    Unreachable,
    Paused,
    RolledBack,
    /// The earlier stage with this index is not finished.
    Stage(usize),
    /// `maxConcurrent` members are updating, or may be.
    ConcurrencyLimit,
}

/// Why a member's update failed. The variant names are stored in the status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum RolloutFailure {
    ApplyFailed,
    DeadlineExceeded,
}
