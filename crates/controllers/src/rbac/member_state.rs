//! The RBAC state of one member: its cached objects, reconcile results and queue.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fmt,
    sync::Arc,
};

use landfall_multicluster::{
    Cluster, ConnectionState, NotReadyReason, RegisteredMember, WorkQueue,
};
use landfall_primitives::InFlightRequests;
use landfall_rbac::{
    BindingReconcileResult, BindingState, CachedRbacObject, FleetId, ObservationState,
    ParsedBinding, RbacCache, RbacObjectKey, RbacObjectType,
};
use landfall_scheduler::MemberHealth;

use crate::health::{SyncState, compute_health};

/// A key of a member's `member-rbac` controller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MemberRbacKey {
    /// Reconcile the objects of the FleetRoleBinding with this name.
    Binding(String),
    /// Delete the roles that no binding references.
    UnboundRoles,
    /// Write the revocation tombstones.
    Tombstones,
}

impl fmt::Display for MemberRbacKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Binding(name) => write!(formatter, "FleetRoleBinding/{name}"),
            Self::UnboundRoles => formatter.write_str("unbound-roles"),
            Self::Tombstones => formatter.write_str("tombstones"),
        }
    }
}

/// The RBAC state of one member.
pub struct MemberRbacState {
    /// The registry's snapshot, which the member's record shares.
    pub registration: Arc<RegisteredMember>,
    pub cache: RbacCache,
    /// The state of each RBAC watch. Empty until the member needs them.
    pub sync_states: Vec<SyncState>,
    /// The last result of each binding that has, or should have, objects in the member.
    pub results: HashMap<String, BindingReconcileResult>,
    /// The bindings that have changed since their last result.
    pub dirty_bindings: HashSet<String>,
    /// The bindings that stopped selecting the member when its Secret was edited.
    pub deselected: HashSet<String>,
    /// The bindings with a tombstone that the member does not store yet. Their revocation is not
    /// confirmed until it does.
    pub unsaved_revocations: HashSet<String>,
    /// Detects a watch event that overtakes the response to a write.
    pub writes: InFlightRequests<RbacObjectKey>,
    /// Whether a role may have lost its last binding since unbound roles were last deleted.
    pub may_have_unbound_roles: bool,
    pub queue: WorkQueue<MemberRbacKey>,
}

impl MemberRbacState {
    /// Creates the state with an empty cache and no synced watch.
    pub fn new(registration: Arc<RegisteredMember>, fleet_id: FleetId) -> Self {
        Self {
            registration,
            cache: RbacCache::new(fleet_id),
            sync_states: Vec::new(),
            results: HashMap::new(),
            dirty_bindings: HashSet::new(),
            deselected: HashSet::new(),
            unsaved_revocations: HashSet::new(),
            writes: InFlightRequests::default(),
            may_have_unbound_roles: false,
            queue: WorkQueue::new(),
        }
    }

    /// The identity of the member's cluster, if it has connected.
    pub fn identity(&self) -> Option<&str> {
        self.registration.cluster.as_ref().map(Cluster::identity)
    }

    /// The member's health, judged by its RBAC watches.
    pub fn health(&self) -> MemberHealth {
        compute_health(&self.registration.state, self.sync_states.iter().max())
    }

    /// Whether [`Self::health`] is `Ready`.
    pub fn is_ready(&self) -> bool {
        self.health() == MemberHealth::Ready
    }

    /// Whether an earlier registration has the same name or cluster.
    pub fn is_duplicate(&self) -> bool {
        matches!(
            self.registration.state,
            ConnectionState::NotReady {
                reason: NotReadyReason::Duplicate,
                ..
            }
        )
    }

    /// Returns the observation state of a binding that has no pending change.
    pub fn get_base_observation_state(&self) -> ObservationState {
        match self.health() {
            MemberHealth::Ready => ObservationState::Current,
            MemberHealth::Unsynced => ObservationState::Pending,
            // An RBAC watch that fails for another reason keeps retrying.
            MemberHealth::Unreachable if self.registration.state.is_ready() => {
                ObservationState::Forbidden
            }
            MemberHealth::Unreachable => ObservationState::Unreachable,
        }
    }

