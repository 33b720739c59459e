//! Derives a member's health from its connection and the sync state of its watches.
//!
//! The workload and the RBAC controllers each pass the watches that they read, so that a slow or
//! forbidden list of pods delays no revocation.

use std::time::Duration;

use landfall_api::report::PlanCause;
use landfall_multicluster::{ConnectionState, Error};
use landfall_scheduler::MemberHealth;
use tokio::time::Instant;

/// How long a watch may keep failing before its member is reported as unreachable.
const WATCH_FAILURE_TIMEOUT: Duration = Duration::from_secs(10);

/// The state of one watch, ordered from best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SyncState {
    Synced,
    /// The first list is not complete.
    Listing,
    /// The watch has been failing since this time.
    Retrying(Instant),
    /// The member rejects the watch. The value is the cause and its remedy.
    Forbidden(String),
    /// The watch has kept failing although the member responds. The value is the cause and its
    /// remedy.
    Failed(String),
}

/// Returns the health that `connection` and `worst_watch` show. It is `Unsynced` while the member
/// is connecting, has no watch, or has one that is listing or retrying.
pub fn compute_health(
    connection: &ConnectionState,
    worst_watch: Option<&SyncState>,
) -> MemberHealth {
    match (connection, worst_watch) {
        (ConnectionState::NotReady { .. }, _)
        | (ConnectionState::Ready, Some(SyncState::Forbidden(_) | SyncState::Failed(_))) => {
            MemberHealth::Unreachable
        }
        (ConnectionState::Ready, Some(SyncState::Synced)) => MemberHealth::Ready,
        _ => MemberHealth::Unsynced,
    }
}

/// Returns the reason and message of a member for which [`compute_health`] is `Unreachable`.
pub fn describe_outage(
    connection: &ConnectionState,
    worst_watch: Option<&SyncState>,
) -> Option<PlanCause> {
    match (connection, worst_watch) {
        (ConnectionState::NotReady { reason, message }, _) => Some(PlanCause::new(reason, message)),
        (_, Some(SyncState::Forbidden(message))) => Some(PlanCause::new("Forbidden", message)),
        (_, Some(SyncState::Failed(message))) => Some(PlanCause::new("WatchFailed", message)),
        _ => None,
    }
}

impl SyncState {
    /// Returns the state after the watch failed with `error` at `now`.
    pub fn to_state_after_failure(&self, error: &Error, now: Instant) -> Self {
        if !error.is_transient() {
            let message = format!(
                "{error}; grant Landfall's account in the member list and watch on this \
                 resource, as `landfall join` does"
            );
            return Self::Forbidden(message);
        }
        // The member's connection state already reports transport errors.
        let is_transport_error = error.code().is_none() && *error != Error::Timeout;
        match self {
            _ if is_transport_error => Self::Retrying(now),
            Self::Synced | Self::Listing => Self::Retrying(now),
            Self::Retrying(since) if now - *since < WATCH_FAILURE_TIMEOUT => Self::Retrying(*since),
            Self::Retrying(_) | Self::Forbidden(_) | Self::Failed(_) => Self::Failed(format!(
                "the member responds but cannot be watched: {error}; check its API server"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn watch_fails_only_after_errors_last_for_the_timeout() {
        let start = Instant::now();
        let mut state = SyncState::Synced;
        for now in [start, start + WATCH_FAILURE_TIMEOUT / 2] {
            state = state.to_state_after_failure(&Error::Timeout, now);
            assert_eq!(state, SyncState::Retrying(start));
        }
        state = state.to_state_after_failure(&Error::Timeout, start + WATCH_FAILURE_TIMEOUT);
        let cause = describe_outage(&ConnectionState::Ready, Some(&state));
        assert_eq!(cause.unwrap().reason, "WatchFailed");
    }

    #[test]
    fn member_is_ready_only_if_connected_and_synced() {
        use ConnectionState::{Connecting, Ready};

        let not_ready = ConnectionState::NotReady {
            reason: landfall_multicluster::NotReadyReason::Unauthorized,
            message: String::new(),
        };
        for (connection, worst_watch, expected) in [
            (Ready, Some(SyncState::Synced), MemberHealth::Ready),
            (Ready, None, MemberHealth::Unsynced),
            (
                Ready,
                Some(SyncState::Retrying(Instant::now())),
                MemberHealth::Unsynced,
            ),
            (Connecting, Some(SyncState::Synced), MemberHealth::Unsynced),
            (
                Ready,
                Some(SyncState::Forbidden(String::new())),
                MemberHealth::Unreachable,
            ),
            (
                not_ready,
                Some(SyncState::Synced),
                MemberHealth::Unreachable,
            ),
        ] {
            let health = compute_health(&connection, worst_watch.as_ref());
            assert_eq!(health, expected, "{connection:?}, {worst_watch:?}");
        }
    }
}
