//! The removal limit: decides which deselected members may lose the workload.
//!
//! All pending removals are judged together, so a change that is over the limit removes nothing.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use landfall_api::{
    IntOrPercent,
    deployment::{RemovalBatch, RemovalStatus},
    digest::compute_digest,
};
use landfall_primitives::ObjectKey;

use super::MEMBER_CHANGE_DEBOUNCE;
use crate::{Problem, ProblemReason, problem::format_member_names};

/// The period over which removals count against `maxRemovals`.
const REMOVAL_WINDOW: Duration = Duration::from_mins(10);

/// A member that would lose the workload because it is no longer selected.
#[derive(Clone, Copy, Debug)]
pub struct RemovalCandidate<'a> {
    pub name: &'a str,
    /// Why this removal is over the limit regardless of the number of removals.
    pub protection: Option<BlockCause>,
}

/// A member that the scheduler selected.
#[derive(Clone, Copy, Debug)]
pub struct ScheduledMember<'a> {
    pub name: &'a str,
    /// Whether this plan selected the member for the first time.
    pub is_new: bool,
    pub is_available: bool,
}

/// Why removals are blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockCause {
    /// The workload has persistent volumes, and failover is not enabled.
    PersistentVolumes,
    /// A workload in `spec.existing` would be stopped.
    ExistingWorkload,
    /// No member would keep the workload.
    LastMember,
    /// More members would lose the workload than `maxRemovals` allows.
    MaxRemovals,
}

/// The arguments of [`compute_removal_step`].
#[derive(Clone, Copy, Debug)]
pub struct RemovalInput<'a> {
    pub max_removals: IntOrPercent,
    pub candidates: &'a [RemovalCandidate<'a>],
    /// May be empty if `candidates` is.
    pub scheduled: &'a [ScheduledMember<'a>],
    pub previous: Option<&'a RemovalStatus>,
    /// The value of the approval annotation.
    pub approval: Option<&'a str>,
    /// Whether this is the first plan of a new generation of the spec.
    pub is_spec_edit: bool,
    /// Whether the scheduler selects among members, so that any new member is a replacement.
    pub is_selective: bool,
    /// Whether the rollout has completed, and is neither paused nor undone.
    pub is_rollout_complete: bool,
    pub now: Timestamp,
}

/// The result of [`compute_removal_step`]. Each candidate is in exactly one of `status.admitted`,
/// `status.waiting` and `status.blocked`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RemovalStep {
    pub status: RemovalStatus,
    /// Set if `status.blocked` is not empty.
    pub block_cause: Option<BlockCause>,
    /// The members whose removal the approval annotation admitted in this step.
    pub approved: BTreeSet<String>,
    /// The members whose removal was admitted in this step because it is within the limit.
    pub within_limit: BTreeSet<String>,
    pub requeue_at: Option<Timestamp>,
}

impl RemovalStep {
    /// Describes why the removals are blocked, with the remedy. `deployment` is the
    /// SelectiveDeployment's key.
    pub fn describe_block(&self, deployment: &ObjectKey) -> Option<Problem> {
        let cause = match self.block_cause? {
            BlockCause::PersistentVolumes => {
                "its persistent volumes would be left behind".to_owned()
            }
            BlockCause::ExistingWorkload => {
                "a workload in spec.existing would be stopped".to_owned()
            }
            BlockCause::LastMember => "no other member would run the workload".to_owned(),
            BlockCause::MaxRemovals => format!(
                "removing the workload from {} exceeds rollout.maxRemovals",
                format_member_names(&self.status.blocked)
            ),
        };
        Some(ProblemReason::RemovalBlocked.with_message(format_args!(
            "the member is no longer selected, but is left as it is because {cause}; revert the \
             change to the spec, the member or its nodes, or run `landfall rollout approve {} -n \
             {}`",
            deployment.name, deployment.namespace
        )))
    }
}

