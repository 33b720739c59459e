//! Orders the steps that converge a member to a desired state, after checking `maxPods`.

use std::time::Duration;

use super::DiffBuilder;
use crate::{
    Problem, ProblemReason,
    assignment::{DesiredState, ScaleDownGate},
    render::{DesiredObject, RenderedObjects},
};

/// The interval at which a desired state that exceeds `maxPods` is checked again.
const QUOTA_RECHECK_INTERVAL: Duration = Duration::from_secs(3);

impl DiffBuilder<'_> {
    /// Queues the writes that make the member match `rendered`, and then the removals.
    pub(super) fn diff_desired_state(
        &mut self,
        desired: &DesiredState,
        scale_down: &ScaleDownGate,
        rendered: &RenderedObjects,
    ) {
        if let Err(problem) = self.check_pod_quota(desired, rendered) {
            self.schedule_retry(self.context.now + QUOTA_RECHECK_INTERVAL);
            return self.record_apply_failure(problem);
        }
        self.diff.job_history = Some(self.context.history.job_history.clone());
        let namespace = self.context.namespace_cache;
        self.diff.status.missing_dependency = desired
            .revision
            .spec
            .declared_dependencies
            .iter()
            .find(|id| rendered.missing_dependencies.contains(id) && namespace.get(id).is_none())
            .cloned()
            .map(Box::new);
        // A binding that is created without its Role would bind any other Role with that name.
        let is_binding =
            |object: &&DesiredObject| object.id.kind.is_rbac() && object.id.kind.name != "Role";
        let removals = self.plan_removals(desired, rendered);
        let mut are_roles_applied = true;
        let mut awaits_node_port = false;
        for object in rendered.objects.iter().filter(|object| !is_binding(object)) {
            if self.is_node_port_held(object, &removals) {
                awaits_node_port = true;
                continue;
            }
            are_roles_applied &= self.diff_object(desired, scale_down, rendered, object)
                || !object.id.kind.is_rbac();
        }
        if are_roles_applied {
            for object in rendered.objects.iter().filter(is_binding) {
                self.diff_object(desired, scale_down, rendered, object);
            }
        }
        if let Some(job_history) = &mut self.diff.job_history {
            job_history.prune_obsolete_entries(&rendered.objects);
        }
        for id in &desired.revision.spec.existing {
            self.diff_existing_workload(desired, scale_down, id);
        }
        if self.diff.status.applied && !removals.is_empty() {
            self.prune_dropped_objects(desired, rendered, removals, awaits_node_port);
        }
        self.diff.status.applied &= !awaits_node_port;
    }

    /// Enforces the tenant's `maxPods`. A request for no more pods than the deployment already has
    /// always passes.
    fn check_pod_quota(
        &mut self,
        desired: &DesiredState,
        rendered: &RenderedObjects,
    ) -> Result<(), Problem> {
        let Some(max_pods) = desired.grant.max_pods else {
            return Ok(());
        };
        let requested_count = self
            .diff
            .status
            .existing_workloads
            .iter()
            .filter_map(|(id, existing)| desired.compute_replicas(id, existing.original_replicas))
            .fold(rendered.max_pod_count, u32::saturating_add);
        let (current_count, other_count) = self
            .context
            .namespace_cache
            .count_quota_pods(&desired.owner.key.name);
        if requested_count > current_count && requested_count.saturating_add(other_count) > max_pods
        {
            return Err(ProblemReason::Forbidden.with_message(format_args!(
"the deployment requests {requested_count} pods and the tenant has {other_count} more in the \
 member, over maxPods {max_pods}; request fewer, or raise the FleetRole's limit"
            )));
        }
        self.diff.admitted_pod_count = Some(requested_count);
        Ok(())
    }
}
