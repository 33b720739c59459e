//! Writes a SelectiveDeployment's planned status and revisions to the hub when they are due.

use std::sync::Arc;

use kube::Resource;
use landfall_api::{SelectiveDeployment, deployment::SelectiveDeploymentStatus};
use landfall_multicluster::{Action, ObjectKey};
use landfall_planner::status::truncate_status;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    build_object_path,
    error::StatusError,
    revisions::{delete_unused_revisions, save_revisions},
};
use crate::{
    context::Context,
    object::{METADATA_WRITE, PartialObject, to_json},
};

/// The reconcile function of the `selectivedeployment-status` controller.
pub async fn reconcile_status(
    context: Arc<Context>,
    key: ObjectKey,
) -> Result<Action, StatusError> {
    let usage = {
        let state = context.state.lock();
        let entry = state
            .deployments
            .get(&key)
            .filter(|_| state.cache.is_leader());
        let Some((entry, due_at)) = entry.and_then(|entry| Some((entry, entry.debounce.due_at?)))
        else {
            return Ok(Action::AwaitChange);
        };
        let delay = due_at.saturating_duration_since(Instant::now());
        if !delay.is_zero() {
            return Ok(Action::RequeueAfter(delay));
        }
        entry.debounce.revisions.clone()
    };
    // A revision is saved before the status references it, and deleted only after the status no
    // longer does. A failed save does not delay the rest of the status.
    let result = async {
        let save_result = save_revisions(&context, &key, &usage).await;
        write_status(&context, &key, save_result.is_err()).await?;
        save_result?;
        delete_unused_revisions(&context, &key, &usage).await
    }
    .await;
    (context.metrics.status_write_observer)(result.is_ok());
    result?;
    if let Some(entry) = context.state.lock().deployments.get_mut(&key)
        && entry.debounce.stale_since.is_none()
    {
        entry.debounce.due_at = None;
    }
    Ok(Action::AwaitChange)
}

/// The body of a write to the status subresource. It omits the spec, which the server ignores.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StatusWrite<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: Value,
    status: &'a SelectiveDeploymentStatus,
}

/// Writes the planned status. `rollout.completed` tells later processes that the revision is saved,
/// so after a failed save it keeps its stored value unless the planned revision is saved.
async fn write_status(
    context: &Context,
    key: &ObjectKey,
    has_save_failed: bool,
) -> Result<(), StatusError> {
    let snapshot = context
        .state
        .lock()
        .deployments
        .get_mut(key)
        .and_then(|entry| {
            let mut planned = entry.planned_status.clone()?;
            if has_save_failed
                && let Some(rollout) = &mut Arc::make_mut(&mut planned).rollout
                && rollout
                    .completed
                    .as_deref()
                    .is_some_and(|digest| !entry.saved_revisions.contains(digest))
            {
                rollout.completed = entry
                    .stored_status
                    .as_ref()
                    .and_then(|stored| stored.rollout.as_ref()?.completed.clone());
            }
            entry.debounce.stale_since = None;
            Some((
                planned,
                entry.stored_status.clone(),
                entry.metadata.resource_version.clone(),
            ))
        });
    let Some((planned, stored, version)) = snapshot else {
        return Ok(());
    };
    let status = truncate_status(planned);
    if stored.as_ref() == Some(&status) {
        return Ok(());
    }
    let body = to_json(&StatusWrite {
        api_version: &SelectiveDeployment::api_version(&()),
        kind: &SelectiveDeployment::kind(&()),
        metadata: json!({"name": key.name, "resourceVersion": version}),
        status: &status,
    });
    let path = build_object_path(key).with_subresource("status");
    let response: PartialObject = context
        .hub
        .replace(&path, body, METADATA_WRITE)
        .await
        .map_err(StatusError::WriteStatus)?;
    if let Some(entry) = context.state.lock().deployments.get_mut(key) {
        entry.debounce.last_write = Some(Instant::now());
        if entry.record_write(&version, response.metadata) {
            entry.stored_status = Some(status);
        }
    }
    Ok(())
}
