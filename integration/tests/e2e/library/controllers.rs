//! `ObjectController` in the hub and in members.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use k8s_openapi::api::core::v1::ConfigMap;
use landfall_multicluster::{Action, ListSource, ObjectChange, ObjectController, ObjectKey};
use tokio::sync::Barrier;

use super::*;

fn get_value(object: &ConfigMap) -> &str {
    object.data.as_ref().map_or("", |data| &data["value"])
}

#[tokio::test]
async fn controller_runs_in_existing_and_later_members() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let watcher = start_cluster_watcher(&fleet);
    let events = EventLog::default();
    let apply_value = async |cluster: &Cluster, value: &str| {
        drop(
            cluster
                .apply_in_namespace("default", build_config_map("a", value))
                .await,
        )
    };
    let source = ListSource::new(build_config_maps_path("default"));
    fleet.register_member("eu", &[]).await;
    apply_value(&fleet["eu"], "1").await;
    wait_until_ready(&watcher, "eu").await;

    let handler_events = events.clone();
    let failures = AtomicUsize::new(0);
    let controllers =
        ObjectController::<ConfigMap>::from_event_handler(source, move |cluster, _, change| {
            let fails = matches!(change, ObjectChange::Updated { .. })
                && failures.fetch_add(1, SeqCst) == 0;
            let description = match change {
                ObjectChange::Created(new) => format!("created {}", get_value(&new)),
                ObjectChange::Updated { old, new } => {
                    format!("{} to {}", get_value(&old), get_value(&new))
                }
                ObjectChange::Deleted(old) => format!("deleted {}", get_value(&old)),
                ObjectChange::Triggered(unchanged) => {
                    format!("triggered {}", get_value(&unchanged))
                }
            };
            handler_events.push(format!("{}: {description}", cluster.name()));
            async move {
                if fails {
                    Err("injected failure".into())
                } else {
                    Ok(())
                }
            }
        })
        .with_predicate(|_, new| get_value(new) != "filtered")
        .run_in_members(&watcher);
    events.expect_entries(["eu: created 1"]).await;
    apply_value(&fleet["eu"], "filtered").await;
    apply_value(&fleet["eu"], "2").await;
    events.expect_entries(["eu: 1 to 2", "eu: 1 to 2"]).await;
    assert!(
        controllers.enqueue("eu", ObjectKey::new("default", "unknown"))
            && controllers.enqueue("eu", ObjectKey::new("default", "a"))
    );
    events.expect_entries(["eu: triggered 2"]).await;
    fleet["eu"].delete("configmap", "default/a").await;
    events.expect_entries(["eu: deleted 2"]).await;

    apply_value(&fleet.hub, "3").await;
    fleet
        .register_kubeconfig("late", fleet.hub.kubeconfig(), &[])
        .await;
    events.expect_entries(["late: created 3"]).await;
    fleet.unregister_member("late").await;
    wait_until("the removed member's instance has stopped", async || {
        !controllers.enqueue("late", ObjectKey::default())
    })
    .await;
}

#[tokio::test]
async fn finalizer_stays_until_cleanup_completes_regardless_of_predicates() {
    let fleet = Fleet::builder(&[]).start().await;
    fleet
        .hub
        .apply_in_namespace("default", build_config_map("a", "1"))
        .await;
    let source = ListSource::new(build_config_maps_path("default"));
    let events = EventLog::default();
    let on_upsert = events.clone();
    let on_delete = events.clone();
    let on_cleanup = events.clone();
    let cleanups = AtomicUsize::new(0);
    let _controllers = ObjectController::<ConfigMap>::from_reconciler(
        source,
        move |cluster, key, _| {
            on_upsert.push(format!("{}: {key}", cluster.name()));
            async { Ok(Action::AwaitChange) }
        },
        move |_, key| {
            on_delete.push(format!("{key} deleted"));
            async { Ok(()) }
        },
    )
    .with_predicate(|old, _| old.is_none())
    .with_finalizer("example.com/hold", move |_, _, _| {
        on_cleanup.push("cleanup");
        let action = if cleanups.fetch_add(1, SeqCst) == 0 {
            Action::RequeueAfter(Default::default())
        } else {
            Action::AwaitChange
        };
        async move { Ok(action) }
    })
    .run_in(&connect_to_hub(&fleet));
    events.expect_entries(["hub: default/a"]).await;
    fleet.hub.delete("configmap", "default/a").await;
    events
        .expect_entries(["cleanup", "cleanup", "default/a deleted"])
        .await;
}

#[tokio::test]
async fn controller_reaches_and_respects_its_concurrency_limit() {
    let fleet = Fleet::builder(&[]).start().await;
    // One object in each namespace, since a lane with a running key is not given the last slot.
    for index in 0..12 {
        fleet.hub.ensure_namespace(&format!("n{index}")).await;
        fleet
            .hub
            .apply_in_namespace(&format!("n{index}"), build_config_map("a", "1"))
            .await;
    }
    for limit in [2, 6] {
        // No call ends before `limit` have begun, and each then lasts for a round trip, in which
        // more could begin.
        let shared = Arc::new((
            Barrier::new(limit),
            AtomicUsize::new(0),
            Mutex::new(Vec::new()),
        ));
        let counts = shared.clone();
        let source = ListSource::new(ResourcePath::new("v1", "configmaps"))
            .with_field_selector("metadata.name=a");
        let _controllers =
            ObjectController::<ConfigMap>::from_event_handler(source, move |cluster, key, _| {
                let counts = counts.clone();
                async move {
                    let (barrier, running, observed) = &*counts;
                    let concurrency = running.fetch_add(1, SeqCst) + 1;
                    barrier.wait().await;
                    cluster
                        .get::<ConfigMap>(&ResourcePath::new("v1", "configmaps").with_key(&key))
                        .await?;
                    running.fetch_sub(1, SeqCst);
                    observed.lock().push(concurrency);
                    Ok(())
                }
            })
            .with_concurrency(limit)
            .run_in(&connect_to_hub(&fleet));
        wait_until_eq("every object is handled", 12, async || {
            shared.2.lock().len()
        })
        .await;
        assert_eq!(shared.2.lock().iter().max(), Some(&limit));
    }
}
