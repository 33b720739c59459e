//! The workloads that a FleetRole's `placement` allows tenants to deploy.

use landfall_lab::*;

use super::{build_binding, build_fleet_role, is_allowed, wait_until_allowed};
use crate::support::shared_fleet::{Fixture, SharedFleet};

static FLEET: SharedFleet = SharedFleet::new(|| Box::pin(start_fixture()));

const WIDGETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

/// Binds `tenant` to a FleetRole of the same name, which has `placement` and allows getting pods.
async fn grant_placement(fleet: &Fleet, tenant: &str, placement: Value) {
    let mut role = build_fleet_role(tenant, &["get"]);
    role["spec"]["placement"] = placement;
    fleet.hub.apply(role).await;
    let role = json!({"kind": "FleetRole", "name": tenant});
    fleet
        .hub
        .apply(build_binding(
            tenant,
            json!({
                "roleRef": role,
                "tenants": [tenant],
                "subjects": null,
                "namespaces": null,
            }),
        ))
        .await;
}

async fn deploy_manifests(fleet: &Fleet, key: &str, manifests: &[Value]) {
    fleet
        .hub
        .ensure_namespace(key.split_once('/').unwrap().0)
        .await;
    fleet
        .hub
        .apply(build_selective_deployment(
            key,
            json!({"manifests": manifests}),
        ))
        .await;
}

/// Waits until the SelectiveDeployment `key` is `Forbidden` with a message that contains
/// `expected_fragment`.
pub async fn wait_until_forbidden(fleet: &Fleet, key: &str, expected_fragment: &str) {
    wait_until(
        &format!("{key} is refused for {expected_fragment}"),
        async || {
            let condition = fleet
                .wait_for_condition(key, "Degraded=True/Forbidden")
                .await;
            check_that(
                as_str(&condition["message"]).contains(expected_fragment),
                condition,
            )
        },
    )
    .await;
}

async fn start_fixture() -> Fixture {
    let fleet = Fleet::builder(&["eu"]).start().await;
    fleet["eu"].add_nodes(&["Paris"]).await;
    fleet["eu"].apply(WIDGETS).await;
    fleet
        .register_member("eu", &[("landfall.dev/restricted", "true")])
        .await;
    let landfall = fleet.start_landfall(&[]).await;
    Fixture::new(fleet, landfall)
}

#[test]
fn restricted_member_accepts_bound_tenants_up_to_max_pods() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let eu = &fleet["eu"];
        // The binding also permits a namespace of that name that already exists in the member.
        eu.ensure_namespace("shop").await;
        deploy_manifests(fleet, "shop/web", &[build_deployment("web", 2)]).await;
        deploy_manifests(fleet, "other/web", &[build_deployment("web", 1)]).await;
        wait_until_forbidden(fleet, "shop/web", "FleetRoleBinding").await;
        grant_placement(fleet, "shop", json!({"maxPods": 3})).await;
        eu.wait_for_object("deployment", "shop/web").await;
        wait_until_forbidden(fleet, "other/web", "FleetRoleBinding").await;
        assert!(!eu.exists("namespace", "other").await);

        deploy_manifests(fleet, "shop/more", &[build_deployment("more", 2)]).await;
        wait_until_forbidden(fleet, "shop/more", "maxPods").await;
        assert!(!eu.exists("deployment", "shop/more").await);
        grant_placement(fleet, "shop", json!({"maxPods": 4})).await;
        eu.wait_for_object("deployment", "shop/more").await;
        deploy_manifests(fleet, "shop/web", &[build_deployment("web", 3)]).await;
        wait_until_forbidden(fleet, "shop/web", "maxPods").await;
        assert_eq!(
            eu.get("deployment", "shop/web").await["spec"]["replicas"],
            2
        );
        fleet.hub.delete("sd", "shop/more").await;
        eu.wait_for_match("deployment", "shop/web", |actual| {
            actual["spec"]["replicas"] == 3
        })
        .await;
    });
}

fn build_widget(size: u32) -> Value {
    json!({
        "apiVersion": "example.com/v1",
        "kind": "Widget",
        "metadata": {"name": "w"},
        "spec": {"size": size},
    })
}

#[test]
fn extra_kind_is_deployed_and_repaired() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let eu = &fleet["eu"];
        grant_placement(fleet, "lab", json!({})).await;
        deploy_manifests(fleet, "lab/widget", &[build_widget(1)]).await;
        wait_until_forbidden(fleet, "lab/widget", "extraKinds").await;
        grant_placement(fleet, "lab", json!({"extraKinds": ["Widget.example.com"]})).await;
        eu.wait_for_object("widgets", "lab/w").await;
        eu.patch("widgets", "lab/w", json!({"spec": {"size": 9}}))
            .await;
        eu.wait_for_match("widgets", "lab/w", |actual| actual["spec"]["size"] == 1)
            .await;
        eu.delete("widgets", "lab/w").await;
        eu.wait_for_object("widgets", "lab/w").await;
    });
}

