//! Example-based tests of the rollout policy.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use landfall_planner::rollout::policy::{
    ConcurrencyLimit, FailureAction, RolloutCommand, RolloutFailure, RolloutInput, RolloutMember,
    RolloutPhase, RolloutPolicy, RolloutState, RolloutStep, RunningRevision, UpdateProgress,
    WaitReason, compute_rollout_step,
};
use landfall_scheduler::MemberHealth;

pub const SOAK_SECONDS: i64 = 60;
const DEADLINE_SECONDS: i64 = 600;

/// Members that follow every rollout step, in a canary stage and a final stage.
pub struct RolloutSimulation {
    pub policy: RolloutPolicy,
    pub members: Vec<RolloutMember>,
    pub state: RolloutState,
    pub command: RolloutCommand,
    pub can_roll_back: bool,
    pub now: Timestamp,
}

impl RolloutSimulation {
    /// Builds `canary_count` canaries and `other_count` other members, all on an older revision.
    pub fn new(canary_count: usize, other_count: usize, max_concurrent: ConcurrencyLimit) -> Self {
        let build_member = |index: usize| RolloutMember {
            name: format!("m{index:03}").into(),
            stage: usize::from(index >= canary_count),
            health: MemberHealth::Ready,
            held: false,
            running_revision: RunningRevision::Older,
            progress: UpdateProgress::Done,
            available: true,
            is_broken: false,
        };
        let policy = RolloutPolicy {
            soak_durations: vec![Duration::from_secs(SOAK_SECONDS as u64)],
            max_concurrent,
            max_failures: 0,
            deadline: Duration::from_secs(DEADLINE_SECONDS as u64),
            on_failure: FailureAction::Pause,
        };
        let members = (0..canary_count + other_count).map(build_member).collect();
        Self {
            policy,
            members,
            state: RolloutState::default(),
            command: RolloutCommand::Proceed,
            can_roll_back: true,
            now: Timestamp::UNIX_EPOCH,
        }
    }

    /// Computes a step, stores its state through JSON, and applies the step to the ready members.
    pub fn run_step(&mut self) -> RolloutStep {
        let Self {
            policy,
            members,
            state,
            command,
            can_roll_back,
            now,
        } = &*self;
        let step = compute_rollout_step(RolloutInput {
            policy,
            members,
            state,
            command: *command,
            can_roll_back: *can_roll_back,
            now: *now,
        });
        self.state = serde_json::from_value(serde_json::to_value(&step.state).unwrap()).unwrap();
        for member in self
            .members
            .iter_mut()
            .filter(|member| member.health == MemberHealth::Ready)
        {
            let is_target = step.target_members.contains(&member.name);
            let is_rollback = step.rollback_members.contains(&member.name);
            let revision = if is_target {
                RunningRevision::Target
            } else if is_rollback {
                RunningRevision::Older
            } else {
                member.running_revision
            };
            if revision != member.running_revision {
                member.running_revision = revision;
                member.progress = UpdateProgress::InProgress;
            }
        }
        step
    }

    /// Makes every member updated and available.
    pub fn finish_updates(&mut self) {
        for member in &mut self.members {
            member.progress = UpdateProgress::Done;
        }
    }

    /// Makes every member ready and not held.
    pub fn restore_members(&mut self) {
        for member in &mut self.members {
            member.health = MemberHealth::Ready;
            member.held = false;
        }
    }

    /// Advances the clock by `seconds`, and runs a step.
    pub fn run_step_after(&mut self, seconds: i64) -> RolloutStep {
        self.now += SignedDuration::from_secs(seconds);
        self.run_step()
    }

    fn list_members_on_target(&self) -> Vec<usize> {
        (0..self.members.len())
            .filter(|index| self.members[*index].running_revision == RunningRevision::Target)
            .collect()
    }

