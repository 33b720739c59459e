//! A compact representation of a Pod.

use std::sync::Arc;

use serde::{Deserialize, de::IgnoredAny};
use smol_str::SmolStr;
use uuid::Uuid;

use super::{
    ResourceUsage, Resources, SELECTION_LABEL_PREFIX, deserialize_null_as_default,
    pod_spec::PodSpec,
};
use crate::{NodeName, WorkloadRef};

/// The maximum length of the waiting reason that a record stores.
const MAX_WAITING_REASON_CHARS: usize = 400;

/// The fields of a Pod that scheduling and status need, deserialized from API server JSON.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "RawPod")]
pub struct PodRecord {
    name: Box<str>,
    pub uid: Uuid,
    /// `spec.nodeName`, or `None` if the pod is not bound.
    pub node: Option<NodeName>,
    /// Whether the `Ready` condition is `True`.
    pub ready: bool,
    /// Whether `metadata.deletionTimestamp` is set.
    pub terminating: bool,
    /// Whether the phase is `Succeeded` or `Failed`. A finished pod uses no resources.
    pub finished: bool,
    has_negative_deletion_cost: bool,
    pub(crate) shared: Arc<SharedPodFields>,
}

/// The fields that are usually equal across the pods of one workload. The fleet index interns them.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct SharedPodFields {
    namespace: SmolStr,
    workload: Option<WorkloadRef>,
    selection_label_keys: Box<[SmolStr]>,
    waiting_reason: Option<Box<str>>,
    pub usage: ResourceUsage,
}

impl PodRecord {
    /// Returns `metadata.name`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns why the pod is not running: kube-scheduler's message, or a container's waiting
    /// reason.
    pub fn waiting_reason(&self) -> Option<&str> {
        self.shared.waiting_reason.as_deref()
    }

    /// Whether the `controller.kubernetes.io/pod-deletion-cost` annotation is negative.
    pub fn has_negative_deletion_cost(&self) -> bool {
        self.has_negative_deletion_cost
    }

    /// Returns `metadata.namespace`.
    pub fn namespace(&self) -> &str {
        &self.shared.namespace
    }

    /// Returns the pod's controller, or the Deployment if the controller is a Deployment's
    /// ReplicaSet. Compare the result with [`WorkloadRef::owns`].
    pub fn workload(&self) -> Option<&WorkloadRef> {
        self.shared.workload.as_ref()
    }

    /// Returns the `nodeSelector` keys that start with [`SELECTION_LABEL_PREFIX`].
    pub fn selection_label_keys(&self) -> &[SmolStr] {
        &self.shared.selection_label_keys
    }

    /// Returns the pod's effective resource requests.
    pub fn requests(&self) -> &Resources {
        &self.shared.usage.resources
    }

    /// Returns the node whose resources the pod uses, or `None` if the pod is unbound or finished.
    pub(crate) fn occupied_node(&self) -> Option<&NodeName> {
        self.node.as_ref().filter(|_| !self.finished)
    }
}

impl From<RawPod> for PodRecord {
    fn from(pod: RawPod) -> Self {
        let RawPod {
            metadata,
            spec,
            status,
        } = pod;
        let ready = status
            .find_condition("Ready")
            .is_some_and(|condition| condition.status == "True");
        let shared = SharedPodFields {
            workload: metadata.resolve_workload(),
            namespace: metadata.namespace,
            selection_label_keys: spec
                .node_selector
                .keys()
                .filter(|key| key.starts_with(SELECTION_LABEL_PREFIX))
                .cloned()
                .collect(),
            waiting_reason: if ready {
                None
            } else {
                status.format_waiting_reason()
            },
            usage: spec.compute_usage(),
        };
        Self {
            name: metadata.name,
            uid: metadata.uid,
            node: spec.node_name.filter(|name| !name.is_empty()),
            ready,
            terminating: metadata.deletion_timestamp.is_some(),
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            has_negative_deletion_cost: metadata
                .annotations
                .deletion_cost
                .parse::<i64>()
                .is_ok_and(|cost| cost < 0),
            shared: Arc::new(shared),
        }
    }
}

#[derive(Deserialize)]
struct RawPod {
    metadata: PodMetadata,
    #[serde(default)]
    spec: PodSpec,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodMetadata {
    namespace: SmolStr,
    name: Box<str>,
    uid: Uuid,
    deletion_timestamp: Option<IgnoredAny>,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    labels: KnownLabels,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    annotations: KnownAnnotations,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
struct KnownLabels {
    #[serde(rename = "pod-template-hash")]
    template_hash: Option<SmolStr>,
}

#[derive(Default, Deserialize)]
struct KnownAnnotations {
    #[serde(default, rename = "controller.kubernetes.io/pod-deletion-cost")]
    deletion_cost: SmolStr,
}

#[derive(Deserialize)]
struct OwnerReference {
    kind: SmolStr,
    name: SmolStr,
    controller: Option<bool>,
}

impl PodMetadata {
    fn resolve_workload(&self) -> Option<WorkloadRef> {
        let owner = self
            .owner_references
            .iter()
            .find(|owner| owner.controller == Some(true))?;
        let deployment = (self.labels.template_hash.as_deref())
            .filter(|_| owner.kind == "ReplicaSet")
            .and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
        Some(match deployment {
            Some(name) => WorkloadRef::new(&self.namespace, "Deployment", name),
            None => WorkloadRef::new(&self.namespace, &owner.kind, &owner.name),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: SmolStr,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    conditions: Vec<Condition>,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    init_container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: SmolStr,
    status: SmolStr,
    reason: SmolStr,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Default, Deserialize)]
struct ContainerState {
    waiting: Option<Condition>,
}

impl PodStatus {
    fn find_condition(&self, r#type: &str) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.r#type == r#type)
    }

    fn format_waiting_reason(&self) -> Option<Box<str>> {
        let containers = self
            .init_container_statuses
            .iter()
            .chain(&self.container_statuses);
        let waiting = containers.filter_map(|container| container.state.waiting.as_ref());
        let unscheduled = self
            .find_condition("PodScheduled")
            .filter(|condition| condition.status == "False");
        // Prefer a failure reason to `PodInitializing` and `ContainerCreating`, which are less
        // informative.
        let Condition {
            reason, message, ..
        } = unscheduled.or_else(|| {
            waiting.min_by_key(|state| {
                matches!(
                    state.reason.as_str(),
                    "PodInitializing" | "ContainerCreating"
                )
            })
        })?;
        let text = if message.is_empty() {
            reason.to_string()
        } else {
            format!("{reason}: {message}")
        };
        Some(
            text.chars()
                .take(MAX_WAITING_REASON_CHARS)
                .collect::<String>()
                .into(),
        )
    }
}
