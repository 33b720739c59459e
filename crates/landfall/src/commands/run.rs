//! `landfall run`: starts the control plane and runs it until shutdown.
//!
//! The main thread serves HTTP and handles signals on its own runtime. The controllers and the
//! tunnel run on a separate worker runtime, so a plan, which is synchronous and may occupy the only
//! worker thread, cannot delay `/healthz` or `/readyz`.

use std::{
    collections::BTreeSet, io, net::SocketAddr, path::PathBuf, sync::Arc, thread, time::Duration,
};

use anyhow::Result;
use kube::{Api, Client};
use landfall_controllers::Options;
use landfall_planner::spec::hooks::Pipeline;
use landfall_server::{HttpListener, RouterConfig, TlsFiles, proof::ChallengeSigner};
use landfall_tunnel::TunnelConnector;
use prometheus::Registry;
use tokio::{
    net::TcpListener,
    runtime::{Builder, Handle, Runtime},
    task::spawn_blocking,
};
use tokio_util::sync::CancellationToken;

use super::installation::DEFAULT_FLEET_ID;
use crate::{
    api_client::endpoint_lease::EndpointLease,
    kube_flags::KubeFlags,
    logging::LogFlags,
    panic_hook::install_panic_hook,
    signals::install_shutdown_handler,
    value_parsers::{parse_dns_label, parse_duration},
};

/// How long exit waits for the worker runtime to drop its tasks.
const WORKER_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// The startup step that failed. The server and the controllers have their own error types.
#[derive(Debug, thiserror::Error)]
enum StartupError {
    #[error("cannot start the worker runtime")]
    BuildRuntime(#[source] io::Error),
    #[error("cannot listen for agents on {0}")]
    BindTunnel(SocketAddr, #[source] io::Error),
    #[error("cannot build the hub client of the HTTP API")]
    BuildHubClient(#[source] kube::Error),
}

/// The arguments of `landfall run`.
#[derive(clap::Args)]
pub struct RunArgs {
    /// The address on which to serve the HTTP API, the metrics and the dashboard
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Serve TLS with this certificate chain, in PEM; the file is reloaded periodically
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The address on which to accept the agents of members that the hub cannot dial
    #[arg(long, value_name = "ADDR")]
    tunnel_listen: Option<SocketAddr>,
    /// Additional namespaces whose Secrets register members, comma-separated
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = parse_dns_label)]
    secret_namespaces: Vec<String>,
    /// A label selector that members' Secrets must match
    #[arg(long, value_name = "SELECTOR")]
    member_selector: Option<String>,
    /// A credential plugin that members' kubeconfigs may run, such as aws; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_program_name)]
    allow_exec_plugin: Vec<String>,
    /// Allow members' kubeconfigs to set insecure-skip-tls-verify
    #[arg(long)]
    allow_insecure_members: bool,
    /// Treat every member as restricted: a tenant may place only where a FleetRoleBinding names it
    #[arg(long)]
    default_restricted: bool,
    /// Neither install nor require the `bind` and `escalate` admission policies; whoever may
    /// create a FleetRoleBinding can then grant any role
    #[arg(long)]
    no_admission_policy: bool,
    /// Labels the objects that this hub owns in members; objects and labels with another id are
    /// not modified
    #[arg(long, value_name = "ID", default_value = DEFAULT_FLEET_ID)]
    #[arg(value_parser = parse_dns_label)]
    fleet_id: String,
    /// Suspend failover while more than this fraction of the members, and at least two, are
    /// unreachable together
    #[arg(long, value_name = "SHARE", default_value = "25%", value_parser = parse_fraction)]
    failover_brake: f64,
    /// How long a standby waits after the leader's last renewal before it takes over
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = parse_lease_duration)]
    lease_duration: Duration,
    #[command(flatten)]
    log: LogFlags,
}

/// Runs the control plane until SIGTERM or SIGINT. Returns an error if a task dies or panics.
pub async fn run_control_plane(args: RunArgs, hub: &KubeFlags) -> Result<()> {
    args.log.install_subscriber()?;
    install_panic_hook();
    let shutdown = install_shutdown_handler()?;
    let workers = build_worker_runtime().map_err(StartupError::BuildRuntime)?;
    let result = serve_until_shutdown(args, hub, workers.handle(), &shutdown).await;
    spawn_blocking(move || workers.shutdown_timeout(WORKER_SHUTDOWN_TIMEOUT)).await?;
    result.inspect(|()| tracing::info!("stopped"))
}

/// Uses at most half the cores: planning is serialized by one lock, so more threads would mostly
/// contend, and each thread has its own heap.
fn build_worker_runtime() -> io::Result<Runtime> {
    let core_count = thread::available_parallelism().map_or(1, usize::from);
    Builder::new_multi_thread()
        .worker_threads((core_count / 2).clamp(1, 4))
        .thread_name("worker")
        .enable_all()
        .build()
}

