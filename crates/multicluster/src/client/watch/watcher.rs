//! The list-and-watch loop: resumption, relists and backoff.

use std::time::Duration;

use http_body_util::BodyExt;
use landfall_primitives::{Backoff, ObjectKey, compare_resource_versions};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};

use super::{
    RawEventHandler, WatchEvent,
    tracker::{ObjectTracker, PartialObject},
};
use crate::client::{
    Cluster, Error, ListSource,
    cluster::{accept, build_get_request, get_current_resource_version, list_raw_objects},
    error::decode_json,
    json_splitter::JsonSplitter,
};

const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(10));
/// A stream that stays open this long resets the backoff.
const MIN_HEALTHY_DURATION: Duration = Duration::from_secs(2);
/// The server replays missed events immediately, but does not mark the end of the replay. A stream
/// that is idle this long is considered current.
const REPLAY_IDLE_TIMEOUT: Duration = Duration::from_millis(200);

/// The state of one watch.
pub(super) struct Watcher {
    cluster: Cluster,
    source: ListSource,
    handler: RawEventHandler,
    tracker: ObjectTracker,
    /// The version to resume from; `None` requires a list.
    resource_version: Option<String>,
    /// The last value of `resource_version` before it expired. Every change up to it was reported.
    expired_version: Option<String>,
    /// Whether `Failed` was reported and `Synced` has not followed yet.
    is_stale: bool,
}

/// How far a stream had progressed when the server closed it cleanly.
#[derive(PartialEq, Eq)]
enum StreamEnd {
    /// Its events changed the resource version, so the watch resumes without a delay.
    Advanced,
    /// It delivered nothing new. The watch backs off, since resuming at once could be a busy loop.
    Unchanged,
}

#[derive(Deserialize)]
struct RawWatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Watcher {
    pub fn new(
        cluster: Cluster,
        source: ListSource,
        tracker: ObjectTracker,
        handler: RawEventHandler,
    ) -> Self {
        Self {
            cluster,
            source,
            handler,
            tracker,
            resource_version: None,
            expired_version: None,
            is_stale: false,
        }
    }

    /// Lists, watches and retries. Never returns.
    pub async fn run(mut self) {
        let mut failure_count = 0;
        loop {
            let mut opened_at = None;
            let result = self.list_and_watch(&mut opened_at).await;
            if result == Ok(StreamEnd::Advanced) {
                failure_count = 0;
                continue;
            }
            if opened_at.is_some_and(|opened_at| opened_at.elapsed() > MIN_HEALTHY_DURATION) {
                failure_count = 0;
            }
            let mut delay = RETRY_BACKOFF.compute_jittered_delay(failure_count, fastrand::f64());
            if let Err(error) = result {
                let is_expired = matches!(error.code(), Some(410 | 504));
                if is_expired || error.is_not_found() || matches!(error, Error::Decode(_)) {
                    self.expired_version =
                        self.resource_version.take().or(self.expired_version.take());
                }
                if opened_at.is_some() && error.code().is_none() {
                    self.cluster.connection_slot().request_revalidation();
                }
                let retry_after = error.retry_after();
                delay = delay.max(retry_after.unwrap_or_default().min(RETRY_BACKOFF.max));
                // One broken stream is routine. It is reported only if it cannot be resumed.
                if opened_at.is_none() || is_expired || failure_count > 1 {
                    self.report_failure(error);
                    self.cluster
                        .connection_slot()
                        .wait_before_retry(delay)
                        .await;
                    delay = Duration::ZERO;
                }
            }
            tokio::time::sleep(delay).await;
            failure_count = failure_count.saturating_add(1);
        }
    }

