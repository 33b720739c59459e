//! Everything on the hub that decides what a tenant may place.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use landfall_rbac::{PlacementPolicy, SecurityLevel, TenantPermissions};
use smol_str::SmolStr;

/// The permissions from FleetRoleBindings, with the tenants' Pod Security levels.
#[derive(Default)]
pub struct TenantPolicy {
    pub(super) bindings: Arc<PlacementPolicy>,
    /// The level of each hub namespace.
    pub(super) security_levels: HashMap<SmolStr, SecurityLevel>,
    /// The value of `--default-restricted`.
    pub(super) restricts_all_members: bool,
}

impl TenantPolicy {
    /// Returns the permissions of `tenant` in a member with `member_labels`.
    pub fn get_permissions(
        &self,
        tenant: &str,
        member_labels: &BTreeMap<String, String>,
    ) -> TenantPermissions {
        let mut permissions = self.bindings.get_permissions(tenant, member_labels);
        permissions.requires_binding = self.restricts_all_members;
        permissions.security_level = self.get_security_level(tenant).unwrap_or_default();
        permissions
    }

    /// Returns the level of `tenant`, or `None` if its hub namespace has not been observed.
    pub fn get_security_level(&self, tenant: &str) -> Option<SecurityLevel> {
        self.security_levels.get(tenant).copied()
    }
}
