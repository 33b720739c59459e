//! The cached state of one SelectiveDeployment.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use landfall_api::{deployment::SelectiveDeploymentStatus, well_known};
use landfall_multicluster::{ObjectKey, WorkQueue};
use landfall_planner::{
    Problem, Revision,
    cache::HubDeployment,
    flat::{FlatMap, FlatSet},
    manifest::ObjectId,
    plan::{PlanInput, RevisionUsage, RolloutControls},
    spec::ParsedDeployment,
};
use landfall_primitives::{AssumeState, compare_resource_versions};
use serde::Deserialize;
use serde_json::value::RawValue;
use smol_str::SmolStr;
use tokio::time::Instant;

use super::status_debounce::StatusDebounce;
use crate::object::PartialMetadata;

/// After a plan, the next one waits for this multiple of its duration. That batches the reports of
/// many members; one plan for each report would cost quadratic time.
const COOLDOWN_FACTOR: u32 = 5;
/// The timer resolution. A shorter cooldown is skipped.
const MIN_COOLDOWN: Duration = Duration::from_millis(2);
const MAX_COOLDOWN: Duration = Duration::from_millis(200);

/// A SelectiveDeployment as the watch delivers it. The spec stays raw so that it is parsed only
/// when its generation changes, and the status so that an invalid one affects nothing else.
#[derive(Deserialize)]
pub struct WireDeployment {
    pub metadata: PartialMetadata,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

/// A SelectiveDeployment, with its revisions and the result of its last plan.
#[derive(Default)]
pub struct DeploymentEntry {
    /// The metadata, without labels and annotations.
    pub metadata: PartialMetadata,
    controls: RolloutControls,
    /// A spec that has not been compiled into `parsed` yet.
    pub unparsed_spec: Option<Arc<RawValue>>,
    pub parsed: Option<Arc<ParsedDeployment>>,
    /// The target revision and the older revisions in use, by digest.
    pub revisions: FlatMap<SmolStr, Arc<Revision>>,
    /// The digests of the revisions that are known to have a Secret on the hub.
    pub saved_revisions: FlatSet<SmolStr>,
    /// The digests of the revisions whose Secret is missing or invalid.
    pub lost_revisions: BTreeSet<SmolStr>,
    /// The hub objects that are copied to members with the manifests.
    pub dependencies: BTreeSet<ObjectId>,
    /// The status on the hub.
    pub stored_status: Option<Arc<SelectiveDeploymentStatus>>,
    /// The status from the last plan, before truncation.
    pub planned_status: Option<Arc<SelectiveDeploymentStatus>>,
    pub debounce: StatusDebounce,
    cooldown_until: Option<Instant>,
    /// Whether a user is known to have deleted the object itself, rather than its CRD.
    pub is_deletion_confirmed: bool,
    /// Whether the object was deleted with `--cascade=orphan`. The garbage collector removes the
    /// finalizer that says so at any time.
    pub is_orphan_requested: bool,
    /// Whether the object was already terminating when this process first observed it.
    pub has_missed_deletion: bool,
    assume_state: AssumeState,
}

/// Lists the entries of `deployments` in `namespace` that are parsed and are not terminating.
pub fn list_hub_deployments(
    deployments: &BTreeMap<ObjectKey, Box<DeploymentEntry>>,
    namespace: &str,
) -> Vec<HubDeployment> {
    deployments
        .range(ObjectKey::new(namespace, "")..)
        .take_while(|(key, _)| key.namespace == namespace)
        .filter(|(_, entry)| !entry.metadata.is_terminating())
        .filter_map(|(_, entry)| {
            let is_planned = entry
                .status()
                .is_some_and(|status| status.observed_generation == entry.metadata.generation);
            Some(HubDeployment {
                parsed: entry.parsed.clone()?,
                is_planned,
            })
        })
        .collect()
}

impl DeploymentEntry {
    /// Creates the entry for an object with a new UID.
    pub fn new(object: WireDeployment) -> Self {
        let mut entry = Self::default();
        entry.update(object, false);
        entry.has_missed_deletion = entry.metadata.is_terminating();
        entry
    }

    /// Applies a watch event. Returns whether the SelectiveDeployment must be planned.
    pub fn update(&mut self, object: WireDeployment, is_leader: bool) -> bool {
        let WireDeployment {
            mut metadata,
            spec,
            status,
        } = object;
        let order =
            compare_resource_versions(&metadata.resource_version, &self.metadata.resource_version);
        if !self.assume_state.accept_watch_event(order) {
            return false;
        }
        if metadata.generation != self.metadata.generation {
            self.unparsed_spec = Some(spec.unwrap_or_default().into());
        }
        let get_annotation = |key: &str| metadata.annotations.get(key).cloned();
        let controls = RolloutControls {
            pause: get_annotation(well_known::PAUSE),
            undo: get_annotation(well_known::UNDO),
            resume: get_annotation(well_known::RESUME),
            overwrite: get_annotation(well_known::OVERWRITE),
            approve_removals: get_annotation(well_known::APPROVE_REMOVALS),
        };
        metadata.labels = Default::default();
        metadata.annotations = Default::default();
        metadata.finalizers.shrink_to_fit();
        let is_input_changed = controls != self.controls
            || metadata.generation != self.metadata.generation
            || metadata.deletion_timestamp != self.metadata.deletion_timestamp
            || metadata.finalizers != self.metadata.finalizers;
        let is_status_changed = self.update_stored_status(
            status.and_then(|status| serde_json::from_str(status.get()).ok()),
        );
        let is_hub_restored = metadata.generation < self.metadata.generation;
        if (is_status_changed && !is_leader) || is_hub_restored {
            self.clear_plan();
        }
        self.is_orphan_requested = metadata.is_terminating()
            && (self.is_orphan_requested || metadata.has_orphan_finalizer());
        self.metadata = metadata;
        self.controls = controls;
        is_input_changed || is_status_changed
    }

