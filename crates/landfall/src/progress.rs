//! Timeouts, stop conditions and the progress bar of `status` and `rollout status`.

use std::time::Duration;

use anyhow::Result;
use landfall_planner::{ProblemReason, status::RolloutPhase};

use crate::{error::ConditionNotMet, value_parsers::parse_duration_or_zero};

/// The `--timeout` flag.
#[derive(clap::Args, Clone, Copy)]
pub struct TimeoutFlag {
    /// Exit with code 3 after this duration, such as 90s or 5m [default: no timeout]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration_or_zero)]
    timeout: Option<Duration>,
}

impl TimeoutFlag {
    /// Runs `operation`, failing with [`ConditionNotMet`] at the timeout. Zero means no timeout.
    pub async fn run_with_timeout(self, operation: impl Future<Output = Result<()>>) -> Result<()> {
        let Some(limit) = self.timeout.filter(|limit| !limit.is_zero()) else {
            return operation.await;
        };
        tokio::time::timeout(limit, operation)
            .await
            .map_err(|_| ConditionNotMet(format!("still waiting after {limit:?}")))?
    }
}

/// Returns whether a rollout in `phase` makes no progress until a user intervenes.
pub fn is_halted_phase(phase: &str) -> bool {
    [RolloutPhase::Paused, RolloutPhase::RolledBack]
        .map(RolloutPhase::as_str)
        .contains(&phase)
}

/// Returns whether a condition with `reason` prevents every rollout from starting.
pub fn is_rejection_reason(reason: &str) -> bool {
    ProblemReason::is_one_of(reason, &ProblemReason::REJECTIONS)
}

/// Formats a bar such as `[#####---------------] 1/4`, which is full only if `done` is at least
/// `total`.
pub fn format_progress_bar(done: u32, total: u32) -> String {
    const WIDTH: u64 = 20;
    let filled = (u64::from(done.min(total)) * WIDTH)
        .checked_div(total.into())
        .unwrap_or(0);
    format!(
        "[{:-<width$}] {done}/{total}",
        "#".repeat(filled as usize),
        width = WIDTH as usize
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn progress_bar_is_full_only_at_completion() {
        assert_eq!(format_progress_bar(0, 0), "[--------------------] 0/0");
        assert_eq!(
            format_progress_bar(999, 1000),
            "[###################-] 999/1000"
        );
        assert_eq!(format_progress_bar(3, 2), "[####################] 3/2");
    }
}
