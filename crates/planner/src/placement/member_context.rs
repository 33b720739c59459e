//! What planning knows about one member with respect to one SelectiveDeployment.

use std::{collections::BTreeSet, sync::Arc};

use crate::member_values::RecordedValues;
use landfall_api::well_known;
use landfall_primitives::ObjectKey;
use landfall_scheduler::MemberName;
use smol_str::SmolStr;

use super::{
    input::PlanInput,
    previous_status::{PreviousEntry, PreviousStatus},
};
use crate::{
    CompiledSpec, Revision,
    assignment::{Assignment, DesiredState, MemberStatus},
    cache::{AssignmentState, MemberCache},
    manifest::ObjectId,
    observed::{NamespaceCache, ObjectRole, OwnerLabels},
    spec::Owner,
};

/// A member that the deployment selects, or that has state of the deployment.
pub(crate) struct MemberContext<'a> {
    pub name: &'a MemberName,
    pub cache: &'a MemberCache,
    /// The key of the deployment.
    pub key: &'a ObjectKey,
    pub assignment_state: Option<&'a AssignmentState>,
    /// The member's entry in the previous status.
    pub previous: Option<PreviousEntry<'a>>,
    /// Whether `spec.clusters` selects the member.
    pub is_selected: bool,
    /// Whether the member has an assignment, status entry, object or pending removal of the
    /// deployment.
    pub is_involved: bool,
    pub owned: OwnedObjects<'a>,
    /// The digest of the revision that the member is assigned, or else of the one that it runs.
    pub current_digest: Option<&'a SmolStr>,
    /// The values that go with `current_digest`.
    pub recorded_values: Option<&'a Arc<RecordedValues>>,
}

/// A summary of the objects in a member whose owner annotation names the deployment.
#[derive(Default)]
pub(crate) struct OwnedObjects<'a> {
    /// The newest owner labels. Dependencies are ignored, because a shared dependency outlives its
    /// owner.
    pub newest_labels: Option<&'a OwnerLabels>,
    /// The owner UIDs whose objects the deployment is responsible for.
    pub owner_uids: BTreeSet<SmolStr>,
    /// The digests of revisions that were written by a hub with newer state than this hub.
    pub ahead_revisions: BTreeSet<&'a SmolStr>,
}

impl<'a> OwnedObjects<'a> {
    /// Summarizes the objects of `owner` in `member`. `is_known_revision` returns whether the hub
    /// knows the revision with a digest, or may overwrite it.
    pub fn collect(
        member: &'a MemberCache,
        owner: &Owner,
        is_known_revision: impl Fn(&str) -> bool,
    ) -> Self {
        let key = &owner.key;
        let compute_recency = |labels: &OwnerLabels| {
            (
                labels.owner_uid == owner.uid,
                labels.generation,
                is_known_revision(&labels.revision),
            )
        };
        let mut owned = Self::default();
        for (_, _, labels) in member
            .namespace(&key.namespace)
            .list_owned_objects(&key.name)
        {
            if labels.orphaned {
                continue;
            }
            let is_recorded_on_hub = if labels.owner_uid == owner.uid {
                labels.generation <= owner.generation
            } else {
                member
                    .list_pending_removals(key)
                    .any(|pending| pending.removal.uid == labels.owner_uid)
            };
            let is_dependency = labels.role == ObjectRole::Dependency;
            if is_recorded_on_hub || is_known_revision(&labels.revision) {
                owned.owner_uids.insert(labels.owner_uid.clone());
            } else if !is_dependency {
                owned.ahead_revisions.insert(&labels.revision);
            }
            let is_newer = |newest| compute_recency(labels) > compute_recency(newest);
            if !is_dependency && owned.newest_labels.is_none_or(is_newer) {
                owned.newest_labels = Some(labels);
            }
        }
        owned
    }
}

