//! Reconciles one SelectiveDeployment: parses its spec, resolves its dependencies, plans it, and
//! sets each member's assignment.

use std::{sync::Arc, time::Instant};

use jiff::Timestamp;
use landfall_api::deployment::SelectiveDeploymentSpec;
use landfall_multicluster::{Action, ObjectKey};
use landfall_planner::{
    Problem, Revision,
    cache::ReservationUpdate,
    plan::{self, PlanActions},
    problem::build_invalid_spec_problem,
    spec::{Owner, ParsedDeployment, limits::check_spec_json},
    status::{StatusOutput, build_status},
};
use parking_lot::MutexGuard;
use serde_json::value::RawValue;
use smol_str::SmolStr;

use super::{
    dependencies::resolve_target_revision,
    error::DeploymentError,
    finalizer::{add_finalizer, finalize_deployment},
    revisions::{load_revisions, verify_saved_revision},
};
use crate::{
    context::Context,
    object::PartialMetadata,
    state::{ControllerState, DeploymentEntry},
};

/// The reconcile function of the `selectivedeployment` controller.
pub async fn reconcile_deployment(
    context: Arc<Context>,
    key: ObjectKey,
) -> Result<Action, DeploymentError> {
    let result = sync_deployment(&context, &key).await;
    if result.is_err() {
        context.state.lock().pending_plans.record_failure(&key);
    }
    result.map(|()| Action::AwaitChange)
}

async fn sync_deployment(context: &Arc<Context>, key: &ObjectKey) -> Result<(), DeploymentError> {
    let Some((metadata, deployment)) = parse_deployment(context, key) else {
        return Ok(());
    };
    if metadata.is_terminating() {
        return finalize_deployment(context, &metadata, &deployment).await;
    }
    let needs_finalizer = !metadata.has_finalizer() && deployment.compiled.is_ok();
    if needs_finalizer && context.state.lock().cache.is_leader() {
        add_finalizer(context, key, &metadata).await?;
    }
    let target = match &deployment.compiled {
        Ok(compiled) => resolve_target_revision(context, key, compiled).await?,
        Err(problem) => Some(Err(problem.clone())),
    };
    let Some(target) = target else {
        return Ok(());
    };
    if let Ok(revision) = &target {
        verify_saved_revision(context, key, revision).await?;
    }
    loop {
        let missing_digests = plan_deployment(context, &deployment, &target);
        if missing_digests.is_empty() {
            return Ok(());
        }
        load_revisions(context, key, missing_digests).await?;
    }
}

/// Returns the SelectiveDeployment `key` with its spec compiled.
///
/// Returns `None` before the hub is synced, if the spec changed during compilation, or if the
/// object does not exist, in which case its assignments are updated here.
fn parse_deployment(
    context: &Context,
    key: &ObjectKey,
) -> Option<(PartialMetadata, Arc<ParsedDeployment>)> {
    let mut state = context.state.lock();
    if !state.is_synced() {
        return None;
    }
    let Some(entry) = state.deployments.get(key) else {
        plan_absent_deployment(&mut state, key);
        return None;
    };
    let metadata = entry.metadata.clone();
    let Some(raw_spec) = entry.unparsed_spec.clone() else {
        return Some((metadata, entry.parsed.clone()?));
    };
    let deployment = MutexGuard::unlocked(&mut state, || {
        let owner = Owner {
            key: key.clone(),
            uid: metadata.uid.clone(),
            generation: metadata.generation,
            creation_timestamp: metadata.creation_timestamp,
            fleet_id: context.fleet_id.clone(),
        };
        Arc::new(context.parse_spec(owner, decode_spec(&raw_spec).as_ref()))
    });
    let entry = state.deployments.get_mut(key)?;
    entry
        .unparsed_spec
        .take_if(|current| Arc::ptr_eq(current, &raw_spec))?;
    entry.parsed = Some(deployment.clone());
    Some((metadata, deployment))
}

fn decode_spec(raw_spec: &RawValue) -> Result<SelectiveDeploymentSpec, Problem> {
    check_spec_json(raw_spec.get())?;
    serde_json::from_str(raw_spec.get()).map_err(|error| {
        build_invalid_spec_problem(
            "*",
            format_args!(
                "cannot be decoded: {:?} error; apply the spec again",
                error.classify()
            ),
        )
    })
}

