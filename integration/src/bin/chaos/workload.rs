//! The SelectiveDeployments that the chaos run edits, and their random specs.

use fastrand::Rng;
use jiff::Timestamp;
use landfall_lab::*;

use crate::nodes::{NodeSpec, list_member_nodes};

/// The namespace of all workloads.
pub const NAMESPACE: &str = "shop";
/// The names of the SelectiveDeployments.
pub const WORKLOAD_NAMES: [&str; 6] = ["ant", "bee", "cat", "dog", "eel", "fox"];
/// The member label by which every workload selects its members.
pub const CLUSTER_LABEL: (&str, &str) = ("env", "prod");
/// The member label from which an override reads the image tag.
pub const IMAGE_TAG_LABEL: (&str, &str) = ("tag", "stable");

/// Returns the key of the object `name` in [`NAMESPACE`].
pub fn format_key(name: &str) -> String {
    format!("{NAMESPACE}/{name}")
}

/// The fields of a SelectiveDeployment that an edit varies.
#[derive(Clone, Debug, Default)]
pub struct WorkloadSpec {
    pub countries: Vec<&'static str>,
    /// The value of [`CLUSTER_LABEL`] that `clusters` requires.
    pub cluster_label_value: &'static str,
    pub excluded_city: Option<&'static str>,
    pub count: Option<usize>,
    pub has_config_map: bool,
    pub has_override: bool,
    pub one_member_at_a_time: bool,
}

/// A spec as it was applied. Its pods carry `number` as their `version` label.
#[derive(Clone, Debug)]
pub struct WorkloadVersion {
    pub name: &'static str,
    pub number: usize,
    /// `None` for a deletion.
    pub spec: Option<WorkloadSpec>,
    /// The time just before the request to the hub.
    pub applied_at: Timestamp,
}

impl WorkloadSpec {
    /// Generates a random spec.
    pub fn random(rng: &mut Rng) -> Self {
        // No node is in Japan, so the last entry selects nothing.
        const COUNTRY_SETS: [&[&str]; 7] = [
            &["FR"],
            &["FR"],
            &["DE"],
            &["FR", "DE"],
            &["FR", "GB"],
            &["GB"],
            &["JP"],
        ];
        Self {
            countries: COUNTRY_SETS[rng.usize(..COUNTRY_SETS.len())].to_vec(),
            cluster_label_value: CLUSTER_LABEL.1,
            excluded_city: (rng.u8(..4) == 0).then_some("Paris"),
            count: rng.bool().then(|| rng.usize(1..=3)),
            has_config_map: rng.bool(),
            has_override: rng.bool(),
            one_member_at_a_time: rng.bool(),
        }
    }

    /// Returns whether `node` is within this spec's selection.
    pub fn selects_node(&self, node: &NodeSpec) -> bool {
        self.cluster_label_value == CLUSTER_LABEL.1
            && self.countries.contains(&node.country)
            && self.excluded_city != Some(node.city)
    }

    /// Returns whether a node of the member with the index `member` is within the selection.
    pub fn selects_member(&self, member: usize) -> bool {
        list_member_nodes(member).any(|node| self.selects_node(node))
    }

    /// Builds the SelectiveDeployment `name`, whose pods have the label `version`.
    pub fn build_manifest(&self, name: &str, version: usize) -> Value {
        let mut workload = build_deployment(name, 1);
        workload["spec"]["template"]["metadata"]["labels"]["version"] = version.to_string().into();
        let mut manifests = vec![workload];
        manifests.extend(
            self.has_config_map
                .then(|| build_config_map(name, &version.to_string())),
        );
        let mut spec = json!({
            "manifests": manifests,
            "clusters": {"matchLabels": {(CLUSTER_LABEL.0): self.cluster_label_value}},
            "selectors": [{"countries": self.countries}],
            "exclude": Vec::from_iter(self.excluded_city.map(|city| json!({"cities": [city]}))),
            "failover": {"nodeAfter": "1s", "clusterAfter": "2s"},
            "rollout": {"maxConcurrent": if self.one_member_at_a_time { "1%" } else { "100%" }},
        });
        if let Some(count) = self.count {
            spec["selectors"][0]["count"] = count.into();
            spec["replicas"] = "PerNode".into();
        }
        if self.has_override {
            let patch = json!([{
                "op": "replace",
                "path": "/spec/template/spec/containers/0/image",
                "value": format!("nginx:${{member.labels.{}}}", IMAGE_TAG_LABEL.0),
            }]);
            spec["overrides"] = json!([{"target": {"kind": "Deployment"}, "patch": patch}]);
        }
        build_selective_deployment(&format_key(name), spec)
    }
}
