//! Saves, loads and deletes revisions. They are Secrets in their SelectiveDeployment's namespace,
//! so
//! reading one requires permission to read Secrets there.
//!
//! The Secrets identify their owner by name and have no owner reference: after a restore that
//! assigns new UIDs, the garbage collector would delete them.

use std::{collections::BTreeMap, panic::resume_unwind, sync::Arc};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use landfall_api::{SelectiveDeployment, digest::compute_digest, well_known};
use landfall_multicluster::{Error, ListSource, ObjectKey, ResourcePath};
use landfall_planner::{
    Revision,
    plan::{PlanEvent, RevisionUsage},
    spec::revision_parts::{
        INDEX_KEY, PART_KEY, RevisionSecret, WHOLE_KEY, parse_part_count, split_revision,
    },
};
use serde::de::IgnoredAny;
use serde_json::json;
use smol_str::SmolStr;

use super::error::{DeploymentError, StatusError};
use crate::{
    context::Context,
    crd,
    object::{METADATA_WRITE, PartialMetadata, PartialObject, to_json},
};

/// The label with the digest of the owner's name, which may be too long for a label.
const OWNER_DIGEST_LABEL: &str = "landfall.dev/owner-digest";
/// A revision that is longer than this when encoded is decoded on a blocking thread.
const MAX_INLINE_DECODE_BYTES: usize = 16 << 10;

fn build_secrets_path(key: &ObjectKey) -> ResourcePath {
    ResourcePath::of::<Secret>().in_namespace(key.namespace.clone())
}

fn build_secret_name(key: &ObjectKey, digest: &str, part_index: Option<usize>) -> String {
    let name = format!("landfall-revision-{}", compute_digest(&(&key.name, digest)));
    match part_index {
        Some(index) => format!("{name}-{index}"),
        None => name,
    }
}

