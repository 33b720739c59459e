//! Validates and authorizes manifests, both as written and after overrides.

use std::collections::BTreeSet;

use landfall_api::{deployment::ReplicaMode, kinds::Kind};
use landfall_rbac::TenantPermissions;
use serde_json::Value;

use super::pod_security::find_violation;
use crate::{
    manifest::{ObjectId, is_path_safe},
    problem::{Problem, ProblemReason, build_invalid_spec_problem},
    workload,
};

/// Validates `manifests` for `namespace`, independently of the tenant's permissions. Returns the
/// identity of each.
pub fn validate_manifests(
    manifests: &[Value],
    namespace: &str,
    mode: ReplicaMode,
) -> Result<Vec<ObjectId>, Problem> {
    let mut seen_ids = BTreeSet::new();
    let validate_manifest = |(index, manifest): (usize, &Value)| {
        let id = ObjectId::from_manifest(manifest).map_err(|field| {
            build_invalid_spec_problem(format_args!("manifests[{index}].{field}"), "is required")
        })?;
        validate_scope(&id, manifest, namespace)?;
        validate_fields(&id, manifest, mode).map_err(|cause| {
            build_invalid_spec_problem(format_args!("manifests[{index}] ({id})"), cause)
        })?;
        if !seen_ids.insert(id.clone()) {
            return Err(build_invalid_spec_problem(
                format_args!("manifests[{index}]"),
                format_args!("{id} appears twice; keep one"),
            ));
        }
        Ok(id)
    };
    let ids = manifests
        .iter()
        .enumerate()
        .map(validate_manifest)
        .collect::<Result<Box<[_]>, _>>()?
        .into_vec();
    match find_autoscaled_workloads(manifests).next() {
        Some(id) if mode != ReplicaMode::PerCluster => Err(build_invalid_spec_problem(
            "replicas",
            format_args!("{mode:?} conflicts with the autoscaler of {id}; use PerCluster"),
        )),
        _ => Ok(ids),
    }
}

fn validate_scope(id: &ObjectId, manifest: &Value, namespace: &str) -> Result<(), Problem> {
    if id.kind.is_cluster_scoped() {
        return Err(build_cluster_scoped_problem(id));
    }
    let manifest_namespace = manifest["metadata"]["namespace"].as_str().unwrap_or("");
    if manifest_namespace.is_empty() || manifest_namespace == namespace {
        return Ok(());
    }
    Err(ProblemReason::Forbidden.with_message(format_args!(
        "{id} names namespace {manifest_namespace}, but objects are created in {namespace}; \
         remove its metadata.namespace"
    )))
}

/// Builds the problem that rejects the cluster-scoped object `id`.
pub fn build_cluster_scoped_problem(id: &ObjectId) -> Problem {
    ProblemReason::Forbidden.with_message(format_args!(
        "{id} is cluster-scoped; remove it, and install it in the members another way"
    ))
}

fn validate_fields(id: &ObjectId, manifest: &Value, mode: ReplicaMode) -> Result<(), &'static str> {
    let api_version = manifest["apiVersion"].as_str().unwrap_or_default();
    let is_valid_segment = |part: &str| {
        is_path_safe(part)
            && part
                .chars()
                .all(|character| character.is_ascii_alphanumeric() || "-.".contains(character))
    };
    let pod_spec = workload::get_pod_template(&id.kind, manifest)
        .map_or(&Value::Null, |template| &template["spec"]);
    let replicas = &manifest["spec"]["replicas"];
    if !api_version.splitn(2, '/').all(is_valid_segment) {
        Err("apiVersion must be a version, or group/version")
    } else if !is_path_safe(&id.name) {
        Err("metadata.name must be at most 253 characters, without '/', '%' or ','")
    } else if id.kind.is_bare_pod() {
        Err("a bare Pod cannot be moved or restarted; use a Deployment or a Job")
    } else if id.kind.is_workload() && !pod_spec["containers"].is_array() {
        Err("the pod template has no containers")
    } else if pod_spec["nodeName"]
        .as_str()
        .is_some_and(|node| !node.is_empty())
    {
        Err("nodeName bypasses the selection; use selectors[].nodes")
    } else if id.kind.is_replicated()
        && !replicas.is_null()
        && workload::get_spec_replicas(manifest).is_none()
    {
        Err("spec.replicas must be a whole number, without quotes")
    } else if id.kind.is_builtin_named("StatefulSet") && mode == ReplicaMode::PerNode {
        Err(
            "replicas: PerNode cannot scale a StatefulSet, which drops its highest ordinal; use \
             PerCluster",
        )
    } else {
        Ok(())
    }
}

