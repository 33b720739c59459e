//! Reconciles one MemberCluster: creates it, writes its status, and deletes it.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use landfall_api::{
    MemberCluster,
    member::{MemberClusterStatus, RemovalRecord},
};
use landfall_multicluster::{Action, Cluster, Error, ResourcePath};
use landfall_planner::cache::PendingRemoval;
use landfall_scheduler::MemberName;
use serde_json::{Value, json};

use super::status::build_member_cluster_status;
use crate::{
    context::Context,
    object::{FULL_WRITE, to_json},
    rbac::RevocationUpdate,
    state::ControllerState,
};

/// Why a MemberCluster could not be written.
#[derive(Debug, thiserror::Error)]
pub enum MemberClusterError {
    #[error("cannot read the MemberCluster: {0}")]
    Read(Error),
    #[error("cannot create the MemberCluster: {0}")]
    Create(Error),
    #[error("cannot remove completed entries from spec.prune: {0}")]
    PatchSpec(Error),
    #[error("cannot write the status: {0}")]
    WriteStatus(Error),
    #[error("cannot delete the MemberCluster: {0}")]
    Delete(Error),
}

enum MemberClusterWrite {
    Create,
    PatchSpec(Value),
    ReplaceStatus(Box<MemberCluster>),
    /// The version guards against a removal or revocation that the watch has not delivered yet.
    Delete {
        resource_version: String,
    },
}

/// The reconcile function of the `membercluster` controller. It makes at most one write, whose
/// result enqueues `name` again.
pub async fn reconcile_member_cluster(
    context: Arc<Context>,
    name: MemberName,
) -> Result<Action, MemberClusterError> {
    let revocations = context.rbac.compute_revocation_update(&name);
    if revocations.has_additions() && record_revocations(&context.hub, &name, &revocations).await? {
        return Ok(Action::AwaitChange);
    }
    let (write, token) = {
        let mut state = context.state.lock();
        let Some(write) = plan_write(&state, &name, &revocations) else {
            return Ok(Action::AwaitChange);
        };
        (
            write,
            state.member_clusters.writes.begin_request(name.clone()),
        )
    };
    let result = send_write(&context.hub, &name, write).await;
    let mut state = context.state.lock();
    let is_latest = state.member_clusters.writes.finish_request(&name, token);
    if let Some(response) = result?
        && is_latest
    {
        state.set_member_cluster(name, Some(response));
    }
    Ok(Action::AwaitChange)
}

/// Writes `revocations` to the MemberCluster `name`. The object is read from the hub, because a
/// plan may hold the lock of the cached one. Returns `false` if the hub has no such object.
async fn record_revocations(
    hub: &Cluster,
    name: &str,
    revocations: &RevocationUpdate,
) -> Result<bool, MemberClusterError> {
    let path = ResourcePath::of::<MemberCluster>().with_name(name);
    let object = hub.get_opt::<MemberCluster>(&path).await;
    let Some(mut object) = object.map_err(MemberClusterError::Read)? else {
        return Ok(false);
    };
    let pending = &mut object.status.get_or_insert_default().pending_revocations;
    let stored = pending.clone();
    revocations.apply_to(pending);
    if *pending != stored {
        send_write(
            hub,
            name,
            MemberClusterWrite::ReplaceStatus(Box::new(object)),
        )
        .await?;
    }
    Ok(true)
}

/// Returns the next write that the MemberCluster `name` needs, if this process may make it.
fn plan_write(
    state: &ControllerState,
    name: &MemberName,
    revocations: &RevocationUpdate,
) -> Option<MemberClusterWrite> {
    if !state.is_synced() || !state.cache.is_leader() {
        return None;
    }
    let is_registered = state.members.contains_key(name);
    let Some(object) = state.member_clusters.get(name) else {
        return is_registered.then_some(MemberClusterWrite::Create);
    };
    let prune = filter_incomplete_removals(state, object.spec.prune.iter(), true);
    if prune.len() < object.spec.prune.len() {
        return Some(MemberClusterWrite::PatchSpec(json!({
            "metadata": {"resourceVersion": object.metadata.resource_version},
            "spec": {"prune": prune},
        })));
    }
    let stored = object.status.clone().unwrap_or_default();
    let mut status = build_member_cluster_status(state, name, &stored, Timestamp::now());
    let unrecorded = state.member_clusters.list_unrecorded_removals(name);
    status.pending_removals = filter_incomplete_removals(
        state,
        stored.pending_removals.iter().chain(unrecorded),
        false,
    );
    revocations.apply_to(&mut status.pending_revocations);
    if !is_registered
        && prune.is_empty()
        && !has_pending_work(&stored)
        && !has_pending_work(&status)
    {
        return Some(MemberClusterWrite::Delete {
            resource_version: object.resource_version()?,
        });
    }
    (status != stored).then(|| {
        MemberClusterWrite::ReplaceStatus(Box::new(MemberCluster {
            status: Some(status),
            ..object.clone()
        }))
    })
}

fn has_pending_work(status: &MemberClusterStatus) -> bool {
    !status.pending_removals.is_empty() || !status.pending_revocations.is_empty()
}

/// Returns the distinct `removals` that no member has completed, in order.
fn filter_incomplete_removals<'a>(
    state: &ControllerState,
    removals: impl Iterator<Item = &'a RemovalRecord>,
    is_prune: bool,
) -> Vec<RemovalRecord> {
    let is_complete = |removal: &RemovalRecord| {
        let pending = PendingRemoval {
            removal: removal.clone(),
            is_prune,
        };
        // Objects whose owner exists again are not orphans, so a prune no longer applies to them.
        let has_active_owner = state
            .deployments
            .get(&pending.owner())
            .is_some_and(|entry| {
                entry.metadata.uid == removal.uid && !entry.metadata.is_terminating()
            });
        (is_prune && has_active_owner)
            || state
                .cache
                .members()
                .values()
                .any(|member| member.is_removal_complete(&pending))
    };
    let incomplete: BTreeSet<_> = removals.filter(|removal| !is_complete(removal)).collect();
    incomplete.into_iter().cloned().collect()
}

/// Sends `write` for the MemberCluster `name`. Returns the object, unless it was deleted.
async fn send_write(
    hub: &Cluster,
    name: &str,
    write: MemberClusterWrite,
) -> Result<Option<MemberCluster>, MemberClusterError> {
    let collection = ResourcePath::of::<MemberCluster>();
    let path = collection.clone().with_name(name);
    match write {
        MemberClusterWrite::Create => {
            let body = to_json(&MemberCluster::new(name, Default::default()));
            hub.create(&collection, body, FULL_WRITE)
                .await
                .map(Some)
                .map_err(MemberClusterError::Create)
        }
        MemberClusterWrite::PatchSpec(patch) => hub
            .merge_patch(&path, to_json(&patch), FULL_WRITE)
            .await
            .map(Some)
            .map_err(MemberClusterError::PatchSpec),
        MemberClusterWrite::ReplaceStatus(object) => hub
            .replace(
                &path.with_subresource("status"),
                to_json(&object),
                FULL_WRITE,
            )
            .await
            .map(Some)
            .map_err(MemberClusterError::WriteStatus),
        MemberClusterWrite::Delete { resource_version } => hub
            .delete_version(&path, &resource_version)
            .await
            .map(|_| None)
            .map_err(MemberClusterError::Delete),
    }
}
