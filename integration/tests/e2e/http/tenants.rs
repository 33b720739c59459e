//! Responses contain only what the caller is authorized to read on the hub.

use landfall_lab::*;

use super::{
    collect_field, expect_problem, grant_hub_access, openapi::OpenApiValidator, stream::EventStream,
};
use crate::support::shared_fleet::{Fixture, SharedFleet};

/// No response to the tenant `shop` may contain this string.
const HIDDEN: &str = "hidden";

static FLEET: SharedFleet = SharedFleet::new(|| Box::pin(start_fixture()));

async fn start_fixture() -> Fixture {
    let fleet = Fleet::builder(&["eu", "hidden-member"]).start().await;
    fleet["eu"].add_nodes(&["Paris"]).await;
    fleet["eu"]
        .add_node(Node::new("hidden-berlin").city("Berlin"))
        .await;
    fleet["hidden-member"]
        .add_node(Node::new("hidden-tokyo").city("Tokyo"))
        .await;
    fleet.register_all_members().await;
    let landfall = fleet.start_landfall(&["--log-level=trace"]).await;
    fleet.hub.ensure_namespace("shop").await;
    grant_hub_access(
        &fleet,
        "alice",
        &["get", "list", "create"],
        "selectivedeployments",
        "shop",
    )
    .await;
    fleet.hub.ensure_namespace("hidden-bank").await;
    Fixture::new(fleet, landfall)
}

#[test]
fn responses_omit_other_tenants_and_unselected_members() {
    FLEET.run(
        async |Fixture {
                   fleet, landfall, ..
               }| {
            let mut events = EventStream::open(landfall, fleet.hub.token("alice")).await;

            let secret = json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": "key"},
                "stringData": {"a": "s3cr3t-data"},
            });
            let counted = json!({
                "manifests": [build_deployment("web", 1), secret],
                "selectors": [{"countries": ["FR"], "count": 1}],
            });
            let uncounted = json!({
                "manifests": [build_deployment("wide", 1)],
                "selectors": [{"continents": ["Europe"]}],
            });
            fleet
                .hub
                .apply(build_selective_deployment(
                    "hidden-bank/vault",
                    json!({"manifests": [build_config_map("vault", "1")]}),
                ))
                .await;
            fleet
                .wait_for_condition("hidden-bank/vault", "Ready=True")
                .await;
            for (key, spec) in [("shop/web", &counted), ("shop/wide", &uncounted)] {
                fleet
                    .hub
                    .apply(build_selective_deployment(key, spec.clone()))
                    .await;
                fleet.wait_for_condition(key, "Placed=True").await;
            }

            let mut responses = json!(
                events
                    .read_until(json!({"kind": "Placement", "namespace": "shop", "name": "wide"}))
                    .await
            )
            .to_string();
            let alice = fleet.hub.token("alice");
            let own = [
                "placements/shop/web",
                "placements/shop/wide",
                "placements/shop/web/explain",
                "placements/shop/wide/explain",
            ];
            let lists = [
                "clusters",
                "nodes",
                "placements",
                "placements?limit=1",
                "metrics",
                "access",
                "orphans",
            ];
            for route in [
                &own[..],
                &lists,
                &["placements/shop/web/explain?cluster=hidden-member"],
            ]
            .concat()
            {
                responses += &landfall
                    .get_as(alice, &format!("/api/v1/{route}"))
                    .await
                    .expect_success()
                    .to_string();
            }
            for spec in [&counted, &uncounted] {
                responses += &landfall
                    .post_as(
                        alice,
                        "/api/v1/plan",
                        build_selective_deployment("shop/wide", spec.clone()),
                    )
                    .await
                    .expect_success()
                    .to_string();
            }
            assert!(
                responses.contains("paris-1") && !responses.contains(HIDDEN),
                "{responses}"
            );
            assert_eq!(
                collect_field(
                    &landfall
                        .get_as(alice, "/api/v1/placements")
                        .await
                        .expect_success()["items"],
                    "name"
                ),
                ["web", "wide"]
            );
            assert_eq!(
                landfall
                    .get_as(fleet.hub.token("bob"), "/api/v1/placements")
                    .await
                    .expect_success()["items"],
                json!([])
            );

            grant_hub_access(fleet, "carol", &["list"], "memberclusters", "").await;
            grant_hub_access(fleet, "carol", &["get"], "selectivedeployments", "shop").await;
            let carol = fleet.hub.token("carol");
            let explained = landfall
                .get_as(carol, "/api/v1/placements/shop/web/explain")
                .await
                .text;
            assert!(explained.contains("hidden-tokyo"), "{explained}");
            assert!(
                expect_problem(
                    &landfall
                        .post_as(
                            carol,
                            "/api/v1/plan",
                            build_selective_deployment("shop/web", counted)
                        )
                        .await,
                    403
                )
                .contains("create")
            );

            let metrics = landfall.get_as("", "/metrics").await.text;
            assert!(
                !metrics.contains("shop") && !metrics.contains("bank"),
                "{metrics}"
            );
            let all_output = responses + &explained + &landfall.read_log();
            for credential in ["s3cr3t", alice, carol, fleet.hub.token("landfall")] {
                assert!(
                    !all_output.contains(credential),
                    "an output contains {credential}"
                );
            }
        },
    );
}

