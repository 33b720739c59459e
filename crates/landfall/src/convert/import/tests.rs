//! Tests of [`import_documents`].

use landfall_api::yaml::read_documents;
use serde_json::{Value, json};

use super::*;

const WORKLOAD_SPEC: &str = "spec: {selector: {matchLabels: {app: probe}}, \
     template: {metadata: {labels: {app: probe}}, \
     spec: {containers: [{name: probe, image: probe}]}}}";

fn import_yaml(version: &str, spec: &str) -> Result<GeneratedDeployment, ConversionErrors> {
    let spec = spec.replace(
        "PROBE",
        &format!("[{{metadata: {{name: probe}}, {WORKLOAD_SPEC}}}]"),
    );
    let header = format!(
        "apiVersion: apps.edgenet.io/{version}\nkind: SelectiveDeployment\nmetadata: {{name: \
         probe}}"
    );
    let documents = read_documents(format!("{header}\nspec: {{{spec}}}").as_bytes()).unwrap();
    Ok(import_documents(documents, None)?.remove(0))
}

fn import_spec(version: &str, spec: &str) -> Value {
    json!(import_yaml(version, spec).unwrap())["spec"].take()
}

fn import_selectors(selectors: &str) -> Value {
    let mut spec = import_spec(
        "v1alpha1",
        &format!("workloads: {{daemonset: PROBE}}, selector: [{selectors}]"),
    );
    spec.as_object_mut().unwrap().remove("manifests");
    spec
}

#[test]
fn referenced_workloads_become_existing() {
    let source = "controller: [{type: Daemonset, name: probe}], type: city, \
         selector: [{value: Le_Havre, \
         operator: In, count: 0}, {value: Oslo, operator: In, count: '2'}]";
    let expected = json!({
        "existing": [{"kind": "DaemonSet", "name": "probe"}],
        "selectors": [{"cities": ["Le Havre"]}, {"cities": ["Oslo"], "count": 2}],
    });
    assert_eq!(import_spec("v1alpha", source), expected);
}

#[test]
fn embedded_workloads_keep_their_total_replica_count() {
    let source = "workloads: {deployment: PROBE, job: null}, recovery: false, \
        selector: [{name: Country, value: ['NO', SE], operator: In, quantity: 3}]";
    let spec = import_spec("v1alpha3", source);
    assert_eq!(
        spec["selectors"],
        json!([{"countries": ["NO", "SE"], "count": 3}])
    );
    assert_eq!(
        (&spec["replicas"], &spec["failover"]),
        (&json!("Total"), &json!({"enabled": false}))
    );
    assert_eq!(
        ObjectId::from_manifest(&spec["manifests"][0]).unwrap().kind,
        Kind::new("apps", "Deployment")
    );
}

#[test]
fn not_in_becomes_exclude() {
    assert_eq!(
        import_selectors("{name: Country, value: [FR, DE], operator: NotIn}"),
        json!({"exclude": [{"countries": ["FR", "DE"]}]})
    );
    assert_eq!(
        import_selectors("{name: Continent, value: [North_America], operator: NotIn, quantity: 2}"),
        json!({"exclude": [{"continents": ["North America"]}], "selectors": [{"count": 2}]})
    );
}

#[test]
fn rings_become_closed_geojson() {
    let closed = json!([[4.0, 45.0], [5.5, 45.0], [5.0, 46.0], [4.0, 45.0]]);
    let open = "'[[4, 45], [5.5, 45], [5, 46]]'";
    let polygon = |values: &str| {
        import_selectors(&format!(
            "{{name: Polygon, value: [{values}], operator: In}}"
        ))["selectors"][0]["polygon"]
            .take()
    };
    assert_eq!(
        polygon(open),
        json!({"type": "Polygon", "coordinates": [closed]})
    );
    assert_eq!(
        polygon(&format!("{open}, '{closed}'")),
        json!({"type": "MultiPolygon", "coordinates": [[closed], [closed]]})
    );
}

#[test]
fn edge_longer_than_180_degrees_is_split() {
    let wide = import_selectors(
        "{name: Polygon, value: ['[[-170, 0], [170, 0], [0, 60]]'], operator: In}",
    );
    let ring = json!([
        [-170.0, 0.0],
        [0.0, 0.0],
        [170.0, 0.0],
        [0.0, 60.0],
        [-170.0, 0.0]
    ]);
    assert_eq!(wide["selectors"][0]["polygon"]["coordinates"][0], ring);
}

#[test]
fn cluster_replicas_become_one_node_per_member_with_a_warning() {
    let source = "workloads: {deployment: PROBE}, clusterAffinity: {matchLabels: {tier: edge}}, \
         clusterReplicas: 2";
    let generated = import_yaml("v1alpha2", source).unwrap();
    let spec = &json!(generated)["spec"];
    assert_eq!(spec["clusters"], json!({"matchLabels": {"tier": "edge"}}));
    assert_eq!(
        spec["selectors"],
        json!([{"count": 2, "spreadBy": "cluster", "maxPerDomain": 1}])
    );
    assert_eq!(spec.get("replicas"), None);
    assert!(
        generated.warnings[0]
            .starts_with("SelectiveDeployment/probe: clusterReplicas became one node")
    );
}

#[test]
fn error_names_the_unsupported_field() {
    let europe = "{name: Continent, value: [Europe], operator: In}";
    for (fields, expected) in [
        (
            &*format!("selector: [{europe}, {{name: Country, value: [FR], operator: NotIn}}]"),
            "selector[1]: NotIn",
        ),
        (
            &format!("selector: [{europe}], priority: 1"),
            "unknown field `priority`",
        ),
        ("selector: []", "spec.selector is empty"),
        (
            "selector: [{name: Country, value: [], operator: In}]",
            "`value` is empty",
        ),
        (
            "selector: [{name: Country, value: [NO], operator: In}]",
            "put quotes",
        ),
        (
            "selector: [{name: Country, value: [FR], operator: Exists}]",
            "\"Exists\"",
        ),
        (
            "selector: [{name: Country, value: [FR], operator: In, quantity: -1}]",
            "selector[0]",
        ),
        (
            "selector: [{name: Country, value: [Atlantis], operator: In}]",
            "Atlantis",
        ),
        (
            "selector: [{name: Planet, value: [Earth], operator: In}]",
            "\"Planet\"",
        ),
        (
            "selector: [{name: Polygon, value: ['[[1, 2], [3]]'], operator: In}]",
            "[lon, lat]",
        ),
        (
            "clusterReplicas: 2",
            "clusterReplicas has no equivalent for a DaemonSet",
        ),
        ("clusterAffinity: {tier: edge}", "unknown field `tier`"),
    ] {
        let error = import_yaml(
            "v1alpha1",
            &format!("workloads: {{daemonset: PROBE}}, {fields}"),
        )
        .unwrap_err();
        assert!(error.to_string().contains(expected), "{fields}: {error}");
    }
}

#[test]
fn other_kinds_are_rejected() {
    let settings =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}});
    assert!(
        import_documents(vec![settings], None)
            .unwrap_err()
            .to_string()
            .starts_with("ConfigMap/settings: only")
    );
}

#[test]
fn empty_input_is_rejected() {
    assert!(import_documents(Vec::new(), None).is_err());
}
