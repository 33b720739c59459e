//! Builds the scheduler's input: the request and the previous placement.

use std::{collections::BTreeMap, sync::Arc};

use landfall_api::{deployment::ReplicaMode, digest::compute_digest};
use landfall_scheduler::{
    EligibleMembers, FailoverPolicy, MemberName, PreviousPlacement, ReplicaDistribution,
    SchedulingRequest, WorkloadRequirements,
};

use super::{context::PlanContext, member_context::MemberContext};
use crate::{
    CompiledSpec, Problem, Revision,
    assignment::MemberStatus,
    cache::FleetCache,
    manifest::ObjectId,
    spec::{
        CompiledDeployment, MemberMetadata, authorize_manifests, compute_node_label_key,
        requirements::{has_persistent_volume_claim, is_safe_to_fail_over, parse_workload},
    },
    workload::build_workload_ref,
};

/// The scheduler's arguments, and the facts that were derived while building them.
pub(crate) struct SchedulingInput {
    /// The spec whose selection is scheduled: the target's, or during a rollback the last
    /// completed revision's.
    pub selecting_spec: Arc<CompiledSpec>,
    pub request: SchedulingRequest,
    pub previous: PreviousPlacement,
    /// The selected members in which the tenant may not place the deployment, with the reasons.
    pub rejected_members: BTreeMap<MemberName, Problem>,
    /// The digest of the selection's node preference, if it has one.
    pub preference: Option<String>,
    /// Whether a member has not yet reported whether it has the `existing` workloads.
    pub is_discovering: bool,
    /// Whether the spec has no manifests, and no member has any of the `existing` workloads.
    pub has_no_workloads: bool,
    /// Whether a workload has persistent volumes, and `failover.enabled` does not permit leaving
    /// their data behind.
    pub has_immovable_data: bool,
}

impl CompiledDeployment {
    /// Lists the members in `cache` whose manifests can differ from the spec's because of
    /// overrides.
    pub fn list_overridable_members(&self, cache: &FleetCache) -> Vec<Arc<MemberMetadata>> {
        if !self.spec.has_overrides() {
            return Vec::new();
        }
        cache
            .members()
            .values()
            .map(|member| member.values())
            .filter(|metadata| self.member_selectors.clusters.matches(&metadata.labels))
            .cloned()
            .collect()
    }
}

impl SchedulingInput {
    /// Builds the input for scheduling `target`, whose spec is `compiled`, on the nodes that
    /// `selecting_spec` selects.
    pub fn new(
        context: &PlanContext<'_>,
        compiled: &CompiledDeployment,
        target: &Revision,
        selecting_spec: &Arc<CompiledSpec>,
    ) -> Self {
        let spec = &compiled.spec;
        let selected_members = || context.members.iter().filter(|member| member.is_selected);
        let rejected_members = collect_rejected_members(context, compiled);
        let is_authorized =
            |member: &MemberContext<'_>| !rejected_members.contains_key(member.name);
        let is_discovering = !spec.existing.is_empty()
            && selected_members().any(|member| {
                member.cache.is_ready() && is_authorized(member) && !has_finished_discovery(member)
            });
        let eligible_members: Vec<_> = selected_members()
            .filter(|member| {
                is_eligible(
                    member,
                    selecting_spec,
                    is_authorized(member),
                    is_discovering,
                )
            })
            .map(|member| member.name.clone())
            .collect();
        let has_no_workloads = spec.has_only_existing_workloads() && eligible_members.is_empty();

        let (workloads_by_member, has_persistent_data) =
            collect_member_workloads(context, compiled);
        let failover = &context.input.deployment.failover;
        let is_failover_safe =
            !has_persistent_data && compiled.workloads.iter().all(is_safe_to_fail_over);
        let request = SchedulingRequest {
            owner: context.owner().key.clone().into(),
            selection: selecting_spec.selection.clone(),
            eligible_members: if eligible_members.len() == context.cache.members().len() {
                EligibleMembers::All
            } else {
                eligible_members.into_iter().collect()
            },
            workloads: compiled.workloads.clone(),
            workloads_by_member,
            replica_mode: match spec.content.replicas {
                ReplicaMode::PerCluster => ReplicaDistribution::PerCluster,
                ReplicaMode::PerNode => ReplicaDistribution::PerNode,
                ReplicaMode::Total => ReplicaDistribution::Total,
            },
            failover: FailoverPolicy {
                enabled: failover.enabled.unwrap_or(is_failover_safe),
                node_after: failover.node_after.to_duration(),
                cluster_after: failover.cluster_after.to_duration(),
            },
        };

        let preference = Some(selecting_spec.selection.to_preference_string())
            .filter(|text| !text.is_empty())
            .map(|text| compute_digest(&text).to_string());
        let has_preference_changed = preference.is_some()
            && context.previous.rollout.is_some()
            && context.previous.preference != preference.as_deref();
        let mut previous = build_previous_placement(context, target, selecting_spec);
        if has_preference_changed {
            previous.nodes.clear();
        }
        Self {
            selecting_spec: selecting_spec.clone(),
            request,
            previous,
            rejected_members,
            preference,
            is_discovering,
            has_no_workloads,
            has_immovable_data: has_persistent_data && failover.enabled != Some(true),
        }
    }
}

