//! Simulates the placement of a member's pods on a set of its nodes, to check that they fit and to
//! compute reservations.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{
    candidate::{CandidateMember, filter_node_for_workloads},
    fit::{NodeFit, OwnPodCounts, ReservationMode},
};
use crate::{IndexedNode, WorkloadCategory, result::Reservation};

/// How many times packing checks each workload against each node, approximately.
const CHECKS_PER_BIN: usize = 2;
/// The steps that packing one batch of pods onto a node takes.
const STEPS_PER_BATCH: usize = 8;

/// Whether the member's Jobs already exist. Created Jobs are not packed, because they may have
/// finished.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum JobState {
    Pending,
    Created,
}

/// Packs the pods of one request onto nodes of one member.
pub(super) struct BinPacker<'a> {
    candidate: &'a CandidateMember<'a>,
    job_state: JobState,
    bins: Vec<Bin<'a>>,
    /// Whether all per-node pods fit.
    pub per_node_pods_fit: bool,
    /// Whether all per-member pods fit.
    pub per_member_pods_fit: bool,
}

struct Bin<'a> {
    node: &'a IndexedNode,
    fit: NodeFit<'a>,
    own_pods: &'a [OwnPodCounts],
    /// The packed pod count, by workload index.
    packed_pods: Vec<u32>,
    /// Indexes of the workloads whose filters reject this node, in ascending order.
    filtered_workloads: Vec<usize>,
}

impl Bin<'_> {
    fn own_pods(&self, workload_index: usize) -> OwnPodCounts {
        self.own_pods
            .get(workload_index)
            .copied()
            .unwrap_or_default()
    }
}

impl<'a> BinPacker<'a> {
    /// Creates a packer with no pods packed.
    pub fn empty(
        candidate: &'a CandidateMember<'a>,
        nodes: impl IntoIterator<Item = &'a IndexedNode>,
        reservation_mode: ReservationMode,
        job_state: JobState,
    ) -> Self {
        let workloads = candidate.workloads();
        let build_bin = |node| {
            let own = candidate.own_usage_on(node);
            let fit = NodeFit::new(node, own, reservation_mode);
            Bin {
                node,
                fit,
                own_pods: own.map_or(&[], |own| &own.pods),
                packed_pods: vec![0; workloads.len()],
                filtered_workloads: Vec::new(),
            }
        };
        let mut bins: Vec<_> = nodes
            .into_iter()
            .take_while(|_| candidate.try_charge_workload_checks(CHECKS_PER_BIN))
            .map(build_bin)
            .collect();
        bins.sort_unstable_by_key(|bin| bin.node.name());
        Self {
            candidate,
            job_state,
            bins,
            per_node_pods_fit: true,
            per_member_pods_fit: true,
        }
    }

    /// Creates a packer and packs all pods except the replicas that `Total` divides.
    pub fn new(
        candidate: &'a CandidateMember<'a>,
        nodes: impl IntoIterator<Item = &'a IndexedNode>,
        reservation_mode: ReservationMode,
        job_state: JobState,
    ) -> Self {
        Self::empty(candidate, nodes, reservation_mode, job_state).pack_undivided_pods()
    }

    /// Like [`Self::new`], but a node need not pass the filters of every workload.
    pub fn with_per_workload_filter(
        candidate: &'a CandidateMember<'a>,
        nodes: impl IntoIterator<Item = &'a IndexedNode>,
        job_state: JobState,
    ) -> Self {
        let mut packer = Self::empty(candidate, nodes, ReservationMode::Include, job_state);
        let workloads = candidate.workloads();
        for bin in &mut packer.bins {
            bin.filtered_workloads
                .extend((0..workloads.len()).filter(|index| {
                    filter_node_for_workloads(bin.node, &workloads[*index..=*index]).is_err()
                }));
        }
        packer.pack_undivided_pods()
    }

    /// Packs the per-node pods, then the per-member pods in descending order of requests.
    fn pack_undivided_pods(mut self) -> Self {
        let candidate = self.candidate;
        let workloads = candidate.workloads();
        let mut per_member = Vec::new();
        for (index, workload) in workloads.iter().enumerate() {
            if let Some(pod_count) = candidate.pods_per_node(workload) {
                for bin_index in 0..self.bins.len() {
                    let fitting = self
                        .count_fitting_pods_in_bin(bin_index, index)
                        .min(pod_count);
                    self.per_node_pods_fit &= fitting == pod_count;
                    self.assume_pods(bin_index, index, fitting);
                }
            } else if workload.category != WorkloadCategory::Job
                || self.job_state == JobState::Pending
            {
                per_member.extend(
                    candidate
                        .pods_per_member(workload)
                        .map(|pod_count| (index, pod_count)),
                );
            }
        }
        for (index, pod_count) in &mut per_member {
            *pod_count -= self.pack_existing_pods(*index, *pod_count);
        }
        per_member.sort_by_key(|(index, _)| {
            let requests = workloads[*index].pod_requirements.requests();
            Reverse((requests.cpu_millis, requests.memory_bytes))
        });
        for (index, pod_count) in per_member {
            self.per_member_pods_fit &= self.pack_new_pods(index, pod_count) == pod_count;
        }
        self
    }

