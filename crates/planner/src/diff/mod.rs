//! Compares one member's observed objects with its assignment, and returns the writes to make and
//! the status to report.

mod builder;
mod claims;
mod dropped_objects;
mod enforce_selection;
mod eviction;
mod jobs;
mod managed_fields;
mod node_selector;
mod objects;
mod operation;
mod ownership;
mod peers;
mod prune;
mod restarts;
mod shared_dependencies;
mod workload_pods;
mod write_backoff;

pub use builder::{MemberDiff, compute_diff};
pub use claims::build_object_claims;
use jiff::Timestamp;
pub use jobs::JobHistory;
use landfall_primitives::ObjectKey;
use landfall_scheduler::{FleetIndex, MemberName};
pub use node_selector::release_workload;
pub use operation::{ControllerPatch, WriteEffect, WriteOperation};
pub use peers::{PeerDeployment, Peers, StagePosition};
pub use prune::{plan_owner_removal, prune_owned_objects};
pub use write_backoff::{RetryPolicy, WriteBackoff};

use crate::observed::NamespaceCache;

/// The input of a diff for one SelectiveDeployment in one member.
pub struct DiffContext<'a> {
    pub owner: &'a ObjectKey,
    pub member: &'a MemberName,
    pub namespace_cache: &'a NamespaceCache,
    pub fleet: &'a FleetIndex,
    /// Returns the creation time of the SelectiveDeployment with a name in the owner's namespace,
    /// or `None` if the hub has no such deployment.
    pub get_creation_timestamp: &'a dyn Fn(&str) -> Option<Timestamp>,
    pub peers: &'a Peers<'a>,
    pub history: &'a ReconcileHistory,
    pub now: Timestamp,
}

/// The state that a member's reconciler keeps for one SelectiveDeployment between reconciles.
#[derive(Clone, Debug, Default)]
pub struct ReconcileHistory {
    pub write_backoff: WriteBackoff,
    pub job_history: JobHistory,
    /// Whether the current desired state was fully applied once. A missing object is then drift.
    pub was_applied: bool,
    /// Whether a conflict was reported before the hub restarted. A missing object is then watched
    /// by name before it is created.
    pub expects_conflict: bool,
}
