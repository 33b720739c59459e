//! Changes that start in a member's Secret or affect only some members, and consecutive bad
//! revisions.

use std::time::Duration;

use landfall_lab::*;

use super::{
    FLEET,
    app::{FIRST_IMAGE, TestApp, build_staged_rollout},
};
use crate::support::shared_fleet::Fixture;

const MEMBERS: [&str; 3] = ["a", "b", "canary"];

/// Sets the annotation that is named after the app's namespace on the Secrets of `members`.
async fn set_member_value(app: &TestApp<'_>, members: &[&str], value: &str) {
    for member in members {
        let patch = json!({"metadata": {"annotations": {app.namespace: value}}});
        app.fleet
            .hub
            .patch("secret", &format!("landfall-system/{member}"), patch)
            .await;
    }
}

/// Deploys an app whose image is the value that [`set_member_value`] sets, with a long canary soak.
async fn deploy_with_image_from_members<'a>(fleet: &'a Fleet, namespace: &'a str) -> TestApp<'a> {
    let app = TestApp::deploy(fleet, namespace, json!({"maxConcurrent": 3})).await;
    set_member_value(&app, &MEMBERS, FIRST_IMAGE).await;
    let patch = json!({
        "op": "replace",
        "path": "/spec/template/spec/containers/0/image",
        "value": format!("${{member.annotations.{namespace}}}"),
    });
    app.patch_spec(json!({"overrides": [{"patch": [patch]}]}))
        .await;
    app.wait_for_phase(2, "Complete").await;
    app.patch_spec(json!({"rollout": build_staged_rollout("10m")}))
        .await;
    app.wait_for_phase(2, "Complete").await;
    app
}

#[test]
fn changed_value_stops_at_the_canary_and_can_be_undone() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = deploy_with_image_from_members(fleet, "mirror").await;
        set_member_value(&app, &["canary", "a", "b"], "mirror/broken").await;
        app.wait_for_image("canary", "mirror/broken").await;
        app.wait_for_reason("b", "EarlierStage").await;
        app.assert_repaired_to("a", FIRST_IMAGE).await;

        app.build_rollout_command("undo").await.expect_success();
        app.wait_for_phase(2, "RolledBack").await;
        assert_eq!(app.get_image("canary").await, FIRST_IMAGE);
        assert_eq!(
            ["a", "b"].map(|member| app.find_first_write_time(member, "mirror/broken")),
            [None, None]
        );

        set_member_value(&app, &MEMBERS, FIRST_IMAGE).await;
        app.wait_for_phase(2, "Complete").await;
        fleet.wait_for_condition(&app.key, "Ready=True").await;
    });
}

#[test]
fn value_of_one_member_skips_the_canary_stage() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = deploy_with_image_from_members(fleet, "one-value").await;
        let since = fleet.now();
        set_member_value(&app, &["b"], "mirror/nginx").await;
        app.wait_for_image("b", "mirror/nginx").await;
        app.wait_for_phase(2, "Complete").await;
        let writes = fleet["canary"].list_writes().into_iter();
        let writes: Vec<_> = writes
            .filter(|write| write.namespace == app.namespace && write.received_at > since)
            .collect();
        assert!(writes.is_empty(), "{writes:?}");
    });
}

