//! The simulated kubelet of all of a cluster's nodes. It runs no containers.
//!
//! A bound pod becomes ready, and a terminating pod is removed. A Job's pod completes, unless its
//! image contains `endless`. A pod never starts if its image contains `broken`, or while a
//! ConfigMap that it references holds the value `broken`.

use std::{
    collections::{HashMap, HashSet},
    mem,
    time::Duration,
};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    api::{ApiResource, DynamicObject},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio::time::interval;

use crate::{Api, as_array, as_str, get_condition, get_name, objects::format_current_time};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// Nodes report in rotation, so that each of 300 reports every five minutes, as a real kubelet
/// does.
const NODES_PER_HEARTBEAT: usize = 10;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const MAX_CONCURRENT_WRITES: usize = 16;

/// Objects by UID, as of the last watch event.
type ObjectsByUid = HashMap<String, Value>;

struct Kubelet {
    api: Api,
    nodes: ObjectsByUid,
    pods: ObjectsByUid,
}

/// Watches nodes and bound pods, and updates the pods' status until the task is aborted.
pub(crate) async fn run(config: kube::Config) {
    let mut kubelet = Kubelet {
        api: Api::new(config),
        nodes: ObjectsByUid::new(),
        pods: ObjectsByUid::new(),
    };
    let mut nodes = watch_resource(&kubelet.api, ApiResource::erase::<Node>(&()), "");
    let mut pods = watch_resource(
        &kubelet.api,
        ApiResource::erase::<Pod>(&()),
        "spec.nodeName!=",
    );
    let mut heartbeat = interval(HEARTBEAT_INTERVAL);
    let mut retry = interval(RETRY_INTERVAL);
    let mut retry_uids = HashSet::new();
    loop {
        let uids = tokio::select! {
            Some(events) = nodes.next() => kubelet.apply_node_events(events),
            Some(events) = pods.next() => apply_events(&mut kubelet.pods, events),
            _ = retry.tick() => mem::take(&mut retry_uids),
            _ = heartbeat.tick() => {
                kubelet.send_heartbeats().await;
                continue;
            }
        };
        retry_uids.extend(kubelet.sync_pods(uids).await);
    }
}

type WatchEvents = Vec<watcher::Event<DynamicObject>>;

fn watch_resource(
    api: &Api,
    resource: ApiResource,
    field_selector: &str,
) -> impl Stream<Item = WatchEvents> + Unpin + use<> {
    let events = watcher(
        kube::Api::all_with(api.client(), &resource),
        watcher::Config::default().fields(field_selector),
    );
    events
        .default_backoff()
        .filter_map(async |event| event.ok())
        .ready_chunks(256)
        .boxed()
}

/// Applies `events` to `store`, and returns the UIDs of the added and modified objects.
fn apply_events(store: &mut ObjectsByUid, events: WatchEvents) -> HashSet<String> {
    let mut changed = HashSet::new();
    for event in events {
        match event {
            watcher::Event::Init => store.clear(),
            watcher::Event::InitDone => {}
            watcher::Event::Delete(object) => {
                store.remove(&object.metadata.uid.unwrap_or_default());
            }
            watcher::Event::Apply(mut object) | watcher::Event::InitApply(mut object) => {
                let uid = object.metadata.uid.clone().unwrap_or_default();
                object.metadata.managed_fields = None;
                store.insert(uid.clone(), json!(object));
                changed.insert(uid);
            }
        }
    }
    changed
}

impl Kubelet {
    fn ready_nodes(&self) -> impl Iterator<Item = &Value> {
        self.nodes.values().filter(|node| is_ready(node))
    }

    /// Applies `events`, and returns the UIDs of the pods whose node's readiness changed.
    fn apply_node_events(&mut self, events: WatchEvents) -> HashSet<String> {
        let list_ready_names = |kubelet: &Self| {
            kubelet
                .ready_nodes()
                .map(|node| get_name(node).to_owned())
                .collect::<HashSet<_>>()
        };
        let ready_before = list_ready_names(self);
        apply_events(&mut self.nodes, events);
        let changed = &ready_before ^ &list_ready_names(self);
        if changed.is_empty() {
            return changed;
        }
        let affected = self
            .pods
            .iter()
            .filter(|(_, pod)| changed.contains(as_str(&pod["spec"]["nodeName"])));
        affected.map(|(uid, _)| uid.clone()).collect()
    }

    async fn send_heartbeats(&self) {
        let mut nodes: Vec<_> = self.ready_nodes().collect();
        nodes.sort_by_key(|node| as_str(&get_condition(node, "Ready")["lastHeartbeatTime"]));
        for node in nodes.into_iter().take(NODES_PER_HEARTBEAT) {
            let patch = json!([
                {
                    "op": "add",
                    "path": "/status/conditions/0/lastHeartbeatTime",
                    "value": format_current_time(),
                },
            ]);
            self.api
                .request(
                    "PATCH",
                    &format!("/api/v1/nodes/{}/status", get_name(node)),
                    &patch,
                )
                .await;
        }
    }

