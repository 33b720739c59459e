//! The RBAC watches of one member. They run only while FleetRoleBindings are in use or the member
//! has managed bindings, and only while the member permits them.

use std::time::Duration;

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use k8s_openapi::api::core::v1::Namespace;
use landfall_api::well_known;
use landfall_multicluster::{
    Error, ListSource, ObjectKey, ResourcePath, WatchEvent, watch_objects,
};
use landfall_rbac::{
    FleetId, RBAC_GROUP, RawRbacObject, RbacCache, RbacObjectKey, RbacObjectType,
    RevocationTombstones,
};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{member_handle::MemberRbacHandle, member_state::MemberRbacState, state::RbacState};
use crate::{health::SyncState, object::PartialObject};

/// The number of RBAC watches in a member: one for each RBAC kind, and one for namespaces.
const WATCH_COUNT: usize = RbacObjectType::KINDS.len() + 1;
/// The delay before watching again after an error or a denial.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// Returns the collection path of the namespaced or cluster-scoped kind of `object_type`.
pub fn build_collection_path(object_type: RbacObjectType, namespaced: bool) -> ResourcePath {
    ResourcePath::new(
        format!("{RBAC_GROUP}/v1"),
        object_type.kind_and_plural(namespaced).1,
    )
}

/// Starts and restarts the member's watches as needed, until its cluster is removed.
pub async fn run_watches(handle: MemberRbacHandle) {
    let handle = &handle;
    let fleet_id = handle.state.lock().fleet_id.clone();
    let mut in_use = handle.state.lock().in_use.subscribe();
    let mut connection = handle.cluster.subscribe_state();
    while connection.wait_for(|state| state.is_ready()).await.is_ok() {
        let was_in_use = *in_use.borrow();
        match Box::pin(has_managed_bindings(handle, &fleet_id)).await {
            Ok(has_bindings) if has_bindings || was_in_use => {
                watch_until_denied(handle, &fleet_id).await
            }
            Err(error) if error.code() != Some(403) => {
                tokio::select! {
                    () = sleep(RETRY_INTERVAL) => continue,
                    _ = connection.changed() => continue,
                }
            }
            _ if !was_in_use => {
                let _ = in_use.wait_for(|in_use| *in_use).await;
                continue;
            }
            _ => {}
        }
        // Each watch stays forbidden during the next attempt, until it is listed.
        let forbidden = SyncState::Forbidden("the member forbids reading its RBAC objects".into());
        update_sync_states(handle, |states| *states = vec![forbidden; WATCH_COUNT]);
        sleep(RETRY_INTERVAL).await;
    }
}

