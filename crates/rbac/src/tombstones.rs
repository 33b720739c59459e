//! Revocation tombstones, which each member stores for the grants that were revoked in it.
//!
//! A hub restored from an etcd snapshot has its deleted bindings again, with their original UIDs.
//! Without a tombstone, a revoked grant would be indistinguishable from a manually deleted one,
//! which is drift and is recreated.
//!
//! The hub stores tombstones too, for deleted FleetRoleBindings and FleetRoles. Without them, a
//! grant
//! that a member's restore brings back would be indistinguishable from an orphan, which is kept.

use std::collections::VecDeque;

use landfall_api::{kinds::RBAC_GROUP, well_known};
use serde_json::{Value, json};

use crate::native::{FleetId, NAME_PREFIX, RbacMetadata, SourceVersion};

const REVOKED_ANNOTATION: &str = "landfall.dev/revoked";
/// About 80 KB when serialized, well below the 256 KiB limit on annotations.
const MAX_TOMBSTONES: usize = 2000;

/// The `uid:generation` of each revoked owner, oldest first. A member stores them in an
/// annotation on a ClusterRole that has no rules.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RevocationTombstones {
    entries: VecDeque<(String, i64)>,
}

impl RevocationTombstones {
    /// Returns the name of the ClusterRole that stores the tombstones of `fleet_id`.
    pub fn build_object_name(fleet_id: &FleetId) -> String {
        format!("{NAME_PREFIX}{}", fleet_id.0)
    }

    /// Merges in the tombstones from the stored ClusterRole's `metadata`.
    pub fn merge_stored(&mut self, metadata: &RbacMetadata) {
        self.merge_serialized(
            metadata
                .annotations
                .get(REVOKED_ANNOTATION)
                .map_or("", String::as_str),
        );
    }

    /// Merges in the tombstones in `text`, which [`Self::serialize_entries`] wrote.
    pub fn merge_serialized(&mut self, text: &str) {
        let entries = text.split(',');
        let parse_entry = |entry: &str| {
            entry
                .split_once(':')
                .and_then(|(uid, n)| Some((uid.to_owned(), n.parse().ok()?)))
        };
        let previous = std::mem::replace(
            &mut self.entries,
            entries
                .filter_map(parse_entry)
                .take(MAX_TOMBSTONES)
                .collect(),
        );
        for (uid, generation) in previous {
            self.record_revocation(uid, generation);
        }
    }

    /// Records that the owner with `uid` is revoked up to and including `generation`.
    pub fn record_revocation(&mut self, uid: String, generation: i64) {
        match self
            .entries
            .iter_mut()
            .find(|(recorded, _)| *recorded == uid)
        {
            Some((_, recorded)) => *recorded = generation.max(*recorded),
            None => self.entries.push_back((uid, generation)),
        }
        if self.entries.len() > MAX_TOMBSTONES {
            self.entries.pop_front();
        }
    }

    pub(super) fn is_revoked(&self, version: &SourceVersion) -> bool {
        self.contains(&version.uid, version.generation)
    }

    /// Returns whether `generation` of the owner with `uid` is revoked.
    pub fn contains(&self, uid: &str, generation: i64) -> bool {
        self.entries
            .iter()
            .any(|(revoked_uid, revoked_generation)| {
                revoked_uid == uid && *revoked_generation >= generation
            })
    }

    /// Removes the tombstones that `other` contains.
    pub fn remove_contained_in(&mut self, other: &Self) {
        self.entries
            .retain(|(uid, generation)| !other.contains(uid, *generation));
    }

    /// Returns whether there are no tombstones.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Returns the comma-separated `uid:generation` of each tombstone.
    pub fn serialize_entries(&self) -> String {
        let entries: Vec<_> = self
            .entries
            .iter()
            .map(|(uid, generation)| format!("{uid}:{generation}"))
            .collect();
        entries.join(",")
    }

    /// Renders the ClusterRole that stores these tombstones.
    pub fn render_cluster_role(&self, fleet_id: &FleetId) -> Value {
        json!({
            "apiVersion": format!("{RBAC_GROUP}/v1"),
            "kind": "ClusterRole",
            "metadata": {
                "name": Self::build_object_name(fleet_id),
                "labels": { well_known::ACCESS_FLEET: fleet_id.0 },
                "annotations": { REVOKED_ANNOTATION: self.serialize_entries() },
            },
        })
    }
}
