//! Tests of `landfall-multicluster` alone, through the API that another program would use.

mod controllers;
mod leader_election;
mod members;
mod requests;
mod supervision;
mod watches;

use std::{fmt::Debug, sync::Arc};

use landfall_lab::*;
use landfall_multicluster::{
    self as library, ClusterWatcher, ClusterWatcherOptions, ConnectionState, NotReadyReason,
    RegisteredMember, ResourcePath,
};
use parking_lot::Mutex;

fn connect_to_hub(fleet: &Fleet) -> library::Cluster {
    library::Cluster::connect_hub(fleet.hub.build_client_config(fleet.hub.token("landfall")))
}

/// Builds the hub's client configuration with `proxy` as its server.
fn build_proxied_config(fleet: &Fleet, proxy: &Proxy) -> kube::Config {
    let mut config = fleet.hub.build_client_config(fleet.hub.token("landfall"));
    config.cluster_url = proxy.url().parse().unwrap();
    config
}

fn start_cluster_watcher(fleet: &Fleet) -> ClusterWatcher {
    ClusterWatcher::start(
        &connect_to_hub(fleet),
        ClusterWatcherOptions::new("landfall-system"),
    )
}

fn build_config_maps_path(namespace: &str) -> ResourcePath {
    ResourcePath::new("v1", "configmaps").in_namespace(namespace)
}

async fn wait_until_ready(watcher: &ClusterWatcher, name: &str) -> library::Cluster {
    wait_for_member(watcher, name, |member| member.state.is_ready())
        .await
        .cluster
        .clone()
        .unwrap()
}

/// Waits until the member `name` is not ready for `expected_reason`, and returns the message.
async fn wait_until_not_ready(
    watcher: &ClusterWatcher,
    name: &str,
    expected_reason: NotReadyReason,
) -> String {
    let get_message = |member: &RegisteredMember| match &member.state {
        ConnectionState::NotReady { reason, message } if *reason == expected_reason => {
            Some(message.clone())
        }
        _ => None,
    };
    get_message(&*wait_for_member(watcher, name, |member| get_message(member).is_some()).await)
        .unwrap()
}

async fn wait_for_member(
    watcher: &ClusterWatcher,
    name: &str,
    predicate: impl Fn(&RegisteredMember) -> bool,
) -> Arc<RegisteredMember> {
    wait_until(
        &format!("member {name} has the expected state"),
        async || {
            let member = watcher.get_member(name);
            member
                .clone()
                .filter(|member| predicate(member))
                .ok_or(format!("{member:?}"))
        },
    )
    .await
}

/// The events that a handler has received, in order.
#[derive(Clone, Default)]
struct EventLog(Arc<Mutex<Vec<String>>>);

impl EventLog {
    fn push(&self, line: impl ToString) {
        self.0.lock().push(line.to_string());
    }

    /// Waits until the log is exactly `expected`, and removes those entries.
    async fn expect_entries(&self, expected: impl Debug + AsRef<[&'static str]>) {
        wait_until_eq(
            "the handler has received the events",
            expected.as_ref(),
            async || self.0.lock().clone(),
        )
        .await;
        self.0.lock().drain(..expected.as_ref().len());
    }

    /// Waits until the log contains `line`, and then removes and returns all entries.
    async fn drain_after_entry(&self, line: &str) -> Vec<String> {
        wait_until(&format!("the handler has received {line}"), async || {
            let mut lines = self.0.lock();
            check_that(lines.iter().any(|entry| entry == line), &*lines)
                .map(|()| std::mem::take(&mut *lines))
        })
        .await
    }
}
