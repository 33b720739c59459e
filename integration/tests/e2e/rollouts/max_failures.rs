//! `maxFailures` above zero. With no stages and `maxConcurrent: 1`, members update in name order.

use landfall_lab::*;

use super::{
    FLEET,
    app::{FIRST_IMAGE, SECOND_IMAGE, TestApp, build_broken_image_patch},
};
use crate::support::{assertions::find_placement, shared_fleet::Fixture};

/// Builds a JSON patch operation that makes a member's API server reject the Deployment.
fn build_invalid_patch() -> Value {
    json!({"op": "replace", "path": "/spec/minReadySeconds", "value": -1})
}

fn build_max_failures_rollout(failures: u32, on_failure: &str) -> Value {
    json!({"maxConcurrent": 1, "maxFailures": failures, "onFailure": on_failure})
}

async fn get_images(app: &TestApp<'_>) -> [String; 3] {
    [
        app.get_image("a").await,
        app.get_image("b").await,
        app.get_image("canary").await,
    ]
}

#[test]
fn failure_within_limit_does_not_stop_rollout() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp::deploy(fleet, "within", build_max_failures_rollout(1, "Rollback")).await;
        app.set_second_image_with_override(&["a"], build_invalid_patch())
            .await;
        let deployment = app.wait_for_phase(2, "Complete").await;
        assert_eq!(
            get_images(&app).await,
            [FIRST_IMAGE, SECOND_IMAGE, SECOND_IMAGE]
        );
        app.assert_sequential_updates(&["b", "canary"], SECOND_IMAGE);

        // A tolerated failure is still reported.
        assert_eq!(deployment["status"]["rollout"]["updatedClusters"], 2);
        assert_eq!(
            (
                &find_placement(&deployment, "a")["reason"],
                &find_placement(&deployment, "a")["revision"]
            ),
            (&json!("ApplyFailed"), &json!(1)),
            "{deployment}"
        );
        assert!(
            as_str(&get_condition(&deployment, "Degraded")["message"]).contains("minReadySeconds"),
            "{deployment}"
        );
        assert_eq!(get_condition(&deployment, "Ready")["status"], "False");
        assert!(
            app.build_rollout_command("status")
                .await
                .expect_success()
                .contains("2/3 members updated; a (ApplyFailed)")
        );
    });
}

#[test]
fn exceeding_limit_pauses_until_limit_is_raised() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp::deploy(fleet, "past", build_max_failures_rollout(1, "Pause")).await;
        app.set_second_image_with_override(&["a", "b"], build_invalid_patch())
            .await;
        let deployment = app.wait_for_phase(2, "Paused").await;
        assert!(
            as_str(&get_condition(&deployment, "Progressing")["message"])
                .contains("the update failed in a, b"),
            "{deployment}"
        );
        assert_eq!(find_placement(&deployment, "canary")["reason"], "Paused");
        assert_eq!(app.build_rollout_command("status").await.exit_code, Some(3));
        assert_eq!(app.find_first_write_time("canary", SECOND_IMAGE), None);

        app.patch_spec(json!({"rollout": {"maxFailures": 2}})).await;
        app.wait_for_phase(2, "Complete").await;
        assert_eq!(
            get_images(&app).await,
            [FIRST_IMAGE, FIRST_IMAGE, SECOND_IMAGE]
        );
    });
}

#[test]
fn exceeding_limit_rolls_back() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp::deploy(fleet, "back", build_max_failures_rollout(1, "Rollback")).await;
        app.set_second_image_with_override(&["b", "canary"], build_invalid_patch())
            .await;
        let deployment = app.wait_for_phase(2, "RolledBack").await;
        assert!(
            as_str(&get_condition(&deployment, "Degraded")["message"])
                .contains("the update failed in b, canary"),
            "{deployment}"
        );
        assert!(app.find_first_write_time("a", SECOND_IMAGE).is_some());
        assert_eq!(get_images(&app).await, [FIRST_IMAGE; 3]);
    });
}

#[test]
fn exceeded_progress_deadline_counts_as_failure() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp::deploy(fleet, "late", build_max_failures_rollout(0, "Pause")).await;
        app.set_second_image_with_override(&["a"], build_broken_image_patch())
            .await;
        app.exceed_deadline("a", "Pause").await;
        app.wait_for_phase(2, "Paused").await;
        assert_eq!(app.find_first_write_time("b", SECOND_IMAGE), None);

        app.patch_spec(json!({"rollout": {"maxFailures": 1, "progressDeadline": "15m"}}))
            .await;
        let deployment = app.wait_for_phase(2, "Complete").await;
        assert_eq!(
            find_placement(&deployment, "a")["reason"],
            "ProgressDeadlineExceeded"
        );
        assert_eq!(
            get_images(&app).await,
            ["broken", SECOND_IMAGE, SECOND_IMAGE]
        );
    });
}
