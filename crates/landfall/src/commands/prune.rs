//! `landfall prune`: lists orphaned objects in members, and requests their deletion.

use std::{collections::BTreeMap, io};

use anyhow::{Context, Result};
use kube::api::{Patch, PatchParams};
use landfall_api::{
    MemberCluster,
    member::RemovalRecord,
    report::{OrphanReport, Page},
};
use serde_json::json;

use crate::{
    api_client::ApiFlags,
    error::ConditionNotMet,
    kube_flags::KubeFlags,
    output,
    output::{OutputFlag, Table, format_truncated_list},
    value_parsers::parse_deployment_name,
};

/// Without -n, searches every namespace: an orphan's namespace may no longer exist on the hub.
#[derive(clap::Args)]
pub struct PruneArgs {
    /// Only the objects that the SelectiveDeployment with this name owned
    #[arg(value_parser = parse_deployment_name)]
    name: Option<String>,
    /// Search every namespace, even with -n
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only in this member
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Delete without prompting
    #[arg(short, long)]
    yes: bool,
    /// List the orphans without deleting them
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    api: ApiFlags,
}

/// Lists the orphans and, after confirmation, adds them to `spec.prune` of their MemberClusters.
pub async fn run_prune(args: PruneArgs, hub: &KubeFlags) -> Result<()> {
    let namespace = hub.namespace.as_deref().filter(|_| !args.all_namespaces);
    let query = [
        ("namespace", namespace),
        ("cluster", args.cluster.as_deref()),
    ];
    let mut items: Vec<OrphanReport> = args
        .api
        .build_client(hub)
        .await?
        .list_all_pages("orphans", &query)
        .await?;
    items.retain(|orphan| args.name.as_ref().is_none_or(|name| *name == orphan.owner));
    let orphans = Page { items, next: None };
    if orphans.items.is_empty() && args.output.is_human_readable() {
        output::print_diagnostic("No orphans found among the objects that you may read.");
        return Ok(());
    }
    args.output
        .print_value(&orphans, |is_wide| build_table(&orphans.items, is_wide))?;
    if args.dry_run || orphans.items.is_empty() {
        return Ok(());
    }
    if !args.yes && !confirm_removal(&orphans.items)? {
        return Err(
            ConditionNotMet("nothing was removed; answer yes, or pass --yes".into()).into(),
        );
    }

    let mut removals = BTreeMap::<_, Vec<_>>::new();
    for OrphanReport {
        cluster,
        identity,
        namespace,
        owner,
        owner_uid,
        ..
    } in orphans.items
    {
        removals.entry(cluster).or_default().push(RemovalRecord {
            identity,
            namespace,
            name: owner,
            uid: owner_uid,
        });
    }
    let members = kube::Api::all(hub.build_client().await?);
    for (member, removals) in removals {
        request_removals(&members, &member, &removals)
            .await
            .with_context(|| format!("cannot prune {member}"))?;
        output::print_diagnostic(format_args!(
            "{member}: Landfall will remove the objects as soon as the member is reachable"
        ));
    }
    Ok(())
}

fn build_table(orphans: &[OrphanReport], is_wide: bool) -> Table {
    let mut table = Table::new(["CLUSTER", "NAMESPACE", "FORMER OWNER", "OBJECTS"]);
    for orphan in orphans {
        let objects: Vec<_> = orphan
            .objects
            .iter()
            .map(|object| format!("{}/{}", object.kind, object.name))
            .collect();
        table.add_row([
            &orphan.cluster,
            &orphan.namespace,
            &orphan.owner,
            &format_truncated_list(&objects, if is_wide { usize::MAX } else { 5 }),
        ]);
    }
    table
}

fn confirm_removal(orphans: &[OrphanReport]) -> Result<bool> {
    let object_count: usize = orphans.iter().map(|orphan| orphan.objects.len()).sum();
    output::print_diagnostic(format_args!(
        "Remove these {object_count} objects, and stop their pods? [y/N]"
    ));
    let mut input = String::new();
    io::stdin()
        .read_line(&mut input)
        .context("cannot read the confirmation from standard input")?;
    Ok(["y", "yes"].contains(&input.trim().to_lowercase().as_str()))
}

/// Adds `removals` to `spec.prune`. Retries on conflict, so that concurrent requests are preserved.
async fn request_removals(
    members: &kube::Api<MemberCluster>,
    member: &str,
    removals: &[RemovalRecord],
) -> kube::Result<()> {
    let mut remaining_attempts = 5;
    loop {
        let MemberCluster { metadata, spec, .. } = members.get(member).await?;
        let merged: std::collections::BTreeSet<_> = spec.prune.iter().chain(removals).collect();
        let patch = json!({
            "metadata": {"resourceVersion": metadata.resource_version},
            "spec": {"prune": merged},
        });
        match members
            .patch(member, &PatchParams::default(), &Patch::Merge(patch))
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 409 && remaining_attempts > 1 => {
                remaining_attempts -= 1
            }
            result => return result.map(drop),
        }
    }
}
