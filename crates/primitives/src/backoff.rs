//! Exponential backoff.

use std::time::Duration;

/// A retry policy whose delay doubles after each consecutive failure. The caller keeps the count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    /// The delay after the first failure.
    pub initial: Duration,
    /// The upper bound of every delay.
    pub max: Duration,
}

impl Backoff {
    /// Creates a policy whose delays grow from `initial` to `max`.
    pub const fn new(initial: Duration, max: Duration) -> Self {
        Self { initial, max }
    }

    /// Returns `initial * 2^failure_count`, limited to `max`. `failure_count` is the number of
    /// consecutive failures before the current one.
    pub fn compute_delay(self, failure_count: u32) -> Duration {
        self.initial
            .saturating_mul(2_u32.saturating_pow(failure_count))
            .min(self.max)
    }

    /// Returns 75% to 100% of [`Backoff::compute_delay`], so that many clients do not retry at the
    /// same instant. `random` must be in `0.0..=1.0`.
    pub fn compute_jittered_delay(self, failure_count: u32, random: f64) -> Duration {
        self.compute_delay(failure_count)
            .mul_f64(0.75 + random / 4.0)
    }

    /// Returns the delay that follows `previous`, for a caller that keeps a delay and not a count.
    pub fn compute_next_delay(self, previous: Duration) -> Duration {
        previous.saturating_mul(2).max(self.initial).min(self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKOFF: Backoff = Backoff::new(Duration::from_secs(4), Duration::from_secs(20));

    #[test]
    fn delay_doubles_up_to_the_maximum() {
        let seconds = [0, 1, 2, 3, u32::MAX].map(|count| BACKOFF.compute_delay(count).as_secs());
        assert_eq!(seconds, [4, 8, 16, 20, 20]);
    }

    #[test]
    fn jitter_shortens_the_delay_by_at_most_a_quarter() {
        let seconds =
            [0.0, 0.5, 1.0].map(|random| BACKOFF.compute_jittered_delay(1, random).as_secs());
        assert_eq!(seconds, [6, 7, 8]);
    }

    #[test]
    fn next_delay_stays_between_the_initial_delay_and_the_maximum() {
        let seconds = [0, 4, 16, u64::MAX].map(|previous| {
            BACKOFF
                .compute_next_delay(Duration::from_secs(previous))
                .as_secs()
        });
        assert_eq!(seconds, [4, 8, 20, 20]);
    }
}
