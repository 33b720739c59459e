//! Pure decisions about FleetRoles and FleetRoleBindings; no I/O.
//!
//! - [`compute_binding_diff`] compares a [`ParsedBinding`] with a member's [`RbacCache`].
//! - [`build_binding_status`] aggregates the results of all members.
//! - [`PlacementPolicy`] decides what each tenant may place in each member.

mod cache;
mod diff;
mod native;
mod observation;
mod parsed_binding;
mod placement_policy;
mod reason;
mod rule_coverage;
mod status;
mod stored_status;
mod tombstones;

pub use cache::RbacCache;
pub use diff::{BindingDiff, BindingDiffInput, BindingState, RbacOperation, compute_binding_diff};
pub use landfall_api::kinds::RBAC_GROUP;
pub use native::{
    CachedRbacObject, FleetId, RawRbacObject, RbacContent, RbacMetadata, RbacObjectKey,
    RbacObjectType,
};
pub use observation::{
    BindingReconcileResult, MemberObservation, ObservationState, RbacWriteFailure,
};
pub use parsed_binding::{
    ObjectLabels, ParsedBinding, ResolvedRole, RevocationCause, has_landfall_finalizer,
};
pub use placement_policy::{PlacementPolicy, SecurityLevel, TenantPermissions};
pub use status::build_binding_status;
pub use tombstones::RevocationTombstones;

#[cfg(test)]
mod tests;
