//! The HTTP API: authorization, responses and limits.

mod limits;
mod openapi;
mod responses;
mod stream;
mod tenants;

use landfall_lab::*;

/// Grants `user` the `verbs` on a Landfall `resource` in `namespace`, or cluster-wide if
/// `namespace` is "".
pub async fn grant_hub_access(
    fleet: &Fleet,
    user: &str,
    verbs: &[&str],
    resource: &str,
    namespace: &str,
) {
    let scope = if namespace.is_empty() { "Cluster" } else { "" };
    let name = format!("{user}-{resource}");
    let object = |kind: &str, mut fields: Value| {
        fields["apiVersion"] = json!("rbac.authorization.k8s.io/v1");
        fields["kind"] = json!(format!("{scope}{kind}"));
        fields["metadata"] = json!({"name": name, "namespace": namespace});
        fields
    };
    let rules = json!({
        "rules": [{"apiGroups": ["landfall.dev"], "resources": [resource], "verbs": verbs}],
    });
    let binding = json!({
        "roleRef": {
            "apiGroup": "rbac.authorization.k8s.io",
            "kind": format!("{scope}Role"),
            "name": name,
        },
        "subjects": [{"kind": "User", "name": user}],
    });
    fleet.hub.apply(object("Role", rules)).await;
    fleet.hub.apply(object("RoleBinding", binding)).await;

    // Landfall caches a denial for ten seconds, so wait until the hub's authorizer has observed the
    // binding.
    let attributes = json!({
        "group": "landfall.dev",
        "resource": resource,
        "verb": verbs[0],
        "namespace": namespace,
    });
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {"user": user, "resourceAttributes": attributes},
    });
    wait_until("the hub authorizes the user", async || {
        fleet.hub.create(&review).await["status"]["allowed"] == true
    })
    .await;
}

/// Returns the string `field` of each item of `list`.
pub fn collect_field<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    as_array(list)
        .iter()
        .map(|item| as_str(&item[field]))
        .collect()
}

/// Asserts that `response` is a problem document with `status`, and returns its `detail`.
#[track_caller]
fn expect_problem(response: &Response, status: u16) -> String {
    assert_eq!(
        (response.status, response.header("content-type")),
        (status, "application/problem+json"),
        "{response}"
    );
    assert_eq!(response.parse_json()["status"], status);
    as_str(&response.parse_json()["detail"]).to_owned()
}
