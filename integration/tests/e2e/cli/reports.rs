//! `status`, `explain`, `rollout` and `prune`.

use landfall_lab::*;

use crate::support::shared_fleet::{Fixture, SharedFleet};

static FLEET: SharedFleet = SharedFleet::new(|| Box::pin(start_fixture()));

async fn start_fixture() -> Fixture {
    let fleet = Fleet::builder(&["eu"]).with_controllers().start().await;
    fleet["eu"].add_nodes(&["Berlin", "Paris"]).await;
    fleet.register_all_members().await;
    let landfall = fleet.start_landfall(&[]).await;
    fleet.hub.ensure_namespace("shop").await;
    Fixture::new(fleet, landfall)
}

/// Applies `shop/web`, which runs two pods in `country`.
async fn apply_web(fleet: &Fleet, country: &str) {
    let spec = json!({
        "manifests": [build_deployment("web", 2)],
        "selectors": [{"countries": [country]}],
    });
    fleet
        .hub
        .apply(build_selective_deployment("shop/web", spec))
        .await;
}

/// Runs `test` alone on the shared fleet, with `shop/web` ready in France, and then deletes it.
fn run_with_workload(test: impl AsyncFnOnce(&Fleet, &mut Landfall)) {
    FLEET.run_exclusive(
        async |Fixture {
                   fleet, landfall, ..
               }| {
            apply_web(fleet, "FR").await;
            fleet.wait_for_condition("shop/web", "Ready=True").await;
            test(fleet, landfall).await;
            fleet
                .hub
                .kubectl(&["delete", "sd", "--all", "-n", "shop"])
                .await
                .expect_success();
            wait_until("all pods are deleted", async || {
                fleet["eu"].list("pods", "shop").await.is_empty()
            })
            .await;
        },
    );
}

fn build_shop_command(fleet: &Fleet, args: &[&str]) -> Cmd {
    fleet.cli(args).args(["-n", "shop"])
}

