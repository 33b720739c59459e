//! Decides when the objects that a desired state has dropped are pruned.

use std::time::Duration;

use super::DiffBuilder;
use crate::{
    assignment::DesiredState,
    diff::{WriteOperation, dropped_objects, prune},
    manifest::ObjectId,
    render::{DesiredObject, RenderedObjects},
};

/// The health of another deployment's workloads does not enqueue this one.
const SHARED_DEPENDENCY_RECHECK_INTERVAL: Duration = Duration::from_secs(10);

impl DiffBuilder<'_> {
    /// Returns the operations that remove the objects which `desired` no longer includes.
    pub(super) fn plan_removals(
        &self,
        desired: &DesiredState,
        rendered: &RenderedObjects,
    ) -> Vec<WriteOperation> {
        let retained_ids = rendered.collect_retained_ids(desired);
        prune::prune_for_owner(
            self.context,
            |id, labels| !retained_ids.contains(id) && !labels.orphaned,
            false,
        )
    }

    /// Returns whether `object` requests a node port of a Service that `removals` delete, or that
    /// is terminating. The member would reject the write.
    pub(super) fn is_node_port_held(
        &self,
        object: &DesiredObject,
        removals: &[WriteOperation],
    ) -> bool {
        let is_deleted = |id: &ObjectId| removals.iter().any(|removal| removal.deletes_object(id));
        object.id.kind.is_builtin_named("Service")
            && self.context.namespace_cache.iter().any(|(id, holder)| {
                holder.owner() == Some(&self.context.owner.name)
                    && (holder.terminating || is_deleted(id))
                    && dropped_objects::holds_node_port_of(holder, object)
            })
    }

    /// Queues `removals` once the desired workloads are updated and available, because the pods of
    /// the previous revision serve until then. Before that, removes only what blocks them.
    pub(super) fn prune_dropped_objects(
        &mut self,
        desired: &DesiredState,
        rendered: &RenderedObjects,
        removals: Vec<WriteOperation>,
        awaits_node_port: bool,
    ) {
        let context = self.context;
        self.dropped_ids = removals
            .iter()
            .filter_map(WriteOperation::id)
            .cloned()
            .collect();
        let has_only_updated_pods = |id| {
            let workload = context
                .namespace_cache
                .get_latest(id)
                .and_then(|observed| observed.workload.as_ref());
            workload.is_none_or(|workload| workload.available && !workload.has_outdated_pods)
        };
        let is_healthy = self.diff.status.updated
            && !awaits_node_port
            && rendered
                .collect_retained_ids(desired)
                .into_iter()
                .all(has_only_updated_pods);
        // The workloads of a selector-only member have no node, so they never become available.
        if is_healthy || desired.is_selector_only {
            let must_wait = |removal: &WriteOperation| match removal {
                WriteOperation::Delete { id, .. } => {
                    dropped_objects::may_be_read_by_other_owner(context, id)
                }
                _ => false,
            };
            let (deferred, removals): (Vec<_>, Vec<_>) = removals.into_iter().partition(must_wait);
            if !deferred.is_empty() {
                self.schedule_retry(context.now + SHARED_DEPENDENCY_RECHECK_INTERVAL);
            }
            return self.queue_operations(removals);
        }
        self.queue_operations(removals.into_iter().filter(|removal| {
            removal.id().is_some_and(|id| {
                dropped_objects::blocks_desired_objects(context, desired, &rendered.objects, id)
            })
        }));
        let dropped_ids = self.dropped_ids.clone();
        self.enforce_selection(desired, |id| dropped_ids.contains(id));
        if let Some(message) = &mut self.diff.status.blocking_message
            && let Some(id) = dropped_ids.iter().find(|id| id.kind.is_workload())
        {
            *message = format!(
                "{message}; the dropped {id} runs until its replacement is available: if it \
                 uses the resources that the replacement needs, delete it in the member"
            );
        }
    }
}
