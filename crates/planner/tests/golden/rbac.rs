//! The native RBAC objects that a FleetRoleBinding creates in a member.

use std::sync::Arc;

use jiff::Timestamp;
use landfall_rbac::{
    BindingDiffInput, FleetId, ParsedBinding, RbacCache, RbacOperation, ResolvedRole,
    RevocationTombstones, build_binding_status, compute_binding_diff,
};
use serde_json::{Value, from_value, json};

use crate::support::assert_matches_fixture;

/// The reconcile count after which a grant must have no writes left.
const MAX_RECONCILE_COUNT: usize = 5;

fn build_metadata(name: &str) -> Value {
    json!({
        "name": name,
        "uid": format!("{name}-uid"),
        "generation": 2,
        "finalizers": ["landfall.dev/cleanup"],
    })
}

fn build_fleet_role() -> ResolvedRole {
    let rules = json!([
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]},
        {"nonResourceURLs": ["/healthz"], "verbs": ["get"]},
    ]);
    ResolvedRole::Fleet(Arc::new(
        from_value(json!({"metadata": build_metadata("reader"), "spec": {"rules": rules}}))
            .unwrap(),
    ))
}

/// Reconciles a binding of `role`, with `spec_patch` merged into its spec, against an empty member.
/// Returns the created objects in creation order.
fn render_grant(role: ResolvedRole, spec_patch: Value) -> Value {
    let mut spec = json!({
        "roleRef": {"kind": "FleetRole", "name": "reader"},
        "subjects": [
            {"kind": "User", "name": "alice"},
            {"kind": "Group", "name": "oncall"},
            {"kind": "ServiceAccount", "name": "ci", "namespace": "shop"},
        ],
        "clusters": {},
    });
    json_patch::merge(&mut spec, &spec_patch);
    let binding = from_value(json!({"metadata": build_metadata("oncall"), "spec": spec})).unwrap();
    let grant = ParsedBinding::new(Arc::new(binding), role);
    let mut member = RbacCache::new(FleetId("production".into()));
    member
        .namespaces
        .insert("shop".into(), [("team".into(), "shop".into())].into());
    let mut created = Vec::new();
    for _ in 0..MAX_RECONCILE_COUNT {
        let result = compute_binding_diff(&BindingDiffInput {
            name: "oncall",
            binding: Some(&grant),
            has_pending_revocation: false,
            hub_tombstones: &Default::default(),
            was_selected: true,
            member_labels: &Default::default(),
            cache: &member,
            now: Timestamp::UNIX_EPOCH,
        });
        if result.operations.is_empty() {
            return created.into();
        }
        for (key, step) in result.operations {
            let RbacOperation::Create(content) = step else {
                panic!("expected a create, got {step:?}")
            };
            let mut body = member.fleet_id.render_object(&key, &content, None);
            if let Some(namespace) = &key.namespace {
                body["metadata"]["namespace"] = json!(namespace);
            }
            let (_, observed) = member
                .fleet_id
                .parse_object(key.object_type, from_value(body.clone()).unwrap())
                .unwrap();
            member.objects.insert(key, observed);
            created.push(body);
        }
    }
    panic!("the grant has writes left after {MAX_RECONCILE_COUNT} reconciles");
}

#[test]
fn objects_of_an_expiring_namespaced_grant_are_stable() {
    let spec_patch = json!({"namespaces": ["shop"], "expiresAt": "2030-01-01T00:00:00Z"});
    assert_matches_fixture(
        &render_grant(build_fleet_role(), spec_patch),
        "rbac_namespaced.json",
    );
}

#[test]
fn objects_of_a_cluster_wide_grant_are_stable() {
    let spec_patch = json!({"clusterWide": true, "tenants": ["shop"]});
    assert_matches_fixture(
        &render_grant(build_fleet_role(), spec_patch),
        "rbac_cluster_wide.json",
    );
}

#[test]
fn objects_of_a_member_cluster_role_grant_are_stable() {
    let spec_patch = json!({
        "roleRef": {"kind": "ClusterRole", "name": "view"},
        "namespaceSelector": {"matchLabels": {"team": "shop"}},
    });
    assert_matches_fixture(
        &render_grant(ResolvedRole::MemberClusterRole, spec_patch),
        "rbac_member_cluster_role.json",
    );
}

#[test]
fn binding_status_revision_is_stable() {
    let spec = json!({
        "roleRef": {"kind": "FleetRole", "name": "reader"},
        "subjects": [{"kind": "User", "name": "alice"}],
        "clusters": {},
        "namespaces": ["shop"],
    });
    let binding = from_value(json!({"metadata": build_metadata("oncall"), "spec": spec})).unwrap();
    let grant = ParsedBinding::new(Arc::new(binding), build_fleet_role());
    assert_eq!(
        build_binding_status(&grant, &[], Timestamp::UNIX_EPOCH).revision,
        "4113d4001cb0eff13fbf"
    );
}

#[test]
fn revocation_record_is_stable() {
    let mut revocations = RevocationTombstones::default();
    revocations.record_revocation("oncall-uid".into(), 2);
    revocations.record_revocation("audit-uid".into(), 5);
    let expected = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {
            "name": "landfall:production",
            "labels": {"landfall.dev/access-fleet": "production"},
            "annotations": {"landfall.dev/revoked": "oncall-uid:2,audit-uid:5"},
        },
    });
    assert_eq!(
        revocations.render_cluster_role(&FleetId("production".into())),
        expected
    );
}