#[test]
fn unauthenticated_requests_are_rejected() {
    FLEET.run(async |Fixture { landfall, .. }| {
        let description = OpenApiValidator::fetch(landfall).await;
        let routes: Vec<_> = description
            .routes()
            .filter(|(_, route)| route.starts_with("/api/"))
            .collect();
        assert!(!routes.is_empty());
        for (method, route) in routes {
            for token in ["", "made-up", "landfall-certificate-v1.1.a.b"] {
                let path = route.replace(['{', '}'], "");
                let response = landfall
                    .send(landfall.build_request(method, token, &path), "")
                    .await;
                expect_problem(&response, 401);
                assert_eq!(response.header("www-authenticate"), "Bearer");
            }
        }
    });
}

/// The status is 403 whether or not the object exists.
#[test]
fn unauthorized_objects_are_forbidden() {
    FLEET.run(
        async |Fixture {
                   fleet, landfall, ..
               }| {
            let alice = fleet.hub.token("alice");
            let spec = json!({"manifests": [build_config_map("ledger", "1")]});
            fleet
                .hub
                .apply(build_selective_deployment("hidden-bank/ledger", spec))
                .await;
            fleet
                .wait_for_condition("hidden-bank/ledger", "Ready=True")
                .await;
            for route in [
                "placements/hidden-bank/ledger",
                "placements/hidden-bank/none",
                "placements/hidden-bank/ledger/explain",
                "placements?namespace=hidden-bank",
                "metrics?namespace=hidden-bank",
                "placements?node=hidden-berlin",
                "clusters/eu",
                "clusters/none",
                "nodes?cluster=eu",
            ] {
                assert!(
                    expect_problem(
                        &landfall.get_as(alice, &format!("/api/v1/{route}")).await,
                        403
                    )
                    .contains("alice")
                );
            }
            expect_problem(
                &landfall
                    .post_as(
                        alice,
                        "/api/v1/plan",
                        build_selective_deployment("hidden-bank/ledger", json!({})),
                    )
                    .await,
                403,
            );
            assert!(
                !landfall.read_log().contains(alice),
                "the log contains the token"
            );
        },
    );
}

#[tokio::test]
async fn authorization_fails_closed_on_revocation_and_hub_errors() {
    let fleet = Fleet::builder(&[]).start().await;
    let hub = fleet.hub.start_proxy();
    let landfall = fleet.spawn_landfall(&hub.kubeconfig(), &[]);
    landfall.wait_until_ready().await;
    fleet.hub.ensure_namespace("shop").await;
    grant_hub_access(&fleet, "alice", &["list"], "selectivedeployments", "shop").await;
    let get_status = async |token| {
        landfall
            .get_as(token, "/api/v1/placements?namespace=shop")
            .await
            .status
    };
    let alice = fleet.hub.token("alice");
    let service_account_token = fleet.hub.create_service_account_token("shop/robot").await;
    let stream = EventStream::open(&landfall, &service_account_token).await;
    assert_eq!(get_status(alice).await, 200);

    hub.fail_requests("tokenreviews", 500);
    assert_eq!(get_status(fleet.hub.token("admin")).await, 503);
    hub.clear_faults();
    assert_eq!(get_status(fleet.hub.token("admin")).await, 200);

    fleet
        .hub
        .delete("rolebinding", "shop/alice-selectivedeployments")
        .await;
    fleet.hub.delete("serviceaccount", "shop/robot").await;
    wait_until_eq("alice is refused", 403, async || get_status(alice).await).await;
    stream.wait_for_end().await;
    assert_eq!(get_status(&service_account_token).await, 401);
}
