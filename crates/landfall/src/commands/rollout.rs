//! `landfall rollout`: watches, pauses, resumes or undoes a rollout, or approves its removals.
//!
//! Uses only the hub's API server, so it works while Landfall is not running.

use std::{collections::BTreeSet, pin::pin};

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    runtime::watcher::watch_object,
};
use landfall_api::{
    SelectiveDeployment,
    deployment::{RolloutStatus, SelectiveDeploymentStatus},
    well_known,
};
use landfall_planner::status::{ConditionKind, RolloutPhase};
use serde_json::{Value, json};

use crate::{
    error::ConditionNotMet,
    kube_flags::KubeFlags,
    output,
    output::{escape_control_chars, format_truncated_list},
    progress,
    progress::TimeoutFlag,
    value_parsers::parse_deployment_name,
};

/// The subcommands of `landfall rollout`.
#[derive(clap::Subcommand)]
pub enum RolloutCommand {
    /// Show progress until the rollout ends; exit code 3 if it is rejected, paused or rolled back
    Status {
        #[command(flatten)]
        target: RolloutTarget,
        /// With false, print once and do not wait
        #[arg(short, long, default_value_t = true, action = clap::ArgAction::Set)]
        #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        watch: bool,
        #[command(flatten)]
        timeout: TimeoutFlag,
    },
    /// Stop updating further members to the newest revision
    Pause(RolloutTarget),
    /// Continue after a pause, a failure, an undo or a restore of the hub
    Resume(RolloutTarget),
    /// Roll the members back to the last completed revision; the spec is unchanged
    Undo(RolloutTarget),
    /// Admit exactly the removals that the removal limit blocks now
    Approve(RolloutTarget),
}

/// The SelectiveDeployment that a subcommand applies to.
#[derive(clap::Args)]
pub struct RolloutTarget {
    /// The SelectiveDeployment
    #[arg(value_parser = parse_deployment_name)]
    name: String,
}

/// Runs the subcommand in `args`.
pub async fn run_rollout(args: RolloutCommand, hub: &KubeFlags) -> Result<()> {
    let api = Api::default_namespaced(hub.build_client().await?);
    match args {
        RolloutCommand::Status {
            target,
            watch: true,
            timeout,
        } => {
            timeout
                .run_with_timeout(watch_rollout(api, &target.name))
                .await
        }
        RolloutCommand::Status { target, .. } => {
            let (line, result) = evaluate_rollout(&get_deployment(&api, &target.name).await?);
            output::print_line(line)?;
            result.unwrap_or(Ok(()))
        }
        RolloutCommand::Pause(target) => {
            patch_annotations(&api, &target.name, "paused", build_pause_annotations).await
        }
        RolloutCommand::Resume(target) => {
            patch_annotations(&api, &target.name, "resumed", build_resume_annotations).await
        }
        RolloutCommand::Approve(target) => approve_removals(&api, &target.name).await,
        RolloutCommand::Undo(target) => {
            patch_annotations(&api, &target.name, "rolling back", build_undo_annotations).await
        }
    }
}

async fn get_deployment(api: &Api<SelectiveDeployment>, name: &str) -> Result<SelectiveDeployment> {
    api.get_opt(name)
        .await?
        .with_context(|| describe_missing_deployment(name))
}

fn describe_missing_deployment(name: &str) -> String {
    format!("no SelectiveDeployment is named {name:?} in this namespace; see -n")
}

async fn patch_annotations(
    api: &Api<SelectiveDeployment>,
    name: &str,
    action: &str,
    build_annotations: fn(&SelectiveDeployment) -> Result<Value>,
) -> Result<()> {
    let patch =
        json!({"metadata": {"annotations": build_annotations(&get_deployment(api, name).await?)?}});
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch))
        .await?;
    output::print_line(format_args!(
        "selectivedeployment.landfall.dev/{name} {action}"
    ))
}

async fn approve_removals(api: &Api<SelectiveDeployment>, name: &str) -> Result<()> {
    let deployment = get_deployment(api, name).await?;
    let status = get_current_status(&deployment).context(
        "Landfall has not planned this spec yet; see `landfall rollout status`, then try again",
    )?;
    let blocked = status
        .removals
        .as_ref()
        .and_then(|removals| Some((removals.approval_token.as_ref()?, &removals.blocked)));
    let (token, members) =
        blocked.context("no removal is blocked, so there is nothing to approve")?;
    // The token names these members, so a removal that is blocked later is not approved.
    let patch = json!({"metadata": {"annotations": {well_known::APPROVE_REMOVALS: token}}});
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch))
        .await?;
    let members: Vec<_> = members.iter().cloned().collect();
    output::print_line(format_args!(
        "selectivedeployment.landfall.dev/{name} approved for removal from {}",
        escape_control_chars(&format_truncated_list(&members, 10))
    ))
}

fn build_pause_annotations(deployment: &SelectiveDeployment) -> Result<Value> {
    let rollout = get_current_rollout(deployment)?;
    ensure!(
        rollout.phase != RolloutPhase::Complete.as_str(),
        "no rollout is in progress; a pause applies to one revision, not to later edits"
    );
    Ok(json!({well_known::PAUSE: rollout.to_control_token()}))
}

fn build_undo_annotations(deployment: &SelectiveDeployment) -> Result<Value> {
    let rollout = get_current_rollout(deployment)?;
    match &rollout.completed {
        None => {
            bail!(
                "no revision has completed, so there is none to roll back to; edit the spec instead"
            )
        }
        Some(last)
            if *last == rollout.digest
                && !rollout.is_values_rollout()
                && rollout.clusters_digest.is_none() =>
        {
            bail!("this revision has completed; apply the earlier spec instead")
        }
        Some(_) => Ok(json!({well_known::UNDO: rollout.to_undo_token(), well_known::PAUSE: null})),
    }
}

