//! Seeded property tests over synthetic fleets. A failure prints its seed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use landfall_scheduler::{
    FleetChange, MemberAttributes, MemberHealth, PreviousPlacement, ReplicaDistribution,
    RequeueIndex, ScheduleResult, WorkloadCategory, explain_result, schedule_request,
};
use serde_json::json;

use crate::{
    fixture::{TestEnv, TestOwner, build_pod},
    generator::{AREA_KINDS, Generator, build_request},
    linear_scan::select_by_linear_scan,
};

const MEMBER_COUNT: usize = 5;
const NODES_PER_MEMBER: usize = 8;

fn generate_small_fleet(seed: u64) -> (Generator, TestEnv) {
    let mut generator = Generator::new(seed, 3);
    let mut env = TestEnv::default();
    env.fleet = generator.generate_fleet(MEMBER_COUNT, NODES_PER_MEMBER);
    (generator, env)
}

/// Generates an owner with random selectors, workloads and replica mode.
fn generate_owner(generator: &mut Generator, name: &str, always_counted: bool) -> TestOwner {
    let selector = |generator: &mut Generator| match generator.random.usize(..AREA_KINDS.len()) {
        kind if always_counted || AREA_KINDS[kind] == "nearest" || generator.random.u8(..4) > 0 => {
            generator.generate_counted_selector(kind, 4)
        }
        kind => generator.generate_area(kind),
    };
    let selectors: Vec<_> = (0..generator.random.u8(1..=3))
        .map(|_| selector(generator))
        .collect();
    let workload = |generator: &mut Generator, index| {
        let category = [
            WorkloadCategory::Replicated,
            WorkloadCategory::Replicated,
            WorkloadCategory::Daemon,
        ][generator.random.usize(..3)];
        let replicas = generator.random.u32(1..=5);
        generator.generate_workload(&format!("{name}-{index}"), replicas, category)
    };
    let workloads = (0..generator.random.u8(1..=2))
        .map(|index| workload(generator, index))
        .collect();
    let mode = [
        ReplicaDistribution::PerCluster,
        ReplicaDistribution::PerNode,
        ReplicaDistribution::Total,
    ][generator.random.usize(..3)];
    TestOwner::from_request(build_request(
        name,
        &selectors,
        &generator.generate_exclusions(),
        workloads,
    ))
    .with_mode(mode)
}

fn apply_random_change(generator: &mut Generator, env: &mut TestEnv) -> Vec<FleetChange> {
    let index = generator.random.usize(..MEMBER_COUNT);
    let number = generator.random.usize(..NODES_PER_MEMBER + 2);
    let member = format!("member-{index}");
    let node = format!("node-{number}");
    match generator.random.u8(..12) {
        0 => env.set_health(&member, MemberHealth::Unreachable),
        1..=3 => env.set_health(&member, MemberHealth::Ready),
        4 => {
            let attributes = MemberAttributes {
                draining: generator.random.u8(..3) == 0,
                ..MemberAttributes::default()
            };
            env.fleet.set_member(&member.into(), attributes, env.now)
        }
        5 => env.fleet.remove_node(&member, &node, env.now),
        6..=7 => env.fleet.remove_pod(&member, "others", &node),
        _ => env
            .fleet
            .set_node(&member, generator.generate_node(index, number).0, env.now),
    }
}

