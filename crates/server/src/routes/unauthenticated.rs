//! Handlers for the routes that require no token.

use axum::{
    Json,
    extract::{Query, State, rejection::QueryRejection},
    response::IntoResponse,
};
use http::header::CONTENT_TYPE;
use prometheus::{TEXT_FORMAT, TextEncoder};
use serde::Deserialize;

use super::{AppStateExtractor, run_blocking};
use crate::{HttpError, openapi::OPENAPI_DOCUMENT};

/// `GET /healthz`. Reads no shared state.
pub async fn get_liveness() -> &'static str {
    "ok\n"
}

/// `GET /readyz`. Calls only `FleetView::is_ready`, which does not block.
pub async fn get_readiness(State(app): AppStateExtractor) -> Result<&'static str, HttpError> {
    app.require_ready().map(|()| "ok\n")
}

/// `GET /metrics`.
pub async fn get_prometheus_metrics(
    State(app): AppStateExtractor,
) -> Result<impl IntoResponse, HttpError> {
    // Collectors may wait for the controllers' lock.
    let encode = move || TextEncoder::new().encode_to_string(&app.config.registry.gather());
    let text = run_blocking("encode_metrics", encode)
        .await?
        .map_err(HttpError::internal)?;
    Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text))
}

/// `GET /openapi.json`.
pub async fn get_openapi_document() -> impl IntoResponse {
    Json(&*OPENAPI_DOCUMENT)
}

/// The query parameters of `GET /proof`.
#[derive(Deserialize)]
pub struct ProofQuery {
    challenge: String,
}

/// `GET /proof`. Returns the signature of the challenge.
pub async fn get_proof(
    State(app): AppStateExtractor,
    query: Result<Query<ProofQuery>, QueryRejection>,
) -> Result<String, HttpError> {
    Ok(app.config.signer.sign_challenge(&query?.challenge))
}
