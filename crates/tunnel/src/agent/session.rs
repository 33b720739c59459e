//! Serves one connection to the hub: credential reports, and `CONNECT` streams to the API server.

use std::{io, sync::Arc};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::{body::Incoming, rt::Executor, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use landfall_multicluster::{ByteStream, Connector, TcpConnector};
use tokio::io::copy_bidirectional_with_sizes;
use tokio_util::sync::CancellationToken;

use super::Agent;
use crate::{
    error_chain::format_error_chain,
    wire::{
        self, KEEP_ALIVE_INTERVAL, KEEP_ALIVE_TIMEOUT, STREAM_WINDOW_BYTES,
        executor::CancellableExecutor,
    },
};

/// Each hub replica needs one stream, and a purge needs a few.
const MAX_CONCURRENT_STREAMS: u32 = 32;
/// The size of one HTTP/2 frame.
const COPY_BUFFER_BYTES: usize = 16 << 10;

/// Why a connection to the hub ended.
#[derive(Debug, thiserror::Error)]
pub enum HubSessionError {
    #[error("the hub did not acknowledge a keep-alive ping within {KEEP_ALIVE_TIMEOUT:?}")]
    KeepAliveTimeout,
    #[error("the hub closed the connection")]
    Closed,
}

/// Serves the hub's requests on `stream` until the connection ends, and returns the cause.
pub async fn serve_hub_connection(
    agent: &Arc<Agent>,
    stream: Box<dyn ByteStream>,
) -> HubSessionError {
    let executor = CancellableExecutor {
        supervisor: agent.cluster.supervisor().clone(),
        closed: CancellationToken::new(),
    };
    let _close_streams_on_drop = executor.closed.drop_guard_ref();
    let service = service_fn(|request| handle_request(agent.clone(), executor.clone(), request));
    let result = http2::Builder::new(executor.clone())
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEP_ALIVE_INTERVAL)
        .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
        .max_concurrent_streams(MAX_CONCURRENT_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(2 * STREAM_WINDOW_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .await;
    match result {
        Err(error) if error.is_timeout() => HubSessionError::KeepAliveTimeout,
        _ => HubSessionError::Closed,
    }
}

async fn handle_request(
    agent: Arc<Agent>,
    executor: CancellableExecutor,
    request: Request<Incoming>,
) -> serde_json::Result<Response<Full<Bytes>>> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::CONNECT, _) => (handle_connect(agent, &executor, request).await, Vec::new()),
        (_, wire::REPORT_PATH) => (
            StatusCode::OK,
            serde_json::to_vec(&agent.wait_for_report(false).await)?,
        ),
        (_, wire::NEXT_REPORT_PATH) => (
            StatusCode::OK,
            serde_json::to_vec(&agent.wait_for_report(true).await)?,
        ),
        _ => (StatusCode::NOT_FOUND, Vec::new()),
    };
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    Ok(response)
}

/// Connects `request` to the API server. The authority of `request` is ignored, so the hub cannot
/// reach any other address.
async fn handle_connect(
    agent: Arc<Agent>,
    executor: &CancellableExecutor,
    request: Request<Incoming>,
) -> StatusCode {
    let mut server = match TcpConnector.connect("", &agent.api_server).await {
        Ok(server) => server,
        Err(error) => {
            // Debug level: the hub retries continually, and the agent's own client logs a warning.
            tracing::debug!(
                cause = format_error_chain(&*error),
                "cannot reach the API server"
            );
            return StatusCode::BAD_GATEWAY;
        }
    };
    executor.execute(async move {
        let mut hub = TokioIo::new(
            hyper::upgrade::on(request)
                .await
                .map_err(io::Error::other)?,
        );
        let _guard = OpenStreamGuard::new(agent);
        copy_bidirectional_with_sizes(&mut hub, &mut server, COPY_BUFFER_BYTES, COPY_BUFFER_BYTES)
            .await
    });
    StatusCode::OK
}

/// Counts one stream in `Agent::open_stream_count` until it is dropped.
struct OpenStreamGuard(Arc<Agent>);

impl OpenStreamGuard {
    fn new(agent: Arc<Agent>) -> Self {
        agent.open_stream_count.send_modify(|count| *count += 1);
        Self(agent)
    }
}

impl Drop for OpenStreamGuard {
    fn drop(&mut self) {
        self.0.open_stream_count.send_modify(|count| *count -= 1);
    }
}
