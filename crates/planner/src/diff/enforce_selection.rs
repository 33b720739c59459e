//! Keeps pods inside the selection when an apply cannot: the desired state is rejected, or the pod
//! template is immutable.

use landfall_api::well_known;
use landfall_scheduler::IndexedNode;
use serde_json::json;

use super::{
    DiffContext, WriteEffect, WriteOperation,
    eviction::{PodPlacement, WorkloadPod},
    node_selector,
};
use crate::{
    Problem, ProblemReason,
    assignment::DesiredState,
    manifest::{ObjectId, ensure_object_at},
    observed::ObservedObject,
    render::DesiredObject,
    workload::get_pod_template_path,
};

/// Returns whether the workload's pod template selects the node label of `desired`.
pub fn has_desired_node_selector(desired: &DesiredState, observed: &ObservedObject) -> bool {
    observed.select_key() == desired.node_label.as_ref().map(|label| &label.key)
}

/// Returns whether `observed` is a Job without the node label of `desired`, so that its next pod
/// could run on any node.
pub fn is_unconstrained_job(
    desired: &DesiredState,
    id: &ObjectId,
    observed: &ObservedObject,
) -> bool {
    id.kind.is_builtin_named("Job")
        && desired.node_label.is_some()
        && !has_desired_node_selector(desired, observed)
}

/// Returns whether any of `pods` is outside the selection and is not terminating.
pub fn has_pod_outside_selection(pods: &[WorkloadPod]) -> bool {
    pods.iter()
        .any(|pod| pod.placement == PodPlacement::OutsideSelection && !pod.terminating)
}

/// Builds the problem that explains why the Job `id` is suspended.
pub fn build_job_suspended_problem(id: &ObjectId) -> Problem {
    ProblemReason::OutsideSelection.with_message(format_args!(
        "{id} was created before the node selection and its pod template is immutable, so it is \
 suspended; give it a new name to run it inside the selection"
    ))
}

/// Returns whether the workload's pod template allows a node that `desired` excludes.
pub fn can_schedule_on_excluded_node(
    context: &DiffContext<'_>,
    desired: &DesiredState,
    observed: &ObservedObject,
) -> bool {
    let (Some(label), Some(member)) = (&desired.node_label, context.fleet.member(context.member))
    else {
        return false;
    };
    let is_allowed = |node: &IndexedNode| {
        observed
            .select_key()
            .is_none_or(|key| node.selection_labels().get(key).is_some())
    };
    member
        .nodes()
        .any(|node| is_allowed(node) && label.selection.excludes(node))
}

/// Builds a patch that changes only Landfall's entry in the `nodeSelector`.
pub fn patch_node_selector(
    desired: &DesiredState,
    id: &ObjectId,
    observed: &ObservedObject,
) -> WriteOperation {
    let keys = observed
        .workload
        .iter()
        .flat_map(|workload| &workload.select_keys)
        .map(|key| key.as_str());
    let mut patch = node_selector::build_node_selector_patch(
        get_pod_template_path(&id.kind),
        keys,
        desired.node_selector_entry(),
    );
    ensure_object_at(&mut patch, &["metadata"]).insert("uid".into(), observed.uid.as_str().into());
    WriteOperation::Patch {
        id: id.clone(),
        patch,
        effect: WriteEffect::EnforceSelection,
    }
}

/// Builds a patch that suspends a Job, and annotates it as suspended by Landfall.
pub fn suspend_job(id: &ObjectId, observed: &ObservedObject) -> WriteOperation {
    let metadata = json!({"uid": observed.uid, "annotations": {well_known::SUSPENDED: "true"}});
    let patch = json!({"metadata": metadata, "spec": {"suspend": true}});
    WriteOperation::Patch {
        id: id.clone(),
        patch,
        effect: WriteEffect::EnforceSelection,
    }
}

/// Builds a patch that reverts [`suspend_job`], if the Job has its annotation. An apply would not
/// remove the patched field.
pub fn resume_job(object: &DesiredObject, observed: &ObservedObject) -> Option<WriteOperation> {
    observed
        .owner_labels
        .as_ref()
        .filter(|labels| labels.suspended)?;
    let metadata = json!({"uid": observed.uid, "annotations": {well_known::SUSPENDED: null}});
    let patch = json!({"metadata": metadata, "spec": {"suspend": object.body["spec"]["suspend"]}});
    Some(WriteOperation::Patch {
        id: object.id.clone(),
        patch,
        effect: WriteEffect::Change,
    })
}
