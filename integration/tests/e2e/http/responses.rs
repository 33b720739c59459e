//! The responses that an administrator receives.

use landfall_lab::*;

use super::{collect_field, expect_problem, openapi::OpenApiValidator, stream::EventStream};
use crate::support::shared_fleet::{Fixture, SharedFleet};

const PLACEMENT_ROUTE: &str = "/api/v1/placements/{namespace}/{name}";

static FLEET: SharedFleet = SharedFleet::new(|| Box::pin(start_fixture()));

fn build_web_spec() -> Value {
    json!({
        "manifests": [build_deployment("web", 1)],
        "selectors": [{"countries": ["France"], "count": 1}],
    })
}

async fn start_fixture() -> Fixture {
    let fleet = Fleet::builder(&["eu"]).with_controllers().start().await;
    fleet["eu"].add_nodes(&["Berlin", "Madrid", "Paris"]).await;
    fleet["eu"]
        .add_node(
            Node::new("lyon-1")
                .city("Lyon")
                .taint("gpu", "true", "NoSchedule"),
        )
        .await;
    fleet["eu"].add_node(Node::new("nowhere").cpu(3)).await;
    fleet.register_member("eu", &[("env", "prod")]).await;
    fleet
        .register_kubeconfig("broken", "not a kubeconfig", &[])
        .await;
    let landfall = fleet.start_landfall(&[]).await;

    fleet.hub.ensure_namespace("shop").await;
    fleet
        .hub
        .apply(build_selective_deployment("shop/web", build_web_spec()))
        .await;
    let files = json!({
        "manifests": [build_config_map("files", "1")],
        "clusters": {"matchLabels": {"env": "prod"}},
    });
    fleet
        .hub
        .apply(build_selective_deployment("shop/files", files))
        .await;
    fleet
        .hub
        .apply(
            "{apiVersion: landfall.dev/v1alpha1, kind: FleetRoleBinding, metadata: {name: oncall}, \
         spec: {clusters: {}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: Group, \
         name: oncall}], clusterWide: true}}",
        )
        .await;
    fleet.wait_for_condition("shop/web", "Ready=True").await;
    fleet.wait_for_condition("shop/files", "Ready=True").await;
    fleet
        .hub
        .wait_for_match("fleetrolebinding", "oncall", |binding| {
            binding["status"]["observedGeneration"] == 1
        })
        .await;
    fleet
        .wait_for_member_condition("broken", "Ready=False")
        .await;
    Fixture::new(fleet, landfall)
}

#[test]
fn every_route_conforms_to_openapi_document() {
    FLEET.run_exclusive(
        async |Fixture {
                   fleet, landfall, ..
               }| {
            // Cause one event of each kind, and revert the changes.
            let mut events = EventStream::open(landfall, fleet.hub.token("admin")).await;
            let node = fleet["eu"].add_nodes(&["Oslo"]).await.remove(0);
            events
                .read_until(json!({"kind": "Nodes", "cluster": "eu"}))
                .await;
            let spec = json!({"manifests": [build_config_map("temporary", "1")]});
            fleet
                .hub
                .apply(build_selective_deployment("shop/temporary", spec))
                .await;
            let changes = events
                .read_until(json!({"kind": "Placement", "namespace": "shop", "name": "temporary"}))
                .await;
            fleet["eu"].delete("node", &node).await;
            fleet.hub.delete("sd", "shop/temporary").await;
            fleet.hub.wait_for_deletion("sd", "shop/temporary").await;
            fleet.wait_for_quiescence().await;

            let mut validator = OpenApiValidator::fetch(landfall).await;
            for change in &changes {
                validator.validate_body("get", "/api/v1/events", 200, "text/event-stream", change);
            }
            validator.validate_response(
                "post",
                "/api/v1/plan",
                &landfall
                    .post(
                        "/api/v1/plan",
                        build_selective_deployment("shop/new", build_web_spec()),
                    )
                    .await,
            );
            validator.validate_response(
                "post",
                "/api/v1/plan",
                &landfall.post("/api/v1/plan", "{").await,
            );
            validator.validate_response(
                "get",
                PLACEMENT_ROUTE,
                &landfall.get("/api/v1/placements/shop/none").await,
            );
            for route in validator
                .list_unvalidated_routes()
                .into_iter()
                .map(String::from)
                .collect::<Vec<_>>()
            {
                let path = route
                    .replace("{namespace}/{name}", "shop/web")
                    .replace("{name}", "eu")
                    .replace("proof", "proof?challenge=a");
                validator.validate_response("get", &route, &landfall.get(&path).await);
            }
            assert_eq!(validator.list_unvalidated_routes(), [""; 0]);
        },
    );
}

