//! `landfall leave`: unregisters a member.

mod purge;

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::wait::await_condition,
};
use landfall_api::{MemberCluster, member::MemberClusterStatus, well_known};
use landfall_multicluster::{ClusterWatcherOptions, MEMBER_LABEL, read_member_config};
use landfall_tunnel::{AGENT_LABEL, RelayClient};
use purge::MemberPurge;
use serde_json::json;

use super::{
    installation::FleetIdFlag,
    join::{agent, list_member_statuses},
};
use crate::{kube_flags::KubeFlags, output, value_parsers::parse_member_name};

/// How long to wait for a running Landfall to stop reconciling the member. Expiry is not an error:
/// a stopped Landfall reconciles nothing.
const UNREGISTER_TIMEOUT: Duration = Duration::from_secs(10);

/// The arguments of `landfall leave`.
#[derive(clap::Args)]
pub struct LeaveArgs {
    /// The member's name
    #[arg(value_parser = parse_member_name)]
    name: String,
    /// Also delete what Landfall created in the member: workloads, grants, node labels and its
    /// ServiceAccount
    #[arg(long)]
    purge: bool,
    /// Also discard the member's pending removals and revocations, because it is permanently
    /// offline
    #[arg(long)]
    forget: bool,
    /// With --purge, a credential plugin that the member's kubeconfig may run on this machine
    #[arg(long, value_name = "NAME", requires = "purge")]
    allow_exec_plugin: Vec<String>,
    /// With --purge, accept a kubeconfig that does not verify the member's certificate
    #[arg(long, requires = "purge")]
    allow_insecure_members: bool,
    #[command(flatten)]
    fleet_id: FleetIdFlag,
}

/// Deletes the member's Secret, after purging the member if `--purge` is set.
pub async fn run_leave(args: LeaveArgs, hub: &KubeFlags) -> Result<()> {
    let client = hub.build_client().await?;
    let name = &args.name;
    let namespace = hub.system_namespace();
    let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
    let members = Api::all(client.clone());
    let secret = secrets
        .get_opt(name)
        .await
        .with_context(|| format!("cannot read Secret {namespace}/{name}"))?;
    let secret = secret.filter(|secret| secret.labels().contains_key(MEMBER_LABEL));
    let (matching, others): (Vec<_>, Vec<_>) = list_member_statuses(&client)
        .await?
        .into_iter()
        .partition(|(member_name, _)| member_name == name);
    let status = matching.into_iter().next().map(|(_, status)| status);
    match (&secret, &status) {
        (None, None) => bail!("there is no member {name}; see `kubectl get mcl`"),
        (None, Some(status)) if status.is_registered() => bail!(
            "{name} has no Landfall member Secret in {namespace}; pass its namespace with -n, \
             or remove the member in the tool that registered it"
        ),
        (None, _) if args.purge => {
            bail!(
                "{name} has already left, and its credentials are deleted; join it again to \
                 purge it"
            )
        }
        _ => {}
    }

    let mut status = status.unwrap_or_default();
    if let Some(secret) = &secret {
        restore_purge_state(secret, &mut status);
    }
    // The member's own status takes precedence. A status written by an earlier version has no fleet
    // id, so other members' statuses are the fallback.
    let fallbacks = others
        .iter()
        .map(|(_, other)| other)
        .filter(|other| status.fleet_id.is_none() && other.is_registered());
    let records: Vec<_> = fallbacks.chain([&status]).collect();
    let fleet_id = args
        .fleet_id
        .resolve_fleet_id(&client, namespace, records)
        .await
        .context("nothing was changed")?;
    let has_agent = secret
        .as_ref()
        .is_some_and(|secret| secret.labels().contains_key(AGENT_LABEL));
    if let Some(secret) = secret {
        if args.purge {
            // Never default the id: it could be that of another hub that shares the member.
            let fleet_id = fleet_id.as_deref().context(
                "nothing was changed: the hub has no fleet id on record; pass the --fleet-id of \
                 `landfall run`, which is `default` unless it was given one",
            )?;
            let purge = args
                .prepare_purge(secret, fleet_id, &status, &others)
                .await
                .context("nothing was changed")?;
            // Unregister the member so that Landfall does not recreate objects, but keep the Secret
            // so that the purge can be retried.
            let annotations = json!({
                well_known::LEAVING_KINDS: status.kinds.join(","),
                well_known::LEAVING_FLEET: fleet_id,
                well_known::LEAVING_IDENTITY: purge.identity,
            });
            let metadata =
                json!({"labels": {MEMBER_LABEL: well_known::LEAVING}, "annotations": annotations});
            let patch = Patch::Merge(json!({"metadata": metadata}));
            secrets
                .patch(name, &PatchParams::default(), &patch)
                .await
                .context("cannot unregister the member")?;
            wait_until_unregistered(&members, name).await;
            let result = purge.purge_member().await;
            let removed_count = result.with_context(|| {
                format!("{name} is unregistered, but the purge is incomplete; run this again")
            })?;
            output::print_line(format_args!(
                "removed {removed_count} objects from {name}; namespaces and \
                 PersistentVolumeClaims are retained"
            ))?;
        }
        secrets
            .delete(name, &DeleteParams::default())
            .await
            .context("cannot delete the member's Secret")?;
    }
    if args.forget || args.purge {
        wait_until_unregistered(&members, name).await;
        clear_pending_records(&members, &args, &status).await?;
    } else if !status.pending_removals.is_empty() || !status.pending_revocations.is_empty() {
        output::print_diagnostic(format_args!(
            "removals or revocations are still pending for {name}; if the member is permanently \
             offline, add --forget"
        ));
    }
    if has_agent {
        output::print_diagnostic(format_args!(
            "the agent's credential is revoked; to uninstall the agent, run in the member: {}",
            agent::build_uninstall_command(fleet_id.as_deref().unwrap_or("FLEET-ID"))
        ));
    }
    let suffix = match (args.purge, has_agent) {
        (true, _) => "",
        (false, true) => {
            "; its workloads and grants are unchanged, and grants expire only while its agent runs"
        }
        (false, false) => "; its workloads and grants are unchanged, and grants no longer expire",
    };
    output::print_line(format_args!("{name} has left{suffix}"))
}

