//! Granting, narrowing, repairing and revoking access while all members are reachable.

use landfall_lab::*;

use super::{
    build_binding, build_fleet_role, format_time_from_now, hub_policy::POLICY, is_allowed,
    wait_for_binding_ready, wait_until_allowed, wait_until_denied,
};
use crate::support::shared_fleet::{Fixture, SharedFleet};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

static FLEET: SharedFleet = SharedFleet::new(|| Box::pin(start_fixture()));

async fn start_fixture() -> Fixture {
    let fleet = Fleet::builder(&["eu", "us"]).start().await;
    for member in &fleet.members {
        fleet
            .register_member(member.name(), &[("region", member.name())])
            .await;
        member.ensure_namespace("shop").await;
        member.ensure_namespace("bank").await;
    }
    let landfall = fleet.start_landfall(&[]).await;
    for member in ["eu", "us"] {
        fleet.wait_for_member_condition(member, "Ready=True").await;
    }
    fleet.hub.apply(POLICY).await;
    fleet
        .hub
        .apply(build_fleet_role("reader", &["get", "list"]))
        .await;
    Fixture::new(fleet, landfall)
}

/// Applies one binding for each kind of scope, role and state, with names that start with `prefix`.
async fn apply_varied_bindings(fleet: &Fleet, prefix: &str) {
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": "shop"}});
    let variants = [
        (json!({}), "True"),
        (json!({"namespaces": null, "clusterWide": true}), "True"),
        (
            json!({"namespaces": null, "namespaceSelector": selector}),
            "True",
        ),
        (
            json!({"roleRef": {"kind": "ClusterRole", "name": "view"}}),
            "True",
        ),
        (
            json!({"namespaces": ["shop", "absent"]}),
            "False/NamespaceMissing",
        ),
        (
            json!({"expiresAt": format_time_from_now(-1)}),
            "False/Expired",
        ),
    ];
    for (index, (changes, expected)) in variants.into_iter().enumerate() {
        let name = format!("{prefix}-{index}");
        fleet.hub.apply(build_binding(&name, changes)).await;
        wait_for_binding_ready(fleet, &name, expected).await;
    }
}

#[test]
fn restart_and_takeover_write_nothing() {
    FLEET.run_exclusive(
        async |Fixture {
                   fleet, landfall, ..
               }| {
            apply_varied_bindings(fleet, "restart").await;
            fleet.wait_for_barrier(&["eu", "us"]).await;
            let start_time = fleet.now();
            landfall.restart().await;
            fleet.wait_for_barrier(&["eu", "us"]).await;
            let standby = fleet.start_landfall(&[]).await;
            let report = landfall.get("/api/v1/access").await.expect_success();
            wait_until_eq("the standby reports the same", report, async || {
                standby.get("/api/v1/access").await.expect_success()
            })
            .await;
            landfall.stop().await;
            fleet.wait_for_barrier(&["eu", "us"]).await;
            assert_eq!(fleet.list_writes_since(start_time), []);
            *landfall = standby;
        },
    );
}

#[test]
fn deleting_all_bindings_removes_all_native_objects() {
    FLEET.run_exclusive(async |Fixture { fleet, .. }| {
        apply_varied_bindings(fleet, "deleted").await;
        fleet
            .hub
            .kubectl(&["delete", "fleetrolebindings", "--all"])
            .await
            .expect_success();
        for member in &fleet.members {
            for kind in ["rolebindings", "clusterrolebindings", "roles"] {
                let count_owned_objects = async || {
                    member
                        .list_by_label(kind, "", "landfall.dev/access-fleet")
                        .await
                        .len()
                };
                wait_until_eq(&format!("no {kind} are left"), 0, count_owned_objects).await;
            }
        }
    });
}

