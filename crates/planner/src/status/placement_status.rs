//! Builds each member's entry in `status.placements`.

use std::collections::BTreeSet;

use landfall_api::deployment::{ManagementState, PlacementState, PlacementStatus};

use super::{
    aggregate::{PlacementEntry, truncate_to_seconds},
    placement_state::{
        StateAndCause, build_problem_state, build_state, evaluate_pod_state,
        evaluate_rollout_state, is_hub_behind, is_report_pending, restore_previous_state,
    },
};
use crate::{
    Problem, ProblemReason,
    assignment::{Assignment, MemberStatus},
    conditions::PlacementReason,
    placement::{DesiredStateBuilder, MemberContext, PlanContext},
    plan::{ManagedPlan, MemberDecision},
};

/// Accumulates the entries of one status.
pub(super) struct EntryBuilder<'a> {
    context: &'a PlanContext<'a>,
    /// `None` if the deployment is rejected, not managed or being deleted.
    managed: Option<&'a ManagedPlan<'a>>,
    pub entries: Vec<PlacementEntry>,
    /// The digests of the revisions that caused a `HubBehind` entry.
    pub ahead_revisions: BTreeSet<&'a str>,
    /// Whether a ready member has not reported on its assignment.
    pub has_pending_reports: bool,
}

impl<'a> EntryBuilder<'a> {
    /// Creates a builder with no entries.
    pub fn new(context: &'a PlanContext<'a>, managed: Option<&'a ManagedPlan<'a>>) -> Self {
        Self {
            context,
            managed,
            entries: Vec::new(),
            ahead_revisions: BTreeSet::new(),
            has_pending_reports: false,
        }
    }

    /// Adds the entry that describes `decision`, if `member` needs one.
    pub fn add_decision(&mut self, member: &MemberContext<'a>, decision: &MemberDecision) {
        match decision {
            MemberDecision::Scheduled(assignment) => self.add_scheduled_entry(member, assignment),
            MemberDecision::Inactive(assignment) => self.add_inactive_entry(member, assignment),
            MemberDecision::SelectorOnly(assignment) => {
                self.add_selector_only_entry(member, assignment)
            }
            MemberDecision::Discovery(_) => self.add_unscheduled_entry(member, None),
            MemberDecision::Unscheduled(_)
                if let Some(problem) =
                    self.find_removal_block(member.name, describe_deselection(member)) =>
            {
                let mut status = self.refresh_previous_entry(member);
                // A placement without pods, such as a ConfigMap, is available too.
                let is_available = member.cache.outage().is_none()
                    && (status.ready_pods > 0 || status.desired_pods == 0);
                if !is_available {
                    status.ready_pods = 0;
                }
                self.push_entry(status, build_problem_state(&problem), is_available);
            }
            MemberDecision::Unscheduled(assignment) => {
                self.add_unscheduled_entry(member, assignment.as_ref())
            }
        }
    }

    /// Keeps the entries of unregistered members whose removal is blocked. While the deployment is
    /// inactive, it keeps those of all unregistered members, since no plan has judged them.
    pub fn add_unregistered_entries(&mut self) {
        let is_removed = self.context.input.deployment.management_state == ManagementState::Removed;
        for entry in self.context.list_unregistered_entries() {
            let status = PlacementStatus {
                ready_pods: 0,
                ..entry.as_stored().clone()
            };
            let state = match self.find_removal_block(entry.member_name(), "its Secret was deleted")
            {
                Some(problem) => build_problem_state(&problem),
                None if self.managed.is_none() && !is_removed => build_state(
                    PlacementState::Unknown,
                    PlacementReason::Unreachable,
                    "no Secret registers the member",
                ),
                None => continue,
            };
            self.push_entry(status, state, false);
        }
    }

    /// Returns the problem of a blocked removal. `cause` says why the member is not selected.
    fn find_removal_block(&self, member_name: &str, cause: &str) -> Option<Problem> {
        let removals = &self.managed?.rollout.removals;
        let problem = removals
            .status
            .blocked
            .contains(member_name)
            .then(|| removals.describe_block(&self.context.owner().key))??;
        Some(
            problem
                .reason
                .with_message(format_args!("{cause}, so {problem}")),
        )
    }

