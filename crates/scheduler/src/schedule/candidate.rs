//! An eligible member in the context of one request, and the filters for its nodes.

use std::cell::OnceCell;

use foldhash::HashMap;

use super::{
    fit::{NodeFit, OwnPodCounts, OwnUsage, ReservationMode},
    work_budget::WorkBudget,
};
use crate::{
    EligibleMembers, FilterFailure, FleetIndex, IndexedMember, IndexedNode, MemberHealth, NodeName,
    PodRequirements, ReplicaDistribution, SchedulingRequest, WorkloadCategory,
    WorkloadRequirements, fleet::BucketEntry, records::Taint,
};

/// Taints that the DaemonSet controller tolerates automatically.
const DAEMON_SET_TOLERATED_TAINTS: [&str; 3] = [
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/pid-pressure",
];

/// How many replicas must fit on a node for the node to be feasible.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FitThreshold {
    /// One pod of each workload.
    OnePod,
    /// The replica count divided by the number of counted nodes, rounded up.
    EvenShare,
}

/// An eligible member, with lazily computed data about the request's workloads in that member.
pub(super) struct CandidateMember<'a> {
    pub member: &'a IndexedMember,
    pub request: &'a SchedulingRequest,
    /// The member's index among the eligible members, which are sorted by name.
    pub index: usize,
    pub budget: &'a WorkBudget,
    filter_steps: OnceCell<u32>,
    fit_threshold: FitThreshold,
    workloads: OnceCell<&'a [WorkloadRequirements]>,
    own_usage: OnceCell<HashMap<&'a NodeName, OwnUsage>>,
}

impl<'a> CandidateMember<'a> {
    /// Returns the eligible members of `request`, sorted by name.
    pub fn list_eligible(
        fleet: &'a FleetIndex,
        request: &'a SchedulingRequest,
        fit_threshold: FitThreshold,
        budget: &'a WorkBudget,
    ) -> Vec<Self> {
        let build_candidate =
            |(index, member)| Self::new(member, request, index, fit_threshold, budget);
        match &request.eligible_members {
            EligibleMembers::All => fleet.members().enumerate().map(build_candidate).collect(),
            EligibleMembers::Only(names) => names
                .iter()
                .filter_map(|name| fleet.member(name))
                .enumerate()
                .map(build_candidate)
                .collect(),
        }
    }

    pub fn new(
        member: &'a IndexedMember,
        request: &'a SchedulingRequest,
        index: usize,
        fit_threshold: FitThreshold,
        budget: &'a WorkBudget,
    ) -> Self {
        Self {
            member,
            request,
            index,
            budget,
            filter_steps: OnceCell::new(),
            fit_threshold,
            workloads: OnceCell::new(),
            own_usage: OnceCell::new(),
        }
    }

