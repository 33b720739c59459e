//! The spatial index: a member's nodes, grouped by region and sorted by available resources.
//!
//! A selector is evaluated once for a whole bucket, and the highest-ranked node of a bucket is its
//! first entry. An R-tree or k-d tree would index only coordinates. Selectors also match region
//! names and labels, some nodes have no coordinates, and the rank order changes whenever a pod is
//! bound, so the index is implemented here.

use std::cmp::Reverse;

use landfall_geo::{BoundingBox, ChordDistance, Region, UnitVector};

use super::{IndexedNode, label_summary::LabelSummary};

/// The nodes of one member that have the same region, and that either all have coordinates or all
/// lack them.
#[derive(Debug)]
pub(crate) struct RegionBucket {
    pub region: Region,
    /// Contains the coordinates of every node. It does not shrink when a node is removed.
    pub bounding_box: Option<BoundingBox>,
    /// Sorted by free CPU descending, then free memory descending, then node name.
    pub entries: Vec<BucketEntry>,
    /// The number of entries for which [`BucketEntry::is_unrestricted`] is `false`.
    pub restricted_count: usize,
    /// The `free_resources` of the first entry.
    pub max_free_resources: (i64, i64),
    pub labels: LabelSummary,
    /// For each entry, the bits that `labels` assigns to its labels. Stored apart from `entries` so
    /// that filtering by label reads few cache lines.
    pub label_bits: Vec<u64>,
}

/// The fields of a node that ranking needs, stored inline so that a search rarely dereferences the
/// node.
#[derive(Debug)]
pub(crate) struct BucketEntry {
    /// Free CPU in millicores, and free memory in bytes.
    pub free_resources: (i64, i64),
    unit_vector: Option<UnitVector>,
    /// The node's index in its member's node list.
    pub node_index: u32,
    /// Whether the node is ready, not cordoned and not tainted.
    pub is_unrestricted: bool,
}

impl BucketEntry {
    /// Returns the distance from `origin` to the node, or zero if the node has no coordinates.
    pub fn distance_from(&self, origin: UnitVector) -> ChordDistance {
        self.unit_vector
            .map(|unit_vector| origin.distance_to(unit_vector))
            .unwrap_or_default()
    }
}

impl RegionBucket {
    /// Creates an empty bucket with the key of `node`.
    pub(super) fn for_node(node: &IndexedNode) -> Self {
        Self {
            region: node.location.region.clone(),
            bounding_box: node.location.point.map(BoundingBox::from_point),
            entries: Vec::new(),
            restricted_count: 0,
            max_free_resources: node.free_cpu_and_memory(),
            labels: LabelSummary::default(),
            label_bits: Vec::new(),
        }
    }

    /// Returns the region and whether the nodes have coordinates.
    pub(super) fn key(&self) -> (&Region, bool) {
        (&self.region, self.bounding_box.is_some())
    }

    pub(super) fn insert(&mut self, nodes: &[IndexedNode], index: u32) {
        let node = &nodes[index as usize];
        let entry = BucketEntry {
            free_resources: node.free_cpu_and_memory(),
            unit_vector: node.location.point.map(|point| point.to_unit_vector()),
            node_index: index,
            is_unrestricted: node.record.ready
                && !node.record.cordoned
                && node.record.taints.is_empty(),
        };
        if let Some((bounding_box, point)) = self.bounding_box.as_mut().zip(node.location.point) {
            bounding_box.expand_to(point);
        }
        self.restricted_count += usize::from(!entry.is_unrestricted);
        let label_bits = self.labels.insert(node.labels());
        self.insert_entry(nodes, entry, label_bits);
    }

    pub(super) fn remove(&mut self, nodes: &[IndexedNode], index: u32) {
        let node = &nodes[index as usize];
        let (entry, _) = self.remove_entry(nodes, node, node.free_cpu_and_memory());
        self.restricted_count -= usize::from(!entry.is_unrestricted);
        self.labels.remove(node.labels());
    }

    /// Restores the sort order after the free resources of node `index` changed from
    /// `previous_free`.
    pub(super) fn update_rank(
        &mut self,
        nodes: &[IndexedNode],
        index: u32,
        previous_free: (i64, i64),
    ) {
        let node = &nodes[index as usize];
        let (entry, label_bits) = self.remove_entry(nodes, node, previous_free);
        self.insert_entry(
            nodes,
            BucketEntry {
                free_resources: node.free_cpu_and_memory(),
                ..entry
            },
            label_bits,
        );
    }

    fn insert_entry(&mut self, nodes: &[IndexedNode], entry: BucketEntry, label_bits: u64) {
        let entry_index = self.find_entry_index(
            nodes,
            &nodes[entry.node_index as usize],
            entry.free_resources,
        );
        super::reserve_one(&mut self.entries);
        self.entries.insert(entry_index, entry);
        self.label_bits.insert(entry_index, label_bits);
        self.max_free_resources = self.entries[0].free_resources;
    }

    fn remove_entry(
        &mut self,
        nodes: &[IndexedNode],
        node: &IndexedNode,
        free_resources: (i64, i64),
    ) -> (BucketEntry, u64) {
        let entry_index = self.find_entry_index(nodes, node, free_resources);
        let removed = (
            self.entries.remove(entry_index),
            self.label_bits.remove(entry_index),
        );
        self.max_free_resources = self
            .entries
            .first()
            .map(|entry| entry.free_resources)
            .unwrap_or_default();
        removed
    }

    fn find_entry_index(
        &self,
        nodes: &[IndexedNode],
        node: &IndexedNode,
        free_resources: (i64, i64),
    ) -> usize {
        self.entries.partition_point(|entry| {
            let by_name = || nodes[entry.node_index as usize].name().cmp(node.name());
            Reverse(entry.free_resources)
                .cmp(&Reverse(free_resources))
                .then_with(by_name)
                .is_lt()
        })
    }
}