/// Lists the workloads that the autoscalers among `manifests` target.
pub fn find_autoscaled_workloads(manifests: &[Value]) -> impl Iterator<Item = ObjectId> {
    manifests
        .iter()
        .filter_map(find_scale_target)
        .filter(|id| id.kind.is_replicated())
}

/// Returns the object that `manifest` scales, if it is an autoscaler. The target's defaults are
/// those of KEDA.
pub fn find_scale_target(manifest: &Value) -> Option<ObjectId> {
    let target = &manifest["spec"]["scaleTargetRef"];
    let name = target["name"].as_str()?;
    let kind_name = target["kind"].as_str().unwrap_or("Deployment");
    let api_version = target["apiVersion"].as_str().unwrap_or("apps/v1");
    Some(ObjectId {
        kind: Kind::from_api_version(api_version, kind_name),
        name: name.into(),
    })
}

/// Checks that `permissions`, the tenant's in one member, allow `manifests`, whose identities are
/// `ids`.
pub fn authorize_manifests(
    ids: &[ObjectId],
    manifests: &[Value],
    permissions: &TenantPermissions,
) -> Result<(), Problem> {
    for (id, manifest) in ids.iter().zip(manifests) {
        authorize_kind(id, permissions)?;
        if id.kind.is_rbac() {
            let all_manifests: Vec<_> = manifests.iter().collect();
            permissions
                .check_rbac_manifest(manifest, &all_manifests)
                .map_err(|cause| ProblemReason::Forbidden.with_message(cause))?;
        }
        authorize_privileges(id, manifest, permissions)?;
    }
    Ok(())
}

/// Checks that `permissions` allow the kind of `id`.
pub(super) fn authorize_kind(
    id: &ObjectId,
    permissions: &TenantPermissions,
) -> Result<(), Problem> {
    if id.kind.as_builtin().is_none() && !permissions.allows_kind(&id.kind.group, &id.kind.name) {
        return Err(ProblemReason::Forbidden.with_message(format_args!(
            "{id} is not a default kind; bind this tenant to a FleetRole with {} in \
             placement.extraKinds",
            id.kind
        )));
    }
    Ok(())
}

/// Checks `manifest` against `allowPrivileged` and the tenant's Pod Security level.
pub(super) fn authorize_privileges(
    id: &ObjectId,
    manifest: &Value,
    permissions: &TenantPermissions,
) -> Result<(), Problem> {
    let require_privilege = |field: std::fmt::Arguments<'_>| {
        if permissions.allows_privileged {
            return Ok(());
        }
        Err(ProblemReason::Forbidden.with_message(format_args!(
            "{id} sets {field}; remove it, or bind this tenant to a FleetRole with \
             placement.allowPrivileged: true"
        )))
    };
    let mut external_ips = workload::iter_items(&manifest["spec"]["externalIPs"]);
    if id.kind.is_builtin_named("Service") && external_ips.next().is_some() {
        require_privilege(format_args!("externalIPs"))?;
    }
    let level = permissions.security_level;
    let authorize_template = |template: &Value| {
        let priority_class = template["spec"]["priorityClassName"].as_str();
        if let Some(name) = priority_class.filter(|name| name.starts_with("system-")) {
            require_privilege(format_args!("priorityClassName {name}"))?;
        }
        match find_violation(template, level) {
            Some(violation) => Err(ProblemReason::Forbidden.with_message(format_args!(
                "{id} violates PodSecurity level {level} of the hub namespace: {violation}; change \
                 the pod template, or the label pod-security.kubernetes.io/enforce of that \
                 namespace"
            ))),
            None => Ok(()),
        }
    };
    if id.kind.as_builtin().is_none() {
        return visit_nested_templates(&manifest["spec"], &authorize_template);
    }
    workload::get_pod_template(&id.kind, manifest).map_or(Ok(()), authorize_template)
}

