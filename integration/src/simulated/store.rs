//! One simulated member's objects, and the event history that serves its watches.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde_json::{Value, json};
use tokio::sync::watch;

use crate::{as_str, get_name, objects::format_current_time};

/// An object as serialized JSON, because a large fleet would need many times the memory for parsed
/// values.
pub(super) struct StoredObject {
    pub labels: BTreeMap<String, String>,
    pub json: String,
}

/// One watch event, with the resource version that it created.
pub(super) struct StoreEvent {
    pub version: u64,
    pub event_type: &'static str,
    pub object: Arc<StoredObject>,
}

/// The objects and the event history of one resource type.
#[derive(Default)]
pub(super) struct Collection {
    /// The objects by `namespace/name`.
    pub objects: BTreeMap<String, Arc<StoredObject>>,
    pub history: watch::Sender<Vec<StoreEvent>>,
}

/// All collections of one member.
#[derive(Default)]
pub(super) struct ObjectStore {
    /// The latest resource version.
    pub version: u64,
    collections: HashMap<String, Collection>,
}

/// Returns the plural resource name of `kind`.
pub(super) fn to_plural(kind: &str) -> String {
    format!("{}s", kind.to_lowercase())
}

impl StoredObject {
    /// Parses the stored JSON.
    pub fn to_value(&self) -> Value {
        serde_json::from_str(&self.json).expect("parse a stored object")
    }
}

impl ObjectStore {
    /// Returns the collection `plural`, which is created if it does not exist.
    pub fn collection_mut(&mut self, plural: &str) -> &mut Collection {
        self.collections.entry(plural.to_owned()).or_default()
    }

    /// Returns a parsed copy of an object.
    pub fn get(&mut self, plural: &str, namespace: &str, name: &str) -> Option<Value> {
        self.collection_mut(plural)
            .objects
            .get(&format!("{namespace}/{name}"))
            .map(|stored| stored.to_value())
    }

    /// Stores `object`. An object without a UID is treated as new.
    pub fn put(&mut self, mut object: Value) -> Arc<StoredObject> {
        let is_new = object["metadata"]["uid"].is_null();
        if is_new {
            let uid = format!("00000000-0000-4000-8000-{:012x}", fastrand::u64(..1 << 48));
            json_patch::merge(
                &mut object["metadata"],
                &json!({"uid": uid, "generation": 1, "creationTimestamp": format_current_time()}),
            );
        }
        self.record_event(if is_new { "ADDED" } else { "MODIFIED" }, object)
    }

    /// Removes `object`, and returns its final state.
    pub fn remove(&mut self, object: Value) -> Arc<StoredObject> {
        self.record_event("DELETED", object)
    }

    fn record_event(&mut self, event_type: &'static str, mut object: Value) -> Arc<StoredObject> {
        self.version += 1;
        let version = self.version;
        object["metadata"]["resourceVersion"] = version.to_string().into();
        let labels =
            serde_json::from_value(object["metadata"]["labels"].clone()).unwrap_or_default();
        let stored = Arc::new(StoredObject {
            labels,
            json: object.to_string(),
        });

        let key = format!(
            "{}/{}",
            as_str(&object["metadata"]["namespace"]),
            get_name(&object)
        );
        let collection = self.collection_mut(&to_plural(as_str(&object["kind"])));
        match event_type {
            "DELETED" => collection.objects.remove(&key),
            _ => collection.objects.insert(key, stored.clone()),
        };
        collection.history.send_modify(|history| {
            history.push(StoreEvent {
                version,
                event_type,
                object: stored.clone(),
            })
        });
        stored
    }
}
