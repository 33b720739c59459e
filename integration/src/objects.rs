//! Builders and accessors for Kubernetes objects in JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

/// Splits `namespace/name`. The namespace of a key without a slash is "".
pub(crate) fn split_key(key: &str) -> (&str, &str) {
    key.split_once('/').unwrap_or(("", key))
}

/// Parses `source` as one JSON value, or else as a stream of YAML documents.
pub fn parse_documents(source: &str) -> Vec<Value> {
    serde_json::from_str(source)
        .map(|document| vec![document])
        .unwrap_or_else(|_| {
            serde_saphyr::from_multiple(source)
                .unwrap_or_else(|error| panic!("{error} in:\n{source}"))
        })
}

/// Returns the contents of a JSON string, or "" for any other value.
pub fn as_str(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns the items of a JSON array, or an empty slice for any other value.
pub fn as_array(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Returns `metadata.name`.
pub fn get_name(object: &Value) -> &str {
    as_str(&object["metadata"]["name"])
}

/// Returns the status condition whose type is `condition_type`, or null.
pub fn get_condition<'a>(object: &'a Value, condition_type: &str) -> &'a Value {
    as_array(&object["status"]["conditions"])
        .iter()
        .find(|condition| condition["type"] == condition_type)
        .unwrap_or(&Value::Null)
}

/// Builds a SelectiveDeployment. `key` is `namespace/name`.
pub fn build_selective_deployment(key: &str, spec: Value) -> Value {
    let (namespace, name) = split_key(key);
    let metadata = json!({"name": name, "namespace": namespace});
    json!({
        "apiVersion": "landfall.dev/v1alpha1",
        "kind": "SelectiveDeployment",
        "metadata": metadata,
        "spec": spec,
    })
}

/// Builds an `apps/v1` workload whose pods have the label `app: NAME` and one container, `app`,
/// with the image `nginx:1.27`.
pub fn build_workload(kind: &str, name: &str) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}},
                "spec": {"containers": [{"name": "app", "image": "nginx:1.27"}]},
            },
        },
    })
}

/// Builds a Deployment like [`build_workload`], with `replicas` set.
pub fn build_deployment(name: &str, replicas: u32) -> Value {
    let mut deployment = build_workload("Deployment", name);
    deployment["spec"]["replicas"] = replicas.into();
    deployment
}

/// Builds a ConfigMap whose `data.value` is `value`.
pub fn build_config_map(name: &str, value: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name},
        "data": {"value": value},
    })
}

/// Builds the Secret that registers a member, in Landfall's own format.
pub fn build_member_secret(
    name: &str,
    kubeconfig: impl ToString,
    labels: &[(&str, &str)],
) -> Value {
    let labels = labels.iter().chain(&[("landfall.dev/member", "true")]);
    let labels: Map<_, _> = labels
        .map(|(key, value)| (key.to_string(), json!(value)))
        .collect();
    json!({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": {"name": name, "namespace": "landfall-system", "labels": labels},
        "data": {"kubeconfig": BASE64_STANDARD.encode(kubeconfig.to_string())},
    })
}

/// Formats the current time as a Kubernetes timestamp.
pub(crate) fn format_current_time() -> String {
    jiff::Timestamp::now()
        .strftime("%Y-%m-%dT%H:%M:%SZ")
        .to_string()
}

/// Builds the Status object that an API server returns with the HTTP error `code`.
pub(crate) fn build_failure_status(code: u16) -> Value {
    let reason = match code {
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        429 => "TooManyRequests",
        _ => "",
    };
    let message = format!("the lab responded with status {code}");
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": message,
    })
}
