//! The controller runtime: watches map events to keys, a work queue orders the keys, and one
//! reconcile function processes them. The runtime keeps no copy of the watched objects.

mod failure_log;

use std::{fmt::Display, hash::Hash, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use serde::de::DeserializeOwned;
use tokio::task::AbortHandle;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::work_queue::{InFlightKey, WorkQueue};
use crate::{
    client::{Cluster, ListSource, WatchEvent, watch_and_log_errors},
    task::{TaskFailure, TaskFailureCause},
};

/// The number of keys that a controller reconciles at once, unless configured otherwise.
pub(super) const DEFAULT_CONCURRENCY: usize = 4;
/// The longest delay that a server can impose on a retry with `Retry-After`.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// What follows a successful reconcile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Reconciles the key again only when it is next enqueued.
    AwaitChange,
    /// Reconciles the key again after this delay, or earlier if it is enqueued.
    RequeueAfter(Duration),
}

/// A metrics hook, called after each reconcile with whether the reconcile succeeded.
pub type ReconcileObserver = Arc<dyn Fn(bool) + Send + Sync>;

/// Builds a reconcile loop that runs in one cluster. For one in each member, spawn it in every
/// [`MemberEvent::added_cluster`](crate::MemberEvent::added_cluster).
///
/// - A key is never reconciled twice at once.
/// - Each reconcile runs in the span `reconcile{controller, cluster, key}`.
/// - An error is retried after 50 ms, doubling up to 30 s, and is logged at warn level with its
///   key. The log is rate-limited for each controller name, across all clusters.
/// - A panic in a reconcile or a watch handler is reported to [`Cluster::supervisor`].
#[must_use = "a controller does nothing until it is spawned"]
pub struct Controller<Key> {
    context: ReconcileContext,
    queue: WorkQueue<Key>,
    concurrency: usize,
    watches: Vec<BoxFuture<'static, ()>>,
}

/// What each reconcile needs in order to report its result. Cloning does not allocate.
#[derive(Clone)]
struct ReconcileContext {
    name: &'static str,
    cluster: Cluster,
    observer: Option<ReconcileObserver>,
}

/// A running [`Controller`]. Dropping the handle does not stop the controller.
pub struct ControllerHandle<Key> {
    queue: WorkQueue<Key>,
    task: AbortHandle,
}

impl<Key: Clone + Eq + Hash + Display + Send + 'static> Controller<Key> {
    /// Creates a controller that takes keys from `queue` until `cluster` is removed. Any holder of
    /// a clone of `queue` may enqueue keys, also before the controller is spawned.
    pub fn new(name: &'static str, cluster: &Cluster, queue: WorkQueue<Key>) -> Self {
        let context = ReconcileContext {
            name,
            cluster: cluster.clone(),
            observer: None,
        };
        Self {
            context,
            queue,
            concurrency: DEFAULT_CONCURRENCY,
            watches: Vec::new(),
        }
    }

    /// Sets the number of keys that are reconciled at once. The default is 4.
    pub fn with_concurrency(mut self, concurrency: usize) -> Self {
        self.concurrency = concurrency;
        self
    }

    /// Sets the hook that is called after each reconcile.
    pub fn with_observer(mut self, observer: ReconcileObserver) -> Self {
        self.context.observer = Some(observer);
        self
    }

    /// Adds a watch of `source` in the controller's cluster. `handler` maps each event to keys by
    /// adding them to the queue, and must not block. `Malformed` and `Failed` events are logged at
    /// warn level before `handler` receives them.
    pub fn with_watch<K: DeserializeOwned + 'static>(
        mut self,
        source: ListSource,
        mut handler: impl FnMut(WatchEvent<K>, &WorkQueue<Key>) + Send + 'static,
    ) -> Self {
        let ReconcileContext { name, cluster, .. } = &self.context;
        let queue = self.queue.clone();
        let handle_event = move |event| handler(event, &queue);
        self.watches
            .push(watch_and_log_errors(name, cluster, source, handle_event));
        self
    }

    /// Starts the watches, and calls `reconcile` for each enqueued key until the cluster is removed
    /// or the handle is aborted. An error's text is logged, so it must not quote a Secret's data.
    pub fn spawn<F, E>(
        self,
        reconcile: impl FnMut(Key) -> F + Send + 'static,
    ) -> ControllerHandle<Key>
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Display + 'static,
    {
        self.spawn_with_retry_after(|_| None, reconcile)
    }

    /// Like [`Controller::spawn`], but an error is not retried before the delay that
    /// `get_retry_after` returns for it, up to 60 s. Enqueuing the key still runs it immediately.
    pub fn spawn_with_retry_after<F, E>(
        self,
        get_retry_after: fn(&E) -> Option<Duration>,
        mut reconcile: impl FnMut(Key) -> F + Send + 'static,
    ) -> ControllerHandle<Key>
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Display + 'static,
    {
        let Self {
            context,
            queue,
            concurrency,
            watches,
        } = self;
        let name = context.name;
        let cluster = context.cluster.clone();
        let spawn_watch = |watch| AbortOnDropHandle::new(cluster.spawn_service(name, watch));
        let watch_tasks: Vec<_> = watches.into_iter().map(spawn_watch).collect();
        let handle_queue = queue.clone();
        let task = cluster.spawn_service(name, async move {
            let _abort_with_controller = &watch_tasks;
            let start_reconcile =
                |in_flight| context.run_reconcile(in_flight, &mut reconcile, get_retry_after);
            queue.dispatch_keys(concurrency, start_reconcile).await;
        });
        ControllerHandle {
            queue: handle_queue,
            task: task.abort_handle(),
        }
    }
}

