//! Computes a pod's effective resource requests and host ports, as kube-scheduler does.

use std::collections::BTreeMap;

use serde::Deserialize;
use smol_str::SmolStr;

use super::{
    HostPort, ResourceUsage, Resources, deserialize_null_as_default, resources::ResourceList,
};
use crate::NodeName;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodSpec {
    pub node_name: Option<NodeName>,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    pub node_selector: BTreeMap<SmolStr, SmolStr>,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    containers: Vec<Container>,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    init_containers: Vec<Container>,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    resources: ResourceRequirements,
    overhead: Resources,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    host_network: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    #[serde(deserialize_with = "deserialize_null_as_default")]
    resources: ResourceRequirements,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    ports: Vec<ContainerPort>,
    restart_policy: Option<SmolStr>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResourceRequirements {
    #[serde(deserialize_with = "deserialize_null_as_default")]
    requests: ResourceList,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    limits: ResourceList,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerPort {
    container_port: Option<u16>,
    host_port: Option<u16>,
    protocol: Option<SmolStr>,
    #[serde(rename = "hostIP")]
    host_ip: Option<SmolStr>,
}

impl Container {
    /// Returns the container's requests. An absent request defaults to the limit.
    fn compute_requests(&self) -> Resources {
        Resources::default()
            .with_quantities(&self.resources.limits)
            .with_quantities(&self.resources.requests)
    }

    fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

impl PodSpec {
    pub fn compute_usage(&self) -> ResourceUsage {
        ResourceUsage {
            resources: self.compute_requests(),
            ports: self.collect_host_ports().into(),
        }
    }

    fn compute_requests(&self) -> Resources {
        // Init containers run sequentially, each concurrently with the sidecars that started before
        // it.
        let mut running = Resources::default();
        let mut peak = Resources::default();
        for container in &self.init_containers {
            let mut requests = container.compute_requests();
            requests.add_scaled(&running, 1);
            peak.max_assign(&requests);
            if container.is_sidecar() {
                running = requests;
            }
        }
        for container in &self.containers {
            running.add_scaled(&container.compute_requests(), 1);
        }
        running.max_assign(&peak);

        // A pod-level request replaces the containers' sum. A pod-level limit applies only to a
        // resource that no container requests.
        let limits = Resources::default().with_quantities(&self.resources.limits);
        if running.cpu_millis == 0 {
            running.cpu_millis = limits.cpu_millis;
        }
        if running.memory_bytes == 0 {
            running.memory_bytes = limits.memory_bytes;
        }
        let mut total = running.with_quantities(&self.resources.requests);
        total.add_scaled(&self.overhead, 1);
        total.pods = 1;
        total
    }

    fn collect_host_ports(&self) -> Vec<HostPort> {
        let long_running = self
            .init_containers
            .iter()
            .filter(|container| container.is_sidecar())
            .chain(&self.containers);
        let host_ports = long_running
            .flat_map(|container| &container.ports)
            .filter_map(|port| {
                let host_network_port = port.container_port.filter(|_| self.host_network);
                Some(HostPort {
                    number: port
                        .host_port
                        .filter(|number| *number != 0)
                        .or(host_network_port)?,
                    protocol: port.protocol.clone().unwrap_or(SmolStr::new_static("TCP")),
                    address: port
                        .host_ip
                        .clone()
                        .filter(|address| !["", "0.0.0.0"].contains(&address.as_str())),
                })
            });
        host_ports.collect()
    }
}
