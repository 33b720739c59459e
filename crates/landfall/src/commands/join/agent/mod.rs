//! `landfall join --agent`: stores a join token on the hub, and prints the agent's manifests.

mod manifests;

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, api::PostParams};
use landfall_api::yaml::to_yaml;
use landfall_tunnel::{HubUrl, IDENTITY_SECRET, JoinToken, ProxyUrl, generate_identity_secret};
pub use manifests::build_uninstall_command;

use super::{JoinArgs, account, ensure_namespace, list_member_statuses};
use crate::{commands::installation, kube_flags::KubeFlags, output, value_parsers::parse_duration};

const DIRECT_JOIN_FLAGS: [&str; 4] = [
    "member_context",
    "member_kubeconfig",
    "server",
    "extra_kind",
];

/// The flags of `landfall join --agent`.
#[derive(clap::Args)]
#[command(next_help_heading = "A member that the hub cannot dial")]
#[group(id = "agent_flags", conflicts_with_all = DIRECT_JOIN_FLAGS)]
pub struct AgentFlags {
    /// Print manifests to apply in the member, for an agent that dials the hub
    #[arg(long, requires = "hub_url")]
    agent: bool,
    /// The URL at which the member reaches `landfall run --tunnel-listen`, such as
    /// https://hub.example.com
    #[arg(long, value_name = "URL", requires = "agent")]
    hub_url: Option<HubUrl>,
    /// The lifetime of the join token in the manifests
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_duration)]
    token_ttl: Duration,
    /// An HTTP or SOCKS5 proxy for the agent to dial through
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// The agent's image [default: the one that Landfall runs on the hub]
    #[arg(long, value_name = "IMAGE")]
    image: Option<String>,
}

/// Writes the member's Secret with a new join token, and prints the manifests that contain that
/// token.
pub async fn run_agent_join(args: &JoinArgs, hub: &KubeFlags) -> Result<()> {
    let name = &args.name;
    let flags = &args.agent;
    let namespace = hub.system_namespace();
    let hub_url = flags.hub_url.clone().context("--agent needs --hub-url")?;
    // Parsed here because clap echoes a rejected value, and this URL may contain a password.
    let proxy = flags
        .proxy
        .as_deref()
        .map(str::parse::<ProxyUrl>)
        .transpose()?;
    let expires_at = Timestamp::now()
        .checked_add(flags.token_ttl)
        .context("--token-ttl is too long")?;

    let client = hub.build_client().await?;
    let members = list_member_statuses(&client).await?;
    let fleet_id = args.resolve_fleet_id(&client, namespace, &members).await?;
    let existing = members
        .into_iter()
        .find(|(member_name, _)| member_name == name);
    let member_identity = existing
        .and_then(|(_, status)| status.identity)
        .filter(|_| !args.replace);
    ensure_namespace(&client, namespace).await?;
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let identity = ensure_identity_secret(&secrets).await;
    let identity = identity
        .with_context(|| format!("cannot get or create Secret {namespace}/{IDENTITY_SECRET}"))?;
    let join_token = JoinToken::new(name, hub_url, &identity)?;
    let result = args
        .write_member_secret(&secrets, false, |secret| {
            Ok(join_token.write_to_member_secret(secret, expires_at, member_identity)?)
        })
        .await;
    result.with_context(|| format!("cannot write Secret {namespace}/{name} on the hub"))?;

    let image = match &flags.image {
        Some(image) => image.clone(),
        None => get_default_image(client, namespace).await,
    };
    let rules = if args.no_access {
        account::build_default_workload_rules()
    } else {
        account::build_full_rules()
    };
    for object in manifests::build_agent_manifests(
        &fleet_id,
        rules,
        join_token.to_agent_secret_data(proxy.as_ref()),
        &image,
    ) {
        output::write_stdout(&format!("---\n{}", to_yaml(&object)?))?;
    }
    output::print_diagnostic(format_args!(
        "apply these manifests in {name} before {expires_at:.0}; they contain a single-use join \
         token"
    ));
    Ok(())
}

/// Returns the Secret with the tunnel's certificate, creating it at the first join.
async fn ensure_identity_secret(secrets: &Api<Secret>) -> Result<Secret> {
    if let Some(identity) = secrets.get_opt(IDENTITY_SECRET).await? {
        return Ok(identity);
    }
    match secrets
        .create(&PostParams::default(), &generate_identity_secret()?)
        .await
    {
        Err(kube::Error::Api(status)) if status.is_already_exists() => {
            Ok(secrets.get(IDENTITY_SECRET).await?)
        }
        created => Ok(created?),
    }
}

async fn get_default_image(hub: Client, namespace: &str) -> String {
    let container = installation::find_landfall_container(&hub, namespace).await;
    container
        .and_then(|container| container.image)
        .unwrap_or_else(|| {
            let image = format!("landfall:{}", env!("CARGO_PKG_VERSION"));
            output::print_diagnostic(format_args!(
                "warning: found no Landfall Deployment, so the image is {image}; see --image"
            ));
            image
        })
}
