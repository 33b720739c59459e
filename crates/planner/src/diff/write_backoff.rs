//! Delays writes that failed, and repairs that another controller keeps reverting.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use landfall_primitives::Backoff;
use smol_str::SmolStr;

use crate::{Problem, ProblemReason};

const MAX_DELAY: Duration = Duration::from_secs(300);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(500), MAX_DELAY);
const TRANSIENT_BACKOFF: Backoff = Backoff::new(BACKOFF.initial, Duration::from_secs(5));
/// The number of consecutive repairs, each reverted within `REVERT_WINDOW`, at which backoff
/// starts.
const REPAIR_BURST: u32 = 5;
const REVERT_WINDOW: Duration = Duration::from_secs(10);

/// The backoff state of each write target, such as `Deployment/web`.
#[derive(Clone, Debug, Default)]
pub struct WriteBackoff(BTreeMap<SmolStr, BackoffEntry>);

#[derive(Clone, Debug)]
struct BackoffEntry {
    count: u32,
    /// The earliest time of the next write.
    retry_at: Timestamp,
    /// The last error, or `None` if the entry counts repairs.
    failure: Option<Problem>,
}

/// How to retry a failed write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryPolicy {
    /// The write could succeed at any time, as when a disruption budget clears or a CRD is
    /// installed.
    Transient,
    /// Like `Transient`, but not before the delay in the member's `Retry-After` header.
    After(Duration),
    /// The write needs a change in the member, such as a larger quota.
    Exponential,
    /// The object is invalid, so the write is unlikely to succeed until the spec is edited.
    Permanent,
}

impl RetryPolicy {
    /// Classifies a write that failed with the HTTP status `code`, or with `None` if it timed out.
    /// `retry_after` is the delay that the member requested.
    pub fn classify_failure(
        code: Option<u16>,
        retry_after: Option<Duration>,
    ) -> (ProblemReason, Self) {
        match code {
            None | Some(408 | 429 | 500..) => (
                ProblemReason::ApplyRetrying,
                retry_after.map_or(Self::Transient, Self::After),
            ),
            Some(422) => (ProblemReason::ApplyFailed, Self::Permanent),
            Some(_) => (ProblemReason::ApplyFailed, Self::Exponential),
        }
    }
}

impl WriteBackoff {
    /// Records that a write to `target` failed with `problem`, and delays the next by `policy`.
    pub fn record_failure(
        &mut self,
        target: SmolStr,
        problem: Problem,
        policy: RetryPolicy,
        now: Timestamp,
    ) {
        let count = self
            .0
            .get(&target)
            .filter(|entry| entry.failure.is_some())
            .map_or(0, |entry| entry.count + 1);
        let delay = match policy {
            RetryPolicy::Transient => TRANSIENT_BACKOFF.compute_delay(count),
            RetryPolicy::After(requested) => {
                requested.clamp(TRANSIENT_BACKOFF.compute_delay(count), MAX_DELAY)
            }
            RetryPolicy::Exponential => BACKOFF.compute_delay(count),
            RetryPolicy::Permanent => MAX_DELAY * 2,
        };
        self.0.insert(
            target,
            BackoffEntry {
                count,
                retry_at: now + delay,
                failure: Some(problem),
            },
        );
    }

    /// Records a repair of drift in `target`. Repairs that are quickly reverted are delayed.
    pub fn record_repair(&mut self, target: SmolStr, now: Timestamp) {
        let recent_entry = self
            .0
            .get(&target)
            .filter(|entry| entry.failure.is_none() && now < entry.retry_at + REVERT_WINDOW);
        let count = recent_entry.map_or(1, |entry| entry.count + 1);
        let delay = count
            .checked_sub(REPAIR_BURST)
            .map_or(Duration::ZERO, |excess_count| {
                BACKOFF.compute_delay(excess_count + 2)
            });
        self.0.insert(
            target,
            BackoffEntry {
                count,
                retry_at: now + delay,
                failure: None,
            },
        );
    }

    /// Clears the failure of `target`, after the object was written or deleted.
    pub fn clear_failure(&mut self, target: &str) {
        if self
            .0
            .get(target)
            .is_some_and(|entry| entry.failure.is_some())
        {
            self.0.remove(target);
        }
    }

    /// Returns why a write to `target` must be delayed, and until when.
    pub fn get_active_backoff(&self, target: &str, now: Timestamp) -> Option<(Problem, Timestamp)> {
        let entry = self.0.get(target).filter(|entry| now < entry.retry_at)?;
        let build_conflict = || {
            ProblemReason::Conflict.with_message(format_args!(
"another controller in the member keeps reverting {target}, so repairs are rate-limited; stop \
 that controller, or omit the field from the manifest"
            ))
        };
        Some((
            entry.failure.clone().unwrap_or_else(build_conflict),
            entry.retry_at,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repairs_back_off_only_when_reverted_within_window() {
        let mut backoff = WriteBackoff::default();
        let mut now = Timestamp::UNIX_EPOCH;
        for _ in 0..20 {
            now += REVERT_WINDOW * 2;
            backoff.record_repair("a".into(), now);
            assert!(backoff.get_active_backoff("a", now).is_none());
        }
        for _ in 0..REPAIR_BURST {
            backoff.record_repair("a".into(), now);
        }
        assert_eq!(
            backoff.get_active_backoff("a", now).unwrap().0.reason,
            ProblemReason::Conflict
        );
    }

    #[test]
    fn permanent_failure_backs_off_beyond_max_delay() {
        let mut backoff = WriteBackoff::default();
        let now = Timestamp::UNIX_EPOCH;
        backoff.record_failure(
            "a".into(),
            ProblemReason::ApplyFailed.with_message("immutable"),
            RetryPolicy::Permanent,
            now,
        );
        assert!(backoff.get_active_backoff("a", now + MAX_DELAY).is_some());
    }

    #[test]
    fn only_load_and_server_errors_are_transient() {
        for code in [
            None,
            Some(408),
            Some(429),
            Some(500),
            Some(502),
            Some(503),
            Some(504),
        ] {
            assert_eq!(
                RetryPolicy::classify_failure(code, None),
                (ProblemReason::ApplyRetrying, RetryPolicy::Transient)
            );
        }
        for code in [400, 403, 413, 422] {
            assert_eq!(
                RetryPolicy::classify_failure(Some(code), None).0,
                ProblemReason::ApplyFailed
            );
        }
    }

    #[test]
    fn retry_after_is_honored_within_bounds() {
        for (requested_seconds, expected_millis) in [(0, 500), (8, 8_000), (u64::MAX, 300_000)] {
            let (reason, policy) = RetryPolicy::classify_failure(
                Some(429),
                Some(Duration::from_secs(requested_seconds)),
            );
            let mut backoff = WriteBackoff::default();
            let now = Timestamp::UNIX_EPOCH;
            backoff.record_failure("a".into(), reason.with_message("throttled"), policy, now);
            let (_, retry_at) = backoff.get_active_backoff("a", now).unwrap();
            assert_eq!(retry_at.as_millisecond(), expected_millis);
        }
    }
}
