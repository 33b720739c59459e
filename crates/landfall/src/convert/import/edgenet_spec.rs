//! The three formats of EdgeNet's spec. Unknown fields are errors, because ignoring one could
//! change the meaning.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error},
};
use serde_json::{Map, Value};

/// Manifests, keyed by the lower-case name of their kind.
pub type WorkloadsByKind = BTreeMap<String, Vec<Map<String, Value>>>;

/// The format that references existing workloads in `controller`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ByReferenceSpec {
    pub controller: Vec<WorkloadReference>,
    pub r#type: String,
    pub selector: Vec<Value>,
}

/// The kind and name of an existing workload.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkloadReference {
    pub r#type: String,
    pub name: String,
}

/// The single-cluster format that embeds its workloads.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmbeddedSpec {
    pub workloads: WorkloadsByKind,
    pub selector: Vec<Value>,
    pub recovery: Option<bool>,
}

/// The multicluster format of `v1alpha2`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct FederatedSpec {
    pub workloads: WorkloadsByKind,
    pub cluster_affinity: Option<ClusterAffinity>,
    pub cluster_replicas: Option<u32>,
}

/// A strict label selector. `LabelSelector` ignores a misspelled field, and would then select every
/// cluster.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ClusterAffinity {
    match_labels: Option<BTreeMap<String, String>>,
    match_expressions: Option<Vec<LabelSelectorRequirement>>,
}

impl From<ClusterAffinity> for LabelSelector {
    fn from(
        ClusterAffinity {
            match_labels,
            match_expressions,
        }: ClusterAffinity,
    ) -> Self {
        Self {
            match_labels,
            match_expressions,
        }
    }
}

/// One entry of `selector`, in the by-reference or embedded format.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SelectorTerm {
    pub name: Option<String>,
    /// One value, or a list.
    pub value: Value,
    pub operator: String,
    #[serde(default, alias = "quantity", deserialize_with = "deserialize_count")]
    pub count: u32,
}

fn deserialize_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    let text = Value::deserialize(deserializer)?.to_string();
    let count = text
        .trim_matches('"')
        .parse()
        .ok()
        .filter(|count| *count <= 10_000);
    count.ok_or_else(|| {
        D::Error::custom(format_args!(
            "a count or quantity must be from 0 to 10000, not {text}"
        ))
    })
}

/// Deserializes `value`, prefixing any error with the path `field`.
pub fn decode_field<T: DeserializeOwned>(field: &str, value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| format!("{field}: {error}"))
}
