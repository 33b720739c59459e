//! Looks up the placements, selected nodes and pods of a SelectiveDeployment in the cache.

use std::collections::{BTreeSet, HashMap};

use landfall_api::deployment::{PlacementStatus, SelectiveDeploymentStatus};
use landfall_multicluster::ObjectKey;
use landfall_planner::{assignment::DesiredState, cache::FleetCache, workload::build_workload_ref};
use landfall_scheduler::IndexedMember;
use landfall_scheduler::{IndexedNode, PodRecord};

/// Returns the placements in `status`: all of them, or only that of `member`.
pub fn list_placements<'a>(
    status: Option<&'a SelectiveDeploymentStatus>,
    member: Option<&str>,
) -> &'a [PlacementStatus] {
    let placements = status.map_or(&[][..], |status| &status.placements);
    let Some(member) = member else {
        return placements;
    };
    placements
        .iter()
        .find(|placement| placement.cluster == member)
        .map_or(&[], std::slice::from_ref)
}

fn get_desired_state<'a>(
    cache: &'a FleetCache,
    key: &ObjectKey,
    member: &str,
) -> Option<&'a DesiredState> {
    Some(cache.member(member)?.assignment(key)?.desired_state()?)
}

fn is_node_selected(desired: &DesiredState, node: &IndexedNode, member: &IndexedMember) -> bool {
    match &desired.node_label {
        Some(label) => label.selects_node(node, member),
        // A spec without pod templates has no node label, so only its selection identifies the
        // nodes for which the member was chosen.
        None => desired.revision.spec.selection.matches(node),
    }
}

/// Whether the assignment of `key` in `member` selects the node called `node`.
pub fn is_named_node_selected(
    cache: &FleetCache,
    key: &ObjectKey,
    member: &str,
    node: &str,
) -> bool {
    let Some(indexed) = cache.index().member(member) else {
        return false;
    };
    let desired = get_desired_state(cache, key, member);
    desired
        .zip(indexed.node(node))
        .is_some_and(|(desired, node)| is_node_selected(desired, node, indexed))
}

/// Lists the nodes of `member` that `desired` selects.
pub fn list_selected_nodes<'a>(
    cache: &'a FleetCache,
    desired: &DesiredState,
    member: &str,
) -> BTreeSet<&'a str> {
    let Some(indexed) = cache.index().member(member) else {
        return BTreeSet::new();
    };
    indexed
        .nodes()
        .filter(|node| is_node_selected(desired, node, indexed))
        .map(|node| node.name().as_str())
        .collect()
}

/// Lists the nodes that `key` selects in `member`. If the member has no desired state, because it
/// is unmanaged or leaving, lists the nodes that run the pods of `key`.
pub fn list_current_nodes<'a>(
    cache: &'a FleetCache,
    key: &ObjectKey,
    member: &str,
) -> BTreeSet<&'a str> {
    match get_desired_state(cache, key, member) {
        Some(desired) => list_selected_nodes(cache, desired, member),
        None => group_pods_by_node(cache, key, member).into_keys().collect(),
    }
}

/// Groups by node the pods of `key` in `member` that are bound, unfinished and not terminating.
pub fn group_pods_by_node<'a>(
    cache: &'a FleetCache,
    key: &ObjectKey,
    member: &str,
) -> HashMap<&'a str, Vec<&'a PodRecord>> {
    let mut pods_by_node = HashMap::<_, Vec<_>>::new();
    let Some((cached, indexed)) = cache.member(member).zip(cache.index().member(member)) else {
        return pods_by_node;
    };
    let objects = cached
        .namespace(&key.namespace)
        .list_owned_objects(&key.name);
    for (id, ..) in objects.filter(|(_, observed, _)| observed.workload.is_some()) {
        for pod in indexed.workload_pods(&build_workload_ref(&key.namespace, id)) {
            if !pod.finished
                && !pod.terminating
                && let Some(node) = &pod.node
            {
                pods_by_node.entry(node.as_str()).or_default().push(pod);
            }
        }
    }
    pods_by_node
}
