//! Member registration, identity and reconnection.

use std::time::Duration;

use futures::FutureExt;
use landfall_multicluster::{Error, MemberEvent, PersistedMember, WriteOptions};

use super::*;

async fn apply_config_map(cluster: &library::Cluster, name: &str) -> Result<Value, Error> {
    cluster
        .apply(
            &build_config_maps_path("default").with_name(name),
            build_config_map(name, "1").to_string(),
            WriteOptions::new("test"),
        )
        .await
}

#[tokio::test]
async fn a_member_keeps_its_cluster_until_its_identity_changes() {
    let fleet = Fleet::builder(&["eu", "rebuilt"]).start().await;
    let proxy = fleet["eu"].start_proxy();
    let events = EventLog::default();
    fleet
        .register_kubeconfig("eu", proxy.kubeconfig(), &[("env", "prod")])
        .await;
    let watcher = start_cluster_watcher(&fleet);
    watcher.wait_until_synced().await;
    assert_eq!(
        watcher.list_members()[0].labels["landfall.dev/cluster"],
        "eu"
    );
    let cluster = wait_until_ready(&watcher, "eu").await;
    assert_eq!(
        fleet["eu"].get("namespace", "kube-system").await["metadata"]["uid"],
        cluster.identity()
    );
    let handler_events = events.clone();
    watcher.add_handler(move |event| match event {
        MemberEvent::Added(member) => handler_events.push(format!("added {}", member.name)),
        MemberEvent::Changed { old, new } if old.cluster != new.cluster => {
            handler_events.push("replaced")
        }
        MemberEvent::Changed { .. } => {}
        MemberEvent::Removed(member) => handler_events.push(format!("removed {}", member.name)),
    });
    let client = cluster.client();
    let task = cluster.spawn_service("pending", std::future::pending());

    let wrong_name = proxy
        .kubeconfig()
        .with_cluster_field("tls-server-name", "elsewhere.test");
    let faults = [
        (
            proxy.kubeconfig().with_token("wrong").to_string(),
            NotReadyReason::Unauthorized,
        ),
        (
            proxy
                .kubeconfig()
                .with_token(fleet.hub.token("alice"))
                .to_string(),
            NotReadyReason::Forbidden,
        ),
        (wrong_name.to_string(), NotReadyReason::UntrustedCertificate),
        (
            proxy.kubeconfig().with_token("two\nlines").to_string(),
            NotReadyReason::InvalidKubeconfig,
        ),
    ];
    for (kubeconfig, reason) in faults {
        fleet.register_kubeconfig("eu", kubeconfig, &[]).await;
        wait_until_not_ready(&watcher, "eu", reason).await;
        assert!(matches!(
            apply_config_map(&cluster, "a").await,
            Err(Error::Unreachable(_))
        ));
    }
    fleet
        .register_kubeconfig(
            "eu",
            fleet["eu"]
                .kubeconfig()
                .with_certificate(&fleet["eu"].issue_client_certificate("me", "system:masters")),
            &[],
        )
        .await;
    assert_eq!(wait_until_ready(&watcher, "eu").await, cluster);
    assert!(
        watcher
            .get_member("eu")
            .unwrap()
            .credential_expiry
            .is_some()
    );
    client.apiserver_version().await.unwrap();
    wait_until_eq("the old connection is closed", 0, async || {
        proxy.connection_count()
    })
    .await;

    fleet
        .register_kubeconfig(
            "eu",
            proxy
                .kubeconfig()
                .with_token(&format!("{}\n", fleet.hub.token("landfall"))),
            &[],
        )
        .await;
    wait_until("writes use the new connection", async || {
        apply_config_map(&cluster, "a").await.is_ok()
            && proxy
                .requests()
                .iter()
                .any(|line| line.starts_with("PATCH"))
    })
    .await;

    proxy.set_target(&fleet["rebuilt"]);
    wait_until_eq(
        "the old cluster is closed",
        Err(Error::Removed),
        async || apply_config_map(&cluster, "a").await,
    )
    .await;
    task.await.unwrap();
    assert_eq!(cluster.supervisor().wait_for_failure().now_or_never(), None);
    assert!(fleet["rebuilt"].list_writes().is_empty());
    let rebuilt = wait_for_member(&watcher, "eu", |member| {
        member.cluster.as_ref() != Some(&cluster)
    })
    .await;
    assert!(cluster.wait_until_removed().now_or_never().is_some());
    assert!(
        rebuilt
            .cluster
            .as_ref()
            .unwrap()
            .wait_until_removed()
            .now_or_never()
            .is_none()
    );
    apply_config_map(rebuilt.cluster.as_ref().unwrap(), "b")
        .await
        .unwrap();
    assert!(fleet["rebuilt"].exists("configmap", "default/b").await);

    fleet.unregister_member("eu").await;
    events
        .expect_entries(["added eu", "replaced", "removed eu"])
        .await;
    assert!(rebuilt.cluster.as_ref().unwrap().is_removed());
    assert!(
        rebuilt
            .cluster
            .as_ref()
            .unwrap()
            .wait_until_removed()
            .now_or_never()
            .is_some()
    );
}

