//! Combines the schedule and the rollout step into each member's assignment.

use std::{collections::BTreeSet, sync::Arc};

use landfall_scheduler::MemberHealth;

use super::{
    output::{ManagedPlan, MemberDecision, RevisionRequests},
    removal::{build_prune_assignment, build_remove_assignment},
};
use crate::{
    Revision,
    assignment::{Assignment, DesiredState, MemberStatus, ScaleDownGate},
    member_values::ValuesVersion,
    placement::{DesiredStateBuilder, MemberContext, PlanContext, Schedule},
    rollout::RolloutProgress,
};

/// Builds the decisions for a managed deployment with a valid spec.
pub(super) struct AssignmentBuilder<'a> {
    context: &'a PlanContext<'a>,
    schedule: &'a Schedule<'a>,
    rollout: &'a RolloutProgress,
    desired_states: DesiredStateBuilder<'a>,
    revision_requests: &'a mut RevisionRequests,
    /// Whether a placed member is still connecting, and may turn out to have no matching node.
    is_schedule_provisional: bool,
}

/// Whether every scheduled member runs its desired pods on selected nodes alone, so that the pods
/// that they replace may be removed.
#[derive(Clone, Copy)]
struct ReplacementProgress {
    daemon_pods_replaced: bool,
    pods_replaced: bool,
}

impl<'a> AssignmentBuilder<'a> {
    /// The builder records in `revision_requests` which revisions must be saved or loaded.
    pub fn new(
        context: &'a PlanContext<'a>,
        managed: &'a ManagedPlan<'a>,
        revision_requests: &'a mut RevisionRequests,
    ) -> Self {
        let ManagedPlan { schedule, rollout } = managed;
        Self {
            context,
            schedule,
            rollout,
            desired_states: DesiredStateBuilder { context, schedule },
            is_schedule_provisional: context.members.iter().any(|member| {
                member.cache.health() == MemberHealth::Unsynced
                    && member.previous_placement().is_some()
            }),
            revision_requests,
        }
    }

    /// Returns each decision with the index of its member. Scheduled members come first.
    pub fn build_decisions(mut self) -> Vec<(usize, MemberDecision)> {
        self.request_completed_revision();
        let members = &self.context.members;
        let has_existing_workloads = !self.schedule.compiled.spec.existing.is_empty();
        let mut scheduled = Vec::new();
        let mut unscheduled = Vec::new();
        for (index, member) in members.iter().enumerate() {
            if let Some(allocation) = self.schedule.result.members.get(member.name) {
                let desired = self.select_revision(member).map(|(revision, values)| {
                    self.desired_states.build_desired_state(
                        member,
                        revision,
                        values,
                        Some(allocation),
                    )
                });
                scheduled.push((index, desired));
            } else if member.is_involved
                || has_existing_workloads
                || self.schedule.is_rejected(member)
            {
                // Most members that a counted selector does not select need no decision.
                unscheduled.push(index);
            }
        }

        let progress = compute_replacement_progress(members, &scheduled);
        let has_scheduled_members = !scheduled.is_empty();
        let mut decisions = Vec::with_capacity(scheduled.len() + unscheduled.len());
        for (index, desired) in scheduled {
            let member = &members[index];
            let assignment = build_prune_assignment(member, self.context.owner())
                .unwrap_or_else(|| self.build_run_or_keep_assignment(member, desired, progress));
            decisions.push((index, MemberDecision::Scheduled(assignment)));
        }
        for index in unscheduled {
            let decision =
                self.decide_unscheduled_member(&members[index], progress, has_scheduled_members);
            decisions.push((index, decision));
        }
        decisions
    }

    /// Requests that the last completed revision be saved, and loaded if a rollback would need it.
    fn request_completed_revision(&mut self) {
        let Some(digest) = &self.rollout.completed_digest else {
            return;
        };
        self.revision_requests.to_save.insert(digest.clone());
        if *digest != self.schedule.target.digest && self.rollout.fallback.is_none() {
            self.revision_requests.to_load.insert(digest.clone());
        }
    }

