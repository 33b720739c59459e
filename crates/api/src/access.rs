//! FleetRole and FleetRoleBinding: the permissions of subjects in members, and the placement
//! permissions of tenants.

use std::fmt;

use jiff::Timestamp;
use k8s_openapi::{
    api::rbac::v1::PolicyRule,
    apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector},
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wire_string::impl_display_via_serde;

/// Annotation on a binding: its `name/uid` when Landfall first observed it. A different UID means
/// that the binding was restored from a backup.
pub const FIRST_SEEN_ANNOTATION: &str = "landfall.dev/first-seen";
/// Annotation on a binding: the `uid/generation` that may be applied although the hub's state is
/// older than its members'.
pub const RESUMED_ANNOTATION: &str = "landfall.dev/resumed";

/// The permissions that the role grants.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "landfall.dev",
    version = "v1alpha1",
    kind = "FleetRole",
    category = "landfall",
    derive = "PartialEq",
    doc = "Defines RBAC rules for members, and placement permissions for tenants."
)]
#[serde(rename_all = "camelCase")]
pub struct FleetRoleSpec {
    /// The RBAC rules that subjects receive in members.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<PolicyRule>,
    /// The placement permission that tenants receive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<PlacementPermission>,
}

/// Limits on what a tenant may deploy to a member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlacementPermission {
    /// The maximum number of pods that a tenant may request in one member.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1_000_000_000))]
    pub max_pods: Option<u32>,
    /// Namespaced kinds that are allowed in addition to the default kinds, as `Kind.group`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(pattern(r"^[A-Z][A-Za-z0-9]*(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$")))]
    pub extra_kinds: Vec<String>,
    /// Whether a tenant may use Services with `externalIPs`, and `system-*` priority classes. The
    /// tenant's Pod Security level still applies.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_privileged: bool,
}

/// The role, its recipients, and the members and namespaces in which it applies.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "landfall.dev",
    version = "v1alpha1",
    kind = "FleetRoleBinding",
    category = "landfall",
    status = "FleetRoleBindingStatus",
    derive = "PartialEq",
    doc = "Grants a role to subjects and tenants in the selected members.",
    printcolumn = r#"{"name":"Role","type":"string","jsonPath":".spec.roleRef.name"}"#,
    printcolumn = r#"{"name":"Ready","type":"string",
        "jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string",
        "jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".spec.expiresAt"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,
        "jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.namespaces), has(self.namespaceSelector), has(self.clusterWide) && \
             self.clusterWide].filter(x, x).size() == 1 || !has(self.subjects) || \
             self.subjects.size() == 0",
        "message": "subjects need exactly one of namespaces, namespaceSelector and \
                    clusterWide: true",
    },
]))]
#[serde(rename_all = "camelCase")]
pub struct FleetRoleBindingSpec {
    /// The role to grant: a FleetRole, or a ClusterRole that exists in each member.
    pub role_ref: RoleRef,
    /// The users, groups and ServiceAccounts that receive the role's rules.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub subjects: Vec<BindingSubject>,
    /// The hub namespaces that receive the role's placement permission.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")))]
    pub tenants: Vec<String>,
    /// A label selector on members. `{}` selects every member.
    #[schemars(transform = crate::values::restrict_to_label_operators)]
    pub clusters: LabelSelector,
    /// The namespaces in which subjects receive the role.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(inner(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")))]
    pub namespaces: Option<Vec<String>>,
    /// A label selector on the namespaces in which subjects receive the role.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = crate::values::restrict_to_label_operators)]
    pub namespace_selector: Option<LabelSelector>,
    /// Whether subjects receive the role cluster-wide in each member.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cluster_wide: bool,
    /// The time at which the grant expires. Default: never.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [
        {
            "rule": "self < timestamp('9999-01-01T00:00:00Z')",
            "message": "omit expiresAt for a grant that never expires",
        },
    ]))]
    pub expires_at: Option<Timestamp>,
}

