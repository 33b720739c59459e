//! The manifests that install an agent in a member.

use landfall_rbac::RBAC_GROUP;
use landfall_tunnel::{format_agent_secret_name, format_service_account_name};
use serde_json::{Value, json};

use crate::commands::join::account::ACCOUNT_NAMESPACE;

const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";

/// Builds the agent's objects in apply order. The agent runs as the ServiceAccount that the hub
/// uses, so it needs no permission to delegate. `settings` is its Secret's `stringData`.
pub fn build_agent_manifests(
    fleet_id: &str,
    rules: Vec<Value>,
    settings: Value,
    image: &str,
) -> Vec<Value> {
    let agent_name = format_agent_secret_name(fleet_id);
    let account_name = format_service_account_name(fleet_id);
    let rbac_version = format!("{RBAC_GROUP}/v1");
    let labels = json!({"app.kubernetes.io/name": "landfall-agent", INSTANCE_LABEL: fleet_id});
    let cluster_scoped = |name: &str| json!({"name": name, "labels": labels});
    let namespaced =
        |name: &str| json!({"name": name, "namespace": ACCOUNT_NAMESPACE, "labels": labels});
    let subjects =
        json!([{"kind": "ServiceAccount", "name": account_name, "namespace": ACCOUNT_NAMESPACE}]);
    let build_binding = |role_kind: &str, metadata: Value| {
        json!({
            "apiVersion": rbac_version,
            "kind": format!("{role_kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC_GROUP, "kind": role_kind, "name": metadata["name"]},
            "subjects": subjects,
        })
    };
    let token_request_rule = json!({
        "apiGroups": [""],
        "resources": ["serviceaccounts/token"],
        "resourceNames": [account_name],
        "verbs": ["create"],
    });
    let deployment_spec = json!({
        "replicas": 1,
        // Two agents of one member would repeatedly replace each other's connection to the hub.
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": labels},
        "template": {
            "metadata": {"labels": labels},
            "spec": build_pod_spec(fleet_id, &account_name, image),
        },
    });
    vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": ACCOUNT_NAMESPACE}}),
        json!({
            "apiVersion": "v1", "kind": "ServiceAccount",
            "metadata": namespaced(&account_name),
        }),
        json!({
            "apiVersion": rbac_version, "kind": "ClusterRole",
            "metadata": cluster_scoped(&account_name), "rules": rules,
        }),
        build_binding("ClusterRole", cluster_scoped(&account_name)),
        json!({
            "apiVersion": rbac_version, "kind": "Role",
            "metadata": namespaced(&agent_name), "rules": [token_request_rule],
        }),
        build_binding("Role", namespaced(&agent_name)),
        json!({
            "apiVersion": "v1", "kind": "Secret",
            "metadata": namespaced(&agent_name), "stringData": settings,
        }),
        json!({
            "apiVersion": "apps/v1", "kind": "Deployment",
            "metadata": namespaced(&agent_name), "spec": deployment_spec,
        }),
    ]
}

fn build_pod_spec(fleet_id: &str, account_name: &str, image: &str) -> Value {
    // The default toleration of five minutes equals the hub's failover delay, so one failed node
    // would otherwise fail over the whole member.
    let tolerations = ["not-ready", "unreachable"].map(|taint| {
        json!({
            "key": format!("node.kubernetes.io/{taint}"),
            "operator": "Exists",
            "effect": "NoExecute",
            "tolerationSeconds": 30,
        })
    });
    json!({
        "serviceAccountName": account_name,
        "enableServiceLinks": false,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "tolerations": tolerations,
        "containers": [{
            "name": "agent",
            "image": image,
            "args": ["agent", format!("--fleet-id={fleet_id}")],
            "resources": {
                "requests": {"cpu": "10m", "memory": "16Mi"},
                "limits": {"memory": "64Mi"},
            },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        }],
    })
}

/// Builds the kubectl command that uninstalls the agent from a member.
pub fn build_uninstall_command(fleet_id: &str) -> String {
    let kinds = "deploy,secret,sa,role,rolebinding,clusterrole,clusterrolebinding";
    format!(
        "kubectl -n {ACCOUNT_NAMESPACE} delete {kinds} -l \
         app.kubernetes.io/name=landfall-agent,{INSTANCE_LABEL}={fleet_id}"
    )
}
