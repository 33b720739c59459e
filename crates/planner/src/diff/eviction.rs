//! Decides what to do with pods on the wrong nodes. A pod outside the selection is evicted
//! immediately. A pod on a deselected node is removed after its replacement is ready.

use landfall_api::kinds::Kind;
use serde_json::json;
use smol_str::SmolStr;

use super::{ControllerPatch, WriteOperation, node_selector};
use crate::manifest::ObjectId;

/// How a pod's node relates to the selection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodPlacement {
    /// The pod has no node yet.
    Unbound,
    /// The node is selected.
    Selected,
    /// The node matches the selection, but a counted selector no longer selects it.
    Deselected,
    /// The node does not match the selection.
    OutsideSelection,
}

/// A pod that has not finished.
#[derive(Clone, Debug)]
pub struct WorkloadPod {
    pub name: SmolStr,
    pub uid: SmolStr,
    pub placement: PodPlacement,
    pub ready: bool,
    pub terminating: bool,
    /// Whether the pod's node no longer contributes to the replica count, so that a scale-down
    /// should remove this pod first.
    pub is_scale_down_candidate: bool,
    /// Whether the pod has a negative `pod-deletion-cost` annotation.
    pub has_low_deletion_cost: bool,
    /// Landfall's keys in the pod's `nodeSelector`.
    pub select_keys: Vec<SmolStr>,
    /// Why the pod is not running.
    pub blocking_message: Option<String>,
}

/// One workload and its pods: the input of [`plan_evictions`].
pub struct WorkloadPods<'a> {
    pub kind: &'a Kind,
    pub name: &'a str,
    pub pods: &'a [WorkloadPod],
    /// The desired replicas on selected nodes, if Landfall manages the replica count.
    pub replicas: Option<u32>,
    /// The workload's current `spec.replicas`.
    pub live_replicas: u32,
    /// A StatefulSet creates the pods below this ordinal from its earlier template.
    pub partition: u32,
    /// Whether `replicas` is a share of a total that no edit has changed, so that any decrease has
    /// moved to another member.
    pub is_replica_share: bool,
    /// Whether no node of the member is selected, so that all replacements are in other members.
    pub is_member_deselected: bool,
    /// The number of selected nodes that can run a DaemonSet's pod.
    pub usable_node_count: u32,
    /// The key and value of the desired `nodeSelector` entry.
    pub node_label: Option<(&'a str, &'a str)>,
    /// Whether deselected pods may be removed.
    pub allows_pod_removal: bool,
}

/// The result of [`plan_evictions`].
#[derive(Debug, Default, PartialEq)]
pub struct EvictionPlan {
    /// [`WorkloadPods::replicas`], plus one for each deselected pod that must be kept for now.
    pub replicas: Option<u32>,
    pub operations: Vec<WriteOperation>,
    pub has_deselected_pods: bool,
    /// Whether all desired pods are ready on selected nodes.
    pub pods_replaced: bool,
    /// A pod that must leave its node, but would be recreated unchanged if it were evicted.
    pub pinned_pod: Option<SmolStr>,
}

