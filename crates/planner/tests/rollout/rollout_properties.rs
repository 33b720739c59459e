//! Property tests of rollouts under seeded faults: members fail, become unreachable and are held,
//! and the hub loses its last status write.

use std::collections::BTreeMap;

use fastrand::Rng;
use landfall_planner::rollout::policy::{
    ConcurrencyLimit, FailureAction, RolloutPhase, RunningRevision, UpdateProgress,
};
use landfall_scheduler::MemberHealth;

use crate::rollouts::{RolloutSimulation, SOAK_SECONDS};

fn generate_simulation(random: &mut Rng) -> (RolloutSimulation, usize) {
    let limit = random.u32(1..4);
    let mut simulation = RolloutSimulation::new(
        random.usize(1..4),
        random.usize(1..9),
        ConcurrencyLimit::Count(limit),
    );
    simulation.policy.on_failure = if random.bool() {
        FailureAction::Pause
    } else {
        FailureAction::Rollback
    };
    (simulation, limit as usize)
}

fn apply_random_changes(
    simulation: &mut RolloutSimulation,
    random: &mut Rng,
    is_target_healthy: bool,
) {
    for member in &mut simulation.members {
        match random.u8(..40) {
            0 => member.health = MemberHealth::Unreachable,
            1 => member.health = MemberHealth::Unsynced,
            2 => member.held = true,
            3..=16 => {
                member.health = MemberHealth::Ready;
                member.held = false;
            }
            17..=30 if is_target_healthy || member.running_revision != RunningRevision::Target => {
                member.progress = UpdateProgress::Done
            }
            _ => {}
        }
    }
}

#[test]
fn no_soak_is_skipped_and_no_limit_exceeded() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let (mut simulation, limit) = generate_simulation(&mut random);
        simulation.policy.deadline *= 100;
        let mut healthy_since = BTreeMap::new();
        let mut is_verified = false;
        for _ in 0..60 {
            apply_random_changes(&mut simulation, &mut random, true);
            let previous_members = simulation.members.clone();
            let stored_state = simulation.state.clone();
            let step = simulation.run_step_after(random.i64(0..40));
            assert_eq!(
                step.target_members.len()
                    + step.rollback_members.len()
                    + step.waiting_members.len(),
                previous_members.len(),
                "seed {seed}"
            );

            for member in previous_members.iter().filter(|member| member.stage == 0) {
                if member.running_revision == RunningRevision::Target
                    && member.progress == UpdateProgress::Done
                {
                    is_verified |= simulation
                        .now
                        .duration_since(
                            *healthy_since
                                .entry(member.name.clone())
                                .or_insert(simulation.now),
                        )
                        .as_secs()
                        >= SOAK_SECONDS;
                }
            }
            let started_members: Vec<_> = previous_members
                .iter()
                .zip(&simulation.members)
                .filter(|(previous, current)| previous.running_revision != current.running_revision)
                .collect();
            for (previous, _) in &started_members {
                assert!(
                    !previous.held && (previous.stage == 0 || is_verified),
                    "seed {seed}: {previous:?}"
                );
            }
            let updating_members = simulation.members.iter().filter(|member| {
                member.health != MemberHealth::Unreachable
                    && !member.held
                    && member.running_revision == RunningRevision::Target
                    && member.progress != UpdateProgress::Done
            });
            assert!(
                started_members.is_empty() || updating_members.count() <= limit,
                "seed {seed}"
            );
            if random.u8(..5) == 0 {
                simulation.state = stored_state;
            }
        }
        simulation.restore_members();
        for _ in 0..3 * simulation.members.len() {
            simulation.finish_updates();
            simulation.run_step_after(SOAK_SECONDS);
        }
        let final_step = simulation.run_step();
        assert_eq!(
            (final_step.phase, final_step.updated_count),
            (RolloutPhase::Complete, simulation.members.len()),
            "seed {seed}"
        );
    }
}

#[test]
fn failing_revision_never_passes_the_canary_stage() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let (mut simulation, _) = generate_simulation(&mut random);
        simulation.policy.max_failures = random.u32(..5);
        for _ in 0..60 {
            apply_random_changes(&mut simulation, &mut random, false);
            let stored_state = simulation.state.clone();
            assert_ne!(
                simulation.run_step_after(random.i64(0..400)).phase,
                RolloutPhase::Complete,
                "seed {seed}"
            );
            assert!(
                simulation
                    .members
                    .iter()
                    .all(|member| member.stage == 0
                        || member.running_revision == RunningRevision::Older),
                "seed {seed}"
            );
            if random.u8(..5) == 0 {
                simulation.state = stored_state;
            }
        }
    }
}
