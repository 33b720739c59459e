//! Selectors: `near`, `count`, `spreadBy` and `polygon`.

use landfall_lab::*;

use super::FLEET;
use crate::support::scope::{assert_pods_retained, build_deployment_with_cpu, build_job};

/// Builds a selector for the `count` nodes nearest to Lyon.
pub fn build_near_lyon_selector(count: u32) -> Value {
    let City { lat, lon, .. } = City::from_name("Lyon");
    json!({"near": {"lat": lat, "lon": lon}, "count": count})
}

/// Builds a spec that runs one pod of `web` on each node that `selectors` select.
pub fn build_per_node_spec(selectors: &[Value]) -> Value {
    json!({
        "manifests": [build_deployment("web", 1)],
        "selectors": selectors,
        "replicas": "PerNode",
    })
}

#[test]
fn nearest_nodes_are_selected_and_not_displaced_by_new_node() {
    FLEET.run_scoped(async |scope| {
        scope
            .add_city_nodes("west", &["Paris", "Grenoble", "Marseille"])
            .await;
        scope
            .add_city_nodes("east", &["Geneva", "Berlin", "Milan"])
            .await;
        scope.wait_for_node_count(6).await;
        scope
            .deploy("web", build_per_node_spec(&[build_near_lyon_selector(3)]))
            .await;
        scope.wait_until_ready("web").await;
        let pods = scope
            .wait_for_pod_nodes("web", &["grenoble", "geneva", "marseille"])
            .await;
        let west = scope.get_placement("web", "west").await;
        assert_eq!(
            west["nodes"],
            json!([scope.node_name("grenoble"), scope.node_name("marseille")])
        );
        assert_eq!(
            (&west["readyPods"], &west["desiredPods"]),
            (&json!(2), &json!(2))
        );

        scope.add_city_nodes("east", &["Lyon"]).await;
        scope.wait_for_node_count(7).await;
        scope.wait_until_idle().await;
        assert_eq!(scope.get_pod_nodes("web").await, pods);
    });
}

#[test]
fn spread_uses_every_domain_before_reusing_one() {
    FLEET.run_scoped(async |scope| {
        scope
            .add_city_nodes("west", &["Lyon", "Grenoble", "Marseille"])
            .await;
        scope.add_city_nodes("east", &["Geneva", "Berlin"]).await;
        scope.wait_for_node_count(5).await;
        let mut selector = build_near_lyon_selector(4);
        selector["spreadBy"] = "country".into();
        scope
            .deploy("web", build_per_node_spec(&[selector.clone()]))
            .await;
        scope
            .wait_for_pod_nodes("web", &["lyon", "geneva", "berlin", "grenoble"])
            .await;

        selector["maxPerDomain"] = 1.into();
        scope.deploy("web", build_per_node_spec(&[selector])).await;
        scope
            .wait_for_message_fragment("web", "Placed=False/TooFewNodes", "3 of 4 nodes")
            .await;
        scope
            .wait_for_pod_nodes("web", &["lyon", "geneva", "berlin"])
            .await;
    });
}

#[test]
fn counted_selectors_select_disjoint_nodes() {
    FLEET.run_scoped(async |scope| {
        scope
            .add_city_nodes("west", &["Lyon", "Paris", "Madrid"])
            .await;
        scope.wait_for_node_count(3).await;
        scope
            .deploy(
                "web",
                build_per_node_spec(&[
                    build_near_lyon_selector(1),
                    json!({"countries": ["FR"], "count": 1}),
                ]),
            )
            .await;
        scope.wait_until_ready("web").await;
        scope.wait_for_pod_nodes("web", &["lyon", "paris"]).await;
    });
}

