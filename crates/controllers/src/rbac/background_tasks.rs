//! The RBAC work that standbys do too: expiry timers, the placement policy, and distinguishing the
//! deletion of an object from that of its CRD. The leader also saves the hub's tombstones here.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{CustomResourceExt, Resource};
use landfall_multicluster::{Action, Cluster, Controller, Error};
use landfall_rbac::PlacementPolicy;
use smol_str::SmolStr;

use super::{
    SharedRbacState,
    hub_store::HubStore,
    hub_tombstones::{CONFIG_MAP_NAME, save_tombstones},
    state::{BackgroundTask, RbacState, compute_timer_delay},
};
use crate::crd;

/// Three tasks send requests; the other slots keep timers running while those are slow.
const MAX_CONCURRENT_TASKS: usize = 5;

/// Why a background task failed.
#[derive(Debug, thiserror::Error)]
enum BackgroundTaskError {
    #[error("cannot read the CRD {0}, which revocations wait for: {1}")]
    ReadCrd(&'static str, Error),
    #[error(
        "cannot write the ConfigMap {CONFIG_MAP_NAME}, which the finalizers of deleted bindings \
         and roles wait for: {0}; give Landfall's hub account the permissions that its Helm \
         chart does"
    )]
    SaveTombstones(Error),
}

impl BackgroundTaskError {
    fn retry_after(&self) -> Option<Duration> {
        let (Self::ReadCrd(_, error) | Self::SaveTombstones(error)) = self;
        error.retry_after()
    }
}

/// Starts the `rbac-background` controller. `namespace` is Landfall's own.
pub fn start_controller(state: &SharedRbacState, hub: &Cluster, namespace: SmolStr) {
    let state = state.clone();
    let client = hub.clone();
    let queue = state.lock().background_queue.clone();
    Controller::new("rbac-background", hub, queue)
        .with_concurrency(MAX_CONCURRENT_TASKS)
        .spawn_with_retry_after(BackgroundTaskError::retry_after, move |task| {
            run_task(state.clone(), client.clone(), namespace.clone(), task)
        });
}

async fn run_task(
    state: SharedRbacState,
    hub: Cluster,
    namespace: SmolStr,
    task: BackgroundTask,
) -> Result<Action, BackgroundTaskError> {
    match task {
        BackgroundTask::PublishPolicy => return Ok(publish_placement_policy(&state.lock())),
        BackgroundTask::CheckExpiry(name) => {
            let mut state = state.lock();
            if !state.schedule_expiry(&name) {
                state.handle_binding_change(&name);
            }
        }
        BackgroundTask::SaveTombstones => {
            let tombstones = state.lock().get_unsaved_tombstones();
            if let Some(tombstones) = tombstones {
                let text = save_tombstones(&hub, &namespace, tombstones)
                    .await
                    .map_err(BackgroundTaskError::SaveTombstones)?;
                state.lock().handle_stored_tombstones(&text);
            }
        }
        BackgroundTask::ClassifyRoleDeletions => {
            classify_deletions(
                &state,
                &hub,
                |state| &mut state.roles,
                RbacState::handle_role_change,
            )
            .await?
        }
        BackgroundTask::ClassifyBindingDeletions => {
            classify_deletions(
                &state,
                &hub,
                |state| &mut state.bindings,
                RbacState::handle_binding_change,
            )
            .await?
        }
    }
    Ok(Action::AwaitChange)
}

/// Reads the CRD of `K` after deletions were observed, to learn whether the CRD's own deletion
/// caused them. Calls `handle_change` for each of those objects.
async fn classify_deletions<K: Resource + CustomResourceExt>(
    state: &SharedRbacState,
    hub: &Cluster,
    get_store: fn(&mut RbacState) -> &mut HubStore<K>,
    handle_change: fn(&mut RbacState, &str),
) -> Result<(), BackgroundTaskError> {
    let deletions = get_store(&mut state.lock()).list_unconfirmed_deletions();
    let is_crd_terminating = crd::is_terminating::<K>(hub)
        .await
        .map_err(|error| BackgroundTaskError::ReadCrd(K::crd_name(), error))?;
    let mut state = state.lock();
    for (name, uid) in deletions {
        get_store(&mut state).classify_deletion(&name, &uid, is_crd_terminating);
        handle_change(&mut state, &name);
    }
    Ok(())
}

/// Publishes the placement policy if it changed, and requeues for the next expiry that affects it.
fn publish_placement_policy(state: &RbacState) -> Action {
    if !state.is_synced() {
        return Action::AwaitChange;
    }
    let now = Timestamp::now();
    let policy = Some(Arc::new(build_placement_policy(state, now)));
    state
        .placement_policy
        .send_if_modified(|published| std::mem::replace(published, policy.clone()) != policy);
    let tenant_bindings = state
        .bindings
        .list_effective()
        .filter(|binding| !binding.spec.tenants.is_empty());
    let next_expiry = tenant_bindings
        .filter_map(|binding| binding.spec.expires_at)
        .filter(|expires_at| *expires_at > now)
        .min();
    next_expiry.map_or(Action::AwaitChange, |expires_at| {
        Action::RequeueAfter(compute_timer_delay(expires_at, now))
    })
}

/// Builds the placement policy at `now`. Without the admission policies it cannot exceed the
/// published one, or at startup the one that the bindings' statuses record as accepted.
fn build_placement_policy(state: &RbacState, now: Timestamp) -> PlacementPolicy {
    let roles = state.roles.list_effective();
    let bindings = state.bindings.list_effective();
    let policy = PlacementPolicy::new(roles, bindings, now);
    if !state.is_admission_policy_missing {
        return policy;
    }
    match &*state.placement_policy.borrow() {
        Some(published) => policy.with_upper_bound(published),
        None => {
            let accepted = PlacementPolicy::from_accepted(state.resolved_bindings.values(), now);
            policy.with_upper_bound(&accepted)
        }
    }
}
