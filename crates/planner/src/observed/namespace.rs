//! The cache of one namespace in one member: its objects, and the deployments that claim them.

use std::{cmp::Ordering, collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use landfall_api::kinds::Kind;
use serde_json::Value;
use smol_str::SmolStr;

use super::object::{ObjectRole, ObservedObject, OwnerLabels};
use crate::{flat::FlatMap, manifest::ObjectId};

/// The objects of one namespace in one member, indexed by owner, and the claims on them.
#[derive(Clone, Debug, Default)]
pub struct NamespaceCache {
    /// The objects that have this fleet's label.
    objects: FlatMap<ObjectId, Box<ObservedObject>>,
    objects_by_owner: FlatMap<SmolStr, Vec<ObjectId>>,
    claims: FlatMap<ObjectId, Vec<ObjectClaim>>,
    claims_by_owner: FlatMap<SmolStr, Vec<ObjectId>>,
    /// The number of pods that each owner was admitted with under `maxPods`.
    pub(crate) admitted_pod_counts: FlatMap<SmolStr, u32>,
    /// The objects that are watched by name because they may lack the fleet's label: `existing`
    /// workloads, and objects whose names conflicted.
    pub(crate) named_watches: FlatMap<ObjectId, NamedWatch>,
}

/// A declaration that a SelectiveDeployment's desired state includes an object.
#[derive(Clone, Debug, PartialEq)]
pub struct ObjectClaim {
    /// The name of the SelectiveDeployment.
    pub owner: SmolStr,
    /// The creation time of the SelectiveDeployment. The oldest claimant has priority.
    pub creation_timestamp: Timestamp,
    pub role: ObjectRole,
    /// Whether the owner has no selected node in the member, and only keeps a `nodeSelector` on the
    /// workload.
    pub is_selector_only: bool,
    /// For a dependency, the hash of the version that the owner's revision has.
    pub dependency_hash: Option<SmolStr>,
}

/// The state of a watch on one object by name.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum NamedWatch {
    /// The initial list has not completed.
    #[default]
    Pending,
    /// The object does not exist.
    Absent,
    /// The object, and its pod spec if it is a workload.
    Present(Box<ObservedObject>, Option<Arc<Value>>),
    /// The watch failed with this error.
    Failed(String),
}

impl NamespaceCache {
    /// Returns the object `id`, if it has this fleet's label.
    pub fn get(&self, id: &ObjectId) -> Option<&ObservedObject> {
        self.objects.get(id).map(Box::as_ref)
    }

    /// Returns the newest version of the object `id` from the label watch or a named watch.
    pub fn get_latest(&self, id: &ObjectId) -> Option<&ObservedObject> {
        let watched = match self.named_watches.get(id) {
            Some(NamedWatch::Present(observed, _)) => Some(&**observed),
            _ => None,
        };
        watched
            .into_iter()
            .chain(self.get(id))
            .max_by_key(|observed| observed.resource_version)
    }

    /// Iterates over the objects that have this fleet's label.
    pub fn iter(&self) -> impl Iterator<Item = (&ObjectId, &ObservedObject)> {
        self.objects.iter().map(|(id, observed)| (id, &**observed))
    }

    /// Iterates over the names in the objects' owner annotations.
    pub fn owners(&self) -> impl Iterator<Item = &SmolStr> {
        self.objects_by_owner.keys()
    }

