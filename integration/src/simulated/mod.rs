//! Members simulated at the HTTP level, for benchmarks with more members than one machine can run
//! real API servers for.
//!
//! They list, watch, apply and delete the few kinds that a Deployment needs, and a Deployment's
//! pods are ready immediately. Nothing is validated, defaulted or pruned, so they are no evidence
//! of correctness.

mod serve;
mod store;
mod workloads;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use store::ObjectStore;

use crate::{
    Cluster, Kubeconfig, Port, background::BackgroundTask, node::build_ready_condition,
    objects::format_current_time,
};

/// Simulated members behind one port, each with its index as its path prefix.
pub struct SimulatedMembers {
    context: Arc<SimulationContext>,
    kubeconfig: Kubeconfig,
    _listener: BackgroundTask,
    port: Port,
}

#[derive(Default)]
struct SimulationContext {
    members: Vec<Mutex<ObjectStore>>,
    connection_count: AtomicUsize,
    write_count: AtomicUsize,
}

impl SimulatedMembers {
    /// Starts `count` members that use the CA of `hub`. `build_objects` returns the initial objects
    /// for a member's index.
    pub fn start(hub: &Cluster, count: usize, build_objects: impl Fn(usize) -> Vec<Value>) -> Self {
        let build_store = |index| {
            let mut store = ObjectStore::default();
            let system_namespace = json!({
                "apiVersion": "v1",
                "kind": "Namespace",
                "metadata": {"name": "kube-system"},
            });
            for object in build_objects(index).into_iter().chain([system_namespace]) {
                store.put(object);
            }
            Mutex::new(store)
        };
        let context = Arc::new(SimulationContext {
            members: (0..count).map(build_store).collect(),
            ..SimulationContext::default()
        });
        let port = Port::reserve();
        let tls = hub
            .environment
            .authority
            .build_server_config(&["127.0.0.1"]);
        let listener_context = context.clone();
        let listener = port.listen(move |socket| {
            serve::serve_connection(socket, tls.clone(), listener_context.clone())
        });
        Self {
            context,
            kubeconfig: hub.kubeconfig().with_token("simulated"),
            _listener: listener,
            port,
        }
    }

    /// Returns the kubeconfig of the member at `index`.
    pub fn kubeconfig(&self, index: usize) -> Kubeconfig {
        self.kubeconfig
            .clone()
            .with_server(&format!("https://{}/{index}", self.port))
    }

    /// Updates the heartbeat time of `node` in every member.
    pub fn send_heartbeats(&self, node: &str) {
        for member_index in 0..self.context.members.len() {
            self.edit_node(member_index, node, |node| {
                node["status"]["conditions"][0]["lastHeartbeatTime"] = format_current_time().into()
            });
        }
    }

    /// Sets the Ready condition of `node` to Unknown. Its pods do not change.
    pub fn mark_node_unreachable(&self, member_index: usize, node: &str) {
        self.edit_node(member_index, node, |node| {
            node["status"]["conditions"][0] = build_ready_condition(false)
        });
    }

    fn edit_node(&self, member_index: usize, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut store = self.context.members[member_index].lock();
        let mut node = store.get("nodes", "", name).expect("a node of this member");
        edit(&mut node);
        store.put(node);
    }

    /// Returns the number of open connections to all members.
    pub fn connection_count(&self) -> usize {
        self.context.connection_count.load(Ordering::Relaxed)
    }

    /// Returns the number of write requests to all members so far.
    pub fn write_count(&self) -> usize {
        self.context.write_count.load(Ordering::Relaxed)
    }
}
