//! Lists, watches and the controller map.

use std::time::Duration;

use futures::{StreamExt, stream};
use landfall_multicluster::{
    ApiKind, ControllerMap, EnsureWatchError, ListSource, WatchEvent, watch_objects,
};
use serde::Deserialize;

use super::*;

/// A ConfigMap with the key `value`. Any other ConfigMap is malformed.
#[derive(Deserialize)]
struct PartialConfigMap {
    data: ConfigMapData,
}

#[derive(Deserialize)]
struct ConfigMapData {
    value: String,
}

fn describe_event(event: WatchEvent<PartialConfigMap>) -> String {
    match event {
        WatchEvent::Upsert(key, object) => format!("{}={}", key.name, object.data.value),
        WatchEvent::Delete(key) => format!("{} deleted", key.name),
        WatchEvent::Malformed { key, cause } => format!("{}: {cause}", key.name),
        WatchEvent::Synced => "synced".into(),
        WatchEvent::Failed(_) => "failed".into(),
    }
}

#[tokio::test]
async fn watch_reports_exactly_the_real_changes_through_faults() {
    let fleet = Fleet::builder(&[]).start().await;
    let proxy = fleet.hub.start_proxy();
    let events = EventLog::default();
    let apply_value = async |name: &str, value: &str| {
        drop(
            fleet
                .hub
                .apply_in_namespace("default", build_config_map(name, value))
                .await,
        )
    };
    let count_lists = || {
        proxy
            .requests()
            .iter()
            .filter(|line| line.contains("limit=500"))
            .count()
    };
    let remove_failures = |lines: Vec<String>| {
        lines
            .into_iter()
            .filter(|line| line != "failed")
            .collect::<Vec<_>>()
    };
    stream::iter(0..510)
        .for_each_concurrent(8, async |index| {
            apply_value(&format!("n{index}"), "0").await
        })
        .await;
    fleet
        .hub
        .apply_in_namespace(
            "default",
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "bad"}}),
        )
        .await;

    let hub = library::Cluster::connect_hub(build_proxied_config(&fleet, &proxy));
    let handler_events = events.clone();
    let source = ListSource::new(build_config_maps_path("default"));
    hub.spawn_service(
        "config-maps",
        watch_objects(&hub, source, move |event| {
            handler_events.push(describe_event(event))
        }),
    );
    let first = events.drain_after_entry("synced").await;
    assert_eq!(
        (first.len(), first[0].as_str(), count_lists()),
        (512, "bad: missing field `data`", 2)
    );
    apply_value("bad", "fixed").await;
    events.expect_entries(["bad=fixed"]).await;

    // After an outage, the watch resumes from its last resource version without a list.
    proxy.refuse_connections();
    events.drain_after_entry("failed").await;
    apply_value("n1", "1").await;
    fleet.hub.delete("configmap", "default/n2").await;
    proxy.clear_faults();
    wait_until("the watch has caught up", async || {
        events.0.lock().contains(&"n2 deleted".to_owned())
    })
    .await;
    let mut caught_up = remove_failures(events.drain_after_entry("synced").await);
    caught_up.sort();
    assert_eq!(
        (caught_up, count_lists()),
        (
            vec!["n1=1".into(), "n2 deleted".into(), "synced".to_owned()],
            2
        )
    );

    // If it cannot resume, failed lists delete nothing, and the first complete list reports the
    // difference.
    proxy.pause_watches();
    apply_value("n3", "1").await;
    fleet.hub.delete("configmap", "default/n4").await;
    proxy.fail_requests("continue=", 500);
    proxy.expire_watches();
    wait_until("a second page has failed twice", async || {
        count_lists() >= 6
    })
    .await;
    proxy.clear_faults();
    assert_eq!(
        remove_failures(events.drain_after_entry("synced").await),
        ["n3=1", "n4 deleted", "synced"]
    );
}

#[tokio::test]
async fn slow_lists_succeed_and_block_no_other_cluster() {
    let fleet = Fleet::builder(&[]).start().await;
    let proxy = fleet.hub.start_proxy();
    proxy.delay_lists(Duration::from_secs(600));
    let slow = library::Cluster::connect_hub(build_proxied_config(&fleet, &proxy));
    let source = ListSource::new(ResourcePath::new("v1", "namespaces"));
    // More lists than the number of pages that the process reads at once.
    let lists = futures::future::try_join_all((0..80).map(|_| slow.list::<Value>(&source)));
    let list_other_cluster = async {
        wait_until("every slow list is in flight", async || {
            proxy.requests().len() > 80
        })
        .await;
        assert!(
            !connect_to_hub(&fleet)
                .list::<Value>(&source)
                .await
                .unwrap()
                .is_empty()
        );
        proxy.clear_faults();
    };
    assert_eq!(tokio::join!(lists, list_other_cluster).0.unwrap().len(), 80);
}

#[tokio::test]
async fn controller_map_starts_and_stops_one_watch_for_each_kind() {
    let fleet = Fleet::builder(&[]).start().await;
    let proxy = fleet.hub.start_proxy();
    let events = EventLog::default();
    let handler_events = events.clone();
    let map = ControllerMap::<Value>::with_label_selector(
        &library::Cluster::connect_hub(build_proxied_config(&fleet, &proxy)),
        "owner",
        move |kind, event| match event {
            WatchEvent::Upsert(key, _) => handler_events.push(format!("{} {key}", kind.kind)),
            WatchEvent::Delete(key) => handler_events.push(format!("{} {key} deleted", kind.kind)),
            _ => {}
        },
    );
    let apply_labelled = async |kind: &ApiKind, name: &str, labels: Value| {
        let metadata = json!({"name": name, "namespace": "default", "labels": labels});
        let object =
            json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata});
        fleet.hub.apply(object).await;
    };
    let config_maps = ApiKind::new("v1", "ConfigMap");
    let accounts = ApiKind::new("v1", "ServiceAccount");
    apply_labelled(&config_maps, "a", json!({"owner": "web"})).await;
    apply_labelled(&config_maps, "unselected", json!({})).await;
    apply_labelled(&accounts, "a", json!({"owner": "web"})).await;

    map.ensure_watch(&config_maps).await.unwrap();
    assert_eq!(*events.0.lock(), ["ConfigMap default/a"]);
    proxy.fail_requests("serviceaccounts", 403);
    assert!(matches!(
        map.ensure_watch(&accounts).await,
        Err(EnsureWatchError::Watch(..))
    ));
    assert!(matches!(
        map.ensure_watch(&ApiKind::new("v1", "Widget")).await,
        Err(EnsureWatchError::NotServed(_))
    ));
    proxy.clear_faults();
    wait_until("the kind can be watched", async || {
        map.ensure_watch(&accounts).await
    })
    .await;
    events
        .expect_entries(["ConfigMap default/a", "ServiceAccount default/a"])
        .await;
    assert_eq!(map.list_kinds(), [config_maps.clone(), accounts.clone()]);

    map.stop_watch(&accounts);
    assert_eq!(map.list_kinds(), [config_maps]);
    fleet.hub.delete("serviceaccount", "default/a").await;
    fleet.hub.delete("configmap", "default/a").await;
    events.expect_entries(["ConfigMap default/a deleted"]).await;
}
