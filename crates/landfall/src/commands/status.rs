//! `landfall status`: prints, watches or waits for the status of SelectiveDeployments.

use std::time::Duration;

use anyhow::Result;
use http::StatusCode;
use jiff::Timestamp;
use landfall_api::report::{
    ChangeEvent, Page, PlacementDetail, PlacementListItem, PlacementSummary,
};
use serde::Serialize;

use crate::{
    api_client::{ApiClient, ApiFlags, HttpStatusError, build_placement_path},
    error::ConditionNotMet,
    kube_flags::KubeFlags,
    output,
    output::{OutputFlag, OutputFormat, Table, escape_control_chars, format_age},
    progress,
    progress::TimeoutFlag,
    value_parsers::parse_deployment_name,
};

/// The arguments of `landfall status`.
#[derive(clap::Args)]
pub struct StatusArgs {
    /// Show one SelectiveDeployment, with a row for each member [default: list the namespace]
    #[arg(value_parser = parse_deployment_name)]
    name: Option<String>,
    /// List the SelectiveDeployments in every namespace that you may read
    #[arg(short = 'A', long, conflicts_with = "name")]
    all_namespaces: bool,
    /// Only the placements in this member
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Print again after each change
    #[arg(short, long, group = "follow")]
    watch: bool,
    /// Like --watch, but exit when all are Ready; exit code 3 if one is rejected, paused or rolled
    /// back
    #[arg(long, group = "follow")]
    wait: bool,
    #[command(flatten)]
    timeout: TimeoutFlag,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    api: ApiFlags,
}

#[derive(Serialize)]
#[serde(untagged)]
enum StatusResponse {
    One(Box<PlacementDetail>),
    Many(Page<PlacementListItem>),
}

/// Prints the status once, or repeatedly with `--watch` or `--wait`.
pub async fn run_status(args: StatusArgs, hub: &KubeFlags) -> Result<()> {
    let api = args.api.build_client(hub).await?;
    let namespace = if args.all_namespaces {
        None
    } else {
        Some(hub.resolve_tenant_namespace().await?)
    };
    let query = StatusQuery {
        api,
        namespace,
        args: &args,
    };
    if args.watch || args.wait {
        args.timeout.run_with_timeout(query.watch_status()).await
    } else {
        args.timeout
            .run_with_timeout(async { query.print_status(&query.fetch_status().await?) })
            .await
    }
}

struct StatusQuery<'a> {
    api: ApiClient,
    namespace: Option<String>,
    args: &'a StatusArgs,
}

