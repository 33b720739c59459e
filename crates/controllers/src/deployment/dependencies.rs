//! Resolves the ConfigMaps, Secrets and ServiceAccounts that are copied with the manifests.
//!
//! Only metadata is watched, and only in namespaces that reference such an object. Only referenced
//! objects are read in full.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use landfall_api::kinds::Kind;
use landfall_multicluster::{
    Error, ListSource, ObjectKey, ResourcePath, WatchEvent, is_member_secret,
};
use landfall_planner::{
    Problem, ProblemReason, Revision,
    manifest::ObjectId,
    spec::{
        CompiledDeployment, compute_target_revision,
        dependencies::{DependencyResolver, check_dependency_size, sanitize_dependency},
    },
};
use serde_json::Value;
use smol_str::SmolStr;
use tokio::task::{JoinHandle, yield_now};

use super::{error::DeploymentError, revisions::load_revisions};
use crate::{context::Context, object::PartialObject, state::ControllerState};

/// The delay before retrying a dependency read that the hub rejected permanently.
const FORBIDDEN_RETRY_INTERVAL: Duration = Duration::from_secs(30);

/// Computes the revision that `compiled` and its current dependencies form.
///
/// The inner error is a problem to report in status. Returns `None` if the SelectiveDeployment was
/// deleted in the meantime.
pub async fn resolve_target_revision(
    context: &Arc<Context>,
    key: &ObjectKey,
    compiled: &CompiledDeployment,
) -> Result<Option<Result<Arc<Revision>, Problem>>, DeploymentError> {
    let mut resolver = DependencyResolver::default();
    let result = read_dependencies(context, key, compiled, &mut resolver).await?;
    let DependencyResolver {
        requested, found, ..
    } = resolver;
    if let Err(problem) = result {
        set_dependencies(&mut context.state.lock(), key, requested);
        return Ok(Some(Err(problem)));
    }
    // A deleted dependency keeps its last content. After a restart, only the saved revision has it.
    if found.len() < requested.len() {
        let unloaded_digest = context.state.lock().deployments.get(key).and_then(|entry| {
            let digest = entry.target_digest()?;
            (!entry.revisions.contains_key(digest) && !entry.lost_revisions.contains(digest))
                .then(|| digest.into())
        });
        load_revisions(context, key, unloaded_digest.into_iter().collect()).await?;
    }
    let (current, status) = {
        let mut state = context.state.lock();
        let Some(entry) = state.deployments.get(key) else {
            return Ok(None);
        };
        let snapshot = (entry.target_revision().cloned(), entry.status().cloned());
        set_dependencies(&mut state, key, requested.clone());
        snapshot
    };
    // This hashes every dependency, so the state lock is not held.
    let revision = compute_target_revision(
        &compiled.spec,
        found,
        &requested,
        current.as_ref(),
        status.as_deref(),
    );
    Ok(Some(
        check_dependency_size(&revision.dependencies).map(|()| revision),
    ))
}

/// Reads the dependencies of `compiled` into `resolver`. The inner error is a problem to report in
/// status, after which no more are read.
async fn read_dependencies(
    context: &Arc<Context>,
    key: &ObjectKey,
    compiled: &CompiledDeployment,
    resolver: &mut DependencyResolver,
) -> Result<Result<(), Problem>, DeploymentError> {
    let members = compiled.list_overridable_members(&context.state.lock().cache);
    for member in &members {
        match compiled.prepare_variant(member) {
            // Rendering for every member can take seconds, and other tenants share this thread.
            Ok(true) => yield_now().await,
            Ok(false) => {}
            Err(problem) => return Ok(Err(problem)),
        }
    }
    let variants = compiled.compute_variants(members);
    loop {
        let batch = match resolver.next_batch(&compiled.spec, &variants.dependencies) {
            Ok(Some(batch)) => batch,
            result => return Ok(result.map(drop)),
        };
        if let Some(entry) = context.state.lock().deployments.get_mut(key) {
            entry.dependencies.extend(batch.iter().cloned());
        }
        for id in batch {
            let result = match get_dependency(context, &key.namespace, &id).await {
                Ok(Some(object)) => resolver.add_object(id, object),
                Ok(None) => Ok(()),
                Err(error) if error.is_transient() => {
                    return Err(DeploymentError::ReadDependency(id, error));
                }
                Err(error) => {
                    context
                        .state
                        .lock()
                        .deployment_queue
                        .add_after(key.clone(), FORBIDDEN_RETRY_INTERVAL);
                    let message = format!("cannot read {id} on the hub: {error}");
                    Err(ProblemReason::Forbidden.with_message(message))
                }
            };
            if result.is_err() {
                return Ok(result);
            }
        }
    }
}

