//! `landfall plan`: a server-side dry run of SelectiveDeployments.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use landfall_api::{
    kinds::Kind,
    report::{MemberPlanReport, Page, PlanAction, PlanCause, PlanReport},
};
use landfall_planner::ProblemReason;
use serde_json::Value;

use crate::{
    api_client::ApiFlags,
    error::ConditionNotMet,
    input,
    kube_flags::KubeFlags,
    output,
    output::{OutputFlag, Table, escape_control_chars, format_optional, format_truncated_list},
};

/// The arguments of `landfall plan`.
#[derive(clap::Args)]
pub struct PlanArgs {
    /// A file of SelectiveDeployments in YAML or JSON, or - for standard input; may be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputFlag,
    #[command(flatten)]
    api: ApiFlags,
}

/// Prints the plan of each input document. Fails with [`ConditionNotMet`] if one would be rejected.
pub async fn run_plan(args: PlanArgs, hub: &KubeFlags) -> Result<()> {
    let deployments = collect_deployments(input::read_input_documents(&args.files)?);
    ensure!(
        !deployments.is_empty(),
        "the input contains no SelectiveDeployment; `landfall wrap` generates one from manifests"
    );
    let api = args.api.build_client(hub).await?;
    let mut plans: Vec<PlanReport> = Vec::new();
    for (index, deployment) in deployments.iter().enumerate() {
        // As in kubectl, the document's namespace overrides the context's, and must match -n.
        let has_namespace = deployment["metadata"]["namespace"]
            .as_str()
            .is_some_and(|namespace| !namespace.is_empty());
        let namespace = if has_namespace {
            hub.namespace.clone()
        } else {
            Some(hub.resolve_tenant_namespace().await?)
        };
        let plan = api
            .post_json("plan", &[("namespace", namespace.as_deref())], deployment)
            .await;
        let name = deployment["metadata"]["name"]
            .as_str()
            .filter(|name| !name.is_empty());
        let name = name.map_or_else(
            || format!("SelectiveDeployment {} of the input", index + 1),
            escape_control_chars,
        );
        plans.push(plan.with_context(|| format!("cannot plan {name}"))?);
    }

    let format_plans = |is_wide| {
        plans
            .iter()
            .map(|plan| format_plan(plan, is_wide))
            .collect::<Vec<_>>()
            .join("\n\n")
    };
    match &plans[..] {
        [plan] => args.output.print_value(plan, format_plans)?,
        _ => args.output.print_value(
            &Page {
                items: plans.iter().collect(),
                next: None,
            },
            format_plans,
        )?,
    }
    plans
        .iter()
        .find_map(find_rejection)
        .map_or(Ok(()), |rejection| {
            Err(ConditionNotMet(escape_control_chars(&rejection)).into())
        })
}

/// Describes a problem that would set `Degraded`. A member that is only waiting or unreachable is
/// not a rejection, because it converges later.
fn find_rejection(plan: &PlanReport) -> Option<String> {
    const MEMBER_REJECTIONS: [ProblemReason; 3] = [
        ProblemReason::Conflict,
        ProblemReason::MissingValue,
        ProblemReason::HookFailed,
    ];
    let rejection_reasons = [&ProblemReason::REJECTIONS[..], &MEMBER_REJECTIONS].concat();
    let summary = format!("Landfall would reject {}/{}", plan.namespace, plan.name);
    let member_rejection = plan.members.iter().find_map(|member| {
        let blocked = member
            .blocked
            .as_ref()
            .filter(|blocked| ProblemReason::is_one_of(&blocked.reason, &rejection_reasons))?;
        Some(format!(
            "{summary} in {}: {}",
            member.cluster, blocked.message
        ))
    });
    member_rejection.or(plan.refusal.is_some().then_some(summary))
}

/// Returns the documents to plan, with Lists flattened. Skips other kinds, such as a leading
/// Namespace, with a warning.
fn collect_deployments(documents: Vec<Value>) -> Vec<Value> {
    let flatten_document = |mut document: Value| match document["kind"].as_str() {
        Some(kind) if kind.ends_with("List") => match document["items"].take() {
            Value::Array(items) => collect_deployments(items),
            _ => Vec::new(),
        },
        Some(kind) if !kind.eq_ignore_ascii_case("SelectiveDeployment") => {
            let is_dependency =
                Kind::from_builtin_name(kind).is_some_and(|kind| kind.is_dependency());
            let detail = if is_dependency {
                "; the plan uses the version on the hub, if there is one"
            } else {
                ""
            };
            output::print_diagnostic(escape_control_chars(&format!(
                "warning: {kind} {} is not planned{detail}",
                document["metadata"]["name"]
            )));
            Vec::new()
        }
        _ => vec![document],
    };
    documents.into_iter().flat_map(flatten_document).collect()
}

fn format_plan(plan: &PlanReport, is_wide: bool) -> String {
    let title = escape_control_chars(&format!(
        "{}/{} ({})",
        plan.namespace,
        plan.name,
        if plan.exists { "edited" } else { "new" }
    ));
    if let Some(rejection) = &plan.refusal {
        return format!(
            "{title} would be rejected, and nothing would change.\n{}",
            format_cause(rejection)
        );
    }
    let changing: Vec<_> = plan
        .members
        .iter()
        .filter(|member| member.action != PlanAction::Keep)
        .collect();
    let node_count: u32 = plan.members.iter().map(|member| member.node_count).sum();
    let pod_count: u32 = plan.members.iter().map(|member| member.desired_pods).sum();
    let mut text = format!(
        "{title}: {} of {} members would change; pods: {pod_count}, nodes: {node_count}",
        changing.len(),
        plan.members.len()
    );
    if let Some(fit_error) = &plan.shortfall {
        text += &format!("\n{}", format_cause(fit_error));
    }

    let mut table = Table::new([
        "CLUSTER", "ACTION", "STAGE", "REVISION", "PODS", "NODES", "OBJECTS", "BLOCKED",
    ]);
    for member in &plan.members {
        let max_items = if is_wide { usize::MAX } else { 4 };
        let objects = member
            .objects
            .iter()
            .map(|object| format!("{} {}/{}", object.action, object.kind, object.name));
        table.add_row([
            member.cluster.clone(),
            member.action.to_string(),
            format_optional(member.stage),
            format_optional(member.revision),
            member.desired_pods.to_string(),
            format_node_changes(member, max_items),
            format_truncated_list(&objects.collect::<Vec<_>>(), max_items),
            member
                .blocked
                .as_ref()
                .map(format_cause)
                .unwrap_or_default(),
        ]);
    }
    if plan.members.is_empty() {
        text
    } else {
        format!("{text}\n\n{table}")
    }
}

fn format_node_changes(member: &MemberPlanReport, max_items: usize) -> String {
    let added = member.nodes_added.iter().map(|node| format!("+{node}"));
    let changes: Vec<_> = added
        .chain(member.nodes_removed.iter().map(|node| format!("-{node}")))
        .collect();
    match changes[..] {
        [] => member.node_count.to_string(),
        _ => format!(
            "{} ({})",
            member.node_count,
            format_truncated_list(&changes, max_items)
        ),
    }
}

fn format_cause(PlanCause { reason, message }: &PlanCause) -> String {
    escape_control_chars(&format!("{reason}: {message}"))
}