/// Plans `deployment` toward `target` and commits the plan, in one critical section.
///
/// If the plan needs saved revisions that are not loaded, commits nothing and returns their
/// digests.
fn plan_deployment(
    context: &Context,
    deployment: &Arc<ParsedDeployment>,
    target: &Result<Arc<Revision>, Problem>,
) -> Vec<SmolStr> {
    let state = &mut *context.state.lock();
    let key = &deployment.owner.key;
    let Some(entry) = state
        .deployments
        .get(key)
        .filter(|entry| is_plannable(state, entry, deployment, target.is_ok()))
    else {
        return Vec::new();
    };
    let started_at = Instant::now();
    let now = Timestamp::now();
    let input = entry.to_plan_input(deployment, target);
    let output = plan::plan_deployment(&state.cache, &input, now);
    let status = build_status(&output, now);
    let actions = output.into_actions();
    context
        .metrics
        .schedule_duration
        .observe(started_at.elapsed().as_secs_f64());
    let missing_digests: Vec<_> = actions
        .missing_revisions
        .iter()
        .filter(|digest| !entry.lost_revisions.contains(*digest))
        .cloned()
        .collect();
    if missing_digests.is_empty() {
        commit_plan(
            context,
            state,
            key,
            actions,
            status,
            target.as_ref().ok(),
            now,
        );
        if let Some(entry) = state.deployments.get_mut(key) {
            entry.start_cooldown(started_at.elapsed());
        }
    }
    missing_digests
}

/// Whether `deployment` can be planned now. Each condition that prevents it ends with an event that
/// enqueues the SelectiveDeployment again.
fn is_plannable(
    state: &ControllerState,
    entry: &DeploymentEntry,
    deployment: &Arc<ParsedDeployment>,
    has_target: bool,
) -> bool {
    let is_latest_spec = entry.unparsed_spec.is_none()
        && entry
            .parsed
            .as_ref()
            .is_some_and(|parsed| Arc::ptr_eq(parsed, deployment));
    let awaits_warm_up =
        !state.is_warm() && (entry.stored_status.is_some() || deployment.is_selective());
    let awaits_finalizer = state.cache.is_leader() && has_target && !entry.metadata.has_finalizer();
    is_latest_spec && !awaits_warm_up && !awaits_finalizer
}

/// Reserves resources, sets the assignments, records Events and schedules the status write.
fn commit_plan(
    context: &Context,
    state: &mut ControllerState,
    key: &ObjectKey,
    actions: PlanActions,
    output: StatusOutput,
    target: Option<&Arc<Revision>>,
    now: Timestamp,
) {
    state.update_reservation(key, actions.reservation);
    state.set_assignments(key, actions.assignments);
    state.mark_planned(key);
    if let Some(requeue_at) = actions.requeue_at {
        let delay = now
            .duration_until(requeue_at)
            .try_into()
            .unwrap_or_default();
        state.deployment_queue.add_after(key.clone(), delay);
    }
    let Some(entry) = state.deployments.get_mut(key) else {
        return;
    };
    if let Some(target) = target {
        entry
            .revisions
            .insert(target.digest.clone(), target.clone());
    }
    entry
        .revisions
        .retain(|digest, _| actions.revisions.in_use.contains(digest));
    let unchanged_status = entry
        .status()
        .filter(|previous| ***previous == output.status)
        .cloned();
    let is_status_changed = unchanged_status.is_none();
    entry.planned_status = Some(unchanged_status.unwrap_or_else(|| Arc::new(output.status)));
    if state.cache.is_leader() {
        for event in actions.events.into_iter().chain(output.degraded_event) {
            context.events.record_event(key, &entry.metadata.uid, event);
        }
        entry.schedule_status_write(
            &state.status_queue,
            key,
            output.has_pending_reports,
            actions.revisions,
        );
    }
    if is_status_changed {
        state.publish_deployment_change(key);
    }
}

/// Plans a key that is not on the hub. Only recorded removals are assigned; any other object with
/// that owner becomes an orphan.
fn plan_absent_deployment(state: &mut ControllerState, key: &ObjectKey) {
    state.update_reservation(key, ReservationUpdate::Released);
    state.set_assignments(key, plan::plan_pending_removals(&state.cache, key));
    state.release_dependencies(&key.namespace);
    state.mark_planned(key);
}