/// Returns whether `member` has reported which of the `existing` workloads it has.
fn has_finished_discovery(member: &MemberContext<'_>) -> bool {
    let is_conclusive = |status: &MemberStatus| {
        status.applied || status.problem.is_some() || status.desired.is_some()
    };
    member.last_status().is_some_and(is_conclusive)
}

/// Returns whether the scheduler may use `member`, which `spec.clusters` selects.
fn is_eligible(
    member: &MemberContext<'_>,
    spec: &CompiledSpec,
    is_authorized: bool,
    is_discovering: bool,
) -> bool {
    // The scheduler's choice is sticky, so it must not be made among only the members that finished
    // discovery first.
    let accepts_new_placement =
        !spec.is_selective() || (is_authorized && !member.cache.is_held() && !is_discovering);
    let had_counted_nodes = member
        .previous_placement()
        .is_some_and(|entry| !entry.counted_nodes().is_empty());
    let was_placed = member.is_deployed() || (had_counted_nodes && is_authorized);
    let may_still_have_workloads = member.is_deployed()
        && (!has_finished_discovery(member) || member.owned.newest_labels.is_some());
    let may_have_workloads = !spec.has_only_existing_workloads()
        || !is_authorized
        || member
            .last_status()
            .is_some_and(|status| !status.existing_workloads.is_empty())
        || may_still_have_workloads;
    may_have_workloads && (accepts_new_placement || was_placed)
}

/// Returns the workloads of each member where overrides or `existing` workloads make them differ
/// from the spec's, and whether any workload in any member has persistent data.
fn collect_member_workloads(
    context: &PlanContext<'_>,
    compiled: &CompiledDeployment,
) -> (BTreeMap<MemberName, Vec<WorkloadRequirements>>, bool) {
    let namespace = &context.owner().key.namespace;
    let variants = compiled.compute_variants(compiled.list_overridable_members(context.cache));
    let mut workloads_by_member = variants.workloads_by_member.clone();
    let mut has_persistent_data = variants.has_persistent_data;
    for member in context.members.iter().filter(|member| member.is_selected) {
        let Some(status) = member.last_status() else {
            continue;
        };
        for (id, existing) in &status.existing_workloads {
            has_persistent_data |= id.kind.is_builtin_named("StatefulSet")
                || has_persistent_volume_claim(&existing.pod_spec);
            workloads_by_member
                .entry(member.name.clone())
                .or_insert_with(|| compiled.workloads.clone())
                .extend(
                    parse_workload(
                        namespace,
                        id,
                        &existing.pod_spec,
                        existing.original_replicas,
                    )
                    .ok(),
                );
        }
    }
    (workloads_by_member, has_persistent_data)
}

