//! Removes the node labels and stops the watches that a member no longer uses.

use std::{sync::Arc, time::Duration};

use super::{controller::MemberController, owned_watches::stop_unused_watches};
use crate::state::PlanProgress;

/// The delay before a collection, which coalesces the changes that end the use of a label.
const COLLECTION_DELAY: Duration = Duration::from_millis(250);

/// Runs a collection after each request, until the member is removed or replaced.
pub async fn run_garbage_collector(member: Arc<MemberController>) {
    loop {
        member.handle.wait_for_garbage_collection_request().await;
        if collect_garbage(&member).await.is_none() {
            return;
        }
    }
}

/// Waits until every SelectiveDeployment enqueued so far has been planned or has failed, then
/// collects. Returns `None` if the member has been removed or replaced.
async fn collect_garbage(member: &MemberController) -> Option<()> {
    let (sequence_number, has_new_secret) = {
        let state = member.lock_state()?;
        // Completing the sync and ending the warm-up each request another collection.
        if !state.is_synced() || !state.is_warm() {
            return Some(());
        }
        let cache = state.cache.member(&member.name)?;
        (
            state.pending_plans.sequence_number(),
            cache.has_new_secret() && cache.is_ready(),
        )
    };
    loop {
        tokio::time::sleep(COLLECTION_DELAY).await;
        let next_progress = {
            let mut state = member.lock_state()?;
            let progress = state.pending_plans.get_progress(sequence_number);
            if progress != PlanProgress::Waiting {
                let requests = state.cache.collect_garbage(&member.name);
                state.enqueue_requests(&member.name, requests);
                stop_unused_watches(member, &mut state);
                // The flag prevents deletions, so it stays set while any plan is failing.
                if has_new_secret && progress == PlanProgress::Complete {
                    state.cache.set_has_new_secret(&member.name, false);
                    state.member_clusters.enqueue_debounced(&member.name);
                }
                return Some(());
            }
            state.pending_plans.wait_for_progress()
        };
        next_progress.await;
    }
}
