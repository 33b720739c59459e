//! Dials the hub's tunnel listener: TCP, optionally through a proxy, then TLS and the WebSocket
//! upgrade.

use std::io;

use http::{HeaderValue, StatusCode};
use k8s_openapi::api::core::v1::Secret;
use landfall_multicluster::{BoxError, ByteStream, Connector, TcpConnector};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::{self, client::IntoClientRequest};

use super::{
    HANDSHAKE_TIMEOUT, REASON_HEADER,
    tls::{self, TlsConfigError},
    url::{HubUrl, ProxyUrl, UrlError},
    websocket,
};
use crate::secret_data::{self, MissingKey, get_required_text, get_text};

/// The URL of the hub's listener, its pinned CA, and an optional proxy.
#[derive(Clone, PartialEq)]
pub struct HubEndpoint {
    pub url: HubUrl,
    ca: String,
    proxy: Option<ProxyUrl>,
}

/// An error from reading connection settings from a Secret.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error(transparent)]
    MissingKey(#[from] MissingKey),
    #[error(transparent)]
    InvalidUrl(#[from] UrlError),
}

/// The step at which [`HubEndpoint::dial`] failed.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("the handshake did not complete within {HANDSHAKE_TIMEOUT:?}")]
    Timeout,
    #[error(transparent)]
    InvalidUrl(#[from] UrlError),
    #[error("the Secret's value for header {0} is not printable ASCII")]
    InvalidHeader(&'static str),
    #[error("HTTPS_PROXY is invalid")]
    InvalidProxyVariable(#[source] UrlError),
    #[error("cannot connect")]
    Connect(#[source] BoxError),
    #[error("cannot connect through the proxy")]
    ConnectThroughProxy(#[source] BoxError),
    #[error(transparent)]
    TlsConfig(#[from] TlsConfigError),
    #[error(
        "the certificate is not the pinned hub's ({0}); the URL must route to --tunnel-listen \
         without TLS termination"
    )]
    UntrustedCertificate(String),
    #[error("the TLS handshake failed: {0}")]
    TlsHandshake(io::Error),
    #[error("the hub rejected the connection with {status}: {reason}")]
    Rejected { status: StatusCode, reason: String },
    #[error("the WebSocket upgrade failed: {0}")]
    Upgrade(Box<tungstenite::Error>),
}

impl HubEndpoint {
    /// Reads the endpoint from the agent's Secret or the hub's member Secret.
    pub fn from_secret(secret: &Secret) -> Result<Self, SettingsError> {
        Ok(Self {
            url: get_required_text(secret, secret_data::HUB_URL)?.parse()?,
            ca: get_required_text(secret, secret_data::HUB_CA)?.into(),
            proxy: get_text(secret, secret_data::PROXY_URL)
                .map(str::parse)
                .transpose()?,
        })
    }

    /// Opens the WebSocket at `path` within [`HANDSHAKE_TIMEOUT`], sending `headers`.
    pub async fn dial(
        &self,
        path: &str,
        headers: &[(&'static str, &str)],
    ) -> Result<Box<dyn ByteStream>, DialError> {
        timeout(HANDSHAKE_TIMEOUT, self.perform_handshake(path, headers))
            .await
            .or(Err(DialError::Timeout))?
    }

    async fn perform_handshake(
        &self,
        path: &str,
        headers: &[(&'static str, &str)],
    ) -> Result<Box<dyn ByteStream>, DialError> {
        let mut request = format!("wss://{}{path}", self.url.0)
            .into_client_request()
            .map_err(convert_upgrade_error)?;
        for &(name, value) in headers {
            let value = HeaderValue::from_str(value)
                .ok()
                .filter(|value| value.to_str().is_ok());
            request
                .headers_mut()
                .insert(name, value.ok_or(DialError::InvalidHeader(name))?);
        }
        let stream = self.connect_tcp().await?;
        let stream = tls::build_connector(&self.ca)?
            .connect(self.url.to_server_name()?, stream)
            .await
            .map_err(convert_tls_error)?;
        let (socket, _) =
            tokio_tungstenite::client_async_with_config(request, stream, websocket::build_config())
                .await
                .map_err(convert_upgrade_error)?;
        Ok(websocket::into_byte_stream(socket))
    }

    async fn connect_tcp(&self) -> Result<Box<dyn ByteStream>, DialError> {
        let mut config = kube::Config::new(self.url.to_uri()?);
        let proxy = match &self.proxy {
            Some(proxy) => Some(proxy.clone()),
            None => ProxyUrl::from_environment(&config.cluster_url)
                .map_err(DialError::InvalidProxyVariable)?,
        };
        let convert_error = if proxy.is_some() {
            DialError::ConnectThroughProxy
        } else {
            DialError::Connect
        };
        config.proxy_url = proxy.map(|proxy| proxy.0);
        TcpConnector
            .connect("hub", &config)
            .await
            .map_err(convert_error)
    }
}

fn convert_tls_error(error: io::Error) -> DialError {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(cause)) => {
            DialError::UntrustedCertificate(cause.to_string())
        }
        _ => DialError::TlsHandshake(error),
    }
}

fn convert_upgrade_error(error: tungstenite::Error) -> DialError {
    let tungstenite::Error::Http(response) = error else {
        return DialError::Upgrade(error.into());
    };
    let reason = response
        .headers()
        .get(REASON_HEADER)
        .and_then(|reason| reason.to_str().ok());
    DialError::Rejected {
        status: response.status(),
        reason: reason.unwrap_or("no reason given").into(),
    }
}