    /// Returns whether the last result of `binding` is current, or else why not.
    pub fn get_observation_state(&self, binding: &str) -> ObservationState {
        match self.get_base_observation_state() {
            ObservationState::Current if self.dirty_bindings.contains(binding) => {
                ObservationState::Pending
            }
            state => state,
        }
    }

    /// Whether the result of `binding` is current and has no outstanding write.
    pub fn has_converged(&self, binding: &str) -> bool {
        let state = self.results.get(binding).map(|result| &result.state);
        self.get_observation_state(binding) == ObservationState::Current
            && !matches!(state, Some(BindingState::Revoking | BindingState::Granting))
    }

    /// Enqueues the changed binding `name`, unless it does not affect this member.
    ///
    /// A change to a binding that has objects here may revoke a permission, so it has priority over
    /// new grants.
    pub fn enqueue_binding(&mut self, name: &str, parsed: Option<&ParsedBinding>) {
        let has_objects = self.cache.list_bindings(name).next().is_some();
        let is_affected = has_objects
            || self.results.contains_key(name)
            || self.dirty_bindings.contains(name)
            || parsed.is_some_and(|parsed| parsed.grants_subjects_in(&self.registration.labels));
        if !self.is_ready() || !is_affected {
            return;
        }
        self.dirty_bindings.insert(name.into());
        let key = MemberRbacKey::Binding(name.into());
        if has_objects {
            self.queue.add_urgent(key)
        } else {
            self.queue.add(key)
        }
    }

    /// Enqueues every binding in `resolved_bindings` or known to this member, and the deletion of
    /// unbound roles.
    pub fn enqueue_all_bindings(&mut self, resolved_bindings: &BTreeMap<String, ParsedBinding>) {
        let mut names: BTreeSet<_> = self
            .cache
            .list_binding_owners()
            .map(str::to_owned)
            .collect();
        names.extend(
            self.results
                .keys()
                .chain(&self.dirty_bindings)
                .chain(resolved_bindings.keys())
                .cloned(),
        );
        for name in &names {
            self.enqueue_binding(name, resolved_bindings.get(name));
        }
        self.queue.add(MemberRbacKey::UnboundRoles);
    }

    /// Applies a watch event for the object `key`, and enqueues the bindings that it affects.
    pub fn observe_object(&mut self, key: RbacObjectKey, object: Option<CachedRbacObject>) {
        self.writes.record_watch_event(&key);
        if !self.store_object(key.clone(), object) || !self.is_ready() {
            return;
        }
        if key.object_type == RbacObjectType::Binding {
            return self.queue.add_urgent(MemberRbacKey::Binding(key.owner));
        }
        for (binding_key, binding) in &self.cache.objects {
            if self.cache.get_role_key(binding_key, binding).as_ref() == Some(&key) {
                self.queue
                    .add_urgent(MemberRbacKey::Binding(binding_key.owner.clone()));
            }
        }
        self.queue.add(MemberRbacKey::UnboundRoles);
    }

    /// Stores or, with `None`, removes the object `key`. Returns whether the cache changed.
    pub fn store_object(&mut self, key: RbacObjectKey, object: Option<CachedRbacObject>) -> bool {
        let is_changed = self.cache.objects.get(&key) != object.as_ref();
        let is_role = key.object_type == RbacObjectType::Role;
        self.may_have_unbound_roles |= object.is_none() || is_role;
        if is_changed && is_role {
            // The role of a deleted FleetRole appears newer than a recreated FleetRole, until that
            // role is deleted or overwritten.
            for (name, result) in &self.results {
                if result.state == BindingState::HubBehind {
                    self.queue.add(MemberRbacKey::Binding(name.clone()));
                }
            }
        }
        match object {
            Some(object) => self.cache.objects.insert(key, object),
            None => self.cache.objects.remove(&key),
        };
        is_changed
    }
}
