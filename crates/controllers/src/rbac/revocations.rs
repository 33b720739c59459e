//! An index of pending revocations. They are stored in the status of MemberClusters, so they
//! outlive their bindings and a restart.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use landfall_api::{access::PendingRevocation, member::MemberClusterStatus};

/// A change to the pending revocations of one MemberCluster.
#[derive(Debug, Default)]
pub struct RevocationUpdate {
    /// Stored revocations that their member has confirmed.
    confirmed: Vec<PendingRevocation>,
    /// Revocations that are not stored yet.
    added: Vec<PendingRevocation>,
}

impl RevocationUpdate {
    /// Whether a revocation must be recorded. A finalizer may be waiting for that.
    pub fn has_additions(&self) -> bool {
        !self.added.is_empty()
    }

    /// Applies the change to `revocations`, which may be newer than the list that it was computed
    /// from.
    pub fn apply_to(&self, revocations: &mut Vec<PendingRevocation>) {
        revocations.retain(|revocation| !self.confirmed.contains(revocation));
        for added in &self.added {
            let is_stored = revocations
                .iter()
                .any(|stored| stored.identity == added.identity && stored.name == added.name);
            if !is_stored {
                revocations.push(added.clone());
            }
        }
    }
}

/// The stored and the requested revocations, by MemberCluster and by cluster identity.
#[derive(Default)]
pub struct RevocationIndex {
    /// The cluster identity that each MemberCluster records.
    identities: HashMap<String, String>,
    /// The revocations of each MemberCluster that has any.
    stored: BTreeMap<String, Vec<PendingRevocation>>,
    /// For each identity and binding, the MemberClusters that store the revocation.
    by_identity: HashMap<String, BTreeMap<String, BTreeSet<String>>>,
    /// The revocations that must still be written to each MemberCluster, by binding.
    additions: BTreeMap<String, BTreeMap<String, PendingRevocation>>,
}

impl RevocationIndex {
    /// Whether any MemberCluster stores the revocation of `binding` for `identity`.
    pub fn contains(&self, identity: &str, binding: &str) -> bool {
        self.list_member_clusters(identity, binding)
            .next()
            .is_some()
    }

    /// Lists the MemberClusters that store the revocation of `binding` for `identity`.
    pub fn list_member_clusters(
        &self,
        identity: &str,
        binding: &str,
    ) -> impl Iterator<Item = &String> {
        self.by_identity
            .get(identity)
            .and_then(|bindings| bindings.get(binding))
            .into_iter()
            .flatten()
    }

    /// Lists the MemberClusters that store any revocation for `identity`.
    pub fn list_all_member_clusters(&self, identity: &str) -> BTreeSet<&String> {
        self.by_identity
            .get(identity)
            .into_iter()
            .flat_map(BTreeMap::values)
            .flatten()
            .collect()
    }

    /// Lists each stored revocation with the name of its MemberCluster.
    pub fn list_revocations(&self) -> impl Iterator<Item = (&String, &PendingRevocation)> {
        self.stored.iter().flat_map(|(name, revocations)| {
            revocations.iter().map(move |revocation| (name, revocation))
        })
    }

    /// Lists the MemberClusters that have stored or requested revocations, possibly twice.
    pub fn list_affected_member_clusters(&self) -> impl Iterator<Item = &String> {
        self.stored.keys().chain(self.additions.keys())
    }

    /// Whether the MemberCluster `name` has stored or requested revocations.
    pub fn has_revocations(&self, name: &str) -> bool {
        self.stored.contains_key(name) || self.additions.contains_key(name)
    }

    /// Returns the cluster identity that the MemberCluster `name` records.
    pub fn get_identity(&self, name: &str) -> Option<&str> {
        self.identities.get(name).map(String::as_str)
    }

    /// Requests that `revocation` be written to the MemberCluster `name`.
    pub fn add(&mut self, name: &str, revocation: PendingRevocation) {
        self.additions
            .entry(name.into())
            .or_default()
            .entry(revocation.name.clone())
            .or_insert(revocation);
    }

    /// Discards the requested revocations of the MemberCluster `name`.
    pub fn clear_additions(&mut self, name: &str) {
        self.additions.remove(name);
    }