#[test]
fn indexed_search_matches_linear_scan() {
    for seed in 0..12 {
        let mut generator = Generator::new(seed, 4);
        let mut fleet = generator.generate_fleet(12, 60);
        for round in 0..90 {
            // The index must stay consistent as nodes are updated and removed.
            let index = generator.random.usize(..12);
            let number = generator.random.usize(..60);
            fleet.set_node(
                &format!("member-{index}"),
                generator.generate_node(index + 1, number).0,
                Timestamp::UNIX_EPOCH,
            );
            fleet.remove_node(
                &format!("member-{index}"),
                &format!("node-{round}"),
                Timestamp::UNIX_EPOCH,
            );

            let selector = generator.generate_counted_selector(round % AREA_KINDS.len(), 40);
            let workloads = vec![generator.generate_workload(
                &format!("web-{round}"),
                1,
                WorkloadCategory::Replicated,
            )];
            let request = build_request(
                &round.to_string(),
                std::slice::from_ref(&selector),
                &generator.generate_exclusions(),
                workloads,
            );
            let result = schedule_request(
                &fleet,
                &request,
                &PreviousPlacement::default(),
                Timestamp::UNIX_EPOCH,
            );
            assert_eq!(
                result.to_previous_placement().nodes,
                select_by_linear_scan(&fleet, &request, &selector),
                "seed {seed}: {selector}"
            );
            fleet.reserve(&request.owner, &result);
        }
    }
}

