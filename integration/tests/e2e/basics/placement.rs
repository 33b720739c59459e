//! Geographic placement of pods that the real scheduler binds.

use super::*;

#[tokio::test]
async fn pods_run_only_in_selected_country_as_nodes_change() {
    let fleet = Fleet::builder(&["eu", "us"])
        .with_controllers()
        .start()
        .await;
    let eu = &fleet["eu"];
    let us = &fleet["us"];
    eu.add_nodes(&["Paris", "Lyon", "Berlin", "Geneva"]).await;
    eu.add_node(Node::new("nowhere")).await;
    us.add_nodes(&["New York"]).await;
    fleet.register_all_members().await;
    let landfall = fleet.start_landfall(&[]).await;
    fleet.hub.ensure_namespace("shop").await;

    fleet
        .hub
        .apply(build_selective_deployment(
            "shop/web",
            build_france_spec(&[
                build_deployment("web", 4),
                build_workload("DaemonSet", "agent"),
            ]),
        ))
        .await;
    fleet.wait_for_condition("shop/web", "Ready=True").await;
    wait_until_eq("all pods are ready", 6, async || {
        eu.list_ready_pods("shop").await.len()
    })
    .await;
    assert_eq!(list_occupied_nodes(eu).await, ["lyon-1", "paris-1"]);
    assert!(us.list("deployments", "shop").await.is_empty());
    assert_ready_in_all_reports(&fleet, &landfall).await;

    // A new French node joins the selection, and no pod restarts.
    let pods = eu.list_uids("pods", "shop").await;
    let start_time = fleet.now();
    eu.add_nodes(&["Marseille", "Munich"]).await;
    fleet
        .hub
        .wait_for_match("sd", "shop/web", |deployment| {
            deployment["status"]["nodeCount"] == 3 && deployment["status"]["readyPods"] == 7
        })
        .await;
    assert_eq!(
        list_occupied_nodes(eu).await,
        ["lyon-1", "marseille-1", "paris-1"]
    );
    assert_uids_retained(&pods, &eu.list_uids("pods", "shop").await);
    let written: Vec<_> = eu
        .list_writes_since(start_time)
        .into_iter()
        .map(|write| write.name)
        .collect();
    assert_eq!(written, ["marseille-1"]);

    // A member joins the selection with its first French node.
    us.add_nodes(&["Lille"]).await;
    wait_until_eq("the member us runs the pods", ["lille-1"; 5], async || {
        us.list_pod_nodes("shop").await
    })
    .await;

    // A node that is relocated out of France loses its pods. Other nodes keep theirs.
    let mut retained_pods = eu.list_ready_pods("shop").await;
    retained_pods.retain(|pod| pod["spec"]["nodeName"] != "lyon-1");
    assert!(!retained_pods.is_empty());
    let milan_metadata = Node::new("lyon-1").city("Milan").0["metadata"].take();
    eu.patch("node", "lyon-1", json!({"metadata": milan_metadata}))
        .await;
    wait_until_eq(
        "the moved node is empty",
        ["marseille-1", "paris-1"],
        async || list_occupied_nodes(eu).await,
    )
    .await;
    wait_until_eq("the evicted pods are replaced", 6, async || {
        eu.list_ready_pods("shop").await.len()
    })
    .await;
    let current_pods = eu.list_uids("pods", "shop").await;
    assert!(
        retained_pods
            .iter()
            .all(|pod| current_pods.contains_key(get_name(pod))),
        "only {current_pods:?} are left"
    );

    fleet.hub.delete("sd", "shop/web").await;
    fleet.hub.wait_for_deletion("sd", "shop/web").await;
    for member in [eu, us] {
        assert!(
            !member.exists("deployment", "shop/web").await
                && !member.exists("daemonset", "shop/agent").await
        );
        wait_until_eq("no pod is left", 0, async || {
            member.list("pods", "shop").await.len()
        })
        .await;
        wait_until("no node label is left", async || {
            let labels: Value = member
                .list("nodes", "")
                .await
                .iter()
                .map(|n| n["metadata"]["labels"].clone())
                .collect();
            check_that(!labels.to_string().contains("landfall.dev"), labels)
        })
        .await;
        assert!(member.get("namespace", "shop").await["status"]["phase"] == "Active");
    }
}

/// Returns the nodes to which a pod in `shop` is bound, whether or not the pod is ready.
async fn list_occupied_nodes(member: &Cluster) -> Vec<String> {
    let pods = member.list("pods", "shop").await;
    let nodes = pods
        .iter()
        .filter_map(|pod| pod["spec"]["nodeName"].as_str().map(str::to_owned));
    nodes
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect()
}

