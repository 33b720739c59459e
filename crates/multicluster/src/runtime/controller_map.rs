//! One cluster's watches by kind, started on demand.

use std::sync::Arc;

use dashmap::DashMap;
use serde::de::DeserializeOwned;
use tokio::sync::watch::{Receiver, Sender};
use tokio_util::task::AbortOnDropHandle;

use crate::client::{ApiKind, ApiResource, Cluster, Error, ListSource, WatchEvent, watch_objects};

type KindEventHandler<K> = dyn Fn(&ApiKind, WatchEvent<K>) + Send + Sync;

/// One cluster's watches of the objects that match a label selector, with one watch for each kind.
///
/// The map stores no objects. Dropping it stops its watches.
pub struct ControllerMap<K> {
    cluster: Cluster,
    label_selector: String,
    handler: Arc<KindEventHandler<K>>,
    watches: DashMap<ApiKind, KindWatch>,
}

struct KindWatch {
    resource: ApiResource,
    /// The result of the latest `Synced` or `Failed` event; `None` until the first list ends.
    sync_result: Receiver<Option<Result<(), Error>>>,
    _task: AbortOnDropHandle<()>,
}

/// The step of [`ControllerMap::ensure_watch`] that failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EnsureWatchError {
    /// The cluster's discovery API does not list the kind.
    #[error(
        "the cluster does not serve {0}; install its CRD there, or use a version that it serves"
    )]
    NotServed(ApiKind),
    /// Discovery failed, so it is unknown whether the cluster serves the kind.
    #[error("discovery of {0} failed: {1}")]
    Discovery(ApiKind, Error),
    /// The kind cannot be listed at the moment. Its watch retries.
    #[error("cannot watch {0}: {1}")]
    Watch(ApiKind, Error),
}

impl<K: DeserializeOwned + 'static> ControllerMap<K> {
    /// Creates a map without watches. Each watch will cover the objects that match `label_selector`
    /// in all namespaces, and pass its events to `handler`.
    pub fn with_label_selector(
        cluster: &Cluster,
        label_selector: impl Into<String>,
        handler: impl Fn(&ApiKind, WatchEvent<K>) + Send + Sync + 'static,
    ) -> Self {
        Self {
            cluster: cluster.clone(),
            label_selector: label_selector.into(),
            handler: Arc::new(handler),
            watches: DashMap::with_shard_amount(2),
        }
    }

    /// Starts a watch of `kind` unless one is running, and waits until the handler has received all
    /// objects of that kind.
    pub async fn ensure_watch(&self, kind: &ApiKind) -> Result<ApiResource, EnsureWatchError> {
        let subscribe = |watch: &KindWatch| (watch.resource.clone(), watch.sync_result.clone());
        let existing = self.watches.get(kind).map(|watch| subscribe(&watch));
        let (resource, mut sync_result) = match existing {
            Some(existing) => existing,
            None => {
                let resolved = self
                    .cluster
                    .resolve_kind(&kind.api_version, &kind.kind)
                    .await;
                let resource = resolved
                    .map_err(|error| EnsureWatchError::Discovery(kind.clone(), error))?
                    .ok_or_else(|| EnsureWatchError::NotServed(kind.clone()))?;
                let start_watch = || self.start_watch(kind.clone(), resource);
                subscribe(&self.watches.entry(kind.clone()).or_insert_with(start_watch))
            }
        };
        let result = sync_result
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|result| result.clone());
        match result.unwrap_or(Err(Error::Removed)) {
            Ok(()) => Ok(resource),
            Err(error) if error.is_not_found() => Err(EnsureWatchError::NotServed(kind.clone())),
            Err(error) => Err(EnsureWatchError::Watch(kind.clone(), error)),
        }
    }

    /// Stops the watch of `kind`. Its objects are not reported as deleted.
    pub fn stop_watch(&self, kind: &ApiKind) {
        self.watches.remove(kind);
    }

    /// Returns the watched kinds in ascending order.
    pub fn list_kinds(&self) -> Vec<ApiKind> {
        let mut kinds: Vec<_> = self
            .watches
            .iter()
            .map(|watch| watch.key().clone())
            .collect();
        kinds.sort_unstable();
        kinds
    }

    fn start_watch(&self, kind: ApiKind, resource: ApiResource) -> KindWatch {
        let sender = Sender::new(None);
        let sync_result = sender.subscribe();
        let handler = self.handler.clone();
        let source = ListSource::new(resource.to_collection_path())
            .with_label_selector(&self.label_selector);
        let watch = watch_objects(&self.cluster, source, move |event: WatchEvent<K>| {
            let result = match &event {
                WatchEvent::Synced => Some(Ok(())),
                WatchEvent::Failed(error) => Some(Err(error.clone())),
                _ => None,
            };
            handler(&kind, event);
            if result.is_some() {
                sender.send_replace(result);
            }
        });
        let task = AbortOnDropHandle::new(self.cluster.spawn_service("owned-objects", watch));
        KindWatch {
            resource,
            sync_result,
            _task: task,
        }
    }
}
