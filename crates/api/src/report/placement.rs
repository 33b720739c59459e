//! SelectiveDeployments as list items, in per-node detail, and as metrics.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AnyObject,
    deployment::{Area, Near, PlacementState, PlacementStatus, Selector},
};

/// The maximum number of members in one [`PlacementListItem`].
pub const MAX_MEMBERS_PER_LIST_ITEM: usize = 10;

/// The fleet-wide state of a SelectiveDeployment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlacementSummary {
    pub namespace: String,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created: Option<Timestamp>,
    pub generation: i64,
    /// The generation that the other fields describe.
    pub observed_generation: i64,
    /// The Ready condition, for the current generation.
    pub ready: bool,
    pub reason: String,
    pub message: String,
    /// The number of the latest revision.
    pub revision: u32,
    /// The rollout's phase, as in `status.rollout.phase`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    #[serde(flatten)]
    pub totals: PlacementTotals,
}

/// Counts across all members of a SelectiveDeployment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlacementTotals {
    /// The number of members with a placement.
    pub clusters: u32,
    pub ready_clusters: u32,
    /// The number of members that are updated to the latest revision and available.
    pub updated_clusters: u32,
    pub node_count: u32,
    pub ready_pods: u32,
    pub desired_pods: u32,
}

/// A SelectiveDeployment in a list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Placement")]
pub struct PlacementListItem {
    #[serde(flatten)]
    pub summary: PlacementSummary,
    /// The ten members with the most severe states, or the member that the `cluster` parameter
    /// names.
    pub placements: Vec<PlacementStatus>,
}

/// A SelectiveDeployment with each of its members and selected nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlacementDetail {
    #[serde(flatten)]
    pub summary: PlacementSummary,
    pub conditions: Vec<Condition>,
    /// A copy of `spec.selectors`.
    pub selectors: Vec<Selector>,
    /// A copy of `spec.exclude`.
    pub exclude: Vec<Area>,
    /// The map geometry of each entry of `selectors`.
    pub areas: Vec<AreaOutline>,
    /// The map geometry of each entry of `exclude`.
    pub excluded: Vec<AreaOutline>,
    /// Every member, most severe state first.
    pub placements: Vec<MemberPlacementReport>,
}

/// An area with its names resolved to country codes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Outline")]
pub struct AreaOutline {
    /// The ISO 3166-1 codes of the countries that the area's continents, countries and states
    /// match. Empty if the area has none of those fields.
    pub countries: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub near: Option<Near>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub polygon: Option<AnyObject>,
}

/// A SelectiveDeployment in one member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "MemberPlacement")]
pub struct MemberPlacementReport {
    #[serde(flatten)]
    pub status: PlacementStatus,
    /// All selected nodes. A user who may not list MemberClusters sees only those in `nodes`.
    pub selected: Vec<SelectedNodeReport>,
}

/// A selected node and its pod counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "SelectedNode")]
pub struct SelectedNodeReport {
    pub name: String,
    /// The number of the SelectiveDeployment's pods on this node.
    pub pods: u32,
    pub ready_pods: u32,
}

/// The metrics of one SelectiveDeployment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlacementMetrics {
    pub namespace: String,
    pub name: String,
    pub ready: bool,
    pub revision: u32,
    #[serde(flatten)]
    pub totals: PlacementTotals,
    /// The number of members in each state.
    pub states: BTreeMap<PlacementState, u32>,
    /// Each member's stage and revision.
    pub members: Vec<MemberMetrics>,
}

/// The metrics of a SelectiveDeployment in one member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberMetrics {
    pub cluster: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    pub ready_pods: u32,
    pub desired_pods: u32,
}

impl PlacementMetrics {
    /// Aggregates `placements`, which must include every member.
    pub fn new(summary: PlacementSummary, placements: &[PlacementStatus]) -> Self {
        let mut states = BTreeMap::new();
        for placement in placements {
            *states.entry(placement.state).or_default() += 1;
        }
        let members = placements.iter().map(|placement| MemberMetrics {
            cluster: placement.cluster.clone(),
            stage: placement.stage,
            revision: placement.revision,
            ready_pods: placement.ready_pods,
            desired_pods: placement.desired_pods,
        });
        let PlacementSummary {
            namespace,
            name,
            ready,
            revision,
            totals,
            ..
        } = summary;
        Self {
            namespace,
            name,
            ready,
            revision,
            totals,
            states,
            members: members.collect(),
        }
    }
}
