//! Keeps the Pod Security level of the namespaces that Landfall created equal to the hub's.
//!
//! Landfall manages the level while its field manager owns the label. That excludes the member's
//! own namespaces, and a level that the member's administrator has set since.

use std::collections::BTreeMap;

use landfall_api::well_known;
use landfall_multicluster::{Error, ObjectKey, ResourcePath};
use landfall_planner::{assignment::Assignment, cache::NamespaceOwnership};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use smol_str::SmolStr;

use super::{
    controller::MemberController,
    error::{AssignmentError, is_connection_error},
};
use crate::object::{METADATA_WRITE, POD_SECURITY_LABEL, to_json};

/// The metadata of a namespace in a member.
#[derive(Debug, Deserialize)]
pub struct MemberNamespace {
    metadata: NamespaceMetadata,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct NamespaceMetadata {
    resource_version: SmolStr,
    labels: BTreeMap<SmolStr, SmolStr>,
    annotations: BTreeMap<SmolStr, SmolStr>,
    managed_fields: Vec<ManagedFieldsEntry>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ManagedFieldsEntry {
    manager: SmolStr,
    #[serde(rename = "fieldsV1")]
    fields: OwnedFields,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct OwnedFields {
    #[serde(rename = "f:metadata")]
    metadata: OwnedMetadata,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct OwnedMetadata {
    #[serde(rename = "f:labels")]
    labels: BTreeMap<SmolStr, IgnoredAny>,
}

impl MemberNamespace {
    /// Classifies the namespace for the fleet `fleet_id`. Of the fleets that share a namespace,
    /// the one in its fleet annotation manages the level.
    pub fn resolve_ownership(&self, fleet_id: &str) -> NamespaceOwnership {
        let metadata = &self.metadata;
        let tenant_label = metadata.labels.get(well_known::TENANT);
        if tenant_label.is_none_or(|value| value != "true") {
            return NamespaceOwnership::Foreign;
        }
        let mut level_owners = metadata.managed_fields.iter().filter(|entry| {
            let mut labels = entry.fields.metadata.labels.keys();
            labels.any(|field| field.strip_prefix("f:") == Some(POD_SECURITY_LABEL))
        });
        let is_landfall = |entry: &ManagedFieldsEntry| entry.manager == well_known::FIELD_MANAGER;
        let annotated_fleet = metadata.annotations.get(well_known::FLEET);
        let is_managed = level_owners.next().is_some_and(is_landfall)
            && level_owners.all(is_landfall)
            && annotated_fleet.is_none_or(|annotated| annotated == fleet_id);
        let level = metadata
            .labels
            .get(POD_SECURITY_LABEL)
            .filter(|_| is_managed);
        level
            .and_then(|level| level.parse().ok())
            .map_or(NamespaceOwnership::Tenant, NamespaceOwnership::Managed)
    }
}

/// Copies the hub's level to the namespace of `key`, if Landfall manages that namespace's level.
///
/// # Errors
/// If `assignment` was planned before the hub's level was known, or the member did not respond. A
/// rejected patch is only logged, so that it blocks no deletion.
pub async fn sync_security_level(
    member: &MemberController,
    key: &ObjectKey,
    assignment: &Assignment,
) -> Result<(), AssignmentError> {
    let namespace = &key.namespace;
    let (hub_level, member_level) = {
        let Some(state) = member.lock_state().filter(|state| state.cache.is_leader()) else {
            return Ok(());
        };
        let member_cache = state.cache.member(&member.name);
        (
            state.cache.placement_policy().get_security_level(namespace),
            member_cache.and_then(|cache| cache.get_managed_security_level(namespace)),
        )
    };
    if let Some((level, member_level)) = hub_level.zip(member_level)
        && level != member_level
        && let Err(error) = patch_level(member, namespace, &level.to_string()).await
    {
        if is_connection_error(&error) || error.is_conflict() {
            return Err(AssignmentError::SetSecurityLevel(error));
        }
        tracing::warn!(
            member = %member.name,
            %namespace,
            %error,
            "cannot set the namespace's Pod Security level"
        );
    }
    let planned_level = assignment
        .desired_state()
        .map(|desired| desired.grant.security_level);
    if planned_level.is_some_and(|planned| hub_level.is_none_or(|level| level > planned)) {
        return Err(AssignmentError::HubNamespaceUnknown);
    }
    Ok(())
}

/// Sets the label of `namespace` to `level`, unless a read shows that Landfall no longer manages
/// it.
async fn patch_level(
    member: &MemberController,
    namespace: &SmolStr,
    level: &str,
) -> Result<(), Error> {
    let _guard = member.namespace_lock.lock().await;
    let fleet_id = &member.context.fleet_id;
    let path = ResourcePath::new("v1", "namespaces").with_name(namespace.clone());
    let live: Option<MemberNamespace> = member.cluster().get_opt(&path).await?;
    let is_outdated = |live: &MemberNamespace| {
        matches!(
            live.resolve_ownership(fleet_id),
            NamespaceOwnership::Managed(_)
        ) && live.metadata.labels[POD_SECURITY_LABEL] != level
    };
    let Some(live) = live.filter(is_outdated) else {
        return Ok(());
    };
    let patch = json!({"metadata": {
        "resourceVersion": live.metadata.resource_version,
        "labels": {POD_SECURITY_LABEL: level},
        "annotations": {well_known::FLEET: fleet_id},
    }});
    let cluster = member.cluster();
    let result = cluster
        .merge_patch::<IgnoredAny>(&path, to_json(&patch), METADATA_WRITE)
        .await;
    result.map(drop)
}
