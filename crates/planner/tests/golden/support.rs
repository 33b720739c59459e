//! Test inputs, and the comparison with the expected values in `fixtures/`.

use std::{fs, path::PathBuf, sync::Arc};

use jiff::Timestamp;
use landfall_api::deployment::SelectiveDeploymentSpec;
use landfall_planner::{
    CompiledSpec, Revision,
    manifest::ObjectId,
    spec::{Owner, hooks::Pipeline},
};
use landfall_primitives::ObjectKey;
use serde_json::{Value, from_value, json};

/// The namespace of the SelectiveDeployment under test.
pub const NAMESPACE: &str = "shop";

/// Returns the bytes of `fixtures/{file_name}`.
pub fn read_fixture(file_name: &str) -> Vec<u8> {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR"))
        .join("tests/golden/fixtures")
        .join(file_name);
    fs::read(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

/// Parses `fixtures/{file_name}` as JSON.
pub fn read_json_fixture(file_name: &str) -> Value {
    serde_json::from_slice(&read_fixture(file_name)).unwrap()
}

/// Asserts that `actual` equals the JSON in `fixtures/{file_name}`.
#[track_caller]
pub fn assert_matches_fixture(actual: &Value, file_name: &str) {
    let expected = read_json_fixture(file_name);
    assert!(
        *actual == expected,
        "{file_name} differs\nactual: {actual:#}\nexpected: {expected:#}"
    );
}

/// Parses `spec` as the spec of a SelectiveDeployment.
pub fn parse_spec(spec: Value) -> SelectiveDeploymentSpec {
    from_value(spec).unwrap()
}

/// Builds the standard hook pipeline.
pub fn build_pipeline() -> Arc<Pipeline> {
    Arc::new(Pipeline::standard())
}

/// Compiles `spec` in [`NAMESPACE`].
pub fn compile_spec(spec: Value) -> Arc<CompiledSpec> {
    Arc::new(
        CompiledSpec::compile(&parse_spec(spec), NAMESPACE, &build_pipeline())
            .unwrap()
            .0,
    )
}

/// Builds revision 7 of the spec that sets every hashed field, with its dependencies.
pub fn build_full_revision() -> Revision {
    let objects: Vec<Value> = from_value(read_json_fixture("input_dependencies.json")).unwrap();
    let dependencies = objects
        .into_iter()
        .map(|object| (ObjectId::from_manifest(&object).unwrap(), Arc::new(object)));
    Revision::new(
        7,
        compile_spec(read_json_fixture("input_spec.json")),
        dependencies.collect(),
    )
}

/// Builds the identity of the SelectiveDeployment `shop/web`.
pub fn build_owner() -> Owner {
    Owner {
        key: ObjectKey::new(NAMESPACE, "web"),
        uid: "web-uid".into(),
        generation: 4,
        creation_timestamp: Timestamp::UNIX_EPOCH,
        fleet_id: "production".into(),
    }
}

/// Builds a minimal manifest for a `Deployment`, `Job` or `CronJob`.
pub fn build_workload(kind: &str) -> Value {
    let template = json!({
        "metadata": {"labels": {"app": "web"}},
        "spec": {"containers": [{"name": "web", "image": "nginx:1.27"}]},
    });
    let (api_version, spec) = match kind {
        "Job" => ("batch/v1", json!({"template": template})),
        "CronJob" => (
            "batch/v1",
            json!({"schedule": "0 * * * *", "jobTemplate": {"spec": {"template": template}}}),
        ),
        _ => (
            "apps/v1",
            json!({"selector": {"matchLabels": {"app": "web"}}, "template": template}),
        ),
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "web"}, "spec": spec})
}
