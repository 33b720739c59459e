//! Accepts tunnel connections, and starts a session for each authenticated peer.
//!
//! Sessions are supervised tasks. Handshakes are not: they parse input from unauthenticated peers,
//! so a panic in one is logged and must not end the process.

use std::{io, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use landfall_multicluster::{ByteStream, Cluster, ResourcePath};
use tokio::{
    io::{AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    AGENT_WAIT_TIMEOUT,
    agent_entry::AgentEntry,
    connection::OpenStreamError,
    handshake::{AuthenticatedPeer, PeerRole, perform_handshake},
    handshake_limiter::HandshakeLimiter,
    registry::AgentRegistry,
    session::AgentSession,
};
use crate::{error_chain::format_error_chain, wire::HANDSHAKE_TIMEOUT};

/// The delay after a failed `accept`, whose usual cause is file descriptor exhaustion.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(250);

/// The server behind `--tunnel-listen`.
#[derive(Clone)]
pub struct TunnelListener {
    pub registry: Arc<AgentRegistry>,
    pub hub: Cluster,
    pub is_leader: watch::Receiver<bool>,
}

/// The step at which relaying a stream failed.
#[derive(Debug, thiserror::Error)]
enum RelayError {
    #[error(transparent)]
    OpenStream(#[from] OpenStreamError),
    #[error("cannot copy data between the relay client and the agent")]
    Copy(#[from] io::Error),
}

impl TunnelListener {
    /// Accepts connections on `socket`. Dropping the future closes all of them.
    pub async fn serve(self, socket: TcpListener) {
        let mut limiter = HandshakeLimiter::default();
        let mut handshakes = JoinSet::new();
        let stop = CancellationToken::new();
        let _stop_on_drop = stop.drop_guard_ref();
        loop {
            match socket.accept().await {
                Ok((stream, peer)) => {
                    let slot = limiter.acquire_slot().await;
                    let task = self.clone().handle_connection(stream, slot, stop.clone());
                    handshakes
                        .spawn(task.instrument(tracing::debug_span!("tunnel_handshake", %peer)));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a tunnel connection");
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
            while let Some(result) = handshakes.try_join_next() {
                if let Err(error) = result {
                    tracing::error!(%error, "a tunnel handshake task panicked");
                }
            }
        }
    }

    /// Performs the handshake unless `slot` is cancelled, then spawns a session that runs until
    /// `stop` is cancelled.
    async fn handle_connection(
        self,
        socket: TcpStream,
        slot: CancellationToken,
        stop: CancellationToken,
    ) {
        // The spawned task's allocation stays in the `JoinSet` until the next connection arrives,
        // so the large handshake future is boxed separately.
        let handshake = Box::pin(perform_handshake(socket, &self.registry, &self.is_leader));
        let result = slot
            .run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, handshake))
            .await;
        slot.cancel();
        // Any client can cause these failures, so they are logged at debug level.
        match result {
            Some(Ok(Ok((peer, stream)))) => {
                self.hub.supervisor().spawn_task(
                    "tunnel-session",
                    &stop,
                    self.clone().serve_peer(peer, stream),
                );
            }
            Some(Ok(Err(error))) => tracing::debug!(
                error = format_error_chain(&error),
                "tunnel handshake failed"
            ),
            Some(Err(_)) | None => tracing::debug!("tunnel handshake timed out"),
        }
    }

    /// Serves `peer` until it disconnects or this process loses leadership.
    async fn serve_peer(mut self, peer: AuthenticatedPeer, stream: Box<dyn ByteStream>) {
        let AuthenticatedPeer {
            member,
            entry,
            role,
        } = peer;
        let session = async {
            match role {
                PeerRole::Agent {
                    keys,
                    permit: _permit,
                } => {
                    let secret_path = ResourcePath::of::<Secret>()
                        .in_namespace(self.registry.namespace())
                        .with_name(&member);
                    let session = AgentSession {
                        member: &member,
                        entry: &entry,
                        hub: &self.hub,
                        secret_path,
                    };
                    let Err(error) = session.run(stream, keys).await;
                    let cause = format_error_chain(&error);
                    tracing::info!(member, cause, "agent disconnected");
                }
                PeerRole::RelayClient => {
                    if let Err(error) = serve_relay_client(&entry, stream).await {
                        let cause = format_error_chain(&error);
                        tracing::debug!(member, cause, "relay stream failed");
                    }
                }
            }
        };
        tokio::select! {
            () = session => {}
            _ = self.is_leader.wait_for(|&is_leader| !is_leader) => {}
        }
    }
}

/// Opens a stream through the agent of `entry`, confirms it to `client` with one byte, and copies
/// data in both directions.
async fn serve_relay_client(
    entry: &AgentEntry,
    mut client: Box<dyn ByteStream>,
) -> Result<(), RelayError> {
    let mut stream = timeout(AGENT_WAIT_TIMEOUT, entry.open_stream())
        .await
        .map_err(|_| OpenStreamError::NotConnected)??;
    client.write_u8(0).await?;
    client.flush().await?;
    copy_bidirectional(&mut client, &mut stream).await?;
    Ok(())
}
