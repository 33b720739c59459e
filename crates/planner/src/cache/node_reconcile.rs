//! Cache mutations for reconciling a node's selection labels, and for garbage collection.

use std::collections::HashSet;

use landfall_scheduler::{MemberName, NodeName};

use super::{FleetCache, ReconcileRequests, node_labels::NodeLabelPatch};
use crate::Problem;

/// The result of sending the patch from [`FleetCache::begin_node_patch`].
#[derive(Debug)]
pub enum NodePatchResult {
    /// The patch was applied, or was empty.
    Applied,
    /// The connection failed or the node does not exist. Status does not report this.
    Interrupted,
    /// The member responded with an error, or the patch timed out. Status reports this problem.
    Failed(Problem),
}

impl FleetCache {
    /// Computes the label patch for `node`, and assumes that it is applied.
    ///
    /// Returns `None` on a standby and for a member that is not ready. Otherwise the caller must
    /// call [`Self::finish_node_patch`], even if the patch is empty.
    pub fn begin_node_patch(
        &mut self,
        name: &MemberName,
        node: &NodeName,
    ) -> Option<NodeLabelPatch> {
        let member = self
            .members
            .get_mut(name)
            .filter(|member| self.is_leader && member.is_ready())?;
        let nodes = self.index.member(name)?;
        let node = nodes.node(node);
        Some(
            node.map(|node| member.node_labels.begin_patch(node, nodes, &self.fleet_id))
                .unwrap_or_default(),
        )
    }

    /// Records the `result` of the patch for `node`. Returns the assignments that waited for it.
    pub fn finish_node_patch(
        &mut self,
        name: &MemberName,
        node: &NodeName,
        result: NodePatchResult,
    ) -> ReconcileRequests {
        let Some(member) = self.members.get_mut(name) else {
            return ReconcileRequests::default();
        };
        if !matches!(result, NodePatchResult::Applied) {
            member.node_labels.forget_patch(node);
        }
        let failure = match result {
            NodePatchResult::Failed(problem) => Some(problem),
            NodePatchResult::Applied | NodePatchResult::Interrupted => None,
        };
        let Some(nodes) = self.index.member(name) else {
            return ReconcileRequests::default();
        };
        ReconcileRequests::from_assignments(member.node_labels.finish_patch(
            node,
            nodes,
            failure,
            &self.fleet_id,
        ))
    }

    /// Discards a member's assumed node patches. Call it after each list of its nodes.
    pub fn clear_assumed_node_patches(&mut self, name: &MemberName) -> ReconcileRequests {
        let nodes = self
            .members
            .get_mut(name)
            .map(|member| member.node_labels.clear_assumed());
        ReconcileRequests::from_nodes(nodes.unwrap_or_default())
    }

    /// Drops the empty namespace caches of a ready member. On the leader, also marks for removal
    /// the node labels that no assignment, pod or pod template uses.
    ///
    /// Call it only after the SelectiveDeployments enqueued earlier have been reconciled, since
    /// until then a label may only appear unused.
    pub fn collect_garbage(&mut self, name: &MemberName) -> ReconcileRequests {
        let Some(member) = self
            .members
            .get_mut(name)
            .filter(|member| member.is_ready())
        else {
            return ReconcileRequests::default();
        };
        member
            .namespaces
            .retain(|_, namespace| !namespace.is_empty());
        let Some(nodes) = self.index.member(name).filter(|_| self.is_leader) else {
            return ReconcileRequests::default();
        };
        let template_keys: HashSet<_> = member
            .namespaces
            .values()
            .flat_map(|namespace| namespace.iter())
            .filter_map(|(_, observed)| observed.workload.as_ref())
            .flat_map(|workload| &workload.select_keys)
            .map(|key| key.as_str())
            .collect();
        ReconcileRequests::from_nodes(member.node_labels.collect_unused_keys(
            nodes,
            &self.fleet_id,
            |key| template_keys.contains(key),
        ))
    }
}
