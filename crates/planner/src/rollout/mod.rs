//! The rollout gate: decides which revision each member may run now, and which members may lose the
//! workload.
//!
//! [`policy`] and `removal_limit` are the state machines. `gate` and `removals` build their input
//! from the schedule and the members' reports.

mod changes;
mod clusters_edit;
mod gate;
pub mod policy;
mod removal_limit;
mod removals;

use std::time::Duration;

pub(crate) use clusters_edit::ClustersEdit;
pub(crate) use gate::{RolloutProgress, advance_rollout};
pub(crate) use removals::to_stored_status;

/// How long a change to a member's Secret or nodes waits for more such changes. A loop over many
/// members is then judged as one change.
const MEMBER_CHANGE_DEBOUNCE: Duration = Duration::from_secs(2);