/// Returns the lines of `table`, with single spaces between cells.
fn normalize_rows(table: &str) -> Vec<String> {
    table
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn status_wait_reconnects_and_exits_when_ready() {
    run_with_workload(async |fleet, landfall| {
        apply_web(fleet, "IT").await;
        fleet
            .wait_for_condition("shop/web", "Degraded=True/RemovalBlocked")
            .await;
        build_shop_command(fleet, &["rollout", "approve", "web"])
            .await
            .expect_success();
        fleet
            .wait_for_condition("shop/web", "Placed=False/NoMatchingNodes")
            .await;
        let timed_out =
            build_shop_command(fleet, &["status", "web", "--wait", "--timeout", "1s"]).await;
        assert_eq!(timed_out.exit_code, Some(3), "{}", timed_out.stderr);
        assert!(
            build_shop_command(fleet, &["status", "none"])
                .await
                .expect_failure()
                .contains("no SelectiveDeployment is named \"none\"")
        );

        let waiting = build_shop_command(fleet, &["status", "sd/web", "--wait"]).spawn();
        wait_until("the output reports NoMatchingNodes", async || {
            waiting.read_log().contains("not ready (NoMatchingNodes)")
        })
        .await;
        landfall.restart().await;
        fleet["eu"].add_nodes(&["Milan"]).await;
        assert!(
            waiting.wait_for_exit().await.success(),
            "{}",
            waiting.read_log()
        );
        assert!(
            waiting
                .read_log()
                .contains("[####################] 2/2 pods ready"),
            "{}",
            waiting.read_log()
        );
    });
}

#[test]
fn status_prints_table_wide_and_yaml_formats() {
    run_with_workload(async |fleet, _| {
        let listed = normalize_rows(&fleet.cli(&["status", "-A"]).await.expect_success());
        assert_eq!(
            listed[0],
            "NAMESPACE NAME READY REASON CLUSTERS NODES PODS AGE"
        );
        assert!(
            listed
                .iter()
                .any(|row| row.starts_with("shop web True Ready 1/1 1 2/2")),
            "{listed:?}"
        );
        assert!(
            normalize_rows(
                &build_shop_command(fleet, &["status", "web", "-o", "wide"])
                    .await
                    .expect_success()
            )
            .contains(&"eu paris-1 2/2".into())
        );
        assert_eq!(
            parse_documents(
                &build_shop_command(fleet, &["status", "web", "-o", "yaml"])
                    .await
                    .expect_success()
            )[0]["readyPods"],
            2
        );
    });
}

#[test]
fn explain_reports_why_node_is_not_selected() {
    run_with_workload(async |fleet, _| {
        let explained = normalize_rows(
            &build_shop_command(fleet, &["explain", "web"])
                .await
                .expect_success(),
        );
        assert!(
            explained
                .iter()
                .any(|row| row.starts_with("eu berlin-1 place") && row.contains("in DE")),
            "{explained:?}"
        );
    });
}

/// Asserts that the command `args` exits with code 3 and prints `cause` to stderr.
async fn assert_wait_fails(fleet: &Fleet, args: &[&str], cause: &str) {
    let output = build_shop_command(fleet, args).await;
    assert!(
        output.exit_code == Some(3) && output.stderr.contains(cause),
        "{output:?}"
    );
}

#[test]
fn status_watch_follows_deployment_until_deletion() {
    run_with_workload(async |fleet, _| {
        let apply_api = async |country: &str| {
            let spec = json!({
                "manifests": [build_deployment("api", 3)],
                "selectors": [{"countries": [country]}],
            });
            fleet
                .hub
                .apply(build_selective_deployment("shop/api", spec))
                .await;
        };
        apply_api("Atlantis").await;
        fleet
            .wait_for_condition("shop/api", "Degraded=True/InvalidSpec")
            .await;
        assert_wait_fails(fleet, &["status", "api", "--wait"], "Atlantis").await;
        assert_wait_fails(
            fleet,
            &["status", "--wait"],
            "shop/api is blocked (InvalidSpec)",
        )
        .await;
        assert_wait_fails(
            fleet,
            &["status", "web", "--watch", "--timeout", "1s"],
            "still waiting after 1s",
        )
        .await;

        let watching = build_shop_command(fleet, &["status", "api", "--watch"]).spawn();
        watching.wait_for_log("not ready (InvalidSpec)").await;
        fleet["eu"].set_node_cordoned("berlin-1", true).await;
        apply_api("DE").await;
        watching
            .wait_for_log("[--------------------] 0/3 pods ready")
            .await;
        fleet["eu"].set_node_cordoned("berlin-1", false).await;
        watching
            .wait_for_log("shop/api, revision 1: Ready\n[####################] 3/3 pods ready")
            .await;
        build_shop_command(fleet, &["status", "--wait"])
            .await
            .expect_success();

        fleet.hub.delete("sd", "shop/api").await;
        assert_eq!(
            watching.wait_for_exit().await.code(),
            Some(1),
            "{}",
            watching.read_log()
        );
        let log = watching.read_log();
        assert!(
            log.contains("no SelectiveDeployment is named \"api\""),
            "{log}"
        );
    });
}

#[test]
fn rollout_commands_pause_resume_and_undo() {
    run_with_workload(async |fleet, _| {
        let run_rollout =
            async |action| build_shop_command(fleet, &["rollout", action, "web"]).await;
        let wait_for_phase = async |wait_for_phase: &str| {
            fleet
                .hub
                .wait_for_match("sd", "shop/web", |deployment| {
                    deployment["status"]["rollout"]["phase"] == wait_for_phase
                })
                .await
        };
        assert!(
            run_rollout("status")
                .await
                .expect_success()
                .contains("Revision 1 Complete")
        );
        assert!(
            run_rollout("pause")
                .await
                .expect_failure()
                .contains("no rollout is in progress")
        );
        assert!(
            run_rollout("undo")
                .await
                .expect_failure()
                .contains("apply the earlier spec")
        );

        fleet
            .hub
            .patch(
                "sd",
                "shop/web",
                json!({"spec": {"images": [{"name": "nginx", "newTag": "broken"}]}}),
            )
            .await;
        wait_for_phase("Progressing").await;
        run_rollout("pause").await.expect_success();
        assert_eq!(run_rollout("status").await.exit_code, Some(3));
        assert_wait_fails(
            fleet,
            &["status", "web", "--wait"],
            "shop/web is blocked (Paused)",
        )
        .await;
        run_rollout("resume").await.expect_success();
        wait_for_phase("Progressing").await;
        run_rollout("undo").await.expect_success();
        let undone = run_rollout("status").await;
        assert!(
            undone.exit_code == Some(3) && undone.stdout.contains("RolledBack"),
            "{}",
            undone.stdout
        );
        assert_wait_fails(
            fleet,
            &["status", "--wait"],
            "shop/web is blocked (RolledBack)",
        )
        .await;
        let running = fleet["eu"].get("deploy", "shop/web").await;
        assert_eq!(
            running["spec"]["template"]["spec"]["containers"][0]["image"],
            "nginx:1.27"
        );
    });
}

#[test]
fn prune_deletes_orphans_after_confirmation() {
    run_with_workload(async |fleet, landfall| {
        assert!(fleet.cli(&["prune"]).await.stderr.contains("No orphans"));
        // With Landfall stopped and the finalizer removed, no pending removal is recorded, so the
        // objects become orphans.
        landfall.stop().await;
        fleet
            .hub
            .patch("sd", "shop/web", json!({"metadata": {"finalizers": null}}))
            .await;
        fleet.hub.delete("sd", "shop/web").await;
        landfall.restart().await;
        let listed =
            async || normalize_rows(&fleet.cli(&["prune", "--dry-run"]).await.expect_success());
        wait_until_eq(
            "the orphan is listed",
            [
                "CLUSTER NAMESPACE FORMER OWNER OBJECTS",
                "eu shop web Deployment/web",
            ],
            listed,
        )
        .await;

        for confirmation in ["", "no\n"] {
            assert_eq!(
                fleet.cli(&["prune"]).stdin(confirmation).await.exit_code,
                Some(3)
            );
        }
        fleet
            .cli(&["prune", "other", "--yes"])
            .await
            .expect_success();
        fleet.wait_for_barrier(&["eu"]).await;
        assert!(fleet["eu"].exists("deploy", "shop/web").await);
        fleet.cli(&["prune"]).stdin("y\n").await.expect_success();
        fleet["eu"].wait_for_deletion("deploy", "shop/web").await;
    });
}
