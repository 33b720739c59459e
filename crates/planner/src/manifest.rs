//! Manifests as raw JSON: their identity, and the removal of the fields that a cluster adds.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use landfall_api::kinds::Kind;
use serde_json::{Map, Value};
use smol_str::SmolStr;

/// The kind and name of an object within one namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId {
    pub kind: Kind,
    pub name: SmolStr,
}

impl ObjectId {
    /// Returns the identity of `manifest`, or the path of a required field that is missing.
    pub fn from_manifest(manifest: &Value) -> Result<Self, &'static str> {
        let read_string = |value: &'_ Value, field| {
            value
                .as_str()
                .filter(|text| !text.is_empty())
                .map(SmolStr::new)
                .ok_or(field)
        };
        let kind = Kind::from_api_version(
            &read_string(&manifest["apiVersion"], "apiVersion")?,
            &read_string(&manifest["kind"], "kind")?,
        );
        Ok(Self {
            kind,
            name: read_string(&manifest["metadata"]["name"], "metadata.name")?,
        })
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.kind.name, self.name)
    }
}

/// Returns whether `name` is safe as one segment of an API path. The member validates the other
/// rules.
pub fn is_path_safe(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && name.len() <= 253 && !name.contains(['/', '%', ','])
}

/// Returns the length in bytes of `value` as JSON, without allocating the text.
pub fn compute_json_size(value: &impl serde::Serialize) -> usize {
    struct Counter(usize);
    impl std::io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).map_or(usize::MAX, |()| counter.0)
}

const SERVER_METADATA_FIELDS: [&str; 10] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
    "ownerReferences",
    "finalizers",
];

/// Prefixes of the labels and annotations that a cluster, kubectl or Landfall itself adds.
const SERVER_KEY_PREFIXES: [&str; 8] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-provisioner",
    "batch.kubernetes.io/",
    "landfall.dev/",
];

/// Flattens Lists and removes the fields that a cluster adds, so that an exported object is
/// equivalent to its source manifest.
pub fn sanitize_manifests(manifests: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut sanitized = Vec::new();
    for mut manifest in manifests {
        let is_list = manifest["kind"]
            .as_str()
            .is_some_and(|kind| kind.ends_with("List"));
        match manifest.get_mut("items") {
            Some(Value::Array(items)) if is_list => {
                sanitized.extend(sanitize_manifests(std::mem::take(items)))
            }
            _ => {
                sanitize_object(&mut manifest);
                sanitized.push(manifest);
            }
        }
    }
    sanitized
}

/// Removes null fields and the fields that a cluster adds from `manifest`, which is not a List.
pub fn sanitize_object(manifest: &mut Value) {
    let is_exported = ["uid", "resourceVersion", "creationTimestamp"]
        .iter()
        .any(|key| manifest["metadata"][key].is_string());
    remove_null_fields(manifest);
    remove_fields(manifest, "", &["status"]);
    remove_fields(manifest, "/metadata", &SERVER_METADATA_FIELDS);
    remove_metadata_keys(manifest, "/metadata", &SERVER_KEY_PREFIXES);
    let Ok(ObjectId { kind, .. }) = ObjectId::from_manifest(manifest) else {
        return;
    };
    if kind.is_builtin_named("Secret") {
        encode_string_data(manifest);
    } else if kind.is_builtin_named("Service") && manifest["spec"]["clusterIP"] != "None" {
        remove_fields(manifest, "/spec", &["clusterIP", "clusterIPs"]);
    } else if kind.is_builtin_named("Job") && manifest["spec"]["manualSelector"] != true {
        remove_fields(manifest, "/spec", &["selector"]);
        for metadata in ["/metadata", "/spec/template/metadata"] {
            remove_metadata_keys(
                manifest,
                metadata,
                &["batch.kubernetes.io/", "controller-uid", "job-name"],
            );
        }
    }
    if is_exported {
        remove_allocated_fields(manifest, &kind);
    }
}

