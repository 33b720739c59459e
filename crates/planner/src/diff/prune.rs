//! The only module that decides to delete an object from a member.

use std::collections::BTreeSet;

use landfall_api::well_known;
use serde_json::json;
use smol_str::SmolStr;

use super::{DiffContext, WriteEffect, WriteOperation, node_selector};
use crate::{
    manifest::ObjectId,
    observed::{NamespaceCache, ObjectRole, ObservedObject, OwnerLabels},
};

/// Returns the operations that remove the objects whose owner is named `owner` and has one of
/// `uids`. Orphaned objects are removed only with `include_orphans`.
pub fn prune_owned_objects(
    namespace: &NamespaceCache,
    owner: &str,
    uids: &BTreeSet<SmolStr>,
    include_orphans: bool,
) -> Vec<WriteOperation> {
    prune_matching_objects(
        namespace,
        owner,
        |_, labels| is_in_removal(labels, uids, include_orphans),
        |_| false,
        false,
    )
}

/// Like [`prune_owned_objects`] for the owner of `context`, but leaves to each adopter the objects
/// that it lists.
pub fn plan_owner_removal(
    context: &DiffContext<'_>,
    uids: &BTreeSet<SmolStr>,
) -> Vec<WriteOperation> {
    prune_for_owner(
        context,
        |_, labels| is_in_removal(labels, uids, false),
        false,
    )
}

/// Calls [`prune_matching_objects`] with the owner and the adopters of `context`.
pub fn prune_for_owner(
    context: &DiffContext<'_>,
    should_prune: impl Fn(&ObjectId, &OwnerLabels) -> bool,
    stops_kept_workloads: bool,
) -> Vec<WriteOperation> {
    let owner = &context.owner.name;
    prune_matching_objects(
        context.namespace_cache,
        owner,
        should_prune,
        |id| context.peers.has_adopter(owner, id),
        stops_kept_workloads,
    )
}

/// Returns whether the object with `labels` is covered by a removal of the owners with `uids`.
pub fn is_in_removal(
    labels: &OwnerLabels,
    uids: &BTreeSet<SmolStr>,
    include_orphans: bool,
) -> bool {
    uids.contains(&labels.owner_uid) && (include_orphans || !labels.orphaned)
}

/// Returns the operations that remove the objects of `owner` that satisfy `should_prune`. Workloads
/// are removed before the objects that they use.
///
/// An object that has the keep policy or satisfies `has_adopter` is orphaned instead, and so are
/// the dependencies of such a workload. With `stops_kept_workloads`, workloads ignore the keep
/// policy.
fn prune_matching_objects(
    namespace: &NamespaceCache,
    owner: &str,
    should_prune: impl Fn(&ObjectId, &OwnerLabels) -> bool,
    has_adopter: impl Fn(&ObjectId) -> bool,
    stops_kept_workloads: bool,
) -> Vec<WriteOperation> {
    let mut objects: Vec<_> = namespace
        .list_owned_objects(owner)
        .filter(|(id, _, labels)| should_prune(id, labels))
        .collect();
    objects.sort_by_key(|(id, ..)| std::cmp::Reverse((id.kind.apply_order(), *id)));
    let has_other_claimant = |id| {
        namespace
            .get_claims(id)
            .iter()
            .any(|claim| claim.owner != owner)
    };
    let is_kept = |id: &ObjectId, labels: &OwnerLabels| {
        let is_workload = || {
            namespace
                .get(id)
                .is_some_and(|observed| observed.workload.is_some())
        };
        (labels.has_keep_policy && !(stops_kept_workloads && is_workload()))
            || (!labels.orphaned && has_adopter(id))
    };
    let is_required_by_kept_workload = |dependency: &ObjectId| {
        let name = dependency.to_string();
        namespace
            .list_owned_objects(owner)
            .any(|(id, observed, labels)| {
                let remains = || {
                    if should_prune(id, labels) {
                        is_kept(id, labels)
                    } else {
                        labels.orphaned
                    }
                };
                observed.workload.is_some() && labels.lists_dependency(&name) && remains()
            })
    };
    let mut operations = Vec::new();
    for (id, observed, labels) in objects {
        match labels.role {
            // The next owner takes the object over in place, so that no pod loses its
            // `nodeSelector` or its data.
            ObjectRole::Existing | ObjectRole::Dependency if has_other_claimant(id) => {}
            ObjectRole::Dependency if namespace.is_required_by_other_owner(id, owner) => {}
            ObjectRole::Existing => operations.push(node_selector::release_workload(id, observed)),
            _ if id.kind.is_builtin_named("PersistentVolumeClaim") => {
                operations.push(release_object(id, observed))
            }
            role if is_kept(id, labels)
                || (role == ObjectRole::Dependency && is_required_by_kept_workload(id)) =>
            {
                // Only `landfall prune` removes orphans.
                operations.push(if labels.orphaned {
                    release_object(id, observed)
                } else {
                    orphan_object(id, observed)
                })
            }
            _ => operations.push(WriteOperation::Delete {
                id: id.clone(),
                uid: observed.uid.clone(),
            }),
        }
    }
    operations
}

