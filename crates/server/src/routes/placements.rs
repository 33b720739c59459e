//! Handlers for the status, metrics, explanations and plans of SelectiveDeployments.

use axum::{
    Extension, Json,
    body::Bytes,
    extract::{FromRequest, Path, Request, State},
};
use kube::ResourceExt;
use landfall_api::report::{
    MemberExplanation, Page, PlacementDetail, PlacementFilter, PlacementListItem, PlacementMetrics,
    PlacementQuery, PlanReport,
};

use super::{
    AppState, AppStateExtractor, JsonResult,
    query::{PathParams, QueryParams},
};
use crate::{
    HttpError,
    auth::{AuthenticatedUser, MEMBER_CLUSTERS, Permission, SELECTIVE_DEPLOYMENTS},
    plan_request,
};

/// `GET /placements`.
pub async fn list_placements(
    State(app): AppStateExtractor,
    caller: Extension<AuthenticatedUser>,
    params: QueryParams,
) -> JsonResult<Page<PlacementListItem>> {
    let filter = authorize_list(&app, &caller, &params).await?;
    app.read_view(move |view| Json(view.list_placements(&filter, &params.cursor)))
        .await
}

/// `GET /metrics` under `/api/v1`.
pub async fn list_placement_metrics(
    State(app): AppStateExtractor,
    caller: Extension<AuthenticatedUser>,
    params: QueryParams,
) -> JsonResult<Page<PlacementMetrics>> {
    let filter = authorize_list(&app, &caller, &params).await?;
    app.read_view(move |view| Json(view.list_placement_metrics(&filter, &params.cursor)))
        .await
}

/// `GET /placements/{namespace}/{name}`.
pub async fn get_placement(
    State(app): AppStateExtractor,
    caller: Extension<AuthenticatedUser>,
    names: PathParams<(String, String)>,
    params: QueryParams,
) -> JsonResult<PlacementDetail> {
    let query = authorize_get(&caller, names, &params).await?;
    app.read_view(move |view| {
        view.get_placement(&query)
            .map(Json)
            .ok_or_else(|| build_not_found_error(&query))
    })
    .await?
}

/// `GET /placements/{namespace}/{name}/explain`.
pub async fn explain_placement(
    State(app): AppStateExtractor,
    caller: Extension<AuthenticatedUser>,
    names: PathParams<(String, String)>,
    params: QueryParams,
) -> JsonResult<Page<MemberExplanation>> {
    let query = authorize_get(&caller, names, &params).await?;
    let permit = app.computation_quota.try_acquire(&caller.info.name)?;
    app.read_view(move |view| {
        // The task holds the permit, because it continues if the client disconnects.
        let _permit = permit;
        view.explain_placement(&query, &params.cursor)
            .map(Json)
            .ok_or_else(|| build_not_found_error(&query))
    })
    .await?
}

/// `POST /plan`. A plan reveals what creating the object and reading its status would, so it
/// requires both permissions.
pub async fn plan_deployment(
    State(app): AppStateExtractor,
    caller: Extension<AuthenticatedUser>,
    params: QueryParams,
    request: Request,
) -> JsonResult<PlanReport> {
    let permit = app.computation_quota.try_acquire(&caller.info.name)?;
    let body = Bytes::from_request(request, &()).await?;
    let permit = (
        permit,
        app.plan_queue.acquire_permit(&caller.info.name).await?,
    );
    let parse = move || {
        (
            plan_request::parse_plan_request(&body, params.namespace.as_deref()),
            permit,
        )
    };
    let (proposed, permit) = super::run_blocking("parse_plan_request", parse).await?;
    let proposed = proposed?;

    let namespace = proposed.namespace().unwrap_or_default();
    caller
        .require_permission(Permission::create(SELECTIVE_DEPLOYMENTS).in_namespace(&namespace))
        .await?;
    caller
        .require_permission(
            Permission::get(SELECTIVE_DEPLOYMENTS, &proposed.name_any()).in_namespace(&namespace),
        )
        .await?;
    let visibility = caller.get_visibility().await?;
    app.read_view(move |view| {
        let _permit = permit;
        view.plan_deployment(proposed, visibility)
            .map(Json)
            .map_err(|error| HttpError::unavailable(error.0))
    })
    .await?
}

/// Returns the filter for `params`, restricted to the namespaces that the caller may list.
async fn authorize_list(
    app: &AppState,
    caller: &AuthenticatedUser,
    params: &QueryParams,
) -> Result<PlacementFilter, HttpError> {
    if params.node.is_some() {
        // Otherwise a caller could use the filter to test whether a node name exists.
        caller
            .require_permission(Permission::list(MEMBER_CLUSTERS))
            .await?;
    }
    let namespaces = match &params.namespace {
        Some(namespace) => {
            caller
                .require_permission(Permission::list(SELECTIVE_DEPLOYMENTS).in_namespace(namespace))
                .await?;
            Some([namespace.clone()].into())
        }
        None if caller
            .is_allowed(&Permission::list(SELECTIVE_DEPLOYMENTS))
            .await? =>
        {
            None
        }
        None => Some(
            caller
                .filter_readable_namespaces(app.read_view(|view| view.list_tenants()).await?)
                .await?,
        ),
    };
    Ok(PlacementFilter {
        namespaces,
        cluster: params.cluster.clone(),
        node: params.node.clone(),
    })
}

/// Returns the query for the SelectiveDeployment in `names`, if the caller may get it.
async fn authorize_get(
    caller: &AuthenticatedUser,
    names: PathParams<(String, String)>,
    params: &QueryParams,
) -> Result<PlacementQuery, HttpError> {
    let Path((namespace, name)) = names?;
    caller
        .require_permission(Permission::get(SELECTIVE_DEPLOYMENTS, &name).in_namespace(&namespace))
        .await?;
    Ok(PlacementQuery {
        namespace,
        name,
        cluster: params.cluster.clone(),
        visibility: caller.get_visibility().await?,
    })
}

fn build_not_found_error(
    PlacementQuery {
        namespace, name, ..
    }: &PlacementQuery,
) -> HttpError {
    HttpError::not_found(format!(
        "no SelectiveDeployment is named {name:?} in namespace {namespace:?}"
    ))
}
