//! The cache of one member: its health, namespaces, owned objects and assignments.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{Arc, LazyLock},
};

use foldhash::HashMap;
use jiff::Timestamp;
use landfall_api::{
    deployment::SelectiveDeploymentStatus, member::RemovalRecord, report::PlanCause, well_known,
};
use landfall_primitives::ObjectKey;
use landfall_rbac::{SecurityLevel, TenantPermissions};
use landfall_scheduler::{IndexedMember, MemberHealth};
use smol_str::SmolStr;

use super::{ReconcileRequests, assignment_state::AssignmentState, node_labels::NodeLabelState};
use crate::{
    Problem, ProblemReason,
    assignment::Assignment,
    diff::prune_owned_objects,
    flat::FlatMap,
    manifest::ObjectId,
    observed::{NamespaceCache, ObservedObject},
    spec::MemberMetadata,
};

/// The number of deleted UIDs to remember. It exceeds the number of concurrent writes to a member.
const MAX_RECENTLY_DELETED: usize = 128;

/// The details of [`MemberHealth::Unreachable`].
#[derive(Clone, Debug, PartialEq)]
pub struct Outage {
    /// The reason and message of the member's Ready condition.
    pub cause: PlanCause,
    /// When the member last responded, if it ever has.
    pub last_contact: Option<Timestamp>,
}

/// Who owns a namespace in a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NamespaceOwnership {
    /// The namespace has the tenant label.
    Tenant,
    /// The namespace has the tenant label, and this fleet manages its Pod Security level.
    Managed(SecurityLevel),
    /// The namespace belongs to the member.
    Foreign,
}

/// A removal that a MemberCluster records for a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingRemoval {
    /// The cluster, and the SelectiveDeployment whose objects are to be deleted from it.
    pub removal: RemovalRecord,
    /// Whether `landfall prune` requested the removal, which then includes objects that were
    /// orphaned on purpose.
    pub is_prune: bool,
}

impl PendingRemoval {
    /// The key of the SelectiveDeployment whose objects are to be deleted.
    pub fn owner(&self) -> ObjectKey {
        ObjectKey::new(&self.removal.namespace, &self.removal.name)
    }
}

/// The cached state of one member. It is mutated only through [`super::FleetCache`].
#[derive(Debug)]
pub struct MemberCache {
    pub(super) values: Arc<MemberMetadata>,
    pub(super) identity: Option<SmolStr>,
    pub(super) health: MemberHealth,
    pub(super) outage: Option<Box<Outage>>,
    pub(super) has_synced: bool,
    pub(super) has_new_secret: bool,
    pub(super) namespace_ownership: HashMap<SmolStr, NamespaceOwnership>,
    pub(super) namespaces: FlatMap<SmolStr, NamespaceCache>,
    pub(super) assignments: HashMap<ObjectKey, Box<AssignmentState>>,
    pub(super) node_labels: NodeLabelState,
    pub(super) pending_removals: Vec<PendingRemoval>,
    /// The UIDs of the objects deleted last, in case a write response arrives after the watch
    /// event of the deletion.
    pub(super) recently_deleted: VecDeque<SmolStr>,
}

impl Default for MemberCache {
    fn default() -> Self {
        Self {
            values: Arc::default(),
            identity: None,
            health: MemberHealth::Unsynced,
            outage: None,
            has_synced: false,
            has_new_secret: false,
            namespace_ownership: HashMap::default(),
            namespaces: FlatMap::default(),
            assignments: HashMap::default(),
            node_labels: NodeLabelState::default(),
            pending_removals: Vec::new(),
            recently_deleted: VecDeque::new(),
        }
    }
}

impl MemberCache {
    /// The member's name, and the labels and annotations of its Secret.
    pub fn values(&self) -> &Arc<MemberMetadata> {
        &self.values
    }

    /// The last known identity of the member's cluster.
    pub fn identity(&self) -> Option<&SmolStr> {
        self.identity.as_ref()
    }

    /// The health of the member's connection and watches.
    pub fn health(&self) -> MemberHealth {
        self.health
    }

    /// The current outage. It is `Some` exactly when the member is unreachable.
    pub fn outage(&self) -> Option<&Outage> {
        self.outage.as_deref()
    }

    /// Whether the member is connected and all its watches are synced.
    pub fn is_ready(&self) -> bool {
        self.health == MemberHealth::Ready
    }

