//! A client of Landfall's HTTP API.

mod credential;
mod endpoint;
pub mod endpoint_lease;
mod event_stream;

use std::path::PathBuf;

use anyhow::{Context, Result};
use bytes::Bytes;
use credential::ApiCredential;
use endpoint::ApiEndpoint;
pub use event_stream::EventStream;
use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use kube::client::Body;
use landfall_api::report::Page;
use landfall_server::{TOKEN_HEADER, limits};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::kube_flags::KubeFlags;

/// The flags that override discovery of the HTTP API. Normally none is needed.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Landfall's HTTP API")]
pub struct ApiFlags {
    /// The API's URL [default: discovered through the hub]
    #[arg(long, value_name = "URL", env = "LANDFALL_SERVER")]
    server: Option<http::Uri>,
    /// The CA of the API's certificate, in PEM [default: the system's trust store]
    #[arg(long, value_name = "FILE", env = "LANDFALL_SERVER_CA")]
    server_ca: Option<PathBuf>,
    /// A bearer token that the hub accepts [default: the kubeconfig's credentials]
    #[arg(long, env = "LANDFALL_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

impl ApiFlags {
    /// Builds a client, taking the endpoint and credential from `hub` unless a flag overrides them.
    pub async fn build_client(&self, hub: &KubeFlags) -> Result<ApiClient> {
        let ca = self.server_ca.as_deref();
        let endpoint = match &self.server {
            Some(url) => ApiEndpoint::from_url(url, ca)?,
            None => endpoint::discover_endpoint(hub, ca).await?,
        };
        let credential = match &self.token {
            Some(token) => ApiCredential::Token(token.trim().into()),
            None => ApiCredential::from_config(&hub.load_config().await?)?,
        };
        Ok(ApiClient {
            endpoint,
            credential,
        })
    }
}

/// Query parameters. A parameter whose value is `None` is omitted.
pub type QueryParameters<'a> = [(&'a str, Option<&'a str>)];

/// An authenticated client of the HTTP API. Paths are relative to `/api/v1/`.
pub struct ApiClient {
    endpoint: ApiEndpoint,
    credential: ApiCredential,
}

/// A non-2xx response, from Landfall or from the hub's service proxy.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct HttpStatusError {
    pub status: StatusCode,
    detail: String,
}

impl ApiClient {
    /// Sends a GET request and deserializes the response.
    pub async fn get_json<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &QueryParameters<'_>,
    ) -> Result<T> {
        decode_response(
            self.send_request(
                Method::GET,
                &build_path_and_query(path, query),
                Bytes::new(),
            )
            .await?,
        )
        .await
    }

    /// Sends `body` in a POST request and deserializes the response.
    pub async fn post_json<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &QueryParameters<'_>,
        body: &Value,
    ) -> Result<T> {
        decode_response(
            self.send_request(
                Method::POST,
                &build_path_and_query(path, query),
                body.to_string().into(),
            )
            .await?,
        )
        .await
    }

    /// Follows `continue` tokens and returns the items of all pages.
    pub async fn list_all_pages<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &QueryParameters<'_>,
    ) -> Result<Vec<T>> {
        let limit = limits::MAX_PAGE_SIZE.to_string();
        let mut items = Vec::new();
        let mut next = None::<String>;
        loop {
            let paging = [
                ("limit", Some(limit.as_str())),
                ("continue", next.as_deref()),
            ];
            let page: Page<T> = self.get_json(path, &[query, &paging].concat()).await?;
            items.extend(page.items);
            next = page.next;
            if next.is_none() {
                return Ok(items);
            }
        }
    }

    /// Subscribes to change events.
    pub async fn open_event_stream(&self) -> Result<EventStream> {
        Ok(EventStream::new(
            check_response_status(
                self.send_request(Method::GET, "events", Bytes::new())
                    .await?,
            )
            .await?,
        ))
    }

    /// Sends a request to `target`, a percent-encoded path and query. Returns the response whatever
    /// its status.
    pub async fn send_request(
        &self,
        method: Method,
        target: &str,
        body: Bytes,
    ) -> Result<Response<Body>> {
        let request = Request::builder()
            .method(method)
            .uri(self.endpoint.build_path(&format!("/api/v1/{target}")));
        let request = request
            .header(TOKEN_HEADER, self.credential.build_header().await?)
            .body(body.into())?;
        self.endpoint.send_request(request).await
    }
}

/// Returns the API path of one SelectiveDeployment.
pub fn build_placement_path(namespace: &str, name: &str) -> String {
    let encode_segment =
        |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    format!(
        "placements/{}/{}",
        encode_segment(namespace),
        encode_segment(name)
    )
}

fn build_path_and_query(path: &str, query: &QueryParameters) -> String {
    let pairs = query
        .iter()
        .filter_map(|(name, value)| Some((name, (*value)?)));
    format!(
        "{path}?{}",
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(pairs)
            .finish()
    )
}

async fn decode_response<T: DeserializeOwned>(response: Response<Body>) -> Result<T> {
    let body = check_response_status(response)
        .await?
        .collect()
        .await?
        .to_bytes();
    serde_json::from_slice(&body).context(
        "cannot parse the response; check that the server is Landfall, and of this version",
    )
}

async fn check_response_status(response: Response<Body>) -> Result<Body> {
    let status = response.status();
    let body = response.into_body();
    if status.is_success() {
        return Ok(body);
    }
    let error_body: Value =
        serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
    let detail = match (
        error_body["detail"].as_str(),
        error_body["message"].as_str(),
    ) {
        (Some(detail), _) => detail.into(),
        (None, Some(message)) => {
            format!("the hub did not proxy the request ({message}); see --server")
        }
        (None, None) => format!("the server returned {status}; check that the server is Landfall"),
    };
    Err(HttpStatusError { status, detail }.into())
}