/// Records that `key` uses exactly the dependencies `ids`, and releases those that it no longer
/// uses.
fn set_dependencies(state: &mut ControllerState, key: &ObjectKey, ids: BTreeSet<ObjectId>) {
    if let Some(entry) = state.deployments.get_mut(key)
        && std::mem::replace(&mut entry.dependencies, ids).len() > entry.dependencies.len()
    {
        state.release_dependencies(&key.namespace);
    }
}

/// Returns the dependency `id` from the cache, or reads it and starts watching its kind.
async fn get_dependency(
    context: &Arc<Context>,
    namespace: &SmolStr,
    id: &ObjectId,
) -> Result<Option<Arc<Value>>, Error> {
    let token = {
        let mut state = context.state.lock();
        let cache = state.dependencies.entry(namespace.clone()).or_default();
        if let Some(cached) = cache.get(id) {
            return Ok(cached);
        }
        cache.begin_read(id, || spawn_dependency_watch(context, namespace, &id.kind))
    };
    let result = fetch_dependency(context, namespace, id).await;
    if let Some(cache) = context.state.lock().dependencies.get_mut(namespace) {
        cache.finish_read(id, token, result.as_ref().ok().cloned());
    }
    result
}

/// Reads the dependency `id` from the hub, in the form that members receive. Returns `None` if it
/// does not exist or must not be copied.
pub async fn fetch_dependency(
    context: &Context,
    namespace: &SmolStr,
    id: &ObjectId,
) -> Result<Option<Arc<Value>>, Error> {
    let path = build_collection_path(namespace, &id.kind).with_name(id.name.clone());
    let object = context.hub.get_opt::<Value>(&path).await?;
    Ok(object
        .filter(|object| !is_member_credential(id, object))
        .and_then(sanitize_dependency)
        .map(Arc::new))
}

fn build_collection_path(namespace: &SmolStr, kind: &Kind) -> ResourcePath {
    ResourcePath::new("v1", kind.as_builtin().map_or("", |builtin| builtin.plural))
        .in_namespace(namespace.clone())
}

fn is_member_credential(id: &ObjectId, object: &Value) -> bool {
    let labels = serde_json::from_value(object["metadata"]["labels"].clone()).unwrap_or_default();
    id.kind.is_builtin_named("Secret")
        && is_member_secret(&id.name, object["type"].as_str(), &labels)
}

/// Watches the metadata of `kind` in `namespace`, and enqueues the users of each changed object.
fn spawn_dependency_watch(
    context: &Arc<Context>,
    namespace: &SmolStr,
    kind: &Kind,
) -> JoinHandle<()> {
    let source = ListSource::new(build_collection_path(namespace, kind)).metadata_only();
    context.hub.spawn_watch("dependencies", source, {
        let context = context.clone();
        let kind = kind.clone();
        move |event: WatchEvent<PartialObject>| {
            let (WatchEvent::Upsert(key, _) | WatchEvent::Delete(key)) = event else {
                return;
            };
            let id = ObjectId {
                kind: kind.clone(),
                name: key.name,
            };
            let mut state = context.state.lock();
            if state
                .dependencies
                .get_mut(&key.namespace)
                .is_some_and(|cache| cache.invalidate(&id))
            {
                state.enqueue_namespace(&key.namespace, |entry| entry.dependencies.contains(&id));
            }
        }
    })
}
