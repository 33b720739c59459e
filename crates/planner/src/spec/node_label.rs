//! The key of the node label that represents a selection.

use landfall_api::{digest::compute_digest, well_known};
use smol_str::{SmolStr, format_smolstr};

use super::{compiled::CompiledSpec, owner::Owner};

/// Returns the label key in the `nodeSelector` of the workloads of `spec`, or `None` if `spec` has
/// no pods or selects every node.
///
/// The key does not depend on the selected nodes, so a change of nodes changes no pod template.
pub fn compute_node_label_key(owner: &Owner, spec: &CompiledSpec) -> Option<SmolStr> {
    spec.has_pods()
        .then(|| compute_selection_key(owner, spec))
        .flatten()
}

/// Returns the label key for the selection of `spec`, even if `spec` has no pods: the pods of an
/// earlier revision may need it.
pub fn compute_selection_key(owner: &Owner, spec: &CompiledSpec) -> Option<SmolStr> {
    if spec.selection.selects_all_nodes() {
        return None;
    }
    if !spec.has_exclusive_label() {
        return Some(compute_shared_label_key(owner, &spec.selection_digest));
    }
    let digest = compute_digest(&(&owner.fleet_id, &owner.key.namespace, &owner.key.name));
    Some(format_smolstr!("{}{digest}", well_known::SELECT_PREFIX))
}

/// Returns the label key that all deployments with the selection of `selection_digest` share.
pub fn compute_shared_label_key(owner: &Owner, selection_digest: &str) -> SmolStr {
    let digest = compute_digest(&(&owner.fleet_id, selection_digest));
    format_smolstr!("{}{digest}", well_known::SELECT_PREFIX)
}
