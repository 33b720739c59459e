//! Typed access to a workload's JSON that preserves the fields that Landfall does not know.

use landfall_api::{kinds::Kind, well_known};
use landfall_scheduler::WorkloadRef;
use serde_json::{Map, Value};

use crate::manifest::{ObjectId, ensure_object_at};

/// Builds the scheduler's reference to the workload `id` in `namespace`.
pub fn build_workload_ref(namespace: &str, id: &ObjectId) -> WorkloadRef {
    WorkloadRef::new(namespace, &id.kind.name, &id.name)
}

/// Returns the path of the pod template in an object of `kind`.
pub fn get_pod_template_path(kind: &Kind) -> &'static [&'static str] {
    if kind.is_builtin_named("CronJob") {
        &["spec", "jobTemplate", "spec", "template"]
    } else {
        &["spec", "template"]
    }
}

/// Returns the pod template of `manifest`, if it is a workload. A custom kind is a workload if
/// `spec.template` has containers.
pub fn get_pod_template<'a>(kind: &Kind, manifest: &'a Value) -> Option<&'a Value> {
    let template = get_pod_template_path(kind)
        .iter()
        .fold(manifest, |value, key| &value[*key]);
    (kind.is_workload() || template["spec"]["containers"].is_array()).then_some(template)
}

/// Returns `spec.replicas` of `manifest`, if it is a valid count.
pub fn get_spec_replicas(manifest: &Value) -> Option<u32> {
    manifest["spec"]["replicas"]
        .as_u64()
        .and_then(|replicas| replicas.try_into().ok())
}

/// Iterates over the init containers and the containers of `pod_spec`.
pub fn iter_containers(pod_spec: &Value) -> impl Iterator<Item = &Value> {
    iter_items(&pod_spec["initContainers"]).chain(iter_items(&pod_spec["containers"]))
}

/// Iterates over the items of `list`. A value that is not an array has no items.
pub fn iter_items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A mutable manifest with a pod template: the argument of workload hooks.
pub struct WorkloadManifest<'a> {
    pub id: &'a ObjectId,
    json: &'a mut Value,
}

impl<'a> WorkloadManifest<'a> {
    /// Wraps `json`, whose identity is `id`. Returns `None` if it has no pod template.
    pub fn new(id: &'a ObjectId, json: &'a mut Value) -> Option<Self> {
        get_pod_template(&id.kind, json)?;
        Some(Self { id, json })
    }

    /// The whole manifest.
    pub fn json(&self) -> &Value {
        self.json
    }

    /// Returns the object at `path` in the pod template, creating it if it is missing.
    pub fn ensure_template_object(&mut self, path: &[&str]) -> &mut Map<String, Value> {
        ensure_object_at(
            self.json,
            &[get_pod_template_path(&self.id.kind), path].concat(),
        )
    }

    /// Iterates over the image of each container and init container.
    pub fn images_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let lists = self.ensure_template_object(&["spec"]).iter_mut();
        lists
            .filter(|(key, _)| matches!(key.as_str(), "containers" | "initContainers"))
            .filter_map(|(_, list)| list.as_array_mut())
            .flatten()
            .filter_map(|container| match container.get_mut("image") {
                Some(Value::String(image)) => Some(image),
                _ => None,
            })
    }

    /// Makes `label` Landfall's only entry in the `nodeSelector`. A manifest that was exported from
    /// a member already has such an entry.
    pub fn set_node_selector(&mut self, label: Option<(&str, &str)>) {
        let selector = self.ensure_template_object(&["spec", "nodeSelector"]);
        selector.retain(|key, _| !key.starts_with(well_known::SELECT_PREFIX));
        selector.extend(label.map(|(key, value)| (key.into(), value.into())));
        if selector.is_empty() {
            self.ensure_template_object(&["spec"])
                .remove("nodeSelector");
        }
    }

    /// Sets `spec.replicas`.
    pub fn set_replicas(&mut self, replicas: u32) {
        ensure_object_at(self.json, &["spec"]).insert("replicas".into(), replicas.into());
    }
}
