//! The pure steps of reconciling one assignment in one member.
//!
//! A reconciler calls, in this order:
//! 1. [`FleetCache::begin_reconcile`], and renders the assignment that it returns;
//! 2. [`FleetCache::update_object_claims`];
//! 3. [`FleetCache::reconcile_assignment`], and executes the operations that it returns;
//! 4. [`FleetCache::record_write`] or [`FleetCache::record_write_failure`] for each operation.
//!
//! It repeats steps 3 and 4 until there are no operations.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use landfall_primitives::{AssumeState, ObjectKey};
use landfall_scheduler::MemberName;
use smol_str::SmolStr;

use super::{FleetCache, HubDeployment, ReconcileRequests};
use crate::{
    Problem, Revision,
    assignment::Assignment,
    diff::{
        DiffContext, MemberDiff, Peers, RetryPolicy, WriteEffect, WriteOperation,
        build_object_claims, compute_diff,
    },
    manifest::ObjectId,
    observed::ObservedObject,
    render::RenderedObjects,
};

/// Returns the creation time of the SelectiveDeployment with the given name in the owner's
/// namespace, if the hub has one.
pub type CreationTimeLookup<'a> = &'a dyn Fn(&str) -> Option<Timestamp>;

/// The input of [`FleetCache::reconcile_assignment`].
#[derive(Clone, Copy)]
pub struct ReconcileInput<'a> {
    /// The member to reconcile in.
    pub member: &'a MemberName,
    /// The key of the SelectiveDeployment.
    pub owner: &'a ObjectKey,
    /// The assignment that [`FleetCache::begin_reconcile`] returned.
    pub assignment: &'a Assignment,
    /// The rendered desired state, if `assignment` has one.
    pub rendered: Option<&'a Result<RenderedObjects, Problem>>,
    /// Resolves conflicts between SelectiveDeployments that claim one object.
    pub get_creation_time: CreationTimeLookup<'a>,
    /// The owner's target revision, if it is loaded.
    pub target: Option<&'a Revision>,
    /// Lists the SelectiveDeployments in the owner's namespace.
    pub list_deployments: &'a dyn Fn() -> Vec<HubDeployment>,
    /// The current time.
    pub now: Timestamp,
}

/// The output of [`FleetCache::reconcile_assignment`].
pub struct ReconcileResult {
    /// The writes to execute, in order.
    pub operations: Vec<WriteOperation>,
    /// All objects that must be watched by name for this assignment.
    pub named_watches: BTreeSet<ObjectId>,
    /// When to reconcile again, if no event comes first.
    pub retry_at: Option<Timestamp>,
    /// Whether a new member status was recorded, so that the SelectiveDeployment must be planned.
    pub status_changed: bool,
    /// Whether that status only reports pod progress, so that the plan may be debounced.
    pub is_progress_only: bool,
    /// The time from the first write until now, if the desired state has just been applied.
    pub apply_duration: Option<Duration>,
}

impl FleetCache {
    /// Returns the assignment of `key` if it is current and the member is ready. If `key` has no
    /// assignment, releases its object claims and pod quota.
    pub fn begin_reconcile(
        &mut self,
        name: &MemberName,
        key: &ObjectKey,
    ) -> (Option<Assignment>, ReconcileRequests) {
        let Some(member) = self.members.get_mut(name) else {
            return Default::default();
        };
        if let Some(state) = member.assignment(key) {
            let assignment =
                (state.is_current() && member.is_ready()).then(|| state.assignment.clone());
            return (assignment, ReconcileRequests::default());
        }
        let Some(namespace) = member.namespaces.get_mut(&key.namespace) else {
            return Default::default();
        };
        namespace.admitted_pod_counts.remove(&key.name);
        let requests = ReconcileRequests {
            collect_garbage: true,
            ..build_claimant_requests(key, namespace.set_claims(&key.name, None))
        };
        (None, requests)
    }

    /// Replaces the object claims of `key` with those of `assignment`. Returns the other
    /// assignments that claim an object which `key` no longer does.
    pub fn update_object_claims(
        &mut self,
        name: &MemberName,
        key: &ObjectKey,
        assignment: &Assignment,
        rendered: Option<&Result<RenderedObjects, Problem>>,
    ) -> ReconcileRequests {
        let Some(member) = self.members.get_mut(name) else {
            return ReconcileRequests::default();
        };
        let claims = match (assignment, rendered) {
            (Assignment::Run { desired, .. }, Some(Ok(rendered))) => {
                Some(build_object_claims(desired, rendered))
            }
            (Assignment::Remove { .. }, _) => Some(Vec::new()),
            // An owner without declared claims keeps the objects that it owns.
            _ => None,
        };
        build_claimant_requests(
            key,
            member
                .namespace_mut(&key.namespace)
                .set_claims(&key.name, claims),
        )
    }

    /// Computes the difference between the assignment and the cached objects.
    fn compute_member_diff(&self, input: ReconcileInput<'_>) -> Option<MemberDiff> {
        let member = self.members.get(input.member)?;
        let history = &member.assignment(input.owner)?.history;
        let namespace = &input.owner.namespace;
        let list_deployments = || {
            (input.list_deployments)()
                .iter()
                .map(|deployment| deployment.to_peer(member))
                .collect()
        };
        let peers = Peers {
            target: input.target,
            list_deployments: &list_deployments,
        };
        let context = DiffContext {
            owner: input.owner,
            member: input.member,
            namespace_cache: member.namespace(namespace),
            fleet: &self.index,
            get_creation_timestamp: input.get_creation_time,
            peers: &peers,
            history,
            now: input.now,
        };
        // The namespace may have lost its tenant label, or appeared without it, since the plan.
        let rejection = input
            .assignment
            .desired_state()
            .and_then(|desired| member.check_tenancy(namespace, &desired.grant).err())
            .map(Err);
        Some(compute_diff(
            &context,
            input.assignment,
            rejection.as_ref().or(input.rendered),
        ))
    }

