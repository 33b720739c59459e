//! The reverse tunnel through which the hub reaches a member that it cannot dial.
//!
//! An [`Agent`] in the member opens one TLS WebSocket to the hub's leader. Inside the WebSocket the
//! roles are reversed: the hub is an HTTP/2 client, and each `CONNECT` stream carries bytes to the
//! member's API server. The hub's usual TLS and HTTP/2 run through that stream, so
//! [`TunnelConnector`] is just another connector, and the member is registered by an ordinary
//! Secret.
//!
//! A standby replica or the CLI obtains such a stream from the leader through a [`RelayClient`].

mod agent;
mod error_chain;
mod hub;
mod join_token;
mod kubeconfig;
mod secret_data;
mod wire;

pub use agent::{
    Agent, UnverifiedApiServer, format_agent_secret_name, format_service_account_name,
};
#[cfg(any(test, fuzzing))]
pub use hub::fuzzing;
pub use hub::{ForwardError, RelayClient, TunnelConnector};
pub use join_token::{JoinToken, JoinTokenError};
pub use secret_data::AGENT_LABEL;
pub use wire::{
    tls::{IDENTITY_SECRET, generate_identity_secret},
    url::{HubUrl, ProxyUrl, UrlError},
};
