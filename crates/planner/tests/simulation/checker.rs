//! Checks the guarantees against the members' real state, without the planner's help.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use landfall_api::deployment::SelectiveDeploymentStatus;

use crate::{
    cluster::Node,
    environment::{Environment, MEMBERS, Member},
    user_spec::{COUNTRIES_ANNOTATION, INVALID_COUNTRY, SOAK, UserSpec},
};

/// A broken guarantee.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Violation {
    #[error("the workload was deleted from {member}, which no edit or replacement justifies")]
    UnjustifiedDeletion { member: &'static str },
    #[error("{member} was updated to {image} before the canary completed its soak")]
    UnverifiedImage { member: &'static str, image: String },
    #[error("{member} was updated to {image} while it was held")]
    HeldMemberUpdated { member: &'static str, image: String },
    #[error("a pod runs on node {node} of {member}, outside the selection")]
    PodOutsideSelection { member: &'static str, node: String },
    #[error("the rollback did not restore {member}, which the completed revision selects")]
    SelectionNotRestored { member: &'static str },
    #[error("a change to one node restarted pod {pod} on another")]
    UnrelatedPodRestarted { pod: String },
    #[error("{trigger} on a converged fleet caused the writes {writes:?}")]
    WritesAtRest {
        trigger: &'static str,
        writes: Vec<String>,
    },
    #[error("the work queue did not become empty")]
    NoConvergence,
    #[error("after every fault was healed, {0}")]
    WrongFinalState(String),
}

/// What Landfall may do, given the history so far.
///
/// Landfall acts on its cache, so a permission lasts until the work queue is next empty.
#[derive(Default)]
pub struct Checker {
    removable_members: BTreeSet<&'static str>,
    updatable_members: BTreeSet<&'static str>,
    /// The members whose workload has had no ready pod.
    unavailable_members: BTreeSet<&'static str>,
    /// The deselected members that the removal limit or an approval lets go. This permission lasts
    /// until the member is selected again, because a held or offline member is cleared later.
    admissible_members: BTreeSet<&'static str>,
    /// For each deselected member, the members that had no workload when it was deselected.
    possible_replacements: BTreeMap<&'static str, BTreeSet<&'static str>>,
    /// The images that may reach members after the canary.
    verified_images: BTreeSet<String>,
    /// Since when the canary has been ready with each image that it has run.
    canary_ready_since: BTreeMap<String, Timestamp>,
    /// The spec of each revision that has been planned, by digest.
    revisions: BTreeMap<String, UserSpec>,
    /// During a rollback, the spec with the selection of the revision that is rolled back to.
    rollback_spec: Option<UserSpec>,
    /// Whether the hub has been restored, so that it may have lost the revision that a member
    /// runs.
    may_lack_revisions: bool,

    has_canary_stage: bool,
    /// The spec's `count`, for as long as no edit has changed it.
    initial_count: Option<u32>,
}

/// Whether a member other than `name` has a ready pod that could replace its pods.
fn has_ready_replacement(environment: &Environment, spec: &UserSpec, name: &str) -> bool {
    let mut others = environment
        .members
        .iter()
        .filter(|(other, _)| **other != name);
    spec.count.is_some() && others.any(|(_, other)| other.cluster.count_ready_pods() > 0)
}

/// Whether the selection of the revision that `member` runs matches `country`.
fn is_in_own_selection(member: &Member, country: &str) -> bool {
    member.cluster.get_deployment().is_some_and(|deployment| {
        let countries = deployment["metadata"]["annotations"][COUNTRIES_ANNOTATION].as_str();
        countries.is_some_and(|countries| countries.is_empty() || countries.contains(country))
    })
}

impl Checker {
    /// Records the revision that a plan rolls out, and the selection that a rollback restores.
    pub fn record_plan(&mut self, environment: &Environment, status: &SelectiveDeploymentStatus) {
        let spec = &environment.spec;
        let Some(rollout) = status.rollout.as_ref().filter(|_| spec.is_active()) else {
            return;
        };
        self.revisions.insert(rollout.digest.clone(), spec.clone());
        let is_rollback = matches!(rollout.phase.as_str(), "RollingBack" | "RolledBack");
        let completed = rollout
            .completed
            .as_ref()
            .filter(|_| is_rollback)
            .and_then(|digest| self.revisions.get(digest));
        let undo = environment.controls.undo.as_deref();
        let reverted_environment = rollout
            .completed_clusters
            .as_ref()
            .filter(|_| rollout.clusters_digest.is_some() && undo == Some(&rollout.to_undo_token()))
            .and_then(|selector| {
                ["prod", "prd"]
                    .into_iter()
                    .find(|value| format!("{selector:?}").contains(value))
            });
        // A member that the undone revision added has no earlier values to return to.
        if let Some(completed) = completed.filter(|completed| completed.image != spec.image) {
            self.verified_images
                .insert(completed.resolve_image(&environment.mirror));
        }
        let keeps_exclusion = |completed: &&UserSpec| {
            spec.excluded_country
                .is_none_or(|country| completed.excluded_country == Some(country))
        };
        self.rollback_spec = completed.filter(keeps_exclusion).map(|completed| UserSpec {
            countries: completed.countries.clone(),
            excluded_country: completed.excluded_country,
            count: completed.count,
            environment: reverted_environment.unwrap_or(spec.environment),
            ..spec.clone()
        });
    }

    /// Records which members may lose the workload or be updated under `spec`.
    fn observe_members(&mut self, environment: &Environment, spec: &UserSpec) {
        for (name, member) in &environment.members {
            if member.cluster.count_ready_pods() == 0 && member.cluster.get_deployment().is_some() {
                self.unavailable_members.insert(name);
            }
            let is_excluded = member
                .cluster
                .nodes
                .values()
                .any(|node| spec.excluded_country == Some(node.country));
            // No replacement has the data of a volume, so only a lower `count` may take it away.
            let is_mismatched = |node: &Node| {
                !node.selection_labels.is_empty()
                    && !spec.matches_country(node.country)
                    && node.country != INVALID_COUNTRY
            };
            let loses_data = spec.has_volume
                && member.cluster.nodes.values().any(is_mismatched)
                && spec.count == self.initial_count;
            // An edit does not wait to replace pods that are not ready.
            let is_surplus = spec.count.is_some()
                && (spec.count != self.initial_count || !spec.has_volume)
                && self.unavailable_members.contains(name)
                && environment
                    .members
                    .iter()
                    .any(|(other, member)| other != name && member.is_eligible(spec));
            let is_immediate = is_excluded
                || is_surplus
                || (has_ready_replacement(environment, spec, name) && !loses_data);
            if spec.management_state == "Removed" || (spec.is_active() && is_immediate) {
                self.removable_members.insert(name);
            }
            if spec.is_active()
                && !member.is_eligible(spec)
                && self.is_within_removal_limit(environment, spec, name)
            {
                self.admissible_members.insert(name);
            }
            // An exclusion overrides holds and stages in a member whose revision is lost.
            let is_forced = self.may_lack_revisions && is_excluded;
            if is_forced {
                self.verified_images
                    .insert(spec.resolve_image(&environment.mirror));
            }
            if !member.is_held || is_forced {
                self.updatable_members.insert(name);
            }
        }
    }

    /// Records what the current state permits.
    pub fn observe(&mut self, environment: &Environment) {
        let spec = &environment.spec;
        self.initial_count = self
            .initial_count
            .filter(|count| spec.count == Some(*count));
        self.has_canary_stage = spec.has_canary_stage;
        self.observe_members(environment, spec);
        if let Some(rollback_spec) = self.rollback_spec.clone() {
            self.observe_members(environment, &rollback_spec);
        }
        let canary_member = &environment.members[MEMBERS[0]];
        let canary = &canary_member.cluster;
        for pod in canary.pods.values().filter(|pod| pod.is_ready) {
            let since = self
                .canary_ready_since
                .entry(pod.image.clone())
                .or_insert(environment.now);
            if *since + SOAK <= environment.now {
                self.verified_images.insert(pod.image.clone());
            }
        }
        let desired_image = environment.get_desired_image();
        // A first placement has no stages, and members that missed it catch up.
        let is_first_placement = environment.members.values().all(|member| {
            !member.is_eligible(spec)
                || member
                    .cluster
                    .get_image()
                    .is_none_or(|image| image == desired_image)
        });
        // A change of values skips a stage in which no member is known to be affected.
        let is_canary_skipped = spec.uses_mirror
            && (canary.get_image().is_none()
                || !canary_member.is_online
                || !canary_member.is_eligible(spec)
                || spec.count.is_some());
        if !spec.has_canary_stage || is_first_placement || is_canary_skipped {
            self.verified_images.insert(desired_image);
        }
    }

    /// Returns whether the default limit, which is one of four members, lets the deselected member
    /// `name` go.
    fn is_within_removal_limit(
        &mut self,
        environment: &Environment,
        spec: &UserSpec,
        name: &'static str,
    ) -> bool {
        let is_deployed = |member: &Member| member.cluster.get_deployment().is_some();
        let others = || {
            environment
                .members
                .iter()
                .filter(|(other, _)| **other != name)
        };
        let empty = self.possible_replacements.entry(name).or_default();
        empty.extend(
            others()
                .filter(|(_, member)| !is_deployed(member))
                .map(|(other, _)| other),
        );
        let added_count = others()
            .filter(|(other, member)| {
                empty.contains(*other) && member.cluster.count_ready_pods() > 0
            })
            .count();
        // Landfall cannot see the nodes of an offline member, and keeps a node without a location.
        let is_retained =
            |node: &Node| node.country == INVALID_COUNTRY && !node.selection_labels.is_empty();
        let is_kept = |member: &Member| {
            member.is_eligible(spec)
                || !member.is_online
                || member.cluster.nodes.values().any(is_retained)
        };
        let is_excluded = |member: &Member| {
            member
                .cluster
                .nodes
                .values()
                .all(|node| spec.excluded_country == Some(node.country))
        };
        let other_removal_count = others()
            .filter(|(other, member)| {
                is_deployed(member)
                    && !is_kept(member)
                    && !is_excluded(member)
                    && !environment.is_ahead_of_hub(other)
                    && !self.admissible_members.contains(*other)
            })
            .count();
        !spec.has_volume
            && others().any(|(_, member)| is_kept(member))
            && other_removal_count <= added_count
    }

    /// Creates a checker for a sequence that starts with `spec`.
    pub fn new(spec: &UserSpec) -> Self {
        Self {
            initial_count: spec.count,
            ..Self::default()
        }
    }

    /// Records that the hub was restored from a snapshot.
    pub fn record_restore(&mut self) {
        self.may_lack_revisions = true;
    }

    /// Records that the user approved the removals that the status reports as blocked.
    pub fn record_approval(&mut self, environment: &Environment) {
        self.admissible_members
            .extend(environment.list_blocked_members());
    }

    /// Records that the rollout of `image` has completed.
    pub fn record_completed_image(&mut self, image: &str) {
        self.verified_images.insert(image.to_owned());
    }

    /// Checks that the workload may be deleted from `member`.
    pub fn check_deletion(&self, member: &'static str) -> Result<(), Violation> {
        if self.removable_members.contains(member) || self.admissible_members.contains(member) {
            return Ok(());
        }
        Err(Violation::UnjustifiedDeletion { member })
    }

    /// Checks that `member` may change from another image to `image`.
    pub fn check_update(&self, member: &'static str, image: &str) -> Result<(), Violation> {
        let image = image.to_owned();
        if !self.updatable_members.contains(member) {
            return Err(Violation::HeldMemberUpdated { member, image });
        }
        if self.has_canary_stage && member != MEMBERS[0] && !self.verified_images.contains(&image) {
            return Err(Violation::UnverifiedImage { member, image });
        }
        Ok(())
    }

    /// Checks the reachable members once the work queue is empty, and expires stale permissions.
    pub fn check_converged(&mut self, environment: &Environment) -> Result<(), Violation> {
        self.removable_members.clear();
        self.updatable_members.clear();
        self.unavailable_members.clear();
        let removals = environment
            .status
            .as_ref()
            .and_then(|status| status.removals.as_ref());
        let is_deselected = |name: &str| {
            !environment.members[name].is_eligible(&environment.spec)
                || removals.is_some_and(|removals| removals.admitted.contains(name))
        };
        // An approval stays valid until a plan sees that the member is selected again.
        self.admissible_members
            .retain(|name| is_deselected(name) || !environment.spec.is_active());
        self.possible_replacements
            .retain(|name, _| is_deselected(name));
        self.observe(environment);
        let spec = &environment.spec;
        let members = environment.members.iter();
        // A member that is ahead of a restored hub is left as it is.
        let is_hub_behind = environment
            .status
            .as_ref()
            .is_some_and(|status| !status.ahead_revisions.is_empty());
        for (name, member) in
            members.filter(|(_, member)| member.is_online && spec.is_active() && !is_hub_behind)
        {
            let is_expected = |spec: &UserSpec| {
                spec.count.is_none() && member.is_eligible(spec) && !member.is_held
            };
            let is_blocked = removals.is_some_and(|removals| removals.blocked.contains(*name));
            if self.rollback_spec.as_ref().is_some_and(is_expected)
                && (is_blocked || member.cluster.get_deployment().is_none())
            {
                return Err(Violation::SelectionNotRestored { member: name });
            }
            for node in member
                .cluster
                .pods
                .values()
                .filter_map(|pod| pod.node.as_ref())
            {
                let country = member.cluster.nodes[node].country;
                // A pending removal and an invalid location leave pods where they are.
                let is_retained = country == INVALID_COUNTRY
                    || removals.is_some_and(|removals| {
                        [&removals.blocked, &removals.waiting, &removals.admitted]
                            .iter()
                            .any(|members| members.contains(*name))
                    });
                // While a removal of data is blocked, no copy of the workload changes its node.
                let is_frozen = spec.has_volume
                    && removals.is_some_and(|removals| !removals.blocked.is_empty());
                // Until its turn, a member that waits for a new selection keeps its last nodes, or
                // all of its counted nodes.
                let mut own_nodes = member
                    .cluster
                    .nodes
                    .values()
                    .filter(|node| is_in_own_selection(member, node.country));
                let is_waiting = environment.get_rollout_phase() != Some("Complete")
                    && member.is_eligible(spec)
                    && if spec.count.is_some() {
                        own_nodes.any(|node| !spec.matches_country(node.country))
                    } else {
                        own_nodes.next().is_none()
                    };
                let is_restored = self
                    .rollback_spec
                    .as_ref()
                    .is_some_and(|spec| spec.matches_country(country));
                let is_selected = is_restored
                    || spec.matches_country(country)
                    || is_in_own_selection(member, country)
                    || is_retained
                    || is_frozen
                    || is_waiting;
                if !is_selected || spec.excluded_country == Some(country) {
                    return Err(Violation::PodOutsideSelection {
                        member: name,
                        node: node.clone(),
                    });
                }
            }
        }
        Ok(())
    }
}

/// Checks that the healed fleet runs exactly what the spec asks for.
pub fn check_final_state(environment: &Environment) -> Result<(), Violation> {
    let spec = &environment.spec;
    let desired_image = environment.get_desired_image();
    let mut used_node_count = 0;
    let mut allowed_node_count = 0;
    for (name, member) in &environment.members {
        let cluster = &member.cluster;
        let is_eligible = member.is_eligible(spec);
        // A restore can hide an edit from a member that an exclusion left without a node. Its
        // objects then stay until the next edit.
        let is_idle = cluster.pods.values().all(|pod| pod.node.is_none());
        if !is_eligible
            && is_idle
            && spec.excluded_country.is_some()
            && environment.hub_snapshot.is_some()
        {
            continue;
        }
        let is_expected = is_eligible && (spec.count.is_none() || cluster.get_image().is_some());
        let expected_image = is_expected.then_some(desired_image.as_str());
        let is_ready = cluster.count_ready_pods() == cluster.pods.len();
        if cluster.get_image() != expected_image
            || !is_ready
            || cluster.pods.is_empty() == is_expected
        {
            let state = format!(
                "{name} runs {:?} instead of {expected_image:?}",
                cluster.pods
            );
            return Err(Violation::WrongFinalState(state));
        }
        let nodes = cluster
            .nodes
            .values()
            .filter(|node| is_eligible && spec.allows_country(node.country));
        allowed_node_count += nodes.clone().count();
        used_node_count += nodes
            .filter(|node| !node.selection_labels.is_empty())
            .count();
    }
    match spec
        .count
        .map(|count| allowed_node_count.min(count as usize))
    {
        Some(expected) if expected != used_node_count => Err(Violation::WrongFinalState(format!(
            "{used_node_count} nodes are labelled instead of {expected}"
        ))),
        _ => Ok(()),
    }
}
