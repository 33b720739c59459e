//! The hub's two SelectiveDeployment controllers: one plans assignments, the other writes status.

mod deletion_history;
mod dependencies;
mod error;
mod finalizer;
mod reconciler;
mod revisions;
mod status;

use std::sync::Arc;

pub use dependencies::fetch_dependency;
use k8s_openapi::api::core::v1::Namespace;
use landfall_api::SelectiveDeployment;
use landfall_multicluster::{Controller, ListSource, ObjectKey, ResourcePath, WatchEvent};
use landfall_rbac::SecurityLevel;

use crate::{
    context::Context,
    object::{POD_SECURITY_LABEL, PartialObject},
    state::{ControllerState, DeploymentEntry, InitialSync, WireDeployment},
};

const MAX_CONCURRENT_PLANS: usize = 16;
/// A status write costs the hub as much as a user's write. With a low limit, a burst of
/// SelectiveDeployments is applied first and reported afterwards.
const MAX_CONCURRENT_STATUS_WRITES: usize = 2;

/// Starts both controllers, and the watches of SelectiveDeployments and hub namespaces.
pub fn start_controllers(context: &Arc<Context>) {
    // The caches, plans and assignments of this process would mix two histories of the hub.
    context.hub.fail_on_restore();
    let deployment_queue = context.state.lock().deployment_queue.clone();
    Controller::new("selectivedeployment", &context.hub, deployment_queue)
        .with_concurrency(MAX_CONCURRENT_PLANS)
        .with_observer(context.metrics.deployment_observer.clone())
        .with_watch(
            ListSource::new(ResourcePath::of::<SelectiveDeployment>()),
            {
                let context = context.clone();
                move |event, _| handle_deployment_event(&mut context.state.lock(), event)
            },
        )
        .with_watch(
            ListSource::new(ResourcePath::of::<Namespace>()).metadata_only(),
            {
                let context = context.clone();
                move |event, _| handle_namespace_event(&mut context.state.lock(), event)
            },
        )
        .spawn({
            let context = context.clone();
            move |key| {
                let context = context.clone();
                async move {
                    Box::pin(revisions::finalize_revisions(&context, &key))
                        .await
                        .inspect_err(|_| context.state.lock().pending_plans.record_failure(&key))?;
                    reconciler::reconcile_deployment(context, key).await
                }
            }
        });

    let status_queue = context.state.lock().status_queue.clone();
    Controller::new("selectivedeployment-status", &context.hub, status_queue)
        .with_concurrency(MAX_CONCURRENT_STATUS_WRITES)
        .spawn({
            let context = context.clone();
            move |key| status::reconcile_status(context.clone(), key)
        });
}

fn build_object_path(key: &ObjectKey) -> ResourcePath {
    ResourcePath::of::<SelectiveDeployment>()
        .in_namespace(key.namespace.clone())
        .with_name(key.name.clone())
}

fn handle_deployment_event(state: &mut ControllerState, event: WatchEvent<WireDeployment>) {
    match event {
        WatchEvent::Upsert(key, object) => {
            let needs_plan = match state.deployments.get_mut(&key) {
                Some(entry) if entry.metadata.uid == object.metadata.uid => {
                    entry.update(object, state.cache.is_leader())
                }
                _ => {
                    state
                        .deployments
                        .insert(key.clone(), Box::new(DeploymentEntry::new(object)));
                    true
                }
            };
            if needs_plan {
                state.enqueue_deployment(key);
            }
        }
        WatchEvent::Delete(key) => {
            state.deployments.remove(&key);
            for (member, requests) in state.cache.find_claimants(&key) {
                state.enqueue_requests(&member, requests);
            }
            state.publish_deployment_change(&key);
            state.enqueue_deployment(key);
        }
        WatchEvent::Synced => state.mark_synced(InitialSync::Deployments),
        WatchEvent::Malformed { .. } | WatchEvent::Failed(_) => {}
    }
}

fn handle_namespace_event(state: &mut ControllerState, event: WatchEvent<PartialObject>) {
    match event {
        WatchEvent::Upsert(key, namespace) => {
            // Like Pod Security admission, treat an invalid level as the strictest.
            let level = match namespace.metadata.labels.get(POD_SECURITY_LABEL) {
                Some(label) => label.parse().unwrap_or(SecurityLevel::Restricted),
                None => SecurityLevel::default(),
            };
            set_security_level(state, &key, Some(level));
        }
        WatchEvent::Delete(key) => set_security_level(state, &key, None),
        WatchEvent::Synced => state.mark_synced(InitialSync::Namespaces),
        WatchEvent::Malformed { .. } | WatchEvent::Failed(_) => {}
    }
}

/// Records the `level` of the hub namespace `key`, and enqueues everything that depends on it.
fn set_security_level(state: &mut ControllerState, key: &ObjectKey, level: Option<SecurityLevel>) {
    if state.cache.set_security_level(&key.name, level) {
        state.enqueue_namespace(&key.name, |_| true);
        for (member, requests) in state.cache.find_assignments_in(&key.name) {
            state.enqueue_requests(&member, requests);
        }
    }
}
