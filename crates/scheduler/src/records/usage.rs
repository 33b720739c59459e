//! The node resources and host ports that pods use.

use smol_str::SmolStr;
use thin_vec::ThinVec;

use super::Resources;

/// The resources and host ports that one or more pods use on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ResourceUsage {
    pub resources: Resources,
    /// One entry for each pod that binds the port.
    pub ports: ThinVec<HostPort>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HostPort {
    pub number: u16,
    pub protocol: SmolStr,
    /// The host IP. `None` means every address.
    pub address: Option<SmolStr>,
}

impl HostPort {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        self.number == other.number
            && self.protocol == other.protocol
            && (self.address.is_none() || other.address.is_none() || self.address == other.address)
    }
}

impl ResourceUsage {
    /// Adds `pod_count` pods that each use `usage_per_pod`. A negative `pod_count` subtracts them.
    pub fn add_pods(&mut self, usage_per_pod: &Self, pod_count: i64) {
        self.resources
            .add_scaled(&usage_per_pod.resources, pod_count);
        for port in &usage_per_pod.ports {
            // Cap the entries for one port: more than a node's pod limit would only use memory.
            for _ in 0..pod_count.unsigned_abs().min(256) {
                if pod_count > 0 {
                    self.ports.push(port.clone());
                } else if let Some(index) = self.ports.iter().position(|used| used == port) {
                    self.ports.swap_remove(index);
                }
            }
        }
    }

    pub fn count_port_conflicts(&self, port: &HostPort) -> usize {
        self.ports
            .iter()
            .filter(|used| used.conflicts_with(port))
            .count()
    }
}
