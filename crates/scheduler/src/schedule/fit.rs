//! Checks whether pods fit in a node's resources and host ports, like kube-scheduler's
//! `NodeResourcesFit` and `NodePorts` plugins.

use smol_str::SmolStr;

use crate::{
    FilterFailure, IndexedNode, Resources,
    records::{HostPort, ResourceUsage},
};

type ResourceGetter = fn(&Resources) -> i64;

const STANDARD_RESOURCES: [(&str, ResourceGetter); 3] = [
    ("cpu", |resources| resources.cpu_millis),
    ("memory", |resources| resources.memory_bytes),
    ("pod slots", |resources| resources.pods),
];

/// Whether other owners' reservations count as used. They count when selecting a new node, but
/// never cause an already selected node to be replaced.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReservationMode {
    Include,
    Ignore,
}

/// The request's own pods and reservations on a node. They do not count against the request.
#[derive(Default)]
pub(super) struct OwnUsage {
    pub bound: ResourceUsage,
    pub reserved: ResourceUsage,
    /// The pod counts, by workload index.
    pub pods: Vec<OwnPodCounts>,
}

/// The pod counts of one of the request's workloads on a node.
#[derive(Clone, Copy, Default)]
pub(super) struct OwnPodCounts {
    pub bound: u32,
    /// The bound pods whose requests are at least those of the current pod template.
    pub full_size: u32,
    pub reserved: u32,
}

/// A node's free resources, excluding the request's own usage and including the assumed pods.
pub(super) struct NodeFit<'a> {
    node: &'a IndexedNode,
    own_usage: Option<&'a OwnUsage>,
    reservation_mode: ReservationMode,
    assumed: ResourceUsage,
}

impl<'a> NodeFit<'a> {
    pub fn new(
        node: &'a IndexedNode,
        own_usage: Option<&'a OwnUsage>,
        reservation_mode: ReservationMode,
    ) -> Self {
        Self {
            node,
            own_usage,
            reservation_mode,
            assumed: ResourceUsage::default(),
        }
    }

    /// Counts `pod_count` more pods as using the node's resources.
    pub fn assume_pods(&mut self, usage_per_pod: &ResourceUsage, pod_count: u32) {
        self.assumed.add_pods(usage_per_pod, pod_count.into());
    }

    /// Checks that `pod_count` more pods fit. The error names the first insufficient resource or
    /// conflicting port.
    pub fn check_fit(
        &self,
        usage_per_pod: &ResourceUsage,
        pod_count: u32,
    ) -> Result<(), FilterFailure> {
        if pod_count == 0 {
            return Ok(());
        }
        let requests = &usage_per_pod.resources;
        let is_insufficient = |requested: i64, free: i64| {
            requested > 0 && requested.saturating_mul(pod_count.into()) > free
        };
        for (resource, get_quantity) in STANDARD_RESOURCES {
            if is_insufficient(get_quantity(requests), self.compute_free(get_quantity)) {
                return Err(FilterFailure::InsufficientResource(SmolStr::new_static(
                    resource,
                )));
            }
        }
        if let Some((resource, _)) = requests.other_resources().find(|(name, requested)| {
            is_insufficient(
                *requested,
                self.compute_free(|resources| resources.get_other_resource(name)),
            )
        }) {
            return Err(FilterFailure::InsufficientResource(resource.into()));
        }
        let conflict = usage_per_pod
            .ports
            .iter()
            .find(|port| pod_count > 1 || self.is_port_in_use(port));
        conflict.map_or(Ok(()), |port| {
            Err(FilterFailure::HostPortConflict(port.number))
        })
    }

    /// Returns how many more pods fit.
    pub fn count_free_slots(&self, usage_per_pod: &ResourceUsage) -> u32 {
        let standard = STANDARD_RESOURCES.map(|(_, get_quantity)| {
            (
                get_quantity(&usage_per_pod.resources),
                self.compute_free(get_quantity),
            )
        });
        let others = usage_per_pod
            .resources
            .other_resources()
            .map(|(name, requested)| {
                (
                    requested,
                    self.compute_free(|resources| resources.get_other_resource(name)),
                )
            });
        let by_resource = standard
            .into_iter()
            .chain(others)
            .filter(|(requested, _)| *requested > 0)
            .map(|(requested, free)| free / requested);
        let by_port = usage_per_pod
            .ports
            .iter()
            .map(|port| i64::from(!self.is_port_in_use(port)));
        by_resource
            .chain(by_port)
            .min()
            .unwrap_or(0)
            .clamp(0, u32::MAX.into()) as u32
    }

    fn compute_free(&self, get_quantity: impl Fn(&Resources) -> i64) -> i64 {
        get_quantity(&self.node.record.allocatable)
            .saturating_sub(self.compute_used(|usage| get_quantity(&usage.resources)))
    }

    fn is_port_in_use(&self, port: &HostPort) -> bool {
        self.compute_used(|usage| usage.count_port_conflicts(port) as i64) > 0
    }

    fn compute_used(&self, get_quantity: impl Fn(&ResourceUsage) -> i64) -> i64 {
        let usage = &self.node.usage;
        let bound =
            get_quantity(&usage.bound) - self.own_usage.map_or(0, |own| get_quantity(&own.bound));
        let reserved = match self.reservation_mode {
            ReservationMode::Include => {
                get_quantity(&usage.reserved)
                    - self.own_usage.map_or(0, |own| get_quantity(&own.reserved))
            }
            ReservationMode::Ignore => 0,
        };
        bound
            .saturating_add(reserved)
            .saturating_add(get_quantity(&self.assumed))
    }
}
