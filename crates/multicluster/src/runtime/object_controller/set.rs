//! The running instances of an [`ObjectController`](crate::ObjectController).

use std::{collections::HashMap, hash::Hash, sync::Arc};

use parking_lot::Mutex;
use smol_str::SmolStr;

use crate::{client::Cluster, registry::ClusterWatcher, runtime::controller::ControllerHandle};

/// The running instances of one controller, by cluster name. Dropping the set stops them all.
#[must_use = "dropping the set stops its controllers"]
pub struct ControllerSet<Key> {
    instances: Arc<Mutex<HashMap<SmolStr, ControllerInstance<Key>>>>,
}

/// A controller that is aborted when this value is dropped.
struct ControllerInstance<Key> {
    cluster: Cluster,
    handle: ControllerHandle<Key>,
}

impl<Key> Drop for ControllerInstance<Key> {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

impl<Key: Clone + Eq + Hash + Send + 'static> ControllerSet<Key> {
    /// Calls `start` for each present and future member once its identity is known, and again if
    /// its identity changes. `start` runs as a member event handler, so it must not block.
    pub(super) fn run_in_members(
        watcher: &ClusterWatcher,
        mut start: impl FnMut(&Cluster) -> ControllerHandle<Key> + Send + 'static,
    ) -> Self {
        let set = Self {
            instances: Arc::default(),
        };
        let weak_instances = Arc::downgrade(&set.instances);
        watcher.add_handler(move |event| {
            let Some(instances) = weak_instances.upgrade() else {
                return;
            };
            let name = &event.member().name;
            // The lock is held until the instance is inserted, so `enqueue` finds an instance that
            // has begun to reconcile.
            let mut instances = instances.lock();
            if event.removed_cluster().is_some() {
                instances.remove(name);
            }
            if let Some(cluster) = event.added_cluster() {
                let instance = ControllerInstance {
                    cluster: cluster.clone(),
                    handle: start(cluster),
                };
                instances.insert(name.clone(), instance);
            }
        });
        set
    }

    /// Creates a set whose only instance is `handle`, which runs in `cluster`.
    pub(super) fn from_instance(cluster: &Cluster, handle: ControllerHandle<Key>) -> Self {
        let instance = ControllerInstance {
            cluster: cluster.clone(),
            handle,
        };
        let instances = HashMap::from([(cluster.name().into(), instance)]);
        Self {
            instances: Arc::new(Mutex::new(instances)),
        }
    }

    /// Enqueues `key` in the instance for the cluster named `cluster`. Returns whether an instance
    /// runs in that cluster.
    pub fn enqueue(&self, cluster: &str, key: Key) -> bool {
        let instances = self.instances.lock();
        let running = instances
            .get(cluster)
            .filter(|instance| !instance.cluster.is_removed());
        if let Some(instance) = running {
            instance.handle.queue().add(key);
        }
        running.is_some()
    }
}
