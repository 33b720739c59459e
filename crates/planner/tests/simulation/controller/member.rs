//! The tasks that run for one member: its watches, its node labels and its objects.

use jiff::Timestamp;
use landfall_planner::{
    cache::{NodePatchResult, Outage, ReconcileInput},
    diff::WriteOperation,
    manifest::ObjectId,
    observed::{ObservedObject, WireObject},
    render::render_objects,
};
use landfall_primitives::ObjectKey;
use landfall_scheduler::{MemberHealth, MemberName, NodeName};
use serde_json::{Value, from_value, json};

use super::{FLEET_ID, InjectedFault, SimulatedController, Task};
use crate::{
    checker::{Checker, Violation},
    cluster::{NAMESPACE, ObjectName, WatchedName},
    environment::Environment,
};

fn to_object_name(id: &ObjectId) -> ObjectName {
    (id.kind.name.to_string(), id.name.to_string())
}

fn to_object_id((kind, name): &ObjectName) -> ObjectId {
    let api_version = if kind == "Deployment" {
        "apps/v1"
    } else {
        "v1"
    };
    let manifest = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    ObjectId::from_manifest(&manifest).unwrap()
}

fn decode_object(id: &ObjectId, object: &Value) -> ObservedObject {
    let object: WireObject = serde_json::from_str(&object.to_string()).unwrap();
    object.into_observed(&id.kind)
}

impl SimulatedController {
    pub(super) fn watch_member(&mut self, name: &'static str, environment: &mut Environment) {
        let now = environment.now;
        let member_name = MemberName::from(name);
        let member = environment.get_member_mut(name);
        if !member.is_online {
            let outage = Outage {
                cause: landfall_api::report::PlanCause::new("Unreachable", "connection refused"),
                last_contact: None,
            };
            let requests = self
                .cache
                .mark_member_unreachable(&member_name, outage, now);
            return self.enqueue(name, requests);
        }
        let cached = self.cache.member(name).unwrap();
        let was_ready = cached.health() == MemberHealth::Ready;
        let cluster = &mut member.cluster;
        let mut changed = std::mem::take(&mut cluster.undelivered);
        if !cached.has_synced() {
            changed.extend(cluster.list_watched_names());
        }
        for watched in changed {
            let requests = match &watched {
                WatchedName::Node(node) => {
                    let record = from_value(cluster.serialize_node(node).unwrap()).unwrap();
                    self.cache.set_node(&member_name, record, now).1
                }
                WatchedName::Pod(pod) => match cluster.serialize_pod(pod) {
                    Some(pod) => self.cache.set_pod(&member_name, from_value(pod).unwrap()),
                    None => self
                        .cache
                        .remove_pod(&member_name, &ObjectKey::new(NAMESPACE, pod)),
                },
                WatchedName::Object(object) => {
                    let id = to_object_id(object);
                    let observed = cluster
                        .objects
                        .get(object)
                        .map(|object| decode_object(&id, object));
                    self.cache
                        .observe_object(&member_name, &NAMESPACE.into(), id, observed)
                }
            };
            self.enqueue(name, requests);
        }
        self.written_pods.remove(name);
        if !was_ready {
            let requests = self.cache.mark_member_ready(&member_name, now);
            self.enqueue(name, requests);
        }
    }

    pub(super) fn label_node(
        &mut self,
        name: &'static str,
        node: &NodeName,
        environment: &mut Environment,
    ) {
        let member_name = MemberName::from(name);
        let Some(patch) = self.cache.begin_node_patch(&member_name, node) else {
            return;
        };
        let member = environment.get_member_mut(name);
        let mut result = NodePatchResult::Applied;
        if !patch.is_empty() && !member.is_online {
            result = NodePatchResult::Interrupted;
            self.queue.insert(Task::LabelNode(name, node.clone()));
        } else if !patch.is_empty() {
            self.writes.push(format!("{name}: label {node} {patch:?}"));
            member.cluster.update_node(node, |node| {
                for (key, is_present) in patch {
                    node.selection_labels.remove(key.as_str());
                    if is_present {
                        node.selection_labels
                            .insert(key.into(), FLEET_ID.to_owned());
                    }
                }
            });
            member.cluster.run_controllers();
            self.queue.insert(Task::Watch(name));
        }
        let requests = self.cache.finish_node_patch(&member_name, node, result);
        self.enqueue(name, requests);
    }

