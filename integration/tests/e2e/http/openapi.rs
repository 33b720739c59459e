//! Validates responses against `/openapi.json`. Unlike in JSON Schema, an undeclared field is an
//! error.

use std::collections::BTreeSet;

use landfall_lab::*;

/// The OpenAPI document, and the routes for which a successful response was validated.
pub struct OpenApiValidator {
    document: Value,
    checked: BTreeSet<String>,
}

impl OpenApiValidator {
    /// Fetches the document from `landfall`.
    pub async fn fetch(landfall: &Landfall) -> Self {
        Self {
            document: landfall.get_as("", "/openapi.json").await.expect_success(),
            checked: BTreeSet::new(),
        }
    }

    /// Asserts that `response` conforms to the schema of `method` and `route`.
    pub fn validate_response(&mut self, method: &str, route: &str, response: &Response) {
        let media_type = response.header("content-type").split(';').next().unwrap();
        let body = if media_type.ends_with("json") {
            response.parse_json()
        } else {
            json!(response.text)
        };
        self.validate_body(method, route, response.status, media_type, &body);
    }

    /// Asserts that `body` conforms to the schema for `status` and `media_type` of `method` and
    /// `route`.
    pub fn validate_body(
        &mut self,
        method: &str,
        route: &str,
        status: u16,
        media_type: &str,
        body: &Value,
    ) {
        let response = &self.document["paths"][route][method]["responses"]
            [if status == 200 { "200" } else { "default" }];
        let schema = response["content"][media_type].get("schema");
        let schema = schema.unwrap_or_else(|| {
            panic!("{method} {route} describes no {status} of type {media_type}")
        });
        assert_eq!(
            validate_schema(&self.document, schema, body),
            Ok(()),
            "{route} returned {body}"
        );
        self.checked
            .extend((status == 200).then(|| route.to_owned()));
    }

    /// Returns the method and path of every route in the document.
    pub fn routes(&self) -> impl Iterator<Item = (&str, &str)> {
        let paths = self.document["paths"].as_object().unwrap().iter();
        paths.map(|(route, item)| {
            (
                if item["post"].is_null() {
                    "GET"
                } else {
                    "POST"
                },
                route.as_str(),
            )
        })
    }

    /// Returns the routes for which no successful response was validated.
    pub fn list_unvalidated_routes(&self) -> Vec<&str> {
        self.routes()
            .map(|(_, route)| route)
            .filter(|route| !self.checked.contains(*route))
            .collect()
    }
}

/// Validates `value` against `schema`, resolving `$ref` in `document`.
fn validate_schema(document: &Value, schema: &Value, value: &Value) -> Result<(), String> {
    let mismatch = || Err(format!("{value} does not conform to {schema}"));
    if let Some(reference) = schema["$ref"].as_str() {
        return validate_schema(
            document,
            document
                .pointer(&reference[1..])
                .ok_or(format!("no {reference}"))?,
            value,
        );
    }
    if let Some(choices) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        return if choices
            .iter()
            .any(|choice| validate_schema(document, choice, value).is_ok())
        {
            Ok(())
        } else {
            mismatch()
        };
    }
    let has_type = |kind: &Value| match as_str(kind) {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "integer" => value.is_i64(),
        "number" => value.is_number(),
        "boolean" => value.is_boolean(),
        "null" => value.is_null(),
        _ => as_array(kind).is_empty(),
    };
    let has_valid_type =
        has_type(&schema["type"]) || as_array(&schema["type"]).iter().any(has_type);
    let is_allowed_value = schema["enum"]
        .as_array()
        .is_none_or(|allowed| allowed.contains(value))
        && schema.get("const").is_none_or(|constant| constant == value);
    let has_required_fields = as_array(&schema["required"])
        .iter()
        .all(|field| value.get(as_str(field)).is_some());
    if !(has_valid_type && is_allowed_value && has_required_fields) {
        return mismatch();
    }
    for item in as_array(value) {
        validate_schema(document, &schema["items"], item)?;
    }
    let is_described = schema
        .get("properties")
        .or(schema.get("additionalProperties"))
        .is_some();
    for (field, inner) in value
        .as_object()
        .into_iter()
        .flatten()
        .filter(|_| is_described)
    {
        let described = schema["properties"].get(field).or(schema
            .get("additionalProperties")
            .filter(|additional| **additional != false));
        validate_schema(
            document,
            described.ok_or(format!("{field} is not described"))?,
            inner,
        )?;
    }
    Ok(())
}

#[test]
fn validator_rejects_missing_undeclared_and_mistyped_fields() {
    let document = json!({"n": {"type": ["integer", "null"]}});
    let schema = json!({"type": "object", "properties": {"a": {"$ref": "#/n"}}, "required": ["a"]});
    let is_valid = |value| validate_schema(&document, &schema, &value).is_ok();
    assert_eq!(
        [
            json!({"a": 1}),
            json!({}),
            json!({"a": 1, "b": 1}),
            json!({"a": "1"})
        ]
        .map(is_valid),
        [true, false, false, false]
    );
}
