//! Tests of the writes that [`compute_binding_diff`] produces.

use super::*;

fn build_deleted_binding() -> ParsedBinding {
    build_parsed_binding(
        json!({"metadata": {"generation": 2, "deletionTimestamp": timestamp_at(0)}}),
    )
}

fn build_binding_with_role(role: ResolvedRole) -> ParsedBinding {
    ParsedBinding::new(Arc::new(build_binding(json!({}))), role)
}

fn build_expiring_binding(seconds: i64) -> ParsedBinding {
    build_parsed_binding(json!({"spec": {"expiresAt": timestamp_at(seconds)}}))
}

/// Builds the default binding with a new UID, and with `first_seen` as its first-seen annotation.
fn build_restored_binding(first_seen: &str) -> ParsedBinding {
    let annotations = json!({"landfall.dev/first-seen": first_seen});
    build_parsed_binding(json!({"metadata": {"uid": "new", "annotations": annotations}}))
}

/// Builds a member in which the default binding is applied.
fn build_granted_member() -> FakeMember {
    FakeMember::with_applied(&build_parsed_binding(json!({})))
}

#[test]
fn role_is_written_before_its_binding() {
    let mut member = FakeMember::new();
    assert_eq!(
        member.reconcile_binding(Some(&build_parsed_binding(json!({})))),
        BindingState::Applied
    );
    let kinds: Vec<_> = member
        .writes
        .iter()
        .map(|(key, _)| key.kind_and_plural().0)
        .collect();
    assert_eq!(kinds, ["Role", "RoleBinding"]);
}

#[test]
fn nothing_is_granted_before_the_finalizer_is_added() {
    let mut member = FakeMember::new();
    let binding = build_parsed_binding(json!({"metadata": {"finalizers": null}}));
    assert_eq!(
        member.reconcile_binding(Some(&binding)),
        BindingState::Granting
    );
    assert_eq!(member.writes, []);
}

#[test]
fn nothing_is_granted_after_expiry() {
    let mut member = FakeMember::new();
    assert_eq!(
        member.reconcile_binding(Some(&build_expiring_binding(0))),
        BindingState::Absent
    );
    assert_eq!(member.writes, []);
}

