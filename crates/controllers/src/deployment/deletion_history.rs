//! Recovers the propagation policy of a deletion that happened while Landfall was not running.
//!
//! `--cascade=orphan` only adds a finalizer, which the garbage collector removes at once. The hub's
//! storage keeps the version that had it until the next compaction.

use landfall_api::SelectiveDeployment;
use landfall_multicluster::{Cluster, Error, ListSource, ObjectKey, ResourcePath};

use crate::object::{PartialMetadata, PartialObject};

/// The most versions to read. Few writes follow a deletion.
const MAX_VERSION_COUNT: usize = 16;

/// Returns whether an earlier version of the terminating SelectiveDeployment `key`, whose metadata
/// is now `metadata`, had the orphan finalizer. Returns `false` if the hub no longer has those
/// versions.
pub async fn find_orphan_request(
    hub: &Cluster,
    key: &ObjectKey,
    metadata: &PartialMetadata,
) -> Result<bool, Error> {
    let path = ResourcePath::of::<SelectiveDeployment>().in_namespace(key.namespace.clone());
    let source = ListSource::new(path)
        .with_field_selector(format!("metadata.name={}", key.name))
        .metadata_only();
    let mut version = metadata.resource_version.clone();
    for _ in 0..MAX_VERSION_COUNT {
        let Ok(number @ 2..) = version.parse::<u64>() else {
            break;
        };
        let result = hub
            .list_at_version::<PartialObject>(&source, &(number - 1).to_string())
            .await;
        let objects = match result {
            Err(error) if matches!(error.code(), Some(400 | 410)) => {
                tracing::warn!(
                    deployment = %key,
                    %error,
                    "cannot tell whether the deletion had --cascade=orphan; deletionPolicy applies"
                );
                break;
            }
            result => result?,
        };
        let mut versions = objects.into_iter().map(|object| object.metadata);
        match versions.find(|earlier| earlier.uid == metadata.uid && earlier.is_terminating()) {
            Some(earlier) if earlier.has_orphan_finalizer() => return Ok(true),
            Some(earlier) => version = earlier.resource_version,
            None => break,
        }
    }
    Ok(false)
}
