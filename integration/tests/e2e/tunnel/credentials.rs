//! Join tokens, agent credentials and their renewal.

use super::*;

const UNKNOWN_CREDENTIAL_ERROR: &str = "used, revoked or unknown";

/// Runs `change`, which edits the Secret of a running `agent`, and waits until the agent logs
/// `fragment`.
async fn assert_agent_rejected(agent: &Process, change: impl Future<Output = ()>, fragment: &str) {
    let before = agent.read_log().len();
    change.await;
    wait_for_log_after(agent, before, fragment).await;
}

async fn set_secret_data(cluster: &Cluster, secret: &str, values: Value) {
    cluster
        .patch("secret", secret, json!({ "stringData": values }))
        .await;
}

#[tokio::test]
async fn only_unused_token_or_own_credential_is_accepted() {
    let fleet = Fleet::builder(&["one", "two"]).start().await;
    let balancer = Balancer::start().await;
    let hub = &fleet.hub;
    let one = &fleet["one"];
    let two = &fleet["two"];
    let _landfall = start_replica(&fleet, &balancer).await;
    let expired = create_agent_manifests(&fleet, "two", &balancer, &["--token-ttl", "1s"]).await;
    let manifests = create_agent_manifests(&fleet, "one", &balancer, &[]).await;
    apply_manifests(one, &manifests).await;
    let first = build_agent_command(&fleet, one).await.spawn();
    let identity = fleet.wait_for_member_condition("one", "Ready=True").await;
    let joined = hub.get("secret", "landfall-system/one").await;

    apply_manifests(two, &manifests).await;
    let second = build_agent_command(&fleet, two).await.spawn();
    wait_for_log_after(&second, 0, UNKNOWN_CREDENTIAL_ERROR).await;
    let expiry: jiff::Timestamp = read_secret_key(hub, "landfall-system/two", "join-expires")
        .await
        .parse()
        .unwrap();
    wait_until("the join token has expired", async || fleet.now() > expiry).await;
    assert_agent_rejected(&second, apply_manifests(two, &expired), "has expired").await;
    let superseded = create_agent_manifests(&fleet, "two", &balancer, &[]).await;
    let fresh = create_agent_manifests(&fleet, "two", &balancer, &[]).await;
    assert_agent_rejected(
        &second,
        apply_manifests(two, &superseded),
        UNKNOWN_CREDENTIAL_ERROR,
    )
    .await;
    apply_manifests(two, &fresh).await;
    fleet.wait_for_member_condition("two", "Ready=True").await;

    // A valid credential for another member gets the same error as for a nonexistent member.
    for name in ["one", "nobody"] {
        assert_agent_rejected(
            &second,
            set_secret_data(two, AGENT_SECRET, json!({ "member": name })),
            UNKNOWN_CREDENTIAL_ERROR,
        )
        .await;
    }
    assert!(hub.get("secret", "landfall-system/one").await == joined);
    assert_eq!(
        fleet.wait_for_member_condition("one", "Ready=True").await,
        identity
    );
    for key in ["join-token", "credentials"] {
        let credential = read_secret_key(one, AGENT_SECRET, key).await;
        assert_eq!(
            hub.with_token(&credential)
                .request("GET", "/api", &Value::Null)
                .await
                .status,
            401
        );
        for name in joined["data"].as_object().unwrap().keys() {
            assert!(
                !read_secret_key(hub, "landfall-system/one", name)
                    .await
                    .contains(&credential),
                "the hub keeps {key} in {name}"
            );
        }
    }

    assert_agent_rejected(
        &second,
        set_secret_data(two, AGENT_SECRET, json!({"hub-ca": hub.ca_pem()})),
        "not the pinned hub's",
    )
    .await;
    assert_agent_rejected(
        &second,
        set_secret_data(two, AGENT_SECRET, json!({"hub-url": "hub"})),
        "https://HOST",
    )
    .await;
    assert_agent_rejected(
        &second,
        apply_manifests(
            two,
            &create_agent_manifests(&fleet, "one", &balancer, &[]).await,
        ),
        "for another cluster",
    )
    .await;

    assert_agent_rejected(
        &first,
        async { drop(fleet.cli(&["leave", "one"]).await.expect_success()) },
        UNKNOWN_CREDENTIAL_ERROR,
    )
    .await;
    apply_manifests(
        one,
        &create_agent_manifests(&fleet, "one", &balancer, &[]).await,
    )
    .await;
    fleet.wait_for_member_condition("one", "Ready=True").await;
}

