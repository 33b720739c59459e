//! Failover timers: decides when an unschedulable node or an unreachable member is due for
//! replacement.

use std::{cell::Cell, time::Duration};

use jiff::Timestamp;

use super::candidate::CandidateMember;
use crate::{
    FailoverPolicy, FilterFailure, FleetIndex, IndexedNode, MemberHealth, PreviousPlacement,
    RelocationCause, SchedulingRequest, WorkloadCategory,
};

/// Whether a selected node or member must be replaced.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FailoverState {
    Healthy,
    /// Unhealthy or unknown, but not replaced: its timer has not expired, or failover is disabled
    /// or suspended.
    Deferred,
    Due(RelocationCause),
}

/// Evaluates the failover timers of one scheduling pass, and records the earliest unexpired
/// deadline.
pub(super) struct FailoverTimers {
    policy: FailoverPolicy,
    spec_changed: bool,
    circuit_breaker_open: bool,
    circuit_breaker_closed_at: Option<Timestamp>,
    now: Timestamp,
    failover_suspended: Cell<bool>,
    next_deadline: Cell<Option<Timestamp>>,
}

impl FailoverTimers {
    pub fn new(
        fleet: &FleetIndex,
        request: &SchedulingRequest,
        previous: &PreviousPlacement,
        now: Timestamp,
    ) -> Self {
        let workloads = &request.workloads;
        let only_jobs = !workloads.is_empty()
            && workloads.iter().all(|workload| {
                workload.category == WorkloadCategory::Job && !workload.reference.is_custom_kind()
            });
        Self {
            policy: FailoverPolicy {
                enabled: request.failover.enabled && !only_jobs,
                ..request.failover
            },
            spec_changed: previous.spec_changed,
            circuit_breaker_open: fleet.is_circuit_breaker_open(),
            circuit_breaker_closed_at: fleet.circuit_breaker_closed_at(),
            now,
            failover_suspended: Cell::new(false),
            next_deadline: Cell::new(None),
        }
    }

    pub fn failover_suspended(&self) -> bool {
        self.failover_suspended.get()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.next_deadline.get()
    }

    /// Evaluates a whole member. The cached nodes of an unreachable member are stale, so the
    /// member's state applies to all of them.
    pub fn evaluate_member(&self, candidate: &CandidateMember<'_>) -> FailoverState {
        match candidate.member.health() {
            _ if candidate.member.attributes().draining => {
                FailoverState::Due(RelocationCause::MemberDraining)
            }
            MemberHealth::Ready => FailoverState::Healthy,
            MemberHealth::Unsynced => FailoverState::Deferred,
            MemberHealth::Unreachable => self.evaluate_timer(
                candidate,
                None,
                self.policy.cluster_after,
                RelocationCause::MemberUnreachable,
            ),
        }
    }

    /// Evaluates a node of a ready member.
    pub fn evaluate_node(
        &self,
        candidate: &CandidateMember<'_>,
        node: &IndexedNode,
    ) -> FailoverState {
        let (since, cause) = match candidate.filter_node(node) {
            Ok(()) => return FailoverState::Healthy,
            Err(FilterFailure::NotReady) => (node.unavailable_since, RelocationCause::NodeLost),
            Err(FilterFailure::Cordoned) => (node.unavailable_since, RelocationCause::NodeCordoned),
            Err(FilterFailure::AffinityMismatch) if self.spec_changed => {
                return FailoverState::Due(RelocationCause::FilterFailed);
            }
            Err(_) => (Some(node.modified_at), RelocationCause::FilterFailed),
        };
        self.evaluate_timer(candidate, since, self.policy.node_after, cause)
    }

    /// Evaluates a node that a ready member no longer lists. `lost_at` is `None` if the node was
    /// deleted before the member was first listed.
    pub fn evaluate_deleted_node(
        &self,
        candidate: &CandidateMember<'_>,
        lost_at: Option<Timestamp>,
    ) -> FailoverState {
        self.evaluate_timer(
            candidate,
            lost_at,
            self.policy.node_after,
            RelocationCause::NodeLost,
        )
    }

    /// Evaluates pods that cannot start on their selected nodes. Relocating them disrupts no
    /// running pod, so the timeout is zero.
    pub fn evaluate_insufficient_resources(
        &self,
        candidate: &CandidateMember<'_>,
    ) -> FailoverState {
        if self.spec_changed {
            FailoverState::Due(RelocationCause::InsufficientResources)
        } else {
            self.evaluate_timer(
                candidate,
                None,
                Duration::ZERO,
                RelocationCause::InsufficientResources,
            )
        }
    }

    /// Evaluates a timer of length `timeout`. It starts at the latest of `since`, the member's last
    /// health transition and the last closing of the circuit breaker.
    fn evaluate_timer(
        &self,
        candidate: &CandidateMember<'_>,
        since: Option<Timestamp>,
        timeout: Duration,
        cause: RelocationCause,
    ) -> FailoverState {
        if !self.policy.enabled {
            return FailoverState::Deferred;
        }
        if self.circuit_breaker_open {
            self.failover_suspended.set(true);
            return FailoverState::Deferred;
        }
        let start = since
            .into_iter()
            .chain(self.circuit_breaker_closed_at)
            .fold(candidate.member.health_since(), Timestamp::max);
        let deadline = start.checked_add(timeout).unwrap_or(Timestamp::MAX);
        if deadline <= self.now {
            return FailoverState::Due(cause);
        }
        self.next_deadline.set(Some(
            self.next_deadline
                .get()
                .map_or(deadline, |next| next.min(deadline)),
        ));
        FailoverState::Deferred
    }
}
