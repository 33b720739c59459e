//! Scheduling of one SelectiveDeployment: which members and nodes run it, and the desired state of
//! each member.

mod context;
mod desired_state;
mod input;
mod member_context;
mod previous_status;
mod request;
mod retention;
mod schedule;

pub(crate) use context::PlanContext;
pub(crate) use desired_state::DesiredStateBuilder;
pub use input::{PlanInput, RolloutControls};
pub(crate) use member_context::MemberContext;
pub(crate) use request::SchedulingInput;
pub(crate) use schedule::Schedule;
pub use schedule::schedule_deployment;
