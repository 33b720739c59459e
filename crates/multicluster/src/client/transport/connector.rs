//! Opens the byte stream to an API server: directly, through a proxy or through a custom transport.

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::future::BoxFuture;
use http::{HeaderValue, Uri};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use kube::client::ConfigExt;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncWrite};
use tower::ServiceExt;

use crate::BoxError;

/// A byte stream to an API server.
pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for T {}

/// A [`Connector`] error whose text already includes its remedy. The remedy for a direct connection
/// is appended to any other error.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectorDiagnostic(pub String);

/// Opens the byte stream to a cluster. TLS, HTTP/2 and authentication run on top of it.
pub trait Connector: Send + Sync + 'static {
    /// Connects to the cluster named `cluster`, whose validated kubeconfig is `config`.
    fn connect<'a>(
        &'a self,
        cluster: &'a str,
        config: &'a kube::Config,
    ) -> BoxFuture<'a, Result<Box<dyn ByteStream>, BoxError>>;
}

/// Connects over TCP to the kubeconfig's server, through its HTTP, HTTPS or SOCKS5 `proxy-url` if
/// one is set.
#[derive(Clone, Copy, Debug)]
pub struct TcpConnector;

impl Connector for TcpConnector {
    fn connect<'a>(
        &'a self,
        _: &'a str,
        config: &'a kube::Config,
    ) -> BoxFuture<'a, Result<Box<dyn ByteStream>, BoxError>> {
        Box::pin(async move {
            let mut tcp = HttpConnector::new();
            tcp.enforce_http(false);
            tcp.set_nodelay(true);
            let server = config.cluster_url.clone();
            let Some(proxy) = config.proxy_url.clone() else {
                return Ok(Box::new(tcp.oneshot(server).await?.into_inner()) as Box<dyn ByteStream>);
            };
            let credentials = parse_proxy_credentials(&proxy);
            if matches!(proxy.scheme_str(), Some("socks5" | "socks5h")) {
                let mut socks = SocksV5::new(proxy, tcp);
                if let Some((user, password)) = credentials {
                    socks = socks.with_auth(user, password);
                }
                return Ok(Box::new(socks.oneshot(server).await?.into_inner()));
            }
            // As in kubectl, the cluster's CA also verifies the proxy.
            let mut proxy_config = kube::Config::new(proxy.clone());
            proxy_config.root_cert = if proxy.scheme_str() == Some("https") {
                config.root_cert.clone()
            } else {
                Some(vec![])
            };
            let mut tunnel = Tunnel::new(
                proxy,
                proxy_config.rustls_https_connector_with_connector(tcp)?,
            );
            if let Some((user, password)) = credentials {
                let basic = format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
                tunnel = tunnel.with_auth(HeaderValue::try_from(basic)?);
            }
            Ok(Box::new(TokioIo::new(tunnel.oneshot(server).await?)))
        })
    }
}

fn parse_proxy_credentials(proxy: &Uri) -> Option<(String, String)> {
    let (credentials, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}
