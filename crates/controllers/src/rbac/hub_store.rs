//! A cache of the hub's objects of one RBAC kind, which tracks whether a user or the deletion of
//! the CRD deleted each one.

use std::{collections::BTreeMap, sync::Arc};

use kube::{Resource, ResourceExt};

/// Whether an object is being deleted, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    Active,
    /// The object is terminating or deleted. The deletion of its CRD would look the same, and has
    /// not been ruled out yet.
    DeletionUnconfirmed,
    /// A user deleted the object.
    Deleted,
    /// The object was deleted with its CRD, which revokes nothing.
    DeletedWithCrd,
}

/// A cached object and its lifecycle.
pub struct StoreEntry<K> {
    pub object: Arc<K>,
    pub lifecycle: Lifecycle,
    /// Whether the object no longer exists on the hub. It is kept so that tenants do not lose their
    /// permissions when the CRD is deleted.
    pub is_removed: bool,
    /// Whether the hub is known to have a newer version, which the watch has not delivered yet.
    pub is_stale: bool,
}

/// The cached objects of kind `K`, by name.
pub struct HubStore<K>(BTreeMap<String, StoreEntry<K>>);

impl<K> Default for HubStore<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Resource> HubStore<K> {
    /// Returns the entry `name` if the object exists on the hub.
    pub fn get(&self, name: &str) -> Option<&StoreEntry<K>> {
        self.0.get(name).filter(|entry| !entry.is_removed)
    }

    /// Returns the lifecycle of the object `name` if it exists on the hub.
    pub fn get_lifecycle(&self, name: &str) -> Option<Lifecycle> {
        self.get(name).map(|entry| entry.lifecycle)
    }

    /// Lists the names of all entries, including removed ones.
    pub fn list_names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// Lists the names of the objects that a user has deleted and that await finalization.
    pub fn list_deleted_names(&self) -> impl Iterator<Item = &String> {
        self.0
            .iter()
            .filter(|(_, entry)| entry.lifecycle == Lifecycle::Deleted)
            .map(|(name, _)| name)
    }

    /// Lists the objects that no user has deleted.
    pub fn list_effective(&self) -> impl Iterator<Item = &K> {
        self.0
            .values()
            .filter(|entry| entry.lifecycle != Lifecycle::Deleted)
            .map(|entry| &*entry.object)
    }

    /// Applies a watch event; `None` is a deletion. Returns whether more than the status changed.
    pub fn set(&mut self, name: &str, object: Option<K>) -> bool {
        let Some(object) = object else {
            self.remove(name);
            return true;
        };
        let previous = self
            .get(name)
            .filter(|entry| entry.object.meta().uid == object.meta().uid);
        let lifecycle = match previous.map(|entry| entry.lifecycle) {
            _ if object.meta().deletion_timestamp.is_none() => Lifecycle::Active,
            None | Some(Lifecycle::Active) => Lifecycle::DeletionUnconfirmed,
            Some(known) => known,
        };
        let is_unchanged = previous.is_some_and(|entry| {
            let old = entry.object.meta();
            let new = object.meta();
            entry.lifecycle == lifecycle
                && old.generation == new.generation
                && old.finalizers == new.finalizers
                && old.annotations == new.annotations
        });
        if previous.is_none() && lifecycle == Lifecycle::Active {
            // The CRD is in use again, so the objects kept from its deletion no longer apply.
            self.0.retain(|_, entry| {
                !(entry.is_removed && entry.lifecycle == Lifecycle::DeletedWithCrd)
            });
        }
        self.0.insert(
            name.into(),
            StoreEntry {
                object: Arc::new(object),
                lifecycle,
                is_removed: false,
                is_stale: false,
            },
        );
        !is_unchanged
    }

    fn remove(&mut self, name: &str) {
        let Some(entry) = self.0.get_mut(name) else {
            return;
        };
        entry.is_removed = true;
        match entry.lifecycle {
            Lifecycle::Active => entry.lifecycle = Lifecycle::DeletionUnconfirmed,
            Lifecycle::Deleted => drop(self.0.remove(name)),
            Lifecycle::DeletionUnconfirmed | Lifecycle::DeletedWithCrd => {}
        }
    }

    /// Whether the object `name` is in [`Lifecycle::DeletionUnconfirmed`].
    pub fn is_deletion_unconfirmed(&self, name: &str) -> bool {
        self.0
            .get(name)
            .is_some_and(|entry| entry.lifecycle == Lifecycle::DeletionUnconfirmed)
    }

    /// Lists the name and UID of each object in [`Lifecycle::DeletionUnconfirmed`].
    pub fn list_unconfirmed_deletions(&self) -> Vec<(String, Option<String>)> {
        let unconfirmed = self
            .0
            .iter()
            .filter(|(_, entry)| entry.lifecycle == Lifecycle::DeletionUnconfirmed);
        unconfirmed
            .map(|(name, entry)| (name.clone(), entry.object.uid()))
            .collect()
    }

    /// Resolves an unconfirmed deletion. `is_crd_terminating` must come from a read of the CRD that
    /// started after the deletion was observed.
    pub fn classify_deletion(
        &mut self,
        name: &str,
        uid: &Option<String>,
        is_crd_terminating: bool,
    ) {
        let is_matching_entry = |entry: &&mut StoreEntry<K>| {
            entry.lifecycle == Lifecycle::DeletionUnconfirmed && entry.object.meta().uid == *uid
        };
        let Some(entry) = self.0.get_mut(name).filter(is_matching_entry) else {
            return;
        };
        entry.lifecycle = if is_crd_terminating {
            Lifecycle::DeletedWithCrd
        } else {
            Lifecycle::Deleted
        };
        if entry.is_removed && !is_crd_terminating {
            self.0.remove(name);
        }
    }

    /// Marks the entry `name` as stale if it still has the resource version `version`.
    pub fn mark_stale(&mut self, name: &str, version: &str) {
        if let Some(entry) = self
            .0
            .get_mut(name)
            .filter(|entry| entry.object.meta().resource_version.as_deref() == Some(version))
        {
            entry.is_stale = true;
        }
    }
}