#[test]
fn uncounted_node_counts_match_linear_scan() {
    for seed in 0..20 {
        let mut generator = Generator::new(seed, 4);
        let fleet = generator.generate_fleet(8, 30);
        for kind in (0..AREA_KINDS.len()).filter(|kind| AREA_KINDS[*kind] != "nearest") {
            let request = build_request(
                "web",
                &[generator.generate_area(kind), generator.generate_area(4)],
                &generator.generate_exclusions(),
                Vec::new(),
            );
            let result = schedule_request(
                &fleet,
                &request,
                &PreviousPlacement::default(),
                Timestamp::UNIX_EPOCH,
            );
            for member in fleet.members() {
                let selected: Vec<_> = member
                    .nodes()
                    .filter(|node| request.selection.matches(node))
                    .collect();
                let not_ready = selected.iter().filter(|node| !node.record().ready).count();
                let counts = result
                    .members
                    .get(member.name())
                    .map(|allocation| allocation.node_counts)
                    .unwrap_or_default();
                assert_eq!(
                    (counts.selected as usize, counts.not_ready as usize),
                    (selected.len(), not_ready),
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn every_scheduled_pod_is_reserved_without_overcommitting_nodes() {
    for seed in 0..150 {
        let (mut generator, mut env) = generate_small_fleet(seed);
        let free = |env: &TestEnv| -> BTreeMap<_, i64> {
            let cpu = |member: &landfall_scheduler::IndexedMember| {
                member
                    .nodes()
                    .map(|node| node.available_resources().cpu_millis)
                    .sum()
            };
            env.fleet
                .members()
                .map(|member| (member.name().clone(), cpu(member)))
                .collect()
        };
        let mut expected = free(&env);
        for index in 0..12 {
            let mut owner = generate_owner(&mut generator, &format!("app{index}"), true);
            owner.schedule_nodes(&mut env);
            for (member, allocation) in &owner.result.members {
                for workload in &owner.request.workloads {
                    let pods = i64::from(allocation.replicas[&workload.reference]);
                    *expected.get_mut(member).unwrap() -=
                        pods * workload.pod_requirements.requests().cpu_millis;
                }
            }
            assert_eq!(free(&env), expected, "seed {seed}, owner {index}");
        }
        let mut available = env
            .fleet
            .members()
            .flat_map(|member| member.nodes())
            .map(|node| node.available_resources());
        assert!(
            available.all(|resources| resources.cpu_millis >= 0 && resources.memory_bytes >= 0),
            "seed {seed}"
        );
    }
}

#[test]
fn scheduling_respects_the_selection_and_is_idempotent() {
    for seed in 0..400 {
        let (mut generator, mut env) = generate_small_fleet(seed);
        let mut owner = generate_owner(&mut generator, "web", false);
        for round in 0..12 {
            let selected_nodes = owner.schedule_nodes(&mut env);
            assert_eq!(
                selected_nodes.iter().collect::<BTreeSet<_>>().len(),
                selected_nodes.len(),
                "seed {seed}"
            );
            for explained in explain_result(
                &env.fleet,
                &owner.request,
                &owner.result,
                env.fleet.members(),
            ) {
                let mut selected = explained
                    .nodes
                    .iter()
                    .filter(|(_, filter_result)| filter_result.is_ok());
                assert!(
                    selected.all(|(node, _)| owner.request.selection.matches(node)),
                    "seed {seed}"
                );
            }
            for (member, node) in &owner.previous.nodes {
                let node = env.fleet.member(member).unwrap().node(node);
                assert!(
                    node.is_none_or(|node| owner.request.selection.matches(node)),
                    "seed {seed}"
                );
            }

            // A restart loses the order in which nodes were selected.
            let expected = owner.result.members.clone();
            generator.random.shuffle(&mut owner.previous.nodes);
            // A spec change that does not affect the request, such as a new image, must not replace
            // a counted node either.
            owner.previous.spec_changed =
                owner.request.selection.has_counted_selector() && round == 0;
            owner.schedule_nodes(&mut env);
            assert_eq!(owner.result.members, expected, "seed {seed}, round {round}");
            assert_eq!(owner.result.relocations, [], "seed {seed}, round {round}");

            apply_random_change(&mut generator, &mut env);
            env.advance_seconds(generator.random.i64(..).rem_euclid(200));
        }
    }
}

#[test]
fn input_order_does_not_matter() {
    for seed in 0..60 {
        let mut generator = Generator::new(seed, 3);
        let mut nodes: Vec<_> = (0..40)
            .map(|index| {
                (
                    format!("member-{}", index % 4),
                    generator.generate_node(index % 4, index),
                )
            })
            .collect();
        let owner = generate_owner(&mut generator, "web", false);
        let schedule_shuffled = |()| {
            generator.random.shuffle(&mut nodes);
            let mut env = TestEnv::default();
            for (member, (node, filler)) in nodes.clone() {
                env.fleet.set_member(
                    &member.as_str().into(),
                    MemberAttributes::default(),
                    env.now,
                );
                env.set_health(&member, MemberHealth::Ready);
                // Half of the nodes run no pod, so that tie-breaking is exercised.
                let filler = if node.name.ends_with(['0', '2', '4', '6', '8']) {
                    filler
                } else {
                    build_pod("x", "x", "", &json!({}))
                };
                if generator.random.bool() {
                    env.fleet.set_pod(&member, filler.clone());
                }
                env.fleet.set_node(&member, node, env.now);
                env.fleet.set_pod(&member, filler);
            }
            schedule_request(
                &env.fleet,
                &owner.request,
                &PreviousPlacement::default(),
                env.now,
            )
        };
        let [first, second]: [ScheduleResult; 2] = [(); 2].map(schedule_shuffled);
        assert_eq!(first, second, "seed {seed}");
    }
}

#[test]
fn result_is_unchanged_for_an_owner_that_is_not_requeued() {
    for seed in 0..200 {
        let (mut generator, mut env) = generate_small_fleet(seed);
        let mut owner = generate_owner(&mut generator, "web", false);
        let mut requeue_index = RequeueIndex::default();
        for round in 0..25 {
            owner.schedule_nodes(&mut env);
            owner.schedule_nodes(&mut env);
            requeue_index.update_owner(&owner.request, &owner.result);
            let changes = apply_random_change(&mut generator, &mut env);
            env.advance_seconds(generator.random.i64(0..60));
            let due = owner.result.requeue_at.is_some_and(|due| due <= env.now);
            if !due
                && changes
                    .iter()
                    .all(|change| requeue_index.list_affected_owners(change).next().is_none())
            {
                let rescheduled =
                    schedule_request(&env.fleet, &owner.request, &owner.previous, env.now);
                assert_eq!(
                    rescheduled.members, owner.result.members,
                    "seed {seed}, round {round}: {changes:?}"
                );
            }
        }
    }
}
