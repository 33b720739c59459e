//! The HTTP API and the CLI report each member's stage and revision. The browser test covers the
//! map.

use landfall_lab::*;

use super::{
    FLEET,
    app::{SECOND_IMAGE, TestApp, build_staged_rollout},
};
use crate::support::shared_fleet::Fixture;

/// Member, stage and revision, while the canary soaks.
const EXPECTED: [&str; 3] = ["a 2 1", "b 2 1", "canary 1 2"];

#[test]
fn every_report_shows_stage_and_revision() {
    FLEET.run(
        async |Fixture {
                   fleet, landfall, ..
               }| {
            let app = TestApp::deploy(fleet, "reported", build_staged_rollout("1h")).await;
            app.set_image(SECOND_IMAGE).await;
            let mut next = build_selective_deployment(
                &app.key,
                app.wait_for_phase(2, "Soaking").await["spec"].take(),
            );
            next["spec"]["images"][0]["newTag"] = "1.29".into();
            let cli = |args: &[&str]| {
                fleet
                    .cli(args)
                    .args(["-n", app.namespace])
                    .stdin(next.to_string())
            };

            let metrics = landfall
                .get("/api/v1/metrics?namespace=reported")
                .await
                .expect_success();
            assert_eq!(format_json_rows(&metrics["items"][0]["members"]), EXPECTED);
            assert_eq!(
                format_json_rows(
                    &cli(&["plan", "-f", "-", "-o", "json"]).await.expect_json()["members"]
                ),
                EXPECTED
            );
            assert_eq!(
                format_json_rows(
                    &cli(&["explain", "web", "-o", "json"]).await.expect_json()["items"]
                ),
                EXPECTED
            );

            assert_eq!(
                format_table_rows(&cli(&["plan", "-f", "-"]).await.expect_success()),
                EXPECTED
            );
            assert_eq!(
                format_table_rows(&cli(&["status", "web"]).await.expect_success()),
                EXPECTED
            );
            let explained = cli(&["explain", "web"]).await.expect_success();
            for (member, facts) in [
                ("a ", "waits for stage 1 (stage 2) (revision 1)"),
                ("canary ", "(stage 1) (revision 2)"),
            ] {
                assert!(
                    explained
                        .lines()
                        .any(|line| line.starts_with(member) && line.contains(facts)),
                    "{explained}"
                );
            }
        },
    );
}

fn format_json_rows(members: &Value) -> Vec<String> {
    collect_sorted(as_array(members).iter().map(|member| {
        format!(
            "{} {} {}",
            as_str(&member["cluster"]),
            member["stage"],
            member["revision"]
        )
    }))
}

/// Returns the `CLUSTER`, `STAGE` and `REVISION` cells of each row. No earlier cell may be blank.
fn format_table_rows(output: &str) -> Vec<String> {
    let table = output
        .lines()
        .skip_while(|line| !line.starts_with("CLUSTER"));
    let rows: Vec<Vec<_>> = table
        .map(|line| line.split_whitespace().collect())
        .collect();
    let column_indices = ["CLUSTER", "STAGE", "REVISION"].map(|name| {
        rows[0]
            .iter()
            .position(|header| *header == name)
            .expect(name)
    });
    collect_sorted(
        rows[1..]
            .iter()
            .map(|row| column_indices.map(|column| row[column]).join(" ")),
    )
}

fn collect_sorted(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<_> = lines.collect();
    lines.sort();
    lines
}
