//! Watches that list a collection and then report every change to a handler.
//!
//! kube-runtime's watcher decodes a whole page at once, fails on one undecodable object, leaves the
//! detection of deletions after a relist to a store of whole objects, and does not detect a server
//! that was restored from a backup. This one decodes object by object into any serde type, and
//! reports a deletion only on the server's evidence.

mod tracker;
mod watcher;

use futures::{FutureExt, future::BoxFuture};
use landfall_primitives::ObjectKey;
use serde::de::DeserializeOwned;
use tokio::task::JoinHandle;
use tracker::ObjectTracker;
use watcher::Watcher;

use super::{Cluster, Error, ListSource, error::decode_json};

/// An event that [`watch_objects`] reports.
#[derive(Clone, Debug, PartialEq)]
pub enum WatchEvent<K> {
    /// The object exists, and is new or has changed.
    Upsert(ObjectKey, K),
    /// The object was deleted, or no longer matches the selectors. A failure never causes this.
    Delete(ObjectKey),
    /// The object exists, but does not decode as `K`.
    Malformed {
        /// The object's key; empty if its metadata does not decode.
        key: ObjectKey,
        /// The path of the field, and the decoding error.
        cause: String,
    },
    /// The handler has the current state. Follows each list, and each recovery from a failure.
    Synced,
    /// The handler's state may be stale until the next `Synced`. The watch retries.
    Failed(Error),
}

/// Receives objects as JSON, so that [`Watcher`] is compiled once and not for each object type.
type RawEventHandler = Box<dyn FnMut(WatchEvent<&[u8]>) + Send>;

/// Lists and then watches `source`, and calls `handler` for every change until the cluster is
/// removed.
///
/// The watch starts when the future is polled, and stops when the future is dropped. `K` needs only
/// the fields that the caller uses. The objects of a list have no `apiVersion` or `kind`. `handler`
/// must not block.
pub fn watch_objects<K: DeserializeOwned + 'static>(
    cluster: &Cluster,
    source: ListSource,
    handler: impl FnMut(WatchEvent<K>) + Send + 'static,
) -> BoxFuture<'static, ()> {
    build_watch_future(
        cluster,
        source,
        ObjectTracker::default(),
        decode_events(handler),
    )
}

/// Like [`watch_objects`], for a handler that caches every object, so that the watch stores no
/// keys.
///
/// `list_cached_keys` returns the keys in the handler's cache. It is called before each list, to
/// detect deletions. Each list reports every object, changed or not.
pub fn watch_cached_objects<K: DeserializeOwned + 'static>(
    cluster: &Cluster,
    source: ListSource,
    list_cached_keys: impl Fn() -> Vec<ObjectKey> + Send + 'static,
    handler: impl FnMut(WatchEvent<K>) + Send + 'static,
) -> BoxFuture<'static, ()> {
    let tracker = ObjectTracker::with_external_cache(Box::new(list_cached_keys));
    build_watch_future(cluster, source, tracker, decode_events(handler))
}

/// Like [`watch_objects`], and logs `Malformed` and `Failed` events at warn level under `name`.
pub(crate) fn watch_and_log_errors<K: DeserializeOwned + 'static>(
    name: &'static str,
    cluster: &Cluster,
    source: ListSource,
    mut handler: impl FnMut(WatchEvent<K>) + Send + 'static,
) -> BoxFuture<'static, ()> {
    let watched_cluster = cluster.clone();
    watch_objects(cluster, source, move |event| {
        match &event {
            WatchEvent::Malformed { key, cause } => {
                log_malformed(name, &watched_cluster, key, cause)
            }
            WatchEvent::Failed(error) => log_failure(name, &watched_cluster, error),
            WatchEvent::Upsert(..) | WatchEvent::Delete(_) | WatchEvent::Synced => {}
        }
        handler(event);
    })
}

impl Cluster {
    /// Runs [`watch_objects`] as the supervised service `name`. `Malformed` and `Failed` events are
    /// logged at warn level before `handler` receives them.
    pub fn spawn_watch<K: DeserializeOwned + 'static>(
        &self,
        name: &'static str,
        source: ListSource,
        handler: impl FnMut(WatchEvent<K>) + Send + 'static,
    ) -> JoinHandle<()> {
        self.spawn_service(name, watch_and_log_errors(name, self, source, handler))
    }
}

fn log_malformed(watch: &str, cluster: &Cluster, key: &ObjectKey, cause: &str) {
    let cluster = cluster.name();
    tracing::warn!(watch, cluster, %key, cause, "skipping an object that cannot be decoded");
}

fn log_failure(watch: &str, cluster: &Cluster, error: &Error) {
    tracing::warn!(watch, cluster = cluster.name(), %error, "cannot watch; retrying");
}

fn build_watch_future(
    cluster: &Cluster,
    source: ListSource,
    tracker: ObjectTracker,
    handler: RawEventHandler,
) -> BoxFuture<'static, ()> {
    let removed = cluster.connection_slot().removed.clone();
    let watcher = Watcher::new(cluster.clone(), source, tracker, handler);
    Box::pin(
        removed
            .run_until_cancelled_owned(Box::pin(watcher.run()))
            .map(drop),
    )
}

/// Wraps `handler` in a handler that decodes each object's JSON as `K`.
fn decode_events<K: DeserializeOwned + 'static>(
    mut handler: impl FnMut(WatchEvent<K>) + Send + 'static,
) -> RawEventHandler {
    Box::new(move |event| {
        handler(match event {
            WatchEvent::Upsert(key, json) => match decode_json(json) {
                Ok(object) => WatchEvent::Upsert(key, object),
                Err(cause) => WatchEvent::Malformed { key, cause },
            },
            WatchEvent::Delete(key) => WatchEvent::Delete(key),
            WatchEvent::Malformed { key, cause } => WatchEvent::Malformed { key, cause },
            WatchEvent::Synced => WatchEvent::Synced,
            WatchEvent::Failed(error) => WatchEvent::Failed(error),
        });
    })
}
