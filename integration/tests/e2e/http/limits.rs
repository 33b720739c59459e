//! Malformed and oversized requests, the stream limit, and graceful shutdown.

use landfall_lab::*;

use super::{expect_problem, stream::EventStream};
use crate::support::shared_fleet::{Fixture, SharedFleet};

static FLEET: SharedFleet = SharedFleet::new(|| Box::pin(start_fixture()));

async fn start_fixture() -> Fixture {
    let fleet = Fleet::builder(&[]).start().await;
    let landfall = fleet.start_landfall(&[]).await;
    Fixture::new(fleet, landfall)
}

#[test]
fn event_streams_are_limited_per_user() {
    FLEET.run(
        async |Fixture {
                   fleet, landfall, ..
               }| {
            let admin = fleet.hub.token("admin");
            let mut streams = Vec::new();
            for _ in 0..16 {
                streams.push(EventStream::open(landfall, admin).await);
            }
            assert!(
                expect_problem(&landfall.get("/api/v1/events").await, 429).contains("16 per user")
            );
            streams[0] = EventStream::open(landfall, fleet.hub.token("alice")).await;
            wait_until(
                "a closed stream no longer counts against the limit",
                async || {
                    landfall
                        .send_streaming(landfall.build_request("GET", admin, "/api/v1/events"), "")
                        .await
                        .unwrap()
                        .status()
                        == 200
                },
            )
            .await;
        },
    );
}

#[test]
fn shutdown_ends_streams_and_deletes_endpoint_lease() {
    FLEET.run_exclusive(
        async |Fixture {
                   fleet, landfall, ..
               }| {
            let mut streams = Vec::new();
            for user in ["alice", "bob"] {
                streams.push(EventStream::open(landfall, fleet.hub.token(user)).await);
            }
            let count_endpoint_leases = async || {
                fleet
                    .hub
                    .list_by_label("lease", "landfall-system", "landfall.dev/api")
                    .await
                    .len()
            };
            wait_until_eq("the endpoint Lease exists", 1, count_endpoint_leases).await;
            assert!(landfall.stop().await.success());
            for stream in streams {
                stream.wait_for_end().await;
            }
            let log = landfall.read_log();
            assert!(!log.is_empty());
            assert!(
                log.lines().all(|line| line
                    .parse::<Value>()
                    .is_ok_and(|line| line["level"].is_string())),
                "{log}"
            );
            assert_eq!(count_endpoint_leases().await, 0);
            landfall.restart().await;
        },
    );
}

#[test]
fn invalid_urls_return_problem_details() {
    FLEET.run(async |Fixture { landfall, .. }| {
        let long = format!("/api/v1/clusters/{}", "a".repeat(254));
        for (path, status, cause) in [
            ("/api/v1/nodes?limit=0", 400, "1 to 10000"),
            ("/api/v1/nodes?limit=10001", 400, "1 to 10000"),
            ("/api/v1/nodes?limit=many", 400, "1 to 10000"),
            ("/api/v1/placements?namepsace=shop", 400, "namepsace"),
            ("/api/v1/clusters/%ff", 400, "UTF-8"),
            (&long, 400, "253"),
            ("/api/v1/plan", 405, "method"),
            ("/api/v1/pods", 404, "/openapi.json"),
            ("/assets/../Cargo.toml", 404, "no such file"),
        ] {
            let detail = expect_problem(&landfall.get(path).await, status);
            assert!(detail.contains(cause), "{path}: {detail}");
        }
    });
}

#[test]
fn invalid_bodies_return_problem_details() {
    FLEET.run(async |Fixture { landfall, .. }| {
        let valid_body = build_selective_deployment(
            "shop/web",
            json!({"manifests": [build_deployment("web", 1)]}),
        )
        .to_string();
        let aliases = (1..20).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| {
            format!("{text}a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)
        });
        for (body, status, cause) in [
            ("#".repeat((4 << 20) + 1), 413, "4 MiB"),
            ("[".repeat(100_000), 400, "nested"),
            (aliases, 400, "aliases"),
            (String::new(), 400, "0 documents"),
            (format!("{valid_body}\n{valid_body}"), 400, "2 documents"),
            (build_deployment("web", 1).to_string(), 422, "landfall wrap"),
            (
                build_selective_deployment(
                    "shop/web",
                    json!({"selectors": [{"contries": ["FR"]}]}),
                )
                .to_string(),
                422,
                "spec.selectors[0].contries",
            ),
        ] {
            let detail = expect_problem(&landfall.post("/api/v1/plan", body).await, status);
            assert!(detail.contains(cause), "{cause}: {detail}");
        }
        assert!(
            expect_problem(
                &landfall
                    .post("/api/v1/plan?namespace=bank", &valid_body)
                    .await,
                422
            )
            .contains("bank")
        );
    });
}

#[test]
fn page_has_content_security_policy_and_etag() {
    FLEET.run(async |Fixture { landfall, .. }| {
        let page = landfall.get_as("", "/").await;
        assert!(
            page.header("content-security-policy")
                .starts_with("default-src 'self';"),
            "{page}"
        );
        let conditional_request = landfall
            .build_request("GET", "", "/")
            .header("if-none-match", page.header("etag"));
        assert_eq!(landfall.send(conditional_request, "").await.status, 304);
    });
}
