//! Streams changes as server-sent events.

use std::{collections::BTreeSet, sync::Arc};

use axum::{
    Extension,
    extract::State,
    response::{
        IntoResponse,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures::{StreamExt, stream};
use http::HeaderMap;
use landfall_api::report::{ChangeEvent, ChangeStream, Visibility};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{AppState, AppStateExtractor};
use crate::{
    HttpError,
    auth::{AuthenticatedUser, FLEET_ROLE_BINDINGS, Permission},
    limits,
    quota::QuotaPermit,
};

/// `GET /events`. Sends a `Resync`, then batches of the changes that the caller may read.
pub async fn stream_events(
    State(app): AppStateExtractor,
    caller: Extension<AuthenticatedUser>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, HttpError> {
    let shutdown = app.config.shutdown.clone();
    let subscriber = Subscriber {
        _permit: app.stream_quota.try_acquire(&caller.info.name)?,
        changes: app.read_view(|view| view.watch_changes()).await?,
        headers,
        app,
    };
    let batches = stream::unfold(subscriber, |mut subscriber| async move {
        Some((stream::iter(subscriber.next_batch().await?), subscriber))
    });
    let events = stream::iter([ChangeEvent::Resync])
        .chain(batches.flatten())
        .map(|change| Event::default().json_data(change))
        .take_until(shutdown.cancelled_owned())
        .take_until(sleep(limits::MAX_STREAM_DURATION));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

struct Subscriber {
    app: Arc<AppState>,
    /// Authenticated again for each batch, so that the stream ends after the token is revoked.
    headers: HeaderMap,
    changes: ChangeStream,
    _permit: QuotaPermit,
}

impl Subscriber {
    /// Returns the next batch of changes that the caller may read, which may be empty. `None` ends
    /// the stream.
    async fn next_batch(&mut self) -> Option<Vec<ChangeEvent>> {
        let batch = collect_batch(&mut self.changes).await?;
        let caller = AuthenticatedUser::from_headers(&self.headers, &self.app.reviewer)
            .await
            .ok()?;
        filter_visible_changes(&caller, batch).await.ok()
    }
}

/// Collects the distinct changes of one batch window. The batch is empty if no change arrives
/// within [`limits::REVIEW_CACHE_TTL`], and `None` if `changes` has ended.
async fn collect_batch(changes: &mut ChangeStream) -> Option<BTreeSet<ChangeEvent>> {
    let mut batch = BTreeSet::new();
    let mut next = timeout(limits::REVIEW_CACHE_TTL, changes.next()).await;
    let deadline = Instant::now() + limits::STREAM_BATCH_WINDOW;
    while let Ok(received) = next {
        batch.insert(received?);
        // `timeout_at` does not fire while the stream is always ready.
        if Instant::now() >= deadline {
            break;
        }
        next = timeout_at(deadline, changes.next()).await;
    }
    Some(batch)
}

async fn filter_visible_changes(
    caller: &AuthenticatedUser,
    batch: BTreeSet<ChangeEvent>,
) -> Result<Vec<ChangeEvent>, HttpError> {
    if batch.contains(&ChangeEvent::Resync) {
        return Ok(vec![ChangeEvent::Resync]);
    }
    let namespaces = batch.iter().filter_map(|change| match change {
        ChangeEvent::Placement { namespace, .. } => Some(namespace.clone()),
        _ => None,
    });
    let readable = caller
        .filter_readable_namespaces(namespaces.collect())
        .await?;
    let mut visible = Vec::new();
    for change in batch {
        let is_visible = match &change {
            ChangeEvent::Resync => true,
            ChangeEvent::Cluster { .. } | ChangeEvent::Nodes { .. } => {
                caller.get_visibility().await? == Visibility::Fleet
            }
            ChangeEvent::Placement { namespace, .. } => readable.contains(namespace),
            ChangeEvent::Access => {
                caller
                    .is_allowed(&Permission::list(FLEET_ROLE_BINDINGS))
                    .await?
            }
        };
        visible.extend(is_visible.then_some(change));
    }
    Ok(visible)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn batch_deduplicates_changes() {
        let sent = [
            ChangeEvent::Access,
            ChangeEvent::Resync,
            ChangeEvent::Access,
        ];
        let mut changes = stream::iter(sent).chain(stream::pending()).boxed();
        let expected = BTreeSet::from([ChangeEvent::Resync, ChangeEvent::Access]);
        assert_eq!(collect_batch(&mut changes).await, Some(expected));
    }

    #[tokio::test]
    async fn batching_ends_with_the_change_stream() {
        assert_eq!(collect_batch(&mut stream::empty().boxed()).await, None);
    }
}
