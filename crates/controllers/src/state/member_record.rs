//! The record of one registered member, and the handle to its controllers.

use std::{collections::BTreeMap, sync::Arc};

use landfall_multicluster::{Cluster, ControllerMap, ObjectKey, RegisteredMember, WorkQueue};
use landfall_planner::observed::WireObject;
use landfall_scheduler::NodeName;
use tokio::sync::Notify;

use crate::health::SyncState;

/// A watch or list that must be synced for its member to be ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatchId {
    Nodes,
    Pods,
    Namespaces,
    /// The initial search for objects that earlier processes created.
    Discovery,
    /// The owned objects of the built-in kind with this plural name, from their first list until
    /// their watch is stopped.
    Kind(&'static str),
}

/// The registration, controllers and watch states of one member.
pub struct MemberRecord {
    /// The member as its Secret registers it, with the state of its connection.
    pub registration: Arc<RegisteredMember>,
    /// `None` until the member has connected and its identity is known.
    pub handle: Option<Arc<MemberHandle>>,
    pub(super) sync_states: BTreeMap<WatchId, SyncState>,
}

impl MemberRecord {
    pub(super) fn new(registration: Arc<RegisteredMember>) -> Self {
        let required_watches = [
            WatchId::Nodes,
            WatchId::Pods,
            WatchId::Namespaces,
            WatchId::Discovery,
        ];
        Self {
            registration,
            handle: None,
            sync_states: required_watches.map(|id| (id, SyncState::Listing)).into(),
        }
    }
}

/// The queues and watches through which other controllers reach those of one member.
pub struct MemberHandle {
    pub cluster: Cluster,
    /// SelectiveDeployments whose assignment must be reconciled, with one lane for each tenant.
    pub assignment_queue: WorkQueue<ObjectKey>,
    /// Nodes whose selection labels must be reconciled.
    pub node_queue: WorkQueue<NodeName>,
    /// One watch for each kind of which the member has or needs owned objects.
    pub owned_watches: ControllerMap<WireObject>,
    garbage_collection: Notify,
}

impl MemberHandle {
    /// Creates the handle with empty queues.
    pub fn new(cluster: Cluster, owned_watches: ControllerMap<WireObject>) -> Self {
        Self {
            cluster,
            assignment_queue: super::build_tenant_queue(),
            node_queue: WorkQueue::new(),
            owned_watches,
            garbage_collection: Notify::new(),
        }
    }

    /// Requests the removal of unused node labels and watches. Requests are coalesced.
    pub fn request_garbage_collection(&self) {
        self.garbage_collection.notify_one();
    }

    /// Waits for the next [`Self::request_garbage_collection`].
    pub async fn wait_for_garbage_collection_request(&self) {
        self.garbage_collection.notified().await;
    }
}
