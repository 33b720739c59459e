//! Accepts connections, with or without TLS, and drains them at shutdown.

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use axum::Router;
use hyper::{
    Request,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::{GracefulShutdown, Watcher},
    service::TowerToHyperService,
};
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer,
    pem::{self, PemObject},
};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    task::yield_now,
    time::{interval, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{either::Either, sync::CancellationToken};
use tracing::Instrument;

use crate::{
    build_crypto_provider,
    connections::{ConnectionGuard, ConnectionState, ConnectionTable},
    limits,
    write_timeout::WriteTimeoutStream,
};

/// The interval at which the certificate is reloaded, so that a renewal needs no restart.
const TLS_RELOAD_INTERVAL: Duration = Duration::from_secs(30);

/// The paths of a PEM certificate chain and its private key.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// The step at which binding the listener or loading its certificate failed.
#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error("cannot listen on {0}")]
    Bind(SocketAddr, #[source] io::Error),
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] io::Error),
    #[error("{} contains no PEM-encoded {}", .0.display(), .1)]
    NotPem(PathBuf, &'static str),
    #[error("the TLS certificate and private key are invalid or do not match")]
    KeyMismatch(#[from] rustls::Error),
}

/// A bound socket that is not being served yet.
pub struct HttpListener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<(TlsFiles, TlsAcceptor)>,
}

impl HttpListener {
    /// Binds `requested_address` on the current runtime, and loads `tls` if it is set.
    pub async fn bind(
        requested_address: SocketAddr,
        tls: Option<TlsFiles>,
    ) -> Result<Self, ListenError> {
        let tls = tls
            .map(|files| files.load_acceptor().map(|acceptor| (files, acceptor)))
            .transpose()?;
        let socket = bind_socket(requested_address)
            .map_err(|error| ListenError::Bind(requested_address, error))?;
        let address = socket
            .local_addr()
            .map_err(|error| ListenError::Bind(requested_address, error))?;
        Ok(Self {
            socket,
            address,
            tls,
        })
    }

    /// The bound address, including the port that the system assigned.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The base URL of the listener.
    pub fn url(&self) -> String {
        format!(
            "{}://{}",
            if self.tls.is_some() { "https" } else { "http" },
            self.address
        )
    }

    /// Serves `router` until `shutdown` is cancelled, then waits up to [`limits::DRAIN_TIMEOUT`]
    /// for in-flight requests.
    pub async fn serve(mut self, router: Router, shutdown: CancellationToken) {
        let connections = ConnectionTable::default();
        let graceful = GracefulShutdown::new();
        let mut reload = interval(TLS_RELOAD_INTERVAL);
        loop {
            tokio::select! {
                () = shutdown.cancelled() => break,
                _ = reload.tick(), if self.tls.is_some() => self.reload_tls(),
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, _)) => {
                        let guard = connections.register_connection();
                        self.spawn_connection(stream, guard, &router, &graceful);
                    }
                    Err(error) => {
                        // The usual cause is descriptor exhaustion, so an immediate retry would
                        // spin.
                        tracing::warn!(%error, "cannot accept a connection");
                        connections.evict_connection();
                        sleep(Duration::from_millis(10)).await;
                    }
                },
            }
        }
        drop(self.socket);
        if timeout(limits::DRAIN_TIMEOUT, graceful.shutdown())
            .await
            .is_err()
        {
            tracing::warn!("the drain timeout expired with HTTP requests still in flight");
        }
    }

    /// Serves `stream` on a new task that holds `guard` until the connection closes or is evicted.
    fn spawn_connection(
        &self,
        stream: TcpStream,
        guard: ConnectionGuard,
        router: &Router,
        graceful: &GracefulShutdown,
    ) {
        let tls = self.tls.as_ref().map(|(_, acceptor)| acceptor.clone());
        let span = tracing::debug_span!("http_connection", peer = ?stream.peer_addr().ok());
        let connection = serve_connection(
            stream,
            tls,
            router.clone(),
            guard.state.clone(),
            graceful.watcher(),
        );
        let task = async move {
            match guard.state.eviction.run_until_cancelled(connection).await {
                Some(Ok(())) => {}
                Some(Err(error)) => tracing::debug!(%error, "HTTP connection failed"),
                None => tracing::debug!("HTTP connection evicted at the connection limit"),
            }
            drop(guard);
        };
        tokio::spawn(task.instrument(span));
    }

    fn reload_tls(&mut self) {
        let Some((files, acceptor)) = &mut self.tls else {
            return;
        };
        match files.load_acceptor() {
            Ok(reloaded) => *acceptor = reloaded,
            Err(error) => {
                tracing::warn!(%error, "TLS reload failed; keeping the previous certificate")
            }
        }
    }
}

