//! Tunnel behaviour during restarts, stalls and unauthenticated connections.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::*;
use crate::access::{
    build_binding, build_fleet_role, format_time_from_now, is_allowed, wait_until_allowed,
    wait_until_denied,
};

#[tokio::test]
async fn agent_reconnects_to_each_new_leader_without_secret_changes() {
    let fleet = Fleet::builder(&["edge"]).start().await;
    let balancer = Balancer::start().await;
    let edge = &fleet["edge"];
    edge.add_nodes(&["Paris"]).await;
    apply_manifests(
        edge,
        &create_agent_manifests(&fleet, "edge", &balancer, &[]).await,
    )
    .await;
    let command = build_agent_command(&fleet, edge).await;
    let first_agent = command.spawn();
    let mut first = start_replica(&fleet, &balancer).await;
    assert_config_map_propagates(&fleet, edge, "1").await;
    let secrets = async || {
        (
            fleet.hub.get("secret", "landfall-system/edge").await,
            edge.get("secret", AGENT_SECRET).await,
        )
    };
    let before = secrets().await;

    let second = start_replica(&fleet, &balancer).await;
    wait_until(
        "the standby reads the member through the leader",
        async || is_member_ready(&second, "edge").await,
    )
    .await;
    assert_eq!(
        second.get("/api/v1/nodes").await.expect_success()["items"][0]["name"],
        "paris-1"
    );
    first.stop().await;
    assert_config_map_propagates(&fleet, edge, "2").await;

    first.restart().await;
    first_agent.kill();
    let _second_agent = command.spawn();
    assert_config_map_propagates(&fleet, edge, "3").await;

    // A killed leader does not release its Lease, so the standby rejects the agent until the Lease
    // expires.
    second.wait_until_leader().await;
    second.kill();
    assert_config_map_propagates(&fleet, edge, "4").await;
    first.wait_until_leader().await;
    assert!(secrets().await == before, "a restart changed a Secret");
}

#[tokio::test]
async fn agent_expires_grants_while_tunnel_is_stalled() {
    let fleet = Fleet::builder(&["edge"]).start().await;
    let balancer = Balancer::start().await;
    let hub = &fleet.hub;
    let edge = &fleet["edge"];
    edge.add_nodes(&["Paris"]).await;
    let listener = balancer.add_backend();
    let landfall = fleet.start_landfall(&["--tunnel-listen", &listener]).await;
    apply_manifests(
        edge,
        &create_agent_manifests(&fleet, "edge", &balancer, &[]).await,
    )
    .await;
    let agent = build_agent_command(&fleet, edge).await.spawn();
    assert_config_map_propagates(&fleet, edge, "1").await;
    hub.apply(build_fleet_role("reader", &["get"])).await;
    hub.apply(build_binding(
        "long-lived",
        json!({"expiresAt": format_time_from_now(3600)}),
    ))
    .await;
    hub.apply(build_binding(
        "short-lived",
        json!({"expiresAt": format_time_from_now(16)}),
    ))
    .await;
    hub.apply(build_binding(
        "wide",
        json!({
            "expiresAt": format_time_from_now(16),
            "namespaces": null,
            "clusterWide": true,
        }),
    ))
    .await;
    for user in ["long-lived", "short-lived", "wide"] {
        wait_until_allowed(edge, user, "get", "shop").await;
    }

    for retained in edge
        .list("clusterrolebinding", "")
        .await
        .iter()
        .filter(|candidate| candidate["subjects"][0]["name"] == "wide")
    {
        edge.patch(
            "clusterrolebinding",
            get_name(retained),
            json!({"metadata": {"finalizers": ["example.com/keep"]}}),
        )
        .await;
    }

    balancer.set_stalled(true);
    hub.apply(build_selective_deployment(
        "shop/settings",
        json!({"manifests": [build_config_map("settings", "2")]}),
    ))
    .await;
    wait_until_with_timeout(
        Duration::from_secs(20),
        "the stall is detected",
        async || !is_member_ready(&landfall, "edge").await,
    )
    .await;

    for user in ["short-lived", "wide"] {
        wait_until_denied(edge, user, "get", "shop").await;
    }
    wait_for_log_after(&agent, 0, "removed an expired grant").await;
    let is_terminating = |binding: &Value| binding["metadata"]["deletionTimestamp"].is_string();
    wait_until("a finalizer retains the revoked binding", async || {
        edge.list("clusterrolebinding", "")
            .await
            .iter()
            .any(is_terminating)
    })
    .await;
    assert!(is_allowed(edge, "long-lived", "get", "shop").await);

    balancer.set_stalled(false);
    edge.wait_for_match("configmap", "shop/settings", |actual| {
        actual["data"]["value"] == "2"
    })
    .await;
    fleet.wait_for_member_condition("edge", "Ready=True").await;
    assert!(!is_allowed(edge, "short-lived", "get", "shop").await);
}

/// Starts a hub with no connected agent, and waits until its tunnel listener accepts handshakes.
async fn start_tunnel_listener() -> (Fleet, Landfall, Port) {
    let fleet = Fleet::builder(&[]).start().await;
    let port = Port::reserve();
    // `join --agent` creates the tunnel's CA, without which the listener closes every connection.
    let hub_url = format!("https://{port}");
    fleet
        .cli(&["join", "edge", "--agent", "--hub-url", &hub_url])
        .await
        .expect_success();
    let landfall = fleet
        .start_landfall(&["--tunnel-listen", &port.to_string()])
        .await;
    wait_until("an idle connection stays open", async || {
        let mut probe = TcpStream::connect(port.address()).await.unwrap();
        !is_closed_within(&mut probe, 1).await
    })
    .await;
    (fleet, landfall, port)
}

#[tokio::test]
async fn unauthenticated_connections_are_limited_in_size_and_duration() {
    let (_fleet, _landfall, port) = start_tunnel_listener().await;
    let mut idle = TcpStream::connect(port.address()).await.unwrap();
    let mut oversized = TcpStream::connect(port.address()).await.unwrap();
    // The start of a 60 KiB ClientHello. The TLS library alone would wait for the remainder.
    let record = |start: [u8; 4]| [&[22, 3, 1, 0x30, 0][..], &start, &[0; 0x3000 - 4]].concat();
    oversized
        .write_all(&[record([1, 0, 0xf0, 0]), record([0; 4])].concat())
        .await
        .unwrap();
    assert!(
        is_closed_within(&mut oversized, 5).await,
        "the handshake size limit closes the connection"
    );
    assert!(
        is_closed_within(&mut idle, 20).await,
        "the handshake timeout closes the connection"
    );
}

#[tokio::test]
async fn oldest_pending_handshake_is_evicted_at_limit() {
    const MAX_PENDING_HANDSHAKES: usize = 512;
    let (_fleet, _landfall, port) = start_tunnel_listener().await;
    let file_limit = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: file_limit.maximum,
            ..file_limit
        },
    )
    .unwrap();
    let mut connections = Vec::new();
    for _ in 0..=MAX_PENDING_HANDSHAKES {
        connections.push(TcpStream::connect(port.address()).await.unwrap());
    }
    assert!(is_closed_within(&mut connections[0], WAIT_TIMEOUT.as_secs()).await);
    // If the handshake timeout had closed the first connection, it would also have closed the
    // second.
    assert!(
        !is_closed_within(&mut connections[1], 1).await,
        "one excess connection evicts exactly one"
    );
}

async fn is_closed_within(socket: &mut TcpStream, seconds: u64) -> bool {
    timeout(
        Duration::from_secs(seconds),
        socket.read_to_end(&mut Vec::new()),
    )
    .await
    .is_ok()
}
