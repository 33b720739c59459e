//! Wraps an [`ObjectController`]'s reconcile function in the handling of one finalizer.

use std::sync::Arc;

use futures::FutureExt;
use kube::{Resource, ResourceExt};
use landfall_primitives::ObjectKey;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{ObjectController, ReconcileRequest};
use crate::{
    client::{BoxError, Cluster, Error, ResourcePath, WriteOptions},
    runtime::{Action, FinalizerChange, build_finalizer_patch},
};

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> ObjectController<K> {
    /// Adds the finalizer `name` to each object before its first reconcile, and calls `cleanup`
    /// when the object is terminating.
    ///
    /// The finalizer is removed once `cleanup` returns [`Action::AwaitChange`].
    pub fn with_finalizer<F>(
        self,
        name: &str,
        cleanup: impl Fn(Cluster, ObjectKey, Arc<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Action, BoxError>> + Send + 'static,
    {
        let shared = Arc::new((
            name.to_owned(),
            self.source.path.clone(),
            self.reconcile_fn,
            cleanup,
        ));
        let reconcile_with_finalizer = move |request: ReconcileRequest<K>| {
            let shared = shared.clone();
            async move {
                let (name, collection, reconcile, cleanup) = &*shared;
                let Some(object) = request.current.clone() else {
                    return reconcile(request).await;
                };
                let cluster = request.cluster.clone();
                let path = collection.clone().with_key(&request.key);
                let patch = |change| patch_finalizer(&cluster, &path, &*object, name, change);
                if !is_terminating(&*object) {
                    patch(FinalizerChange::Add).await?;
                    return reconcile(request).await;
                }
                if !object.finalizers().contains(name) {
                    return Ok(Action::AwaitChange);
                }
                let action = cleanup(request.cluster, request.key, object.clone()).await?;
                if action == Action::AwaitChange {
                    patch(FinalizerChange::Remove).await?;
                }
                Ok(action)
            }
            .boxed()
        };
        Self {
            reconcile_fn: Arc::new(reconcile_with_finalizer),
            bypasses_predicates: is_terminating,
            ..self
        }
    }
}

fn is_terminating<K: Resource>(object: &K) -> bool {
    object.meta().deletion_timestamp.is_some()
}

/// Applies `change` to the finalizer `name`. Sends no request if `object` needs no change.
async fn patch_finalizer<K: Resource>(
    cluster: &Cluster,
    path: &ResourcePath,
    object: &K,
    name: &str,
    change: FinalizerChange,
) -> Result<(), Error> {
    let resource_version = object
        .meta()
        .resource_version
        .as_deref()
        .unwrap_or_default();
    if let Some(patch) = build_finalizer_patch(resource_version, object.finalizers(), name, change)
    {
        let options = WriteOptions::new("finalizer").metadata_only();
        cluster
            .merge_patch::<IgnoredAny>(path, patch.to_string(), options)
            .await?;
    }
    Ok(())
}
