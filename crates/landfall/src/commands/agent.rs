//! `landfall agent`: runs the member's end of the tunnel.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use landfall_multicluster::Cluster;
use landfall_tunnel::Agent;

use super::installation::DEFAULT_FLEET_ID;
use crate::{
    kube_flags::KubeFlags,
    logging::LogFlags,
    panic_hook::install_panic_hook,
    signals::install_shutdown_handler,
    value_parsers::{parse_dns_label, parse_duration},
};

/// The arguments of `landfall agent`.
#[derive(clap::Args)]
#[command(
    after_help = "For this command, --kubeconfig and --context select the member, and -n is the \
         namespace of the agent's Secret."
)]
pub struct AgentArgs {
    /// The --fleet-id of `landfall run`
    #[arg(long, value_name = "ID", default_value = DEFAULT_FLEET_ID)]
    #[arg(value_parser = parse_dns_label)]
    fleet_id: String,
    /// The rotation interval of the agent's credential, and of the hub's token for this cluster
    #[arg(long, value_name = "DURATION", default_value = "168h", value_parser = parse_duration)]
    renew_after: Duration,
    #[command(flatten)]
    log: LogFlags,
}

/// Runs the agent until SIGTERM or SIGINT. Returns an error if a task dies or panics.
pub async fn run_agent(args: AgentArgs, member: &KubeFlags) -> Result<()> {
    args.log.install_subscriber()?;
    install_panic_hook();
    let shutdown = install_shutdown_handler()?;
    let mut config = member
        .load_config()
        .await
        .context("the agent runs in a member's pod, or with its --kubeconfig")?;
    // HTTPS_PROXY is for connections to the hub, but kube would also use it for the local API
    // server.
    config.proxy_url = None;
    config.default_namespace = member.system_namespace().into();
    let cluster = Cluster::connect_hub(config.clone());
    let supervisor = cluster.supervisor().clone();
    let agent = Agent::new(cluster, config, &args.fleet_id, args.renew_after)?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    tokio::select! {
        biased;
        failure = supervisor.wait_for_failure() => Err(failure.into()),
        () = shutdown.cancelled() => Ok(()),
        _ = agent.maintain_connection() => bail!("the tunnel connection loop exited"),
        _ = agent.revoke_expired_grants() => bail!("the grant expiry loop exited"),
    }
}
