//! The cached MemberClusters, and the pending removals that are stored in them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use landfall_api::{
    MemberCluster,
    member::{MemberClusterStatus, RemovalRecord},
};
use landfall_multicluster::{ApiKind, ObjectKey, PersistedMember, RegisteredMember, WorkQueue};
use landfall_planner::cache::PendingRemoval;
use landfall_primitives::InFlightRequests;
use landfall_scheduler::MemberName;

/// How long a change that may be the first of a burst waits before it is written.
const STATUS_DEBOUNCE: Duration = Duration::from_millis(500);

/// The hub's MemberClusters, with the queue of their controller.
#[derive(Default)]
pub struct MemberClusterStore {
    /// Members whose MemberCluster must be reconciled.
    pub queue: WorkQueue<MemberName>,
    /// Detects a watch event that overtakes the response to a write.
    pub writes: InFlightRequests<MemberName>,
    objects: BTreeMap<MemberName, MemberCluster>,
    /// Removals that have not been written to the hub yet.
    unrecorded_removals: BTreeMap<MemberName, BTreeSet<RemovalRecord>>,
}

/// Lists the removals in `status.pendingRemovals` and `spec.prune` of `object`.
fn list_pending_removals(object: &MemberCluster) -> impl Iterator<Item = PendingRemoval> {
    let removals = object
        .status
        .iter()
        .flat_map(|status| &status.pending_removals)
        .map(|removal| (removal, false));
    let prunes = object.spec.prune.iter().map(|removal| (removal, true));
    removals
        .chain(prunes)
        .map(|(removal, is_prune)| PendingRemoval {
            removal: removal.clone(),
            is_prune,
        })
}

impl MemberClusterStore {
    /// Returns the MemberCluster `name`.
    pub fn get(&self, name: &str) -> Option<&MemberCluster> {
        self.objects.get(name)
    }

    /// Returns the stored status of the MemberCluster `name`.
    pub fn get_status(&self, name: &str) -> Option<&MemberClusterStatus> {
        self.get(name)?.status.as_ref()
    }

    /// Stores or, with `None`, removes the MemberCluster `name`. Returns the pending removals that
    /// this added or dropped.
    pub(super) fn set(
        &mut self,
        name: &MemberName,
        object: Option<MemberCluster>,
    ) -> Vec<PendingRemoval> {
        let current: Vec<_> = object.iter().flat_map(list_pending_removals).collect();
        let replaced = match object {
            Some(mut object) => {
                object.metadata.managed_fields = None;
                self.objects.insert(name.clone(), object)
            }
            None => self.objects.remove(name),
        };
        let previous: Vec<_> = replaced.iter().flat_map(list_pending_removals).collect();
        if let Some(mut unrecorded) = self.unrecorded_removals.remove(name) {
            unrecorded.retain(|removal| !self.has_removal(name, removal));
            if !unrecorded.is_empty() {
                self.unrecorded_removals.insert(name.clone(), unrecorded);
            }
        }
        if previous == current {
            return Vec::new();
        }
        let dropped = previous.iter().filter(|pending| !current.contains(pending));
        let added = current.iter().filter(|pending| !previous.contains(pending));
        dropped.chain(added).cloned().collect()
    }

    /// Whether the status of `name` records the Secret of `member`. A status without a Secret UID
    /// is compared by the Secret's name.
    pub fn is_recorded_secret(&self, name: &str, member: &RegisteredMember) -> bool {
        self.get_status(name)
            .is_some_and(|status| match &status.secret_uid {
                Some(uid) => *uid == member.secret_uid,
                None => status.secret == Some(member.secret.to_string()),
            })
    }

    /// Lists the kinds that the status of `name` records as in use in the member.
    pub fn list_kinds(&self, name: &str) -> Vec<ApiKind> {
        let kinds = self
            .get_status(name)
            .into_iter()
            .flat_map(|status| &status.kinds);
        kinds
            .filter_map(|text| text.rsplit_once('/'))
            .map(|(api_version, kind)| ApiKind::new(api_version, kind))
            .collect()
    }

    /// Lists the removals for the cluster with `identity`, from all MemberClusters.
    pub fn list_removals_for(&self, identity: &str) -> Vec<PendingRemoval> {
        self.objects
            .values()
            .flat_map(list_pending_removals)
            .filter(|pending| pending.removal.identity == identity)
            .collect()
    }

    /// Lists the removals that must still be written to the MemberCluster `name`.
    pub fn list_unrecorded_removals(&self, name: &str) -> impl Iterator<Item = &RemovalRecord> {
        self.unrecorded_removals.get(name).into_iter().flatten()
    }

    /// Whether the stored status of `name` contains `removal`.
    pub fn has_removal(&self, name: &str, removal: &RemovalRecord) -> bool {
        self.get_status(name)
            .is_some_and(|status| status.pending_removals.contains(removal))
    }

    /// Requests that `removal` be written to the MemberCluster `name`, with priority.
    pub fn add_removal(&mut self, name: MemberName, removal: RemovalRecord) {
        self.unrecorded_removals
            .entry(name.clone())
            .or_default()
            .insert(removal);
        self.queue.add_urgent(name);
    }

    /// Enqueues the MemberCluster `name` after a delay that coalesces a burst of changes.
    pub fn enqueue_debounced(&self, name: &MemberName) {
        self.queue.add_after(name.clone(), STATUS_DEBOUNCE);
    }

    /// Enqueues each MemberCluster that has a removal for the cluster with `identity`.
    pub(super) fn enqueue_removals_for(&self, identity: &str) {
        for (name, object) in &self.objects {
            if list_pending_removals(object).any(|pending| pending.removal.identity == identity) {
                self.enqueue_debounced(name);
            }
        }
    }

    /// Enqueues every stored MemberCluster and every name in `registered`.
    pub(super) fn enqueue_all<'a>(&'a self, registered: impl Iterator<Item = &'a MemberName>) {
        for name in registered.chain(self.objects.keys()) {
            self.queue.add(name.clone());
        }
    }

    /// Lists the members that earlier processes registered, which take precedence over duplicates.
    pub fn list_persisted_members(&self) -> Vec<PersistedMember> {
        let members = self.objects.iter().filter_map(|(name, object)| {
            let status = object.status.as_ref()?;
            let (namespace, secret) = status.secret.as_ref()?.split_once('/')?;
            Some(PersistedMember {
                name: (**name).into(),
                identity: status.identity.as_deref().map(Into::into),
                secret: Some(ObjectKey::new(namespace, secret)),
            })
        });
        members.collect()
    }
}
