//! One member's nodes, indexed by name and by region.

use foldhash::HashMap;
use jiff::Timestamp;

use super::{IndexedNode, RegionBucket, node::NodeUsage};
use crate::NodeName;

/// The maximum number of deleted nodes whose loss time a member stores.
const MAX_DELETED_NODES: usize = 4096;

#[derive(Debug, Default)]
pub(crate) struct NodeIndex {
    pub all: Vec<IndexedNode>,
    /// Sorted by [`RegionBucket::key`], so that tie-breaking does not depend on insertion order.
    pub buckets: Vec<RegionBucket>,
    by_name: HashMap<NodeName, u32>,
    /// The usage of pods and reservations on nodes that are not in `all`. A pod can be observed
    /// before its node, and can outlive its node.
    unlisted_usage: HashMap<NodeName, NodeUsage>,
    /// The time at which each deleted node became unavailable.
    deleted_nodes: HashMap<NodeName, Timestamp>,
    /// The latest loss time that was evicted from `deleted_nodes`.
    last_evicted_loss: Option<Timestamp>,
    /// The latest loss time of any deleted node.
    pub last_loss: Option<Timestamp>,
}

impl NodeIndex {
    pub fn get(&self, name: &str) -> Option<&IndexedNode> {
        self.by_name
            .get(name)
            .map(|index| &self.all[*index as usize])
    }

    /// Returns the time at which the deleted node `name` became unavailable, or an upper bound if
    /// its entry was evicted. Returns `None` if the node was never observed.
    pub fn get_loss_time(&self, name: &str) -> Option<Timestamp> {
        self.deleted_nodes
            .get(name)
            .copied()
            .or(self.last_evicted_loss)
    }

    pub(super) fn insert(&mut self, mut node: IndexedNode) {
        node.usage = self.unlisted_usage.remove(node.name()).unwrap_or_default();
        if self.unlisted_usage.is_empty() {
            self.unlisted_usage.shrink_to_fit();
        }
        self.deleted_nodes.remove(node.name());
        super::reserve_one(&mut self.all);
        self.all.push(node);
        self.add_to_indexes(self.all.len() as u32 - 1);
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<IndexedNode> {
        let index = self.by_name.remove(name)?;
        let last = self.all.len() as u32 - 1;
        self.remove_from_bucket(index);
        if index != last {
            self.remove_from_bucket(last);
        }
        let mut node = self.all.swap_remove(index as usize);
        if index != last {
            self.add_to_indexes(index);
        }
        if node.usage != NodeUsage::default() {
            self.unlisted_usage
                .insert(node.name().clone(), std::mem::take(&mut node.usage));
        }
        Some(node)
    }

    pub(super) fn record_deletion(&mut self, name: NodeName, lost_at: Timestamp) {
        if self.deleted_nodes.len() >= MAX_DELETED_NODES {
            self.deleted_nodes.clear();
            self.last_evicted_loss = self.last_loss;
        }
        self.deleted_nodes.insert(name, lost_at);
        self.last_loss = self.last_loss.max(Some(lost_at));
    }

    /// Applies `update` to the usage of the node `name`, and restores the node's rank in its
    /// bucket.
    pub(super) fn update_usage(&mut self, name: &NodeName, update: impl FnOnce(&mut NodeUsage)) {
        let Some(&index) = self.by_name.get(name) else {
            let usage = self.unlisted_usage.entry(name.clone()).or_default();
            update(usage);
            if *usage == NodeUsage::default() {
                self.unlisted_usage.remove(name);
            }
            return;
        };
        let node = &mut self.all[index as usize];
        let previous_free = node.free_cpu_and_memory();
        update(&mut node.usage);
        if node.free_cpu_and_memory() != previous_free
            && let Ok(bucket_index) = self.search_bucket(index)
        {
            self.buckets[bucket_index].update_rank(&self.all, index, previous_free);
        }
    }

    fn add_to_indexes(&mut self, index: u32) {
        let node = &self.all[index as usize];
        self.by_name.insert(node.name().clone(), index);
        let bucket_index = self.search_bucket(index).unwrap_or_else(|insertion_index| {
            super::reserve_one(&mut self.buckets);
            self.buckets
                .insert(insertion_index, RegionBucket::for_node(node));
            insertion_index
        });
        self.buckets[bucket_index].insert(&self.all, index);
    }

    fn remove_from_bucket(&mut self, index: u32) {
        let Ok(bucket_index) = self.search_bucket(index) else {
            return;
        };
        self.buckets[bucket_index].remove(&self.all, index);
        if self.buckets[bucket_index].entries.is_empty() {
            self.buckets.remove(bucket_index);
        }
    }

    fn search_bucket(&self, index: u32) -> Result<usize, usize> {
        let location = self.all[index as usize].location();
        self.buckets.binary_search_by(|bucket| {
            bucket
                .key()
                .cmp(&(&location.region, location.point.is_some()))
        })
    }
}
