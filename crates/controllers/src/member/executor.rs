//! Sends write operations to a member, and records each result in the cache.

use std::sync::Arc;

use jiff::Timestamp;
use landfall_api::well_known;
use landfall_multicluster::{Cluster, Error, ObjectKey, ResourcePath};
use landfall_planner::{
    Problem, ProblemReason,
    diff::{ControllerPatch, RetryPolicy, WriteEffect, WriteOperation},
    manifest::ObjectId,
    observed::WireObject,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use smol_str::SmolStr;

use super::{
    controller::MemberController,
    error::{AssignmentError, build_write_failure, is_disconnected},
    named_watches::add_named_watch,
    owned_watches::resolve_collection_path,
    watches::handle_namespace,
};
use crate::object::{FULL_WRITE, METADATA_WRITE, POD_SECURITY_LABEL, to_json};

const DELETION_COST_ANNOTATION: &str = "controller.kubernetes.io/pod-deletion-cost";

/// Records that a write to `target` was rejected with `problem`, and starts its backoff.
pub fn record_write_failure(
    member: &MemberController,
    key: &ObjectKey,
    target: SmolStr,
    problem: Problem,
    policy: RetryPolicy,
) {
    if let Some(mut state) = member.lock_state() {
        state.cache.record_write_failure(
            &member.name,
            key,
            target,
            problem,
            policy,
            Timestamp::now(),
        );
    }
}

/// Creates the namespace of `key` if it is missing and `operations` create an object in it.
pub async fn ensure_namespace(
    member: &MemberController,
    key: &ObjectKey,
    operations: &[WriteOperation],
) -> Result<(), AssignmentError> {
    let is_missing = || {
        member.lock_state().is_some_and(|state| {
            state
                .cache
                .member(&member.name)
                .is_some_and(|cache| !cache.has_namespace(&key.namespace))
        })
    };
    if !operations.iter().any(WriteOperation::is_create) || !is_missing() {
        return Ok(());
    }
    let _guard = member.namespace_lock.lock().await;
    if !is_missing() {
        return Ok(());
    }
    let security_level = member
        .lock_state()
        .and_then(|state| {
            state
                .cache
                .placement_policy()
                .get_security_level(&key.namespace)
        })
        .ok_or(AssignmentError::HubNamespaceUnknown)?;
    let body = to_json(&json!({"metadata": {
        "name": key.namespace,
        "labels": {well_known::TENANT: "true", POD_SECURITY_LABEL: security_level.to_string()},
        "annotations": {well_known::FLEET: member.context.fleet_id},
    }}));
    let path = ResourcePath::new("v1", "namespaces");
    let error = match member.cluster().create(&path, body, METADATA_WRITE).await {
        Ok(namespace) => {
            if let Some(mut state) = member.lock_state() {
                let namespace_key = ObjectKey::cluster_scoped(key.namespace.clone());
                handle_namespace(&mut state, &member.name, namespace_key, Some(namespace));
            }
            return Ok(());
        }
        Err(error) => error,
    };
    // After a conflict, the watch delivers the namespace with the labels that decide its owner.
    if !is_disconnected(&error) && !error.is_conflict() {
        let (problem, policy) = build_write_failure(
            &error,
            format_args!("cannot create namespace {}: {error}", key.namespace),
        );
        for operation in operations {
            record_write_failure(
                member,
                key,
                operation.to_target_key(),
                problem.clone(),
                policy,
            );
        }
    }
    Err(AssignmentError::CreateNamespace(error))
}

/// Executes `operation` for the SelectiveDeployment `key`.
///
/// An error means that the whole reconcile must be retried. A rejection by the member is not an
/// error: it is recorded, and reported in status. A transient failure is recorded and is also an
/// error, so that the writes which depend on `operation` are not sent in this pass.
pub async fn execute_operation(
    member: &Arc<MemberController>,
    key: &ObjectKey,
    operation: &WriteOperation,
) -> Result<(), AssignmentError> {
    let error = match send_operation(member, &key.namespace, operation).await {
        Ok(response) => {
            record_write(member, key, operation, response);
            return Ok(());
        }
        Err(error) => error,
    };
    let target = operation.to_target_key();
    let message = describe_error(operation, &error);
    let (problem, policy) = match (operation, error.code()) {
        // An overloaded API server responds with 429 too.
        (WriteOperation::Evict { .. }, Some(429)) if message.contains("disruption budget") => {
            let message = format!(
                "{target} must be evicted, but a PodDisruptionBudget blocks the eviction: \
                 {message}; add a replica or loosen the budget"
            );
            (
                ProblemReason::OutsideSelection.with_message(message),
                RetryPolicy::Transient,
            )
        }
        // The pod has already been deleted or replaced.
        (
            WriteOperation::Evict { .. } | WriteOperation::LowerDeletionCost { .. },
            Some(404 | 409),
        ) => return Ok(()),
        // An object without the fleet's label has this name. Watch it to resolve the ownership.
        (WriteOperation::Apply { id, .. }, Some(409)) if operation.is_create() => {
            if let Some(mut state) = member.lock_state() {
                add_named_watch(member, &mut state.cache, key, id);
            }
            return Ok(());
        }
        (WriteOperation::Apply { .. }, Some(500)) if is_schema_error(&error) => (
            ProblemReason::ApplyFailed.with_message(format_args!(
                "{target}: {message}; correct the field in the manifest"
            )),
            RetryPolicy::Permanent,
        ),
        _ if is_stale_cache_error(operation, &error) || is_disconnected(&error) => {
            return Err(AssignmentError::Write { target, message });
        }
        _ => build_write_failure(&error, format_args!("{target}: {message}")),
    };
    tracing::warn!(
        member = %member.name,
        deployment = %key,
        detail = ?problem.message,
        "the member refused a write"
    );
    let is_transient = problem.reason == ProblemReason::ApplyRetrying;
    record_write_failure(member, key, target.clone(), problem, policy);
    if is_transient {
        return Err(AssignmentError::Write { target, message });
    }
    Ok(())
}

/// Whether `error` rejects an unknown or mistyped field. Server-side apply reports that as HTTP
/// 500.
fn is_schema_error(error: &Error) -> bool {
    error
        .as_api_error()
        .is_some_and(|api| api.message.contains("failed to create typed patch object"))
}

/// Whether `error` shows that `operation` was computed from an outdated object.
fn is_stale_cache_error(operation: &WriteOperation, error: &Error) -> bool {
    error.code() == Some(409) || (error.code() == Some(404) && !operation.is_create())
}

/// Returns the member's message for `error`, unless it could quote the data of a Secret.
fn describe_error(operation: &WriteOperation, error: &Error) -> String {
    let is_secret = operation
        .id()
        .is_some_and(|id| id.kind.is_builtin_named("Secret"));
    match error.as_api_error() {
        Some(api) if is_secret && !matches!(api.code, 403 | 404 | 429) => format!(
            "refused with HTTP {} {}; run `kubectl apply --dry-run=server` in the member to see \
             the cause",
            api.code, api.reason
        ),
        _ => error.to_string(),
    }
}

/// Sends `operation`. Returns the written object if the cache can assume it.
async fn send_operation(
    member: &MemberController,
    namespace: &SmolStr,
    operation: &WriteOperation,
) -> Result<Option<WireObject>, Error> {
    let cluster = member.cluster();
    let resolve_path = async |id: &ObjectId| {
        let collection = resolve_collection_path(member, &id.kind).await?;
        Ok::<_, Error>(
            collection
                .in_namespace(namespace.clone())
                .with_name(id.name.clone()),
        )
    };
    match operation {
        WriteOperation::Apply { id, body, .. } => {
            return apply_object(cluster, namespace, id, body).await.map(Some);
        }
        WriteOperation::Patch { id, patch, .. } => {
            let path = resolve_path(id).await?;
            return cluster
                .merge_patch(&path, to_json(patch), FULL_WRITE)
                .await
                .map(Some);
        }
        WriteOperation::Release { id, patch, .. } => {
            send_merge_patch(cluster, &resolve_path(id).await?, patch).await?
        }
        WriteOperation::Delete { id, uid } => {
            cluster.delete(&resolve_path(id).await?, Some(uid)).await?;
        }
        WriteOperation::LowerDeletionCost { name } => {
            let annotations = json!({DELETION_COST_ANNOTATION: "-1000000"});
            let patch = json!({"metadata": {"annotations": annotations}});
            send_merge_patch(cluster, &build_pod_path(namespace, name), &patch).await?;
        }
        WriteOperation::Evict {
            name,
            uid,
            controller_patch,
        } => evict_pod(cluster, namespace, name, uid, controller_patch.as_ref()).await?,
    }
    Ok(None)
}

async fn apply_object(
    cluster: &Cluster,
    namespace: &SmolStr,
    id: &ObjectId,
    body: &Value,
) -> Result<WireObject, Error> {
    let api_version = body["apiVersion"].as_str().unwrap_or_default();
    let resource = cluster
        .resolve_kind(api_version, &id.kind.name)
        .await?
        .ok_or_else(|| {
            Error::InvalidRequest(format!(
                "the member does not serve {api_version}; use an API version that it serves"
            ))
        })?;
    let path = resource.to_object_path(&ObjectKey::new(namespace.clone(), id.name.clone()));
    // The cache needs only the metadata of a built-in object that is neither a workload nor a
    // Service, whose node ports it records.
    let is_spec_cached = id.kind.is_workload() || id.kind.is_builtin_named("Service");
    let options = if id.kind.as_builtin().is_some() && !is_spec_cached {
        METADATA_WRITE
    } else {
        FULL_WRITE
    };
    cluster.apply(&path, to_json(body), options).await
}

async fn send_merge_patch(
    cluster: &Cluster,
    path: &ResourcePath,
    patch: &Value,
) -> Result<(), Error> {
    cluster
        .merge_patch::<IgnoredAny>(path, to_json(patch), METADATA_WRITE)
        .await
        .map(drop)
}

fn build_pod_path(namespace: &SmolStr, name: &SmolStr) -> ResourcePath {
    ResourcePath::new("v1", "pods")
        .in_namespace(namespace.clone())
        .with_name(name.clone())
}

/// Evicts the pod `name`, after applying `controller_patch` to its ReplicaSet or Job. If that
/// object does not belong to the patch's workload, neither it nor the pod is changed.
async fn evict_pod(
    cluster: &Cluster,
    namespace: &SmolStr,
    name: &SmolStr,
    uid: &str,
    controller_patch: Option<&ControllerPatch>,
) -> Result<(), Error> {
    let pod_path = build_pod_path(namespace, name);
    if let Some(ControllerPatch { workload, patch }) = controller_patch {
        let pod: Value = cluster.get(&pod_path).await?;
        let reference = get_controller_reference(&pod);
        let collection = if reference["kind"] == "Job" {
            ResourcePath::new("batch/v1", "jobs")
        } else {
            ResourcePath::new("apps/v1", "replicasets")
        };
        let controller_path = collection
            .in_namespace(namespace.clone())
            .with_name(reference["name"].as_str().unwrap_or_default());
        let controller: Value = cluster.get(&controller_path).await?;
        let parent = get_controller_reference(&controller);
        if parent["kind"] != *workload.kind.name || parent["name"] != *workload.name {
            return Ok(());
        }
        let mut patch = patch.clone();
        patch["metadata"]["uid"] = controller["metadata"]["uid"].clone();
        send_merge_patch(cluster, &controller_path, &patch).await?;
    }
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        "deleteOptions": {"preconditions": {"uid": uid}},
    });
    let path = pod_path.with_subresource("eviction");
    cluster
        .create::<IgnoredAny>(&path, to_json(&eviction), FULL_WRITE)
        .await
        .map(drop)
}

/// Returns the owner reference of the controller of `object`, or null.
fn get_controller_reference(object: &Value) -> &Value {
    let mut references = object["metadata"]["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten();
    references
        .find(|reference| reference["controller"] == true)
        .unwrap_or(&Value::Null)
}

/// Assumes a successful write in the cache, so that the next pass neither repeats it nor waits for
/// the watch.
fn record_write(
    member: &MemberController,
    key: &ObjectKey,
    operation: &WriteOperation,
    response: Option<WireObject>,
) {
    tracing::debug!(target = ?operation.to_target_key(), effect = ?operation.effect(), "written");
    if operation.effect() == Some(WriteEffect::Repair) {
        member.context.metrics.drift_repairs.inc();
    }
    let observed = response
        .zip(operation.id())
        .map(|(object, id)| object.into_observed(&id.kind));
    member.update_cache(|cache| {
        cache.record_write(&member.name, key, operation, observed, Timestamp::now())
    });
}
