//! The proxy's HTTP layer, which delays, fails and forwards requests.

use std::{net::SocketAddr, pin::pin, sync::Arc};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use futures::stream;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    client::conn::http2::{self, SendRequest},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use serde_json::json;
use tokio::{
    io::DuplexStream,
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::ProxyContext;
use crate::objects::build_failure_status;

type Body = UnsyncBoxBody<Bytes, hyper::Error>;

/// Serves one client connection over one connection to the API server, until either closes.
pub(super) async fn serve_connection(
    client: DuplexStream,
    target: SocketAddr,
    context: Arc<ProxyContext>,
) -> Result<()> {
    let socket = TcpStream::connect(target).await?;
    socket.set_nodelay(true)?;
    let server = TlsConnector::from(context.client_tls.clone())
        .connect(target.ip().into(), socket)
        .await?;
    let (sender, upstream) = http2::handshake(TokioExecutor::new(), TokioIo::new(server)).await?;
    let client = TlsAcceptor::from(context.server_tls.clone())
        .accept(client)
        .await?;
    let service =
        service_fn(move |request| handle_request(request, sender.clone(), target, context.clone()));
    let builder = auto::Builder::new(TokioExecutor::new());
    let mut downstream = pin!(builder.serve_connection(TokioIo::new(client), service));
    tokio::select! {
        result = upstream => result?,
        result = &mut downstream => return result.map_err(|error| anyhow!(error)),
    }
    // The API server sends GOAWAY with each 401, so responses may still be waiting for delivery.
    downstream.as_mut().graceful_shutdown();
    downstream.await.map_err(|error| anyhow!(error))
}

async fn handle_request(
    mut request: Request<Incoming>,
    mut sender: SendRequest<Incoming>,
    target: SocketAddr,
    context: Arc<ProxyContext>,
) -> Result<Response<Body>> {
    let settings = context.settings.borrow().clone();
    let path_and_query = request
        .uri()
        .path_and_query()
        .map(ToString::to_string)
        .unwrap_or_default();
    let Some(path) = path_and_query.strip_prefix(&settings.prefix) else {
        return build_error_response(404, &[]);
    };
    let request_line = format!("{} {path}", request.method());
    context.requests.lock().push(request_line.clone());

    let is_watch_request = path.contains("watch=true") || path.contains("watch=1");
    if !settings.faults.delay.is_zero() {
        sleep(settings.faults.delay).await;
    }
    if request.method() == "GET" && !is_watch_request && is_collection_path(path) {
        timeout(
            settings.faults.list_delay,
            context.wait_for_settings(|current| current.faults.list_delay.is_zero()),
        )
        .await
        .ok();
    }
    let is_write = request.method() != "GET";
    if let Some(failure) = settings.faults.failures.iter().find(|failure| {
        request_line.contains(&failure.pattern) && (is_write || !failure.is_for_writes_only)
    }) {
        return build_error_response(failure.status, &failure.headers);
    }

    *request.uri_mut() = format!("https://{target}{path}").parse()?;
    request.headers_mut().remove("host");
    if is_watch_request {
        // The proxy can append an event only to an uncompressed stream.
        request.headers_mut().remove("accept-encoding");
    }
    let response = sender.send_request(request).await?;
    let is_watch = is_watch_request && response.status().is_success();
    Ok(response.map(|body| {
        if is_watch {
            wrap_watch_body(body, settings.watch_epoch, context)
        } else {
            body.boxed_unsync()
        }
    }))
}

fn is_collection_path(path: &str) -> bool {
    let segments: Vec<_> = path
        .split('?')
        .next()
        .unwrap_or_default()
        .split('/')
        .skip(1)
        .collect();
    let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = &segments[..] else {
        return false;
    };
    matches!(rest, [_] | ["namespaces", _, _])
}

/// Wraps the body of a watch, so that it can be paused, or ended with 410, between two events.
fn wrap_watch_body(body: Incoming, watch_epoch: u64, context: Arc<ProxyContext>) -> Body {
    let frames = stream::unfold(
        (Some(body), true, context),
        move |(body, between_events, context)| async move {
            let mut body = body?;
            let next_frame = async {
                let frame = body.frame().await;
                if between_events {
                    context
                        .wait_for_settings(|settings| !settings.faults.are_watches_paused)
                        .await;
                }
                frame
            };
            let expired = context.wait_for_settings(|settings| settings.watch_epoch != watch_epoch);
            let frame = tokio::select! {
                biased;
                () = expired, if between_events => None,
                frame = next_frame => Some(frame?),
            };
            let Some(frame) = frame else {
                let error_event = format!(
                    "{}\n",
                    json!({"type": "ERROR", "object": build_failure_status(410)})
                );
                return Some((Ok(Frame::data(error_event.into())), (None, true, context)));
            };
            let last_byte = frame
                .as_ref()
                .ok()
                .and_then(Frame::data_ref)
                .and_then(|data| data.last());
            let between_events = last_byte.map_or(between_events, |byte| *byte == b'\n');
            Some((frame, (Some(body), between_events, context)))
        },
    );
    StreamBody::new(frames).boxed_unsync()
}

fn build_error_response(code: u16, headers: &[(String, String)]) -> Result<Response<Body>> {
    let body = Full::from(build_failure_status(code).to_string())
        .map_err(|never| match never {})
        .boxed_unsync();
    let mut response = Response::builder()
        .status(code)
        .header("content-type", "application/json");
    for (name, value) in headers {
        response = response.header(name, value);
    }
    Ok(response.body(body)?)
}