    /// Whether the member has been ready since this process started, so that its objects are known.
    pub fn has_synced(&self) -> bool {
        self.has_synced
    }

    /// Whether the stored statuses were written under another Secret of this member, and some
    /// SelectiveDeployment has not been planned since.
    pub fn has_new_secret(&self) -> bool {
        self.has_new_secret
    }

    /// Whether the member's Secret has the hold annotation.
    pub fn is_held(&self) -> bool {
        self.values.is_held()
    }

    /// The state of the assignment of the SelectiveDeployment `key`.
    pub fn assignment(&self, key: &ObjectKey) -> Option<&AssignmentState> {
        self.assignments.get(key).map(Box::as_ref)
    }

    /// The removals that MemberClusters record for this member's cluster.
    pub fn pending_removals(&self) -> &[PendingRemoval] {
        &self.pending_removals
    }

    /// The cache of the objects in `namespace`, which is empty if there are none.
    pub fn namespace(&self, namespace: &str) -> &NamespaceCache {
        static EMPTY: LazyLock<NamespaceCache> = LazyLock::new(NamespaceCache::default);
        self.namespaces.get(namespace).unwrap_or(&EMPTY)
    }

    pub(super) fn namespace_mut(&mut self, namespace: &SmolStr) -> &mut NamespaceCache {
        self.namespaces
            .get_or_insert_with(namespace.clone(), NamespaceCache::default)
    }

    /// Lists the namespaces that have owned objects, claims or named watches.
    pub fn list_namespace_caches(&self) -> impl Iterator<Item = (&SmolStr, &NamespaceCache)> {
        self.namespaces.iter()
    }

    /// Lists the names of all namespaces that exist in the member.
    pub fn list_namespace_names(&self) -> impl Iterator<Item = &SmolStr> {
        self.namespace_ownership.keys()
    }

    /// Whether `namespace` exists in the member.
    pub fn has_namespace(&self, namespace: &str) -> bool {
        self.namespace_ownership.contains_key(namespace)
    }

    /// Returns the Pod Security level of `namespace`, if this fleet manages it.
    pub fn get_managed_security_level(&self, namespace: &str) -> Option<SecurityLevel> {
        match self.namespace_ownership.get(namespace)? {
            NamespaceOwnership::Managed(level) => Some(*level),
            NamespaceOwnership::Tenant | NamespaceOwnership::Foreign => None,
        }
    }

    /// Checks that `tenant`, with `permissions`, may create objects in this member.
    pub fn check_tenancy(
        &self,
        tenant: &str,
        permissions: &TenantPermissions,
    ) -> Result<(), Problem> {
        if permissions.is_bound {
            return Ok(());
        }
        let name = &self.values.name;
        if permissions.requires_binding || self.values.is_restricted() {
            return Err(ProblemReason::Forbidden.with_message(format_args!(
                "the member is restricted; name tenant {tenant} in a FleetRoleBinding that \
                 selects {name}"
            )));
        }
        if self.namespace_ownership.get(tenant) == Some(&NamespaceOwnership::Foreign) {
            return Err(ProblemReason::Forbidden.with_message(format_args!(
                "namespace {tenant} exists in the member without the tenant label; run `kubectl \
                 label namespace {tenant} {}=true` in the member, or name the tenant in a \
                 FleetRoleBinding that selects {name}",
                well_known::TENANT
            )));
        }
        Ok(())
    }

    /// Lists the SelectiveDeployments that own an object in this member.
    pub fn list_object_owners(&self) -> impl Iterator<Item = ObjectKey> {
        self.namespaces.iter().flat_map(|(namespace, cache)| {
            cache
                .owners()
                .map(|name| ObjectKey::new(namespace.clone(), name.clone()))
        })
    }

    /// Lists the SelectiveDeployments that have a pending removal in this member.
    pub fn list_removal_owners(&self) -> impl Iterator<Item = ObjectKey> {
        self.pending_removals.iter().map(PendingRemoval::owner)
    }

