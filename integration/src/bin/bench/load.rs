//! Sends requests, and measures their latency, writes and CPU time.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use landfall_lab::{Cluster, Process};
use tokio::time::sleep;

use crate::{Sizes, testbed::Testbed};

/// The timeout of every wait in a benchmark.
pub const BENCHMARK_TIMEOUT: Duration = Duration::from_secs(600);
const WARM_UP_SAMPLE_COUNT: usize = 5;
/// Lets the writes that follow one request finish before the next is timed.
pub const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// Longer than Landfall's status debounce.
const QUIESCENCE_PERIOD: Duration = Duration::from_secs(3);

/// One way to execute numbered requests: through Landfall, or directly as the baseline.
pub trait Runner {
    /// Makes the client's writes for the request `number`.
    async fn send_request(&self, number: usize);
    /// Waits until the request `number` has taken effect.
    async fn wait_for_completion(&self, number: usize);
}

/// Awaits `future`, and returns the elapsed time.
pub async fn measure_duration(future: impl Future) -> Duration {
    let start = Instant::now();
    future.await;
    start.elapsed()
}

/// Polls a `condition` that no watch can observe. The interval is at least 5 ms and otherwise 5% of
/// the elapsed time, which bounds the measurement error.
pub async fn poll_until(description: &str, condition: impl AsyncFn() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(
            start.elapsed() < BENCHMARK_TIMEOUT,
            "timed out after {BENCHMARK_TIMEOUT:?} waiting until {description}"
        );
        sleep(Duration::from_millis(5).max(start.elapsed() / 20)).await;
    }
}

/// Returns the median of `times`, which must not be empty.
pub fn compute_median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// Calls `attempt` sequentially with the request numbers from `first` on, and returns its median
/// duration after the warm-up.
pub async fn measure_median(first: usize, sizes: Sizes, attempt: impl AsyncFn(usize)) -> Duration {
    let mut times = Vec::new();
    for number in first..first + WARM_UP_SAMPLE_COUNT + sizes.samples {
        times.push(measure_duration(attempt(number)).await);
        sleep(SAMPLE_INTERVAL).await;
    }
    compute_median(times.split_off(WARM_UP_SAMPLE_COUNT))
}

/// Sends the request `number`, and waits until it has taken effect.
pub async fn run_request(runner: &impl Runner, number: usize) {
    runner.send_request(number).await;
    runner.wait_for_completion(number).await;
}

/// Sends `count` requests, numbered from 0, and waits until all have taken effect.
pub async fn run_burst(runner: &impl Runner, count: usize, sizes: Sizes) {
    stream::iter(0..count)
        .for_each_concurrent(sizes.clients, |number| runner.send_request(number))
        .await;
    for number in 0..count {
        runner.wait_for_completion(number).await;
    }
}

/// The results of [`measure_runner`].
pub struct Measurements {
    /// The median latency of sequential requests.
    pub single: Duration,
    /// The duration of the whole burst.
    pub burst: Duration,
    /// Writes to the hub for each request of the burst, including those after it took effect.
    pub hub_writes: f64,
    /// The same for all members together.
    pub member_writes: f64,
    /// Landfall's CPU time from the start of the burst until its last write. Zero in the baseline.
    pub cpu: Duration,
}

/// Measures sequential requests, and then a burst.
pub async fn measure_runner(testbed: &Testbed, runner: &impl Runner, sizes: Sizes) -> Measurements {
    let read_cpu_time = || {
        testbed
            .landfall
            .as_deref()
            .map(Process::read_cpu_time)
            .unwrap_or_default()
    };
    let single = measure_median(sizes.requests, sizes, async |number| {
        run_request(runner, number).await
    })
    .await;
    let writes_before = wait_for_stable_write_counts(testbed).await;
    let cpu_before = read_cpu_time();
    let burst = measure_duration(run_burst(runner, sizes.requests, sizes)).await;
    let writes = wait_for_stable_write_counts(testbed).await;
    let [hub_writes, member_writes] =
        [0, 1].map(|index| (writes[index] - writes_before[index]) / sizes.requests as f64);
    Measurements {
        single,
        burst,
        hub_writes,
        member_writes,
        cpu: read_cpu_time() - cpu_before,
    }
}

/// Waits until the writes stop, and returns the total counts for the hub and for the members.
async fn wait_for_stable_write_counts(testbed: &Testbed) -> [f64; 2] {
    let mut previous_counts = None;
    landfall_lab::wait_until_with_timeout(100 * QUIESCENCE_PERIOD, "the writes stop", async || {
        let mut counts = [count_writes(&testbed.fleet.hub).await, 0.0];
        for member in &testbed.fleet.members {
            counts[1] += count_writes(member).await;
        }
        if previous_counts.replace(counts) == Some(counts) {
            return Some(counts);
        }
        sleep(QUIESCENCE_PERIOD).await;
        None
    })
    .await
}

/// Returns the number of writes, from the API server's metrics. It omits Leases and node
/// heartbeats, which depend on time and not on requests.
pub async fn count_writes(cluster: &Cluster) -> f64 {
    let is_write = |labels: &str| {
        let has_label = |label: &str| labels.contains(label);
        let is_heartbeat =
            has_label(r#",resource="nodes""#) && has_label(r#"subresource="status""#);
        let verbs = [
            "POST",
            "PUT",
            "PATCH",
            "APPLY",
            "DELETE",
            "DELETECOLLECTION",
        ];
        verbs
            .iter()
            .any(|verb| has_label(&format!(r#"verb="{verb}""#)))
            && !has_label(r#"resource="leases""#)
            && !is_heartbeat
    };
    let metrics = cluster.scrape_metrics().await;
    metrics
        .samples("apiserver_request_total")
        .filter(|(labels, _)| is_write(labels))
        .map(|(_, count)| count)
        .sum()
}
