//! The record of which Jobs were created in a member and which failed. It must outlive the Jobs.

use landfall_api::digest::compute_digest;
use smol_str::{SmolStr, format_smolstr};

use crate::{manifest::ObjectId, observed::ObservedObject, render::DesiredObject};

/// The number of entries kept for Jobs that are no longer desired, so that a rollback runs none of
/// them again.
const MAX_OBSOLETE_ENTRIES: usize = 64;

/// The digests of created Jobs, and an entry starting with `!` for each failed Job. The entries of
/// the current desired state are last.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobHistory(Vec<SmolStr>);

/// Uses only the pod template's part of `hash`, because a Job with new labels is the same Job.
fn compute_failure_entry(id: &ObjectId, hash: &str) -> SmolStr {
    format_smolstr!(
        "!{}",
        compute_digest(&(&id.name, hash.split_once('.').map(|(_, template)| template)))
    )
}

impl JobHistory {
    /// The entries, in the form that the status stores.
    pub fn entries(&self) -> &[SmolStr] {
        &self.0
    }

    /// Adds `entry`, unless it is present.
    pub fn insert(&mut self, entry: SmolStr) {
        if !self.0.contains(&entry) {
            self.0.push(entry);
        }
    }

    /// Returns whether `object` is a Job that has been created.
    pub fn contains(&self, object: &DesiredObject) -> bool {
        object
            .job_digest
            .as_ref()
            .is_some_and(|job| self.0.contains(job))
    }

    /// Returns whether `object` is a Job that has failed.
    pub fn has_failed(&self, object: &DesiredObject) -> bool {
        self.0
            .contains(&compute_failure_entry(&object.id, &object.hash))
    }

    /// Adds or removes the failure entry of `observed`, if it is a Job.
    pub fn record_job_state(&mut self, id: &ObjectId, observed: &ObservedObject) {
        if id.kind.is_builtin_named("Job")
            && let Some(labels) = &observed.owner_labels
            && let Some(job) = &observed.workload
        {
            let failure_entry = compute_failure_entry(id, &labels.hash);
            match job.failure {
                Some(_) => self.insert(failure_entry),
                None => self.0.retain(|entry| *entry != failure_entry),
            }
        }
    }

    /// Removes the oldest entries that do not belong to `objects`, beyond a limit of 64.
    pub fn prune_obsolete_entries(&mut self, objects: &[DesiredObject]) {
        let job_entries = objects.iter().filter_map(|object| {
            Some([
                object.job_digest.clone()?,
                compute_failure_entry(&object.id, &object.hash),
            ])
        });
        let current_entries: Vec<_> = job_entries.flatten().collect();
        self.0.sort_by_key(|entry| current_entries.contains(entry));
        let obsolete_count = self
            .0
            .partition_point(|entry| !current_entries.contains(entry));
        self.0
            .drain(..obsolete_count.saturating_sub(MAX_OBSOLETE_ENTRIES));
    }
}

impl FromIterator<SmolStr> for JobHistory {
    fn from_iter<I: IntoIterator<Item = SmolStr>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}
