//! Selects members and nodes for workloads across a fleet of clusters.
//!
//! Every function is pure and synchronous: the same fleet, request, previous placement and time
//! produce the same result. The terms filter, rank, fit and reserve have their kube-scheduler
//! meanings.
//!
//! 1. Watch events are decoded into [`NodeRecord`]s and [`PodRecord`]s and applied to a
//!    [`FleetIndex`], which returns a [`FleetChange`] for each effective change.
//! 2. [`RequeueIndex`] maps a change to the owners that must be scheduled again. An owner is the
//!    object, usually a SelectiveDeployment, on whose behalf a request is made.
//! 3. [`schedule_request`] computes a [`ScheduleResult`] for a [`SchedulingRequest`].
//! 4. [`FleetIndex::reserve`] reserves node resources for the result's pods until they are bound.
//!
//! [`explain_result`] returns the [`FilterFailure`] of each node that was not selected.
//!
//! A selector with `count` is *counted*: it selects that many of its matching nodes. A selector
//! without `count` is *uncounted*: it selects every matching node.

mod filter_failure;
pub mod flat;
mod fleet;
mod names;
mod records;
mod request;
mod requeue_index;
mod result;
mod schedule;
mod selection;

pub use filter_failure::FilterFailure;
pub use fleet::{
    FleetChange, FleetIndex, IndexedMember, IndexedNode, MemberAttributes, MemberCapacity,
    MemberHealth, NodeAttributes,
};
pub use names::{MemberName, NodeName, WorkloadRef};
pub use records::{
    LabelSelector, LabelSelectorSpec, LabelSet, NodeRecord, PodRecord, PodRequirements,
    PodSpecError, RequirementSpec, Resources, SELECTION_LABEL_PREFIX, Taint,
    parse_declared_location,
};
pub use request::{
    EligibleMembers, FailoverPolicy, ReplicaDistribution, SchedulingRequest, WorkloadCategory,
    WorkloadRequirements,
};
pub use requeue_index::RequeueIndex;
pub use result::{
    FitError, FitErrorReason, MemberAllocation, NodeCounts, PreviousPlacement, Relocation,
    RelocationCause, ScheduleResult,
};
pub use schedule::{
    MemberFilterResults, WorkLimitExceeded, explain_result, schedule_request, try_explain_result,
    try_schedule_request,
};
pub use selection::{NearSpec, NodeSelection, SelectionError, SelectorSpec};
