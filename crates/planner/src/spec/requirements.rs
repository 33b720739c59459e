//! Extracts the scheduling requirements of workloads from their manifests.

use landfall_scheduler::{PodRequirements, WorkloadCategory, WorkloadRequirements};
use serde_json::Value;

use crate::{
    manifest::ObjectId,
    problem::{Problem, build_invalid_spec_problem},
    workload::{build_workload_ref, get_pod_template, get_spec_replicas, iter_items},
};

/// Returns the requirements of each workload in `manifests`, whose identities are `ids`.
pub fn parse_workloads(
    namespace: &str,
    ids: &[ObjectId],
    manifests: &[Value],
) -> Result<Vec<WorkloadRequirements>, Problem> {
    let mut workloads = Vec::new();
    for (id, manifest) in ids.iter().zip(manifests) {
        let Some(template) = get_pod_template(&id.kind, manifest) else {
            continue;
        };
        let job = if id.kind.is_builtin_named("CronJob") {
            &manifest["spec"]["jobTemplate"]
        } else {
            manifest
        };
        let parallelism = job["spec"]["parallelism"]
            .as_u64()
            .and_then(|pod_count| pod_count.try_into().ok());
        let replicas = get_spec_replicas(manifest).or(parallelism);
        workloads.push(parse_workload(namespace, id, &template["spec"], replicas)?);
    }
    workloads.shrink_to_fit();
    Ok(workloads)
}

/// Returns the requirements of the workload `id`. `replicas` defaults to 1.
pub fn parse_workload(
    namespace: &str,
    id: &ObjectId,
    pod_spec: &Value,
    replicas: Option<u32>,
) -> Result<WorkloadRequirements, Problem> {
    let pod_requirements = PodRequirements::from_pod_spec(pod_spec)
        .map_err(|cause| build_invalid_spec_problem(format_args!("manifests ({id})"), cause))?;
    let category = if id.kind.is_builtin_named("DaemonSet") {
        WorkloadCategory::Daemon
    } else if id.kind.is_replicated() {
        WorkloadCategory::Replicated
    } else {
        WorkloadCategory::Job
    };
    Ok(WorkloadRequirements {
        reference: build_workload_ref(namespace, id),
        pod_requirements,
        replicas: replicas.unwrap_or(1),
        category,
    })
}

/// Returns whether any of `manifests` uses a persistent volume, which would not move with its pods.
pub fn has_persistent_data(ids: &[ObjectId], manifests: &[Value]) -> bool {
    ids.iter().zip(manifests).any(|(id, manifest)| {
        let has_claim_templates = iter_items(&manifest["spec"]["volumeClaimTemplates"])
            .next()
            .is_some();
        has_claim_templates
            || get_pod_template(&id.kind, manifest)
                .is_some_and(|template| has_persistent_volume_claim(&template["spec"]))
    })
}

/// Returns whether `pod_spec` has a PersistentVolumeClaim volume.
pub fn has_persistent_volume_claim(pod_spec: &Value) -> bool {
    iter_items(&pod_spec["volumes"]).any(|volume| volume["persistentVolumeClaim"].is_object())
}

/// Returns whether `workload` may fail over by default. A Job would run a second time, and a custom
/// kind does not report when its replacement is ready.
pub fn is_safe_to_fail_over(workload: &WorkloadRequirements) -> bool {
    workload.category != WorkloadCategory::Job || workload.reference.kind == "CronJob"
}

#[cfg(test)]
mod tests {
    use landfall_api::kinds::Kind;
    use serde_json::json;

    use super::*;

    #[test]
    fn jobs_and_custom_kinds_do_not_fail_over_by_default() {
        for (kind, expected) in [
            ("Deployment.apps", true),
            ("DaemonSet.apps", true),
            ("CronJob.batch", true),
            ("Job.batch", false),
            ("Rollout.argoproj.io", false),
            ("StatefulSet.apps.kruise.io", false),
        ] {
            let id = ObjectId {
                kind: Kind::parse(kind),
                name: "web".into(),
            };
            let workload = parse_workload("shop", &id, &json!({}), None).unwrap();
            assert_eq!(is_safe_to_fail_over(&workload), expected, "{kind}");
        }
    }
}