/// Returns the selected members in which the tenant may not place `compiled`, with the reasons.
fn collect_rejected_members(
    context: &PlanContext<'_>,
    compiled: &CompiledDeployment,
) -> BTreeMap<MemberName, Problem> {
    let spec = &compiled.spec;
    // With overrides, the rules of Roles are checked when they are rendered for each member.
    let requires_extra_kinds = !spec.has_overrides()
        && spec
            .manifest_ids
            .iter()
            .any(|id| id.kind.as_builtin().is_none());
    let manifests = if requires_extra_kinds {
        spec.content.parse_manifests()
    } else {
        Vec::new()
    };
    let authorize = |member: &MemberContext<'_>| {
        let permissions = context.get_permissions(member);
        member.cache.check_tenancy(&spec.namespace, &permissions)?;
        compiled.check_required_permissions(member.cache.values(), &permissions)?;
        authorize_manifests(&spec.manifest_ids, &manifests, &permissions)
    };
    context
        .members
        .iter()
        .filter(|member| member.is_selected)
        .filter_map(|member| Some((member.name.clone(), authorize(member).err()?)))
        .collect()
}

/// Reconstructs the scheduler's previous result from the previous status and the node labels.
fn build_previous_placement(
    context: &PlanContext<'_>,
    target: &Revision,
    spec: &CompiledSpec,
) -> PreviousPlacement {
    let owner = context.owner();

    let mut previous = PreviousPlacement {
        // A blocked edit has not taken effect, so the scheduler must keep treating it as new.
        spec_changed: context.is_spec_edit() || context.previous.has_blocked_removals(),
        ..PreviousPlacement::default()
    };
    // Node labels are written before the status, so after a crash they can be more recent. They
    // also record the nodes of a member that was leaving before it was blocked.
    let recovery_label_key = spec
        .selection
        .has_counted_selector()
        .then_some(spec)
        .filter(|_| context.input.is_status_from_hub || context.previous.has_blocked_removals())
        .and_then(|spec| compute_node_label_key(owner, spec));
    let mut recovered_nodes = Vec::new();
    for member in &context.members {
        // An unsynced member's pending removal stands, so its nodes must not displace others.
        let has_pending_removal = context
            .previous
            .removals
            .is_some_and(|removals| removals.is_pending(member.name));
        if has_pending_removal && !member.cache.has_synced() {
            continue;
        }
        let entry = member.previous_placement();
        let recorded_nodes = entry.map_or(&[][..], |entry| entry.counted_nodes());
        previous.nodes.extend(
            recorded_nodes
                .iter()
                .map(|node| (member.name.clone(), node.as_str().into())),
        );
        let has_objects = member.owned.newest_labels.is_some();
        let is_blocked = context
            .previous
            .removals
            .is_some_and(|removals| removals.blocked.contains(&**member.name));
        if has_objects
            && (context.input.is_status_from_hub || is_blocked)
            && let Some(label_key) = &recovery_label_key
        {
            for node in context.list_labeled_nodes(member, label_key) {
                if !recorded_nodes
                    .iter()
                    .any(|recorded| **recorded == **node.name())
                {
                    recovered_nodes.push((member.name.clone(), node.name().clone()));
                }
            }
        }
        // The spec may have been edited while the member was unreachable or ahead of the hub.
        let has_missed_edit = member.cache.is_ready()
            && !spec.is_selective()
            && (member.is_outdated_by_edit(owner.generation, target)
                || (member.was_hub_behind() && !member.is_ahead_of_hub()));
        let was_placed = entry.is_some() || (member.previous.is_none() && has_objects);
        // A member that was scheduled while it was unsynced may have no node that matches.
        let is_empty = !spec.is_selective() && member.cache.has_synced() && !has_objects;
        if was_placed && !is_empty && !has_missed_edit && !member.is_selector_only(spec) {
            let get_share = |id: &ObjectId| match spec.content.replicas {
                ReplicaMode::Total => Some((
                    build_workload_ref(&owner.key.namespace, id),
                    member.get_replica_share(id)?,
                )),
                ReplicaMode::PerCluster | ReplicaMode::PerNode => None,
            };
            previous.members.insert(
                member.name.clone(),
                spec.manifest_ids.iter().filter_map(get_share).collect(),
            );
        }
    }
    recovered_nodes.sort();
    previous.inferred_node_count = recovered_nodes.len();
    previous.nodes.extend(recovered_nodes);
    previous
}
