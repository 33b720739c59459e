//! Revocation while a member is unreachable, and drift repair after its credentials change.

use std::time::Duration;

use landfall_lab::*;

use super::{
    build_binding, build_fleet_role, format_time_from_now, is_allowed, list_unconverged_grants,
    wait_for_binding_ready, wait_until_allowed, wait_until_denied,
};

#[tokio::test]
async fn pending_revocations_are_reported_and_applied_after_restart() {
    let fleet = Fleet::builder(&["eu", "edge"]).start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    let edge = &fleet["edge"];
    let proxy = edge.start_proxy();
    fleet.register_member("eu", &[]).await;
    fleet
        .register_kubeconfig("edge", proxy.kubeconfig(), &[])
        .await;
    let mut landfall = fleet.start_landfall(&[]).await;
    eu.ensure_namespace("shop").await;
    edge.ensure_namespace("shop").await;
    hub.apply(build_fleet_role("reader", &["get"])).await;
    hub.apply(build_fleet_role("temporary", &["get"])).await;
    let names = ["deleted", "expiring", "kept", "narrowed", "roleless"];
    for name in names {
        let role = if name == "roleless" {
            "temporary"
        } else {
            "reader"
        };
        hub.apply(build_binding(
            name,
            json!({"roleRef": {"kind": "FleetRole", "name": role}}),
        ))
        .await;
        wait_for_binding_ready(&fleet, name, "True").await;
    }

    proxy.refuse_connections();
    assert!(
        wait_for_binding_ready(&fleet, "kept", "False/Unreachable")
            .await
            .contains("edge")
    );
    hub.apply(build_binding(
        "brief",
        json!({"expiresAt": format_time_from_now(4)}),
    ))
    .await;
    hub.apply(build_binding("new", json!({}))).await;
    hub.apply(build_binding(
        "expiring",
        json!({"expiresAt": format_time_from_now(1)}),
    ))
    .await;
    hub.apply(build_binding(
        "narrowed",
        json!({"subjects": [{"kind": "User", "name": "other"}]}),
    ))
    .await;
    hub.delete("fleetrole", "temporary").await;
    fleet
        .cli(&["access", "revoke", "deleted"])
        .await
        .expect_success();
    wait_until_with_timeout(
        Duration::from_secs(30),
        "deletions do not wait for the member",
        async || {
            !hub.exists("fleetrolebinding", "deleted").await
                && !hub.exists("fleetrole", "temporary").await
        },
    )
    .await;
    let revoked_users = ["deleted", "expiring", "narrowed", "roleless"];
    for name in revoked_users {
        wait_until_denied(eu, name, "get", "shop").await;
        assert!(is_allowed(edge, name, "get", "shop").await);
    }
    assert_eq!(
        wait_for_binding_ready(&fleet, "expiring", "False/Expired").await,
        "expired; still live in edge"
    );
    wait_for_binding_ready(&fleet, "brief", "False/Expired").await;

    landfall.restart().await;
    let unconfirmed = [
        "brief Expired edge",
        "deleted Deleted edge",
        "expiring Expired edge",
        "kept Active edge",
        "narrowed Active edge",
        "roleless RoleMissing edge",
    ];
    wait_until_eq(
        "every unconfirmed grant is listed",
        unconfirmed,
        async || list_unconverged_grants(&landfall).await,
    )
    .await;
    assert_eq!(
        landfall.scrape_metric("landfall_access_overdue", &[]).await,
        Some(5.0)
    );
    let listed = fleet.cli(&["access", "--revoked"]).await.expect_success();
    assert!(
        listed.contains("User/deleted") && !listed.contains("kept"),
        "{listed}"
    );

    // The member reconnects with the old Role of this name, which must not be treated as newer.
    hub.apply(build_fleet_role("temporary", &["list"])).await;
    hub.delete("fleetrolebinding", "roleless").await;
    hub.apply(build_binding(
        "successor",
        json!({"roleRef": {"kind": "FleetRole", "name": "temporary"}}),
    ))
    .await;
    wait_until_allowed(eu, "successor", "list", "shop").await;

    proxy.clear_faults();
    wait_until_allowed(edge, "successor", "list", "shop").await;
    for name in revoked_users {
        wait_until_denied(edge, name, "get", "shop").await;
    }
    for user in ["kept", "new", "other"] {
        wait_until_allowed(edge, user, "get", "shop").await;
    }
    hub.wait_for_match("mcl", "edge", |member| {
        member["status"]["pendingRevocations"].is_null()
    })
    .await;
    wait_until_eq("nothing is overdue", Some(0.0), async || {
        landfall.scrape_metric("landfall_access_overdue", &[]).await
    })
    .await;
    assert!(
        edge.list_writes()
            .iter()
            .all(|write| !write.name.ends_with(":brief")),
        "an expired grant is not applied late"
    );

    // Drift is still repaired after the token is rotated and the old token is revoked.
    let old = edge.create_revocable_token().await;
    fleet
        .register_kubeconfig("edge", proxy.kubeconfig().with_token(&old), &[])
        .await;
    fleet.wait_for_barrier(&["edge"]).await;
    fleet
        .register_kubeconfig(
            "edge",
            proxy
                .kubeconfig()
                .with_token(&edge.create_revocable_token().await),
            &[],
        )
        .await;
    edge.revoke_token(&old).await;
    proxy.drop_connections();
    let key = "shop/landfall:default:reader";
    edge.patch(
        "role",
        key,
        json!({"rules": build_fleet_role("", &["*"])["spec"]["rules"]}),
    )
    .await;
    edge.wait_for_match("role", key, |actual| {
        actual["rules"][0]["verbs"] == json!(["get"])
    })
    .await;
    wait_until_denied(edge, "kept", "delete", "shop").await;
}
