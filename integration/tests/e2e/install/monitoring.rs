//! The Prometheus alerts, the Grafana dashboard and the documented metrics.

use std::collections::BTreeSet;

use landfall_lab::*;

use super::{read_repository_file, release::Release, resolve_repository_path};

#[tokio::test]
async fn alert_rules_pass_promtool_tests() {
    Cmd::new(find_tool("promtool"))
        .args([
            "test",
            "rules",
            &resolve_repository_path("config/prometheus/alerts.test.yaml"),
        ])
        .await
        .expect_success();
}

/// Returns the Landfall metric names that occur in `text`.
fn find_metric_names(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("landfall_"))
        .collect()
}

#[tokio::test]
async fn prometheus_scrapes_every_referenced_metric() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    eu.add_nodes(&["Paris"]).await;
    // The credential expiry metric is exported only for a token that expires.
    fleet
        .register_kubeconfig(
            "eu",
            eu.kubeconfig()
                .with_token(&eu.create_revocable_token().await),
            &[],
        )
        .await;
    let release = Release::install(&fleet, &[]).await;
    hub.ensure_namespace("shop").await;
    hub.apply(build_selective_deployment(
        "shop/web",
        json!({"manifests": [build_config_map("web", "one")]}),
    ))
    .await;
    fleet.wait_for_condition("shop/web", "Ready=True").await;

    let exposition = release.get("none", "/metrics").await.expect_success();
    Cmd::new(find_tool("promtool"))
        .args(["check", "metrics"])
        .stdin(&exposition)
        .await
        .expect_success();
    let manual = read_repository_file("docs/metrics.md");
    for family in exposition
        .lines()
        .filter(|line| line.starts_with("# TYPE"))
        .flat_map(find_metric_names)
    {
        assert!(
            find_metric_names(&manual).contains(family),
            "docs/metrics.md lacks {family}"
        );
    }

    let scrape = json!({
        "job_name": "landfall",
        "scheme": "https",
        "tls_config": {"ca_file": release.ca, "server_name": "landfall.landfall-system.svc"},
        "static_configs": [{"targets": [release.port.to_string()]}],
    });
    let config = fleet.write_file(
        "prometheus.yaml",
        json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}).to_string(),
    );
    let port = Port::reserve();
    let _prometheus = Cmd::new(find_tool("prometheus"))
        .args([
            format!("--config.file={config}"),
            format!("--storage.tsdb.path={config}.data"),
            format!("--web.listen-address={port}"),
        ])
        .spawn();
    let wait_for_samples = async |query: &str| {
        wait_until(query, async || {
            let arguments = [
                "query",
                "instant",
                "-o",
                "json",
                &format!("http://{port}"),
                query,
            ];
            let response = Cmd::new(find_tool("promtool")).args(arguments).await;
            check_that(response.stdout.contains("\"value\""), response)
        })
        .await
    };

    for metric in
        find_metric_names(&(read_repository_file("config/prometheus/alerts.yaml") + &manual))
    {
        wait_for_samples(&format!("{{__name__=~\"{metric}(_count)?\"}}")).await;
    }
    let dashboard: Value =
        serde_json::from_str(&read_repository_file("config/grafana/dashboard.json")).unwrap();
    let targets: Vec<_> = as_array(&dashboard["panels"])
        .iter()
        .flat_map(|panel| as_array(&panel["targets"]))
        .collect();
    assert!(!targets.is_empty());
    for target in targets {
        wait_for_samples(
            &as_str(&target["expr"])
                .replace("$job", "landfall")
                .replace("$__rate_interval", "1m"),
        )
        .await;
    }
}
