//! Decides whether a rendered object must be written, and builds the write.

use landfall_api::{deployment::ReplicaMode, well_known};
use serde_json::{Value, json};

use super::{WriteEffect, WriteOperation, managed_fields, restarts};
use crate::{
    assignment::DesiredState,
    health::RestartAnnotations,
    manifest::{ensure_object_at, remove_fields},
    observed::{ObjectRole, ObservedObject},
    render::{self, DesiredObject},
};

/// A `resourceVersion` that no object has. An apply with it creates a missing object, and fails if
/// the object exists.
const CREATE_ONLY_RESOURCE_VERSION: &str = "1";

/// Builds an apply that creates `object`, and fails if it exists.
pub fn build_create_operation(
    object: &DesiredObject,
    annotations: &RestartAnnotations,
    effect: WriteEffect,
) -> WriteOperation {
    build_apply_operation(
        object,
        restarts::build_annotated_body(object, annotations),
        object.replicas,
        ("resourceVersion", CREATE_ONLY_RESOURCE_VERSION),
        effect,
    )
}

fn get_live_replicas(observed: &ObservedObject) -> Option<u32> {
    observed.workload.as_ref()?.replicas
}

/// Returns the replica count that Landfall enforces, or `None` if another controller sets it.
pub fn compute_managed_replicas(
    desired: &DesiredState,
    object: &DesiredObject,
    observed: &ObservedObject,
) -> Option<u32> {
    let is_per_cluster = desired.revision.spec.content.replicas == ReplicaMode::PerCluster;
    if !object.id.kind.is_replicated()
        || object.has_autoscaler
        || (is_per_cluster && observed.autoscaled)
    {
        return None;
    }
    object
        .replicas
        .or((observed.owns_replicas || get_live_replicas(observed) == Some(1)).then_some(1))
}

/// Builds the write that makes `observed` match `object` with `replicas` and `annotations`, or
/// returns `None` if it
/// matches. `must_suspend` suspends a Job.
pub fn build_update_operation(
    desired: &DesiredState,
    object: &DesiredObject,
    observed: &ObservedObject,
    replicas: Option<u32>,
    annotations: &RestartAnnotations,
    must_suspend: bool,
) -> Option<WriteOperation> {
    let labels = observed.owner_labels.as_ref();
    if labels.is_some_and(|labels| labels.orphaned) {
        // The label was set by a patch, so an apply would not remove it.
        let patch =
            json!({"metadata": {"uid": observed.uid, "labels": {well_known::ORPHANED: null}}});
        return Some(WriteOperation::Patch {
            id: object.id.clone(),
            patch,
            effect: WriteEffect::Relabel,
        });
    }
    let owns_replicas = observed.owns_replicas;
    let live_replicas = get_live_replicas(observed);
    let replicas = match replicas {
        Some(1) if object.replicas.is_none() && !owns_replicas => None,
        // Omitting the field before an autoscaler owns it would reset the replicas to 1.
        None if owns_replicas => live_replicas,
        replicas => replicas,
    };
    let changes_replicas = replicas.is_some() && replicas != live_replicas;
    let has_current_labels = labels.is_some_and(|labels| {
        labels.verified
            && labels.owner == desired.owner.key.name
            && labels.owner_uid == desired.owner.uid
            && labels.revision == desired.revision.digest
            && labels.role == object.role
            && (object.role != ObjectRole::Manifest
                || labels.member_values == desired.member_values)
    });
    let live_annotations = observed
        .workload
        .as_ref()
        .map(|workload| workload.restart_annotations());
    let effect = match labels.map_or("", |labels| labels.hash.as_str()) {
        _ if live_annotations.is_some_and(|live| restarts::requires_restart(annotations, live)) => {
            WriteEffect::Restart
        }
        hash if hash != object.hash && render::is_pod_template_changed(hash, &object.hash) => {
            WriteEffect::Restart
        }
        hash if hash != object.hash || (changes_replicas && owns_replicas) => WriteEffect::Change,
        _ if !has_current_labels => {
            if changes_replicas {
                WriteEffect::Change
            } else {
                WriteEffect::Relabel
            }
        }
        _ if changes_replicas || has_drifted(object, observed) => WriteEffect::Repair,
        _ if must_suspend && observed.workload.as_ref().is_some_and(|job| !job.suspended) => {
            WriteEffect::Change
        }
        _ if live_annotations
            .is_some_and(|live| restarts::must_record_outdated_data(annotations, live)) =>
        {
            WriteEffect::Relabel
        }
        _ => return None,
    };
    let mut body = restarts::build_annotated_body(object, annotations);
    if object.job_digest.is_some() {
        body = render::with_select_key(
            &object.id,
            body,
            observed.select_key().map(|key| key.as_str()),
            &desired.owner.fleet_id,
        );
    }
    if must_suspend {
        ensure_object_at(&mut body, &["spec"]).insert("suspend".into(), true.into());
    }
    Some(build_apply_operation(
        object,
        body,
        replicas,
        ("uid", &observed.uid),
        effect,
    ))
}

fn has_drifted(object: &DesiredObject, observed: &ObservedObject) -> bool {
    let Some(fields) = &observed.unchecked_fields else {
        return false;
    };
    let owned_fields = serde_json::from_str(fields).unwrap_or_default();
    if object.job_digest.is_some() {
        // A Job's template is immutable, and may have the node label of an earlier revision.
        let mut job = object.body.clone();
        remove_fields(&mut job, "/spec", &["template"]);
        return !managed_fields::owns_all_fields(&owned_fields, &job, None);
    }
    let live_spec = observed
        .custom_spec
        .as_ref()
        .and_then(|spec| serde_json::from_str(spec).ok());
    !managed_fields::owns_all_fields(&owned_fields, &object.body, live_spec.as_ref())
}

fn build_apply_operation(
    object: &DesiredObject,
    mut body: Value,
    replicas: Option<u32>,
    (precondition_field, precondition_value): (&str, &str),
    effect: WriteEffect,
) -> WriteOperation {
    ensure_object_at(&mut body, &["metadata"])
        .insert(precondition_field.into(), precondition_value.into());
    if let Some(replicas) = replicas {
        ensure_object_at(&mut body, &["spec"]).insert("replicas".into(), replicas.into());
    }
    WriteOperation::Apply {
        id: object.id.clone(),
        body,
        effect,
        job_digest: object.job_digest.clone(),
    }
}
