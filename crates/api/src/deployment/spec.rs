//! The spec of a SelectiveDeployment.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Area, SelectiveDeploymentStatus, Selector};
use crate::{
    AnyObject, GoDuration, IntOrPercent,
    values::{restrict_kinds, restrict_to_label_operators},
};

const EXISTING_KINDS: &[&str] = &[
    "Deployment",
    "DaemonSet",
    "StatefulSet",
    "ReplicaSet",
    "CronJob",
];
const DEPENDENCY_KINDS: &[&str] = &["ConfigMap", "Secret", "ServiceAccount"];

/// The objects to deploy, the nodes to run them on, and the rollout strategy.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "landfall.dev",
    version = "v1alpha1",
    kind = "SelectiveDeployment",
    namespaced,
    shortname = "sd",
    category = "landfall",
    status = "SelectiveDeploymentStatus",
    derive = "PartialEq",
    doc = "Deploys manifests to the nodes of a fleet that are selected by location.",
    printcolumn = r#"{"name":"Ready","type":"string",
        "jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string",
        "jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Clusters","type":"integer","jsonPath":".status.clusters"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodeCount"}"#,
    printcolumn = r#"{"name":"Pods","type":"integer","jsonPath":".status.readyPods"}"#,
    printcolumn = r#"{"name":"Desired","type":"integer","jsonPath":".status.desiredPods"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Revision","type":"integer","priority":1,
        "jsonPath":".status.revision"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,
        "jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct SelectiveDeploymentSpec {
    /// The namespaced objects to apply in each selected member, written as for a single cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub manifests: Vec<AnyObject>,
    /// Workloads that another tool manages in the members. Landfall constrains them to the selected
    /// nodes with a `nodeSelector`, and never creates or deletes them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), transform = restrict_kinds(EXISTING_KINDS))]
    pub existing: Vec<LocalReference>,
    /// ConfigMaps, Secrets and ServiceAccounts in this namespace to copy to the members, in
    /// addition to those that pod templates reference.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), transform = restrict_kinds(DEPENDENCY_KINDS))]
    pub dependencies: Vec<LocalReference>,
    /// `true` restarts the pods when any dependency changes, and `false` never does. Default: pods
    /// restart when data that they read through `env`, `envFrom` or `subPath` changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_on_change: Option<bool>,
    /// A label selector on members. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = restrict_to_label_operators)]
    pub clusters: Option<LabelSelector>,
    /// Selects the nodes to run on; the result is the union of all selectors. Default: every node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub selectors: Vec<Selector>,
    /// Nodes to exclude. Takes precedence over `selectors`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), extend("x-kubernetes-validations" = [
        {
            "rule": "self.all(area, !has(area.near) || has(area.near.radiusKm))",
            "message": "near needs radiusKm in exclude",
        },
    ]))]
    pub exclude: Vec<Area>,
    /// How a workload's replica count is interpreted. `PerCluster`: each member runs that count.
    /// `PerNode`: the count is multiplied by the member's selected nodes. `Total`: the count is
    /// divided among the members.
    #[serde(default)]
    pub replicas: ReplicaMode,
    /// Patches to the manifests for specific members, applied in order and before `images`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024))]
    pub overrides: Vec<Override>,
    /// Replacements for container images.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<ImageOverride>,
    /// When to replace the nodes and members that `count` or `replicas: Total` selected.
    #[serde(default)]
    pub failover: FailoverSpec,
    /// The strategy for rolling out a new revision to the members.
    #[serde(default)]
    pub rollout: RolloutSpec,
    /// The number or percentage of members that may be unavailable or unreachable while the
    /// Available condition stays true.
    #[serde(default)]
    pub max_unavailable_clusters: IntOrPercent,
    /// `Managed`, `Unmanaged` (Landfall does not modify the objects in the members) or `Removed`
    /// (Landfall deletes them, and this object remains).
    #[serde(default)]
    pub management_state: ManagementState,
    /// What happens to the objects in the members when this object is deleted: `Delete` or
    /// `Orphan`.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// Whether to adopt an unowned or orphaned object that has the same name as a manifest.
    #[serde(default)]
    pub adopt: bool,
}

