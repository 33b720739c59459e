//! The objects rendered for a member: labels, annotations, hashes and pod templates.

use std::{collections::BTreeMap, sync::Arc};

use landfall_planner::{
    Revision,
    assignment::{DesiredState, NodeLabel},
    render::{DesiredObject, render_objects},
    spec::MemberMetadata,
};
use serde_json::{Value, json};

use crate::support::{
    assert_matches_fixture, build_full_revision, build_owner, build_workload, compile_spec,
};

/// Renders `revision` for member `eu`, which has three selected nodes.
fn render_revision(revision: Revision) -> Vec<DesiredObject> {
    let label = NodeLabel {
        retains_last_nodes: true,
        key: "select.landfall.dev/0123456789abcdef0123".into(),
        selection: revision.spec.selection.clone(),
        selection_digest: revision.spec.selection_digest.clone(),
        counted_nodes: Default::default(),
    };
    let labels = [("region".to_owned(), "europe".to_owned())].into();
    let input = DesiredState {
        owner: Arc::new(build_owner()),
        revision: Arc::new(revision),
        member: Arc::new(MemberMetadata {
            name: "eu".into(),
            labels,
            ..Default::default()
        }),
        member_values: None,
        cluster_identity: "eu-cluster-uid".into(),
        node_label: Some(label),
        node_count: 3,
        replica_shares: BTreeMap::new(),
        grant: Default::default(),
        adopt: false,
        is_selector_only: false,
    };
    render_objects(&input).unwrap().objects
}

/// Maps each rendered object of the full revision, as `Kind/name`, to `get_value` of the object.
fn map_rendered_objects(get_value: impl Fn(&DesiredObject) -> Value) -> Value {
    render_revision(build_full_revision())
        .iter()
        .map(|object| (object.id.to_string(), get_value(object)))
        .collect()
}

/// Renders a spec whose only manifest is a workload of `kind`.
fn render_workload(kind: &str) -> DesiredObject {
    let spec = compile_spec(json!({"manifests": [build_workload(kind)]}));
    render_revision(Revision::new(1, spec, BTreeMap::new())).remove(0)
}

#[test]
fn labels_and_annotations_are_stable() {
    assert_matches_fixture(
        &map_rendered_objects(|object| object.body["metadata"].clone()),
        "rendered_metadata.json",
    );
}

#[test]
fn object_hashes_are_stable() {
    assert_matches_fixture(
        &map_rendered_objects(|object| json!(object.hash)),
        "rendered_hashes.json",
    );
}

#[test]
fn pod_template_with_node_selector_and_restart_annotation_is_stable() {
    let templates = map_rendered_objects(|object| object.body["spec"]["template"].clone());
    assert_matches_fixture(&templates["Deployment/web"], "rendered_pod_template.json");
}

#[test]
fn rendered_job_is_stable() {
    assert_matches_fixture(&render_workload("Job").body, "rendered_job.json");
}

#[test]
fn rendered_cron_job_is_stable() {
    assert_matches_fixture(&render_workload("CronJob").body, "rendered_cron_job.json");
}

/// `status.jobsMade` stores this digest, so a change runs completed Jobs again.
#[test]
fn job_creation_digest_is_stable() {
    assert_eq!(
        render_workload("Job").job_digest.unwrap(),
        "3c1f0b54c4bef74c7241"
    );
}
