//! Converts objects' JSON into events, and stores the minimum needed to detect what a relist
//! changed.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use serde::Deserialize;
use smol_str::SmolStr;

use super::WatchEvent;
use crate::ObjectKey;

#[derive(Deserialize)]
pub(super) struct PartialObject {
    pub metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    namespace: SmolStr,
    name: SmolStr,
    uid: SmolStr,
    pub resource_version: SmolStr,
}

impl Metadata {
    fn to_key(&self) -> ObjectKey {
        ObjectKey::new(self.namespace.clone(), self.name.clone())
    }

    fn compute_fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.uid, &self.resource_version).hash(&mut hasher);
        hasher.finish()
    }
}

#[derive(Default)]
pub(super) struct ObjectTracker {
    /// The fingerprint of each object that has been reported and not deleted.
    present: HashMap<ObjectKey, u64>,
    /// The objects that were present before the list in progress began, and have not appeared in it
    /// yet.
    unconfirmed: HashMap<ObjectKey, u64>,
    /// If set, the handler's cache provides the keys, and `present` stays empty.
    list_cached_keys: Option<ListCachedKeys>,
}

type ListCachedKeys = Box<dyn Fn() -> Vec<ObjectKey> + Send>;

impl ObjectTracker {
    pub fn with_external_cache(list_cached_keys: ListCachedKeys) -> Self {
        Self {
            list_cached_keys: Some(list_cached_keys),
            ..Self::default()
        }
    }

    /// Whether [`Self::record_upsert`] returns an event even for an unchanged object.
    pub fn has_external_cache(&self) -> bool {
        self.list_cached_keys.is_some()
    }

    /// Marks every known object as unconfirmed until the list reports it.
    pub fn begin_list(&mut self) {
        self.unconfirmed.extend(
            self.list_cached_keys
                .iter()
                .flat_map(|list_cached_keys| list_cached_keys())
                .map(|key| (key, 0)),
        );
        self.unconfirmed.extend(std::mem::take(&mut self.present));
    }

    /// Returns the keys of the deleted objects. Call this only after a complete list.
    pub fn end_list(&mut self) -> impl Iterator<Item = ObjectKey> + use<> {
        std::mem::take(&mut self.unconfirmed).into_keys()
    }

    /// Returns the event for an object that exists, or `None` if this version was already reported.
    pub fn record_upsert<'a>(
        &mut self,
        metadata: &Metadata,
        json: &'a [u8],
    ) -> Option<WatchEvent<&'a [u8]>> {
        if self.list_cached_keys.is_some() {
            self.unconfirmed.remove(&metadata.to_key());
            return Some(WatchEvent::Upsert(metadata.to_key(), json));
        }
        let key = metadata.to_key();
        let fingerprint = metadata.compute_fingerprint();
        // Reusing the stored key shares its strings with the handler's copy.
        let (key, previous) = match self
            .present
            .remove_entry(&key)
            .or_else(|| self.unconfirmed.remove_entry(&key))
        {
            Some((key, previous)) => (key, Some(previous)),
            None => (key, None),
        };
        self.present.insert(key.clone(), fingerprint);
        (previous != Some(fingerprint)).then_some(WatchEvent::Upsert(key, json))
    }

    pub fn record_delete<K>(&mut self, metadata: &Metadata) -> WatchEvent<K> {
        let key = metadata.to_key();
        self.present.remove(&key);
        WatchEvent::Delete(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn emits_upsert(tracker: &mut ObjectTracker, name: &str, version: &str) -> bool {
        let metadata = Metadata {
            name: name.into(),
            resource_version: version.into(),
            ..Default::default()
        };
        tracker.record_upsert(&metadata, b"{}").is_some()
    }

    #[test]
    fn relist_reports_only_changes_and_deletions_after_an_incomplete_list() {
        let mut tracker = ObjectTracker::default();
        assert!(
            ["same", "edited", "deleted"]
                .iter()
                .all(|name| emits_upsert(&mut tracker, name, "1"))
        );
        tracker.begin_list();
        assert!(!emits_upsert(&mut tracker, "deleted", "1"));
        tracker.begin_list();
        assert!(!emits_upsert(&mut tracker, "same", "1"));
        assert!(emits_upsert(&mut tracker, "edited", "2"));
        assert_eq!(
            tracker.end_list().collect::<Vec<_>>(),
            [ObjectKey::cluster_scoped("deleted")]
        );
    }

    #[test]
    fn cached_key_absent_from_a_complete_list_is_deleted() {
        let mut tracker = ObjectTracker::with_external_cache(Box::new(|| {
            ["kept", "deleted"].map(ObjectKey::cluster_scoped).into()
        }));
        tracker.begin_list();
        assert!(emits_upsert(&mut tracker, "deleted", "1"));
        tracker.begin_list();
        assert!(emits_upsert(&mut tracker, "kept", "1") && emits_upsert(&mut tracker, "new", "1"));
        assert_eq!(
            tracker.end_list().collect::<Vec<_>>(),
            [ObjectKey::cluster_scoped("deleted")]
        );
        assert!(tracker.present.is_empty());
    }
}
