//! MemberCluster: the observed state of one member, and the cleanup that is pending in it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::PendingRevocation;

/// The reason of the Ready condition after the member's Secret is deleted.
pub const UNREGISTERED_REASON: &str = "Unregistered";

/// Operations that are requested on the member.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "landfall.dev",
    version = "v1alpha1",
    kind = "MemberCluster",
    shortname = "mcl",
    category = "landfall",
    status = "MemberClusterStatus",
    derive = "PartialEq",
    doc = "A member of the fleet. Landfall creates one for each member Secret.",
    printcolumn = r#"{"name":"Ready","type":"string",
        "jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string",
        "jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.version"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes"}"#,
    printcolumn = r#"{"name":"Ready Nodes","type":"integer","jsonPath":".status.readyNodes"}"#,
    printcolumn = r#"{"name":"Place","type":"string","jsonPath":".status.place"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,
        "jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct MemberClusterSpec {
    /// Deleted SelectiveDeployments whose orphaned objects are to be removed. `landfall prune` adds
    /// entries, and Landfall removes each entry when it is complete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prune: Vec<RemovalRecord>,
}

/// The observed state of a member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberClusterStatus {
    /// The Ready condition.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The UID of the member's `kube-system` namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<String>,
    /// The `--fleet-id` with which this hub labels the objects that it owns in the member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet_id: Option<String>,
    /// The Secret that registers the member, as `namespace/name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// The UID of the member's Secret, which distinguishes an updated Secret from a recreated one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_uid: Option<String>,
    /// The member's Kubernetes version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The time of the last response from the member, while it is unreachable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_contact: Option<Timestamp>,
    /// The number of nodes in the member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    /// The number of Ready nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_nodes: Option<u32>,
    /// The sum of the allocatable resources of the member's nodes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: BTreeMap<String, String>,
    /// The location that the member's Secret declares, or else the countries of the member's nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "place")]
    pub location: Option<String>,
    /// The kinds that Landfall has applied in the member, as `apiVersion/Kind`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kinds: Vec<String>,
    /// Deleted SelectiveDeployments whose objects will be removed when the member is reachable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending_removals: Vec<RemovalRecord>,
    /// Deleted FleetRoleBindings whose grants will be revoked when the member is reachable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending_revocations: Vec<PendingRevocation>,
}

impl MemberClusterStatus {
    /// Returns whether the member's Secret still exists. A MemberCluster outlives its Secret while
    /// removals or revocations are pending.
    pub fn is_registered(&self) -> bool {
        self.conditions
            .iter()
            .all(|condition| condition.reason != UNREGISTERED_REASON)
    }
}

/// Identifies the objects of one SelectiveDeployment in one cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct RemovalRecord {
    /// The identity of the cluster that has the objects. No other cluster is modified.
    pub identity: String,
    /// The SelectiveDeployment's namespace.
    pub namespace: String,
    /// The SelectiveDeployment's name.
    pub name: String,
    /// The SelectiveDeployment's UID, as in the objects' `landfall.dev/owner-uid` label.
    pub uid: String,
}
