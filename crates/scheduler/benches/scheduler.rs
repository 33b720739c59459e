//! Compares the scheduler with a linear scan that applies the same filters, on synthetic fleets
//! that are 70% utilized.
//!
//! Run `cargo bench -p landfall-scheduler [-- NODES...]`. A fleet of one million nodes needs about
//! 1 GiB of memory.

#[path = "../tests/scheduler/generator.rs"]
mod generator;
#[path = "../tests/scheduler/linear_scan.rs"]
mod linear_scan;

use std::{hint::black_box, time::Instant};

use jiff::Timestamp;
use landfall_scheduler::{
    FleetIndex, PreviousPlacement, ReplicaDistribution, RequeueIndex, SchedulingRequest,
    WorkloadCategory, WorkloadRequirements, explain_result, schedule_request,
};
use serde_json::{Value, json};

use crate::{
    generator::{AREA_KINDS, Generator, build_request},
    linear_scan::select_by_linear_scan,
};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;
const REQUESTS_PER_KIND: usize = 20;

/// The durations for one request, in milliseconds.
struct Timing {
    kind: usize,
    has_fit_error: bool,
    schedule: f64,
    scan: f64,
    explain: f64,
}

fn main() {
    let node_counts: Vec<usize> = std::env::args()
        .filter_map(|argument| argument.parse().ok())
        .collect();
    let mut baseline_mean = None;
    for node_count in if node_counts.is_empty() {
        vec![1_000, 100_000, 1_000_000]
    } else {
        node_counts
    } {
        let member_count = (node_count / 100).clamp(1, 1_000);
        let mut fleet =
            Generator::new(1, member_count).generate_fleet(member_count, node_count / member_count);
        let timings = measure_requests(&fleet, member_count);
        println!(
            "\n{node_count} nodes in {member_count} members{:>14}{:>12}{:>9}",
            "scheduler", "linear scan", "ratio"
        );
        let satisfied = || timings.iter().filter(|timing| !timing.has_fit_error);
        for (kind, name) in AREA_KINDS.iter().enumerate() {
            print_row(
                name,
                satisfied().filter(|timing| timing.kind == kind),
                |timing| timing.schedule,
            );
        }
        let mean = print_row("all satisfied requests", satisfied(), |timing| {
            timing.schedule
        });
        print_row(
            "fit errors",
            timings.iter().filter(|timing| timing.has_fit_error),
            |timing| timing.schedule,
        );
        print_row("explain", timings.iter(), |timing| timing.explain);
        match (node_count, baseline_mean) {
            (100_000, _) => {
                baseline_mean = Some(mean);
                println!("  targets: 20x for satisfied requests, 1x for fit errors and explain");
                measure_heartbeats(&mut fleet, member_count);
            }
            (1_000_000, Some(base)) => {
                println!(
                    "  {:.1}x as slow as at 100,000 nodes (target at most 3x)",
                    mean / base
                )
            }
            _ => {}
        }
    }
    measure_growth();
}

fn generate_request(
    generator: &mut Generator,
    kind: usize,
    owner: &str,
) -> (Value, SchedulingRequest) {
    let selector = generator.generate_counted_selector(kind, 100);
    let workloads = vec![generator.generate_workload(owner, 1, WorkloadCategory::Replicated)];
    let request = build_request(
        owner,
        std::slice::from_ref(&selector),
        &generator.generate_exclusions(),
        workloads,
    );
    (selector, request)
}

/// Alternates between the implementations for each kind of selector, so that system noise affects
/// them equally.
fn measure_requests(fleet: &FleetIndex, member_count: usize) -> Vec<Timing> {
    let mut generator = Generator::new(2, member_count);
    let mut timings = Vec::new();
    for kind in 0..AREA_KINDS.len() {
        let requests: Vec<_> = (0..REQUESTS_PER_KIND)
            .map(|_| generate_request(&mut generator, kind, "web"))
            .collect();
        let scheduled = time_each(&requests, |(_, request)| {
            schedule_request(fleet, request, &PreviousPlacement::default(), NOW)
        });
        let scanned = time_each(&requests, |(selector, request)| {
            select_by_linear_scan(fleet, request, selector)
        });
        let results: Vec<_> = requests.iter().zip(&scheduled).collect();
        let explained = time_each(&results, |((_, request), (result, _))| {
            explain_result(fleet, request, result, fleet.members()).len()
        });
        for (((result, schedule), (node_count, scan)), (_, explain)) in
            scheduled.into_iter().zip(scanned).zip(explained)
        {
            assert_eq!(
                result.to_previous_placement().nodes,
                node_count,
                "the scheduler and the scan disagree"
            );
            timings.push(Timing {
                kind,
                has_fit_error: result.fit_error.is_some(),
                schedule,
                scan,
                explain,
            });
        }
    }
    timings
}

