//! The controllers that keep members' RBAC in sync with FleetRoles and FleetRoleBindings.
//!
//! They have their own state, lock and queues, so no workload delays a revocation. Each member's
//! controller executes the diff that `landfall_rbac` computes, and the hub's controllers write
//! finalizers and status.

mod background_tasks;
mod hub_reconciler;
mod hub_store;
mod hub_tombstones;
mod member_handle;
mod member_reconciler;
mod member_state;
mod member_watches;
mod overdue;
mod report;
mod revocations;
mod state;

use std::{sync::Arc, time::Instant};

use hub_reconciler::HubRbacError;
use landfall_api::{FleetRole, FleetRoleBinding, member::MemberClusterStatus, report::AccessGrant};
use landfall_multicluster::{
    Cluster, Controller, LeaderElector, ListSource, RegisteredMember, ResourcePath, WatchEvent,
    WorkQueue,
};
use landfall_rbac::{FleetId, PlacementPolicy};
use landfall_scheduler::MemberName;
use member_handle::MemberRbacHandle;
use overdue::OverdueGauge;
use parking_lot::Mutex;
use prometheus::{PullingGauge, Registry};
pub use revocations::RevocationUpdate;
use state::{RbacState, RbacSync};
use tokio::sync::watch::Receiver;

type SharedRbacState = Arc<Mutex<RbacState>>;

const MAX_CONCURRENT_HUB_RECONCILES: usize = 16;

/// A handle to the RBAC controllers and their state.
pub struct RbacController {
    state: SharedRbacState,
}

impl RbacController {
    /// Creates the state and adds its gauge to `registry`. A MemberCluster whose pending
    /// revocations must change is added to `member_cluster_queue`.
    pub fn new(
        fleet_id: &str,
        member_cluster_queue: WorkQueue<MemberName>,
        registry: &Registry,
    ) -> prometheus::Result<Self> {
        let state = RbacState::new(FleetId(fleet_id.into()), member_cluster_queue);
        let gauge = Mutex::new(OverdueGauge::new(state.changes.subscribe(), Instant::now()));
        let state = Arc::new(Mutex::new(state));
        let get_overdue_count = {
            let state = state.clone();
            move || {
                gauge
                    .lock()
                    .get_count(Instant::now, || state.lock().count_overdue()) as f64
            }
        };
        let help = "Pairs of binding and member in which a revocation is not confirmed.";
        registry.register(Box::new(PullingGauge::new(
            "landfall_access_overdue",
            help,
            Box::new(get_overdue_count),
        )?))?;
        Ok(Self { state })
    }

    /// Starts the controllers in `hub`. A standby watches and reports, but never writes. Every
    /// existing MemberCluster must have been passed to [`Self::set_member_cluster_status`].
    pub fn start(&self, hub: &Cluster, elector: &LeaderElector) {
        self.start_role_controller(hub);
        self.start_binding_controller(hub);
        let namespace = &elector.lease().namespace;
        background_tasks::start_controller(&self.state, hub, namespace.clone());
        let state = self.state.clone();
        hub_tombstones::spawn_watch(hub, namespace, move |text| {
            state.lock().handle_stored_tombstones(text)
        });
        hub.spawn_task(
            "rbac-leadership",
            track_leadership(self.state.clone(), elector.subscribe()),
        );
    }

    /// Starts the RBAC watches and controller of the member that has `cluster`.
    pub fn start_member_controller(&self, cluster: &Cluster) {
        let handle = MemberRbacHandle {
            state: self.state.clone(),
            cluster: cluster.clone(),
        };
        if let Some(queue) = handle.with_member(|member| member.queue.clone()) {
            cluster.spawn_task("rbac-watches", member_watches::run_watches(handle.clone()));
            member_reconciler::start_controller(handle, queue);
        }
    }

    fn start_role_controller(&self, hub: &Cluster) {
        let state = self.state.clone();
        let client = hub.clone();
        let queue = state.lock().role_queue.clone();
        Controller::new("fleetrole", hub, queue)
            .with_concurrency(MAX_CONCURRENT_HUB_RECONCILES)
            .with_watch(
                ListSource::new(ResourcePath::of::<FleetRole>()),
                self.build_watch_handler(RbacSync::Roles, RbacState::handle_role_event),
            )
            .spawn_with_retry_after(HubRbacError::retry_after, move |name| {
                hub_reconciler::reconcile_role(state.clone(), client.clone(), name)
            });
    }