    pub(super) fn reconcile_assignment(
        &mut self,
        name: &'static str,
        environment: &mut Environment,
        checker: &Checker,
    ) -> Result<(), Violation> {
        let member_name = MemberName::from(name);
        let (assignment, requests) = self.cache.begin_reconcile(&member_name, &self.key);
        self.enqueue(name, requests);
        let Some(assignment) = assignment else {
            return Ok(());
        };
        let rendered = assignment
            .desired_state()
            .map(|desired| render_objects(desired));
        let requests = self.cache.update_object_claims(
            &member_name,
            &self.key,
            &assignment,
            rendered.as_ref(),
        );
        self.enqueue(name, requests);
        let input = ReconcileInput {
            member: &member_name,
            owner: &self.key,
            assignment: &assignment,
            rendered: rendered.as_ref(),
            target: None,
            list_deployments: &Vec::new,
            get_creation_time: &|_| Some(Timestamp::UNIX_EPOCH),
            now: environment.now,
        };
        let Some(result) = self
            .cache
            .reconcile_assignment(input, self.written_pods.entry(name).or_default())
        else {
            return Ok(());
        };
        self.queue
            .extend(result.status_changed.then_some(Task::Plan));
        self.timers
            .extend(result.retry_at.map(|time| (time, Task::Reconcile(name))));
        for operation in &result.operations {
            self.queue
                .extend([Task::Reconcile(name), Task::Watch(name)]);
            if environment.members[name].is_online {
                self.execute_operation(name, operation, environment, checker)?;
            }
        }
        Ok(())
    }

    fn execute_operation(
        &mut self,
        name: &'static str,
        operation: &WriteOperation,
        environment: &mut Environment,
        checker: &Checker,
    ) -> Result<(), Violation> {
        let target = operation.to_target_key();
        let cluster = &mut environment.get_member_mut(name).cluster;
        let previous_image = cluster.get_image().map(str::to_owned);
        let mut response = None;
        let mut is_rejected = false;
        let verb = match operation {
            WriteOperation::Apply {
                id, body, effect, ..
            } => {
                response = cluster.apply_object(to_object_name(id), body);
                is_rejected = response.is_none();
                format!("apply ({effect:?})")
            }
            WriteOperation::Patch { id, patch, .. } | WriteOperation::Release { id, patch, .. } => {
                response = cluster.patch_object(to_object_name(id), patch);
                is_rejected = response.is_none();
                "patch".to_owned()
            }
            WriteOperation::Delete { id, .. } => {
                cluster.delete_object(to_object_name(id));
                "delete".to_owned()
            }
            WriteOperation::LowerDeletionCost { name: pod } => {
                cluster.lower_deletion_cost(pod);
                "lower the deletion cost of".to_owned()
            }
            WriteOperation::Evict {
                name: pod,
                controller_patch,
                ..
            } => {
                let is_dropped = self.fault == Some(InjectedFault::EvictionWithoutReplicaSetPatch);
                let patch = controller_patch.as_ref().filter(|_| !is_dropped);
                cluster.evict_pod(pod, patch.map(|patch| &patch.patch));
                "evict".to_owned()
            }
        };
        cluster.run_controllers();
        self.writes.push(format!(
            "{name}: {verb} {target}, image {:?}",
            cluster.get_image()
        ));
        match (previous_image, cluster.get_image()) {
            (Some(_), None) => checker.check_deletion(name)?,
            (Some(previous), Some(image)) if previous != image => {
                checker.check_update(name, image)?
            }
            _ => {}
        }
        if operation.id().is_none() {
            self.written_pods.entry(name).or_default().insert(target);
        }
        if !is_rejected {
            let observed = operation
                .id()
                .zip(response)
                .map(|(id, object)| decode_object(id, &object));
            let requests = self.cache.record_write(
                &name.into(),
                &self.key,
                operation,
                observed,
                environment.now,
            );
            self.enqueue(name, requests);
        }
        Ok(())
    }
}
