//! Derives the health of a workload in a member from its spec and status.

use std::collections::BTreeMap;

use landfall_api::{kinds::Kind, well_known};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use smol_str::SmolStr;

/// The state of an object with a pod template.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WorkloadHealth {
    /// The keys of Landfall's entries in the pod template's `nodeSelector`.
    pub select_keys: Box<[SmolStr]>,
    /// `spec.replicas`, for the kinds that have it.
    pub replicas: Option<u32>,
    pub desired_pods: u32,
    pub ready_pods: u32,
    /// Whether the controller has observed the generation, and all replicas are updated and
    /// available.
    pub updated: bool,
    /// Whether the workload has a ready pod or needs none.
    pub available: bool,
    /// Whether the workload is a suspended Job.
    pub suspended: bool,
    /// A StatefulSet creates the pods below this ordinal from its earlier template.
    pub partition: u32,
    /// Whether a partition or `OnDelete` leaves pods on an earlier template.
    pub has_outdated_pods: bool,
    /// `None` if the workload has none, which is the common case.
    restart_annotations: Option<Box<RestartAnnotations>>,
    /// The message of a Job's `Failed` condition.
    pub failure: Option<String>,
    /// Why the controller cannot create pods, such as a quota or Pod Security admission.
    pub blocking_message: Option<String>,
}

/// The annotations with which Landfall restarts a workload's pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct RestartAnnotations {
    /// [`well_known::INITIAL_DATA_DIGEST`], on the workload.
    #[serde(skip)]
    pub initial_data_digest: Option<SmolStr>,
    /// [`well_known::DATA_DIGEST`], on the pod template.
    #[serde(rename = "landfall.dev/data-digest")]
    pub data_digest: Option<SmolStr>,
    /// [`well_known::DEPENDENCIES`], on the pod template.
    #[serde(rename = "landfall.dev/dependencies")]
    pub dependencies_digest: Option<SmolStr>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct WorkloadSpec {
    ordinals: Ordinals,
    replicas: Option<u32>,
    parallelism: Option<u32>,
    suspend: bool,
    update_strategy: UpdateStrategy,
    template: Option<PodTemplate>,
    job_template: Option<JobTemplate>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u32,
}

/// Only the template is read, because the other fields of a custom kind have unknown meanings.
#[derive(Default, Deserialize)]
struct CustomSpec {
    template: Option<PodTemplate>,
}

