//! The node label controller, which is the only writer of a member's selection labels.

use std::sync::Arc;

use landfall_multicluster::{Action, Controller, Error, ResourcePath};
use landfall_planner::cache::{NodeLabelPatch, NodePatchResult};
use landfall_scheduler::NodeName;
use serde::de::IgnoredAny;
use serde_json::{Map, json};

use super::{
    controller::MemberController,
    error::{NodeLabelError, build_write_failure, is_disconnected},
};
use crate::object::{METADATA_WRITE, to_json};

/// Starts the controller for a member with `node_count` nodes.
///
/// Each node takes one round trip, so a larger member gets more concurrency. A small member does
/// not, because a connection retains the memory of its peak load.
pub fn start_controller(member: Arc<MemberController>, node_count: usize) {
    Controller::new(
        "node-labels",
        member.cluster(),
        member.handle.node_queue.clone(),
    )
    .with_concurrency((node_count / 16).clamp(8, 32))
    .spawn_with_retry_after(NodeLabelError::retry_after, move |node| {
        reconcile_node(member.clone(), node)
    });
}

async fn reconcile_node(
    member: Arc<MemberController>,
    node: NodeName,
) -> Result<Action, NodeLabelError> {
    let patch = member
        .lock_state()
        .and_then(|mut state| state.cache.begin_node_patch(&member.name, &node));
    let Some(patch) = patch else {
        return Ok(Action::AwaitChange);
    };
    let result = if patch.is_empty() {
        Ok(())
    } else {
        send_patch(&member, &node, &patch).await
    };
    let patch_result = match &result {
        Ok(()) => NodePatchResult::Applied,
        Err(error) if is_disconnected(error) || error.is_not_found() => {
            NodePatchResult::Interrupted
        }
        Err(error) => {
            let (problem, _) =
                build_write_failure(error, format_args!("cannot label node {node}: {error}"));
            NodePatchResult::Failed(problem)
        }
    };
    member.update_cache(|cache| cache.finish_node_patch(&member.name, &node, patch_result));
    result
        .map(|()| Action::AwaitChange)
        .map_err(NodeLabelError::Patch)
}

async fn send_patch(
    member: &MemberController,
    node: &str,
    patch: &NodeLabelPatch,
) -> Result<(), Error> {
    let fleet_id = &member.context.fleet_id;
    let labels: Map<_, _> = patch
        .iter()
        .map(|(key, is_set)| (key.to_string(), json!(is_set.then_some(fleet_id))))
        .collect();
    let path = ResourcePath::new("v1", "nodes").with_name(node);
    let body = to_json(&json!({"metadata": {"labels": labels}}));
    let result = member
        .cluster()
        .merge_patch::<IgnoredAny>(&path, body, METADATA_WRITE)
        .await;
    (member.context.metrics.node_patch_observer)(result.is_ok());
    result.map(drop)
}
