//! `landfall access`: lists, grants, revokes and resumes FleetRoleBindings.

mod grant;
mod list;
mod revoke;

use anyhow::{Context, Result};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use landfall_api::{FleetRoleBinding, access::RESUMED_ANNOTATION};
use serde_json::json;

use crate::{kube_flags::KubeFlags, output};

/// The arguments of `landfall access`.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct AccessArgs {
    #[command(subcommand)]
    action: Option<AccessCommand>,
    #[command(flatten)]
    list: list::ListArgs,
}

#[derive(clap::Subcommand)]
enum AccessCommand {
    /// Grant a role in selected members, for a limited time
    Grant(grant::GrantArgs),
    /// Revoke a binding, or an orphaned grant whose binding is no longer on the hub
    Revoke(revoke::RevokeArgs),
    /// Apply a binding that is suspended because the hub was restored from a backup
    Resume {
        /// The FleetRoleBinding
        name: String,
    },
}

/// Runs the subcommand, or lists grants if there is none.
pub async fn run_access(args: AccessArgs, hub: &KubeFlags) -> Result<()> {
    match args.action {
        None => list::run_list(args.list, hub).await,
        Some(AccessCommand::Grant(args)) => grant::run_grant(args, hub).await,
        Some(AccessCommand::Revoke(args)) => revoke::run_revoke(args, hub).await,
        Some(AccessCommand::Resume { name }) => run_resume(&name, hub).await,
    }
}

async fn run_resume(name: &str, hub: &KubeFlags) -> Result<()> {
    let bindings = Api::<FleetRoleBinding>::all(hub.build_client().await?);
    let binding = bindings
        .get(name)
        .await
        .with_context(|| format!("cannot read FleetRoleBinding {name}"))?;
    let version = format!(
        "{}/{}",
        binding.uid().unwrap_or_default(),
        binding.metadata.generation.unwrap_or_default()
    );
    let patch = Patch::Merge(json!({"metadata": {"annotations": {RESUMED_ANNOTATION: version}}}));
    bindings
        .patch(name, &PatchParams::default(), &patch)
        .await
        .with_context(|| format!("cannot resume {name}"))?;
    output::print_line(format_args!(
        "fleetrolebinding/{name} resumed: the hub's version of the binding and its role will be \
         applied to members"
    ))
}
