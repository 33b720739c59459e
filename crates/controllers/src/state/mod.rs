//! The state that the workload controllers share, and the work queues that its mutations feed.
//!
//! One lock protects it, so planning and reserving resources are one atomic step. No network call
//! is made while the lock is held.

mod dependency_cache;
mod deployment_entry;
mod member_cluster_store;
mod member_record;
mod members;
mod pending_plans;
mod status_debounce;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

pub use dependency_cache::DependencyCache;
pub use deployment_entry::{DeploymentEntry, WireDeployment, list_hub_deployments};
use landfall_api::report::ChangeEvent;
use landfall_multicluster::{ObjectKey, WorkQueue};
use landfall_planner::{
    assignment::Assignment,
    cache::{FleetCache, ReconcileRequests, ReservationUpdate},
    manifest::ObjectId,
    observed::OwnerLabels,
    plan::is_orphan,
};
use landfall_rbac::PlacementPolicy;
use landfall_scheduler::{MemberHealth, MemberName};
pub use member_cluster_store::MemberClusterStore;
pub use member_record::{MemberHandle, MemberRecord, WatchId};
pub use pending_plans::{PendingPlans, PlanProgress};
use smol_str::SmolStr;
use tokio::sync::broadcast;

/// The number of change events that a slow HTTP client may lag behind before it must resync.
const CHANGE_CHANNEL_CAPACITY: usize = 1024;

/// An input that must be listed from the hub before anything is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InitialSync {
    Deployments,
    Namespaces,
    Members,
    PlacementPolicy,
}

/// The cached hub objects, the fleet cache, and the hub's work queues.
pub struct ControllerState {
    pub cache: FleetCache,
    pub deployments: BTreeMap<ObjectKey, Box<DeploymentEntry>>,
    /// One record for each registered member.
    pub members: HashMap<MemberName, MemberRecord>,
    pub member_clusters: MemberClusterStore,
    /// The cached dependencies of each hub namespace.
    pub dependencies: HashMap<SmolStr, DependencyCache>,
    /// SelectiveDeployments to plan, with one lane for each tenant.
    pub deployment_queue: WorkQueue<ObjectKey>,
    /// SelectiveDeployments whose status must be written, with one lane for each tenant.
    pub status_queue: WorkQueue<ObjectKey>,
    pub pending_plans: PendingPlans,
    /// Publishes changes to the HTTP API.
    pub changes: broadcast::Sender<ChangeEvent>,
    pending_syncs: BTreeSet<InitialSync>,
    is_synced: Arc<AtomicBool>,
    is_warm: bool,
}

/// Creates a queue of SelectiveDeployments that is fair across tenants.
fn build_tenant_queue() -> WorkQueue<ObjectKey> {
    WorkQueue::with_lanes(|key: &ObjectKey| key.namespace.clone())
}

impl ControllerState {
    /// Creates a state that waits for every [`InitialSync`].
    pub fn new(cache: FleetCache) -> Self {
        Self {
            cache,
            deployments: BTreeMap::new(),
            members: HashMap::new(),
            member_clusters: MemberClusterStore::default(),
            dependencies: HashMap::new(),
            deployment_queue: build_tenant_queue(),
            status_queue: build_tenant_queue(),
            pending_plans: PendingPlans::default(),
            changes: broadcast::Sender::new(CHANGE_CHANNEL_CAPACITY),
            pending_syncs: BTreeSet::from([
                InitialSync::Deployments,
                InitialSync::Namespaces,
                InitialSync::Members,
                InitialSync::PlacementPolicy,
            ]),
            is_synced: Arc::default(),
            is_warm: false,
        }
    }

    /// Whether every [`InitialSync`] is complete.
    pub fn is_synced(&self) -> bool {
        self.is_synced.load(Ordering::Relaxed)
    }

    /// Returns the flag behind [`Self::is_synced`], for readers that must not take the lock.
    pub fn share_sync_flag(&self) -> Arc<AtomicBool> {
        self.is_synced.clone()
    }