/// Returns each input's result, and the lower of its durations in two passes over `inputs`.
fn time_each<I, T>(inputs: &[I], function: impl Fn(&I) -> T) -> Vec<(T, f64)> {
    let time_once = |input| {
        let start = Instant::now();
        (
            black_box(function(input)),
            start.elapsed().as_secs_f64() * 1000.0,
        )
    };
    let first: Vec<_> = inputs.iter().map(time_once).collect();
    inputs
        .iter()
        .map(time_once)
        .zip(first)
        .map(|((result, second), (_, first))| (result, second.min(first)))
        .collect()
}

/// Prints the mean durations of `timings`, and returns the mean of `get_duration`.
fn print_row<'a>(
    name: &str,
    timings: impl Iterator<Item = &'a Timing>,
    get_duration: fn(&Timing) -> f64,
) -> f64 {
    let (durations, scan_durations): (Vec<_>, Vec<_>) = timings
        .map(|timing| (get_duration(timing), timing.scan))
        .unzip();
    let request_count = durations.len();
    let [mean, scan_mean] =
        [durations, scan_durations].map(|times| times.iter().sum::<f64>() / request_count as f64);
    if request_count > 0 {
        println!(
            "  {name:<30}{request_count:>4}{mean:>9.3} ms{scan_mean:>9.3} ms{:>8.1}x",
            scan_mean / mean
        );
    }
    mean
}

fn measure_heartbeats(fleet: &mut FleetIndex, member_count: usize) {
    let mut generator = Generator::new(3, member_count);
    let mut requeue_index = RequeueIndex::default();
    for index in 0..10_000 {
        let (_, request) = generate_request(
            &mut generator,
            index % AREA_KINDS.len(),
            &format!("web-{index}"),
        );
        requeue_index.update_owner(
            &request,
            &schedule_request(fleet, &request, &PreviousPlacement::default(), NOW),
        );
    }
    let records: Vec<_> = fleet
        .member("member-0")
        .into_iter()
        .flat_map(|member| member.nodes())
        .map(|node| node.record().clone())
        .collect();
    let changes: Vec<_> = records
        .iter()
        .flat_map(|record| fleet.set_node("member-0", record.clone(), NOW))
        .collect();
    let requeued_count: usize = changes
        .iter()
        .map(|change| requeue_index.list_affected_owners(change).count())
        .sum();
    println!(
        "  {} heartbeats requeued {requeued_count} of 10,000 owners (target 0)",
        records.len()
    );
}

/// Times worst-case requests at two fleet sizes. No duration should grow much faster than the node
/// count.
fn measure_growth() {
    println!(
        "\nOne member, two scheduling passes  {:>14}{:>12}{:>9}",
        "500 nodes", "5,000", "growth"
    );
    let [small, large] = [500, 5_000].map(time_worst_cases);
    for ((name, small), (_, large)) in small.iter().zip(&large) {
        println!(
            "  {name:<34}{small:>9.3} ms{large:>9.3} ms{:>8.1}x",
            large / small
        );
    }
}

/// Returns the name and duration of each worst-case request in one member of `node_count` nodes.
fn time_worst_cases(node_count: u32) -> [(&'static str, f64); 6] {
    use ReplicaDistribution::{PerCluster, PerNode, Total};

    let mut generator = Generator::new(4, 1);
    let fleet = generator.generate_fleet(1, node_count as usize);
    let build_vertex = |step| {
        let angle = f64::from(step) * std::f64::consts::PI / f64::from(node_count);
        let radius = 0.5 + f64::from(step % 5) / 50.0;
        [-98.6 + radius * angle.cos(), 30.3 + radius * angle.sin()]
    };
    let ring: Vec<_> = (0..2 * node_count).map(build_vertex).collect();
    let polygon = json!({"polygon": {"type": "Polygon", "coordinates": [ring]}});
    let half = json!({"count": node_count / 2});
    let by_hostname = json!({"count": node_count / 2, "spreadBy": "kubernetes.io/hostname"});
    let cases = [
        ("count is half the nodes", half.clone(), PerCluster, 3),
        (
            "half the nodes, many pods",
            half.clone(),
            PerCluster,
            2 * node_count,
        ),
        (
            "half the nodes, too many pods",
            half,
            PerCluster,
            1000 * node_count,
        ),
        ("spread by hostname", by_hostname, PerNode, 1),
        ("Total over all nodes", json!({}), Total, 2 * node_count),
        ("polygon, two vertices per node", polygon, PerNode, 1),
    ];
    let workload = generator.generate_workload("web", 1, WorkloadCategory::Replicated);
    cases.map(|(name, selector, replica_mode, replicas)| {
        let workloads = vec![WorkloadRequirements {
            replicas,
            ..workload.clone()
        }];
        let request = SchedulingRequest {
            replica_mode,
            ..build_request("web", &[selector], &[], workloads)
        };
        let schedule_twice = |request: &SchedulingRequest| {
            let first = schedule_request(&fleet, request, &PreviousPlacement::default(), NOW);
            schedule_request(&fleet, request, &first.to_previous_placement(), NOW)
        };
        (name, time_each(&[request], schedule_twice)[0].1)
    })
}
