//! Watches that observe when objects appear in a cluster, for timing Landfall from the outside.

use std::collections::HashMap;

use futures::StreamExt;
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{
        WatchStreamExt, watcher,
        watcher::{Config, Event},
    },
};
use landfall_lab::Cluster;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::load::BENCHMARK_TIMEOUT;

/// The generation of each object that matches the watch's predicate, by name.
pub type GenerationsByName = HashMap<String, i64>;

/// A watch on one kind in one cluster.
pub struct ObjectWatch {
    generations: watch::Receiver<GenerationsByName>,
    _watch: AbortOnDropHandle<()>,
}

impl ObjectWatch {
    /// Watches `kind`, given as `group/version/Kind`, in `namespace`, or in all namespaces if it is
    /// "". An object is recorded while it matches `predicate`.
    pub fn start(
        cluster: &Cluster,
        kind: &str,
        namespace: &str,
        predicate: fn(&DynamicObject) -> bool,
    ) -> Self {
        let [group, version, kind] = kind.split('/').collect::<Vec<_>>()[..] else {
            panic!("{kind} is not of the form group/version/Kind")
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api = match namespace {
            "" => kube::Api::all_with(cluster.client(), &resource),
            _ => kube::Api::namespaced_with(cluster.client(), namespace, &resource),
        };
        let (sender, generations) = watch::channel(GenerationsByName::new());
        let watch_task = watcher(api, Config::default())
            .default_backoff()
            .for_each(move |event| {
                sender.send_modify(|generations| match event {
                    Ok(Event::Apply(object) | Event::InitApply(object)) if predicate(&object) => {
                        generations.insert(
                            object.name_any(),
                            object.metadata.generation.unwrap_or_default(),
                        );
                    }
                    Ok(Event::Apply(object) | Event::Delete(object)) => {
                        generations.remove(&object.name_any());
                    }
                    _ => {}
                });
                std::future::ready(())
            });
        Self {
            generations,
            _watch: AbortOnDropHandle::new(tokio::spawn(watch_task)),
        }
    }

    /// Waits until the recorded generations satisfy `condition`.
    pub async fn wait_until(&self, condition: impl FnMut(&GenerationsByName) -> bool) {
        let mut generations = self.generations.clone();
        let result = tokio::time::timeout(BENCHMARK_TIMEOUT, generations.wait_for(condition)).await;
        result
            .expect("the objects reach the expected state before the timeout")
            .expect("the watch task is running");
    }

    /// Waits until the object `name` matches the predicate.
    pub async fn wait_for_object(&self, name: &str) {
        self.wait_until(|generations| generations.contains_key(name))
            .await;
    }
}

/// An [`ObjectWatch`] in each of several members.
pub struct FleetWatch(pub Vec<ObjectWatch>);

impl FleetWatch {
    /// Watches `kind` in `namespace` of each of `members`.
    pub fn start(members: &[Cluster], kind: &str, namespace: &str) -> Self {
        Self(
            members
                .iter()
                .map(|member| ObjectWatch::start(member, kind, namespace, |_| true))
                .collect(),
        )
    }

    /// Waits until the object `name` exists in every member.
    pub async fn wait_for_object(&self, name: &str) {
        for member in &self.0 {
            member.wait_for_object(name).await;
        }
    }

    /// Waits until the object `name` exists in no member.
    pub async fn wait_for_deletion(&self, name: &str) {
        for member in &self.0 {
            member
                .wait_until(|generations| !generations.contains_key(name))
                .await;
        }
    }
}
