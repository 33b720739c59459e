//! Undoes an edit of `spec.clusters`. That field is not part of a revision, so the status records
//! the last value whose removals have all been admitted.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use landfall_api::{OpaqueJson, deployment::split_undo_token, digest::compute_digest};
use smol_str::SmolStr;

use crate::{
    placement::PlanInput,
    spec::{ClusterSelector, MemberSelectors},
};

/// A difference between `spec.clusters` and the last completed value.
pub(crate) struct ClustersEdit<'a> {
    pub completed: &'a OpaqueJson,
    /// The digest of `spec.clusters`.
    pub digest: SmolStr,
    /// The completed selector, while the undo annotation names this edit.
    pub reverted_selector: Option<ClusterSelector>,
}

impl<'a> ClustersEdit<'a> {
    /// Returns `None` if the spec is rejected or `spec.clusters` has its completed value.
    pub fn find(input: &PlanInput<'a>) -> Option<Self> {
        let (compiled, target) = input.get_managed_target()?;
        let MemberSelectors { clusters_json, .. } = &compiled.member_selectors;
        let rollout = input.previous_status?.rollout.as_ref()?;
        let completed = rollout.completed_clusters.as_ref()?;
        if Some(completed) == clusters_json.as_ref() {
            return None;
        }
        let digest = compute_digest(clusters_json);
        let is_undone = input.controls.undo.as_deref().is_some_and(|token| {
            let (control_token, clusters_digest) = split_undo_token(token);
            control_token.starts_with(&*target.digest) && clusters_digest == Some(&digest)
        });
        let compile_completed = || {
            let selector: LabelSelector = completed.parse()?;
            ClusterSelector::compile(Some(&selector), "clusters").ok()
        };
        Some(Self {
            completed,
            digest,
            reverted_selector: is_undone.then(compile_completed).flatten(),
        })
    }
}