#[test]
fn cluster_and_node_routes_describe_fleet() {
    FLEET.run(async |Fixture { landfall, .. }| {
        let clusters = landfall.get("/api/v1/clusters").await.expect_success();
        assert_eq!(collect_field(&clusters["items"], "name"), ["broken", "eu"]);
        assert_eq!(
            (
                &clusters["items"][0]["ready"],
                as_str(&clusters["items"][0]["reason"])
            ),
            (&json!(false), "InvalidKubeconfig")
        );
        let eu = landfall.get("/api/v1/clusters/eu").await.expect_success();
        assert_eq!(
            json!([eu["ready"], eu["nodes"], eu["labels"]["env"]]),
            json!([true, 5, "prod"])
        );
        assert!(
            eu["lastContact"].is_string() && eu["lat"].is_number(),
            "{eu}"
        );
        assert!(expect_problem(&landfall.get("/api/v1/clusters/mars").await, 404).contains("mars"));

        let nodes = &landfall
            .get("/api/v1/nodes?cluster=eu")
            .await
            .expect_success()["items"];
        assert_eq!(
            collect_field(nodes, "name"),
            ["berlin-1", "lyon-1", "madrid-1", "nowhere", "paris-1"]
        );
        let nowhere = &nodes[3];
        let paris = &nodes[4]["place"];
        assert_eq!(
            json!([nowhere["place"], nowhere["room"]["cpuMillis"]]),
            json!([{"source": "Unknown"}, 3000])
        );
        assert_eq!(
            ["source", "city", "country", "continent"].map(|field| as_str(&paris[field])),
            ["Node", "Paris", "FR", "Europe"]
        );
    });
}

#[test]
fn placement_metrics_and_access_routes_describe_workloads() {
    FLEET.run(async |Fixture { landfall, .. }| {
        let web = landfall
            .get("/api/v1/placements/shop/web")
            .await
            .expect_success();
        assert_eq!(
            json!([web["ready"], web["readyPods"], web["areas"]]),
            json!([true, 1, [{"countries": ["FR"]}]])
        );
        assert_eq!(
            web["placements"][0]["selected"],
            json!([{"name": "paris-1", "pods": 1, "readyPods": 1}])
        );
        for (query, expected) in [
            ("", &["files", "web"][..]),
            ("namespace=other", &[]),
            ("cluster=eu", &["files", "web"]),
            ("cluster=broken", &[]),
            ("node=paris-1", &["files", "web"]),
            ("node=berlin-1", &["files"]),
        ] {
            let list = landfall
                .get(&format!("/api/v1/placements?{query}"))
                .await
                .expect_success();
            assert_eq!(collect_field(&list["items"], "name"), expected, "{query}");
        }
        let metrics = &landfall.get("/api/v1/metrics").await.expect_success()["items"][1];
        assert_eq!(
            json!([metrics["states"], metrics["members"][0]["revision"]]),
            json!([{"Ready": 1}, 1])
        );
        assert_eq!(
            collect_field(
                &landfall.get("/api/v1/access").await.expect_success()["items"],
                "name"
            ),
            ["oncall"]
        );
        assert_eq!(
            landfall
                .get("/api/v1/access?cluster=mars")
                .await
                .expect_success()["items"],
            json!([])
        );
    });
}

#[test]
fn explain_route_reports_failed_step_per_node() {
    FLEET.run(async |Fixture { landfall, .. }| {
        let members = &landfall
            .get("/api/v1/placements/shop/web/explain")
            .await
            .expect_success()["items"];
        assert_eq!(
            (
                collect_field(members, "cluster"),
                collect_field(members, "step")
            ),
            (vec!["broken", "eu"], vec!["reachable", ""])
        );
        let nodes = &members[1]["nodes"];
        assert_eq!(
            collect_field(nodes, "step"),
            ["place", "fit", "place", "place", ""],
            "{nodes}"
        );
        assert!(
            as_str(&nodes[0]["message"]).contains("in DE")
                && as_str(&nodes[1]["message"]).contains("gpu"),
            "{nodes}"
        );
    });
}

#[test]
fn list_routes_are_paginated() {
    FLEET.run(async |Fixture { landfall, .. }| {
        for (route, field) in [
            ("clusters", "name"),
            ("nodes", "name"),
            ("placements", "name"),
            ("placements/shop/web/explain", "cluster"),
        ] {
            let full_list = landfall
                .get(&format!("/api/v1/{route}"))
                .await
                .expect_success();
            assert!(
                as_array(&full_list["items"]).len() > 1,
                "{route} needs several pages: {full_list}"
            );
            let mut continue_token = String::new();
            for expected in collect_field(&full_list["items"], field) {
                let page = landfall
                    .get(&format!(
                        "/api/v1/{route}?limit=1&continue={continue_token}"
                    ))
                    .await
                    .expect_success();
                assert_eq!(collect_field(&page["items"], field), [expected]);
                continue_token = as_str(&page["continue"]).to_owned();
            }
            assert_eq!(continue_token, "", "the last page of {route} continues");
        }
    });
}
