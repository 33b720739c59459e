//! Compact object metadata, and helpers for encoding writes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use landfall_api::well_known;
use landfall_multicluster::WriteOptions;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// Options for a write whose response contains the whole object.
pub const FULL_WRITE: WriteOptions<'static> = WriteOptions::new(well_known::FIELD_MANAGER);
/// Options for a write whose response contains only the object's metadata.
pub const METADATA_WRITE: WriteOptions<'static> = FULL_WRITE.metadata_only();
/// The label that sets a namespace's Pod Security level.
pub const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";

/// An object of which only the metadata is decoded.
#[derive(Debug, Deserialize)]
pub struct PartialObject {
    pub metadata: PartialMetadata,
}

/// The fields of `ObjectMeta` that the controllers read.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PartialMetadata {
    pub name: SmolStr,
    pub uid: SmolStr,
    pub resource_version: SmolStr,
    pub generation: i64,
    pub creation_timestamp: Timestamp,
    pub deletion_timestamp: Option<Timestamp>,
    pub finalizers: Vec<SmolStr>,
    pub labels: BTreeMap<SmolStr, SmolStr>,
    pub annotations: BTreeMap<SmolStr, SmolStr>,
}

impl PartialMetadata {
    /// Whether the object has Landfall's finalizer.
    pub fn has_finalizer(&self) -> bool {
        self.finalizers
            .iter()
            .any(|finalizer| finalizer == well_known::FINALIZER)
    }

    /// Whether the object has the finalizer that a deletion with `--cascade=orphan` adds.
    pub fn has_orphan_finalizer(&self) -> bool {
        self.finalizers
            .iter()
            .any(|finalizer| finalizer == "orphan")
    }

    /// Whether the object has a deletion timestamp.
    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

/// Encodes a Kubernetes object or patch as JSON.
pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("Kubernetes objects have only string keys")
}
