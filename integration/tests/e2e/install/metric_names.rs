//! Golden test for the metric names, types and label names that dashboards and alerts depend on.

use std::collections::BTreeSet;

use landfall_lab::*;

use super::release::Release;
use crate::access::{build_binding, build_fleet_role, wait_until_allowed};

/// Each metric family as `name type label_names`, sorted by name.
const EXPECTED_FAMILIES: [&str; 14] = [
    "landfall_access_overdue gauge []",
    "landfall_drift_repairs_total counter []",
    "landfall_failover_braked gauge []",
    "landfall_leader gauge []",
    "landfall_member_credential_expiry_timestamp_seconds gauge [member]",
    "landfall_member_last_contact_timestamp_seconds gauge [member]",
    "landfall_member_ready gauge [member]",
    "landfall_orphans gauge []",
    "landfall_placements gauge [state]",
    "landfall_propagation_duration_seconds histogram [le]",
    "landfall_queue_depth gauge [queue]",
    "landfall_reconcile_total counter [loop,result]",
    "landfall_removals_blocked gauge []",
    "landfall_schedule_duration_seconds histogram [le]",
];

/// Returns the label names of one `sample` line. No label value may contain a comma.
fn parse_label_names(sample: &str) -> impl Iterator<Item = &str> {
    sample
        .split(['{', ','])
        .skip(1)
        .filter_map(|label| Some(label.split_once('=')?.0))
}

/// Parses the Prometheus text `exposition` into the format of [`EXPECTED_FAMILIES`].
fn parse_families(exposition: &str) -> Vec<String> {
    let mut families = Vec::new();
    for section in exposition.split("# TYPE ").skip(1) {
        let (name_and_type, samples) = section.split_once('\n').unwrap();
        let label_names: BTreeSet<_> = samples
            .lines()
            .filter(|line| !line.starts_with('#'))
            .flat_map(parse_label_names)
            .collect();
        families.push(format!(
            "{name_and_type} [{}]",
            Vec::from_iter(label_names).join(",")
        ));
    }
    families.sort();
    families
}

#[tokio::test]
async fn metric_names_types_and_label_names_are_stable() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let hub = &fleet.hub;
    let member = &fleet["eu"];
    member.add_nodes(&["Paris"]).await;
    // The credential expiry metric is exported only for a token that expires.
    fleet
        .register_kubeconfig(
            "eu",
            member
                .kubeconfig()
                .with_token(&member.create_revocable_token().await),
            &[],
        )
        .await;
    let release = Release::install(&fleet, &[]).await;
    hub.ensure_namespace("shop").await;
    hub.apply(build_selective_deployment(
        "shop/web",
        json!({"manifests": [build_config_map("web", "one")]}),
    ))
    .await;
    fleet.wait_for_condition("shop/web", "Ready=True").await;
    hub.apply(build_fleet_role("reader", &["get"])).await;
    hub.apply(build_binding("alice", json!({}))).await;
    wait_until_allowed(member, "alice", "get", "shop").await;

    let exposition = release.get("none", "/metrics").await.expect_success();
    assert_eq!(parse_families(&exposition), EXPECTED_FAMILIES);
}