/// An object in the SelectiveDeployment's namespace.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[schemars(rename = "Reference")]
pub struct LocalReference {
    /// The object's kind.
    pub kind: String,
    /// The object's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// How a workload's replica count is interpreted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReplicaMode {
    #[default]
    PerCluster,
    PerNode,
    Total,
}

/// A patch to the manifests for the selected members.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.patch) != has(self.mergePatch)",
        "message": "give one of patch and mergePatch",
    },
]))]
pub struct Override {
    /// A label selector on members. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = restrict_to_label_operators)]
    pub clusters: Option<LabelSelector>,
    /// The manifests to patch. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<OverrideTarget>,
    /// A JSON patch. Values may contain `${member.name}`, `${member.labels.KEY}` and
    /// `${member.annotations.KEY}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<Vec<AnyObject>>,
    /// A merge patch in which containers and their env merge by name. Values expand as in `patch`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merge_patch: Option<AnyObject>,
}

/// Selects the manifests that an override patches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OverrideTarget {
    /// Matches only manifests of this kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Matches only manifests with this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// Replaces the name or tag of a container image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageOverride {
    /// The image name as it appears in the manifests, without a tag or digest.
    #[schemars(length(min = 1))]
    pub name: String,
    /// The replacement image name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub new_name: Option<String>,
    /// The replacement for the image's tag and digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub new_tag: Option<String>,
}

/// When selected nodes and members are replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FailoverSpec {
    /// Whether failover is enabled. Default: true, unless there is a persistent volume, a Job or a
    /// custom workload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// How long a node may be lost or cordoned before it is replaced.
    pub node_after: GoDuration,
    /// How long a member may be unreachable before it is replaced.
    pub cluster_after: GoDuration,
}

impl Default for FailoverSpec {
    fn default() -> Self {
        Self {
            enabled: None,
            node_after: GoDuration::from_secs(30),
            cluster_after: GoDuration::from_secs(300),
        }
    }
}

/// The strategy for rolling out a new revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutSpec {
    /// Groups of members that are updated in order. Members in no stage are updated last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub stages: Vec<StageSpec>,
    /// The number or percentage of members that are updated concurrently; at least one. The initial
    /// placement is not limited.
    pub max_concurrent: IntOrPercent,
    /// The number or percentage of placed members, rounded up, that may lose the workload within 10
    /// minutes because they are no longer selected. `100%` disables the removal limit.
    pub max_removals: IntOrPercent,
    /// The number of members that may fail before `onFailure` applies.
    #[schemars(range(max = 1000000))]
    pub max_failures: u32,
    /// The time within which a member must become updated and available. Must not be zero.
    #[schemars(extend("allOf" = [{"pattern": "[1-9]"}]))]
    pub progress_deadline: GoDuration,
    /// The action when more than `maxFailures` members fail: `Pause`, or `Rollback` to the last
    /// completed revision.
    pub on_failure: OnFailure,
}

impl Default for RolloutSpec {
    fn default() -> Self {
        Self {
            stages: Vec::new(),
            max_concurrent: IntOrPercent::Percent(10),
            max_removals: IntOrPercent::Percent(25),
            max_failures: 0,
            progress_deadline: GoDuration::from_secs(900),
            on_failure: OnFailure::Pause,
        }
    }
}

/// One stage of a rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StageSpec {
    /// A label selector on members. A member belongs to the first stage that selects it.
    #[schemars(transform = restrict_to_label_operators)]
    pub clusters: LabelSelector,
    /// How long each member must stay updated and available before the next stage starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<GoDuration>,
}

/// The action when a rollout fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Pause,
    Rollback,
}

/// Whether Landfall reconciles the objects in the members.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ManagementState {
    #[default]
    Managed,
    Unmanaged,
    Removed,
}

/// What happens to the objects in the members when their owner is deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Orphan,
}
