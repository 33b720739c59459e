//! The current binary takes over a fleet that the previous release set up.
//!
//! `scripts/previous-release` builds that release, and `scripts/test` passes its path in
//! `$LANDFALL_PREVIOUS_BIN`.

mod fixture;
mod large_revision;
mod snapshot;

use fixture::{AGENT_MEMBER, CANARY_MEMBER, MEMBERS, NAMESPACE, STAGED_KEY, UpgradeFixture};
use landfall_lab::*;
use snapshot::assert_snapshot_unchanged;

#[tokio::test]
async fn upgrading_the_hub_and_then_the_agent_writes_nothing_to_members() {
    let mut fixture = UpgradeFixture::start().await;
    fixture.create_uncounted_workload().await;
    fixture.create_counted_workload().await;
    fixture.run_jobs_to_completion().await;
    fixture.create_paused_rollout().await;
    fixture.create_grant().await;
    fixture.fleet.wait_for_barrier(&MEMBERS).await;
    let before = snapshot::take_snapshot(&fixture.fleet).await;
    let upgraded_at = fixture.fleet.now();

    fixture.upgrade_hub().await;
    assert_snapshot_unchanged(&fixture.fleet, &before).await;
    assert_eq!(fixture.list_member_writes_since(upgraded_at), []);

    fixture.upgrade_agent().await;
    assert_snapshot_unchanged(&fixture.fleet, &before).await;
    assert_eq!(fixture.list_member_writes_since(upgraded_at), []);
}

#[tokio::test]
async fn undo_restores_the_revision_that_the_previous_release_saved() {
    let mut fixture = UpgradeFixture::start().await;
    let first_revision = fixture.create_paused_rollout().await;
    fixture.upgrade_hub().await;
    fixture.upgrade_agent().await;
    let undone_at = fixture.fleet.now();

    let undo = ["rollout", "undo", "staged", "-n", NAMESPACE];
    fixture.fleet.cli(&undo).await.expect_success();
    fixture.wait_for_rollout_phase(2, "RolledBack").await;

    let canary = &fixture.fleet[CANARY_MEMBER];
    let restored = canary.get("deployment", STAGED_KEY).await;
    assert_eq!(restored["spec"], first_revision["spec"]);
    for label in ["landfall.dev/revision", "landfall.dev/hash"] {
        let expected = &first_revision["metadata"]["labels"][label];
        assert!(expected.is_string(), "the Deployment has no label {label}");
        assert_eq!(restored["metadata"]["labels"][label], *expected, "{label}");
    }
    // The hub's ConfigMap has changed since, so this value can only come from the saved revision.
    let settings = canary.get("configmap", "shop/staged-settings").await;
    assert_eq!(settings["data"]["value"], "first");
    fixture.fleet.wait_for_barrier(&MEMBERS).await;
    assert_eq!(fixture.fleet[AGENT_MEMBER].list_writes_since(undone_at), []);
}

#[tokio::test]
async fn a_grant_from_the_previous_release_can_be_revoked() {
    let mut fixture = UpgradeFixture::start().await;
    fixture.create_grant().await;
    fixture.upgrade_hub().await;
    fixture.upgrade_agent().await;
    assert_eq!(fixture.review_access().await, [true, true]);

    let hub = &fixture.fleet.hub;
    hub.delete("fleetrolebinding", "alice").await;

    wait_until_eq("alice has lost access", [false, false], async || {
        fixture.review_access().await
    })
    .await;
    hub.wait_for_deletion("fleetrolebinding", "alice").await;
}
