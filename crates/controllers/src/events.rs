//! Records rate-limited Kubernetes Events on SelectiveDeployments. Routine success has no Event.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::Resource;
use landfall_api::{SelectiveDeployment, well_known};
use landfall_multicluster::{Cluster, ObjectKey, ResourcePath};
use landfall_planner::{plan::PlanEvent, status::truncate_to_seconds};
use serde::de::IgnoredAny;
use serde_json::json;
use smol_str::SmolStr;
use tokio::{sync::mpsc, time::Instant};

use crate::object::{METADATA_WRITE, to_json};

/// The queue capacity. Further Events are dropped; status has the same information.
const MAX_QUEUED_EVENTS: usize = 256;
/// The minimum interval between any two Events.
const MIN_EVENT_INTERVAL: Duration = Duration::from_millis(200);
/// The minimum interval between two Events with the same object and reason.
const MIN_DUPLICATE_INTERVAL: Duration = Duration::from_secs(30);

/// Queues Events for a background task that creates them on the hub.
pub struct EventRecorder(mpsc::Sender<QueuedEvent>);

struct QueuedEvent {
    key: ObjectKey,
    uid: SmolStr,
    event: PlanEvent,
}

impl EventRecorder {
    /// Starts the task that creates Events on `hub`.
    pub fn start(hub: &Cluster) -> Self {
        let (sender, mut receiver) = mpsc::channel::<QueuedEvent>(MAX_QUEUED_EVENTS);
        let client = hub.clone();
        hub.spawn_task("event-recorder", async move {
            let mut limiter = EventRateLimiter::default();
            while let Some(queued) = receiver.recv().await {
                if limiter.try_acquire(&queued.uid, &queued.event.cause.reason, Instant::now()) {
                    create_event(&client, queued).await;
                    tokio::time::sleep(MIN_EVENT_INTERVAL).await;
                }
            }
        });
        Self(sender)
    }

    /// Logs `event` and queues it for the SelectiveDeployment with `key` and `uid`. Never blocks.
    pub fn record_event(&self, key: &ObjectKey, uid: &SmolStr, event: PlanEvent) {
        let cause = &event.cause;
        tracing::info!(deployment = %key, reason = cause.reason, detail = ?cause.message, "event");
        let _ = self.0.try_send(QueuedEvent {
            key: key.clone(),
            uid: uid.clone(),
            event,
        });
    }
}

/// The time of the last Event for each pair of object UID and reason.
#[derive(Default)]
struct EventRateLimiter(HashMap<(SmolStr, SmolStr), Instant>);

impl EventRateLimiter {
    /// Returns whether an Event may be sent at `now`. A suppressed Event does not delay the next.
    fn try_acquire(&mut self, uid: &str, reason: &str, now: Instant) -> bool {
        self.0
            .retain(|_, sent_at| now.duration_since(*sent_at) < MIN_DUPLICATE_INTERVAL);
        let key = (uid.into(), reason.into());
        !self.0.contains_key(&key) && self.0.insert(key, now).is_none()
    }
}

async fn create_event(hub: &Cluster, QueuedEvent { key, uid, event }: QueuedEvent) {
    let now = truncate_to_seconds(Timestamp::now());
    let body = json!({
        "metadata": {"generateName": "landfall-"},
        "involvedObject": {
            "apiVersion": SelectiveDeployment::api_version(&()),
            "kind": SelectiveDeployment::kind(&()),
            "namespace": key.namespace,
            "name": key.name,
            "uid": uid,
        },
        "type": if event.is_warning { "Warning" } else { "Normal" },
        "reason": event.cause.reason,
        "message": event.cause.message,
        "source": {"component": well_known::FIELD_MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    let path = ResourcePath::of::<Event>().in_namespace(key.namespace.clone());
    let result = hub
        .create::<IgnoredAny>(&path, to_json(&body), METADATA_WRITE)
        .await;
    match result {
        Ok(_) => {}
        // Unlike an outage, a missing permission is permanent and is reported nowhere else.
        Err(error) if error.code() == Some(403) => {
            tracing::warn!(deployment = %key, %error, "the hub refused an Event")
        }
        Err(error) => tracing::debug!(deployment = %key, %error, "cannot record an Event"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_event_is_sent_twice_a_minute() {
        let mut limiter = EventRateLimiter::default();
        let start = Instant::now();
        let sent: Vec<_> = (0..=70)
            .filter(|&second| {
                limiter.try_acquire("a", "Failover", start + Duration::from_secs(second))
            })
            .collect();
        assert_eq!(sent, [0, 30, 60]);
    }

    #[test]
    fn limit_is_separate_for_each_object_and_reason() {
        let mut limiter = EventRateLimiter::default();
        let now = Instant::now();
        assert!(limiter.try_acquire("a", "Failover", now));
        assert!(limiter.try_acquire("a", "Conflict", now));
        assert!(limiter.try_acquire("b", "Failover", now));
    }

    #[test]
    fn expired_entries_are_dropped() {
        let mut limiter = EventRateLimiter::default();
        let now = Instant::now();
        assert!(limiter.try_acquire("a", "Failover", now));
        assert!(limiter.try_acquire("b", "Failover", now + MIN_DUPLICATE_INTERVAL));
        assert_eq!(limiter.0.len(), 1);
    }
}
