//! The objects that a desired state claims in a member.

use crate::{
    assignment::DesiredState,
    manifest::ObjectId,
    observed::{ObjectClaim, ObjectRole},
    render::RenderedObjects,
};

/// Returns a claim for each object that `desired` creates or manages.
pub fn build_object_claims(
    desired: &DesiredState,
    rendered: &RenderedObjects,
) -> Vec<(ObjectId, ObjectClaim)> {
    let rendered_roles = rendered.objects.iter().map(|object| {
        (
            &object.id,
            object.role,
            (object.role == ObjectRole::Dependency).then(|| object.hash.clone()),
        )
    });
    let existing_roles = desired
        .revision
        .spec
        .existing
        .iter()
        .map(|id| (id, ObjectRole::Existing, None));
    let object_claim = |role, dependency_hash| ObjectClaim {
        owner: desired.owner.key.name.clone(),
        creation_timestamp: desired.owner.creation_timestamp,
        role,
        is_selector_only: desired.is_selector_only,
        dependency_hash,
    };
    rendered_roles
        .chain(existing_roles)
        .map(|(id, role, hash)| (id.clone(), object_claim(role, hash)))
        .collect()
}
