//! Decides when the status of a SelectiveDeployment is written.
//!
//! A change of `Ready`, `Degraded` or `Placed` is written once all members have reported. Other
//! changes are debounced.

use std::time::Duration;

use landfall_api::deployment::SelectiveDeploymentStatus;
use landfall_planner::{plan::RevisionUsage, status::ConditionKind};
use tokio::time::Instant;

/// How long a status write waits for members that are still applying their assignment.
const MEMBER_STATUS_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a change that is not urgent waits for further changes.
const PROGRESS_DEBOUNCE: Duration = Duration::from_secs(1);
/// The minimum interval between a write and the next write that is not urgent.
const MIN_PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// The timing of the next status write of one SelectiveDeployment.
#[derive(Default)]
pub struct StatusDebounce {
    /// Since when the stored status has been out of date.
    pub stale_since: Option<Instant>,
    pub last_write: Option<Instant>,
    /// When the next write is due, if one is needed.
    pub due_at: Option<Instant>,
    /// The revisions to save before that write, and those to keep after it.
    pub revisions: RevisionUsage,
}

impl StatusDebounce {
    /// Sets and returns the time at which `planned` must replace `stored`. `has_pending_reports` is
    /// whether a ready member has not yet reported on its assignment.
    pub fn schedule_write(
        &mut self,
        planned: &SelectiveDeploymentStatus,
        stored: Option<&SelectiveDeploymentStatus>,
        has_pending_reports: bool,
        now: Instant,
    ) -> Instant {
        let stale_since = *self.stale_since.get_or_insert(now);
        let due_at = match self.last_write {
            _ if has_pending_reports => stale_since + MEMBER_STATUS_TIMEOUT,
            _ if is_urgent_change(planned, stored) => now,
            Some(last_write) => {
                (stale_since + PROGRESS_DEBOUNCE).max(last_write + MIN_PROGRESS_INTERVAL)
            }
            None => stale_since + PROGRESS_DEBOUNCE,
        };
        self.due_at = Some(due_at);
        due_at
    }
}

/// Whether a client may be waiting for the change from `stored` to `planned`, or a new leader would
/// need it.
fn is_urgent_change(
    planned: &SelectiveDeploymentStatus,
    stored: Option<&SelectiveDeploymentStatus>,
) -> bool {
    let summarize_conditions = |status: &SelectiveDeploymentStatus| {
        let is_true = |kind: ConditionKind| kind.find_true(&status.conditions).is_some();
        [
            is_true(ConditionKind::Ready),
            is_true(ConditionKind::Degraded),
            !is_true(ConditionKind::Placed),
        ]
    };
    let Some(stored) = stored else {
        return summarize_conditions(planned).contains(&true);
    };
    let is_progressing = ConditionKind::Progressing
        .find_true(&planned.conditions)
        .is_some();
    summarize_conditions(planned) != summarize_conditions(stored)
        || (!is_progressing && planned.observed_generation != stored.observed_generation)
        || planned.created_jobs != stored.created_jobs
        || planned.removals != stored.removals
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_status(observed_generation: i64, ready_pods: u32) -> SelectiveDeploymentStatus {
        SelectiveDeploymentStatus {
            observed_generation,
            ready_pods,
            ..Default::default()
        }
    }

    #[test]
    fn completed_generation_is_written_immediately() {
        let now = Instant::now();
        let due_at = StatusDebounce::default().schedule_write(
            &build_status(2, 0),
            Some(&build_status(1, 0)),
            false,
            now,
        );
        assert_eq!(due_at, now);
    }

    #[test]
    fn pending_reports_delay_a_write_until_the_timeout_after_the_first_change() {
        let mut debounce = StatusDebounce::default();
        let start = Instant::now();
        for now in [start, start + Duration::from_secs(3)] {
            let due_at =
                debounce.schedule_write(&build_status(2, 0), Some(&build_status(1, 0)), true, now);
            assert_eq!(due_at, start + MEMBER_STATUS_TIMEOUT);
        }
    }

    #[test]
    fn pod_count_change_waits_for_the_minimum_interval() {
        let now = Instant::now();
        let mut debounce = StatusDebounce {
            last_write: Some(now),
            ..StatusDebounce::default()
        };
        let due_at =
            debounce.schedule_write(&build_status(1, 2), Some(&build_status(1, 1)), false, now);
        assert_eq!(due_at, now + MIN_PROGRESS_INTERVAL);
    }
}
