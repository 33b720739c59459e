//! A compact representation of a Node.

use std::{collections::BTreeMap, sync::Arc};

use landfall_geo::{DeclaredLocation, Location, LocationSource};
use serde::Deserialize;
use smol_str::SmolStr;

use super::{LabelSet, Resources, SELECTION_LABEL_PREFIX, Taint, deserialize_null_as_default};
use crate::NodeName;

/// The fields of a Node that scheduling needs, deserialized from API server JSON. A heartbeat does
/// not change the record.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "RawNode")]
pub struct NodeRecord {
    pub name: NodeName,
    /// All labels except selection labels.
    pub labels: LabelSet,
    /// The labels that start with [`SELECTION_LABEL_PREFIX`].
    pub selection_labels: LabelSet,
    /// The location in the node's own metadata, without fields inherited from the member.
    pub declared_location: Arc<Location>,
    /// Whether the `Ready` condition is `True`.
    pub ready: bool,
    /// `spec.unschedulable`.
    pub cordoned: bool,
    pub allocatable: Resources,
    /// The taints that block scheduling: all except those with effect `PreferNoSchedule`.
    pub taints: Box<[Taint]>,
}

/// Parses the location in the `landfall.dev/` keys. `get_value` looks a key up in an object's
/// annotations, then in its labels.
pub fn parse_declared_location<'a>(
    source: LocationSource,
    get_value: impl Fn(&str) -> Option<&'a str>,
) -> Location {
    let declared = DeclaredLocation {
        lat: get_value("landfall.dev/lat"),
        lon: get_value("landfall.dev/lon"),
        city: get_value("landfall.dev/city"),
        state: get_value("landfall.dev/state"),
        country: get_value("landfall.dev/country"),
        continent: None,
    };
    declared.resolve(source)
}

fn parse_edgenet_location<'a>(get_label: impl Fn(&str) -> Option<&'a str>) -> Location {
    let declared = DeclaredLocation {
        lat: get_label("edge-net.io/lat"),
        lon: get_label("edge-net.io/lon"),
        city: get_label("edge-net.io/city"),
        state: get_label("edge-net.io/state-iso"),
        country: get_label("edge-net.io/country-iso"),
        continent: get_label("edge-net.io/continent"),
    };
    declared.resolve(LocationSource::EdgeNet)
}

impl From<RawNode> for NodeRecord {
    fn from(node: RawNode) -> Self {
        let RawNode {
            metadata,
            spec,
            status,
        } = node;
        let NodeMetadata {
            name,
            labels,
            annotations,
        } = metadata;
        let get_label = |key: &str| labels.get(key).map(SmolStr::as_str);
        let landfall_location = parse_declared_location(LocationSource::Node, |key| {
            annotations
                .get(key)
                .map(SmolStr::as_str)
                .or_else(|| get_label(key))
        });
        let declared_location =
            Arc::new(landfall_location.merge_fallback(&parse_edgenet_location(get_label)));
        let (selection_labels, labels): (Vec<_>, Vec<_>) = labels
            .into_iter()
            .partition(|(key, _)| key.starts_with(SELECTION_LABEL_PREFIX));
        Self {
            name,
            labels: LabelSet::from_sorted(labels),
            selection_labels: LabelSet::from_sorted(selection_labels),
            declared_location,
            ready: status
                .conditions
                .iter()
                .any(|condition| condition.r#type == "Ready" && condition.status == "True"),
            cordoned: spec.unschedulable,
            allocatable: status.allocatable,
            taints: spec
                .taints
                .into_iter()
                .filter(Taint::blocks_scheduling)
                .collect(),
        }
    }
}

#[derive(Deserialize)]
struct RawNode {
    metadata: NodeMetadata,
    #[serde(default)]
    spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Deserialize)]
struct NodeMetadata {
    name: NodeName,
    #[serde(default, deserialize_with = "deserialize_null_as_default")]
    labels: BTreeMap<SmolStr, SmolStr>,
    #[serde(default, deserialize_with = "deserialize_null_as_default")]
    annotations: BTreeMap<SmolStr, SmolStr>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    allocatable: Resources,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    conditions: Vec<NodeCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeCondition {
    r#type: SmolStr,
    status: SmolStr,
}
