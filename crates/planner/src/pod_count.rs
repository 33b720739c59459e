//! Counts the pods that rendered objects can create, for the `maxPods` quota.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{manifest::ObjectId, spec::find_scale_target, workload::get_pod_template};

/// The `maxReplicaCount` of a KEDA ScaledObject that does not set one.
const KEDA_DEFAULT_MAX_REPLICAS: u32 = 100;

/// Returns the maximum number of pods that `objects` can create on `node_count` nodes. Each item
/// is an object's identity, its body, and the `spec.replicas` that was removed from the body.
///
/// An autoscaler only raises the count: its target starts with its own replicas, and keeps them if
/// the autoscaler is invalid.
pub fn compute_max_pod_count<'a>(
    objects: impl Iterator<Item = (&'a ObjectId, &'a Value, Option<u32>)> + Clone,
    node_count: u32,
) -> u32 {
    let workload_counts: BTreeMap<_, _> = objects
        .clone()
        .filter(|(id, body, _)| get_pod_template(&id.kind, body).is_some())
        .map(|(id, body, replicas)| (id, count_workload_pods(id, body, replicas, node_count)))
        .collect();
    let autoscaler_increases = objects.filter_map(|(id, body, _)| {
        let target_count = workload_counts.get(&find_scale_target(body)?);
        Some(get_max_replicas(id, body)?.saturating_sub(target_count.copied().unwrap_or(0)))
    });
    autoscaler_increases
        .chain(workload_counts.values().copied())
        .fold(0, u32::saturating_add)
}

fn count_workload_pods(id: &ObjectId, body: &Value, replicas: Option<u32>, node_count: u32) -> u32 {
    if id.kind.is_builtin_named("DaemonSet") {
        return node_count;
    }
    let spec = &body["spec"];
    let count_fields = [
        &spec["replicas"],
        &spec["parallelism"],
        &spec["jobTemplate"]["spec"]["parallelism"],
    ];
    let counts = count_fields.into_iter().filter_map(parse_count);
    counts.chain(replicas).max().unwrap_or(1)
}

fn get_max_replicas(id: &ObjectId, autoscaler: &Value) -> Option<u32> {
    let spec = &autoscaler["spec"];
    if id.kind.name == "ScaledObject" {
        return parse_count(&spec["maxReplicaCount"]).or(Some(KEDA_DEFAULT_MAX_REPLICAS));
    }
    parse_count(&spec["maxReplicas"]).or(parse_count(&spec["maxReplicaCount"]))
}

/// Parses a count, saturating at `u32::MAX`. The API server reads `500.0` as 500.
fn parse_count(value: &Value) -> Option<u32> {
    value.as_f64().map(|count| count as u32)
}

#[cfg(test)]
mod tests {
    use landfall_api::kinds::Kind;
    use serde_json::json;

    use super::*;

    const HPA: (&str, &str) = ("autoscaling", "HorizontalPodAutoscaler");

    /// Counts the Deployment `web` with `replicas`, and an autoscaler of `kind` with `spec`.
    fn count_pods(replicas: u32, (group, kind): (&str, &str), spec: Value) -> u32 {
        let build_id = |group, kind| ObjectId {
            kind: Kind::new(group, kind),
            name: "web".into(),
        };
        let objects = [
            (&build_id("apps", "Deployment"), &json!({}), Some(replicas)),
            (&build_id(group, kind), &json!({"spec": spec}), None),
        ];
        compute_max_pod_count(objects.into_iter(), 1)
    }

    fn build_hpa_spec(api_version: &str, max_replicas: u32) -> Value {
        let target = json!({"apiVersion": api_version, "kind": "Deployment", "name": "web"});
        json!({"scaleTargetRef": target, "maxReplicas": max_replicas})
    }

    #[test]
    fn autoscaled_workload_counts_the_larger_of_replicas_and_max_replicas() {
        assert_eq!(count_pods(2, HPA, build_hpa_spec("apps/v1", 5)), 5);
        assert_eq!(count_pods(500, HPA, build_hpa_spec("apps/v1", 5)), 500);
    }

    #[test]
    fn autoscaler_of_another_object_is_counted_separately() {
        assert_eq!(
            count_pods(500, HPA, build_hpa_spec("example.com/v1", 5)),
            505
        );
    }

    #[test]
    fn scaled_object_without_a_maximum_counts_the_keda_default() {
        let spec = json!({"scaleTargetRef": {"name": "web"}});
        assert_eq!(count_pods(1, ("keda.sh", "ScaledObject"), spec), 100);
    }
}
