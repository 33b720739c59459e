//! The output of [`schedule_request`](crate::schedule_request), and the part of that output which
//! is input to the next call.

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;

use crate::{MemberName, NodeName, WorkloadRef, records::ResourceUsage};

/// An owner's current placement, from [`ScheduleResult::to_previous_placement`] or rebuilt from
/// status and node labels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PreviousPlacement {
    /// The nodes selected by counted selectors. If there are more than `count`, earlier entries
    /// are kept, or the highest-ranked entries if `spec_changed` is set.
    pub nodes: Vec<(MemberName, NodeName)>,
    /// How many of the last entries of `nodes` were inferred from node labels, and may be stale.
    pub inferred_node_count: usize,
    /// Each member that has a placement, with its replica counts under `PerNode` and `Total`.
    pub members: BTreeMap<MemberName, BTreeMap<WorkloadRef, u32>>,
    /// Whether the spec was edited since this placement. A member that has lost its last matching
    /// node is deselected only if this is set.
    pub spec_changed: bool,
}

/// The members, nodes and replica counts selected for one request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ScheduleResult {
    /// The allocation of each selected member.
    pub members: BTreeMap<MemberName, MemberAllocation>,
    /// Set if the request is not fully satisfied.
    pub fit_error: Option<FitError>,
    /// The nodes and replicas of the previous placement that this result replaces.
    pub relocations: Vec<Relocation>,
    /// The nodes and replicas that are due for replacement, but are kept because no replacement
    /// fits.
    pub blocked_relocations: Vec<Relocation>,
    /// Whether the open failover circuit breaker prevented a failover timer from being evaluated
    /// for a lost node or an unreachable member.
    pub failover_suspended: bool,
    /// Set by the caller if it has not acted on all of the result, so that any node may change it.
    pub is_provisional: bool,
    /// When the next failover timer expires. The result may change at that time without any fleet
    /// change.
    pub requeue_at: Option<Timestamp>,
    /// The nodes selected by counted selectors: retained nodes first, then new nodes in rank
    /// order.
    pub(crate) counted_nodes: Vec<(MemberName, NodeName)>,
    /// The resources to reserve in each member.
    pub(crate) reservations: BTreeMap<MemberName, Vec<Reservation>>,
}

impl ScheduleResult {
    /// Deselects each member for which `predicate` is false, and drops its reservations.
    pub fn retain_members(
        &mut self,
        mut predicate: impl FnMut(&MemberName, &MemberAllocation) -> bool,
    ) {
        self.members
            .retain(|name, allocation| predicate(name, allocation));
        self.counted_nodes
            .retain(|(name, _)| self.members.contains_key(name));
        self.reservations
            .retain(|name, _| self.members.contains_key(name));
    }

    /// Returns the `previous` argument for the owner's next scheduling pass.
    pub fn to_previous_placement(&self) -> PreviousPlacement {
        let members = self
            .members
            .iter()
            .map(|(name, allocation)| (name.clone(), allocation.replicas.clone()));
        PreviousPlacement {
            nodes: self.counted_nodes.clone(),
            members: members.collect(),
            ..PreviousPlacement::default()
        }
    }

    /// Whether a new node or freed resources could improve this result.
    pub fn needs_capacity(&self) -> bool {
        self.fit_error.is_some() || !self.blocked_relocations.is_empty() || self.is_provisional
    }
}

/// Node resources reserved for pods that are scheduled to a member but not yet bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Reservation {
    pub node: NodeName,
    pub workload: WorkloadRef,
    pub pod_count: u32,
    pub usage_per_pod: ResourceUsage,
}

/// The nodes and replica counts allocated to one member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberAllocation {
    /// The nodes selected by counted selectors, sorted by name. Nodes that satisfy
    /// [`matches_uncounted`](crate::NodeSelection::matches_uncounted) are also selected.
    pub counted_nodes: Vec<NodeName>,
    /// Counts of all selected nodes. If the member is not
    /// [listed](crate::IndexedMember::is_listed), only `counted_nodes` are included.
    pub node_counts: NodeCounts,
    /// The desired pod count of each workload. If the member is not listed, a count that depends
    /// on its nodes is copied from the previous placement, and is absent if there is no
    /// previous count.
    pub replicas: BTreeMap<WorkloadRef, u32>,
}

/// Counts of a member's selected nodes. An unschedulable node is counted in `selected` and in the
/// first other field that applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeCounts {
    pub selected: u32,
    /// Includes counted nodes that have been deleted.
    pub not_ready: u32,
    pub cordoned: u32,
    /// Nodes with a taint that a workload does not tolerate.
    pub untolerated: u32,
}

/// Describes why a request is not fully satisfied, like kube-scheduler's `FitError`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FitError {
    pub reason: FitErrorReason,
    /// A summary of the filter failures, such as `3 of 4 nodes; of 120 others, 110 are outside FR,
    /// DE, 8 lack cpu, 2 are tainted gpu`.
    pub message: String,
    /// The suggested user action, such as `lower the requests, or add or free capacity`.
    pub remedy: &'static str,
}

/// The machine-readable reason of a [`FitError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FitErrorReason {
    /// No node was selected.
    NoMatchingNodes,
    /// Some nodes were selected, but too few for `count` or for the replicas.
    TooFewNodes,
}

impl FitErrorReason {
    /// Returns the reason as it appears in status conditions.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoMatchingNodes => "NoMatchingNodes",
            Self::TooFewNodes => "TooFewNodes",
        }
    }
}

/// A counted node, or part of a member's replicas under `Total`, that is due for replacement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relocation {
    pub member: MemberName,
    /// `None` if the relocation concerns replicas under `Total`.
    pub node: Option<NodeName>,
    pub cause: RelocationCause,
}

/// The cause of a [`Relocation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelocationCause {
    /// The member is being drained.
    MemberDraining,
    /// The member has been unreachable for `cluster_after`.
    MemberUnreachable,
    /// The node is not ready or was deleted.
    NodeLost,
    /// The node is cordoned.
    NodeCordoned,
    /// A taint, or the pods' `nodeSelector` or required node affinity, excludes the node.
    FilterFailed,
    /// The pods no longer fit on the selected nodes.
    InsufficientResources,
}

impl fmt::Display for Relocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.node {
            Some(node) => write!(f, "node {node} in {}: ", self.member),
            None => write!(f, "replicas in {}: ", self.member),
        }?;
        f.write_str(match self.cause {
            RelocationCause::MemberDraining => "the member is draining",
            RelocationCause::MemberUnreachable => "the member is unreachable",
            RelocationCause::NodeLost => "node lost",
            RelocationCause::NodeCordoned => "node cordoned",
            RelocationCause::FilterFailed => {
                "a taint, or the pods' nodeSelector or node affinity, excludes the node"
            }
            RelocationCause::InsufficientResources => "the pods no longer fit",
        })
    }
}