#[test]
fn binding_grants_only_its_scope_in_three_writes() {
    FLEET.run_exclusive(async |Fixture { fleet, .. }| {
        fleet.hub.apply(build_binding("first", json!({}))).await;
        wait_for_binding_ready(fleet, "first", "True").await;
        fleet.wait_for_quiescence().await;
        let start_time = fleet.now();
        fleet
            .hub
            .apply(build_binding(
                "ann",
                json!({"clusters": {"matchLabels": {"region": "eu"}}}),
            ))
            .await;
        wait_for_binding_ready(fleet, "ann", "True/Applied").await;
        wait_until_allowed(&fleet["eu"], "ann", "list", "shop").await;
        for (member, verb, namespace) in [
            ("us", "get", "shop"),
            ("eu", "get", "bank"),
            ("eu", "delete", "shop"),
        ] {
            assert!(
                !is_allowed(&fleet[member], "ann", verb, namespace).await,
                "{member} {verb} {namespace}"
            );
        }
        fleet.wait_for_quiescence().await;
        let writes = fleet.list_writes_since(start_time);
        let mut resources: Vec<_> = writes.iter().map(|write| write.resource.as_str()).collect();
        resources.sort_unstable();
        assert_eq!(
            resources,
            [
                "fleetrolebindings",
                "fleetrolebindings/status",
                "rolebindings"
            ],
            "{writes:?}"
        );
    });
}

#[test]
fn rbac_drift_is_repaired() {
    FLEET.run_exclusive(async |Fixture { fleet, .. }| {
        let eu = &fleet["eu"];
        let key = "shop/landfall:default:amy";
        fleet.hub.apply(build_binding("amy", json!({}))).await;
        wait_for_binding_ready(fleet, "amy", "True").await;
        let subjects = json!([{"kind": "User", "name": "amy"}, {"kind": "User", "name": "eve"}]);
        for labels in [
            json!({"team": "a"}),
            json!({"landfall.dev/access-fleet": null}),
        ] {
            eu.patch(
                "rolebinding",
                key,
                json!({"subjects": subjects, "metadata": {"labels": labels}}),
            )
            .await;
            let repaired = eu
                .wait_for_match("rolebinding", key, |actual| {
                    as_array(&actual["subjects"]).len() == 1
                })
                .await;
            assert_eq!(
                repaired["metadata"]["labels"]["team"], "a",
                "foreign labels are preserved"
            );
            wait_until_denied(eu, "eve", "get", "shop").await;
        }
        eu.patch(
            "role",
            "shop/landfall:default:reader",
            json!({"rules": build_fleet_role("", &["*"])["spec"]["rules"]}),
        )
        .await;
        eu.wait_for_match("role", "shop/landfall:default:reader", |actual| {
            actual["rules"][0]["verbs"] == json!(["get", "list"])
        })
        .await;
        wait_until_denied(eu, "amy", "delete", "shop").await;
        for (kind, key) in [
            ("rolebinding", key),
            ("role", "shop/landfall:default:reader"),
        ] {
            eu.delete(kind, key).await;
            eu.wait_for_object(kind, key).await;
        }
        wait_until_allowed(eu, "amy", "get", "shop").await;
    });
}

#[test]
fn narrowing_binding_revokes_access() {
    FLEET.run_exclusive(async |Fixture { fleet, .. }| {
        let hub = &fleet.hub;
        let eu = &fleet["eu"];
        let us = &fleet["us"];
        let users = |names: &[&str]| {
            names
                .iter()
                .map(|name| json!({"kind": "User", "name": name}))
                .collect::<Value>()
        };
        hub.apply(build_fleet_role("team", &["get", "delete"]))
            .await;
        let team = |subjects, namespaces: Value| {
            let clusters = json!({"matchExpressions": [{"key": "region", "operator": "Exists"}]});
            let role = json!({"kind": "FleetRole", "name": "team"});
            let is_cluster_wide = namespaces.is_null();
            build_binding(
                "team",
                json!({
                    "roleRef": role,
                    "subjects": subjects,
                    "namespaces": namespaces,
                    "clusterWide": is_cluster_wide,
                    "clusters": clusters,
                }),
            )
        };
        hub.apply(team(users(&["bob", "cy"]), Value::Null)).await;
        wait_until_allowed(us, "cy", "delete", "").await;
        hub.apply(team(users(&["bob", "cy"]), json!(["shop", "bank"])))
            .await;
        wait_until_denied(us, "cy", "delete", "").await;
        wait_until_allowed(us, "cy", "delete", "bank").await;
        hub.apply(team(users(&["bob"]), json!(["shop"]))).await;
        wait_until_denied(us, "cy", "get", "shop").await;
        wait_until_denied(us, "bob", "get", "bank").await;
        hub.apply(build_fleet_role("team", &["get"])).await;
        wait_until_denied(us, "bob", "delete", "shop").await;
        fleet.register_member("us", &[]).await;
        wait_until_denied(us, "bob", "get", "shop").await;
        us.wait_for_deletion("role", "shop/landfall:default:team")
            .await;
        assert!(is_allowed(eu, "bob", "get", "shop").await);
        fleet.register_member("us", &[("region", "us")]).await;
    });
}

