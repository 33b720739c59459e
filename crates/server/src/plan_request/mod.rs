//! Parses the body of `POST /plan` as the hub would parse it from `kubectl apply`.
//!
//! The body is validated against the CRD's schema. Otherwise a misspelt `countries` would be
//! dropped, and the plan would select every node.

mod schema;

use std::sync::LazyLock;

use http::StatusCode;
use kube::{CustomResourceExt, Resource};
use landfall_api::{SelectiveDeployment, names, yaml::read_documents};
use serde_json::{Value, json};

use crate::HttpError;

static CRD_SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    json!(SelectiveDeployment::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take()
});

/// Parses the single SelectiveDeployment in `body`, keeping only its name, namespace and spec.
/// `namespace` is the query parameter.
pub fn parse_plan_request(
    body: &[u8],
    namespace: Option<&str>,
) -> Result<SelectiveDeployment, HttpError> {
    let [document] = <[Value; 1]>::try_from(read_documents(body)?).map_err(|documents| {
        HttpError::bad_request(format!(
            "the body has {} documents; send one SelectiveDeployment",
            documents.len()
        ))
    })?;
    convert_document(document, namespace)
        .map_err(|detail| HttpError::new(StatusCode::UNPROCESSABLE_ENTITY, detail))
}

fn convert_document(
    mut document: Value,
    requested_namespace: Option<&str>,
) -> Result<SelectiveDeployment, String> {
    let api_version = SelectiveDeployment::api_version(&());
    let kind = SelectiveDeployment::kind(&());
    if document["apiVersion"] != *api_version || document["kind"] != *kind {
        return Err(format!(
            "expected apiVersion {api_version} and kind {kind}; `landfall wrap` generates one"
        ));
    }
    let known_fields = ["apiVersion", "kind", "metadata", "spec", "status"];
    if let Some(unknown_field) = document.as_object().and_then(|fields| {
        fields
            .keys()
            .find(|key| !known_fields.contains(&key.as_str()))
    }) {
        return Err(format!(
            "{unknown_field}: unknown top-level field; it may belong under spec"
        ));
    }
    let text = |field| match &document["metadata"][field] {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
        _ => Err(format!(
            "metadata.{field}: expected a string; put it in quotes"
        )),
    };
    let name = text("name")?.ok_or("metadata.name: required")?;
    let namespace = match (text("namespace")?, requested_namespace) {
        (Some(declared), Some(requested_namespace)) if declared != requested_namespace => {
            return Err(format!(
                "metadata.namespace is {declared:?}, but the namespace parameter is \
                 {requested_namespace:?}"
            ));
        }
        (Some(namespace), _) => namespace,
        (None, requested_namespace) => requested_namespace.unwrap_or("default").into(),
    };

    if !names::is_dns_subdomain(&name) {
        return Err(
            "metadata.name: use up to 253 lower-case letters and digits, with `-` or `.` \
             between them"
                .into(),
        );
    }
    if !names::is_dns_label(&namespace) {
        return Err(
            "metadata.namespace: use up to 63 lower-case letters and digits, with `-` between them"
                .into(),
        );
    }

    let mut spec = document["spec"].take();
    schema::validate_and_prune(&mut spec, &CRD_SCHEMA["properties"]["spec"], "spec")?;
    let mut proposed = SelectiveDeployment::new(
        &name,
        serde_json::from_value(spec).map_err(|error| format!("spec: {error}"))?,
    );
    proposed.metadata.namespace = Some(namespace);
    Ok(proposed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_with_spec(spec: &str) -> Result<SelectiveDeployment, HttpError> {
        let head = "apiVersion: landfall.dev/v1alpha1\n\
                    kind: SelectiveDeployment\n\
                    metadata: {name: a, uid: old}";
        parse_plan_request(format!("{head}\nspec: {spec}").as_bytes(), Some("shop"))
    }

    #[test]
    fn empty_fields_and_exported_metadata_are_dropped() {
        let proposed = parse_with_spec(
            "{exclude: null, clusters: {matchLabels: {a: b}}, rollout: {maxConcurrent: 2}}",
        )
        .unwrap();
        assert_eq!(
            (
                proposed.metadata.namespace.as_deref(),
                proposed.metadata.uid
            ),
            (Some("shop"), None)
        );
        assert!(proposed.spec.exclude.is_empty());
    }

    #[test]
    fn null_location_is_preserved_for_validation() {
        for (field, invalid_value) in [
            ("continents", json!([""])),
            ("countries", json!([""])),
            ("states", json!([""])),
            ("cities", json!([""])),
            ("polygon", json!({})),
        ] {
            let proposed =
                parse_with_spec(&format!("{{selectors: [{{{field}: null, count: 3}}]}}")).unwrap();
            assert_eq!(
                json!(proposed.spec.selectors),
                json!([{field: invalid_value, "count": 3}])
            );
        }
    }

    #[test]
    fn null_count_is_pruned() {
        let proposed = parse_with_spec("{selectors: [{countries: [FR], count: null}]}").unwrap();
        assert_eq!(
            json!(proposed.spec.selectors),
            json!([{"countries": ["FR"]}])
        );
    }

    #[test]
    fn invalid_name_and_namespace_are_rejected() {
        let convert = |name: &str, namespace| {
            convert_document(
                json!(SelectiveDeployment::new(name, <_>::default())),
                Some(namespace),
            )
        };
        assert!(convert("web-1.eu", "shop").is_ok());
        assert!(
            convert("Web_1", "shop")
                .unwrap_err()
                .starts_with("metadata.name:")
        );
        assert!(
            convert("web", "a/../b")
                .unwrap_err()
                .starts_with("metadata.namespace:")
        );
    }

    #[test]
    fn schema_violations_report_the_field_path() {
        for (spec, expected) in [
            (
                "{selectors: [{contries: [FR]}]}",
                "spec.selectors[0].contries: unknown field",
            ),
            (
                "{selectors: [{countries: [NO]}]}",
                "spec.selectors[0].countries[0]: expected a string; quote",
            ),
            (
                "{selectors: [{countries: []}]}",
                "spec.selectors[0].countries: expected at least 1 items",
            ),
            (
                "{selectors: [{near: {lat: 91, lon: 0}}]}",
                "spec.selectors[0].near.lat: expected at most 90",
            ),
            (
                "{selectors: [{near: {lat: 0}}]}",
                "spec.selectors[0].near.lon: required",
            ),
            ("{replicas: pernode}", "spec.replicas: expected one of"),
            (
                "{failover: {nodeAfter: -5s}}",
                "spec.failover.nodeAfter: expected a string that matches",
            ),
            (
                "{rollout: {maxConcurrent: 200%}}",
                "spec.rollout.maxConcurrent: expected a string that matches",
            ),
            ("null", "spec: expected a map"),
        ] {
            let detail = parse_with_spec(spec).unwrap_err().detail;
            assert!(detail.starts_with(expected), "{detail}");
        }
    }
}
