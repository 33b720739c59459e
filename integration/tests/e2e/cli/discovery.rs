//! How the CLI discovers the server and authenticates to it.

use landfall_lab::*;

use crate::{
    http::{collect_field, grant_hub_access},
    support::{
        assertions::assert_contains,
        shared_fleet::{Fixture, SharedFleet},
    },
};

static FLEET: SharedFleet = SharedFleet::new(|| Box::pin(start_fixture()));

#[tokio::test]
async fn missing_server_error_suggests_server_flag() {
    let fleet = Fleet::builder(&[]).start().await;
    assert_contains(&fleet.cli(&["status"]).await.expect_failure(), "--server");
}

async fn start_fixture() -> Fixture {
    let fleet = Fleet::builder(&[]).start().await;
    let landfall = fleet.start_landfall(&[]).await;
    for namespace in ["bank", "shop"] {
        fleet.hub.ensure_namespace(namespace).await;
        fleet
            .hub
            .apply(build_selective_deployment(
                &format!("{namespace}/web"),
                json!({"manifests": [build_config_map("web", "1")]}),
            ))
            .await;
        fleet
            .wait_for_condition(&format!("{namespace}/web"), "Ready=False")
            .await;
    }
    grant_hub_access(&fleet, "alice", &["list"], "selectivedeployments", "shop").await;
    Fixture::new(fleet, landfall)
}

#[test]
fn server_is_discovered_from_endpoint_lease() {
    FLEET.run(async |Fixture { fleet, .. }| {
        assert_eq!(
            list_visible_namespaces(fleet.cli(&[])).await,
            ["bank", "shop"]
        );
    });
}

#[test]
fn dashboard_proxies_requests_with_its_own_token() {
    FLEET.run(async |Fixture { fleet, .. }| {
        assert_eq!(
            list_dashboard_namespaces(fleet, fleet.cli(&[])).await,
            ["bank", "shop"]
        );
    });
}

#[test]
fn server_that_fails_identity_proof_is_rejected() {
    FLEET.run_exclusive(
        async |Fixture {
                   fleet, landfall, ..
               }| {
            // Simulate a stale endpoint Lease whose address another process has reused.
            let stale = fleet
                .hub
                .list_by_label("lease", "landfall-system", "landfall.dev/api")
                .await
                .remove(0);
            let wrong_key =
                json!({"metadata": {"annotations": {"landfall.dev/proof-key": "A".repeat(43)}}});
            fleet
                .hub
                .patch(
                    "lease",
                    &format!("landfall-system/{}", get_name(&stale)),
                    wrong_key,
                )
                .await;
            assert!(
                fleet
                    .cli(&["status"])
                    .await
                    .expect_failure()
                    .contains("a different process now listens")
            );
            landfall.restart().await;
            fleet.wait_for_barrier(&[]).await;
        },
    );
}

/// Runs `status -A` with `command`, and returns the namespace of each item.
pub async fn list_visible_namespaces(command: Cmd) -> Vec<String> {
    let list = command
        .args(["status", "-A", "-o", "json"])
        .await
        .expect_json();
    collect_field(&list["items"], "namespace")
        .into_iter()
        .map(String::from)
        .collect()
}

/// Builds a `landfall` command that uses `kubeconfig`.
pub fn build_command_with_kubeconfig(fleet: &Fleet, kubeconfig: Kubeconfig) -> Cmd {
    build_landfall_command(&[]).env(
        "KUBECONFIG",
        fleet.write_file(
            &format!("{}.kubeconfig", fastrand::u64(..)),
            kubeconfig.to_string(),
        ),
    )
}

