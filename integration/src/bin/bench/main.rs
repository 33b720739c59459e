//! Landfall's benchmarks, each compared with a baseline from the same run. `scripts/bench` builds
//! and runs them.

mod access;
mod growth;
mod hard_race;
mod isolation;
mod load;
mod object_watch;
mod plot;
mod race;
mod recovery;
mod report;
mod scale;
mod testbed;
mod tunnel;

use std::{path::PathBuf, process::Command};

use clap::{Args, Parser, ValueEnum};

/// Measures Landfall on real API servers, against baselines measured in the same run.
#[derive(Parser)]
#[command(name = "scripts/bench")]
struct Flags {
    /// The scenarios to run [default: all]
    scenarios: Vec<Scenario>,
    #[command(flatten)]
    sizes: Sizes,
    /// The SVG file that `growth` plots its results in
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

#[derive(Args, Clone, Copy)]
struct Sizes {
    /// Nodes in each member
    #[arg(long, default_value_t = 300, value_parser = parse_positive)]
    nodes: usize,
    /// Requests in a burst
    #[arg(long, default_value_t = 1000, value_parser = parse_positive)]
    requests: usize,
    /// Clients that send a burst
    #[arg(long, default_value_t = 8, value_parser = parse_positive)]
    clients: usize,
    /// Samples for each median
    #[arg(long, default_value_t = 50, value_parser = parse_positive)]
    samples: usize,
    /// Requests in another tenant's flood
    #[arg(long, default_value_t = 5000, value_parser = parse_positive)]
    flood: usize,
    /// Simulated members at scale, each with 100 nodes, 500 pods and 50 placements
    #[arg(long, default_value_t = 1000, value_parser = parse_positive)]
    members: usize,
}

fn parse_positive(text: &str) -> Result<usize, std::num::ParseIntError> {
    text.parse().map(std::num::NonZeroUsize::get)
}

#[derive(ValueEnum, Clone, Copy)]
enum Scenario {
    /// One Deployment to three members: single requests, a burst and drift repair
    Race,
    /// The race with counted selectors and running pods, until Ready
    HardRace,
    /// A burst of bindings, and a revocation during a burst of workloads
    Access,
    /// Replacing a failed node and an unreachable member
    Failover,
    /// A standby taking over from a stopped and from a killed leader
    Takeover,
    /// One request while members are stalled, and while another tenant floods
    Isolation,
    /// A member's traffic in an idle minute
    Rest,
    /// The whole process over simulated members: memory, restart, HTTP and a rollout
    Scale,
    /// Large inputs of each kind against a tenth of their size, scaled by --members
    Growth,
    /// A request through an agent, its memory, and simulated agents reconnecting at once
    Tunnel,
    /// The scheduler alone, against a linear scan, on 1, 100 and 1,000 times as many nodes as
    /// --members
    Scheduler,
}

#[tokio::main]
async fn main() {
    let Flags {
        scenarios,
        sizes,
        plot,
    } = Flags::parse();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    println!(
        "{} on {cores} cores",
        landfall_lab::find_landfall_binary().display()
    );
    let scenarios = if scenarios.is_empty() {
        Scenario::value_variants()
    } else {
        &scenarios
    };
    for scenario in scenarios {
        match scenario {
            Scenario::Race => race::run(sizes).await,
            Scenario::HardRace => hard_race::run(sizes).await,
            Scenario::Access => access::run(sizes).await,
            Scenario::Failover => recovery::measure_failover().await,
            Scenario::Takeover => recovery::measure_takeover().await,
            Scenario::Isolation => isolation::run(sizes).await,
            Scenario::Rest => isolation::measure_idle_traffic(sizes).await,
            Scenario::Scale => scale::run(sizes).await,
            Scenario::Growth => growth::run(sizes, plot.as_deref()).await,
            Scenario::Tunnel => tunnel::run(sizes).await,
            Scenario::Scheduler => run_scheduler_benchmark(sizes),
        }
    }
}

fn run_scheduler_benchmark(sizes: Sizes) {
    println!("\nThe scheduler alone");
    let nodes = [1, 100, 1000].map(|factor| (factor * sizes.members).to_string());
    let status = Command::new("cargo")
        .args(["bench", "--locked", "-p", "landfall-scheduler", "--"])
        .args(nodes)
        .status();
    assert!(
        status.expect("start cargo").success(),
        "the scheduler's benchmark failed"
    );
}
