//! The Argo CD health checks, run by a Lua interpreter.

use landfall_lab::*;

use super::read_repository_file;

/// Returns the health status that the check for its kind computes for `object`.
pub async fn evaluate_health(object: &Value) -> String {
    let checks = parse_documents(&read_repository_file("config/argocd/health.yaml")).remove(0);
    let script = as_str(
        &checks["data"][format!(
            "resource.customizations.health.landfall.dev_{}",
            as_str(&object["kind"])
        )],
    );
    let program = format!(
        "obj = {}\nlocal function check()\n{script}\nend\nio.write(check().status)",
        to_lua_literal(object)
    );
    Cmd::new(find_tool("lua"))
        .args(["-"])
        .stdin(program)
        .await
        .expect_success()
}

fn to_lua_literal(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(", "));
    match value {
        Value::Null => "nil".to_owned(),
        Value::Array(items) => table(items.iter().map(to_lua_literal).collect()),
        Value::Object(fields) => table(
            fields
                .iter()
                .map(|(key, value)| format!("[{key:?}] = {}", to_lua_literal(value)))
                .collect(),
        ),
        scalar => scalar.to_string(),
    }
}

#[tokio::test]
async fn conditions_map_to_health_status() {
    let status = |conditions: &[&str]| {
        let conditions = conditions
            .iter()
            .filter_map(|condition| condition.split_once('='));
        let conditions: Vec<_> = conditions
            .map(|(kind, status)| json!({"type": kind, "status": status}))
            .collect();
        json!({"observedGeneration": 2, "conditions": conditions})
    };
    let with_field = |mut status: Value, field: &str, value: Value| {
        status[field] = value;
        status
    };
    let deployment = "SelectiveDeployment";
    let binding = "FleetRoleBinding";
    for (kind, status, expected) in [
        (deployment, Value::Null, "Progressing"),
        (
            deployment,
            with_field(status(&["Ready=True"]), "observedGeneration", json!(1)),
            "Progressing",
        ),
        (deployment, status(&["Ready=True"]), "Healthy"),
        (
            deployment,
            status(&["Ready=False", "Progressing=True"]),
            "Progressing",
        ),
        (
            deployment,
            status(&["Ready=False", "Progressing=True", "Degraded=True"]),
            "Degraded",
        ),
        (
            deployment,
            status(&["Ready=False", "Placed=False"]),
            "Degraded",
        ),
        (
            deployment,
            with_field(
                status(&["Ready=False"]),
                "rollout",
                json!({"phase": "Paused"}),
            ),
            "Suspended",
        ),
        (binding, Value::Null, "Progressing"),
        (
            binding,
            with_field(
                status(&["Ready=False"]),
                "clusters",
                json!([{"state": "Pending"}]),
            ),
            "Progressing",
        ),
        (
            binding,
            with_field(
                status(&["Ready=False"]),
                "clusters",
                json!([{"state": "Failed"}, {"state": "Pending"}]),
            ),
            "Degraded",
        ),
    ] {
        let object = json!({
            "kind": kind,
            "metadata": {"generation": 2},
            "spec": {},
            "status": status,
        });
        assert_eq!(evaluate_health(&object).await, expected, "{object}");
    }
}
