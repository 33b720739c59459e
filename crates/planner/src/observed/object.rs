//! An object in a member, reduced to the fields that decisions read.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use landfall_api::{kinds::Kind, well_known};
use landfall_primitives::AssumeState;
use serde::Deserialize;
use serde_json::value::RawValue;
use smol_str::SmolStr;

use super::ExclusiveResource;
use crate::{health::WorkloadHealth, manifest::ObjectId, member_values::RecordedValues};

/// An object as the API server sends it. `spec` and `status` are parsed once the kind is known.
#[derive(Debug, Deserialize)]
pub struct WireObject {
    metadata: Metadata,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Metadata {
    uid: SmolStr,
    resource_version: SmolStr,
    generation: i64,
    deletion_timestamp: Option<serde::de::IgnoredAny>,
    labels: BTreeMap<SmolStr, SmolStr>,
    annotations: BTreeMap<SmolStr, SmolStr>,
    owner_references: Vec<serde::de::IgnoredAny>,
    managed_fields: Vec<ManagedFields>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ManagedFields {
    manager: SmolStr,
    operation: SmolStr,
    subresource: SmolStr,
    fields_v1: Option<Box<RawValue>>,
}

impl ManagedFields {
    fn fields(&self) -> &str {
        self.fields_v1.as_deref().map_or("", RawValue::get)
    }
}

/// Why Landfall manages an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectRole {
    /// The object is one of `spec.manifests`.
    Manifest,
    /// The object is a copy of a hub object that a manifest references.
    Dependency,
    /// The object is a workload in `spec.existing`.
    Existing,
}

impl ObjectRole {
    /// The value of the role label, which a manifest does not have.
    pub fn as_label_value(self) -> Option<&'static str> {
        match self {
            Self::Manifest => None,
            Self::Dependency => Some("dependency"),
            Self::Existing => Some("steered"),
        }
    }
}

/// The labels and annotations that link an object to its SelectiveDeployment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnerLabels {
    /// `None` on a released PersistentVolumeClaim, or if a user removed the label.
    pub fleet_id: Option<SmolStr>,
    /// The name of the SelectiveDeployment.
    pub owner: SmolStr,
    pub owner_uid: SmolStr,
    /// The generation of the SelectiveDeployment that last wrote the object.
    pub generation: i64,
    /// The digest of the revision that last wrote the object.
    pub revision: SmolStr,
    /// The hash of the object as it was rendered.
    pub hash: SmolStr,
    pub role: ObjectRole,
    /// The comma-separated dependencies, as `Kind/name`, that must exist while the object does.
    pub dependencies: SmolStr,
    /// The member's values that the object was rendered with, if the spec reads any.
    pub member_values: Option<Arc<RecordedValues>>,
    /// Whether there is proof that Landfall wrote this very object. Otherwise the labels were
    /// copied or restored, and the object is never deleted, released or counted.
    pub verified: bool,
    /// Whether the object was left in place when its owner no longer included it.
    pub orphaned: bool,
    /// Whether the object has the annotation `helm.sh/resource-policy: keep`.
    pub has_keep_policy: bool,
    /// Whether the object is a Job that Landfall suspended while the desired state could not be
    /// applied.
    pub suspended: bool,
    /// The replicas of an `existing` workload before `replicas: PerNode` multiplied them.
    pub original_replicas: Option<u32>,
}

impl OwnerLabels {
    /// Iterates over the entries of `dependencies`.
    pub fn parse_dependency_ids(&self) -> impl Iterator<Item = ObjectId> {
        self.dependencies.split(',').filter_map(|entry| {
            let (kind, name) = entry.split_once('/')?;
            Some(ObjectId {
                kind: Kind::from_builtin_name(kind)?,
                name: name.into(),
            })
        })
    }

    /// Returns whether `dependencies` includes `name`, which is `Kind/name`.
    pub fn lists_dependency(&self, name: &str) -> bool {
        self.dependencies.split(',').any(|listed| listed == name)
    }
}

