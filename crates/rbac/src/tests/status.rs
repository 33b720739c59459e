//! Tests of [`build_binding_status`].

use landfall_api::access::{FleetRoleBindingStatus, GrantState};

use super::*;

const APPLIED: BindingReconcileResult = BindingReconcileResult {
    state: BindingState::Applied,
    is_live: true,
    write_failure: None,
};

fn build_status(
    binding: &ParsedBinding,
    state: ObservationState,
    result: Option<&BindingReconcileResult>,
    now: i64,
) -> FleetRoleBindingStatus {
    build_binding_status(
        binding,
        &[MemberObservation {
            name: "paris",
            labels: &ObjectLabels::new(),
            state,
            result,
        }],
        timestamp_at(now),
    )
}

/// Builds a binding that expires at second 60, with `status` and with `spec` merged in.
fn build_binding_with_status(status: &FleetRoleBindingStatus, mut spec: Value) -> ParsedBinding {
    spec["expiresAt"] = json!(timestamp_at(60));
    build_parsed_binding(json!({"status": status, "spec": spec}))
}

fn build_applied_status() -> FleetRoleBindingStatus {
    build_status(
        &build_parsed_binding(json!({})),
        ObservationState::Current,
        Some(&APPLIED),
        0,
    )
}

fn list_entry_states(status: &FleetRoleBindingStatus) -> Vec<(GrantState, bool)> {
    status
        .clusters
        .iter()
        .map(|entry| (entry.state, entry.live))
        .collect()
}

#[test]
fn restart_does_not_change_status() {
    let binding = build_binding_with_status(&build_applied_status(), json!({}));
    assert_eq!(build_applied_status().conditions[0].status, "True");
    assert_eq!(
        build_status(&binding, ObservationState::Pending, None, 30),
        build_applied_status()
    );
    assert_eq!(
        build_status(&binding, ObservationState::Current, Some(&APPLIED), 30),
        build_applied_status()
    );
}

#[test]
fn unreachable_member_is_pending_and_live() {
    let status = build_status(
        &build_binding_with_status(&build_applied_status(), json!({})),
        ObservationState::Unreachable,
        None,
        30,
    );
    assert_eq!(
        (list_entry_states(&status), &*status.conditions[0].reason),
        (vec![(GrantState::Pending, true)], "Unreachable")
    );
}

#[test]
fn edit_missed_by_unreachable_member_is_reported_as_revoking() {
    let edited_spec = json!({"namespaces": ["bank"]});
    let first = build_status(
        &build_binding_with_status(&build_applied_status(), edited_spec.clone()),
        ObservationState::Unreachable,
        None,
        30,
    );
    assert_eq!(list_entry_states(&first), [(GrantState::Revoking, true)]);
    assert_eq!(
        build_status(
            &build_binding_with_status(&first, edited_spec),
            ObservationState::Unreachable,
            None,
            40
        ),
        first
    );
}

#[test]
fn confirmed_expiry_stays_confirmed_when_member_becomes_unreachable() {
    let waiting = build_status(
        &build_binding_with_status(&build_applied_status(), json!({})),
        ObservationState::Unreachable,
        None,
        60,
    );
    assert_eq!(
        waiting.conditions[0].message,
        "expired; still live in paris"
    );
    let confirmed = build_status(
        &build_binding_with_status(&waiting, json!({})),
        ObservationState::Current,
        None,
        70,
    );
    assert_eq!(
        confirmed.conditions[0].message,
        "expired; no member holds the grant"
    );
    assert_eq!(
        build_status(
            &build_binding_with_status(&confirmed, json!({})),
            ObservationState::Unreachable,
            None,
            80
        ),
        confirmed
    );
}

#[test]
fn unreported_grant_is_assumed_live_unless_rbac_is_forbidden() {
    let expired = build_parsed_binding(json!({"spec": {"expiresAt": timestamp_at(60)}}));
    assert_eq!(
        list_entry_states(&build_status(
            &expired,
            ObservationState::Unreachable,
            None,
            60
        )),
        [(GrantState::Revoking, true)]
    );
    assert_eq!(
        list_entry_states(&build_status(
            &expired,
            ObservationState::Forbidden,
            None,
            60
        )),
        []
    );
    assert_eq!(
        list_entry_states(&build_status(
            &expired,
            ObservationState::Forbidden,
            None,
            30
        )),
        [(GrantState::Failed, false)]
    );
}

