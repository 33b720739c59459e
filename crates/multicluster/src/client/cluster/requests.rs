//! Single requests with raw JSON bodies. No request is retried or logged.

use bytes::Bytes;
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use crate::{
    Cluster, Error, ResourcePath,
    client::{error::decode_json, transport::ResponseBody},
};

/// Far above etcd's size limit for an object.
const MAX_RESPONSE_BYTES: usize = 32 << 20;

pub(crate) mod accept {
    pub const JSON: &str = "application/json";
    pub const METADATA: &str =
        "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
    pub const METADATA_LIST: &str =
        "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
}

/// The field manager of a write, and the content of its response.
#[derive(Clone, Copy, Debug)]
pub struct WriteOptions<'a> {
    field_manager: &'a str,
    accept: &'static str,
}

impl<'a> WriteOptions<'a> {
    /// Creates options for a write by `field_manager` whose response is the whole object.
    pub const fn new(field_manager: &'a str) -> Self {
        Self {
            field_manager,
            accept: accept::JSON,
        }
    }

    /// Requests only `metadata` in the response.
    pub const fn metadata_only(self) -> Self {
        Self {
            accept: accept::METADATA,
            ..self
        }
    }
}

/// Each method decodes the response as any `T`; [`serde::de::IgnoredAny`] discards it.
impl Cluster {
    /// Reads one object.
    pub async fn get<T: DeserializeOwned>(&self, path: &ResourcePath) -> Result<T, Error> {
        self.send_and_decode(build_get_request(path.build_url(&[])?, accept::JSON)?)
            .await
    }

    /// Reads one object. Returns `None` for a 404.
    pub async fn get_opt<T: DeserializeOwned>(
        &self,
        path: &ResourcePath,
    ) -> Result<Option<T>, Error> {
        map_not_found_to_none(self.get(path).await)
    }

    /// Performs a server-side apply that takes ownership of conflicting fields.
    ///
    /// `metadata.uid` or `metadata.resourceVersion` in `json` is a precondition. A
    /// `resourceVersion` of `"1"` creates a missing object and conflicts with an existing one.
    pub async fn apply<T: DeserializeOwned>(
        &self,
        path: &ResourcePath,
        json: impl Into<Bytes>,
        options: WriteOptions<'_>,
    ) -> Result<T, Error> {
        let url = path.build_url(&[("fieldManager", options.field_manager), ("force", "true")])?;
        self.send_and_decode(build_write_request(
            Method::PATCH,
            url,
            "application/apply-patch+yaml",
            options.accept,
            escape_for_yaml(json.into()),
        )?)
        .await
    }

    /// Sends a JSON merge patch. `metadata.uid` or `metadata.resourceVersion` in `json` is a
    /// precondition.
    pub async fn merge_patch<T: DeserializeOwned>(
        &self,
        path: &ResourcePath,
        json: impl Into<Bytes>,
        options: WriteOptions<'_>,
    ) -> Result<T, Error> {
        self.send_write(
            Method::PATCH,
            "application/merge-patch+json",
            path,
            json.into(),
            options,
        )
        .await
    }

    /// Posts to a collection, or to a subresource such as `eviction`.
    pub async fn create<T: DeserializeOwned>(
        &self,
        path: &ResourcePath,
        json: impl Into<Bytes>,
        options: WriteOptions<'_>,
    ) -> Result<T, Error> {
        self.send_write(Method::POST, accept::JSON, path, json.into(), options)
            .await
    }

    /// Replaces an object, if `metadata.resourceVersion` in `json` is still current.
    pub async fn replace<T: DeserializeOwned>(
        &self,
        path: &ResourcePath,
        json: impl Into<Bytes>,
        options: WriteOptions<'_>,
    ) -> Result<T, Error> {
        self.send_write(Method::PUT, accept::JSON, path, json.into(), options)
            .await
    }

    /// Deletes an object, and its dependents in the background. Returns whether the object existed.
    ///
    /// If `uid` is set, an object with the same name and another UID is not deleted and causes a
    /// conflict.
    pub async fn delete(&self, path: &ResourcePath, uid: Option<&str>) -> Result<bool, Error> {
        self.send_delete(path, json!({"uid": uid})).await
    }

    /// Like [`Cluster::delete`], but any change since `resource_version` causes a conflict.
    pub async fn delete_version(
        &self,
        path: &ResourcePath,
        resource_version: &str,
    ) -> Result<bool, Error> {
        self.send_delete(path, json!({"resourceVersion": resource_version}))
            .await
    }

