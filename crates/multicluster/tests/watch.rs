//! Watches against responses that a real API server cannot be made to send on demand.

mod scripted_server;

use std::time::{Duration, Instant};

use landfall_multicluster::{WatchEvent, watch_objects};
use scripted_server::{
    await_with_timeout, build_list, build_node_source, connect_to_scripted_server,
};
use serde::de::IgnoredAny;
use serde_json::json;

const EXPIRED_EVENT: &str = r#"{"type":"ERROR","object":{"code":410}}"#;

/// Asserts that a watch whose requests receive `bodies` reports the `expected` events in order.
async fn assert_watch_events(bodies: Vec<String>, expected: &[&str]) {
    let cluster = connect_to_scripted_server(bodies).await;
    let (sender, mut events) = tokio::sync::mpsc::unbounded_channel();
    let watch = watch_objects::<IgnoredAny>(&cluster, build_node_source(), move |event| {
        let _ = sender.send(match event {
            WatchEvent::Upsert(key, _) => format!("+{key}"),
            WatchEvent::Delete(key) => format!("-{key}"),
            WatchEvent::Malformed { .. } => "malformed".into(),
            WatchEvent::Synced => "synced".into(),
            WatchEvent::Failed(_) => "failed".into(),
        });
    });
    cluster.spawn_service("nodes", watch);
    await_with_timeout(async {
        for expected in expected {
            assert_eq!(events.recv().await.unwrap(), *expected);
        }
    })
    .await;
}

#[tokio::test]
async fn truncated_list_deletes_nothing() {
    let truncated = build_list("9", &["a"]).trim_end_matches("]}").to_owned();
    let bodies = vec![
        build_list("5", &["a", "b", "c"]),
        EXPIRED_EVENT.into(),
        truncated,
        build_list("9", &["a", "b"]),
    ];
    assert_watch_events(
        bodies,
        &[
            "+a", "+b", "+c", "synced", "failed", "failed", "-c", "synced",
        ],
    )
    .await;
}

#[tokio::test]
async fn list_with_an_undecodable_name_deletes_nothing() {
    let undecodable = build_list("9", &["a"]).replace(r#""a""#, "7");
    let bodies = vec![build_list("5", &["a"]), EXPIRED_EVENT.into(), undecodable];
    assert_watch_events(bodies, &["+a", "synced", "failed", "malformed", "synced"]).await;
}

#[tokio::test]
async fn resource_version_regression_causes_a_relist() {
    let bodies = vec![
        build_list("500", &["new"]),
        String::new(),
        build_list("20", &[]),
        build_list("20", &["old"]),
    ];
    assert_watch_events(bodies, &["+new", "synced", "+old", "-new", "synced"]).await;
}

fn build_modified_event(name: &str, resource_version: u32) -> String {
    let metadata = json!({"name": name, "resourceVersion": resource_version.to_string()});
    json!({"type": "MODIFIED", "object": {"metadata": metadata}}).to_string()
}

/// Builds an empty list at version 5, and then `streams`. Each stream but the first follows the
/// response to the check for a resource version regression.
fn build_resumed_streams(streams: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut bodies = vec![build_list("5", &[])];
    for stream in streams {
        bodies.extend([stream, build_list("1000", &[])]);
    }
    bodies
}

/// With backoff, 20 streams would take over 90 s, and the test would time out.
#[tokio::test]
async fn stream_that_closes_after_an_event_resumes_without_backoff() {
    let streams = (6..26).map(|version| build_modified_event("a", version));
    let expected = [&["synced"][..], &["+a"; 20]].concat();
    assert_watch_events(build_resumed_streams(streams), &expected).await;
}

#[tokio::test]
async fn stream_that_closes_without_progress_backs_off() {
    // The shortest jittered delays after four streams: 75% of 50 + 100 + 200 + 400 ms.
    const MIN_TOTAL_DELAY: Duration = Duration::from_millis(562);
    let unchanged_bookmark = build_modified_event("", 5).replace("MODIFIED", "BOOKMARK");
    for stream in [String::new(), unchanged_bookmark] {
        let streams = std::iter::repeat_n(stream, 4).chain([build_modified_event("a", 6)]);
        let started_at = Instant::now();
        assert_watch_events(build_resumed_streams(streams), &["synced", "+a"]).await;
        assert!(
            started_at.elapsed() >= MIN_TOTAL_DELAY,
            "{:?}",
            started_at.elapsed()
        );
    }
}
