//! Polling for conditions, with a timeout.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

use tokio::time::{sleep, timeout};

/// The default timeout of a wait. It is long, because only a failing test reaches it.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(90);
const INITIAL_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The return type of a probe: `bool`, `Option<T>`, or a `Result` whose error describes the
/// observed state.
pub trait ProbeResult {
    /// The value that a successful probe yields.
    type Value;
    /// Returns the value, or a description of the observed state.
    fn into_result(self) -> Result<Self::Value, String>;
}

impl ProbeResult for bool {
    type Value = ();
    fn into_result(self) -> Result<(), String> {
        check_that(self, self)
    }
}

impl<T> ProbeResult for Option<T> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(|| "None".to_owned())
    }
}

impl<T, E: ToString> ProbeResult for Result<T, E> {
    type Value = T;
    fn into_result(self) -> Result<T, String> {
        self.map_err(|observed| observed.to_string())
    }
}

/// Builds a probe result from `condition`. If the wait times out, its message includes `observed`.
pub fn check_that(condition: bool, observed: impl Debug) -> Result<(), String> {
    if condition {
        Ok(())
    } else {
        Err(format!("{observed:?}"))
    }
}

/// Polls `probe` until it succeeds. After [`WAIT_TIMEOUT`], panics with `description` and the last
/// observed state.
pub async fn wait_until<O: ProbeResult>(
    description: &str,
    probe: impl AsyncFnMut() -> O,
) -> O::Value {
    wait_until_with_timeout(WAIT_TIMEOUT, description, probe).await
}

/// Polls `probe` until it returns `expected`.
pub async fn wait_until_eq<T: PartialEq<E> + Debug, E: Debug>(
    description: &str,
    expected: E,
    mut probe: impl AsyncFnMut() -> T,
) {
    let description = format!("{description} (expected {expected:?})");
    wait_until(&description, async || {
        let observed = probe().await;
        check_that(observed == expected, observed)
    })
    .await;
}

/// Like [`wait_until`], with a timeout of `max_duration`.
pub async fn wait_until_with_timeout<O: ProbeResult>(
    max_duration: Duration,
    description: &str,
    mut probe: impl AsyncFnMut() -> O,
) -> O::Value {
    let mut last_observed = "none, because the probe never returned".to_owned();
    let attempts = async {
        let mut poll_interval = INITIAL_POLL_INTERVAL;
        loop {
            match probe().await.into_result() {
                Ok(value) => return value,
                Err(observed) => last_observed = observed,
            }
            sleep(poll_interval).await;
            poll_interval = MAX_POLL_INTERVAL.min(poll_interval * 2);
        }
    };
    let result = timeout(max_duration, Box::pin(attempts)).await;
    result.unwrap_or_else(|_| {
        panic!(
            "timed out after {max_duration:?} waiting until {description}; last observed: \
         {last_observed}"
        )
    })
}

/// Asserts that `probe` succeeds throughout `duration`. Use it to outlast one of Landfall's timers.
/// To show that an event had no effect, prefer
/// [`Fleet::wait_for_barrier`](crate::Fleet::wait_for_barrier).
pub async fn assert_holds_for<O: ProbeResult>(
    duration: Duration,
    description: &str,
    mut probe: impl AsyncFnMut() -> O,
) {
    let start = Instant::now();
    loop {
        let elapsed = start.elapsed();
        if let Err(observed) = probe().await.into_result() {
            panic!("the condition '{description}' failed after {elapsed:?}; observed: {observed}");
        }
        if elapsed >= duration {
            return;
        }
        sleep(MAX_POLL_INTERVAL).await;
    }
}
