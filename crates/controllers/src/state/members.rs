//! State mutations for members: registration, health, and their MemberClusters.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use landfall_api::{MemberCluster, report::ChangeEvent};
use landfall_multicluster::{Error, RegisteredMember};
use landfall_planner::{cache::Outage, spec::MemberMetadata};
use landfall_scheduler::{MemberHealth, MemberName};
use smol_str::SmolStr;
use tokio::time::Instant;

use super::{
    ControllerState,
    deployment_entry::DeploymentEntry,
    member_record::{MemberHandle, MemberRecord, WatchId},
};
use crate::health::{SyncState, compute_health, describe_outage};

impl ControllerState {
    /// Returns the handle to the controllers of the member `name`, if they are running.
    pub fn get_member_handle(&self, name: &str) -> Option<&Arc<MemberHandle>> {
        self.members.get(name)?.handle.as_ref()
    }

    /// Adds or updates the member `name`. Remove it first if `registration` replaces its cluster.
    pub fn set_member(&mut self, name: &MemberName, registration: &Arc<RegisteredMember>) {
        let previous = match self.members.get_mut(name) {
            Some(record) => Some(std::mem::replace(
                &mut record.registration,
                registration.clone(),
            )),
            None => {
                self.members
                    .insert(name.clone(), MemberRecord::new(registration.clone()));
                None
            }
        };
        let values = MemberMetadata {
            name: registration.name.clone(),
            labels: registration.labels.clone(),
            annotations: registration.annotations.clone(),
        };
        let (is_changed, requests) = self.cache.set_member(name, values, Timestamp::now());
        self.enqueue_requests(name, requests);
        if is_changed {
            self.enqueue_deployments_for_member(name);
        }
        self.track_secret(name, previous.as_deref(), registration);
        self.update_identity(name, registration);
        self.update_member_health(name);
        self.publish_member_change(name);
    }

    /// Removes the member `name`, and enqueues everything that depended on it.
    pub fn remove_member(&mut self, name: &MemberName) {
        self.enqueue_deployments_for_member(name);
        let requests = self.cache.remove_member(name, Timestamp::now());
        self.enqueue_requests(name, requests);
        self.members.remove(name);
        self.end_warm_up_if_complete();
        self.publish_member_change(name);
    }

    /// Enqueues the MemberCluster `name`, and publishes the change to the HTTP API.
    fn publish_member_change(&self, name: &MemberName) {
        self.member_clusters.queue.add(name.clone());
        self.publish_change(|| ChangeEvent::Cluster {
            name: name.to_string(),
        });
    }

    /// Distinguishes an edit of the member's Secret from its replacement by another Secret.
    fn track_secret(
        &mut self,
        name: &MemberName,
        previous: Option<&RegisteredMember>,
        current: &RegisteredMember,
    ) {
        match previous {
            None => {
                let is_recorded = self.member_clusters.is_recorded_secret(name, current);
                self.cache.set_has_new_secret(name, !is_recorded);
            }
            Some(previous) if previous.secret_uid != current.secret_uid => {
                let requests = self.cache.handle_secret_replacement(name);
                self.enqueue_requests(name, requests);
            }
            Some(previous) if previous.labels != current.labels => {
                self.cache.set_has_new_secret(name, false)
            }
            Some(_) => {}
        }
    }

    /// Sets the identity of the member from its connection, or else from its MemberCluster.
    fn update_identity(&mut self, name: &MemberName, registration: &RegisteredMember) {
        let identity = match &registration.cluster {
            Some(cluster) => Some(cluster.identity()),
            None => self
                .member_clusters
                .get_status(name)
                .and_then(|status| status.identity.as_deref()),
        };
        let cached_identity = self.cache.member(name).and_then(|member| member.identity());
        if cached_identity.map(SmolStr::as_str) != identity {
            let removals =
                identity.map(|identity| self.member_clusters.list_removals_for(identity));
            self.cache.set_member_identity(
                name,
                identity.map(SmolStr::new),
                removals.unwrap_or_default(),
            );
        }
    }

    /// Enqueues the SelectiveDeployments that select the member or list it in their status.
    fn enqueue_deployments_for_member(&mut self, name: &MemberName) {
        let Some(member) = self.cache.member(name).filter(|_| self.is_synced()) else {
            return;
        };
        let values = member.values().clone();
        self.enqueue_deployments_where(|entry| {
            entry
                .parsed
                .as_ref()
                .is_some_and(|parsed| parsed.selects_member(&values))
                || entry.has_placement_in(name)
        });
    }

    /// Records that the watch `id` of the member `name` has completed a list.
    pub fn mark_watch_synced(&mut self, name: &MemberName, id: WatchId) {
        if let Some(record) = self.members.get_mut(name) {
            record.sync_states.insert(id, SyncState::Synced);
            self.update_member_health(name);
        }
    }

    /// Records that the watch `id` of the member `name` failed with `error`. The watch of a kind
    /// that has never been listed is ignored, since it has no cached objects to become stale.
    pub fn record_watch_failure(&mut self, name: &MemberName, id: WatchId, error: &Error) {
        if let Some(state) = self
            .members
            .get_mut(name)
            .and_then(|record| record.sync_states.get_mut(&id))
        {
            *state = state.to_state_after_failure(error, Instant::now());
            self.update_member_health(name);
        }
    }