/// Removes the fields that the source cluster allocated. Only for exported objects: in a
/// hand-written manifest these fields are intended.
fn remove_allocated_fields(manifest: &mut Value, kind: &Kind) {
    if kind.is_builtin_named("Service") {
        remove_fields(manifest, "/spec", &["healthCheckNodePort", "ipFamilies"]);
        if manifest["spec"]["type"] == "LoadBalancer" {
            let ports = manifest
                .pointer_mut("/spec/ports")
                .and_then(Value::as_array_mut);
            for port in ports.into_iter().flatten() {
                remove_fields(port, "", &["nodePort"]);
            }
        }
    } else if kind.is_builtin_named("PersistentVolumeClaim") {
        remove_fields(manifest, "/spec", &["volumeName"]);
    } else if kind.is_builtin_named("ServiceAccount") {
        remove_fields(manifest, "", &["secrets"]);
    }
}

/// Moves `stringData` into `data`, as the API server does. Otherwise drift in `data` would not be
/// detected.
fn encode_string_data(secret: &mut Value) {
    let Some(fields) = secret["stringData"]
        .as_object()
        .filter(|fields| fields.values().all(Value::is_string))
    else {
        return;
    };
    let encode = |(key, text): (&String, &Value)| {
        (
            key.clone(),
            STANDARD.encode(text.as_str().unwrap_or("")).into(),
        )
    };
    let encoded: Map<String, Value> = fields.iter().map(encode).collect();
    ensure_object_at(secret, &["data"]).extend(encoded);
    remove_fields(secret, "", &["stringData"]);
}

fn remove_null_fields(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            for field in fields.values_mut() {
                remove_null_fields(field);
            }
        }
        Value::Array(items) => {
            for item in items {
                remove_null_fields(item);
            }
        }
        _ => {}
    }
}

/// Removes `keys` from the object at `pointer`.
pub fn remove_fields(value: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(Value::Object(fields)) = value.pointer_mut(pointer) {
        for key in keys {
            fields.remove(*key);
        }
    }
}

/// Removes the labels and annotations that start with any of `prefixes` from the metadata at
/// `pointer`.
pub fn remove_metadata_keys(value: &mut Value, pointer: &str, prefixes: &[&str]) {
    let Some(Value::Object(metadata)) = value.pointer_mut(pointer) else {
        return;
    };
    for section in ["labels", "annotations"] {
        if let Some(Value::Object(entries)) = metadata.get_mut(section) {
            entries.retain(|key, _| !prefixes.iter().any(|prefix| key.starts_with(prefix)));
            if entries.is_empty() {
                metadata.remove(section);
            }
        }
    }
}

/// Returns the object at `path` in `value`. A missing or non-object value on the path is replaced
/// by an empty object.
pub fn ensure_object_at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Map<String, Value> {
    if !value.is_object() {
        *value = Value::Object(Map::new());
    }
    let Value::Object(fields) = value else {
        unreachable!("the value was replaced by an object above")
    };
    match path {
        [] => fields,
        [first, rest @ ..] => ensure_object_at(fields.entry(*first).or_insert(Value::Null), rest),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn exported_list_sanitizes_to_source_manifests() {
        let source = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"},
            "spec": {"ports": [{"port": 80}]},
        });
        let exported = json!({"apiVersion": "v1", "kind": "List", "items": [{
            "apiVersion": "v1", "kind": "Service", "status": {},
            "metadata": {
                "name": "web", "uid": "u", "resourceVersion": "7", "managedFields": [],
                "creationTimestamp": null,
                "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
            },
            "spec": {
                "ports": [{"port": 80}], "clusterIP": "10.0.0.9", "clusterIPs": ["10.0.0.9"],
                "ipFamilies": ["IPv4"],
            },
        }]});
        assert_eq!(sanitize_manifests([exported]), [source]);
    }

    #[test]
    fn headless_service_keeps_cluster_ip_none() {
        let service = json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"},
            "spec": {"clusterIP": "None"},
        });
        assert_eq!(sanitize_manifests([service.clone()]), [service]);
    }

    #[test]
    fn string_data_is_encoded_into_data() {
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"},
            "stringData": {"a": "b"},
        });
        let sanitized = &sanitize_manifests([secret])[0];
        assert_eq!(
            (&sanitized["data"], sanitized.get("stringData")),
            (&json!({"a": "Yg=="}), None)
        );
    }
}