#[derive(Deserialize)]
struct JobTemplate {
    spec: CustomSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodTemplate {
    metadata: PodMetadata,
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodMetadata {
    annotations: RestartAnnotations,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodSpec {
    node_selector: BTreeMap<SmolStr, serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct UpdateStrategy {
    r#type: SmolStr,
    rolling_update: Option<RollingUpdate>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RollingUpdate {
    partition: u32,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct WorkloadStatus {
    observed_generation: i64,
    replicas: u32,
    #[serde(alias = "numberReady", alias = "ready")]
    ready_replicas: u32,
    #[serde(alias = "updatedNumberScheduled")]
    updated_replicas: u32,
    #[serde(alias = "numberAvailable")]
    available_replicas: u32,
    desired_number_scheduled: u32,
    current_replicas: u32,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: SmolStr,
    status: SmolStr,
    message: String,
}

impl WorkloadStatus {
    fn find_true_condition_message(&self, name: &str) -> Option<String> {
        let is_match =
            |condition: &&Condition| condition.r#type == name && condition.status == "True";
        self.conditions
            .iter()
            .find(is_match)
            .map(|condition| condition.message.clone())
    }
}

fn parse_or_default<T: DeserializeOwned + Default>(raw: Option<&RawValue>) -> T {
    raw.and_then(|raw| serde_json::from_str(raw.get()).ok())
        .unwrap_or_default()
}

impl WorkloadHealth {
    /// Parses the `spec` and `status` of an object of `kind`. Returns `None` if it has no pod
    /// template.
    pub(crate) fn from_raw_json(
        kind: &Kind,
        generation: i64,
        spec: Option<&RawValue>,
        status: Option<&RawValue>,
    ) -> Option<Self> {
        if !kind.is_workload() {
            return Some(Self::from_template(
                &parse_or_default::<CustomSpec>(spec).template?,
            ));
        }
        let mut spec: WorkloadSpec = parse_or_default(spec);
        if let Some(job) = spec.job_template.take() {
            return Some(Self::from_template(&job.spec.template?));
        }
        let health = Self::from_template(spec.template.as_ref()?);
        let status: WorkloadStatus = parse_or_default(status);
        Some(if kind.is_builtin_named("Job") {
            health.with_job_status(&spec, &status)
        } else {
            health.with_controller_status(kind, generation, &spec, &status)
        })
    }

    /// The workload's restart annotations.
    pub fn restart_annotations(&self) -> &RestartAnnotations {
        static EMPTY: RestartAnnotations = RestartAnnotations {
            initial_data_digest: None,
            data_digest: None,
            dependencies_digest: None,
        };
        self.restart_annotations.as_deref().unwrap_or(&EMPTY)
    }

    /// Records the workload's [`well_known::INITIAL_DATA_DIGEST`] annotation.
    pub(crate) fn set_initial_data_digest(&mut self, digest: SmolStr) {
        self.restart_annotations
            .get_or_insert_default()
            .initial_data_digest = Some(digest);
    }

    /// The health of a workload that needs no pods.
    fn from_template(template: &PodTemplate) -> Self {
        let keys = template
            .spec
            .node_selector
            .keys()
            .filter(|key| key.starts_with(well_known::SELECT_PREFIX));
        Self {
            select_keys: keys.cloned().collect(),
            restart_annotations: Some(&template.metadata.annotations)
                .filter(|annotations| **annotations != RestartAnnotations::default())
                .cloned()
                .map(Box::new),
            updated: true,
            available: true,
            ..Self::default()
        }
    }

    fn with_job_status(self, spec: &WorkloadSpec, status: &WorkloadStatus) -> Self {
        if spec.suspend || status.find_true_condition_message("Complete").is_some() {
            return Self {
                suspended: spec.suspend,
                ..self
            };
        }
        let is_running = status.ready_replicas > 0;
        let desired_pods = spec.parallelism.unwrap_or(1);
        Self {
            desired_pods,
            ready_pods: status.ready_replicas,
            updated: is_running,
            available: is_running,
            failure: status.find_true_condition_message("Failed"),
            ..self
        }
    }

    fn with_controller_status(
        self,
        kind: &Kind,
        generation: i64,
        spec: &WorkloadSpec,
        status: &WorkloadStatus,
    ) -> Self {
        let desired_pods = spec.replicas.unwrap_or(status.desired_number_scheduled);
        let partition = spec
            .update_strategy
            .rolling_update
            .as_ref()
            .map(|update| update.partition);
        // Without `rollingUpdate`, the controller uses `currentReplicas` as the partition, and an
        // eviction lowers that by one.
        let is_rolling = spec.update_strategy.r#type == "RollingUpdate";
        let default_partition = if is_rolling {
            status.current_replicas.saturating_sub(1)
        } else {
            0
        };
        let required_updated_count =
            if kind.is_builtin_named("ReplicaSet") || spec.update_strategy.r#type == "OnDelete" {
                0
            } else {
                desired_pods.saturating_sub(partition.unwrap_or(0))
            };
        let has_old_pods =
            kind.is_builtin_named("Deployment") && status.replicas > status.updated_replicas;
        // A DaemonSet that no selected node can run does not count as updated.
        let is_unschedulable = kind.is_builtin_named("DaemonSet") && desired_pods == 0;
        Self {
            replicas: spec.replicas,
            desired_pods,
            ready_pods: status.ready_replicas,
            updated: status.observed_generation >= generation
                && status.updated_replicas >= required_updated_count
                && status.available_replicas >= desired_pods
                && !has_old_pods
                && !is_unschedulable,
            available: status.ready_replicas > 0 || spec.replicas == Some(0),
            // The spec's partition counts from the first ordinal.
            partition: match partition.unwrap_or(default_partition) {
                0 => 0,
                pod_count => pod_count.saturating_add(spec.ordinals.start),
            },
            has_outdated_pods: !kind.is_builtin_named("ReplicaSet")
                && status.updated_replicas < desired_pods,
            blocking_message: status.find_true_condition_message("ReplicaFailure"),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json, value::to_raw_value};

    use super::*;

    fn parse_health(kind: &str, status: Value) -> WorkloadHealth {
        let spec = to_raw_value(&json!({"replicas": 2, "template": {}})).unwrap();
        WorkloadHealth::from_raw_json(
            &Kind::from_builtin_name(kind).unwrap(),
            5,
            Some(&spec),
            Some(&to_raw_value(&status).unwrap()),
        )
        .unwrap()
    }

    #[test]
    fn ready_old_pods_are_available_but_not_updated() {
        let status = json!({
            "observedGeneration": 5,
            "replicas": 4,
            "updatedReplicas": 2,
            "readyReplicas": 2,
            "availableReplicas": 2,
        });
        let health = parse_health("Deployment", status);
        assert!(health.available && !health.updated);
    }

    #[test]
    fn status_of_earlier_generation_is_not_updated() {
        let build_status = |generation| {
            json!({
                "observedGeneration": generation,
                "replicas": 2,
                "updatedReplicas": 2,
                "availableReplicas": 2,
            })
        };
        assert!(!parse_health("Deployment", build_status(4)).updated);
        assert!(parse_health("Deployment", build_status(5)).updated);
    }

    #[test]
    fn stateful_set_partition_defaults_to_current_replicas_minus_one() {
        let parse_partition = |strategy: Value| {
            let spec =
                to_raw_value(&json!({"replicas": 4, "template": {}, "updateStrategy": strategy}))
                    .unwrap();
            let kind = Kind::from_builtin_name("StatefulSet").unwrap();
            let status = to_raw_value(&json!({"currentReplicas": 3})).unwrap();
            WorkloadHealth::from_raw_json(&kind, 1, Some(&spec), Some(&status))
                .unwrap()
                .partition
        };
        assert_eq!(parse_partition(json!({"type": "RollingUpdate"})), 2);
        assert_eq!(
            parse_partition(json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 0}})),
            0
        );
        assert_eq!(parse_partition(json!({"type": "OnDelete"})), 0);
    }

    #[test]
    fn stateful_set_partition_counts_from_first_ordinal() {
        let strategy = json!({"rollingUpdate": {"partition": 1}});
        let spec = json!({"template": {}, "ordinals": {"start": 5}, "updateStrategy": strategy});
        let kind = Kind::from_builtin_name("StatefulSet").unwrap();
        let health =
            WorkloadHealth::from_raw_json(&kind, 1, Some(&to_raw_value(&spec).unwrap()), None);
        assert_eq!(health.unwrap().partition, 6);
    }

    #[test]
    fn completed_job_is_available_without_pods() {
        let health = parse_health(
            "Job",
            json!({"conditions": [{"type": "Complete", "status": "True"}]}),
        );
        assert!(health.updated && health.available && health.desired_pods == 0);
    }
}