    /// Records that `input` is listed. The last input enqueues everything.
    pub fn mark_synced(&mut self, input: InitialSync) {
        if self.pending_syncs.remove(&input) && self.pending_syncs.is_empty() {
            self.is_synced.store(true, Ordering::Relaxed);
            tracing::info!(
                members = self.members.len(),
                deployments = self.deployments.len(),
                "the hub is synced"
            );
            self.enqueue_all();
            self.end_warm_up_if_complete();
        }
    }

    /// Whether the warm-up, in which plans wait for the first sync of each member, has ended.
    pub fn is_warm(&self) -> bool {
        self.is_warm
    }

    /// Ends the warm-up early if every member is either ready or unreachable.
    fn end_warm_up_if_complete(&mut self) {
        let has_unsynced_member = || {
            self.cache
                .members()
                .values()
                .any(|member| member.health() == MemberHealth::Unsynced)
        };
        if !self.is_warm && self.is_synced() && !has_unsynced_member() {
            self.end_warm_up();
        }
    }

    /// Ends the warm-up and enqueues everything that it deferred.
    pub fn end_warm_up(&mut self) {
        if !std::mem::replace(&mut self.is_warm, true) {
            self.enqueue_all();
        }
    }

    /// Replaces the placement policy, and enqueues every SelectiveDeployment if it changed.
    pub fn set_placement_policy(&mut self, policy: Arc<PlacementPolicy>) {
        if self.cache.set_placement_policy(policy) {
            self.enqueue_deployments_where(|_| true);
        }
        self.mark_synced(InitialSync::PlacementPolicy);
    }

    /// Sets the role of this process. A change discards all plans, so that a new leader starts from
    /// what is stored in the hub and the members.
    pub fn set_leader(&mut self, is_leader: bool) {
        if self.cache.is_leader() != is_leader {
            tracing::info!(leading = is_leader, "leadership changed");
            self.cache.set_leader(is_leader);
            for entry in self.deployments.values_mut() {
                entry.clear_plan();
            }
            self.enqueue_all();
        }
    }

    fn enqueue_all(&mut self) {
        self.enqueue_deployments_where(|_| true);
        let removal_owners: Vec<_> = self
            .cache
            .members()
            .values()
            .flat_map(|member| member.list_removal_owners())
            .collect();
        self.enqueue_deployments(removal_owners);
        self.member_clusters.enqueue_all(self.members.keys());
        for handle in self
            .members
            .values()
            .filter_map(|record| record.handle.as_ref())
        {
            handle.request_garbage_collection();
        }
    }

    /// Enqueues the SelectiveDeployment `key` for planning, after its cooldown if it has one.
    pub fn enqueue_deployment(&mut self, key: ObjectKey) {
        self.pending_plans.record_enqueue(key.clone());
        match self
            .deployments
            .get(&key)
            .and_then(|entry| entry.get_remaining_cooldown())
        {
            Some(cooldown) => self.deployment_queue.add_after(key, cooldown),
            None => self.deployment_queue.add(key),
        }
    }

    fn enqueue_deployments(&mut self, keys: Vec<ObjectKey>) {
        for key in keys {
            self.enqueue_deployment(key);
        }
    }

    fn enqueue_deployments_where(&mut self, predicate: impl Fn(&DeploymentEntry) -> bool) {
        let keys = self
            .deployments
            .iter()
            .filter(|(_, entry)| predicate(entry))
            .map(|(key, _)| key.clone())
            .collect();
        self.enqueue_deployments(keys);
    }

    /// Enqueues the SelectiveDeployments in `namespace` that satisfy `predicate`.
    pub fn enqueue_namespace(
        &mut self,
        namespace: &str,
        predicate: impl Fn(&DeploymentEntry) -> bool,
    ) {
        let keys = self
            .list_deployments_in(namespace)
            .filter(|(_, entry)| predicate(entry))
            .map(|(key, _)| key.clone())
            .collect();
        self.enqueue_deployments(keys);
    }