    /// Returns the revision and values that the rollout gate allows a scheduled member to run, or
    /// `None` if
    /// the member must not be changed.
    fn select_revision(
        &mut self,
        member: &MemberContext<'_>,
    ) -> Option<(&'a Arc<Revision>, ValuesVersion)> {
        let step = &self.rollout.step;
        let is_rejected_and_empty =
            member.owned.newest_labels.is_none() && self.schedule.is_rejected(member);
        if member.is_ahead_of_hub() || is_rejected_and_empty {
            None
        } else if step.target_members.contains(member.name)
            && !self.rollout.equivalent_members.contains(member.name)
        {
            Some((self.schedule.target, ValuesVersion::Latest))
        } else if step.rollback_members.contains(member.name) {
            Some((self.rollout.fallback.as_ref()?, ValuesVersion::Completed))
        } else {
            Some((self.get_current_revision(member)?, ValuesVersion::Recorded))
        }
    }

    /// Returns the revision that `member` currently runs, so that drift is repaired to it. If that
    /// revision is lost and an exclusion must be enforced, returns the target.
    fn get_current_revision(&mut self, member: &MemberContext<'_>) -> Option<&'a Arc<Revision>> {
        let digest = member.current_digest?;
        if *digest == self.schedule.target.digest {
            return Some(self.schedule.target);
        }
        let revision = self
            .revision_requests
            .request_revision(self.context, digest);
        // A member without a revision is left as it is, which would let its pods run inside an
        // exclusion.
        revision.or_else(|| {
            self.context
                .has_usable_excluded_node(member, &self.schedule.target.spec.selection)
                .then_some(self.schedule.target)
        })
    }

    fn build_run_or_keep_assignment(
        &self,
        member: &MemberContext<'_>,
        desired: Option<Arc<DesiredState>>,
        progress: ReplacementProgress,
    ) -> Assignment {
        match desired {
            Some(desired) => Assignment::Run {
                scale_down: self.compute_scale_down_gate(member, &desired, progress),
                desired,
            },
            None => self.build_keep_assignment(member),
        }
    }

    /// A rejected member watches no workloads, so that a tenant learns nothing about a namespace
    /// that it may not use.
    fn build_keep_assignment(&self, member: &MemberContext<'_>) -> Assignment {
        if self.schedule.is_rejected(member) {
            return Assignment::keep();
        }
        Assignment::Keep {
            watched_workloads: self.schedule.compiled.spec.existing.clone(),
        }
    }

    fn compute_scale_down_gate(
        &self,
        member: &MemberContext<'_>,
        desired: &DesiredState,
        progress: ReplacementProgress,
    ) -> ScaleDownGate {
        let spec = &desired.revision.spec;
        let has_daemon_set = spec
            .manifest_ids
            .iter()
            .chain(&spec.existing)
            .any(|id| id.kind.is_builtin_named("DaemonSet"));
        let awaits_daemon_pods = has_daemon_set && !progress.daemon_pods_replaced;
        let retained_nodes = match &desired.node_label {
            Some(label) if awaits_daemon_pods && label.selection.has_counted_selector() => self
                .context
                .list_labeled_nodes(member, &label.key)
                .filter(|node| {
                    !label.counted_nodes.contains(node.name())
                        && !label.selection.matches_uncounted(node)
                })
                .map(|node| node.name().clone())
                .collect(),
            _ => BTreeSet::new(),
        };
        // The gate opens only in members that have pods to remove. Otherwise a readiness change in
        // one member would change the assignment of every member.
        let has_deselected_pods = member
            .last_status()
            .is_some_and(|status| status.has_deselected_pods);
        ScaleDownGate {
            allows_pod_removal: progress.pods_replaced && has_deselected_pods,
            retained_nodes,
        }
    }

    fn decide_unscheduled_member(
        &mut self,
        member: &MemberContext<'_>,
        progress: ReplacementProgress,
        has_scheduled_members: bool,
    ) -> MemberDecision {
        if let Some(prune) = build_prune_assignment(member, self.context.owner()) {
            return MemberDecision::Unscheduled(Some(prune));
        }
        let spec = &self.schedule.compiled.spec;
        if self.rollout.removals.status.is_pending(member.name) {
            return MemberDecision::Unscheduled(Some(if member.is_selector_only(spec) {
                self.build_keep_assignment(member)
            } else {
                self.build_retaining_assignment(member)
            }));
        }
        let requires_node_selector = self.desired_states.requires_node_selector(member);
        let assignment = if requires_node_selector && member.is_selector_only(spec) {
            None
        } else {
            self.build_unscheduled_assignment(member, progress, has_scheduled_members)
        };
        let watches_workloads =
            member.is_selected && !spec.existing.is_empty() && !self.schedule.is_rejected(member);
        match assignment {
            None | Some(Assignment::Remove { .. }) if requires_node_selector => {
                MemberDecision::SelectorOnly(self.build_selector_only_assignment(member, progress))
            }
            None if watches_workloads => {
                MemberDecision::Discovery(self.build_keep_assignment(member))
            }
            assignment => MemberDecision::Unscheduled(assignment),
        }
    }

    /// No pod runs in a selector-only member, so it takes the target without passing the rollout
    /// gate, unless it is held.
    fn build_selector_only_assignment(
        &mut self,
        member: &MemberContext<'_>,
        progress: ReplacementProgress,
    ) -> Assignment {
        let revision = if member.cache.is_held() {
            self.get_current_revision(member)
        } else {
            Some(self.schedule.target)
        };
        let desired = revision.map(|revision| {
            self.desired_states
                .build_selector_only_state(member, revision)
        });
        self.build_run_or_keep_assignment(member, desired, progress)
    }

    /// Returns the assignment of a member that is not scheduled, or `None` if it has no objects.
    fn build_unscheduled_assignment(
        &mut self,
        member: &MemberContext<'_>,
        progress: ReplacementProgress,
        has_scheduled_members: bool,
    ) -> Option<Assignment> {
        if member.is_ahead_of_hub() {
            return Some(Assignment::keep());
        }
        let owner = self.context.owner();
        let mut removal = build_remove_assignment(member, &owner.uid);
        if member.owned.newest_labels.is_none() {
            return removal;
        }
        let selection = &self.schedule.selecting_spec().selection;
        // The pods of a node that is not ready may be running, or may recover.
        let has_pod_to_preserve = member
            .last_status()
            .is_none_or(|status| status.ready_pods > 0)
            || self
                .context
                .list_usable_nodes(member)
                .any(|node| !node.record().ready);
        let is_edited = member.is_outdated_by_edit(owner.generation, self.schedule.target);

        let is_unreplaced =
            has_scheduled_members && !progress.pods_replaced && (has_pod_to_preserve || !is_edited);
        let awaits_replacement = self.schedule.selecting_spec().is_selective()
            && (is_unreplaced || self.is_schedule_provisional);
        let is_admitted = self
            .rollout
            .removals
            .status
            .admitted
            .contains(&**member.name);
        let is_held = member.cache.is_held() && (is_edited || is_admitted) && !member.is_draining();
        let is_excluded = || is_edited && !self.context.has_usable_node(member, selection);
        if (awaits_replacement || is_held) && !is_excluded() {
            return Some(self.build_retaining_assignment(member));
        }
        // An orphan would keep running inside an exclusion, or beside the copy that replaced it.
        if let Some(Assignment::Remove {
            stops_kept_workloads,
            ..
        }) = &mut removal
        {
            *stops_kept_workloads = !is_admitted
                || self
                    .context
                    .list_nodes(member)
                    .any(|node| selection.evicts(node));
        }
        removal
    }

    /// Keeps a deselected member on its revision and its nodes.
    fn build_retaining_assignment(&mut self, member: &MemberContext<'_>) -> Assignment {
        let Some(revision) = self.get_current_revision(member) else {
            return Assignment::keep();
        };
        Assignment::Run {
            desired: self.desired_states.build_desired_state(
                member,
                revision,
                ValuesVersion::Recorded,
                None,
            ),
            scale_down: ScaleDownGate::default(),
        }
    }
}

/// `scheduled` has the index in `members` and the desired state of each scheduled member.
fn compute_replacement_progress(
    members: &[MemberContext<'_>],
    scheduled: &[(usize, Option<Arc<DesiredState>>)],
) -> ReplacementProgress {
    let holds_in_all_members = |is_replaced: fn(&MemberStatus) -> bool| {
        !scheduled.is_empty()
            && scheduled.iter().all(|(index, desired)| {
                let member = &members[*index];
                match member.last_status() {
                    // The report of a member that is left as it is says nothing about its pods.
                    Some(_) if member.is_ahead_of_hub() => false,
                    Some(status) => status.desired == *desired && is_replaced(status),
                    None => {
                        !member.cache.has_synced()
                            && member
                                .previous
                                .is_some_and(|entry| entry.has_all_pods_ready())
                    }
                }
            })
    };
    ReplacementProgress {
        daemon_pods_replaced: holds_in_all_members(|status| status.daemon_pods_replaced),
        pods_replaced: holds_in_all_members(|status| status.pods_replaced),
    }
}
