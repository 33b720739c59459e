//! The Lease on which a `landfall run` without a Service publishes its URL for the CLI.
//!
//! The Lease is in Landfall's namespace, which tenants cannot write to.

use std::{cmp::Reverse, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use landfall_api::well_known::FIELD_MANAGER;
use landfall_primitives::Backoff;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::error::format_error_chain;

const LEASE_LABEL: &str = "landfall.dev/api";
const URL_ANNOTATION: &str = "landfall.dev/url";
const PUBLIC_KEY_ANNOTATION: &str = "landfall.dev/proof-key";
const PUBLISH_BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(60));
/// An unreachable hub must not delay shutdown.
const DELETE_TIMEOUT: Duration = Duration::from_secs(1);

/// The URL and public key of one `landfall run` process.
pub struct EndpointLease {
    pub url: String,
    /// Verifies the signature with which the process at `url` authenticates itself.
    pub public_key: String,
}

impl EndpointLease {
    /// Publishes the Lease, and deletes it at `shutdown`. Retries until the hub returns 403;
    /// without the Lease, the CLI needs `--server`.
    pub async fn publish_until_shutdown(&self, leases: &Api<Lease>, shutdown: &CancellationToken) {
        let publishing = async {
            let mut failure_count = 0;
            while let Err(error) = self.apply_lease(leases).await {
                let is_forbidden = matches!(&error, kube::Error::Api(status) if status.code == 403);
                tracing::warn!(
                    error = format_error_chain(&error.into()),
                    "cannot publish the API's address in a Lease"
                );
                if is_forbidden {
                    return false;
                }
                sleep(PUBLISH_BACKOFF.compute_delay(failure_count)).await;
                failure_count += 1;
            }
            true
        };
        if shutdown.run_until_cancelled(publishing).await == Some(true) {
            shutdown.cancelled().await;
            // A stale Lease is harmless, because no other process can sign with its key.
            let _ = timeout(
                DELETE_TIMEOUT,
                leases.delete(&self.build_lease_name(), &DeleteParams::default()),
            )
            .await;
        }
    }

    async fn apply_lease(&self, leases: &Api<Lease>) -> kube::Result<()> {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "name": self.build_lease_name(),
                "labels": {LEASE_LABEL: "true"},
                "annotations": {URL_ANNOTATION: self.url, PUBLIC_KEY_ANNOTATION: self.public_key},
            },
            "spec": {"acquireTime": MicroTime(Timestamp::now())},
        });
        leases
            .patch(
                &self.build_lease_name(),
                &PatchParams::apply(FIELD_MANAGER).force(),
                &Patch::Apply(lease),
            )
            .await
            .map(drop)
    }

    /// Lists the published Leases, including the stale Leases of killed processes.
    pub async fn list_newest_first(leases: &Api<Lease>) -> kube::Result<Vec<Self>> {
        let mut leases = leases
            .list(&ListParams::default().labels(LEASE_LABEL))
            .await?
            .items;
        leases.sort_by_key(|lease| {
            Reverse(
                lease
                    .spec
                    .as_ref()
                    .and_then(|spec| spec.acquire_time.clone()),
            )
        });
        let parse_lease = |lease: &Lease| {
            Some(Self {
                url: lease.annotations().get(URL_ANNOTATION)?.clone(),
                public_key: lease.annotations().get(PUBLIC_KEY_ANNOTATION)?.clone(),
            })
        };
        Ok(leases.iter().filter_map(parse_lease).collect())
    }

    /// Derives the name from the URL, so that a restarted process overwrites its stale Lease.
    fn build_lease_name(&self) -> String {
        let words = self
            .url
            .split(|character: char| !character.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty());
        words.fold("landfall-api".into(), |name, word| format!("{name}-{word}"))
    }
}
