//! The tombstones of deleted FleetRoleBindings and FleetRoles, in a ConfigMap on the hub. They
//! outlast a restore of a member, which loses that member's own tombstones.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Resource;
use landfall_multicluster::{Cluster, Error, ListSource, ResourcePath, WatchEvent};
use landfall_rbac::RevocationTombstones;
use serde::de::IgnoredAny;

use crate::object::{METADATA_WRITE, to_json};

/// The name of the ConfigMap in Landfall's namespace.
pub const CONFIG_MAP_NAME: &str = "landfall-revocations";
const DATA_KEY: &str = "revoked";

/// The hub's tombstones, and which of them are stored.
#[derive(Default)]
pub struct HubTombstones {
    all: RevocationTombstones,
    stored: RevocationTombstones,
    unsaved: RevocationTombstones,
}

impl HubTombstones {
    /// The stored and the unsaved tombstones.
    pub fn all(&self) -> &RevocationTombstones {
        &self.all
    }

    /// The tombstones that must still be written.
    pub fn unsaved(&self) -> &RevocationTombstones {
        &self.unsaved
    }

    /// Records that the hub object with `uid` was deleted at `generation`.
    pub fn record_deletion(&mut self, uid: String, generation: i64) {
        if !self.stored.contains(&uid, generation) {
            self.all.record_revocation(uid.clone(), generation);
            self.unsaved.record_revocation(uid, generation);
        }
    }

    /// Returns whether the tombstone of `object` is stored.
    pub fn is_stored(&self, object: &impl Resource) -> bool {
        let metadata = object.meta();
        self.stored.contains(
            metadata.uid.as_deref().unwrap_or_default(),
            metadata.generation.unwrap_or_default(),
        )
    }

    /// Records that the ConfigMap contains `text`. Returns whether that changed `all`.
    pub fn set_stored(&mut self, text: &str) -> bool {
        self.stored = RevocationTombstones::default();
        self.stored.merge_serialized(text);
        self.unsaved.remove_contained_in(&self.stored);
        let previous = std::mem::replace(&mut self.all, self.unsaved.clone());
        self.all.merge_serialized(text);
        self.all != previous
    }
}

fn build_collection_path(namespace: &str) -> ResourcePath {
    ResourcePath::of::<ConfigMap>().in_namespace(namespace)
}

fn get_text(config_map: &ConfigMap) -> &str {
    let text = config_map.data.as_ref().and_then(|data| data.get(DATA_KEY));
    text.map_or("", String::as_str)
}

/// Watches the ConfigMap in `namespace`, and passes each version of its text to `handle_text`.
pub fn spawn_watch(hub: &Cluster, namespace: &str, handle_text: impl Fn(&str) + Send + 'static) {
    let source = ListSource::new(build_collection_path(namespace))
        .with_field_selector(format!("metadata.name={CONFIG_MAP_NAME}"));
    hub.spawn_watch("hub-tombstones", source, move |event| {
        if let WatchEvent::Upsert(_, config_map) = event {
            handle_text(get_text(&config_map));
        }
    });
}

/// Adds `tombstones` to the ConfigMap in `namespace`. Returns the text that it then contains.
pub async fn save_tombstones(
    hub: &Cluster,
    namespace: &str,
    mut tombstones: RevocationTombstones,
) -> Result<String, Error> {
    let collection = build_collection_path(namespace);
    let path = collection.clone().with_name(CONFIG_MAP_NAME);
    let mut config_map: ConfigMap = hub.get_opt(&path).await?.unwrap_or_default();
    tombstones.merge_serialized(get_text(&config_map));
    let text = tombstones.serialize_entries();
    if text == get_text(&config_map) {
        return Ok(text);
    }
    config_map.metadata.name = Some(CONFIG_MAP_NAME.into());
    config_map.data = Some([(DATA_KEY.into(), text.clone())].into());
    let body = to_json(&config_map);
    if config_map.metadata.resource_version.is_some() {
        hub.replace::<IgnoredAny>(&path, body, METADATA_WRITE)
            .await?;
    } else {
        hub.create::<IgnoredAny>(&collection, body, METADATA_WRITE)
            .await?;
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deletion_stays_unsaved_until_the_config_map_contains_it() {
        let mut tombstones = HubTombstones::default();
        tombstones.record_deletion("new".into(), 2);
        tombstones.set_stored("old:1,new:1");
        assert_eq!(tombstones.all().serialize_entries(), "old:1,new:2");
        assert_eq!(tombstones.unsaved().serialize_entries(), "new:2");
        assert!(!tombstones.set_stored("old:1,new:2"));
        assert!(tombstones.unsaved().is_empty());
    }

    #[test]
    fn tombstone_evicted_by_the_leader_is_not_written_again() {
        let mut tombstones = HubTombstones::default();
        tombstones.set_stored("oldest:1,old:1");
        assert!(tombstones.set_stored("old:1,new:1"));
        assert_eq!(tombstones.all().serialize_entries(), "old:1,new:1");
        assert!(tombstones.unsaved().is_empty());
    }
}
