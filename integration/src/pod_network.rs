//! Lets a real API server reach a "pod" that is a process on loopback.
//!
//! Kubernetes rejects loopback endpoints. So the pod gets an address that is reserved for
//! documentation, and the API server sends each connection to a pod through a proxy on a Unix
//! socket, as it would through Konnectivity.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::{net::UnixListener, task::JoinSet};

use crate::{
    background::{self, BackgroundTask},
    connect_proxy::serve_connect_request,
};

/// The address of every loopback pod.
pub(crate) const POD_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);

/// An HTTP CONNECT proxy on a Unix socket, which routes the pod's address to loopback.
pub(crate) struct PodNetwork {
    socket_path: String,
    _listener: BackgroundTask,
}

impl PodNetwork {
    /// Starts listening at `socket_path`.
    pub fn start(socket_path: String) -> Self {
        let listener = std::os::unix::net::UnixListener::bind(&socket_path)
            .expect("bind the pod network's socket");
        listener
            .set_nonblocking(true)
            .expect("configure a listener");
        let accept_task = background::spawn(async move {
            let listener = UnixListener::from_std(listener).expect("register a listener");
            let mut tunnels = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                tunnels.spawn(serve_connect_request(client, route_to_loopback, drop));
            }
        });
        Self {
            socket_path,
            _listener: accept_task,
        }
    }

    /// Builds the contents of an API server's `--egress-selector-config-file`.
    pub fn build_egress_config(&self) -> Value {
        let connection = json!({
            "proxyProtocol": "HTTPConnect",
            "transport": {"uds": {"udsName": self.socket_path}},
        });
        json!({
            "apiVersion": "apiserver.k8s.io/v1beta1", "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        })
    }
}

fn route_to_loopback(target: SocketAddr) -> Result<SocketAddr> {
    ensure!(target.ip() == POD_IP, "no pod has this address");
    Ok((Ipv4Addr::LOCALHOST, target.port()).into())
}
