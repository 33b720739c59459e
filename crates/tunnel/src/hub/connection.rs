//! The requests that the hub sends over an agent's connection.

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http2;
use hyper_util::rt::TokioIo;
use landfall_multicluster::BoxError;
use tokio_util::sync::CancellationToken;

use crate::{
    kubeconfig::TUNNEL_HOST,
    wire::{CredentialReport, TunnelStream, endpoint::DialError},
};

const MAX_REPORT_BYTES: usize = 64 << 10;

/// The hub's handle to an agent's HTTP/2 connection.
#[derive(Clone)]
pub struct AgentConnection {
    pub sender: http2::SendRequest<Empty<Bytes>>,
    /// Cancelling this token closes the connection.
    pub closed: CancellationToken,
}

/// Why no stream to a member's API server could be opened. The message appears in the member's
/// `Ready` condition.
#[derive(Debug, thiserror::Error)]
pub enum OpenStreamError {
    #[error(
        "the member uses an agent, but the hub has no tunnel listener; run with --tunnel-listen"
    )]
    ListenerDisabled,
    #[error(
        "the member is registered, but its agent has not joined; apply the manifests from \
         `landfall join --agent` in the member, and see the agent's log"
    )]
    NotJoined,
    #[error(
        "no Secret in namespace {namespace} registers an agent for the member; run `landfall \
         join --agent`"
    )]
    NotRegistered { namespace: String },
    #[error("the member's agent is not connected; see the agent's log in the member")]
    NotConnected,
    #[error(
        "the agent is connected, but cannot reach the member's API server; see the agent's log"
    )]
    ApiServerUnreachable,
    #[error("cannot reach the leader at {url}")]
    DialLeader { url: String, source: DialError },
    #[error("cannot build the CONNECT request")]
    BuildRequest(#[from] http::Error),
    #[error("cannot upgrade the CONNECT stream")]
    Upgrade(#[source] hyper::Error),
}

/// The step at which [`AgentConnection::fetch_report`] failed.
#[derive(Debug, thiserror::Error)]
pub enum FetchReportError {
    #[error("cannot build the request for the agent's report")]
    BuildRequest(#[from] http::Error),
    #[error("cannot request the agent's report")]
    SendRequest(#[source] hyper::Error),
    #[error("cannot read the agent's report")]
    ReadBody(#[source] BoxError),
    /// Omits the parser's message, which could quote the token.
    #[error("the agent's report is malformed")]
    Parse,
}

impl AgentConnection {
    /// Opens a `CONNECT` stream to the member's API server.
    pub async fn open_stream(mut self) -> Result<TunnelStream, OpenStreamError> {
        let request = Request::connect(format!("{TUNNEL_HOST}:443")).body(Empty::new())?;
        let response = self
            .sender
            .send_request(request)
            .await
            .map_err(|_| OpenStreamError::NotConnected)?;
        if !response.status().is_success() {
            return Err(OpenStreamError::ApiServerUnreachable);
        }
        hyper::upgrade::on(response)
            .await
            .map(TokioIo::new)
            .map_err(OpenStreamError::Upgrade)
    }

    /// Requests the report at `path`, reading at most [`MAX_REPORT_BYTES`].
    pub async fn fetch_report(&mut self, path: &str) -> Result<CredentialReport, FetchReportError> {
        let request = Request::get(format!("https://{TUNNEL_HOST}{path}")).body(Empty::new())?;
        let response = self
            .sender
            .send_request(request)
            .await
            .map_err(FetchReportError::SendRequest)?;
        let body = Limited::new(response.into_body(), MAX_REPORT_BYTES)
            .collect()
            .await
            .map_err(FetchReportError::ReadBody)?;
        serde_json::from_slice(&body.to_bytes()).or(Err(FetchReportError::Parse))
    }
}
