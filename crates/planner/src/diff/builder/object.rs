//! Queues the write that one rendered object needs.

use std::slice;

use super::DiffBuilder;
use crate::{
    ProblemReason,
    assignment::{DesiredState, ScaleDownGate},
    diff::{
        WriteEffect, enforce_selection, objects,
        ownership::{Ownership, resolve_ownership},
        restarts::{DataState, RestartInput, compute_restart_annotations},
        shared_dependencies::{self, DependencyChange},
        workload_pods,
    },
    health::RestartAnnotations,
    observed::ObservedObject,
    render::{DesiredObject, RenderedObjects},
    workload::get_pod_template,
};

impl<'a> DiffBuilder<'a> {
    /// Queues the write that `object` needs. Returns whether the object already matches.
    pub(super) fn diff_object(
        &mut self,
        desired: &DesiredState,
        scale_down: &ScaleDownGate,
        rendered: &RenderedObjects,
        object: &DesiredObject,
    ) -> bool {
        let id = &object.id;
        let context = self.context;
        let is_watched_by_name = context.namespace_cache.named_watches.contains_key(id);
        if context.namespace_cache.get(id).is_none()
            && (is_watched_by_name || context.history.expects_conflict)
        {
            self.diff.named_watches.insert(id.clone());
        }
        if self.awaits_rejected_data(desired, object) {
            return false;
        }
        let mut is_job_created = context.history.job_history.contains(object);
        let mut is_applied = false;
        match self.resolve_write_access(desired, object) {
            Ownership::Shared => is_applied = true,
            Ownership::Absent | Ownership::Pending if is_job_created => {
                is_applied = true;
                if context.history.job_history.has_failed(object) {
                    self.diff.status.updated = false;
                    self.record_problem(ProblemReason::JobFailed.with_message(format_args!(
                        "{id} failed, and has since been deleted; give it a new name to run it \
                         again"
                    )));
                }
            }
            Ownership::Absent if context.history.expects_conflict && !is_watched_by_name => {}
            Ownership::Pending => {}
            Ownership::Absent => self.queue_operations([objects::build_create_operation(
                object,
                &self.compute_restart_annotations(desired, rendered, object, None),
                if context.history.was_applied {
                    WriteEffect::Repair
                } else {
                    WriteEffect::Add
                },
            )]),
            Ownership::Blocked(problem) => self.record_problem(problem),
            Ownership::Owned(observed) => {
                is_job_created |= observed
                    .owner_labels
                    .as_ref()
                    .is_some_and(|labels| labels.hash == object.hash);
                let replicas = self.diff_workload_pods(
                    desired,
                    scale_down,
                    id,
                    observed,
                    objects::compute_managed_replicas(desired, object, observed),
                );
                if let Some(job_history) = &mut self.diff.job_history {
                    job_history.record_job_state(id, observed);
                }
                let must_suspend = self.check_job_suspension(desired, object, observed);
                // An apply does not remove a `nodeSelector` entry that `enforce_selection` added by
                // patch.
                let has_stale_selector = desired.node_label.is_none()
                    && observed.select_key().is_some()
                    && object.job_digest.is_none();
                let operation = objects::build_update_operation(
                    desired,
                    object,
                    observed,
                    replicas,
                    &self.compute_restart_annotations(desired, rendered, object, Some(observed)),
                    must_suspend,
                )
                .or_else(|| {
                    has_stale_selector
                        .then(|| enforce_selection::patch_node_selector(desired, id, observed))
                })
                .or_else(|| {
                    enforce_selection::resume_job(object, observed).filter(|_| !must_suspend)
                });
                is_applied = operation.is_none();
                if is_applied && observed.unchecked_fields.is_some() {
                    self.diff.drift_free_objects.push(id.clone());
                }
                self.queue_operations(operation);
            }
        }
        if is_job_created
            && let Some(job_history) = &mut self.diff.job_history
            && let Some(job_digest) = &object.job_digest
        {
            job_history.insert(job_digest.clone());
        }
        self.diff.status.applied &= is_applied;
        is_applied
    }

