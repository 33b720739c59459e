//! A [`Controller`](crate::Controller) for one kind that caches the watched objects and passes them
//! to its reconcile function or event handler.

mod finalizer;
mod instance;
mod set;

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use landfall_primitives::ObjectKey;
use serde::de::DeserializeOwned;
pub use set::ControllerSet;

use super::controller::{Action, DEFAULT_CONCURRENCY};
use crate::{
    client::{BoxError, Cluster, ListSource},
    registry::ClusterWatcher,
};

/// The change that an event handler receives. Changes that occur while the object's key waits in
/// the queue are merged into one.
#[derive(Debug)]
pub enum ObjectChange<K> {
    /// The handler has not processed this object before.
    Created(Arc<K>),
    /// The object has changed.
    Updated {
        /// The object at the last call that succeeded.
        old: Arc<K>,
        /// The current object.
        new: Arc<K>,
    },
    /// The object was deleted. The value is the object at the last call that succeeded.
    Deleted(Arc<K>),
    /// The object is unchanged, and its key was passed to [`ControllerSet::enqueue`].
    Triggered(Arc<K>),
}

/// The input of one reconcile.
struct ReconcileRequest<K> {
    cluster: Cluster,
    key: ObjectKey,
    /// The object at the last reconcile that succeeded.
    last_reconciled: Option<Arc<K>>,
    /// `None` if the object was deleted.
    current: Option<Arc<K>>,
}

type ReconcileFuture = BoxFuture<'static, Result<Action, BoxError>>;
type ReconcileFn<K> = Arc<dyn Fn(ReconcileRequest<K>) -> ReconcileFuture + Send + Sync>;
type Predicate<K> = Box<dyn Fn(Option<&K>, &K) -> bool + Send + Sync>;

/// The definition of a controller for one kind, which can run in one cluster or in every member.
///
/// In each cluster it has its own watch, cache and work queue, with one lane for each namespace.
/// An enqueued key that the watch has never reported is skipped, not treated as a deletion.
pub struct ObjectController<K> {
    name: &'static str,
    source: ListSource,
    reconcile_fn: ReconcileFn<K>,
    predicates: Vec<Predicate<K>>,
    /// Selects the objects whose changes are enqueued regardless of `predicates`.
    bypasses_predicates: fn(&K) -> bool,
    concurrency: usize,
}

impl<K: DeserializeOwned + Send + Sync + 'static> ObjectController<K> {
    /// Calls `upsert` for each object that exists or changes, and `delete` with the key of each
    /// deleted object.
    pub fn from_reconciler<U, D>(
        source: ListSource,
        upsert: impl Fn(Cluster, ObjectKey, Arc<K>) -> U + Send + Sync + 'static,
        delete: impl Fn(Cluster, ObjectKey) -> D + Send + Sync + 'static,
    ) -> Self
    where
        U: Future<Output = Result<Action, BoxError>> + Send + 'static,
        D: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        Self::new(
            source,
            move |ReconcileRequest {
                      cluster,
                      key,
                      current,
                      ..
                  }| match current {
                Some(object) => upsert(cluster, key, object).boxed(),
                None => map_to_await_change(delete(cluster, key)),
            },
        )
    }

    /// Calls `handler` with each [`ObjectChange`].
    pub fn from_event_handler<F>(
        source: ListSource,
        handler: impl Fn(Cluster, ObjectKey, ObjectChange<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        Self::new(source, move |request| {
            let change = match (request.last_reconciled, request.current) {
                (None, Some(new)) => ObjectChange::Created(new),
                (Some(old), Some(new)) if Arc::ptr_eq(&old, &new) => ObjectChange::Triggered(new),
                (Some(old), Some(new)) => ObjectChange::Updated { old, new },
                (Some(old), None) => ObjectChange::Deleted(old),
                (None, None) => return map_to_await_change(async { Ok(()) }),
            };
            map_to_await_change(handler(request.cluster, request.key, change))
        })
    }

    fn new(
        source: ListSource,
        reconcile: impl Fn(ReconcileRequest<K>) -> ReconcileFuture + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: std::any::type_name::<K>(),
            source,
            reconcile_fn: Arc::new(reconcile),
            predicates: Vec::new(),
            bypasses_predicates: |_| false,
            concurrency: DEFAULT_CONCURRENCY,
        }
    }

    /// Sets the controller's name in spans and logs. The default is the name of the type `K`.
    pub fn with_name(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Enqueues a change only if `predicate(old, new)` is true. Deletions are always enqueued.
    pub fn with_predicate(
        mut self,
        predicate: impl Fn(Option<&K>, &K) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.predicates.push(Box::new(predicate));
        self
    }

    /// Sets the number of objects that are reconciled at once in each cluster. The default is 4.
    pub fn with_concurrency(self, concurrency: usize) -> Self {
        Self {
            concurrency,
            ..self
        }
    }

    /// Runs in `cluster` until that cluster is removed or the returned set is dropped.
    pub fn run_in(self, cluster: &Cluster) -> ControllerSet<ObjectKey> {
        ControllerSet::from_instance(cluster, instance::spawn_instance(Arc::new(self), cluster))
    }

    /// Runs in every present and future member until the returned set is dropped.
    pub fn run_in_members(self, watcher: &ClusterWatcher) -> ControllerSet<ObjectKey> {
        let definition = Arc::new(self);
        ControllerSet::run_in_members(watcher, move |cluster| {
            instance::spawn_instance(definition.clone(), cluster)
        })
    }
}

fn map_to_await_change(
    future: impl Future<Output = Result<(), BoxError>> + Send + 'static,
) -> ReconcileFuture {
    future
        .map(|result| result.map(|()| Action::AwaitChange))
        .boxed()
}
