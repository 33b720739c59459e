//! Decides what each member cluster runs for a SelectiveDeployment, and which writes get it there.
//! The crate performs no I/O and reads no clock.
//!
//! 1. [`spec`] validates and compiles a SelectiveDeployment.
//! 2. [`plan::plan_deployment`] reads the [`cache::FleetCache`], schedules ([`placement`]), applies
//!    the rollout gate ([`rollout`]) and produces an [`assignment::Assignment`] for each member.
//! 3. For each member, [`render::render_objects`] produces the desired objects, and
//!    [`diff::compute_diff`] compares them with the [`observed`] objects and returns the writes.
//! 4. [`status::build_status`] builds the status from the plan and the members' reports.

pub mod assignment;
pub mod cache;
pub mod conditions;
pub mod diff;
pub mod health;
pub mod manifest;
pub mod member_values;
pub mod observed;
pub mod placement;
pub mod plan;
mod pod_count;
pub mod problem;
pub mod render;
pub mod rollout;
pub mod spec;
pub mod status;
pub mod workload;

pub use landfall_scheduler::flat;
pub use problem::{Problem, ProblemReason};
pub use spec::{CompiledSpec, Revision, RevisionDecodeError, build_cluster_scoped_problem};
