//! A revocation survives a restore of its member, failed writes and a stale cache.

use super::*;

#[tokio::test]
async fn grant_in_a_restored_member_snapshot_is_revoked_again() {
    let fleet = Fleet::builder(&["eu"]).with_own_etcd("eu").start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    fleet.register_all_members().await;
    let mut landfall = fleet.start_landfall(&[]).await;
    hub.apply(build_view_binding("kept", &["alice"])).await;
    hub.apply(build_view_binding("revoked", &["bob"])).await;
    wait_for_bound_users(eu, &["alice", "bob"]).await;
    let snapshot = eu.save_snapshot().await;
    hub.delete("fleetrolebinding", "revoked").await;
    hub.wait_for_deletion("fleetrolebinding", "revoked").await;
    wait_for_bound_users(eu, &["alice"]).await;

    eu.restore_snapshot(&snapshot).await;
    wait_for_bound_users(eu, &["alice"]).await;

    landfall.stop().await;
    eu.restore_snapshot(&snapshot).await;
    assert_eq!(list_bound_users(eu).await, ["alice", "bob"]);
    landfall.restart().await;
    wait_for_bound_users(eu, &["alice"]).await;
}

#[tokio::test]
async fn grant_revoked_by_relabeling_is_revoked_again_after_a_restart_and_a_restore() {
    let fleet = Fleet::builder(&["eu"]).with_own_etcd("eu").start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    fleet.register_member("eu", &[("env", "prod")]).await;
    let mut landfall = fleet.start_landfall(&[]).await;
    let mut binding = build_view_binding("oncall", &["alice"]);
    binding["spec"]["clusters"] = json!({"matchLabels": {"env": "prod"}});
    hub.apply(binding).await;
    hub.wait_for_condition("fleetrolebinding", "oncall", "Ready=True")
        .await;
    let snapshot = eu.save_snapshot().await;
    fleet.register_member("eu", &[]).await;
    hub.wait_for_condition("fleetrolebinding", "oncall", "Ready=False/NoMembers")
        .await;

    landfall.stop().await;
    eu.restore_snapshot(&snapshot).await;
    assert_eq!(list_bound_users(eu).await, ["alice"]);
    landfall.restart().await;
    wait_for_bound_users(eu, &[]).await;
}

#[tokio::test]
async fn revocation_is_immediate_but_unconfirmed_until_its_tombstone_is_stored() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    let [proxy] = register_through_proxies(&fleet).await;
    let _landfall = fleet.start_landfall(&[]).await;
    let binding = hub.apply(build_view_binding("oncall", &["alice"])).await;
    hub.wait_for_condition("fleetrolebinding", "oncall", "Ready=True")
        .await;

    proxy.fail_writes("/clusterroles/", 503, &[]);
    hub.delete("fleetrolebinding", "oncall").await;
    wait_for_bound_users(eu, &[]).await;
    let first_write = proxy
        .requests()
        .into_iter()
        .find(|request| request.starts_with("DELETE") || request.starts_with("PATCH"));
    assert!(
        first_write.as_ref().unwrap().contains("/clusterroles/"),
        "{first_write:?}"
    );
    hub.wait_for_match("mcl", "eu", |actual| {
        actual["status"]["pendingRevocations"][0]["name"] == "oncall"
    })
    .await;

    proxy.clear_faults();
    hub.wait_for_match("mcl", "eu", |actual| {
        actual["status"]["pendingRevocations"].is_null()
    })
    .await;
    let tombstone_role = eu.get("clusterrole", "landfall:default").await;
    assert_eq!(
        tombstone_role["metadata"]["annotations"]["landfall.dev/revoked"],
        format!("{}:1", as_str(&binding["metadata"]["uid"]))
    );
}

#[tokio::test]
async fn member_cluster_with_a_newer_revocation_is_not_deleted() {
    let fleet = Fleet::builder(&[]).start().await;
    let hub = &fleet.hub;
    let proxy = hub.start_proxy();
    let landfall = fleet.spawn_landfall(&proxy.kubeconfig(), &[]);
    landfall.wait_until_ready().await;
    fleet.register_kubeconfig("eu", "invalid", &[]).await;
    fleet.wait_for_member_condition("eu", "Ready=False").await;

    // The revocation is recorded while the deletion is in flight.
    let delay = Duration::from_secs(3);
    proxy.delay_requests(delay);
    fleet.unregister_member("eu").await;
    wait_until("the deletion is sent", async || {
        proxy
            .requests()
            .iter()
            .any(|request| request.starts_with("DELETE") && request.contains("/memberclusters/eu"))
    })
    .await;
    proxy.clear_faults();
    let revocation = json!({
        "identity": "eu",
        "name": "oncall",
        "role": "ClusterRole/view",
        "since": fleet.now().to_string(),
    });
    hub.patch_status("mcl", "eu", json!({"pendingRevocations": [revocation]}))
        .await;
    let code = wait_until("the hub receives the deletion", async || {
        hub.list_writes()
            .into_iter()
            .find(|write| write.is_removal() && write.resource == "memberclusters")
            .map(|write| write.code)
    })
    .await;
    assert_eq!(code, 409);
    assert!(hub.exists("mcl", "eu").await);
}
