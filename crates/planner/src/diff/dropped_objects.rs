//! Decides which dropped objects are pruned before the member is healthy, because they prevent it
//! from becoming healthy, and which are pruned later, because another deployment may use them.

use super::{DiffContext, eviction::PodPlacement, workload_pods};
use crate::{
    assignment::DesiredState,
    manifest::ObjectId,
    observed::{ExclusiveResource, ObjectRole, ObservedObject},
    render::DesiredObject,
};

/// The kinds that no pod needs, and that can block the creation, scaling or eviction of pods.
const POLICY_KINDS: [(&str, &str); 4] = [
    ("policy", "PodDisruptionBudget"),
    ("autoscaling", "HorizontalPodAutoscaler"),
    ("", "ResourceQuota"),
    ("", "LimitRange"),
];

/// Returns whether `object` is a Service that requests a node port which `holder` has.
pub fn holds_node_port_of(holder: &ObservedObject, object: &DesiredObject) -> bool {
    object.id.kind.is_builtin_named("Service")
        && !holder.exclusive_resources.is_empty()
        && ExclusiveResource::list_in_spec(&object.id.kind, &object.body["spec"])
            .iter()
            .any(|resource| holder.exclusive_resources.contains(resource))
}

/// Returns whether `id` is a dependency that the pods of another deployment may still read. An
/// apply replaces a workload's list of dependencies, so any workload that is between two templates
/// counts.
pub fn may_be_read_by_other_owner(context: &DiffContext<'_>, id: &ObjectId) -> bool {
    let namespace = context.namespace_cache;
    let labels = namespace.get(id).and_then(ObservedObject::verified_labels);
    if labels.is_none_or(|labels| labels.role != ObjectRole::Dependency) {
        return false;
    }
    let name = id.to_string();
    namespace
        .owners()
        .filter(|owner| **owner != context.owner.name)
        .flat_map(|owner| namespace.list_owned_objects(owner))
        .filter(|(_, _, labels)| labels.role == ObjectRole::Manifest && !labels.orphaned)
        .any(|(_, observed, labels)| {
            observed.workload.as_ref().is_some_and(|workload| {
                labels.lists_dependency(&name) || (workload.available && !workload.updated)
            })
        })
}

/// Returns whether the dropped object `id` blocks one of the desired `objects`.
pub fn blocks_desired_objects(
    context: &DiffContext<'_>,
    desired: &DesiredState,
    objects: &[DesiredObject],
    id: &ObjectId,
) -> bool {
    let Some(dropped) = context.namespace_cache.get(id) else {
        return false;
    };
    POLICY_KINDS.contains(&(&id.kind.group, &id.kind.name))
        || objects.iter().any(|object| {
            holds_node_port_of(dropped, object)
                || blocks_pods_of(context, desired, dropped, &object.id)
        })
}

/// Returns whether the workload `id` cannot start pods, and `dropped` has a host port or a volume
/// claim that they need.
fn blocks_pods_of(
    context: &DiffContext<'_>,
    desired: &DesiredState,
    dropped: &ObservedObject,
    id: &ObjectId,
) -> bool {
    let Some(observed) = context.namespace_cache.get(id) else {
        return false;
    };
    let Some(workload) = observed
        .workload
        .as_ref()
        .filter(|workload| !workload.updated)
    else {
        return false;
    };
    let mut shared_resources = observed
        .exclusive_resources
        .iter()
        .filter(|resource| dropped.exclusive_resources.contains(resource));
    shared_resources.any(|resource| match resource {
        // A pod's status does not show that its volume is attached to another node, or locked.
        ExclusiveResource::VolumeClaim(_) => !workload.available,
        ExclusiveResource::HostPort(_) | ExclusiveResource::NodePort(_) => {
            workload_pods::list_workload_pods(context, desired, id)
                .iter()
                .any(|pod| pod.placement == PodPlacement::Unbound && pod.blocking_message.is_some())
        }
    })
}
