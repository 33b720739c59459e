//! Stands in for the controllers crate: feeds the cache, calls the planner, and executes its
//! operations. Tasks run one at a time, in random order, and only when an event enqueued them.

mod member;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fastrand::Rng;
use jiff::Timestamp;
use landfall_api::{deployment::SelectiveDeploymentStatus, well_known};
use landfall_planner::{
    Revision,
    cache::{FleetCache, ReconcileRequests},
    flat::FlatMap,
    manifest::ObjectId,
    placement::{PlanInput, RolloutControls},
    plan::{RevisionUsage, plan_deployment},
    spec::{MemberMetadata, Owner, ParsedDeployment, compute_target_revision, hooks::Pipeline},
    status::build_status,
};
use landfall_primitives::ObjectKey;
use landfall_scheduler::{MemberName, NodeName};
use serde_json::{Value, from_value, json};
use smol_str::SmolStr;

use crate::{
    checker::{Checker, Violation},
    cluster::{NAMESPACE, WORKLOAD},
    environment::{Environment, MEMBERS, Member},
    user_spec::DEPENDENCY,
};

const FLEET_ID: &str = "default";

/// A bug that a test puts into the controller, to show that the checker detects it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InjectedFault {
    /// After a restart, a SelectiveDeployment that is not in the cache yet counts as removed.
    RemovalOnColdCache,
    /// An evicted pod's ReplicaSet keeps its `nodeSelector`, so it recreates the pod in place.
    EvictionWithoutReplicaSetPatch,
    /// The planner is not given the stage's soak.
    SoakDropped,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Plan,
    WriteStatus,
    /// Notices a change of connectivity, and delivers the member's pending watch events.
    Watch(&'static str),
    Reconcile(&'static str),
    LabelNode(&'static str, NodeName),
    CollectGarbage(&'static str),
}

/// The state of Landfall's process, which a restart discards.
pub struct SimulatedController {
    fault: Option<InjectedFault>,
    key: ObjectKey,
    pipeline: Arc<Pipeline>,
    cache: FleetCache,
    parsed: Option<ParsedDeployment>,
    /// The controls and the dependency's version as last seen.
    hub_inputs: Option<(RolloutControls, u32)>,
    revisions: FlatMap<SmolStr, Arc<Revision>>,
    revision_usage: RevisionUsage,
    planned_status: Option<SelectiveDeploymentStatus>,
    /// The desired image at the last plan.
    planned_image: String,
    /// The pods that were written to since their member's last watch event.
    written_pods: BTreeMap<&'static str, BTreeSet<SmolStr>>,
    queue: BTreeSet<Task>,
    timers: BTreeSet<(Timestamp, Task)>,
    writes: Vec<String>,
}

fn build_member_metadata(name: &str, member: &Member, mirror: &str) -> MemberMetadata {
    let ring = if name == MEMBERS[0] { "canary" } else { "main" };
    MemberMetadata {
        name: name.into(),
        labels: from_value(json!({"env": member.environment, "ring": ring})).unwrap(),
        annotations: [
            (well_known::HOLD.to_owned(), member.is_held.to_string()),
            ("mirror".to_owned(), mirror.to_owned()),
        ]
        .into(),
    }
}

impl SimulatedController {
    /// Starts a leader with an empty cache.
    pub fn new(fault: Option<InjectedFault>) -> Self {
        let mut cache = FleetCache::new(FLEET_ID, 0.25);
        cache.set_leader(true);
        Self {
            fault,
            key: ObjectKey::new(NAMESPACE, WORKLOAD),
            pipeline: Arc::new(Pipeline::standard()),
            cache,
            parsed: None,
            hub_inputs: None,
            revisions: FlatMap::default(),
            revision_usage: RevisionUsage::default(),
            planned_status: None,
            planned_image: String::new(),
            written_pods: BTreeMap::new(),
            queue: BTreeSet::new(),
            timers: BTreeSet::new(),
            writes: Vec::new(),
        }
    }

    /// Discards everything that is not stored on the hub or in a member.
    pub fn restart(&mut self) {
        *self = Self::new(self.fault);
    }

    /// Removes a member whose Secret was deleted. The next change of the environment adds it again.
    pub fn unregister_member(&mut self, name: &'static str, now: Timestamp) {
        let requests = self.cache.remove_member(&name.into(), now);
        self.enqueue(name, requests);
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// Returns and clears the log of writes to members.
    pub fn take_writes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.writes)
    }

    /// Enqueues every task, whether or not an event asked for it.
    pub fn enqueue_everything(&mut self, environment: &Environment) {
        self.queue.insert(Task::Plan);
        for (name, member) in &environment.members {
            self.queue
                .extend([Task::Reconcile(name), Task::CollectGarbage(name)]);
            let nodes = member.cluster.nodes.keys();
            self.queue
                .extend(nodes.map(|node| Task::LabelNode(name, node.as_str().into())));
        }
    }

    fn enqueue(&mut self, member: &'static str, requests: ReconcileRequests) {
        self.queue
            .extend(requests.deployments.iter().map(|_| Task::Plan));
        self.queue
            .extend(requests.assignments.iter().map(|_| Task::Reconcile(member)));
        self.queue.extend(
            requests
                .nodes
                .into_iter()
                .map(|node| Task::LabelNode(member, node)),
        );
        self.queue.extend(
            requests
                .collect_garbage
                .then_some(Task::CollectGarbage(member)),
        );
    }

    fn parse_deployment(&self, environment: &Environment) -> ParsedDeployment {
        let mut spec = environment.spec.to_json();
        if self.fault == Some(InjectedFault::SoakDropped) && environment.spec.has_canary_stage {
            spec["rollout"]["stages"][0]["soak"] = Value::Null;
        }
        let is_cold_restart = self.parsed.is_none() && environment.status.is_some();
        if self.fault == Some(InjectedFault::RemovalOnColdCache) && is_cold_restart {
            spec["managementState"] = "Removed".into();
        }
        let owner = Owner {
            key: self.key.clone(),
            uid: "uid".into(),
            generation: environment.generation,
            creation_timestamp: Timestamp::UNIX_EPOCH,
            fleet_id: FLEET_ID.into(),
        };
        ParsedDeployment::new(owner, Ok(&from_value(spec).unwrap()), &[], &self.pipeline)
    }

    /// Processes the hub's watch events and the timers that are due.
    pub fn handle_environment_change(&mut self, environment: &Environment) {
        let generation = self.parsed.as_ref().map(|parsed| parsed.owner.generation);
        if generation != Some(environment.generation) {
            self.parsed = Some(self.parse_deployment(environment));
            self.queue.insert(Task::Plan);
        }
        let hub_inputs = Some((environment.controls.clone(), environment.dependency_version));
        if self.hub_inputs != hub_inputs {
            self.hub_inputs = hub_inputs;
            self.queue.insert(Task::Plan);
        }
        for (name, member) in &environment.members {
            let member_name = MemberName::from(*name);
            let metadata = build_member_metadata(name, member, &environment.mirror);
            let (is_changed, requests) =
                self.cache
                    .set_member(&member_name, metadata, environment.now);
            self.cache
                .set_member_identity(&member_name, Some((*name).into()), Vec::new());
            self.enqueue(name, requests);
            self.queue.extend(is_changed.then_some(Task::Plan));
            self.queue.insert(Task::Watch(name));
        }
        let due = self
            .timers
            .extract_if(.., |(time, _)| *time <= environment.now);
        self.queue.extend(due.map(|(_, task)| task));
    }

    /// Runs one randomly chosen task.
    pub fn run_task(
        &mut self,
        environment: &mut Environment,
        checker: &mut Checker,
        rng: &mut Rng,
    ) -> Result<(), Violation> {
        let task = rng.choice(&self.queue).unwrap().clone();
        self.queue.remove(&task);
        match task {
            Task::Plan => {
                self.plan(environment);
                checker.record_plan(environment, self.planned_status.as_ref().unwrap());
            }
            Task::WriteStatus => self.write_status(environment, checker),
            Task::Watch(name) => self.watch_member(name, environment),
            Task::Reconcile(name) => self.reconcile_assignment(name, environment, checker)?,
            Task::LabelNode(name, node) => self.label_node(name, &node, environment),
            // Labels may seem unused until every pending plan has run.
            Task::CollectGarbage(_) if self.queue.contains(&Task::Plan) => {
                self.queue.insert(task);
            }
            Task::CollectGarbage(name) => {
                let requests = self.cache.collect_garbage(&name.into());
                self.enqueue(name, requests);
            }
        }
        Ok(())
    }

    fn plan(&mut self, environment: &Environment) {
        let deployment = self.parsed.as_ref().unwrap();
        let previous_status = self.planned_status.as_ref().or(environment.status.as_ref());
        let dependency = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": DEPENDENCY},
            "data": {"version": environment.dependency_version.to_string()},
        });
        let id = ObjectId::from_manifest(&dependency).unwrap();
        let target = deployment
            .compiled
            .as_ref()
            .map_err(Clone::clone)
            .map(|compiled| {
                let found = [(id.clone(), Arc::new(dependency))].into();
                compute_target_revision(&compiled.spec, found, &[id].into(), None, previous_status)
            });
        let input = PlanInput {
            deployment,
            target: &target,
            controls: &environment.controls,
            revisions: &self.revisions,
            previous_status,
            is_status_from_hub: self.planned_status.is_none(),
        };
        let output = plan_deployment(&self.cache, &input, environment.now);
        let status = build_status(&output, environment.now).status;
        let actions = output.into_actions();

        let saved = &environment.saved_revisions;
        let mut missing = actions.missing_revisions.iter();
        if let Some((digest, bytes)) = missing.find_map(|digest| saved.get_key_value(digest)) {
            let revision = Revision::decode(bytes, NAMESPACE, &self.pipeline).unwrap();
            self.revisions.insert(digest.clone(), Arc::new(revision));
            return self.plan(environment);
        }

        let previous_status = previous_status.cloned();
        let others = self
            .cache
            .update_reservation(&self.key, actions.reservation);
        assert_eq!(others, [], "the simulation has one SelectiveDeployment");
        for (name, assignment) in actions.assignments {
            let requests =
                self.cache
                    .set_assignment(&name, &self.key, assignment, previous_status.as_ref());
            self.enqueue(
                MEMBERS
                    .into_iter()
                    .find(|member| **member == *name)
                    .unwrap(),
                requests,
            );
        }
        match actions.requeue_at {
            Some(time) if time <= environment.now => self.queue.extend([Task::Plan]),
            time => self.timers.extend(time.map(|time| (time, Task::Plan))),
        }
        self.revisions
            .extend(target.ok().map(|target| (target.digest.clone(), target)));
        self.revisions
            .retain(|digest, _| actions.revisions.in_use.contains(digest));
        self.revision_usage = actions.revisions;
        self.planned_status = Some(status);
        self.planned_image = environment.get_desired_image();
        self.queue.insert(Task::WriteStatus);
    }

    fn write_status(&mut self, environment: &mut Environment, checker: &mut Checker) {
        let usage = &self.revision_usage;
        for revision in usage
            .to_save
            .iter()
            .filter_map(|digest| self.revisions.get(digest))
        {
            let saved = environment.saved_revisions.entry(revision.digest.clone());
            saved.or_insert_with(|| revision.encode().unwrap());
        }
        environment
            .saved_revisions
            .retain(|digest, _| !usage.is_complete || usage.in_use.contains(digest));
        environment.status = self.planned_status.clone();

        let rollout = environment
            .status
            .as_ref()
            .and_then(|status| status.rollout.as_ref());
        if rollout.is_some_and(|rollout| {
            let is_recorded = rollout.completed.as_ref() == Some(&rollout.digest);
            rollout.phase == "Complete" || (is_recorded && !rollout.is_values_rollout())
        }) {
            checker.record_completed_image(&self.planned_image);
        }
    }
}
