//! Grants, and the members in which each is in effect.

use jiff::Timestamp;
use k8s_openapi::api::rbac::v1::PolicyRule;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{access::ClusterGrant, wire_string::impl_display_via_serde};

/// A FleetRoleBinding, or the grants that remain in members after its deletion.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessGrant {
    pub name: String,
    pub state: AccessState,
    /// `FleetRole/name` or `ClusterRole/name`.
    pub role: String,
    /// The rules of a FleetRole. Empty for a ClusterRole, whose rules each member defines.
    pub rules: Vec<PolicyRule>,
    /// `User/name`, `Group/name` or `ServiceAccount/namespace:name`.
    pub subjects: Vec<String>,
    /// The hub namespaces that have the role's placement permission.
    pub tenants: Vec<String>,
    /// `cluster-wide`, the namespaces, or their selector. Empty after the binding is deleted.
    pub scope: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// The members that have the grant, should have it, or have not confirmed its revocation.
    pub clusters: Vec<ClusterGrant>,
}

/// The lifecycle state of a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AccessState {
    #[serde(rename = "Active")]
    Active,
    #[serde(rename = "Expired")]
    Expired,
    #[serde(rename = "Deleted")]
    Deleted,
    /// The referenced FleetRole does not exist.
    #[serde(rename = "RoleMissing")]
    RoleMissing,
    /// Members have the grant, but the hub has no record of the binding or of its deletion.
    #[serde(rename = "Orphaned")]
    Orphaned,
}

impl_display_via_serde!(AccessState);
