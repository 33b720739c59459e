//! Computes the diff for one SelectiveDeployment in one member. Each submodule adds one step to
//! [`DiffBuilder`].

mod desired_state;
mod existing;
mod health;
mod object;
mod pods;
mod pruning;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{DiffContext, JobHistory, WriteEffect, WriteOperation, prune, restarts::DataState};
use crate::{
    Problem,
    assignment::{Assignment, MemberStatus},
    manifest::ObjectId,
    render::RenderedObjects,
};

/// The result of [`compute_diff`].
#[derive(Debug, Default)]
pub struct MemberDiff {
    /// The writes to make now, in order.
    pub operations: Vec<WriteOperation>,
    /// The status to report. It is accurate only if `operations` is empty.
    pub status: MemberStatus,
    /// The objects that this diff verified to have no drift.
    pub drift_free_objects: Vec<ObjectId>,
    /// The objects to watch by name.
    pub named_watches: BTreeSet<ObjectId>,
    /// The updated Job history, or `None` if no rendered objects were compared.
    pub job_history: Option<JobHistory>,
    /// The number of pods that count against `maxPods`, if the desired state passed that quota.
    pub admitted_pod_count: Option<u32>,
    /// When a backoff or quota check expires, so that the diff must be computed again.
    pub retry_at: Option<Timestamp>,
}

/// Returns the writes that make the member match `assignment`. `rendered` is the result of
/// rendering the assignment's desired state, if it has one.
pub fn compute_diff(
    context: &DiffContext<'_>,
    assignment: &Assignment,
    rendered: Option<&Result<RenderedObjects, Problem>>,
) -> MemberDiff {
    let mut builder = DiffBuilder {
        context,
        diff: MemberDiff::default(),
        data_states: BTreeMap::new(),
        dropped_ids: BTreeSet::new(),
        rejected_data_ids: BTreeSet::new(),
    };
    builder.diff.status = MemberStatus {
        applied: true,
        updated: true,
        daemon_pods_replaced: true,
        pods_replaced: true,
        ..MemberStatus::default()
    };
    let owner = &context.owner.name;
    match assignment {
        Assignment::Run {
            desired,
            scale_down,
        } => {
            builder.diff.status.desired = Some(desired.clone());
            builder.observe_existing_workloads(&desired.revision.spec.existing);
            match rendered {
                Some(Ok(rendered)) => builder.diff_desired_state(desired, scale_down, rendered),
                Some(Err(problem)) => builder.record_apply_failure(problem.clone()),
                None => builder.diff.status.applied = false,
            }
            if !builder.diff.status.applied && builder.diff.status.problem.is_some() {
                builder.enforce_selection(desired, |_| true);
            }
        }
        Assignment::Keep { watched_workloads } => {
            builder.observe_existing_workloads(watched_workloads)
        }
        Assignment::Remove {
            uids,
            include_orphans,
            stops_kept_workloads,
        } => {
            let removals = prune::prune_for_owner(
                context,
                |_, labels| prune::is_in_removal(labels, uids, *include_orphans),
                *stops_kept_workloads,
            );
            let dependency_removals = prune::prune_unused_dependencies(context, &removals);
            builder.queue_operations(removals.into_iter().chain(dependency_removals));
        }
        Assignment::Orphan => {
            builder.queue_operations(prune::orphan_owned_objects(context.namespace_cache, owner))
        }
    }
    builder.aggregate_workload_health();
    builder.diff
}

/// Accumulates a [`MemberDiff`].
struct DiffBuilder<'a> {
    context: &'a DiffContext<'a>,
    diff: MemberDiff,
    /// The ConfigMaps, Secrets and ServiceAccounts whose copies are not the desired version.
    data_states: BTreeMap<ObjectId, DataState>,
    /// The objects that the applied desired state no longer includes. Their health is ignored.
    dropped_ids: BTreeSet<ObjectId>,
    /// The ConfigMaps, Secrets and ServiceAccounts whose creation or change is in backoff.
    rejected_data_ids: BTreeSet<ObjectId>,
}

impl DiffBuilder<'_> {
    /// Keeps the most severe problem. Of equally severe problems, the first is kept.
    fn record_problem(&mut self, problem: Problem) {
        let recorded = &mut self.diff.status.problem;
        let rank = problem.reason.severity_rank();
        if recorded
            .as_ref()
            .is_none_or(|recorded| rank < recorded.reason.severity_rank())
        {
            *recorded = Some(problem);
        }
    }

    fn record_apply_failure(&mut self, problem: Problem) {
        self.diff.status.applied = false;
        self.record_problem(problem);
    }

    fn schedule_retry(&mut self, retry_at: Timestamp) {
        self.diff.retry_at = Some(
            self.diff
                .retry_at
                .map_or(retry_at, |other| other.min(retry_at)),
        );
    }

    /// Adds `operations` to the diff. An operation in backoff is reported as a problem instead.
    fn queue_operations(&mut self, operations: impl IntoIterator<Item = WriteOperation>) {
        for operation in operations {
            self.diff.status.applied &= matches!(
                operation,
                WriteOperation::LowerDeletionCost { .. } | WriteOperation::Evict { .. }
            );
            match self
                .context
                .history
                .write_backoff
                .get_active_backoff(&operation.to_target_key(), self.context.now)
            {
                Some((problem, retry_at)) => {
                    self.record_problem(problem);
                    self.schedule_retry(retry_at);
                    if matches!(
                        operation.effect(),
                        Some(WriteEffect::Add | WriteEffect::Change)
                    ) && let Some(id) = operation.id().filter(|id| id.kind.is_dependency())
                    {
                        self.rejected_data_ids.insert(id.clone());
                    }
                }
                None => self.diff.operations.push(operation),
            }
        }
    }
}
