//! The limits on tenants: Secrets, privileges, quotas, Pod Security and new grants.

mod admission_policy;
mod permissions;
mod pod_security;

use landfall_lab::*;

use crate::{
    access::{build_binding, build_fleet_role},
    support::shared_fleet::{Fixture, SharedFleet},
};

static FLEET: SharedFleet = SharedFleet::new(|| Box::pin(start_fixture()));

async fn start_fixture() -> Fixture {
    let fleet = Fleet::builder(&["eu"]).start().await;
    fleet["eu"].add_nodes(&["Paris"]).await;
    fleet.register_all_members().await;
    let landfall = fleet.start_landfall(&[]).await;
    Fixture::new(fleet, landfall)
}

/// Binds `tenant` to a FleetRole of the same name, which has `placement`.
async fn grant_placement(fleet: &Fleet, tenant: &str, placement: Value) {
    let mut role = build_fleet_role(tenant, &["get"]);
    role["spec"]["placement"] = placement;
    fleet.hub.apply(role).await;
    let changes = json!({
        "roleRef": {"kind": "FleetRole", "name": tenant},
        "tenants": [tenant],
        "subjects": null,
        "namespaces": null,
    });
    fleet.hub.apply(build_binding(tenant, changes)).await;
}

/// Applies the SelectiveDeployment `key` with `spec`, creating its namespace if it is missing.
async fn deploy_spec(fleet: &Fleet, key: &str, spec: Value) {
    let (namespace, _) = key.split_once('/').unwrap();
    if !fleet.hub.exists("namespace", namespace).await {
        fleet.hub.ensure_namespace(namespace).await;
    }
    fleet.hub.apply(build_selective_deployment(key, spec)).await;
}

/// Waits until the SelectiveDeployment `key` is `Forbidden` with a message that contains
/// `expected_fragment`.
async fn wait_until_forbidden(fleet: &Fleet, key: &str, expected_fragment: &str) {
    wait_until(
        &format!("{key} is forbidden for {expected_fragment}"),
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
