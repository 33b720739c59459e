//! The server side of the TLS handshake and WebSocket upgrade, which authenticates the peer.

use std::{io, sync::Arc};

use http::{HeaderValue, StatusCode};
use jiff::Timestamp;
use landfall_multicluster::ByteStream;
use tokio::{
    io::AsyncReadExt,
    net::TcpStream,
    sync::{OwnedSemaphorePermit, watch},
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        self,
        handshake::server::{Callback, ErrorResponse, Request, Response},
    },
};

use super::{
    agent_entry::AgentEntry,
    record::{AuthenticationError, PresentedKeys},
    registry::AgentRegistry,
};
use crate::{
    secret_data::hash_key,
    wire::{self, websocket},
};

/// The most bytes read from an unauthenticated peer, including TLS records.
const MAX_HANDSHAKE_BYTES: u64 = 16 << 10;
const MAX_PRESENTED_KEYS: usize = 64;

/// A peer that presented a valid key for `member`.
pub struct AuthenticatedPeer {
    pub member: String,
    pub entry: Arc<AgentEntry>,
    pub role: PeerRole,
}

/// Whether a peer is the member's agent or a relay client.
pub enum PeerRole {
    Agent {
        keys: PresentedKeys,
        permit: OwnedSemaphorePermit,
    },
    RelayClient,
}

/// The step at which [`perform_handshake`] failed.
#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error("cannot set TCP_NODELAY")]
    ConfigureSocket(#[source] io::Error),
    #[error("the tunnel has no certificate, because `landfall join --agent` has not been run")]
    NoCertificate,
    #[error("the TLS handshake failed")]
    Tls(#[source] io::Error),
    #[error("the WebSocket upgrade failed: {0}")]
    Upgrade(Box<tungstenite::Error>),
    #[error("the peer sent no upgrade request")]
    NoRequest,
}

/// Accepts TLS and the WebSocket upgrade on `socket`, and authenticates the peer against
/// `registry`.
pub async fn perform_handshake(
    socket: TcpStream,
    registry: &AgentRegistry,
    is_leader: &watch::Receiver<bool>,
) -> Result<(AuthenticatedPeer, Box<dyn ByteStream>), HandshakeError> {
    socket
        .set_nodelay(true)
        .map_err(HandshakeError::ConfigureSocket)?;
    let acceptor = registry
        .get_tls_acceptor()
        .ok_or(HandshakeError::NoCertificate)?;
    let (reader, writer) = socket.into_split();
    let stream = acceptor
        .accept(tokio::io::join(reader.take(MAX_HANDSHAKE_BYTES), writer))
        .await
        .map_err(HandshakeError::Tls)?;
    let (peer, mut socket) = accept_upgrade(stream, registry, is_leader).await?;
    // The peer is authenticated, so lift the read limit.
    socket
        .get_mut()
        .get_mut()
        .0
        .reader_mut()
        .set_limit(u64::MAX);
    Ok((peer, websocket::into_byte_stream(socket)))
}

/// Reads the upgrade request from `stream`, authenticates it against `registry`, and responds.
pub(super) async fn accept_upgrade<S: ByteStream>(
    stream: S,
    registry: &AgentRegistry,
    is_leader: &watch::Receiver<bool>,
) -> Result<(AuthenticatedPeer, WebSocketStream<S>), HandshakeError> {
    let mut peer = None;
    let callback = UpgradeCallback {
        registry,
        is_leader,
        peer: &mut peer,
    };
    let socket = tokio_tungstenite::accept_hdr_async_with_config(
        stream,
        callback,
        websocket::build_config(),
    )
    .await
    .map_err(|error| HandshakeError::Upgrade(error.into()))?;
    Ok((peer.ok_or(HandshakeError::NoRequest)?, socket))
}

/// Accepts or rejects the upgrade request, and stores an accepted peer in `peer`.
struct UpgradeCallback<'a> {
    registry: &'a AgentRegistry,
    is_leader: &'a watch::Receiver<bool>,
    peer: &'a mut Option<AuthenticatedPeer>,
}

impl UpgradeCallback<'_> {
    /// Returns the peer, or the status and reason with which to reject `request`.
    fn authenticate_request(
        &self,
        request: &Request,
    ) -> Result<AuthenticatedPeer, (StatusCode, &'static str)> {
        let is_agent = match request.uri().path() {
            wire::AGENT_PATH => true,
            wire::RELAY_PATH => false,
            _ => {
                return Err((
                    StatusCode::NOT_FOUND,
                    "the hub does not support this version of the tunnel protocol",
                ));
            }
        };
        if !*self.is_leader.borrow() {
            return Err((
                StatusCode::SERVICE_UNAVAILABLE,
                "this replica is not the leader",
            ));
        }
        let get_header = |name| {
            request
                .headers()
                .get(name)
                .and_then(|value| value.to_str().ok())
                .unwrap_or_default()
        };
        let key_hashes = get_header(wire::KEYS_HEADER)
            .split_whitespace()
            .take(MAX_PRESENTED_KEYS)
            .map(hash_key)
            .collect();
        let keys = PresentedKeys {
            key_hashes,
            identity: get_header(wire::IDENTITY_HEADER).into(),
        };
        let member = get_header(wire::MEMBER_HEADER).to_owned();
        let reject = |error: AuthenticationError| (StatusCode::UNAUTHORIZED, error.reason());
        let (entry, record) = self
            .registry
            .find_entry(&member)
            .ok_or(reject(AuthenticationError::UnknownKey))?;
        let role = if is_agent {
            record
                .authenticate_agent(&keys, Timestamp::now())
                .map_err(reject)?;
            let permit = entry
                .connection_permits
                .clone()
                .try_acquire_owned()
                .or(Err((
                    StatusCode::TOO_MANY_REQUESTS,
                    "this member has too many connections; run one agent",
                )))?;
            PeerRole::Agent { keys, permit }
        } else {
            record.authenticate_relay_client(&keys).map_err(reject)?;
            PeerRole::RelayClient
        };
        Ok(AuthenticatedPeer {
            member,
            entry,
            role,
        })
    }
}

impl Callback for UpgradeCallback<'_> {
    fn on_request(self, request: &Request, response: Response) -> Result<Response, ErrorResponse> {
        match self.authenticate_request(request) {
            Ok(peer) => {
                *self.peer = Some(peer);
                Ok(response)
            }
            Err((status, reason)) => {
                let mut rejection = ErrorResponse::new(None);
                *rejection.status_mut() = status;
                rejection
                    .headers_mut()
                    .insert(wire::REASON_HEADER, HeaderValue::from_static(reason));
                Err(rejection)
            }
        }
    }
}
