//! Detects drift from server-side apply's field ownership.
//!
//! A client that changes or removes a field takes it from the field's manager. So an object has
//! drifted exactly when Landfall no longer owns every field that it sets, however defaulting or
//! admission changed the values.

use serde_json::{Map, Value};

/// Returns whether `owned`, a `fieldsV1` set, contains every field of `desired`.
///
/// In a custom kind, a map whose last field was taken is indistinguishable from an atomically owned
/// map. Only in that case are values compared with `live_spec`.
pub fn owns_all_fields(owned: &Value, desired: &Value, live_spec: Option<&Value>) -> bool {
    let (Some(owned), Some(fields)) = (owned.as_object(), desired.as_object()) else {
        return false;
    };
    fields.iter().all(|(key, value)| {
        match (
            key.as_str(),
            owned.get("f:metadata").and_then(Value::as_object),
        ) {
            ("apiVersion" | "kind", _) => true,
            ("metadata", Some(owned)) => ["labels", "annotations"]
                .iter()
                .all(|key| owns_field(owned, key, &value[key], None)),
            ("metadata", None) => is_empty(&value["labels"]) && is_empty(&value["annotations"]),
            _ => owns_field(owned, key, value, live_spec.filter(|_| key == "spec")),
        }
    })
}

fn owns_field(
    owned: &Map<String, Value>,
    key: &str,
    desired: &Value,
    live: Option<&Value>,
) -> bool {
    match owned.get(&format!("f:{key}")).and_then(Value::as_object) {
        Some(owned) => owns_value(owned, desired, live),
        None => is_empty(desired),
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
        _ => false,
    }
}

fn owns_value(owned: &Map<String, Value>, desired: &Value, live: Option<&Value>) -> bool {
    match desired {
        Value::Object(_) if owned.is_empty() => live.is_none_or(|live| is_subset(desired, live)),
        Value::Object(fields) => fields
            .iter()
            .all(|(key, value)| owns_field(owned, key, value, live.map(|live| &live[key]))),
        Value::Array(items) if !owned.is_empty() => {
            let entries: Vec<(Value, &Map<String, Value>)> = owned
                .iter()
                .filter_map(|(key, owned)| {
                    Some((
                        serde_json::from_str(key.get(2..)?).ok()?,
                        owned.as_object()?,
                    ))
                })
                .collect();
            let owns_item = |item| {
                entries.iter().any(|(key, owned)| {
                    matches_list_key(item, key) && owns_value(owned, item, None)
                })
            };
            entries.len() >= items.len() && items.iter().all(owns_item)
        }
        _ => true,
    }
}

fn is_subset(desired: &Value, live: &Value) -> bool {
    match desired {
        Value::Object(fields) => fields
            .iter()
            .all(|(key, value)| is_subset(value, &live[key])),
        _ => desired == live,
    }
}

/// Returns whether the list `key` identifies `item`. The key can have defaulted fields that the
/// item omits, such as `protocol`.
fn matches_list_key(item: &Value, key: &Value) -> bool {
    match key {
        Value::Object(fields) => fields
            .iter()
            .all(|(name, value)| item.get(name).is_none_or(|item_value| item_value == value)),
        value => item == value,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_desired_service() -> Value {
        let spec = json!({"selector": {"a": "b"}, "ports": [{"port": 80, "name": "http"}]});
        json!({"kind": "Service", "metadata": {"name": "web"}, "spec": spec})
    }

    fn build_owned_fields(port: Value) -> Value {
        let ports = json!({r#"k:{"port":80,"protocol":"TCP"}"#: port});
        json!({"f:spec": {"f:selector": {}, "f:ports": ports}})
    }

    #[test]
    fn unmodified_object_has_no_drift() {
        assert!(owns_all_fields(
            &build_owned_fields(json!({".": {}, "f:port": {}, "f:name": {}})),
            &build_desired_service(),
            None
        ));
    }

    #[test]
    fn field_owned_by_another_manager_is_drift() {
        assert!(!owns_all_fields(
            &build_owned_fields(json!({".": {}, "f:port": {}})),
            &build_desired_service(),
            None
        ));
        assert!(!owns_all_fields(
            &json!({"f:spec": {"f:selector": {}}}),
            &build_desired_service(),
            None
        ));
        assert!(!owns_all_fields(
            &Value::Null,
            &build_desired_service(),
            None
        ));
    }

    #[test]
    fn custom_map_without_owned_fields_is_compared_by_value() {
        let owned = json!({"f:spec": {}});
        let desired = json!({"spec": {"size": 1}});
        assert!(owns_all_fields(
            &owned,
            &desired,
            Some(&json!({"size": 1, "defaulted": true}))
        ));
        assert!(!owns_all_fields(
            &owned,
            &desired,
            Some(&json!({"size": 9}))
        ));
        assert!(!owns_all_fields(&owned, &desired, Some(&json!({}))));
    }
}