    /// Completes the rollout of a healthy revision. Returns the peak number of concurrent updates.
    fn run_to_completion(&mut self) -> usize {
        let mut peak_count = 0;
        while self.run_step_after(SOAK_SECONDS).phase != RolloutPhase::Complete {
            peak_count = peak_count.max(
                self.members
                    .iter()
                    .filter(|member| member.progress == UpdateProgress::InProgress)
                    .count(),
            );
            self.finish_updates();
        }
        peak_count
    }
}

#[test]
fn canary_soaks_before_later_stages_start() {
    let mut simulation = RolloutSimulation::new(1, 3, ConcurrencyLimit::Count(2));
    assert_eq!(
        simulation.run_step().waiting_members["m001"],
        WaitReason::Stage(0)
    );
    simulation.finish_updates();
    let soaking = simulation.run_step_after(5);
    assert_eq!(
        (soaking.phase, soaking.requeue_at),
        (
            RolloutPhase::Soaking,
            Some(simulation.now + SignedDuration::from_secs(SOAK_SECONDS))
        )
    );
    simulation.run_step_after(SOAK_SECONDS - 1);
    assert_eq!(simulation.list_members_on_target(), [0]);
    assert_eq!(
        simulation.run_step_after(1).waiting_members["m003"],
        WaitReason::ConcurrencyLimit
    );
    assert_eq!(simulation.list_members_on_target(), [0, 1, 2]);
}

#[test]
fn unhealthy_member_or_lost_state_restarts_the_soak() {
    let faults: [fn(&mut RolloutSimulation); 3] = [
        |simulation| simulation.members[0].progress = UpdateProgress::InProgress,
        |simulation| simulation.members[0].health = MemberHealth::Unreachable,
        |simulation| simulation.state = RolloutState::default(),
    ];
    for inject_fault in faults {
        let mut simulation = RolloutSimulation::new(1, 1, ConcurrencyLimit::Count(1));
        simulation.run_step();
        simulation.finish_updates();
        simulation.run_step();
        inject_fault(&mut simulation);
        simulation.run_step_after(SOAK_SECONDS - 1);
        simulation.finish_updates();
        simulation.members[0].health = MemberHealth::Ready;
        assert_eq!(simulation.run_step_after(1).phase, RolloutPhase::Soaking);
    }
}

#[test]
fn concurrency_limit_applies_during_and_after_the_rollout() {
    let mut simulation = RolloutSimulation::new(2, 198, ConcurrencyLimit::Percent(2));
    for member in &mut simulation.members[100..110] {
        member.health = MemberHealth::Unreachable;
    }
    for member in &mut simulation.members[50..52] {
        member.held = true;
    }
    assert_eq!(simulation.run_to_completion(), 4);
    let step = simulation.run_step();
    assert_eq!(
        (
            step.updated_count,
            step.waiting_members["m100"],
            step.waiting_members["m050"]
        ),
        (188, WaitReason::Unreachable, WaitReason::Held)
    );

    simulation.restore_members();
    assert_eq!(simulation.run_to_completion(), 4);
    assert_eq!(simulation.list_members_on_target().len(), 200);
    assert_eq!(
        serde_json::to_string(&simulation.state).unwrap(),
        r#"{"replacing":true,"complete":true}"#
    );
}

#[test]
fn stage_without_an_updatable_member_blocks_the_rollout() {
    let faults: [fn(&mut RolloutSimulation); 3] = [
        |simulation| simulation.members[0].health = MemberHealth::Unreachable,
        |simulation| simulation.members[0].held = true,
        |simulation| simulation.members[0].stage = 1,
    ];
    for inject_fault in faults {
        let mut simulation = RolloutSimulation::new(1, 2, ConcurrencyLimit::Count(5));
        inject_fault(&mut simulation);
        let step = simulation.run_step_after(86_400);
        assert_eq!(
            (step.phase, step.stage, simulation.list_members_on_target()),
            (RolloutPhase::StageUnverified, Some(0), vec![])
        );
    }
}