/// Admits, defers or blocks the removal of each of `input.candidates`.
pub fn compute_removal_step(input: &RemovalInput<'_>) -> RemovalStep {
    let empty = RemovalStatus::default();
    let previous = input.previous.unwrap_or(&empty);
    let is_approved =
        input.approval.is_some() && input.approval == previous.approval_token.as_deref();
    let mut step = RemovalStep::default();
    let mut pending = Vec::new();
    for candidate in input.candidates {
        if previous.admitted.contains(candidate.name) {
            step.status.admitted.insert(candidate.name.to_owned());
        } else if is_approved && previous.blocked.contains(candidate.name) {
            step.status.admitted.insert(candidate.name.to_owned());
            step.approved.insert(candidate.name.to_owned());
        } else {
            pending.push(*candidate);
        }
    }
    let is_recent = |batch: &&RemovalBatch| batch.time + REMOVAL_WINDOW > input.now;
    step.status.recent = previous.recent.iter().filter(is_recent).cloned().collect();
    if !pending.is_empty() {
        evaluate_pending_removals(input, previous, &pending, &mut step);
    }
    let window_end = step
        .status
        .recent
        .first()
        .map(|batch| batch.time + REMOVAL_WINDOW);
    // An admitted member releases its counted nodes, which the next plan replaces.
    let next_plan = (!step.status.admitted.is_subset(&previous.admitted)).then_some(input.now);
    step.requeue_at = step
        .requeue_at
        .into_iter()
        .chain(window_end)
        .chain(next_plan)
        .min();
    step
}

/// Returns how many more members may lose the workload now without a replacement.
fn compute_allowance(
    max_removals: IntOrPercent,
    placed_count: usize,
    recent: &[RemovalBatch],
) -> usize {
    let recent_count: usize = recent.iter().map(|batch| batch.count as usize).sum();
    let limit = match max_removals {
        IntOrPercent::Count(count) => count as usize,
        IntOrPercent::Percent(percent) => {
            ((placed_count + recent_count) * percent as usize).div_ceil(100)
        }
    };
    limit.saturating_sub(recent_count)
}

