//! Queues the operations that keep a workload's pods on selected nodes.

use super::DiffBuilder;
use crate::{
    ProblemReason,
    assignment::{DesiredState, ScaleDownGate},
    diff::{
        enforce_selection,
        eviction::{PodPlacement, describe_blocked_pod, plan_evictions},
        workload_pods,
    },
    manifest::ObjectId,
    observed::{ObjectRole, ObservedObject},
};

impl DiffBuilder<'_> {
    /// Queues the operations for the workload's pods that are not on selected nodes. Returns
    /// `replicas`, adjusted for the pods that are being replaced.
    pub(super) fn diff_workload_pods(
        &mut self,
        desired: &DesiredState,
        scale_down: &ScaleDownGate,
        id: &ObjectId,
        observed: &ObservedObject,
        replicas: Option<u32>,
    ) -> Option<u32> {
        let Some(workload) = observed.workload.as_ref() else {
            return replicas;
        };
        let pods = workload_pods::list_workload_pods(self.context, desired, id);
        let eviction_plan = plan_evictions(&workload_pods::build_workload_pods(
            self.context,
            desired,
            scale_down,
            id,
            &pods,
            replicas,
        ));
        let status = &mut self.diff.status;
        status.has_deselected_pods |= eviction_plan.has_deselected_pods;
        // A workload without a pod has replaced nothing, even if it needs none.
        status.pods_replaced &= eviction_plan.pods_replaced
            && (workload.available || eviction_plan.has_deselected_pods);
        status.daemon_pods_replaced &=
            eviction_plan.pods_replaced || !id.kind.is_builtin_named("DaemonSet");
        let is_counted = desired
            .node_label
            .as_ref()
            .is_some_and(|label| label.selection.has_counted_selector());
        let describe_blocked = || {
            describe_blocked_pod(
                &pods,
                (is_counted && id.kind.is_builtin_named("Deployment"))
                    .then_some(workload.desired_pods),
            )
        };
        status.blocking_message = status.blocking_message.take().or_else(describe_blocked);
        // An evicted pod is recreated from the template, so the template must have the desired
        // `nodeSelector` first.
        if enforce_selection::has_desired_node_selector(desired, observed) {
            self.queue_operations(eviction_plan.operations);
        }
        if let Some(pod) = eviction_plan.pinned_pod {
            self.record_problem(ProblemReason::OutsideSelection.with_message(format_args!(
"pod {pod} must leave its node, but {id} would recreate it from an earlier template; lower the \
 partition in its updateStrategy, or let its update finish"
            )));
        }
        self.diff.status.updated &= workload.updated
            && pods
                .iter()
                .all(|pod| pod.placement != PodPlacement::OutsideSelection || pod.terminating);
        eviction_plan.replicas
    }

    /// Enforces exclusions and evicts pods outside the selection, for the workloads that satisfy
    /// `is_included`, to which `desired` cannot be applied.
    pub(super) fn enforce_selection(
        &mut self,
        desired: &DesiredState,
        is_included: impl Fn(&ObjectId) -> bool,
    ) {
        let context = self.context;
        for (id, observed, labels) in context
            .namespace_cache
            .list_owned_objects(&context.owner.name)
        {
            let is_owned = labels.owner_uid == desired.owner.uid && !labels.orphaned;
            let may_patch_selector =
                labels.role != ObjectRole::Existing || observed.node_selector_manager.is_none();
            let Some(workload) = observed
                .workload
                .as_ref()
                .filter(|_| is_owned && is_included(id))
            else {
                continue;
            };
            if self
                .diff
                .operations
                .iter()
                .any(|operation| operation.id() == Some(id))
            {
                continue;
            }
            let pods = workload_pods::list_workload_pods(context, desired, id);
            if enforce_selection::has_desired_node_selector(desired, observed) {
                let operations = plan_evictions(&workload_pods::build_workload_pods(
                    context,
                    desired,
                    &ScaleDownGate::default(),
                    id,
                    &pods,
                    None,
                ))
                .operations;
                let new_operations: Vec<_> = operations
                    .into_iter()
                    .filter(|operation| !self.diff.operations.contains(operation))
                    .collect();
                self.queue_operations(new_operations);
            } else if id.kind.is_builtin_named("Job") {
                self.queue_operations(
                    (enforce_selection::has_pod_outside_selection(&pods) && !workload.suspended)
                        .then(|| enforce_selection::suspend_job(id, observed)),
                );
            } else if may_patch_selector
                && enforce_selection::can_schedule_on_excluded_node(context, desired, observed)
            {
                self.queue_operations([enforce_selection::patch_node_selector(
                    desired, id, observed,
                )]);
            }
        }
    }
}
