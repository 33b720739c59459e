//! Finds the members that a change affects, so that it rolls out among those alone.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use crate::{
    Revision,
    placement::{MemberContext, PlanContext},
};

/// Compares what members run with a target revision.
pub(super) struct TargetComparison<'a> {
    target: &'a Revision,
    /// For each loaded revision that differs from the target only in dependencies, the `Kind/name`
    /// of those that differ.
    changed_dependencies: BTreeMap<&'a SmolStr, BTreeSet<String>>,
}

fn list_changed_dependencies(revision: &Revision, target: &Revision) -> BTreeSet<String> {
    let ids = revision
        .dependencies
        .keys()
        .chain(target.dependencies.keys());
    ids.filter(|id| revision.dependencies.get(id) != target.dependencies.get(id))
        .map(ToString::to_string)
        .collect()
}

impl<'a> TargetComparison<'a> {
    pub fn new(context: &PlanContext<'a>, target: &'a Revision) -> Self {
        // Without overrides, every member uses every dependency.
        let is_comparable = |revision: &Revision| {
            target.spec.has_overrides()
                && revision.spec.digest == target.spec.digest
                && revision.digest != target.digest
        };
        let revisions = context
            .input
            .revisions
            .values()
            .filter(|revision| is_comparable(revision));
        Self {
            target,
            changed_dependencies: revisions
                .map(|revision| {
                    (
                        &revision.digest,
                        list_changed_dependencies(revision, target),
                    )
                })
                .collect(),
        }
    }

    /// Returns whether the revision with `digest` differs from the target only in dependencies
    /// that some members may not use.
    pub fn is_comparable(&self, digest: &str) -> bool {
        self.changed_dependencies
            .contains_key(&SmolStr::new(digest))
    }

    /// Returns whether the target would leave the objects of `member` as they are.
    pub fn is_up_to_date(&self, member: &MemberContext<'_>) -> bool {
        let has_target_content = match member.current_digest {
            Some(digest) => {
                *digest == self.target.digest || self.uses_no_changed_dependency(member, digest)
            }
            None => member.previous_revision_number() == Some(self.target.number),
        };
        has_target_content && !member.has_outdated_values()
    }

    fn uses_no_changed_dependency(&self, member: &MemberContext<'_>, digest: &SmolStr) -> bool {
        let labels = member
            .owned
            .newest_labels
            .filter(|labels| labels.revision == *digest);
        labels
            .zip(self.changed_dependencies.get(digest))
            .is_some_and(|(labels, changed)| {
                labels
                    .dependencies
                    .split(',')
                    .all(|id| !changed.contains(id))
            })
    }
}
