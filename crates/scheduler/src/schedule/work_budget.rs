//! Limits the work of one scheduling call, which runs while its caller holds the fleet's lock.
//!
//! Work is counted in steps of roughly one comparison of two short strings, not in time, so that
//! the result stays a pure function of the input. Each loop whose cost depends on the request
//! charges the budget before it does the work. Once the budget is exhausted, those loops behave as
//! if no node matched, so the call ends quickly, and its result is discarded.

use std::cell::Cell;

use crate::{FleetIndex, NodeSelection, selection::Area};

const BASE_STEP_LIMIT: usize = 20_000_000;
const STEP_LIMIT_PER_NODE: usize = 500;

/// Scheduling a request needs more work than one request may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "scheduling exceeds the limit of {BASE_STEP_LIMIT} steps plus {STEP_LIMIT_PER_NODE} for each \
     node; use fewer or simpler selectors and exclusions, or split the workloads"
)]
pub struct WorkLimitExceeded;

/// The steps that one scheduling call may still use.
pub(super) struct WorkBudget {
    /// Zero once the budget is exhausted.
    remaining_steps: Cell<usize>,
    exclusion_steps: usize,
    uncounted_steps: usize,
}

impl WorkBudget {
    /// Creates the budget for scheduling `selection` in `fleet`.
    pub fn new(fleet: &FleetIndex, selection: &NodeSelection) -> Self {
        let node_count: usize = fleet.members().map(|member| member.nodes().len()).sum();
        Self::with_limit(
            BASE_STEP_LIMIT + STEP_LIMIT_PER_NODE * node_count,
            selection,
        )
    }

    /// Creates a budget of `step_limit` steps for scheduling `selection`.
    pub fn with_limit(step_limit: usize, selection: &NodeSelection) -> Self {
        let sum_steps = |areas: &[Area]| areas.iter().map(Area::estimate_match_steps).sum();
        Self {
            remaining_steps: Cell::new(step_limit),
            exclusion_steps: sum_steps(&selection.exclude),
            uncounted_steps: sum_steps(&selection.uncounted),
        }
    }

    /// Subtracts `step_count` from the budget. Returns whether the work may be done.
    #[must_use]
    pub fn try_charge(&self, step_count: usize) -> bool {
        self.remaining_steps
            .update(|remaining| remaining.saturating_sub(step_count));
        !self.is_exhausted()
    }

    /// Charges for matching `match_count` nodes or buckets against the exclusions and against areas
    /// that cost `area_steps` together.
    #[must_use]
    pub fn try_charge_matches(&self, match_count: usize, area_steps: usize) -> bool {
        self.try_charge(match_count.saturating_mul(area_steps + self.exclusion_steps))
    }

    /// Like [`Self::try_charge_matches`], for the areas of the uncounted selectors.
    #[must_use]
    pub fn try_charge_uncounted_matches(&self, match_count: usize) -> bool {
        self.try_charge_matches(match_count, self.uncounted_steps)
    }

    pub fn is_exhausted(&self) -> bool {
        self.remaining_steps.get() == 0
    }
}
