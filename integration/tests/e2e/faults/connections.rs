//! Stalled, unresponsive and frequently replaced connections to members.

use super::*;

#[tokio::test]
async fn stalled_member_is_unknown_and_does_not_block_others() {
    let fleet = Fleet::builder(&["eu", "us"]).start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    let us = &fleet["us"];
    eu.add_nodes(&["Paris"]).await;
    us.add_nodes(&["Boston"]).await;
    let [stalled, _healthy] = register_through_proxies(&fleet).await;
    let landfall = fleet.start_landfall(&[]).await;
    hub.ensure_namespace("shop").await;
    for name in ["edited", "drifted"] {
        hub.apply(build_config_map_deployment(name, "1")).await;
        fleet
            .wait_for_condition(&format!("shop/{name}"), "Ready=True")
            .await;
    }

    stalled.stall_traffic();
    eu.delete("configmap", "shop/drifted").await;
    // These 40 objects exceed the reconcile concurrency limit. Their writes block in the stalled
    // member before the stall is detected.
    for index in 0..40 {
        hub.apply(build_config_map_deployment(&format!("n{index}"), "1"))
            .await;
    }
    hub.apply(build_config_map_deployment("edited", "2")).await;
    wait_for_config_map(us, "n39", "1").await;
    wait_for_config_map(us, "edited", "2").await;
    let scrape_member_ready = async || {
        landfall
            .scrape_metric("landfall_member_ready", &[("member", "eu")])
            .await
    };
    assert_eq!(
        scrape_member_ready().await,
        Some(1.0),
        "the healthy member converged before the stall was detected"
    );

    wait_until_with_timeout(
        Duration::from_secs(20),
        "the stall is detected",
        async || scrape_member_ready().await == Some(0.0),
    )
    .await;
    fleet
        .wait_for_member_condition("eu", "Ready=False/Unreachable")
        .await;
    let drifted = hub
        .wait_for_match("sd", "shop/drifted", |actual| {
            find_placement(actual, "eu")["state"] == "Unknown"
        })
        .await;
    assert!(
        as_str(&find_placement(&drifted, "eu")["lastContact"])
            .parse::<Timestamp>()
            .unwrap()
            < fleet.now()
    );
    assert_eq!(get_condition(&drifted, "Ready")["status"], "False");
    assert_eq!(find_placement(&drifted, "us")["state"], "Ready");

    stalled.clear_faults();
    for (name, value) in [("edited", "2"), ("drifted", "1"), ("n39", "1")] {
        wait_for_config_map(eu, name, value).await;
        fleet
            .wait_for_condition(&format!("shop/{name}"), "Ready=True")
            .await;
    }
    assert_no_removals(eu);
}

#[tokio::test]
async fn member_churn_leaks_no_sockets_memory_or_metrics() {
    const CONCURRENT_MEMBERS: usize = 2;
    let fleet = Fleet::builder(&["eu"]).start().await;
    let proxies = [fleet["eu"].start_proxy(), fleet.hub.start_proxy()];
    let landfall = fleet.start_landfall(&[]).await;
    fleet.hub.ensure_namespace("shop").await;
    fleet
        .hub
        .apply(build_config_map_deployment("web", "1"))
        .await;
    let churn_members = async |rounds: std::ops::Range<usize>| {
        let churn_tasks = proxies.iter().enumerate().map(async |(index, proxy)| {
            for round in rounds.clone() {
                let name = format!("m{index}-{round}");
                let before = proxy.requests().len();
                fleet
                    .register_kubeconfig(&name, proxy.kubeconfig(), &[])
                    .await;
                let is_watched = || {
                    proxy.requests()[before..]
                        .iter()
                        .any(|line| line.contains("nodes?watch"))
                };
                wait_until("the member is watched", async || is_watched()).await;
                fleet.unregister_member(&name).await;
            }
            wait_until_eq("the member's connection is closed", 0, async || {
                proxy.connection_count()
            })
            .await;
        });
        futures::future::join_all(churn_tasks).await;
        wait_until_eq("no MemberCluster is left", 0, async || {
            fleet.hub.list("mcl", "").await.len()
        })
        .await;
        let metrics = landfall.scrape_metrics().await.0;
        assert!(!metrics.contains("member=\""), "{metrics}");
        landfall.read_resident_mib()
    };
    let baseline_mib = churn_members(0..50).await;
    let final_mib = churn_members(50..500 / CONCURRENT_MEMBERS).await;
    assert!(
        final_mib < baseline_mib + 8.0,
        "resident memory grew from {baseline_mib} to {final_mib} MiB over 400 members"
    );
}

#[tokio::test]
async fn unresponsive_member_behind_live_proxy_is_detected() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let [proxy] = register_through_proxies(&fleet).await;
    let _landfall = fleet.start_landfall(&[]).await;
    fleet.wait_for_member_condition("eu", "Ready=True").await;

    proxy.delay_requests(Duration::from_secs(600));
    proxy.pause_watches();
    let since = Timestamp::now();
    let member = async || fleet.hub.get("mcl", "eu").await;
    wait_until_with_timeout(
        Duration::from_secs(55),
        "the member is not Ready",
        async || get_condition(&member().await, "Ready")["status"] == "False",
    )
    .await;
    let last_contact: Timestamp = as_str(&member().await["status"]["lastContact"])
        .parse()
        .unwrap();
    assert!(
        last_contact < since + Duration::from_secs(5),
        "HTTP/2 PING responses advanced lastContact to {last_contact}"
    );

    proxy.clear_faults();
    proxy.drop_connections();
    fleet.wait_for_member_condition("eu", "Ready=True").await;
}

#[tokio::test]
async fn watches_beyond_http2_stream_limit_do_not_block() {
    const TENANTS: usize = 120;
    let fleet = Fleet::builder(&["eu"]).start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    fleet.register_all_members().await;
    let _landfall = fleet.start_landfall(&[]).await;
    // Each tenant's dependency is one watch on the hub, and each `existing` name one in the member.
    let spec = json!({
        "dependencies": [{"kind": "ConfigMap", "name": "shared"}],
        "manifests": [build_config_map("own", "1")],
    });
    let existing: Vec<_> = (0..TENANTS)
        .map(|index| json!({"kind": "Deployment", "name": format!("web-{index}")}))
        .collect();
    hub.ensure_namespace("shop").await;
    for (chunk_index, existing) in existing.chunks(20).enumerate() {
        hub.apply(build_selective_deployment(
            &format!("shop/existing-{chunk_index}"),
            json!({"existing": existing}),
        ))
        .await;
    }
    let tenants: Vec<_> = (0..TENANTS)
        .map(|index| format!("tenant-{index}"))
        .collect();
    for tenant in &tenants {
        hub.ensure_namespace(tenant).await;
        hub.apply(build_selective_deployment(
            &format!("{tenant}/reader"),
            spec.clone(),
        ))
        .await;
    }
    for tenant in &tenants {
        eu.wait_for_object("configmap", &format!("{tenant}/own"))
            .await;
        hub.apply_in_namespace(tenant, build_config_map("shared", "new"))
            .await;
    }
    for tenant in &tenants {
        eu.wait_for_match("configmap", &format!("{tenant}/shared"), |actual| {
            actual["data"]["value"] == "new"
        })
        .await;
    }
}
