//! The error of a request, and JSON decoding whose errors quote no string values.

use std::time::Duration;

use serde::{Deserialize, de::DeserializeOwned};

/// Any error, as returned by a [`Connector`](crate::Connector) or by the closures of an
/// [`ObjectController`](crate::ObjectController).
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

const MAX_MESSAGE_BYTES: usize = 2048;

/// The error of a request to a cluster. It never contains a request, an object or a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The API server responded with a failure status.
    #[error(transparent)]
    Api(ApiError),
    /// There is no connection, or the connection broke. A write may or may not have been committed.
    #[error("the cluster cannot be reached: {0}")]
    Unreachable(String),
    /// The request timed out. A write may or may not have been committed.
    #[error("the request to the cluster timed out")]
    Timeout,
    /// The [`Fence`](crate::Fence) is closed. Nothing was sent.
    #[error("this process is not the leader, so it does not write")]
    Fenced,
    /// The cluster was removed or replaced.
    #[error("the cluster is no longer registered")]
    Removed,
    /// The response does not decode as the requested type.
    #[error("cannot decode the cluster's response: {0}")]
    Decode(String),
    /// The request cannot be built. Nothing was sent.
    #[error("{0}")]
    InvalidRequest(String),
}

/// A failure `Status` from an API server.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status code.
    pub code: u16,
    /// The status reason, such as `NotFound` or `Invalid`; empty if the server sent none.
    pub reason: String,
    /// The server's message, truncated to 2 KiB.
    pub message: String,
    /// The delay before a retry that the server requested.
    pub retry_after: Option<Duration>,
}

impl Error {
    /// Returns the HTTP status code, if the server responded.
    pub fn code(&self) -> Option<u16> {
        self.as_api_error().map(|error| error.code)
    }

    /// Returns the server's failure status, if the server responded.
    pub fn as_api_error(&self) -> Option<&ApiError> {
        match self {
            Self::Api(error) => Some(error),
            _ => None,
        }
    }

    /// Returns the delay before a retry that the server requested.
    pub fn retry_after(&self) -> Option<Duration> {
        self.as_api_error()?.retry_after
    }

    /// Returns whether the status is 404: the object, its namespace or its kind does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Returns whether the status is 409: a precondition failed, or the object already exists.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Returns whether the cause is the connection or the server's condition, so that the same
    /// request may succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Api(error) => matches!(error.code, 401 | 408 | 410 | 429 | 500..),
            Self::Unreachable(_) | Self::Timeout | Self::Fenced | Self::Removed => true,
            Self::Decode(_) | Self::InvalidRequest(_) => false,
        }
    }

    /// Parses a failure response. A `body` that is not a `Status`, such as a proxy's error page, is
    /// omitted from the message.
    pub(crate) fn from_status(http_code: u16, body: &[u8]) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            code: Option<u16>,
            reason: String,
            message: String,
            details: Option<Details>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Details {
            retry_after_seconds: Option<u64>,
        }
        let Status {
            code,
            reason,
            mut message,
            details,
        } = serde_json::from_slice(body).unwrap_or_default();
        let code = code.unwrap_or(http_code);
        if message.is_empty() {
            message = format!("the server responded with HTTP {code}");
        }
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let retry_after = details
            .and_then(|details| details.retry_after_seconds)
            .map(Duration::from_secs);
        Self::Api(ApiError {
            code,
            reason,
            message,
            retry_after,
        })
    }

    pub(crate) fn from_transport(error: BoxError) -> Self {
        if error.is::<tower_http::timeout::TimeoutError>() {
            return Self::Timeout;
        }
        Self::Unreachable(format_root_cause(error.as_ref()))
    }
}

/// Returns the text of the innermost source of `error`, since the outer errors do not name the
/// cause.
pub(crate) fn format_root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// Decodes `json`. The error names the field and omits string values, which could be a Secret's
/// data.
pub(crate) fn decode_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    serde_json::from_slice(json).map_err(|error| describe_decode_error(&error, json))
}

fn describe_decode_error(error: &serde_json::Error, json: &[u8]) -> String {
    let text = error.to_string();
    let text = text
        .rsplit_once(" at line ")
        .map_or(text.as_str(), |(cause, _)| cause);
    let cause = match (text.find("string \""), text.rfind("\", expected")) {
        (Some(start), Some(end)) if start < end => {
            format!("{}string{}", &text[..start], &text[end + 1..])
        }
        _ => text.to_owned(),
    };
    // The failing field is the one that is incomplete when `json` is truncated at the error's
    // offset. Tracking the path while decoding would cost time, and a second copy of each type's
    // code.
    let earlier_lines = json
        .split_inclusive(|byte| *byte == b'\n')
        .take(error.line().saturating_sub(1));
    let offset = earlier_lines.map(<[u8]>::len).sum::<usize>() + error.column();
    let offset = json.get(..offset).unwrap_or(json).trim_ascii_end().len();
    // The offset is at a value's last byte, or just before its first byte.
    let paths = [offset.saturating_sub(1), offset].map(|end| find_truncated_field(&json[..end]));
    match paths
        .into_iter()
        .max_by_key(String::len)
        .filter(|path| !path.is_empty())
    {
        Some(path) => format!("{path}: {cause}"),
        None => cause,
    }
}

fn find_truncated_field(json: &[u8]) -> String {
    // Without the appended dot, a truncated number would parse as a complete one.
    let json = &[json, b"."].concat();
    let parsed = serde_path_to_error::deserialize::<_, serde_json::Value>(
        &mut serde_json::Deserializer::from_slice(json),
    );
    parsed
        .err()
        .map(|error| {
            error
                .path()
                .to_string()
                .trim_end_matches(['.', '?'])
                .to_owned()
        })
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn decode_failure_names_the_field_but_not_its_value() {
        let cause = decode_json::<BTreeMap<String, BTreeMap<String, u8>>>(
            br#"{"data":{"token":"hunter2"}}"#,
        )
        .unwrap_err();
        assert_eq!(cause, "data.token: invalid type: string, expected u8");
        for (json, field) in [
            ("{\n\"a\": 1,\n\"b\": 300\n}", "b"),
            (r#"{"a":true}"#, "a"),
            (r#"{"a":1,"b":[1]}"#, "b"),
        ] {
            let cause = decode_json::<BTreeMap<String, u8>>(json.as_bytes()).unwrap_err();
            assert!(cause.starts_with(&format!("{field}: invalid")), "{cause}");
        }
        assert_eq!(
            decode_json::<BTreeMap<String, u8>>(b"{oops").unwrap_err(),
            "key must be a string"
        );
    }

    #[test]
    fn error_omits_the_body_of_a_proxy_error_page() {
        let error = Error::from_status(502, b"<html>Bearer hunter2</html>");
        assert_eq!(error.to_string(), "the server responded with HTTP 502");
        assert!(error.is_transient());
    }
}