impl StatusQuery<'_> {
    async fn fetch_status(&self) -> Result<StatusResponse> {
        let cluster = ("cluster", self.args.cluster.as_deref());
        Ok(match (&self.namespace, &self.args.name) {
            (Some(namespace), Some(name)) => StatusResponse::One(
                self.api
                    .get_json(&build_placement_path(namespace, name), &[cluster])
                    .await?,
            ),
            (namespace, _) => {
                let items = self
                    .api
                    .list_all_pages(
                        "placements",
                        &[("namespace", namespace.as_deref()), cluster],
                    )
                    .await?;
                StatusResponse::Many(Page { items, next: None })
            }
        })
    }

    /// Reconnects whenever the event stream ends: the server limits each stream's duration, and may
    /// restart.
    async fn watch_status(&self) -> Result<()> {
        let mut last_table = None;
        loop {
            match self.watch_event_stream(&mut last_table).await {
                Ok(Some(result)) => return Ok(result?),
                Ok(None) => {}
                Err(error) if last_table.is_some() && is_transient_error(&error) => {
                    output::print_diagnostic(format_args!("{error}; trying again"))
                }
                Err(error) => return Err(error),
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Returns the result of `--wait`, or `None` if the stream ends first. `last_table` is
    /// formatted at a fixed time, so that a change of age alone prints nothing.
    async fn watch_event_stream(
        &self,
        last_table: &mut Option<String>,
    ) -> Result<Option<Result<(), ConditionNotMet>>> {
        let mut events = self.api.open_event_stream().await?;
        while let Some(batch) = events.read_batch().await? {
            if !batch.iter().any(|change| self.is_affected_by(change)) {
                continue;
            }
            let status = self.fetch_status().await?;
            let table = self.format_status(&status, true, Timestamp::MIN);
            if last_table.as_ref() != Some(&table) {
                self.print_separator(last_table.replace(table).is_some())?;
                self.print_status(&status)?;
            }
            if let Some(result) = status.get_wait_result().filter(|_| self.args.wait) {
                return Ok(Some(result));
            }
        }
        Ok(None)
    }

    fn is_affected_by(&self, change: &ChangeEvent) -> bool {
        let ChangeEvent::Placement { namespace, name } = change else {
            return *change == ChangeEvent::Resync;
        };
        self.namespace
            .as_ref()
            .is_none_or(|filter| filter == namespace)
            && self.args.name.as_ref().is_none_or(|filter| filter == name)
    }

    fn print_separator(&self, has_previous: bool) -> Result<()> {
        match self.args.output.format {
            OutputFormat::Yaml if has_previous => output::write_stdout("---\n"),
            OutputFormat::Table | OutputFormat::Wide if has_previous => output::write_stdout("\n"),
            _ => Ok(()),
        }
    }

    fn print_status(&self, status: &StatusResponse) -> Result<()> {
        if self.args.output.is_human_readable()
            && matches!(status, StatusResponse::Many(page) if page.items.is_empty())
        {
            let scope = self
                .namespace
                .as_ref()
                .map(|name| format!(" in namespace {name}; -A lists all namespaces"));
            output::print_diagnostic(format_args!(
                "No SelectiveDeployments found{}.",
                scope.unwrap_or_default()
            ));
            return Ok(());
        }
        self.args.output.print_value(status, |is_wide| {
            self.format_status(status, is_wide, Timestamp::now())
        })
    }

    fn format_status(&self, status: &StatusResponse, is_wide: bool, now: Timestamp) -> String {
        match status {
            StatusResponse::One(detail) => format_detail(detail, is_wide, now),
            StatusResponse::Many(page) => {
                build_list_table(&page.items, self.namespace.is_none(), is_wide, now).to_string()
            }
        }
    }
}

impl StatusResponse {
    /// Returns the result of `--wait`, or `None` to keep waiting. An empty list is not ready:
    /// Landfall may not have observed a new object yet.
    fn get_wait_result(&self) -> Option<Result<(), ConditionNotMet>> {
        let summaries: Vec<_> = match self {
            Self::One(detail) => vec![&detail.summary],
            Self::Many(page) => page.items.iter().map(|item| &item.summary).collect(),
        };
        if let Some(PlacementSummary {
            namespace,
            name,
            reason,
            message,
            ..
        }) = summaries.iter().find(|summary| is_blocked(summary))
        {
            return Some(Err(ConditionNotMet(escape_control_chars(&format!(
                "{namespace}/{name} is blocked ({reason}): {message}"
            )))));
        }
        (!summaries.is_empty() && summaries.iter().all(|summary| summary.ready)).then_some(Ok(()))
    }
}

/// Applies the same rule as `rollout status`. The phase is ignored until the latest generation is
/// observed.
fn is_blocked(summary: &PlacementSummary) -> bool {
    let is_halted = summary
        .phase
        .as_deref()
        .is_some_and(progress::is_halted_phase);
    summary.observed_generation == summary.generation
        && (is_halted || progress::is_rejection_reason(&summary.reason))
}

fn is_transient_error(error: &anyhow::Error) -> bool {
    let is_permanent = |response: &HttpStatusError| {
        response.status.is_client_error() && response.status != StatusCode::TOO_MANY_REQUESTS
    };
    !error.is::<output::StdoutClosed>() && !error.downcast_ref().is_some_and(is_permanent)
}

fn build_list_table(
    placements: &[PlacementListItem],
    with_namespace: bool,
    is_wide: bool,
    now: Timestamp,
) -> Table {
    let header = [
        "NAMESPACE",
        "NAME",
        "READY",
        "REASON",
        "CLUSTERS",
        "NODES",
        "PODS",
        "AGE",
        "REVISION",
        "ROLLOUT",
        "MESSAGE",
    ];
    let columns = usize::from(!with_namespace)..if is_wide { header.len() } else { 8 };
    let mut table = Table::new(&header[columns.clone()]);
    for PlacementListItem { summary, .. } in placements {
        let totals = &summary.totals;
        let row = [
            summary.namespace.clone(),
            summary.name.clone(),
            if summary.ready { "True" } else { "False" }.into(),
            summary.reason.clone(),
            format!("{}/{}", totals.ready_clusters, totals.clusters),
            totals.node_count.to_string(),
            format!("{}/{}", totals.ready_pods, totals.desired_pods),
            summary
                .created
                .map(|created| format_age(created, now))
                .unwrap_or_default(),
            summary.revision.to_string(),
            summary.phase.clone().unwrap_or_default(),
            summary.message.clone(),
        ];
        table.add_row(&row[columns.clone()]);
    }
    table
}

fn format_detail(detail: &PlacementDetail, is_wide: bool, now: Timestamp) -> String {
    let PlacementSummary {
        namespace,
        name,
        ready,
        reason,
        message,
        revision,
        totals,
        ..
    } = &detail.summary;
    let readiness = if *ready {
        "Ready".into()
    } else {
        escape_control_chars(&format!("not ready ({reason}): {message}"))
    };
    let pods = progress::format_progress_bar(totals.ready_pods, totals.desired_pods);
    let mut text =
        format!("{namespace}/{name}, revision {revision}: {readiness}\n{pods} pods ready");
    if detail.placements.is_empty() {
        return text;
    }

    let header = [
        "CLUSTER", "STATE", "STAGE", "REVISION", "NODES", "PODS", "MESSAGE",
    ];
    let mut members = Table::new(header);
    let mut nodes = Table::new(["CLUSTER", "NODE", "PODS"]);
    for member in &detail.placements {
        let status = &member.status;
        let last_contact = status
            .last_contact
            .map(|time| format!(" (last contact {} ago)", format_age(time, now)));
        members.add_row([
            status.cluster.clone(),
            status.state.to_string(),
            output::format_optional(status.stage),
            output::format_optional(status.revision),
            status.node_count.to_string(),
            format!("{}/{}", status.ready_pods, status.desired_pods),
            status.message.clone().unwrap_or_default() + &last_contact.unwrap_or_default(),
        ]);
        for node in &member.selected {
            nodes.add_row([
                &status.cluster,
                &node.name,
                &format!("{}/{}", node.ready_pods, node.pods),
            ]);
        }
    }
    text += &format!("\n\n{members}");
    if is_wide {
        text += &format!("\n\n{nodes}");
    }
    text
}