#[test]
fn changing_role_ref_replaces_grant() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let eu = &fleet["eu"];
        for (name, verbs) in [
            ("pods:edit", &["get", "delete"][..]),
            ("pods:view", &["get"]),
        ] {
            let rules = &build_fleet_role("", verbs)["spec"]["rules"];
            eu.apply(json!({
                "apiVersion": RBAC,
                "kind": "ClusterRole",
                "metadata": {"name": name},
                "rules": rules,
            }))
            .await;
        }
        let bind_cluster_role = |role| {
            build_binding(
                "dee",
                json!({"roleRef": {"kind": "ClusterRole", "name": role}}),
            )
        };
        fleet.hub.apply(bind_cluster_role("pods:edit")).await;
        wait_until_allowed(eu, "dee", "delete", "shop").await;
        fleet.hub.apply(bind_cluster_role("pods:view")).await;
        wait_for_binding_ready(fleet, "dee", "True").await;
        wait_until_denied(eu, "dee", "delete", "shop").await;
        wait_until_allowed(eu, "dee", "get", "shop").await;
    });
}

#[test]
fn namespaces_are_watched_and_never_created() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let eu = &fleet["eu"];
        let in_eu = json!({"matchLabels": {"region": "eu"}});
        fleet
            .hub
            .apply(build_binding(
                "fay",
                json!({"namespaces": ["shop", "later"], "clusters": in_eu}),
            ))
            .await;
        assert!(
            wait_for_binding_ready(fleet, "fay", "False/NamespaceMissing")
                .await
                .ends_with("later")
        );
        wait_until_allowed(eu, "fay", "get", "shop").await;
        assert!(!eu.exists("namespace", "later").await);
        eu.ensure_namespace("later").await;
        wait_until_allowed(eu, "fay", "get", "later").await;

        let selector = json!({"matchLabels": {"open": "yes"}});
        fleet
            .hub
            .apply(build_binding(
                "gus",
                json!({"namespaces": null, "namespaceSelector": selector}),
            ))
            .await;
        eu.patch(
            "namespace",
            "later",
            json!({"metadata": {"labels": {"open": "yes"}}}),
        )
        .await;
        wait_until_allowed(eu, "gus", "get", "later").await;
        assert!(!is_allowed(eu, "gus", "get", "shop").await);
        eu.patch(
            "namespace",
            "later",
            json!({"metadata": {"labels": {"open": null}}}),
        )
        .await;
        wait_until_denied(eu, "gus", "get", "later").await;
    });
}

#[test]
fn long_and_dotted_names_do_not_collide() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let eu = &fleet["eu"];
        let names = [
            "a".repeat(63),
            "a".repeat(253),
            "a".repeat(252) + "b",
            "a.b".into(),
        ];
        fleet.hub.apply(build_fleet_role(&names[1], &["get"])).await;
        let user = |name: &str| format!("oidc:{name}@example.com");
        for name in &names {
            let subjects = json!([
                {"kind": "User", "name": user(name)},
                {"kind": "ServiceAccount", "name": "ci", "namespace": "bank"},
            ]);
            fleet
            .hub
            .apply(build_binding(
                name,
                json!({"subjects": subjects, "roleRef": {"kind": "FleetRole", "name": names[1]}}),
            ))
            .await;
            wait_until_allowed(eu, &user(name), "get", "shop").await;
        }
        fleet.hub.delete("fleetrolebinding", &names[1]).await;
        wait_until_denied(eu, &user(&names[1]), "get", "shop").await;
        assert!(is_allowed(eu, &user(&names[2]), "get", "shop").await);
        assert!(is_allowed(eu, "system:serviceaccount:bank:ci", "get", "shop").await);
    });
}

