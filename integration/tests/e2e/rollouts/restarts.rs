//! Rollout state survives the leader being killed.

use jiff::{SignedDuration, Timestamp};
use landfall_lab::*;

use super::app::{
    BROKEN_IMAGE, FIRST_IMAGE, SECOND_IMAGE, TestApp, build_broken_image_patch,
    build_staged_rollout, start_rollout_fleet,
};

/// Longer than a leader takeover, so that a new leader that lost the soak timer would visibly skip
/// it.
const SOAK: SignedDuration = SignedDuration::from_secs(8);

async fn kill_and_restart(landfall: &mut Landfall) {
    landfall.kill();
    landfall.restart().await;
    landfall.wait_until_leader().await;
}

#[tokio::test]
async fn leader_crash_preserves_soak_and_concurrency_limit() {
    let members = ["canary", "a", "b"];
    let fleet = start_rollout_fleet(&members).await;
    let mut landfall = fleet.start_landfall(&["--lease-duration=3s"]).await;
    let app = TestApp::deploy(
        &fleet,
        "shop",
        build_staged_rollout(&format!("{}s", SOAK.as_secs())),
    )
    .await;

    app.set_image(SECOND_IMAGE).await;
    app.wait_for_image("canary", SECOND_IMAGE).await;
    kill_and_restart(&mut landfall).await;
    let soaking = app.wait_for_phase(2, "Soaking").await;
    let clock = &soaking["status"]["rollout"]["clocks"]["changing"]["canary"];
    let healthy: Timestamp = as_str(&clock["healthySince"]).parse().unwrap();
    kill_and_restart(&mut landfall).await;

    // With its nodes cordoned, `a` cannot complete, so it must hold the only concurrency slot
    // across a restart.
    for node in ["paris-1", "london-1"] {
        fleet["a"].set_node_cordoned(node, true).await;
    }
    app.wait_for_image("a", SECOND_IMAGE).await;
    kill_and_restart(&mut landfall).await;
    app.wait_for_reason("b", "Throttled").await;
    fleet.wait_for_barrier(&members).await;
    assert_eq!(app.find_first_write_time("b", SECOND_IMAGE), None);
    for node in ["paris-1", "london-1"] {
        fleet["a"].set_node_cordoned(node, false).await;
    }

    app.wait_for_phase(2, "Complete").await;
    let [canary, a] =
        ["canary", "a"].map(|member| app.find_first_write_time(member, SECOND_IMAGE).unwrap());
    assert!(
        canary < healthy && a.duration_since(healthy) >= SOAK,
        "{canary}, {healthy}, {a}"
    );
    app.assert_sequential_updates(&members, SECOND_IMAGE);
}

