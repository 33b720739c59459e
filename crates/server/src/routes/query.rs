//! Extractors for query and path parameters.

use axum::extract::{FromRequestParts, Query};
use http::request::Parts;
use landfall_api::report::PageCursor;
use serde::Deserialize;

use crate::{HttpError, limits};

/// The query parameters of all routes. An empty value counts as absent.
pub struct QueryParams {
    pub namespace: Option<String>,
    pub cluster: Option<String>,
    pub node: Option<String>,
    pub cursor: PageCursor,
}

/// Unknown parameters are rejected, because ignoring a misspelt filter would return unfiltered
/// results.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawQueryParams {
    namespace: Option<String>,
    cluster: Option<String>,
    node: Option<String>,
    limit: Option<String>,
    r#continue: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for QueryParams {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, HttpError> {
        let Query(raw) = Query::<RawQueryParams>::try_from_uri(&parts.uri)?;
        let filter_empty = |value: Option<String>| value.filter(|value| !value.is_empty());
        let limit = match filter_empty(raw.limit).map(|limit| limit.parse()) {
            None => limits::DEFAULT_PAGE_SIZE,
            Some(Ok(limit @ 1..=limits::MAX_PAGE_SIZE)) => limit,
            Some(_) => {
                return Err(HttpError::bad_request(format!(
                    "limit must be from 1 to {}",
                    limits::MAX_PAGE_SIZE
                )));
            }
        };
        Ok(Self {
            namespace: filter_empty(raw.namespace),
            cluster: filter_empty(raw.cluster),
            node: filter_empty(raw.node),
            cursor: PageCursor {
                after: raw.r#continue.unwrap_or_default(),
                limit,
            },
        })
    }
}

/// Path parameters. The handler unwraps them with `?`, so that a rejection becomes an
/// [`HttpError`].
pub type PathParams<T> = Result<axum::extract::Path<T>, axum::extract::rejection::PathRejection>;
