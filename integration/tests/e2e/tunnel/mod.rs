//! Members that the hub reaches only through their agent's tunnel.

mod balancer;
mod chart;
mod credentials;
mod outages;
mod workloads;

use std::time::Duration;

use balancer::Balancer;
use landfall_lab::*;

const AGENT_SECRET: &str = "landfall-system/landfall-agent-default";

/// Starts a replica that accepts agents, behind `balancer`.
async fn start_replica(fleet: &Fleet, balancer: &Balancer) -> Landfall {
    fleet
        .start_landfall(&[
            "--tunnel-listen",
            &balancer.add_backend(),
            "--log-level=trace",
        ])
        .await
}

/// Runs `join --agent` and returns the manifests that it prints.
async fn create_agent_manifests(
    fleet: &Fleet,
    name: &str,
    balancer: &Balancer,
    args: &[&str],
) -> String {
    fleet
        .cli(&["join", name, "--agent", "--hub-url", &balancer.url()])
        .args(args)
        .await
        .expect_success()
}

async fn apply_manifests(member: &Cluster, manifests: &str) {
    member
        .kubectl(&["apply", "-f", "-"])
        .stdin(manifests)
        .await
        .expect_success();
}

/// Builds the agent's command with trace logging, so that tests can check the log for leaks.
async fn build_agent_command(fleet: &Fleet, member: &Cluster) -> Cmd {
    fleet
        .build_agent_command(member)
        .await
        .args(["--log-level=trace"])
}

/// Returns the decoded value of `key` in `secret`, or "" if it is absent.
async fn read_secret_key(cluster: &Cluster, secret: &str, key: &str) -> String {
    use base64::prelude::*;
    let value = BASE64_STANDARD
        .decode(as_str(&cluster.get("secret", secret).await["data"][key]))
        .unwrap();
    String::from_utf8(value).unwrap()
}

/// Waits until `process` has logged `fragment` after byte `offset` of its log.
async fn wait_for_log_after(process: &Process, offset: usize, fragment: &str) {
    let check_log = async || {
        let log = process.read_log();
        check_that(log[offset..].contains(fragment), log)
    };
    wait_until(&format!("the log contains {fragment:?}"), check_log).await;
}

async fn is_member_ready(landfall: &Landfall, member: &str) -> bool {
    landfall
        .scrape_metric("landfall_member_ready", &[("member", member)])
        .await
        == Some(1.0)
}

/// Deploys a ConfigMap with `value` and waits for it in `member`, which proves that the tunnel is
/// connected.
async fn assert_config_map_propagates(fleet: &Fleet, member: &Cluster, value: &str) {
    fleet.hub.ensure_namespace("shop").await;
    fleet
        .hub
        .apply(build_selective_deployment(
            "shop/settings",
            json!({"manifests": [build_config_map("settings", value)]}),
        ))
        .await;
    member
        .wait_for_match("configmap", "shop/settings", |actual| {
            actual["data"]["value"] == value
        })
        .await;
}
