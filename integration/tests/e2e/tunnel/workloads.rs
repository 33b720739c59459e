//! Workloads, grants and purges through the tunnel.

use super::*;
use crate::access::{build_binding, build_fleet_role, wait_until_allowed, wait_until_denied};

#[tokio::test]
async fn workloads_grants_and_purge_work_through_tunnel() {
    let fleet = Fleet::builder(&["edge"]).with_controllers().start().await;
    let balancer = Balancer::start().await;
    let hub = &fleet.hub;
    let edge = &fleet["edge"];
    edge.add_nodes(&["Paris", "Berlin"]).await;
    let landfall = start_replica(&fleet, &balancer).await;
    let proxy = ConnectProxy::start();
    let proxy_url = proxy.url().replace("://", "://site:p%40ss@");
    let manifests = create_agent_manifests(
        &fleet,
        "edge",
        &balancer,
        &["--label", "env=prod", "--proxy", &proxy_url],
    )
    .await;
    let waiting = fleet
        .wait_for_member_condition("edge", "Ready=False/Unreachable")
        .await;
    assert!(
        as_str(&waiting["message"]).contains("its agent has not joined"),
        "{waiting}"
    );

    apply_manifests(edge, &manifests).await;
    let agent = build_agent_command(&fleet, edge).await.spawn();
    fleet.wait_for_member_condition("edge", "Ready=True").await;
    let connect_requests = proxy.connect_requests();
    assert_eq!(connect_requests.len(), 1);
    assert!(connect_requests[0].contains("Basic c2l0ZTpwQHNz"));

    hub.ensure_namespace("shop").await;
    let web = |tag: &str| {
        let spec = json!({
            "manifests": [build_deployment("web", 2)],
            "clusters": {"matchLabels": {"env": "prod"}},
            "selectors": [{"countries": ["FR"]}],
            "images": [{"name": "nginx", "newTag": tag}],
        });
        build_selective_deployment("shop/web", spec)
    };
    for tag in ["1.27", "1.28"] {
        hub.apply(web(tag)).await;
        fleet.wait_for_condition("shop/web", "Ready=True").await;
        wait_until_eq("the pods are in France", ["paris-1"; 2], async || {
            edge.list_pod_nodes("shop").await
        })
        .await;
        let pods = edge.list_ready_pods("shop").await;
        assert!(!pods.is_empty());
        assert!(
            pods.iter()
                .all(|pod| as_str(&pod["spec"]["containers"][0]["image"]).ends_with(tag))
        );
    }
    // This payload is several times the size of the tunnel's buffers.
    assert_config_map_propagates(&fleet, edge, &"x".repeat(700_000)).await;
    edge.delete("configmap", "shop/settings").await;
    edge.wait_for_object("configmap", "shop/settings").await;

    hub.apply(build_fleet_role("reader", &["get"])).await;
    hub.apply(build_binding("alice", json!({}))).await;
    wait_until_allowed(edge, "alice", "get", "shop").await;
    hub.delete("fleetrolebinding", "alice").await;
    wait_until_denied(edge, "alice", "get", "shop").await;
    assert_eq!(
        proxy.connect_requests().len(),
        1,
        "all traffic used one connection"
    );

    let logged = landfall.read_log() + &agent.read_log();
    for key in ["join-token", "credentials", "api-token"] {
        let secret = read_secret_key(edge, AGENT_SECRET, key).await;
        assert!(
            !logged.contains(&secret) && !logged.contains("p%40ss"),
            "{key} is in a log"
        );
    }

    assert_interrupted_purge_is_resumable(&fleet).await;
    assert!(
        !edge.exists("deploy", "shop/web").await
            && !edge.exists("configmap", "shop/settings").await
    );
    wait_for_log_after(&agent, 0, "used, revoked or unknown").await;
}

async fn assert_interrupted_purge_is_resumable(fleet: &Fleet) {
    let hub = &fleet.hub;
    let edge = &fleet["edge"];
    hub.patch(
        "fleetrole",
        "reader",
        json!({"spec": {"placement": {"extraKinds": ["LimitRange"]}}}),
    )
    .await;
    hub.apply(build_binding(
        "shop",
        json!({"tenants": ["shop"], "subjects": null, "namespaces": null}),
    ))
    .await;
    let limits = json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "limits"}});
    hub.apply(build_selective_deployment(
        "shop/limits",
        json!({"manifests": [limits]}),
    ))
    .await;
    edge.wait_for_object("limitrange", "shop/limits").await;
    hub.wait_for_match("mcl", "edge", |member| {
        as_array(&member["status"]["kinds"])
            .iter()
            .any(|kind| as_str(kind).contains("LimitRange"))
    })
    .await;

    let set_rules = async |rules: Value, expected: &str| {
        edge.patch("clusterrole", "landfall-default", json!({ "rules": rules }))
            .await;
        let account = "--as=system:serviceaccount:landfall-system:landfall-default";
        let query_delete_permission = async || {
            edge.kubectl(&["auth", "can-i", account, "delete", "limitranges"])
                .await
                .stdout
        };
        wait_until_eq(
            "the agent's permission to delete is updated",
            format!("{expected}\n"),
            query_delete_permission,
        )
        .await;
    };
    let rules = edge.get("clusterrole", "landfall-default").await["rules"].take();
    set_rules(
        json!([
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
        ]),
        "no",
    )
    .await;
    assert!(
        fleet
            .cli(&["leave", "edge", "--purge"])
            .await
            .expect_failure()
            .contains("run this again")
    );
    hub.wait_for_deletion("mcl", "edge").await;
    set_rules(rules, "yes").await;
    fleet
        .cli(&["leave", "edge", "--purge"])
        .await
        .expect_success();
    assert!(!edge.exists("limitrange", "shop/limits").await);
}
