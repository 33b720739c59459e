//! Writes that a member answers with 429 or 5xx are retried and shown, and fail the member only at
//! the progress deadline.

use super::*;

/// Deploys revision 1 of `shop/web`, which rolls back on failure, through a proxy.
async fn deploy_through_proxy() -> (Fleet, Proxy, Landfall) {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let [proxy] = register_through_proxies(&fleet).await;
    let landfall = fleet.start_landfall(&[]).await;
    fleet.hub.ensure_namespace("shop").await;
    edit_deployment(&fleet, "1", "15m").await;
    wait_for_phase(&fleet, 1, "Complete").await;
    (fleet, proxy, landfall)
}

async fn edit_deployment(fleet: &Fleet, value: &str, progress_deadline: &str) {
    let mut deployment = build_config_map_deployment("web", value);
    deployment["spec"]["rollout"] =
        json!({"onFailure": "Rollback", "progressDeadline": progress_deadline});
    fleet.hub.apply(deployment).await;
}

async fn wait_for_phase(fleet: &Fleet, revision: u32, phase: &str) {
    fleet
        .hub
        .wait_for_match("sd", "shop/web", |actual| {
            actual["status"]["revision"] == revision
                && actual["status"]["rollout"]["phase"] == phase
        })
        .await;
}

/// Waits until the placement reports a retry after `status`, and asserts that the rollout goes on.
async fn wait_for_retry(fleet: &Fleet, status: u16) {
    let deployment = fleet
        .hub
        .wait_for_match("sd", "shop/web", |actual| {
            let placement = find_placement(actual, "eu");
            placement["reason"] == "ApplyRetrying"
                && as_str(&placement["message"]).contains(&format!("HTTP {status}"))
        })
        .await;
    assert_eq!(
        deployment["status"]["rollout"]["phase"], "Progressing",
        "{deployment}"
    );
}

#[tokio::test]
async fn server_errors_fail_a_member_only_at_the_progress_deadline() {
    let (fleet, proxy, _landfall) = deploy_through_proxy().await;
    for (revision, status) in [(2, 500), (3, 502), (4, 503)] {
        proxy.fail_writes("", status, &[]);
        edit_deployment(&fleet, &revision.to_string(), "15m").await;
        wait_for_retry(&fleet, status).await;
        proxy.clear_faults();
        wait_for_phase(&fleet, revision, "Complete").await;
    }

    proxy.fail_writes("", 503, &[]);
    edit_deployment(&fleet, "5", "2s").await;
    wait_for_phase(&fleet, 5, "RolledBack").await;
    wait_for_config_map(&fleet["eu"], "web", "4").await;
}

#[tokio::test]
async fn throttled_write_waits_for_retry_after() {
    let (fleet, proxy, _landfall) = deploy_through_proxy().await;
    let count_writes = || {
        proxy
            .requests()
            .iter()
            .filter(|request| request.starts_with("PATCH"))
            .count()
    };
    let initial_count = count_writes();
    proxy.fail_writes("", 429, &[("retry-after", "8")]);
    let start_time = fleet.now();
    edit_deployment(&fleet, "2", "15m").await;
    wait_for_retry(&fleet, 429).await;
    proxy.clear_faults();
    wait_for_phase(&fleet, 2, "Complete").await;

    let rejected_count = (count_writes() - initial_count - 1) as i64;
    let elapsed = fleet["eu"].list_writes_since(start_time)[0]
        .received_at
        .duration_since(start_time);
    assert!(
        rejected_count > 0 && elapsed.as_secs() >= 8 * rejected_count,
        "{rejected_count} rejected writes in {elapsed:?}"
    );
}

#[tokio::test]
async fn failing_node_label_patch_is_reported_until_it_succeeds() {
    let (fleet, proxy, _landfall) = deploy_through_proxy().await;
    let eu = &fleet["eu"];
    eu.add_nodes(&["Paris"]).await;
    proxy.fail_writes("/nodes/", 503, &[]);
    let spec = json!({
        "manifests": [build_deployment("web", 1)],
        "selectors": [{"countries": ["FR"]}],
    });
    fleet
        .hub
        .patch("sd", "shop/web", json!({"spec": spec}))
        .await;
    wait_for_retry(&fleet, 503).await;
    assert!(!eu.exists("deployment", "shop/web").await);

    proxy.clear_faults();
    eu.wait_for_object("deployment", "shop/web").await;
    fleet
        .hub
        .wait_for_match("sd", "shop/web", |actual| {
            find_placement(actual, "eu")["reason"] == "PodsNotReady"
        })
        .await;
}

#[tokio::test]
async fn throttled_grant_waits_for_retry_after() {
    let (fleet, proxy, _landfall) = deploy_through_proxy().await;
    let eu = &fleet["eu"];
    proxy.fail_writes("/clusterrolebindings", 429, &[("retry-after", "5")]);
    let start_time = fleet.now();
    fleet
        .hub
        .apply(build_view_binding("oncall", &["alice"]))
        .await;
    let count_creates = || {
        let requests = proxy.requests();
        let is_create =
            |line: &&String| line.starts_with("POST") && line.contains("/clusterrolebindings");
        requests.iter().filter(is_create).count() as i64
    };
    wait_until("a create is rejected", async || count_creates() > 0).await;
    proxy.clear_faults();
    wait_for_bound_users(eu, &["alice"]).await;

    let rejected_count = count_creates() - 1;
    let elapsed = eu.list_writes_since(start_time)[0]
        .received_at
        .duration_since(start_time);
    assert!(
        rejected_count > 0 && elapsed.as_secs() >= 5 * rejected_count,
        "{rejected_count} rejected creates in {elapsed:?}"
    );
}