#[tokio::test]
async fn leader_crash_preserves_pause_and_rollback() {
    let members = ["canary", "a", "b"];
    let fleet = start_rollout_fleet(&members).await;
    let mut landfall = fleet.start_landfall(&["--lease-duration=3s"]).await;
    let (rolling_back, failed, soaking, throttled) = tokio::join!(
        start_blocked_rollback(&fleet),
        pause_by_failure(&fleet),
        pause_during_soak(&fleet),
        pause_at_concurrency_limit(&fleet),
    );
    let apps = [&rolling_back, &failed, &soaking, &throttled];
    let rollouts = async || {
        let stored = futures::future::join_all(apps.map(|app| fleet.hub.get("sd", &app.key))).await;
        stored
            .into_iter()
            .map(|mut deployment| deployment["status"]["rollout"].take())
            .collect::<Vec<_>>()
    };
    fleet.wait_for_barrier(&members).await;
    let before = rollouts().await;
    let start_time = fleet.now();

    kill_and_restart(&mut landfall).await;
    fleet.wait_for_barrier(&members).await;
    assert_eq!(
        fleet
            .members
            .iter()
            .flat_map(|member| member.list_writes_since(start_time))
            .collect::<Vec<_>>(),
        []
    );
    assert_eq!(rollouts().await, before, "phases and clocks are kept");

    // These changes happen without a leader, so the next leader has only the stored state.
    landfall.kill();
    rolling_back.set_paused("canary", false).await;
    for app in [&soaking, &throttled] {
        app.build_rollout_command("resume").await.expect_success();
    }
    kill_and_restart(&mut landfall).await;
    rolling_back.wait_for_phase(2, "RolledBack").await;
    soaking.wait_for_phase(2, "Soaking").await;
    throttled.wait_for_reason("b", "Throttled").await;
    fleet.wait_for_barrier(&members).await;
    assert_eq!(
        [
            rolling_back.get_image("canary").await,
            rolling_back.get_image("a").await
        ],
        [FIRST_IMAGE; 2]
    );
    failed.wait_for_phase(2, "Paused").await;
    for (app, member, image) in [
        (&rolling_back, "b", SECOND_IMAGE),
        (&failed, "a", BROKEN_IMAGE),
        (&soaking, "a", SECOND_IMAGE),
        (&throttled, "b", SECOND_IMAGE),
    ] {
        assert_eq!(
            app.find_first_write_time(member, image),
            None,
            "{} reached {member}",
            app.key
        );
    }

    throttled.set_paused("a", false).await;
    throttled.wait_for_phase(2, "Complete").await;
    throttled.assert_sequential_updates(&members, SECOND_IMAGE);
}

/// Leaves a rollout in `RollingBack`: the canary succeeded, `a` failed, and the canary cannot
/// complete its rollback. The spec no longer requests a rollback and the deadline is long again, so
/// only the stored state keeps the rollback going.
async fn start_blocked_rollback(fleet: &Fleet) -> TestApp<'_> {
    let app = TestApp::deploy(fleet, "rolling-back", build_staged_rollout("1s")).await;
    app.set_second_image_with_override(&["a"], build_broken_image_patch())
        .await;
    app.wait_for_image("a", "broken").await;
    app.set_paused("canary", true).await;
    app.exceed_deadline("a", "Rollback").await;
    app.wait_for_phase(2, "RollingBack").await;
    app.patch_spec(json!({"rollout": {"progressDeadline": "15m", "onFailure": "Pause"}}))
        .await;
    let is_rolled_back = |deployment: &Value| {
        deployment["status"]["rollout"]["clocks"]["changing"]["a"]["started"].is_null()
    };
    fleet
        .hub
        .wait_for_match("sd", &app.key, is_rolled_back)
        .await;
    app.wait_for_phase(2, "RollingBack").await;
    app
}

async fn pause_by_failure(fleet: &Fleet) -> TestApp<'_> {
    let app = TestApp::deploy(fleet, "failed", build_staged_rollout("1s")).await;
    app.set_image(BROKEN_IMAGE).await;
    app.exceed_deadline("canary", "Pause").await;
    app.wait_for_phase(2, "Paused").await;
    app.restore_deadline().await;
    app
}

async fn pause_during_soak(fleet: &Fleet) -> TestApp<'_> {
    let app = TestApp::deploy(fleet, "soaking", build_staged_rollout("1h")).await;
    app.set_image(SECOND_IMAGE).await;
    app.wait_for_phase(2, "Soaking").await;
    app.build_rollout_command("pause").await.expect_success();
    app.wait_for_phase(2, "Paused").await;
    app
}

async fn pause_at_concurrency_limit(fleet: &Fleet) -> TestApp<'_> {
    let app = TestApp::deploy(fleet, "throttled", build_staged_rollout("1s")).await;
    app.set_paused("a", true).await;
    app.set_image(SECOND_IMAGE).await;
    app.wait_for_image("a", SECOND_IMAGE).await;
    app.build_rollout_command("pause").await.expect_success();
    app.wait_for_phase(2, "Paused").await;
    app
}
