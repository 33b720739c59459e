//! Reconciles the assignment of one SelectiveDeployment in one member: renders it, computes the
//! diff, executes the writes, and reports the member's status.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use landfall_multicluster::{Action, ApiKind, EnsureWatchError, ObjectKey};
use landfall_planner::{
    Problem, ProblemReason,
    assignment::{Assignment, DesiredState},
    build_cluster_scoped_problem,
    cache::ReconcileInput,
    diff::{RetryPolicy, WriteOperation},
    render::RenderedObjects,
};
use smol_str::{SmolStr, ToSmolStr};

use super::{
    controller::MemberController,
    error::{AssignmentError, is_connection_error},
    executor::{ensure_namespace, execute_operation, record_write_failure},
    named_watches::set_named_watches,
    namespace_level::sync_security_level,
    owned_watches::to_watched_kind,
    rendering::render_within_budget,
};
use crate::state::list_hub_deployments;

/// The maximum number of diffs in one reconcile. A pass can unblock the next: a Role its binding,
/// or a new object the deletion of the one that it replaces.
const MAX_PASSES: usize = 6;
/// How long a progress report waits for those of other members, so that one plan handles them all.
const REPORT_DEBOUNCE: Duration = Duration::from_millis(200);
const MAX_CONCURRENT_WRITES: usize = 8;

/// The reconcile function of the `assignment` controller.
pub async fn reconcile_assignment(
    member: Arc<MemberController>,
    key: ObjectKey,
) -> Result<Action, AssignmentError> {
    let render_request = member.render_requests.lock().remove(&key);
    let Some(assignment) = get_current_assignment(&member, &key) else {
        return Ok(Action::AwaitChange);
    };
    sync_security_level(&member, &key, &assignment).await?;
    let (mut rendered, _reservation) = match assignment.desired_state() {
        Some(desired) => match render_within_budget(&member, desired, render_request) {
            None => return Ok(Action::AwaitChange),
            result => result.unzip(),
        },
        None => {
            drop(render_request);
            (None, None)
        }
    };
    member.update_cache(|cache| {
        cache.update_object_claims(&member.name, &key, &assignment, rendered.as_ref())
    });
    if let Some(desired) = assignment.desired_state()
        && let Some(Ok(objects)) = &rendered
        && let Err(problem) = ensure_kind_watches(&member, desired, objects).await?
    {
        rendered = Some(Err(problem));
    }
    // Writes to pods are not assumed in the cache, so each pod is written once in a reconcile.
    let mut written_pods = BTreeSet::new();
    for _ in 0..MAX_PASSES {
        let operations =
            compute_operations(&member, &key, &assignment, rendered.as_ref(), &written_pods);
        if operations.is_empty() {
            return Ok(Action::AwaitChange);
        }
        let pod_operations = operations
            .iter()
            .filter(|operation| operation.id().is_none());
        written_pods.extend(pod_operations.map(WriteOperation::to_target_key));
        ensure_namespace(&member, &key, &operations).await?;
        execute_operations(&member, &key, &operations).await?;
    }
    Err(AssignmentError::NotConverged(MAX_PASSES))
}

/// Returns the assignment of `key` if it may be executed. If there is none, releases its claims and
/// named watches.
fn get_current_assignment(member: &Arc<MemberController>, key: &ObjectKey) -> Option<Assignment> {
    let mut state = member.lock_state()?;
    let (assignment, requests) = state.cache.begin_reconcile(&member.name, key);
    if assignment.is_none() && state.cache.member(&member.name)?.assignment(key).is_none() {
        set_named_watches(member, &mut state.cache, key, &BTreeSet::new());
    }
    state.enqueue_requests(&member.name, requests);
    assignment
}

/// Starts the watch of each kind in `desired` before the first object of that kind is written.
///
/// A kind that the member does not serve blocks only its own objects. A cluster-scoped kind rejects
/// the whole desired state, which is the inner error.
async fn ensure_kind_watches(
    member: &MemberController,
    desired: &DesiredState,
    rendered: &RenderedObjects,
) -> Result<Result<(), Problem>, AssignmentError> {
    let manifests = rendered.objects.iter().map(|object| {
        (
            &object.id,
            object.body["apiVersion"].as_str().unwrap_or_default(),
        )
    });
    let existing_workloads = desired.revision.spec.existing.iter().map(|id| (id, ""));
    let mut watched_kinds = BTreeSet::new();
    for (id, api_version) in manifests.chain(existing_workloads) {
        if watched_kinds.contains(&id.kind) {
            continue;
        }
        let kind = to_watched_kind(&id.kind, api_version);
        let is_custom = id.kind.as_builtin().is_none();
        if is_custom && is_cluster_scoped(member, &kind).await {
            return Ok(Err(build_cluster_scoped_problem(id)));
        }
        match member.handle.owned_watches.ensure_watch(&kind).await {
            // A later process can find the objects of a custom kind only through the MemberCluster.
            Ok(_) if is_custom && !ensure_kind_recorded(member, &kind) => {
                return Err(AssignmentError::KindNotRecorded(kind));
            }
            Ok(_) => {
                watched_kinds.insert(&id.kind);
            }
            Err(EnsureWatchError::Discovery(_, error) | EnsureWatchError::Watch(_, error))
                if is_connection_error(&error) =>
            {
                return Err(AssignmentError::WatchKind(kind, error));
            }
            Err(error) => {
                let problem = ProblemReason::KindNotServed.with_message(error);
                record_write_failure(
                    member,
                    &desired.owner.key,
                    id.to_smolstr(),
                    problem,
                    RetryPolicy::Transient,
                );
            }
        }
    }
    Ok(Ok(()))
}

