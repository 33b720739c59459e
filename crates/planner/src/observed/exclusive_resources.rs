//! The resources with which one object can prevent another from being created or started.

use landfall_api::kinds::Kind;
use serde_json::{Value, value::RawValue};
use smol_str::SmolStr;

use crate::workload::{iter_containers, iter_items};

/// A resource that two objects may be unable to use at the same time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExclusiveResource {
    NodePort(u64),
    HostPort(u64),
    /// The name of a PersistentVolumeClaim.
    VolumeClaim(SmolStr),
}

impl ExclusiveResource {
    /// Lists the resources in `spec`, which belongs to an object of `kind`.
    pub fn list_in_spec(kind: &Kind, spec: &Value) -> Box<[Self]> {
        if kind.is_builtin_named("Service") {
            return iter_items(&spec["ports"])
                .map(|port| &port["nodePort"])
                .chain([&spec["healthCheckNodePort"]])
                .filter_map(Value::as_u64)
                .map(Self::NodePort)
                .collect();
        }
        let pod_spec = &spec["template"]["spec"];
        let port_field = if pod_spec["hostNetwork"] == true {
            "containerPort"
        } else {
            "hostPort"
        };
        let host_ports = iter_containers(pod_spec)
            .flat_map(|container| iter_items(&container["ports"]))
            .filter_map(|port| port[port_field].as_u64())
            .map(Self::HostPort);
        let volume_claims = iter_items(&pod_spec["volumes"])
            .filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
            .map(|name| Self::VolumeClaim(name.into()));
        host_ports.chain(volume_claims).collect()
    }

    /// Like [`Self::list_in_spec`], but does not parse a `spec` that names no such resource.
    pub(super) fn list_in_raw_spec(kind: &Kind, spec: Option<&RawValue>) -> Box<[Self]> {
        const FIELD_NAMES: [&str; 4] = ["nodePort", "hostPort", "hostNetwork", "claimName"];
        spec.map(RawValue::get)
            .filter(|text| FIELD_NAMES.iter().any(|name| text.contains(name)))
            .and_then(|text| serde_json::from_str(text).ok())
            .map(|spec| Self::list_in_spec(kind, &spec))
            .unwrap_or_default()
    }
}
