//! A simulated member's Deployment controller, scheduler and kubelet, which all act synchronously.

use serde_json::{Value, json};

use super::store::ObjectStore;
use crate::{as_str, get_name};

/// Replaces the pods of a Deployment whose spec has changed, and reports them available.
pub(super) fn roll_out_deployment(store: &mut ObjectStore, mut deployment: Value) {
    remove_pods(store, &deployment);
    let metadata = &deployment["metadata"];
    let template = &deployment["spec"]["template"];
    let desired_replicas = deployment["spec"]["replicas"].as_u64().unwrap_or(1) as usize;
    let selector: Vec<_> = template["spec"]["nodeSelector"]
        .as_object()
        .into_iter()
        .flatten()
        .collect();
    let nodes = store.collection_mut("nodes").objects.iter();
    let nodes = nodes.filter(|(_, node)| {
        selector
            .iter()
            .all(|(key, value)| node.labels.get(*key).is_some_and(|actual| *value == actual))
    });
    let mut nodes: Vec<_> = nodes
        .map(|(key, _)| key.trim_start_matches('/').to_owned())
        .collect();
    fastrand::shuffle(&mut nodes);

    let mut ready_count = 0;
    for node in nodes.iter().cycle().take(desired_replicas) {
        let replica_set = format!("{}-{}", get_name(&deployment), metadata["generation"]);
        let owner = json!({
            "apiVersion": "apps/v1",
            "kind": "ReplicaSet",
            "name": replica_set,
            "uid": metadata["uid"],
            "controller": true,
        });
        let mut pod = template.clone();
        let additions = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "namespace": metadata["namespace"],
                "name": format!("{replica_set}-{ready_count}"),
                "labels": {"pod-template-hash": metadata["generation"].to_string()},
                "ownerReferences": [owner],
            },
            "spec": {"nodeName": node},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        });
        json_patch::merge(&mut pod, &additions);
        store.put(pod);
        ready_count += 1;
    }
    deployment["status"] = json!({
        "observedGeneration": metadata["generation"],
        "replicas": ready_count,
        "updatedReplicas": ready_count,
        "readyReplicas": ready_count,
        "availableReplicas": ready_count,
    });
    store.put(deployment);
}

/// Removes the pods that `deployment` owns.
pub(super) fn remove_pods(store: &mut ObjectStore, deployment: &Value) {
    let metadata = &deployment["metadata"];
    let prefix = format!(
        "{}/{}-",
        as_str(&metadata["namespace"]),
        get_name(deployment)
    );
    let candidates = store
        .collection_mut("pods")
        .objects
        .range(prefix.clone()..)
        .take_while(|(key, _)| key.starts_with(&prefix));
    let pods: Vec<_> = candidates.map(|(_, pod)| pod.to_value()).collect();
    for pod in pods
        .into_iter()
        .filter(|pod| pod["metadata"]["ownerReferences"][0]["uid"] == metadata["uid"])
    {
        store.remove(pod);
    }
}
