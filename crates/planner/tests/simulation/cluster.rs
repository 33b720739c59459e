//! An in-memory member cluster: an API server with a Deployment controller, a scheduler and
//! kubelets. It shares no code with the planner.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

/// The namespace of every object.
pub const NAMESPACE: &str = "shop";
/// The name of the SelectiveDeployment and of its Deployment.
pub const WORKLOAD: &str = "web";

/// An object's kind and name.
pub type ObjectName = (String, String);

/// A node. Landfall writes only `selection_labels`.
#[derive(Clone, Debug)]
pub struct Node {
    /// The value of `landfall.dev/country`.
    pub country: &'static str,
    pub is_ready: bool,
    pub selection_labels: BTreeMap<String, String>,
}

/// One version of the Deployment's pod template.
#[derive(Clone, Debug)]
struct ReplicaSet {
    template: Value,
    replicas: usize,
    /// Starts as the template's `nodeSelector`; Landfall may patch it before an eviction.
    node_selector: BTreeMap<String, String>,
}

/// A pod of the Deployment.
#[derive(Clone, Debug)]
pub struct Pod {
    pub uid: String,
    pub node: Option<String>,
    pub image: String,
    pub is_ready: bool,
    replica_set_index: usize,
    node_selector: BTreeMap<String, String>,
    has_low_deletion_cost: bool,
}

/// A change that a watch has not delivered yet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WatchedName {
    Node(String),
    Object(ObjectName),
    Pod(String),
}

/// The state of one member cluster.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub nodes: BTreeMap<String, Node>,
    pub objects: BTreeMap<ObjectName, Value>,
    pub pods: BTreeMap<String, Pod>,
    pub undelivered: BTreeSet<WatchedName>,
    replica_sets: Vec<ReplicaSet>,
    resource_version: u64,
}

fn get_deployment_name() -> ObjectName {
    ("Deployment".to_owned(), WORKLOAD.to_owned())
}

/// Builds the `fieldsV1` set of `value`, with atomic lists.
fn build_field_set(value: &Value) -> Value {
    let fields = value.as_object().into_iter().flatten();
    let owned = fields.map(|(key, value)| (format!("f:{key}"), build_field_set(value)));
    Value::Object(owned.collect::<Map<_, _>>())
}

/// The image of the first container of a pod template.
fn get_image(template: &Value) -> &str {
    template["spec"]["containers"][0]["image"].as_str().unwrap()
}

impl Cluster {
    /// The placed Deployment, if it exists.
    pub fn get_deployment(&self) -> Option<&Value> {
        self.objects.get(&get_deployment_name())
    }

    /// The image in the Deployment's pod template.
    pub fn get_image(&self) -> Option<&str> {
        Some(get_image(&self.get_deployment()?["spec"]["template"]))
    }

    pub fn count_ready_pods(&self) -> usize {
        self.pods.values().filter(|pod| pod.is_ready).count()
    }

    /// Lists everything that a new watch delivers.
    pub fn list_watched_names(&self) -> BTreeSet<WatchedName> {
        let nodes = self.nodes.keys().cloned().map(WatchedName::Node);
        let objects = self.objects.keys().cloned().map(WatchedName::Object);
        let pods = self.pods.keys().cloned().map(WatchedName::Pod);
        nodes.chain(objects).chain(pods).collect()
    }

    /// Changes node `name`, creating it if necessary.
    pub fn update_node(&mut self, name: &str, update: impl FnOnce(&mut Node)) {
        update(self.nodes.entry(name.to_owned()).or_insert(Node {
            country: "",
            is_ready: true,
            selection_labels: BTreeMap::new(),
        }));
        self.undelivered.insert(WatchedName::Node(name.to_owned()));
    }

    fn store_object(&mut self, name: ObjectName, mut object: Value) -> Value {
        self.resource_version += 1;
        let previous = self.objects.get(&name).unwrap_or(&Value::Null);
        let generation = previous["metadata"]["generation"].as_i64().unwrap_or(0)
            + i64::from(previous["spec"] != object["spec"]);
        let new_uid = json!(format!("object-{}", self.resource_version));
        let uid = previous.pointer("/metadata/uid").unwrap_or(&new_uid);
        object["metadata"]["uid"] = uid.clone();
        object["metadata"]["generation"] = generation.into();
        object["metadata"]["resourceVersion"] = self.resource_version.to_string().into();
        self.objects.insert(name.clone(), object.clone());
        self.undelivered.insert(WatchedName::Object(name));
        object
    }

