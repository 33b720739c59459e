//! One HTTP/2 connection to an API server, from the socket up to authenticated requests.
//!
//! kube's own client uses a pool of HTTP/1.1 connections, with one socket and TLS session for each
//! watch, and opens them out of the caller's sight. This module keeps one multiplexed connection
//! for each cluster, so that the cluster's identity is verified before any other request, pings
//! detect a dead peer, and the fence is checked at the socket.

mod connection;
mod connector;
mod exec;
mod socket;
mod tls;

pub(crate) use connection::{Connection, Dialer, ResponseBody, is_watch};
pub use connector::{ByteStream, Connector, ConnectorDiagnostic, TcpConnector};
pub(crate) use socket::LastContact;
