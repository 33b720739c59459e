//! The cached ConfigMaps, Secrets and ServiceAccounts of one hub namespace, and their watches.

use std::{collections::HashMap, sync::Arc};

use landfall_api::kinds::Kind;
use landfall_planner::manifest::ObjectId;
use landfall_primitives::{InFlightRequests, RequestToken};
use serde_json::Value;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

/// A dependency as members receive it, or `None` if the hub has no such object that may be copied.
type Dependency = Option<Arc<Value>>;

/// A read-through cache of dependencies, which metadata watches invalidate.
#[derive(Default)]
pub struct DependencyCache {
    watches: HashMap<Kind, AbortOnDropHandle<()>>,
    /// Each object in use. The value is `None` until the object is read, and after it changes.
    objects: HashMap<ObjectId, Option<Dependency>>,
    reads: InFlightRequests<ObjectId>,
}

impl DependencyCache {
    /// Returns the cached value of `id`, if there is one.
    pub fn get(&self, id: &ObjectId) -> Option<Dependency> {
        self.objects.get(id)?.clone()
    }

    /// Records that `id` is about to be read. Calls `spawn_watch` unless its kind is watched.
    pub fn begin_read(
        &mut self,
        id: &ObjectId,
        spawn_watch: impl FnOnce() -> JoinHandle<()>,
    ) -> RequestToken {
        self.watches
            .entry(id.kind.clone())
            .or_insert_with(|| AbortOnDropHandle::new(spawn_watch()));
        self.objects.entry(id.clone()).or_default();
        self.reads.begin_request(id.clone())
    }

    /// Caches `response` unless the read failed (`None`) or `id` changed during the read.
    pub fn finish_read(
        &mut self,
        id: &ObjectId,
        token: RequestToken,
        response: Option<Dependency>,
    ) {
        if self.reads.finish_request(id, token)
            && response.is_some()
            && let Some(cached) = self.objects.get_mut(id)
        {
            *cached = response;
        }
    }

    /// Discards the cached value of `id`. Returns whether the object is in use.
    pub fn invalidate(&mut self, id: &ObjectId) -> bool {
        self.reads.record_watch_event(id);
        self.objects.get_mut(id).map(Option::take).is_some()
    }

    /// Keeps the objects that satisfy `is_in_use`, and stops the watches of all other kinds.
    pub fn retain(&mut self, is_in_use: impl Fn(&ObjectId) -> bool) {
        self.objects.retain(|id, _| is_in_use(id));
        self.watches
            .retain(|kind, _| self.objects.keys().any(|id| id.kind == *kind));
    }

    /// Whether no object is in use.
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }
}
