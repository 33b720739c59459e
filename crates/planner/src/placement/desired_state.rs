//! Derives a member's desired state for a revision from the scheduler's result.

use std::{collections::BTreeMap, sync::Arc};

use landfall_api::{deployment::ReplicaMode, report::PlanCause};
use landfall_scheduler::{IndexedNode, MemberAllocation, NodeSelection};
use smol_str::SmolStr;

use super::{context::PlanContext, member_context::MemberContext, schedule::Schedule};
use crate::{
    CompiledSpec, Revision,
    assignment::{DesiredState, MemberStatus, NodeLabel},
    conditions::PlacementReason,
    flat::FlatSet,
    manifest::ObjectId,
    member_values::ValuesVersion,
    observed::ObjectRole,
    spec::{compute_node_label_key, compute_selection_key, compute_shared_label_key},
    workload::build_workload_ref,
};

/// Builds the [`DesiredState`] of each member for one schedule.
#[derive(Clone, Copy)]
pub(crate) struct DesiredStateBuilder<'a> {
    pub context: &'a PlanContext<'a>,
    pub schedule: &'a Schedule<'a>,
}

/// The selection by which a member's nodes are labeled.
enum LabelSource {
    /// The scheduled selection, under this label key if the workloads need one.
    Scheduled(Option<SmolStr>),
    /// The selection of the earlier revision that the member runs. It has no counted selector.
    Revision(Option<NodeLabel>),
}

