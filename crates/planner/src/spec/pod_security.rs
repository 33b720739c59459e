//! Checks a pod template against the Pod Security Standards of Kubernetes 1.34.
//!
//! A member enforces only the label of its own namespace, which Landfall may not be allowed to set.
//! This check applies the level of the hub namespace in every member.

use std::iter;

use landfall_rbac::SecurityLevel;
use serde_json::Value;

use crate::workload::{iter_containers, iter_items};

const BASELINE_CAPABILITIES: &[&str] = &[
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const SAFE_SYSCTLS: &[&str] = &[
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
const CONFINED_PROFILE_TYPES: &[&str] = &["RuntimeDefault", "Localhost"];
/// The fields of a pod's or container's `securityContext` that `baseline` limits, each with the
/// values that it allows besides the empty string.
const BASELINE_CONTEXT_VALUES: [(&[&str], &[&str]); 6] = [
    (&["appArmorProfile", "type"], CONFINED_PROFILE_TYPES),
    (&["seccompProfile", "type"], CONFINED_PROFILE_TYPES),
    (&["procMount"], &["Default"]),
    (&["seLinuxOptions", "user"], &[]),
    (&["seLinuxOptions", "role"], &[]),
    (
        &["seLinuxOptions", "type"],
        &[
            "container_t",
            "container_init_t",
            "container_kvm_t",
            "container_engine_t",
        ],
    ),
];
/// The fields that `restricted` allows in a volume.
const RESTRICTED_VOLUME_FIELDS: &[&str] = &[
    "name",
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];
const APP_ARMOR_ANNOTATION_PREFIX: &str = "container.apparmor.security.beta.kubernetes.io/";

/// Returns the first requirement of `level` that the pod `template` violates.
pub fn find_violation(template: &Value, level: SecurityLevel) -> Option<String> {
    match level {
        SecurityLevel::Privileged => None,
        SecurityLevel::Baseline => check_baseline(template).err(),
        SecurityLevel::Restricted => check_baseline(template)
            .and_then(|()| check_restricted(&template["spec"]))
            .err(),
    }
}

fn check_baseline(template: &Value) -> Result<(), String> {
    let spec = &template["spec"];
    for field in ["hostNetwork", "hostPID", "hostIPC"] {
        require(
            spec[field] != true,
            format_args!("{field} must not be true"),
        )?;
    }
    for volume in iter_items(&spec["volumes"]) {
        require(
            volume["hostPath"].is_null(),
            "a volume must not be a hostPath",
        )?;
    }
    for sysctl in iter_items(&spec["securityContext"]["sysctls"]) {
        let name = &sysctl["name"];
        require(
            is_one_of(name, SAFE_SYSCTLS),
            format_args!("sysctl {name} must not be set"),
        )?;
    }
    for (key, profile) in template["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flatten()
    {
        let profile = profile.as_str().unwrap_or_default();
        let is_confined =
            matches!(profile, "" | "runtime/default") || profile.starts_with("localhost/");
        require(
            is_confined || !key.starts_with(APP_ARMOR_ANNOTATION_PREFIX),
            format_args!("annotation {key} must be runtime/default or localhost/*"),
        )?;
    }
    iter_security_contexts(spec).try_for_each(check_baseline_context)?;
    iter_containers(spec).try_for_each(check_host_access)
}

fn check_baseline_context(context: &Value) -> Result<(), String> {
    require(context["privileged"] != true, "privileged must not be true")?;
    require(
        context["windowsOptions"]["hostProcess"] != true,
        "hostProcess must not be true",
    )?;
    for (path, allowed) in BASELINE_CONTEXT_VALUES {
        let value = path.iter().fold(context, |value, key| &value[*key]);
        if !is_unset(value) && !is_one_of(value, allowed) {
            return Err(format!("{} must not be {value}", path.join(".")));
        }
    }
    check_added_capabilities(context, BASELINE_CAPABILITIES)
}

/// Checks the ports, probes and lifecycle hooks of `container`.
fn check_host_access(container: &Value) -> Result<(), String> {
    for port in iter_items(&container["ports"]) {
        require(is_unset(&port["hostPort"]), "hostPort must not be set")?;
    }
    for handler in [
        &container["livenessProbe"],
        &container["readinessProbe"],
        &container["startupProbe"],
        &container["lifecycle"]["postStart"],
        &container["lifecycle"]["preStop"],
    ] {
        require(
            is_unset(&handler["httpGet"]["host"]) && is_unset(&handler["tcpSocket"]["host"]),
            "a probe or lifecycle hook must not set host",
        )?;
    }
    Ok(())
}

fn check_restricted(spec: &Value) -> Result<(), String> {
    let volumes = iter_items(&spec["volumes"]).filter_map(Value::as_object);
    for field in volumes.flat_map(|volume| volume.keys()) {
        require(
            RESTRICTED_VOLUME_FIELDS.contains(&field.as_str()),
            format_args!("a volume must not be of type {field}"),
        )?;
    }
    for context in iter_security_contexts(spec) {
        require(
            context["runAsUser"].as_f64() != Some(0.0),
            "runAsUser must not be 0",
        )?;
        require(
            context["runAsNonRoot"] != false,
            "runAsNonRoot must not be false",
        )?;
    }
    let pod_context = &spec["securityContext"];
    for container in iter_containers(spec) {
        let context = &container["securityContext"];
        require(
            context["runAsNonRoot"] == true || pod_context["runAsNonRoot"] == true,
            "the pod or each container must set runAsNonRoot: true",
        )?;
        if spec["os"]["name"] != "windows" {
            check_restricted_linux_context(context, pod_context)?;
        }
    }
    Ok(())
}

fn check_restricted_linux_context(context: &Value, pod_context: &Value) -> Result<(), String> {
    require(
        context["allowPrivilegeEscalation"] == false,
        "each container must set allowPrivilegeEscalation: false",
    )?;
    let is_confined =
        |context: &Value| is_one_of(&context["seccompProfile"]["type"], CONFINED_PROFILE_TYPES);
    require(
        is_confined(context) || is_confined(pod_context),
        "the pod or each container must set seccompProfile.type to RuntimeDefault or Localhost",
    )?;
    require(
        iter_items(&context["capabilities"]["drop"]).any(|capability| capability == "ALL"),
        "each container must list ALL in capabilities.drop",
    )?;
    check_added_capabilities(context, &["NET_BIND_SERVICE"])
}

fn check_added_capabilities(context: &Value, allowed: &[&str]) -> Result<(), String> {
    iter_items(&context["capabilities"]["add"]).try_for_each(|capability| {
        require(
            is_one_of(capability, allowed),
            format_args!("capabilities.add must not list {capability}"),
        )
    })
}

/// Iterates over the `securityContext` of the pod `spec` and of each of its containers.
fn iter_security_contexts(spec: &Value) -> impl Iterator<Item = &Value> {
    iter::once(spec)
        .chain(iter_containers(spec))
        .map(|owner| &owner["securityContext"])
}

/// Returns whether `value` is absent, or the zero value of a string or number.
fn is_unset(value: &Value) -> bool {
    value.is_null() || value == "" || value.as_f64() == Some(0.0)
}

fn is_one_of(value: &Value, allowed: &[&str]) -> bool {
    value.as_str().is_some_and(|text| allowed.contains(&text))
}

fn require(is_satisfied: bool, requirement: impl ToString) -> Result<(), String> {
    if is_satisfied {
        Ok(())
    } else {
        Err(requirement.to_string())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_level_allows_less_than_the_previous_one() {
        use SecurityLevel::{Baseline, Privileged, Restricted};

        let hardened = json!({
            "runAsNonRoot": true,
            "allowPrivilegeEscalation": false,
            "seccompProfile": {"type": "RuntimeDefault"},
            "capabilities": {"drop": ["ALL"]},
        });
        for (context, strictest_allowing_level) in [
            (json!({"privileged": true}), Privileged),
            (json!({}), Baseline),
            (hardened, Restricted),
        ] {
            let template = json!({"spec": {"initContainers": [{"securityContext": context}]}});
            for level in [Privileged, Baseline, Restricted] {
                let violation = find_violation(&template, level);
                assert_eq!(
                    violation.is_none(),
                    level <= strictest_allowing_level,
                    "{context}"
                );
            }
        }
    }
}
