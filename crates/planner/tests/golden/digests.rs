//! Digests of specs, revisions and selections. A changed digest rewrites objects or restarts pods.

use std::collections::BTreeMap;

use landfall_planner::{CompiledSpec, Revision};
use serde_json::{Value, json};

use crate::support::{
    assert_matches_fixture, build_full_revision, build_workload, compile_spec, read_json_fixture,
};

/// Maps the name of each spec in `input_selectors.json` to `get_value` of the compiled spec.
fn map_selector_specs(get_value: impl Fn(&CompiledSpec) -> String) -> Value {
    let specs: BTreeMap<String, Value> =
        serde_json::from_value(read_json_fixture("input_selectors.json")).unwrap();
    specs
        .into_iter()
        .map(|(name, spec)| (name, get_value(&compile_spec(spec))))
        .collect()
}

#[test]
fn spec_digest_with_default_fields_is_stable() {
    assert_eq!(compile_spec(json!({})).digest, "2e3c84f03d0a7c5857e0");
}

#[test]
fn spec_digest_with_every_field_set_is_stable() {
    assert_eq!(build_full_revision().spec.digest, "31bd3b2db957eef94836");
}

#[test]
fn spec_digest_with_total_replicas_is_stable() {
    let spec = json!({"manifests": [build_workload("Deployment")], "replicas": "Total"});
    assert_eq!(compile_spec(spec).digest, "02f9d2cd1c4c389784ba");
}

#[test]
fn spec_digest_of_each_selector_kind_is_stable() {
    assert_matches_fixture(
        &map_selector_specs(|spec| spec.digest.to_string()),
        "spec_digests.json",
    );
}

#[test]
fn revision_digest_without_dependencies_is_stable() {
    let revision = Revision::new(
        1,
        compile_spec(read_json_fixture("input_spec.json")),
        BTreeMap::new(),
    );
    assert_eq!(revision.digest, "1d9fc03556e61f06e2cb");
}

#[test]
fn revision_digest_with_dependencies_is_stable() {
    assert_eq!(build_full_revision().digest, "9d83db554bcdb3221647");
}

#[test]
fn canonical_text_of_each_selector_kind_is_stable() {
    assert_matches_fixture(
        &map_selector_specs(|spec| spec.selection.to_canonical_string()),
        "selection_canonical.json",
    );
}

#[test]
fn selection_digest_of_each_selector_kind_is_stable() {
    assert_matches_fixture(
        &map_selector_specs(|spec| spec.selection_digest.to_string()),
        "selection_digests.json",
    );
}

/// `status.preference` stores the digest of this text, and a mismatch discards the selected nodes.
#[test]
fn preference_text_of_each_selector_kind_is_stable() {
    assert_matches_fixture(
        &map_selector_specs(|spec| spec.selection.to_preference_string()),
        "selection_preferences.json",
    );
}
