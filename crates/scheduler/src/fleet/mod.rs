//! The cached members, nodes and pods of the fleet, indexed for scheduling.

mod change;
mod circuit_breaker;
mod interner;
mod label_summary;
mod member;
mod node;
mod node_index;
mod pod_index;
mod region_bucket;
mod reservations;

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use jiff::Timestamp;
use landfall_primitives::ObjectKey;

pub use self::{
    change::{FleetChange, NodeAttributes},
    member::{IndexedMember, MemberAttributes, MemberCapacity, MemberHealth},
    node::IndexedNode,
};
use self::{circuit_breaker::FailoverCircuitBreaker, interner::Interner};
pub(crate) use self::{
    label_summary::LabelMask,
    region_bucket::{BucketEntry, RegionBucket},
};
use crate::{
    MemberName, NodeRecord, PodRecord, ScheduleResult,
    records::{Label, SharedPodFields},
    result::Reservation,
};

/// The members, their nodes and pods, and the resources reserved for pods that are not yet bound.
///
/// Each mutation returns its changes, which are the input of [`RequeueIndex`](crate::RequeueIndex).
/// Nodes and pods of an unknown member are ignored. While a member is [`MemberHealth::Unsynced`],
/// its nodes and pods are stored but produce no changes.
#[derive(Default)]
pub struct FleetIndex {
    members: BTreeMap<MemberName, IndexedMember>,
    reserved_members_by_owner: HashMap<Arc<ObjectKey>, Vec<MemberName>>,
    circuit_breaker: FailoverCircuitBreaker,
    label_interner: Interner<Label>,
    pod_interner: Interner<SharedPodFields>,
}

impl FleetIndex {
    /// Creates an empty index whose circuit breaker has the given `threshold`, a fraction between 0
    /// and 1 that defaults to 0.25. Failover is suspended while more than that fraction of the
    /// members, and at least two, have become unreachable within five minutes of each other.
    pub fn with_circuit_breaker_threshold(threshold: f64) -> Self {
        Self {
            circuit_breaker: FailoverCircuitBreaker::new(threshold),
            ..Self::default()
        }
    }

    /// Returns the member called `name`.
    pub fn member(&self, name: &str) -> Option<&IndexedMember> {
        self.members.get(name)
    }

    /// Iterates over the members in name order.
    pub fn members(&self) -> impl ExactSizeIterator<Item = &IndexedMember> {
        self.members.values()
    }

    /// Whether failover is suspended because too many members are unreachable.
    pub fn is_circuit_breaker_open(&self) -> bool {
        self.circuit_breaker.is_open
    }

    pub(crate) fn circuit_breaker_closed_at(&self) -> Option<Timestamp> {
        self.circuit_breaker.closed_at
    }

    /// Adds a member as [`MemberHealth::Unsynced`], or updates the attributes of an existing
    /// member.
    pub fn set_member(
        &mut self,
        name: &MemberName,
        attributes: MemberAttributes,
        now: Timestamp,
    ) -> Vec<FleetChange> {
        match self.members.get_mut(name) {
            Some(member) if *member.attributes() == attributes => return Vec::new(),
            Some(member) => member.set_attributes(attributes),
            None => {
                let member = IndexedMember::new(name.clone(), attributes, now);
                self.members.insert(name.clone(), member);
            }
        }
        self.update_circuit_breaker(FleetChange::Member(name.clone()), now)
    }

    /// Removes a member with its nodes, pods and reservations.
    pub fn remove_member(&mut self, name: &str, now: Timestamp) -> Vec<FleetChange> {
        let Some((name, _)) = self.members.remove_entry(name) else {
            return Vec::new();
        };
        self.circuit_breaker
            .restored_unreachable_since
            .remove(&name);
        self.update_circuit_breaker(FleetChange::Member(name), now)
    }

    /// Records that the member has been in state `health` since `since`. Setting the current state
    /// again has no effect.
    ///
    /// Set [`MemberHealth::Ready`] after the member's nodes and pods are listed. They stay cached
    /// while the member is unreachable.
    pub fn set_member_health(
        &mut self,
        name: &str,
        health: MemberHealth,
        since: Timestamp,
    ) -> Vec<FleetChange> {
        let Some(member) = self
            .members
            .get_mut(name)
            .filter(|member| member.health() != health)
        else {
            return Vec::new();
        };
        member.set_health(health, since);
        if health == MemberHealth::Ready {
            self.circuit_breaker.restored_unreachable_since.remove(name);
        }
        let change = FleetChange::MemberHealth(member.name().clone());
        self.update_circuit_breaker(change, since)
    }

