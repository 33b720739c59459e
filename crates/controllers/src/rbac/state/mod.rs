//! The state of the RBAC controllers, and the keys that each event enqueues. Nothing here blocks.

mod bindings;
mod members;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use landfall_api::{FleetRole, FleetRoleBinding};
use landfall_multicluster::WorkQueue;
use landfall_rbac::{FleetId, ParsedBinding, PlacementPolicy};
use landfall_scheduler::MemberName;
use tokio::{sync::watch::Sender, time::Instant};

use super::{
    hub_store::HubStore, hub_tombstones::HubTombstones, member_state::MemberRbacState,
    revocations::RevocationIndex,
};

/// The maximum delay of a timer. Timers use the monotonic clock and expiries the wall clock, which
/// can jump.
const MAX_TIMER_DELAY: Duration = Duration::from_secs(30);

/// Returns how long to wait before checking again whether `deadline` has passed.
pub fn compute_timer_delay(deadline: Timestamp, now: Timestamp) -> Duration {
    Duration::try_from(deadline.duration_since(now))
        .unwrap_or_default()
        .min(MAX_TIMER_DELAY)
}

/// An input that must be listed from the hub before any RBAC decision is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RbacSync {
    Roles,
    Bindings,
    Members,
}

/// A key of the `rbac-background` controller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum BackgroundTask {
    PublishPolicy,
    /// Check whether the binding with this name has expired.
    CheckExpiry(String),
    ClassifyRoleDeletions,
    ClassifyBindingDeletions,
    SaveTombstones,
}

impl fmt::Display for BackgroundTask {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

/// The cached FleetRoles, FleetRoleBindings and member RBAC, with the hub's RBAC queues.
pub struct RbacState {
    pub fleet_id: FleetId,
    pub roles: HubStore<FleetRole>,
    pub bindings: HubStore<FleetRoleBinding>,
    /// Each binding that is active or that a user deleted, with its role resolved.
    pub resolved_bindings: BTreeMap<String, ParsedBinding>,
    /// The bindings of a deleted role whose status is written, and whose revocations are all
    /// confirmed or recorded.
    pub recorded_bindings: BTreeSet<String>,
    /// Since when the status of each binding has been waiting for a member's result.
    pub waiting_since: HashMap<String, Instant>,
    pub revocations: RevocationIndex,
    pub hub_tombstones: HubTombstones,
    pub members: BTreeMap<String, MemberRbacState>,
    /// For each member, the UID of the Secret under which the statuses found at startup were
    /// written.
    pub initial_secret_uids: HashMap<String, String>,
    /// Whether the hub lacks the `bind` and `escalate` policies, although they are required.
    pub is_admission_policy_missing: bool,
    is_leader: bool,
    /// The name of the member that has each cluster identity.
    names_by_identity: HashMap<String, String>,
    pending_syncs: BTreeSet<RbacSync>,
    pub role_queue: WorkQueue<String>,
    pub binding_queue: WorkQueue<String>,
    pub background_queue: WorkQueue<BackgroundTask>,
    /// The queue of the MemberCluster controller, which writes the pending revocations.
    pub member_cluster_queue: WorkQueue<MemberName>,
    pub placement_policy: Sender<Option<Arc<PlacementPolicy>>>,
    /// Signals that the list of grants may have changed.
    pub changes: Sender<()>,
    /// Set once the hub has had a binding or a pending revocation. Until then, most members need
    /// no RBAC watches.
    pub in_use: Sender<bool>,
}

impl RbacState {
    /// Creates the state of a standby that waits for every [`RbacSync`].
    pub fn new(fleet_id: FleetId, member_cluster_queue: WorkQueue<MemberName>) -> Self {
        Self {
            fleet_id,
            roles: HubStore::default(),
            bindings: HubStore::default(),
            resolved_bindings: BTreeMap::new(),
            recorded_bindings: BTreeSet::new(),
            waiting_since: HashMap::new(),
            revocations: RevocationIndex::default(),
            hub_tombstones: HubTombstones::default(),
            members: BTreeMap::new(),
            initial_secret_uids: HashMap::new(),
            is_admission_policy_missing: false,
            is_leader: false,
            names_by_identity: HashMap::new(),
            pending_syncs: [RbacSync::Roles, RbacSync::Bindings, RbacSync::Members].into(),
            role_queue: WorkQueue::new(),
            binding_queue: WorkQueue::new(),
            background_queue: WorkQueue::new(),
            member_cluster_queue,
            placement_policy: Sender::new(None),
            changes: Sender::new(()),
            in_use: Sender::new(false),
        }
    }

    /// Whether every [`RbacSync`] is complete.
    pub fn is_synced(&self) -> bool {
        self.pending_syncs.is_empty()
    }

    /// Whether this process is the leader and is synced.
    pub fn may_write(&self) -> bool {
        self.is_leader && self.is_synced()
    }

    /// Records that `input` is listed. The last input enqueues everything.
    pub fn mark_synced(&mut self, input: RbacSync) {
        if self.pending_syncs.remove(&input) && self.is_synced() {
            self.background_queue.add(BackgroundTask::PublishPolicy);
            self.resync_all();
        }
    }

    /// Sets the role of this process. A new leader enqueues everything.
    pub fn set_leader(&mut self, is_leader: bool) {
        self.is_leader = is_leader;
        if is_leader {
            self.resync_all();
        }
    }

    fn mark_in_use(&self) {
        self.in_use
            .send_if_modified(|in_use| !std::mem::replace(in_use, true));
    }

    fn resync_all(&mut self) {
        self.background_queue.add(BackgroundTask::SaveTombstones);
        for member in self.members.values_mut() {
            member.enqueue_all_bindings(&self.resolved_bindings);
        }
        for name in self.roles.list_names() {
            self.role_queue.add(name.clone());
        }
        for name in self.bindings.list_names() {
            self.binding_queue.add(name.clone());
        }
        for name in self.revocations.list_affected_member_clusters() {
            self.member_cluster_queue.add(name.as_str().into());
        }
        self.changes.send_replace(());
    }
}
