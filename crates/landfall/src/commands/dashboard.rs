//! `landfall dashboard`: serves the dashboard on loopback, and proxies its API requests with the
//! user's credentials.
//!
//! The browser receives only a random password for this process, so the hub token appears neither
//! in browser history nor in `ps`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    process::Stdio,
    sync::Arc,
};

use anyhow::Result;
use axum::{
    Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, FromRequest, Request, State},
    response::Response,
    routing::any,
};
use http::StatusCode;
use landfall_api::report::{Page, PlacementListItem};
use landfall_server::{HttpError, HttpListener, limits, proof};
use ring::digest::{SHA256, digest};
use tokio_util::sync::CancellationToken;

use crate::{
    api_client::{ApiClient, ApiFlags},
    error::format_error_chain,
    kube_flags::KubeFlags,
    output,
};

/// The arguments of `landfall dashboard`.
#[derive(clap::Args)]
pub struct DashboardArgs {
    /// The port on 127.0.0.1 [default: an ephemeral port]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    /// Print the URL without opening a browser
    #[arg(long)]
    no_browser: bool,
    #[command(flatten)]
    api: ApiFlags,
}

struct DashboardProxy {
    api: ApiClient,
    password: String,
}

/// Serves the dashboard until the process is interrupted.
pub async fn run_dashboard(args: DashboardArgs, hub: &KubeFlags) -> Result<()> {
    let api = args.api.build_client(hub).await?;
    // Fail early: an authorization error is easier to read in the terminal than in the browser.
    api.get_json::<Page<PlacementListItem>>("placements", &[("limit", Some("1"))])
        .await?;
    let listener =
        HttpListener::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, args.port)), None).await?;
    let password = proof::generate_challenge()?;
    let url = format!("{}/#token={password}", listener.url());
    output::print_line(&url)?;
    output::print_diagnostic("Serving the dashboard until Ctrl-C.");
    if !args.no_browser {
        open_browser(&url);
    }
    let proxy = Router::new()
        .route("/api/v1/{*rest}", any(proxy_request))
        .with_state(Arc::new(DashboardProxy { api, password }));
    let router = landfall_server::build_dashboard_router()
        .merge(proxy)
        .layer(DefaultBodyLimit::max(limits::MAX_BODY_BYTES));
    listener.serve(router, CancellationToken::new()).await;
    Ok(())
}

fn open_browser(url: &str) {
    let opener = if cfg!(target_os = "macos") {
        "open"
    } else {
        "xdg-open"
    };
    if tokio::process::Command::new(opener)
        .arg(url)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .is_err()
    {
        output::print_diagnostic("Open that address in a browser.");
    }
}

async fn proxy_request(
    State(proxy): State<Arc<DashboardProxy>>,
    request: Request,
) -> Result<Response, HttpError> {
    let token = landfall_server::extract_token(request.headers()).unwrap_or_default();
    // Compare digests, so that timing reveals nothing about the password.
    if digest(&SHA256, token.as_bytes()).as_ref()
        != digest(&SHA256, proxy.password.as_bytes()).as_ref()
    {
        return Err(HttpError::new(
            StatusCode::UNAUTHORIZED,
            "open the address that `landfall dashboard` printed",
        ));
    }
    let method = request.method().clone();
    let uri = request.uri().clone();
    let target = uri
        .path_and_query()
        .and_then(|path_and_query| path_and_query.as_str().strip_prefix("/api/v1/"));
    // Behind the hub's service proxy, path traversal would reach the hub's API with the user's
    // credentials.
    let target = target.filter(|_| !uri.path().contains("..") && !uri.path().contains('%'));
    let target = target.ok_or_else(|| HttpError::new(StatusCode::NOT_FOUND, "no such route"))?;

    let response = proxy
        .api
        .send_request(method, target, Bytes::from_request(request, &()).await?)
        .await;
    Ok(response
        .map_err(|error| HttpError::new(StatusCode::BAD_GATEWAY, format_error_chain(&error)))?
        .map(Body::new))
}
