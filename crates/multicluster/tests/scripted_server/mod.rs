//! An HTTP/2 server on loopback that sends scripted responses.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http_body_util::Full;
use hyper::{body::Bytes, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use landfall_multicluster::{Cluster, ListSource, ResourcePath};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;

const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

/// Connects to a new server that responds to the version probe, and then to each request with the
/// next of `bodies`. Later requests receive no response.
pub async fn connect_to_scripted_server(bodies: Vec<String>) -> Cluster {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let version = r#"{"gitVersion":"v1"}"#.to_owned();
    let bodies = Arc::new(Mutex::new(std::iter::once(version).chain(bodies)));
    let service = service_fn(move |_| {
        let body = bodies.lock().next();
        async move {
            let Some(body) = body else {
                return std::future::pending().await;
            };
            Ok::<_, Infallible>(http::Response::new(Full::new(Bytes::from(body))))
        }
    });
    tokio::spawn(async move {
        let socket = listener.accept().await.unwrap().0;
        socket.set_nodelay(true).unwrap();
        http2::Builder::new(TokioExecutor::new())
            .serve_connection(TokioIo::new(socket), service)
            .await
    });
    Cluster::connect_hub(kube::Config::new(url.parse().unwrap()))
}

/// Builds a list at `resource_version` of cluster-scoped objects with `names`.
pub fn build_list(resource_version: &str, names: &[&str]) -> String {
    let build_item = |name| json!({"metadata": {"name": name, "resourceVersion": "1"}});
    let items = json!(names.iter().map(build_item).collect::<Vec<_>>());
    format!(r#"{{"metadata":{{"resourceVersion":"{resource_version}"}},"items":{items}}}"#)
}

/// Builds the source that the tests watch. The server ignores its path.
pub fn build_node_source() -> ListSource {
    ListSource::new(ResourcePath::new("v1", "nodes"))
}

/// Awaits `future`, and panics after `WAIT_TIMEOUT`.
pub async fn await_with_timeout<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(WAIT_TIMEOUT, future)
        .await
        .expect("timed out")
}
