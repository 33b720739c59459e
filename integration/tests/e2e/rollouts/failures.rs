//! Revisions that fail, and the `rollout pause`, `undo` and `resume` commands.

use landfall_lab::*;

use super::{
    FLEET,
    app::{BROKEN_IMAGE, FIRST_IMAGE, SECOND_IMAGE, TestApp, build_staged_rollout},
};
use crate::support::{assertions::find_placement, shared_fleet::Fixture};

const NON_CANARY_MEMBERS: [&str; 2] = ["a", "b"];

#[test]
fn failing_image_is_rolled_back_at_canary() {
    FLEET.run(
        async |Fixture {
                   fleet, landfall, ..
               }| {
            let app = TestApp::deploy(fleet, "image", build_staged_rollout("1s")).await;
            let pods = fleet["canary"].list_uids("pod", app.namespace).await;
            app.set_image(BROKEN_IMAGE).await;
            let edited = app.exceed_deadline("canary", "Rollback").await;

            let deployment = app.wait_for_phase(2, "RolledBack").await;
            assert_eq!(
                (&deployment["spec"], &deployment["metadata"]["generation"]),
                (&edited["spec"], &edited["metadata"]["generation"])
            );
            assert_eq!(get_condition(&deployment, "Available")["status"], "True");
            assert!(
                as_str(&get_condition(&deployment, "Degraded")["message"]).contains("canary"),
                "{deployment}"
            );
            assert!(app.find_first_write_time("canary", BROKEN_IMAGE).is_some());
            assert_eq!(
                NON_CANARY_MEMBERS.map(|member| app.find_first_write_time(member, BROKEN_IMAGE)),
                [None, None]
            );
            assert_eq!(app.get_image("canary").await, FIRST_IMAGE);
            wait_until_eq("only the original pods remain", pods, async || {
                fleet["canary"].list_uids("pod", app.namespace).await
            })
            .await;
            assert_eq!(app.build_rollout_command("status").await.exit_code, Some(3));

            let explained = landfall
                .get("/api/v1/placements/image/web/explain?cluster=a")
                .await
                .expect_success();
            let member = &explained["items"][0];
            assert_eq!(
                (&member["step"], &member["stage"], &member["revision"]),
                (&json!("rollout"), &json!(2), &json!(1))
            );
        },
    );
}

#[test]
fn failing_dependency_is_rolled_back_until_fixed() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp::deploy(fleet, "config", build_staged_rollout("1s")).await;
        let pods = fleet["a"].list_uids("pod", app.namespace).await;
        app.set_settings("broken").await;
        app.exceed_deadline("canary", "Rollback").await;
        app.wait_for_phase(2, "RolledBack").await;
        assert!(app.find_first_write_time("canary", "broken").is_some());
        assert_eq!(
            NON_CANARY_MEMBERS.map(|member| app.find_first_write_time(member, "broken")),
            [None, None]
        );
        assert_eq!(app.get_settings("canary").await, "first");
        assert_eq!(fleet["a"].list_uids("pod", app.namespace).await, pods);

        app.restore_deadline().await;
        app.set_settings("second").await;
        let deployment = app.wait_for_phase(3, "Complete").await;
        assert_eq!(
            [
                app.get_settings("canary").await,
                app.get_settings("a").await,
                app.get_settings("b").await
            ],
            ["second"; 3]
        );
        let ready_pods = fleet["a"].list_ready_pods(app.namespace).await;
        assert_eq!(ready_pods.len(), 2, "one pod per node is ready");
        for pod in &ready_pods {
            assert!(!pods.contains_key(get_name(pod)), "{pod} was not replaced");
        }

        // Only the revision in use remains stored.
        let digests = async || -> Vec<_> {
            app.list_stored_revisions()
                .await
                .iter()
                .map(|secret| secret["metadata"]["labels"]["landfall.dev/revision"].clone())
                .collect()
        };
        wait_until_eq(
            "the saved revisions",
            [deployment["status"]["rollout"]["digest"].clone()],
            digests,
        )
        .await;
    });
}

#[test]
fn dependency_data_is_stored_only_in_revision_secret() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp::deploy(fleet, "reader", json!({"maxConcurrent": "100%"})).await;
        let deployment = app.wait_for_phase(1, "Complete").await;
        assert!(
            !deployment.to_string().contains("hunter2")
                && !deployment.to_string().contains("aHVudGVyMg")
        );
        let revision = wait_until("the revision is stored", async || {
            app.list_stored_revisions().await.pop()
        })
        .await;
        let revision_path = fleet
            .hub
            .resolve_object_path("secret", &format!("reader/{}", get_name(&revision)))
            .await;
        let rules = json!([
            {
                "apiGroups": ["", "landfall.dev"],
                "resources": ["configmaps", "selectivedeployments"],
                "verbs": ["get"],
            },
        ]);
        let group = "rbac.authorization.k8s.io/v1";
        let metadata = json!({"name": "reader", "namespace": "reader"});
        fleet
            .hub
            .apply(
                json!({"apiVersion": group, "kind": "Role", "metadata": metadata, "rules": rules}),
            )
            .await;
        let role = json!({"kind": "Role", "name": "reader"});
        let subjects = json!([{"kind": "User", "name": "alice"}]);
        let binding = json!({
            "apiVersion": group,
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": role,
            "subjects": subjects,
        });
        fleet.hub.apply(binding).await;
        let alice = fleet.hub.with_token(fleet.hub.token("alice"));
        let path = fleet.hub.resolve_object_path("sd", &app.key).await;
        wait_until("alice reads the spec", async || {
            alice.request("GET", &path, &Value::Null).await.is_success()
        })
        .await;
        assert_eq!(
            alice
                .request("GET", &revision_path, &Value::Null)
                .await
                .status,
            403
        );
    });
}

