//! Tests of the lab itself, on which the validity of all other tests depends.

use std::{path::Path, pin::pin, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{WatchEvent, WatchParams};
use landfall_lab::*;

#[tokio::test]
async fn pods_run_on_real_controllers_and_follow_their_nodes() {
    let fleet = Fleet::builder(&["eu"]).with_controllers().start().await;
    let eu = &fleet["eu"];
    eu.add_nodes(&["Paris", "São Paulo"]).await;
    eu.ensure_namespace("shop").await;
    eu.apply_in_namespace("shop", build_workload("DaemonSet", "web"))
        .await;
    wait_until_eq(
        "both nodes run a pod",
        ["paris-1", "sao-paulo-1"],
        async || eu.list_pod_nodes("shop").await,
    )
    .await;

    eu.mark_node_unreachable("paris-1").await;
    wait_until_eq(
        "the lost node's pod is unready",
        ["sao-paulo-1"],
        async || eu.list_pod_nodes("shop").await,
    )
    .await;
    eu.mark_node_ready("paris-1").await;
    wait_until_eq("the pod is ready again", 2, async || {
        eu.list_ready_pods("shop").await.len()
    })
    .await;
    eu.kubectl(&["delete", "daemonset", "web", "-n", "shop"])
        .await
        .expect_success();
    wait_until("the pods are deleted", async || {
        eu.list("pods", "shop").await.is_empty()
    })
    .await;

    eu.apply_in_namespace("shop", build_config_map("settings", "broken"))
        .await;
    eu.apply(
        "
apiVersion: batch/v1
kind: Job
metadata: {name: once, namespace: shop}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: app, image: busybox, envFrom: [{configMapRef: {name: settings}}]}]",
    )
    .await;
    wait_until("the Job's pod crashes", async || {
        eu.list("pods", "shop").await.iter().any(|pod| {
            pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"]
                == "CrashLoopBackOff"
        })
    })
    .await;
    eu.apply_in_namespace("shop", build_config_map("settings", "fixed"))
        .await;
    eu.wait_for_condition("job", "shop/once", "Complete=True")
        .await;
}

#[tokio::test]
async fn proxy_injects_faults_and_audit_log_records_writes() {
    let fleet = Fleet::builder(&[]).start().await;
    let proxy = fleet
        .hub
        .start_proxy_with_server_name("api.lab.test")
        .with_prefix("/k8s/a");
    let tunnel = ConnectProxy::start();
    let path = fleet.write_file(
        "proxied",
        proxy
            .kubeconfig()
            .with_cluster_field("proxy-url", tunnel.url())
            .to_string(),
    );
    let kubectl = |args| fleet.hub.kubectl(args).args(["--kubeconfig", &path]);

    let start_time = fleet.now();
    kubectl(&["create", "configmap", "a"])
        .await
        .expect_success();
    let written = async || {
        fleet
            .list_writes_since(start_time)
            .into_iter()
            .map(|write| write.name)
            .collect::<Vec<_>>()
    };
    wait_until_eq("the audit log has the write", ["a"], written).await;
    assert!(!tunnel.connect_requests().is_empty());

    let mut config = fleet.hub.build_client_config(fleet.hub.token("admin"));
    config.cluster_url = proxy.url().parse().unwrap();
    config.tls_server_name = Some("api.lab.test".to_owned());
    config.default_retry = false;
    let maps = kube::Api::<ConfigMap>::namespaced(config.try_into().unwrap(), "default");
    let list_params = Default::default();
    let short_timeout = Duration::from_millis(300);

    proxy.throttle_requests();
    assert!(matches!(maps.get("a").await, Err(kube::Error::Api(status)) if status.code == 429));
    proxy.refuse_connections();
    assert!(!matches!(
        maps.get("a").await,
        Ok(_) | Err(kube::Error::Api(_))
    ));
    proxy.clear_faults();
    proxy.delay_lists(WAIT_TIMEOUT);
    maps.get("a").await.unwrap();
    assert!(
        tokio::time::timeout(short_timeout, maps.list(&list_params))
            .await
            .is_err()
    );
    proxy.stall_traffic();
    assert!(
        tokio::time::timeout(short_timeout, maps.get("a"))
            .await
            .is_err()
    );
    proxy.clear_faults();

    let mut events = pin!(maps.watch(&WatchParams::default(), "0").await.unwrap());
    let first = events.next().await;
    assert!(matches!(first, Some(Ok(WatchEvent::Added(_)))), "{first:?}");
    proxy.pause_watches();
    fleet.hub.delete("cm", "default/a").await;
    proxy.expire_watches();
    assert!(
        matches!(events.next().await, Some(Ok(WatchEvent::Error(status))) if status.code == 410)
    );

    let token = fleet.hub.create_revocable_token().await;
    assert!(fleet.hub.with_token(&token).exists("ns", "default").await);
}

#[tokio::test]
async fn dropping_process_kills_its_children() {
    let process = Cmd::new("sh")
        .args(["-c", "sleep 300 & echo $!; wait"])
        .spawn();
    let child: u32 = wait_until("the child starts", async || {
        process.read_log().trim().parse::<u32>()
    })
    .await;
    process.suspend();
    drop(process);
    // A zombie, which only init can reap, has no executable.
    wait_until("the child process has exited", async || {
        !Path::new(&format!("/proc/{child}/exe")).exists()
    })
    .await;
}
