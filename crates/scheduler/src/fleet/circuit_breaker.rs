//! Suspends failover when many members become unreachable at about the same time, which more likely
//! indicates a network fault at the hub than failures of the members.

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use super::{IndexedMember, MemberHealth};
use crate::MemberName;

/// Members that become unreachable further apart than this are treated as independent failures.
/// Without this limit, a few members that have been down for weeks would suspend failover
/// indefinitely.
const CORRELATION_WINDOW: SignedDuration = SignedDuration::from_mins(5);

/// Open while failover is suspended.
pub(super) struct FailoverCircuitBreaker {
    /// The fraction of members that correlated failures must exceed to open the breaker.
    threshold: f64,
    pub is_open: bool,
    /// When the breaker last closed. No failover timer starts before this time.
    pub closed_at: Option<Timestamp>,
    /// For each member that this process has not reached, the time at which it became unreachable,
    /// or `None` if it has never been reachable.
    pub restored_unreachable_since: HashMap<MemberName, Option<Timestamp>>,
}

impl Default for FailoverCircuitBreaker {
    fn default() -> Self {
        Self::new(0.25)
    }
}

impl FailoverCircuitBreaker {
    pub fn new(threshold: f64) -> Self {
        Self {
            threshold,
            is_open: false,
            closed_at: None,
            restored_unreachable_since: HashMap::default(),
        }
    }

    /// Re-evaluates the breaker for `members`. Returns whether it opened or closed.
    pub fn update<'a>(
        &mut self,
        members: impl Iterator<Item = &'a IndexedMember>,
        now: Timestamp,
    ) -> bool {
        let mut unreachable_since = Vec::new();
        let mut member_count = 0;
        for member in members {
            if member.health() == MemberHealth::Unreachable {
                let since = self
                    .restored_unreachable_since
                    .get(member.name())
                    .copied()
                    .unwrap_or(Some(member.health_since()));
                let Some(since) = since else { continue };
                unreachable_since.push(since);
            }
            member_count += 1;
        }
        let min_failures = ((self.threshold * member_count as f64) as usize)
            .saturating_add(1)
            .max(2);
        unreachable_since.sort_unstable();
        let is_open = unreachable_since
            .windows(min_failures)
            .any(|window| window[min_failures - 1].duration_since(window[0]) <= CORRELATION_WINDOW);
        if self.is_open && !is_open {
            self.closed_at = Some(now);
        }
        std::mem::replace(&mut self.is_open, is_open) != is_open
    }
}
