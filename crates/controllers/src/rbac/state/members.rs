//! State mutations for members and their MemberClusters, and each member's observation of a
//! binding.

use std::sync::Arc;

use landfall_api::member::MemberClusterStatus;
use landfall_multicluster::RegisteredMember;
use landfall_rbac::{MemberObservation, ObjectLabels, ObservationState};

use super::RbacState;
use crate::rbac::{member_state::MemberRbacState, revocations::RevocationUpdate};

impl RbacState {
    /// Records the `status` of the MemberCluster `name`, and enqueues each binding whose revocation
    /// was added or removed.
    pub fn handle_member_cluster_event(
        &mut self,
        name: &str,
        status: Option<&MemberClusterStatus>,
    ) {
        if !self.is_synced()
            && let Some(uid) = status.and_then(|status| status.secret_uid.clone())
        {
            self.initial_secret_uids.insert(name.into(), uid);
        }
        for (identity, binding) in self.revocations.set_status(name, status) {
            self.mark_in_use();
            if let Some(member_name) = self.names_by_identity.get(&identity)
                && let Some(member) = self.members.get_mut(member_name)
            {
                member.enqueue_binding(&binding, self.resolved_bindings.get(&binding));
            }
            self.binding_queue.add(binding);
            self.changes.send_replace(());
        }
        if self.revocations.has_revocations(name) {
            self.member_cluster_queue.add_urgent(name.into());
        }
    }

    /// Returns the change that the pending revocations of the MemberCluster `name` need.
    pub fn compute_revocation_update(&self, name: &str) -> RevocationUpdate {
        if !self.may_write() {
            return RevocationUpdate::default();
        }
        self.revocations.compute_update(name, |revocation| {
            let member = self
                .names_by_identity
                .get(&revocation.identity)
                .and_then(|name| self.members.get(name));
            member.is_some_and(|member| member.has_converged(&revocation.name))
        })
    }

    /// Returns the cluster identity of `member`. If the member has not connected since this process
    /// started, only its MemberCluster has that.
    pub fn get_identity<'a>(&'a self, member: &'a MemberRbacState) -> Option<&'a str> {
        member
            .identity()
            .or_else(|| self.revocations.get_identity(&member.registration.name))
    }

