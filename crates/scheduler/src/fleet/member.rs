//! A cached member with its health, nodes, pods and reservations.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use jiff::Timestamp;
use landfall_geo::{Location, LocationSource};
use landfall_primitives::ObjectKey;

use super::{IndexedNode, node_index::NodeIndex, pod_index::PodIndex};
use crate::{
    FleetChange, MemberName, NodeName, NodeRecord, PodRecord, Resources, WorkloadRef,
    parse_declared_location, result::Reservation,
};

/// The scheduling attributes of a member, read from its Secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberAttributes {
    pub labels: BTreeMap<String, String>,
    pub location: Arc<Location>,
    /// Whether workloads must be moved out of the member.
    pub draining: bool,
}

impl MemberAttributes {
    /// Parses the location from the Secret's `landfall.dev/` annotations and labels.
    pub fn new(
        labels: BTreeMap<String, String>,
        annotations: &BTreeMap<String, String>,
        draining: bool,
    ) -> Self {
        let location = parse_declared_location(LocationSource::Member, |key| {
            annotations.get(key).or(labels.get(key)).map(String::as_str)
        });
        Self {
            labels,
            location: Arc::new(location),
            draining,
        }
    }
}

/// Whether a member is reachable and its caches are synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberHealth {
    /// The initial list of nodes and pods is incomplete. The member keeps its placements and
    /// receives no new ones.
    Unsynced,
    /// The member is reachable, and its nodes and pods are listed.
    Ready,
    /// The member does not respond. Its cached nodes and pods, if any, are those last observed.
    Unreachable,
}

/// Totals over a member's nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberCapacity {
    pub nodes: usize,
    pub ready_nodes: usize,
    pub allocatable: Resources,
    /// The requests of bound pods, excluding reservations.
    pub requested: Resources,
}

/// A member in the fleet index.
#[derive(Debug)]
pub struct IndexedMember {
    name: MemberName,
    attributes: MemberAttributes,
    health: MemberHealth,
    health_since: Timestamp,
    listed: bool,
    pub(crate) nodes: NodeIndex,
    pub(super) pods: PodIndex,
    pub(super) reservations: HashMap<Arc<ObjectKey>, Vec<Reservation>>,
}

impl IndexedMember {
    /// Returns the member's name.
    pub fn name(&self) -> &MemberName {
        &self.name
    }

    /// Returns the attributes read from the member's Secret.
    pub fn attributes(&self) -> &MemberAttributes {
        &self.attributes
    }

    /// Returns the member's current health.
    pub fn health(&self) -> MemberHealth {
        self.health
    }

    /// Returns the time of the last health transition.
    pub fn health_since(&self) -> Timestamp {
        self.health_since
    }

    /// Whether the member's nodes are known: it is ready, or it was ready immediately before it
    /// became unreachable.
    pub fn is_listed(&self) -> bool {
        self.listed
    }

    /// Returns the node called `name`.
    pub fn node(&self, name: &str) -> Option<&IndexedNode> {
        self.nodes.get(name)
    }

