//! A member whose agent has a join token but has not connected.

use landfall_lab::*;

#[tokio::test]
async fn unreachable_message_distinguishes_agent_from_direct_member() {
    let fleet = Fleet::builder(&[]).start().await;
    let port = Port::reserve();
    let _landfall = fleet
        .start_landfall(&["--tunnel-listen", &port.to_string()])
        .await;
    fleet
        .cli(&[
            "join",
            "edge",
            "--agent",
            "--hub-url",
            &format!("https://{port}"),
        ])
        .await
        .expect_success();
    let proxy = fleet.hub.start_proxy();
    proxy.refuse_connections();
    fleet
        .register_kubeconfig("direct", proxy.kubeconfig(), &[])
        .await;

    let message = async |name| {
        fleet
            .wait_for_member_condition(name, "Ready=False/Unreachable")
            .await["message"]
            .take()
    };
    let edge = message("edge").await;
    let direct = message("direct").await;
    assert!(
        as_str(&edge).starts_with("the member is registered, but its agent has not joined")
            && as_str(&edge).ends_with("agent's log"),
        "{edge}"
    );
    assert!(
        as_str(&direct).ends_with("is reachable from this host"),
        "{direct}"
    );
}
