//! The tunnel resources of the Helm chart.

use super::*;
use crate::install::release::{NAMESPACE, Release};

#[tokio::test]
async fn chart_accepts_agent_that_uses_its_image() {
    let fleet = Fleet::builder(&["edge"]).start().await;
    let port = Port::reserve();
    let hub = &fleet.hub;
    let edge = &fleet["edge"];
    let values = format!(
        "tunnel.enabled=true,tunnel.port={},networkPolicy.enabled=true",
        port.address().port()
    );
    let _release = Release::install(&fleet, &[&values, "image.tag=seven"]).await;
    let service = hub.get("service", "landfall-system/landfall-tunnel").await;
    assert_eq!(
        service["spec"]["ports"],
        json!([{"name": "tunnel", "port": 443, "targetPort": "tunnel",
        "protocol": "TCP", "nodePort": service["spec"]["ports"][0]["nodePort"]}])
    );
    let policy = hub.get("networkpolicy", "landfall-system/landfall").await;
    assert_eq!(
        policy["spec"]["ingress"],
        json!([{"ports": [{"port": "tunnel", "protocol": "TCP"}]}])
    );

    apply_manifests(
        edge,
        &fleet
            .cli(&[
                "join",
                "edge",
                "--agent",
                "--hub-url",
                &format!("https://{port}"),
            ])
            .await
            .expect_success(),
    )
    .await;
    let _agent = build_agent_command(&fleet, edge).await.spawn();
    fleet.wait_for_member_condition("edge", "Ready=True").await;

    let level = json!({
        "metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}},
    });
    edge.patch("namespace", NAMESPACE, level).await;
    let spec = edge.get("deploy", AGENT_SECRET).await["spec"]["template"]["spec"].take();
    assert_eq!(spec["containers"][0]["image"], "landfall:seven");
    let metadata = json!({"name": "agent", "namespace": NAMESPACE});
    edge.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
        .await;

    let leave_output = fleet.cli(&["leave", "edge"]).await.stderr;
    let removal = leave_output
        .split_once("kubectl ")
        .expect("a command that removes the agent")
        .1;
    let removed = edge
        .kubectl(&[])
        .args(removal.split_whitespace())
        .await
        .expect_success();
    assert_eq!(
        removed.lines().count(),
        7,
        "all but the namespace:\n{removed}"
    );
}