/// The cached form of an object.
#[derive(Clone, Debug, PartialEq)]
pub struct ObservedObject {
    pub uid: SmolStr,
    pub resource_version: u64,
    /// `Assumed` if this version comes from the response to a write, which can be newer or older
    /// than the watch.
    pub assume_state: AssumeState,
    /// Whether the object is being deleted, or was just deleted or released.
    pub terminating: bool,
    /// `None` if the object has no owner annotation.
    pub owner_labels: Option<OwnerLabels>,
    /// A hash of the `fieldsV1` set that Landfall owns.
    pub owned_fields_hash: u64,
    /// That `fieldsV1` set, until a diff has verified that it covers the desired object.
    pub unchecked_fields: Option<Box<str>>,
    /// Whether Landfall owns `spec.replicas`.
    pub owns_replicas: bool,
    /// Whether a client other than kubectl has set the replicas through the scale subresource.
    pub autoscaled: bool,
    /// Another server-side apply manager that owns the pod template's `nodeSelector`.
    pub node_selector_manager: Option<SmolStr>,
    /// `None` if the object has no pod template.
    pub workload: Option<Box<WorkloadHealth>>,
    /// The JSON spec of a custom kind, to detect drift that field ownership cannot show.
    pub custom_spec: Option<Box<str>>,
    /// The ports and volume claims with which the object can block its replacement.
    pub exclusive_resources: Box<[ExclusiveResource]>,
}

impl WireObject {
    /// Reduces the object, which is of `kind`, to its cached form.
    pub fn into_observed(self, kind: &Kind) -> ObservedObject {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let (own_entries, other_entries): (Vec<_>, Vec<_>) = metadata
            .managed_fields
            .iter()
            .partition(|entry| entry.manager == well_known::FIELD_MANAGER);
        let is_apply = |entry: &&&ManagedFields| entry.operation == "Apply";
        let fields = own_entries
            .iter()
            .find(is_apply)
            .map_or("", |entry| entry.fields());
        ObservedObject {
            resource_version: metadata.resource_version.parse().unwrap_or_default(),
            terminating: metadata.deletion_timestamp.is_some(),
            owner_labels: metadata.parse_owner_labels(),
            owned_fields_hash: BuildHasherDefault::<DefaultHasher>::default().hash_one(fields),
            unchecked_fields: Some(fields.into()),
            owns_replicas: fields.contains("\"f:replicas\""),
            assume_state: AssumeState::Observed,
            autoscaled: other_entries
                .iter()
                .any(|entry| entry.subresource == "scale" && !entry.manager.starts_with("kubectl")),
            node_selector_manager: (other_entries.iter().filter(is_apply))
                .find(|entry| entry.fields().contains("\"f:nodeSelector\""))
                .map(|entry| entry.manager.clone()),
            workload: WorkloadHealth::from_raw_json(
                kind,
                metadata.generation,
                spec.as_deref(),
                status.as_deref(),
            )
            .map(|mut health| {
                if let Some(digest) = metadata.annotations.get(well_known::INITIAL_DATA_DIGEST) {
                    health.set_initial_data_digest(digest.clone());
                }
                Box::new(health)
            }),
            exclusive_resources: ExclusiveResource::list_in_raw_spec(kind, spec.as_deref()),
            custom_spec: spec.filter(|_| kind.as_builtin().is_none()).map(Into::into),
            uid: metadata.uid,
        }
    }

    /// Returns the spec of the pod template, if an object of `kind` has one.
    pub fn parse_pod_spec(&self, kind: &Kind) -> Option<serde_json::Value> {
        let object = serde_json::json!({"spec": self.spec});
        crate::workload::get_pod_template(kind, &object).map(|template| template["spec"].clone())
    }
}

impl Metadata {
    /// Returns whether Landfall wrote this very object. The API server attributes every field of
    /// a new object to its creator, so a copy does not inherit Landfall's `managedFields` entries.
    fn is_written_by_landfall(&self) -> bool {
        let is_proof = |entry: &ManagedFields| {
            entry.manager == well_known::FIELD_MANAGER
                && (entry.operation == "Apply" || entry.fields().contains(well_known::OWNER_UID))
        };
        self.managed_fields.iter().any(is_proof)
            || self.annotations.get(well_known::OBJECT_UID) == Some(&self.uid)
    }

