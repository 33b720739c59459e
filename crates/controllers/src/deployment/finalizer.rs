//! Adds a SelectiveDeployment's finalizer, and removes it once its objects are deleted.

use std::sync::Arc;

use jiff::Timestamp;
use landfall_api::{SelectiveDeployment, deployment::DeletionPolicy, well_known};
use landfall_multicluster::{Error, FinalizerChange, ObjectKey, build_finalizer_patch};
use landfall_planner::{
    plan::{self, RevisionUsage},
    spec::ParsedDeployment,
    status::build_finalization_status,
};
use serde_json::json;

use super::{build_object_path, deletion_history::find_orphan_request, error::DeploymentError};
use crate::{
    context::Context,
    crd,
    object::{METADATA_WRITE, PartialMetadata, PartialObject, to_json},
    state::ControllerState,
};

/// Adds the finalizer to the SelectiveDeployment `key`, whose last known metadata is `metadata`.
pub async fn add_finalizer(
    context: &Context,
    key: &ObjectKey,
    metadata: &PartialMetadata,
) -> Result<(), DeploymentError> {
    let has_finalizer = patch_finalizer(context, key, metadata, FinalizerChange::Add)
        .await
        .map_err(DeploymentError::AddFinalizer)?;
    if has_finalizer {
        Ok(())
    } else {
        Err(DeploymentError::FinalizerNotStored)
    }
}

/// Reconciles a terminating SelectiveDeployment. If it terminates because its CRD was deleted, the
/// finalizer is removed and the members are left unchanged.
pub async fn finalize_deployment(
    context: &Context,
    metadata: &PartialMetadata,
    deployment: &ParsedDeployment,
) -> Result<(), DeploymentError> {
    let key = &deployment.owner.key;
    let (is_confirmed, is_orphan_observed, has_missed_deletion) = {
        let mut state = context.state.lock();
        if !metadata.has_finalizer() || !state.cache.is_leader() {
            state.mark_planned(key);
            return Ok(());
        }
        let Some(entry) = state.deployments.get(key).filter(|_| state.is_warm()) else {
            return Ok(());
        };
        (
            entry.is_deletion_confirmed,
            entry.is_orphan_requested,
            entry.has_missed_deletion,
        )
    };
    if deployment.deletion_policy != DeletionPolicy::Orphan {
        let is_orphan_requested = is_orphan_observed
            || (has_missed_deletion
                && !is_confirmed
                && find_orphan_request(&context.hub, key, metadata)
                    .await
                    .map_err(DeploymentError::ReadHistory)?);
        if is_orphan_requested {
            return set_orphan_policy(context, key, metadata).await;
        }
    }
    let is_crd_terminating = !is_confirmed
        && crd::is_terminating::<SelectiveDeployment>(&context.hub)
            .await
            .map_err(DeploymentError::ReadCrd)?;
    if is_crd_terminating {
        context.state.lock().mark_planned(key);
    } else if !plan_finalization(&mut context.state.lock(), metadata, deployment) {
        return Ok(());
    }
    match patch_finalizer(context, key, metadata, FinalizerChange::Remove).await {
        Err(error) if !error.is_not_found() => Err(DeploymentError::RemoveFinalizer(error)),
        _ => Ok(()),
    }
}

/// Records `--cascade=orphan` in the spec, so that it outlasts a restart. The new generation
/// enqueues the SelectiveDeployment again.
async fn set_orphan_policy(
    context: &Context,
    key: &ObjectKey,
    metadata: &PartialMetadata,
) -> Result<(), DeploymentError> {
    let patch = json!({
        "metadata": {"uid": metadata.uid},
        "spec": {"deletionPolicy": DeletionPolicy::Orphan},
    });
    context
        .hub
        .merge_patch::<PartialObject>(&build_object_path(key), to_json(&patch), METADATA_WRITE)
        .await
        .map(drop)
        .map_err(DeploymentError::SetOrphanPolicy)
}

/// Sends the patch for `change`. Returns whether the object has the finalizer afterwards.
async fn patch_finalizer(
    context: &Context,
    key: &ObjectKey,
    metadata: &PartialMetadata,
    change: FinalizerChange,
) -> Result<bool, Error> {
    let version = &metadata.resource_version;
    let Some(patch) =
        build_finalizer_patch(version, &metadata.finalizers, well_known::FINALIZER, change)
    else {
        return Ok(metadata.has_finalizer());
    };
    let response: PartialObject = context
        .hub
        .merge_patch(&build_object_path(key), to_json(&patch), METADATA_WRITE)
        .await?;
    let has_finalizer = response.metadata.has_finalizer();
    if let Some(entry) = context.state.lock().deployments.get_mut(key) {
        entry.record_write(version, response.metadata);
    }
    Ok(has_finalizer)
}

/// Assigns the removal of `deployment` to its members. Returns whether every ready member has
/// confirmed it, and every other member's MemberCluster records it.
fn plan_finalization(
    state: &mut ControllerState,
    metadata: &PartialMetadata,
    deployment: &ParsedDeployment,
) -> bool {
    let key = &deployment.owner.key;
    let Some(entry) = state
        .deployments
        .get_mut(key)
        .filter(|entry| entry.metadata.uid == metadata.uid)
    else {
        return false;
    };
    entry.is_deletion_confirmed = true;
    let plan = plan::plan_finalization(&state.cache, deployment, entry.status().map(Arc::as_ref));
    let status = build_finalization_status(&plan, Timestamp::now());
    let plan = plan.into_actions();
    let mut are_removals_recorded = true;
    for (member, removal) in plan.pending_removals {
        if !state.member_clusters.has_removal(&member, &removal) {
            are_removals_recorded = false;
            state.member_clusters.add_removal(member, removal);
        }
    }
    // Until the removals are recorded, only the status lists the unreachable members, so it must
    // not be replaced. The write is debounced, so a fast deletion makes none.
    if are_removals_recorded && !plan.is_complete {
        entry.planned_status = Some(status.into());
        entry.schedule_status_write(&state.status_queue, key, true, RevisionUsage::default());
    }
    state.set_assignments(key, plan.assignments);
    state.mark_planned(key);
    are_removals_recorded && plan.is_complete
}
