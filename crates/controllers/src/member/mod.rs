//! The controllers that run in each member: one for assignments and one for node labels.
//!
//! Members share only the state, so a slow member delays no other.

mod controller;
mod error;
mod executor;
mod garbage_collector;
mod named_watches;
mod namespace_level;
mod node_labels;
mod owned_watches;
mod reconciler;
mod rendering;
mod watches;

use std::sync::{Arc, Weak};

use controller::MemberController;
use landfall_multicluster::{ApiKind, Cluster, Controller};
use landfall_scheduler::MemberName;

use crate::{context::Context, state::MemberHandle};

const MAX_CONCURRENT_RECONCILES: usize = 12;

/// Starts the watches and controllers of one member. `recorded_kinds` are the kinds that its
/// MemberCluster lists as in use.
pub fn start_controllers(
    context: &Arc<Context>,
    name: MemberName,
    cluster: &Cluster,
    recorded_kinds: Vec<ApiKind>,
) -> Arc<MemberHandle> {
    let member = Arc::new_cyclic(|member: &Weak<MemberController>| {
        let owned_watches =
            owned_watches::build_controller_map(cluster, &context.fleet_id, member.clone());
        MemberController::new(
            context.clone(),
            name,
            MemberHandle::new(cluster.clone(), owned_watches),
        )
    });
    let handle = member.handle.clone();
    watches::start_watches(&member);
    cluster.spawn_task(
        "discovery",
        owned_watches::discover_owned_objects(member.clone(), recorded_kinds),
    );
    cluster.spawn_task(
        "garbage-collector",
        garbage_collector::run_garbage_collector(member.clone()),
    );
    Controller::new("assignment", cluster, handle.assignment_queue.clone())
        .with_concurrency(MAX_CONCURRENT_RECONCILES)
        .with_observer(context.metrics.assignment_observer.clone())
        .spawn(move |key| reconciler::reconcile_assignment(member.clone(), key));
    handle
}