    fn parse_owner_labels(&self) -> Option<OwnerLabels> {
        let verified = self.is_written_by_landfall();
        // Landfall sets no owner references, so this is another controller's object and not a
        // restored one.
        if !verified && !self.owner_references.is_empty() {
            return None;
        }
        let get_label = |key: &str| self.labels.get(key).cloned().unwrap_or_default();
        let role = [ObjectRole::Dependency, ObjectRole::Existing]
            .into_iter()
            .find(|role| role.as_label_value() == Some(&get_label(well_known::ROLE)));
        Some(OwnerLabels {
            fleet_id: self.labels.get(well_known::FLEET).cloned(),
            owner: self.annotations.get(well_known::OWNER)?.clone(),
            owner_uid: get_label(well_known::OWNER_UID),
            generation: get_label(well_known::GENERATION)
                .parse()
                .unwrap_or_default(),
            revision: get_label(well_known::REVISION),
            hash: get_label(well_known::HASH),
            role: role.unwrap_or(ObjectRole::Manifest),
            dependencies: self
                .annotations
                .get(well_known::NEEDS)
                .cloned()
                .unwrap_or_default(),
            member_values: self
                .annotations
                .get(well_known::VALUES)
                .and_then(|json| serde_json::from_str(json).ok()),
            verified,
            has_keep_policy: self
                .annotations
                .get(well_known::RESOURCE_POLICY)
                .is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep")),
            orphaned: self.labels.contains_key(well_known::ORPHANED),
            suspended: self.annotations.contains_key(well_known::SUSPENDED),
            original_replicas: self
                .annotations
                .get(well_known::WRITTEN_REPLICAS)
                .and_then(|text| text.parse().ok()),
        })
    }
}

impl ObservedObject {
    /// The name of the SelectiveDeployment that owns the object.
    pub fn owner(&self) -> Option<&SmolStr> {
        self.verified_labels().map(|labels| &labels.owner)
    }

    /// The owner labels, if Landfall wrote this very object.
    pub fn verified_labels(&self) -> Option<&OwnerLabels> {
        self.owner_labels.as_ref().filter(|labels| labels.verified)
    }

    /// The key of Landfall's entry in the pod template's `nodeSelector`.
    pub fn select_key(&self) -> Option<&SmolStr> {
        self.workload.as_ref()?.select_keys.first()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse_secret(mut metadata: Value) -> ObservedObject {
        metadata["uid"] = "uid-1".into();
        metadata["annotations"][well_known::OWNER] = "web".into();
        serde_json::from_str::<WireObject>(&json!({"metadata": metadata}).to_string())
            .unwrap()
            .into_observed(&Kind::new("", "Secret"))
    }

    fn is_owned_with_entry(manager: &str, operation: &str, label: &str) -> bool {
        let fields = json!({"f:metadata": {"f:labels": {format!("f:{label}"): {}}}});
        let entry = json!({"manager": manager, "operation": operation, "fieldsV1": fields});
        parse_secret(json!({"managedFields": [entry]}))
            .owner()
            .is_some()
    }

    #[test]
    fn only_landfall_apply_or_owner_label_patch_proves_ownership() {
        let manager = well_known::FIELD_MANAGER;
        assert!(is_owned_with_entry(manager, "Apply", well_known::HASH));
        assert!(is_owned_with_entry(
            manager,
            "Update",
            well_known::OWNER_UID
        ));
        assert!(!is_owned_with_entry(
            manager,
            "Update",
            well_known::ORPHANED
        ));
        assert!(!is_owned_with_entry(
            "operator",
            "Apply",
            well_known::OWNER_UID
        ));
    }

    #[test]
    fn uid_annotation_proves_ownership_only_of_object_with_that_uid() {
        for (uid, expected) in [("uid-1", true), ("uid-2", false)] {
            let observed = parse_secret(json!({"annotations": {well_known::OBJECT_UID: uid}}));
            assert_eq!(observed.owner().is_some(), expected, "{uid}");
        }
    }

    #[test]
    fn labels_on_child_of_another_controller_are_ignored() {
        assert!(parse_secret(json!({})).owner_labels.is_some());
        assert_eq!(
            parse_secret(json!({"ownerReferences": [{}]})).owner_labels,
            None
        );
    }
}
