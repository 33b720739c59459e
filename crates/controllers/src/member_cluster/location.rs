//! The `LocationValid` condition of a MemberCluster.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use landfall_api::report::PlanCause;
use landfall_planner::status::build_condition;
use landfall_scheduler::IndexedMember;

/// Builds a false `LocationValid` condition that names the first invalid location value of
/// `member` or its nodes. Returns `None` if there is none, so that a valid member stores nothing.
pub(super) fn build_location_condition(
    member: &IndexedMember,
    stored: &[Condition],
    now: Timestamp,
) -> Option<Condition> {
    let cause = match &member.attributes().location.problem {
        Some(problem) => format!("the member's Secret: {problem}"),
        None => {
            let (name, problem) = member
                .nodes()
                .filter_map(|node| Some((node.name(), node.location().problem.as_ref()?)))
                .min()?;
            format!("node {name}: {problem}")
        }
    };
    let message = format!(
        "{cause}; until it is corrected, the affected nodes keep their selections and gain none"
    );
    let cause = PlanCause::new("InvalidLocation", message);
    Some(build_condition("LocationValid", false, cause, stored, now))
}
