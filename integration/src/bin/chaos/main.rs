//! Injects random edits, mistakes and faults into a real fleet, and checks Landfall's guarantees
//! after each round.
//!
//! The checks read the API servers' audit logs and state. They do not rely on what Landfall reports
//! about itself.

mod convergence;
mod faults;
mod harness;
mod invariants;
mod justification;
mod mistakes;
mod nodes;
mod operator;
mod pods;
mod removals;
mod rollout;
mod round;
mod schedule;
mod workload;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use clap::Parser;
use faults::Fault;
use harness::Harness;
use mistakes::Mistake;
use removals::RemovalChecker;
use schedule::{STEPS_PER_ROUND, Schedule};

/// Makes a round last several times as long as `nodeAfter` and `clusterAfter`.
const MAX_FAULT_INTERVAL_MS: u64 = 600;

/// Injects random faults into a fleet of real control planes, and checks Landfall's guarantees.
#[derive(Parser)]
struct Args {
    /// The same seed produces the same faults, but not the same timing
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The number of faults, edits and mistakes to inject
    #[arg(long, default_value_t = 240)]
    faults: usize,
}

/// Waits until the rollout has ended, and the fleet is still converged once writes have stopped.
async fn wait_for_steady_state(harness: &mut Harness) {
    rollout::wait_for_rollout(harness).await;
    loop {
        harness.fleet.wait_for_quiescence().await;
        if convergence::wait_for_convergence(harness).await {
            return;
        }
    }
}

#[tokio::main]
async fn main() {
    let Args { seed, faults } = Args::parse();
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut harness = Harness::start(&mut rng).await;
    rollout::start_rollout(&harness, 0, false).await;
    wait_for_steady_state(&mut harness).await;
    let mut good_count = 0;
    let mut broken_count = 0;
    let mut throttled_count = 0;
    let mut counts_by_category = BTreeMap::<&str, usize>::new();
    let mut schedule = Schedule::default();
    let mut removal_checker = RemovalChecker::default();

    for first_index in (0..faults).step_by(STEPS_PER_ROUND) {
        harness.begin_round();
        if rng.u8(..3) > 0 {
            let is_broken = rng.u8(..3) == 0;
            if is_broken {
                broken_count += 1;
            } else {
                good_count += 1;
            }
            println!(
                "{:.3} rollout {}, broken: {is_broken}",
                harness.fleet.now(),
                good_count + broken_count
            );
            rollout::start_rollout(&harness, good_count + broken_count, is_broken).await;
        }
        let steps = schedule.generate_round(&mut rng);
        if steps
            .iter()
            .any(|step| matches!(step, Fault::Mistake(Mistake::HubRestore)))
        {
            harness.round.hub_snapshot = Some(harness.fleet.hub.save_snapshot().await);
        }
        for (index, fault) in (first_index..faults).zip(steps) {
            println!("{:.3} fault {}: {fault:?}", harness.fleet.now(), index + 1);
            *counts_by_category.entry(fault.category()).or_default() += 1;
            fault.inject(&mut harness).await;
            tokio::time::sleep(Duration::from_millis(rng.u64(..MAX_FAULT_INTERVAL_MS))).await;
        }
        harness.clear_hub_faults().await;
        invariants::assert_faulty_members_block_no_other(&harness).await;
        invariants::assert_unreachable_members_are_not_ready(&harness).await;
        operator::revert_mistakes(&mut harness).await;
        harness.clear_member_faults().await;
        let cleared_at = Instant::now();
        invariants::assert_all_members_reconnect(&harness).await;
        convergence::wait_for_convergence(&mut harness).await;
        println!(
            "converged {:.1?} after the faults were cleared",
            cleared_at.elapsed()
        );
        wait_for_steady_state(&mut harness).await;
        throttled_count += usize::from(rollout::assert_stage_order(&harness));
        removal_checker.check_round(&harness).await;
        invariants::assert_pods_match_selection(&harness);
        invariants::assert_only_owned_fields_changed(&harness).await;
    }
    invariants::assert_restart_writes_nothing(&mut harness).await;

    println!(
        "\nseed {seed}: guarantees 1 to 7 held through {faults} steps: \
         {counts_by_category:?}"
    );
    println!(
        "{good_count} good and {broken_count} broken rollouts followed their stages; \
         maxConcurrent applied in {throttled_count}"
    );
    println!(
        "checked {} pods and {} removals: {:?}",
        harness.pods.list_pods().len(),
        removal_checker.counts.values().sum::<usize>(),
        removal_checker.counts
    );
}
