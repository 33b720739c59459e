//! Cache mutations for members: registration, health, identity and pending removals.

use std::sync::Arc;

use jiff::Timestamp;
use landfall_api::well_known;
use landfall_scheduler::{MemberAttributes, MemberHealth, MemberName, NodeName};
use smol_str::SmolStr;

use super::{FleetCache, Outage, PendingRemoval, ReconcileRequests};
use crate::spec::MemberMetadata;

impl FleetCache {
    /// Adds a member, or updates the labels and annotations of its Secret.
    ///
    /// Also returns whether `values` changed, in which case the caller must enqueue the
    /// SelectiveDeployments that select the member or list it in their status.
    pub fn set_member(
        &mut self,
        name: &MemberName,
        values: MemberMetadata,
        now: Timestamp,
    ) -> (bool, ReconcileRequests) {
        if self
            .members
            .get(name)
            .is_some_and(|member| *member.values == values)
        {
            return (false, ReconcileRequests::default());
        }
        let attributes = MemberAttributes::new(
            values.labels.clone(),
            &values.annotations,
            values.is_annotation_true(well_known::DRAIN),
        );
        let changes = self.index.set_member(name, attributes, now);
        let member = self.members.entry(name.clone()).or_default();
        member.values = Arc::new(values);
        // The nodes may inherit a new location from the member.
        let requests = ReconcileRequests {
            assignments: member.assignments.keys().cloned().collect(),
            nodes: self.list_node_names(name),
            ..self.map_changes_to_requests(name, &changes)
        };
        (true, requests)
    }

    /// Removes a member with its nodes, pods, objects and assignments.
    pub fn remove_member(&mut self, name: &MemberName, now: Timestamp) -> ReconcileRequests {
        let changes = self.index.remove_member(name, now);
        let mut requests = self.map_changes_to_requests(name, &changes);
        if let Some(member) = self.members.remove(name) {
            requests.deployments.extend(member.assignments.into_keys());
        }
        requests
    }

    /// Sets a member's health to [`MemberHealth::Ready`]. Call it once all its watches are synced.
    pub fn mark_member_ready(&mut self, name: &MemberName, now: Timestamp) -> ReconcileRequests {
        self.set_member_health(name, MemberHealth::Ready, None, now)
    }

    /// Sets a member's health to [`MemberHealth::Unreachable`], or updates its `outage`.
    pub fn mark_member_unreachable(
        &mut self,
        name: &MemberName,
        outage: Outage,
        now: Timestamp,
    ) -> ReconcileRequests {
        self.set_member_health(name, MemberHealth::Unreachable, Some(Box::new(outage)), now)
    }

    /// Restores the start of an outage that an earlier process observed; `since` is `None` for a
    /// member that has never connected. Call it before the first [`Self::mark_member_unreachable`]
    /// of an unsynced member.
    pub fn restore_unreachable_since(&mut self, name: &MemberName, since: Option<Timestamp>) {
        self.index.restore_unreachable_since(name, since);
    }

    fn set_member_health(
        &mut self,
        name: &MemberName,
        health: MemberHealth,
        outage: Option<Box<Outage>>,
        now: Timestamp,
    ) -> ReconcileRequests {
        let Some(member) = self
            .members
            .get_mut(name)
            .filter(|member| member.health != health || member.outage != outage)
        else {
            return ReconcileRequests::default();
        };
        member.health = health;
        member.outage = outage;
        member.has_synced |= health == MemberHealth::Ready;
        // An assignment planned under the previous health is planned again before it is executed.
        for state in member.assignments.values_mut() {
            state.invalidate();
        }
        let owners: Vec<_> = member
            .assignments
            .keys()
            .cloned()
            .chain(member.list_object_owners())
            .chain(member.list_removal_owners())
            .collect();
        let changes = self.index.set_member_health(name, health, now);
        let mut requests = self.map_changes_to_requests(name, &changes);
        requests.deployments.extend(owners);
        if health == MemberHealth::Ready {
            requests.nodes = self.list_node_names(name);
            requests.collect_garbage = true;
        }
        requests
    }

    /// Sets the identity of a member's cluster, and the removals recorded for that identity.
    pub fn set_member_identity(
        &mut self,
        name: &MemberName,
        identity: Option<SmolStr>,
        pending_removals: Vec<PendingRemoval>,
    ) {
        if let Some(member) = self.members.get_mut(name) {
            member.identity = identity;
            member.pending_removals = pending_removals;
        }
    }

    /// Replaces the pending removals of each member whose cluster has `identity`. The caller must
    /// enqueue the owners of the removals that it added or dropped.
    pub fn set_pending_removals(&mut self, identity: &str, removals: &[PendingRemoval]) {
        for member in self.members.values_mut() {
            if member.identity.as_deref() == Some(identity) {
                member.pending_removals = removals.to_vec();
            }
        }
    }

    /// Sets [`MemberCache::has_new_secret`](super::MemberCache::has_new_secret).
    pub fn set_has_new_secret(&mut self, name: &MemberName, has_new_secret: bool) {
        if let Some(member) = self.members.get_mut(name) {
            member.has_new_secret = has_new_secret;
        }
    }

    /// Records that a Secret with another UID now registers the member. Its assignments are
    /// discarded: they must not be executed with the new Secret's labels and location.
    pub fn handle_secret_replacement(&mut self, name: &MemberName) -> ReconcileRequests {
        let Some(member) = self.members.get_mut(name) else {
            return ReconcileRequests::default();
        };
        let deployments = member.assignments.keys().cloned().collect();
        member.has_new_secret = true;
        member.clear_assignments();
        ReconcileRequests {
            deployments,
            collect_garbage: true,
            ..ReconcileRequests::default()
        }
    }

    fn list_node_names(&self, name: &MemberName) -> Vec<NodeName> {
        let nodes = self
            .index
            .member(name)
            .into_iter()
            .flat_map(|member| member.nodes());
        nodes.map(|node| node.name().clone()).collect()
    }
}