    async fn send_delete(
        &self,
        path: &ResourcePath,
        preconditions: serde_json::Value,
    ) -> Result<bool, Error> {
        if !path.is_object() {
            return Err(Error::InvalidRequest(
                "delete needs the path of one object, not of a collection".into(),
            ));
        }
        let options =
            json!({"propagationPolicy": "Background", "preconditions": preconditions}).to_string();
        let request = build_write_request(
            Method::DELETE,
            path.build_url(&[])?,
            accept::JSON,
            accept::JSON,
            options.into(),
        )?;
        Ok(map_not_found_to_none(self.send_and_decode::<IgnoredAny>(request).await)?.is_some())
    }

    async fn send_write<T: DeserializeOwned>(
        &self,
        method: Method,
        content_type: &'static str,
        path: &ResourcePath,
        body: Bytes,
        options: WriteOptions<'_>,
    ) -> Result<T, Error> {
        let url = path.build_url(&[("fieldManager", options.field_manager)])?;
        self.send_and_decode(build_write_request(
            method,
            url,
            content_type,
            options.accept,
            body,
        )?)
        .await
    }

    pub(crate) async fn send_and_decode<T: DeserializeOwned>(
        &self,
        request: Request<Body>,
    ) -> Result<T, Error> {
        read_json(self.connection_slot().send(request).await?).await
    }

    /// Sends `request`, and returns the unread body of a successful response.
    pub(crate) async fn send_streaming(
        &self,
        request: Request<Body>,
    ) -> Result<ResponseBody, Error> {
        check_status(self.connection_slot().send(request).await?).await
    }
}

/// The server parses an apply patch as YAML, which folds or rejects some characters that JSON
/// allows unescaped.
fn escape_for_yaml(json: Bytes) -> Bytes {
    let is_special = |character| {
        matches!(
            character,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    if json.is_ascii() && !json.contains(&0x7f) {
        return json;
    }
    let Ok(text) = str::from_utf8(&json) else {
        return json;
    };
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_special(character) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(character)))
        } else {
            escaped.push(character)
        }
    }
    escaped.into()
}

pub(super) fn map_not_found_to_none<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    result.map(Some).or_else(|error| {
        if error.is_not_found() {
            Ok(None)
        } else {
            Err(error)
        }
    })
}

pub(crate) fn build_get_request(url: String, accept: &'static str) -> Result<Request<Body>, Error> {
    let request =
        Request::get(url).header(header::ACCEPT, header::HeaderValue::from_static(accept));
    request
        .body(Body::empty())
        .map_err(|error| Error::InvalidRequest(error.to_string()))
}

fn build_write_request(
    method: Method,
    url: String,
    content_type: &'static str,
    accept: &'static str,
    body: Bytes,
) -> Result<Request<Body>, Error> {
    let mut request = build_get_request(url, accept)?.map(|_| Body::from(body));
    *request.method_mut() = method;
    request.headers_mut().insert(
        header::CONTENT_TYPE,
        header::HeaderValue::from_static(content_type),
    );
    Ok(request)
}

pub(super) async fn read_json<T: DeserializeOwned>(
    response: Response<ResponseBody>,
) -> Result<T, Error> {
    decode_json(&read_body(check_status(response).await?).await?).map_err(Error::Decode)
}

async fn check_status(response: Response<ResponseBody>) -> Result<ResponseBody, Error> {
    let (parts, body) = response.into_parts();
    if parts.status.is_success() {
        return Ok(body);
    }
    let mut error = Error::from_status(
        parts.status.as_u16(),
        &read_body(body).await.unwrap_or_default(),
    );
    if let (Error::Api(error), Some(seconds)) = (&mut error, parts.headers.get(header::RETRY_AFTER))
    {
        error.retry_after = seconds
            .to_str()
            .ok()
            .and_then(|text| text.parse().ok())
            .map(std::time::Duration::from_secs);
    }
    Err(error)
}

async fn read_body(body: ResponseBody) -> Result<Bytes, Error> {
    let collected = Limited::new(body, MAX_RESPONSE_BYTES)
        .collect()
        .await
        .map_err(|error| {
            error.downcast().map_or_else(
                |_| Error::Decode("the body is larger than 32 MiB".into()),
                |error| *error,
            )
        })?;
    Ok(collected.to_bytes())
}