/// Calls `visit` on each pod template in `value`, a part of a custom resource, at any depth.
fn visit_nested_templates(
    value: &Value,
    visit: &impl Fn(&Value) -> Result<(), Problem>,
) -> Result<(), Problem> {
    if value["spec"]["containers"].is_array() {
        return visit(value);
    }
    let fields = value.as_object().into_iter().flat_map(|map| map.values());
    fields
        .chain(workload::iter_items(value))
        .try_for_each(|child| visit_nested_templates(child, visit))
}

/// Validates the entry `id` of `spec.existing`.
pub fn validate_existing_workload(
    id: &ObjectId,
    manifest_ids: &[ObjectId],
    mode: ReplicaMode,
) -> Result<(), &'static str> {
    if !id.kind.is_workload() || id.kind.is_builtin_named("Job") {
        Err(
            "kind must be Deployment, DaemonSet, StatefulSet, ReplicaSet or CronJob; a Job's \
             template cannot change",
        )
    } else if manifest_ids.contains(id) {
        Err("the workload is also in manifests; keep one")
    } else if mode == ReplicaMode::Total && id.kind.is_replicated() {
        Err(
            "replicas: Total needs a single replica count to divide; use manifests, PerCluster or \
             PerNode",
        )
    } else if mode == ReplicaMode::PerNode && id.kind.is_builtin_named("StatefulSet") {
        Err(
            "replicas: PerNode cannot scale a StatefulSet, which drops its highest ordinal; use \
             PerCluster",
        )
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn authorize_object(manifest: &Value, allows_privileged: bool) -> Result<(), Problem> {
        let mut permissions = TenantPermissions::default();
        permissions.allows_privileged = allows_privileged;
        let id = ObjectId::from_manifest(manifest).unwrap();
        authorize_privileges(&id, manifest, &permissions)
    }

    fn build_manifest(api_version: &str, kind: &str, spec: Value) -> Value {
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, "spec": spec})
    }

    #[test]
    fn privileged_fields_need_allow_privileged() {
        let pod_spec = json!({"containers": [], "priorityClassName": "system-node-critical"});
        let job = json!({"template": {"spec": pod_spec}});
        for manifest in [
            build_manifest("v1", "Service", json!({"externalIPs": ["192.0.2.1"]})),
            build_manifest("batch/v1", "CronJob", json!({"jobTemplate": {"spec": job}})),
            build_manifest("example.com/v1", "Pipeline", json!({"steps": [job]})),
            build_manifest("batch/v1", "Job", job),
        ] {
            let message = authorize_object(&manifest, false).unwrap_err().message;
            assert!(message.contains("allowPrivileged"), "{message}");
            assert_eq!(authorize_object(&manifest, true), Ok(()));
        }
    }

    #[test]
    fn empty_external_ips_need_no_permission() {
        let service = build_manifest("v1", "Service", json!({"externalIPs": []}));
        assert_eq!(authorize_object(&service, false), Ok(()));
    }

    #[test]
    fn allow_privileged_does_not_lift_the_security_level() {
        let spec = json!({"template": {"spec": {"containers": [], "hostPID": true}}});
        let problem = authorize_object(&build_manifest("batch/v1", "Job", spec), true);
        assert!(problem.unwrap_err().message.contains("hostPID"));
    }

    #[test]
    fn autoscaler_of_another_group_targets_no_workload() {
        for (api_version, expected_count) in [("apps/v1", 1), ("example.com/v1", 0)] {
            let target = json!({"apiVersion": api_version, "kind": "Deployment", "name": "web"});
            let manifests = [json!({"spec": {"scaleTargetRef": target}})];
            assert_eq!(
                find_autoscaled_workloads(&manifests).count(),
                expected_count
            );
        }
    }
}