fn bind_socket(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    // On Windows this option would let another process bind the same port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.set_send_buffer_size(limits::SEND_BUFFER_BYTES)?;
    socket.bind(address)?;
    socket.listen(limits::MAX_CONNECTIONS as u32)
}

/// The step at which serving a connection failed.
#[derive(Debug, thiserror::Error)]
enum ConnectionError {
    #[error("cannot set TCP_NODELAY: {0}")]
    ConfigureSocket(io::Error),
    #[error("the TLS handshake timed out")]
    TlsTimeout(#[from] tokio::time::error::Elapsed),
    #[error("the TLS handshake failed: {0}")]
    TlsHandshake(io::Error),
    #[error(transparent)]
    Http(#[from] hyper::Error),
}

async fn serve_connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    state: Arc<ConnectionState>,
    graceful: Watcher,
) -> Result<(), ConnectionError> {
    stream
        .set_nodelay(true)
        .map_err(ConnectionError::ConfigureSocket)?;
    let stream = WriteTimeoutStream::new(stream, limits::WRITE_TIMEOUT);
    let stream = match tls {
        Some(acceptor) => Either::Left(
            timeout(limits::HEADER_READ_TIMEOUT, acceptor.accept(stream))
                .await?
                .map_err(ConnectionError::TlsHandshake)?,
        ),
        None => Either::Right(stream),
    };
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        state.record_request();
        request.extensions_mut().insert(state.clone());
        let response = router.call(request);
        async {
            // Otherwise hyper serves a client's pipelined requests before any other connection.
            yield_now().await;
            response.await
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::HEADER_READ_TIMEOUT)
        .max_buf_size(limits::MAX_HEADER_BYTES)
        .max_header_size(limits::MAX_HEADER_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    Ok(graceful.watch(connection).await?)
}

impl TlsFiles {
    fn load_acceptor(&self) -> Result<TlsAcceptor, ListenError> {
        // The parser's error is omitted, because it may quote a line of the key.
        let convert_error = |path: &PathBuf, description, error| match error {
            pem::Error::Io(error) => ListenError::Read(path.clone(), error),
            _ => ListenError::NotPem(path.clone(), description),
        };
        let chain = CertificateDer::pem_file_iter(&self.certificate)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
            .and_then(|chain| {
                if chain.is_empty() {
                    Err(pem::Error::NoItemsFound)
                } else {
                    Ok(chain)
                }
            })
            .map_err(|error| convert_error(&self.certificate, "certificate", error))?;
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .map_err(|error| convert_error(&self.key, "private key", error))?;
        let config = rustls::ServerConfig::builder_with_provider(build_crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        Ok(Arc::new(config).into())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn oversized_headers_are_rejected_even_in_a_single_write() {
        let listener = HttpListener::bind(([127, 0, 0, 1], 0).into(), None)
            .await
            .unwrap();
        let address = listener.address();
        tokio::spawn(listener.serve(
            Router::new().fallback(async || ()),
            CancellationToken::new(),
        ));
        for (size, expected) in [
            (limits::MAX_HEADER_BYTES - 100, "HTTP/1.1 200"),
            (limits::MAX_HEADER_BYTES, "HTTP/1.1 431"),
        ] {
            let mut stream = TcpStream::connect(address).await.unwrap();
            let request = format!("GET / HTTP/1.1\r\nPadding: {}\r\n\r\n", "a".repeat(size));
            stream.write_all(request.as_bytes()).await.unwrap();
            let mut status_line = [0; 12];
            stream.read_exact(&mut status_line).await.unwrap();
            assert_eq!(str::from_utf8(&status_line), Ok(expected));
        }
    }
}