#[test]
fn exceeded_deadline_pauses_until_resumed() {
    let mut simulation = RolloutSimulation::new(1, 1, ConcurrencyLimit::Count(1));
    simulation.run_step();
    assert_eq!(
        simulation.run_step_after(DEADLINE_SECONDS - 1).phase,
        RolloutPhase::Progressing
    );
    let paused = simulation.run_step_after(1);
    assert_eq!(
        (paused.phase, paused.failed_members["m000"]),
        (RolloutPhase::Paused, RolloutFailure::DeadlineExceeded)
    );
    simulation.state.resume();
    assert_eq!(
        simulation.run_step_after(1).phase,
        RolloutPhase::Progressing
    );
    assert_eq!(
        simulation.run_step_after(DEADLINE_SECONDS).phase,
        RolloutPhase::Paused
    );
    assert_eq!(simulation.list_members_on_target(), [0]);
}

#[test]
fn failure_rolls_back_until_resumed() {
    let mut simulation = RolloutSimulation::new(1, 1, ConcurrencyLimit::Count(1));
    simulation.policy.on_failure = FailureAction::Rollback;
    simulation.run_step();
    assert_eq!(
        simulation.run_step_after(DEADLINE_SECONDS).phase,
        RolloutPhase::RollingBack
    );
    assert_eq!(
        simulation.run_step_after(1).phase,
        RolloutPhase::RollingBack
    );
    simulation.finish_updates();
    let step = simulation.run_step_after(86_400);
    assert_eq!(
        (
            step.phase,
            step.failed_members.len(),
            simulation.list_members_on_target()
        ),
        (RolloutPhase::RolledBack, 1, vec![])
    );
    simulation.state.resume();
    simulation.run_step();
    assert_eq!(simulation.list_members_on_target(), [0]);
}

#[test]
fn tolerated_failure_releases_its_slot() {
    let mut simulation = RolloutSimulation::new(2, 1, ConcurrencyLimit::Count(1));
    simulation.policy.max_failures = 1;
    simulation.run_step();
    simulation.members[0].progress = UpdateProgress::ApplyFailed;
    assert_eq!(
        simulation.run_step().failed_members["m000"],
        RolloutFailure::ApplyFailed
    );
    assert_eq!(simulation.list_members_on_target(), [0, 1]);
}

#[test]
fn member_made_unavailable_by_the_target_keeps_its_slot() {
    let mut simulation = RolloutSimulation::new(3, 0, ConcurrencyLimit::Count(1));
    simulation.run_step();
    simulation.members[0].available = false;
    simulation.run_step_after(1);
    assert_eq!(simulation.list_members_on_target(), [0]);
}

#[test]
fn unhealthy_members_update_first_and_unavailable_members_use_no_slot() {
    let mut simulation = RolloutSimulation::new(4, 0, ConcurrencyLimit::Count(1));
    simulation.members[2].progress = UpdateProgress::InProgress;
    simulation.members[3].available = false;
    simulation.run_step();
    assert_eq!(simulation.list_members_on_target(), [2, 3]);
}

#[test]
fn first_placement_is_neither_throttled_nor_soaked() {
    let mut simulation = RolloutSimulation::new(1, 9, ConcurrencyLimit::Count(1));
    simulation.can_roll_back = false;
    for member in &mut simulation.members {
        member.running_revision = RunningRevision::Nothing;
    }
    assert_eq!(simulation.run_step().target_members.len(), 10);
    simulation.finish_updates();
    assert_eq!(simulation.run_step().phase, RolloutPhase::Complete);
    simulation.members[3].progress = UpdateProgress::InProgress;
    assert_eq!(
        simulation.run_step_after(86_400).phase,
        RolloutPhase::Complete,
        "a pod lost later is not a rollout"
    );
}

#[test]
fn new_member_in_a_later_stage_gets_the_last_completed_revision() {
    let mut simulation = RolloutSimulation::new(1, 1, ConcurrencyLimit::Count(1));
    simulation.members[1].running_revision = RunningRevision::Nothing;
    assert!(simulation.run_step().rollback_members.contains("m001"));
}

