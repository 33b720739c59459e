//! Members, their nodes, and orphaned objects.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{deployment::LocalReference, wire_string::impl_display_via_serde};

/// A member of the fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Cluster")]
pub struct ClusterReport {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    /// Whether the member is reachable and its caches are synced.
    pub ready: bool,
    /// The reason of the member's Ready condition.
    pub reason: String,
    pub message: String,
    /// The time of the member's last response. Absent if it has never responded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_contact: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The location that the member's Secret declares, or else the countries of the member's nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "place")]
    pub location: Option<String>,
    /// The member's position on the map: as its Secret declares, or else that of one of its nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lat: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lon: Option<f64>,
    pub nodes: u32,
    pub ready_nodes: u32,
    /// Whether the member's Secret has the `landfall.dev/hold` annotation.
    pub held: bool,
    /// Whether the member's Secret has the `landfall.dev/drain` annotation.
    pub draining: bool,
}

/// A node of a member, as last observed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Node")]
pub struct NodeReport {
    pub cluster: String,
    pub name: String,
    /// Whether the node is Ready. Also false while its member is unreachable.
    pub ready: bool,
    pub cordoned: bool,
    #[serde(rename = "place")]
    pub location: LocationReport,
    /// The node's allocatable resources, minus pod requests and Landfall's reservations.
    #[serde(rename = "room")]
    pub available_resources: ResourcesReport,
}

/// The location of a node. Unknown fields are absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Place")]
pub struct LocationReport {
    pub source: LocationSourceReport,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lat: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lon: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub city: Option<String>,
    /// An ISO 3166-2 code, such as `US-TX`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// An ISO 3166-1 code, such as `FR`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub country: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continent: Option<String>,
    /// The validation errors in the node's declared location.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

/// The source of a node's location: its `landfall.dev/` keys, its EdgeNet labels, its member's
/// Secret, or none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "PlaceSource")]
pub enum LocationSourceReport {
    #[serde(rename = "Node")]
    Node,
    #[serde(rename = "EdgeNet")]
    EdgeNet,
    #[serde(rename = "Member")]
    Member,
    #[default]
    #[serde(rename = "Unknown")]
    Unknown,
}

impl_display_via_serde!(LocationSourceReport);

/// The available resources of a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Room")]
pub struct ResourcesReport {
    pub cpu_millis: i64,
    pub memory_bytes: i64,
    pub pods: i64,
    /// Other resources, such as `nvidia.com/gpu`, in their own units.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub other: BTreeMap<String, i64>,
}

/// The objects of one deleted SelectiveDeployment in one member, for which the hub has no owner and
/// no pending removal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Orphan")]
pub struct OrphanReport {
    pub cluster: String,
    /// The UID of the member's `kube-system` namespace.
    pub identity: String,
    pub namespace: String,
    /// The name of the deleted SelectiveDeployment.
    pub owner: String,
    pub owner_uid: String,
    pub objects: Vec<LocalReference>,
}

impl OrphanReport {
    /// Returns the key by which orphans are sorted and paginated.
    pub fn to_page_key(&self) -> String {
        format!(
            "{}/{}/{}/{}",
            self.namespace, self.owner, self.cluster, self.owner_uid
        )
    }
}