    /// Lists if necessary, and then reads one watch stream to its end. Sets `opened_at` once the
    /// server has accepted the watch request.
    async fn list_and_watch(
        &mut self,
        opened_at: &mut Option<Instant>,
    ) -> Result<StreamEnd, Error> {
        // Even a stream that ended cleanly can mean a server that shut down to be restored.
        if self.resource_version.is_some()
            && Box::pin(self.has_resource_version_regressed()).await?
        {
            if self.cluster.handle_restore() {
                return Err(Error::Removed);
            }
            self.resource_version = None;
        }
        let version = match self.resource_version.clone() {
            Some(version) => version,
            None => Box::pin(self.relist()).await?,
        };
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &version),
        ];
        let accept = if self.source.metadata_only {
            accept::METADATA
        } else {
            accept::JSON
        };
        let mut body = Box::pin(
            self.cluster
                .send_streaming(build_get_request(self.source.build_url(&query)?, accept)?),
        )
        .await?;
        let started_at = *opened_at.insert(Instant::now());
        let mut splitter = JsonSplitter::for_watch();
        loop {
            let frame = if self.is_stale {
                let replay_deadline =
                    (Instant::now() + REPLAY_IDLE_TIMEOUT).min(started_at + MIN_HEALTHY_DURATION);
                let Ok(frame) = timeout_at(replay_deadline, body.frame()).await else {
                    self.report_synced();
                    continue;
                };
                frame
            } else {
                body.frame().await
            };
            let Some(frame) = frame else {
                let has_advanced = self.resource_version.as_ref() != Some(&version);
                return Ok(if has_advanced {
                    StreamEnd::Advanced
                } else {
                    StreamEnd::Unchanged
                });
            };
            let chunk = frame?.into_data().unwrap_or_default();
            splitter.push_chunk(&chunk, |json| self.handle_raw_event(json))?;
        }
    }

    /// A server restored from a backup accepts a watch from a version that it has not reached, and
    /// then sends no events.
    async fn has_resource_version_regressed(&mut self) -> Result<bool, Error> {
        let Some(Ok(last_seen)) = self.resource_version.as_deref().map(str::parse::<u64>) else {
            return Ok(false);
        };
        let current = get_current_resource_version(&self.cluster, &self.source).await?;
        Ok(current
            .parse()
            .is_ok_and(|current: u64| current < last_seen))
    }

    /// Lists the collection and reports the differences. Returns the list's resource version.
    async fn relist(&mut self) -> Result<String, Error> {
        let Self {
            cluster,
            source,
            handler,
            tracker,
            expired_version,
            ..
        } = self;
        let mut is_restored = false;
        tracker.begin_list();
        let mut metadata_error = None;
        let handle_object = |json: &[u8]| match decode_json::<PartialObject>(json) {
            Ok(object) => {
                let Some(event) = tracker.record_upsert(&object.metadata, json) else {
                    return;
                };
                // A restore with `--bump-revision` advances the cluster's version, but not those of
                // its objects: an unreported change is then older than the reported ones.
                let is_reverted = !tracker.has_external_cache()
                    && expired_version.as_ref().is_some_and(|expired| {
                        compare_resource_versions(&object.metadata.resource_version, expired)
                            .is_le()
                    });
                is_restored = is_restored || (is_reverted && cluster.handle_restore());
                if !is_restored {
                    handler(event);
                }
            }
            Err(cause) => metadata_error = Some(cause),
        };
        let version = list_raw_objects(cluster, source, handle_object).await?;
        if is_restored {
            return Err(Error::Removed);
        }
        *expired_version = None;
        // An object whose name does not decode could be any of the objects that seem to be deleted.
        if let Some(cause) = metadata_error {
            handler(WatchEvent::Malformed {
                key: ObjectKey::default(),
                cause,
            });
        } else {
            for key in tracker.end_list() {
                handler(WatchEvent::Delete(key));
            }
        }
        self.report_synced();
        Ok(self.resource_version.insert(version).clone())
    }

    fn handle_raw_event(&mut self, event_json: &[u8]) -> Result<(), Error> {
        let raw_event: RawWatchEvent = serde_json::from_slice(event_json)
            .map_err(|_| Error::Decode("the body is not a watch event".into()))?;
        let json = raw_event.object.get().as_bytes();
        if raw_event.r#type == "ERROR" {
            return Err(Error::from_status(500, json));
        }
        let PartialObject { metadata } = decode_json(json).map_err(Error::Decode)?;
        let event = match raw_event.r#type {
            "ADDED" | "MODIFIED" => self.tracker.record_upsert(&metadata, json),
            "DELETED" => Some(self.tracker.record_delete(&metadata)),
            _ => None,
        };
        self.resource_version = Some(metadata.resource_version.into());
        if let Some(event) = event {
            (self.handler)(event);
        }
        Ok(())
    }

    fn report_failure(&mut self, error: Error) {
        let cluster = self.cluster.name();
        tracing::debug!(cluster, path = ?self.source.path, %error, "watch failed");
        self.is_stale = true;
        (self.handler)(WatchEvent::Failed(error));
    }

    fn report_synced(&mut self) {
        self.is_stale = false;
        (self.handler)(WatchEvent::Synced);
    }
}
