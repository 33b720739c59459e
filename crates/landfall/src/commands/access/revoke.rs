//! `landfall access revoke`: deletes a FleetRoleBinding, or revokes an orphaned grant.

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams},
};
use landfall_api::{
    FleetRoleBinding, MemberCluster, access::PendingRevocation, report::AccessGrant,
};
use serde_json::json;

use crate::{api_client::ApiFlags, kube_flags::KubeFlags, output};

/// The arguments of `landfall access revoke`.
#[derive(clap::Args)]
pub struct RevokeArgs {
    /// The FleetRoleBinding, as `landfall access` lists it
    name: String,
    #[command(flatten)]
    api: ApiFlags,
}

/// Deletes the binding. If the hub does not have it, records a pending revocation for each member
/// that does.
pub async fn run_revoke(args: RevokeArgs, hub: &KubeFlags) -> Result<()> {
    let client = hub.build_client().await?;
    let name = &args.name;
    match Api::<FleetRoleBinding>::all(client.clone())
        .delete(name, &DeleteParams::default())
        .await
    {
        Ok(_) => {}
        Err(kube::Error::Api(status)) if status.is_not_found() => {
            let grants: Vec<AccessGrant> = args
                .api
                .build_client(hub)
                .await?
                .list_all_pages("access", &[])
                .await?;
            let Some(orphan) = grants.iter().find(|grant| grant.name == *name) else {
                bail!(
                    "there is no FleetRoleBinding {name}, and no member is known to hold a \
                     grant of that name"
                );
            };
            let members = Api::all(client);
            for cluster in &orphan.clusters {
                let result = record_pending_revocation(&members, &cluster.name, orphan).await;
                result.with_context(|| {
                    format!(
                        "cannot record the revocation for {}; try again",
                        cluster.name
                    )
                })?;
            }
        }
        Err(error) => {
            return Err(error).with_context(|| format!("cannot delete FleetRoleBinding {name}"));
        }
    }
    output::print_line(format_args!(
        "{name} is being revoked; `landfall access --revoked` lists where it is still live"
    ))
}

/// An orphan has no binding to delete, so its revocation is written directly to the MemberCluster's
/// status.
async fn record_pending_revocation(
    members: &Api<MemberCluster>,
    member: &str,
    orphan: &AccessGrant,
) -> Result<()> {
    let member_cluster = members.get(member).await?;
    let status = member_cluster.status.unwrap_or_default();
    let mut pending = status.pending_revocations;
    if pending.iter().any(|record| record.name == orphan.name) {
        return Ok(());
    }
    let identity = status
        .identity
        .context("the member has never been reachable")?;
    pending.push(PendingRevocation::new(
        &identity,
        &orphan.name,
        &orphan.role,
        &orphan.subjects,
        Timestamp::now(),
    ));
    let resource_version = member_cluster.metadata.resource_version;
    let patch = json!({
        "metadata": {"resourceVersion": resource_version},
        "status": {"pendingRevocations": pending},
    });
    members
        .patch_status(member, &PatchParams::default(), &Patch::Merge(patch))
        .await?;
    Ok(())
}
