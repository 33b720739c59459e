//! Previews the effect of applying a SelectiveDeployment, without changing anything.
//!
//! The state lock is released for the slow steps: compiling, reading dependencies and rendering.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use landfall_api::{
    SelectiveDeployment,
    report::{HubReadError, MemberPlanReport, PlanAction, PlanReport, Visibility},
};
use landfall_multicluster::ObjectKey;
use landfall_planner::{
    Problem, Revision,
    cache::FleetCache,
    diff::{DiffContext, Peers, ReconcileHistory},
    plan::{self, MemberPreview, PlanInput, PreviewAction, RolloutControls},
    render::render_objects,
    spec::{
        CompiledDeployment, Owner, ParsedDeployment, compute_target_revision,
        dependencies::{DependencyResolver, check_dependency_size},
    },
};

use super::selection::{list_current_nodes, list_placements, list_selected_nodes};
use crate::{context::Context, deployment::fetch_dependency, state::list_hub_deployments};

/// Reports what applying `proposed` would do in each member. Blocks while it reads dependencies
/// from the hub.
pub fn preview_deployment(
    context: &Context,
    proposed: &SelectiveDeployment,
    visibility: Visibility,
) -> Result<PlanReport, HubReadError> {
    let namespace = proposed.namespace().unwrap_or_default();
    let name = proposed.name_any();
    let key = ObjectKey::new(&namespace, &name);
    let now = Timestamp::now();
    let stored = context
        .state
        .lock()
        .deployments
        .get(&key)
        .map(|entry| entry.metadata.clone());
    let stored = stored.as_ref();
    let owner = Owner {
        key: key.clone(),
        uid: stored.map_or("planned".into(), |metadata| metadata.uid.clone()),
        generation: stored.map_or(0, |metadata| metadata.generation) + 1,
        creation_timestamp: stored.map_or(now, |metadata| metadata.creation_timestamp),
        fleet_id: context.fleet_id.clone(),
    };
    let mut deployment = context.parse_spec(owner, Ok(&proposed.spec));
    let target = match &deployment.compiled {
        Ok(compiled) => match resolve_revision(context, &key, compiled) {
            Ok(revision) => Ok(revision),
            Err(ResolveError::LimitExceeded(problem)) => Err(problem),
            Err(ResolveError::HubRead(message)) => return Err(HubReadError(message)),
        },
        Err(problem) => Err(problem.clone()),
    };

    let preview = {
        let state = context.state.lock();
        let entry = state.deployments.get(&key);
        if let Some(current) = entry.and_then(|entry| entry.parsed.as_ref())
            && is_same_spec(&state.cache, current, &deployment)
        {
            deployment.owner = current.owner.clone();
        }
        let input = match entry {
            Some(entry) => entry.to_plan_input(&deployment, &target),
            None => PlanInput {
                deployment: &deployment,
                target: &target,
                controls: &RolloutControls::default(),
                revisions: &Default::default(),
                previous_status: None,
                is_status_from_hub: true,
            },
        };
        plan::preview_deployment(&state.cache, &input, now)
    };
    let mut report = PlanReport {
        namespace,
        name,
        exists: stored.is_some(),
        ..PlanReport::default()
    };
    match preview {
        Err(problem) => report.refusal = Some((&problem).into()),
        Ok(preview) => {
            report.shortfall = preview.shortfall;
            report.members = preview
                .members
                .into_iter()
                .filter_map(|member| preview_member(context, &key, member, visibility, now))
                .collect();
        }
    }
    Ok(report)
}

/// Whether applying `proposed` would leave the generation of `current` unchanged. That matters
/// because only a new generation removes a member that has lost its nodes.
fn is_same_spec(
    cache: &FleetCache,
    current: &ParsedDeployment,
    proposed: &ParsedDeployment,
) -> bool {
    let get_digest =
        |deployment: &ParsedDeployment| deployment.compiled_spec().map(|spec| spec.digest.clone());
    get_digest(current) == get_digest(proposed)
        && current.failover == proposed.failover
        && current.rollout == proposed.rollout
        && current.max_unavailable == proposed.max_unavailable
        && current.management_state == proposed.management_state
        && current.deletion_policy == proposed.deletion_policy
        && current.adopt == proposed.adopt
        && cache.members().values().all(|member| {
            current.selects_member(member.values()) == proposed.selects_member(member.values())
        })
}

