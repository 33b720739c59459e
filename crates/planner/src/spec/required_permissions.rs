//! Summarizes the permissions that manifests need, so that a plan can reject members without
//! rendering.

use landfall_rbac::{SecurityLevel, TenantPermissions};
use serde_json::Value;

use super::validation::{authorize_kind, authorize_privileges};
use crate::{Problem, manifest::ObjectId};

/// The permissions that a set of manifests needs and that can differ between members.
#[derive(Debug, PartialEq)]
pub(super) struct RequiredPermissions {
    /// One object of each kind that is not a default kind.
    extra_kind_ids: Vec<ObjectId>,
    /// Why the manifests need `allowPrivileged`, if they do.
    privilege_problem: Option<Problem>,
}

impl RequiredPermissions {
    /// Summarizes `manifests`, whose identities are `ids`.
    pub fn from_manifests(ids: &[ObjectId], manifests: &[Value]) -> Self {
        let mut extra_kind_ids: Vec<_> = ids
            .iter()
            .filter(|id| id.kind.as_builtin().is_none())
            .cloned()
            .collect();
        extra_kind_ids.sort();
        extra_kind_ids.dedup_by(|left, right| left.kind == right.kind);
        // The Pod Security level is the same in every member, so it is left to rendering.
        let mut unprivileged = TenantPermissions::default();
        unprivileged.security_level = SecurityLevel::Privileged;
        let privilege_problem = ids
            .iter()
            .zip(manifests)
            .find_map(|(id, manifest)| authorize_privileges(id, manifest, &unprivileged).err());
        Self {
            extra_kind_ids,
            privilege_problem,
        }
    }

    /// Fails with `Forbidden` if `permissions` lack a required one.
    pub fn check_permissions(&self, permissions: &TenantPermissions) -> Result<(), Problem> {
        for id in &self.extra_kind_ids {
            authorize_kind(id, permissions)?;
        }
        match &self.privilege_problem {
            Some(problem) if !permissions.allows_privileged => Err(problem.clone()),
            _ => Ok(()),
        }
    }
}
