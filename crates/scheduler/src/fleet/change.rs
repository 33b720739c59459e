//! The change events that [`FleetIndex`](super::FleetIndex) mutations return.

use std::sync::Arc;

use landfall_geo::Location;

use crate::{LabelSet, MemberName, NodeName, WorkloadRef};

/// A change to the fleet that may affect a scheduling result or a status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FleetChange {
    /// A member was added or removed, or its labels, location or drain state changed.
    Member(MemberName),
    /// A member's health changed.
    MemberHealth(MemberName),
    /// The failover circuit breaker opened or closed.
    CircuitBreaker,
    /// A node was added or removed, or its labels, location, taints, allocatable resources,
    /// readiness or cordon state changed. `before` is `None` for an added node, and `after` is
    /// `None` for a removed node.
    Node {
        member: MemberName,
        node: NodeName,
        before: Option<NodeAttributes>,
        after: Option<NodeAttributes>,
    },
    /// A node's available resources increased.
    ResourcesFreed {
        member: MemberName,
        node: NodeAttributes,
    },
    /// A pod of `workload` was added, updated or removed.
    Pod {
        member: MemberName,
        workload: WorkloadRef,
    },
}

/// The attributes of a node that selectors match.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeAttributes {
    pub location: Arc<Location>,
    pub labels: LabelSet,
}
