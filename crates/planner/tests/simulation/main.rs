//! Runs the planner against in-memory members and a simulated clock, through seeded sequences of
//! edits, mistakes, faults and restarts.
//!
//! The guarantees are checked at each write and whenever the work queue is empty.
//! `LANDFALL_SIMULATION_SEEDS=FIRST..END` selects the seeds.

mod checker;
mod cluster;
mod controller;
mod environment;
mod sequence;
mod steps;
mod user_spec;

use std::ops::Range;

use checker::Violation;
use cluster::Cluster;
use controller::InjectedFault;
use environment::Environment;
use fastrand::Rng;
use sequence::{run_sequence, run_steps};
use steps::{SpecEdit, Step};
use user_spec::UserSpec;

const DEFAULT_SEEDS: Range<u64> = 0..300;

fn read_seeds() -> Range<u64> {
    let Ok(range) = std::env::var("LANDFALL_SIMULATION_SEEDS") else {
        return DEFAULT_SEEDS;
    };
    let (first, end) = range.split_once("..").expect("a range such as 0..1000");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Runs `steps` on members with nodes in FR and DE. Asserts that they break no guarantee without
/// `fault`, and returns the violation that they cause with it.
fn detect_fault(fault: InjectedFault, steps: &[Step]) -> Violation {
    let mut environment = Environment::generate(&mut Rng::with_seed(0));
    environment.spec = UserSpec {
        countries: Vec::new(),
        count: None,
        replica_mode: "PerCluster",
        strategy: "RollingUpdate",
        has_canary_stage: true,
        uses_mirror: false,
        ..environment.spec
    };
    for member in environment.members.values_mut() {
        member.cluster = Cluster::default();
        member
            .cluster
            .update_node("node-0", |node| node.country = "FR");
        member
            .cluster
            .update_node("node-1", |node| node.country = "DE");
    }
    run_steps(environment.clone(), steps, None).unwrap();
    run_steps(environment, steps, Some(fault)).unwrap_err()
}

#[test]
fn guarantees_hold_in_every_sequence() {
    let seeds = read_seeds();
    let failures: Vec<_> = seeds
        .filter_map(|seed| run_sequence(seed).err())
        .take(3)
        .collect();
    let report: Vec<_> = failures.iter().map(ToString::to_string).collect();
    assert!(report.is_empty(), "{}", report.join("\n\n"));
}

#[test]
fn deletion_on_a_cold_cache_is_detected() {
    let violation = detect_fault(InjectedFault::RemovalOnColdCache, &[Step::Restart]);
    assert!(
        matches!(violation, Violation::UnjustifiedDeletion { .. }),
        "{violation}"
    );
}

#[test]
fn eviction_loop_is_detected() {
    let steps = [
        SpecEdit::Image("web:broken".to_owned()),
        SpecEdit::Exclude(Some("FR")),
    ]
    .map(Step::EditSpec);
    let violation = detect_fault(InjectedFault::EvictionWithoutReplicaSetPatch, &steps);
    assert!(matches!(violation, Violation::NoConvergence), "{violation}");
}

#[test]
fn skipped_soak_is_detected() {
    let steps = [Step::EditSpec(SpecEdit::Image("web:1".to_owned()))];
    let violation = detect_fault(InjectedFault::SoakDropped, &steps);
    assert!(
        matches!(violation, Violation::UnverifiedImage { .. }),
        "{violation}"
    );
}
