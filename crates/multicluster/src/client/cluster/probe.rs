//! Requests that verify a connection: its credential, its cluster's identity and its liveness.

use std::time::Duration;

use futures::future::join;
use k8s_openapi::api::core::v1::Namespace;
use serde::{Deserialize, de::DeserializeOwned};
use smol_str::SmolStr;
use tokio::time::{sleep, timeout};

use super::{
    accept,
    requests::{build_get_request, read_json},
};
use crate::{
    Error, NotReadyReason, ResourcePath,
    client::{connection_state::ConnectionError, transport::Connection},
};

/// The idle time after which a connection is probed. Each request carries a token, so more frequent
/// probes would exceed all other traffic of an idle member.
const PROBE_IDLE_INTERVAL: Duration = Duration::from_secs(35);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

/// Reads the API server's version, which verifies the credential.
pub(crate) async fn probe_version(connection: &Connection) -> Result<String, ConnectionError> {
    read_version(connection).await.map_err(classify_probe_error)
}

/// Reads the cluster's identity, which is the UID of its `kube-system` namespace, and the API
/// server's version, concurrently.
pub(crate) async fn probe_identity_and_version(
    connection: &Connection,
) -> Result<(SmolStr, String), ConnectionError> {
    let (identity, version) = join(read_identity(connection), read_version(connection)).await;
    merge_probe_results(identity, version).map_err(classify_probe_error)
}

/// If both requests failed, prefers the error that has a status. The API server closes the
/// connection after a 401, which can fail the other request with a transport error.
fn merge_probe_results(
    identity: Result<SmolStr, Error>,
    version: Result<String, Error>,
) -> Result<(SmolStr, String), Error> {
    match (identity, version) {
        (Err(Error::Unreachable(_)), Err(error @ Error::Api(_))) => Err(error),
        (identity, version) => Ok((identity?, version?)),
    }
}

/// Returns whether `connection` still has a valid credential and reaches the cluster with
/// `identity`. A 429 disproves neither, so it counts as valid.
pub(super) async fn is_still_valid(connection: &Connection, identity: Option<&str>) -> bool {
    verify_identity(connection, identity)
        .await
        .unwrap_or_else(|error| error.code() == Some(429))
}

/// Returns whether `connection` reaches the cluster with `identity`. For a hub, which has no
/// identity, any successful response is sufficient.
pub(super) async fn verify_identity(
    connection: &Connection,
    identity: Option<&str>,
) -> Result<bool, Error> {
    match identity {
        Some(expected) => read_identity(connection)
            .await
            .map(|actual| actual == expected),
        None => read_version(connection).await.map(|_| true),
    }
}

/// Waits until the server stops responding to requests. HTTP/2 pings cannot detect this behind a
/// proxy, which acknowledges them itself.
pub(super) async fn wait_until_unresponsive(connection: &Connection) -> ConnectionError {
    loop {
        while let Some(remaining) = PROBE_IDLE_INTERVAL
            .checked_sub(connection.time_since_last_response())
            .filter(|remaining| !remaining.is_zero())
        {
            sleep(remaining).await;
        }
        let _ = timeout(PROBE_TIMEOUT, Box::pin(read_version(connection))).await;
        if connection.time_since_last_response() >= PROBE_IDLE_INTERVAL {
            return ConnectionError::unreachable(
                "the connection is open, but requests receive no response",
            );
        }
    }
}

async fn read_version(connection: &Connection) -> Result<String, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Version {
        git_version: String,
    }
    Ok(get_json::<Version>(connection, "/version".into())
        .await?
        .git_version)
}

async fn read_identity(connection: &Connection) -> Result<SmolStr, Error> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        uid: SmolStr,
    }
    Ok(get_json::<Object>(
        connection,
        ResourcePath::of::<Namespace>()
            .with_name("kube-system")
            .build_url(&[])?,
    )
    .await?
    .metadata
    .uid)
}

async fn get_json<T: DeserializeOwned>(connection: &Connection, url: String) -> Result<T, Error> {
    read_json(
        connection
            .send(build_get_request(url, accept::JSON)?)
            .await?,
    )
    .await
}

fn classify_probe_error(error: Error) -> ConnectionError {
    match error {
        Error::Api(api_error) if api_error.code == 401 => ConnectionError::new(
            NotReadyReason::Unauthorized,
            "the cluster rejects the credential, which may have expired or been revoked; \
             replace it in the kubeconfig",
        ),
        Error::Api(api_error) if api_error.code == 403 => ConnectionError::new(
            NotReadyReason::Forbidden,
            format!(
                "{api_error}; authorize the credential to get /version and the namespace \
                 kube-system"
            ),
        ),
        Error::Unreachable(cause) => ConnectionError::unreachable(cause),
        other => ConnectionError::unreachable(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn status_of_either_request_takes_precedence_over_a_transport_error() {
        let unauthorized = Error::from_status(401, b"");
        let reset = Error::Unreachable("stream reset".into());
        for (identity_error, version_error) in [(&unauthorized, &reset), (&reset, &unauthorized)] {
            let result =
                merge_probe_results(Err(identity_error.clone()), Err(version_error.clone()));
            assert_eq!(result, Err(unauthorized.clone()));
        }
    }
}
