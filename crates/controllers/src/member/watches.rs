//! The watches of a member's nodes, pods and namespaces.

use std::sync::Arc;

use jiff::Timestamp;
use landfall_api::report::ChangeEvent;
use landfall_multicluster::{
    ListSource, ObjectKey, ResourcePath, WatchEvent, watch_cached_objects,
};
use landfall_planner::cache::FleetCache;
use landfall_scheduler::{MemberName, NodeRecord, PodRecord};
use serde::de::DeserializeOwned;

use super::{controller::MemberController, namespace_level::MemberNamespace, node_labels};
use crate::state::{ControllerState, WatchId};

const UNFINISHED_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// Starts the three watches. The first list of nodes also starts the node label controller.
pub fn start_watches(member: &Arc<MemberController>) {
    let build_source = |plural| ListSource::new(ResourcePath::new("v1", plural));
    let pods = build_source("pods").with_field_selector(UNFINISHED_PODS);
    let namespaces = build_source("namespaces").metadata_only();
    spawn_watch(
        member,
        "nodes",
        WatchId::Nodes,
        build_source("nodes"),
        list_cached_nodes,
        handle_node,
    );
    spawn_watch(
        member,
        "pods",
        WatchId::Pods,
        pods,
        list_cached_pods,
        handle_pod,
    );
    spawn_watch(
        member,
        "namespaces",
        WatchId::Namespaces,
        namespaces,
        list_cached_namespaces,
        handle_namespace,
    );
}

/// Spawns a watch that passes each changed or deleted (`None`) object to `handle_object`. After a
/// relist, `list_cached` supplies the keys to check for deletions.
fn spawn_watch<K: DeserializeOwned + 'static>(
    member: &Arc<MemberController>,
    task_name: &'static str,
    id: WatchId,
    source: ListSource,
    list_cached: fn(&FleetCache, &MemberName) -> Vec<ObjectKey>,
    handle_object: fn(&mut ControllerState, &MemberName, ObjectKey, Option<K>),
) {
    let list_cached = {
        let member = member.clone();
        move || {
            member
                .lock_state()
                .map(|state| list_cached(&state.cache, &member.name))
                .unwrap_or_default()
        }
    };
    let handle_event = {
        let member = member.clone();
        let mut is_first_list = true;
        move |event| {
            let Some(mut state) = member.lock_state() else {
                return;
            };
            let name = &member.name;
            match event {
                WatchEvent::Upsert(key, object) => {
                    handle_object(&mut state, name, key, Some(object))
                }
                WatchEvent::Delete(key) => handle_object(&mut state, name, key, None),
                WatchEvent::Malformed { key, cause } => {
                    tracing::warn!(member = %name, ?id, %key, ?cause, "ignoring malformed object");
                }
                WatchEvent::Synced => {
                    if id == WatchId::Nodes {
                        handle_node_list(&member, &mut state, is_first_list);
                    }
                    is_first_list = false;
                    state.mark_watch_synced(name, id);
                }
                WatchEvent::Failed(error) => state.record_watch_failure(name, id, &error),
            }
        }
    };
    let cluster = member.cluster();
    cluster.spawn_service(
        task_name,
        watch_cached_objects(cluster, source, list_cached, handle_event),
    );
}

fn list_cached_nodes(cache: &FleetCache, name: &MemberName) -> Vec<ObjectKey> {
    let nodes = cache
        .index()
        .member(name)
        .into_iter()
        .flat_map(|member| member.nodes());
    nodes
        .map(|node| ObjectKey::cluster_scoped(node.name().as_str()))
        .collect()
}

fn list_cached_pods(cache: &FleetCache, name: &MemberName) -> Vec<ObjectKey> {
    let pods = cache
        .index()
        .member(name)
        .into_iter()
        .flat_map(|member| member.pods());
    pods.map(|pod| ObjectKey::new(pod.namespace(), pod.name()))
        .collect()
}

fn list_cached_namespaces(cache: &FleetCache, name: &MemberName) -> Vec<ObjectKey> {
    let namespaces = cache
        .member(name)
        .into_iter()
        .flat_map(|member| member.list_namespace_names());
    namespaces.cloned().map(ObjectKey::cluster_scoped).collect()
}

fn handle_node_list(
    member: &Arc<MemberController>,
    state: &mut ControllerState,
    is_first_list: bool,
) {
    let requests = state.cache.clear_assumed_node_patches(&member.name);
    state.enqueue_requests(&member.name, requests);
    if is_first_list {
        let node_count = state
            .cache
            .index()
            .member(&member.name)
            .map_or(0, |indexed| indexed.nodes().len());
        node_labels::start_controller(member.clone(), node_count);
    }
}

fn handle_node(
    state: &mut ControllerState,
    name: &MemberName,
    key: ObjectKey,
    node: Option<NodeRecord>,
) {
    let (is_changed, requests) = match node {
        Some(node) => state.cache.set_node(name, node, Timestamp::now()),
        None => state.cache.remove_node(name, &key.name, Timestamp::now()),
    };
    state.enqueue_requests(name, requests);
    if is_changed {
        state.member_clusters.enqueue_debounced(name);
        state.publish_change(|| ChangeEvent::Nodes {
            cluster: name.to_string(),
        });
    }
}

fn handle_pod(
    state: &mut ControllerState,
    name: &MemberName,
    key: ObjectKey,
    pod: Option<PodRecord>,
) {
    let requests = match pod {
        Some(pod) => state.cache.set_pod(name, pod),
        None => state.cache.remove_pod(name, &key),
    };
    state.enqueue_requests(name, requests);
}

/// Records a namespace of the member `name`, or with `None` its deletion.
pub fn handle_namespace(
    state: &mut ControllerState,
    name: &MemberName,
    key: ObjectKey,
    namespace: Option<MemberNamespace>,
) {
    let ownership = namespace.map(|namespace| namespace.resolve_ownership(state.cache.fleet_id()));
    let (affects_tenancy, requests) = state.cache.set_namespace(name, &key.name, ownership);
    state.enqueue_requests(name, requests);
    if affects_tenancy {
        state.enqueue_namespace(&key.name, |_| true);
    }
}