/// Runs `work`, on a blocking thread if `is_slow`, so that it does not delay other reconciles.
async fn run_cpu_work<T: Send + 'static>(
    is_slow: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if !is_slow {
        return work();
    }
    match tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| error.try_into_panic())
    {
        Ok(output) => output,
        Err(Ok(payload)) => resume_unwind(payload),
        // The runtime is shutting down, and is about to drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Loads the saved revisions with `digests` into the entry of `key`. A revision with a missing or
/// invalid Secret is recorded as lost.
pub async fn load_revisions(
    context: &Context,
    key: &ObjectKey,
    digests: Vec<SmolStr>,
) -> Result<(), DeploymentError> {
    for digest in digests {
        let encoded = match read_encoded_revision(context, key, &digest).await {
            Err(error) if error.is_transient() => {
                return Err(DeploymentError::LoadRevision(digest, error));
            }
            result => result.ok().flatten(),
        };
        let mut revision = None;
        if let Some(encoded) = encoded {
            let namespace = key.namespace.clone();
            let pipeline = context.pipeline.clone();
            let is_slow = encoded.len() > MAX_INLINE_DECODE_BYTES;
            revision = run_cpu_work(is_slow, move || {
                Revision::decode(&encoded, &namespace, &pipeline)
            })
            .await
            .inspect_err(|error| tracing::warn!(%digest, %error, "cannot decode a revision"))
            .ok();
        }
        let mut state = context.state.lock();
        let Some(entry) = state.deployments.get_mut(key) else {
            break;
        };
        if let Some(revision) = revision.filter(|revision| revision.digest == digest) {
            entry.saved_revisions.insert(digest.clone());
            entry.revisions.insert(digest, Arc::new(revision));
        } else {
            entry.lost_revisions.insert(digest);
        }
    }
    Ok(())
}

/// On the leader's first plan of `key`, checks that `target` has a Secret if the status says that
/// it is saved, and otherwise marks it as unsaved.
///
/// The previous release recorded a revision as completed even if it was too large to save. Only
/// dependencies make a revision that large, so one without them costs no request.
pub async fn verify_saved_revision(
    context: &Context,
    key: &ObjectKey,
    target: &Revision,
) -> Result<(), DeploymentError> {
    let digest = &target.digest;
    let is_unverified = !target.dependencies.is_empty() && {
        let state = context.state.lock();
        state.cache.is_leader()
            && state.deployments.get(key).is_some_and(|entry| {
                entry.planned_status.is_none() && entry.saved_revisions.contains(digest)
            })
    };
    if !is_unverified {
        return Ok(());
    }
    let path = build_secrets_path(key).with_name(build_secret_name(key, digest, None));
    match context.hub.get_opt::<IgnoredAny>(&path).await {
        Ok(None) => {
            if let Some(entry) = context.state.lock().deployments.get_mut(key) {
                entry.saved_revisions.remove(digest);
            }
            Ok(())
        }
        Err(error) if error.is_transient() => {
            Err(DeploymentError::LoadRevision(digest.clone(), error))
        }
        // A missing permission must not prevent the plan.
        Ok(Some(_)) | Err(_) => Ok(()),
    }
}

/// Reads and joins the Secrets of the revision with `digest`. Returns `None` if one is missing.
async fn read_encoded_revision(
    context: &Context,
    key: &ObjectKey,
    digest: &str,
) -> Result<Option<Vec<u8>>, Error> {
    let read_data = |part_index| async move {
        let path = build_secrets_path(key).with_name(build_secret_name(key, digest, part_index));
        let secret = context.hub.get_opt::<Secret>(&path).await?;
        Ok::<_, Error>(secret.and_then(|secret| secret.data).unwrap_or_default())
    };
    let mut primary = read_data(None).await?;
    let Some(part_count) = primary
        .get(INDEX_KEY)
        .and_then(|index| parse_part_count(&index.0))
    else {
        return Ok(primary.remove(WHOLE_KEY).map(|whole| whole.0));
    };
    let mut encoded = Vec::new();
    for index in 0..part_count {
        let Some(part) = read_data(Some(index)).await?.remove(PART_KEY) else {
            return Ok(None);
        };
        encoded.extend(part.0);
    }
    Ok(Some(encoded))
}

/// Saves each revision that `usage` requires to be saved. A revision is recorded as saved only once
/// all its Secrets exist. A rejection is also reported as an Event.
pub async fn save_revisions(
    context: &Context,
    key: &ObjectKey,
    usage: &RevisionUsage,
) -> Result<(), StatusError> {
    let Some((uid, revisions)) = context
        .state
        .lock()
        .deployments
        .get(key)
        .filter(|entry| !entry.metadata.is_terminating())
        .map(|entry| {
            let revisions: Vec<_> = entry.list_unsaved_revisions(usage).cloned().collect();
            (entry.metadata.uid.clone(), revisions)
        })
    else {
        return Ok(());
    };
    for revision in revisions {
        let result = save_revision(context, key, &uid, &revision).await;
        let is_deleted = {
            let mut state = context.state.lock();
            let entry = state
                .deployments
                .get_mut(key)
                .filter(|entry| entry.metadata.uid == uid && !entry.metadata.is_terminating());
            let is_deleted = entry.is_none();
            if let Some(entry) = entry
                && result.is_ok()
            {
                entry.saved_revisions.insert(revision.digest.clone());
                entry.lost_revisions.remove(&revision.digest);
            }
            is_deleted
        };
        // Finalization may have listed the Secrets before these were created.
        if is_deleted {
            let secrets = list_secrets(context, key, &uid)
                .await
                .map_err(StatusError::ListRevisions)?;
            let created = secrets.into_iter().filter(|secret| {
                secret.labels.get(well_known::OWNER_UID) == Some(&uid)
                    && secret.labels.get(well_known::REVISION) == Some(&revision.digest)
            });
            return delete_secrets(context, key, created.collect())
                .await
                .map_err(StatusError::DeleteRevision);
        }
        if let Err(error) = result {
            let is_connection_error =
                matches!(&error, StatusError::SaveRevision(_, error) if error.code().is_none());
            if !is_connection_error {
                let message = format!(
                    "revision {} is not saved yet, so a restart would prevent a rollback to it; \
                     retrying: {error}",
                    revision.number
                );
                context.events.record_event(
                    key,
                    &uid,
                    PlanEvent::warning("RevisionNotSaved", message),
                );
            }
            return Err(error);
        }
    }
    Ok(())
}

async fn save_revision(
    context: &Context,
    key: &ObjectKey,
    uid: &str,
    revision: &Arc<Revision>,
) -> Result<(), StatusError> {
    let digest = &revision.digest;
    let shared = revision.clone();
    let encoded = run_cpu_work(!revision.dependencies.is_empty(), move || shared.encode())
        .await
        .map_err(|error| StatusError::EncodeRevision(digest.clone(), error.to_string()))?;
    for secret in split_revision(&encoded) {
        create_secret(context, key, uid, digest, secret).await?;
    }
    Ok(())
}

/// Creates `secret`. An existing Secret of the same owner is kept if it is equal, and is otherwise
/// replaced, since an interrupted save may have encoded the revision under another number.
async fn create_secret(
    context: &Context,
    owner: &ObjectKey,
    owner_uid: &str,
    digest: &SmolStr,
    secret: RevisionSecret,
) -> Result<(), StatusError> {
    let build_error = |error| StatusError::SaveRevision(digest.clone(), error);
    let name = build_secret_name(owner, digest, secret.part_index);
    let data = BTreeMap::from([(secret.data_key.to_owned(), ByteString(secret.data))]);
    let collection = build_secrets_path(owner);
    let send_create = || {
        let body = to_json(&json!({
            "metadata": {
                "name": name,
                "labels": {
                    OWNER_DIGEST_LABEL: compute_digest(&owner.name),
                    well_known::OWNER_UID: owner_uid,
                    well_known::REVISION: digest,
                },
                "annotations": {well_known::OWNER: owner.name},
            },
            "type": well_known::REVISION_SECRET_TYPE,
            "immutable": true,
            "data": data,
        }));
        context
            .hub
            .create::<IgnoredAny>(&collection, body, METADATA_WRITE)
    };
    match send_create().await {
        Err(error) if error.is_conflict() => {}
        result => return result.map(drop).map_err(build_error),
    }
    let path = collection.clone().with_name(&name);
    let existing: Secret = context.hub.get(&path).await.map_err(build_error)?;
    let is_owned = existing.type_.as_deref() == Some(well_known::REVISION_SECRET_TYPE)
        && existing
            .annotations()
            .get(well_known::OWNER)
            .is_some_and(|name| *name == owner.name);
    if !is_owned {
        return Err(StatusError::ForeignSecret(digest.clone(), name.clone()));
    }
    let is_current = existing.data.as_ref() == Some(&data)
        && existing.labels().contains_key(OWNER_DIGEST_LABEL)
        && existing.metadata.deletion_timestamp.is_none();
    if !is_current {
        context
            .hub
            .delete(&path, existing.metadata.uid.as_deref())
            .await
            .map_err(build_error)?;
        send_create().await.map_err(build_error)?;
    }
    Ok(())
}

/// Lists the revision Secrets of `key`. Those of earlier releases have only the label with `uid`.
async fn list_secrets(
    context: &Context,
    key: &ObjectKey,
    uid: &str,
) -> Result<Vec<PartialMetadata>, Error> {
    let mut secrets = Vec::new();
    for selector in [
        format!("{OWNER_DIGEST_LABEL}={}", compute_digest(&key.name)),
        format!("{}={uid},!{OWNER_DIGEST_LABEL}", well_known::OWNER_UID),
    ] {
        let source = ListSource::new(build_secrets_path(key))
            .with_label_selector(selector)
            .with_field_selector(format!("type={}", well_known::REVISION_SECRET_TYPE))
            .metadata_only();
        let objects = context.hub.list::<PartialObject>(&source).await?;
        secrets.extend(objects.into_iter().map(|object| object.metadata));
    }
    Ok(secrets)
}

async fn delete_secrets(
    context: &Context,
    key: &ObjectKey,
    secrets: Vec<PartialMetadata>,
) -> Result<(), Error> {
    for secret in secrets {
        let path = build_secrets_path(key).with_name(secret.name);
        context.hub.delete(&path, Some(&secret.uid)).await?;
    }
    Ok(())
}

/// Deletes the saved revisions that no member runs and that no rollback needs.
pub async fn delete_unused_revisions(
    context: &Context,
    key: &ObjectKey,
    usage: &RevisionUsage,
) -> Result<(), StatusError> {
    let uid = match context.state.lock().deployments.get(key) {
        Some(entry) if entry.has_unused_revisions(usage) => entry.metadata.uid.clone(),
        _ => return Ok(()),
    };
    let mut secrets = list_secrets(context, key, &uid)
        .await
        .map_err(StatusError::ListRevisions)?;
    secrets.retain(|secret| {
        secret
            .labels
            .get(well_known::REVISION)
            .is_some_and(|digest| !usage.in_use.contains(digest))
    });
    delete_secrets(context, key, secrets)
        .await
        .map_err(StatusError::DeleteRevision)?;
    if let Some(entry) = context.state.lock().deployments.get_mut(key) {
        entry
            .saved_revisions
            .retain(|digest| usage.in_use.contains(digest));
    }
    Ok(())
}

/// Deletes every saved revision of `key` if a user has deleted it and its finalization has not
/// started. The deletion of the CRD leaves the members unchanged, so it keeps the revisions too.
pub async fn finalize_revisions(context: &Context, key: &ObjectKey) -> Result<(), DeploymentError> {
    let uid = {
        let state = context.state.lock();
        let entry = state.deployments.get(key).filter(|entry| {
            let metadata = &entry.metadata;
            metadata.is_terminating() && metadata.has_finalizer() && !entry.is_deletion_confirmed
        });
        match entry {
            Some(entry) if state.cache.is_leader() => entry.metadata.uid.clone(),
            _ => return Ok(()),
        }
    };
    let result = async {
        let secrets = list_secrets(context, key, &uid).await?;
        if secrets.is_empty() || crd::is_terminating::<SelectiveDeployment>(&context.hub).await? {
            return Ok(());
        }
        delete_secrets(context, key, secrets).await
    };
    match result.await {
        Err(error) if error.is_transient() => Err(DeploymentError::DeleteRevisions(error)),
        // A missing permission must not keep the workloads in the members.
        Err(error) => {
            tracing::warn!(deployment = %key, %error, "cannot delete the revision Secrets");
            Ok(())
        }
        Ok(()) => Ok(()),
    }
}