    fn add_scheduled_entry(&mut self, member: &MemberContext<'a>, assignment: &Assignment) {
        let ManagedPlan { schedule, rollout } = self
            .managed
            .expect("only a managed plan has scheduled members");
        let allocation = &schedule.result.members[member.name];
        let desired = assignment.desired_state();
        let mut status = self.refresh_previous_entry(member);
        // A member that waits for the rollout may keep nodes that the scheduler has replaced.
        status.nodes = match desired
            .and_then(|desired| desired.node_label.as_ref())
            .filter(|label| !label.counted_nodes.is_empty())
        {
            Some(label) => label
                .counted_nodes
                .iter()
                .map(ToString::to_string)
                .collect(),
            None => allocation
                .counted_nodes
                .iter()
                .map(ToString::to_string)
                .collect(),
        };
        if member.cache.has_synced() || !status.nodes.is_empty() {
            status.node_count = desired.map_or(allocation.node_counts.selected, |desired| {
                desired.node_count
            });
        }
        if let Some(desired) = desired {
            status.shares = desired
                .replica_shares
                .iter()
                .map(|(id, share)| (id.to_string(), *share))
                .collect();
        }
        status.stage = schedule.find_stage_number(member);
        let node_counts = schedule
            .compiled
            .spec
            .has_pods()
            .then_some(allocation.node_counts);
        self.add_placed_entry(member, status, assignment, |report| {
            let problem = report.problem.as_ref().or(schedule.get_rejection(member));
            problem
                .map(build_problem_state)
                .or_else(|| evaluate_rollout_state(&rollout.step, member, report))
                .unwrap_or_else(|| evaluate_pod_state(report, node_counts))
        });
    }

    fn add_inactive_entry(&mut self, member: &MemberContext<'a>, assignment: &Assignment) {
        let is_unmanaged =
            self.context.input.deployment.management_state == ManagementState::Unmanaged;
        let status = self.refresh_previous_entry(member);
        self.add_placed_entry(member, status, assignment, |report| {
            if member.previous.is_some_and(|entry| entry.is_leaving()) {
                (PlacementState::Leaving, None)
            } else if is_unmanaged {
                build_state(
                    PlacementState::Unmanaged,
                    PlacementReason::Unmanaged,
                    "managementState is Unmanaged; the member's objects are not updated or \
                     repaired",
                )
            } else if let Some(problem) = &report.problem {
                build_problem_state(problem)
            } else {
                evaluate_pod_state(report, None)
            }
        });
    }

    fn add_selector_only_entry(&mut self, member: &MemberContext<'a>, assignment: &Assignment) {
        let PlacementStatus {
            cluster,
            ready_pods,
            last_contact,
            ..
        } = self.refresh_previous_entry(member);
        let status = PlacementStatus {
            cluster,
            ready_pods,
            last_contact,
            ..PlacementStatus::default()
        };
        self.has_pending_reports |= is_report_pending(member, member.get_status_for(assignment));
        let state = match member
            .last_status()
            .and_then(|report| report.problem.as_ref())
        {
            Some(problem) => build_problem_state(problem),
            None => (
                PlacementState::Leaving,
                Some(DesiredStateBuilder::describe_selector_only(member)),
            ),
        };
        self.push_entry(status, state, false);
    }

    /// Adds an entry for a member that is not scheduled, if it may have objects or if its rejection
    /// explains why the request is not satisfied.
    pub fn add_unscheduled_entry(
        &mut self,
        member: &MemberContext<'a>,
        assignment: Option<&Assignment>,
    ) {
        let state = if is_hub_behind(member) {
            self.record_hub_behind(member)
        } else if assignment.is_none() && !member.is_deployed() {
            self.add_rejected_entry(member);
            return;
        } else if assignment.is_none() && member.cache.has_synced() {
            return;
        } else {
            self.evaluate_leaving_state(member, assignment)
        };
        let status = PlacementStatus {
            nodes: Vec::new(),
            stage: None,
            ..self.refresh_previous_entry(member)
        };
        self.push_entry(status, state, false);
    }

    /// Adds an entry for a member without objects, if it is rejected and the scheduler could not
    /// satisfy the request without it.
    fn add_rejected_entry(&mut self, member: &MemberContext<'_>) {
        if let Some(ManagedPlan { schedule, .. }) = self.managed
            && schedule.compiled.spec.is_selective()
            && schedule.result.fit_error.is_some()
            && let Some(rejection) = schedule.get_rejection(member)
        {
            let status = PlacementStatus {
                cluster: member.name.to_string(),
                ..PlacementStatus::default()
            };
            self.push_entry(status, build_problem_state(rejection), false);
        }
    }

    fn evaluate_leaving_state(
        &mut self,
        member: &MemberContext<'_>,
        assignment: Option<&Assignment>,
    ) -> StateAndCause {
        let (reason, message) = match assignment {
            _ if !member.cache.is_ready() => (
                PlacementReason::Unreachable,
                "the member is no longer selected; its objects are removed when it is reachable",
            ),
            Some(assignment @ (Assignment::Remove { .. } | Assignment::Orphan)) => {
                if let Some(problem) = member
                    .get_status_for(assignment)
                    .and_then(|report| report.problem.as_ref())
                {
                    return (PlacementState::Leaving, Some(problem.into()));
                }
                self.has_pending_reports = true;
                (
                    PlacementReason::Removing,
                    "waiting for the member to confirm that its objects are removed or released",
                )
            }
            _ if member.cache.is_held() => (
                PlacementReason::Held,
                "the member is no longer selected, but is held; remove landfall.dev/hold from \
                 its Secret",
            ),
            _ if self.managed.is_some_and(|managed| {
                managed
                    .rollout
                    .removals
                    .status
                    .waiting
                    .contains(&**member.name)
                    && managed.rollout.removals.status.replacements.is_empty()
            }) =>
            {
                (
                    PlacementReason::AwaitingRollout,
                    "the member is no longer selected; it keeps its objects until the rollout \
                     completes",
                )
            }
            _ => (
                PlacementReason::AwaitingReplacement,
                "the member keeps its objects until the replacement pods are ready",
            ),
        };
        build_state(PlacementState::Leaving, reason, message)
    }

