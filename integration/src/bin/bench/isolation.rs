//! The `isolation` and `rest` scenarios: the cost of stalled members, of another tenant's backlog,
//! and of an idle member.

use std::time::Duration;

use futures::{StreamExt, stream};
use landfall_lab::*;

use crate::{
    Sizes,
    load::{Runner, compute_median, measure_duration, measure_median, run_request},
    race::DeploymentRunner,
    report,
    testbed::{TENANT, start_populated_fleet, wait_for_ready_members},
};

const MINUTE: Duration = Duration::from_secs(60);

/// Runs the `isolation` scenario, and prints its results.
pub async fn run(sizes: Sizes) {
    report::print_heading(
        "Isolation: one request, median until in 3 of 5 members. The baseline is an idle fleet.",
    );
    let fleet = start_populated_fleet(Fleet::builder(&["a", "b", "c", "d", "e"]), sizes).await;
    let (healthy, others) = fleet.members.split_at(3);
    let proxies: Vec<_> = others.iter().map(Cluster::start_proxy).collect();
    fleet.register_all_members().await;
    for (member, proxy) in others.iter().zip(&proxies) {
        fleet
            .register_kubeconfig(member.name(), proxy.kubeconfig(), &[])
            .await;
    }
    let mut landfall = fleet.start_landfall(&[]).await;
    wait_for_ready_members(&fleet).await;

    let runner = DeploymentRunner::through_landfall(&fleet.hub, healthy, TENANT);
    let mut numbers = (0..).step_by(1_000_000);
    let mut next_number_range = || numbers.next().expect("an endless range");
    let baseline = measure_median(next_number_range(), sizes, async |number| {
        run_request(&runner, number).await
    })
    .await;
    for proxy in &proxies {
        proxy.stall_traffic();
    }
    let stalled = measure_median(next_number_range(), sizes, async |number| {
        run_request(&runner, number).await
    })
    .await;
    report::print_ratio("With the other two stalled", stalled, baseline, Some(2.0));

    // Landfall processes requests as fast as they arrive, so it is stopped until the whole backlog
    // exists.
    for proxy in &proxies {
        proxy.clear_faults();
    }
    landfall.stop().await;
    fleet.hub.ensure_namespace("flood").await;
    let flood = DeploymentRunner::through_landfall(&fleet.hub, healthy, "flood");
    stream::iter(0..sizes.flood)
        .for_each_concurrent(sizes.clients, |number| flood.send_request(number))
        .await;
    landfall.restart().await;
    flood.wait_for_completion(0).await;
    let mut times = Vec::new();
    let first_number = next_number_range();
    let drained = async {
        for number in 0..sizes.flood {
            flood.wait_for_completion(number).await;
        }
    };
    let probe = async {
        for number in first_number..first_number + sizes.samples {
            times.push(measure_duration(run_request(&runner, number)).await);
        }
    };
    tokio::select! { () = drained => {}, () = probe => {} }
    let label = format!(
        "Behind another tenant's {} requests ({} timed)",
        sizes.flood,
        times.len()
    );
    if times.is_empty() {
        println!("  The flood was placed before one request could be timed: raise --flood.");
    } else {
        report::print_value(
            &label,
            compute_median(times.clone()).as_secs_f64(),
            "s",
            Some(1.0),
        );
        report::print_value(
            "The slowest of those",
            times.into_iter().max().unwrap_or_default().as_secs_f64(),
            "s",
            None,
        );
    }
}

/// Runs the `rest` scenario, and prints its results.
pub async fn measure_idle_traffic(sizes: Sizes) {
    report::print_heading(
        "At rest: one member with one placement, whose nodes and pods do not change",
    );
    let fleet = start_populated_fleet(Fleet::builder(&["a"]), sizes).await;
    let proxy = fleet["a"].start_proxy();
    fleet
        .register_kubeconfig("a", proxy.kubeconfig(), &[])
        .await;
    let landfall = fleet.start_landfall(&[]).await;
    run_request(
        &DeploymentRunner::through_landfall(&fleet.hub, &fleet.members, TENANT),
        0,
    )
    .await;
    tokio::time::sleep(MINUTE / 10).await;

    let bytes_before = proxy.byte_count();
    let cpu_before = landfall.read_cpu_time();
    tokio::time::sleep(MINUTE).await;
    report::print_value(
        "Traffic in a minute, with TLS, without TCP",
        (proxy.byte_count() - bytes_before) as f64 / 1000.0,
        "KB",
        Some(6.0),
    );
    report::print_value(
        "Connections",
        proxy.connection_count() as f64,
        "open",
        Some(1.0),
    );
    report::print_value(
        "CPU time in that minute",
        (landfall.read_cpu_time() - cpu_before).as_secs_f64(),
        "s",
        None,
    );
}