fn build_resume_annotations(deployment: &SelectiveDeployment) -> Result<Value> {
    let ahead_revisions = deployment
        .status
        .as_ref()
        .map(|status| status.ahead_revisions.join(","));
    let mut annotations = json!({
        well_known::RESUME: Timestamp::now(),
        well_known::PAUSE: null,
        well_known::UNDO: null,
    });
    if let Some(ahead_revisions) =
        ahead_revisions.filter(|ahead_revisions| !ahead_revisions.is_empty())
    {
        // A member that an earlier resume released may not have been overwritten yet.
        let earlier = deployment.annotations().get(well_known::OVERWRITE);
        let lists = earlier.into_iter().chain([&ahead_revisions]);
        let digests: BTreeSet<_> = lists.flat_map(|list| list.split(',')).collect();
        annotations[well_known::OVERWRITE] = Vec::from_iter(digests).join(",").into();
    }
    Ok(annotations)
}

/// Returns the rollout of the latest spec. Pause and undo reference a revision, which must be the
/// one that the user last applied.
fn get_current_rollout(deployment: &SelectiveDeployment) -> Result<&RolloutStatus> {
    let rollout = get_current_status(deployment).and_then(|status| status.rollout.as_ref());
    rollout.context(
        "Landfall has not started this spec's rollout; see `landfall rollout status`, then try \
         again",
    )
}

/// Returns the status if it reflects the latest generation and the latest resume annotation.
fn get_current_status(deployment: &SelectiveDeployment) -> Option<&SelectiveDeploymentStatus> {
    let status = deployment.status.as_ref()?;
    let resume = deployment.annotations().get(well_known::RESUME);
    let has_observed_resume = status
        .rollout
        .as_ref()
        .is_none_or(|rollout| resume.is_none() || rollout.resumed.as_ref() == resume);
    (Some(status.observed_generation) == deployment.metadata.generation && has_observed_resume)
        .then_some(status)
}

async fn watch_rollout(api: Api<SelectiveDeployment>, name: &str) -> Result<()> {
    let mut versions = pin!(watch_object(api, name));
    let mut last_line = String::new();
    while let Some(Some(deployment)) = versions.try_next().await? {
        let (line, result) = evaluate_rollout(&deployment);
        if line != last_line {
            output::print_line(&line)?;
            last_line = line;
        }
        if let Some(result) = result {
            return result;
        }
    }
    bail!(describe_missing_deployment(name))
}

/// Returns a progress line, and the rollout's result if it has ended.
fn evaluate_rollout(deployment: &SelectiveDeployment) -> (String, Option<Result<()>>) {
    let Some(status) = get_current_status(deployment) else {
        return ("Waiting for Landfall to observe the change".into(), None);
    };
    let build_failure = || {
        let cause = ConditionKind::Ready
            .find(&status.conditions)
            .map(|condition| format!("{}: {}", condition.reason, condition.message));
        Some(Err(ConditionNotMet(escape_control_chars(
            &cause.unwrap_or_default(),
        ))
        .into()))
    };
    let degraded = ConditionKind::Degraded.find_true(&status.conditions);
    let is_rejected =
        degraded.is_some_and(|condition| progress::is_rejection_reason(&condition.reason));
    let Some(rollout) = status.rollout.as_ref().filter(|_| !is_rejected) else {
        let is_blocked = status
            .removals
            .as_ref()
            .is_some_and(|removals| !removals.blocked.is_empty());
        let line = if is_blocked {
            "The removal limit blocks this change"
        } else {
            "No rollout can start"
        };
        return (line.into(), build_failure());
    };

    let pending_members = status
        .placements
        .iter()
        .filter(|member| member.revision != Some(status.revision) || member.reason.is_some());
    let pending_members: Vec<_> = pending_members
        .map(|member| {
            format!(
                "{} ({})",
                member.cluster,
                member.reason.clone().unwrap_or(member.state.to_string())
            )
        })
        .collect();
    let progress_bar = progress::format_progress_bar(rollout.updated_clusters, status.clusters);
    let line = format!(
        "Revision {} {}: {progress_bar} members updated",
        status.revision, rollout.phase
    );
    let line = if pending_members.is_empty() {
        line
    } else {
        format!("{line}; {}", format_truncated_list(&pending_members, 3))
    };
    // The command keeps waiting in these states, so the line must say what the rollout waits for.
    let is_stalled = degraded.is_some() || rollout.phase == RolloutPhase::StageUnverified.as_str();
    let line = match ConditionKind::Ready.find(&status.conditions) {
        Some(ready) if is_stalled && !progress::is_halted_phase(&rollout.phase) => {
            format!("{line}; {}", ready.message)
        }
        _ => line,
    };
    let is_undoing =
        deployment.annotations().get(well_known::UNDO) == Some(&rollout.to_undo_token());
    // A member can still wait for a shared dependency after the rollout has completed.
    let is_progressing = ConditionKind::Progressing
        .find_true(&status.conditions)
        .is_some();
    let result = match rollout.phase.as_str() {
        phase if phase == RolloutPhase::Complete.as_str() => (!is_progressing).then_some(Ok(())),
        phase if phase == RolloutPhase::Paused.as_str() && is_undoing => None,
        phase if progress::is_halted_phase(phase) => build_failure(),
        _ => None,
    };
    (escape_control_chars(&line), result)
}