    /// Applies `body` server-side. Returns `None` if its precondition fails.
    pub fn apply_object(&mut self, name: ObjectName, body: &Value) -> Option<Value> {
        let previous = self.objects.get(&name).unwrap_or(&Value::Null);
        if previous["metadata"]["uid"] != body["metadata"]["uid"] {
            return None;
        }
        let mut object = body.clone();
        object["status"] = previous["status"].clone();
        object["metadata"]["managedFields"] = json!([{
            "manager": "landfall",
            "operation": "Apply",
            "fieldsV1": build_field_set(body),
        }]);
        Some(self.store_object(name, object))
    }

    /// Applies a JSON merge patch. Returns `None` if the object does not exist.
    pub fn patch_object(&mut self, name: ObjectName, patch: &Value) -> Option<Value> {
        let mut object = self.objects.get(&name)?.clone();
        json_patch::merge(&mut object, patch);
        Some(self.store_object(name, object))
    }

    /// Deletes an object, and the pods of a Deployment with it.
    pub fn delete_object(&mut self, name: ObjectName) {
        if name == get_deployment_name() {
            self.replica_sets.clear();
            let pods = std::mem::take(&mut self.pods);
            self.undelivered
                .extend(pods.into_keys().map(WatchedName::Pod));
        }
        self.objects.remove(&name);
        self.undelivered.insert(WatchedName::Object(name));
    }

    /// Changes `minReadySeconds` as `kubectl edit` does, which takes the field from Landfall.
    pub fn edit_deployment_by_hand(&mut self) {
        let Some(mut object) = self.get_deployment().cloned() else {
            return;
        };
        object["spec"]["minReadySeconds"] = 99.into();
        let owned = json!({"f:spec": {"f:minReadySeconds": null}});
        json_patch::merge(
            &mut object["metadata"]["managedFields"][0]["fieldsV1"],
            &owned,
        );
        self.store_object(get_deployment_name(), object);
    }

    pub fn lower_deletion_cost(&mut self, name: &str) {
        if let Some(pod) = self.pods.get_mut(name) {
            pod.has_low_deletion_cost = true;
            self.undelivered.insert(WatchedName::Pod(name.to_owned()));
        }
    }

    /// Deletes pod `name`, after applying `replica_set_patch` to its ReplicaSet.
    pub fn evict_pod(&mut self, name: &str, replica_set_patch: Option<&Value>) {
        let Some(pod) = self.pods.remove(name) else {
            return;
        };
        if let Some(patch) = replica_set_patch {
            let selector = &mut self.replica_sets[pod.replica_set_index].node_selector;
            let mut patched = json!(selector);
            json_patch::merge(
                &mut patched,
                &patch["spec"]["template"]["spec"]["nodeSelector"],
            );
            *selector = serde_json::from_value(patched).unwrap();
        }
        self.undelivered.insert(WatchedName::Pod(name.to_owned()));
    }

    fn create_pod(&mut self, replica_set_index: usize) {
        self.resource_version += 1;
        let replica_set = &self.replica_sets[replica_set_index];
        let name = format!("{WORKLOAD}-{replica_set_index}-{}", self.resource_version);
        let pod = Pod {
            uid: format!("{:032x}", self.resource_version),
            node: None,
            image: get_image(&replica_set.template).to_owned(),
            is_ready: false,
            replica_set_index,
            node_selector: replica_set.node_selector.clone(),
            has_low_deletion_cost: false,
        };
        self.pods.insert(name.clone(), pod);
        self.undelivered.insert(WatchedName::Pod(name));
    }

    /// Creates or deletes pods until the ReplicaSet has `replicas`, in Kubernetes' deletion order.
    fn scale_replica_set(&mut self, index: usize, replicas: usize) {
        self.replica_sets[index].replicas = replicas;
        let pods = self
            .pods
            .iter()
            .filter(|(_, pod)| pod.replica_set_index == index);
        let mut ranked: Vec<_> = pods
            .map(|(name, pod)| {
                let neighbor_count = self.count_pods(|other| other.node == pod.node);
                let rank = (
                    pod.node.is_none(),
                    !pod.is_ready,
                    pod.has_low_deletion_cost,
                    neighbor_count,
                    pod.uid.clone(),
                );
                (rank, name.clone())
            })
            .collect();
        ranked.sort();
        for _ in ranked.len()..replicas {
            self.create_pod(index);
        }
        for (_, name) in ranked.iter().skip(replicas) {
            self.evict_pod(name, None);
        }
    }