#[test]
fn unowned_role_is_neither_modified_nor_bound() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let eu = &fleet["eu"];
        let metadata = json!({"name": "landfall:default:reader", "namespace": "bank"});
        let rules = &build_fleet_role("", &["*"])["spec"]["rules"];
        let unowned = eu
            .apply(
                json!({"apiVersion": RBAC, "kind": "Role", "metadata": metadata, "rules": rules}),
            )
            .await;
        fleet
            .hub
            .apply(build_binding("hal", json!({"namespaces": ["bank"]})))
            .await;
        assert!(
            wait_for_binding_ready(fleet, "hal", "False/Conflict")
                .await
                .contains("Role bank/landfall:default:reader")
        );
        assert!(!is_allowed(eu, "hal", "get", "bank").await);
        assert_eq!(
            eu.get("role", "bank/landfall:default:reader").await,
            unowned
        );
        eu.delete("role", "bank/landfall:default:reader").await;
        wait_for_binding_ready(fleet, "hal", "True").await;
    });
}

#[test]
fn timed_grant_expires() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let start_time = fleet.now();
        fleet
            .hub
            .apply(build_binding(
                "late",
                json!({"expiresAt": format_time_from_now(-1)}),
            ))
            .await;
        let grant = [
            "access",
            "grant",
            "oncall",
            "--role=reader",
            "--user=ida",
            "--clusters=region=eu",
            "--cluster-wide",
        ];
        fleet.cli(&grant).args(["--for=4h"]).await.expect_success();
        wait_for_binding_ready(fleet, "oncall", "True").await;
        wait_until_allowed(&fleet["eu"], "ida", "list", "").await;
        let listed = fleet
            .cli(&["access", "--subject=ida"])
            .await
            .expect_success();
        let row: Vec<_> = listed
            .lines()
            .skip(1)
            .flat_map(str::split_whitespace)
            .collect();
        let expiry = &fleet.hub.get("fleetrolebinding", "oncall").await["spec"]["expiresAt"];
        assert_eq!(
            row,
            [
                "oncall",
                "Active",
                "FleetRole/reader",
                "User/ida",
                "cluster-wide",
                as_str(expiry),
                "eu"
            ]
        );
        assert!(
            (format_time_from_now(4 * 3600 - 300)..format_time_from_now(4 * 3600 + 2))
                .contains(&as_str(expiry).to_owned())
        );
        assert!(
            fleet
                .cli(&grant)
                .args(["--for=4h"])
                .await
                .expect_failure()
                .contains("exists")
        );
        assert!(
            fleet
                .cli(&grant)
                .args(["--for=soon"])
                .await
                .expect_failure()
                .contains("1h30m")
        );

        fleet
            .hub
            .patch(
                "fleetrolebinding",
                "oncall",
                json!({"spec": {"expiresAt": format_time_from_now(2)}}),
            )
            .await;
        assert_eq!(
            wait_for_binding_ready(fleet, "oncall", "False/Expired").await,
            "expired; no member holds the grant"
        );
        wait_until_denied(&fleet["eu"], "ida", "list", "").await;
        wait_for_binding_ready(fleet, "late", "False/Expired").await;
        assert!(
            fleet["eu"]
                .list_writes_since(start_time)
                .iter()
                .all(|write| !write.name.ends_with(":late"))
        );
    });
}

#[test]
fn deleting_bound_role_revokes_access() {
    FLEET.run_exclusive(async |Fixture { fleet, .. }| {
        let eu = &fleet["eu"];
        let key = "shop/landfall:default:joe";
        fleet.hub.apply(build_fleet_role("auditor", &["get"])).await;
        fleet
            .hub
            .apply(build_binding(
                "joe",
                json!({"roleRef": {"kind": "FleetRole", "name": "auditor"}}),
            ))
            .await;
        wait_until_allowed(eu, "joe", "get", "shop").await;
        wait_for_binding_ready(fleet, "joe", "True").await;
        // A foreign finalizer retains the native binding, which must not retain the access.
        eu.patch(
            "rolebinding",
            key,
            json!({"metadata": {"finalizers": ["example.com/keep"]}}),
        )
        .await;
        fleet
            .hub
            .kubectl(&["delete", "fleetrole", "auditor"])
            .await
            .expect_success();
        fleet.wait_for_quiescence().await;
        let message = wait_for_binding_ready(fleet, "joe", "False/RoleDeleted").await;
        assert_eq!(
            message,
            "FleetRole auditor was deleted, which revokes this binding; no member holds the grant"
        );
        wait_until_denied(eu, "joe", "get", "shop").await;
        eu.patch(
            "rolebinding",
            key,
            json!({"metadata": {"finalizers": null}}),
        )
        .await;
        fleet
            .hub
            .apply(build_fleet_role("auditor", &["list"]))
            .await;
        wait_until_allowed(eu, "joe", "list", "shop").await;
    });
}