#[test]
fn namespaced_role_omits_url_rules_and_empty_lists() {
    let rules = json!([
        {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
        {
            "apiGroups": [""], "resources": ["pods"], "verbs": ["get"],
            "resourceNames": [], "nonResourceURLs": [],
        },
    ]);
    let role = ResolvedRole::Fleet(Arc::new(build_role("reader", json!({"rules": rules}))));
    let member = FakeMember::with_applied(&build_binding_with_role(role));
    let cached =
        &member.cache.objects[&RbacObjectKey::new(RbacObjectType::Role, "reader", Some("shop"))];
    assert_eq!(
        json!(cached.content.rules),
        json!([build_rule(&["get"], "pods")])
    );
}

#[test]
fn orphan_is_retained_until_its_expiry() {
    let mut member = FakeMember::with_applied(&build_expiring_binding(60));
    let expected = BindingState::Orphaned {
        role: "FleetRole/reader".into(),
        subjects: vec!["Group/oncall".into()],
    };
    assert_eq!(member.reconcile_binding(None), expected);
    member.now = timestamp_at(60);
    assert_eq!(member.reconcile_binding(None), BindingState::Absent);
    assert_eq!(member.list_grants(), [""; 0]);
}

#[test]
fn pending_revocation_removes_an_orphan() {
    let mut member = FakeMember::with_applied(&build_expiring_binding(60));
    member.has_pending_revocation = true;
    assert_eq!(member.reconcile_binding(None), BindingState::Absent);
    assert_eq!(member.list_grants(), [""; 0]);
    assert_eq!(member.cache.list_unbound_roles().count(), 1);
}

#[test]
fn role_that_is_not_found_revokes_nothing() {
    let mut member = build_granted_member();
    let binding = build_binding_with_role(ResolvedRole::NotFound);
    assert_eq!(
        member.reconcile_binding(Some(&binding)),
        BindingState::RoleNotFound
    );
    assert_eq!(member.writes, []);
}

#[test]
fn deleted_role_revokes_the_grant() {
    let mut member = build_granted_member();
    let binding = build_binding_with_role(ResolvedRole::Deleted);
    assert_eq!(
        member.reconcile_binding(Some(&binding)),
        BindingState::Absent
    );
    assert_eq!(member.list_grants(), [""; 0]);
}

#[test]
fn deleted_role_that_reappears_with_the_same_uid_is_not_granted() {
    let mut member = build_granted_member();
    member.reconcile_binding(Some(&build_binding_with_role(ResolvedRole::Deleted)));
    let restored = build_binding_with_role(build_reader_role());
    assert_eq!(
        member.reconcile_binding(Some(&restored)),
        BindingState::HubBehind
    );
}

#[test]
fn grant_only_shrinks_while_role_is_not_found() {
    let mut member = build_granted_member();
    let subjects = json!([{"kind": "User", "name": "new"}]);
    let widened =
        build_binding(json!({"spec": {"subjects": subjects, "namespaces": ["shop", "bank"]}}));
    let binding = ParsedBinding::new(Arc::new(widened), ResolvedRole::NotFound);
    assert_eq!(
        member.reconcile_binding(Some(&binding)),
        BindingState::RoleNotFound
    );
    assert_eq!(member.list_grants(), [""; 0]);
}

#[test]
fn invalid_selector_causes_no_writes() {
    let mut member = build_granted_member();
    let requirement = json!({"key": "env", "operator": "NotIn", "values": []});
    let binding =
        build_parsed_binding(json!({"spec": {"clusters": {"matchExpressions": [requirement]}}}));
    let state = member.reconcile_binding(Some(&binding));
    assert!(
        matches!(state, BindingState::InvalidSpec(cause) if cause.starts_with("clusters: \"env\""))
    );
    assert_eq!(member.writes, []);
}

#[test]
fn restored_snapshot_does_not_recreate_deleted_grant_until_resumed() {
    let mut member = build_granted_member();
    member.reconcile_binding(Some(&build_deleted_binding()));
    assert_eq!(
        member.reconcile_binding(Some(&build_parsed_binding(json!({})))),
        BindingState::HubBehind
    );
    assert_eq!(member.list_grants(), [""; 0]);
    let annotations = json!({"landfall.dev/resumed": "oncall-uid/1"});
    let resumed = build_parsed_binding(json!({"metadata": {"annotations": annotations}}));
    assert_eq!(
        member.reconcile_binding(Some(&resumed)),
        BindingState::Applied
    );
}

#[test]
fn restored_binding_adopts_an_identical_grant() {
    let restored = build_restored_binding("oncall/oncall-uid");
    assert_eq!(
        build_granted_member().reconcile_binding(Some(&restored)),
        BindingState::Applied
    );
}

#[test]
fn restored_binding_does_not_create_a_grant() {
    let restored = build_restored_binding("oncall/oncall-uid");
    assert_eq!(
        FakeMember::new().reconcile_binding(Some(&restored)),
        BindingState::HubBehind
    );
}

#[test]
fn restored_binding_does_not_change_a_different_grant() {
    let mut member = FakeMember::with_applied(&build_parsed_binding(
        json!({"spec": {"namespaces": ["bank"]}}),
    ));
    let restored = build_restored_binding("oncall/oncall-uid");
    assert_eq!(
        member.reconcile_binding(Some(&restored)),
        BindingState::HubBehind
    );
    assert_eq!(member.list_grants(), ["oncall@bank"]);
}

#[test]
fn copy_of_a_binding_under_another_name_is_applied() {
    let copy = build_restored_binding("original/original-uid");
    assert_eq!(
        FakeMember::new().reconcile_binding(Some(&copy)),
        BindingState::Applied
    );
}

#[test]
fn older_role_generation_does_not_overwrite_newer() {
    let mut narrowed = build_role("reader", json!({"rules": [build_rule(&["list"], "pods")]}));
    narrowed.metadata.generation = Some(2);
    let mut member = FakeMember::with_applied(&build_binding_with_role(ResolvedRole::Fleet(
        Arc::new(narrowed),
    )));
    assert_eq!(
        member.reconcile_binding(Some(&build_parsed_binding(json!({})))),
        BindingState::HubBehind
    );
    assert_eq!(member.writes, []);
}

#[test]
fn terminating_binding_has_its_subjects_removed() {
    let mut member = build_granted_member();
    for cached in member.cache.objects.values_mut() {
        cached.is_terminating = true;
    }
    member.reconcile_binding(Some(&build_deleted_binding()));
    let (_, operation) = &member.writes[0];
    assert!(
        matches!(operation, RbacOperation::Update { content, .. } if content.subjects.is_empty())
    );
}

#[test]
fn parse_object_ignores_objects_not_owned_by_the_fleet() {
    let fleet_id = FleetId("default".into());
    let is_owned = |name: &str, label_value: &str| {
        let labels = json!({well_known::ACCESS_FLEET: label_value});
        let object = json!({"metadata": {"name": name, "labels": labels}});
        fleet_id
            .parse_object(RbacObjectType::Binding, from_value(object).unwrap())
            .is_some()
    };
    assert!(is_owned("landfall:default:a", "default"));
    assert!(!is_owned("landfall:default:a", "other"));
    assert!(!is_owned("landfall:default2:a", "default"));
    assert!(!is_owned("copy", "default"));
}

#[test]
fn restored_grant_of_deleted_binding_is_revoked_again() {
    let mut member = FakeMember::with_applied(&build_parsed_binding(json!({})));
    member
        .hub_tombstones
        .record_revocation("oncall-uid".into(), 1);
    assert_eq!(member.reconcile_binding(None), BindingState::Absent);
    assert_eq!(member.list_grants(), [""; 0]);
}

#[test]
fn restored_grant_of_deleted_role_is_revoked_again() {
    let mut member = FakeMember::with_applied(&build_parsed_binding(json!({})));
    member
        .hub_tombstones
        .record_revocation("reader-uid".into(), 1);
    let binding = ParsedBinding::new(Arc::new(build_binding(json!({}))), ResolvedRole::NotFound);
    member.reconcile_binding(Some(&binding));
    assert_eq!(member.list_grants(), [""; 0]);
}

#[test]
fn restored_grant_is_replaced_by_recreated_binding() {
    let mut member = FakeMember::with_applied(&build_parsed_binding(json!({})));
    member
        .hub_tombstones
        .record_revocation("oncall-uid".into(), 1);
    let recreated =
        build_parsed_binding(json!({"metadata": {"uid": "new"}, "spec": {"namespaces": ["bank"]}}));
    assert_eq!(
        member.reconcile_binding(Some(&recreated)),
        BindingState::Applied
    );
    assert_eq!(member.list_grants(), ["oncall@bank"]);
}

#[test]
fn hub_tombstone_does_not_revoke_binding_that_the_hub_still_has() {
    let binding = build_parsed_binding(json!({}));
    let mut member = FakeMember::with_applied(&binding);
    member
        .hub_tombstones
        .record_revocation("oncall-uid".into(), 1);
    assert_eq!(
        member.reconcile_binding(Some(&binding)),
        BindingState::Applied
    );
    assert_eq!(member.writes, []);
}