    /// Syncs the pods in `uids`, and returns the UIDs to retry.
    async fn sync_pods(&self, uids: HashSet<String>) -> Vec<String> {
        let ready_names: &HashSet<_> = &self.ready_nodes().map(get_name).collect();
        let attempts = stream::iter(uids).map(|uid| async move {
            let pod = self.pods.get(&uid)?;
            (!self
                .sync_pod(pod, ready_names.contains(as_str(&pod["spec"]["nodeName"])))
                .await)
                .then_some(uid)
        });
        attempts
            .buffer_unordered(MAX_CONCURRENT_WRITES)
            .filter_map(std::future::ready)
            .collect()
            .await
    }

    /// Advances `pod` by one state. Returns false if the pod must be retried without a watch event.
    async fn sync_pod(&self, pod: &Value, is_node_ready: bool) -> bool {
        let is_finished = matches!(as_str(&pod["status"]["phase"]), "Succeeded" | "Failed");
        if !is_node_ready {
            !is_ready(pod)
                || self
                    .patch_pod_status(pod, SimulatedPodState::Unreachable)
                    .await
        } else if !pod["metadata"]["deletionTimestamp"].is_null() {
            let options =
                json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
            pod["metadata"]["deletionGracePeriodSeconds"] == 0
                || self
                    .api
                    .request("DELETE", &build_pod_path(pod), &options)
                    .await
                    .is_success()
        } else if is_finished || is_ready(pod) {
            true
        } else if has_image_containing(pod, "broken") {
            self.patch_pod_status(pod, SimulatedPodState::Waiting("ImagePullBackOff"))
                .await
        } else {
            self.start_pod(pod).await
        }
    }

    async fn start_pod(&self, pod: &Value) -> bool {
        for name in find_config_map_names(&pod["spec"]) {
            let path = format!(
                "/api/v1/namespaces/{}/configmaps/{name}",
                as_str(&pod["metadata"]["namespace"])
            );
            let response = self.api.request("GET", &path, &Value::Null).await;
            if !matches!(response.status, 200 | 404) {
                return false;
            }
            if response.parse_json()["data"]
                .as_object()
                .is_some_and(|data| data.values().any(|value| value == "broken"))
            {
                self.patch_pod_status(pod, SimulatedPodState::Waiting("CrashLoopBackOff"))
                    .await;
                return false;
            }
        }
        let completes = pod["metadata"]["ownerReferences"][0]["kind"] == "Job"
            && !has_image_containing(pod, "endless");
        self.patch_pod_status(
            pod,
            if completes {
                SimulatedPodState::Completed
            } else {
                SimulatedPodState::Running
            },
        )
        .await
    }

    async fn patch_pod_status(&self, pod: &Value, state: SimulatedPodState) -> bool {
        if let SimulatedPodState::Waiting(reason) = state
            && pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"] == reason
        {
            return true;
        }
        let patch = json!({
            "metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]},
            "status": state.build_status(pod),
        });
        self.api
            .request("PATCH", &format!("{}/status", build_pod_path(pod)), &patch)
            .await
            .is_success()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum SimulatedPodState {
    Waiting(&'static str),
    Running,
    Unreachable,
    Completed,
}

impl SimulatedPodState {
    fn build_status(self, pod: &Value) -> Value {
        let (phase, state) = match self {
            Self::Waiting(reason) => ("Pending", json!({"waiting": {"reason": reason}})),
            Self::Running | Self::Unreachable => (
                "Running",
                json!({"running": {"startedAt": format_current_time()}}),
            ),
            Self::Completed => (
                "Succeeded",
                json!({"terminated": {"exitCode": 0, "reason": "Completed"}}),
            ),
        };
        let is_ready = self == Self::Running;
        let containers = as_array(&pod["spec"]["containers"])
            .iter()
            .map(|container| {
                let name = &container["name"];
                let image = &container["image"];
                json!({
                    "name": name,
                    "image": image,
                    "imageID": "",
                    "ready": is_ready,
                    "restartCount": 0,
                    "state": state,
                })
            });
        let conditions = [
            ("PodScheduled", true),
            ("Initialized", true),
            ("ContainersReady", is_ready),
            ("Ready", is_ready),
        ];
        let conditions = conditions.map(|(kind, is_true)| {
            json!({
                "type": kind,
                "status": if is_true { "True" } else { "False" },
                "lastTransitionTime": format_current_time(),
            })
        });
        json!({
            "phase": phase,
            "conditions": conditions,
            "containerStatuses": containers.collect::<Value>(),
        })
    }
}

fn is_ready(object: &Value) -> bool {
    get_condition(object, "Ready")["status"] == "True"
}

fn build_pod_path(pod: &Value) -> String {
    format!(
        "/api/v1/namespaces/{}/pods/{}",
        as_str(&pod["metadata"]["namespace"]),
        get_name(pod)
    )
}

fn has_image_containing(pod: &Value, fragment: &str) -> bool {
    let containers = as_array(&pod["spec"]["containers"])
        .iter()
        .chain(as_array(&pod["spec"]["initContainers"]));
    containers
        .into_iter()
        .any(|container| as_str(&container["image"]).contains(fragment))
}

/// The ConfigMaps named anywhere in a pod's spec: by volumes, projections, `env` or `envFrom`.
fn find_config_map_names(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(values) => values.iter().flat_map(find_config_map_names).collect(),
        Value::Object(entries) => entries
            .iter()
            .flat_map(|(key, value)| match key.as_str() {
                "configMap" | "configMapRef" | "configMapKeyRef" => vec![as_str(&value["name"])],
                _ => find_config_map_names(value),
            })
            .collect(),
        _ => Vec::new(),
    }
}
