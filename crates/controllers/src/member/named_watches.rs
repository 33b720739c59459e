//! Watches of single objects that may lack the fleet's label: `existing` workloads, and foreign
//! objects that have the name of a manifest.

use std::{collections::BTreeSet, sync::Arc};

use landfall_multicluster::{ListSource, ObjectKey, WatchEvent, watch_objects};
use landfall_planner::{
    cache::{FleetCache, NamedWatchEvent},
    manifest::ObjectId,
    observed::WireObject,
};
use smol_str::SmolStr;
use tokio_util::task::AbortOnDropHandle;

use super::{
    controller::{MemberController, NamedWatchTask},
    owned_watches::resolve_collection_path,
};

/// Makes `ids` the complete set of objects that `owner` watches by name. A watch stops when its
/// last owner drops it.
pub fn set_named_watches(
    member: &Arc<MemberController>,
    cache: &mut FleetCache,
    owner: &ObjectKey,
    ids: &BTreeSet<ObjectId>,
) {
    if let Some(watches) = member.named_watches.lock().get_mut(&owner.namespace) {
        watches.retain(|id, watch| {
            if !ids.contains(id) {
                watch.owners.remove(&owner.name);
            }
            if watch.owners.is_empty() {
                cache.remove_named_watch(&member.name, &owner.namespace, id);
            }
            !watch.owners.is_empty()
        });
    }
    for id in ids {
        add_named_watch(member, cache, owner, id);
    }
}

/// Adds `owner` to the watch of `id`, and starts that watch unless it is running.
pub fn add_named_watch(
    member: &Arc<MemberController>,
    cache: &mut FleetCache,
    owner: &ObjectKey,
    id: &ObjectId,
) {
    let mut namespaces = member.named_watches.lock();
    let watches = namespaces.entry(owner.namespace.clone()).or_default();
    let watch = watches.entry(id.clone()).or_insert_with(|| {
        cache.add_named_watch(&member.name, &owner.namespace, id.clone());
        let task = run_named_watch(member.clone(), owner.namespace.clone(), id.clone());
        NamedWatchTask {
            owners: BTreeSet::new(),
            _task: AbortOnDropHandle::new(member.cluster().spawn_task("named-watch", task)),
        }
    });
    watch.owners.insert(owner.name.clone());
}

async fn run_named_watch(member: Arc<MemberController>, namespace: SmolStr, id: ObjectId) {
    let path = match resolve_collection_path(&member, &id.kind).await {
        Ok(path) => path.in_namespace(namespace.clone()),
        Err(error) => {
            return record_event(
                &member,
                &namespace,
                &id,
                NamedWatchEvent::Failed(error.to_string()),
            );
        }
    };
    let escaped_name = id.name.replace('\\', "\\\\").replace('=', "\\=");
    let source = ListSource {
        metadata_only: !id.kind.is_workload(),
        ..ListSource::new(path).with_field_selector(format!("metadata.name={escaped_name}"))
    };
    let cluster = member.cluster().clone();
    let handle_event = move |event: WatchEvent<WireObject>| {
        let event = match event {
            WatchEvent::Upsert(_, object) => {
                let pod_spec = object.parse_pod_spec(&id.kind).map(Arc::new);
                NamedWatchEvent::Upsert(Box::new(object.into_observed(&id.kind)), pod_spec)
            }
            WatchEvent::Delete(_) => NamedWatchEvent::Delete,
            WatchEvent::Synced => NamedWatchEvent::Synced,
            WatchEvent::Malformed { cause, .. } => NamedWatchEvent::Malformed(cause),
            WatchEvent::Failed(error) if error.is_transient() => return,
            WatchEvent::Failed(error) => NamedWatchEvent::Failed(error.to_string()),
        };
        record_event(&member, &namespace, &id, event);
    };
    watch_objects(&cluster, source, handle_event).await;
}

/// Applies `event` to the cache, and enqueues the owners of the watch if its state changed.
fn record_event(
    member: &MemberController,
    namespace: &SmolStr,
    id: &ObjectId,
    event: NamedWatchEvent,
) {
    if let Some(mut state) = member.lock_state()
        && state
            .cache
            .update_named_watch(&member.name, namespace, id, event)
        && let Some(watch) = member
            .named_watches
            .lock()
            .get(namespace)
            .and_then(|watches| watches.get(id))
    {
        for name in &watch.owners {
            member
                .handle
                .assignment_queue
                .add(ObjectKey::new(namespace.clone(), name.clone()));
        }
    }
}
