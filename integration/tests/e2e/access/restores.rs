//! Losing the hub, its CRDs or a member's Secret revokes nothing, and restoring a backup does not
//! reinstate revoked grants.

use landfall_lab::*;

use super::{
    build_binding, build_fleet_role, is_allowed, list_unconverged_grants, wait_for_binding_ready,
    wait_until_allowed, wait_until_denied,
};

const TOMBSTONE_ROLE: &str = "landfall:default";
const REVOKED_ANNOTATION: &str = "landfall.dev/revoked";

/// Returns `object` as a backup tool stores it: without UID and status.
fn to_backup(object: &Value) -> Value {
    let old = &object["metadata"];
    let metadata = json!({
        "name": old["name"],
        "annotations": old["annotations"],
        "finalizers": old["finalizers"],
    });
    json!({
        "apiVersion": "landfall.dev/v1alpha1",
        "kind": object["kind"],
        "metadata": metadata,
        "spec": object["spec"],
    })
}

#[tokio::test]
async fn lost_or_restored_hub_neither_revokes_nor_reinstates_grants() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    fleet.register_all_members().await;
    eu.ensure_namespace("shop").await;
    eu.ensure_namespace("bank").await;
    let mut landfall = fleet.start_landfall(&[]).await;
    hub.apply(build_fleet_role("reader", &["get"])).await;
    let mut backup = Vec::new();
    for name in ["same", "moved", "revoked"] {
        hub.apply(build_binding(name, json!({}))).await;
        wait_for_binding_ready(&fleet, name, "True").await;
        backup.push(to_backup(&hub.get("fleetrolebinding", name).await));
    }
    backup.push(to_backup(&hub.get("fleetrole", "reader").await));
    hub.apply(build_binding("moved", json!({"namespaces": ["bank"]})))
        .await;
    hub.apply(build_binding("newer", json!({}))).await;
    let get_binding_uid =
        async |name| as_str(&hub.get("fleetrolebinding", name).await["metadata"]["uid"]).to_owned();
    let entry = format!("{}:1", get_binding_uid("revoked").await);
    hub.kubectl(&["delete", "fleetrolebinding", "revoked"])
        .await
        .expect_success();
    eu.wait_for_match("clusterrole", TOMBSTONE_ROLE, |tombstone_role| {
        tombstone_role["metadata"]["annotations"][REVOKED_ANNOTATION] == entry
    })
    .await;
    wait_for_binding_ready(&fleet, "moved", "True").await;
    wait_for_binding_ready(&fleet, "newer", "True").await;
    wait_until_denied(eu, "revoked", "get", "shop").await;
    fleet.wait_for_barrier(&["eu"]).await;
    let start_time = fleet.now();

    fleet.unregister_member("eu").await;
    hub.wait_for_deletion("mcl", "eu").await;
    fleet.register_member("eu", &[]).await;
    wait_for_binding_ready(&fleet, "same", "True").await;
    hub.kubectl(&["delete", "crd", "fleetroles.landfall.dev"])
        .await
        .expect_success();
    wait_for_binding_ready(&fleet, "same", "False/RoleNotFound").await;
    hub.kubectl(&["delete", "crd", "fleetrolebindings.landfall.dev"])
        .await
        .expect_success();
    fleet.wait_for_barrier(&["eu"]).await;
    landfall.restart().await;
    let orphans = ["moved Orphaned eu", "newer Orphaned eu", "same Orphaned eu"];
    wait_until_eq("the empty hub reports the grants", orphans, async || {
        list_unconverged_grants(&landfall).await
    })
    .await;
    fleet.wait_for_barrier(&["eu"]).await;
    assert_eq!(eu.list_writes_since(start_time), []);

    for object in &backup {
        hub.create(object).await;
    }
    wait_for_binding_ready(&fleet, "same", "True").await;
    for name in ["moved", "revoked"] {
        assert!(
            wait_for_binding_ready(&fleet, name, "False/HubBehind")
                .await
                .contains(&format!("landfall access resume {name}"))
        );
        assert!(!is_allowed(eu, name, "get", "shop").await);
    }
    assert!(
        is_allowed(eu, "moved", "get", "bank").await
            && is_allowed(eu, "newer", "get", "shop").await
    );
    assert!(
        eu.list_writes_since(start_time)
            .iter()
            .all(|write| write.verb == "patch"),
        "{:?}",
        eu.list_writes_since(start_time)
    );

    fleet
        .cli(&["access", "resume", "moved"])
        .await
        .expect_success();
    wait_until_allowed(eu, "moved", "get", "shop").await;
    wait_until_denied(eu, "moved", "get", "bank").await;
    fleet
        .cli(&["access", "revoke", "newer"])
        .await
        .expect_success();
    wait_until_denied(eu, "newer", "get", "shop").await;
    wait_until("no orphan is left", async || {
        list_unconverged_grants(&landfall).await.is_empty()
    })
    .await;
    assert!(!is_allowed(eu, "revoked", "get", "shop").await);
    assert!(
        fleet
            .cli(&["access", "revoke", "newer"])
            .await
            .expect_failure()
            .contains("there is no FleetRoleBinding newer")
    );

    // Simulate restoring an etcd snapshot, which preserves UIDs: the member has a tombstone for a
    // binding that the hub still has.
    landfall.stop().await;
    let entry = format!("{}:1", get_binding_uid("same").await);
    eu.patch(
        "clusterrole",
        TOMBSTONE_ROLE,
        json!({"metadata": {"annotations": {REVOKED_ANNOTATION: entry}}}),
    )
    .await;
    eu.delete("rolebinding", "shop/landfall:default:same").await;
    fleet
        .cli(&["access", "resume", "revoked"])
        .await
        .expect_success();
    landfall.restart().await;
    wait_until_allowed(eu, "revoked", "get", "shop").await;
    wait_for_binding_ready(&fleet, "same", "False/HubBehind").await;
    assert!(!is_allowed(eu, "same", "get", "shop").await);
}
