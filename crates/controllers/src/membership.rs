//! The only place that registers, replaces and removes a member, and starts its controllers.

use std::sync::Arc;

use landfall_multicluster::{ClusterWatcher, MemberEvent};
use landfall_scheduler::MemberName;

use crate::{context::Context, member, state::InitialSync};

/// Applies every present and future member event of `watcher`. Returns once the members that exist
/// at startup are registered.
pub async fn track_members(context: &Arc<Context>, watcher: &ClusterWatcher) {
    watcher.add_handler({
        let context = context.clone();
        move |event| handle_member_event(&context, event)
    });
    watcher.wait_until_synced().await;
    context.rbac.mark_members_synced();
    context.state.lock().mark_synced(InitialSync::Members);
}

/// RBAC is updated before the state is locked, because a change of labels can revoke a grant. A
/// member's controllers need no stopping: they end with their cluster.
fn handle_member_event(context: &Arc<Context>, event: MemberEvent<'_>) {
    let registration = event.member();
    let name = MemberName::from(registration.name.as_str());
    let is_replaced = event.removed_cluster().is_some();
    match event {
        MemberEvent::Removed(_) => {
            context.rbac.remove_member(&name);
            return context.state.lock().remove_member(&name);
        }
        MemberEvent::Changed { .. } if !is_replaced => context.rbac.update_member(registration),
        MemberEvent::Changed { .. } | MemberEvent::Added(_) => {
            context.rbac.insert_member(registration)
        }
    }
    if let Some(cluster) = event.added_cluster() {
        context.rbac.start_member_controller(cluster);
    }

    let mut state = context.state.lock();
    if is_replaced {
        state.remove_member(&name);
    }
    state.set_member(&name, registration);
    if let Some(cluster) = event.added_cluster() {
        let recorded_kinds = state.member_clusters.list_kinds(&name);
        if let Some(record) = state.members.get_mut(&name) {
            record.handle = Some(member::start_controllers(
                context,
                name,
                cluster,
                recorded_kinds,
            ));
        }
    }
}
