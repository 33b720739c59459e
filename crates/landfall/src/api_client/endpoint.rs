//! Discovers the endpoint of Landfall's HTTP API.
//!
//! Discovery reads only Landfall's own namespace, so no tenant can redirect a user's token.

use std::{net::IpAddr, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream::FuturesOrdered};
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client, Config, ResourceExt, api::ListParams, client::Body};
use landfall_server::{limits, proof};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::time::timeout;

use super::endpoint_lease::EndpointLease;
use crate::{error::format_error_chain, kube_flags::KubeFlags};

const SERVICE_SELECTOR: &str = "app.kubernetes.io/name=landfall";
const VERIFICATION_TIMEOUT: Duration = Duration::from_secs(5);
/// The server's response timeout, plus the timeout of the TokenReview that precedes it.
const REQUEST_TIMEOUT: Duration = limits::RESPONSE_TIMEOUT.saturating_add(limits::REVIEW_TIMEOUT);

/// The HTTP API's endpoint, reached directly or through the hub's service proxy.
pub struct ApiEndpoint {
    client: Client,
    path_prefix: String,
    /// Identifies the endpoint in error messages.
    display_name: String,
}

/// Returns the newest [`EndpointLease`] whose server passes the signature challenge, or else the
/// chart's Service. `ca` is the path of the server's CA certificate.
pub async fn discover_endpoint(hub: &KubeFlags, ca: Option<&Path>) -> Result<ApiEndpoint> {
    let mut config = hub.load_config().await?;
    // Report a Service with no ready pod immediately, instead of retrying for minutes.
    config.default_retry = false;
    let client = Client::try_from(config)?;
    let namespace = &hub.landfall_namespace;
    let leases = Api::namespaced(client.clone(), namespace);
    let services = Api::namespaced(client.clone(), namespace);
    let list_params = ListParams::default().labels(SERVICE_SELECTOR);
    let (endpoint_leases, services) = tokio::join!(
        EndpointLease::list_newest_first(&leases),
        services.list(&list_params)
    );

    let mut causes = Vec::new();
    let mut verifications: FuturesOrdered<_> = endpoint_leases
        .iter()
        .flatten()
        .map(|lease| ApiEndpoint::from_verified_lease(lease, ca))
        .collect();
    while let Some(endpoint) = verifications.next().await {
        match endpoint {
            Ok(endpoint) => return Ok(endpoint),
            Err(error) => causes.push(format_error_chain(&error)),
        }
    }
    match services {
        Ok(services) => match services
            .iter()
            .find_map(|service| ApiEndpoint::from_service(&client, service))
        {
            Some(endpoint) => return Ok(endpoint),
            None => causes.push(format!("no Service is labelled {SERVICE_SELECTOR}")),
        },
        Err(kube::Error::Api(status)) => causes.push(status.message),
        Err(error) => return Err(error).context("cannot reach the hub"),
    }
    bail!(
        "cannot find Landfall in namespace {namespace:?} ({}); if Landfall is running, pass \
         --landfall-namespace or --server",
        causes.join("; ")
    )
}

impl ApiEndpoint {
    /// Creates a direct endpoint. Rejects plain HTTP except on loopback.
    pub fn from_url(url: &Uri, ca: Option<&Path>) -> Result<Self> {
        ensure!(
            is_secure_transport(url),
            "{url} would send the token unencrypted; use https://, or http:// on loopback"
        );
        let mut config = Config::new(url.clone());
        config.default_retry = false;
        config.root_cert = ca.map(read_certificates).transpose()?;
        Ok(Self {
            client: Client::try_from(config)?,
            path_prefix: String::new(),
            display_name: url.to_string(),
        })
    }

    /// Creates a direct endpoint after verifying that the server has the Lease's private key.
    async fn from_verified_lease(lease: &EndpointLease, ca: Option<&Path>) -> Result<Self> {
        let endpoint = Self::from_url(&lease.url.parse()?, ca)?;
        let challenge = proof::generate_challenge()?;
        let request_signature = async {
            let response = endpoint
                .send_request(
                    Request::get(format!("/proof?challenge={challenge}")).body(Body::empty())?,
                )
                .await?;
            anyhow::Ok(
                Limited::new(response.into_body(), 1024)
                    .collect()
                    .await
                    .unwrap_or_default()
                    .to_bytes(),
            )
        };
        let signature = timeout(VERIFICATION_TIMEOUT, request_signature)
            .await
            .with_context(|| {
                format!("{} did not respond to the signature challenge", lease.url)
            })??;
        ensure!(
            proof::is_valid_signature(&lease.public_key, &challenge, &signature),
            "a different process now listens at {}",
            lease.url
        );
        Ok(endpoint)
    }

    fn from_service(hub: &Client, service: &Service) -> Option<Self> {
        let ports = service.spec.as_ref()?.ports.as_ref()?;
        let scheme = ["https", "http"]
            .into_iter()
            .find(|name| ports.iter().any(|port| port.name.as_deref() == Some(name)))?;
        let namespace = service.namespace()?;
        let name = service.name_any();
        Some(Self {
            client: hub.clone(),
            path_prefix: format!(
                "/api/v1/namespaces/{namespace}/services/{scheme}:{name}:{scheme}/proxy"
            ),
            display_name: format!("Service {namespace}/{name}"),
        })
    }

    /// Prefixes `path` with the service proxy path, if any.
    pub fn build_path(&self, path: &str) -> String {
        format!("{}{path}", self.path_prefix)
    }

    /// Sends `request`, failing if the response headers do not arrive within [`REQUEST_TIMEOUT`].
    pub async fn send_request(&self, request: Request<Body>) -> Result<Response<Body>> {
        let response =
            async { anyhow::Ok(timeout(REQUEST_TIMEOUT, self.client.send(request)).await??) };
        response
            .await
            .with_context(|| format!("cannot reach Landfall at {}", self.display_name))
    }
}

/// Returns whether requests to `url` are encrypted or stay on loopback.
fn is_secure_transport(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    url.scheme_str() == Some("https") || (url.scheme_str() == Some("http") && is_loopback)
}

fn read_certificates(path: &Path) -> Result<Vec<Vec<u8>>> {
    let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&pem)
        .flatten()
        .map(|der| der.to_vec())
        .collect();
    ensure!(
        !certificates.is_empty(),
        "{} contains no certificate in PEM format",
        path.display()
    );
    Ok(certificates)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_secure_only_on_loopback() {
        let is_secure = |url: &str| is_secure_transport(&url.parse().unwrap());
        assert!(
            [
                "https://a.example",
                "http://127.0.0.1:1",
                "http://[::1]:1",
                "http://localhost"
            ]
            .map(is_secure)
                == [true; 4]
        );
        assert!(
            [
                "http://a.example",
                "http://127.0.0.1.example",
                "http://localhost@a.example",
                "localhost:1"
            ]
            .map(is_secure)
                == [false; 4]
        );
    }
}