/// Returns the evictions, deletion costs and replica count that move the pods of `workload` to
/// selected nodes.
pub fn plan_evictions(workload: &WorkloadPods<'_>) -> EvictionPlan {
    let list_pods = |placement| {
        workload
            .pods
            .iter()
            .filter(move |pod| pod.placement == placement && !pod.terminating)
    };
    let ready_count = list_pods(PodPlacement::Selected)
        .filter(|pod| pod.ready)
        .count() as u32;
    let deselected_pods: Vec<_> = list_pods(PodPlacement::Deselected)
        .filter(|_| {
            !workload.kind.is_builtin_named("Job") && !workload.kind.is_builtin_named("CronJob")
        })
        .collect();
    let mut plan = EvictionPlan {
        replicas: workload.replicas,
        has_deselected_pods: !deselected_pods.is_empty(),
        ..EvictionPlan::default()
    };
    if workload.kind.is_builtin_named("DaemonSet") {
        plan.pods_replaced = ready_count >= workload.usable_node_count;
        return plan;
    }
    let is_pinned = |pod: &WorkloadPod| {
        let ordinal = || pod.name.rsplit_once('-')?.1.parse::<u32>().ok();
        workload.partition > 0
            && has_outdated_node_selector(workload, pod)
            && ordinal().is_some_and(|ordinal| ordinal < workload.partition)
    };
    plan.pinned_pod = list_pods(PodPlacement::OutsideSelection)
        .chain(deselected_pods.iter().copied())
        .find(|pod| is_pinned(pod))
        .map(|pod| pod.name.clone());
    plan.operations = list_pods(PodPlacement::OutsideSelection)
        .filter(|pod| !is_pinned(pod))
        .map(|pod| build_eviction(workload, pod))
        .collect();
    match workload.replicas {
        _ if workload.is_member_deselected => plan.operations.extend(
            deselected_pods
                .iter()
                .filter(|pod| workload.allows_pod_removal && !is_pinned(pod))
                .map(|pod| build_eviction(workload, pod)),
        ),
        Some(replicas) if !workload.kind.is_builtin_named("StatefulSet") => {
            let default_cost_pods: Vec<_> = deselected_pods
                .iter()
                .filter(|pod| !pod.has_low_deletion_cost)
                .collect();
            plan.operations.extend(default_cost_pods.iter().map(|pod| {
                WriteOperation::LowerDeletionCost {
                    name: pod.name.clone(),
                }
            }));
            plan.pods_replaced = ready_count >= replicas;
            // A scale-down before the pods outside the selection are evicted could remove other
            // pods instead.
            let outside_count = list_pods(PodPlacement::OutsideSelection).count() as u32;
            let replicas = workload
                .live_replicas
                .clamp(replicas, replicas.saturating_add(outside_count));
            plan.replicas = Some(replicas);
            if !(plan.pods_replaced && workload.allows_pod_removal && default_cost_pods.is_empty())
            {
                plan.replicas = Some(replicas.saturating_add(deselected_pods.len() as u32));
            }
        }
        // The replica count cannot be raised, so deselected pods are evicted one at a time, while
        // all other pods are ready.
        _ => {
            let are_other_pods_ready = workload.pods.iter().all(|pod| {
                !pod.terminating && (pod.ready || pod.placement == PodPlacement::Deselected)
            });
            plan.pods_replaced = are_other_pods_ready
                && (workload
                    .replicas
                    .is_none_or(|replicas| ready_count >= replicas)
                    || plan.has_deselected_pods);
            let next_pod = deselected_pods
                .iter()
                .filter(|pod| !is_pinned(pod))
                .min_by_key(|pod| (pod.ready, &pod.name))
                .filter(|_| are_other_pods_ready && workload.allows_pod_removal);
            plan.operations
                .extend(next_pod.map(|pod| build_eviction(workload, pod)));
        }
    }
    if let Some(replicas) = plan
        .replicas
        .filter(|replicas| *replicas < workload.live_replicas)
    {
        let serving_count = workload
            .live_replicas
            .min(ready_count + deselected_pods.iter().filter(|pod| pod.ready).count() as u32);
        let has_surplus = workload.is_replica_share && serving_count > replicas;
        plan.has_deselected_pods |= has_surplus;
        let default_cost_pods = list_pods(PodPlacement::Selected).filter(|pod| {
            pod.is_scale_down_candidate
                && !pod.has_low_deletion_cost
                && !workload.kind.is_builtin_named("StatefulSet")
        });
        let cost_operations: Vec<_> = default_cost_pods
            .map(|pod| WriteOperation::LowerDeletionCost {
                name: pod.name.clone(),
            })
            .collect();
        if !cost_operations.is_empty() {
            plan.replicas = Some(workload.live_replicas);
        } else if has_surplus && !workload.allows_pod_removal {
            plan.replicas = Some(serving_count);
        }
        plan.operations.extend(cost_operations);
    }
    plan
}

/// Describes the first of `pods` that cannot run. `reserved_pod_count` is the number of pods that
/// the nodes were selected for, if a rolling update can exceed it.
pub fn describe_blocked_pod(
    pods: &[WorkloadPod],
    reserved_pod_count: Option<u32>,
) -> Option<String> {
    let (pod, message) = pods
        .iter()
        .find_map(|pod| Some((pod, pod.blocking_message.as_ref()?)))?;
    let selected_count = pods
        .iter()
        .filter(|pod| pod.placement == PodPlacement::Selected && !pod.terminating)
        .count();
    let is_surge = pod.placement == PodPlacement::Unbound
        && reserved_pod_count.is_some_and(|pods| selected_count >= pods as usize);
    let remedy = "; count reserves no resources for the surge pod of an update: if resources are \
         insufficient, set the Deployment's strategy.rollingUpdate to {maxSurge: 0, \
         maxUnavailable: 1}";
    Some(format!(
        "pod {}: {message}{}",
        pod.name,
        if is_surge { remedy } else { "" }
    ))
}

/// Returns whether `pod` was created from a template without the desired node label.
fn has_outdated_node_selector(workload: &WorkloadPods<'_>, pod: &WorkloadPod) -> bool {
    workload
        .node_label
        .is_some_and(|(key, _)| !pod.select_keys.iter().any(|pod_key| pod_key == key))
}

