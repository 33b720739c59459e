//! Tests of bindings on a hub that lacks the `bind` and `escalate` policies.

use super::*;

fn withhold_binding(mut binding: ParsedBinding) -> ParsedBinding {
    binding.withhold_unless_accepted();
    binding
}

/// Returns `binding` as it is parsed again after its status was stored.
fn store_status(binding: &ParsedBinding) -> ParsedBinding {
    let mut object = (*binding.binding).clone();
    object.status = Some(build_binding_status(binding, &[], timestamp_at(0)));
    ParsedBinding::new(Arc::new(object), binding.role.clone())
}

#[test]
fn new_binding_grants_nothing() {
    let mut member = FakeMember::new();
    member.reconcile_binding(Some(&withhold_binding(build_parsed_binding(json!({})))));
    assert_eq!(member.writes, []);
}

#[test]
fn accepted_binding_is_not_withheld() {
    let accepted = store_status(&build_parsed_binding(json!({})));
    assert!(!withhold_binding(accepted).is_withheld);
}

#[test]
fn status_of_a_withheld_binding_does_not_accept_it() {
    let stored = store_status(&withhold_binding(build_parsed_binding(json!({}))));
    assert!(withhold_binding(stored).is_withheld);
}

#[test]
fn subjects_are_removed_but_not_added() {
    let build_with_groups = |names: [&str; 2]| {
        let subjects = names.map(|name| json!({"kind": "Group", "name": name}));
        build_parsed_binding(json!({"spec": {"subjects": subjects}}))
    };
    let mut member = FakeMember::with_applied(&build_with_groups(["kept", "removed"]));
    member.reconcile_binding(Some(&withhold_binding(build_with_groups([
        "kept", "added",
    ]))));
    assert_eq!(member.list_grants(), ["kept@shop"]);
}

#[test]
fn verbs_are_removed_but_not_added() {
    let accepted = store_status(&build_parsed_binding(json!({})));
    let build_with_verbs = |verbs: &[&str]| {
        let role = build_role("reader", json!({"rules": [build_rule(verbs, "pods")]}));
        ParsedBinding::new(
            accepted.binding.clone(),
            ResolvedRole::Fleet(Arc::new(role)),
        )
    };
    let mut member = FakeMember::with_applied(&build_with_verbs(&["get", "list"]));
    member.reconcile_binding(Some(&withhold_binding(build_with_verbs(&[
        "get", "delete",
    ]))));
    let key = RbacObjectKey::new(RbacObjectType::Role, "reader", Some("shop"));
    assert_eq!(
        json!(member.cache.objects[&key].content.rules),
        json!([build_rule(&["get"], "pods")])
    );
}

#[test]
fn expiry_is_not_extended() {
    let expiring = build_parsed_binding(json!({"spec": {"expiresAt": timestamp_at(60)}}));
    let permanent = withhold_binding(build_parsed_binding(json!({})));
    let mut member = FakeMember::with_applied(&expiring);
    member.reconcile_binding(Some(&permanent));
    assert_eq!(member.list_grants(), ["oncall@shop"]);
    member.now = timestamp_at(60);
    member.reconcile_binding(Some(&permanent));
    assert!(member.list_grants().is_empty());
}

#[test]
fn placement_permissions_do_not_exceed_the_upper_bound() {
    let build_policy = |placement: Value| {
        let role = build_role("reader", json!({"placement": placement}));
        let binding = build_binding(json!({"spec": {"tenants": ["shop"]}}));
        PlacementPolicy::new([&role], [&binding], timestamp_at(0))
    };
    let earlier = build_policy(json!({"maxPods": 5, "extraKinds": ["Kept", "Removed"]}));
    let current = build_policy(
        json!({"maxPods": 9, "extraKinds": ["Kept", "Added"], "allowPrivileged": true}),
    );
    let expected = build_policy(json!({"maxPods": 5, "extraKinds": ["Kept"]}));
    let labels = ObjectLabels::new();
    assert_eq!(
        current
            .with_upper_bound(&earlier)
            .get_permissions("shop", &labels),
        expected.get_permissions("shop", &labels)
    );
}

#[test]
fn placement_edit_stays_withheld_across_restarts() {
    let parse = |binding: &Arc<FleetRoleBinding>, max_pods: u32| {
        let role = build_role("reader", json!({"placement": {"maxPods": max_pods}}));
        ParsedBinding::new(binding.clone(), ResolvedRole::Fleet(Arc::new(role)))
    };
    let created = Arc::new(build_binding(json!({"spec": {"tenants": ["shop"]}})));
    let mut stored = store_status(&parse(&created, 5)).binding;
    for _ in 0..2 {
        let edited = withhold_binding(parse(&stored, 50));
        let policy = PlacementPolicy::from_accepted([&edited], timestamp_at(0));
        let permissions = policy.get_permissions("shop", &ObjectLabels::new());
        assert_eq!(permissions.max_pods, Some(5));
        stored = store_status(&edited).binding;
    }
    let status = build_binding_status(&parse(&stored, 50), &[], timestamp_at(0));
    assert_eq!(status.accepted_placement.unwrap().max_pods, Some(50));
}
