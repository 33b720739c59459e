//! A running `landfall run` process, and a client for its HTTP API.

use std::{ops::Deref, path::PathBuf, thread};

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{Client, Error, connect::HttpConnector},
    rt::TokioExecutor,
};

use crate::{Cmd, Metrics, Port, Process, Response, wait_until};

/// A `landfall run` process. Derefs to its [`Process`], for signals and the log. A failing test
/// prints the end of the log.
#[must_use = "dropping it kills Landfall"]
pub struct Landfall {
    process: Process,
    command: Cmd,
    port: Port,
    admin_token: String,
    http_client: Client<HttpConnector, Full<Bytes>>,
}

impl Landfall {
    /// Starts `command` with `--listen` added, and does not wait for it. [`Landfall::get`] and
    /// [`Landfall::post`] authenticate with `admin_token`.
    pub fn spawn(command: Cmd, admin_token: &str) -> Self {
        let port = Port::reserve();
        let command = command.args(["--listen", &port.to_string()]);
        let http_client = Client::builder(TokioExecutor::new()).build_http();
        Self {
            process: command.spawn(),
            command,
            port,
            admin_token: admin_token.to_owned(),
            http_client,
        }
    }

    /// Waits until `/readyz` is 200.
    pub async fn wait_until_ready(&self) {
        wait_until("landfall is ready", async || {
            self.assert_running();
            self.get_as("", "/readyz").await
        })
        .await;
    }

    /// Stops the process gracefully if it is running, starts a new one at the same address with an
    /// empty log, and waits until it is ready. After [`Process::kill`], the new process serves HTTP
    /// immediately, but reconciles only after the old Lease has expired.
    pub async fn restart(&mut self) {
        self.stop().await;
        self.process = self.command.spawn();
        self.wait_until_ready().await;
    }

    /// Like [`Landfall::restart`], but runs `binary` from now on.
    pub async fn restart_with_binary(&mut self, binary: impl Into<PathBuf>) {
        self.command = self.command.clone().with_program(binary);
        self.restart().await;
    }

    /// Waits until the process holds the leader Lease.
    pub async fn wait_until_leader(&self) {
        wait_until("landfall is the leader", async || {
            self.scrape_metric("landfall_leader", &[]).await == Some(1.0)
        })
        .await;
    }

    /// Returns the port of the HTTP API.
    pub fn port(&self) -> &Port {
        &self.port
    }

    /// Returns the base URL of the HTTP API.
    pub fn url(&self) -> String {
        format!("http://{}", self.port)
    }

    /// Sends a GET request as the hub's administrator.
    pub async fn get(&self, path: &str) -> Response {
        self.get_as(&self.admin_token, path).await
    }

    /// Sends a GET request with the bearer token `token`, or with none if it is "".
    pub async fn get_as(&self, token: &str, path: &str) -> Response {
        self.send(self.build_request("GET", token, path), "").await
    }

    /// Sends a POST request as the hub's administrator.
    pub async fn post(&self, path: &str, body: impl ToString) -> Response {
        self.post_as(&self.admin_token, path, body).await
    }

    /// Sends a POST request with the bearer token `token`, or with none if it is "".
    pub async fn post_as(&self, token: &str, path: &str, body: impl ToString) -> Response {
        self.send(self.build_request("POST", token, path), body.to_string())
            .await
    }

    /// Starts building a request for [`send`](Self::send) or
    /// [`send_streaming`](Self::send_streaming).
    pub fn build_request(&self, method: &str, token: &str, path: &str) -> http::request::Builder {
        let request = http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url()));
        if token.is_empty() {
            request
        } else {
            request.header("authorization", format!("Bearer {token}"))
        }
    }

    /// Sends `request`, and buffers the response.
    pub async fn send(&self, request: http::request::Builder, body: impl Into<Bytes>) -> Response {
        let target = request
            .uri_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        Response::read(target, self.send_streaming(request, body).await).await
    }

    /// Sends `request`, and returns as soon as the response headers arrive, for event streams.
    pub async fn send_streaming(
        &self,
        request: http::request::Builder,
        body: impl Into<Bytes>,
    ) -> Result<http::Response<Incoming>, Error> {
        self.http_client
            .request(
                request
                    .body(Full::new(body.into()))
                    .expect("a valid request"),
            )
            .await
    }

    /// Scrapes `/metrics`.
    pub async fn scrape_metrics(&self) -> Metrics {
        let response = self.get_as("", "/metrics").await;
        assert!(response.is_success(), "{response}");
        Metrics(response.text)
    }

    /// Scrapes `/metrics`, and returns [`Metrics::sum`] of `name` and `labels`.
    pub async fn scrape_metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        self.scrape_metrics().await.sum(name, labels)
    }
}

impl Deref for Landfall {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Drop for Landfall {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.read_log_tail());
        }
    }
}
