//! Label selectors that match members.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use landfall_api::{
    OpaqueJson,
    deployment::{SelectiveDeploymentSpec, StageSpec},
    label_selector::parse_label_selector,
};

use super::member_metadata::MemberMetadata;
use crate::problem::{Problem, build_invalid_spec_problem};

/// A validated label selector. An absent selector matches every member.
#[derive(Clone, Debug, Default)]
pub struct ClusterSelector(Selector);

impl ClusterSelector {
    /// Validates `selector` as Kubernetes does. An error names the spec field `field`.
    pub fn compile(selector: Option<&LabelSelector>, field: &str) -> Result<Self, Problem> {
        let parsed = selector
            .map(parse_label_selector)
            .transpose()
            .map_err(|cause| build_invalid_spec_problem(field, cause))?;
        Ok(Self(parsed.unwrap_or_default()))
    }

    /// Compiles a `selector` from a saved revision, where `NotIn` without values matches every
    /// member.
    pub fn compile_saved(selector: Option<&LabelSelector>, field: &str) -> Result<Self, Problem> {
        let parsed = selector
            .cloned()
            .map(Selector::try_from)
            .transpose()
            .map_err(|cause| build_invalid_spec_problem(field, cause))?;
        Ok(Self(parsed.unwrap_or_default()))
    }

    /// Returns whether a member with `labels` matches.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.matches(labels)
    }
}

/// The selectors of `spec.clusters` and of each rollout stage.
#[derive(Debug)]
pub struct MemberSelectors {
    pub clusters: ClusterSelector,
    /// `spec.clusters`, as the status records it.
    pub(crate) clusters_json: Option<OpaqueJson>,
    pub stages: Vec<ClusterSelector>,
}

impl MemberSelectors {
    /// Validates the member selectors of `spec`.
    pub(super) fn compile(spec: &SelectiveDeploymentSpec) -> Result<Self, Problem> {
        let compile_stage = |(index, stage): (usize, &StageSpec)| {
            ClusterSelector::compile(
                Some(&stage.clusters),
                &format!("rollout.stages[{index}].clusters"),
            )
        };
        Ok(Self {
            clusters: ClusterSelector::compile(spec.clusters.as_ref(), "clusters")?,
            clusters_json: OpaqueJson::from_value(&spec.clusters.clone().unwrap_or_default()),
            stages: spec
                .rollout
                .stages
                .iter()
                .enumerate()
                .map(compile_stage)
                .collect::<Result<_, _>>()?,
        })
    }

    /// Returns the index of the first stage that matches `member`, or the number of stages if none
    /// does.
    pub fn find_stage_index(&self, member: &MemberMetadata) -> usize {
        self.stages
            .iter()
            .position(|stage| stage.matches(&member.labels))
            .unwrap_or(self.stages.len())
    }
}
