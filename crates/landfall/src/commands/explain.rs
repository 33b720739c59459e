//! `landfall explain`: shows why each member and node is or is not selected.

use std::collections::BTreeMap;

use anyhow::Result;
use landfall_api::report::{ExplainVerdict, MemberExplanation, Page};

use crate::{
    api_client::{ApiFlags, build_placement_path},
    kube_flags::KubeFlags,
    output::{OutputFlag, Table, format_optional, format_truncated_list},
    value_parsers::parse_deployment_name,
};

/// The arguments of `landfall explain`.
#[derive(clap::Args)]
pub struct ExplainArgs {
    /// The SelectiveDeployment
    #[arg(value_parser = parse_deployment_name)]
    name: String,
    /// Only this member
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    api: ApiFlags,
}

/// Fetches and prints the explanation.
pub async fn run_explain(args: ExplainArgs, hub: &KubeFlags) -> Result<()> {
    let path =
        build_placement_path(&hub.resolve_tenant_namespace().await?, &args.name) + "/explain";
    let items = args
        .api
        .build_client(hub)
        .await?
        .list_all_pages(&path, &[("cluster", args.cluster.as_deref())])
        .await?;
    let page = Page { items, next: None };
    args.output
        .print_value(&page, |is_wide| build_table(&page.items, is_wide))
}

/// Builds a row for each member, then a row for each group of its nodes with the same verdict, or
/// for each node if `is_wide`.
fn build_table(members: &[MemberExplanation], is_wide: bool) -> Table {
    let mut table = Table::new(["CLUSTER", "NODES", "FAILS AT", "WHY"]);
    for member in members {
        let mut add_row = |nodes: &str, verdict: &ExplainVerdict| {
            table.add_row([
                &member.cluster,
                nodes,
                &format_optional(verdict.step),
                &verdict.message,
            ]);
        };
        let stage = member.stage.map(|stage| format!(" (stage {stage})"));
        let revision = member
            .revision
            .map(|revision| format!(" (revision {revision})"));
        let message = member.verdict.message.clone()
            + &stage.unwrap_or_default()
            + &revision.unwrap_or_default();
        add_row(
            "",
            &ExplainVerdict {
                step: member.verdict.step,
                message,
            },
        );

        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for node in &member.nodes {
            groups
                .entry((&node.verdict, is_wide.then_some(&node.name)))
                .or_default()
                .push(&node.name);
        }
        for ((verdict, _), names) in groups {
            add_row(&format_truncated_list(&names, 3), verdict);
        }
    }
    table
}