#[test]
fn polygons_and_circles_select_exactly_contained_nodes() {
    FLEET.run_scoped(async |scope| {
        scope
            .add_city_nodes(
                "west",
                &["Paris", "Lyon", "Nantes", "Berlin", "Suva", "Oslo"],
            )
            .await;
        for (name, lat, lon) in [
            ("apia", -13.8, -171.8),
            ("arctic-east", 88.0, 170.0),
            ("arctic-west", 88.0, -10.0),
        ] {
            scope
                .add_node("west", name, |node| node.coordinates(lat, lon))
                .await;
        }
        let ring = |west: i32, south: i32, east: i32, north: i32| {
            vec![
                [west, south],
                [east, south],
                [east, north],
                [west, north],
                [west, south],
            ]
        };
        let polygon = |rings: Value| json!({"polygon": {"type": "Polygon", "coordinates": rings}});
        let france = ring(-3, 43, 7, 50);
        let around_paris = ring(2, 48, 3, 49);
        let clockwise: Vec<_> = around_paris.iter().rev().collect();
        let parts = json!({
            "type": "MultiPolygon",
            "coordinates": [[around_paris], [ring(13, 52, 14, 53)]],
        });
        let shapes: [(_, _, &[_]); 6] = [
            (
                "hole",
                polygon(json!([france, around_paris])),
                &["lyon", "nantes"],
            ),
            ("clockwise", polygon(json!([clockwise])), &["paris"]),
            (
                "unclosed",
                polygon(json!([france[..4]])),
                &["lyon", "nantes", "paris"],
            ),
            (
                "parts",
                json!({"polygon": {"type": "Feature", "geometry": parts}}),
                &["berlin", "paris"],
            ),
            (
                "antimeridian",
                polygon(json!([ring(175, -20, -170, -10)])),
                &["apia", "suva"],
            ),
            (
                "pole",
                json!({"near": {"lat": 89, "lon": 0, "radiusKm": 400}}),
                &["arctic-east", "arctic-west"],
            ),
        ];
        scope.wait_for_node_count(9).await;
        for (name, selector, _) in &shapes {
            scope
                .deploy(
                    name,
                    json!({
                        "manifests": [build_workload("DaemonSet", name)],
                        "selectors": [selector],
                    }),
                )
                .await;
        }
        for (name, _, nodes) in shapes {
            scope.wait_until_ready(name).await;
            scope.wait_for_pod_nodes(name, nodes).await;
        }
    });
}

#[test]
fn shortfall_is_reported_and_filled_by_new_nodes() {
    FLEET.run_scoped(async |scope| {
        let mut spec = build_per_node_spec(&[json!({"countries": ["FR"], "count": 2})]);
        spec["manifests"] = json!([build_deployment_with_cpu("web", 1, "2")]);
        scope.add_city_nodes("east", &["Berlin"]).await;
        scope
            .add_node("west", "small", |node| node.city("Lille").cpu(1))
            .await;
        scope
            .add_node("west", "tainted", |node| {
                node.city("Nantes").taint("gpu", "true", "NoSchedule")
            })
            .await;
        scope.deploy("web", spec).await;
        scope
            .wait_for_condition_message("web", "Placed=False/NoMatchingNodes")
            .await;
        scope.wait_for_pod_nodes("web", &[]).await;

        scope.add_city_nodes("west", &["Paris"]).await;
        for fragment in [
            "1 of 2 nodes",
            "outside FR",
            "1 lacks cpu",
            "1 is tainted gpu",
        ] {
            scope
                .wait_for_message_fragment("web", "Placed=False/TooFewNodes", fragment)
                .await;
        }
        let before = scope.wait_for_pod_nodes("web", &["paris"]).await;

        scope.add_city_nodes("east", &["Lyon"]).await;
        scope.wait_until_ready("web").await;
        assert_pods_retained(
            &before,
            &scope.wait_for_pod_nodes("web", &["lyon", "paris"]).await,
            &["paris"],
        );
    });
}

#[test]
fn node_selector_is_injected_into_every_workload_kind() {
    FLEET.run_scoped(async |scope| {
        scope
            .add_city_nodes("west", &["Berlin", "Madrid", "Oslo", "Milan"])
            .await;
        scope.wait_for_node_count(4).await;
        let cron_job = json!({
            "apiVersion": "batch/v1",
            "kind": "CronJob",
            "metadata": {"name": "cronjob"},
            "spec": {
                "schedule": "@yearly",
                "suspend": true,
                "jobTemplate": {"spec": build_job("cronjob")["spec"]},
            },
        });
        let mut manifests = vec![build_job("job"), cron_job];
        manifests.extend(
            ["Deployment", "DaemonSet", "StatefulSet", "ReplicaSet"]
                .map(|kind| build_workload(kind, &kind.to_lowercase())),
        );
        scope
            .deploy(
                "all",
                json!({"manifests": manifests, "selectors": [{"countries": ["NO"], "count": 1}]}),
            )
            .await;
        scope.wait_until_ready("all").await;
        scope["west"]
            .kubectl(&[
                "-n",
                &scope.namespace,
                "create",
                "job",
                "now",
                "--from=cronjob/cronjob",
            ])
            .await
            .expect_success();
        for manifest in &manifests {
            scope
                .wait_for_pod_nodes(get_name(manifest), &["oslo"])
                .await;
        }

        scope.delete_deployment("all").await;
        for manifest in manifests
            .iter()
            .filter(|manifest| manifest["kind"] != "CronJob")
        {
            scope.wait_for_pod_nodes(get_name(manifest), &[]).await;
        }
    });
}
