//! Simulated nodes, and the pods on them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    City, Cluster, as_array, as_str, get_condition, get_name, objects::format_current_time,
    pod_network::POD_IP,
};

const LOOPBACK_NODE_NAME: &str = "loopback";
const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";

/// A builder for a Node object.
#[derive(Clone, Debug)]
#[must_use]
pub struct Node(pub Value);

impl Node {
    /// Creates a Ready Linux node with 8 CPUs, 32 GiB of memory, 110 pod slots and no location.
    pub fn new(name: &str) -> Self {
        let node = Self(json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": {"taints": []},
            "status": {"conditions": [build_ready_condition(true)]},
        }));
        let node = node
            .label("kubernetes.io/hostname", name)
            .label("kubernetes.io/os", "linux");
        node.cpu(8).resource("memory", "32Gi").resource("pods", 110)
    }

    /// Annotates the node with the name and coordinates of one of [`CITIES`](crate::CITIES). The
    /// country is not set, so Landfall has to resolve it.
    pub fn city(self, name: &str) -> Self {
        let city = City::from_name(name);
        self.coordinates(city.lat, city.lon)
            .annotation("landfall.dev/city", name)
    }

    /// Annotates the node with a latitude and longitude in degrees.
    pub fn coordinates(self, lat: f64, lon: f64) -> Self {
        self.annotation("landfall.dev/lat", &lat.to_string())
            .annotation("landfall.dev/lon", &lon.to_string())
    }

    /// Sets the CPU capacity.
    pub fn cpu(self, quantity: impl ToString) -> Self {
        self.resource("cpu", quantity)
    }

    /// Sets the capacity and the allocatable quantity of the resource `name`.
    pub fn resource(mut self, name: &str, quantity: impl ToString) -> Self {
        for field in ["capacity", "allocatable"] {
            self.0["status"][field][name] = quantity.to_string().into();
        }
        self
    }

    /// Sets a label.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    /// Sets an annotation.
    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = value.into();
        self
    }

    /// Adds a taint.
    pub fn taint(mut self, key: &str, value: &str, effect: &str) -> Self {
        let taint = json!({"key": key, "value": value, "effect": effect});
        self.0["spec"]["taints"] = [as_array(&self.0["spec"]["taints"]), &[taint]]
            .concat()
            .into();
        self
    }
}

/// Builds a node's Ready condition, whose status is `True` or `Unknown`.
pub(crate) fn build_ready_condition(is_ready: bool) -> Value {
    let (status, reason) = if is_ready {
        ("True", "KubeletReady")
    } else {
        ("Unknown", "NodeStatusUnknown")
    };
    json!({
        "type": "Ready",
        "status": status,
        "reason": reason,
        "lastHeartbeatTime": format_current_time(),
        "lastTransitionTime": format_current_time(),
    })
}

impl Cluster {
    /// Creates `node`.
    pub async fn add_node(&self, node: Node) {
        self.create(&node.0).await;
    }

    /// Creates a node in each of `cities`, and returns their names, such as `paris-1`, `paris-2`
    /// and `new-york-1`.
    pub async fn add_nodes(&self, cities: &[&str]) -> Vec<String> {
        let mut names = Vec::new();
        for city in cities {
            for name in (1..).map(|number| format!("{}-{number}", City::from_name(city).to_slug()))
            {
                if !self.exists("node", &name).await {
                    self.add_node(Node::new(&name).city(city)).await;
                    names.push(name);
                    break;
                }
            }
        }
        names
    }

    /// Does immediately what the node controller does when a kubelet stops reporting: sets Ready to
    /// Unknown and adds the unreachable taints. The node's pods become unready, and deleted pods
    /// stay Terminating until [`Cluster::mark_node_ready`].
    pub async fn mark_node_unreachable(&self, name: &str) {
        self.set_node_reachable(name, false).await;
    }

    /// Sets the node's Ready condition to True, and removes the unreachable taints.
    pub async fn mark_node_ready(&self, name: &str) {
        self.set_node_reachable(name, true).await;
    }

    async fn set_node_reachable(&self, name: &str, is_reachable: bool) {
        let node = self
            .patch_status(
                "node",
                name,
                json!({"conditions": [build_ready_condition(is_reachable)]}),
            )
            .await;
        let mut taints = as_array(&node["spec"]["taints"]).to_vec();
        taints.retain(|taint| taint["key"] != UNREACHABLE_TAINT);
        if !is_reachable {
            let effects = ["NoSchedule", "NoExecute"];
            taints.extend(effects.map(|effect| {
                json!({
                    "key": UNREACHABLE_TAINT,
                    "effect": effect,
                    "timeAdded": format_current_time(),
                })
            }));
        }
        self.patch("node", name, json!({"spec": {"taints": taints}}))
            .await;
    }

    /// Cordons or uncordons the node `name`.
    pub async fn set_node_cordoned(&self, name: &str, is_cordoned: bool) {
        self.patch(
            "node",
            name,
            json!({"spec": {"unschedulable": is_cordoned}}),
        )
        .await;
    }

    /// Lists the pods of `namespace` that are ready and not terminating.
    pub async fn list_ready_pods(&self, namespace: &str) -> Vec<Value> {
        let mut pods = self.list("pods", namespace).await;
        pods.retain(|pod| {
            get_condition(pod, "Ready")["status"] == "True"
                && pod["metadata"]["deletionTimestamp"].is_null()
        });
        pods
    }

    /// Lists the node name of each ready pod in `namespace`, sorted.
    pub async fn list_pod_nodes(&self, namespace: &str) -> Vec<String> {
        let pods = self.list_ready_pods(namespace).await;
        let mut nodes: Vec<_> = pods
            .iter()
            .map(|pod| as_str(&pod["spec"]["nodeName"]).to_owned())
            .collect();
        nodes.sort();
        nodes
    }

    /// Returns each object's UID by name, for asserting that no object was recreated.
    pub async fn list_uids(&self, kind: &str, namespace: &str) -> BTreeMap<String, String> {
        let objects = self.list(kind, namespace).await;
        objects
            .iter()
            .map(|object| {
                (
                    get_name(object).to_owned(),
                    as_str(&object["metadata"]["uid"]).to_owned(),
                )
            })
            .collect()
    }

    /// Creates a ready pod from the template of `workload`. The API server reaches each of its
    /// ports at the same port on loopback.
    pub async fn create_loopback_pod(&self, workload: &Value) {
        assert!(
            self.environment.pod_network.is_some(),
            "start the fleet with FleetBuilder::with_pod_network"
        );
        let namespace = as_str(&workload["metadata"]["namespace"]);
        let name = get_name(workload);
        let mut pod = workload["spec"]["template"].clone();
        pod["apiVersion"] = "v1".into();
        pod["kind"] = "Pod".into();
        pod["metadata"]["name"] = name.into();
        pod["spec"]["nodeName"] = LOOPBACK_NODE_NAME.into();
        self.add_node(Node::new(LOOPBACK_NODE_NAME)).await;
        self.apply_in_namespace(namespace, pod).await;
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        let status = json!({
            "phase": "Running",
            "conditions": conditions,
            "podIP": POD_IP,
            "podIPs": [{"ip": POD_IP}],
        });
        self.patch_status("pod", &format!("{namespace}/{name}"), status)
            .await;
    }
}
