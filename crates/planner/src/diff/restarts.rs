//! Decides the annotations that restart a workload's pods after their configuration changes.
//!
//! They depend on the member's state, so they are not part of an object's hash.

use std::collections::BTreeMap;

use landfall_api::{digest::compute_digest, well_known};
use serde_json::Value;
use smol_str::SmolStr;

use crate::{
    health::RestartAnnotations,
    manifest::{ObjectId, ensure_object_at},
    render::DesiredObject,
    workload::{get_pod_template, get_pod_template_path, iter_containers, iter_items},
};

/// Replaces the digest of data that is not the desired version. It equals no digest, so the pods
/// restart once the desired version is in the member.
const UNKNOWN_DIGEST: SmolStr = SmolStr::new_static("unknown");

/// The state of a ConfigMap, Secret or ServiceAccount whose copy is not the desired version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DataState {
    /// The copy is written before the workloads, by the same diff.
    Changing,
    /// The copy cannot be written yet.
    Delayed,
}

/// The input of [`compute_restart_annotations`].
pub struct RestartInput<'a> {
    /// All rendered objects.
    pub objects: &'a [DesiredObject],
    /// The objects whose copies are not the desired version.
    pub data_states: &'a BTreeMap<ObjectId, DataState>,
    /// Whether `restartOnChange` is `false`.
    pub never_restarts: bool,
}

/// A ConfigMap or Secret that a container reads only when it starts.
struct DataReference<'a> {
    kind: &'static str,
    name: &'a Value,
    /// `None` for all keys.
    key: Option<&'a str>,
}

/// Returns the annotations that `object` must have. `live` are those that it has in the member, or
/// `None` if it is being created.
pub fn compute_restart_annotations(
    input: &RestartInput<'_>,
    object: &DesiredObject,
    live: Option<&RestartAnnotations>,
) -> RestartAnnotations {
    let Some(template) = get_pod_template(&object.id.kind, &object.body) else {
        return RestartAnnotations::default();
    };
    if let Some(digest) = template["metadata"]["annotations"][well_known::DEPENDENCIES].as_str() {
        let is_delayed = input
            .data_states
            .values()
            .any(|state| *state == DataState::Delayed);
        let live_digest = live.and_then(|live| live.dependencies_digest.clone());
        return RestartAnnotations {
            dependencies_digest: Some(if is_delayed {
                live_digest.unwrap_or(UNKNOWN_DIGEST)
            } else {
                digest.into()
            }),
            ..RestartAnnotations::default()
        };
    }
    let unchanged = RestartAnnotations {
        dependencies_digest: None,
        ..live.cloned().unwrap_or_default()
    };
    let has_rolling_update = ["Deployment", "StatefulSet", "DaemonSet"]
        .iter()
        .any(|name| object.id.kind.is_builtin_named(name));
    if input.never_restarts || !has_rolling_update {
        return unchanged;
    }
    let references = list_data_references(&template["spec"]);
    if references.is_empty() {
        return RestartAnnotations::default();
    }
    let mut state = None;
    let mut values = Vec::new();
    for reference in &references {
        let Some(source) = input.objects.iter().find(|source| {
            source.id.kind.is_builtin_named(reference.kind) && *reference.name == *source.id.name
        }) else {
            continue;
        };
        state = state.max(input.data_states.get(&source.id).copied());
        values.push(["data", "binaryData"].map(|field| {
            reference
                .key
                .map_or(&source.body[field], |key| &source.body[field][key])
        }));
    }
    // The first pods of a new workload start after the write of the data.
    let state = state.filter(|state| live.is_some() || *state == DataState::Delayed);
    update_data_digests(unchanged, compute_digest(&values), state)
}

/// Returns `live`, updated for data with `digest` that is in `state`. The pod template has no
/// annotation while the data is what the first pods read, so that neither an upgrade of Landfall
/// nor a rollback creates a new template.
fn update_data_digests(
    live: RestartAnnotations,
    digest: SmolStr,
    state: Option<DataState>,
) -> RestartAnnotations {
    let initial_digest = live.initial_data_digest.unwrap_or_else(|| {
        if state.is_some() {
            UNKNOWN_DIGEST
        } else {
            digest.clone()
        }
    });
    RestartAnnotations {
        data_digest: if state == Some(DataState::Delayed) {
            live.data_digest
        } else {
            (digest != initial_digest).then_some(digest)
        },
        initial_data_digest: Some(initial_digest),
        dependencies_digest: None,
    }
}

/// Returns whether changing the annotations from `live` to `desired` restarts the pods.
pub fn requires_restart(desired: &RestartAnnotations, live: &RestartAnnotations) -> bool {
    desired.data_digest != live.data_digest
        || (desired.dependencies_digest.is_some()
            && desired.dependencies_digest != live.dependencies_digest)
}

/// Returns whether the workload must be written now to record that its pods have outdated data.
/// Any other initial digest is recorded with the next write.
pub fn must_record_outdated_data(desired: &RestartAnnotations, live: &RestartAnnotations) -> bool {
    live.initial_data_digest.is_none() && desired.initial_data_digest == Some(UNKNOWN_DIGEST)
}

