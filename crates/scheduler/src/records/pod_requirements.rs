//! The node requirements of a pod template: resources, tolerations, `nodeSelector` and affinity.

use serde::Deserialize;
use serde_json::Value;

use super::{
    LabelSelector, LabelSelectorSpec, NodeRecord, RequirementSpec, ResourceUsage, Resources,
    SELECTION_LABEL_PREFIX, Taint, deserialize_null_as_default, pod_spec::PodSpec,
    taint::Toleration,
};

/// The requirements that a node must meet to run one pod of a template.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRequirements {
    pub(crate) usage: ResourceUsage,
    tolerations: Vec<Toleration>,
    node_selector: LabelSelector,
    /// The terms of the required node affinity. A node must match at least one.
    affinity: Option<Vec<NodeSelectorTerm>>,
}

/// A pod spec has a scheduling field that cannot be parsed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid pod spec: {0}")]
pub struct PodSpecError(String);

#[derive(Clone, Debug, PartialEq, Eq)]
struct NodeSelectorTerm {
    labels: LabelSelector,
    /// Requirements on `metadata.name`, the only field that node affinity supports.
    fields: LabelSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelectorTermSpec {
    #[serde(deserialize_with = "deserialize_null_as_default")]
    match_expressions: Vec<RequirementSpec>,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    match_fields: Vec<RequirementSpec>,
}

impl PodRequirements {
    /// Parses a pod template's `spec`. Selection labels in `nodeSelector` are ignored.
    pub fn from_pod_spec(spec: &Value) -> Result<Self, PodSpecError> {
        let mut pod: PodSpec = deserialize_field(spec)?;
        let usage = pod.compute_usage();
        pod.node_selector
            .retain(|key, _| !key.starts_with(SELECTION_LABEL_PREFIX));
        let required =
            &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let terms: Option<Vec<NodeSelectorTermSpec>> =
            deserialize_field(&required["nodeSelectorTerms"])?;
        Ok(Self {
            usage,
            tolerations: deserialize_field(&spec["tolerations"])?,
            node_selector: parse_selector(LabelSelectorSpec {
                match_labels: pod.node_selector,
                ..Default::default()
            })?,
            affinity: terms
                .map(|terms| terms.into_iter().map(NodeSelectorTerm::new).collect())
                .transpose()?,
        })
    }

    /// Returns the effective resource requests of one pod.
    pub fn requests(&self) -> &Resources {
        &self.usage.resources
    }

    /// Returns the approximate number of scheduling steps that checking one node takes, without the
    /// host ports.
    pub(crate) fn estimate_filter_steps(&self) -> usize {
        let terms = self.affinity.iter().flatten();
        let term_requirement_count: usize = terms
            .map(|term| 1 + term.labels.0.len() + term.fields.0.len())
            .sum();
        let resource_count = self.usage.resources.other_resources().count();
        4 + self.tolerations.len()
            + 3 * (self.node_selector.0.len() + term_requirement_count)
            + resource_count.pow(2)
    }

    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations
            .iter()
            .any(|toleration| toleration.tolerates(taint))
    }

    /// Whether `node` matches the pod's `nodeSelector` and required node affinity.
    pub(crate) fn matches_node(&self, node: &NodeRecord) -> bool {
        self.node_selector.matches(|key| node.labels.get(key))
            && self
                .affinity
                .as_ref()
                .is_none_or(|terms| terms.iter().any(|term| term.matches(node)))
    }
}

impl NodeSelectorTerm {
    fn new(spec: NodeSelectorTermSpec) -> Result<Self, PodSpecError> {
        let parse_expressions = |match_expressions| {
            parse_selector(LabelSelectorSpec {
                match_expressions,
                ..Default::default()
            })
        };
        Ok(Self {
            labels: parse_expressions(spec.match_expressions)?,
            fields: parse_expressions(spec.match_fields)?,
        })
    }

    fn matches(&self, node: &NodeRecord) -> bool {
        // In Kubernetes an empty term matches nothing.
        !(self.labels.0.is_empty() && self.fields.0.is_empty())
            && self.labels.matches(|key| node.labels.get(key))
            && self.fields.matches(|_| Some(&node.name))
    }
}

fn parse_selector(spec: LabelSelectorSpec) -> Result<LabelSelector, PodSpecError> {
    LabelSelector::new(&spec).map_err(PodSpecError)
}

fn deserialize_field<'a, T: Deserialize<'a> + Default>(
    value: &'a Value,
) -> Result<T, PodSpecError> {
    deserialize_null_as_default(value).map_err(|error| PodSpecError(error.to_string()))
}