    /// Replaces `stored_status`. Returns whether it changed.
    fn update_stored_status(&mut self, status: Option<SelectiveDeploymentStatus>) -> bool {
        let status = status.as_ref();
        if self.stored_status.as_deref() == status {
            return false;
        }
        let completed_digest =
            status.and_then(|status| status.rollout.as_ref()?.completed.as_deref());
        self.saved_revisions
            .extend(completed_digest.map(SmolStr::new));
        let equal_planned_status = self
            .planned_status
            .clone()
            .filter(|planned| Some(&**planned) == status);
        // Unlike the deserialized value, a clone has no spare capacity.
        self.stored_status = equal_planned_status.or_else(|| status.cloned().map(Arc::new));
        true
    }

    /// Assumes the `response` to a write that was based on `base_version`, unless the watch has
    /// delivered another version since. Returns whether the response was assumed.
    pub fn record_write(&mut self, base_version: &str, response: PartialMetadata) -> bool {
        let order = compare_resource_versions(&response.resource_version, base_version);
        let is_assumed = self.metadata.resource_version == base_version
            && self.assume_state.accept_write_response(order);
        if is_assumed {
            self.metadata.resource_version = response.resource_version;
            self.metadata.finalizers = response.finalizers;
        }
        is_assumed
    }

    /// Starts the cooldown after a plan that took `plan_duration`.
    pub fn start_cooldown(&mut self, plan_duration: Duration) {
        self.cooldown_until =
            Some(Instant::now() + (plan_duration * COOLDOWN_FACTOR).min(MAX_COOLDOWN));
    }

    /// Returns how long the next plan must wait, if at all.
    pub fn get_remaining_cooldown(&self) -> Option<Duration> {
        self.cooldown_until?
            .checked_duration_since(Instant::now())
            .filter(|remaining| *remaining >= MIN_COOLDOWN)
    }

    /// Discards the last plan, so that the next one starts from the stored status.
    pub fn clear_plan(&mut self) {
        self.planned_status = None;
        self.lost_revisions.clear();
        self.debounce = StatusDebounce::default();
    }

    /// The planned status, or else the stored one.
    pub fn status(&self) -> Option<&Arc<SelectiveDeploymentStatus>> {
        self.planned_status.as_ref().or(self.stored_status.as_ref())
    }

    /// The digest of the revision that the status names as the rollout's target.
    pub fn target_digest(&self) -> Option<&str> {
        Some(&self.status()?.rollout.as_ref()?.digest)
    }

    /// The rollout's target revision, if it is loaded.
    pub fn target_revision(&self) -> Option<&Arc<Revision>> {
        self.revisions.get(self.target_digest()?)
    }

    /// Whether the status has a placement in `member`.
    pub fn has_placement_in(&self, member: &str) -> bool {
        self.status().is_some_and(|status| {
            status
                .placements
                .iter()
                .any(|placement| placement.cluster == member)
        })
    }

    /// Whether a saved revision is known to be unused according to `usage`.
    pub fn has_unused_revisions(&self, usage: &RevisionUsage) -> bool {
        usage.is_complete
            && self
                .saved_revisions
                .iter()
                .any(|digest| !usage.in_use.contains(digest))
    }

    /// Lists the loaded revisions that `usage` requires to be saved and that have no Secret yet.
    pub fn list_unsaved_revisions<'a>(
        &'a self,
        usage: &'a RevisionUsage,
    ) -> impl Iterator<Item = &'a Arc<Revision>> {
        usage
            .to_save
            .iter()
            .filter(|digest| !self.saved_revisions.contains(*digest))
            .filter_map(|digest| self.revisions.get(digest))
    }

    /// Builds the input for planning `deployment` toward the revision `target`.
    pub fn to_plan_input<'a>(
        &'a self,
        deployment: &'a ParsedDeployment,
        target: &'a Result<Arc<Revision>, Problem>,
    ) -> PlanInput<'a> {
        PlanInput {
            deployment,
            target,
            controls: &self.controls,
            revisions: &self.revisions,
            previous_status: self.status().map(Arc::as_ref),
            is_status_from_hub: self.planned_status.is_none(),
        }
    }

    /// Adds `key` to `queue` for the time at which `planned_status` is due, unless the hub already
    /// has that status and exactly the revisions in `usage`.
    pub fn schedule_status_write(
        &mut self,
        queue: &WorkQueue<ObjectKey>,
        key: &ObjectKey,
        has_pending_reports: bool,
        usage: RevisionUsage,
    ) {
        let Some(planned) = &self.planned_status else {
            return;
        };
        let has_revision_writes = self.list_unsaved_revisions(&usage).next().is_some()
            || self.has_unused_revisions(&usage);
        self.debounce.revisions = usage;
        if self.stored_status.as_ref() == Some(planned) && !has_revision_writes {
            self.debounce.stale_since = None;
            self.debounce.due_at = None;
            // Share one allocation between the two equal statuses.
            self.stored_status = Some(planned.clone());
            return;
        }
        let now = Instant::now();
        let due_at = self.debounce.schedule_write(
            planned,
            self.stored_status.as_deref(),
            has_pending_reports,
            now,
        );
        queue.add_after(key.clone(), due_at.saturating_duration_since(now));
    }
}
