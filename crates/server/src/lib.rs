//! Landfall's HTTP API, metrics and dashboard, served from a read-only [`FleetView`].
//!
//! Authentication and authorization are delegated to the hub, and the results are cached briefly.
//!
//! No handler blocks the runtime's threads: calls that may wait for the controllers' lock run on
//! the blocking pool, so `/healthz` and `/readyz` respond during planning.

mod auth;
mod connections;
mod error;
pub mod limits;
mod listener;
mod openapi;
mod plan_queue;
mod plan_request;
pub mod proof;
mod quota;
mod routes;
mod write_timeout;

use std::sync::Arc;

pub use auth::{TOKEN_HEADER, certificate, extract_token};
pub use error::HttpError;
use landfall_api::report::FleetView;
pub use listener::{HttpListener, ListenError, TlsFiles};
pub use routes::{assets::build_dashboard_router, build_router};
use tokio_util::sync::CancellationToken;

/// The dependencies of the routes.
pub struct RouterConfig {
    /// The source of every `/api` response.
    pub view: Arc<dyn FleetView>,
    /// The client for TokenReviews and SubjectAccessReviews.
    pub hub: kube::Client,
    /// The metrics that `/metrics` exports.
    pub registry: prometheus::Registry,
    /// Signs the challenges that are sent to `/proof`.
    pub signer: proof::ChallengeSigner,
    /// Ends the event streams, which would otherwise delay a graceful shutdown.
    pub shutdown: CancellationToken,
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is the only linked backend"
)]
fn build_crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