    /// Packs up to `pod_count` pods onto the nodes where the workload's pods are already bound or
    /// reserved. Returns the number packed.
    pub fn pack_existing_pods(&mut self, workload_index: usize, pod_count: u32) -> u32 {
        let mut remaining = pod_count;
        for include_reserved in [false, true] {
            for bin_index in 0..self.bins.len() {
                let own = self.bins[bin_index].own_pods(workload_index);
                let existing = if include_reserved {
                    own.bound + own.reserved
                } else {
                    own.bound
                };
                let unpacked = existing
                    .saturating_sub(self.bins[bin_index].packed_pods[workload_index])
                    .min(remaining);
                if unpacked > 0 {
                    let packed =
                        unpacked.min(self.count_fitting_pods_in_bin(bin_index, workload_index));
                    self.assume_pods(bin_index, workload_index, packed);
                    remaining -= packed;
                }
            }
        }
        pod_count - remaining
    }

    /// Packs up to `pod_count` more pods, each onto the node with the most free slots,
    /// approximating kube-scheduler's `LeastAllocated` scoring. Returns the number packed.
    pub fn pack_new_pods(&mut self, workload_index: usize, pod_count: u32) -> u32 {
        if pod_count == 0 {
            return 0;
        }
        let mut slots: BinaryHeap<_> = (0..self.bins.len())
            .map(|bin_index| {
                (
                    self.count_free_slots_in_bin(bin_index, workload_index),
                    Reverse(bin_index),
                )
            })
            .collect();
        let mut added = 0;
        while added < pod_count
            && self.candidate.budget.try_charge(STEPS_PER_BATCH)
            && let Some((free, Reverse(bin_index))) = slots.pop().filter(|(free, _)| *free > 0)
        {
            // Pack a large replica count in batches, so that the iteration count is not
            // proportional to it.
            let batch = ((pod_count - added) / (8 * self.bins.len() as u32)).clamp(1, free);
            self.assume_pods(bin_index, workload_index, batch);
            slots.push((free - batch, Reverse(bin_index)));
            added += batch;
        }
        added
    }

    /// Returns how many more pods of the workload fit.
    pub fn count_free_slots(&self, workload_index: usize) -> u32 {
        (0..self.bins.len()).fold(0, |sum, bin_index| {
            sum.saturating_add(self.count_free_slots_in_bin(bin_index, workload_index))
        })
    }

    /// Like [`Self::count_free_slots`], but also counts pods that already run on an overcommitted
    /// node.
    pub fn count_fitting_pods(&self, workload_index: usize) -> u32 {
        (0..self.bins.len()).fold(0, |sum, bin_index| {
            sum.saturating_add(self.count_fitting_pods_in_bin(bin_index, workload_index))
        })
    }

    /// Returns reservations for the packed pods that are not yet bound.
    pub fn build_reservations(&self) -> Vec<Reservation> {
        let mut reservations = Vec::new();
        for (index, workload) in self.candidate.workloads().iter().enumerate() {
            for bin in &self.bins {
                let own = bin.own_pods(index);
                let is_created_job = workload.category == WorkloadCategory::Job
                    && self.job_state == JobState::Created;
                let pod_count = if is_created_job {
                    own.reserved
                } else {
                    bin.packed_pods[index].saturating_sub(own.bound)
                };
                if pod_count > 0 {
                    reservations.push(Reservation {
                        node: bin.node.name().clone(),
                        workload: workload.reference.clone(),
                        pod_count,
                        usage_per_pod: workload.pod_requirements.usage.clone(),
                    });
                }
            }
        }
        reservations
    }

    /// Like [`Self::count_free_slots_in_bin`], but a pod that already runs with its full requests
    /// fits even on an overcommitted node.
    fn count_fitting_pods_in_bin(&self, bin_index: usize, workload_index: usize) -> u32 {
        if self.bins[bin_index]
            .filtered_workloads
            .binary_search(&workload_index)
            .is_ok()
        {
            return 0;
        }
        let running = self.bins[bin_index]
            .own_pods(workload_index)
            .full_size
            .saturating_sub(self.bins[bin_index].packed_pods[workload_index]);
        self.count_free_slots_in_bin(bin_index, workload_index)
            .max(running)
    }

    fn count_free_slots_in_bin(&self, bin_index: usize, workload_index: usize) -> u32 {
        let fit = &self.bins[bin_index].fit;
        if self.bins[bin_index]
            .filtered_workloads
            .binary_search(&workload_index)
            .is_ok()
        {
            0
        } else {
            fit.count_free_slots(
                &self.candidate.workloads()[workload_index]
                    .pod_requirements
                    .usage,
            )
        }
    }

    fn assume_pods(&mut self, bin_index: usize, workload_index: usize, pod_count: u32) {
        self.bins[bin_index].fit.assume_pods(
            &self.candidate.workloads()[workload_index]
                .pod_requirements
                .usage,
            pod_count,
        );
        self.bins[bin_index].packed_pods[workload_index] += pod_count;
    }
}
