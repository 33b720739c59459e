//! The watches of a member's owned objects: one for each kind, for as long as the kind is in use.

use std::{
    collections::{BTreeSet, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{FutureExt, StreamExt, TryStreamExt, future::try_join_all, stream};
use landfall_api::{
    kinds::{BUILTIN_KINDS, BuiltinKind, Kind},
    well_known,
};
use landfall_multicluster::{
    ApiKind, Cluster, ControllerMap, EnsureWatchError, Error, ListSource, ResourcePath, WatchEvent,
};
use landfall_planner::{manifest::ObjectId, observed::WireObject};
use serde::de::IgnoredAny;

use super::{controller::MemberController, error::is_connection_error};
use crate::state::{ControllerState, WatchId};

const DISCOVERY_RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// The limit is low because a connection retains the memory of its peak load.
const MAX_CONCURRENT_LISTS: usize = 5;

/// Creates the map of watches, which passes the events of objects with `fleet_id` to `member`.
pub fn build_controller_map(
    cluster: &Cluster,
    fleet_id: &str,
    member: Weak<MemberController>,
) -> ControllerMap<WireObject> {
    ControllerMap::with_label_selector(
        cluster,
        build_label_selector(fleet_id),
        move |kind, event| {
            if let Some(member) = member.upgrade() {
                handle_object_event(&member, to_unversioned_kind(kind), event);
            }
        },
    )
}

fn build_label_selector(fleet_id: &str) -> String {
    format!("{}={fleet_id}", well_known::FLEET)
}

/// Returns the kind to watch for a manifest of `kind` in `api_version`. A built-in kind has one
/// watch for all its versions.
pub fn to_watched_kind(kind: &Kind, api_version: &str) -> ApiKind {
    ApiKind::new(
        kind.as_builtin()
            .map_or_else(|| api_version.to_owned(), BuiltinKind::api_version),
        kind.name.clone(),
    )
}

fn to_unversioned_kind(kind: &ApiKind) -> Kind {
    Kind::from_api_version(&kind.api_version, &kind.kind)
}

/// Returns the ID under which the watch of `kind` affects the member's health. A custom kind has
/// none: one tenant's broken conversion webhook must not make the member unreachable for all.
fn get_watch_id(kind: &Kind) -> Option<WatchId> {
    kind.as_builtin()
        .map(|builtin| WatchId::Kind(builtin.plural))
}

/// Returns the collection path of `kind`, which must be built in or currently watched.
pub async fn resolve_collection_path(
    member: &MemberController,
    kind: &Kind,
) -> Result<ResourcePath, Error> {
    if let Some(builtin) = kind.as_builtin() {
        return Ok(ResourcePath::new(builtin.api_version(), builtin.plural));
    }
    let build_error = || Error::InvalidRequest(format!("the member no longer serves {kind}"));
    let watched = member
        .handle
        .owned_watches
        .list_kinds()
        .into_iter()
        .find(|watched| to_unversioned_kind(watched) == *kind)
        .ok_or_else(build_error)?;
    let resource = member
        .cluster()
        .resolve_kind(&watched.api_version, &watched.kind)
        .await?;
    Ok(resource.ok_or_else(build_error)?.to_collection_path())
}

/// Stops the watches of the kinds of which a ready member has no object and no claim.
pub fn stop_unused_watches(member: &MemberController, state: &mut ControllerState) {
    let Some(cache) = state
        .cache
        .member(&member.name)
        .filter(|cache| cache.is_ready())
    else {
        return;
    };
    let kinds_in_use: HashSet<_> = cache
        .list_namespace_caches()
        .flat_map(|(_, namespace)| namespace.kinds())
        .collect();
    let mut unused_kinds = member.handle.owned_watches.list_kinds();
    unused_kinds.retain(|kind| !kinds_in_use.contains(&to_unversioned_kind(kind)));
    for kind in unused_kinds {
        member.handle.owned_watches.stop_watch(&kind);
        if let Some(id) = get_watch_id(&to_unversioned_kind(&kind)) {
            state.remove_watch(&member.name, id);
        }
        state.member_clusters.enqueue_debounced(&member.name);
    }
}

fn handle_object_event(member: &MemberController, kind: Kind, event: WatchEvent<WireObject>) {
    let name = &member.name;
    let (key, observed) = match event {
        WatchEvent::Upsert(key, object) => (key, Some(object.into_observed(&kind))),
        WatchEvent::Delete(key) => (key, None),
        WatchEvent::Malformed { key, cause } => {
            tracing::warn!(member = %name, %kind, %key, ?cause, "ignoring malformed object");
            return;
        }
        WatchEvent::Failed(error) => {
            tracing::debug!(member = %name, %kind, %error, "watch failed");
            if let Some(id) = get_watch_id(&kind)
                && let Some(mut state) = member.lock_state()
            {
                state.record_watch_failure(name, id, &error);
            }
            return;
        }
        WatchEvent::Synced => {
            if let Some(mut state) = member.lock_state() {
                if let Some(id) = get_watch_id(&kind) {
                    state.mark_watch_synced(name, id);
                }
                state.member_clusters.enqueue_debounced(name);
            }
            return;
        }
    };
    if let Some(mut state) = member.lock_state() {
        let id = ObjectId {
            kind,
            name: key.name,
        };
        let requests = state
            .cache
            .observe_object(name, &key.namespace, id, observed);
        state.enqueue_requests(name, requests);
        state.enqueue_pending_removals(name);
    }
}

/// Starts watching `recorded_kinds`, and every built-in kind of which the member has an object with
/// the fleet's label. That finds the objects of earlier processes even if the hub has no record of
/// them.
pub async fn discover_owned_objects(member: Arc<MemberController>, recorded_kinds: Vec<ApiKind>) {
    let recorded_kinds: BTreeSet<_> = recorded_kinds.into_iter().collect();
    let mut connection = member.cluster().subscribe_state();
    loop {
        let unrecorded_kinds: Vec<_> = BUILTIN_KINDS
            .iter()
            .filter(|builtin| !recorded_kinds.contains(&to_watched_kind(&builtin.to_kind(), "")))
            .collect();
        let searches = stream::iter(unrecorded_kinds)
            .map(Ok)
            .try_for_each_concurrent(MAX_CONCURRENT_LISTS, |builtin| {
                watch_if_populated(&member, builtin)
            })
            .boxed();
        let watches = try_join_all(
            recorded_kinds
                .iter()
                .map(|kind| watch_if_possible(&member, kind)),
        );
        let Err(error) = futures::try_join!(searches, watches) else {
            break;
        };
        if let Some(mut state) = member.lock_state() {
            state.record_watch_failure(&member.name, WatchId::Discovery, &error);
        }
        if connection.borrow().is_ready() {
            tokio::time::sleep(DISCOVERY_RETRY_INTERVAL).await;
        }
        let _ = connection.wait_for(|state| state.is_ready()).await;
    }
    if let Some(mut state) = member.lock_state() {
        state.mark_watch_synced(&member.name, WatchId::Discovery);
    }
}

async fn watch_if_populated(member: &MemberController, builtin: &BuiltinKind) -> Result<(), Error> {
    let source = ListSource::new(ResourcePath::new(builtin.api_version(), builtin.plural))
        .with_label_selector(build_label_selector(&member.context.fleet_id))
        .metadata_only();
    match member.cluster().list::<IgnoredAny>(&source).await {
        Ok(objects) if !objects.is_empty() => {
            watch_if_possible(member, &to_watched_kind(&builtin.to_kind(), "")).await
        }
        Err(error) if error.is_transient() => Err(error),
        _ => Ok(()),
    }
}

/// Starts watching `kind`. A kind that the member does not serve or forbids is not an error: it
/// must not block other kinds, and objects that are not cached are never deleted.
async fn watch_if_possible(member: &MemberController, kind: &ApiKind) -> Result<(), Error> {
    let is_builtin = to_unversioned_kind(kind).as_builtin().is_some();
    match member.handle.owned_watches.ensure_watch(kind).await {
        Err(EnsureWatchError::Discovery(_, error) | EnsureWatchError::Watch(_, error))
            if is_connection_error(&error) || (is_builtin && error.is_transient()) =>
        {
            Err(error)
        }
        _ => Ok(()),
    }
}