    pub fn find_by_name<'h>(candidates: &'h [Self], name: &str) -> Option<&'h Self> {
        candidates
            .binary_search_by(|candidate| candidate.member.name().as_str().cmp(name))
            .ok()
            .map(|index| &candidates[index])
    }

    /// Returns the request's workloads with this member's overrides applied.
    pub fn workloads(&self) -> &'a [WorkloadRequirements] {
        self.workloads.get_or_init(|| {
            self.request
                .workloads_by_member
                .get(self.member.name())
                .unwrap_or(&self.request.workloads)
        })
    }

    /// Charges the budget for checking every workload against a node `check_count` times.
    #[must_use]
    pub fn try_charge_workload_checks(&self, check_count: usize) -> bool {
        let filter_steps = *self.filter_steps.get_or_init(|| {
            let pods = self
                .workloads()
                .iter()
                .map(|workload| &workload.pod_requirements);
            // Each host port is compared with those of the pods that were assumed before it.
            let port_count: usize = pods.clone().map(|pod| pod.usage.ports.len()).sum();
            let step_count = pods
                .map(PodRequirements::estimate_filter_steps)
                .sum::<usize>()
                + port_count.pow(2) / 4;
            (1 + step_count).try_into().unwrap_or(u32::MAX)
        });
        self.budget.try_charge(check_count * filter_steps as usize)
    }

    pub fn resolve_entry(&self, entry: &BucketEntry) -> &'a IndexedNode {
        &self.member.nodes.all[entry.node_index as usize]
    }

    /// Returns the pod count of `workload` on each selected node, or `None` if its count is not per
    /// node.
    pub fn pods_per_node(&self, workload: &WorkloadRequirements) -> Option<u32> {
        match (workload.category, self.request.replica_mode) {
            (WorkloadCategory::Daemon, _) => Some(1),
            (WorkloadCategory::Replicated, ReplicaDistribution::PerNode) => Some(workload.replicas),
            _ => None,
        }
    }

    /// Returns the pod count of `workload` in the member, or `None` if that count depends on the
    /// selected nodes or on a division.
    pub fn pods_per_member(&self, workload: &WorkloadRequirements) -> Option<u32> {
        let fixed = matches!(
            (workload.category, self.request.replica_mode),
            (WorkloadCategory::Job, _)
                | (
                    WorkloadCategory::Replicated,
                    ReplicaDistribution::PerCluster
                )
        );
        fixed.then_some(workload.replicas)
    }

    /// Checks that the member can receive new placements.
    pub fn check_schedulable(&self) -> Result<(), FilterFailure> {
        match self.member.health() {
            _ if self.member.attributes().draining => Err(FilterFailure::MemberDraining),
            MemberHealth::Ready => Ok(()),
            MemberHealth::Unsynced | MemberHealth::Unreachable => {
                Err(FilterFailure::MemberUnreachable)
            }
        }
    }

    /// Checks that `node` can be newly selected: it passes [`Self::filter_node`], all per-node pods
    /// fit, and each other workload meets the fit threshold in the remaining resources.
    pub fn check_node_fit(&self, node: &IndexedNode) -> Result<(), FilterFailure> {
        self.filter_node(node)?;
        let mut fit = NodeFit::new(node, self.own_usage_on(node), ReservationMode::Include);
        let workloads = self.workloads();
        for workload in workloads {
            if let Some(pod_count) = self.pods_per_node(workload) {
                fit.check_fit(&workload.pod_requirements.usage, pod_count)?;
                fit.assume_pods(&workload.pod_requirements.usage, pod_count);
            }
        }
        let mut others = workloads
            .iter()
            .filter(|workload| self.pods_per_node(workload).is_none());
        others.try_for_each(|workload| {
            fit.check_fit(
                &workload.pod_requirements.usage,
                self.min_pods_per_node(workload),
            )
        })
    }

    /// Checks that the member's kube-scheduler would accept `node` for every workload, ignoring
    /// resources.
    pub fn filter_node(&self, node: &IndexedNode) -> Result<(), FilterFailure> {
        if !self.try_charge_workload_checks(1) {
            return Err(FilterFailure::NotReady);
        }
        filter_node_for_workloads(node, self.workloads())
    }

    /// Returns the free CPU and memory below which a node fails [`Self::check_node_fit`], so that a
    /// search can skip the node. There is no bound if the request already uses resources in this
    /// member.
    pub fn min_free_resources(&self) -> (i64, i64) {
        if !self.budget.try_charge(self.workloads().len()) {
            return (i64::MAX, i64::MAX);
        }
        let workloads = self
            .workloads()
            .iter()
            .filter(|workload| self.own_usage_by_node().is_empty() && workload.replicas > 0);
        let raise_minimum = |minimum: (i64, i64), workload: &WorkloadRequirements| {
            let positive = |amount: i64| if amount > 0 { amount } else { i64::MIN };
            let requests = workload.pod_requirements.requests();
            (
                minimum.0.max(positive(requests.cpu_millis)),
                minimum.1.max(positive(requests.memory_bytes)),
            )
        };
        workloads.fold((i64::MIN, i64::MIN), raise_minimum)
    }

    /// Returns the request's own pods and reservations on `node`.
    pub fn own_usage_on(&self, node: &IndexedNode) -> Option<&OwnUsage> {
        self.own_usage_by_node().get(node.name())
    }

    fn min_pods_per_node(&self, workload: &WorkloadRequirements) -> u32 {
        if self.fit_threshold == FitThreshold::OnePod || workload.category == WorkloadCategory::Job
        {
            return workload.replicas.min(1);
        }
        if !self
            .budget
            .try_charge(self.request.selection.counted.len() / 8)
        {
            return 0;
        }
        let node_count: usize = self
            .request
            .selection
            .counted
            .iter()
            .map(|selector| selector.count)
            .sum();
        (workload.replicas as usize).div_ceil(node_count.max(1)) as u32
    }

    fn own_usage_by_node(&self) -> &HashMap<&'a NodeName, OwnUsage> {
        self.own_usage.get_or_init(|| {
            let workloads = self.workloads();
            let empty_usage = || OwnUsage {
                pods: vec![OwnPodCounts::default(); workloads.len()],
                ..OwnUsage::default()
            };
            let mut by_node = HashMap::default();
            for (index, workload) in workloads.iter().enumerate() {
                for pod in self.member.workload_pods(&workload.reference) {
                    let Some(node) = pod.occupied_node() else {
                        continue;
                    };
                    let own: &mut OwnUsage = by_node.entry(node).or_insert_with(empty_usage);
                    own.bound.add_pods(&pod.shared.usage, 1);
                    if !pod.terminating {
                        own.pods[index].bound += 1;
                        own.pods[index].full_size +=
                            u32::from(pod.requests().covers(workload.pod_requirements.requests()));
                    }
                }
            }
            for reservation in self.member.get_reservations(&self.request.owner) {
                let own = by_node.entry(&reservation.node).or_insert_with(empty_usage);
                own.reserved
                    .add_pods(&reservation.usage_per_pod, reservation.pod_count.into());
                if let Some(index) = workloads
                    .iter()
                    .position(|workload| workload.reference == reservation.workload)
                {
                    own.pods[index].reserved += reservation.pod_count;
                }
            }
            by_node
        })
    }
}

/// Checks that kube-scheduler would accept `node` for each of `workloads`, ignoring resources.
pub(super) fn filter_node_for_workloads(
    node: &IndexedNode,
    workloads: &[WorkloadRequirements],
) -> Result<(), FilterFailure> {
    if !node.record.ready {
        return Err(FilterFailure::NotReady);
    }
    if node.record.cordoned {
        return Err(FilterFailure::Cordoned);
    }
    let is_untolerated = |taint: &&Taint| {
        workloads
            .iter()
            .any(|workload| !tolerates_taint(workload, taint))
    };
    if let Some(taint) = node.record.taints.iter().find(is_untolerated) {
        return Err(FilterFailure::UntoleratedTaint(taint.key.clone()));
    }
    let allowed = workloads
        .iter()
        .all(|workload| workload.pod_requirements.matches_node(&node.record));
    if allowed {
        Ok(())
    } else {
        Err(FilterFailure::AffinityMismatch)
    }
}

fn tolerates_taint(workload: &WorkloadRequirements, taint: &Taint) -> bool {
    workload.pod_requirements.tolerates(taint)
        || (workload.category == WorkloadCategory::Daemon
            && DAEMON_SET_TOLERATED_TAINTS.contains(&taint.key.as_str()))
}