/// Starts the controllers and the tunnel on `workers`, and serves HTTP on the calling runtime.
async fn serve_until_shutdown(
    args: RunArgs,
    hub: &KubeFlags,
    workers: &Handle,
    shutdown: &CancellationToken,
) -> Result<()> {
    let http_listener = args.bind_http_listener().await?;
    let namespace = hub.system_namespace();
    let config = hub.load_config().await?;
    let tunnel_listener = match args.tunnel_listen {
        Some(address) => {
            // A socket is polled by the runtime that created it.
            let bound = workers.spawn(TcpListener::bind(address)).await?;
            Some(bound.map_err(|error| StartupError::BindTunnel(address, error))?)
        }
        None => None,
    };
    let connector = TunnelConnector::new(namespace, tunnel_listener.is_some());
    let options = args.into_controller_options(namespace, &connector);
    let registry = Registry::new();
    let controllers = {
        let _worker_context = workers.enter();
        let controllers =
            landfall_controllers::start(config.clone(), options, &registry, shutdown.clone())?;
        if let Some(listener) = tunnel_listener {
            let elector = controllers.leadership();
            let tunnel = connector.serve(listener, config.clone(), elector.clone());
            elector
                .supervisor()
                .spawn_service("tunnel-listener", shutdown, tunnel);
        }
        controllers
    };

    let router_config = RouterConfig {
        view: controllers.view(),
        hub: build_http_hub_client(config)?,
        registry,
        signer: ChallengeSigner::generate()?,
        shutdown: shutdown.clone(),
    };
    let controllers_stopped = async {
        // A failed task stops the controllers, which must also stop the HTTP server.
        let _shutdown_guard = shutdown.drop_guard_ref();
        controllers.stopped().await
    };
    let ((), result) = tokio::join!(
        serve_http(http_listener, router_config, namespace),
        controllers_stopped
    );
    Ok(result?)
}

/// Builds a client without retries: an HTTP request waits for each token review, so a failure must
/// be returned promptly.
fn build_http_hub_client(mut config: kube::Config) -> Result<Client, StartupError> {
    config.default_retry = false;
    Client::try_from(config).map_err(StartupError::BuildHubClient)
}

/// Serves the HTTP API, and publishes its URL in `namespace`, until `config.shutdown` is cancelled.
async fn serve_http(listener: HttpListener, config: RouterConfig, namespace: &str) {
    let shutdown = config.shutdown.clone();
    let leases = Api::namespaced(config.hub.clone(), namespace);
    let lease = EndpointLease {
        url: listener.url(),
        public_key: config.signer.public_key(),
    };
    tracing::info!(
        url = lease.url,
        version = env!("CARGO_PKG_VERSION"),
        "serving"
    );
    // In a pod the server listens on every address, and the CLI discovers its Service instead.
    let has_fixed_address = !listener.address().ip().is_unspecified();
    let publish = async {
        if has_fixed_address {
            lease.publish_until_shutdown(&leases, &shutdown).await;
        }
    };
    let serve = listener.serve(landfall_server::build_router(config), shutdown.clone());
    tokio::join!(serve, publish);
}

impl RunArgs {
    async fn bind_http_listener(&self) -> Result<HttpListener> {
        let tls_paths = self.tls_cert.clone().zip(self.tls_key.clone());
        let tls = tls_paths.map(|(certificate, key)| TlsFiles { certificate, key });
        let is_encrypted = tls.is_some();
        let listener = HttpListener::bind(self.listen, tls).await?;
        if !is_encrypted && !listener.address().ip().is_loopback() {
            tracing::warn!(
                "callers' tokens will cross the network unencrypted; pass --tls-cert and --tls-key"
            );
        }
        Ok(listener)
    }

    fn into_controller_options(self, namespace: &str, connector: &TunnelConnector) -> Options {
        let namespaces =
            BTreeSet::from_iter(self.secret_namespaces.into_iter().chain([namespace.into()]));
        let members = landfall_multicluster::ClusterWatcherOptions {
            namespaces: namespaces.into_iter().collect(),
            member_selector: self.member_selector.unwrap_or_default(),
            allowed_exec_plugins: self.allow_exec_plugin,
            allow_insecure: self.allow_insecure_members,
            connector: Arc::new(connector.clone()),
            ..landfall_multicluster::ClusterWatcherOptions::new(namespace)
        };
        let Self {
            fleet_id,
            failover_brake,
            lease_duration,
            default_restricted,
            no_admission_policy,
            ..
        } = self;
        Options {
            namespace: namespace.into(),
            fleet_id,
            max_unreachable_fraction: failover_brake,
            pipeline: Arc::new(Pipeline::standard()),
            lease_duration,
            members,
            restricts_all_members: default_restricted,
            requires_admission_policy: !no_admission_policy,
        }
    }
}

fn parse_program_name(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && !text.contains(['/', '\\']);
    is_name
        .then(|| text.into())
        .ok_or("expected a program name, not a path")
}

fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    let (number, divisor) = text
        .strip_suffix('%')
        .map_or((text, 1.0), |percent| (percent, 100.0));
    let fraction = number.parse().ok().map(|number: f64| number / divisor);
    fraction
        .filter(|fraction| (0.0..=1.0).contains(fraction))
        .ok_or("expected a fraction from 0 to 1, such as 25% or 0.25")
}

fn parse_lease_duration(text: &str) -> Result<Duration, &'static str> {
    let is_allowed = |duration: &Duration| {
        duration.subsec_nanos() == 0 && (1..=3600).contains(&duration.as_secs())
    };
    parse_duration(text)
        .ok()
        .filter(is_allowed)
        .ok_or("expected whole seconds from 1s to 1h")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_fraction_accepts_decimals_and_percentages() {
        assert_eq!(
            ["25%", "0.25", "1", "25", "-1%", "NaN"].map(|text| parse_fraction(text).ok()),
            [Some(0.25), Some(0.25), Some(1.0), None, None, None]
        );
    }
}
