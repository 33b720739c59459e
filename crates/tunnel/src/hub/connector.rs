//! The [`Connector`] that routes a member's connections through its agent.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::future::BoxFuture;
use landfall_multicluster::{
    BoxError, ByteStream, Cluster, Connector, ConnectorDiagnostic, LeaderElector, TcpConnector,
};
use tokio::{
    net::TcpListener,
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    AGENT_WAIT_TIMEOUT, connection::OpenStreamError, listener::TunnelListener,
    registry::AgentRegistry,
};
use crate::{error_chain::format_error_chain, kubeconfig::TUNNEL_HOST};

/// The upper bound of the random delay between attempts to open a stream.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);

/// Connects to a member through its agent if it joined with one, and over TCP otherwise.
#[derive(Clone)]
pub struct TunnelConnector {
    registry: Arc<AgentRegistry>,
    is_listening: bool,
    /// Set when [`Self::serve`] starts.
    is_leader: Arc<OnceLock<watch::Receiver<bool>>>,
}

impl TunnelConnector {
    /// Creates a connector for the members whose Secrets are in `namespace`. If `is_listening` is
    /// false, connecting to a member with an agent fails with a message that names
    /// `--tunnel-listen`.
    pub fn new(namespace: &str, is_listening: bool) -> Self {
        Self {
            registry: Arc::new(AgentRegistry::new(namespace)),
            is_listening,
            is_leader: Arc::default(),
        }
    }

    /// Accepts agents on `socket` whenever this process is the leader, until the future is dropped.
    pub async fn serve(self, socket: TcpListener, hub: kube::Config, elector: LeaderElector) {
        let hub = Cluster::connect_supervised_hub(hub, elector.fence(), elector.supervisor());
        let is_leader = self.is_leader.get_or_init(|| elector.subscribe()).clone();
        let listener = TunnelListener {
            registry: self.registry.clone(),
            hub: hub.clone(),
            is_leader,
        };
        let (synced_sender, mut synced_receiver) = watch::channel(false);
        let accept_loop = async {
            // Before the first list, a valid credential would be rejected as unknown.
            let _ = synced_receiver.wait_for(|&is_synced| is_synced).await;
            listener.serve(socket).await;
        };
        tokio::join!(
            self.registry
                .clone()
                .watch_member_secrets(&hub, synced_sender),
            self.registry.clone().watch_identity_secret(&hub),
            accept_loop,
        );
    }

    /// Retries for up to [`AGENT_WAIT_TIMEOUT`], so that a restart or a change of leader does not
    /// mark `member` as unreachable.
    async fn open_stream(
        &self,
        member: &str,
        config: &kube::Config,
    ) -> Result<Box<dyn ByteStream>, OpenStreamError> {
        if !self.is_listening {
            return Err(OpenStreamError::ListenerDisabled);
        }
        if config.auth_info.token.is_none() {
            return Err(OpenStreamError::NotJoined);
        }
        let mut last_error = OpenStreamError::NotConnected;
        let retry_loop = async {
            loop {
                match self.try_open_stream(member).await {
                    Ok(Some(stream)) => return stream,
                    Ok(None) => last_error = OpenStreamError::NotConnected,
                    Err(error) => {
                        last_error = error;
                        sleep(MAX_RETRY_DELAY.mul_f64(fastrand::f64())).await;
                    }
                }
            }
        };
        timeout(AGENT_WAIT_TIMEOUT, retry_loop)
            .await
            .map_err(|_| last_error)
    }

    /// Opens a stream directly on the leader, and through the relay on a standby. Returns `None` if
    /// leadership changes first.
    async fn try_open_stream(
        &self,
        member: &str,
    ) -> Result<Option<Box<dyn ByteStream>>, OpenStreamError> {
        let build_error = || OpenStreamError::NotRegistered {
            namespace: self.registry.namespace().into(),
        };
        let (entry, record) = self.registry.find_entry(member).ok_or_else(build_error)?;
        let mut leader_updates = self.is_leader.get().cloned().ok_or_else(build_error)?;
        let is_leader = *leader_updates.borrow_and_update();
        let attempt = async {
            if is_leader {
                Ok(Box::new(entry.open_stream().await?) as Box<dyn ByteStream>)
            } else {
                record
                    .relay
                    .as_ref()
                    .ok_or_else(build_error)?
                    .open_stream()
                    .await
            }
        };
        tokio::select! {
            result = attempt => result.map(Some),
            Ok(()) = leader_updates.changed() => Ok(None),
        }
    }
}

impl Connector for TunnelConnector {
    fn connect<'a>(
        &'a self,
        cluster: &'a str,
        config: &'a kube::Config,
    ) -> BoxFuture<'a, Result<Box<dyn ByteStream>, BoxError>> {
        if config.cluster_url.host() != Some(TUNNEL_HOST) {
            return TcpConnector.connect(cluster, config);
        }
        Box::pin(async move {
            self.open_stream(cluster, config)
                .await
                .map_err(|error| ConnectorDiagnostic(format_error_chain(&error)).into())
        })
    }
}