/// Whether the member has a binding with this fleet's label. While the hub has no FleetRoleBinding,
/// only such a member, which has orphans, needs watches.
async fn has_managed_bindings(
    handle: &MemberRbacHandle,
    fleet_id: &FleetId,
) -> Result<bool, Error> {
    for namespaced in [true, false] {
        let source =
            build_managed_source(fleet_id, RbacObjectType::Binding, namespaced).metadata_only();
        if !handle.cluster.list::<IgnoredAny>(&source).await?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn build_managed_source(
    fleet_id: &FleetId,
    object_type: RbacObjectType,
    namespaced: bool,
) -> ListSource {
    ListSource::new(build_collection_path(object_type, namespaced)).with_label_selector(format!(
        "{}={}",
        well_known::ACCESS_FLEET,
        fleet_id.0
    ))
}

/// Runs all watches until the member responds to one of them with HTTP 403.
async fn watch_until_denied(handle: &MemberRbacHandle, fleet_id: &FleetId) {
    handle.with_member(|member| member.cache = RbacCache::new(fleet_id.clone()));
    update_sync_states(handle, |states| {
        states.resize(WATCH_COUNT, SyncState::Listing)
    });
    let denied = CancellationToken::new();
    let mut watches: Vec<_> = (RbacObjectType::KINDS.into_iter().enumerate())
        .map(|(index, (object_type, namespaced))| {
            let source = build_managed_source(fleet_id, object_type, namespaced);
            build_watch(
                handle,
                index,
                source,
                &denied,
                move |state, name, key, object| {
                    if let Some(member) = state.members.get_mut(name) {
                        handle_rbac_object(member, object_type, key, object);
                    }
                },
            )
        })
        .collect();
    let namespaces = ListSource::new(ResourcePath::of::<Namespace>()).metadata_only();
    watches.push(build_watch(
        handle,
        RbacObjectType::KINDS.len(),
        namespaces,
        &denied,
        |state, name, key, object: Option<PartialObject>| {
            let active = object
                .map(|object| object.metadata)
                .filter(|metadata| metadata.deletion_timestamp.is_none());
            let labels = active.map(|metadata| {
                metadata
                    .labels
                    .into_iter()
                    .map(|(key, value)| (key.into(), value.into()))
                    .collect()
            });
            state.observe_namespace(name, &key.name, labels);
        },
    ));
    denied.run_until_cancelled(join_all(watches)).await;
}

fn handle_rbac_object(
    member: &mut MemberRbacState,
    object_type: RbacObjectType,
    key: &ObjectKey,
    object: Option<RawRbacObject>,
) {
    let fleet_id = &member.cache.fleet_id;
    let namespace = Some(key.namespace.as_str()).filter(|namespace| !namespace.is_empty());
    if let Some(owner) = fleet_id.parse_owner_name(&key.name) {
        let cached = object
            .and_then(|object| fleet_id.parse_object(object_type, object))
            .map(|(_, cached)| cached);
        member.observe_object(RbacObjectKey::new(object_type, owner, namespace), cached);
    } else if let Some(tombstones) = object.filter(|_| {
        namespace.is_none() && key.name == RevocationTombstones::build_object_name(fleet_id)
    }) {
        member.cache.tombstones.merge_stored(&tombstones.metadata);
    }
}

/// Builds the watch number `index`, which passes each changed or deleted (`None`) object to
/// `handle_object`, and cancels `denied` on HTTP 403.
fn build_watch<K: DeserializeOwned + 'static>(
    handle: &MemberRbacHandle,
    index: usize,
    source: ListSource,
    denied: &CancellationToken,
    handle_object: impl Fn(&mut RbacState, &str, &ObjectKey, Option<K>) + Send + 'static,
) -> BoxFuture<'static, ()> {
    let cluster = handle.cluster.clone();
    let handle = handle.clone();
    let denied = denied.clone();
    let handle_event = move |event| {
        let name = handle.cluster.name();
        let (key, object) = match event {
            WatchEvent::Upsert(key, object) => (key, Some(object)),
            WatchEvent::Delete(key) => (key, None),
            WatchEvent::Malformed { key, cause } => {
                return tracing::warn!(member = name, %key, cause, "ignoring malformed object");
            }
            WatchEvent::Synced => {
                return update_sync_states(&handle, |states| states[index] = SyncState::Synced);
            }
            WatchEvent::Failed(error) if error.code() == Some(403) => return denied.cancel(),
            WatchEvent::Failed(_) => {
                let retrying = SyncState::Retrying(Instant::now());
                return update_sync_states(&handle, |states| states[index] = retrying);
            }
        };
        let mut state = handle.state.lock();
        if handle.get_member(&mut state).is_some() {
            handle_object(&mut state, name, &key, object);
        }
    };
    watch_objects(&cluster, source, handle_event).boxed()
}

/// Applies `update` to the states of the member's watches, and resyncs the member if that changed
/// its health.
fn update_sync_states(handle: &MemberRbacHandle, update: impl FnOnce(&mut Vec<SyncState>)) {
    let mut state = handle.state.lock();
    let Some(member) = handle.get_member(&mut state) else {
        return;
    };
    let previous_health = member.health();
    update(&mut member.sync_states);
    if member.health() != previous_health {
        state.resync_member(handle.cluster.name());
    }
}
