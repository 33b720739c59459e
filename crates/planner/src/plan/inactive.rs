//! Plans a SelectiveDeployment that is rejected, unmanaged or removed. Nothing is scheduled.

use std::sync::Arc;

use landfall_api::deployment::ManagementState;

use super::{
    output::{MemberDecision, RevisionRequests},
    removal::build_remove_assignment,
};
use crate::{
    assignment::{Assignment, DesiredState, NodeLabel, ScaleDownGate},
    flat::FlatSet,
    manifest::ObjectId,
    member_values::ValuesVersion,
    placement::{MemberContext, PlanContext},
    spec::compute_node_label_key,
};

/// Returns the decision for each member in `context`, with the member's index.
pub(super) fn plan_inactive(
    context: &PlanContext<'_>,
    revision_requests: &mut RevisionRequests,
) -> Vec<(usize, MemberDecision)> {
    context
        .members
        .iter()
        .map(|member| decide_member(context, member, revision_requests))
        .enumerate()
        .collect()
}

fn decide_member(
    context: &PlanContext<'_>,
    member: &MemberContext<'_>,
    revision_requests: &mut RevisionRequests,
) -> MemberDecision {
    let management_state = context.input.deployment.management_state;
    let keep_if_placed =
        || (member.is_deployed() || member.previous_placement().is_some()).then(Assignment::keep);
    let assignment = match management_state {
        _ if member.is_ahead_of_hub() => keep_if_placed(),
        ManagementState::Unmanaged => keep_if_placed(),
        ManagementState::Removed => build_remove_assignment(member, &context.owner().uid),
        ManagementState::Managed => {
            build_last_valid_assignment(context, member, revision_requests).or_else(keep_if_placed)
        }
    };
    match assignment {
        Some(assignment) if management_state != ManagementState::Removed => {
            MemberDecision::Inactive(assignment)
        }
        assignment => MemberDecision::Unscheduled(assignment),
    }
}

/// Assigns the revision that `member` runs, on its previous nodes and with the tenant's current
/// permissions. So drift is repaired and the selection is enforced while the spec is rejected.
fn build_last_valid_assignment(
    context: &PlanContext<'_>,
    member: &MemberContext<'_>,
    revision_requests: &mut RevisionRequests,
) -> Option<Assignment> {
    let owner = &context.input.deployment.owner;
    let entry = member.previous_placement()?;
    let revision = revision_requests.request_revision(context, member.current_digest?)?;
    let spec = &revision.spec;
    let revision_key = compute_node_label_key(owner, spec);
    // A later spec narrowed the member's selection, which its revision would widen again.
    if member
        .list_selector_keys()
        .any(|key| Some(key) != revision_key.as_ref())
    {
        return None;
    }
    let restore_node_label = || {
        let key = revision_key?;
        let mut counted_nodes: FlatSet<_> = entry
            .counted_nodes()
            .iter()
            .map(|node| node.as_str().into())
            .collect();
        // The entry of a member that was leaving lists no nodes.
        if counted_nodes.is_empty() && spec.selection.has_counted_selector() {
            counted_nodes.extend(
                context
                    .list_labeled_nodes(member, &key)
                    .map(|node| node.name().clone()),
            );
        }
        Some(NodeLabel {
            key,
            selection: spec.selection.clone(),
            selection_digest: spec.selection_digest.clone(),
            retains_last_nodes: !member.is_selector_only(spec),
            counted_nodes,
        })
    };
    let restore_share = |id: &ObjectId| Some((id.clone(), entry.get_replica_share(id)?));
    let assigned = member.assigned_state();
    let (metadata, member_values) = context.resolve_values(member, spec, ValuesVersion::Recorded);
    let desired = DesiredState {
        owner: assigned.map_or(owner, |assigned| &assigned.owner).clone(),
        revision: revision.clone(),
        member: metadata,
        member_values,
        cluster_identity: member.cache.identity().cloned().unwrap_or_default(),
        node_label: assigned
            .map_or_else(restore_node_label, |assigned| assigned.node_label.clone()),
        node_count: entry.node_count(),
        replica_shares: spec.manifest_ids.iter().filter_map(restore_share).collect(),
        grant: context.get_permissions(member),
        adopt: assigned.is_some_and(|assigned| assigned.adopt),
        is_selector_only: assigned.map_or_else(
            || member.is_selector_only(spec),
            |assigned| assigned.is_selector_only,
        ),
    };
    Some(Assignment::Run {
        desired: Arc::new(desired),
        scale_down: ScaleDownGate::default(),
    })
}
