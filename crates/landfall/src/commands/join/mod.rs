//! `landfall join`: creates a ServiceAccount in the member, and stores its kubeconfig in a Secret
//! on the hub.

pub mod account;
pub mod agent;
mod kubeconfig;

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::{
    ByteString,
    api::core::v1::{Namespace, Secret},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
};
use landfall_api::{MemberCluster, member::MemberClusterStatus};
use landfall_geo::Point;
use landfall_multicluster::MEMBER_LABEL;
use landfall_tunnel::format_service_account_name;

use super::installation::{DEFAULT_FLEET_ID, FleetIdFlag};
use crate::{
    kube_flags::KubeFlags,
    output,
    value_parsers::{parse_label, parse_member_name},
};

/// The arguments of `landfall join`.
#[derive(clap::Args)]
pub struct JoinArgs {
    /// The member's name in the fleet
    #[arg(value_parser = parse_member_name)]
    name: String,
    /// The kubeconfig context of an administrator of the member
    #[arg(long, value_name = "NAME", required_unless_present = "agent")]
    member_context: Option<String>,
    /// The kubeconfig that contains --member-context [default: the hub's]
    #[arg(long, value_name = "FILE")]
    member_kubeconfig: Option<PathBuf>,
    /// The URL at which the hub reaches the member's API server [default: the context's]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// A label for the member; may be repeated. Existing labels are preserved
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// The default location of the member's nodes
    #[arg(long, value_name = "LAT,LON", allow_hyphen_values = true)]
    location: Option<Point>,
    /// Grant Landfall no permissions on the member's RBAC: workloads apply, FleetRoleBindings do
    /// not
    #[arg(long)]
    no_access: bool,
    /// With --no-access, an additional kind that Landfall may manage; may be repeated
    #[arg(long, value_name = "KIND.GROUP", requires = "no_access")]
    extra_kind: Vec<String>,
    /// Reassign the name from the cluster that has it to this cluster
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    fleet_id: FleetIdFlag,
    #[command(flatten)]
    agent: agent::AgentFlags,
}

/// Registers the member. Without `--member-context`, prints an agent's manifests instead.
pub async fn run_join(args: JoinArgs, hub: &KubeFlags) -> Result<()> {
    let Some(context) = &args.member_context else {
        return agent::run_agent_join(&args, hub).await;
    };
    let name = &args.name;
    let namespace = hub.system_namespace();
    let kubeconfig = args
        .member_kubeconfig
        .clone()
        .or_else(|| hub.kubeconfig.clone());
    let member_flags = KubeFlags {
        kubeconfig,
        context: Some(context.clone()),
        ..hub.clone()
    };
    let endpoint =
        kubeconfig::resolve_member_endpoint(&member_flags, context, args.server.as_deref())?;
    let client = hub.build_client().await?;
    let member = member_flags.build_client().await?;

    // Run every check, including a dry run of the Secret, before modifying the member.
    let identity = Api::<Namespace>::all(member.clone())
        .get("kube-system")
        .await;
    let identity = identity
        .with_context(|| format!("cannot read the member through context {context}"))?
        .uid();
    let members = list_member_statuses(&client).await?;
    args.check_identity(&members, identity)?;
    let fleet_id = args.resolve_fleet_id(&client, namespace, &members).await?;
    let rules = if args.no_access {
        account::build_workload_rules(&member, &args.extra_kind).await?
    } else {
        account::build_full_rules()
    };
    ensure_namespace(&client, namespace).await?;
    let secrets = Api::<Secret>::namespaced(client, namespace);
    let describe_write_failure = || format!("cannot write Secret {namespace}/{name} on the hub");
    args.write_member_secret(&secrets, true, |_| Ok(()))
        .await
        .with_context(describe_write_failure)?;

    let token =
        account::create_service_account(&member, &format_service_account_name(&fleet_id), rules)
            .await;
    let token = token.with_context(|| {
        format!("cannot create Landfall's ServiceAccount through context {context}")
    })?;
    let server = endpoint.server.clone().unwrap_or_default();
    let kubeconfig = ByteString(kubeconfig::render_kubeconfig(name, endpoint, token)?.into());
    let mutate = |secret: &mut Secret| {
        secret
            .data
            .get_or_insert_default()
            .insert("kubeconfig".into(), kubeconfig);
        Ok(())
    };
    args.write_member_secret(&secrets, false, mutate)
        .await
        .with_context(describe_write_failure)?;
    let scope = if args.no_access {
        "workloads only"
    } else {
        "workloads and access"
    };
    output::print_line(format_args!(
        "{name} joined at {server}, for {scope}; see `kubectl get mcl {name}`"
    ))
}

