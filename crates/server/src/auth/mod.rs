//! Authenticates requests, and authorizes them against the hub's RBAC.

mod cache;
pub mod certificate;
mod reviews;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, HeaderName, StatusCode, header::AUTHORIZATION};
use landfall_api::report::Visibility;
pub use reviews::AuthReviewer;

use crate::{HttpError, limits};

/// The header that carries the token through the API server's service proxy, which consumes
/// `Authorization`.
pub const TOKEN_HEADER: HeaderName = HeaderName::from_static("landfall-token");

/// The resource name of MemberCluster.
pub const MEMBER_CLUSTERS: &str = "memberclusters";
/// The resource name of SelectiveDeployment.
pub const SELECTIVE_DEPLOYMENTS: &str = "selectivedeployments";
/// The resource name of FleetRole.
pub const FLEET_ROLES: &str = "fleetroles";
/// The resource name of FleetRoleBinding.
pub const FLEET_ROLE_BINDINGS: &str = "fleetrolebindings";

/// A user's identity, as in a TokenReview.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct UserInfo {
    pub name: String,
    uid: Option<String>,
    groups: Vec<String>,
    extra: Option<BTreeMap<String, Vec<String>>>,
}

/// A verb on one of Landfall's resources.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Permission {
    verb: &'static str,
    resource: &'static str,
    namespace: Option<String>,
    name: Option<String>,
}

impl Permission {
    /// The permission to list `resource` in all namespaces.
    pub fn list(resource: &'static str) -> Self {
        Self {
            verb: "list",
            resource,
            namespace: None,
            name: None,
        }
    }

    /// The permission to create `resource` in all namespaces.
    pub fn create(resource: &'static str) -> Self {
        Self {
            verb: "create",
            ..Self::list(resource)
        }
    }

    /// The permission to get the `resource` called `name`.
    pub fn get(resource: &'static str, name: &str) -> Self {
        Self {
            verb: "get",
            name: Some(name.into()),
            ..Self::list(resource)
        }
    }

    /// Restricts the permission to `namespace`.
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self {
            namespace: Some(namespace.into()),
            ..self
        }
    }

    /// No object has a longer name, and the check limits the size of cache keys.
    fn has_valid_name_lengths(&self) -> bool {
        self.namespace
            .iter()
            .chain(&self.name)
            .all(|name| name.len() <= 253)
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if let Some(name) = &self.name {
            write!(f, " {name:?}")?;
        }
        if let Some(namespace) = &self.namespace {
            write!(f, " in namespace {namespace:?}")?;
        }
        Ok(())
    }
}

/// A user that the hub has authenticated.
#[derive(Clone)]
pub struct AuthenticatedUser {
    pub info: Arc<UserInfo>,
    reviewer: Arc<AuthReviewer>,
}

impl AuthenticatedUser {
    /// Authenticates the token in `headers`.
    pub async fn from_headers(
        headers: &HeaderMap,
        reviewer: &Arc<AuthReviewer>,
    ) -> Result<Self, HttpError> {
        let token = extract_token(headers).ok_or_else(|| {
            HttpError::unauthorized(
                "the request has no token; send a hub token in `Authorization: Bearer TOKEN`",
            )
        })?;
        Ok(Self {
            info: reviewer.authenticate_token(token).await?,
            reviewer: reviewer.clone(),
        })
    }

    /// Returns whether the user has `permission` on the hub.
    pub async fn is_allowed(&self, permission: &Permission) -> Result<bool, HttpError> {
        if !permission.has_valid_name_lengths() {
            return Err(HttpError::bad_request(
                "a name or namespace is longer than 253 characters",
            ));
        }
        self.reviewer.is_allowed(&self.info, permission).await
    }

    /// Fails with 403 unless the user has `permission`.
    pub async fn require_permission(&self, permission: Permission) -> Result<(), HttpError> {
        if self.is_allowed(&permission).await? {
            return Ok(());
        }
        let detail = format!(
            "user {:?} may not {permission} on the hub; request the permission from the hub's \
             administrator",
            self.info.name
        );
        Err(HttpError::new(StatusCode::FORBIDDEN, detail))
    }

    /// Returns [`Visibility::Fleet`] if the user may list MemberClusters.
    pub async fn get_visibility(&self) -> Result<Visibility, HttpError> {
        Ok(
            if self.is_allowed(&Permission::list(MEMBER_CLUSTERS)).await? {
                Visibility::Fleet
            } else {
                Visibility::StatusOnly
            },
        )
    }

    /// Returns the subset of `namespaces` in which the user may list SelectiveDeployments.
    pub async fn filter_readable_namespaces(
        &self,
        namespaces: BTreeSet<String>,
    ) -> Result<BTreeSet<String>, HttpError> {
        if self
            .is_allowed(&Permission::list(SELECTIVE_DEPLOYMENTS))
            .await?
        {
            return Ok(namespaces);
        }
        let checks = stream::iter(namespaces).map(|namespace| async move {
            Ok(self
                .is_allowed(&Permission::list(SELECTIVE_DEPLOYMENTS).in_namespace(&namespace))
                .await?
                .then_some(namespace))
        });
        // Use at most half of the permits, so that one long list does not delay other users.
        let checked = checks.buffer_unordered(limits::MAX_CONCURRENT_REVIEWS / 2);
        checked
            .try_filter_map(|namespace| std::future::ready(Ok(namespace)))
            .try_collect()
            .await
    }
}

/// Returns the token in [`TOKEN_HEADER`], or else the bearer token in `Authorization`.
pub fn extract_token(headers: &HeaderMap) -> Option<&str> {
    let token = match headers.get(TOKEN_HEADER) {
        Some(token) => token.to_str().ok()?,
        None => {
            let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then_some(token)?
        }
    };
    Some(token.trim()).filter(|token| !token.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bearer_tokens_are_extracted() {
        let cases = [
            ("Bearer a", Some("a")),
            ("bearer  a", Some("a")),
            ("Bearer ", None),
            ("Basic a", None),
            ("a", None),
        ];
        for (header, expected) in cases {
            assert_eq!(
                extract_token(&HeaderMap::from_iter([(
                    AUTHORIZATION,
                    header.parse().unwrap()
                )])),
                expected
            );
        }
    }
}