/// A reference to the role that a binding grants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RoleRef {
    /// `FleetRole` or `ClusterRole`.
    pub kind: RoleKind,
    /// The role's name.
    #[schemars(pattern(r"^[^/%]+$"))]
    pub name: String,
}

/// The kind of role that a binding references.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RoleKind {
    #[serde(rename = "FleetRole")]
    FleetRole,
    #[serde(rename = "ClusterRole")]
    ClusterRole,
}

/// A user, group or ServiceAccount in a member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.__namespace__) == (self.kind == 'ServiceAccount')",
        "message": "a ServiceAccount needs a namespace, and a User or Group takes none",
    },
]))]
#[serde(rename_all = "camelCase")]
pub struct BindingSubject {
    /// `User`, `Group` or `ServiceAccount`.
    pub kind: SubjectKind,
    /// The subject's name, as the member authenticates it.
    #[schemars(length(min = 1))]
    pub name: String,
    /// A ServiceAccount's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Optional, because `kind` determines it. Accepted for compatibility with RoleBinding
    /// subjects.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^(rbac\.authorization\.k8s\.io)?$"))]
    pub api_group: Option<String>,
}

/// The kind of a binding's subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SubjectKind {
    #[serde(rename = "User")]
    User,
    #[serde(rename = "Group")]
    Group,
    #[serde(rename = "ServiceAccount")]
    ServiceAccount,
}

/// The observed state of a FleetRoleBinding.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetRoleBindingStatus {
    /// The generation that this status describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// A digest of the subjects, scope and rules that this status describes.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub revision: String,
    /// The Ready condition.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The grant's state in each member.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<ClusterGrant>,
    /// The members that had the grant and are no longer selected. If a restore of such a member
    /// brings the grant back, it is revoked again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deselected_clusters: Vec<String>,
    /// The FleetRole's placement permission that was last accepted for the tenants. While the
    /// admission policies are missing, they receive no more than this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted_placement: Option<PlacementPermission>,
}

/// The state of a grant in one member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterGrant {
    /// The member's name.
    pub name: String,
    /// Applied, Pending, Revoking or Failed.
    pub state: GrantState,
    /// Whether the grant is, or may still be, in effect in the member.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub live: bool,
    /// A machine-readable reason why the state is not Applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The cause and its remedy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// The progress of applying or revoking a grant in one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum GrantState {
    #[serde(rename = "Applied")]
    Applied,
    #[serde(rename = "Pending")]
    Pending,
    #[serde(rename = "Revoking")]
    Revoking,
    #[serde(rename = "Failed")]
    Failed,
}

/// A revoked binding whose grant may still be in effect in one cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PendingRevocation {
    /// The identity of the cluster that has the grant. No other cluster is modified.
    pub identity: String,
    /// The binding's name.
    pub name: String,
    /// The role that the binding granted, as `Kind/name`.
    pub role: String,
    /// Up to ten of the binding's subjects, as `Kind/name`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subjects: Vec<String>,
    /// The time at which the revocation was recorded.
    pub since: Timestamp,
}

impl PendingRevocation {
    /// Limits the record's size, because one MemberCluster may store a record for every binding.
    const MAX_SUBJECTS: usize = 10;

    /// Creates a record that keeps only the first ten `subjects`.
    pub fn new(
        identity: &str,
        name: &str,
        role: &str,
        subjects: &[String],
        since: Timestamp,
    ) -> Self {
        let subjects = subjects.iter().take(Self::MAX_SUBJECTS).cloned().collect();
        Self {
            identity: identity.into(),
            name: name.into(),
            role: role.into(),
            subjects,
            since,
        }
    }
}

impl_display_via_serde!(RoleKind, SubjectKind, GrantState);

impl fmt::Display for RoleRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.kind, self.name)
    }
}

impl fmt::Display for BindingSubject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(formatter, "{}/{namespace}:{}", self.kind, self.name),
            None => write!(formatter, "{}/{}", self.kind, self.name),
        }
    }
}
