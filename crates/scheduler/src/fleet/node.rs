//! A cached node with its resolved location and resource usage.

use std::sync::Arc;

use jiff::Timestamp;
use landfall_geo::Location;

use crate::{LabelSet, NodeAttributes, NodeName, NodeRecord, Resources, records::ResourceUsage};

/// A node in the fleet index, like kube-scheduler's `NodeInfo`.
#[derive(Debug)]
pub struct IndexedNode {
    pub(crate) record: NodeRecord,
    pub(super) location: Arc<Location>,
    pub(crate) usage: NodeUsage,
    /// The start of the current period in which the node has been observed not ready or cordoned.
    pub(crate) unavailable_since: Option<Timestamp>,
    /// When a change of the node's labels or taints was last observed.
    pub(crate) modified_at: Timestamp,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct NodeUsage {
    pub bound: ResourceUsage,
    pub reserved: ResourceUsage,
}

impl IndexedNode {
    /// Returns `metadata.name`.
    pub fn name(&self) -> &NodeName {
        &self.record.name
    }

    /// Returns the node as last observed.
    pub fn record(&self) -> &NodeRecord {
        &self.record
    }

    /// Returns the node's declared location, completed from its member's location.
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Returns the node's labels, except selection labels.
    pub fn labels(&self) -> &LabelSet {
        &self.record.labels
    }

    /// Returns the labels that Landfall manages on the node. Selectors do not match them, and
    /// updating them produces no [`FleetChange`](crate::FleetChange).
    pub fn selection_labels(&self) -> &LabelSet {
        &self.record.selection_labels
    }

    /// Returns allocatable resources minus bound pods' requests and reservations. A quantity is
    /// negative on an overcommitted node.
    pub fn available_resources(&self) -> Resources {
        let mut available = self.record.allocatable.clone();
        available.add_scaled(&self.usage.bound.resources, -1);
        available.add_scaled(&self.usage.reserved.resources, -1);
        available
    }

    /// Returns the CPU and memory of [`Self::available_resources`], by which nodes are ranked.
    pub(crate) fn free_cpu_and_memory(&self) -> (i64, i64) {
        let free = |get_quantity: fn(&Resources) -> i64| {
            let used = get_quantity(&self.usage.bound.resources)
                .saturating_add(get_quantity(&self.usage.reserved.resources));
            get_quantity(&self.record.allocatable).saturating_sub(used)
        };
        (
            free(|resources| resources.cpu_millis),
            free(|resources| resources.memory_bytes),
        )
    }

    pub(super) fn to_attributes(&self) -> NodeAttributes {
        NodeAttributes {
            location: self.location.clone(),
            labels: self.record.labels.clone(),
        }
    }
}
