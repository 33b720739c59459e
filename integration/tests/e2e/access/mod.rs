//! FleetRoles and FleetRoleBindings, verified by each member's own authorizer.

mod grants;
mod hub_policy;
mod isolation;
mod outages;
mod placement;
mod restores;

use landfall_lab::*;

/// Builds a FleetRole that allows `verbs` on pods.
pub fn build_fleet_role(name: &str, verbs: &[&str]) -> Value {
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": verbs}]);
    json!({
        "apiVersion": "landfall.dev/v1alpha1",
        "kind": "FleetRole",
        "metadata": {"name": name},
        "spec": {"rules": rules},
    })
}

/// Builds a FleetRoleBinding that grants the user `name` the FleetRole `reader` in `shop` of every
/// member. `changes` replaces spec fields, and null removes one.
pub fn build_binding(name: &str, changes: Value) -> Value {
    let mut spec = json!({
        "roleRef": {"kind": "FleetRole", "name": "reader"},
        "subjects": [{"kind": "User", "name": name}],
        "clusters": {},
        "namespaces": ["shop"],
    });
    let fields = spec.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    json!({
        "apiVersion": "landfall.dev/v1alpha1",
        "kind": "FleetRoleBinding",
        "metadata": {"name": name},
        "spec": spec,
    })
}

/// Returns whether `member` allows `user` to `verb` pods in `namespace`, or cluster-wide for "".
pub async fn is_allowed(member: &Api, user: &str, verb: &str, namespace: &str) -> bool {
    let spec = json!({
        "user": user,
        "resourceAttributes": {"verb": verb, "resource": "pods", "namespace": namespace},
    });
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": spec,
    });
    member.create(&review).await["status"]["allowed"] == true
}

/// Waits until [`is_allowed`] is true.
pub async fn wait_until_allowed(member: &Cluster, user: &str, verb: &str, namespace: &str) {
    let description = format!("{user} may {verb} pods in {}/{namespace}", member.name());
    wait_until(&description, async || {
        is_allowed(member, user, verb, namespace).await
    })
    .await;
}

/// Waits until [`is_allowed`] is false.
pub async fn wait_until_denied(member: &Cluster, user: &str, verb: &str, namespace: &str) {
    let description = format!(
        "{user} may not {verb} pods in {}/{namespace}",
        member.name()
    );
    wait_until(&description, async || {
        !is_allowed(member, user, verb, namespace).await
    })
    .await;
}

/// Waits until the binding's Ready condition is `expected`, such as `False/Expired`, and returns
/// its message.
pub async fn wait_for_binding_ready(fleet: &Fleet, name: &str, expected: &str) -> String {
    let condition = fleet
        .hub
        .wait_for_condition("fleetrolebinding", name, &format!("Ready={expected}"))
        .await;
    as_str(&condition["message"]).into()
}

/// Returns `{binding} {state} {member}` for each grant that `/api/v1/access` reports as live but
/// not `Applied`.
pub async fn list_unconverged_grants(landfall: &Landfall) -> Vec<String> {
    let mut grants = Vec::new();
    for grant in as_array(&landfall.get("/api/v1/access").await.expect_success()["items"]) {
        let members = as_array(&grant["clusters"])
            .iter()
            .filter(|entry| entry["live"] == true && entry["state"] != "Applied");
        grants.extend(members.map(|entry| {
            [&grant["name"], &grant["state"], &entry["name"]]
                .map(as_str)
                .join(" ")
        }));
    }
    grants
}

/// Returns the RFC 3339 timestamp `seconds` from now.
pub fn format_time_from_now(seconds: i64) -> String {
    format!(
        "{:.0}",
        jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds)
    )
}

/// Grants `user` the RBAC `rules` on the hub, cluster-wide.
pub async fn grant_hub_rules(hub: &Api, user: &str, rules: Value) {
    let version = "rbac.authorization.k8s.io/v1";
    let metadata = json!({"name": user});
    hub.apply(json!({
        "apiVersion": version,
        "kind": "ClusterRole",
        "metadata": metadata,
        "rules": rules,
    }))
    .await;
    hub.apply(json!({
        "apiVersion": version,
        "kind": "ClusterRoleBinding",
        "metadata": metadata,
        "roleRef": {"kind": "ClusterRole", "name": user},
        "subjects": [{"kind": "User", "name": user}],
    }))
    .await;
}