    /// Tells the circuit breaker that a member has been unreachable since `since`, before this
    /// process started. `None` means that the member has never been reachable. Call this before
    /// setting [`MemberHealth::Unreachable`]. The member's failover timer still starts at the
    /// health transition.
    pub fn restore_unreachable_since(&mut self, name: &MemberName, since: Option<Timestamp>) {
        self.circuit_breaker
            .restored_unreachable_since
            .insert(name.clone(), since);
    }

    /// Adds or updates a node. Returns no change if only the node's selection labels differ.
    pub fn set_node(
        &mut self,
        member: &str,
        mut record: NodeRecord,
        now: Timestamp,
    ) -> Vec<FleetChange> {
        let Some(member) = self.members.get_mut(member) else {
            return Vec::new();
        };
        if member
            .node(&record.name)
            .is_some_and(|node| node.record == record)
        {
            return Vec::new();
        }
        for label in record
            .labels
            .0
            .iter_mut()
            .chain(&mut record.selection_labels.0)
        {
            self.label_interner.intern(label);
        }
        let change = member.set_node(record, now);
        member.filter_changes(change)
    }

    /// Removes a node and records when it was lost, for its failover timer.
    pub fn remove_node(&mut self, member: &str, node: &str, now: Timestamp) -> Vec<FleetChange> {
        let Some(member) = self.members.get_mut(member) else {
            return Vec::new();
        };
        let change = member.remove_node(node, now);
        member.filter_changes(change)
    }

    /// Adds or updates a pod. A newly bound pod consumes one reserved pod of its workload.
    pub fn set_pod(&mut self, member: &str, mut record: PodRecord) -> Vec<FleetChange> {
        let Some(member) = self.members.get_mut(member) else {
            return Vec::new();
        };
        if member.pod(record.namespace(), record.name()) == Some(&record) {
            return Vec::new();
        }
        self.pod_interner.intern(&mut record.shared);
        // A long node name is heap-allocated: share the node's allocation among its pods.
        record.node = record
            .node
            .map(|name| member.node(&name).map_or(name, |node| node.name().clone()));
        let old = member.pods.remove(record.namespace(), record.name());
        let changes = member.replace_pod(old, Some(record));
        member.filter_changes(changes)
    }

    /// Removes a pod and frees its resources.
    pub fn remove_pod(&mut self, member: &str, namespace: &str, name: &str) -> Vec<FleetChange> {
        let Some(member) = self.members.get_mut(member) else {
            return Vec::new();
        };
        let old = member.pods.remove(namespace, name);
        let changes = member.replace_pod(old, None);
        member.filter_changes(changes)
    }

    /// Replaces the reservations of `owner` with those of `result`.
    ///
    /// Each pod's resources stay reserved until a pod of its workload is bound in that member.
    pub fn reserve(&mut self, owner: &Arc<ObjectKey>, result: &ScheduleResult) -> Vec<FleetChange> {
        self.replace_reservations(owner, &result.reservations)
    }

    /// Releases all reservations of `owner`. Call this when its placement is removed.
    pub fn release(&mut self, owner: &ObjectKey) -> Vec<FleetChange> {
        let Some((owner, _)) = self.reserved_members_by_owner.get_key_value(owner) else {
            return Vec::new();
        };
        self.replace_reservations(&Arc::clone(owner), &BTreeMap::new())
    }

    fn replace_reservations(
        &mut self,
        owner: &Arc<ObjectKey>,
        reservations: &BTreeMap<MemberName, Vec<Reservation>>,
    ) -> Vec<FleetChange> {
        let previous_members = self
            .reserved_members_by_owner
            .remove(owner)
            .unwrap_or_default();
        let mut changes = Vec::new();
        for name in previous_members
            .iter()
            .filter(|name| !reservations.contains_key(*name))
            .chain(reservations.keys())
        {
            if let Some(member) = self.members.get_mut(name) {
                changes.extend(member.replace_reservations(
                    owner,
                    reservations.get(name).cloned().unwrap_or_default(),
                ));
            }
        }
        if !reservations.is_empty() {
            self.reserved_members_by_owner
                .insert(owner.clone(), reservations.keys().cloned().collect());
        }
        changes
    }

    /// Re-evaluates the circuit breaker. Returns `change`, followed by
    /// [`FleetChange::CircuitBreaker`] if the breaker opened or closed.
    fn update_circuit_breaker(&mut self, change: FleetChange, now: Timestamp) -> Vec<FleetChange> {
        let breaker_changed = self.circuit_breaker.update(self.members.values(), now);
        [change]
            .into_iter()
            .chain(breaker_changed.then_some(FleetChange::CircuitBreaker))
            .collect()
    }
}

/// Ensures capacity for one more element, growing by an eighth. `Vec`'s doubling would leave up to
/// half of a large fleet's memory unused.
fn reserve_one<T>(vector: &mut Vec<T>) {
    if vector.len() == vector.capacity() {
        vector.reserve_exact(1 + vector.len() / 8);
    }
}