#[tokio::test]
async fn duplicate_stays_rejected_across_restarts_until_the_original_is_removed() {
    let fleet = Fleet::builder(&[]).start().await;
    let proxy = fleet.hub.start_proxy();
    let watcher = start_cluster_watcher(&fleet);
    fleet
        .register_kubeconfig("first", proxy.kubeconfig(), &[])
        .await;
    let identity = wait_until_ready(&watcher, "first").await.identity().into();
    fleet
        .register_kubeconfig("second", fleet.hub.kubeconfig(), &[])
        .await;
    assert!(
        wait_until_not_ready(&watcher, "second", NotReadyReason::Duplicate)
            .await
            .contains("member first")
    );
    drop(watcher);

    proxy.refuse_connections();
    let persisted_members = vec![PersistedMember {
        name: "first".into(),
        identity: Some(identity),
        secret: None,
    }];
    let watcher = ClusterWatcher::start(
        &connect_to_hub(&fleet),
        ClusterWatcherOptions {
            persisted_members,
            ..ClusterWatcherOptions::new("landfall-system")
        },
    );
    wait_until_not_ready(&watcher, "second", NotReadyReason::Duplicate).await;
    assert_eq!(watcher.get_member("second").unwrap().cluster, None);
    fleet.unregister_member("first").await;
    wait_until_ready(&watcher, "second").await;
}

/// The runtime runs only this test's tasks, so they can be counted.
#[tokio::test]
async fn removing_members_leaves_no_task_or_socket() {
    let fleet = Fleet::builder(&[]).start().await;
    let proxy = fleet.hub.start_proxy();
    let watcher = start_cluster_watcher(&fleet);
    let (sender, mut clients) = tokio::sync::mpsc::unbounded_channel();
    let source = library::ListSource::new(ResourcePath::new("v1", "namespaces"))
        .with_field_selector("metadata.name=default");
    let _controllers =
        library::ObjectController::<Value>::from_event_handler(source, move |cluster, _, _| {
            let _ = sender.send(cluster.client());
            std::future::pending()
        })
        .run_in_members(&watcher);
    let mut register_and_remove = async |cycle_count| {
        for _ in 0..cycle_count {
            fleet
                .register_kubeconfig("eu", proxy.kubeconfig(), &[])
                .await;
            tokio::time::timeout(WAIT_TIMEOUT, clients.recv())
                .await
                .unwrap();
            fleet.unregister_member("eu").await;
        }
        wait_until_eq("every connection is closed", 0, async || {
            proxy.connection_count()
        })
        .await;
    };
    let count_tasks = || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    };
    register_and_remove(1).await;
    let before = count_tasks();
    register_and_remove(50).await;
    wait_until("the tasks have ended", async || {
        check_that(count_tasks() <= before, (count_tasks(), before))
    })
    .await;
}

#[tokio::test]
async fn allowed_plugin_and_unverified_tls_reach_a_member() {
    let fleet = Fleet::builder(&[]).start().await;
    let credential = json!({"status": {"token": fleet.hub.token("landfall")}}).to_string();
    let kubeconfig = (fleet
        .hub
        .kubeconfig()
        .with_user(json!({"exec": {"command": "echo", "args": [credential]}})))
    .with_cluster_field("certificate-authority-data", "")
    .with_cluster_field("insecure-skip-tls-verify", true);
    fleet.register_kubeconfig("eu", kubeconfig, &[]).await;
    wait_until_not_ready(
        &start_cluster_watcher(&fleet),
        "eu",
        NotReadyReason::UnsafeKubeconfig,
    )
    .await;

    let options = ClusterWatcherOptions {
        allowed_exec_plugins: vec!["echo".into()],
        allow_insecure: true,
        ..ClusterWatcherOptions::new("landfall-system")
    };
    let watcher = ClusterWatcher::start(&connect_to_hub(&fleet), options);
    apply_config_map(&wait_until_ready(&watcher, "eu").await, "a")
        .await
        .unwrap();
    let member = watcher.get_member("eu").unwrap();
    assert!(member.version.as_ref().unwrap().starts_with("v1."));
    assert!(
        jiff::Timestamp::now()
            .duration_since(member.last_contact().unwrap())
            .unsigned_abs()
            < Duration::from_secs(60)
    );
}

/// The API server closes an HTTP/2 connection after a 401, which can fail the other probe request.
#[tokio::test]
async fn rejected_token_behind_a_proxy_is_unauthorized_on_every_attempt() {
    const ATTEMPT_COUNT: usize = 100;
    let fleet = Fleet::builder(&[]).start().await;
    let proxy = fleet.hub.start_proxy();
    fleet
        .register_kubeconfig("eu", proxy.kubeconfig().with_token("wrong"), &[])
        .await;
    let hub = connect_to_hub(&fleet);
    let mut unexpected_states = Vec::new();
    for _ in 0..ATTEMPT_COUNT {
        let watcher = ClusterWatcher::start(&hub, ClusterWatcherOptions::new("landfall-system"));
        let (sender, mut states) = tokio::sync::mpsc::unbounded_channel();
        watcher.add_handler(move |event| {
            if event.member().state != ConnectionState::Connecting {
                let _ = sender.send(event.member().state.clone());
            }
        });
        match tokio::time::timeout(WAIT_TIMEOUT, states.recv())
            .await
            .unwrap()
            .unwrap()
        {
            ConnectionState::NotReady {
                reason: NotReadyReason::Unauthorized,
                ..
            } => {}
            state => unexpected_states.push(state),
        }
    }
    assert_eq!(
        unexpected_states,
        [],
        "{} of {ATTEMPT_COUNT} attempts",
        unexpected_states.len()
    );
}