/// Builds the patch that releases an object that is never deleted. The owner annotation is kept, so
/// that
/// deploying the same spec again finds its data.
fn release_object(id: &ObjectId, observed: &ObservedObject) -> WriteOperation {
    let labels = json!({well_known::FLEET: null, well_known::ORPHANED: null});
    WriteOperation::Release {
        id: id.clone(),
        uid: observed.uid.clone(),
        patch: json!({"metadata": {"uid": observed.uid, "labels": labels}}),
    }
}

/// Returns the deletions of the dependencies that `removals` leave unused, and whose own owner was
/// removed earlier and had to keep them.
pub fn prune_unused_dependencies(
    context: &DiffContext<'_>,
    removals: &[WriteOperation],
) -> Vec<WriteOperation> {
    let namespace = context.namespace_cache;
    let owner = &context.owner.name;
    let removed_labels = removals
        .iter()
        .filter(|operation| !matches!(operation, WriteOperation::Patch { .. }))
        .filter_map(|operation| namespace.get(operation.id()?)?.owner_labels.as_ref());
    let dependencies: BTreeSet<_> = removed_labels
        .flat_map(|labels| labels.parse_dependency_ids())
        .collect();
    let is_required_by_kept_workload = |dependency: &ObjectId| {
        let name = dependency.to_string();
        namespace
            .list_owned_objects(owner)
            .any(|(id, observed, labels)| {
                let is_deleted = || {
                    removals
                        .iter()
                        .any(|operation| operation.deletes_object(id))
                };
                observed.workload.is_some()
                    && labels.role == ObjectRole::Manifest
                    && labels.lists_dependency(&name)
                    && !is_deleted()
            })
    };
    let deletions = dependencies.into_iter().filter_map(|id| {
        let observed = namespace
            .get(&id)
            .filter(|observed| !observed.terminating)?;
        let labels = observed.verified_labels().filter(|labels| {
            labels.role == ObjectRole::Dependency && !labels.orphaned && !labels.has_keep_policy
        })?;
        let owner_has_only_dependencies = namespace
            .list_owned_objects(&labels.owner)
            .all(|(_, _, labels)| labels.role == ObjectRole::Dependency);
        let is_released_by_owner = !namespace.may_claim(&labels.owner, &id)
            || (owner_has_only_dependencies
                && (context.get_creation_timestamp)(&labels.owner).is_none());
        let is_required = !namespace.get_claims(&id).is_empty()
            || namespace.is_required_by_other_owner(&id, owner)
            || is_required_by_kept_workload(&id);
        (labels.owner != *owner && is_released_by_owner && !is_required).then(|| {
            WriteOperation::Delete {
                id,
                uid: observed.uid.clone(),
            }
        })
    });
    deletions.collect()
}

/// Returns the patches that label the objects of `owner` as orphaned.
pub fn orphan_owned_objects(namespace: &NamespaceCache, owner: &str) -> Vec<WriteOperation> {
    let owned_objects = namespace
        .list_owned_objects(owner)
        .filter(|(_, _, labels)| !labels.orphaned);
    owned_objects
        .map(|(id, observed, _)| orphan_object(id, observed))
        .collect()
}

fn orphan_object(id: &ObjectId, observed: &ObservedObject) -> WriteOperation {
    WriteOperation::Patch {
        id: id.clone(),
        patch: json!({"metadata": {"uid": observed.uid, "labels": {well_known::ORPHANED: "true"}}}),
        effect: WriteEffect::Relabel,
    }
}
