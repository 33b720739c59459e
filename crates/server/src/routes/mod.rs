//! The router. Each route under `/api` authorizes the caller, then reads the [`FleetView`].

pub mod assets;
mod events;
mod fleet;
mod placements;
mod query;
mod unauthenticated;

use std::sync::Arc;

use axum::{
    Router,
    body::to_bytes,
    extract::{DefaultBodyLimit, Request, State},
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};
use http::{HeaderValue, StatusCode, header};
use landfall_api::report::FleetView;
use tokio::{sync::Mutex, task::yield_now};
use tower_http::{CompressionLevel, compression::CompressionLayer};

use crate::{
    HttpError, RouterConfig,
    auth::{AuthReviewer, AuthenticatedUser},
    connections::ConnectionState,
    limits,
    plan_queue::PlanQueue,
    quota::ConcurrencyQuota,
};

struct AppState {
    config: RouterConfig,
    reviewer: Arc<AuthReviewer>,
    computation_quota: ConcurrencyQuota,
    plan_queue: PlanQueue,
    stream_quota: ConcurrencyQuota,
}

type AppStateExtractor = State<Arc<AppState>>;
type JsonResult<T> = Result<axum::Json<T>, HttpError>;

/// Builds the router with every route that `landfall run` serves.
pub fn build_router(config: RouterConfig) -> Router {
    let app = Arc::new(AppState {
        reviewer: Arc::new(AuthReviewer::new(config.hub.clone())),
        computation_quota: ConcurrencyQuota::new(
            "plans and explanations",
            limits::CONCURRENT_COMPUTATIONS,
        ),
        plan_queue: PlanQueue::default(),
        stream_quota: ConcurrencyQuota::new("event streams", limits::CONCURRENT_STREAMS),
        config,
    });
    let api = Router::new()
        .route("/clusters", get(fleet::list_clusters))
        .route("/clusters/{name}", get(fleet::get_cluster))
        .route("/nodes", get(fleet::list_nodes))
        .route("/access", get(fleet::list_access_grants))
        .route("/orphans", get(fleet::list_orphans))
        .route("/placements", get(placements::list_placements))
        .route(
            "/placements/{namespace}/{name}",
            get(placements::get_placement),
        )
        .route(
            "/placements/{namespace}/{name}/explain",
            get(placements::explain_placement),
        )
        .route("/metrics", get(placements::list_placement_metrics))
        .route("/plan", post(placements::plan_deployment))
        .route("/events", get(events::stream_events))
        .route_layer(middleware::from_fn_with_state(
            app.clone(),
            authenticate_request,
        ))
        .layer(DefaultBodyLimit::max(limits::MAX_BODY_BYTES));
    let build_compression_layer = || CompressionLayer::new().quality(CompressionLevel::Fastest);
    let anonymous = Router::new()
        .route("/metrics", get(unauthenticated::get_prometheus_metrics))
        .route("/openapi.json", get(unauthenticated::get_openapi_document))
        .route("/proof", get(unauthenticated::get_proof))
        .with_state(app.clone())
        .merge(assets::build_dashboard_router())
        .layer(build_compression_layer())
        .layer(middleware::from_fn_with_state(
            Arc::default(),
            serialize_requests,
        ));
    Router::new()
        .nest("/api/v1", api.layer(build_compression_layer()))
        .route("/healthz", get(unauthenticated::get_liveness))
        .route("/readyz", get(unauthenticated::get_readiness))
        .with_state(app)
        .merge(anonymous)
        .fallback(async || HttpError::not_found("no such route; /openapi.json lists them"))
        .method_not_allowed_fallback(async || {
            HttpError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this route does not support the method; see /openapi.json",
            )
        })
}

/// Middleware that builds one complete response at a time, and lets other tasks run in between.
/// Anyone can request these routes, and they cost far more than a probe, which would otherwise wait
/// for one response to every open connection.
async fn serialize_requests(
    State(lock): State<Arc<Mutex<()>>>,
    request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let _guard = lock.lock().await;
    yield_now().await;
    let (parts, body) = next.run(request).await.into_parts();
    let bytes = to_bytes(body, usize::MAX)
        .await
        .map_err(HttpError::internal)?;
    Ok(Response::from_parts(parts, bytes.into()))
}

/// Middleware that rejects unauthenticated requests, and all requests until the caches are synced.
/// It also applies the response timeout.
async fn authenticate_request(
    State(app): AppStateExtractor,
    mut request: Request,
    next: Next,
) -> Result<Response, HttpError> {
    let caller = AuthenticatedUser::from_headers(request.headers(), &app.reviewer).await?;
    if let Some(connection) = request.extensions().get::<Arc<ConnectionState>>() {
        connection.mark_authenticated();
    }
    app.require_ready()?;
    request.extensions_mut().insert(caller);
    let mut response = tokio::time::timeout(limits::RESPONSE_TIMEOUT, next.run(request))
        .await
        .map_err(|_| {
            let detail = format!(
                "the request did not complete within {:?}",
                limits::RESPONSE_TIMEOUT
            );
            HttpError::new(StatusCode::REQUEST_TIMEOUT, detail)
        })?;
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

impl AppState {
    fn require_ready(&self) -> Result<(), HttpError> {
        let is_ready = self.config.view.is_ready();
        is_ready.then_some(()).ok_or_else(|| {
            HttpError::unavailable("the hub's caches are not synced yet; retry later")
        })
    }

    /// Calls `read` on the blocking pool, because the view may wait for the controllers' lock.
    async fn read_view<T: Send + 'static>(
        &self,
        read: impl FnOnce(&dyn FleetView) -> T + Send + 'static,
    ) -> Result<T, HttpError> {
        let view = self.config.view.clone();
        run_blocking("read_view", move || read(&*view)).await
    }
}

/// Runs `task` on the blocking pool, in a span that records `name`. A panic becomes a 500.
async fn run_blocking<T: Send + 'static>(
    name: &'static str,
    task: impl FnOnce() -> T + Send + 'static,
) -> Result<T, HttpError> {
    let span = tracing::debug_span!("blocking_task", name);
    tokio::task::spawn_blocking(move || span.in_scope(task))
        .await
        .map_err(HttpError::internal)
}
