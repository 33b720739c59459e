//! Decides whether a SelectiveDeployment may write an object that it claims.

use super::DiffContext;
use crate::{
    Problem, ProblemReason,
    assignment::DesiredState,
    manifest::ObjectId,
    observed::{NamedWatch, NamespaceCache, ObjectRole, ObservedObject, OwnerLabels},
};

/// The relation between a deployment and an object that it claims.
#[derive(Debug, PartialEq)]
pub enum Ownership<'a> {
    /// The object does not exist, and may be created.
    Absent,
    /// The deployment owns the object, or may take it over.
    Owned(&'a ObservedObject),
    /// Another deployment manages the object without a conflict: it is a dependency of an older
    /// deployment, or this deployment is selector-only.
    Shared,
    /// The result depends on a watch or a deletion that is in progress.
    Pending,
    /// The object must not be written.
    Blocked(Problem),
}

/// Resolves the ownership of the object `id`, which `desired` claims with `role`.
pub fn resolve_ownership<'a>(
    context: &DiffContext<'a>,
    desired: &DesiredState,
    id: &ObjectId,
    role: ObjectRole,
) -> Ownership<'a> {
    let claimant = &desired.owner;
    let namespace = context.namespace_cache;
    let defer_to_owner = |other: &str| match role {
        ObjectRole::Dependency => Ownership::Shared,
        _ => build_conflict(format_args!(
            "{id} belongs to the older SelectiveDeployment {other}; rename it, or delete one"
        )),
    };
    let Some(observed) = namespace.get_latest(id) else {
        let older_claim = namespace.get_claims(id).iter().find(|claim| {
            claim.creation_timestamp < claimant.creation_timestamp
                && claim.role != ObjectRole::Existing
        });
        return match (namespace.named_watches.get(id), older_claim) {
            (Some(NamedWatch::Pending), _) => Ownership::Pending,
            (Some(NamedWatch::Failed(cause)), _) => Ownership::Blocked(
                ProblemReason::ApplyFailed.with_message(format_args!("{id}: {cause}")),
            ),
            (_, Some(older_claim)) if role != ObjectRole::Existing => {
                defer_to_owner(&older_claim.owner)
            }
            _ => Ownership::Absent,
        };
    };
    if observed.terminating {
        return Ownership::Pending;
    }
    if desired.is_selector_only && is_managed_by_other_owner(context, id, observed) {
        return Ownership::Shared;
    }
    let adopt_or_conflict = |detail: &str| {
        if desired.adopt || role == ObjectRole::Existing {
            return Ownership::Owned(observed);
        }
        build_conflict(format_args!(
            "{id} already exists and {detail}; rename it, delete it, or set adopt: true"
        ))
    };
    // An object with unverified labels and a claimed name was restored from a backup, or had its
    // `managedFields` reset, unless the labels are those of another object.
    let Some(labels) = observed
        .owner_labels
        .as_ref()
        .filter(|labels| !are_labels_copied(namespace, labels))
    else {
        return adopt_or_conflict("is not managed by Landfall");
    };
    if let Some(fleet_id) = labels
        .fleet_id
        .as_ref()
        .filter(|fleet_id| **fleet_id != claimant.fleet_id)
    {
        return build_conflict(format_args!(
            "{id} belongs to fleet {fleet_id}; rename it, or remove it from that hub"
        ));
    }
    // Landfall did not create an `existing` workload, so it never overwrites or deletes one without
    // `adopt`.
    if labels.role == ObjectRole::Existing && role != ObjectRole::Existing && !desired.adopt {
        return adopt_or_conflict("is not managed by Landfall");
    }
    let other_owner_created_at = (context.get_creation_timestamp)(&labels.owner).filter(|_| {
        labels.owner != claimant.key.name && !labels.orphaned && labels.fleet_id.is_some()
    });
    // A rollback or a redeployment takes back what was kept, or was left for an adopter.
    let is_reclaimable =
        !labels.orphaned || labels.has_keep_policy || labels.owner_uid == claimant.uid;
    match other_owner_created_at {
        None if labels.owner == claimant.key.name && is_reclaimable => Ownership::Owned(observed),
        None if labels.role != ObjectRole::Manifest && labels.role == role => {
            Ownership::Owned(observed)
        }
        None => adopt_or_conflict(&format!("was orphaned by {}", labels.owner)),
        Some(_) if role == ObjectRole::Existing && labels.role != ObjectRole::Existing => {
            build_conflict(format_args!(
                "{id} is placed by SelectiveDeployment {}; change its selectors there",
                labels.owner
            ))
        }
        Some(_) if namespace.has_selector_only_claim(&labels.owner, id) => {
            Ownership::Owned(observed)
        }
        Some(created_at)
            if namespace.may_claim(&labels.owner, id)
                && created_at <= claimant.creation_timestamp =>
        {
            defer_to_owner(&labels.owner)
        }
        Some(_)
            if namespace.may_claim(&labels.owner, id) || labels.role != ObjectRole::Manifest =>
        {
            Ownership::Owned(observed)
        }
        Some(_) if desired.adopt || !labels.verified => {
            adopt_or_conflict("is not managed by Landfall")
        }
        // The current owner is about to delete the object. Recreating it avoids errors on immutable
        // fields.
        Some(_) => Ownership::Pending,
    }
}

/// Returns whether unverified `labels` have the hash of a verified object. A hash covers the kind
/// and the name, so they were copied from that object.
fn are_labels_copied(namespace: &NamespaceCache, labels: &OwnerLabels) -> bool {
    !labels.verified
        && !labels.hash.is_empty()
        && namespace
            .list_owned_objects(&labels.owner)
            .any(|(_, _, other)| other.hash == labels.hash)
}

/// Returns whether another deployment owns the workload and may still claim it, or is about to take
/// it over and run it.
fn is_managed_by_other_owner(
    context: &DiffContext<'_>,
    id: &ObjectId,
    observed: &ObservedObject,
) -> bool {
    let claimant = &context.owner.name;
    let labels = observed
        .verified_labels()
        .filter(|labels| !labels.orphaned && labels.fleet_id.is_some());
    match labels.map(|labels| &labels.owner) {
        Some(owner) if owner == claimant => false,
        Some(owner)
            if (context.get_creation_timestamp)(owner).is_some()
                && context.namespace_cache.may_claim(owner, id) =>
        {
            true
        }
        _ => context.namespace_cache.get_claims(id).iter().any(|claim| {
            claim.owner != *claimant
                && claim.role == ObjectRole::Existing
                && !claim.is_selector_only
        }),
    }
}

fn build_conflict<'a>(message: std::fmt::Arguments<'_>) -> Ownership<'a> {
    Ownership::Blocked(ProblemReason::Conflict.with_message(message))
}