    /// Lists the objects whose owner is named `owner`, except those that are terminating.
    pub fn list_owned_objects(
        &self,
        owner: &str,
    ) -> impl Iterator<Item = (&ObjectId, &ObservedObject, &OwnerLabels)> + use<'_> {
        self.objects_by_owner
            .get(owner)
            .into_iter()
            .flatten()
            .filter_map(|id| {
                let observed = self.get(id).filter(|observed| !observed.terminating)?;
                Some((id, observed, observed.owner_labels.as_ref()?))
            })
    }

    /// Stores `observed`, unless a newer version is cached. Returns `None` if nothing that a
    /// decision reads has changed, and otherwise the replaced object, if there was one.
    pub fn upsert(
        &mut self,
        id: ObjectId,
        mut observed: ObservedObject,
    ) -> Option<Option<ObservedObject>> {
        if let Some(cached) = self.objects.get_mut(&id) {
            if cached.owned_fields_hash == observed.owned_fields_hash
                && (cached.unchecked_fields.is_none() || observed.unchecked_fields.is_none())
            {
                cached.unchecked_fields = None;
                observed.unchecked_fields = None;
            }
            // The proof of ownership outlasts a reset of `managedFields`. An `existing` workload
            // is excepted, so that it is annotated with its UID.
            if observed.uid == cached.uid
                && cached.owner().is_some()
                && let Some(labels) = &mut observed.owner_labels
            {
                labels.verified |= labels.role != ObjectRole::Existing;
            }
            let ordering = if observed.uid == cached.uid {
                observed.resource_version.cmp(&cached.resource_version)
            } else {
                Ordering::Greater
            };
            let is_accepted = if observed.assume_state.is_assumed() {
                cached.assume_state.accept_write_response(ordering)
            } else {
                cached.assume_state.accept_watch_event(ordering)
            };
            if !is_accepted {
                return None;
            }
            cached.resource_version = observed.resource_version;
            if **cached == observed {
                return None;
            }
        }
        let replaced = self.remove(&id);
        if let Some(owner) = observed.owner() {
            self.objects_by_owner
                .get_or_insert_with(owner.clone(), || Vec::with_capacity(1))
                .push(id.clone());
        }
        self.objects.insert(id, Box::new(observed));
        Some(replaced)
    }

    /// Removes and returns the object `id`.
    pub fn remove(&mut self, id: &ObjectId) -> Option<ObservedObject> {
        let removed = *self.objects.remove(id)?;
        if let Some(owner) = removed.owner() {
            retain_values(&mut self.objects_by_owner, owner, |other| other != id);
        }
        Some(removed)
    }

    /// Records that the object `id` has no drift, and drops its field set until the set changes.
    pub fn mark_drift_free(&mut self, id: &ObjectId) {
        if let Some(observed) = self.objects.get_mut(id) {
            observed.unchecked_fields = None;
        }
    }

    /// Records that the object with `id` and `uid` was deleted or released, before the watch
    /// reports it.
    pub fn mark_terminating(&mut self, id: &ObjectId, uid: &str) {
        if let Some(observed) = self
            .objects
            .get_mut(id)
            .filter(|observed| observed.uid == uid)
        {
            observed.terminating = true;
        }
    }

    /// Returns the claims on the object `id`.
    pub fn get_claims(&self, id: &ObjectId) -> &[ObjectClaim] {
        self.claims.get(id).map_or(&[], Vec::as_slice)
    }

    /// Returns whether `owner` claims the object `id`, or has not declared its claims yet.
    pub fn may_claim(&self, owner: &str, id: &ObjectId) -> bool {
        !self.claims_by_owner.contains_key(owner)
            || self.get_claims(id).iter().any(|claim| claim.owner == owner)
    }

    /// Lists the owners that have not declared their claims, and whose objects list `dependency`.
    pub fn list_undeclared_users(
        &self,
        dependency: &ObjectId,
    ) -> impl Iterator<Item = &SmolStr> + use<'_> {
        let name = dependency.to_string();
        self.owners().filter(move |owner| {
            !self.claims_by_owner.contains_key(*owner)
                && self
                    .list_owned_objects(owner)
                    .any(|(_, _, labels)| !labels.orphaned && labels.lists_dependency(&name))
        })
    }

    /// Returns whether `owner` has a selector-only claim on the object `id`.
    pub fn has_selector_only_claim(&self, owner: &str, id: &ObjectId) -> bool {
        self.get_claims(id)
            .iter()
            .any(|claim| claim.owner == owner && claim.is_selector_only)
    }

    /// Replaces the claims of `owner`. `None` makes them undeclared. Returns the other owners that
    /// must be reconciled as a result.
    pub fn set_claims(
        &mut self,
        owner: &SmolStr,
        claims: Option<Vec<(ObjectId, ObjectClaim)>>,
    ) -> BTreeSet<SmolStr> {
        let selector_only_claims = claims.iter().flatten().filter(|(id, claim)| {
            claim.is_selector_only && !self.has_selector_only_claim(owner, id)
        });
        let new_selector_only_ids: Vec<_> =
            selector_only_claims.map(|(id, _)| id.clone()).collect();
        // Another deployment may be waiting for this owner's version of a shared dependency.
        let mut changed_dependency_ids: BTreeSet<_> = claims
            .iter()
            .flatten()
            .filter(|(id, claim)| {
                claim.dependency_hash.is_some() && !self.get_claims(id).contains(claim)
            })
            .map(|(id, _)| id.clone())
            .collect();
        if claims.is_some() && !self.claims_by_owner.contains_key(owner) {
            let labels = self.list_owned_objects(owner).map(|(_, _, labels)| labels);
            changed_dependency_ids.extend(labels.flat_map(OwnerLabels::parse_dependency_ids));
        }
        let previous_ids = self.claims_by_owner.remove(owner).unwrap_or_default();
        for id in &previous_ids {
            retain_values(&mut self.claims, id, |claim| claim.owner != *owner);
        }
        if let Some(claims) = claims {
            self.claims_by_owner.insert(
                owner.clone(),
                claims.iter().map(|(id, _)| id.clone()).collect(),
            );
            for (id, claim) in claims {
                self.claims
                    .get_or_insert_with(id, || Vec::with_capacity(1))
                    .push(claim);
            }
        }
        let current_ids = self
            .claims_by_owner
            .get(owner)
            .map_or(&[][..], Vec::as_slice);
        if previous_ids == current_ids
            && !previous_ids.is_empty()
            && new_selector_only_ids.is_empty()
            && changed_dependency_ids.is_empty()
        {
            return BTreeSet::new();
        }
        let owned_ids = self.objects_by_owner.get(owner).into_iter().flatten();
        let released_ids = previous_ids
            .iter()
            .chain(owned_ids)
            .filter(|id| !self.may_claim(owner, id))
            .chain(&new_selector_only_ids)
            .chain(&changed_dependency_ids);
        released_ids
            .flat_map(|id| self.list_owner_and_claimants(id))
            .filter(|other| *other != owner)
            .cloned()
            .collect()
    }

    /// Removes all claims and admitted pod counts.
    pub fn clear_claims(&mut self) {
        self.claims = FlatMap::default();
        self.claims_by_owner = FlatMap::default();
        self.admitted_pod_counts = FlatMap::default();
    }

    /// Iterates over the kind of each cached or claimed object.
    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.objects
            .keys()
            .chain(self.claims.keys())
            .map(|id| &id.kind)
    }

    /// Lists the owner of the object `id`, and the deployments that claim it.
    pub fn list_owner_and_claimants(
        &self,
        id: &ObjectId,
    ) -> impl Iterator<Item = &SmolStr> + use<'_> {
        self.get(id)
            .and_then(ObservedObject::owner)
            .into_iter()
            .chain(self.get_claims(id).iter().map(|claim| &claim.owner))
    }

    /// Returns whether an object of a deployment other than `owner` lists `dependency`, and is
    /// an orphaned workload or has an owner that may still claim the dependency.
    pub fn is_required_by_other_owner(&self, dependency: &ObjectId, owner: &str) -> bool {
        let name = dependency.to_string();
        let mut other_objects = self
            .objects_by_owner
            .keys()
            .filter(|other| *other != owner)
            .flat_map(|other| self.list_owned_objects(other));
        other_objects.any(|(_, observed, labels)| {
            labels.lists_dependency(&name)
                && if labels.orphaned {
                    observed.workload.is_some()
                } else {
                    self.may_claim(&labels.owner, dependency)
                }
        })
    }

    /// Returns the number of pods that count against `maxPods` for `owner`, and the number for the
    /// tenant's other deployments.
    pub fn count_quota_pods(&self, owner: &str) -> (u32, u32) {
        let list_desired_pod_counts = |name| {
            self.list_owned_objects(name)
                .filter_map(|(_, observed, _)| Some(observed.workload.as_ref()?.desired_pods))
        };
        let count_pods = |name| {
            self.admitted_pod_counts
                .get(name)
                .copied()
                .unwrap_or_else(|| list_desired_pod_counts(name).fold(0, u32::saturating_add))
        };
        let owners = self.admitted_pod_counts.keys().chain(
            self.objects_by_owner
                .keys()
                .filter(|name| !self.admitted_pod_counts.contains_key(*name)),
        );
        (
            count_pods(owner),
            owners
                .filter(|name| *name != owner)
                .map(|name| count_pods(name))
                .fold(0, u32::saturating_add),
        )
    }

    /// Whether the cache has no objects, claims or named watches.
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.claims_by_owner.is_empty() && self.named_watches.is_empty()
    }
}

/// Applies `retain` to the list at `key`, and removes the list if it becomes empty.
fn retain_values<K: Ord, V>(
    lists: &mut FlatMap<K, Vec<V>>,
    key: &K,
    predicate: impl Fn(&V) -> bool,
) {
    if let Some(list) = lists.get_mut(key) {
        list.retain(predicate);
        if list.is_empty() {
            lists.remove(key);
        }
    }
}
