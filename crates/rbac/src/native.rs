//! The four native RBAC kinds: their keys, and how Landfall parses and renders their objects.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::rbac::v1::{PolicyRule, RoleRef, Subject};
use landfall_api::{kinds::RBAC_GROUP, well_known};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

/// The prefix of the name of every RBAC object that Landfall writes.
pub(super) const NAME_PREFIX: &str = "landfall:";
/// The annotation that stores a native binding's expiry, so that the binding expires even if the
/// hub loses its FleetRoleBinding.
const EXPIRES_AT_ANNOTATION: &str = "landfall.dev/expires-at";

/// Whether an object is a role or a binding, namespaced or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RbacObjectType {
    Role,
    Binding,
}

/// Identifies one of Landfall's RBAC objects in a member. Keys sort by `object_type`, then `owner`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RbacObjectKey {
    pub object_type: RbacObjectType,
    /// The name of the FleetRole or FleetRoleBinding that the object is rendered from.
    pub owner: String,
    /// `None` for a ClusterRole or ClusterRoleBinding.
    pub namespace: Option<String>,
}

/// The version of the hub object from which a member's object was rendered.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceVersion {
    pub uid: String,
    pub generation: i64,
    /// The digest of the hub object's spec.
    pub hash: String,
}

/// The fields of an object that Landfall reconciles. A role has only `rules` and `source_version`;
/// a binding has no `rules`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RbacContent {
    pub source_version: Option<SourceVersion>,
    pub rules: Vec<PolicyRule>,
    pub role_ref: Option<RoleRef>,
    pub subjects: Vec<Subject>,
    pub expires_at: Option<Timestamp>,
}

/// An object of any of the four kinds, as deserialized from a member.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RawRbacObject {
    pub metadata: RbacMetadata,
    rules: Option<Vec<PolicyRule>>,
    aggregation_rule: Option<IgnoredAny>,
    role_ref: Option<RoleRef>,
    subjects: Option<Vec<Subject>>,
}

/// The metadata fields of a [`RawRbacObject`] that Landfall reads.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RbacMetadata {
    pub name: String,
    pub namespace: Option<String>,
    pub uid: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    deletion_timestamp: Option<IgnoredAny>,
}

/// The last observed state of one of Landfall's RBAC objects.
#[derive(Clone, Debug, PartialEq)]
pub struct CachedRbacObject {
    pub uid: String,
    pub resource_version: String,
    pub content: RbacContent,
    /// Whether Landfall's label was removed or an `aggregationRule` was added.
    pub is_tampered: bool,
    /// Whether the object is deleted but blocked by a finalizer.
    pub is_terminating: bool,
}

/// The fleet id, which separates the objects of two hubs that share a member.
#[derive(Clone, Debug)]
pub struct FleetId(pub String);

impl RbacObjectType {
    /// The four kinds, each as a type and whether it is namespaced. Bindings come first.
    pub const KINDS: [(Self, bool); 4] = [
        (Self::Binding, true),
        (Self::Binding, false),
        (Self::Role, true),
        (Self::Role, false),
    ];

    /// Returns the API kind and its plural resource name.
    pub fn kind_and_plural(self, is_namespaced: bool) -> (&'static str, &'static str) {
        match (self, is_namespaced) {
            (Self::Role, true) => ("Role", "roles"),
            (Self::Role, false) => ("ClusterRole", "clusterroles"),
            (Self::Binding, true) => ("RoleBinding", "rolebindings"),
            (Self::Binding, false) => ("ClusterRoleBinding", "clusterrolebindings"),
        }
    }
}

impl RbacObjectKey {
    /// Creates a key. `namespace` is `None` for a cluster-scoped object.
    pub fn new(object_type: RbacObjectType, owner: &str, namespace: Option<&str>) -> Self {
        Self {
            object_type,
            owner: owner.into(),
            namespace: namespace.map(Into::into),
        }
    }

    /// Returns the API kind and its plural resource name.
    pub fn kind_and_plural(&self) -> (&'static str, &'static str) {
        self.object_type.kind_and_plural(self.namespace.is_some())
    }
}

impl SourceVersion {
    /// Returns whether writing `hub_version` over this version would undo a change that the hub has
    /// no record of.
    pub fn is_ahead_of(&self, hub_version: &Self) -> bool {
        self.hash != hub_version.hash
            && (self.uid != hub_version.uid || self.generation > hub_version.generation)
    }