impl LeaveArgs {
    /// Connects to the member and verifies that purging it is safe. Changes nothing.
    async fn prepare_purge(
        &self,
        mut secret: Secret,
        fleet_id: &str,
        status: &MemberClusterStatus,
        others: &[(String, MemberClusterStatus)],
    ) -> Result<MemberPurge> {
        secret
            .labels_mut()
            .insert(MEMBER_LABEL.into(), "true".into());
        let options = ClusterWatcherOptions {
            allowed_exec_plugins: self.allow_exec_plugin.clone(),
            allow_insecure: self.allow_insecure_members,
            ..ClusterWatcherOptions::new("")
        };
        let mut config =
            read_member_config(&secret, &self.name, &options).map_err(anyhow::Error::msg)?;
        let connect = async {
            RelayClient::forward_local_port(&secret, &mut config).await?;
            MemberPurge::connect(config, fleet_id, &status.kinds).await
        };
        let purge = connect.await.context(
            "cannot reach the member to purge it; if the member is permanently offline, use \
                 --forget",
        )?;
        let duplicate_name = others.iter().find(|(_, other)| {
            other.identity.as_ref() == Some(&purge.identity) && other.is_registered()
        });
        if let Some((duplicate_name, _)) = duplicate_name {
            bail!(
                "the same cluster is also the member {duplicate_name}, whose workloads would be \
                 deleted; leave without --purge"
            );
        }
        let is_same_cluster = status
            .identity
            .as_ref()
            .is_none_or(|identity| *identity == purge.identity);
        ensure!(
            is_same_cluster,
            "the member's Secret now points to a different cluster than its MemberCluster \
             records; leave without --purge"
        );
        Ok(purge)
    }
}

/// Merges into `status` the kinds, fleet id and identity that an interrupted purge saved on
/// `secret`.
fn restore_purge_state(secret: &Secret, status: &mut MemberClusterStatus) {
    if secret
        .labels()
        .get(MEMBER_LABEL)
        .is_some_and(|value| value == well_known::LEAVING)
    {
        let get_annotation = |key| secret.annotations().get(key);
        let kinds = get_annotation(well_known::LEAVING_KINDS)
            .into_iter()
            .flat_map(|kinds| kinds.split_terminator(','));
        status.kinds.extend(kinds.map(String::from));
        status.kinds.sort();
        status.kinds.dedup();
        status.fleet_id = get_annotation(well_known::LEAVING_FLEET)
            .cloned()
            .or(status.fleet_id.take());
        status.identity = get_annotation(well_known::LEAVING_IDENTITY)
            .cloned()
            .or(status.identity.take());
    }
}

async fn wait_until_unregistered(members: &Api<MemberCluster>, name: &str) {
    let is_unregistered = |member: Option<&MemberCluster>| {
        !member
            .and_then(|member| member.status.as_ref())
            .is_some_and(MemberClusterStatus::is_registered)
    };
    let _ = tokio::time::timeout(
        UNREGISTER_TIMEOUT,
        pin!(await_condition(members.clone(), name, is_unregistered)),
    )
    .await;
}

/// With `--forget`, discards every pending record. After a purge alone, discards only the records
/// of the purged cluster, not those of an earlier cluster with the same name.
async fn clear_pending_records(
    members: &Api<MemberCluster>,
    args: &LeaveArgs,
    status: &MemberClusterStatus,
) -> Result<()> {
    let is_retained =
        |identity: &String| !args.forget && status.identity.as_ref() != Some(identity);
    let removals: Vec<_> = status
        .pending_removals
        .iter()
        .filter(|record| is_retained(&record.identity))
        .collect();
    let revocations: Vec<_> = status
        .pending_revocations
        .iter()
        .filter(|record| is_retained(&record.identity))
        .collect();
    let patch = Patch::Merge(
        json!({"status": {"pendingRemovals": removals, "pendingRevocations": revocations}}),
    );
    match members
        .patch_status(&args.name, &PatchParams::default(), &patch)
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 404 => {}
        patched => {
            drop(patched.context("cannot discard the member's pending removals and revocations")?)
        }
    }
    for record in status.pending_revocations.iter().filter(|_| !args.purge) {
        output::print_diagnostic(format_args!(
            "warning: {} never confirmed that the grant {} was revoked",
            args.name, record.name
        ));
    }
    Ok(())
}
