//! Best-first search for the feasible nodes of a counted selector.
//!
//! Each region bucket that may contain a matching node gets a cursor, which is queued under a lower
//! bound on the rank of its nodes. Only the cursor at the front of the queue reads nodes, so the
//! cost is proportional to the number of buckets and selected nodes, not to the size of the fleet.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, binary_heap::PeekMut},
};

use foldhash::HashMap;

use super::{
    assignments::{NodeAssignments, SelectedNode},
    candidate::CandidateMember,
    cursor::{BucketCursor, CursorStep, Rank},
};
use crate::selection::{CountedSelector, SpreadDomain, SpreadKey};

type MinHeap<T> = BinaryHeap<Reverse<T>>;

/// The number of nodes assigned in a domain, then the rank of its first cursor. Lower is better.
type DomainPriority = (usize, Rank);

/// Yields the feasible nodes of one counted selector in rank order.
pub(super) struct NodeSearch<'a> {
    selector_index: usize,
    selector: &'a CountedSelector,
    cursors: Vec<BucketCursor<'a>>,
    /// If `spreadBy` is a label, the cursors that still span several domains.
    unsplit_cursors: MinHeap<(Rank, u32)>,
    domain_queues: Vec<DomainQueue<'a>>,
    queue_index_by_domain: HashMap<SpreadDomain<'a>, usize>,
    domain_heap: MinHeap<(DomainPriority, usize)>,
}

/// The cursors of one spread domain, ordered by rank.
struct DomainQueue<'a> {
    domain: SpreadDomain<'a>,
    cursors: MinHeap<(Rank, u32)>,
    /// The priority of this queue's current entry in `domain_heap`. Its other entries there are
    /// stale.
    priority: Option<DomainPriority>,
}

impl<'a> NodeSearch<'a> {
    pub fn new(
        candidates: &'a [CandidateMember<'a>],
        assignments: &NodeAssignments<'a>,
        selector_index: usize,
    ) -> Self {
        let selector = &assignments.selection.counted[selector_index];
        let mut search = Self {
            selector_index,
            selector,
            cursors: Vec::new(),
            unsplit_cursors: MinHeap::new(),
            domain_queues: Vec::new(),
            queue_index_by_domain: HashMap::default(),
            domain_heap: MinHeap::new(),
        };
        let area_steps = selector.area.estimate_match_steps();
        let schedulable = candidates
            .iter()
            .filter(|candidate| candidate.check_schedulable().is_ok())
            .take_while(|candidate| {
                let bucket_count = candidate.member.nodes.buckets.len();
                candidate
                    .budget
                    .try_charge_matches(bucket_count, area_steps)
            });
        let buckets = schedulable.flat_map(|candidate| {
            candidate
                .member
                .nodes
                .buckets
                .iter()
                .map(move |bucket| (candidate, bucket))
        });
        for ((candidate, bucket), bucket_index) in buckets.zip(0..) {
            let Some((rank, cursor)) =
                BucketCursor::open(candidate, bucket, bucket_index, selector)
            else {
                continue;
            };
            match &selector.spread {
                None => {
                    search.add_cursor(SpreadDomain::All, rank, cursor);
                }
                Some(SpreadKey::Label(_)) => {
                    search
                        .unsplit_cursors
                        .push(Reverse((rank, search.cursors.len() as u32)));
                    search.cursors.push(cursor);
                }
                Some(spread) => {
                    let domain = spread.compute_domain(candidate.index, &bucket.region, |_| None);
                    search.add_cursor(domain, rank, cursor);
                }
            }
        }
        for queue_index in 0..search.domain_queues.len() {
            search.update_domain_priority(queue_index, 0);
        }
        search
    }

    /// Returns the highest-ranked node not yet returned, from the domain with the fewest assigned
    /// nodes.
    pub fn find_next_node(
        &mut self,
        assignments: &NodeAssignments<'a>,
    ) -> Option<SelectedNode<'a>> {
        loop {
            self.split_leading_cursors();
            let Reverse((priority, queue_index)) = self.domain_heap.pop()?;
            let queue = &mut self.domain_queues[queue_index];
            if queue.priority != Some(priority)
                || assignments
                    .check_domain_limit(self.selector_index, queue.domain)
                    .is_err()
            {
                continue;
            }
            queue.priority = None;
            let assigned_count = if queue.domain == SpreadDomain::All {
                0
            } else {
                assignments.count_in_domain(self.selector_index, queue.domain)
            };
            let mut found = None;
            if assigned_count == priority.0
                && let Some(mut front) = queue.cursors.peek_mut()
            {
                let Reverse((rank, index)) = *front;
                match self.cursors[index as usize].step(rank, queue.domain, self.selector) {
                    CursorStep::Found(selected) => found = Some(selected),
                    CursorStep::Ranked(rank) => front.0.0 = rank,
                    CursorStep::Exhausted => drop(PeekMut::pop(front)),
                }
            }
            self.update_domain_priority(queue_index, assigned_count);
            if let Some(selected) =
                found.filter(|selected| !assignments.contains(selected.candidate, selected.name))
            {
                return Some(selected);
            }
        }
    }

    /// Splits each unsplit cursor that could yield the next node. Such a cursor may contain a
    /// domain with no assigned nodes, so its priority is `(0, rank)`.
    fn split_leading_cursors(&mut self) {
        let Some(SpreadKey::Label(key)) = &self.selector.spread else {
            return;
        };
        while let Some(&Reverse((rank, index))) = self.unsplit_cursors.peek()
            && self
                .domain_heap
                .peek()
                .is_none_or(|Reverse((priority, _))| (0, rank) <= *priority)
        {
            self.unsplit_cursors.pop();
            self.cursors[index as usize].clone().split_by_label(
                rank,
                key,
                |domain, rank, cursor| {
                    let queue_index = self.add_cursor(domain, rank, cursor);
                    self.update_domain_priority(
                        queue_index,
                        self.domain_queues[queue_index]
                            .priority
                            .map_or(0, |(assigned_count, _)| assigned_count),
                    );
                },
            );
        }
    }

    /// Adds `cursor` to the queue of `domain`, and returns the index of that queue.
    fn add_cursor(
        &mut self,
        domain: SpreadDomain<'a>,
        rank: Rank,
        cursor: BucketCursor<'a>,
    ) -> usize {
        let queue_index = match self.domain_queues.last() {
            Some(last) if last.domain == domain => self.domain_queues.len() - 1,
            _ => *self.queue_index_by_domain.entry(domain).or_insert_with(|| {
                self.domain_queues.push(DomainQueue {
                    domain,
                    cursors: MinHeap::new(),
                    priority: None,
                });
                self.domain_queues.len() - 1
            }),
        };
        self.domain_queues[queue_index]
            .cursors
            .push(Reverse((rank, self.cursors.len() as u32)));
        self.cursors.push(cursor);
        queue_index
    }

    fn update_domain_priority(&mut self, queue_index: usize, assigned_count: usize) {
        let queue = &mut self.domain_queues[queue_index];
        let priority = queue
            .cursors
            .peek()
            .map(|Reverse((rank, _))| (assigned_count, *rank));
        if std::mem::replace(&mut queue.priority, priority) != priority {
            self.domain_heap
                .extend(priority.map(|priority| Reverse((priority, queue_index))));
        }
    }
}