#[test]
fn dependency_of_one_member_does_not_restart_the_canarys_soak() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp::deploy(fleet, "own-config", json!({"maxConcurrent": 3})).await;
        for member in MEMBERS {
            fleet
                .hub
                .apply_in_namespace(app.namespace, build_config_map(member, "first"))
                .await;
        }
        let patch = json!({
            "op": "replace",
            "path": "/spec/template/spec/containers/0/envFrom/0/configMapRef/name",
            "value": "${member.name}",
        });
        app.patch_spec(json!({"overrides": [{"patch": [patch]}]}))
            .await;
        app.wait_for_phase(2, "Complete").await;
        app.patch_spec(json!({"rollout": build_staged_rollout("10m")}))
            .await;
        app.wait_for_phase(2, "Complete").await;

        // With no rollout in progress, the canary's soak is not waited for.
        fleet
            .hub
            .apply_in_namespace(app.namespace, build_config_map("a", "second"))
            .await;
        app.wait_for_phase(3, "Complete").await;
        assert_eq!(
            fleet["a"].get("configmap", "own-config/a").await["data"]["value"],
            "second"
        );

        app.set_image("nginx:1.28").await;
        let get_soak_start = |deployment: Value| {
            deployment["status"]["rollout"]["clocks"]["changing"]["canary"]["healthySince"].clone()
        };
        let soak_start = get_soak_start(app.wait_for_phase(4, "Soaking").await);
        assert!(soak_start.is_string(), "{soak_start}");
        fleet
            .hub
            .apply_in_namespace(app.namespace, build_config_map("b", "second"))
            .await;
        assert_eq!(
            get_soak_start(app.wait_for_phase(5, "Soaking").await),
            soak_start
        );
    });
}

#[test]
fn consecutive_bad_revisions_break_only_one_member() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp::deploy(fleet, "recreate", json!({"maxConcurrent": 1})).await;
        // Like `Recreate`, this strategy removes the old pods first.
        let limits = json!({"maxSurge": 0, "maxUnavailable": "100%"});
        let strategy = json!({"type": "RollingUpdate", "rollingUpdate": limits});
        let recreate = json!({"op": "add", "path": "/spec/strategy", "value": strategy});
        app.patch_spec(json!({"overrides": [{"patch": [recreate]}]}))
            .await;
        app.wait_for_phase(2, "Complete").await;
        for image in ["nginx:broken-1", "nginx:broken-2", "nginx:broken-3"] {
            app.set_image(image).await;
            app.wait_for_image("a", image).await;
            fleet
                .hub
                .wait_for_match("sd", &app.key, |deployment| {
                    deployment["status"]["readyPods"] == 4
                })
                .await;
        }
        assert_holds_for(
            Duration::from_secs(2),
            "only one member is updated",
            async || {
                let times =
                    ["b", "canary"].map(|member| app.find_first_write_time(member, "broken"));
                check_that(times == [None, None], times)
            },
        )
        .await;
    });
}

#[test]
fn first_placement_does_not_soak_after_a_missing_value_is_added() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp {
            fleet,
            namespace: "late-value",
            key: "late-value/web".to_owned(),
        };
        fleet.hub.ensure_namespace(app.namespace).await;
        let patch = json!({"data": {"value": "${member.annotations.late-value}"}});
        let spec = json!({
            "manifests": [build_config_map("settings", "unset")],
            "overrides": [{"mergePatch": patch}],
            "rollout": build_staged_rollout("10m"),
        });
        fleet
            .hub
            .apply(build_selective_deployment(&app.key, spec))
            .await;
        for member in MEMBERS {
            app.wait_for_reason(member, "MissingValue").await;
        }

        set_member_value(&app, &MEMBERS, "set").await;
        fleet.wait_for_condition(&app.key, "Ready=True").await;
        assert_eq!(app.get_settings("b").await, "set");
    });
}

#[test]
fn plan_names_a_stage_that_selects_no_member() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp::deploy(fleet, "empty-stage", json!({})).await;
        let mut spec = fleet.hub.get("sd", &app.key).await["spec"].take();
        spec["images"] = json!([{"name": "nginx", "newTag": "1.28"}]);
        spec["rollout"]["stages"] = json!([{"clusters": {"matchLabels": {"ring": "canray"}}}]);
        let file = fleet.write_file(
            "empty-stage.json",
            build_selective_deployment(&app.key, spec).to_string(),
        );
        let output = fleet.cli(&["plan", "-f", &file]).await.expect_success();
        assert!(output.contains("StageUnverified"), "{output}");
    });
}