fn build_eviction(workload: &WorkloadPods<'_>, pod: &WorkloadPod) -> WriteOperation {
    let keys = pod.select_keys.iter().map(SmolStr::as_str);
    let patch = match workload.kind {
        _ if !has_outdated_node_selector(workload, pod) => None,
        kind if kind.is_builtin_named("Deployment") => {
            Some(node_selector::build_node_selector_patch(
                &["spec", "template"],
                keys,
                workload.node_label,
            ))
        }
        // The template of a CronJob's current Job is immutable, so that Job is terminated. The next
        // Job has the node label.
        kind if kind.is_builtin_named("CronJob") => {
            Some(json!({"spec": {"activeDeadlineSeconds": 1}}))
        }
        _ => None,
    };
    let controller_patch = patch.map(|patch| ControllerPatch {
        workload: ObjectId {
            kind: workload.kind.clone(),
            name: workload.name.into(),
        },
        patch,
    });
    WriteOperation::Evict {
        name: pod.name.clone(),
        uid: pod.uid.clone(),
        controller_patch,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_pod(name: &str, placement: PodPlacement, has_low_deletion_cost: bool) -> WorkloadPod {
        let select_keys = vec!["key".into()];
        WorkloadPod {
            name: name.into(),
            uid: name.into(),
            placement,
            ready: true,
            terminating: false,
            is_scale_down_candidate: false,
            has_low_deletion_cost,
            select_keys,
            blocking_message: None,
        }
    }

    fn plan_workload_evictions(
        kind: &str,
        pods: &[WorkloadPod],
        allows_pod_removal: bool,
    ) -> EvictionPlan {
        let kind = &Kind::from_builtin_name(kind).unwrap();
        plan_evictions(&WorkloadPods {
            kind,
            name: "web",
            pods,
            replicas: Some(1),
            live_replicas: pods.len() as u32,
            partition: 0,
            is_replica_share: false,
            is_member_deselected: false,
            usable_node_count: 1,
            node_label: Some(("key", "default")),
            allows_pod_removal,
        })
    }

    #[test]
    fn deselected_pod_is_replaced_before_scale_down() {
        let without_replacement = plan_workload_evictions(
            "Deployment",
            &[build_pod("old", PodPlacement::Deselected, false)],
            true,
        );
        assert_eq!(
            (without_replacement.replicas, without_replacement.operations),
            (
                Some(2),
                vec![WriteOperation::LowerDeletionCost { name: "old".into() }]
            )
        );
        let with_replacement = [
            build_pod("old", PodPlacement::Deselected, true),
            build_pod("new", PodPlacement::Selected, false),
        ];
        assert_eq!(
            plan_workload_evictions("Deployment", &with_replacement, false).replicas,
            Some(2)
        );
        assert_eq!(
            plan_workload_evictions("Deployment", &with_replacement, true).replicas,
            Some(1)
        );
    }

    #[test]
    fn max_surge_hint_is_given_only_for_surge_pod() {
        let unschedulable_pod = WorkloadPod {
            blocking_message: Some("Unschedulable".into()),
            ..build_pod("new", PodPlacement::Unbound, false)
        };
        let pods = [
            unschedulable_pod,
            build_pod("old", PodPlacement::Selected, false),
        ];
        assert!(
            describe_blocked_pod(&pods, Some(1))
                .unwrap()
                .contains("maxSurge: 0")
        );
        for reserved_pod_count in [Some(2), None] {
            assert_eq!(
                describe_blocked_pod(&pods, reserved_pod_count).unwrap(),
                "pod new: Unschedulable"
            );
        }
    }

    #[test]
    fn replicas_decrease_only_after_outside_pod_is_terminating() {
        let mut pods = [
            build_pod("outside", PodPlacement::OutsideSelection, false),
            build_pod("inside", PodPlacement::Selected, false),
        ];
        assert_eq!(
            plan_workload_evictions("Deployment", &pods, true).replicas,
            Some(2)
        );
        pods[0].terminating = true;
        assert_eq!(
            plan_workload_evictions("Deployment", &pods, true).replicas,
            Some(1)
        );
    }

    #[test]
    fn deselected_pod_below_partition_is_reported_and_not_evicted() {
        let pod = WorkloadPod {
            select_keys: Vec::new(),
            ..build_pod("web-5", PodPlacement::Deselected, false)
        };
        let plan = plan_evictions(&WorkloadPods {
            kind: &Kind::from_builtin_name("StatefulSet").unwrap(),
            name: "web",
            pods: &[pod],
            replicas: Some(1),
            live_replicas: 1,
            partition: 6,
            is_replica_share: false,
            is_member_deselected: false,
            usable_node_count: 1,
            node_label: Some(("key", "default")),
            allows_pod_removal: true,
        });
        assert_eq!(plan.operations, []);
        assert_eq!(plan.pinned_pod.as_deref(), Some("web-5"));
    }

    #[test]
    fn job_pod_is_evicted_only_outside_selection() {
        let pods = [
            build_pod("outside", PodPlacement::OutsideSelection, false),
            build_pod("deselected", PodPlacement::Deselected, false),
        ];
        let expected = WriteOperation::Evict {
            name: "outside".into(),
            uid: "outside".into(),
            controller_patch: None,
        };
        assert_eq!(
            plan_workload_evictions("Job", &pods, true).operations,
            [expected]
        );
    }
}
