//! The MemberCluster controller, which is the only writer of MemberClusters in this process.
//!
//! A MemberCluster stores a member's status, and the removals and revocations that wait for the
//! member. It outlives the member's Secret while any of those are pending.

mod location;
mod reconciler;
mod status;

use std::sync::Arc;

use landfall_api::MemberCluster;
use landfall_multicluster::{Controller, ListSource, PersistedMember, ResourcePath, WatchEvent};
use landfall_scheduler::MemberName;
pub use status::{describe_health, format_location};
use tokio_util::sync::CancellationToken;

use crate::context::Context;

const MAX_CONCURRENT_RECONCILES: usize = 4;

/// Starts the controller. Once the MemberClusters are listed, returns the members that earlier
/// processes registered.
pub async fn start_controller(context: &Arc<Context>) -> Vec<PersistedMember> {
    let queue = context.state.lock().member_clusters.queue.clone();
    let synced = CancellationToken::new();
    Controller::new("membercluster", &context.hub, queue)
        .with_concurrency(MAX_CONCURRENT_RECONCILES)
        .with_watch(ListSource::new(ResourcePath::of::<MemberCluster>()), {
            let context = context.clone();
            let synced = synced.clone();
            move |event, _| match event {
                WatchEvent::Upsert(key, object) => handle_event(&context, &key.name, Some(object)),
                WatchEvent::Delete(key) => handle_event(&context, &key.name, None),
                WatchEvent::Synced => synced.cancel(),
                WatchEvent::Malformed { .. } | WatchEvent::Failed(_) => {}
            }
        })
        .spawn({
            let context = context.clone();
            move |name| reconciler::reconcile_member_cluster(context.clone(), name)
        });
    synced.cancelled().await;
    context
        .state
        .lock()
        .member_clusters
        .list_persisted_members()
}

fn handle_event(context: &Context, name: &str, object: Option<MemberCluster>) {
    // RBAC is updated first, so that it does not wait for a plan that holds the state lock.
    let status = object.as_ref().and_then(|object| object.status.as_ref());
    context.rbac.set_member_cluster_status(name, status);
    let name = MemberName::from(name);
    let mut state = context.state.lock();
    state.member_clusters.writes.record_watch_event(&name);
    state.set_member_cluster(name, object);
}
