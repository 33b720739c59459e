//! The read-only snapshot that every step of one plan shares.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use landfall_api::deployment::ManagementState;
use landfall_rbac::TenantPermissions;
use landfall_scheduler::{IndexedNode, MemberName, NodeSelection};
use smol_str::SmolStr;

use super::{
    input::PlanInput,
    member_context::{MemberContext, OwnedObjects},
    previous_status::{PreviousEntry, PreviousStatus},
};
use crate::{
    CompiledSpec,
    assignment::{Assignment, NodeLabel},
    cache::{AssignmentState, FleetCache, MemberCache},
    flat::FlatMap,
    member_values::{RecordedValues, ValueKeys, ValuesVersion},
    rollout::ClustersEdit,
    spec::{ClusterSelector, MemberMetadata, Owner},
};

/// The cache, the input, the parsed previous status and the relevant members of one plan.
pub(crate) struct PlanContext<'a> {
    pub cache: &'a FleetCache,
    pub input: PlanInput<'a>,
    pub previous: PreviousStatus<'a>,
    /// The members that are selected or involved, sorted by name.
    pub members: Vec<MemberContext<'a>>,
    pub clusters_edit: Option<ClustersEdit<'a>>,
    /// The keys that each spec reads from members, by the spec's digest.
    value_keys: RefCell<FlatMap<SmolStr, ValueKeys>>,
}

impl<'a> PlanContext<'a> {
    /// Builds the context for planning a deployment that is not being deleted.
    pub fn new(cache: &'a FleetCache, input: PlanInput<'a>) -> Self {
        let mut context = Self::without_history_check(cache, input);
        for member in &mut context.members {
            member.protect_lost_revision(&input, &context.previous);
        }
        if input.deployment.management_state != ManagementState::Removed {
            context.protect_members_with_unknown_history();
        }
        context
    }

    /// Builds the context without protecting members whose history is unknown. Deletion uses this,
    /// because its result does not depend on a member's Secret.
    pub fn without_history_check(cache: &'a FleetCache, input: PlanInput<'a>) -> Self {
        let mut context = Self {
            cache,
            input,
            previous: PreviousStatus::parse(input.previous_status),
            members: Vec::new(),
            clusters_edit: ClustersEdit::find(&input),
            value_keys: RefCell::default(),
        };
        context.members = cache
            .members()
            .iter()
            .filter_map(|(name, member)| context.build_member_context(name, member))
            .collect();
        context
    }

