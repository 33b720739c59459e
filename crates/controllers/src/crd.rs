//! Installs Landfall's CRDs, and detects their deletion.

use std::time::Duration;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, ResourceExt};
use landfall_api::{digest::compute_digest, well_known};
use landfall_multicluster::{Cluster, Error, ResourcePath};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::object::{METADATA_WRITE, PartialObject, to_json};

const ESTABLISHED_POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Applies `crd` unless the hub has the same definition, and waits until it is established.
pub async fn install_crd(hub: &Cluster, crd: &CustomResourceDefinition) -> Result<(), Error> {
    let path = ResourcePath::of::<CustomResourceDefinition>().with_name(crd.name_any());
    let digest = compute_digest(&crd.spec);
    loop {
        let live: Value = hub.get_opt(&path).await?.unwrap_or_default();
        if live["metadata"]["labels"][well_known::HASH] != *digest {
            let mut labeled = crd.clone();
            labeled
                .labels_mut()
                .insert(well_known::HASH.into(), digest.to_string());
            hub.apply::<IgnoredAny>(&path, to_json(&labeled), METADATA_WRITE)
                .await?;
        } else if is_established(&live) {
            return Ok(());
        }
        tokio::time::sleep(ESTABLISHED_POLL_INTERVAL).await;
    }
}

fn is_established(crd: &Value) -> bool {
    let mut conditions = crd["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Established" && condition["status"] == "True")
}

/// Whether the CRD of `K` is terminating or absent.
///
/// Deleting a CRD deletes every object of its kind, although no user requested the deletion of any
/// one of them. Call this after observing an object's deletion. It reads the hub, because a cache
/// could lag behind that observation.
pub async fn is_terminating<K: CustomResourceExt>(hub: &Cluster) -> Result<bool, Error> {
    let path = ResourcePath::of::<CustomResourceDefinition>().with_name(K::crd_name());
    let crd = hub.get_opt::<PartialObject>(&path).await?;
    Ok(crd.is_none_or(|crd| crd.metadata.is_terminating()))
}