    fn start_binding_controller(&self, hub: &Cluster) {
        let state = self.state.clone();
        let client = hub.clone();
        let queue = state.lock().binding_queue.clone();
        Controller::new("fleetrolebinding", hub, queue)
            .with_concurrency(MAX_CONCURRENT_HUB_RECONCILES)
            .with_watch(
                ListSource::new(ResourcePath::of::<FleetRoleBinding>()),
                self.build_watch_handler(RbacSync::Bindings, RbacState::handle_binding_event),
            )
            .spawn_with_retry_after(HubRbacError::retry_after, move |name| {
                hub_reconciler::reconcile_binding(state.clone(), client.clone(), name)
            });
    }

    /// Builds a handler that passes each changed or deleted (`None`) object to `handle_object`.
    fn build_watch_handler<K>(
        &self,
        input: RbacSync,
        handle_object: fn(&mut RbacState, String, Option<K>),
    ) -> impl FnMut(WatchEvent<K>, &WorkQueue<String>) + use<K> {
        let state = self.state.clone();
        move |event, _| match event {
            WatchEvent::Upsert(key, object) => {
                handle_object(&mut state.lock(), key.name.into(), Some(object))
            }
            WatchEvent::Delete(key) => handle_object(&mut state.lock(), key.name.into(), None),
            WatchEvent::Synced => state.lock().mark_synced(input),
            WatchEvent::Malformed { .. } | WatchEvent::Failed(_) => {}
        }
    }

    /// Starts an empty cache for the member of `registration`, in place of any earlier one.
    pub fn insert_member(&self, registration: &Arc<RegisteredMember>) {
        self.state.lock().insert_member(registration);
    }

    /// Records a new `registration` of a member whose cluster was not replaced.
    pub fn update_member(&self, registration: &Arc<RegisteredMember>) {
        self.state.lock().update_member(registration);
    }

    /// Removes the member `name`.
    pub fn remove_member(&self, name: &str) {
        self.state.lock().remove_member(name);
    }

    /// Records that every member that existed at startup has been inserted.
    pub fn mark_members_synced(&self) {
        self.state.lock().mark_synced(RbacSync::Members);
    }

    /// Records the `status` that the watch delivered for the MemberCluster `name`.
    pub fn set_member_cluster_status(&self, name: &str, status: Option<&MemberClusterStatus>) {
        self.state.lock().handle_member_cluster_event(name, status);
    }

    /// Records whether the hub lacks the `bind` and `escalate` policies. While it does, nothing new
    /// is granted.
    pub fn set_admission_policy_missing(&self, is_missing: bool) {
        self.state.lock().set_admission_policy_missing(is_missing);
    }

    /// Returns the change that the pending revocations of the MemberCluster `name` need.
    pub fn compute_revocation_update(&self, name: &str) -> RevocationUpdate {
        self.state.lock().compute_revocation_update(name)
    }

    /// Subscribes to the tenants' placement policy. It is `None` until the hub is listed, and is
    /// replaced after each change or expiry. Deleting the CRDs does not change it.
    pub fn subscribe_policy(&self) -> Receiver<Option<Arc<PlacementPolicy>>> {
        self.state.lock().placement_policy.subscribe()
    }

    /// Lists every binding by name, including deleted ones whose objects remain in a member.
    pub fn list_grants(&self) -> Vec<AccessGrant> {
        self.state.lock().list_grants()
    }

    /// Subscribes to a signal that fires whenever [`Self::list_grants`] may have changed.
    pub fn subscribe_changes(&self) -> Receiver<()> {
        self.state.lock().changes.subscribe()
    }
}

async fn track_leadership(state: SharedRbacState, mut leader_updates: Receiver<bool>) {
    leader_updates.mark_changed();
    while leader_updates.changed().await.is_ok() {
        let is_leader = *leader_updates.borrow_and_update();
        state.lock().set_leader(is_leader);
    }
}
