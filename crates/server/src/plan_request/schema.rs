//! Validates a value against a CRD's schema as the API server does, except for CEL rules.

use regex::Regex;
use serde_json::Value;

/// Validates `value` against the structural `schema`. Like the API server, it prunes null fields
/// that are not nullable.
pub fn validate_and_prune(value: &mut Value, schema: &Value, path: &str) -> Result<(), String> {
    if value.is_null() && schema["nullable"] == true {
        return Ok(());
    }
    validate_value(value, schema).map_err(|problem| format!("{path}: {problem}"))?;
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                validate_and_prune(item, &schema["items"], &format!("{path}[{index}]"))?;
            }
            Ok(())
        }
        Value::Object(_) if schema["x-kubernetes-preserve-unknown-fields"] == true => Ok(()),
        Value::Object(fields) => {
            fields.retain(|key, field| {
                !field.is_null() || schema["properties"][key]["nullable"] == true
            });
            for (key, field) in fields.iter_mut() {
                let Some(field_schema) = schema["properties"]
                    .get(key)
                    .or(schema.get("additionalProperties"))
                else {
                    let properties = schema["properties"].as_object().into_iter().flatten();
                    let names: Vec<_> = properties.map(|(name, _)| name.as_str()).collect();
                    return Err(format!(
                        "{path}.{key}: unknown field; valid fields are {}",
                        names.join(", ")
                    ));
                };
                validate_and_prune(field, field_schema, &format!("{path}.{key}"))?;
            }
            let mut required = schema["required"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str);
            required
                .find(|key| !fields.contains_key(*key))
                .map_or(Ok(()), |key| Err(format!("{path}.{key}: required")))
        }
        _ => Ok(()),
    }
}

/// Checks the constraints on `value` itself, without descending into its elements.
fn validate_value(value: &Value, schema: &Value) -> Result<(), String> {
    let (has_valid_type, expected) = match schema["type"].as_str() {
        Some("object") => (value.is_object(), "a map"),
        Some("array") => (value.is_array(), "a list"),
        Some("string") => (
            value.is_string(),
            "a string; quote what YAML would read as a number or boolean, such as NO",
        ),
        Some("integer") => (value.is_i64(), "an integer"),
        Some("number") => (value.is_number(), "a number"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        _ => (
            value.is_i64() || value.is_string(),
            "an integer or a string",
        ),
    };
    if !has_valid_type {
        return Err(format!("expected {expected}"));
    }
    if schema["enum"]
        .as_array()
        .is_some_and(|allowed| !allowed.contains(value))
    {
        return Err(format!("expected one of {}", schema["enum"]));
    }
    if let (Some(text), Some(pattern)) = (value.as_str(), schema["pattern"].as_str())
        && !Regex::new(pattern)
            .map_err(|error| error.to_string())?
            .is_match(text)
    {
        return Err(format!("expected a string that matches {pattern}"));
    }
    let (size, min, max, unit) = match value {
        Value::Array(items) => (Some(items.len() as f64), "minItems", "maxItems", " items"),
        Value::String(text) => (
            Some(text.chars().count() as f64),
            "minLength",
            "maxLength",
            " characters",
        ),
        _ => (value.as_f64(), "minimum", "maximum", ""),
    };
    match (size, schema[min].as_f64(), schema[max].as_f64()) {
        (Some(size), Some(min), _) if size < min => Err(format!("expected at least {min}{unit}")),
        (Some(size), _, Some(max)) if size > max => Err(format!("expected at most {max}{unit}")),
        _ => Ok(()),
    }
}
