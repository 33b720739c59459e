//! Selectors with `count` select only nodes that have the resources to run the pods.

use futures::future::join_all;
use landfall_lab::*;

use super::{FLEET, selectors::build_near_lyon_selector};
use crate::support::scope::{assert_pods_retained, build_deployment_with_cpu, pod_spec_mut};

#[test]
fn large_pod_is_assigned_to_node_that_fits_it() {
    FLEET.run_scoped(async |scope| {
        for index in 0..10 {
            scope
                .add_node("west", &format!("small-{index}"), |node| node.cpu(8))
                .await;
        }
        for name in ["large-0", "large-1"] {
            scope.add_node("east", name, |node| node.cpu(16)).await;
        }
        scope.wait_for_node_count(12).await;
        scope
            .deploy(
                "counted",
                json!({
                    "manifests": [build_deployment_with_cpu("counted", 1, "12")],
                    "selectors": [{"count": 1}],
                }),
            )
            .await;
        scope.wait_until_ready("counted").await;
        scope
            .deploy(
                "total",
                json!({
                    "manifests": [build_deployment_with_cpu("total", 1, "12")],
                    "selectors": [{}],
                    "replicas": "Total",
                }),
            )
            .await;
        scope.wait_until_ready("total").await;

        let mut nodes: Vec<_> = scope
            .get_pod_nodes("counted")
            .await
            .into_values()
            .chain(scope.get_pod_nodes("total").await.into_values())
            .collect();
        nodes.sort();
        assert_eq!(nodes, ["large-0", "large-1"]);
    });
}

#[test]
fn concurrent_scheduling_and_failover_never_overcommit() {
    FLEET.run_scoped(async |scope| {
        let names: Vec<_> = (0..15).map(|index| format!("app-{index}")).collect();
        let wait_for_distribution = async |large_node: &str, small_node: &str| {
            wait_until_eq(
                "every pod is bound",
                [vec![small_node; 5], vec![large_node; 10]].concat(),
                async || {
                    let pods = join_all(names.iter().map(|name| scope.get_pod_nodes(name))).await;
                    let mut nodes: Vec<_> = pods
                        .into_iter()
                        .flat_map(|pods| pods.into_values())
                        .collect();
                    nodes.sort();
                    nodes
                },
            )
            .await;
            join_all(names.iter().map(|name| scope.wait_until_ready(name))).await;
        };
        scope.add_node("west", "ten", |node| node.cpu(10)).await;
        scope.add_node("east", "five", |node| node.cpu(5)).await;
        scope.wait_for_node_count(2).await;
        let spec = |name| {
            json!({
                "manifests": [build_deployment_with_cpu(name, 1, "1")],
                "selectors": [{"count": 1}],
                "failover": {"nodeAfter": "1s"},
            })
        };
        join_all(names.iter().map(|name| scope.deploy(name, spec(name)))).await;
        wait_for_distribution("ten", "five").await;

        scope
            .add_node("east", "spare-ten", |node| node.cpu(10))
            .await;
        scope
            .add_node("west", "spare-five", |node| node.cpu(5))
            .await;
        scope.wait_for_node_count(4).await;
        scope["west"]
            .mark_node_unreachable(&scope.node_name("ten"))
            .await;
        scope["east"]
            .mark_node_unreachable(&scope.node_name("five"))
            .await;
        wait_for_distribution("spare-ten", "spare-five").await;
    });
}

#[test]
fn own_pods_do_not_count_against_available_resources() {
    FLEET.run_scoped(async |scope| {
        scope
            .add_node("west", "lyon", |node| node.city("Lyon").cpu(4))
            .await;
        scope
            .add_node("east", "berlin", |node| node.city("Berlin").cpu(64))
            .await;
        scope.wait_for_node_count(2).await;
        let spec = |replicas| {
            json!({
                "manifests": [build_deployment_with_cpu("web", replicas, "1")],
                "selectors": [build_near_lyon_selector(1)],
            })
        };
        scope.deploy("web", spec(3)).await;
        scope.wait_until_ready("web").await;
        let before = scope.wait_for_pod_nodes("web", &["lyon"; 3]).await;

        scope.deploy("web", spec(4)).await;
        scope.wait_until_ready("web").await;
        assert_pods_retained(
            &before,
            &scope.wait_for_pod_nodes("web", &["lyon"; 4]).await,
            &["lyon"],
        );
    });
}

