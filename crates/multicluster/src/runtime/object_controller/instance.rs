//! An [`ObjectController`] in one cluster: its object cache, watch handler and reconcile function.

use std::{collections::HashMap, sync::Arc};

use landfall_primitives::ObjectKey;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::{ObjectController, ReconcileRequest};
use crate::{
    client::{BoxError, Cluster, WatchEvent},
    runtime::{Action, Controller, ControllerHandle, WorkQueue},
};

struct Instance<K> {
    definition: Arc<ObjectController<K>>,
    cluster: Cluster,
    /// A deleted object keeps its entry until its deletion has been reconciled.
    objects: Mutex<HashMap<ObjectKey, ObjectVersions<K>>>,
}

struct ObjectVersions<K> {
    last_reconciled: Option<Arc<K>>,
    current: Option<Arc<K>>,
}

/// Starts `definition` in `cluster`.
pub(super) fn spawn_instance<K: DeserializeOwned + Send + Sync + 'static>(
    definition: Arc<ObjectController<K>>,
    cluster: &Cluster,
) -> ControllerHandle<ObjectKey> {
    let queue = WorkQueue::with_lanes(|key: &ObjectKey| key.namespace.clone());
    let controller =
        Controller::new(definition.name, cluster, queue).with_concurrency(definition.concurrency);
    let source = definition.source.clone();
    let instance = Arc::new(Instance {
        definition,
        cluster: cluster.clone(),
        objects: Mutex::default(),
    });
    let watch_instance = instance.clone();
    controller
        .with_watch(source, move |event, queue| {
            watch_instance.handle_watch_event(event, queue)
        })
        .spawn(move |key| instance.clone().reconcile_object(key))
}

impl<K> Instance<K> {
    fn handle_watch_event(&self, event: WatchEvent<K>, queue: &WorkQueue<ObjectKey>) {
        match event {
            WatchEvent::Upsert(key, object) => {
                let new = Arc::new(object);
                let empty = ObjectVersions {
                    last_reconciled: None,
                    current: None,
                };
                let old = self
                    .objects
                    .lock()
                    .entry(key.clone())
                    .or_insert(empty)
                    .current
                    .replace(new.clone());
                if self.passes_predicates(old.as_deref(), &new) {
                    queue.add(key);
                }
            }
            WatchEvent::Delete(key) => {
                if let Some(versions) = self.objects.lock().get_mut(&key) {
                    versions.current = None;
                }
                queue.add(key);
            }
            WatchEvent::Synced => queue.retry_failed(),
            WatchEvent::Malformed { .. } | WatchEvent::Failed(_) => {}
        }
    }

    fn passes_predicates(&self, old: Option<&K>, new: &K) -> bool {
        let ObjectController {
            predicates,
            bypasses_predicates,
            ..
        } = &*self.definition;
        bypasses_predicates(new) || predicates.iter().all(|predicate| predicate(old, new))
    }

    async fn reconcile_object(self: Arc<Self>, key: ObjectKey) -> Result<Action, BoxError> {
        let Some(request) = self.build_request(&key) else {
            return Ok(Action::AwaitChange);
        };
        let reconciled = request.current.clone();
        let action = (self.definition.reconcile_fn)(request).await?;
        let mut objects = self.objects.lock();
        match objects.get_mut(&key) {
            Some(versions) if reconciled.is_some() || versions.current.is_some() => {
                versions.last_reconciled = reconciled;
            }
            _ => drop(objects.remove(&key)),
        }
        Ok(action)
    }

    /// Returns `None` if the watch has never reported `key`, or its deletion has been reconciled.
    fn build_request(&self, key: &ObjectKey) -> Option<ReconcileRequest<K>> {
        self.objects
            .lock()
            .get(key)
            .map(|versions| ReconcileRequest {
                cluster: self.cluster.clone(),
                key: key.clone(),
                last_reconciled: versions.last_reconciled.clone(),
                current: versions.current.clone(),
            })
    }
}
