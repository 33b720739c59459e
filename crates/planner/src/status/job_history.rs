//! Builds `status.jobsMade`, which prevents a Job from running twice after a restart.

use std::collections::BTreeMap;

use crate::placement::PlanContext;

/// The limit on entries in all members together, which bounds the size of the status.
const MAX_JOB_HISTORY_ENTRIES: usize = 4096;

/// Returns the Job history of each member. A member without an assignment keeps its previous
/// history, so that no Job is created again if the member is scheduled later.
pub(super) fn collect_job_history(context: &PlanContext<'_>) -> BTreeMap<String, Vec<String>> {
    let mut history = context
        .input
        .previous_status
        .map(|status| status.created_jobs.clone())
        .unwrap_or_default();
    for member in &context.members {
        let Some(state) = member.assignment_state else {
            continue;
        };
        let entries = state.history.job_history.entries();
        if entries.is_empty() {
            history.remove(&**member.name);
        } else {
            let first_index = entries.len().saturating_sub(compute_entry_limit(context));
            history.insert(
                member.name.to_string(),
                entries[first_index..]
                    .iter()
                    .map(ToString::to_string)
                    .collect(),
            );
        }
    }
    history
}

/// Returns the limit on entries for one member. In a fleet of any size, it allows a creation entry
/// and a failure entry for each Job of the revisions in use.
fn compute_entry_limit(context: &PlanContext<'_>) -> usize {
    let revision_specs = context
        .input
        .revisions
        .values()
        .map(|revision| &revision.spec);
    let job_count = revision_specs
        .chain(context.input.deployment.compiled_spec())
        .flat_map(|spec| &spec.manifest_ids)
        .filter(|id| id.kind.is_builtin_named("Job"))
        .count();
    (MAX_JOB_HISTORY_ENTRIES / context.members.len())
        .max(2 * job_count)
        .max(1)
}