#[test]
fn deployed_rbac_cannot_exceed_fleet_role() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let eu = &fleet["eu"];
        let group = "rbac.authorization.k8s.io";
        grant_placement(
            fleet,
            "apps",
            json!({"extraKinds": [format!("Role.{group}"), format!("RoleBinding.{group}")]}),
        )
        .await;
        let object = |kind, name| {
            json!({
                "apiVersion": format!("{group}/v1"),
                "kind": kind,
                "metadata": {"name": name},
            })
        };
        let native_role = |name, verbs: &[&str]| {
            let mut native = object("Role", name);
            native["rules"] = build_fleet_role("", verbs)["spec"]["rules"].take();
            native
        };
        let bound = |user, kind, name| {
            let mut native = object("RoleBinding", user);
            native["roleRef"] = json!({"apiGroup": group, "kind": kind, "name": name});
            native["subjects"] = json!([{"apiGroup": group, "kind": "User", "name": user}]);
            native
        };
        let within = [native_role("app", &["get"]), bound("app", "Role", "app")];
        deploy_manifests(fleet, "apps/within", &within).await;
        wait_until_allowed(eu, "app", "get", "apps").await;

        eu.apply_in_namespace("apps", native_role("local", &["*"]))
            .await;
        deploy_manifests(
            fleet,
            "apps/wider",
            &[
                native_role("wider", &["get", "delete"]),
                bound("wider", "Role", "wider"),
            ],
        )
        .await;
        wait_until_forbidden(fleet, "apps/wider", "exceeds").await;
        deploy_manifests(
            fleet,
            "apps/admin",
            &[bound("admin", "ClusterRole", "cluster-admin")],
        )
        .await;
        wait_until_forbidden(fleet, "apps/admin", "cluster-admin").await;
        let patch = json!([{"op": "add", "path": "/rules/0/verbs/-", "value": "delete"}]);
        let overrides = json!([{"target": {"kind": "Role", "name": "app"}, "patch": patch}]);
        fleet
            .hub
            .apply(build_selective_deployment(
                "apps/within",
                json!({"manifests": within, "overrides": overrides}),
            ))
            .await;
        wait_until_forbidden(fleet, "apps/within", "exceeds").await;
        // The Role conflicts with the member's own Role, which the RoleBinding must not grant.
        deploy_manifests(
            fleet,
            "apps/shadow",
            &[
                bound("shadow", "Role", "local"),
                native_role("local", &["get"]),
            ],
        )
        .await;
        fleet
            .wait_for_condition("apps/shadow", "Degraded=True/Conflict")
            .await;
        fleet.wait_for_quiescence().await;
        for user in ["app", "wider", "shadow"] {
            assert!(!is_allowed(eu, user, "delete", "apps").await, "{user}");
        }
        assert!(!eu.exists("rolebinding", "apps/admin").await);
    });
}

#[test]
fn revoked_permission_blocks_updates_and_deletes_nothing() {
    FLEET.run_exclusive(async |Fixture { fleet, .. }| {
        let eu = &fleet["eu"];
        grant_placement(fleet, "unbound", json!({})).await;
        grant_placement(
            fleet,
            "narrowed",
            json!({"extraKinds": ["Widget.example.com"]}),
        )
        .await;
        deploy_manifests(fleet, "unbound/web", &[build_deployment("web", 3)]).await;
        deploy_manifests(fleet, "narrowed/widget", &[build_widget(1)]).await;
        eu.wait_for_object("deployment", "unbound/web").await;
        eu.wait_for_object("widgets", "narrowed/w").await;
        fleet.wait_for_quiescence().await;
        let start_time = fleet.now();

        fleet.hub.delete("fleetrolebinding", "unbound").await;
        grant_placement(fleet, "narrowed", json!({})).await;
        wait_until_forbidden(fleet, "unbound/web", "FleetRoleBinding").await;
        wait_until_forbidden(fleet, "narrowed/widget", "extraKinds").await;
        deploy_manifests(fleet, "unbound/web", &[build_deployment("web", 1)]).await;
        deploy_manifests(fleet, "narrowed/widget", &[build_widget(2)]).await;
        wait_until_forbidden(fleet, "unbound/web", "FleetRoleBinding").await;
        wait_until_forbidden(fleet, "narrowed/widget", "extraKinds").await;
        fleet.wait_for_quiescence().await;
        assert_eq!(eu.list_writes_since(start_time), []);

        fleet.hub.delete("sd", "narrowed/widget").await;
        eu.wait_for_deletion("widgets", "narrowed/w").await;
    });
}
