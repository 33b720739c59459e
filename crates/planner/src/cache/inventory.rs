//! Cache mutations for the watch events of a member's nodes, pods, namespaces and objects.

use std::sync::Arc;

use crate::assignment::NodeLabel;
use jiff::Timestamp;
use landfall_primitives::ObjectKey;
use landfall_scheduler::{MemberName, NodeRecord, PodRecord};
use serde_json::Value;
use smol_str::SmolStr;

use super::{FleetCache, NamespaceOwnership, ReconcileRequests};
use crate::{
    manifest::ObjectId,
    observed::{NamedWatch, ObservedObject},
};

/// An event of a watch on one object by name.
#[derive(Debug)]
pub enum NamedWatchEvent {
    /// The object exists. A workload comes with its pod spec.
    Upsert(Box<ObservedObject>, Option<Arc<Value>>),
    /// The object was deleted.
    Delete,
    /// The list is complete, so an object that it did not contain is absent.
    Synced,
    /// The object exists but cannot be decoded, for this reason.
    Malformed(String),
    /// The watch failed with this error. A state that is already known is kept.
    Failed(String),
}

impl FleetCache {
    /// Adds or updates a node. Also returns whether more than its selection labels changed.
    pub fn set_node(
        &mut self,
        name: &MemberName,
        record: NodeRecord,
        now: Timestamp,
    ) -> (bool, ReconcileRequests) {
        let node_name = record.name.clone();
        let cached = self
            .index
            .member(name)
            .and_then(|member| member.node(&node_name));
        let is_relabeled =
            cached.is_none_or(|cached| *cached.selection_labels() != record.selection_labels);
        let changes = self.index.set_node(name, record, now);
        let mut requests = self.map_changes_to_requests(name, &changes);
        if (is_relabeled || !changes.is_empty())
            && let Some(member) = self.members.get_mut(name)
            && let Some(nodes) = self.index.member(name)
            && let Some(node) = nodes.node(&node_name)
        {
            member
                .node_labels
                .handle_node_update(node, nodes, &self.fleet_id, &mut requests);
            // The requeue index knows only the target's selection, but the member may run an
            // earlier one.
            let is_used = |label: &NodeLabel| {
                node.selection_labels().get(&label.key).is_some()
                    || label.selection.matches_uncounted(node)
            };
            for (key, state) in member.assignments.iter().filter(|_| !changes.is_empty()) {
                if state
                    .desired_state()
                    .is_some_and(|desired| desired.node_label.as_ref().is_none_or(is_used))
                {
                    requests.deployments.push(key.clone());
                    requests.assignments.push(key.clone());
                }
            }
        }
        (!changes.is_empty(), requests)
    }

    /// Removes a node. Also returns whether the fleet index changed.
    pub fn remove_node(
        &mut self,
        name: &MemberName,
        node: &str,
        now: Timestamp,
    ) -> (bool, ReconcileRequests) {
        let changes = self.index.remove_node(name, node, now);
        let mut requests = self.map_changes_to_requests(name, &changes);
        // Reconciling the deleted node unblocks the assignments that wait for its labels.
        requests.nodes.push(node.into());
        (!changes.is_empty(), requests)
    }

    /// Adds or updates a pod.
    pub fn set_pod(&mut self, name: &MemberName, pod: PodRecord) -> ReconcileRequests {
        let changes = self.index.set_pod(name, pod);
        self.map_changes_to_requests(name, &changes)
    }

    /// Removes a pod.
    pub fn remove_pod(&mut self, name: &MemberName, pod: &ObjectKey) -> ReconcileRequests {
        let changes = self.index.remove_pod(name, &pod.namespace, &pod.name);
        self.map_changes_to_requests(name, &changes)
    }

    /// Sets the ownership of `namespace` in a member, or with `None` records its deletion.
    ///
    /// Also returns whether that affects tenancy, in which case the caller must enqueue every
    /// SelectiveDeployment in `namespace`.
    pub fn set_namespace(
        &mut self,
        name: &MemberName,
        namespace: &SmolStr,
        ownership: Option<NamespaceOwnership>,
    ) -> (bool, ReconcileRequests) {
        let mut requests = ReconcileRequests::default();
        let Some(member) = self.members.get_mut(name) else {
            return (false, requests);
        };
        let previous = match ownership {
            Some(ownership) => member
                .namespace_ownership
                .insert(namespace.clone(), ownership),
            None => member.namespace_ownership.remove(namespace),
        };
        let is_changed = match (previous, ownership) {
            (None, Some(created)) => created == NamespaceOwnership::Foreign,
            _ => ownership.is_none() || previous != ownership,
        };
        if !member.has_synced || !is_changed {
            return (false, requests);
        }
        for (key, state) in &mut member.assignments {
            if key.namespace == *namespace {
                // A terminating namespace rejects every write, so its backoff no longer applies.
                state.history.write_backoff = Default::default();
                requests.assignments.push(key.clone());
            }
        }
        (true, requests)
    }

    /// Records an object that has this fleet's label, or with `None` its deletion.
    pub fn observe_object(
        &mut self,
        name: &MemberName,
        namespace: &SmolStr,
        id: ObjectId,
        observed: Option<ObservedObject>,
    ) -> ReconcileRequests {
        self.members
            .get_mut(name)
            .map(|member| member.observe_object(namespace, id, observed))
            .unwrap_or_default()
    }

    /// Records that a watch on the object `id` has started and has not listed it yet.
    pub fn add_named_watch(&mut self, name: &MemberName, namespace: &SmolStr, id: ObjectId) {
        if let Some(member) = self.members.get_mut(name) {
            member
                .namespace_mut(namespace)
                .named_watches
                .insert(id, NamedWatch::Pending);
        }
    }

    /// Records that the watch on the object `id` has stopped.
    pub fn remove_named_watch(&mut self, name: &MemberName, namespace: &str, id: &ObjectId) {
        if let Some(member) = self.members.get_mut(name)
            && let Some(cache) = member.namespaces.get_mut(namespace)
        {
            cache.named_watches.remove(id);
        }
    }

    /// Applies `event` to the watch on the object `id`. Returns whether the caller must enqueue the
    /// assignments that requested the watch.
    #[must_use]
    pub fn update_named_watch(
        &mut self,
        name: &MemberName,
        namespace: &str,
        id: &ObjectId,
        event: NamedWatchEvent,
    ) -> bool {
        let cache = self
            .members
            .get_mut(name)
            .and_then(|member| member.namespaces.get_mut(namespace));
        let Some(watch) = cache.and_then(|cache| cache.named_watches.get_mut(id)) else {
            return false;
        };
        let is_known = !matches!(watch, NamedWatch::Pending | NamedWatch::Failed(_));
        *watch = match event {
            NamedWatchEvent::Synced | NamedWatchEvent::Failed(_) if is_known => return false,
            NamedWatchEvent::Upsert(object, pod_spec) => NamedWatch::Present(object, pod_spec),
            NamedWatchEvent::Delete | NamedWatchEvent::Synced => NamedWatch::Absent,
            NamedWatchEvent::Malformed(cause) | NamedWatchEvent::Failed(cause) => {
                NamedWatch::Failed(cause)
            }
        };
        true
    }
}
