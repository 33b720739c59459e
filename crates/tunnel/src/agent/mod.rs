//! The member's end of the tunnel.

mod credentials;
mod expiry;
mod reconnect;
mod session;

use std::{sync::Arc, time::Duration};

use landfall_multicluster::Cluster;
use tokio::sync::{OnceCell, watch};

/// Returns the name of the agent's Secret in its member.
pub fn format_agent_secret_name(fleet_id: &str) -> String {
    format!("landfall-agent-{fleet_id}")
}

/// Returns the name of Landfall's ServiceAccount in a member, and of its token Secret, ClusterRole
/// and ClusterRoleBinding. Two fleets share none of these objects.
pub fn format_service_account_name(fleet_id: &str) -> String {
    format!("landfall-{fleet_id}")
}

/// Runs in a member: connects to the hub, renews credentials and revokes expired grants.
pub struct Agent {
    /// The cluster that stores the agent's Secret and ServiceAccount.
    cluster: Cluster,
    /// The only destination of `CONNECT` streams.
    api_server: kube::Config,
    namespace: String,
    fleet_id: String,
    renew_after: Duration,
    /// The UID of the `kube-system` namespace, read once.
    cluster_identity: OnceCell<String>,
    /// The number of `CONNECT` streams that the hub has open.
    open_stream_count: watch::Sender<usize>,
}

/// The agent's kubeconfig does not use TLS, or skips certificate verification.
#[derive(Debug, thiserror::Error)]
#[error(
    "the hub must be able to verify this cluster; give the kubeconfig an https:// server and its CA"
)]
pub struct UnverifiedApiServer;

impl Agent {
    /// Creates an agent whose Secret and ServiceAccount are in the default namespace of
    /// `api_server`. Its tasks run under the supervisor of `cluster`.
    pub fn new(
        cluster: Cluster,
        api_server: kube::Config,
        fleet_id: &str,
        renew_after: Duration,
    ) -> Result<Arc<Self>, UnverifiedApiServer> {
        if api_server.cluster_url.scheme_str() != Some("https") || api_server.accept_invalid_certs {
            return Err(UnverifiedApiServer);
        }
        Ok(Arc::new(Self {
            cluster,
            namespace: api_server.default_namespace.clone(),
            api_server,
            fleet_id: fleet_id.into(),
            renew_after,
            cluster_identity: OnceCell::new(),
            open_stream_count: watch::Sender::default(),
        }))
    }
}
