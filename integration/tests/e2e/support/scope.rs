//! Isolates a test on a shared fleet, in its own namespace and on its own nodes.

use std::{
    collections::BTreeMap,
    ops::Deref,
    panic::{self, AssertUnwindSafe},
    time::Duration,
};

use futures::FutureExt;
use jiff::Timestamp;
use landfall_lab::*;

use super::{
    assertions::{find_placement, list_member_writes},
    shared_fleet::SharedFleet,
};

const QUIESCENCE_PERIOD: Duration = Duration::from_secs(2);
/// The SelectiveDeployment with which [`Scope::wait_for_node_count`] counts nodes.
pub const NODE_COUNTER: &str = "node-counter";

impl SharedFleet {
    /// Runs `test` in a new [`Scope`]. If it panics, prints the pods and log lines of that scope.
    pub fn run_scoped(&self, test: impl AsyncFnOnce(&Scope<'_>)) {
        self.run(async |fixture| {
            let scope = Scope::new(&fixture.fleet).await;
            if let Err(payload) = AssertUnwindSafe(test(&scope)).catch_unwind().await {
                scope.print_diagnostics(&fixture.landfall).await;
                panic::resume_unwind(payload);
            }
        });
    }
}

/// A generated namespace and the nodes that are labelled with it. Methods take object names without
/// the namespace, and node names without the namespace suffix. Dereferences to its [`Fleet`].
pub struct Scope<'a> {
    fleet: &'a Fleet,
    pub namespace: String,
}

impl<'a> Scope<'a> {
    /// Creates a namespace with a random name on the hub of `fleet`.
    pub async fn new(fleet: &'a Fleet) -> Self {
        let namespace = format!("test-{:08x}", fastrand::u32(..));
        fleet.hub.ensure_namespace(&namespace).await;
        Self { fleet, namespace }
    }

    async fn print_diagnostics(&self, landfall: &Landfall) {
        for member in &self.members {
            for pod in member.list("pods", &self.namespace).await {
                eprintln!(
                    "{} on {}: {} {}",
                    get_name(&pod),
                    pod["spec"]["nodeName"],
                    pod["status"]["phase"],
                    get_condition(&pod, "PodScheduled")["message"]
                );
            }
        }
        for line in landfall.read_log().lines() {
            if line.contains(&self.namespace) {
                eprintln!("{line}");
            }
        }
    }

    /// Returns `namespace/name`.
    pub fn object_key(&self, name: &str) -> String {
        format!("{}/{name}", self.namespace)
    }

    /// Returns the full name of the node `name` of this scope.
    pub fn node_name(&self, name: &str) -> String {
        format!("{name}.{}", self.namespace)
    }

    /// Adds the node `name` to `member`, after passing it through `configure`.
    pub async fn add_node(&self, member: &str, name: &str, configure: impl FnOnce(Node) -> Node) {
        self[member]
            .add_node(configure(
                Node::new(&self.node_name(name)).label("case", &self.namespace),
            ))
            .await;
    }

    /// Adds a node in each of `cities`. The node's name is the city's name in lower case.
    pub async fn add_city_nodes(&self, member: &str, cities: &[&str]) {
        for city in cities {
            self.add_node(member, &city.to_lowercase(), |node| node.city(city))
                .await;
        }
    }

    /// Waits until Landfall has cached `count` nodes of this scope, so that a later selection
    /// considers all of them.
    pub async fn wait_for_node_count(&self, count: usize) {
        self.deploy(
            NODE_COUNTER,
            json!({"manifests": [build_config_map(NODE_COUNTER, "")], "selectors": [{}]}),
        )
        .await;
        self.hub
            .wait_for_match("sd", &self.object_key(NODE_COUNTER), |counter| {
                counter["status"]["nodeCount"] == count
            })
            .await;
    }