    /// Iterates over the nodes in unspecified order.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &IndexedNode> {
        self.nodes.all.iter()
    }

    /// Returns the pod `namespace/name`.
    pub fn pod(&self, namespace: &str, name: &str) -> Option<&PodRecord> {
        self.pods.get(namespace, name)
    }

    /// Iterates over the pods in unspecified order.
    pub fn pods(&self) -> impl Iterator<Item = &PodRecord> {
        self.pods.iter()
    }

    /// Iterates over the pods of `workload` in unspecified order, including finished and
    /// terminating pods.
    pub fn workload_pods<'a>(
        &'a self,
        workload: &WorkloadRef,
    ) -> impl Iterator<Item = &'a PodRecord> {
        self.pods.iter_workload(workload)
    }

    /// Whether the `nodeSelector` of any unfinished pod contains `key`, a selection label key
    /// including its `select.landfall.dev/` prefix.
    pub fn has_pod_selecting(&self, key: &str) -> bool {
        self.pods.has_selection_key(key)
    }

    /// Sums the node counts and resources of the member.
    pub fn compute_capacity(&self) -> MemberCapacity {
        let mut capacity = MemberCapacity {
            nodes: self.nodes.all.len(),
            ..MemberCapacity::default()
        };
        for node in self.nodes() {
            capacity.ready_nodes += usize::from(node.record.ready);
            capacity.allocatable.add_scaled(&node.record.allocatable, 1);
            capacity
                .requested
                .add_scaled(&node.usage.bound.resources, 1);
        }
        capacity
    }

    pub(super) fn new(name: MemberName, attributes: MemberAttributes, now: Timestamp) -> Self {
        Self {
            name,
            attributes,
            health: MemberHealth::Unsynced,
            health_since: now,
            listed: false,
            nodes: NodeIndex::default(),
            pods: PodIndex::default(),
            reservations: HashMap::default(),
        }
    }

    /// Replaces the attributes, and re-indexes the nodes if the member's location changed.
    pub(super) fn set_attributes(&mut self, attributes: MemberAttributes) {
        let location_changed = self.attributes.location != attributes.location;
        self.attributes = attributes;
        let names: Vec<NodeName> = self
            .nodes()
            .filter(|_| location_changed)
            .map(|node| node.name().clone())
            .collect();
        for name in names {
            if let Some(node) = self.nodes.remove(&name) {
                self.nodes.insert(IndexedNode {
                    location: self.resolve_node_location(&node.record),
                    ..node
                });
            }
        }
    }

    pub(super) fn set_health(&mut self, health: MemberHealth, since: Timestamp) {
        self.listed =
            health == MemberHealth::Ready || (health == MemberHealth::Unreachable && self.listed);
        self.health = health;
        self.health_since = since;
    }

    pub(super) fn set_node(&mut self, record: NodeRecord, now: Timestamp) -> Option<FleetChange> {
        let old = self.nodes.remove(&record.name);
        let unmodified = old
            .as_ref()
            .filter(|old| old.record.labels == record.labels && old.record.taints == record.taints);
        let is_unavailable = !record.ready || record.cordoned;
        let node = IndexedNode {
            location: self.resolve_node_location(&record),
            usage: Default::default(),
            unavailable_since: is_unavailable.then(|| {
                old.as_ref()
                    .and_then(|old| old.unavailable_since)
                    .unwrap_or(now)
            }),
            modified_at: unmodified.map_or(now, |old| old.modified_at),
            record,
        };
        let before = old.as_ref().map(IndexedNode::to_attributes);
        let only_selection_labels_changed = old.is_some_and(|old| {
            NodeRecord {
                selection_labels: node.selection_labels().clone(),
                ..old.record
            } == node.record
        });
        let change = FleetChange::Node {
            member: self.name.clone(),
            node: node.name().clone(),
            before,
            after: Some(node.to_attributes()),
        };
        self.nodes.insert(node);
        (!only_selection_labels_changed).then_some(change)
    }

    pub(super) fn remove_node(&mut self, name: &str, now: Timestamp) -> Option<FleetChange> {
        let node = self.nodes.remove(name)?;
        self.nodes
            .record_deletion(node.name().clone(), node.unavailable_since.unwrap_or(now));
        Some(FleetChange::Node {
            member: self.name.clone(),
            node: node.name().clone(),
            before: Some(node.to_attributes()),
            after: None,
        })
    }

    /// Updates usage and reservations for the replacement of `old` by `new`. The caller has already
    /// removed `old` from `pods`.
    pub(super) fn replace_pod(
        &mut self,
        old: Option<PodRecord>,
        new: Option<PodRecord>,
    ) -> Vec<FleetChange> {
        let mut changes = Vec::new();
        let [old_usage, new_usage] = [&old, &new].map(|pod| {
            pod.as_ref()
                .and_then(|pod| Some((pod.occupied_node()?, &pod.shared.usage)))
        });
        if old_usage != new_usage {
            if let Some((node, pod_usage)) = old_usage {
                self.nodes
                    .update_usage(node, |usage| usage.bound.add_pods(pod_usage, -1));
                changes.extend(self.build_resources_freed_change(node));
            }
            if let Some((node, pod_usage)) = new_usage {
                self.nodes
                    .update_usage(node, |usage| usage.bound.add_pods(pod_usage, 1));
            }
        }
        let old_workload = old.as_ref().and_then(PodRecord::workload);
        let new_workload = new.as_ref().and_then(PodRecord::workload);
        let workloads = old_workload
            .filter(|_| old_workload != new_workload)
            .into_iter()
            .chain(new_workload);
        changes.extend(workloads.map(|workload| FleetChange::Pod {
            member: self.name.clone(),
            workload: workload.clone(),
        }));
        if let Some(new) = new {
            let was_bound = old.is_some_and(|old| old.uid == new.uid && old.node.is_some());
            if !was_bound {
                changes.extend(self.consume_reservation(&new));
            }
            self.pods.insert(new);
        }
        changes
    }

    pub(super) fn build_resources_freed_change(&self, node: &str) -> Option<FleetChange> {
        Some(FleetChange::ResourcesFreed {
            member: self.name.clone(),
            node: self.node(node)?.to_attributes(),
        })
    }

    /// Discards `changes` while the member is not listed. The transition to `Ready` requeues the
    /// affected owners once, instead of once for each listed object.
    pub(super) fn filter_changes(
        &self,
        changes: impl IntoIterator<Item = FleetChange>,
    ) -> Vec<FleetChange> {
        changes.into_iter().filter(|_| self.listed).collect()
    }

    fn resolve_node_location(&self, node: &NodeRecord) -> Arc<Location> {
        let location =
            Location::clone(&node.declared_location).inherit_from_member(&self.attributes.location);
        let shared = [&self.attributes.location, &node.declared_location]
            .into_iter()
            .find(|existing| ***existing == location);
        shared.cloned().unwrap_or_else(|| Arc::new(location))
    }
}