    /// Lists the pending removals of the SelectiveDeployments that had the name `key`.
    pub fn list_pending_removals<'a>(
        &'a self,
        key: &'a ObjectKey,
    ) -> impl Iterator<Item = &'a PendingRemoval> {
        self.pending_removals.iter().filter(|pending| {
            pending.removal.name == key.name && pending.removal.namespace == key.namespace
        })
    }

    /// Whether this member is ready, is the cluster of `pending`, and has nothing left to delete.
    pub fn is_removal_complete(&self, pending: &PendingRemoval) -> bool {
        let removal = &pending.removal;
        if !self.is_ready() || self.identity.as_deref() != Some(&removal.identity) {
            return false;
        }
        let uids = BTreeSet::from([removal.uid.as_str().into()]);
        prune_owned_objects(
            self.namespace(&removal.namespace),
            &removal.name,
            &uids,
            pending.is_prune,
        )
        .is_empty()
    }

    /// Records an object that has this fleet's label, or with `None` its deletion.
    pub(super) fn observe_object(
        &mut self,
        namespace: &SmolStr,
        id: ObjectId,
        observed: Option<ObservedObject>,
    ) -> ReconcileRequests {
        let cache = self
            .namespaces
            .get_or_insert_with(namespace.clone(), NamespaceCache::default);
        let replaced = match observed {
            Some(observed) => cache.upsert(id.clone(), observed),
            None => cache.remove(&id).map(Some),
        };
        let Some(previous) = replaced else {
            return ReconcileRequests::default();
        };
        let current = cache.get(&id);
        if let Some(current) = current {
            // An earlier deletion event with this UID meant only that the fleet label was removed.
            self.recently_deleted.retain(|uid| *uid != current.uid);
        } else if let Some(deleted) = &previous {
            self.recently_deleted.truncate(MAX_RECENTLY_DELETED);
            self.recently_deleted.push_front(deleted.uid.clone());
        }
        let mut requests = ReconcileRequests {
            collect_garbage: previous.is_some()
                && (current.is_none() || self.node_labels.has_unmanaged_keys()),
            ..ReconcileRequests::default()
        };
        let had_dependencies = previous
            .as_ref()
            .and_then(|previous| previous.owner_labels.as_ref())
            .is_some_and(|labels| !labels.dependencies.is_empty());
        if current.is_none() && had_dependencies {
            // A pending removal can now delete the dependencies that it kept for this object.
            let removals = self
                .pending_removals
                .iter()
                .filter(|pending| pending.removal.namespace == *namespace);
            requests
                .deployments
                .extend(removals.map(PendingRemoval::owner));
        }
        let previous_owner = previous.as_ref().and_then(ObservedObject::owner);
        let owners: BTreeSet<_> = cache
            .list_owner_and_claimants(&id)
            .chain(previous_owner)
            .map(|name| ObjectKey::new(namespace.clone(), name.clone()))
            .collect();
        for key in owners {
            let Some(state) = self.assignments.get_mut(&key) else {
                if self.health == MemberHealth::Ready {
                    requests.deployments.push(key);
                }
                continue;
            };
            match current {
                // Clear the backoff for `id` on deletion: a recreated object may accept the write.
                None => state.history.write_backoff.clear_failure(&id.to_string()),
                // A TTL can delete a failed Job before its owner's next reconcile.
                Some(current) if current.owner() == Some(&key.name) => {
                    state.history.job_history.record_job_state(&id, current)
                }
                Some(_) => {}
            }
            requests.assignments.push(key);
        }
        requests
    }

    pub(super) fn set_assignment(
        &mut self,
        key: &ObjectKey,
        assignment: Option<Assignment>,
        status: Option<&SelectiveDeploymentStatus>,
        nodes: &IndexedMember,
        fleet_id: &str,
    ) -> ReconcileRequests {
        let mut requests = ReconcileRequests::default();
        let previous = self.assignments.get(key).map(|state| &state.assignment);
        if previous != assignment.as_ref() {
            self.node_labels.replace_rule(
                previous,
                assignment.as_ref(),
                nodes,
                fleet_id,
                &mut requests,
            );
        }
        let needs_reconcile = match (assignment, self.assignments.get_mut(key)) {
            (Some(assignment), Some(state)) => state.set_assignment(assignment),
            (Some(assignment), None) => {
                let state = AssignmentState::new(assignment, &self.values.name, status);
                self.assignments.insert(key.clone(), Box::new(state));
                true
            }
            (None, _) => self.assignments.remove(key).is_some(),
        };
        if needs_reconcile {
            requests.assignments.push(key.clone());
        }
        requests
    }

    /// Discards all assignments, with their node label rules and object claims.
    pub(super) fn clear_assignments(&mut self) {
        self.assignments.clear();
        self.node_labels = NodeLabelState::default();
        for (_, namespace) in self.namespaces.iter_mut() {
            namespace.clear_claims();
        }
    }
}