impl ReconcileContext {
    /// Returns the future that reconciles one key and reports the result. It is built from
    /// combinators, since an `async` block would hold the reconcile future twice.
    fn run_reconcile<Key, F, E, R>(
        &self,
        mut in_flight: InFlightKey<Key>,
        reconcile: &mut R,
        get_retry_after: fn(&E) -> Option<Duration>,
    ) -> impl Future<Output = ()> + use<Key, F, E, R>
    where
        Key: Clone + Eq + Hash + Display + Send + 'static,
        F: Future<Output = Result<Action, E>>,
        E: Display,
        R: FnMut(Key) -> F,
    {
        let span = self.create_span(in_flight.key());
        let future = span.in_scope(|| reconcile(in_flight.key().clone()));
        let context = self.clone();
        AssertUnwindSafe(future.instrument(span))
            .catch_unwind()
            .map(move |result| {
                if let Some(observer) = &context.observer {
                    observer(matches!(result, Ok(Ok(_))));
                }
                match result {
                    Ok(Ok(Action::AwaitChange)) => in_flight.mark_succeeded(None),
                    Ok(Ok(Action::RequeueAfter(delay))) => in_flight.mark_succeeded(Some(delay)),
                    Ok(Err(error)) => {
                        let retry_after = get_retry_after(&error).unwrap_or_default();
                        in_flight.set_min_retry_delay(retry_after.min(MAX_RETRY_AFTER));
                        context.log_error(in_flight.key(), &error);
                    }
                    Err(payload) => {
                        context
                            .report_panic(in_flight.key(), TaskFailureCause::from_panic(&*payload));
                    }
                }
            })
    }

    fn create_span(&self, key: &dyn Display) -> tracing::Span {
        let cluster = self.cluster.name();
        tracing::info_span!(parent: None, "reconcile", controller = self.name, cluster, %key)
    }

    fn log_error(&self, key: &dyn Display, error: &dyn Display) {
        failure_log::log_reconcile_failure(self.name, self.cluster.name(), key, error);
    }

    fn report_panic(&self, key: &dyn Display, cause: TaskFailureCause) {
        let cluster = self.cluster.name();
        tracing::error!(controller = self.name, cluster, %key, "reconcile panicked");
        let failure = TaskFailure {
            task: self.name,
            cluster: Some(cluster.into()),
            cause,
        };
        self.cluster.supervisor().report_failure(failure);
    }
}

impl<Key> ControllerHandle<Key> {
    /// Returns the controller's work queue.
    pub fn queue(&self) -> &WorkQueue<Key> {
        &self.queue
    }

    /// Stops the controller and its watches, and cancels the reconciles in progress.
    pub fn abort(&self) {
        self.task.abort();
    }
}