/// Why [`resolve_revision`] failed.
#[derive(Debug, thiserror::Error)]
enum ResolveError {
    #[error(transparent)]
    LimitExceeded(#[from] Problem),
    #[error("{0}")]
    HubRead(String),
}

/// Computes the revision that `compiled` would form. Its dependencies are read from the hub and are
/// not cached.
fn resolve_revision(
    context: &Context,
    key: &ObjectKey,
    compiled: &CompiledDeployment,
) -> Result<Arc<Revision>, ResolveError> {
    let members = compiled.list_overridable_members(&context.state.lock().cache);
    for member in &members {
        compiled.prepare_variant(member)?;
    }
    let variants = compiled.compute_variants(members);
    let mut resolver = DependencyResolver::default();
    while let Some(batch) = resolver.next_batch(&compiled.spec, &variants.dependencies)? {
        for id in batch {
            let result = context
                .runtime
                .block_on(fetch_dependency(context, &key.namespace, &id));
            let object = result.map_err(|error| {
                ResolveError::HubRead(format!("cannot read {id} on the hub: {error}"))
            })?;
            if let Some(object) = object {
                resolver.add_object(id, object)?;
            }
        }
    }
    let (current, status) = context
        .state
        .lock()
        .deployments
        .get(key)
        .map(|entry| (entry.target_revision().cloned(), entry.status().cloned()))
        .unwrap_or_default();
    let revision = compute_target_revision(
        &compiled.spec,
        resolver.found,
        &resolver.requested,
        current.as_ref(),
        status.as_deref(),
    );
    check_dependency_size(&revision.dependencies)?;
    Ok(revision)
}

/// Reports the objects and nodes that `preview` would change. Returns `None` if its member has been
/// removed in the meantime.
fn preview_member(
    context: &Context,
    key: &ObjectKey,
    mut preview: MemberPreview,
    visibility: Visibility,
    now: Timestamp,
) -> Option<MemberPlanReport> {
    let rendered = match &preview.action {
        PreviewAction::Run { desired, .. } => Some(render_objects(desired)),
        PreviewAction::Remove | PreviewAction::Keep => None,
    };
    let name = preview.member.clone();
    let state = context.state.lock();
    let member = state.cache.member(&name)?;
    let history = ReconcileHistory {
        job_history: member
            .assignment(key)
            .map(|assignment| assignment.history.job_history.clone())
            .unwrap_or_default(),
        ..ReconcileHistory::default()
    };
    let get_creation_timestamp = |name: &str| {
        let entry = state
            .deployments
            .get(&ObjectKey::new(key.namespace.clone(), name))?;
        Some(entry.metadata.creation_timestamp)
    };
    let list_deployments = || {
        list_hub_deployments(&state.deployments, &key.namespace)
            .iter()
            .map(|deployment| deployment.to_peer(member))
            .collect()
    };
    let peers = Peers {
        target: None,
        list_deployments: &list_deployments,
    };
    let diff_context = DiffContext {
        owner: key,
        member: &name,
        namespace_cache: member.namespace(&key.namespace),
        fleet: state.cache.index(),
        get_creation_timestamp: &get_creation_timestamp,
        peers: &peers,
        history: &history,
        now,
    };
    let objects = preview.compute_object_plans(&diff_context, rendered.as_ref());
    if objects.is_empty() && preview.blocked.is_some() && !preview.is_deployed {
        preview.action = PreviewAction::Keep;
    }

    let status = state.deployments.get(key).and_then(|entry| entry.status());
    let placement = list_placements(status.map(Arc::as_ref), Some(&name)).first();
    let current_nodes: BTreeSet<&str> = match visibility {
        Visibility::Fleet => list_current_nodes(&state.cache, key, &name),
        Visibility::StatusOnly => placement
            .iter()
            .flat_map(|placement| &placement.nodes)
            .map(String::as_str)
            .collect(),
    };
    let (planned_nodes, node_count, desired_pods) = match &preview.action {
        PreviewAction::Run { desired, pod_count } => {
            let nodes = match visibility {
                Visibility::Fleet => list_selected_nodes(&state.cache, desired, &name),
                Visibility::StatusOnly => desired
                    .node_label
                    .iter()
                    .flat_map(|label| &label.counted_nodes)
                    .map(|node| node.as_str())
                    .collect(),
            };
            (nodes, desired.node_count, *pod_count)
        }
        PreviewAction::Keep => (
            current_nodes.clone(),
            placement.map_or(0, |placement| placement.node_count),
            placement.map_or(0, |placement| placement.desired_pods),
        ),
        PreviewAction::Remove => Default::default(),
    };
    let restarts_pods = objects
        .iter()
        .any(|object| object.action == PlanAction::Restart);
    let action = match preview.action {
        PreviewAction::Remove => PlanAction::Remove,
        _ if objects.is_empty() && (current_nodes == planned_nodes || !preview.is_deployed) => {
            PlanAction::Keep
        }
        _ if !preview.is_deployed => PlanAction::Add,
        _ if restarts_pods => PlanAction::Restart,
        _ => PlanAction::Change,
    };
    Some(MemberPlanReport {
        cluster: name.to_string(),
        action,
        blocked: preview.blocked.clone(),
        stage: preview.stage,
        revision: placement.and_then(|placement| placement.revision),
        node_count,
        nodes: planned_nodes.iter().map(ToString::to_string).collect(),
        nodes_added: planned_nodes
            .difference(&current_nodes)
            .map(ToString::to_string)
            .collect(),
        nodes_removed: current_nodes
            .difference(&planned_nodes)
            .map(ToString::to_string)
            .collect(),
        desired_pods,
        objects,
    })
}
