//! A record of every pod that was ever bound to a node, from watches on the members.

use std::{collections::HashMap, pin::pin, sync::Arc};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::runtime::{WatchStreamExt, watcher};
use landfall_lab::*;
use parking_lot::Mutex;

use crate::{
    nodes::{NODES, NodeSpec},
    workload::NAMESPACE,
};

/// The observed history of one pod.
#[derive(Clone, Debug)]
pub struct PodRecord {
    pub name: String,
    pub workload: String,
    /// The workload's version number, or `None` for a pod without a `version` label.
    pub version: Option<usize>,
    pub node: &'static NodeSpec,
    pub first_ready_at: Option<Timestamp>,
    /// False once the pod has a deletion timestamp.
    pub is_running: bool,
}

/// The pod records by UID.
pub struct PodHistory(Arc<Mutex<HashMap<String, PodRecord>>>);

impl PodHistory {
    /// Starts watching the pods of every member of `fleet`.
    pub fn watch(fleet: &Fleet) -> Self {
        let pods = Arc::<Mutex<HashMap<String, PodRecord>>>::default();
        for member in &fleet.members {
            let pods = pods.clone();
            let api = kube::Api::<core::Pod>::namespaced(member.client(), NAMESPACE);
            tokio::spawn(async move {
                let mut events = pin!(
                    watcher(api, Default::default())
                        .default_backoff()
                        .touched_objects()
                );
                while let Some(event) = events.next().await {
                    if let Ok(pod) = event {
                        record_pod(&mut pods.lock(), &json!(pod));
                    }
                }
            });
        }
        Self(pods)
    }

    /// Returns a copy of every record.
    pub fn list_pods(&self) -> Vec<PodRecord> {
        self.0.lock().values().cloned().collect()
    }
}

fn record_pod(pods: &mut HashMap<String, PodRecord>, pod: &Value) {
    let Some(node) = NODES
        .iter()
        .find(|node| pod["spec"]["nodeName"] == node.name)
    else {
        return;
    };
    let metadata = &pod["metadata"];
    let record = pods
        .entry(as_str(&metadata["uid"]).into())
        .or_insert_with(|| PodRecord {
            name: get_name(pod).into(),
            workload: as_str(&metadata["labels"]["app"]).into(),
            version: as_str(&metadata["labels"]["version"]).parse().ok(),
            node,
            first_ready_at: None,
            is_running: true,
        });
    record.is_running = metadata["deletionTimestamp"].is_null();
    if get_condition(pod, "Ready")["status"] == "True" {
        record.first_ready_at.get_or_insert_with(Timestamp::now);
    }
}