#[test]
fn every_kubeconfig_credential_type_authenticates() {
    FLEET.run(
        async |Fixture {
                   fleet, landfall, ..
               }| {
            let hub = &fleet.hub;
            let certified = |user, group| {
                hub.kubeconfig()
                    .with_certificate(&hub.issue_client_certificate(user, group))
            };
            assert_eq!(
                list_visible_namespaces(build_command_with_kubeconfig(
                    fleet,
                    certified("root", "system:masters")
                ))
                .await,
                ["bank", "shop"]
            );

            let plugin = json!({
                "apiVersion": "client.authentication.k8s.io/v1",
                "kind": "ExecCredential",
                "status": {"token": hub.token("alice")},
            });
            let exec = json!({
                "exec": {
                    "apiVersion": plugin["apiVersion"],
                    "command": "/bin/echo",
                    "args": [plugin.to_string()],
                    "interactiveMode": "Never",
                },
            });
            let token_file = json!({"tokenFile": fleet.write_file("token", hub.token("alice"))});
            for alice in [
                certified("alice", "staff"),
                hub.kubeconfig_for_user("alice"),
                hub.kubeconfig().with_user(exec),
                hub.kubeconfig().with_user(token_file),
            ] {
                let command = build_command_with_kubeconfig(fleet, alice)
                    .env("LANDFALL_SERVER", landfall.url());
                assert_eq!(list_visible_namespaces(command.clone()).await, ["shop"]);
                assert!(
                    command
                        .args(["status", "-n", "bank"])
                        .await
                        .expect_failure()
                        .contains("\"alice\" may not list")
                );
            }
            let discovery_error =
                build_command_with_kubeconfig(fleet, hub.kubeconfig_for_user("alice"))
                    .args(["status"])
                    .await
                    .expect_failure();
            assert!(
                discovery_error.contains("cannot list resource \"services\"")
                    && discovery_error.contains("--server"),
                "{discovery_error}"
            );
        },
    );
}

/// Starts `dashboard` with `command`, and returns the namespaces that are visible through its
/// proxy.
pub async fn list_dashboard_namespaces(fleet: &Fleet, command: Cmd) -> Vec<String> {
    let dashboard = command.args(["dashboard", "--no-browser"]).spawn();
    let first_line = wait_until("the dashboard prints its address", async || {
        dashboard
            .read_log()
            .split_once('\n')
            .map(|(first, _)| first.to_owned())
    })
    .await;
    let (url, password) = first_line
        .split_once("/#token=")
        .unwrap_or_else(|| panic!("{first_line}"));
    assert_ne!(password, fleet.hub.token("admin"));
    let build_proxied_command = |token| {
        build_landfall_command(&[])
            .env("LANDFALL_SERVER", url)
            .env("LANDFALL_TOKEN", token)
    };
    assert!(
        build_proxied_command("guess")
            .args(["status", "-A"])
            .await
            .expect_failure()
            .contains("open the address")
    );
    list_visible_namespaces(build_proxied_command(password)).await
}

#[test]
fn server_certificate_is_verified() {
    FLEET.run_exclusive(async |Fixture { fleet, .. }| {
        let identity = fleet.hub.issue_serving_certificate(&["127.0.0.1"]);
        let certificate = fleet.write_file("api.crt", &identity.cert);
        let key = fleet.write_file("api.key", &identity.key);
        let secure = fleet.spawn_landfall(
            &fleet.hub.kubeconfig(),
            &["--tls-cert", &certificate, "--tls-key", &key],
        );
        let command = fleet
            .cli(&[])
            .env("LANDFALL_SERVER", format!("https://{}", secure.port()));
        let trusting = command.clone().env(
            "LANDFALL_SERVER_CA",
            fleet.write_file("api-ca.crt", fleet.hub.ca_pem()),
        );
        wait_until("the server accepts TLS connections", async || {
            trusting.clone().args(["status"]).await.exit_code == Some(0)
        })
        .await;
        assert_eq!(list_visible_namespaces(trusting).await, ["bank", "shop"]);
        assert!(
            command
                .args(["status"])
                .await
                .expect_failure()
                .to_lowercase()
                .contains("certificate")
        );
        assert!(secure.interrupt().await.success());
    });
}
