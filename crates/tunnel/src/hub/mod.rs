//! The hub's end of the tunnel: the listener for agents, and the connector that uses their
//! connections.

mod agent_entry;
mod connection;
mod connector;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod handshake;
mod handshake_limiter;
mod listener;
mod record;
mod registry;
mod relay;
mod session;

use std::time::Duration;

pub use connector::TunnelConnector;
pub use relay::{ForwardError, RelayClient};

/// How long opening a stream waits for the agent. It is longer than the agent's reconnect delay,
/// and shorter than the timeout for connecting to a member.
const AGENT_WAIT_TIMEOUT: Duration = Duration::from_secs(8);
