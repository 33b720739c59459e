//! Computes one step of a rollout.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use landfall_scheduler::{MemberHealth, MemberName};

use super::{
    ConcurrencyLimit, FailureAction, RolloutCommand, RolloutFailure, RolloutInput, RolloutMember,
    RolloutPhase, RolloutState, RolloutStep, RunningRevision, UpdateProgress, WaitReason,
    state::MemberTimers,
};

/// The progress of one member through the rollout.
#[derive(Clone, Copy, PartialEq)]
enum MemberUpdateState {
    NotStarted,
    Updating(MemberTimers),
    Finished,
}

struct RolloutEvaluator<'a> {
    input: RolloutInput<'a>,
    replaces_revision: bool,
    members: Vec<(&'a RolloutMember, MemberUpdateState)>,
}

/// Decides which members run the target now.
///
/// A member occupies a `maxConcurrent` slot from its admission until it finishes its soak, fails or
/// becomes unreachable. A member that runs the target without timers, because a restart lost them,
/// is treated as admitted at `input.now`.
pub fn compute_rollout_step(input: RolloutInput<'_>) -> RolloutStep {
    let has_older_member = input
        .members
        .iter()
        .any(|member| member.running_revision == RunningRevision::Older);
    let replaces_revision =
        input.state.replaces_revision || input.can_roll_back || has_older_member;
    let mut evaluator = RolloutEvaluator {
        input,
        replaces_revision,
        members: Vec::new(),
    };
    evaluator.members = input
        .members
        .iter()
        .map(|member| (member, evaluator.observe_member(member)))
        .collect();
    // Unhealthy members are updated first, because a new revision is most likely to fix them.
    evaluator.members.sort_by_key(|(member, _)| {
        (
            !member.is_broken,
            member.available,
            member.progress == UpdateProgress::Done,
            &member.name,
        )
    });

    let failure_count = evaluator
        .members
        .iter()
        .filter(|(_, state)| state.failure().is_some())
        .count();
    let exceeds_max_failures = failure_count > input.policy.max_failures as usize;
    let triggers_rollback = exceeds_max_failures
        && input.policy.on_failure == FailureAction::Rollback
        && !input.state.complete;
    if input.can_roll_back
        && (triggers_rollback || input.state.rolled_back || input.command == RolloutCommand::Undo)
    {
        return evaluator.roll_back();
    }
    evaluator.advance(exceeds_max_failures || input.command != RolloutCommand::Proceed)
}

impl MemberUpdateState {
    fn failure(self) -> Option<RolloutFailure> {
        if let Self::Updating(timers) = self {
            timers.failure
        } else {
            None
        }
    }
}

fn is_updatable(member: &RolloutMember) -> bool {
    member.health != MemberHealth::Unreachable && !member.held
}

