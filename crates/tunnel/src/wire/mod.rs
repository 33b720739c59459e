//! The protocol between the hub and an agent: paths, headers, timeouts and messages.

pub mod endpoint;
pub mod executor;
pub mod tls;
pub mod url;
pub mod websocket;

use std::time::Duration;

use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};

/// The WebSocket path for agents.
pub const AGENT_PATH: &str = "/v1/agent";
/// The WebSocket path for relay clients. The leader sends one byte once the stream is open.
pub const RELAY_PATH: &str = "/v1/relay";
/// Request header: the member's name.
pub const MEMBER_HEADER: &str = "landfall-member";
/// Request header: all of the client's keys, separated by spaces.
pub const KEYS_HEADER: &str = "landfall-keys";
/// Request header: the UID of the `kube-system` namespace of the agent's cluster.
pub const IDENTITY_HEADER: &str = "landfall-identity";
/// Response header: the reason for a rejected upgrade. It is not sent as a body, because the body
/// may not have arrived when the client reads the headers.
pub const REASON_HEADER: &str = "landfall-reason";

/// The HTTP/2 path, inside the WebSocket, that returns the current [`CredentialReport`].
pub const REPORT_PATH: &str = "/report";
/// The HTTP/2 path that returns a [`CredentialReport`] after the next renewal.
pub const NEXT_REPORT_PATH: &str = "/report/next";

/// The timeout for the TCP connect, the TLS handshake and the WebSocket upgrade together.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The HTTP/2 ping interval. It exceeds that of the tunnelled connection, which should detect an
/// unresponsive link first.
pub const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);
/// The timeout for a ping acknowledgement.
pub const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(10);
/// The HTTP/2 flow-control window. It is at least that of the tunnelled connection, so the tunnel
/// does not limit throughput.
pub const STREAM_WINDOW_BYTES: u32 = 1 << 20;

/// A `CONNECT` stream to a member's API server.
pub type TunnelStream = TokioIo<Upgraded>;

/// The credentials that an agent reports. An agent can change nothing else on the hub.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CredentialReport {
    /// The hash of the credential that authenticates the agent from now on.
    pub credential_hash: String,
    /// The API server's CA in PEM. Absent if the API server has a publicly trusted certificate.
    pub ca: Option<String>,
    pub login: ApiServerLogin,
}

/// How the hub addresses and authenticates to the member's API server.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApiServerLogin {
    /// The name against which to verify the API server's certificate.
    pub server_name: String,
    /// The path of the API server's URL.
    pub path_prefix: String,
    /// A ServiceAccount token.
    pub token: String,
}