impl DesiredStateBuilder<'_> {
    /// Builds the desired state of `member` for `revision`. Without an `allocation` the member is
    /// deselected, and keeps its current nodes and replicas.
    pub fn build_desired_state(
        &self,
        member: &MemberContext<'_>,
        revision: &Arc<Revision>,
        values: ValuesVersion,
        allocation: Option<&MemberAllocation>,
    ) -> Arc<DesiredState> {
        reuse_assigned_state(
            member,
            self.compute_desired_state(member, revision, values, allocation),
        )
    }

    /// Builds the desired state of a member that is not scheduled: no manifests, and a
    /// `nodeSelector` on its `existing` workloads that matches no node.
    pub fn build_selector_only_state(
        &self,
        member: &MemberContext<'_>,
        revision: &Arc<Revision>,
    ) -> Arc<DesiredState> {
        let mut desired = self.compute_desired_state(
            member,
            revision,
            ValuesVersion::Latest,
            Some(&MemberAllocation::default()),
        );
        desired.is_selector_only = true;
        if let Some(label) = &mut desired.node_label {
            label.retains_last_nodes = false;
        }
        reuse_assigned_state(member, desired)
    }

    /// Returns whether `member` is selected and has an `existing` workload that could run on any
    /// node without a `nodeSelector`.
    pub fn requires_node_selector(&self, member: &MemberContext<'_>) -> bool {
        let existing = &self.schedule.compiled.spec.existing;
        if existing.is_empty()
            || !member.is_selected
            || member.is_ahead_of_hub()
            || self.schedule.is_rejected(member)
        {
            return false;
        }
        let is_already_managed = member
            .has_owned_object(|id, role| role == ObjectRole::Existing && existing.contains(id));
        let has_workload = |status: &MemberStatus| {
            status
                .existing_workloads
                .keys()
                .any(|id| existing.contains(id))
        };
        // No node is selected until every member has finished discovery.
        let may_start_managing = member.current_digest.is_some()
            || !(self.schedule.input.is_discovering || member.cache.is_held());
        is_already_managed || (member.last_status().is_some_and(has_workload) && may_start_managing)
    }

    /// Describes why `member` has a selector-only desired state.
    pub fn describe_selector_only(member: &MemberContext<'_>) -> PlanCause {
        if member.is_draining() {
            return PlanCause::new(
                PlacementReason::Draining,
                "the existing workloads cannot be moved to another member, and keep their \
                 nodeSelector",
            );
        }
        PlanCause::new(
            PlacementReason::NoMatchingNodes,
            "no node in the member is selected, so the existing workloads cannot be scheduled \
             unless another SelectiveDeployment selects nodes for them; to leave them unchanged, \
             narrow `clusters`",
        )
    }

    fn compute_desired_state(
        &self,
        member: &MemberContext<'_>,
        revision: &Arc<Revision>,
        values: ValuesVersion,
        allocation: Option<&MemberAllocation>,
    ) -> DesiredState {
        let deployment = self.context.input.deployment;
        let spec = &revision.spec;
        let scheduled_spec = self.schedule.selecting_spec();
        let (node_label, node_count) = match self.select_label_source(member, spec) {
            LabelSource::Scheduled(key) => {
                let is_frozen = self.schedule.is_frozen
                    || key
                        .as_ref()
                        .is_some_and(|key| self.keeps_labeled_nodes(member, spec, key));
                let allocation = allocation.filter(|_| !is_frozen);
                let node_count = match allocation {
                    Some(allocation) => allocation.node_counts.selected,
                    None => self.count_current_nodes(
                        member,
                        key.as_deref()
                            .filter(|_| !scheduled_spec.selection.has_uncounted_selector()),
                    ),
                };
                (
                    key.map(|key| {
                        self.build_scheduled_label(member, key, scheduled_spec, allocation)
                    }),
                    node_count,
                )
            }
            LabelSource::Revision(Some(label)) => {
                let node_count = self.context.list_selected_nodes(member, &label).count();
                (Some(label), node_count as u32)
            }
            LabelSource::Revision(None) => (None, self.context.list_nodes(member).count() as u32),
        };
        let (metadata, member_values) = self.context.resolve_values(member, spec, values);
        DesiredState {
            owner: deployment.owner.clone(),
            revision: revision.clone(),
            member: metadata,
            member_values,
            cluster_identity: member.cache.identity().cloned().unwrap_or_default(),
            node_label,
            node_count,
            replica_shares: self.compute_replica_shares(
                member,
                spec,
                allocation.filter(|_| !self.schedule.is_frozen),
            ),
            grant: self.context.get_permissions(member),
            adopt: deployment.adopt,
            is_selector_only: false,
        }
    }

    /// Counts the nodes of `member` that have the label `key`. Without any, the previous status
    /// decides.
    fn count_current_nodes(&self, member: &MemberContext<'_>, key: Option<&str>) -> u32 {
        match key.map_or(0, |key| {
            self.context.list_labeled_nodes(member, key).count()
        }) {
            0 => member.previous.map_or(0, |entry| entry.node_count()),
            labeled_count => labeled_count as u32,
        }
    }

    /// Decides which selection labels the nodes of `member` while it runs `spec`.
    fn select_label_source(
        &self,
        member: &MemberContext<'_>,
        spec: &Arc<CompiledSpec>,
    ) -> LabelSource {
        let owner = self.context.owner();
        let scheduled_spec = self.schedule.selecting_spec();
        let revision_key = compute_node_label_key(owner, spec);
        if Arc::ptr_eq(spec, scheduled_spec)
            || (spec.has_exclusive_label() && revision_key.is_some())
        {
            return LabelSource::Scheduled(revision_key);
        }
        let scheduled_key =
            compute_selection_key(owner, scheduled_spec).filter(|_| spec.has_pods());
        if revision_key == scheduled_key
            || member.owned.newest_labels.is_none()
            || uses_label_key(member, scheduled_key.as_ref())
        {
            return LabelSource::Scheduled(scheduled_key);
        }
        // The member keeps its revision's selectors, but an exclusion does not wait for the
        // rollout.
        let build_label = |key, selection: &Arc<NodeSelection>, digest: &SmolStr| NodeLabel {
            key,
            selection: selection.clone(),
            selection_digest: digest.clone(),
            counted_nodes: FlatSet::default(),
            retains_last_nodes: true,
        };
        if let Some(narrowed) = self.schedule.get_narrowed_selection(spec) {
            let key = compute_shared_label_key(owner, &narrowed.digest);
            let is_newly_excluded = |node: &IndexedNode| {
                let is_labeled = revision_key
                    .as_ref()
                    .is_some_and(|key| node.selection_labels().get(key).is_some());
                (is_labeled || spec.selection.matches(node)) && narrowed.selection.evicts(node)
            };
            if uses_label_key(member, Some(&key))
                || self.context.list_nodes(member).any(is_newly_excluded)
            {
                return LabelSource::Revision(Some(build_label(
                    key,
                    &narrowed.selection,
                    &narrowed.digest,
                )));
            }
        }
        LabelSource::Revision(
            revision_key.map(|key| build_label(key, &spec.selection, &spec.selection_digest)),
        )
    }

    /// Returns whether `member` runs `spec` on a counted node that only the target's selectors
    /// reject. The member then keeps its nodes until the rollout admits the target there.
    fn keeps_labeled_nodes(
        &self,
        member: &MemberContext<'_>,
        spec: &CompiledSpec,
        key: &str,
    ) -> bool {
        let scheduled_spec = self.schedule.selecting_spec();
        let target = &scheduled_spec.selection;
        spec.selection_digest != scheduled_spec.selection_digest
            && target.has_counted_selector()
            && self.context.list_labeled_nodes(member, key).any(|node| {
                spec.selection.matches(node) && !target.matches(node) && !target.evicts(node)
            })
    }

    /// Builds the label `key` for the nodes of `member` that `spec` selects.
    fn build_scheduled_label(
        &self,
        member: &MemberContext<'_>,
        key: SmolStr,
        spec: &CompiledSpec,
        allocation: Option<&MemberAllocation>,
    ) -> NodeLabel {
        let counted_nodes = if !spec.selection.has_counted_selector() {
            FlatSet::default()
        } else if let Some(allocation) = allocation {
            allocation.counted_nodes.iter().cloned().collect()
        } else {
            self.context
                .list_labeled_nodes(member, &key)
                .map(|node| node.name().clone())
                .collect()
        };
        NodeLabel {
            key,
            selection: spec.selection.clone(),
            selection_digest: spec.selection_digest.clone(),
            counted_nodes,
            retains_last_nodes: true,
        }
    }

    /// Returns the member's share of each workload of `spec` under `replicas: Total`. A workload
    /// that the scheduler did not divide keeps its current share.
    fn compute_replica_shares(
        &self,
        member: &MemberContext<'_>,
        spec: &CompiledSpec,
        allocation: Option<&MemberAllocation>,
    ) -> BTreeMap<ObjectId, u32> {
        let mut shares = BTreeMap::new();
        if spec.content.replicas != ReplicaMode::Total {
            return shares;
        }
        let allocation =
            allocation.filter(|_| self.schedule.target.spec.content.replicas == ReplicaMode::Total);
        for id in spec
            .manifest_ids
            .iter()
            .filter(|id| id.kind.is_replicated())
        {
            let scheduled_share = allocation.and_then(|allocation| {
                allocation
                    .replicas
                    .get(&build_workload_ref(&member.key.namespace, id))
            });
            if let Some(share) = scheduled_share
                .copied()
                .or_else(|| member.get_replica_share(id))
            {
                shares.insert(id.clone(), share);
            }
        }
        shares
    }
}

/// Returns whether a workload or the current assignment of `member` uses the node label `key`.
fn uses_label_key(member: &MemberContext<'_>, key: Option<&SmolStr>) -> bool {
    let assigned_key = member
        .assigned_state()
        .and_then(|desired| desired.node_label.as_ref())
        .map(|label| &label.key);
    member
        .list_selector_keys()
        .chain(assigned_key)
        .any(|used_key| Some(used_key) == key)
}

/// Returns the member's assigned state if it equals `desired`, so that both share one allocation.
fn reuse_assigned_state(member: &MemberContext<'_>, desired: DesiredState) -> Arc<DesiredState> {
    match member.assigned_state() {
        Some(assigned) if **assigned == desired => assigned.clone(),
        _ => Arc::new(desired),
    }
}
