//! The node selectors of a SelectiveDeployment.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{AnyObject, values::restrict_to_node_operators};

/// Matches nodes by location and label. A node must match every field that is set, and at least one
/// value of each list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1))]
pub struct Area {
    /// Continents by name, such as `Europe`.
    #[serde(
        default,
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "deserialize_location_names"
    )]
    #[schemars(length(min = 1), extend("nullable" = true))]
    pub continents: Vec<String>,
    /// Countries by ISO code or name, such as `FR`, `FRA` or `France`.
    #[serde(
        default,
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "deserialize_location_names"
    )]
    #[schemars(length(min = 1), extend("nullable" = true))]
    pub countries: Vec<String>,
    /// States by ISO code or name, such as `US-TX`, `TX` or `Texas`.
    #[serde(
        default,
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "deserialize_location_names"
    )]
    #[schemars(length(min = 1), extend("nullable" = true))]
    pub states: Vec<String>,
    /// Cities, as nodes or members declare them.
    #[serde(
        default,
        skip_serializing_if = "Vec::is_empty",
        deserialize_with = "deserialize_location_names"
    )]
    #[schemars(length(min = 1), extend("nullable" = true))]
    pub cities: Vec<String>,
    /// Matches nodes within a radius of a point. With `count`, the nearest nodes are selected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub near: Option<Near>,
    /// A GeoJSON Polygon, MultiPolygon or Feature, in `[lon, lat]`.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "deserialize_polygon"
    )]
    pub polygon: Option<AnyObject>,
    /// A label selector on nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = restrict_to_node_operators)]
    pub nodes: Option<LabelSelector>,
}

/// Deserializes null, which an empty template value produces, as one blank name that validation
/// rejects. Treating null as absent would widen the area.
fn deserialize_location_names<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<String>, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_else(|| vec![String::new()]))
}

/// Deserializes null as an object with no GeoJSON type, which validation rejects, for the same
/// reason as [`deserialize_location_names`].
fn deserialize_polygon<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<AnyObject>, D::Error> {
    Ok(Option::deserialize(deserializer)?.or_else(|| Some(AnyObject(serde_json::json!({})))))
}

/// A point and an optional radius.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Near {
    /// The latitude, in degrees north.
    #[schemars(range(min = -90, max = 90))]
    pub lat: f64,
    /// The longitude, in degrees east.
    #[schemars(range(min = -180, max = 180))]
    pub lon: f64,
    /// The maximum distance from the point, in kilometres. Optional if `count` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 40075))]
    pub radius_km: Option<f64>,
}

/// An area, and the number of its nodes to select.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1, "x-kubernetes-validations" = [
    {
        "rule": "!has(self.near) || has(self.near.radiusKm) || has(self.count)",
        "message": "near needs radiusKm or count",
    },
    {"rule": "!has(self.spreadBy) || has(self.count)", "message": "spreadBy needs count"},
    {
        "rule": "!has(self.maxPerDomain) || has(self.spreadBy)",
        "message": "maxPerDomain needs spreadBy",
    },
]))]
pub struct Selector {
    #[serde(flatten)]
    pub area: Area,
    /// The number of nodes to select. Default: all matching nodes, including those added later.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10000))]
    pub count: Option<u32>,
    /// The topology key to spread nodes across: `cluster`, `city`, `state`, `country`, `continent`
    /// or a node label key. Each domain receives one node before any receives a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub spread_by: Option<String>,
    /// The maximum number of nodes to select in each `spreadBy` domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10000))]
    pub max_per_domain: Option<u32>,
}
