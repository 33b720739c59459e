//! Builders for a small fleet with a simulated clock, and for an owner that stores its last result.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use landfall_scheduler::{
    FleetChange, FleetIndex, MemberAttributes, MemberHealth, PodRecord, PodRequirements,
    PreviousPlacement, ReplicaDistribution, ScheduleResult, SchedulingRequest, WorkloadCategory,
    WorkloadRef, WorkloadRequirements, schedule_request,
};
use serde_json::{Value, from_value, json};

use crate::generator;

/// A fleet index with a simulated clock. A node is addressed by the path `member/name`.
#[derive(Default)]
pub struct TestEnv {
    pub fleet: FleetIndex,
    pub now: Timestamp,
    nodes: BTreeMap<String, Value>,
}

impl TestEnv {
    /// Creates a fleet from each node's path, country and CPU count.
    pub fn with_nodes(nodes: &[(&str, &str, u32)]) -> Self {
        let mut env = Self::default();
        for (path, country, cpus) in nodes {
            env.add_node(path, country, *cpus);
        }
        env
    }

    /// Adds a ready node, and its member if the member does not exist.
    pub fn add_node(&mut self, path: &str, country: &str, cpus: u32) -> Vec<FleetChange> {
        let (member, name) = path.split_once('/').unwrap();
        if self.fleet.member(member).is_none() {
            self.fleet
                .set_member(&member.into(), MemberAttributes::default(), self.now);
            self.set_health(member, MemberHealth::Ready);
        }
        let node = json!({
            "metadata": {"name": name, "labels": {"landfall.dev/country": country}},
            "status": {
                "allocatable": {"cpu": cpus, "memory": "64Gi", "pods": "110"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        self.nodes.insert(path.to_owned(), node);
        self.edit_node(path, |_| ())
    }

    pub fn edit_node(&mut self, path: &str, edit: impl FnOnce(&mut Value)) -> Vec<FleetChange> {
        let node = self.nodes.get_mut(path).unwrap();
        edit(node);
        self.fleet.set_node(
            path.split_once('/').unwrap().0,
            from_value(node.clone()).unwrap(),
            self.now,
        )
    }

    pub fn label_node(&mut self, path: &str, key: &str, value: &str) -> Vec<FleetChange> {
        self.edit_node(path, |node| node["metadata"]["labels"][key] = json!(value))
    }

    pub fn set_node_ready(&mut self, path: &str, ready: bool) -> Vec<FleetChange> {
        self.edit_node(path, |node| {
            node["status"]["conditions"][0]["status"] =
                json!(if ready { "True" } else { "Unknown" })
        })
    }

    pub fn taint_node(&mut self, path: &str, key: &str) {
        self.edit_node(path, |node| {
            node["spec"]["taints"] = json!([{"key": key, "effect": "NoSchedule"}])
        });
    }

    pub fn cordon_node(&mut self, path: &str) {
        self.edit_node(path, |node| node["spec"]["unschedulable"] = json!(true));
    }

    pub fn set_health(&mut self, member: &str, health: MemberHealth) -> Vec<FleetChange> {
        self.fleet.set_member_health(member, health, self.now)
    }

    pub fn drain_member(&mut self, member: &str) {
        self.fleet.set_member(
            &member.into(),
            MemberAttributes {
                draining: true,
                ..MemberAttributes::default()
            },
            self.now,
        );
    }

    /// Binds the pod `{workload}-{number}` to the node at `path`.
    pub fn bind_pod(
        &mut self,
        path: &str,
        workload: &str,
        number: u32,
        cpus: u32,
    ) -> Vec<FleetChange> {
        let (member, node) = path.split_once('/').unwrap();
        self.fleet.set_pod(
            member,
            build_pod(
                workload,
                &format!("{workload}-{number}"),
                node,
                &build_pod_spec(cpus),
            ),
        )
    }

    pub fn advance_seconds(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }
}

pub fn build_pod(workload: &str, name: &str, node: &str, spec: &Value) -> PodRecord {
    let owner = json!({"kind": "StatefulSet", "name": workload, "controller": true});
    let mut pod = json!({
        "metadata": {"namespace": "shop", "name": name, "ownerReferences": [owner]},
        "spec": spec,
    });
    pod["spec"]["nodeName"] = json!(node);
    from_value(pod).unwrap()
}

pub fn build_pod_spec(cpus: u32) -> Value {
    json!({"containers": [{"resources": {"requests": {"cpu": cpus}}}]})
}

pub fn build_workload(name: &str, replicas: u32, spec: &Value) -> WorkloadRequirements {
    WorkloadRequirements {
        reference: WorkloadRef::new("shop", "StatefulSet", name),
        pod_requirements: PodRequirements::from_pod_spec(spec).unwrap(),
        replicas,
        category: WorkloadCategory::Replicated,
    }
}

/// A request with the state that a controller keeps between scheduling passes.
pub struct TestOwner {
    pub request: SchedulingRequest,
    pub previous: PreviousPlacement,
    pub result: ScheduleResult,
}

impl TestOwner {
    /// Creates an owner with one workload, which is also called `name`.
    pub fn new(name: &str, selectors: Value, replicas: u32, cpus: u32) -> Self {
        let workloads = vec![build_workload(name, replicas, &build_pod_spec(cpus))];
        Self::from_request(generator::build_request(
            name,
            selectors.as_array().unwrap(),
            &[],
            workloads,
        ))
    }

    pub fn from_request(request: SchedulingRequest) -> Self {
        Self {
            request,
            previous: PreviousPlacement::default(),
            result: ScheduleResult::default(),
        }
    }

    pub fn with_mode(mut self, mode: ReplicaDistribution) -> Self {
        self.request.replica_mode = mode;
        self
    }

    pub fn edit_selection(&mut self, selectors: Value, exclude: Value) {
        let edited = generator::build_request(
            "",
            selectors.as_array().unwrap(),
            exclude.as_array().unwrap(),
            Vec::new(),
        );
        self.request.selection = edited.selection;
        self.previous.spec_changed = true;
    }

    /// Schedules and reserves. Returns the sorted paths of the counted nodes.
    pub fn schedule_nodes(&mut self, env: &mut TestEnv) -> Vec<String> {
        self.result = schedule_request(&env.fleet, &self.request, &self.previous, env.now);
        self.previous = self.result.to_previous_placement();
        env.fleet.reserve(&self.request.owner, &self.result);
        let members = self.result.members.iter();
        members
            .flat_map(|(member, allocation)| {
                allocation
                    .counted_nodes
                    .iter()
                    .map(move |node| format!("{member}/{node}"))
            })
            .collect()
    }

    /// Schedules and reserves. Returns `member=replicas` for the first workload in each member.
    pub fn schedule_replicas(&mut self, env: &mut TestEnv) -> Vec<String> {
        self.schedule_nodes(env);
        let workload = &self.request.workloads[0].reference;
        self.result
            .members
            .iter()
            .map(|(member, allocation)| format!("{member}={}", allocation.replicas[workload]))
            .collect()
    }

    pub fn fit_error_message(&self) -> &str {
        self.result
            .fit_error
            .as_ref()
            .map_or("", |error| &error.message)
    }
}