#[tokio::test]
async fn credential_renewal_survives_expiry_rejection_and_restores() {
    let fleet = Fleet::builder(&["edge"]).start().await;
    let balancer = Balancer::start().await;
    let hub = &fleet.hub;
    let edge = &fleet["edge"];
    edge.add_nodes(&["Paris"]).await;
    let _landfall = start_replica(&fleet, &balancer).await;
    let metadata = json!({"name": "edge", "labels": {"landfall.dev/member": "true"}});
    let data = json!({"admin.conf": edge.kubeconfig().to_string()});
    let direct = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        "stringData": data,
    });
    hub.apply_in_namespace("landfall-system", direct).await;
    let manifests = create_agent_manifests(&fleet, "edge", &balancer, &["--no-access"]).await;
    assert!(
        read_secret_key(hub, "landfall-system/edge", "kubeconfig").await == data["admin.conf"],
        "the direct kubeconfig was not preserved"
    );
    assert_eq!(
        read_secret_key(hub, "landfall-system/edge", "admin.conf").await,
        "",
        "the old key is removed, so that the agent's kubeconfig replaces it"
    );
    assert_config_map_propagates(&fleet, edge, "0").await;
    apply_manifests(edge, &manifests).await;
    let proxy = ConnectProxy::start();
    let command = build_agent_command(&fleet, edge)
        .await
        .env("HTTPS_PROXY", proxy.url())
        .env("NO_PROXY", "elsewhere.example");
    let fast_renewing_agent = command.clone().args(["--renew-after", "1s"]).spawn();
    hub.wait_for_match("secret", "landfall-system/edge", |secret| {
        secret["data"]["credential-sha256"].is_string()
    })
    .await;
    assert_config_map_propagates(&fleet, edge, "1").await;
    let get_hub_secret_data =
        async || hub.get("secret", "landfall-system/edge").await["data"].take();
    let wait_for_renewal = async |old: &Value| {
        let is_new = |new: &Value| {
            ["credential-sha256", "kubeconfig"]
                .iter()
                .all(|key| new[key] != old[key])
        };
        wait_until("the hub has new credentials", async || {
            Some(get_hub_secret_data().await).filter(is_new)
        })
        .await
    };
    let backup = get_hub_secret_data().await;
    wait_for_renewal(&wait_for_renewal(&backup).await).await;
    assert_eq!(
        proxy.connect_requests().len(),
        1,
        "renewal reuses the connection, and the API server is not reached through the proxy"
    );
    fast_renewing_agent.kill();

    hub.patch("secret", "landfall-system/edge", json!({ "data": backup }))
        .await;
    let expired_credentials = json!({
        "renewed": "2020-01-01T00:00:00Z",
        "api-token-expires": "2020-01-31T00:00:00Z",
        "api-token": "old",
    });
    set_secret_data(edge, AGENT_SECRET, expired_credentials).await;
    let returned = command.spawn();
    wait_for_renewal(&backup).await;
    assert_config_map_propagates(&fleet, edge, "2").await;
    returned.kill();

    // Simulate a rotated signing key: the token has not expired, but the cluster rejects it.
    let an_hour_ago = fleet.now() - jiff::SignedDuration::from_hours(1);
    set_secret_data(
        edge,
        AGENT_SECRET,
        json!({"renewed": an_hour_ago, "api-token": "signed-with-another-key"}),
    )
    .await;
    let before = get_hub_secret_data().await;
    let snapshot = edge.get("secret", AGENT_SECRET).await["data"].take();
    let renewing = command.spawn();
    wait_for_renewal(&before).await;
    assert_config_map_propagates(&fleet, edge, "3").await;
    renewing.kill();

    // Restore the member to before that renewal, so that it has only retired credentials.
    edge.patch("secret", AGENT_SECRET, json!({ "data": snapshot }))
        .await;
    let restored = command.spawn();
    wait_for_log_after(
        &restored,
        0,
        "restored from a backup; run `landfall join --agent` again",
    )
    .await;
    apply_manifests(
        edge,
        &create_agent_manifests(&fleet, "edge", &balancer, &["--no-access"]).await,
    )
    .await;
    assert_config_map_propagates(&fleet, edge, "4").await;
}

#[tokio::test]
async fn join_validates_flags_before_contacting_hub() {
    let join = |args: &[&str]| build_landfall_command(&["join", "edge"]).args(args);
    assert!(
        join(&["--agent"])
            .await
            .expect_failure()
            .contains("--hub-url")
    );
    assert!(
        join(&["--agent", "--hub-url", "http://hub.example"])
            .await
            .expect_failure()
            .contains("https://HOST")
    );
    assert!(
        join(&["--member-context", "c", "--token-ttl", "1h"])
            .await
            .expect_failure()
            .contains("cannot be used with")
    );
    let bad_proxy = join(&[
        "--agent",
        "--hub-url",
        "https://hub.example",
        "--proxy",
        "ftp://a:hunter2@b",
    ])
    .await
    .expect_failure();
    assert!(
        bad_proxy.contains("write the proxy as") && !bad_proxy.contains("hunter2"),
        "{bad_proxy}"
    );
}
