//! The read-only arguments of hooks.

use std::collections::BTreeMap;

use landfall_api::deployment::ReplicaMode;

use crate::{
    manifest::ObjectId,
    spec::{MemberMetadata, RevisionContent, overrides::CompiledOverride},
};

/// The spec and the member that a manifest hook runs for.
#[derive(Clone, Copy, Debug)]
pub struct ManifestContext<'a> {
    pub content: &'a RevisionContent,
    pub member: &'a MemberMetadata,
    /// The compiled form of `content.overrides`.
    pub(crate) overrides: &'a [CompiledOverride],
}

/// The spec, and the scheduling result for the member that a workload hook runs for.
#[derive(Clone, Copy, Debug)]
pub struct WorkloadContext<'a> {
    pub content: &'a RevisionContent,
    /// The key and value of the `nodeSelector` entry.
    pub node_label: Option<(&'a str, &'a str)>,
    /// The number of selected nodes in the member.
    pub node_count: u32,
    /// The member's share of each workload under `replicas: Total`.
    pub replica_shares: &'a BTreeMap<ObjectId, u32>,
    /// The digest of the dependencies that are copied to the member.
    pub dependencies_digest: &'a str,
}

impl WorkloadContext<'_> {
    /// Returns the replicas of workload `id` in this member, or `None` if the replica mode leaves
    /// `spec_replicas` unchanged.
    pub fn compute_replicas(&self, id: &ObjectId, spec_replicas: Option<u32>) -> Option<u32> {
        match self.content.replicas {
            ReplicaMode::PerCluster => None,
            // A member without nodes keeps the replicas for one node, ready for the next node.
            ReplicaMode::PerNode => Some(
                spec_replicas
                    .unwrap_or(1)
                    .saturating_mul(self.node_count.max(1)),
            ),
            ReplicaMode::Total => Some(self.replica_shares.get(id).copied().unwrap_or(0)),
        }
    }
}
