//! `landfall access` without a subcommand: lists grants.

use anyhow::Result;
use k8s_openapi::api::rbac::v1::PolicyRule;
use landfall_api::{
    access::{ClusterGrant, GrantState},
    report::AccessGrant,
};
use serde_json::json;

use crate::{
    api_client::ApiFlags,
    kube_flags::KubeFlags,
    output,
    output::{OutputFlag, Table},
};

/// The arguments of `landfall access` without a subcommand.
#[derive(clap::Args)]
#[group(skip)]
pub struct ListArgs {
    /// Only the grants in this member
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only the grants whose subjects include this user, group or ServiceAccount (NAMESPACE:NAME)
    #[arg(long, value_name = "NAME")]
    subject: Option<String>,
    /// Only the members in which a revoked grant is still live
    #[arg(long)]
    revoked: bool,
    #[command(flatten)]
    api: ApiFlags,
    #[command(flatten)]
    output: OutputFlag,
}

/// Prints the grants that match the filters in `args`.
pub async fn run_list(args: ListArgs, hub: &KubeFlags) -> Result<()> {
    let api = args.api.build_client(hub).await?;
    let mut grants: Vec<AccessGrant> = api
        .list_all_pages("access", &[("cluster", args.cluster.as_deref())])
        .await?;
    if let Some(subject_name) = &args.subject {
        let is_match = |subject: &String| {
            subject
                .split_once('/')
                .is_some_and(|(_, name)| name == subject_name)
        };
        grants.retain(|grant| grant.subjects.iter().any(is_match));
    }
    if args.revoked {
        for grant in &mut grants {
            grant
                .clusters
                .retain(|cluster| cluster.state == GrantState::Revoking);
        }
        grants.retain(|grant| !grant.clusters.is_empty());
    }
    if grants.is_empty() && args.output.is_human_readable() {
        // The server returns an empty list to a user who may not list bindings, so the message is
        // qualified.
        let description = if args.revoked {
            "revoked grants that are still live"
        } else {
            "grants"
        };
        output::print_diagnostic(format_args!(
            "No {description}, among those that you may list."
        ));
        return Ok(());
    }
    args.output
        .print_value(&json!({ "items": grants }), |is_wide| {
            format!(
                "{}{}",
                build_grant_table(&grants, is_wide),
                format_unapplied_members(&grants)
            )
        })
}

fn build_grant_table(grants: &[AccessGrant], is_wide: bool) -> Table {
    let column_count = if is_wide { 9 } else { 7 };
    let header = [
        "NAME", "STATE", "ROLE", "SUBJECTS", "SCOPE", "EXPIRES", "LIVE IN", "TENANTS", "RULES",
    ];
    let mut table = Table::new(&header[..column_count]);
    for grant in grants {
        let live: Vec<_> = grant
            .clusters
            .iter()
            .filter(|cluster| cluster.live)
            .map(|cluster| &*cluster.name)
            .collect();
        let row = [
            grant.name.clone(),
            grant.state.to_string(),
            grant.role.clone(),
            grant.subjects.join(","),
            grant.scope.clone(),
            grant
                .expires_at
                .map(|expires_at| expires_at.to_string())
                .unwrap_or_default(),
            if is_wide || live.len() <= 3 {
                live.join(",")
            } else {
                format!("{} members", live.len())
            },
            grant.tenants.join(","),
            grant
                .rules
                .iter()
                .map(format_rule)
                .collect::<Vec<_>>()
                .join("; "),
        ];
        table.add_row(&row[..column_count]);
    }
    table
}

/// Formats a second table of the members whose state is not `Applied`, or an empty string if there
/// are none.
fn format_unapplied_members(grants: &[AccessGrant]) -> String {
    let mut table = Table::new(["NAME", "MEMBER", "STATE", "STILL LIVE", "REASON", "MESSAGE"]);
    let mut has_rows = false;
    for grant in grants {
        for ClusterGrant {
            name,
            state,
            live,
            reason,
            message,
        } in &grant.clusters
        {
            if *state != GrantState::Applied {
                let reason = reason.as_deref().unwrap_or_default();
                let message = message.as_deref().unwrap_or_default();
                table.add_row([
                    &*grant.name,
                    name,
                    &state.to_string(),
                    if *live { "yes" } else { "no" },
                    reason,
                    message,
                ]);
                has_rows = true;
            }
        }
    }
    if has_rows {
        format!("\n\n{table}")
    } else {
        String::new()
    }
}

/// Formats `rule` as in `get,list pods,pods/log`, `get deployments (apps)` or `get secrets named
/// tls`.
fn format_rule(rule: &PolicyRule) -> String {
    let join = |list: &Option<Vec<String>>| list.as_deref().unwrap_or_default().join(",");
    let mut text = format!(
        "{} {}{}",
        rule.verbs.join(","),
        join(&rule.resources),
        join(&rule.non_resource_urls)
    );
    let groups = join(&rule.api_groups);
    let names = join(&rule.resource_names);
    if !groups.is_empty() {
        text += &format!(" ({groups})");
    }
    if !names.is_empty() {
        text += &format!(" named {names}");
    }
    text
}