#[test]
fn no_update_starts_while_a_member_is_unsynced() {
    let mut simulation = RolloutSimulation::new(2, 0, ConcurrencyLimit::Count(1));
    simulation.members[0].health = MemberHealth::Unsynced;
    simulation.members[0].running_revision = RunningRevision::Nothing;
    assert_eq!(
        simulation.run_step().waiting_members["m001"],
        WaitReason::ConcurrencyLimit
    );
}

#[test]
fn pause_and_undo_commands_take_effect() {
    let mut simulation = RolloutSimulation::new(2, 0, ConcurrencyLimit::Count(1));
    simulation.run_step();
    simulation.finish_updates();
    simulation.command = RolloutCommand::Pause;
    simulation.run_step();
    assert_eq!(
        simulation.run_step_after(SOAK_SECONDS).waiting_members["m001"],
        WaitReason::Paused
    );
    simulation.command = RolloutCommand::Undo;
    assert_eq!(simulation.run_step().phase, RolloutPhase::RollingBack);
    assert_eq!(simulation.list_members_on_target(), [0; 0]);
}

#[test]
fn restart_does_not_reopen_a_completed_rollout_or_rollback() {
    for (command, final_phase) in [
        (RolloutCommand::Proceed, RolloutPhase::Complete),
        (RolloutCommand::Undo, RolloutPhase::RolledBack),
    ] {
        let mut simulation = RolloutSimulation::new(1, 2, ConcurrencyLimit::Count(1));
        simulation.members[2].health = MemberHealth::Unreachable;
        simulation.run_step();
        simulation.command = command;
        while simulation.run_step_after(SOAK_SECONDS).phase != final_phase {
            simulation.finish_updates();
        }
        let previous_state = simulation.state.clone();
        for member in &mut simulation.members {
            member.health = MemberHealth::Unsynced;
            member.progress = UpdateProgress::InProgress;
        }
        assert_eq!(
            (simulation.run_step().phase, simulation.state),
            (final_phase, previous_state)
        );
    }
}

/// Builds a completed rollout that is reopened for the members with `indices`.
fn build_partial_rollout(indices: &[usize]) -> RolloutSimulation {
    let mut simulation = RolloutSimulation::new(2, 2, ConcurrencyLimit::Count(4));
    let mut changed = Vec::new();
    for (index, member) in simulation.members.iter_mut().enumerate() {
        if indices.contains(&index) {
            changed.push(member.name.clone());
        } else {
            member.running_revision = RunningRevision::Target;
        }
    }
    simulation.state = RolloutState::completed();
    simulation.state.restart_members(&changed, simulation.now);
    simulation
}

#[test]
fn partial_rollout_skips_a_stage_without_affected_members() {
    let mut simulation = build_partial_rollout(&[3]);
    simulation.run_step();
    assert_eq!(simulation.list_members_on_target(), [0, 1, 2, 3]);
}

#[test]
fn unaffected_canary_does_not_verify_a_partial_rollout() {
    let mut simulation = build_partial_rollout(&[0, 3]);
    simulation.members[0].health = MemberHealth::Unreachable;
    assert_eq!(simulation.run_step().phase, RolloutPhase::StageUnverified);
    assert_eq!(simulation.list_members_on_target(), [1, 2]);
}

#[test]
fn undo_of_a_partial_rollout_leaves_unaffected_members_alone() {
    let mut simulation = build_partial_rollout(&[0, 3]);
    simulation.run_step();
    simulation.command = RolloutCommand::Undo;
    let step = simulation.run_step();
    assert_eq!(step.rollback_members, ["m000".into()].into());
}

#[test]
fn broken_member_takes_the_only_slot() {
    let mut simulation = RolloutSimulation::new(3, 0, ConcurrencyLimit::Count(1));
    simulation.members[2].available = false;
    simulation.members[2].is_broken = true;
    simulation.run_step();
    assert_eq!(simulation.list_members_on_target(), [2]);
}