#[test]
fn paused_rollout_repairs_drift_until_superseded() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp::deploy(fleet, "paused", build_staged_rollout("1s")).await;
        app.set_image(BROKEN_IMAGE).await;
        app.exceed_deadline("canary", "Pause").await;
        let deployment = app.wait_for_phase(2, "Paused").await;
        assert_eq!(
            get_condition(&deployment, "Degraded")["reason"],
            "ProgressDeadlineExceeded"
        );
        assert_eq!(
            find_placement(&deployment, "canary")["readyPods"],
            2,
            "the old pods are ready, but do not verify the new revision"
        );
        assert_eq!(
            (
                &find_placement(&deployment, "a")["reason"],
                &find_placement(&deployment, "a")["revision"]
            ),
            (&json!("Paused"), &json!(1))
        );
        app.assert_repaired_to("a", FIRST_IMAGE).await;

        app.restore_deadline().await;
        app.set_image(SECOND_IMAGE).await;
        assert!(
            app.build_rollout_command("status")
                .await
                .expect_success()
                .contains("Complete")
        );
        assert_eq!(
            [
                app.get_image("canary").await,
                app.get_image("a").await,
                app.get_image("b").await
            ],
            [SECOND_IMAGE; 3]
        );
        assert_eq!(
            NON_CANARY_MEMBERS.map(|member| app.find_first_write_time(member, BROKEN_IMAGE)),
            [None, None]
        );
    });
}

#[test]
fn pause_undo_and_resume_commands_control_rollout() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp::deploy(fleet, "user", build_staged_rollout("1h")).await;
        app.set_image(SECOND_IMAGE).await;
        app.wait_for_phase(2, "Soaking").await;
        app.build_rollout_command("pause").await.expect_success();
        app.wait_for_phase(2, "Paused").await;
        app.patch_spec(json!({"rollout": build_staged_rollout("1s")}))
            .await;
        fleet
            .hub
            .wait_for_match("sd", &app.key, |deployment| {
                deployment["status"]["rollout"]["updatedClusters"] == 1
            })
            .await;

        app.build_rollout_command("undo").await.expect_success();
        app.wait_for_phase(2, "RolledBack").await;
        assert_eq!(app.get_image("canary").await, FIRST_IMAGE);
        assert_eq!(
            NON_CANARY_MEMBERS.map(|member| app.find_first_write_time(member, SECOND_IMAGE)),
            [None, None]
        );

        app.build_rollout_command("resume").await.expect_success();
        app.wait_for_phase(2, "Complete").await;
        app.assert_sequential_updates(&["canary", "a", "b"], SECOND_IMAGE);
    });
}

#[test]
fn exclusion_is_enforced_while_paused() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp::deploy(fleet, "exclude", build_staged_rollout("1s")).await;
        app.set_image(BROKEN_IMAGE).await;
        app.exceed_deadline("canary", "Pause").await;
        app.wait_for_phase(2, "Paused").await;
        app.assert_exclusion_enforced(&["a", "b", "canary"]).await;
        assert_eq!(
            NON_CANARY_MEMBERS.map(|member| app.find_first_write_time(member, BROKEN_IMAGE)),
            [None, None]
        );
    });
}

#[test]
fn member_added_during_rollout_gets_completed_revision() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp::deploy(fleet, "added", build_staged_rollout("1s")).await;
        app.patch_spec(json!({"clusters": {"matchLabels": {"ring": "canary"}}}))
            .await;
        fleet
            .wait_for_condition(&app.key, "Degraded=True/RemovalBlocked")
            .await;
        app.build_rollout_command("approve").await.expect_success();
        fleet["a"].wait_for_deletion("deploy", &app.key).await;
        fleet.wait_for_condition(&app.key, "Ready=True").await;
        app.set_image(BROKEN_IMAGE).await;
        app.wait_for_image("canary", BROKEN_IMAGE).await;
        app.patch_spec(json!({"clusters": null})).await;
        app.wait_for_image("a", FIRST_IMAGE).await;
        assert_eq!(app.find_first_write_time("a", BROKEN_IMAGE), None);
    });
}

#[test]
fn dependency_change_keeps_template_without_restart_on_change() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp::deploy(fleet, "no-restart", json!({"maxConcurrent": "100%"})).await;
        app.patch_spec(json!({"restartOnChange": false})).await;
        app.wait_for_phase(2, "Complete").await;
        let template =
            async || fleet["a"].get("deploy", &app.key).await["spec"]["template"].clone();
        let before = template().await;
        app.set_settings("second").await;
        app.wait_for_phase(3, "Complete").await;
        assert_eq!(
            (app.get_settings("a").await, template().await),
            ("second".to_owned(), before)
        );
    });
}
