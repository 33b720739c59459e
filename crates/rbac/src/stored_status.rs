//! A typed view of the status that the hub stores for a FleetRoleBinding.
//!
//! This is the only module that parses stored reasons; decisions use [`BindingReason`].

use landfall_api::{
    FleetRoleBinding,
    access::{ClusterGrant, FleetRoleBindingStatus, PlacementPermission},
};

use crate::reason::BindingReason;

/// The stored status of one binding. Empty if no status was written.
pub(crate) struct StoredStatus<'a> {
    /// The reason of the `Ready` condition.
    pub ready_reason: Option<BindingReason>,
    status: Option<&'a FleetRoleBindingStatus>,
}

/// The stored status entry of one member.
#[derive(Clone, Copy)]
pub(crate) struct StoredEntry<'a> {
    pub entry: &'a ClusterGrant,
    /// Whether the hub's version was withheld from the member because the hub appeared restored.
    pub is_hub_behind: bool,
}

impl<'a> StoredStatus<'a> {
    pub fn parse(binding: &'a FleetRoleBinding) -> Self {
        let status = binding.status.as_ref();
        let ready = status.and_then(|status| status.conditions.first());
        Self {
            ready_reason: ready.and_then(|ready| ready.reason.parse().ok()),
            status,
        }
    }

    /// The binding revision that the status describes, or an empty string.
    pub fn revision(&self) -> &'a str {
        self.status.map_or("", |status| &status.revision)
    }

    /// The placement permission that was last accepted for the binding's tenants.
    pub fn accepted_placement(&self) -> Option<&'a PlacementPermission> {
        self.status?.accepted_placement.as_ref()
    }

    /// Returns whether `deselectedClusters`, which is written in name order, has `member_name`.
    pub fn is_deselected(&self, member_name: &str) -> bool {
        self.status.is_some_and(|status| {
            let names = &status.deselected_clusters;
            names
                .binary_search_by(|name| name.as_str().cmp(member_name))
                .is_ok()
        })
    }

    /// Finds the entry of `member_name`.
    pub fn find_entry(&self, member_name: &str) -> Option<StoredEntry<'a>> {
        find_cluster_grant(self.status?, member_name).map(StoredEntry::parse)
    }
}

impl<'a> StoredEntry<'a> {
    pub fn parse(entry: &'a ClusterGrant) -> Self {
        let reason = entry.reason.as_deref().and_then(|text| text.parse().ok());
        Self {
            entry,
            is_hub_behind: reason == Some(BindingReason::HubBehind),
        }
    }
}

/// Finds the entry of `member_name` by binary search: entries are always written in name order.
pub(crate) fn find_cluster_grant<'a>(
    status: &'a FleetRoleBindingStatus,
    member_name: &str,
) -> Option<&'a ClusterGrant> {
    let index = status
        .clusters
        .binary_search_by(|entry| entry.name.as_str().cmp(member_name));
    Some(&status.clusters[index.ok()?])
}
