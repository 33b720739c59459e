//! State mutations for the hub's FleetRoles and FleetRoleBindings, and for their tombstones.

use jiff::Timestamp;
use kube::Resource;
use landfall_api::{FleetRole, FleetRoleBinding, access::RoleKind};
use landfall_rbac::{ParsedBinding, ResolvedRole, RevocationTombstones};

use super::{BackgroundTask, RbacState, compute_timer_delay};
use crate::rbac::hub_store::Lifecycle;

impl RbacState {
    /// Sets [`Self::is_admission_policy_missing`]. A change resolves every binding again.
    pub fn set_admission_policy_missing(&mut self, is_missing: bool) {
        if std::mem::replace(&mut self.is_admission_policy_missing, is_missing) != is_missing {
            let names: Vec<_> = self.resolved_bindings.keys().cloned().collect();
            for name in names {
                self.handle_binding_change(&name);
            }
            self.background_queue.add(BackgroundTask::PublishPolicy);
        }
    }

    /// Applies a watch event for the FleetRole `name`; `None` is a deletion.
    pub fn handle_role_event(&mut self, name: String, role: Option<FleetRole>) {
        if self.roles.set(&name, role) {
            self.handle_role_change(&name);
        }
        self.role_queue.add(name);
    }

    /// Enqueues the FleetRole `name`, and resolves each of its bindings again.
    pub fn handle_role_change(&mut self, name: &str) {
        if self.roles.is_deletion_unconfirmed(name) {
            self.background_queue
                .add(BackgroundTask::ClassifyRoleDeletions);
        }
        if let Some(entry) = self.roles.get(name)
            && entry.lifecycle == Lifecycle::Deleted
        {
            self.record_deletion(&*entry.object.clone());
        }
        self.background_queue.add(BackgroundTask::PublishPolicy);
        self.role_queue.add(name.into());
        let bindings: Vec<_> = self.list_bindings_of_role(name).cloned().collect();
        for binding in bindings {
            self.handle_binding_change(&binding);
        }
    }

    /// Lists the names of the resolved bindings that reference the FleetRole `role`.
    pub fn list_bindings_of_role(&self, role: &str) -> impl Iterator<Item = &String> {
        self.resolved_bindings
            .iter()
            .filter(move |(_, parsed)| parsed.fleet_role_name() == Some(role))
            .map(|(name, _)| name)
    }

    /// Applies a watch event for the FleetRoleBinding `name`; `None` is a deletion.
    pub fn handle_binding_event(&mut self, name: String, binding: Option<FleetRoleBinding>) {
        self.mark_in_use();
        if self.bindings.set(&name, binding) {
            return self.handle_binding_change(&name);
        }
        if let Some(parsed) = self.resolved_bindings.get_mut(&name)
            && let Some(entry) = self.bindings.get(&name)
        {
            parsed.binding = entry.object.clone();
        }
        self.binding_queue.add(name);
        self.changes.send_replace(());
    }

    /// Resolves the binding `name` again, and enqueues it on the hub and in each affected member.
    pub fn handle_binding_change(&mut self, name: &str) {
        if self.bindings.is_deletion_unconfirmed(name) {
            self.background_queue
                .add(BackgroundTask::ClassifyBindingDeletions);
        }
        if let Some(entry) = self.bindings.get(name)
            && entry.lifecycle == Lifecycle::Deleted
        {
            self.record_deletion(&*entry.object.clone());
        }
        let previous = self.resolved_bindings.remove(name);
        self.recorded_bindings.remove(name);
        self.waiting_since.remove(name);
        if let Some(entry) = self.bindings.get(name)
            && matches!(entry.lifecycle, Lifecycle::Active | Lifecycle::Deleted)
        {
            let mut parsed =
                ParsedBinding::new(entry.object.clone(), self.resolve_role(&entry.object));
            if self.is_admission_policy_missing {
                parsed.withhold_unless_accepted();
            }
            self.resolved_bindings.insert(name.into(), parsed);
            self.schedule_expiry(name);
        }
        let current = self.resolved_bindings.get(name);
        let has_tenants = previous
            .iter()
            .chain(current)
            .any(|parsed| !parsed.binding.spec.tenants.is_empty());
        if current.is_none() || has_tenants {
            self.background_queue.add(BackgroundTask::PublishPolicy);
        }
        // The finalizer of a deleted role may have been waiting for this binding.
        if let Some(role) = previous.as_ref().and_then(ParsedBinding::fleet_role_name)
            && self.roles.get_lifecycle(role) == Some(Lifecycle::Deleted)
        {
            self.role_queue.add(role.into());
        }
        for member in self.members.values_mut() {
            member.enqueue_binding(name, current);
        }
        self.binding_queue.add(name.into());
        self.changes.send_replace(());
    }

    fn resolve_role(&self, binding: &FleetRoleBinding) -> ResolvedRole {
        let reference = &binding.spec.role_ref;
        if reference.kind == RoleKind::ClusterRole {
            return ResolvedRole::MemberClusterRole;
        }
        match self.roles.get(&reference.name) {
            Some(entry) if entry.lifecycle == Lifecycle::Active => {
                ResolvedRole::Fleet(entry.object.clone())
            }
            Some(entry) if entry.lifecycle == Lifecycle::Deleted => ResolvedRole::Deleted,
            _ => ResolvedRole::NotFound,
        }
    }

    /// Sets the expiry timer of the binding `name`. Returns whether its expiry is in the future.
    pub fn schedule_expiry(&self, name: &str) -> bool {
        let now = Timestamp::now();
        let expires_at = self
            .resolved_bindings
            .get(name)
            .and_then(|parsed| parsed.binding.spec.expires_at);
        let Some(expires_at) = expires_at.filter(|expires_at| *expires_at > now) else {
            return false;
        };
        self.background_queue.add_after(
            BackgroundTask::CheckExpiry(name.into()),
            compute_timer_delay(expires_at, now),
        );
        true
    }

    /// Adds the tombstone of `object`, which a user has deleted.
    fn record_deletion(&mut self, object: &impl Resource) {
        let metadata = object.meta();
        self.hub_tombstones.record_deletion(
            metadata.uid.clone().unwrap_or_default(),
            metadata.generation.unwrap_or_default(),
        );
        self.background_queue.add(BackgroundTask::SaveTombstones);
    }

    /// Returns the hub's unsaved tombstones, if it has any and this process may write them.
    pub fn get_unsaved_tombstones(&self) -> Option<RevocationTombstones> {
        let unsaved = self.hub_tombstones.unsaved();
        (self.may_write() && !unsaved.is_empty()).then(|| unsaved.clone())
    }

    /// Records that the hub stores the tombstones in `text`, and enqueues what depends on them.
    pub fn handle_stored_tombstones(&mut self, text: &str) {
        if self.hub_tombstones.set_stored(text) {
            self.mark_in_use();
            for member in self.members.values_mut() {
                member.enqueue_all_bindings(&self.resolved_bindings);
            }
        }
        for name in self.roles.list_deleted_names() {
            self.role_queue.add(name.clone());
        }
        for name in self.bindings.list_deleted_names() {
            self.binding_queue.add(name.clone());
        }
        self.background_queue.add(BackgroundTask::SaveTombstones);
    }
}
