//! The context that the tasks of one member share.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use landfall_multicluster::{Cluster, ObjectKey};
use landfall_planner::{
    cache::{FleetCache, ReconcileRequests},
    manifest::ObjectId,
};
use landfall_scheduler::MemberName;
use parking_lot::{Mutex, MutexGuard};
use smol_str::SmolStr;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    context::Context,
    render_budget::RenderReservation,
    state::{ControllerState, MemberHandle},
};

/// The context of one member's watches and reconcilers.
pub struct MemberController {
    pub context: Arc<Context>,
    pub name: MemberName,
    pub handle: Arc<MemberHandle>,
    /// The watches of single objects, by namespace and object. Lock the state first.
    pub named_watches: Mutex<HashMap<SmolStr, HashMap<ObjectId, NamedWatchTask>>>,
    /// Held while a namespace is created, so that a burst of assignments creates it once.
    pub namespace_lock: tokio::sync::Mutex<()>,
    /// The reservation that each assignment has requested from the render budget, and has not
    /// taken yet.
    pub render_requests: Mutex<HashMap<ObjectKey, oneshot::Receiver<RenderReservation>>>,
}

/// A running watch of one object. Dropping it stops the watch.
pub struct NamedWatchTask {
    /// The names of the SelectiveDeployments that requested the watch.
    pub owners: BTreeSet<SmolStr>,
    pub _task: AbortOnDropHandle<()>,
}

impl MemberController {
    /// Creates the context for the member `name`, without starting any task.
    pub fn new(context: Arc<Context>, name: MemberName, handle: MemberHandle) -> Self {
        Self {
            context,
            name,
            handle: Arc::new(handle),
            named_watches: Mutex::default(),
            render_requests: Mutex::default(),
            namespace_lock: tokio::sync::Mutex::default(),
        }
    }

    /// The client of the member's API server.
    pub fn cluster(&self) -> &Cluster {
        &self.handle.cluster
    }

    /// Locks the state. Returns `None` if the member has been removed or now has another cluster.
    pub fn lock_state(&self) -> Option<MutexGuard<'_, ControllerState>> {
        let state = self.context.state.lock();
        state
            .get_member_handle(&self.name)
            .is_some_and(|handle| Arc::ptr_eq(handle, &self.handle))
            .then_some(state)
    }

    /// Applies `mutation` to the cache and enqueues the keys that it returns, unless the member has
    /// been removed or replaced.
    pub fn update_cache(&self, mutation: impl FnOnce(&mut FleetCache) -> ReconcileRequests) {
        if let Some(mut state) = self.lock_state() {
            let requests = mutation(&mut state.cache);
            state.enqueue_requests(&self.name, requests);
        }
    }
}