#[test]
fn selected_node_satisfies_pod_requirements() {
    FLEET.run_scoped(async |scope| {
        let make_suitable = |node: Node| {
            node.label("disk", "ssd")
                .resource("example.com/gpu", 1)
                .taint("gpu", "", "NoSchedule")
        };
        scope
            .add_node("west", "no-gpu", |node| {
                node.city("Lyon").label("disk", "ssd")
            })
            .await;
        scope
            .add_node("west", "no-ssd", |node| {
                make_suitable(node).city("Lyon").label("disk", "hdd")
            })
            .await;
        scope
            .add_node("west", "reserved", |node| {
                make_suitable(node)
                    .city("Lyon")
                    .taint("reserved", "", "NoSchedule")
            })
            .await;
        scope
            .add_node("west", "small", |node| {
                make_suitable(node).city("Lyon").cpu(2)
            })
            .await;
        scope
            .add_node("west", "cordoned", |node| make_suitable(node).city("Lyon"))
            .await;
        scope["west"]
            .set_node_cordoned(&scope.node_name("cordoned"), true)
            .await;
        scope
            .add_node("west", "far", |node| make_suitable(node).city("Tokyo"))
            .await;
        scope.wait_for_node_count(6).await;

        let mut web = build_deployment("web", 1);
        let pod = pod_spec_mut(&mut web);
        pod["nodeSelector"] = json!({"disk": "ssd"});
        pod["tolerations"] = json!([{"key": "gpu", "operator": "Exists"}]);
        pod["containers"][0]["resources"] = json!({"limits": {"example.com/gpu": 1}});
        pod["initContainers"] =
            json!([{"name": "init", "image": "init", "resources": {"requests": {"cpu": 3}}}]);
        scope
            .deploy(
                "web",
                json!({"manifests": [web], "selectors": [build_near_lyon_selector(1)]}),
            )
            .await;
        scope.wait_until_ready("web").await;
        scope.wait_for_pod_nodes("web", &["far"]).await;
        scope
            .wait_for_field(
                "west",
                ("deployment", "web"),
                "/spec/template/spec/nodeSelector/disk",
                "ssd",
            )
            .await;
    });
}

#[test]
fn host_port_is_reserved_once_per_node() {
    FLEET.run_scoped(async |scope| {
        // The default level, baseline, forbids host ports.
        let level = json!({
            "metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}},
        });
        scope.hub.patch("namespace", &scope.namespace, level).await;
        scope.add_city_nodes("west", &["Lyon", "Paris"]).await;
        scope.wait_for_node_count(2).await;
        let deploy_server = async |name, protocol: &str| {
            let mut server = build_deployment(name, 1);
            pod_spec_mut(&mut server)["containers"][0]["ports"] =
                json!([{"containerPort": 53, "hostPort": 53, "protocol": protocol}]);
            scope
                .deploy(
                    name,
                    json!({"manifests": [server], "selectors": [build_near_lyon_selector(1)]}),
                )
                .await;
        };
        for (name, protocol, node) in [
            ("first", "TCP", "lyon"),
            ("second", "TCP", "paris"),
            ("udp", "UDP", "lyon"),
        ] {
            deploy_server(name, protocol).await;
            scope.wait_for_pod_nodes(name, &[node]).await;
        }
        deploy_server("third", "TCP").await;
        scope
            .wait_for_message_fragment("third", "Placed=False", "port 53")
            .await;
        scope.delete_deployment("first").await;
        scope.wait_for_pod_nodes("third", &["lyon"]).await;
    });
}

#[test]
fn total_replicas_are_divided_by_available_resources() {
    FLEET.run_scoped(async |scope| {
        scope.add_node("west", "large", |node| node.cpu(8)).await;
        scope.add_node("east", "small", |node| node.cpu(4)).await;
        scope.wait_for_node_count(2).await;
        let spec = |replicas| {
            json!({
                "manifests": [build_deployment_with_cpu("web", replicas, "1")],
                "selectors": [{}],
                "replicas": "Total",
            })
        };
        scope.deploy("web", spec(6)).await;
        scope.wait_until_ready("web").await;
        let before = scope
            .wait_for_pod_nodes("web", &[&["large"; 4][..], &["small"; 2]].concat())
            .await;

        scope.deploy("web", spec(12)).await;
        scope.wait_until_ready("web").await;
        let after = scope
            .wait_for_pod_nodes("web", &[&["large"; 8][..], &["small"; 4]].concat())
            .await;
        assert_pods_retained(&before, &after, &["large", "small"]);
    });
}