    fn schedule_and_run_pods(&mut self) {
        for name in self.pods.keys().cloned().collect::<Vec<_>>() {
            let pod = &self.pods[&name];
            let is_feasible = |node: &Node| {
                let has_label = |(key, value)| node.selection_labels.get(key) == Some(value);
                node.is_ready && pod.node_selector.iter().all(has_label)
            };
            let count_pods = |node: &String| {
                let pods = self.pods.values();
                pods.filter(|pod| pod.node.as_ref() == Some(node)).count()
            };
            let node = pod.node.clone().or_else(|| {
                let feasible = self.nodes.iter().filter(|(_, node)| is_feasible(node));
                feasible
                    .map(|(name, _)| name.clone())
                    .min_by_key(count_pods)
            });
            let is_ready = !pod.image.contains("broken")
                && node.as_ref().is_some_and(|node| self.nodes[node].is_ready);
            if (&node, is_ready) != (&pod.node, pod.is_ready) {
                let pod = self.pods.get_mut(&name).unwrap();
                pod.node = node;
                pod.is_ready = is_ready;
                self.undelivered.insert(WatchedName::Pod(name));
            }
        }
    }

    fn count_pods(&self, predicate: impl Fn(&Pod) -> bool) -> usize {
        self.pods.values().filter(|pod| predicate(pod)).count()
    }

    /// Runs the Deployment controller, the scheduler and the kubelets to a fixed point.
    pub fn run_controllers(&mut self) {
        let Some(deployment) = self.get_deployment() else {
            return;
        };
        let spec = &deployment["spec"];
        let replicas = spec["replicas"].as_u64().unwrap_or(1) as usize;
        let is_recreate = spec["strategy"]["type"] == "Recreate";
        let generation = deployment["metadata"]["generation"].clone();
        let template = spec["template"].clone();
        let existing = self
            .replica_sets
            .iter()
            .position(|set| set.template == template);
        let newest = existing.unwrap_or(self.replica_sets.len());
        let node_selector =
            serde_json::from_value(template["spec"]["nodeSelector"].clone()).unwrap_or_default();
        match existing {
            Some(index) => self.replica_sets[index].node_selector = node_selector,
            None => self.replica_sets.push(ReplicaSet {
                template,
                replicas,
                node_selector,
            }),
        }

        self.scale_replica_set(newest, replicas);
        self.schedule_and_run_pods();
        // Under RollingUpdate, the old ReplicaSets keep, and replace, the pods that the newest one
        // has not made ready.
        let is_updated = |pod: &Pod| pod.replica_set_index == newest;
        let mut unreplaced = if is_recreate {
            0
        } else {
            replicas - self.count_pods(|pod| is_updated(pod) && pod.is_ready)
        };
        for index in (0..self.replica_sets.len()).filter(|index| *index != newest) {
            let kept = unreplaced.min(self.replica_sets[index].replicas);
            self.scale_replica_set(index, kept);
            unreplaced -= kept;
        }
        self.schedule_and_run_pods();

        let status = json!({
            "observedGeneration": generation,
            "replicas": self.pods.len(),
            "updatedReplicas": self.count_pods(is_updated),
            "readyReplicas": self.count_ready_pods(),
            "availableReplicas": self.count_ready_pods(),
        });
        if self.objects[&get_deployment_name()]["status"] != status {
            self.patch_object(get_deployment_name(), &json!({"status": status}));
        }
    }

    /// Serializes node `name` as the API server does.
    pub fn serialize_node(&self, name: &str) -> Option<Value> {
        let node = self.nodes.get(name)?;
        let ready = if node.is_ready { "True" } else { "False" };
        Some(json!({
            "metadata": {
                "name": name,
                "labels": node.selection_labels,
                "annotations": {"landfall.dev/country": node.country},
            },
            "status": {
                "allocatable": {"cpu": "4", "memory": "8Gi", "pods": "110"},
                "conditions": [{"type": "Ready", "status": ready}],
            },
        }))
    }

    /// Serializes pod `name` as the API server does.
    pub fn serialize_pod(&self, name: &str) -> Option<Value> {
        let pod = self.pods.get(name)?;
        let hash = pod.replica_set_index.to_string();
        let cost = if pod.has_low_deletion_cost { "-1" } else { "0" };
        let ready = if pod.is_ready { "True" } else { "False" };
        Some(json!({
            "metadata": {
                "namespace": NAMESPACE,
                "name": name,
                "uid": pod.uid,
                "labels": {"pod-template-hash": hash},
                "annotations": {"controller.kubernetes.io/pod-deletion-cost": cost},
                "ownerReferences": [{
                    "kind": "ReplicaSet",
                    "name": format!("{WORKLOAD}-{hash}"),
                    "controller": true,
                }],
            },
            "spec": {"nodeName": pod.node, "nodeSelector": pod.node_selector, "containers": []},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]},
        }))
    }
}
