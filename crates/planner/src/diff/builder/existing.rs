//! Observes and constrains the workloads in `spec.existing`.

use super::DiffBuilder;
use crate::{
    ProblemReason,
    assignment::{DesiredState, ExistingWorkload, ScaleDownGate},
    diff::{
        node_selector,
        ownership::{Ownership, resolve_ownership},
    },
    manifest::ObjectId,
    observed::{NamedWatch, ObjectRole},
};

impl DiffBuilder<'_> {
    /// Requests a named watch for each of `existing`, and reports the workloads that exist.
    pub(super) fn observe_existing_workloads(&mut self, existing: &[ObjectId]) {
        for id in existing {
            self.diff.named_watches.insert(id.clone());
            match self.context.namespace_cache.named_watches.get(id) {
                Some(NamedWatch::Present(observed, Some(pod_spec))) if !observed.terminating => {
                    let workload = ExistingWorkload {
                        pod_spec: pod_spec.clone(),
                        original_replicas: node_selector::get_original_replicas(observed),
                    };
                    self.diff
                        .status
                        .existing_workloads
                        .insert(id.clone(), workload);
                }
                Some(NamedWatch::Failed(cause)) => self.record_apply_failure(
                    ProblemReason::ApplyFailed.with_message(format_args!("{id}: {cause}")),
                ),
                None | Some(NamedWatch::Pending) => self.diff.status.applied = false,
                Some(_) => {}
            }
        }
    }

    /// Queues the patch that gives the `existing` workload `id` its `nodeSelector` and replicas.
    pub(super) fn diff_existing_workload(
        &mut self,
        desired: &DesiredState,
        scale_down: &ScaleDownGate,
        id: &ObjectId,
    ) {
        match resolve_ownership(self.context, desired, id, ObjectRole::Existing) {
            Ownership::Owned(observed) => {
                match node_selector::compute_managed_replicas(desired, id, observed) {
                    Ok(replicas) => {
                        let replicas =
                            self.diff_workload_pods(desired, scale_down, id, observed, replicas);
                        self.queue_operations(node_selector::inject_node_selector(
                            desired, id, observed, replicas,
                        ));
                    }
                    Err(problem) => self.record_apply_failure(problem),
                }
            }
            Ownership::Blocked(problem) => self.record_apply_failure(problem),
            Ownership::Absent | Ownership::Shared | Ownership::Pending => {}
        }
    }
}