impl JoinArgs {
    /// Members may join before Landfall first runs, so an undiscoverable id falls back to the
    /// default.
    async fn resolve_fleet_id(
        &self,
        hub: &Client,
        namespace: &str,
        members: &[(String, MemberClusterStatus)],
    ) -> Result<String> {
        let registered = members
            .iter()
            .map(|(_, status)| status)
            .filter(|status| status.is_registered());
        let fleet_id = self
            .fleet_id
            .resolve_fleet_id(hub, namespace, registered)
            .await?;
        Ok(fleet_id.unwrap_or_else(|| {
output::print_diagnostic(format_args!(
"note: the hub has no fleet id on record yet, so `{DEFAULT_FLEET_ID}` is used; if `landfall \
 run` has another id, run this again with --fleet-id"
));
DEFAULT_FLEET_ID.into()
}))
    }

    /// Fails if the cluster with `identity` has joined under another name, or the name belongs to
    /// another cluster.
    fn check_identity(
        &self,
        members: &[(String, MemberClusterStatus)],
        identity: Option<String>,
    ) -> Result<()> {
        for (name, status) in members {
            if *name != self.name && status.identity == identity && status.is_registered() {
                bail!(
                    "this cluster has already joined as {name}; run `landfall leave {name}` \
                     first to rename it"
                );
            }
            let is_other_cluster = status.identity.is_some() && status.identity != identity;
            if *name == self.name && is_other_cluster && !self.replace {
                bail!(
                    "{name} is the name of another cluster; choose a new name, or pass --replace"
                );
            }
        }
        Ok(())
    }

    /// Creates or updates the member's Secret, applying `mutate` to it. Preserves existing labels,
    /// because removing one would remove workloads and grants from the member.
    async fn write_member_secret(
        &self,
        secrets: &Api<Secret>,
        dry_run: bool,
        mutate: impl FnOnce(&mut Secret) -> Result<()>,
    ) -> Result<()> {
        let existing = secrets.get_opt(&self.name).await?;
        let is_foreign = existing
            .as_ref()
            .is_some_and(|secret| !secret.labels().contains_key(MEMBER_LABEL));
        ensure!(
            !is_foreign,
            "the Secret exists and is not a Landfall member Secret; choose another name"
        );
        let mut secret = existing.clone().unwrap_or_default();
        secret.metadata.name = Some(self.name.clone());
        secret.labels_mut().extend(
            self.label
                .iter()
                .cloned()
                .chain([(MEMBER_LABEL.into(), "true".into())]),
        );
        if let Some(point) = self.location {
            let coordinates = [
                ("landfall.dev/lat", point.lat()),
                ("landfall.dev/lon", point.lon()),
            ];
            secret
                .annotations_mut()
                .extend(coordinates.map(|(key, degrees)| (key.into(), degrees.to_string())));
        }
        mutate(&mut secret)?;
        let params = PostParams {
            dry_run,
            ..PostParams::default()
        };
        match existing {
            Some(_) => secrets.replace(&self.name, &params, &secret).await?,
            None => secrets.create(&params, &secret).await?,
        };
        Ok(())
    }
}

/// Lists the name and status of each MemberCluster.
pub async fn list_member_statuses(hub: &Client) -> Result<Vec<(String, MemberClusterStatus)>> {
    match Api::<MemberCluster>::all(hub.clone())
        .list(&ListParams::default())
        .await
    {
        Ok(list) => Ok(list
            .into_iter()
            .map(|member| (member.name_any(), member.status.unwrap_or_default()))
            .collect()),
        // Members may join before Landfall first runs and installs its CRDs.
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
        Err(error) => Err(error).context("cannot list the hub's MemberClusters"),
    }
}

async fn ensure_namespace(client: &Client, name: &str) -> Result<()> {
    let namespaces = Api::<Namespace>::all(client.clone());
    // A user who may write Secrets in a namespace may lack permission to get the namespace.
    if let Ok(None) = namespaces.get_opt(name).await {
        let metadata = ObjectMeta {
            name: Some(name.into()),
            ..ObjectMeta::default()
        };
        match namespaces
            .create(
                &PostParams::default(),
                &Namespace {
                    metadata,
                    ..Namespace::default()
                },
            )
            .await
        {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            created => drop(created.with_context(|| format!("cannot create namespace {name}"))?),
        }
    }
    Ok(())
}
