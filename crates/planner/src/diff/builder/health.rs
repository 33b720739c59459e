//! Sums the health of a deployment's workloads into the member's status.

use super::DiffBuilder;
use crate::ProblemReason;

impl DiffBuilder<'_> {
    /// Adds the pod counts and the health of the owned workloads to the status.
    pub(super) fn aggregate_workload_health(&mut self) {
        let mut owned_objects = self
            .context
            .namespace_cache
            .list_owned_objects(&self.context.owner.name)
            .filter(|(_, _, labels)| !labels.orphaned)
            .peekable();
        self.diff.status.available = owned_objects.peek().is_some()
            || (self.diff.status.applied && self.diff.status.desired.is_some());
        for (id, workload) in
            owned_objects.filter_map(|(id, observed, _)| Some((id, observed.workload.as_ref()?)))
        {
            if self.dropped_ids.contains(id) {
                continue;
            }
            let status = &mut self.diff.status;
            status.ready_pods = status.ready_pods.saturating_add(workload.ready_pods);
            status.desired_pods = status.desired_pods.saturating_add(workload.desired_pods);
            status.available &= workload.available;
            status.blocking_message = workload
                .blocking_message
                .clone()
                .or(status.blocking_message.take());
            if let Some(failure) = &workload.failure {
                self.record_problem(ProblemReason::JobFailed.with_message(format_args!(
                    "{id} failed: {failure}; give it a new name to run it again"
                )));
            }
        }
        let status = &mut self.diff.status;
        status.updated &= status.applied;
        status.pods_replaced &= status.applied;
        status.daemon_pods_replaced &= status.applied;
    }
}
