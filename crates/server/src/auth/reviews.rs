//! Sends TokenReviews and SubjectAccessReviews to the hub, and caches the results.

use std::sync::Arc;

use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec},
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    core::v1::ConfigMap,
};
use kube::{Api, Client, api::PostParams};
use ring::digest::{SHA256, digest};
use rustls::pki_types::UnixTime;
use tokio::{sync::Semaphore, time::timeout};

use super::{
    Permission, UserInfo,
    cache::TtlCache,
    certificate::{self, ClientCaVerifier},
};
use crate::{HttpError, limits};

/// Delegates authentication and authorization to the hub.
pub struct AuthReviewer {
    hub: Client,
    /// Keyed by the token's digest, so that no token is retained. Rejections are cached too.
    users: TtlCache<Vec<u8>, Result<Arc<UserInfo>, HttpError>>,
    decisions: TtlCache<(Arc<UserInfo>, Permission), bool>,
    client_ca: TtlCache<(), Option<ClientCaVerifier>>,
    /// Separate from `authorization_permits`, so that a flood of invalid tokens does not delay
    /// authenticated users.
    authentication_permits: Semaphore,
    authorization_permits: Semaphore,
}

impl AuthReviewer {
    /// Creates a reviewer with empty caches.
    pub fn new(hub: Client) -> Self {
        Self {
            hub,
            users: TtlCache::new(limits::REVIEW_CACHE_TTL, limits::REVIEW_CACHE_CAPACITY),
            decisions: TtlCache::new(limits::REVIEW_CACHE_TTL, limits::REVIEW_CACHE_CAPACITY),
            client_ca: TtlCache::new(limits::REVIEW_CACHE_TTL, 1),
            authentication_permits: Semaphore::new(limits::MAX_CONCURRENT_REVIEWS),
            authorization_permits: Semaphore::new(limits::MAX_CONCURRENT_REVIEWS),
        }
    }

    /// Returns the user of `token`, which is a hub token or a certificate token.
    pub async fn authenticate_token(&self, token: &str) -> Result<Arc<UserInfo>, HttpError> {
        let review = || async {
            let user = if certificate::is_certificate_token(token) {
                let verifier = self
                    .client_ca
                    .get_or_fetch((), || self.read_client_ca())
                    .await?;
                let verifier = verifier
                    .ok_or_else(|| "the hub accepts no client certificates; use a token".into());
                verifier.and_then(|verifier| {
                    verifier
                        .verify_token(token, UnixTime::now())
                        .map_err(|error| error.to_string())
                })
            } else {
                self.review_token(token)
                    .await?
                    .ok_or_else(|| "the hub rejected the token".into())
            };
            Ok::<_, HttpError>(user.map(Arc::new).map_err(HttpError::unauthorized))
        };
        self.users
            .get_or_fetch(digest(&SHA256, token.as_bytes()).as_ref().to_vec(), review)
            .await?
    }

    /// Returns whether `user` has `permission` on the hub.
    pub async fn is_allowed(
        &self,
        user: &Arc<UserInfo>,
        permission: &Permission,
    ) -> Result<bool, HttpError> {
        self.decisions
            .get_or_fetch((user.clone(), permission.clone()), || {
                self.review_access(user, permission)
            })
            .await
    }

    async fn review_token(&self, token: &str) -> Result<Option<UserInfo>, HttpError> {
        let review = TokenReview {
            spec: TokenReviewSpec {
                token: Some(token.into()),
                audiences: None,
            },
            ..<_>::default()
        };
        let api = Api::all(self.hub.clone());
        let params = PostParams::default();
        let review = send_hub_request(
            &self.authentication_permits,
            HubRequestError::ReviewToken,
            api.create(&params, &review),
        )
        .await?;
        let user = review
            .status
            .filter(|status| status.authenticated == Some(true))
            .and_then(|status| status.user);
        Ok(user.map(|user| UserInfo {
            name: user.username.unwrap_or_default(),
            uid: user.uid,
            groups: user.groups.unwrap_or_default(),
            extra: user.extra,
        }))
    }

    async fn review_access(
        &self,
        user: &UserInfo,
        permission: &Permission,
    ) -> Result<bool, HttpError> {
        let spec = SubjectAccessReviewSpec {
            user: Some(user.name.clone()),
            uid: user.uid.clone(),
            groups: Some(user.groups.clone()),
            extra: user.extra.clone(),
            resource_attributes: Some(ResourceAttributes {
                group: Some("landfall.dev".into()),
                resource: Some(permission.resource.into()),
                verb: Some(permission.verb.into()),
                namespace: permission.namespace.clone(),
                name: permission.name.clone(),
                ..Default::default()
            }),
            non_resource_attributes: None,
        };
        let review = SubjectAccessReview {
            spec,
            ..Default::default()
        };
        let api = Api::all(self.hub.clone());
        let params = PostParams::default();
        let review = send_hub_request(
            &self.authorization_permits,
            HubRequestError::ReviewAccess,
            api.create(&params, &review),
        )
        .await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }

    /// Reads the client CA from the ConfigMap in which the hub publishes it for extension API
    /// servers.
    async fn read_client_ca(&self) -> Result<Option<ClientCaVerifier>, HttpError> {
        let api = Api::<ConfigMap>::namespaced(self.hub.clone(), "kube-system");
        let request = api.get_opt("extension-apiserver-authentication");
        let config_map = send_hub_request(
            &self.authentication_permits,
            HubRequestError::ReadClientCa,
            request,
        )
        .await?;
        Ok(config_map.and_then(|map| ClientCaVerifier::from_pem(map.data?.get("client-ca-file")?)))
    }
}

/// The request to the hub that failed. The cause is only logged, because the caller may be
/// unauthenticated.
#[derive(Clone, Copy, Debug, thiserror::Error)]
enum HubRequestError {
    #[error("the TokenReview request to the hub failed")]
    ReviewToken,
    #[error("the SubjectAccessReview request to the hub failed")]
    ReviewAccess,
    #[error("cannot read the hub's client CA")]
    ReadClientCa,
}

/// Sends `request` while holding one of `permits`. Fails closed: an error or timeout is logged and
/// returned as a 503 that names `failure`.
async fn send_hub_request<T>(
    permits: &Semaphore,
    failure: HubRequestError,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, HttpError> {
    let limited_request = async {
        let _permit = permits.acquire().await;
        request.await
    };
    let error = match timeout(limits::REVIEW_TIMEOUT, limited_request).await {
        Ok(Ok(response)) => return Ok(response),
        Ok(Err(error)) => error.to_string(),
        Err(elapsed) => elapsed.to_string(),
    };
    tracing::warn!(%error, "{failure}");
    Err(HttpError::unavailable(format!(
        "{failure}; retry, or see Landfall's log"
    )))
}
