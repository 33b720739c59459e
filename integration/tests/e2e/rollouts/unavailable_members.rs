//! Rollouts with members that are unreachable or have the `landfall.dev/hold` annotation.

use landfall_lab::*;

use super::app::{FIRST_IMAGE, SECOND_IMAGE, TestApp, build_staged_rollout, start_rollout_fleet};
use crate::support::assertions::find_placement;

async fn set_hold_annotation(fleet: &Fleet, member: &str, value: Value) {
    let patch = json!({"metadata": {"annotations": {"landfall.dev/hold": value}}});
    fleet
        .hub
        .patch("secret", &format!("landfall-system/{member}"), patch)
        .await;
}

#[tokio::test]
async fn unreachable_members_neither_block_nor_verify_rollout() {
    let members = ["canary", "a", "b", "c"];
    let fleet = start_rollout_fleet(&members).await;
    let proxies = members.map(|member| fleet[member].start_proxy());
    for (member, proxy) in members.iter().zip(&proxies) {
        fleet
            .register_kubeconfig(member, proxy.kubeconfig(), &[("ring", member)])
            .await;
    }
    let [canary, _, b, c] = &proxies;
    let _landfall = fleet.start_landfall(&[]).await;
    let app = TestApp::deploy(&fleet, "shop", build_staged_rollout("1s")).await;

    for proxy in [canary, b, c] {
        proxy.refuse_connections();
    }
    let is_unknown = |deployment: &Value| {
        ["canary", "b", "c"]
            .iter()
            .all(|member| find_placement(deployment, member)["state"] == "Unknown")
    };
    let deployment = fleet.hub.wait_for_match("sd", &app.key, is_unknown).await;
    assert!(
        find_placement(&deployment, "b")["lastContact"].is_string(),
        "{deployment}"
    );
    assert_eq!(
        (
            &deployment["status"]["readyPods"],
            &get_condition(&deployment, "Available")["status"]
        ),
        (&json!(2), &json!("False"))
    );

    app.set_image(SECOND_IMAGE).await;
    let deployment = app.wait_for_phase(2, "StageUnverified").await;
    assert_eq!(
        get_condition(&deployment, "Progressing")["reason"],
        "StageUnverified"
    );
    fleet.wait_for_barrier(&["a"]).await;
    assert_eq!(app.find_first_write_time("a", SECOND_IMAGE), None);

    canary.clear_faults();
    app.wait_for_phase(2, "Complete").await;
    app.assert_sequential_updates(&["canary", "a"], SECOND_IMAGE);
    fleet.wait_for_condition(&app.key, "Ready=False").await;
    app.patch_spec(json!({"maxUnavailableClusters": "50%"}))
        .await;
    fleet.wait_for_condition(&app.key, "Ready=True").await;
    assert_eq!(
        [app.get_image("b").await, app.get_image("c").await],
        [FIRST_IMAGE; 2]
    );

    for proxy in [b, c] {
        proxy.clear_faults();
    }
    fleet
        .hub
        .wait_for_match("sd", &app.key, |deployment| {
            deployment["status"]["rollout"]["updatedClusters"] == 4
        })
        .await;
    app.assert_sequential_updates(&members, SECOND_IMAGE);
}

#[tokio::test]
async fn held_member_keeps_revision_but_enforces_exclusion() {
    let fleet = start_rollout_fleet(&["canary", "held"]).await;
    let mut landfall = fleet.start_landfall(&[]).await;
    let app = TestApp::deploy(&fleet, "shop", json!({})).await;
    set_hold_annotation(&fleet, "held", "yes".into()).await;
    fleet.wait_for_barrier(&["canary"]).await;

    app.set_image(SECOND_IMAGE).await;
    app.wait_for_phase(2, "Complete").await;
    let held = app.wait_for_reason("held", "Held").await;
    assert!(
        held["revision"] == 1 && as_str(&held["message"]).contains("landfall.dev/hold"),
        "{held}"
    );
    wait_until_eq("the saved revisions", 2, async || {
        app.list_stored_revisions().await.len()
    })
    .await;

    // After a restart, the stored revision is the only source of the held member's desired state.
    landfall.stop().await;
    landfall.restart().await;
    app.assert_repaired_to("held", FIRST_IMAGE).await;
    app.assert_exclusion_enforced(&["held", "canary"]).await;
    assert_eq!(app.find_first_write_time("held", SECOND_IMAGE), None);

    set_hold_annotation(&fleet, "held", Value::Null).await;
    app.wait_for_image("held", SECOND_IMAGE).await;
    fleet.wait_for_condition(&app.key, "Ready=True").await;
    wait_until_eq("the saved revisions", 1, async || {
        app.list_stored_revisions().await.len()
    })
    .await;
}
