//! The node label keys that pod templates select. A changed key restarts pods.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use landfall_planner::{
    Revision,
    cache::{FleetCache, NamespaceOwnership},
    plan::{PlanInput, PreviewAction, RolloutControls, preview_deployment},
    spec::{MemberMetadata, ParsedDeployment},
};
use landfall_scheduler::MemberName;
use serde_json::{Value, json};

use crate::support::{NAMESPACE, build_owner, build_pipeline, build_workload, parse_spec};

/// Builds a fleet of one connected member with one ready node that has the label `tier=edge`.
fn build_fleet(now: Timestamp) -> FleetCache {
    let node = json!({
        "metadata": {"name": "node-1", "labels": {"tier": "edge"}},
        "spec": {},
        "status": {
            "allocatable": {"cpu": "4", "memory": "8Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    });
    let member_name = MemberName::from("eu");
    let mut fleet = FleetCache::new("production", 0.5);
    let _ = fleet.set_member(
        &member_name,
        MemberMetadata {
            name: "eu".into(),
            ..Default::default()
        },
        now,
    );
    let _ = fleet.set_node(
        &member_name,
        serde_json::from_str(&node.to_string()).unwrap(),
        now,
    );
    let _ = fleet.mark_member_ready(&member_name, now);
    let _ = fleet.set_namespace(
        &member_name,
        &NAMESPACE.into(),
        Some(NamespaceOwnership::Tenant),
    );
    fleet
}

/// Plans one workload of `kind` with `selectors`, and returns the member's node label key.
fn plan_label_key(kind: &str, selectors: Value) -> Option<String> {
    let now = Timestamp::UNIX_EPOCH;
    let spec = parse_spec(json!({"manifests": [build_workload(kind)], "selectors": selectors}));
    let deployment = ParsedDeployment::new(build_owner(), Ok(&spec), &[], &build_pipeline());
    let revision = Revision::new(
        1,
        deployment.compiled_spec().unwrap().clone(),
        BTreeMap::new(),
    );
    let input = PlanInput {
        deployment: &deployment,
        target: &Ok(Arc::new(revision)),
        controls: &RolloutControls::default(),
        revisions: &Default::default(),
        previous_status: None,
        is_status_from_hub: false,
    };
    let plan = preview_deployment(&build_fleet(now), &input, now).unwrap();
    let PreviewAction::Run { desired: order, .. } = &plan.members[0].action else {
        panic!("the {kind} was not scheduled on member eu");
    };
    order.node_label.as_ref().map(|label| label.key.to_string())
}

#[test]
fn uncounted_selection_key_is_stable() {
    let key = plan_label_key(
        "Deployment",
        json!([{"nodes": {"matchLabels": {"tier": "edge"}}}]),
    );
    assert_eq!(key.unwrap(), "select.landfall.dev/19c89f5f7b5bb843dd4e");
}

#[test]
fn counted_selection_key_is_stable() {
    let key = plan_label_key(
        "Deployment",
        json!([{"nodes": {"matchLabels": {"tier": "edge"}}, "count": 1}]),
    );
    assert_eq!(key.unwrap(), "select.landfall.dev/38389c1be27ee8cb69de");
}

#[test]
fn job_selection_key_is_stable() {
    let key = plan_label_key("Job", json!([{"nodes": {"matchLabels": {"tier": "edge"}}}]));
    assert_eq!(key.unwrap(), "select.landfall.dev/38389c1be27ee8cb69de");
}

#[test]
fn cron_job_selection_key_is_stable() {
    let key = plan_label_key(
        "CronJob",
        json!([{"nodes": {"matchLabels": {"tier": "edge"}}}]),
    );
    assert_eq!(key.unwrap(), "select.landfall.dev/38389c1be27ee8cb69de");
}

#[test]
fn selection_of_all_nodes_has_no_key() {
    assert_eq!(plan_label_key("Deployment", json!([])), None);
}
