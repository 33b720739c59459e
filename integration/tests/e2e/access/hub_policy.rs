//! Requests that the hub's admission policies and CRD schemas reject.

use landfall_lab::*;

use super::{build_binding, build_fleet_role, grant_hub_rules};

/// The admission policies that prevent privilege escalation.
pub const POLICY: &str = include_str!("../../../../config/policy/no-escalation.yaml");

#[tokio::test]
async fn hub_rejects_privilege_escalation() {
    let fleet = Fleet::builder(&[]).with_user("lead", &[]).start().await;
    let hub = &fleet.hub;
    hub.apply(build_landfall_command(&["crds"]).await.expect_success())
        .await;
    hub.apply(POLICY).await;
    let build_rule = |group, resource, name, verb| {
        json!({
            "apiGroups": [group],
            "resources": [resource],
            "resourceNames": [name],
            "verbs": [verb],
        })
    };
    let rules = json!([
        {
            "apiGroups": ["landfall.dev"],
            "resources": ["*"],
            "verbs": ["get", "create", "patch", "update"],
        },
        build_rule("landfall.dev", "fleetroles", "reader", "bind"),
        build_rule("landfall.dev", "fleetroles", "own", "escalate"),
        build_rule("rbac.authorization.k8s.io", "clusterroles", "view", "bind"),
    ]);
    grant_hub_rules(hub, "lead", rules).await;
    let lead = hub.with_token(hub.token("lead"));
    let check_forbidden = async |object: &Value, expected_fragment: &str| {
        let response = lead.try_apply(object).await;
        check_that(
            response.status == 403 && response.text.contains(expected_fragment),
            &response.text,
        )
    };
    let build_role_binding =
        |name, kind, role| build_binding(name, json!({"roleRef": {"kind": kind, "name": role}}));

    // The policies load asynchronously, so each attempt uses a new object.
    let mut attempt_count = 0;
    wait_until("both policies are enforced", async || {
        attempt_count += 1;
        check_forbidden(
            &build_fleet_role(&format!("try-{attempt_count}"), &["*"]),
            "needs the verb escalate",
        )
        .await?;
        let own_role = json!({"roleRef": {"kind": "FleetRole", "name": "own"}});
        check_forbidden(
            &build_binding(&format!("try-{attempt_count}"), own_role),
            "needs the verb bind on fleetroles",
        )
        .await
    })
    .await;
    lead.apply(build_fleet_role("own", &["get"])).await;
    lead.apply(build_role_binding("a", "FleetRole", "reader"))
        .await;
    lead.apply(build_role_binding("b", "ClusterRole", "view"))
        .await;
    check_forbidden(
        &build_role_binding("b", "ClusterRole", "cluster-admin"),
        "bind on clusterroles",
    )
    .await
    .unwrap();
    check_forbidden(
        &build_role_binding("c", "ClusterRole", "reader"),
        "bind on clusterroles",
    )
    .await
    .unwrap();

    hub.apply(build_fleet_role("reader", &["get"])).await;
    check_forbidden(&build_fleet_role("reader", &["*"]), "escalate")
        .await
        .unwrap();
    let mut admins = build_role_binding("admins", "ClusterRole", "admin");
    admins["metadata"]["annotations"] = json!({"landfall.dev/first-seen": "admins/old"});
    hub.apply(admins).await;
    let path = lead.resolve_object_path("fleetrolebinding", "admins").await;
    for (patch, status) in [
        (
            json!({"spec": {"subjects": [{"kind": "User", "name": "lead"}]}}),
            403,
        ),
        (
            json!({"metadata": {"annotations": {"landfall.dev/resumed": "x/1"}}}),
            403,
        ),
        (
            json!({"metadata": {"annotations": {"landfall.dev/first-seen": null}}}),
            403,
        ),
        (
            json!({
                "metadata": {"labels": {"team": "a"}, "finalizers": ["landfall.dev/cleanup"]},
            }),
            200,
        ),
    ] {
        assert_eq!(
            lead.request("PATCH", &path, &patch).await.status,
            status,
            "{patch}"
        );
    }
    // Landfall's own annotation on a new binding does not require the `bind` verb.
    hub.apply(build_role_binding("fresh", "ClusterRole", "admin"))
        .await;
    let first_seen = json!({"metadata": {"annotations": {"landfall.dev/first-seen": "fresh/uid"}}});
    lead.patch("fleetrolebinding", "fresh", first_seen).await;
}

#[tokio::test]
async fn hub_rejects_malformed_bindings() {
    let fleet = Fleet::builder(&[]).start().await;
    let hub = &fleet.hub;
    hub.apply(build_landfall_command(&["crds"]).await.expect_success())
        .await;

    for (changes, expected_fragment) in [
        (json!({"namespaces": null}), "exactly one of"),
        (json!({"clusterWide": true}), "exactly one of"),
        (json!({"clusters": null}), "spec.clusters"),
        (json!({"namespaces": ["Shop"]}), "spec.namespaces"),
        (
            json!({"subjects": [{"kind": "ServiceAccount", "name": "ci"}]}),
            "needs a namespace",
        ),
        (
            json!({"expiresAt": "9999-12-31T23:59:59Z"}),
            "never expires",
        ),
    ] {
        let response = hub.try_apply(&build_binding("bad", changes)).await;
        assert!(
            response.status == 422 && response.text.contains(expected_fragment),
            "{}",
            response.text
        );
    }
    let native_subject =
        json!({"kind": "Group", "name": "g", "apiGroup": "rbac.authorization.k8s.io"});
    hub.apply(build_binding(
        "good",
        json!({"subjects": [native_subject], "expiresAt": "2040-01-01T00:00:00+02:00"}),
    ))
    .await;
}