    /// Returns the change that writes the requested revocations of the MemberCluster `name`, and
    /// removes the stored ones that satisfy `is_confirmed`.
    pub fn compute_update(
        &self,
        name: &str,
        is_confirmed: impl Fn(&PendingRevocation) -> bool,
    ) -> RevocationUpdate {
        RevocationUpdate {
            confirmed: self
                .stored
                .get(name)
                .into_iter()
                .flatten()
                .filter(|revocation| is_confirmed(revocation))
                .cloned()
                .collect(),
            added: self
                .additions
                .get(name)
                .into_iter()
                .flat_map(BTreeMap::values)
                .cloned()
                .collect(),
        }
    }

    /// Records the `status` of the MemberCluster `name`. Returns the (identity, binding) of each
    /// revocation that was added or removed.
    pub fn set_status(
        &mut self,
        name: &str,
        status: Option<&MemberClusterStatus>,
    ) -> BTreeSet<(String, String)> {
        match status.and_then(|status| status.identity.clone()) {
            Some(identity) => self.identities.insert(name.into(), identity),
            None => self.identities.remove(name),
        };
        let revocations = status.map_or(&[][..], |status| &status.pending_revocations);
        let previous = collect_keys(&self.stored.remove(name).unwrap_or_default());
        let current = collect_keys(revocations);
        if !revocations.is_empty() {
            self.stored.insert(name.into(), revocations.to_vec());
        }
        if let Some(additions) = self.additions.get_mut(name) {
            additions.retain(|binding, revocation| {
                !current.contains(&(revocation.identity.clone(), binding.clone()))
            });
            if additions.is_empty() {
                self.additions.remove(name);
            }
        }
        for (identity, binding) in &current - &previous {
            self.by_identity
                .entry(identity)
                .or_default()
                .entry(binding)
                .or_default()
                .insert(name.into());
        }
        for (identity, binding) in previous.difference(&current) {
            self.remove_from_index(identity, binding, name);
        }
        &previous ^ &current
    }

    fn remove_from_index(&mut self, identity: &str, binding: &str, name: &str) {
        let Some(bindings) = self.by_identity.get_mut(identity) else {
            return;
        };
        if let Some(names) = bindings.get_mut(binding)
            && names.remove(name)
            && names.is_empty()
        {
            bindings.remove(binding);
        }
        if bindings.is_empty() {
            self.by_identity.remove(identity);
        }
    }
}

/// Collects the (identity, binding) of each of `revocations`.
fn collect_keys(revocations: &[PendingRevocation]) -> BTreeSet<(String, String)> {
    revocations
        .iter()
        .map(|revocation| (revocation.identity.clone(), revocation.name.clone()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_revocation(binding: &str) -> PendingRevocation {
        PendingRevocation::new("cluster", binding, "view", &[], jiff::Timestamp::UNIX_EPOCH)
    }

    fn build_status(bindings: &[&str]) -> MemberClusterStatus {
        MemberClusterStatus {
            pending_revocations: bindings.iter().copied().map(build_revocation).collect(),
            ..MemberClusterStatus::default()
        }
    }

    #[test]
    fn revocation_in_two_member_clusters_stays_until_both_drop_it() {
        let mut index = RevocationIndex::default();
        index.set_status("old", Some(&build_status(&["ann", "bob"])));
        index.set_status("new", Some(&build_status(&["ann"])));
        index.set_status("new", Some(&build_status(&["ann"])));
        assert_eq!(
            Vec::from_iter(index.list_member_clusters("cluster", "ann")),
            ["new", "old"]
        );

        index.set_status("old", None);
        assert!(index.contains("cluster", "ann") && !index.contains("cluster", "bob"));
        assert_eq!(
            Vec::from_iter(index.list_all_member_clusters("cluster")),
            ["new"]
        );
        index.set_status("new", Some(&build_status(&[])));
        assert!(index.by_identity.is_empty());
    }

    #[test]
    fn update_neither_repeats_nor_drops_revocations_of_a_newer_status() {
        let mut index = RevocationIndex::default();
        index.set_status("eu", Some(&build_status(&["confirmed"])));
        index.add("eu", build_revocation("written"));
        index.add("eu", build_revocation("requested"));
        let mut newer = build_status(&["confirmed", "written", "unseen"]).pending_revocations;
        index.compute_update("eu", |_| true).apply_to(&mut newer);
        assert_eq!(
            newer,
            ["written", "unseen", "requested"].map(build_revocation)
        );
    }
}
