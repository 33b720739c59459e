//! `landfall rollout approve`, and the persistence of blocks and approvals across restarts.

use landfall_lab::*;

use super::{
    FLEET, assert_pods_unchanged, build_rollout_command, deploy_to_all_members, set_member_label,
    wait_for_blocked_members, wait_for_event,
};
use crate::support::{assertions::assert_contains, scope::Scope};

/// Edits `web` to select only the member `a`, and waits until the other two are blocked.
async fn deselect_two_members(scope: &Scope<'_>) {
    let clusters = json!({"matchLabels": {"landfall.dev/cluster": "a"}});
    scope.patch_spec("web", json!({"clusters": clusters})).await;
    wait_for_blocked_members(scope, &["b", "c"]).await;
}

#[test]
fn approval_admits_exactly_the_blocked_removals() {
    FLEET.run_scoped(async |scope| {
        deploy_to_all_members(scope).await;
        let stderr = build_rollout_command(scope, "approve")
            .await
            .expect_failure();
        assert_contains(&stderr, "no removal is blocked");

        deselect_two_members(scope).await;
        let stdout = build_rollout_command(scope, "approve")
            .await
            .expect_success();
        assert_contains(&stdout, "approved for removal from b, c");
        let pods = scope.wait_for_pod_nodes("web", &["paris"]).await;
        scope.wait_until_ready("web").await;
        assert_contains(
            as_str(&wait_for_event(scope, "RemovalApproved").await["message"]),
            "b, c",
        );

        // The annotation of the first approval is still set.
        set_member_label(scope, "a", "retired").await;
        wait_for_blocked_members(scope, &["a"]).await;
        assert_pods_unchanged(scope, &pods).await;
    });
}

#[test]
fn block_survives_restart_while_member_is_offline() {
    FLEET.run_exclusive(async |fixture| {
        let scope = &Scope::new(&fixture.fleet).await;
        // The gauge is fleet-wide, and other tests leave blocked removals behind.
        scope
            .hub
            .kubectl(&["delete", "sd", "--all", "-A"])
            .await
            .expect_success();
        let mut spec = deploy_to_all_members(scope).await;
        let pods = scope.get_pod_nodes("web").await;
        spec["selectors"] = json!([{"cities": ["Paris"]}]);
        scope.deploy("web", spec).await;
        wait_for_blocked_members(scope, &["b", "c"]).await;
        let pod_uids = scope["b"].list_uids("pods", &scope.namespace).await;
        assert!(pod_uids.values().all(|uid| pods.contains_key(uid)));

        fixture.proxies[2].refuse_connections();
        fixture.landfall.restart().await;
        scope.wait_for_member_condition("c", "Ready=False").await;
        let pods = scope
            .wait_for_pod_nodes("web", &["paris", "lyon", "lille"])
            .await;
        assert_pods_unchanged(scope, &pods).await;
        wait_for_blocked_members(scope, &["b", "c"]).await;
        wait_until_eq("the gauge counts both members", Some(2.0), async || {
            fixture
                .landfall
                .scrape_metric("landfall_removals_blocked", &[])
                .await
        })
        .await;

        fixture.proxies[2].clear_faults();
        scope.wait_for_member_condition("c", "Ready=True").await;
        assert_pods_unchanged(scope, &pods).await;
        wait_for_blocked_members(scope, &["b", "c"]).await;
        assert_eq!(
            scope["b"].list_uids("pods", &scope.namespace).await,
            pod_uids
        );

        scope.delete_deployment("web").await;
        wait_until_eq("the gauge is reset", Some(0.0), async || {
            fixture
                .landfall
                .scrape_metric("landfall_removals_blocked", &[])
                .await
        })
        .await;
    });
}

#[test]
fn approval_survives_restarts_until_offline_member_returns() {
    FLEET.run_exclusive(async |fixture| {
        let scope = &Scope::new(&fixture.fleet).await;
        deploy_to_all_members(scope).await;
        deselect_two_members(scope).await;

        assert!(fixture.landfall.stop().await.success());
        build_rollout_command(scope, "approve")
            .await
            .expect_success();
        fixture.proxies[2].refuse_connections();
        fixture.landfall.restart().await;
        scope.wait_for_pod_nodes("web", &["paris", "lille"]).await;
        scope
            .wait_for_condition_message("web", "Degraded=False")
            .await;

        fixture.landfall.restart().await;
        fixture.landfall.wait_until_leader().await;
        scope.wait_until_idle().await;
        fixture.proxies[2].clear_faults();
        scope.wait_for_pod_nodes("web", &["paris"]).await;
        scope.wait_until_ready("web").await;
    });
}