    fn from_labels(labels: &BTreeMap<String, String>) -> Option<Self> {
        Some(Self {
            uid: labels.get(well_known::OWNER_UID)?.clone(),
            generation: labels.get(well_known::GENERATION)?.parse().ok()?,
            hash: labels.get(well_known::HASH)?.clone(),
        })
    }
}

impl CachedRbacObject {
    /// Returns whether the object equals `content` and needs no write.
    pub fn matches_content(&self, content: &RbacContent) -> bool {
        !self.is_tampered && self.content == *content
    }
}

impl FleetId {
    /// Returns the name of `owner`'s objects in members. RBAC names have no length limit, so the
    /// name is never truncated.
    pub fn build_object_name(&self, owner: &str) -> String {
        format!("{NAME_PREFIX}{}:{owner}", self.0)
    }

    /// The inverse of [`Self::build_object_name`]. Returns `None` for a name of any other form.
    pub fn parse_owner_name<'a>(&self, object_name: &'a str) -> Option<&'a str> {
        object_name
            .strip_prefix(NAME_PREFIX)?
            .strip_prefix(self.0.as_str())?
            .strip_prefix(':')
    }

    /// Parses `object` if this fleet owns it: the name must have the fleet's prefix, and the object
    /// must have the fleet's label or the owner annotation.
    pub fn parse_object(
        &self,
        object_type: RbacObjectType,
        object: RawRbacObject,
    ) -> Option<(RbacObjectKey, CachedRbacObject)> {
        let metadata = object.metadata;
        let owner = self.parse_owner_name(&metadata.name)?;
        let has_label = metadata.labels.get(well_known::ACCESS_FLEET) == Some(&self.0);
        let annotated_owner = metadata.annotations.get(well_known::OWNER);
        let has_annotation = annotated_owner.is_some_and(|annotated| annotated == owner);
        if !has_label && !has_annotation {
            return None;
        }
        let content = RbacContent {
            source_version: SourceVersion::from_labels(&metadata.labels),
            rules: object.rules.unwrap_or_default(),
            role_ref: object.role_ref,
            subjects: object.subjects.unwrap_or_default(),
            expires_at: metadata
                .annotations
                .get(EXPIRES_AT_ANNOTATION)
                .and_then(|text| text.parse().ok()),
        };
        let key = RbacObjectKey::new(object_type, owner, metadata.namespace.as_deref());
        let cached = CachedRbacObject {
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            content,
            is_tampered: !has_label || object.aggregation_rule.is_some(),
            is_terminating: metadata.deletion_timestamp.is_some(),
        };
        Some((key, cached))
    }

    /// Renders the body of a create request or, given `resource_version`, a merge patch that makes
    /// that version equal to `content`.
    pub fn render_object(
        &self,
        key: &RbacObjectKey,
        content: &RbacContent,
        resource_version: Option<&str>,
    ) -> Value {
        let mut labels = json!({ well_known::ACCESS_FLEET: self.0 });
        if let Some(source_version) = &content.source_version {
            labels[well_known::OWNER_UID] = json!(source_version.uid);
            labels[well_known::GENERATION] = json!(source_version.generation.to_string());
            labels[well_known::HASH] = json!(source_version.hash);
        }
        let mut body = json!({
            "apiVersion": format!("{RBAC_GROUP}/v1"),
            "kind": key.kind_and_plural().0,
            "metadata": {
                "name": self.build_object_name(&key.owner),
                "labels": labels,
                "annotations": { well_known::OWNER: key.owner },
            },
        });
        if let Some(version) = resource_version {
            body["metadata"]["resourceVersion"] = json!(version);
        }
        if content.expires_at.is_some() || resource_version.is_some() {
            body["metadata"]["annotations"][EXPIRES_AT_ANNOTATION] = json!(content.expires_at);
        }
        match key.object_type {
            RbacObjectType::Role => body["rules"] = json!(content.rules),
            RbacObjectType::Binding => {
                body["roleRef"] = json!(content.role_ref);
                body["subjects"] = json!(content.subjects);
            }
        }
        if key.object_type == RbacObjectType::Role && key.namespace.is_none() {
            body["aggregationRule"] = Value::Null;
        }
        body
    }
}