    fn list_deployments_in<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a ObjectKey, &'a DeploymentEntry)> {
        self.deployments
            .range(ObjectKey::new(namespace, "")..)
            .take_while(move |(key, _)| key.namespace == namespace)
            .map(|(key, entry)| (key, &**entry))
    }

    /// Enqueues the keys that a cache mutation of `member` returned.
    pub fn enqueue_requests(&mut self, member: &MemberName, requests: ReconcileRequests) {
        self.enqueue_deployments(requests.deployments);
        let has_member_requests = !requests.assignments.is_empty()
            || !requests.nodes.is_empty()
            || requests.collect_garbage;
        if has_member_requests && let Some(handle) = self.get_member_handle(member) {
            for key in requests.assignments {
                handle.assignment_queue.add(key);
            }
            for node in requests.nodes {
                handle.node_queue.add(node);
            }
            if requests.collect_garbage {
                handle.request_garbage_collection();
            }
        }
    }

    /// Records that `key` has been planned.
    pub fn mark_planned(&mut self, key: &ObjectKey) {
        if !self.pending_plans.record_success(key) {
            return;
        }
        // Garbage collection leaves `has_new_secret` set while a plan is failing, so run it again.
        for (name, member) in self.cache.members() {
            if member.has_new_secret()
                && let Some(handle) = self.get_member_handle(name)
            {
                handle.request_garbage_collection();
            }
        }
    }

    /// Applies `update` to the reservations of `key`, and enqueues the SelectiveDeployments that
    /// can use the released resources.
    pub fn update_reservation(&mut self, key: &ObjectKey, update: ReservationUpdate) {
        let affected = self.cache.update_reservation(key, update);
        self.enqueue_deployments(affected);
    }

    /// Sets or removes the assignment of `key` in each listed member, and enqueues the changes.
    pub fn set_assignments(
        &mut self,
        key: &ObjectKey,
        assignments: Vec<(MemberName, Option<Assignment>)>,
    ) {
        let status = self
            .deployments
            .get(key)
            .and_then(|entry| entry.status())
            .cloned();
        for (member, assignment) in assignments {
            let requests = self
                .cache
                .set_assignment(&member, key, assignment, status.as_deref());
            self.enqueue_requests(&member, requests);
        }
    }

    /// Drops the cached dependencies that no SelectiveDeployment in `namespace` uses, and stops the
    /// watches that become unused.
    pub fn release_dependencies(&mut self, namespace: &str) {
        let Some((name, mut cache)) = self.dependencies.remove_entry(namespace) else {
            return;
        };
        cache.retain(|id| {
            self.list_deployments_in(namespace)
                .any(|(_, entry)| entry.dependencies.contains(id))
        });
        if !cache.is_empty() {
            self.dependencies.insert(name, cache);
        }
    }

    /// Lists the objects in members that have no owner on the hub, as (member, namespace, object,
    /// owner labels). The list is empty until the hub is synced.
    pub fn list_orphans(
        &self,
    ) -> impl Iterator<Item = (&MemberName, &SmolStr, &ObjectId, &OwnerLabels)> {
        let members = self.cache.members().iter().filter(|_| self.is_synced());
        members.flat_map(move |(name, member)| {
            member
                .list_namespace_caches()
                .flat_map(move |(namespace, cache)| {
                    cache.iter().filter_map(move |(id, observed)| {
                        let labels = observed
                            .verified_labels()
                            .filter(|_| !observed.terminating)?;
                        let owner = ObjectKey::new(namespace.clone(), labels.owner.clone());
                        is_orphan(
                            member,
                            namespace,
                            labels,
                            self.deployments.contains_key(&owner),
                        )
                        .then_some((name, namespace, id, labels))
                    })
                })
        })
    }

    /// Publishes a change to the HTTP API. `build_change` runs only if a client is subscribed.
    pub fn publish_change(&self, build_change: impl FnOnce() -> ChangeEvent) {
        if self.changes.receiver_count() > 0 {
            let _ = self.changes.send(build_change());
        }
    }

    /// Publishes a change of the SelectiveDeployment `key` to the HTTP API.
    pub fn publish_deployment_change(&self, key: &ObjectKey) {
        self.publish_change(|| ChangeEvent::Placement {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
        });
    }
}