/// Decides for all of `pending` together, and records the decision in `step`.
fn evaluate_pending_removals(
    input: &RemovalInput<'_>,
    previous: &RemovalStatus,
    pending: &[RemovalCandidate<'_>],
    step: &mut RemovalStep,
) {
    let names: BTreeSet<_> = pending
        .iter()
        .map(|candidate| candidate.name.to_owned())
        .collect();
    let was_blocked = !names.is_disjoint(&previous.blocked);
    let has_grown = names.iter().any(|name| !previous.is_pending(name));
    let admissible_at = match previous.admissible_at {
        Some(time) if !has_grown => time,
        _ if input.is_spec_edit => input.now,
        _ => input.now + MEMBER_CHANGE_DEBOUNCE,
    };

    let is_same_change = admissible_at >= input.now || input.is_spec_edit || input.is_selective;
    // The members that an earlier change added offset only that change's removals.
    let is_continued = names.iter().any(|name| previous.is_pending(name));
    let replacements: Vec<_> = input
        .scheduled
        .iter()
        .filter(|member| {
            (is_continued && previous.replacements.contains(member.name))
                || (member.is_new && is_same_change)
        })
        .collect();
    let remaining_count = input.scheduled.len() - replacements.len();
    // Once blocked, a removal has no allowance, so that neither time nor a partial revert admits
    // it.
    let allowance = if was_blocked {
        0
    } else {
        compute_allowance(
            input.max_removals,
            remaining_count + pending.len(),
            &step.status.recent,
        )
    };
    let is_unlimited = matches!(input.max_removals, IntOrPercent::Percent(100..));
    let required_replacement_count = if is_unlimited {
        0
    } else {
        pending
            .len()
            .saturating_sub(allowance)
            .max(usize::from(remaining_count == 0))
    };
    let count_cause = if input.scheduled.is_empty() {
        BlockCause::LastMember
    } else {
        BlockCause::MaxRemovals
    };
    step.block_cause = pending
        .iter()
        .find_map(|candidate| candidate.protection.filter(|_| !is_unlimited))
        .or((replacements.len() < required_replacement_count).then_some(count_cause));

    let available_count = replacements
        .iter()
        .filter(|member| member.is_available)
        .count();
    let is_debounced = is_unlimited || admissible_at <= input.now;
    let status = &mut step.status;
    if step.block_cause.is_some() {
        status.approval_token = Some(compute_digest(&(&names, admissible_at)).into());
        status.blocked = names;
    } else if is_debounced
        && input.is_rollout_complete
        && available_count >= required_replacement_count
    {
        let count = pending.len().saturating_sub(available_count) as u32;
        if count > 0 && !is_unlimited {
            status.recent.push(RemovalBatch {
                time: input.now,
                count,
            });
        }
        status.admitted.extend(names.iter().cloned());
        step.within_limit = names;
        return;
    } else {
        step.requeue_at = (!is_debounced).then_some(admissible_at);
        status.waiting = names;
    }
    status.admissible_at = Some(admissible_at);
    status.replacements = replacements
        .iter()
        .map(|member| member.name.to_owned())
        .collect();
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The members `a` to `h`, with the state that one step passes to the next.
    struct Fleet {
        max_removals: IntOrPercent,
        scheduled: Vec<ScheduledMember<'static>>,
        candidates: Vec<RemovalCandidate<'static>>,
        status: RemovalStatus,
        approval: Option<String>,
        is_rollout_complete: bool,
        now: Timestamp,
    }

    impl Fleet {
        fn new(size: usize) -> Self {
            let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
            let build_member = |name| ScheduledMember {
                name,
                is_new: false,
                is_available: true,
            };
            Self {
                max_removals: IntOrPercent::Percent(25),
                scheduled: names.into_iter().take(size).map(build_member).collect(),
                candidates: Vec::new(),
                status: RemovalStatus::default(),
                approval: None,
                is_rollout_complete: true,
                now: Timestamp::UNIX_EPOCH,
            }
        }

        fn deselect(&mut self, names: &[&'static str]) {
            self.scheduled
                .retain(|member| !names.contains(&member.name));
            self.candidates
                .extend(names.iter().map(|name| RemovalCandidate {
                    name,
                    protection: None,
                }));
        }

        fn select(&mut self, name: &'static str, is_new: bool) {
            self.candidates.retain(|candidate| candidate.name != name);
            self.scheduled.push(ScheduledMember {
                name,
                is_new,
                is_available: !is_new,
            });
        }

        fn run_step(&mut self, is_spec_edit: bool) -> RemovalStep {
            let step = compute_removal_step(&RemovalInput {
                max_removals: self.max_removals,
                candidates: &self.candidates,
                scheduled: &self.scheduled,
                previous: Some(&self.status),
                approval: self.approval.as_deref(),
                is_spec_edit,
                is_selective: false,
                is_rollout_complete: self.is_rollout_complete,
                now: self.now,
            });
            self.status = step.status.clone();
            step
        }

        /// Returns the admitted, waiting and blocked members after one more step.
        fn summarize_step(&mut self, is_spec_edit: bool) -> [String; 3] {
            let status = self.run_step(is_spec_edit).status;
            [status.admitted, status.waiting, status.blocked].map(String::from_iter)
        }
    }

    #[test]
    fn limit_is_rounded_up() {
        let mut fleet = Fleet::new(5);
        fleet.deselect(&["a", "b"]);
        assert_eq!(fleet.summarize_step(true), ["ab", "", ""]);
    }

    #[test]
    fn change_over_the_limit_removes_nothing() {
        let mut fleet = Fleet::new(8);
        fleet.deselect(&["a", "b", "c"]);
        assert_eq!(fleet.summarize_step(true), ["", "", "abc"]);
    }

    #[test]
    fn last_member_is_blocked() {
        let mut fleet = Fleet::new(1);
        fleet.deselect(&["a"]);
        assert_eq!(
            fleet.run_step(true).block_cause,
            Some(BlockCause::LastMember)
        );
    }

    #[test]
    fn protected_candidate_blocks_the_whole_change() {
        let mut fleet = Fleet::new(8);
        fleet.deselect(&["a", "b"]);
        fleet.candidates[1].protection = Some(BlockCause::PersistentVolumes);
        assert_eq!(fleet.summarize_step(true), ["", "", "ab"]);
    }

    #[test]
    fn hundred_percent_disables_every_rule() {
        let mut fleet = Fleet::new(1);
        fleet.max_removals = IntOrPercent::Percent(100);
        fleet.deselect(&["a"]);
        fleet.candidates[0].protection = Some(BlockCause::ExistingWorkload);
        assert_eq!(fleet.summarize_step(false), ["a", "", ""]);
    }

    #[test]
    fn consecutive_member_changes_count_as_one_change() {
        let mut fleet = Fleet::new(4);
        fleet.deselect(&["a"]);
        assert_eq!(fleet.summarize_step(false), ["", "a", ""]);
        fleet.now += MEMBER_CHANGE_DEBOUNCE / 2;
        fleet.deselect(&["b"]);
        assert_eq!(fleet.summarize_step(false), ["", "", "ab"]);
    }

    #[test]
    fn removals_count_for_ten_minutes() {
        for (delay, expected) in [(9, ["", "", "b"]), (10, ["b", "", ""])] {
            let mut fleet = Fleet::new(4);
            fleet.deselect(&["a"]);
            fleet.run_step(true);
            fleet.candidates.clear();
            fleet.now += Duration::from_mins(delay);
            fleet.deselect(&["b"]);
            assert_eq!(
                fleet.summarize_step(true),
                expected,
                "after {delay} minutes"
            );
        }
    }

    #[test]
    fn neither_time_nor_a_partial_revert_unblocks() {
        let mut fleet = Fleet::new(4);
        fleet.deselect(&["a", "b"]);
        fleet.run_step(true);
        fleet.now += Duration::from_hours(24);
        fleet.select("a", false);
        assert_eq!(fleet.summarize_step(false), ["", "", "b"]);
    }

    #[test]
    fn added_member_offsets_a_removal_once_it_is_available() {
        let mut fleet = Fleet::new(1);
        fleet.deselect(&["a"]);
        fleet.select("z", true);
        assert_eq!(fleet.summarize_step(true), ["", "a", ""]);
        fleet.scheduled[0] = ScheduledMember {
            name: "z",
            is_new: false,
            is_available: true,
        };
        assert_eq!(fleet.summarize_step(false), ["a", "", ""]);
    }

    #[test]
    fn member_that_joins_later_offsets_nothing() {
        let mut fleet = Fleet::new(1);
        fleet.deselect(&["a"]);
        fleet.run_step(true);
        fleet.now += Duration::from_mins(1);
        fleet.select("z", true);
        assert_eq!(fleet.summarize_step(false), ["", "", "a"]);
    }

    #[test]
    fn removal_waits_for_the_rollout() {
        let mut fleet = Fleet::new(4);
        fleet.is_rollout_complete = false;
        fleet.deselect(&["a"]);
        assert_eq!(fleet.summarize_step(true), ["", "a", ""]);
    }

    #[test]
    fn approval_admits_only_the_removals_that_were_blocked() {
        let mut fleet = Fleet::new(3);
        fleet.deselect(&["a", "b"]);
        fleet.approval = fleet.run_step(true).status.approval_token;
        fleet.deselect(&["c"]);
        assert_eq!(fleet.summarize_step(false), ["ab", "", "c"]);
    }

    #[test]
    fn approval_does_not_apply_to_a_repeated_mistake() {
        let mut fleet = Fleet::new(1);
        fleet.deselect(&["a"]);
        let token = fleet.run_step(true).status.approval_token;
        fleet.select("a", false);
        fleet.run_step(true);
        fleet.approval = token;
        fleet.now += Duration::from_secs(1);
        fleet.deselect(&["a"]);
        fleet.run_step(true);
        assert_eq!(fleet.summarize_step(false), ["", "", "a"]);
    }
}