impl RolloutEvaluator<'_> {
    /// Returns the state of `member`, with its timers updated to the current time.
    fn observe_member(&self, member: &RolloutMember) -> MemberUpdateState {
        let RolloutInput {
            state: stored_state,
            policy,
            now,
            ..
        } = self.input;
        let stored_timers = stored_state.updating.get(&member.name).copied();
        let is_unobservable = member.health != MemberHealth::Ready;
        if stored_state.is_member_updated(&member.name)
            && (member.running_revision == RunningRevision::Target
                || (is_unobservable && member.running_revision != RunningRevision::Older))
        {
            return MemberUpdateState::Finished;
        }
        let mut timers = match stored_timers {
            Some(timers)
                if member.running_revision == RunningRevision::Target
                    || is_updatable(member)
                    || timers.failure.is_some() =>
            {
                timers
            }
            None if member.running_revision == RunningRevision::Target => MemberTimers::default(),
            _ => return MemberUpdateState::NotStarted,
        };
        if !is_updatable(member) {
            return MemberUpdateState::Updating(MemberTimers {
                started: None,
                healthy_since: None,
                ..timers
            });
        }
        if is_unobservable {
            return MemberUpdateState::Updating(timers);
        }
        let started = *timers.started.get_or_insert(now);
        if member.running_revision == RunningRevision::Target
            && member.progress == UpdateProgress::Done
        {
            if add_saturating(
                *timers.healthy_since.get_or_insert(now),
                self.get_soak_duration(member, &timers),
            ) <= now
            {
                return MemberUpdateState::Finished;
            }
        } else {
            timers.healthy_since = None;
            let deadline_failure = (add_saturating(started, policy.deadline) <= now)
                .then_some(RolloutFailure::DeadlineExceeded);
            let apply_failure = (member.progress == UpdateProgress::ApplyFailed)
                .then_some(RolloutFailure::ApplyFailed);
            timers.failure = apply_failure.or(deadline_failure).or(timers.failure);
        }
        MemberUpdateState::Updating(timers)
    }

    /// A soak protects the members that are updated later, so a first placement has none.
    fn get_soak_duration(&self, member: &RolloutMember, timers: &MemberTimers) -> Duration {
        let requires_soak =
            self.replaces_revision && !(self.input.state.complete && timers.exempt_from_limit);
        self.input
            .policy
            .soak_durations
            .get(member.stage)
            .copied()
            .filter(|_| requires_soak)
            .unwrap_or_default()
    }

    fn has_pending_update(&self, member: &RolloutMember, state: MemberUpdateState) -> bool {
        // A restart must not reopen a completed rollout for an unsynced member, which may still be
        // unreachable.
        let is_in_progress = matches!(
            state,
            MemberUpdateState::Updating(MemberTimers {
                started: Some(_),
                ..
            })
        );
        let is_unsynced_after_completion =
            self.input.state.complete && member.health == MemberHealth::Unsynced && !is_in_progress;
        is_updatable(member)
            && !is_unsynced_after_completion
            && state != MemberUpdateState::Finished
            && state.failure().is_none()
    }

    /// Returns the first stage that has pending updates or has not verified the target, and whether
    /// it has pending updates.
    fn find_current_stage(&self) -> Option<(usize, bool)> {
        let stage_count = self.input.policy.soak_durations.len();
        let uses_stages = self.replaces_revision && !self.input.state.complete;
        let has_older_member = self
            .members
            .iter()
            .any(|(member, _)| member.running_revision == RunningRevision::Older);
        (0..=if uses_stages { stage_count } else { 0 }).find_map(|stage| {
            let members = self
                .members
                .iter()
                .filter(|(member, _)| !uses_stages || member.stage.min(stage_count) == stage);
            let has_pending_updates = members
                .clone()
                .any(|(member, state)| self.has_pending_update(member, *state));
            // A declared stage without members, as after a typo in its selector, must block the
            // rollout.
            let is_affected = |member: &RolloutMember| self.input.state.is_affected(&member.name);
            let requires_verification = if self.input.state.affected.is_some() {
                // A change to some members skips the other stages, and its last stage protects
                // nobody.
                members.clone().any(|(member, _)| is_affected(member))
                    && self.members.iter().any(|(member, _)| {
                        is_affected(member) && member.stage.min(stage_count) > stage
                    })
            } else {
                members.clone().next().is_some()
                    || (uses_stages && stage < stage_count && has_older_member)
            };
            let is_verified = self.input.state.complete
                || members.clone().any(|(member, state)| {
                    is_affected(member) && *state == MemberUpdateState::Finished
                });
            (has_pending_updates || (requires_verification && !is_verified))
                .then_some((stage, has_pending_updates))
        })
    }

    fn count_free_slots(&self) -> usize {
        let limit = match self.input.policy.max_concurrent {
            ConcurrencyLimit::Count(count) => count as usize,
            ConcurrencyLimit::Percent(percent) => self.members.len() * percent as usize / 100,
        };
        if self.members.iter().any(|(member, state)| {
            member.health == MemberHealth::Unsynced && *state != MemberUpdateState::Finished
        }) {
            return 0;
        }
        let occupies_slot = |(member, state): &&(&RolloutMember, MemberUpdateState)| {
            is_updatable(member)
                && matches!(
                    state,
                    MemberUpdateState::Updating(MemberTimers {
                        exempt_from_limit: false,
                        failure: None,
                        ..
                    })
                )
        };
        limit
            .max(1)
            .saturating_sub(self.members.iter().filter(occupies_slot).count())
    }

    /// Admits members to the target, as far as the stages and the concurrency limit allow.
    fn advance(mut self, is_paused: bool) -> RolloutStep {
        let RolloutInput {
            state: stored_state,
            can_roll_back,
            now,
            policy,
            ..
        } = self.input;
        let current_stage = self.find_current_stage();
        let blocking_stage = current_stage
            .map(|(stage, _)| stage)
            .filter(|_| self.replaces_revision && !stored_state.complete);
        let mut free_slots = self.count_free_slots();
        let is_debouncing = stored_state.not_before.is_some_and(|time| now < time);
        let mut rollback_members = BTreeSet::new();
        let mut waiting_members = BTreeMap::new();
        for (member, state) in self
            .members
            .iter_mut()
            .filter(|(_, state)| *state == MemberUpdateState::NotStarted)
        {
            let exempt_from_limit = member.running_revision == RunningRevision::Nothing
                || !(member.available || member.is_broken);
            let earlier_stage = blocking_stage
                .filter(|stage| *stage < member.stage.min(policy.soak_durations.len()))
                .map(WaitReason::Stage);
            let wait_reason = match is_paused.then_some(WaitReason::Paused).or(earlier_stage) {
                _ if member.held => Some(WaitReason::Held),
                _ if member.health != MemberHealth::Ready => Some(WaitReason::Unreachable),
                // A new member, such as a failover target, must run something. It gets the last
                // completed revision, if one exists.
                Some(_)
                    if member.running_revision == RunningRevision::Nothing
                        && can_roll_back
                        && !stored_state.complete =>
                {
                    rollback_members.insert(member.name.clone());
                    continue;
                }
                _ if member.running_revision == RunningRevision::Nothing => None,
                wait_reason => wait_reason
                    .or((is_debouncing || (!exempt_from_limit && free_slots == 0))
                        .then_some(WaitReason::ConcurrencyLimit)),
            };
            if let Some(wait_reason) = wait_reason {
                waiting_members.insert(member.name.clone(), wait_reason);
            } else {
                free_slots -= usize::from(!exempt_from_limit);
                *state = MemberUpdateState::Updating(MemberTimers {
                    started: Some(now),
                    exempt_from_limit,
                    ..MemberTimers::default()
                });
            }
        }
        for (member, state) in &self.members {
            if member.held
                && member.running_revision != RunningRevision::Target
                && *state != MemberUpdateState::NotStarted
            {
                waiting_members.insert(member.name.clone(), WaitReason::Held);
            }
        }

        let mut soak_flags = self
            .members
            .iter()
            .filter_map(|(member, state)| match state {
                MemberUpdateState::Updating(timers)
                    if is_updatable(member) && timers.failure.is_none() =>
                {
                    Some(timers.healthy_since.is_some())
                }
                _ => None,
            });
        let is_unfinished = current_stage.is_some()
            || self
                .members
                .iter()
                .any(|(_, state)| state.failure().is_some());
        let phase = match current_stage {
            _ if is_paused && is_unfinished => RolloutPhase::Paused,
            None => RolloutPhase::Complete,
            Some((_, false)) => RolloutPhase::StageUnverified,
            Some(_)
                if soak_flags.next() == Some(true) && soak_flags.all(|soak_flags| soak_flags) =>
            {
                RolloutPhase::Soaking
            }
            Some(_) => RolloutPhase::Progressing,
        };
        RolloutStep {
            stage: blocking_stage,
            ..self.build_step(phase, rollback_members, waiting_members)
        }
    }

    /// Returns every member that was admitted to the last completed revision.
    fn roll_back(mut self) -> RolloutStep {
        let mut rollback_members = BTreeSet::new();
        let mut waiting_members = BTreeMap::new();
        let mut is_rolling_back = false;
        for (member, state) in &mut self.members {
            if *state == MemberUpdateState::Finished && !self.input.state.is_affected(&member.name)
            {
                continue;
            }
            let was_admitted = *state != MemberUpdateState::NotStarted;
            if member.held {
                waiting_members.insert(member.name.clone(), WaitReason::Held);
            } else if was_admitted
                || (member.running_revision == RunningRevision::Nothing
                    && member.health == MemberHealth::Ready)
            {
                rollback_members.insert(member.name.clone());
            } else {
                waiting_members.insert(member.name.clone(), WaitReason::RolledBack);
            }
            // During a rollback the timers record only that the member was admitted, whether it
            // failed, and, in `started`, whether it is still rolling back.
            if was_admitted {
                let RolloutInput {
                    state: stored_state,
                    now,
                    ..
                } = self.input;
                let initial_timers = MemberTimers {
                    started: Some(now),
                    failure: state.failure(),
                    ..MemberTimers::default()
                };
                let mut timers = stored_state
                    .updating
                    .get(&member.name)
                    .copied()
                    .filter(|_| stored_state.rolled_back)
                    .unwrap_or(initial_timers);
                if member.health == MemberHealth::Ready
                    && member.running_revision != RunningRevision::Target
                    && member.progress != UpdateProgress::InProgress
                {
                    timers.started = None;
                }
                is_rolling_back |= is_updatable(member) && timers.started.is_some();
                *state = MemberUpdateState::Updating(timers);
            }
        }
        self.build_step(
            if is_rolling_back {
                RolloutPhase::RollingBack
            } else {
                RolloutPhase::RolledBack
            },
            rollback_members,
            waiting_members,
        )
    }

    fn build_step(
        &self,
        phase: RolloutPhase,
        rollback_members: BTreeSet<MemberName>,
        waiting_members: BTreeMap<MemberName, WaitReason>,
    ) -> RolloutStep {
        let rolled_back = phase.is_rollback();
        let complete =
            !rolled_back && (self.input.state.complete || phase == RolloutPhase::Complete);
        let mut next_state = RolloutState {
            replaces_revision: self.replaces_revision,
            complete,
            rolled_back,
            affected: self.input.state.affected.clone().filter(|_| !complete),
            not_before: self
                .input
                .state
                .not_before
                .filter(|time| *time > self.input.now),
            ..RolloutState::default()
        };
        let mut target_members = BTreeSet::new();
        let mut failed_members = BTreeMap::new();
        let mut updated_count = 0;
        let mut expiry_times = Vec::from_iter(next_state.not_before);
        for (member, state) in &self.members {
            let name = || member.name.clone();
            if !rollback_members.contains(&member.name)
                && !waiting_members.contains_key(&member.name)
            {
                target_members.insert(name());
            }
            updated_count += usize::from(*state == MemberUpdateState::Finished);
            match (*state == MemberUpdateState::Finished, complete) {
                (true, false) if self.input.state.is_affected(&member.name) => {
                    next_state.updated.extend([name()])
                }
                (false, true) => next_state.outdated.extend([name()]),
                _ => {}
            }
            if let MemberUpdateState::Updating(timers) = state {
                next_state.updating.insert(name(), *timers);
                failed_members.extend(timers.failure.map(|failure| (name(), failure)));
                expiry_times.extend(match timers.healthy_since {
                    Some(since) => Some(add_saturating(
                        since,
                        self.get_soak_duration(member, timers),
                    )),
                    None => timers
                        .started
                        .map(|started| add_saturating(started, self.input.policy.deadline)),
                });
            }
        }
        let requeue_at = expiry_times
            .into_iter()
            .filter(|expiry_time| *expiry_time > self.input.now)
            .min();
        RolloutStep {
            phase,
            target_members,
            rollback_members,
            waiting_members,
            failed_members,
            updated_count,
            stage: None,
            state: next_state,
            requeue_at,
        }
    }
}

fn add_saturating(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}