    /// Returns the operations to execute now, except those on `skipped_targets`. If there are none,
    /// records the member's status.
    ///
    /// Returns `None` if the assignment has been replaced or invalidated.
    pub fn reconcile_assignment(
        &mut self,
        input: ReconcileInput<'_>,
        skipped_targets: &BTreeSet<SmolStr>,
    ) -> Option<ReconcileResult> {
        let state = self.members.get(input.member)?.assignment(input.owner)?;
        if !state.is_current() || state.assignment != *input.assignment {
            return None;
        }
        let MemberDiff {
            mut operations,
            mut status,
            drift_free_objects,
            named_watches,
            job_history,
            admitted_pod_count,
            retry_at,
        } = self.compute_member_diff(input)?;
        operations.retain(|operation| {
            self.is_leader && !skipped_targets.contains(&operation.to_target_key())
        });

        let member = self.members.get_mut(input.member)?;
        let nodes = self.index.member(input.member)?;
        let namespace = member.namespace_mut(&input.owner.namespace);
        for id in &drift_free_objects {
            namespace.mark_drift_free(id);
        }
        if let Some(pod_count) = admitted_pod_count {
            namespace
                .admitted_pod_counts
                .insert(input.owner.name.clone(), pod_count);
        }
        let label = input
            .assignment
            .desired_state()
            .and_then(|desired| desired.node_label.as_ref());
        let label_result = match label {
            Some(label) if self.is_leader => {
                member
                    .node_labels
                    .check_label(&label.key, input.owner, nodes, &self.fleet_id)
            }
            _ => Some(Ok(())),
        };
        let state = member.assignments.get_mut(input.owner)?;
        if let Some(job_history) = job_history {
            state.history.job_history = job_history;
        }
        let mut result = ReconcileResult {
            operations: Vec::new(),
            named_watches,
            retry_at,
            status_changed: false,
            is_progress_only: false,
            apply_duration: None,
        };
        // Node labels are written before pod templates and before evictions.
        match label_result {
            None if !operations.is_empty() => return Some(result),
            Some(Ok(())) if !operations.is_empty() => {
                state.apply_started_at.get_or_insert(input.now);
                return Some(ReconcileResult {
                    operations,
                    ..result
                });
            }
            Some(Err(problem)) => status.problem = Some(problem),
            _ => {}
        }
        let started_at = state.apply_started_at.take_if(|_| status.applied);
        result.apply_duration =
            started_at.and_then(|started_at| input.now.duration_since(started_at).try_into().ok());
        result.is_progress_only = status.desired.is_some()
            && status.problem.is_none()
            && !status.updated
            && !status.has_deselected_pods;
        result.status_changed = state.record_status(status);
        Some(result)
    }

    /// Records that `operation` succeeded, and assumes its `response` ahead of the watch.
    pub fn record_write(
        &mut self,
        name: &MemberName,
        key: &ObjectKey,
        operation: &WriteOperation,
        response: Option<ObservedObject>,
        now: Timestamp,
    ) -> ReconcileRequests {
        let Some(member) = self.members.get_mut(name) else {
            return ReconcileRequests::default();
        };
        if let Some(state) = member.assignments.get_mut(key) {
            let history = &mut state.history;
            history
                .write_backoff
                .clear_failure(&operation.to_target_key());
            if operation.effect() == Some(WriteEffect::Repair) {
                history
                    .write_backoff
                    .record_repair(operation.to_target_key(), now);
            }
            if let WriteOperation::Apply {
                job_digest: Some(digest),
                ..
            } = operation
            {
                history.job_history.insert(digest.clone());
            }
        }
        match (operation, response) {
            (WriteOperation::Delete { id, uid } | WriteOperation::Release { id, uid, .. }, _) => {
                member
                    .namespace_mut(&key.namespace)
                    .mark_terminating(id, uid);
            }
            // If the watch has already delivered the deletion, no later event would remove the
            // assumed object.
            (
                WriteOperation::Apply { id, .. } | WriteOperation::Patch { id, .. },
                Some(mut response),
            ) if !member.recently_deleted.contains(&response.uid) => {
                // After an apply, Landfall owns every field that it can, so there is no drift to
                // check.
                if matches!(operation, WriteOperation::Apply { .. }) {
                    response.unchecked_fields = None;
                }
                response.assume_state = AssumeState::Assumed;
                let mut requests =
                    member.observe_object(&key.namespace, id.clone(), Some(response));
                requests.assignments.retain(|other| other != key);
                return requests;
            }
            _ => {}
        }
        ReconcileRequests::default()
    }

    /// Records that a write to `target` was rejected. Until the backoff of `policy` expires, the
    /// write is not retried and the member's status reports `problem`.
    pub fn record_write_failure(
        &mut self,
        name: &MemberName,
        key: &ObjectKey,
        target: SmolStr,
        problem: Problem,
        policy: RetryPolicy,
        now: Timestamp,
    ) {
        if let Some(state) = self
            .members
            .get_mut(name)
            .and_then(|member| member.assignments.get_mut(key))
        {
            state
                .history
                .write_backoff
                .record_failure(target, problem, policy, now);
        }
    }
}

/// Builds the requests for the SelectiveDeployments `names` in the namespace of `key`.
fn build_claimant_requests(key: &ObjectKey, names: BTreeSet<SmolStr>) -> ReconcileRequests {
    let keys = names
        .into_iter()
        .map(|name| ObjectKey::new(key.namespace.clone(), name));
    ReconcileRequests::from_assignments(keys.collect())
}