    /// Returns whether `object` is a new or changed workload that references data whose write is in
    /// backoff. Its new pods would start with the old data, or not at all.
    fn awaits_rejected_data(&self, desired: &DesiredState, object: &DesiredObject) -> bool {
        if self.rejected_data_ids.is_empty()
            || get_pod_template(&object.id.kind, &object.body).is_none()
        {
            return false;
        }
        let labels = self
            .context
            .namespace_cache
            .get(&object.id)
            .and_then(|observed| observed.owner_labels.as_ref());
        if labels.is_some_and(|labels| labels.hash == object.hash) {
            return false;
        }
        let revision = &desired.revision;
        let references = revision
            .spec
            .find_direct_dependencies(slice::from_ref(&object.id), slice::from_ref(&object.body));
        !revision
            .spec
            .expand_dependencies(&references, &revision.dependencies)
            .is_disjoint(&self.rejected_data_ids)
    }

    /// Resolves the ownership of `object`. A shared dependency that must not change yet is
    /// `Shared` even for its owner. Records the state of data that workloads can read.
    fn resolve_write_access(
        &mut self,
        desired: &DesiredState,
        object: &DesiredObject,
    ) -> Ownership<'a> {
        let context = self.context;
        let id = &object.id;
        let ownership = resolve_ownership(context, desired, id, object.role);
        let observed = match ownership {
            Ownership::Owned(_) | Ownership::Shared if id.kind.is_dependency() => {
                context.namespace_cache.get_latest(id)
            }
            _ => None,
        };
        let Some(observed) = observed else {
            return ownership;
        };
        let change =
            shared_dependencies::decide_dependency_change(context, desired, object, observed);
        let is_changed = observed
            .owner_labels
            .as_ref()
            .is_some_and(|labels| labels.hash != object.hash);
        let (ownership, state) = match (change, ownership) {
            (Some(DependencyChange::Wait(other)), _) => {
                let message = format!(
                    "{id} is shared, and changes once the rollout of SelectiveDeployment {other} \
                     has reached the member; see `landfall rollout status {other}`"
                );
                let status = &mut self.diff.status;
                if shared_dependencies::must_block_rollout(
                    context.peers,
                    &context.owner.name,
                    other,
                ) {
                    status.updated = false;
                    status.blocking_message = Some(message.clone());
                }
                status.shared_dependency_message.get_or_insert(message);
                (Ownership::Shared, DataState::Delayed)
            }
            (Some(DependencyChange::Agreed), Ownership::Shared) => {
                (Ownership::Pending, DataState::Delayed)
            }
            (Some(DependencyChange::Revert), _) | (_, Ownership::Owned(_)) if is_changed => {
                let backoff = context
                    .history
                    .write_backoff
                    .get_active_backoff(&id.to_string(), context.now);
                let state = if backoff.is_some() {
                    DataState::Delayed
                } else {
                    DataState::Changing
                };
                (Ownership::Owned(observed), state)
            }
            (_, ownership) => return ownership,
        };
        self.data_states.insert(id.clone(), state);
        ownership
    }

    /// Returns the restart annotations for `object`, which is `observed` unless it is missing.
    fn compute_restart_annotations(
        &self,
        desired: &DesiredState,
        rendered: &RenderedObjects,
        object: &DesiredObject,
        observed: Option<&ObservedObject>,
    ) -> RestartAnnotations {
        let input = RestartInput {
            objects: &rendered.objects,
            data_states: &self.data_states,
            never_restarts: self
                .context
                .peers
                .target
                .unwrap_or(&desired.revision)
                .spec
                .content
                .never_restarts,
        };
        let live = observed.and_then(|observed| observed.workload.as_ref());
        compute_restart_annotations(
            &input,
            object,
            live.map(|workload| workload.restart_annotations()),
        )
    }

    /// Returns whether a Job must be suspended, and records the problem if so. Evicting its pod
    /// would not help, because the replacement could be scheduled to the same node.
    fn check_job_suspension(
        &mut self,
        desired: &DesiredState,
        object: &DesiredObject,
        observed: &ObservedObject,
    ) -> bool {
        let id = &object.id;
        let must_suspend = enforce_selection::is_unconstrained_job(desired, id, observed)
            && object.body["spec"]["suspend"] != true
            && (observed.workload.as_ref().is_some_and(|job| job.suspended)
                || enforce_selection::has_pod_outside_selection(
                    &workload_pods::list_workload_pods(self.context, desired, id),
                ));
        if must_suspend {
            self.diff.status.updated = false;
            self.record_problem(enforce_selection::build_job_suspended_problem(id));
        }
        must_suspend
    }
}
