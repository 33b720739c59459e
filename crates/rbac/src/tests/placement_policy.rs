//! Tests of tenants' placement permissions, and of the escalation check on RBAC manifests.

use super::*;

/// Builds a binding of FleetRole `role_name` to the tenant `shop`, with `spec_patch` merged in.
fn build_tenant_binding(role_name: &str, spec_patch: Value) -> FleetRoleBinding {
    let mut patch = json!({"spec": {"roleRef": {"name": role_name}, "tenants": ["shop"]}});
    json_patch::merge(&mut patch["spec"], &spec_patch);
    build_binding(patch)
}

fn build_policy_at(seconds: i64) -> PlacementPolicy {
    let build_placement_role = |name, placement| build_role(name, json!({"placement": placement}));
    let roles = [
        build_placement_role("small", json!({"maxPods": 5})),
        build_placement_role("large", json!({"maxPods": 50})),
        build_placement_role("widgets", json!({"extraKinds": ["Widget.example.com"]})),
    ];
    let bindings = [
        build_tenant_binding("small", json!({})),
        build_tenant_binding("widgets", json!({"expiresAt": timestamp_at(60)})),
        build_tenant_binding("large", json!({"clusters": {"matchLabels": {"size": "l"}}})),
        build_tenant_binding("absent", json!({"tenants": ["bank"]})),
    ];
    PlacementPolicy::new(&roles, &bindings, timestamp_at(seconds))
}

#[test]
fn permissions_are_the_union_of_active_bindings() {
    let permissions = build_policy_at(0).get_permissions("shop", &ObjectLabels::new());
    assert!(permissions.is_bound);
    assert_eq!(permissions.max_pods, Some(5));
    assert!(permissions.allows_kind("example.com", "Widget"));
    assert!(!permissions.allows_kind("example.org", "Widget"));
}

#[test]
fn largest_pod_limit_among_matching_bindings_applies() {
    let labels = [("size".into(), "l".into())].into();
    assert_eq!(
        build_policy_at(0).get_permissions("shop", &labels).max_pods,
        Some(50)
    );
}

#[test]
fn binding_of_a_nonexistent_role_grants_nothing() {
    assert_eq!(
        build_policy_at(0).get_permissions("bank", &ObjectLabels::new()),
        TenantPermissions::default()
    );
}

#[test]
fn expired_binding_grants_nothing() {
    let permissions = build_policy_at(60).get_permissions("shop", &ObjectLabels::new());
    assert!(!permissions.allows_kind("example.com", "Widget"));
}

fn build_config_map_rule(names: &[&str]) -> Value {
    let mut rule = build_rule(&["get"], "configmaps");
    rule["resourceNames"] = json!(names);
    rule
}

/// Builds the permissions of a tenant that may place Roles and RoleBindings.
fn build_rbac_permissions() -> TenantPermissions {
    let rules = [
        build_rule(&["get", "list"], "pods"),
        build_rule(&["*"], "*/status"),
        build_config_map_rule(&["a"]),
    ];
    let kinds = [
        "Role.rbac.authorization.k8s.io",
        "RoleBinding.rbac.authorization.k8s.io",
    ];
    let roles = [
        build_role(
            "placer",
            json!({"rules": rules, "placement": {"extraKinds": kinds}}),
        ),
        build_role("subjects-only", json!({"rules": [build_rule(&["*"], "*")]})),
    ];
    let bindings = ["placer", "subjects-only"].map(|name| build_tenant_binding(name, json!({})));
    PlacementPolicy::new(&roles, &bindings, timestamp_at(0))
        .get_permissions("shop", &ObjectLabels::new())
}

fn build_rbac_manifest(kind: &str, name: &str, field: &str, value: Value) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": name},
        field: value,
    })
}

fn check_role_with_rules(rules: &Value) -> Result<(), String> {
    build_rbac_permissions().check_rbac_manifest(
        &build_rbac_manifest("Role", "r", "rules", rules.clone()),
        &[],
    )
}

