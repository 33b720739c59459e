//! A cursor that yields the feasible nodes of one region bucket in rank order.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Range};

use landfall_geo::{ChordDistance, UnitVector};

use super::{assignments::SelectedNode, candidate::CandidateMember};
use crate::{
    fleet::{LabelMask, RegionBucket},
    selection::{CountedSelector, SpreadDomain, SpreadKey},
};

/// If a bucket has more distinct values than this for the `spreadBy` label, it is split into one
/// cursor for each node instead of one for each value.
const MAX_CURSORS_PER_LABEL: usize = 32;

/// The steps that moving one cursor through the search's queues takes.
const QUEUE_STEPS: usize = 16;

/// A node's position in the selection order. Lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    distance: ChordDistance,
    free_resources: Reverse<(i64, i64)>,
    /// Breaks ties: buckets are numbered by member name and then region, and equal entries of a
    /// bucket are sorted by node name.
    bucket_index: u32,
    entry_index: u32,
}

#[derive(Clone)]
pub(super) struct BucketCursor<'a> {
    candidate: &'a CandidateMember<'a>,
    bucket: &'a RegionBucket,
    /// Whether every node of the bucket is inside the selector's area.
    all_nodes_match: bool,
    /// Whether the bucket also has nodes of other spread domains.
    spans_domains: bool,
    /// Whether the cursor's current rank identifies a feasible node that has not been returned yet.
    has_pending_node: bool,
    label_mask: LabelMask,
    remaining: RemainingEntries,
}

/// The entries that a cursor has not visited.
#[derive(Clone)]
enum RemainingEntries {
    /// A range in the bucket's own order. All of its entries are at the same distance.
    InOrder(Range<u32>),
    /// All entries, to be sorted by distance from this point if the cursor reaches the front of the
    /// queue.
    Unsorted(UnitVector),
    ByDistance(BinaryHeap<Reverse<(ChordDistance, u32)>>),
}

pub(super) enum CursorStep<'a> {
    /// The node that the cursor's rank identifies. The remaining nodes rank no better, so the same
    /// rank is still a lower bound.
    Found(SelectedNode<'a>),
    /// The exact rank of the cursor's next feasible node.
    Ranked(Rank),
    Exhausted,
}

impl<'a> BucketCursor<'a> {
    /// Returns a cursor over `bucket` with a lower bound on the rank of its nodes, or `None` if no
    /// node can match `selector`.
    #[inline]
    pub fn open(
        candidate: &'a CandidateMember<'a>,
        bucket: &'a RegionBucket,
        bucket_index: u32,
        selector: &CountedSelector,
    ) -> Option<(Rank, Self)> {
        let bucket_match = candidate
            .request
            .selection
            .matches_bucket([&selector.area], bucket);
        if bucket_match == Some(false) {
            return None;
        }
        let origin_and_box = selector
            .area
            .near
            .as_ref()
            .map(|near| near.unit_vector)
            .zip(bucket.bounding_box.as_ref());
        let distance = origin_and_box
            .map(|(origin, bounding_box)| bounding_box.min_distance(origin))
            .unwrap_or_default();
        let remaining = match origin_and_box {
            Some((origin, bounding_box)) if bounding_box.max_distance(origin) > distance => {
                RemainingEntries::Unsorted(origin)
            }
            _ => RemainingEntries::InOrder(0..bucket.entries.len() as u32),
        };
        let all_nodes_match = bucket_match.is_some();
        let label_mask = if all_nodes_match {
            LabelMask::default()
        } else {
            bucket.labels.build_mask(&selector.area.labels)
        };
        let rank = Rank {
            distance,
            free_resources: Reverse(bucket.max_free_resources),
            bucket_index,
            entry_index: 0,
        };
        let cursor = Self {
            candidate,
            bucket,
            all_nodes_match,
            spans_domains: false,
            has_pending_node: false,
            label_mask,
            remaining,
        };
        if all_nodes_match {
            Some((rank, cursor))
        } else {
            cursor.skip_to_first_match(rank)
        }
    }

