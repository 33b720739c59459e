//! Handlers for members, nodes, grants and orphans.

use axum::{
    Extension, Json,
    extract::{Path, State},
};
use landfall_api::report::{
    AccessGrant, ClusterReport, NodeReport, OrphanReport, Page, Visibility,
};

use super::{
    AppStateExtractor, JsonResult,
    query::{PathParams, QueryParams},
};
use crate::{
    HttpError,
    auth::{AuthenticatedUser, FLEET_ROLE_BINDINGS, FLEET_ROLES, MEMBER_CLUSTERS, Permission},
};

/// `GET /clusters`. The list is empty unless the caller may list MemberClusters.
pub async fn list_clusters(
    State(app): AppStateExtractor,
    caller: Extension<AuthenticatedUser>,
    params: QueryParams,
) -> JsonResult<Page<ClusterReport>> {
    if caller.get_visibility().await? != Visibility::Fleet {
        return Ok(Json::default());
    }
    app.read_view(move |view| Json(view.list_clusters(&params.cursor)))
        .await
}

/// `GET /clusters/{name}`. Requires permission to get that MemberCluster.
pub async fn get_cluster(
    State(app): AppStateExtractor,
    caller: Extension<AuthenticatedUser>,
    name: PathParams<String>,
) -> JsonResult<ClusterReport> {
    let Path(name) = name?;
    caller
        .require_permission(Permission::get(MEMBER_CLUSTERS, &name))
        .await?;
    let not_found = HttpError::not_found(format!("no member is named {name:?}"));
    app.read_view(move |view| view.get_cluster(&name))
        .await?
        .map(Json)
        .ok_or(not_found)
}

/// `GET /nodes`. Requires permission to list MemberClusters, or to get the one in `cluster`.
pub async fn list_nodes(
    State(app): AppStateExtractor,
    caller: Extension<AuthenticatedUser>,
    params: QueryParams,
) -> JsonResult<Page<NodeReport>> {
    match (caller.get_visibility().await?, &params.cluster) {
        (Visibility::Fleet, _) => {}
        (Visibility::StatusOnly, Some(cluster)) => {
            caller
                .require_permission(Permission::get(MEMBER_CLUSTERS, cluster))
                .await?
        }
        (Visibility::StatusOnly, None) => return Ok(Json::default()),
    }
    app.read_view(move |view| Json(view.list_nodes(params.cluster.as_deref(), &params.cursor)))
        .await
}

/// `GET /access`. The list is empty unless the caller may list FleetRoleBindings, and rules are
/// omitted unless the caller may list FleetRoles.
pub async fn list_access_grants(
    State(app): AppStateExtractor,
    caller: Extension<AuthenticatedUser>,
    params: QueryParams,
) -> JsonResult<Page<AccessGrant>> {
    if !caller
        .is_allowed(&Permission::list(FLEET_ROLE_BINDINGS))
        .await?
    {
        return Ok(Json::default());
    }
    let may_read_rules = caller.is_allowed(&Permission::list(FLEET_ROLES)).await?;
    let grants = app
        .read_view(|view| view.list_access_grants())
        .await?
        .into_iter()
        .filter(|grant| grant.name > params.cursor.after);
    let visible_grants = grants.filter_map(|mut grant| {
        if !may_read_rules {
            grant.rules.clear();
        }
        if let Some(cluster) = &params.cluster {
            grant.clusters.retain(|member| member.name == *cluster);
        }
        (params.cluster.is_none() || !grant.clusters.is_empty()).then_some(grant)
    });
    Ok(Json(
        params
            .cursor
            .take_page(visible_grants, |grant| grant.name.clone()),
    ))
}

/// `GET /orphans`. An orphan reveals a member and a tenant, so the caller must be allowed to read
/// both.
pub async fn list_orphans(
    State(app): AppStateExtractor,
    caller: Extension<AuthenticatedUser>,
    params: QueryParams,
) -> JsonResult<Page<OrphanReport>> {
    if caller.get_visibility().await? != Visibility::Fleet {
        return Ok(Json::default());
    }
    let mut orphans = app.read_view(|view| view.list_orphans()).await?;
    orphans.retain(|orphan| {
        params
            .cluster
            .as_ref()
            .is_none_or(|cluster| *cluster == orphan.cluster)
            && params
                .namespace
                .as_ref()
                .is_none_or(|namespace| *namespace == orphan.namespace)
            && orphan.to_page_key() > params.cursor.after
    });
    let readable = caller
        .filter_readable_namespaces(
            orphans
                .iter()
                .map(|orphan| orphan.namespace.clone())
                .collect(),
        )
        .await?;
    orphans.retain(|orphan| readable.contains(&orphan.namespace));
    orphans.sort_by_cached_key(OrphanReport::to_page_key);
    Ok(Json(
        params.cursor.take_page(orphans, OrphanReport::to_page_key),
    ))
}
