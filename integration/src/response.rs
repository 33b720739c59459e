//! A fully buffered HTTP response.

use std::fmt::{self, Debug};

use http::HeaderMap;
use http_body_util::BodyExt;
use serde_json::Value;

use crate::ProbeResult;

/// The status, headers and body of a response.
#[derive(Clone, Debug)]
pub struct Response {
    /// The HTTP status, or 0 if the request failed without a response. `text` then holds the error.
    pub status: u16,
    pub headers: HeaderMap,
    /// The body.
    pub text: String,
    request: String,
}

impl Response {
    /// Buffers the response in `result`. `request` identifies the request in failure messages.
    pub(crate) async fn read<B>(
        request: String,
        result: Result<http::Response<B>, impl Debug>,
    ) -> Self
    where
        B: hyper::body::Body<Error: Debug>,
    {
        let buffered = async {
            let (head, body) = result.map_err(|error| format!("{error:?}"))?.into_parts();
            let body = body
                .collect()
                .await
                .map_err(|error| format!("{error:?}"))?
                .to_bytes();
            Ok((
                head.status.as_u16(),
                head.headers,
                String::from_utf8_lossy(&body).into_owned(),
            ))
        };
        let (status, headers, text) = buffered
            .await
            .unwrap_or_else(|message: String| (0, HeaderMap::new(), message));
        Self {
            status,
            headers,
            text,
            request,
        }
    }

    /// Returns whether the status is 2xx.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Asserts that the status is 2xx, and parses the body as JSON.
    #[track_caller]
    pub fn expect_success(&self) -> Value {
        assert!(self.is_success(), "{self}");
        self.parse_json()
    }

    /// Parses the body as JSON, regardless of the status.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error} in {self}"))
    }

    /// Returns the value of the header `name`, or "".
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    }
}

impl ProbeResult for Response {
    type Value = ();
    fn into_result(self) -> Result<(), String> {
        if self.is_success() {
            Ok(())
        } else {
            Err(self.to_string())
        }
    }
}

impl fmt::Display for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} returned {}: {}",
            self.request, self.status, self.text
        )
    }
}
