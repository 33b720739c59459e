//! Establishes an authenticated HTTP/2 connection, and sends requests on it with timeouts.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, header};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioIo, TokioTimer};
use jiff::Timestamp;
use kube::client::{Body, ConfigExt};
use secrecy::ExposeSecret;
use smol_str::SmolStr;
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tower::{ServiceBuilder, ServiceExt, util::BoxCloneSyncService};
use tower_http::{decompression::DecompressionLayer, timeout::TimeoutBody};
use tracing::Instrument;

use super::{
    ByteStream, Connector, LastContact, exec,
    socket::{ConnectionActivity, FencedSocket},
    tls::{build_tls_connector, classify_handshake_error},
};
use crate::{
    BoxError, Error, Fence, NotReadyReason,
    client::{connection_state::ConnectionError, error::format_root_cause},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Together with `PING_TIMEOUT`, detects an unresponsive connection within 17 s.
const PING_INTERVAL: Duration = Duration::from_secs(8);
const PING_TIMEOUT: Duration = Duration::from_secs(9);
/// Longer than the maximum timeout of an admission webhook.
const WRITE_TIMEOUT: Duration = Duration::from_secs(35);
/// Longer than the API server's own request timeout of one minute.
const READ_TIMEOUT: Duration = Duration::from_secs(70);
/// The server sends a bookmark every minute, so a watch that is idle this long was dropped by a
/// proxy.
const WATCH_IDLE_TIMEOUT: Duration = Duration::from_secs(330);
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 1 << 20;

/// The program's name, as client-go sends it, so that audit logs identify the caller.
static USER_AGENT: LazyLock<HeaderValue> = LazyLock::new(|| {
    let program = std::env::current_exe().ok();
    let name = program
        .as_ref()
        .and_then(|path| path.file_name()?.to_str()?.parse().ok());
    name.unwrap_or(HeaderValue::from_static(env!("CARGO_PKG_NAME")))
});

pub(crate) type ResponseBody = UnsyncBoxBody<Bytes, Error>;

/// The parameters of a connection other than its kubeconfig.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub connector: Arc<dyn Connector>,
    pub fence: Fence,
}

/// An authenticated HTTP/2 connection. Dropping it closes the socket and fails its streams.
pub(crate) struct Connection {
    service: BoxCloneSyncService<Request<Body>, Response<UnsyncBoxBody<Bytes, BoxError>>, BoxError>,
    activity: Arc<ConnectionActivity>,
    ended: CancellationToken,
    /// The time at which to replace a plugin's short-lived credential.
    pub renew_at: Option<Instant>,
    /// Counts the open watches: each one holds a clone of the `Arc`.
    watches: parking_lot::Mutex<Arc<()>>,
    dial_parameters: (Dialer, SmolStr, Arc<kube::Config>),
    cancellation: CancellationToken,
    _close_on_drop: DropGuard,
}

