//! Installs the chart with Helm, and runs its container as a local process.

use std::path::Path;

use base64::prelude::*;
use landfall_lab::*;

use super::resolve_repository_path;

/// The namespace of the release.
pub const NAMESPACE: &str = "landfall-system";
/// The `namespace/name` of the release's Deployment and Service.
pub const KEY: &str = "landfall-system/landfall";

/// Builds `helm {verb} landfall charts/landfall`, with an image repository and `values` as `--set`
/// flags.
pub fn build_helm_command(verb: &str, values: &[&str]) -> Cmd {
    let release = [
        verb,
        "landfall",
        &resolve_repository_path("charts/landfall"),
        "-n",
        NAMESPACE,
        "--set=image.repository=landfall",
    ];
    Cmd::new(find_tool("helm"))
        .args(release)
        .args(values.iter().map(|value| format!("--set={value}")))
}

/// An installed release whose container is running.
pub struct Release {
    pub process: Process,
    pub port: Port,
    /// The path of the CA certificate that the chart publishes.
    pub ca: String,
}

impl Release {
    /// Installs the chart with `values`, starts the Deployment's container with its arguments,
    /// environment, volume and ServiceAccount, and waits for its probes. Only the volume's
    /// directory differs from a pod's.
    pub async fn install(fleet: &Fleet, values: &[&str]) -> Self {
        let hub = &fleet.hub;
        let port = Port::reserve();
        let address = format!("api.address=127.0.0.1,api.port={}", port.address().port());
        build_helm_command("install", &[values, &[&address]].concat())
            .env("KUBECONFIG", hub.kubeconfig_path())
            .await
            .expect_success();

        let pod = hub.get("deploy", KEY).await["spec"]["template"]["spec"].take();
        let container = &pod["containers"][0];
        let secret = format!(
            "{NAMESPACE}/{}",
            as_str(&pod["volumes"][0]["secret"]["secretName"])
        );
        let secret = hub.get("secret", &secret).await;
        let [file, _] = ["tls.crt", "tls.key"].map(|key| {
            fleet.write_file(
                key,
                BASE64_STANDARD
                    .decode(as_str(&secret["data"][key]))
                    .unwrap(),
            )
        });
        let volume = Path::new(&file).parent().unwrap().to_str().unwrap();
        let mount = as_str(&container["volumeMounts"][0]["mountPath"]);

        let token = hub
            .create_service_account_token(&format!(
                "{NAMESPACE}/{}",
                as_str(&pod["serviceAccountName"])
            ))
            .await;
        let mut command = build_landfall_command(&[])
            .args(
                as_array(&container["args"])
                    .iter()
                    .map(|arg| as_str(arg).replace(mount, volume)),
            )
            .env(
                "KUBECONFIG",
                fleet.write_file(
                    "pod.kubeconfig",
                    hub.kubeconfig().with_token(&token).to_string(),
                ),
            );
        for variable in as_array(&container["env"]) {
            command = command.env(as_str(&variable["name"]), as_str(&variable["value"]));
        }

        let ca = fleet.write_file(
            "published-ca.crt",
            as_str(&hub.get("configmap", &format!("{KEY}-ca")).await["data"]["ca.crt"]),
        );
        let release = Self {
            process: command.spawn(),
            port,
            ca,
        };
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            wait_until(probe, async || {
                release.process.assert_running();
                let response = release
                    .get("none", as_str(&container[probe]["httpGet"]["path"]))
                    .await;
                check_that(
                    response.exit_code == Some(0),
                    (response, release.process.read_log()),
                )
            })
            .await;
        }
        release
    }

    /// Builds a GET request for `route` that verifies the server certificate against the published
    /// CA and the Service's DNS name.
    pub fn get(&self, token: &str, route: &str) -> Cmd {
        Cmd::new(find_tool("kubectl"))
            .args([
                "get",
                "--raw",
                route,
                "--token",
                token,
                "--certificate-authority",
                &self.ca,
            ])
            .args([
                "--server",
                &format!("https://{}", self.port),
                "--tls-server-name=landfall.landfall-system.svc",
            ])
    }
}
