//! The client for one cluster: its connection, requests, discovery, lists and watches.

pub(crate) mod cluster;
pub(crate) mod connection_state;
pub(crate) mod error;
pub(crate) mod fence;
mod json_splitter;
pub(crate) mod path;
pub(crate) mod transport;
pub(crate) mod watch;

pub use cluster::{ApiKind, ApiResource, Cluster, WriteOptions};
pub use connection_state::{ConnectionState, NotReadyReason};
pub use error::{ApiError, BoxError, Error};
pub use fence::Fence;
pub use path::{ListSource, ResourcePath};
pub use transport::{ByteStream, Connector, ConnectorDiagnostic, TcpConnector};
pub(crate) use watch::watch_and_log_errors;
pub use watch::{WatchEvent, watch_cached_objects, watch_objects};