/// Runs hyper's tasks until the connection is closed.
#[derive(Clone)]
struct ConnectionExecutor(CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for ConnectionExecutor {
    fn execute(&self, task: F) {
        let task = Box::pin(task.instrument(tracing::debug_span!("http2")));
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

impl Dialer {
    /// Resolves the credential, and performs the TLS and HTTP/2 handshakes with the cluster named
    /// `cluster`.
    pub async fn dial(
        &self,
        cluster: &str,
        config: &Arc<kube::Config>,
    ) -> Result<Connection, ConnectionError> {
        self.dial_with_cancellation(CancellationToken::new(), cluster, config)
            .await
    }

    async fn dial_with_cancellation(
        &self,
        cancellation: CancellationToken,
        cluster: &str,
        config: &Arc<kube::Config>,
    ) -> Result<Connection, ConnectionError> {
        let dial_parameters = (self.clone(), cluster.into(), config.clone());
        let mut config = kube::Config::clone(config);
        let expiry = exec::resolve_credential(&mut config.auth_info).await?;
        normalize_token(&mut config)?;
        // kube's errors can quote the credential, so they are discarded.
        let build_invalid_error = |part| {
            ConnectionError::invalid_kubeconfig(format!(
                "the kubeconfig's {part} is invalid; replace it"
            ))
        };
        let auth = config
            .auth_layer()
            .map_err(|_| build_invalid_error("credential"))?;
        let headers = config
            .extra_headers_layer()
            .map_err(|_| build_invalid_error("impersonation"))?;

        let activity = Arc::new(ConnectionActivity::new(self.fence.clone()));
        let stream = timeout(
            CONNECT_TIMEOUT,
            self.open_stream(cluster, &config, activity.clone()),
        )
        .await
        .map_err(|_| {
            ConnectionError::unreachable(format_args!("no connection within {CONNECT_TIMEOUT:?}"))
        })??;
        let close_on_drop = cancellation.clone().drop_guard();
        let (sender, driver) = http2::Builder::new(ConnectionExecutor(cancellation.clone()))
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake::<_, Body>(TokioIo::new(stream))
            .await
            .map_err(|error| ConnectionError::unreachable(format_root_cause(&error)))?;
        let ended = cancellation.child_token();
        let end_on_drop = ended.clone().drop_guard();
        let drive_connection = async move {
            let _end_on_drop = end_on_drop;
            driver.await
        };
        tokio::spawn(
            cancellation
                .clone()
                .run_until_cancelled_owned(drive_connection)
                .instrument(tracing::debug_span!("http2")),
        );

        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .layer(DecompressionLayer::new())
            .option_layer(auth)
            .layer(headers)
            .service_fn(move |request| {
                let response = sender.clone().send_request(request);
                async move { response.await.map_err(BoxError::from) }
            })
            .map_response(|response: Response<_>| response.map(BodyExt::boxed_unsync));
        let service = BoxCloneSyncService::new(service);
        Ok(Connection {
            service,
            activity,
            ended,
            renew_at: expiry.map(compute_renewal_time),
            watches: parking_lot::Mutex::default(),
            dial_parameters,
            cancellation,
            _close_on_drop: close_on_drop,
        })
    }

    async fn open_stream(
        &self,
        cluster: &str,
        config: &kube::Config,
        activity: Arc<ConnectionActivity>,
    ) -> Result<Box<dyn ByteStream>, ConnectionError> {
        let tls = (config.cluster_url.scheme_str() != Some("http"))
            .then(|| build_tls_connector(config))
            .transpose()?;
        let stream = self
            .connector
            .connect(cluster, config)
            .await
            .map_err(|error| {
                if error.is::<super::ConnectorDiagnostic>() {
                    return ConnectionError::new(NotReadyReason::Unreachable, error.to_string());
                }
                let proxy_suffix = if config.proxy_url.is_some() {
                    " through the proxy"
                } else {
                    ""
                };
                ConnectionError::unreachable(format_args!(
                    "cannot connect{proxy_suffix}: {}",
                    format_root_cause(error.as_ref())
                ))
            })?;
        let socket = FencedSocket { stream, activity };
        let Some((tls, name)) = tls else {
            return Ok(Box::new(socket));
        };
        let stream = tls
            .connect(name, socket)
            .await
            .map_err(classify_handshake_error)?;
        if stream.get_ref().1.alpn_protocol() != Some(b"h2") {
            let message = "the server does not offer HTTP/2; enable it on the proxy in front of \
                 the API server";
            return Err(ConnectionError::new(NotReadyReason::Unreachable, message));
        }
        Ok(Box::new(stream))
    }
}

impl Connection {
    /// Sends `request` once, with a timeout. A write is rejected while the fence is closed.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response<ResponseBody>, Error> {
        let is_write = request.method() != Method::GET;
        let is_watch = is_watch(&request);
        let encoding = if is_write || is_watch {
            "identity"
        } else {
            "gzip"
        };
        request
            .headers_mut()
            .insert(header::ACCEPT_ENCODING, HeaderValue::from_static(encoding));
        request
            .headers_mut()
            .entry(header::USER_AGENT)
            .or_insert_with(|| USER_AGENT.clone());

        let _admitted = is_write.then(|| self.activity.admit_write()).transpose()?;
        let request_timeout = if is_write {
            WRITE_TIMEOUT
        } else {
            READ_TIMEOUT
        };
        let response = timeout(request_timeout, self.service.clone().oneshot(request))
            .await
            .map_err(|_| Error::Timeout)?;
        let idle_timeout = if is_watch {
            WATCH_IDLE_TIMEOUT
        } else {
            request_timeout
        };
        let response = response.map_err(Error::from_transport)?;
        let activity = self.activity.clone();
        let record_response = move |frame| {
            *activity.last_response.lock() = std::time::Instant::now();
            frame
        };
        Ok(response.map(|body| {
            TimeoutBody::new(idle_timeout, body)
                .map_frame(record_response)
                .map_err(Error::from_transport)
                .boxed_unsync()
        }))
    }

    /// Opens another connection with the same parameters, which closes when this connection closes.
    pub async fn dial_additional(&self) -> Result<Self, ConnectionError> {
        let (dialer, cluster, config) = &self.dial_parameters;
        dialer
            .dial_with_cancellation(self.cancellation.child_token(), cluster, config)
            .await
    }

    /// Returns a guard that counts as one open watch, or `None` if `max_watches` are already open.
    pub fn acquire_watch_slot(&self, max_watches: usize) -> Option<Arc<()>> {
        let watches = self.watches.lock();
        (Arc::strong_count(&watches) <= max_watches).then(|| watches.clone())
    }

    pub fn time_since_last_response(&self) -> Duration {
        self.activity.last_response.lock().elapsed()
    }

    /// Waits until the connection accepts no new requests. Returns an error if a ping timed out,
    /// and `None` if the peer closed the connection.
    pub async fn wait_until_ended(&self) -> Option<ConnectionError> {
        self.ended.cancelled().await;
        self.detect_ping_timeout()
    }

    /// Returns an error if no bytes have been received for at least `PING_TIMEOUT`.
    pub fn detect_ping_timeout(&self) -> Option<ConnectionError> {
        // Frames that do not reset the ping timer may have arrived during `PING_INTERVAL`, so only
        // `PING_TIMEOUT` is certain to have passed without a read.
        (self.activity.time_since_last_read() >= PING_TIMEOUT).then(|| {
            ConnectionError::unreachable("the connection timed out without receiving data")
        })
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    /// Closes the socket, even if requests still hold the connection.
    pub fn close(&self) {
        self.cancellation.cancel();
    }

    pub fn track_last_contact(&self, contact: &LastContact) {
        self.activity.track_last_contact(contact);
    }
}

pub(crate) fn is_watch(request: &Request<Body>) -> bool {
    request
        .uri()
        .query()
        .is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"))
}

/// Trims and validates the token. kube panics on a token that is not a valid header value, and a
/// token copied from a file ends in a newline.
fn normalize_token(config: &mut kube::Config) -> Result<(), ConnectionError> {
    let token = config.auth_info.token.take();
    let Some(token) = token
        .as_ref()
        .map(|token| token.expose_secret().trim())
        .filter(|token| !token.is_empty())
    else {
        return Ok(());
    };
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(ConnectionError::invalid_kubeconfig(
            "the token contains a space, a line break or a non-ASCII character; copy the token \
             again",
        ));
    }
    config.auth_info.token = Some(token.into());
    Ok(())
}

/// Returns the time after four fifths of the credential's lifetime. The lower bound prevents a busy
/// loop when a plugin returns an expired credential from its cache.
fn compute_renewal_time(expiry: Timestamp) -> Instant {
    let lifetime = Duration::try_from(expiry.duration_since(Timestamp::now())).unwrap_or_default();
    Instant::now()
        + lifetime
            .mul_f64(0.8)
            .clamp(Duration::from_secs(10), Duration::from_secs(86_400))
}