    /// Splits the cursor into cursors that together visit the same nodes, each restricted to one
    /// value of the label `key`, and passes them to `enqueue`.
    pub fn split_by_label(
        self,
        rank: Rank,
        key: &str,
        mut enqueue: impl FnMut(SpreadDomain<'a>, Rank, Self),
    ) {
        let bucket = self.bucket;
        if let Some(values) = bucket
            .labels
            .values(key)
            .filter(|values| values.size_hint().0 <= MAX_CURSORS_PER_LABEL)
        {
            for value in values {
                let label_mask = bucket
                    .labels
                    .narrow_mask(self.label_mask, key, |node_value| node_value == value);
                let cursor = Self {
                    spans_domains: true,
                    label_mask,
                    ..self.clone()
                };
                if let Some((rank, cursor)) = cursor.skip_to_first_match(rank) {
                    enqueue(SpreadKey::label_domain(value), rank, cursor);
                }
            }
            return;
        }
        if !self
            .candidate
            .budget
            .try_charge(bucket.entries.len() * QUEUE_STEPS)
        {
            return;
        }
        for (entry, entry_index) in bucket.entries.iter().zip(0..).filter(|(_, entry_index)| {
            self.label_mask
                .may_match(bucket.label_bits[*entry_index as usize])
        }) {
            let distance = match self.remaining {
                RemainingEntries::Unsorted(origin) => entry.distance_from(origin),
                _ => rank.distance,
            };
            let rank = Rank {
                distance,
                free_resources: Reverse(entry.free_resources),
                entry_index,
                ..rank
            };
            let cursor = Self {
                remaining: RemainingEntries::InOrder(entry_index..entry_index + 1),
                ..self
            };
            enqueue(
                SpreadKey::label_domain(self.candidate.resolve_entry(entry).labels().get(key)),
                rank,
                cursor,
            );
        }
    }

    /// Advances the cursor. Called when it reaches the front of the queue of `domain` with `rank`.
    pub fn step(
        &mut self,
        rank: Rank,
        domain: SpreadDomain<'a>,
        selector: &CountedSelector,
    ) -> CursorStep<'a> {
        if std::mem::take(&mut self.has_pending_node) {
            return CursorStep::Found(self.select_entry(rank.entry_index));
        }
        let next = self.advance_to_feasible_node(rank, domain, selector);
        self.has_pending_node = next.is_some();
        next.map_or(CursorStep::Exhausted, CursorStep::Ranked)
    }

    /// Skips to the first entry that passes `label_mask`, which tightens the rank bound. Returns
    /// `None` if no entry passes.
    fn skip_to_first_match(mut self, rank: Rank) -> Option<(Rank, Self)> {
        let first = self
            .bucket
            .label_bits
            .iter()
            .position(|label_bits| self.label_mask.may_match(*label_bits))?;
        if let RemainingEntries::InOrder(range) = &mut self.remaining {
            range.start = first as u32;
        }
        Some((
            Rank {
                free_resources: Reverse(self.bucket.entries[first].free_resources),
                entry_index: first as u32,
                ..rank
            },
            self,
        ))
    }

    fn select_entry(&self, entry_index: u32) -> SelectedNode<'a> {
        SelectedNode::new(
            self.candidate,
            self.candidate
                .resolve_entry(&self.bucket.entries[entry_index as usize]),
        )
    }

    /// Advances to the next feasible node and returns its rank.
    fn advance_to_feasible_node(
        &mut self,
        last_rank: Rank,
        domain: SpreadDomain<'a>,
        selector: &CountedSelector,
    ) -> Option<Rank> {
        let entries = &self.bucket.entries;
        let label_bits = &self.bucket.label_bits;
        let label_mask = self.label_mask;
        let (min_cpu, min_memory) = self.candidate.min_free_resources();
        let passes_mask =
            |entry_index: &u32| label_mask.may_match(label_bits[*entry_index as usize]);
        let has_enough_cpu =
            |entry_index: &u32| entries[*entry_index as usize].free_resources.0 >= min_cpu;
        let budget = self.candidate.budget;
        let area_steps = selector.area.estimate_match_steps();
        if !budget.try_charge(QUEUE_STEPS) {
            return None;
        }
        loop {
            let (distance, entry_index) = match &mut self.remaining {
                RemainingEntries::InOrder(range) => (
                    last_rank.distance,
                    range.find(passes_mask).filter(has_enough_cpu)?,
                ),
                RemainingEntries::ByDistance(heap) => heap.pop()?.0,
                RemainingEntries::Unsorted(origin) => {
                    if !budget.try_charge(entries.len()) {
                        return None;
                    }
                    let prefiltered = (0..entries.len() as u32)
                        .filter(passes_mask)
                        .take_while(has_enough_cpu);
                    let mut by_distance = Vec::with_capacity(entries.len());
                    by_distance.extend(prefiltered.map(|entry_index| {
                        Reverse((
                            entries[entry_index as usize].distance_from(*origin),
                            entry_index,
                        ))
                    }));
                    self.remaining = RemainingEntries::ByDistance(by_distance.into());
                    continue;
                }
            };
            if !budget.try_charge_matches(usize::from(!self.all_nodes_match), area_steps) {
                return None;
            }
            let entry = &entries[entry_index as usize];
            let node = self.candidate.resolve_entry(entry);
            let selection = &self.candidate.request.selection;
            if entry.free_resources.1 >= min_memory
                && (!self.spans_domains
                    || self.select_entry(entry_index).spread_domain(selector) == domain)
                && (self.all_nodes_match
                    || selection
                        .check_node([&selector.area], node.location(), node.labels())
                        .is_ok())
                && self.candidate.check_node_fit(node).is_ok()
            {
                return Some(Rank {
                    distance,
                    free_resources: Reverse(entry.free_resources),
                    entry_index,
                    ..last_rank
                });
            }
        }
    }
}
