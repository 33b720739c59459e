//! `TaskSupervisor` reports a panic in code that a watch event of a real API server triggers.

use landfall_multicluster::{
    Action, Controller, Error, ListSource, TaskFailure, TaskFailureCause, WatchEvent, WorkQueue,
};
use serde::de::IgnoredAny;

use super::*;

fn build_source() -> ListSource {
    ListSource::new(build_config_maps_path("default"))
}

/// Creates the ConfigMap `default/trigger`, and asserts that the supervisor of `cluster` then
/// reports a panic of `task` for that object.
async fn assert_panic_is_reported(fleet: &Fleet, cluster: &library::Cluster, task: &'static str) {
    let config_map = build_config_map("trigger", "1");
    fleet.hub.apply_in_namespace("default", config_map).await;
    let failure = tokio::time::timeout(WAIT_TIMEOUT, cluster.supervisor().wait_for_failure());
    let expected = TaskFailure {
        task,
        cluster: Some(cluster.name().into()),
        cause: TaskFailureCause::Panicked("injected for default/trigger".into()),
    };
    assert_eq!(failure.await, Ok(expected));
}

#[tokio::test]
async fn panic_in_a_watch_handler_is_reported_with_the_watch_name() {
    let fleet = Fleet::builder(&[]).start().await;
    let hub = connect_to_hub(&fleet);
    hub.spawn_watch(
        "faulty-watch",
        build_source(),
        |event: WatchEvent<IgnoredAny>| {
            if let WatchEvent::Upsert(key, _) = event {
                panic!("injected for {key}");
            }
        },
    );
    assert_panic_is_reported(&fleet, &hub, "faulty-watch").await;
}

#[tokio::test]
async fn panic_in_a_reconcile_is_reported_with_the_controller_name() {
    let fleet = Fleet::builder(&[]).start().await;
    let hub = connect_to_hub(&fleet);
    Controller::new("faulty-controller", &hub, WorkQueue::new())
        .with_watch(build_source(), |event: WatchEvent<IgnoredAny>, queue| {
            if let WatchEvent::Upsert(key, _) = event {
                queue.add(key);
            }
        })
        .spawn(async |key| -> Result<Action, Error> { panic!("injected for {key}") });
    assert_panic_is_reported(&fleet, &hub, "faulty-controller").await;
}
