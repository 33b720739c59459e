//! Reads a workload's pods from the fleet index and classifies them against the selection.

use landfall_api::deployment::ReplicaMode;
use landfall_scheduler::PodRecord;
use smol_str::ToSmolStr;

use super::{
    DiffContext,
    eviction::{PodPlacement, WorkloadPod, WorkloadPods},
};
use crate::{
    assignment::{DesiredState, ScaleDownGate},
    manifest::ObjectId,
    workload::build_workload_ref,
};

/// Lists the unfinished pods of the workload `id`, sorted by name.
pub(super) fn list_workload_pods(
    context: &DiffContext<'_>,
    desired: &DesiredState,
    id: &ObjectId,
) -> Vec<WorkloadPod> {
    let Some(member) = context.fleet.member(context.member) else {
        return Vec::new();
    };
    let classify_pod = |pod: &PodRecord| match (&pod.node, &desired.node_label) {
        (None, _) => PodPlacement::Unbound,
        (Some(_), None) => PodPlacement::Selected,
        (Some(name), Some(label)) => match member.node(name) {
            Some(node) if label.selects_node(node, member) => PodPlacement::Selected,
            Some(node) if !label.selection.matches(node) => PodPlacement::OutsideSelection,
            // A node that was deleted or is not yet in the index is not proven to be outside the
            // selection.
            None if label.counted_nodes.contains(name)
                || !label.selection.has_counted_selector() =>
            {
                PodPlacement::Selected
            }
            _ => PodPlacement::Deselected,
        },
    };
    let is_scale_down_node =
        |name: &str| match (desired.revision.spec.content.replicas, member.node(name)) {
            (ReplicaMode::PerCluster, _) | (ReplicaMode::PerNode, Some(_)) => false,
            (_, None) => true,
            (ReplicaMode::Total, Some(node)) => node.record().cordoned || !node.record().ready,
        };
    let workload = build_workload_ref(&context.owner.namespace, id);
    let unfinished_pods = member.workload_pods(&workload).filter(|pod| !pod.finished);
    let mut pods: Vec<_> = unfinished_pods
        .map(|pod| WorkloadPod {
            name: pod.name().into(),
            uid: pod.uid.to_smolstr(),
            placement: classify_pod(pod),
            ready: pod.ready,
            terminating: pod.terminating,
            is_scale_down_candidate: pod.node.as_deref().is_some_and(is_scale_down_node),
            has_low_deletion_cost: pod.has_negative_deletion_cost(),
            select_keys: pod.selection_label_keys().to_vec(),
            blocking_message: pod.waiting_reason().map(str::to_owned),
        })
        .collect();
    pods.sort_unstable_by(|left, right| left.name.cmp(&right.name));
    pods
}

/// Builds the input of eviction planning for the workload `id`. `replicas` is the desired count, if
/// Landfall manages it.
pub(super) fn build_workload_pods<'a>(
    context: &DiffContext<'_>,
    desired: &'a DesiredState,
    scale_down: &ScaleDownGate,
    id: &'a ObjectId,
    pods: &'a [WorkloadPod],
    replicas: Option<u32>,
) -> WorkloadPods<'a> {
    let counted_nodes = desired
        .node_label
        .iter()
        .flat_map(|label| &label.counted_nodes);
    let usable_nodes = counted_nodes.filter(|name| {
        context
            .fleet
            .member(context.member)
            .and_then(|member| member.node(name))
            .is_some_and(|node| node.record().ready)
    });
    let observed = context.namespace_cache.get_latest(id);
    let workload = observed.and_then(|observed| observed.workload.as_ref());
    let has_desired_revision = || {
        observed
            .and_then(|observed| observed.owner_labels.as_ref())
            .is_some_and(|labels| labels.revision == desired.revision.digest)
    };
    WorkloadPods {
        kind: &id.kind,
        name: &id.name,
        pods,
        replicas,
        live_replicas: workload.and_then(|workload| workload.replicas).unwrap_or(0),
        partition: workload.map_or(0, |workload| workload.partition),
        is_replica_share: desired.revision.spec.content.replicas == ReplicaMode::Total
            && has_desired_revision(),
        is_member_deselected: desired.is_selector_only,
        usable_node_count: usable_nodes.count() as u32,
        node_label: desired.node_selector_entry(),
        allows_pod_removal: scale_down.allows_pod_removal,
    }
}
