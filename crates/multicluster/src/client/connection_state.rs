//! The state of the connection to a cluster, and the reasons why it may not be ready.

use std::fmt;

/// The state of the connection to a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConnectionState {
    /// The first connection attempt has not finished.
    Connecting,
    /// The API server responds and accepts the credential.
    Ready,
    /// Requests fail immediately. The connection is retried unless the kubeconfig itself was
    /// rejected.
    NotReady {
        /// The category of the failure.
        reason: NotReadyReason,
        /// The cause and its remedy.
        message: String,
    },
}

impl ConnectionState {
    /// Returns whether this is [`ConnectionState::Ready`].
    pub fn is_ready(&self) -> bool {
        *self == Self::Ready
    }
}

/// The reason why a cluster is not ready. It displays as the `reason` of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NotReadyReason {
    /// No connection can be established, or the connection stopped responding.
    Unreachable,
    /// The server's certificate fails verification against the kubeconfig.
    UntrustedCertificate,
    /// The API server rejects the credential.
    Unauthorized,
    /// The credential is not authorized to read the cluster's identity.
    Forbidden,
    /// An allowed credential plugin returned no credential.
    ExecPluginFailed,
    /// The Secret does not contain a valid kubeconfig.
    InvalidKubeconfig,
    /// The kubeconfig would run a program, read a file or skip verification.
    UnsafeKubeconfig,
    /// An earlier registration has the same name or the same identity.
    Duplicate,
}

impl fmt::Display for NotReadyReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Unreachable => "Unreachable",
            Self::UntrustedCertificate => "UntrustedCertificate",
            Self::Unauthorized => "Unauthorized",
            Self::Forbidden => "Forbidden",
            Self::ExecPluginFailed => "ExecPluginFailed",
            Self::InvalidKubeconfig => "InvalidKubeconfig",
            Self::UnsafeKubeconfig => "UnsafeKubeconfig",
            Self::Duplicate => "Duplicate",
        })
    }
}

/// The fields of [`ConnectionState::NotReady`], as an error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ConnectionError {
    pub reason: NotReadyReason,
    pub message: String,
}

impl ConnectionError {
    pub fn new(reason: NotReadyReason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }

    pub fn invalid_kubeconfig(message: impl Into<String>) -> Self {
        Self::new(NotReadyReason::InvalidKubeconfig, message)
    }

    pub fn unreachable(cause: impl fmt::Display) -> Self {
        let remedy =
            "check that the API server is running and that its address is reachable from this host";
        Self::new(NotReadyReason::Unreachable, format!("{cause}; {remedy}"))
    }
}

impl From<ConnectionError> for ConnectionState {
    fn from(ConnectionError { reason, message }: ConnectionError) -> Self {
        Self::NotReady { reason, message }
    }
}