    /// Adds the entry of a member that has a placement. `evaluate_report` gives the state if the
    /// member is ready and has reported.
    fn add_placed_entry(
        &mut self,
        member: &MemberContext<'a>,
        mut status: PlacementStatus,
        assignment: &Assignment,
        evaluate_report: impl Fn(&MemberStatus) -> StateAndCause,
    ) {
        let current_report = member.get_status_for(assignment);
        self.has_pending_reports |= is_report_pending(member, current_report);
        let report = current_report.or(member.last_status());
        let (state, is_available) = match (member.cache.outage(), report) {
            (Some(_), _) if is_hub_behind(member) => {
                // The totals exclude an unreachable member's pods only if its state is `Unknown`.
                status.ready_pods = 0;
                (self.record_hub_behind(member), false)
            }
            _ if is_hub_behind(member) => (
                self.record_hub_behind(member),
                report.is_some_and(|report| report.available),
            ),
            (Some(outage), _) => ((PlacementState::Unknown, Some(outage.cause.clone())), false),
            (None, Some(report)) if member.cache.is_ready() => {
                (evaluate_report(report), report.available)
            }
            _ => restore_previous_state(member),
        };
        self.push_entry(status, state, is_available);
    }

    /// Returns the member's previous entry, with current pod counts, revision and last contact
    /// time.
    fn refresh_previous_entry(&self, member: &MemberContext<'_>) -> PlacementStatus {
        let mut status = match member.previous {
            Some(entry) => entry.as_stored().clone(),
            None => PlacementStatus {
                cluster: member.name.to_string(),
                ..PlacementStatus::default()
            },
        };
        if let Some(report) = member.last_status() {
            status.ready_pods = report.ready_pods;
            status.desired_pods = report.desired_pods;
        }
        if member.cache.has_synced() {
            status.revision = self.find_revision_number(member);
        }
        if member.cache.is_ready() {
            status.last_contact = None;
        } else if let Some(last_contact) =
            member.cache.outage().and_then(|outage| outage.last_contact)
        {
            status.last_contact = Some(truncate_to_seconds(last_contact));
        }
        status
    }

    /// Returns the number of the revision that a synced member runs.
    fn find_revision_number(&self, member: &MemberContext<'_>) -> Option<u32> {
        let applied_state = member
            .last_status()
            .filter(|report| report.applied)
            .and_then(|report| report.desired.as_ref());
        let digest = member
            .owned
            .newest_labels
            .map(|labels| &labels.revision)
            .or(applied_state.map(|desired| &desired.revision.digest));
        let target = self.managed.map(|managed| managed.schedule.target);
        let revision = digest.and_then(|digest| {
            target.filter(|target| target.digest == *digest).or(self
                .context
                .input
                .revisions
                .get(digest))
        });
        let may_run_previous_revision =
            (digest.is_some() || member.last_status().is_none()) && !member.is_ahead_of_hub();
        revision.map(|revision| revision.number).or(member
            .previous_revision_number()
            .filter(|_| may_run_previous_revision))
    }

    /// Records the unknown revisions of `member`, and returns the `HubBehind` state.
    fn record_hub_behind(&mut self, member: &MemberContext<'a>) -> StateAndCause {
        self.ahead_revisions.extend(
            member
                .owned
                .ahead_revisions
                .iter()
                .map(|&digest| digest.as_str()),
        );
        build_problem_state(&ProblemReason::HubBehind.with_message(
            "the member has objects that this hub has no record of, as after a restore or a \
             replaced Secret, so the member is not changed; apply the current spec, fix the \
             Secret's labels and location, or run `landfall rollout resume` to overwrite the \
             objects",
        ))
    }

    fn push_entry(
        &mut self,
        mut status: PlacementStatus,
        (state, cause): StateAndCause,
        available: bool,
    ) {
        status.state = state;
        (status.reason, status.message) = cause.map(|cause| (cause.reason, cause.message)).unzip();
        self.entries.push(PlacementEntry { status, available });
    }
}

/// Names the setting that deselects `member`. It reads no nodes, so that the message is the same
/// before the member has synced.
fn describe_deselection(member: &MemberContext<'_>) -> &'static str {
    if member.is_draining() {
        "its Secret has the annotation landfall.dev/drain"
    } else if !member.is_selected {
        "spec.clusters does not match its labels"
    } else {
        "spec.selectors choose none of its nodes (see `landfall explain`)"
    }
}