    /// Records that the watch `id` of the member `name` was stopped.
    pub fn remove_watch(&mut self, name: &MemberName, id: WatchId) {
        if let Some(record) = self.members.get_mut(name) {
            record.sync_states.remove(&id);
        }
    }

    /// Derives the health of the member from its connection and its worst watch. The health is
    /// unchanged while the member is connecting, listing or retrying.
    fn update_member_health(&mut self, name: &MemberName) {
        let Some((record, member)) = self.members.get(name).zip(self.cache.member(name)) else {
            return;
        };
        let connection = &record.registration.state;
        let worst_watch = record.sync_states.values().max();
        if compute_health(connection, worst_watch) == MemberHealth::Unsynced {
            return;
        }
        let cause = describe_outage(connection, worst_watch);
        let is_first_result = member.health() == MemberHealth::Unsynced;
        if !is_first_result && member.outage().map(|outage| &outage.cause) == cause.as_ref() {
            return;
        }
        let had_synced = member.has_synced();
        let is_ready = cause.is_none();
        let requests = if let Some(cause) = cause {
            tracing::warn!(
                member = %name,
                reason = cause.reason,
                detail = ?cause.message,
                "member is not ready"
            );
            let last_contact = member
                .outage()
                .map_or_else(|| self.get_last_contact(name), |outage| outage.last_contact);
            if is_first_result {
                let since = member.identity().map(|_| self.get_unreachable_since(name));
                self.cache.restore_unreachable_since(name, since);
            }
            self.cache.mark_member_unreachable(
                name,
                Outage {
                    cause,
                    last_contact,
                },
                Timestamp::now(),
            )
        } else {
            tracing::info!(member = %name, "member is ready");
            self.cache.mark_member_ready(name, Timestamp::now())
        };
        self.enqueue_requests(name, requests);
        // The scheduler's requeue index covers only SelectiveDeployments that it scheduled, or
        // could schedule, on the member.
        self.enqueue_deployments_where(|entry| {
            entry.metadata.is_terminating()
                || (is_ready && has_existing_workloads(entry))
                || (!had_synced && entry.has_placement_in(name))
        });
        if is_ready && let Some(handle) = self.get_member_handle(name) {
            handle.node_queue.retry_failed();
        }
        self.end_warm_up_if_complete();
        self.enqueue_pending_removals(name);
        self.publish_member_change(name);
    }

    /// Returns when an earlier process found the member unreachable, or else the current time.
    fn get_unreachable_since(&self, name: &MemberName) -> Timestamp {
        let mut conditions = self
            .member_clusters
            .get_status(name)
            .into_iter()
            .flat_map(|status| &status.conditions);
        conditions
            .find(|condition| condition.status == "False")
            .map_or_else(Timestamp::now, |condition| condition.last_transition_time.0)
    }

    /// Returns when the member last responded to this process, or else to an earlier one.
    pub fn get_last_contact(&self, name: &MemberName) -> Option<Timestamp> {
        self.members
            .get(name)?
            .registration
            .last_contact()
            .or_else(|| self.member_clusters.get_status(name)?.last_contact)
    }

    /// Stores or, with `None`, removes the MemberCluster `name`, and propagates its removals.
    pub fn set_member_cluster(&mut self, name: MemberName, object: Option<MemberCluster>) {
        let stored_kinds = self
            .member_clusters
            .get_status(&name)
            .map(|status| &status.kinds);
        let are_kinds_changed = object.as_ref().is_some_and(|object| {
            object.status.as_ref().map(|status| &status.kinds) != stored_kinds
        });
        // An assignment with a custom kind fails until the status records that kind.
        if are_kinds_changed && let Some(handle) = self.get_member_handle(&name) {
            handle.assignment_queue.retry_failed();
        }
        let changed_removals = self.member_clusters.set(&name, object);
        self.member_clusters.queue.add(name);
        let identities: BTreeSet<_> = changed_removals
            .iter()
            .map(|pending| &pending.removal.identity)
            .collect();
        for identity in identities {
            self.cache
                .set_pending_removals(identity, &self.member_clusters.list_removals_for(identity));
        }
        for pending in &changed_removals {
            self.enqueue_deployment(pending.owner());
        }
    }

    /// Enqueues the MemberClusters that have a pending removal for the member `name`.
    pub fn enqueue_pending_removals(&self, name: &MemberName) {
        if let Some(member) = self.cache.member(name)
            && !member.pending_removals().is_empty()
            && let Some(identity) = member.identity()
        {
            self.member_clusters.enqueue_removals_for(identity);
        }
    }
}

/// Whether the spec of `entry` lists `existing` workloads, which any selected member may have.
fn has_existing_workloads(entry: &DeploymentEntry) -> bool {
    let spec = entry
        .parsed
        .as_ref()
        .and_then(|parsed| parsed.compiled_spec());
    spec.is_some_and(|spec| !spec.existing.is_empty())
}
