//! Serves the dashboard: the files under `assets/`, which are embedded in the binary.

use std::{
    collections::HashMap,
    io::Read,
    sync::{LazyLock, OnceLock},
};

use axum::{
    Router,
    extract::Path,
    response::{IntoResponse, Response},
    routing::get,
};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use flate2::{Compression, read::GzEncoder};
use http::{HeaderMap, StatusCode, header};
use ring::digest::{SHA256, digest};

use super::query::PathParams;
use crate::HttpError;

const EMBEDDED_FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

/// The page stores a token, so inline scripts, other origins and framing are forbidden.
const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; object-src 'none'; base-uri 'none'; \
                                       form-action 'none'; frame-ancestors 'none'";

static ASSETS_BY_NAME: LazyLock<HashMap<&str, Asset>> = LazyLock::new(|| {
    EMBEDDED_FILES
        .iter()
        .map(|&(name, content)| (name, Asset::new(content)))
        .collect()
});

struct Asset {
    content: &'static [u8],
    etag: String,
    /// Compressed once, on first use, so that a response costs no CPU time and no memory of its
    /// own.
    gzipped_content: OnceLock<Vec<u8>>,
}

impl Asset {
    fn new(content: &'static [u8]) -> Self {
        Self {
            content,
            etag: format!("W/\"{}\"", BASE64.encode(digest(&SHA256, content))),
            gzipped_content: OnceLock::new(),
        }
    }

    fn get_gzipped_content(&self) -> &[u8] {
        self.gzipped_content.get_or_init(|| {
            let mut gzipped = Vec::new();
            GzEncoder::new(self.content, Compression::fast())
                .read_to_end(&mut gzipped)
                .expect("reading from memory cannot fail");
            gzipped
        })
    }
}

/// Whether `Accept-Encoding` lists gzip without a weight, as browsers send it. Any other form is
/// left
/// to the compression layer.
fn accepts_gzip(request_headers: &HeaderMap) -> bool {
    let encodings = request_headers
        .get(header::ACCEPT_ENCODING)
        .and_then(|value| value.to_str().ok());
    encodings.is_some_and(|encodings| {
        encodings
            .split(',')
            .any(|encoding| encoding.trim() == "gzip")
    })
}

/// Builds the routes `/` and `/assets/*`.
pub fn build_dashboard_router() -> Router {
    Router::new()
        .route(
            "/",
            get(async |headers: HeaderMap| build_asset_response("index.html", &headers)),
        )
        .route("/assets/{*name}", get(get_asset))
}

async fn get_asset(name: PathParams<String>, headers: HeaderMap) -> Result<Response, HttpError> {
    let Path(name) = name?;
    build_asset_response(&name, &headers)
}

fn build_asset_response(name: &str, request_headers: &HeaderMap) -> Result<Response, HttpError> {
    let asset = ASSETS_BY_NAME
        .get(name)
        .ok_or_else(|| HttpError::not_found("no such file"))?;
    let headers = [
        (header::CONTENT_TYPE, get_media_type(name)),
        (header::ETAG, &asset.etag),
        (header::VARY, "accept-encoding"),
        (header::CACHE_CONTROL, "no-cache"),
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    Ok(
        if request_headers
            .get(header::IF_NONE_MATCH)
            .is_some_and(|cached_etag| cached_etag == &asset.etag)
        {
            (StatusCode::NOT_MODIFIED, headers).into_response()
        } else if accepts_gzip(request_headers) {
            let encoding = [(header::CONTENT_ENCODING, "gzip")];
            (headers, encoding, asset.get_gzipped_content()).into_response()
        } else {
            (headers, asset.content).into_response()
        },
    )
}

fn get_media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("json") => "application/json",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
}
