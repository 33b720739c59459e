//! Manages one `nodeSelector` entry on an `existing` workload, which Landfall did not create.

use landfall_api::{deployment::ReplicaMode, well_known};
use serde_json::{Value, json};

use super::{WriteEffect, WriteOperation};
use crate::{
    Problem, ProblemReason,
    assignment::DesiredState,
    manifest::{ObjectId, ensure_object_at},
    observed::{ObjectRole, ObservedObject},
    workload::get_pod_template_path,
};

/// Returns the replicas that the workload had before Landfall multiplied them.
pub fn get_original_replicas(observed: &ObservedObject) -> Option<u32> {
    observed
        .owner_labels
        .as_ref()
        .and_then(|owner_labels| owner_labels.original_replicas)
        .or(observed.workload.as_ref()?.replicas)
}

/// Returns the replica count that Landfall enforces on the workload, if any. Fails if another
/// controller would conflict with Landfall.
pub fn compute_managed_replicas(
    desired: &DesiredState,
    id: &ObjectId,
    observed: &ObservedObject,
) -> Result<Option<u32>, Problem> {
    let mode = desired.revision.spec.content.replicas;
    let replicas = desired
        .compute_replicas(id, get_original_replicas(observed))
        .filter(|_| id.kind.is_replicated());
    match &observed.node_selector_manager {
        Some(manager) if desired.node_label.is_some() => {
            Err(ProblemReason::Conflict.with_message(format_args!(
"{manager} applies the nodeSelector of {id} and would drop Landfall's entry; remove \
 nodeSelector from its manifest"
            )))
        }
        _ if mode == ReplicaMode::PerNode && observed.autoscaled => Err(ProblemReason::InvalidSpec
            .with_message(format_args!(
                "spec.replicas: PerNode conflicts with the autoscaler of {id}; use PerCluster"
            ))),
        _ => Ok(replicas),
    }
}

/// Builds a merge patch for the pod template at `path` that removes `keys` from the `nodeSelector`
/// and adds `label`.
pub fn build_node_selector_patch<'a>(
    path: &[&str],
    keys: impl IntoIterator<Item = &'a str>,
    label: Option<(&str, &str)>,
) -> Value {
    let mut entries: serde_json::Map<_, _> = keys
        .into_iter()
        .map(|key| (key.to_owned(), Value::Null))
        .collect();
    entries.extend(label.map(|(key, value)| (key.to_owned(), value.into())));
    let mut patch = json!({});
    if !entries.is_empty() {
        *ensure_object_at(&mut patch, &[path, &["spec", "nodeSelector"]].concat()) = entries;
    }
    patch
}

fn build_workload_patch(
    id: &ObjectId,
    observed: &ObservedObject,
    label: Option<(&str, &str)>,
    replicas: Option<u32>,
) -> Value {
    let keys = observed
        .workload
        .iter()
        .flat_map(|workload| &workload.select_keys)
        .map(|key| key.as_str());
    let mut patch = build_node_selector_patch(get_pod_template_path(&id.kind), keys, label);
    ensure_object_at(&mut patch, &["metadata"]).insert(
        "resourceVersion".into(),
        observed.resource_version.to_string().into(),
    );
    if let Some(replicas) = replicas {
        ensure_object_at(&mut patch, &["spec"]).insert("replicas".into(), replicas.into());
    }
    patch
}

/// Builds the patch that gives `observed` the `nodeSelector` entry and owner labels of `desired`,
/// and `replicas`. Returns `None` if it has them.
pub fn inject_node_selector(
    desired: &DesiredState,
    id: &ObjectId,
    observed: &ObservedObject,
    replicas: Option<u32>,
) -> Option<WriteOperation> {
    let workload = observed.workload.as_ref()?;
    let label = desired.node_selector_entry();
    let owner_labels = observed.owner_labels.as_ref();
    let replicas_to_record = replicas.and(get_original_replicas(observed));
    let replicas =
        replicas.or(owner_labels.and_then(|owner_labels| owner_labels.original_replicas));
    let has_current_labels = owner_labels.is_some_and(|owner_labels| {
        owner_labels.fleet_id.as_ref() == Some(&desired.owner.fleet_id)
            && owner_labels.owner_uid == desired.owner.uid
            && owner_labels.revision == desired.revision.digest
            && owner_labels.verified
            && !owner_labels.orphaned
    });
    let has_desired_selector = workload
        .select_keys
        .iter()
        .map(|key| key.as_str())
        .eq(label.map(|(key, _)| key));
    let effect = if !has_desired_selector {
        if has_current_labels {
            WriteEffect::Repair
        } else {
            WriteEffect::Restart
        }
    } else if replicas.is_some() && replicas != workload.replicas {
        WriteEffect::Change
    } else if !has_current_labels {
        WriteEffect::Relabel
    } else {
        return None;
    };
    let mut patch = build_workload_patch(id, observed, label, replicas);
    let labels = ensure_object_at(&mut patch, &["metadata", "labels"]);
    labels.extend(desired.build_owner_labels(ObjectRole::Existing));
    labels.insert(well_known::ORPHANED.into(), Value::Null);
    patch["metadata"]["annotations"] = json!({
        well_known::OWNER: desired.owner.key.name,
        well_known::WRITTEN_REPLICAS: replicas_to_record.map(|replicas| replicas.to_string()),
    });
    // A patch takes no ownership of the labels that already have its values.
    if owner_labels.is_some_and(|owner_labels| !owner_labels.verified) {
        patch["metadata"]["annotations"][well_known::OBJECT_UID] = observed.uid.as_str().into();
    }
    Some(WriteOperation::Patch {
        id: id.clone(),
        patch,
        effect,
    })
}

/// Builds the patch that restores `observed` to its state before Landfall managed it.
pub fn release_workload(id: &ObjectId, observed: &ObservedObject) -> WriteOperation {
    let mut patch = build_workload_patch(
        id,
        observed,
        None,
        observed
            .owner_labels
            .as_ref()
            .and_then(|owner_labels| owner_labels.original_replicas),
    );
    let labels = [
        well_known::FLEET,
        well_known::OWNER_UID,
        well_known::GENERATION,
        well_known::REVISION,
        well_known::ROLE,
        well_known::ORPHANED,
    ];
    ensure_object_at(&mut patch, &["metadata", "labels"])
        .extend(labels.map(|key| (key.to_owned(), Value::Null)));
    patch["metadata"]["annotations"] = json!({
        well_known::OWNER: null,
        well_known::WRITTEN_REPLICAS: null,
        well_known::OBJECT_UID: null,
    });
    WriteOperation::Release {
        id: id.clone(),
        uid: observed.uid.clone(),
        patch,
    }
}