    /// The identity of the deployment.
    pub fn owner(&self) -> &'a Owner {
        &self.input.deployment.owner
    }

    /// Returns the selector that replaces `spec.clusters` while an edit of it is undone.
    pub fn get_reverted_clusters(&self) -> Option<&ClusterSelector> {
        self.clusters_edit.as_ref()?.reverted_selector.as_ref()
    }

    /// Lists the nodes of `member`.
    pub fn list_nodes(
        &self,
        member: &MemberContext<'_>,
    ) -> impl Iterator<Item = &'a IndexedNode> + use<'a> {
        self.cache
            .index()
            .member(member.name)
            .into_iter()
            .flat_map(|indexed| indexed.nodes())
    }

    /// Lists the nodes of `member` that have the label `label_key`.
    pub fn list_labeled_nodes<'k>(
        &self,
        member: &MemberContext<'_>,
        label_key: &'k str,
    ) -> impl Iterator<Item = &'a IndexedNode> + use<'a, 'k> {
        self.list_nodes(member)
            .filter(move |node| node.selection_labels().get(label_key).is_some())
    }

    /// Lists the nodes of `member` that `label` selects.
    pub fn list_selected_nodes<'l>(
        &self,
        member: &MemberContext<'_>,
        label: &'l NodeLabel,
    ) -> impl Iterator<Item = &'a IndexedNode> + use<'a, 'l> {
        let indexed = self.cache.index().member(member.name);
        self.list_nodes(member)
            .filter(move |node| indexed.is_some_and(|indexed| label.selects_node(node, indexed)))
    }

    /// Returns whether the member's current workloads can run on a node that `selection` does not
    /// evict them from.
    pub fn has_usable_node(&self, member: &MemberContext<'_>, selection: &NodeSelection) -> bool {
        self.list_usable_nodes(member)
            .any(|node| !selection.evicts(node))
    }

    /// Returns whether the member's current workloads can run on a node that `selection` evicts
    /// them from.
    pub fn has_usable_excluded_node(
        &self,
        member: &MemberContext<'_>,
        selection: &NodeSelection,
    ) -> bool {
        self.list_usable_nodes(member)
            .any(|node| selection.evicts(node))
    }

    /// Lists the nodes that satisfy the `nodeSelector` of the member's current workloads.
    pub fn list_usable_nodes<'m>(
        &self,
        member: &MemberContext<'m>,
    ) -> impl Iterator<Item = &'a IndexedNode> + use<'a, 'm> {
        let label_key = member.list_selector_keys().next();
        self.list_nodes(member).filter(move |node| {
            label_key.is_none_or(|key| node.selection_labels().get(key).is_some())
        })
    }

    /// Lists the previous placements in members that no Secret registers any longer.
    pub fn list_unregistered_entries(&self) -> impl Iterator<Item = PreviousEntry<'a>> {
        self.previous.list_entries().filter(|entry| {
            !entry.is_leaving()
                && entry.revision_number().is_some()
                && self.cache.member(entry.member_name()).is_none()
        })
    }

    /// Returns the metadata with which to render `spec` for `member`, and the record of its values.
    pub fn resolve_values(
        &self,
        member: &MemberContext<'_>,
        spec: &CompiledSpec,
        version: ValuesVersion,
    ) -> (Arc<MemberMetadata>, Option<Arc<RecordedValues>>) {
        let latest = member.cache.values();
        if !spec.has_overrides() {
            return (latest.clone(), None);
        }
        let completed_at = self
            .previous
            .rollout
            .and_then(|rollout| rollout.completed_at);
        self.value_keys
            .borrow_mut()
            .get_or_insert_with(spec.digest.clone(), || {
                ValueKeys::collect(&spec.content.overrides)
            })
            .resolve_values(version, latest, member.recorded_values, completed_at)
    }

    /// Returns whether the spec has changed since the previous plan.
    pub fn is_spec_edit(&self) -> bool {
        self.previous
            .observed_generation
            .is_some_and(|generation| generation != self.owner().generation)
    }

    /// Returns the permissions of the deployment's tenant in `member`.
    pub fn get_permissions(&self, member: &MemberContext<'_>) -> TenantPermissions {
        self.cache
            .placement_policy()
            .get_permissions(&self.owner().key.namespace, &member.cache.values().labels)
    }

    /// Returns `None` if the member is neither selected nor involved.
    fn build_member_context(
        &self,
        name: &'a MemberName,
        cache: &'a MemberCache,
    ) -> Option<MemberContext<'a>> {
        let deployment = self.input.deployment;
        let owner = self.owner();
        let assignment_state = cache.assignment(&owner.key);
        let is_selected = match self.get_reverted_clusters() {
            Some(selector) => selector.matches(&cache.values().labels),
            None => deployment.selects_member(cache.values()),
        };
        let newest_digest = match self.input.target {
            Ok(target) => Some(target.digest.as_str()),
            Err(_) => self.previous.rollout.map(|rollout| rollout.target_digest),
        };
        // A digest does not cover `clusters` or `managementState`. Where those fields would remove
        // the objects, a matching digest does not prove that this hub has the newest spec.
        let is_digest_conclusive =
            is_selected && deployment.management_state != ManagementState::Removed;
        let owned = OwnedObjects::collect(cache, owner, |digest| {
            (is_digest_conclusive && newest_digest == Some(digest))
                || self.input.controls.allows_overwrite(digest)
        });
        let assigned = assignment_state
            .and_then(AssignmentState::desired_state)
            .filter(|desired| self.cache.is_leader() && desired.owner.uid == owner.uid);
        let (current_digest, recorded_values) = match (assigned, owned.newest_labels) {
            (Some(desired), _) => (
                Some(&desired.revision.digest),
                desired.member_values.as_ref(),
            ),
            (None, Some(labels)) => (Some(&labels.revision), labels.member_values.as_ref()),
            (None, None) => (None, None),
        };
        let previous = self.previous.find_entry(name);
        let is_involved = assignment_state.is_some()
            || previous.is_some()
            || !owned.owner_uids.is_empty()
            || owned.newest_labels.is_some()
            || cache.list_pending_removals(&owner.key).next().is_some();
        (is_selected || is_involved).then_some(MemberContext {
            name,
            cache,
            key: &owner.key,
            assignment_state,
            previous,
            is_selected,
            is_involved,
            owned,
            current_digest,
            recorded_values,
        })
    }

    /// Marks as ahead of the hub each member that would lose a placement because its Secret was
    /// replaced. Only the status persists that mark, so this also runs while the spec is unmanaged,
    /// or is rejected and cannot prove that nothing would be lost.
    fn protect_members_with_unknown_history(&mut self) {
        let spec = self.input.deployment.compiled_spec();
        for index in 0..self.members.len() {
            let member = &self.members[index];
            if let Some(labels) = member.owned.newest_labels
                && self.has_unknown_history(member)
                && !self.input.controls.allows_overwrite(&labels.revision)
                && spec.is_none_or(|spec| self.would_lose_placement(member, spec))
            {
                self.members[index]
                    .owned
                    .ahead_revisions
                    .insert(&labels.revision);
            }
        }
    }

    /// Returns whether the hub has no record of placing anything in `member` under its current
    /// Secret: a duplicate Secret was promoted, or the Secret or the hub was restored from a
    /// backup. No edit by a user then explains what the Secret deselects.
    fn has_unknown_history(&self, member: &MemberContext<'_>) -> bool {
        let is_unrecorded = match member.previous {
            Some(entry) => entry.is_hub_behind(),
            None => !self.previous.is_truncated,
        };
        let has_no_active_assignment = member
            .assignment_state
            .is_none_or(|state| matches!(state.assignment, Assignment::Keep { .. }));
        has_no_active_assignment
            && (member.cache.has_new_secret() || is_unrecorded)
            && member
                .cache
                .list_pending_removals(member.key)
                .next()
                .is_none()
    }

    /// Returns whether planning `spec` with the member's current Secret would remove the member's
    /// objects, or remove the selection label from one of its nodes.
    fn would_lose_placement(&self, member: &MemberContext<'_>, spec: &CompiledSpec) -> bool {
        let label_keys: BTreeSet<_> = member.list_selector_keys().collect();
        let is_labeled = |node: &IndexedNode| {
            label_keys
                .iter()
                .any(|key| node.selection_labels().get(key).is_some())
        };
        !member.is_selected
            || member.is_draining()
            || self
                .list_nodes(member)
                .any(|node| is_labeled(node) && !spec.selection.matches(node))
    }
}