/// Returns the body of `object` with `annotations`.
pub fn build_annotated_body(object: &DesiredObject, annotations: &RestartAnnotations) -> Value {
    let mut body = object.body.clone();
    let template_path = get_pod_template_path(&object.id.kind);
    for (path, key, value) in [
        (
            &[][..],
            well_known::INITIAL_DATA_DIGEST,
            &annotations.initial_data_digest,
        ),
        (
            template_path,
            well_known::DATA_DIGEST,
            &annotations.data_digest,
        ),
        (
            template_path,
            well_known::DEPENDENCIES,
            &annotations.dependencies_digest,
        ),
    ] {
        if let Some(value) = value {
            ensure_object_at(&mut body, &[path, &["metadata", "annotations"]].concat())
                .insert(key.into(), value.as_str().into());
        }
    }
    body
}

/// Lists what the containers of `pod_spec` read through `env`, `envFrom` and `subPath`.
fn list_data_references(pod_spec: &Value) -> Vec<DataReference<'_>> {
    let mut references = Vec::new();
    let mut add_reference = |kind, name, key| {
        if Value::is_string(name) {
            references.push(DataReference { kind, name, key });
        }
    };
    for container in iter_containers(pod_spec) {
        for source in iter_items(&container["envFrom"]) {
            add_reference("ConfigMap", &source["configMapRef"]["name"], None);
            add_reference("Secret", &source["secretRef"]["name"], None);
        }
        for variable in iter_items(&container["env"]) {
            for (kind, field) in [("ConfigMap", "configMapKeyRef"), ("Secret", "secretKeyRef")] {
                let selector = &variable["valueFrom"][field];
                add_reference(kind, &selector["name"], selector["key"].as_str());
            }
        }
        for mount in iter_items(&container["volumeMounts"]) {
            let sub_path = mount["subPath"].as_str().filter(|path| !path.is_empty());
            if sub_path.is_none() && !mount["subPathExpr"].is_string() {
                continue;
            }
            let sources = iter_items(&pod_spec["volumes"])
                .filter(|volume| volume["name"] == mount["name"])
                .flat_map(|volume| iter_items(&volume["projected"]["sources"]).chain([volume]));
            for source in sources {
                for (kind, field, name_field) in [
                    ("ConfigMap", "configMap", "name"),
                    ("Secret", "secret", "name"),
                    ("Secret", "secret", "secretName"),
                ] {
                    let name = &source[field][name_field];
                    // Without `items`, each key is a file with that name.
                    let items = &source[field]["items"];
                    if iter_items(items).next().is_none() {
                        add_reference(kind, name, sub_path);
                    }
                    for item in iter_items(items).filter(|item| is_mounted(item, sub_path)) {
                        add_reference(kind, name, item["key"].as_str());
                    }
                }
            }
        }
    }
    references
}

/// Returns whether the path of a volume's `item` is `sub_path` or is below it.
fn is_mounted(item: &Value, sub_path: Option<&str>) -> bool {
    let path = std::path::Path::new(item["path"].as_str().unwrap_or_default());
    sub_path.is_none_or(|sub_path| path.starts_with(sub_path))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_data_read_at_startup_is_referenced() {
        let items = json!([{"key": "crt", "path": "tls/crt"}, {"key": "other", "path": "other"}]);
        let pod_spec = json!({
            "containers": [{
                "envFrom": [{"configMapRef": {"name": "all"}}],
                "env": [{"valueFrom": {"secretKeyRef": {"name": "one", "key": "token"}}}],
                "volumeMounts": [
                    {"name": "directory"},
                    {"name": "file", "subPath": "app.conf"},
                    {"name": "items", "subPath": "tls"},
                ],
            }],
            "volumes": [
                {"name": "directory", "configMap": {"name": "reloaded"}},
                {"name": "file", "configMap": {"name": "file"}},
                {"name": "items", "secret": {"secretName": "items", "items": items}},
            ],
        });
        let references: Vec<_> = list_data_references(&pod_spec)
            .iter()
            .map(|reference| (reference.name.as_str().unwrap(), reference.key))
            .collect();
        let expected = [
            ("all", None),
            ("one", Some("token")),
            ("file", Some("app.conf")),
            ("items", Some("crt")),
        ];
        assert_eq!(references, expected);
    }

    #[test]
    fn workload_without_annotations_is_not_written_while_data_is_unchanged() {
        let live = RestartAnnotations::default();
        let desired = update_data_digests(live.clone(), "first".into(), None);
        assert!(!requires_restart(&desired, &live) && !must_record_outdated_data(&desired, &live));
    }

    #[test]
    fn workload_without_annotations_restarts_on_first_change() {
        let live = RestartAnnotations::default();
        let desired = update_data_digests(live.clone(), "second".into(), Some(DataState::Changing));
        assert!(requires_restart(&desired, &live));
    }

    #[test]
    fn restart_follows_delayed_change_and_rollback_restores_template() {
        let first = update_data_digests(RestartAnnotations::default(), "first".into(), None);
        let delayed = update_data_digests(first.clone(), "second".into(), Some(DataState::Delayed));
        assert_eq!(delayed, first);
        let second = update_data_digests(delayed, "second".into(), None);
        assert!(requires_restart(&second, &first));
        assert_eq!(update_data_digests(second, "first".into(), None), first);
    }
}