    /// Lists the observation of `binding` in each member, by name. A duplicate member is omitted,
    /// because the member that it duplicates represents the cluster.
    pub fn list_observations(&self, binding: &str) -> impl Iterator<Item = MemberObservation<'_>> {
        self.members
            .values()
            .filter(|member| !member.is_duplicate())
            .map(|member| self.build_observation(member, binding))
    }

    fn build_observation<'a>(
        &self,
        member: &'a MemberRbacState,
        binding: &str,
    ) -> MemberObservation<'a> {
        let state = match member.get_observation_state(binding) {
            ObservationState::Unreachable if self.get_identity(member).is_none() => {
                ObservationState::NeverConnected
            }
            state => state,
        };
        MemberObservation {
            name: &member.registration.name,
            labels: &member.registration.labels,
            state,
            result: member.results.get(binding),
        }
    }

    /// Starts an empty state for the member of `registration`, in place of any earlier one.
    pub fn insert_member(&mut self, registration: &Arc<RegisteredMember>) {
        let name = registration.name.as_str();
        self.initial_secret_uids
            .entry(name.into())
            .or_insert_with(|| registration.secret_uid.to_string());
        self.remove_member_state(name);
        let member = MemberRbacState::new(registration.clone(), self.fleet_id.clone());
        self.members.insert(name.into(), member);
        self.index_identity(registration);
        self.enqueue_member_statuses(name);
    }

    fn index_identity(&mut self, registration: &RegisteredMember) {
        if let Some(cluster) = &registration.cluster {
            self.names_by_identity
                .insert(cluster.identity().into(), registration.name.to_string());
        }
    }

    /// Records a new `registration` of a member whose cluster was not replaced, and enqueues what
    /// the change affects.
    pub fn update_member(&mut self, registration: &Arc<RegisteredMember>) {
        let name = registration.name.as_str();
        let Some(member) = self.members.get_mut(name) else {
            return;
        };
        // A change of only the connection's message affects no binding.
        let get_status_inputs = |member: &MemberRbacState| {
            let has_identity = member.identity().is_some();
            (
                member.get_base_observation_state(),
                member.is_duplicate(),
                has_identity,
            )
        };
        let previous_inputs = get_status_inputs(member);
        let previous = std::mem::replace(&mut member.registration, registration.clone());
        let is_connection_changed = get_status_inputs(member) != previous_inputs;
        let is_secret_replaced = previous.secret_uid != registration.secret_uid;
        let is_relabeled = previous.labels != registration.labels;
        if is_secret_replaced {
            member.results = Default::default();
            member.deselected = Default::default();
        } else if is_relabeled {
            for (binding, parsed) in &self.resolved_bindings {
                if parsed.grants_subjects_in(&previous.labels)
                    && !parsed.grants_subjects_in(&registration.labels)
                {
                    member.deselected.insert(binding.clone());
                }
            }
        }
        self.index_identity(registration);
        if is_relabeled {
            self.handle_label_change(name, &previous.labels);
        }
        if is_connection_changed || is_secret_replaced {
            self.resync_member(name);
        }
    }

    /// Enqueues the bindings that start or stop selecting the member `name` as its labels change.
    fn handle_label_change(&mut self, name: &str, previous_labels: &ObjectLabels) {
        let Some(member) = self.members.get_mut(name) else {
            return;
        };
        for (binding, parsed) in &self.resolved_bindings {
            if parsed.selects_member(previous_labels)
                != parsed.selects_member(&member.registration.labels)
            {
                member.enqueue_binding(binding, Some(parsed));
                self.binding_queue.add(binding.clone());
                self.changes.send_replace(());
            }
        }
    }

    /// Records the `labels` of `namespace` in the member `name`, and enqueues the bindings that
    /// depend on it. `labels` is `None` if the namespace is terminating or deleted.
    pub fn observe_namespace(&mut self, name: &str, namespace: &str, labels: Option<ObjectLabels>) {
        let Some(member) = self.members.get_mut(name) else {
            return;
        };
        if member.cache.namespaces.get(namespace) == labels.as_ref() {
            return;
        }
        match labels {
            Some(labels) => member.cache.namespaces.insert(namespace.into(), labels),
            None => member.cache.namespaces.remove(namespace),
        };
        for (binding, parsed) in &self.resolved_bindings {
            if parsed.depends_on_namespace(namespace) {
                member.enqueue_binding(binding, Some(parsed));
            }
        }
    }

    /// Removes the member `name`, and discards the revocations not yet written for it.
    pub fn remove_member(&mut self, name: &str) {
        self.remove_member_state(name);
        self.revocations.clear_additions(name);
    }

    fn remove_member_state(&mut self, name: &str) {
        self.enqueue_member_statuses(name);
        if let Some(member) = self.members.remove(name)
            && let Some(identity) = member.identity()
            && self
                .names_by_identity
                .get(identity)
                .is_some_and(|owner| owner == name)
        {
            self.names_by_identity.remove(identity);
        }
    }

    /// Enqueues every binding in the member `name`, for example after it reconnects.
    pub fn resync_member(&mut self, name: &str) {
        if let Some(member) = self.members.get_mut(name) {
            member.enqueue_all_bindings(&self.resolved_bindings);
        }
        self.enqueue_member_statuses(name);
    }

    /// Enqueues the bindings and MemberClusters whose status depends on the member `name`.
    fn enqueue_member_statuses(&self, name: &str) {
        let Some(member) = self.members.get(name) else {
            return;
        };
        for (binding, parsed) in &self.resolved_bindings {
            if self
                .build_observation(member, binding)
                .affects_status(parsed)
            {
                self.binding_queue.add(binding.clone());
            }
        }
        if let Some(identity) = member.identity() {
            for member_cluster in self.revocations.list_all_member_clusters(identity) {
                self.member_cluster_queue
                    .add(member_cluster.as_str().into());
            }
        }
        self.changes.send_replace(());
    }
}