#[track_caller]
fn assert_role_is_rejected(rules: Value, expected: &str) {
    let error = check_role_with_rules(&rules).unwrap_err();
    assert!(error.contains(expected), "{rules}: {error}");
}

#[test]
fn role_manifest_within_the_granting_fleet_role_is_accepted() {
    let rules = json!([
        build_rule(&["get"], "pods"),
        build_rule(&["patch"], "pods/status"),
        build_config_map_rule(&["a"]),
    ]);
    assert_eq!(check_role_with_rules(&rules), Ok(()));
}

#[test]
fn role_manifest_that_exceeds_the_granting_fleet_role_is_rejected() {
    for rule in [
        build_rule(&["get", "delete"], "pods"),
        build_rule(&["*"], "pods"),
        build_rule(&["get"], "*"),
        build_rule(&["get"], "pods/log"),
        build_config_map_rule(&["a", "b"]),
        build_config_map_rule(&[]),
        json!({"apiGroups": ["*"], "resources": ["pods"], "verbs": ["get"]}),
    ] {
        assert_role_is_rejected(json!([rule]), "is not among its rules");
    }
}

#[test]
fn rule_that_expands_to_too_many_permissions_is_rejected() {
    let names: Vec<_> = (0..200).map(|index| index.to_string()).collect();
    let mut rule = build_rule(&[], "pods/status");
    rule["resourceNames"] = json!(names);
    rule["verbs"] = json!(names);
    assert_role_is_rejected(json!([rule]), "more than 10000 permissions");
}

#[test]
fn role_manifest_with_non_resource_urls_is_rejected() {
    assert_role_is_rejected(
        json!([{"nonResourceURLs": ["*"], "verbs": ["get"]}]),
        "nonResourceURLs",
    );
}

#[test]
fn role_manifest_without_rules_is_rejected() {
    assert_role_is_rejected(json!([]), "must specify its rules");
    assert_role_is_rejected(json!(null), "must specify its rules");
}

#[test]
fn role_manifest_with_malformed_rules_is_rejected() {
    assert_role_is_rejected(json!("all"), "cannot parse");
}

/// Checks a RoleBinding manifest that is accompanied by the Roles `within` and `beyond`, and by a
/// custom resource of kind `Role` named `custom`.
fn is_binding_manifest_accepted(name: &str, role_kind: &str, role_name: &str) -> bool {
    let build_role_manifest = |name, resource| {
        build_rbac_manifest(
            "Role",
            name,
            "rules",
            json!([build_rule(&["get"], resource)]),
        )
    };
    let within = build_role_manifest("within", "pods");
    let beyond = build_role_manifest("beyond", "secrets");
    let mut custom = build_role_manifest("custom", "pods");
    custom["apiVersion"] = json!("example.com/v1");
    let role_ref = json!({"kind": role_kind, "name": role_name});
    let binding = build_rbac_manifest("RoleBinding", name, "roleRef", role_ref);
    build_rbac_permissions()
        .check_rbac_manifest(&binding, &[&within, &beyond, &custom])
        .is_ok()
}

#[test]
fn binding_manifest_may_reference_an_accepted_role_manifest() {
    assert!(is_binding_manifest_accepted("b", "Role", "within"));
}

#[test]
fn binding_manifest_must_not_reference_any_other_role() {
    for (kind, name) in [
        ("Role", "beyond"),
        ("Role", "preexisting"),
        ("Role", "custom"),
        ("ClusterRole", "within"),
    ] {
        assert!(
            !is_binding_manifest_accepted("b", kind, name),
            "{kind} {name}"
        );
    }
}

#[test]
fn manifest_name_with_the_reserved_prefix_is_rejected() {
    assert!(!is_binding_manifest_accepted(
        "landfall:default:oncall",
        "Role",
        "within"
    ));
}