impl<'a> MemberContext<'a> {
    /// The member's cache of the deployment's namespace.
    pub fn namespace(&self) -> &'a NamespaceCache {
        self.cache.namespace(&self.key.namespace)
    }

    /// Whether the member has objects that this hub has no record of, and so must not be changed.
    pub fn is_ahead_of_hub(&self) -> bool {
        !self.owned.ahead_revisions.is_empty()
    }

    /// Marks the member as ahead of the hub if it runs a revision that a restore of the hub lost.
    ///
    /// A change of a dependency makes a revision but no generation, so the generation label cannot
    /// reveal it. The status does: it says that the member runs the target, and the target has not
    /// changed since, yet the member runs another revision.
    pub fn protect_lost_revision(&mut self, input: &PlanInput<'_>, previous: &PreviousStatus<'_>) {
        let (Some(labels), Some(rollout), Some(status)) = (
            self.owned.newest_labels,
            previous.rollout,
            input.previous_status,
        ) else {
            return;
        };
        let target_digest = input
            .target
            .as_ref()
            .map_or(rollout.target_digest, |target| &target.digest);
        let is_known = labels.revision == target_digest
            || rollout.completed_digest == Some(&labels.revision)
            || input.controls.allows_overwrite(&labels.revision);
        let contradicts_status = target_digest == rollout.target_digest
            && self.previous_revision_number() == Some(status.revision);
        if !is_known
            && labels.generation == input.deployment.owner.generation
            && self.assigned_state().is_none()
            && (contradicts_status || self.was_hub_behind())
        {
            self.owned.ahead_revisions.insert(&labels.revision);
        }
    }

    /// Whether the previous status reported `HubBehind` for the member.
    pub fn was_hub_behind(&self) -> bool {
        self.previous.is_some_and(PreviousEntry::is_hub_behind)
    }

    /// Whether the member's Secret has changed a value that its objects were rendered with.
    pub fn has_outdated_values(&self) -> bool {
        self.recorded_values
            .is_some_and(|recorded| !recorded.current.matches(self.cache.values()))
    }

    /// Whether the member's Secret has the drain annotation.
    pub fn is_draining(&self) -> bool {
        self.cache.values().is_annotation_true(well_known::DRAIN)
    }

    /// Returns whether an object of the deployment that is not orphaned satisfies `predicate`.
    pub fn has_owned_object(&self, predicate: impl Fn(&ObjectId, ObjectRole) -> bool) -> bool {
        self.namespace()
            .list_owned_objects(&self.key.name)
            .any(|(id, _, labels)| !labels.orphaned && predicate(id, labels.role))
    }

    /// Lists the node label keys in the `nodeSelector`s of the deployment's workloads.
    pub fn list_selector_keys(&self) -> impl Iterator<Item = &'a SmolStr> + use<'a> {
        self.namespace()
            .list_owned_objects(&self.key.name)
            .filter_map(|(_, observed, _)| observed.select_key())
    }

    /// Returns whether the member has no placement, though the `existing` workloads of `spec` may
    /// have a `nodeSelector` there.
    pub fn is_selector_only(&self, spec: &CompiledSpec) -> bool {
        let had_no_placement =
            |entry: PreviousEntry<'_>| entry.revision_number().is_none() && entry.node_count() == 0;
        !spec.existing.is_empty()
            && self.previous.is_none_or(had_no_placement)
            && !self.has_owned_object(|_, role| role == ObjectRole::Manifest)
    }

    /// The desired state in the member's current assignment.
    pub fn assigned_state(&self) -> Option<&'a Arc<DesiredState>> {
        self.assignment_state?.desired_state()
    }

    /// The member's last report, which may be for an earlier assignment.
    pub fn last_status(&self) -> Option<&'a MemberStatus> {
        self.assignment_state?.status.as_ref()
    }

    /// Returns the member's report for `assignment`, if it has reported on that assignment.
    pub fn get_status_for(&self, assignment: &Assignment) -> Option<&'a MemberStatus> {
        self.assignment_state?.get_status_for(assignment)
    }

    /// The member's previous entry, unless its state was `Leaving`.
    pub fn previous_placement(&self) -> Option<PreviousEntry<'a>> {
        self.previous.filter(|entry| !entry.is_leaving())
    }

    /// The revision number in the member's previous entry.
    pub fn previous_revision_number(&self) -> Option<u32> {
        self.previous?.revision_number()
    }

    /// Whether the member runs a revision. The previous status decides for an unsynced member.
    pub fn is_deployed(&self) -> bool {
        self.current_digest.is_some()
            || (!self.cache.has_synced() && self.previous_revision_number().is_some())
    }

    /// Returns whether the member's objects were written before the last edit of the spec's
    /// content, which produced `generation` and `target`.
    pub fn is_outdated_by_edit(&self, generation: i64, target: &Revision) -> bool {
        self.owned.newest_labels.is_some_and(|labels| {
            labels.revision != target.digest && labels.generation != generation
        })
    }

    /// Returns the member's replicas of workload `id` under `replicas: Total`: from the previous
    /// status, or else from the observed workload.
    pub fn get_replica_share(&self, id: &ObjectId) -> Option<u32> {
        let recorded_share = self.previous.and_then(|entry| entry.get_replica_share(id));
        recorded_share.or_else(|| {
            let observed = self
                .namespace()
                .get(id)
                .filter(|observed| observed.owner() == Some(&self.key.name))?;
            observed.workload.as_ref()?.replicas
        })
    }

    /// Lists the digests of the revisions that the member is assigned and that it runs.
    pub fn list_revisions_in_use(&self) -> impl Iterator<Item = SmolStr> {
        let observed_digest = self.owned.newest_labels.map(|labels| &labels.revision);
        self.current_digest
            .into_iter()
            .chain(observed_digest)
            .cloned()
    }
}
