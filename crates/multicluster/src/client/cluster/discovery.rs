//! Resolves a kind to its resource through the discovery API, with a cache.

use std::{fmt, sync::Arc, time::Duration};

use dashmap::DashMap;
use serde::Deserialize;
use smol_str::SmolStr;
use tokio::{sync::Mutex, time::Instant};

use super::{accept, build_get_request, requests::map_not_found_to_none};
use crate::{Cluster, Error, ObjectKey, ResourcePath, client::path::build_group_version_url};

const POSITIVE_CACHE_TTL: Duration = Duration::from_secs(600);
/// Short, because a missing kind is often a CRD that is about to be installed.
const NEGATIVE_CACHE_TTL: Duration = Duration::from_secs(1);

/// The `apiVersion` and `kind` of a manifest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApiKind {
    /// The group and version, such as `apps/v1`.
    pub api_version: SmolStr,
    /// The kind, such as `Deployment`.
    pub kind: SmolStr,
}

impl ApiKind {
    /// Creates the kind from a manifest's `apiVersion` and `kind`.
    pub fn new(api_version: impl Into<SmolStr>, kind: impl Into<SmolStr>) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
        }
    }
}

impl fmt::Display for ApiKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.kind, self.api_version)
    }
}

/// The resource under which one cluster serves a kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiResource {
    /// The group and version, such as `apps/v1`.
    pub api_version: SmolStr,
    /// The resource name, such as `deployments`.
    pub plural: SmolStr,
    /// Whether the resource is namespaced.
    pub namespaced: bool,
}

impl ApiResource {
    /// Returns the path of the collection in all namespaces.
    pub fn to_collection_path(&self) -> ResourcePath {
        ResourcePath::new(self.api_version.clone(), self.plural.clone())
    }

    /// Returns the path of the object with `key`. A cluster-scoped kind is not found under a key
    /// that has a namespace, so a namespaced caller cannot access it.
    pub fn to_object_path(&self, key: &ObjectKey) -> ResourcePath {
        self.to_collection_path().with_key(key)
    }
}

#[derive(Default, Deserialize)]
struct ApiResourceList {
    resources: Option<Vec<DiscoveredResource>>,
}

#[derive(Deserialize)]
struct DiscoveredResource {
    name: SmolStr,
    kind: SmolStr,
    namespaced: bool,
}

/// Has one lock for each group and version, so that concurrent callers share one request and a
/// failing group blocks no other group.
#[derive(Default)]
pub(super) struct DiscoveryCache(DashMap<SmolStr, Arc<Mutex<Option<DiscoveryEntry>>>>);

struct DiscoveryEntry {
    fetched_at: Instant,
    resources: Vec<DiscoveredResource>,
}

impl Cluster {
    /// Finds the resource under which the cluster serves `kind`. `Ok(None)` means that the kind is
    /// not served; an error means that this is unknown.
    pub async fn resolve_kind(
        &self,
        api_version: &str,
        kind: &str,
    ) -> Result<Option<ApiResource>, Error> {
        let find_resource = |entry: &DiscoveryEntry| {
            let resource = entry
                .resources
                .iter()
                .find(|resource| resource.kind == kind)?;
            Some(ApiResource {
                api_version: api_version.into(),
                plural: resource.name.clone(),
                namespaced: resource.namespaced,
            })
        };
        let slot = self
            .0
            .discovery
            .0
            .entry(api_version.into())
            .or_default()
            .clone();
        let mut slot = slot.lock().await;
        if let Some(entry) = &*slot {
            let found = find_resource(entry);
            let ttl = if found.is_some() {
                POSITIVE_CACHE_TTL
            } else {
                NEGATIVE_CACHE_TTL
            };
            if entry.fetched_at.elapsed() < ttl {
                return Ok(found);
            }
        }
        let request = build_get_request(build_group_version_url(api_version)?, accept::JSON)?;
        let group: ApiResourceList =
            map_not_found_to_none(self.send_and_decode(request).await)?.unwrap_or_default();
        let resources = group
            .resources
            .into_iter()
            .flatten()
            .filter(|resource| !resource.name.contains('/'))
            .collect();
        Ok(find_resource(slot.insert(DiscoveryEntry {
            fetched_at: Instant::now(),
            resources,
        })))
    }
}