async fn is_cluster_scoped(member: &MemberController, kind: &ApiKind) -> bool {
    let resource = member
        .cluster()
        .resolve_kind(&kind.api_version, &kind.kind)
        .await;
    matches!(resource, Ok(Some(resource)) if !resource.namespaced)
}

/// Returns whether the member's MemberCluster records `kind`, and otherwise enqueues its status
/// write. A standby writes no objects, so it does not wait for the record.
fn ensure_kind_recorded(member: &MemberController, kind: &ApiKind) -> bool {
    let Some(state) = member.lock_state() else {
        return false;
    };
    let is_recorded = !state.cache.is_leader()
        || state
            .member_clusters
            .list_kinds(&member.name)
            .contains(kind);
    if !is_recorded {
        state.member_clusters.queue.add_urgent(member.name.clone());
    }
    is_recorded
}

/// Returns the operations to execute now. If there are none, the member's status is recorded and a
/// change enqueues the SelectiveDeployment.
fn compute_operations(
    member: &Arc<MemberController>,
    key: &ObjectKey,
    assignment: &Assignment,
    rendered: Option<&Result<RenderedObjects, Problem>>,
    skipped_targets: &BTreeSet<SmolStr>,
) -> Vec<WriteOperation> {
    let Some(mut state) = member.lock_state() else {
        return Vec::new();
    };
    let state = &mut *state;
    let now = Timestamp::now();
    let get_creation_time = |name: &str| {
        let entry = state
            .deployments
            .get(&ObjectKey::new(key.namespace.clone(), name))?;
        Some(entry.metadata.creation_timestamp)
    };
    let list_deployments = || list_hub_deployments(&state.deployments, &key.namespace);
    let input = ReconcileInput {
        member: &member.name,
        owner: key,
        assignment,
        rendered,
        get_creation_time: &get_creation_time,
        target: state
            .deployments
            .get(key)
            .and_then(|entry| entry.target_revision())
            .map(Arc::as_ref),
        list_deployments: &list_deployments,
        now,
    };
    let Some(result) = state.cache.reconcile_assignment(input, skipped_targets) else {
        return Vec::new();
    };
    set_named_watches(member, &mut state.cache, key, &result.named_watches);
    if let Some(retry_at) = result.retry_at {
        let delay = now.duration_until(retry_at).try_into().unwrap_or_default();
        member.handle.assignment_queue.add_after(key.clone(), delay);
    }
    if let Some(duration) = result.apply_duration {
        member
            .context
            .metrics
            .propagation_duration
            .observe(duration.as_secs_f64());
    }
    if result.status_changed && result.is_progress_only {
        state
            .deployment_queue
            .add_after(key.clone(), REPORT_DEBOUNCE);
    } else if result.status_changed {
        state.enqueue_deployment(key.clone());
        state.enqueue_pending_removals(&member.name);
    }
    result.operations
}

/// Executes `operations` in concurrent batches. Workloads and other objects never share a batch, so
/// dependencies are written before their workloads and deleted after them.
async fn execute_operations(
    member: &Arc<MemberController>,
    key: &ObjectKey,
    operations: &[WriteOperation],
) -> Result<(), AssignmentError> {
    let is_workload = |operation: &WriteOperation| operation.id().map(|id| id.kind.is_workload());
    for batch in operations.chunk_by(|left, right| is_workload(left) == is_workload(right)) {
        let writes: Vec<_> = batch
            .iter()
            .map(|operation| execute_operation(member, key, operation))
            .collect();
        let results: Vec<_> = stream::iter(writes)
            .buffer_unordered(MAX_CONCURRENT_WRITES)
            .collect()
            .await;
        results.into_iter().collect::<Result<(), _>>()?;
        // The next batch would start pods on the old data. The next pass delays those writes.
        if has_rejected_data_write(member, key, batch) {
            break;
        }
    }
    Ok(())
}

/// Returns whether the member rejected a write in `batch` of an object that pods can read.
fn has_rejected_data_write(
    member: &MemberController,
    key: &ObjectKey,
    batch: &[WriteOperation],
) -> bool {
    let now = Timestamp::now();
    let get_backoff = |operation: &WriteOperation| {
        let state = member.lock_state()?;
        let history = &state.cache.member(&member.name)?.assignment(key)?.history;
        history
            .write_backoff
            .get_active_backoff(&operation.to_target_key(), now)
    };
    batch
        .iter()
        .filter(|operation| operation.id().is_some_and(|id| id.kind.is_dependency()))
        .any(|operation| get_backoff(operation).is_some())
}