#[test]
fn affects_status_is_true_exactly_when_member_can_change_status() {
    let states = [
        ObservationState::Current,
        ObservationState::Pending,
        ObservationState::Unreachable,
        ObservationState::NeverConnected,
        ObservationState::Forbidden,
    ];
    let prod = json!({"matchLabels": {"env": "prod"}});
    let specs = [
        json!({"clusters": prod}),
        json!({"clusters": prod, "subjects": [], "tenants": ["shop"]}),
    ];
    let stored_statuses = [Default::default(), build_applied_status()];
    let label_sets = [ObjectLabels::new(), [("env".into(), "prod".into())].into()];
    for binding in specs.iter().flat_map(|spec| {
        stored_statuses
            .iter()
            .map(|status| build_binding_with_status(status, spec.clone()))
    }) {
        for (labels, result) in label_sets
            .iter()
            .flat_map(|labels| [(labels, None), (labels, Some(&APPLIED))])
        {
            let member = |state| MemberObservation {
                name: "paris",
                labels,
                state,
                result,
            };
            let changes_status = |state, now| {
                build_binding_status(&binding, &[member(state)], timestamp_at(now))
                    != build_binding_status(&binding, &[], timestamp_at(now))
            };
            let can_change = states
                .iter()
                .any(|&state| changes_status(state, 30) || changes_status(state, 90));
            assert_eq!(
                member(ObservationState::Current).affects_status(&binding),
                can_change,
                "{labels:?} {result:?} {binding:?}"
            );
        }
    }
}

#[test]
fn stored_role_deletion_is_reported_after_the_role_is_removed() {
    let build_next_status = |stored: FleetRoleBindingStatus, role| {
        let binding = ParsedBinding::new(Arc::new(build_binding(json!({"status": stored}))), role);
        build_status(&binding, ObservationState::Current, None, 0)
    };
    let deleted = build_next_status(build_applied_status(), ResolvedRole::Deleted);
    let after_deletion = build_next_status(deleted, ResolvedRole::NotFound);
    assert_eq!(after_deletion.conditions[0].reason, "RoleDeleted");
    let without_deletion = build_next_status(build_applied_status(), ResolvedRole::NotFound);
    assert_eq!(without_deletion.conditions[0].reason, "RoleNotFound");
}

#[test]
fn hub_behind_entry_is_retained_while_a_deselected_member_is_unreachable() {
    let spec = json!({"clusters": {"matchLabels": {"env": "prod"}}});
    let result = BindingReconcileResult {
        state: BindingState::HubBehind,
        ..APPLIED
    };
    let binding = build_binding_with_status(&build_applied_status(), spec.clone());
    let stored = build_status(&binding, ObservationState::Current, Some(&result), 0);
    assert_eq!(stored.conditions[0].reason, "HubBehind");
    let binding = build_binding_with_status(&stored, spec);
    assert_eq!(
        build_status(&binding, ObservationState::Unreachable, None, 30),
        stored
    );
    assert!(!binding.status_lists_member("paris"));
}

#[test]
fn member_is_listed_as_deselected_from_its_revocation_until_it_is_selected_again() {
    let parse_deselecting = |status: &FleetRoleBindingStatus| {
        build_binding_with_status(
            status,
            json!({"clusters": {"matchLabels": {"env": "prod"}}}),
        )
    };
    let mut status = build_applied_status();
    for (state, is_expected) in [
        (ObservationState::Unreachable, false),
        (ObservationState::Current, true),
        (ObservationState::Pending, true),
    ] {
        status = build_status(&parse_deselecting(&status), state, None, 0);
        let is_listed = parse_deselecting(&status).was_revoked_in("paris");
        assert_eq!(is_listed, is_expected, "{state:?}");
    }
    let selecting = build_binding_with_status(&status, json!({}));
    let status = build_status(&selecting, ObservationState::Current, Some(&APPLIED), 0);
    assert!(status.deselected_clusters.is_empty());
}
