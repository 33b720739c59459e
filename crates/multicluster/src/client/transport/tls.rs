//! The TLS configuration of a connection, and the errors of its handshake.

use std::sync::Arc;

use kube::client::ConfigExt;
use rustls::{CertificateError, pki_types::ServerName};
use tokio_rustls::TlsConnector;

use crate::{NotReadyReason, client::connection_state::ConnectionError};

/// Builds a connector that offers only HTTP/2, and the name to verify the server against.
pub(super) fn build_tls_connector(
    config: &kube::Config,
) -> Result<(TlsConnector, ServerName<'static>), ConnectionError> {
    let mut tls = config.rustls_client_config().map_err(|_| {
        ConnectionError::invalid_kubeconfig(
            "certificate-authority-data, client-certificate-data and client-key-data must be \
             PEM, and the key must match the certificate",
        )
    })?;
    // This configuration serves one connection, so no session would ever be resumed.
    tls.resumption = rustls::client::Resumption::disabled();
    tls.alpn_protocols = vec![b"h2".to_vec()];
    let host = config
        .tls_server_name
        .as_deref()
        .or(config.cluster_url.host())
        .unwrap_or_default();
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(|_| {
        ConnectionError::invalid_kubeconfig(format!(
            "{host:?} is not a valid host name; correct server or tls-server-name"
        ))
    })?;
    Ok((Arc::new(tls).into(), name))
}

/// Distinguishes a certificate that fails verification from other handshake failures.
pub(super) fn classify_handshake_error(error: std::io::Error) -> ConnectionError {
    let tls_error = error.get_ref().and_then(|inner| inner.downcast_ref());
    let Some(rustls::Error::InvalidCertificate(cause)) = tls_error else {
        return ConnectionError::unreachable(format_args!("the TLS handshake failed: {error}"));
    };
    // rustls's text for these two includes the current time, which would change the connection
    // state at each attempt.
    let cause = match cause {
        CertificateError::ExpiredContext { .. } => "it has expired".to_owned(),
        CertificateError::NotValidYetContext { .. } => "it is not valid yet".to_owned(),
        other => other.to_string(),
    };
    let remedy = "check certificate-authority-data and tls-server-name in the kubeconfig";
    ConnectionError::new(
        NotReadyReason::UntrustedCertificate,
        format!("the server's certificate failed verification: {cause}; {remedy}"),
    )
}
