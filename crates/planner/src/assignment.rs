//! The interface between planning and a member's reconciler: the assignment for one
//! SelectiveDeployment, and the status that the member reports.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use landfall_rbac::TenantPermissions;
use landfall_scheduler::{IndexedMember, IndexedNode, NodeName, NodeSelection};
use serde_json::Value;
use smol_str::SmolStr;

use crate::{
    Problem, Revision,
    flat::FlatSet,
    manifest::ObjectId,
    member_values::RecordedValues,
    spec::{MemberMetadata, Owner},
};

/// What one member must do for one SelectiveDeployment.
#[derive(Clone, Debug, PartialEq)]
pub enum Assignment {
    /// Converge to `desired`. `scale_down` limits the removal of deselected pods.
    Run {
        desired: Arc<DesiredState>,
        scale_down: ScaleDownGate,
    },
    /// Change nothing. Report on the owned objects, and on whether `watched_workloads` exist.
    Keep { watched_workloads: Vec<ObjectId> },
    /// Remove the objects that have the deployment's name and one of `uids` as their owner.
    /// Orphaned objects are removed only if `include_orphans` is set.
    Remove {
        uids: BTreeSet<SmolStr>,
        include_orphans: bool,
        /// Whether workloads are deleted despite the keep policy, because their pods must not go
        /// on running in this member.
        stops_kept_workloads: bool,
    },
    /// Label the owned objects as orphaned, and leave them running.
    Orphan,
}

/// The state that a member must converge to.
#[derive(Clone, Debug, PartialEq)]
pub struct DesiredState {
    pub owner: Arc<Owner>,
    pub revision: Arc<Revision>,
    /// The metadata to render with. Until the rollout admits a change, it has the recorded values.
    pub member: Arc<MemberMetadata>,
    /// The values of `member` that the revision reads, if it reads any.
    pub member_values: Option<Arc<RecordedValues>>,
    /// The identity of the cluster behind the member, which is part of each Job's digest.
    pub cluster_identity: SmolStr,
    /// `None` if the workloads may run on any node.
    pub node_label: Option<NodeLabel>,
    /// The number of selected nodes.
    pub node_count: u32,
    /// The member's share of each workload under `replicas: Total`.
    pub replica_shares: BTreeMap<ObjectId, u32>,
    /// The tenant's permissions in the member.
    pub grant: TenantPermissions,
    /// Whether objects that Landfall did not create may be taken over.
    pub adopt: bool,
    /// Whether the member is not scheduled. It then gets no manifests, but its `existing`
    /// workloads still get a `nodeSelector`.
    pub is_selector_only: bool,
}

impl DesiredState {
    /// Returns whether `other` has the same revision and the same member values.
    pub fn has_same_content(&self, other: &Self) -> bool {
        self.revision == other.revision && self.member_values == other.member_values
    }
}

/// Controls the removal of pods from nodes that a counted selector has deselected. It depends on
/// the progress of other members.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScaleDownGate {
    /// Whether the replacement pods are ready, so that deselected pods may be removed.
    pub allows_pod_removal: bool,
    /// The deselected nodes that keep the label for now, because removing it would terminate a
    /// DaemonSet's pod immediately.
    pub retained_nodes: BTreeSet<NodeName>,
}

/// The node label that a member's workloads select, and the nodes that must have it.
#[derive(Clone, Debug)]
pub struct NodeLabel {
    pub key: SmolStr,
    pub selection: Arc<NodeSelection>,
    /// The digest of `selection`.
    pub selection_digest: SmolStr,
    /// The nodes that the scheduler selected for the counted selectors.
    pub counted_nodes: FlatSet<NodeName>,
    /// Whether labeled nodes keep the label while no node of the member matches. Taking it from
    /// all of them would stop the workload there, which is for the removal limit to decide.
    pub retains_last_nodes: bool,
}

impl NodeLabel {
    /// Returns whether `node` of `member` must have the label.
    pub fn selects_node(&self, node: &IndexedNode, member: &IndexedMember) -> bool {
        let selection = &self.selection;
        let is_counted = self.counted_nodes.contains(node.name());
        if selection.matches_uncounted(node) || (is_counted && selection.matches(node)) {
            return true;
        }
        if node.selection_labels().get(&self.key).is_none() || selection.evicts(node) {
            return false;
        }
        // The node has the label, but no longer matches. Only the planner deselects a counted node.
        let stays_selected = |other: &IndexedNode| {
            selection.matches(other)
                || (selection.is_undecidable(other)
                    && other.selection_labels().get(&self.key).is_some())
        };
        let is_last_resort = || self.retains_last_nodes && !member.nodes().any(stays_selected);
        is_counted
            || (selection.has_uncounted_selector()
                && (selection.is_undecidable(node) || is_last_resort()))
    }
}

impl PartialEq for NodeLabel {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
            && self.selection_digest == other.selection_digest
            && self.counted_nodes == other.counted_nodes
            && self.retains_last_nodes == other.retains_last_nodes
    }
}

/// A member's report on an assignment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemberStatus {
    /// The desired state that the report is for, if the assignment was `Run`.
    pub desired: Option<Arc<DesiredState>>,
    /// The most severe problem.
    pub problem: Option<Problem>,
    /// Why pods are not running, if the member's objects say.
    pub blocking_message: Option<String>,
    /// Why a shared dependency still has an earlier version, if one does.
    pub shared_dependency_message: Option<String>,
    /// An entry of `spec.dependencies` that is neither on the hub nor copied to the member.
    pub missing_dependency: Option<Box<ObjectId>>,
    pub ready_pods: u32,
    pub desired_pods: u32,
    /// Whether every object matches the assignment.
    pub applied: bool,
    /// Whether every workload has a ready pod or needs none.
    pub available: bool,
    /// Whether `applied` holds, and every workload has rolled out inside the selection.
    pub updated: bool,
    /// Whether a pod runs on a node that a counted selector has deselected.
    pub has_deselected_pods: bool,
    /// Whether all desired DaemonSet pods are ready on selected nodes.
    pub daemon_pods_replaced: bool,
    /// Whether all desired pods are ready on selected nodes.
    pub pods_replaced: bool,
    /// The `existing` workloads that the member has.
    pub existing_workloads: BTreeMap<ObjectId, ExistingWorkload>,
}

/// The scheduling inputs of an `existing` workload in a member.
#[derive(Clone, Debug, PartialEq)]
pub struct ExistingWorkload {
    pub pod_spec: Arc<Value>,
    /// The workload's replicas before `replicas: PerNode` multiplied them.
    pub original_replicas: Option<u32>,
}

impl Assignment {
    /// The desired state, if the assignment is `Run`.
    pub fn desired_state(&self) -> Option<&Arc<DesiredState>> {
        match self {
            Self::Run { desired, .. } => Some(desired),
            _ => None,
        }
    }

    /// Builds a `Keep` assignment that watches no workloads.
    pub fn keep() -> Self {
        Self::Keep {
            watched_workloads: Vec::new(),
        }
    }
}