    /// Applies a SelectiveDeployment, with each selector restricted to this scope's nodes.
    pub async fn deploy(&self, name: &str, mut spec: Value) {
        for selector in spec
            .get_mut("selectors")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            selector["nodes"]["matchLabels"]["case"] = self.namespace.as_str().into();
        }
        self.hub
            .apply(build_selective_deployment(&self.object_key(name), spec))
            .await;
    }

    /// Merges `changes` into a SelectiveDeployment's spec.
    pub async fn patch_spec(&self, name: &str, changes: Value) {
        self.hub
            .patch("sd", &self.object_key(name), json!({"spec": changes}))
            .await;
    }

    /// Deletes a SelectiveDeployment and waits until it is finalized.
    pub async fn delete_deployment(&self, name: &str) {
        self.hub.delete("sd", &self.object_key(name)).await;
        self.hub
            .wait_for_deletion("sd", &self.object_key(name))
            .await;
    }

    /// Waits for a condition such as `Degraded=True/Conflict`, and returns its message.
    pub async fn wait_for_condition_message(&self, name: &str, condition: &str) -> String {
        as_str(
            &self
                .wait_for_condition(&self.object_key(name), condition)
                .await["message"],
        )
        .to_owned()
    }

    /// Waits for a condition whose message contains `fragment`.
    pub async fn wait_for_message_fragment(&self, name: &str, condition: &str, fragment: &str) {
        wait_until(
            &format!("{name} has {condition} with the message fragment {fragment:?}"),
            async || {
                let message = self.wait_for_condition_message(name, condition).await;
                check_that(message.contains(fragment), message)
            },
        )
        .await;
    }

    /// Waits for `Ready=True`.
    pub async fn wait_until_ready(&self, name: &str) {
        self.wait_for_condition_message(name, "Ready=True").await;
    }

    /// Waits for `Degraded=True/RemovalBlocked`, and runs `landfall rollout approve`.
    pub async fn approve_removals(&self, name: &str) {
        self.wait_for_condition_message(name, "Degraded=True/RemovalBlocked")
            .await;
        self.cli(&["rollout", "approve", name, "-n", &self.namespace])
            .await
            .expect_success();
    }

    /// Returns the entry for `member` in `status.placements`, or null.
    pub async fn get_placement(&self, name: &str, member: &str) -> Value {
        find_placement(&self.hub.get("sd", &self.object_key(name)).await, member).clone()
    }

    /// Returns an object of `member`, or null.
    pub async fn get_object(&self, member: &str, kind: &str, name: &str) -> Value {
        self[member].get(kind, &self.object_key(name)).await
    }

    /// Waits until the field at a JSON pointer of a member's object is `expected`.
    pub async fn wait_for_field(
        &self,
        member: &str,
        (kind, name): (&str, &str),
        pointer: &str,
        expected: impl Into<Value>,
    ) {
        wait_until_eq(
            &format!("{kind} {} in {member} has {pointer}", self.object_key(name)),
            expected.into(),
            async || {
                self.get_object(member, kind, name)
                    .await
                    .pointer(pointer)
                    .cloned()
                    .unwrap_or_default()
            },
        )
        .await;
    }

    /// Applies `object` directly to `member`, as another tool would, in a tenant namespace.
    pub async fn apply_to_member(&self, member: &str, object: Value) -> Value {
        let metadata = json!({"name": self.namespace, "labels": {"landfall.dev/tenant": "true"}});
        self[member]
            .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
            .await;
        self[member]
            .apply_in_namespace(&self.namespace, object)
            .await
    }

    /// Maps the UID of each pod labelled `app`, in all members, to its node name. An unbound pod
    /// maps to "".
    pub async fn get_pod_nodes(&self, app: &str) -> BTreeMap<String, String> {
        let mut nodes = BTreeMap::new();
        for member in &self.members {
            let pods = member
                .list_by_label("pods", &self.namespace, &format!("app={app}"))
                .await;
            for pod in pods
                .iter()
                .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            {
                let node = as_str(&pod["spec"]["nodeName"]).trim_end_matches(&self.node_name(""));
                nodes.insert(as_str(&pod["metadata"]["uid"]).to_owned(), node.to_owned());
            }
        }
        nodes
    }

    /// Waits until the workload `app` has exactly one pod per entry of `nodes`, and returns
    /// [`Scope::get_pod_nodes`].
    pub async fn wait_for_pod_nodes(&self, app: &str, nodes: &[&str]) -> BTreeMap<String, String> {
        let mut expected = nodes.to_vec();
        expected.sort_unstable();
        wait_until(
            &format!("{} runs on {nodes:?}", self.object_key(app)),
            async || {
                let pods = self.get_pod_nodes(app).await;
                let mut actual: Vec<_> = pods.values().collect();
                actual.sort();
                check_that(actual == expected, &actual).map(|()| pods.clone())
            },
        )
        .await
    }

    /// Returns Landfall's writes to this scope's namespace in all members.
    pub fn list_member_writes(&self, since: Timestamp) -> Vec<AuditedWrite> {
        let mut writes = list_member_writes(self.fleet, since);
        writes.retain(|write| write.namespace == self.namespace);
        writes
    }

    /// Waits until Landfall stops writing to this scope's namespace in the members.
    pub async fn wait_until_idle(&self) {
        wait_until("Landfall stops writing", async || {
            let start_time = self.now();
            tokio::time::sleep(QUIESCENCE_PERIOD).await;
            let writes = self.list_member_writes(start_time);
            check_that(writes.is_empty(), writes)
        })
        .await;
    }
}

impl Deref for Scope<'_> {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        self.fleet
    }
}

/// Asserts that every pod of `before` on one of `nodes` is still in `after`.
#[track_caller]
pub fn assert_pods_retained(
    before: &BTreeMap<String, String>,
    after: &BTreeMap<String, String>,
    nodes: &[&str],
) {
    let expected: Vec<_> = before
        .iter()
        .filter(|(_, node)| nodes.contains(&node.as_str()))
        .collect();
    assert!(!expected.is_empty(), "no pod was on {nodes:?}");
    assert!(
        expected.iter().all(|(uid, _)| after.contains_key(*uid)),
        "pods were replaced: {before:?}, then {after:?}"
    );
}

/// Returns the pod spec in the template of `workload`.
pub fn pod_spec_mut(workload: &mut Value) -> &mut Value {
    &mut workload["spec"]["template"]["spec"]
}

/// Builds a Deployment whose pods each request `cpu`.
pub fn build_deployment_with_cpu(name: &str, replicas: u32, cpu: &str) -> Value {
    let mut deployment = build_deployment(name, replicas);
    pod_spec_mut(&mut deployment)["containers"][0]["resources"] = json!({"requests": {"cpu": cpu}});
    deployment
}

/// Builds a Job whose pod completes immediately.
pub fn build_job(name: &str) -> Value {
    let mut template = build_workload("Job", name)["spec"]["template"].take();
    template["spec"]["restartPolicy"] = "Never".into();
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"template": template},
    })
}