/// Asserts that status, kubectl, the HTTP API and the metrics all report `shop/web` as ready.
async fn assert_ready_in_all_reports(fleet: &Fleet, landfall: &Landfall) {
    let deployment = fleet
        .hub
        .wait_for_match("sd", "shop/web", |deployment| {
            deployment["status"]["readyPods"] == 6
        })
        .await;
    let conditions = ["Placed", "Available", "Progressing", "Degraded", "Ready"];
    assert_eq!(
        conditions.map(|kind| as_str(&get_condition(&deployment, kind)["status"])),
        ["True", "True", "False", "False", "True"]
    );
    let [placement] = as_array(&deployment["status"]["placements"]) else {
        panic!("expected one placement in {deployment}")
    };
    let fields = ["cluster", "state", "nodeCount", "readyPods", "desiredPods"]
        .map(|field| &placement[field]);
    assert_eq!(json!(fields), json!(["eu", "Ready", 2, 6, 6]));

    fleet
        .hub
        .kubectl(&["wait", "sd/web", "-n", "shop", "--for=condition=Ready"])
        .await
        .expect_success();
    let table = fleet
        .hub
        .kubectl(&["get", "sd", "-n", "shop"])
        .await
        .expect_success();
    assert!(table.contains("READY") && table.contains("True"), "{table}");

    assert_eq!(landfall.get_as("", "/api/v1/placements").await.status, 401);
    let detail = landfall
        .get("/api/v1/placements/shop/web")
        .await
        .expect_success();
    let selected: Vec<_> = as_array(&detail["placements"][0]["selected"])
        .iter()
        .map(|node| &node["name"])
        .collect();
    assert_eq!(
        json!([detail["ready"], selected]),
        json!([true, ["lyon-1", "paris-1"]])
    );
    assert_eq!(
        landfall
            .scrape_metric("landfall_placements", &[("state", "Ready")])
            .await,
        Some(1.0)
    );
    assert_eq!(
        landfall
            .scrape_metric("landfall_member_ready", &[("member", "eu")])
            .await,
        Some(1.0)
    );
}

#[tokio::test]
async fn only_matching_node_keeps_workload_while_unavailable() {
    let fleet = Fleet::builder(&["edge"]).with_controllers().start().await;
    let edge = &fleet["edge"];
    edge.add_nodes(&["Berlin"]).await;
    fleet.register_all_members().await;
    let _landfall = fleet.start_landfall(&[]).await;
    fleet.hub.ensure_namespace("shop").await;
    fleet.wait_for_member_condition("edge", "Ready=True").await;

    let mut spec = build_france_spec(&[build_deployment("web", 1)]);
    spec["failover"] = json!({"nodeAfter": "1s"});
    fleet
        .hub
        .apply(build_selective_deployment("shop/web", spec))
        .await;
    assert_message_contains(
        &fleet
            .wait_for_condition("shop/web", "Placed=False/NoMatchingNodes")
            .await,
        "FR",
    );
    fleet.wait_for_condition("shop/web", "Ready=False").await;
    fleet.wait_for_barrier(&["edge"]).await;
    assert!(
        edge.list("deployments", "shop").await.is_empty()
            && edge.list("pods", "shop").await.is_empty()
    );

    edge.add_node(Node::new("only").city("Paris").cpu(2)).await;
    fleet.wait_for_condition("shop/web", "Ready=True").await;
    let pods = edge.list_uids("pods", "shop").await;
    let start_time = fleet.now();

    edge.set_node_cordoned("only", true).await;
    fleet.wait_for_barrier(&["edge"]).await;
    edge.set_node_cordoned("only", false).await;

    let container = json!({
        "name": "cpu-consumer",
        "image": "cpu-consumer",
        "resources": {"requests": {"cpu": "2"}},
    });
    let spec = json!({"nodeName": "only", "containers": [container]});
    edge.apply_in_namespace(
        "default",
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "cpu-consumer"},
            "spec": spec,
        }),
    )
    .await;
    fleet.wait_for_barrier(&["edge"]).await;

    edge.mark_node_unreachable("only").await;
    fleet
        .wait_for_condition("shop/web", "Available=False")
        .await;
    fleet
        .wait_for_condition("shop/web", "Progressing=False")
        .await;
    fleet.wait_for_barrier(&["edge"]).await;
    edge.mark_node_ready("only").await;
    fleet.wait_for_condition("shop/web", "Ready=True").await;

    assert_no_writes(edge.list_writes_since(start_time));
    assert_eq!(edge.list_uids("pods", "shop").await, pods);
}
