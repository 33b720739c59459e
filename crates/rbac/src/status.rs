//! Builds a FleetRoleBinding's status from its stored status and the observation of each member.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use landfall_api::access::{ClusterGrant, FleetRoleBindingStatus, GrantState};

use crate::{
    diff::BindingState,
    observation::{BindingReconcileResult, MemberObservation, ObservationState},
    parsed_binding::{ParsedBinding, RevocationCause},
    reason::BindingReason,
    stored_status::StoredStatus,
};

/// Keeps the status of a binding that selects 1,000 members well below the hub's object size limit.
const MAX_MESSAGE_CHARS: usize = 300;
/// The number of member names in the message of the `Ready` condition.
const MAX_NAMED_MEMBERS: usize = 5;

const WITHHELD_MESSAGE: &str = "nothing new is granted, because the hub lacks the `bind` and \
    `escalate` admission policies; apply config/policy/no-escalation.yaml, or start Landfall with \
    --no-admission-policy";

/// Builds the status of `binding`. `members` must be sorted by name.
///
/// The result equals the stored status unless an input has changed, so an unchanged binding causes
/// no write.
pub fn build_binding_status(
    binding: &ParsedBinding,
    members: &[MemberObservation],
    now: Timestamp,
) -> FleetRoleBindingStatus {
    let stored = StoredStatus::parse(&binding.binding);
    let build_entry = |member: &MemberObservation| match member.state {
        ObservationState::Current => build_current_entry(binding, member.name, member.result?),
        _ => build_stale_entry(binding, &stored, member, now),
    };
    let entries: Vec<_> = members.iter().filter_map(build_entry).collect();
    let selected_count = members
        .iter()
        .filter(|member| binding.selects_member(member.labels))
        .count();
    let summary = summarize_binding_failure(binding, &stored, &entries, now)
        .or_else(|| summarize_withheld(binding))
        .or_else(|| summarize_unapplied_entries(&entries))
        .unwrap_or_else(|| summarize_applied(selected_count));
    let revision = if binding.is_role_not_found() {
        stored.revision()
    } else {
        &binding.revision
    };
    FleetRoleBindingStatus {
        observed_generation: binding.source_version.generation,
        revision: revision.into(),
        conditions: vec![build_ready_condition(binding, summary, now)],
        deselected_clusters: list_deselected_members(binding, &stored, members, &entries),
        accepted_placement: binding.accepted_placement.clone(),
        clusters: entries,
    }
}

/// Lists the members that `binding` does not select, and whose entry this status or an earlier one
/// dropped. A member is thus added by the same write that removes its entry from `entries`.
fn list_deselected_members(
    binding: &ParsedBinding,
    stored: &StoredStatus,
    members: &[MemberObservation],
    entries: &[ClusterGrant],
) -> Vec<String> {
    let is_entry_dropped = |name: &str| {
        stored.find_entry(name).is_some()
            && entries
                .binary_search_by(|entry| entry.name.as_str().cmp(name))
                .is_err()
    };
    members
        .iter()
        .filter(|member| stored.is_deselected(member.name) || is_entry_dropped(member.name))
        .filter(|member| !binding.selects_member(member.labels))
        .map(|member| member.name.to_owned())
        .collect()
}

/// The content of the `Ready` condition.
struct ReadySummary {
    is_ready: bool,
    reason: String,
    message: String,
}

impl ReadySummary {
    fn new(reason: BindingReason, message: String) -> Self {
        Self {
            is_ready: reason == BindingReason::Applied,
            reason: reason.as_str().into(),
            message,
        }
    }
}

fn build_ready_condition(
    binding: &ParsedBinding,
    summary: ReadySummary,
    now: Timestamp,
) -> Condition {
    let status = if summary.is_ready { "True" } else { "False" };
    let stored = binding
        .binding
        .status
        .as_ref()
        .and_then(|stored| stored.conditions.first());
    let unchanged = stored.filter(|condition| condition.status == status);
    Condition {
        type_: "Ready".into(),
        status: status.into(),
        reason: summary.reason,
        message: summary.message,
        observed_generation: Some(binding.source_version.generation),
        last_transition_time: unchanged.map_or(Time(now), |condition| {
            condition.last_transition_time.clone()
        }),
    }
}

/// Builds a status entry. `cause` is its reason and message.
fn build_entry(
    member_name: &str,
    state: GrantState,
    is_live: bool,
    cause: Option<(&str, &str)>,
) -> ClusterGrant {
    ClusterGrant {
        name: member_name.into(),
        state,
        live: is_live,
        reason: cause.map(|(reason, _)| reason.into()),
        message: cause.map(|(_, message)| message.chars().take(MAX_MESSAGE_CHARS).collect()),
    }
}

/// Builds the entry of a member whose `result` is current. Returns `None` if the binding has
/// nothing in that member.
fn build_current_entry(
    binding: &ParsedBinding,
    member_name: &str,
    result: &BindingReconcileResult,
) -> Option<ClusterGrant> {
    use GrantState::{Applied, Failed, Pending, Revoking};

    let build =
        |state, cause: Option<(&str, &str)>| build_entry(member_name, state, result.is_live, cause);
    let build_with_reason = |state, reason: BindingReason, message: &str| {
        build(state, Some((reason.as_str(), message)))
    };
    let failure = result
        .write_failure
        .as_ref()
        .map(|failure| (failure.reason, &*failure.message));
    Some(match &result.state {
        BindingState::Absent | BindingState::Orphaned { .. } => return None,
        BindingState::Applied => build(Applied, None),
        BindingState::Revoking => build(Revoking, failure),
        _ if failure.is_some() => build(Failed, failure),
        BindingState::Granting if binding.is_withheld => build_with_reason(
            Pending,
            BindingReason::AdmissionPolicyMissing,
            WITHHELD_MESSAGE,
        ),
        BindingState::Granting => build_with_reason(
            Pending,
            BindingReason::Waiting,
            "the grant is being written",
        ),
        BindingState::MissingNamespaces(names) => {
            let message = format!(
                "the grant will be applied when these namespaces exist: {}",
                names.join(", ")
            );
            build_with_reason(Pending, BindingReason::NamespaceMissing, &message)
        }
        BindingState::RoleNotFound => build_with_reason(
            Failed,
            BindingReason::RoleNotFound,
            "the FleetRole does not exist",
        ),
        BindingState::InvalidSpec(cause) => {
            build_with_reason(Failed, BindingReason::InvalidSpec, cause)
        }
        BindingState::HubBehind => {
            let message = format!(
                "the hub or the member's Secret appears to be restored or replaced; to apply the \
                 hub's version, run `landfall access resume {}`",
                binding.name()
            );
            build_with_reason(Failed, BindingReason::HubBehind, &message)
        }
    })
}

/// Builds the entry of a member whose result is not current, assuming that a grant that may exist
/// there does exist.
fn build_stale_entry(
    binding: &ParsedBinding,
    stored: &StoredStatus,
    member: &MemberObservation,
    now: Timestamp,
) -> Option<ClusterGrant> {
    let stored_entry = stored.find_entry(member.name);
    let previous = stored_entry.map(|stored| stored.entry);
    let is_revoked = binding.get_revocation_cause(now).is_some();
    let is_selected = binding.grants_subjects_in(member.labels);
    let is_deselection_withheld =
        !is_selected && stored_entry.is_some_and(|stored| stored.is_hub_behind);
    if !is_revoked && (binding.selectors.is_err() || is_deselection_withheld) {
        return previous.cloned();
    }

    let is_live = previous.is_some_and(|entry| entry.live)
        || member.result.is_some_and(|result| result.is_live);
    let (reason, cause) = describe_staleness(member.state);
    let build = |state, is_live, message: &str| {
        build_entry(
            member.name,
            state,
            is_live,
            Some((reason.as_str(), message)),
        )
    };
    if is_revoked || !is_selected {
        // The controller may have written the grant just before a crash, and never reported it.
        let may_be_unreported =
            previous.is_some() || (is_selected && !status_reports_revocation(binding, stored));
        let was_writable = !matches!(
            member.state,
            ObservationState::Forbidden | ObservationState::NeverConnected
        );
        let may_be_live = is_live || (may_be_unreported && was_writable);
        return may_be_live.then(|| build(GrantState::Revoking, true, cause));
    }

    let is_revision_changed = stored.revision() != binding.revision && !binding.is_role_not_found();
    Some(match previous {
        Some(entry) if member.state == ObservationState::Pending && !is_revision_changed => {
            entry.clone()
        }
        Some(entry)
            if entry.live && (is_revision_changed || entry.state == GrantState::Revoking) =>
        {
            build(
                GrantState::Revoking,
                true,
                &format!("the member may have an earlier revision of the grant: {cause}"),
            )
        }
        _ if member.state == ObservationState::Forbidden => {
            build(GrantState::Failed, is_live, cause)
        }
        _ => build(GrantState::Pending, is_live, cause),
    })
}

/// Returns the reason and message for a member whose result is not current.
fn describe_staleness(state: ObservationState) -> (BindingReason, &'static str) {
    match state {
        ObservationState::Forbidden => (
            BindingReason::NoAccess,
            "Landfall is not authorized to manage this member's RBAC; join the member again \
             without --no-access",
        ),
        ObservationState::Unreachable | ObservationState::NeverConnected => (
            BindingReason::Unreachable,
            "the member is unreachable; see its MemberCluster",
        ),
        ObservationState::Pending | ObservationState::Current => (
            BindingReason::Waiting,
            "the binding has not been reconciled in the member yet",
        ),
    }
}

/// Returns whether `stored` was written after the binding was revoked, and therefore lists every
/// member that may still have the grant.
fn status_reports_revocation(binding: &ParsedBinding, stored: &StoredStatus) -> bool {
    use BindingReason::{Deleted, Expired, RoleDeleted};

    let created_at = binding
        .binding
        .metadata
        .creation_timestamp
        .as_ref()
        .map(|time| time.0);
    let lifetime = created_at.zip(binding.binding.spec.expires_at);
    let was_created_expired =
        lifetime.is_some_and(|(created_at, expires_at)| expires_at <= created_at);
    was_created_expired || matches!(stored.ready_reason, Some(Deleted | Expired | RoleDeleted))
}

/// Summarizes a binding that is revoked or invalid, regardless of the state of its members.
fn summarize_binding_failure(
    binding: &ParsedBinding,
    stored: &StoredStatus,
    entries: &[ClusterGrant],
    now: Timestamp,
) -> Option<ReadySummary> {
    let role_name = &binding.binding.spec.role_ref.name;
    // Once its finalizer is removed a deleted FleetRole is not found; only the stored status
    // records the deletion.
    let was_role_deleted =
        binding.is_role_not_found() && stored.ready_reason == Some(BindingReason::RoleDeleted);
    let revocation = binding
        .get_revocation_cause(now)
        .or(was_role_deleted.then_some(RevocationCause::RoleDeleted));
    let (reason, cause) = match revocation {
        Some(RevocationCause::Deleted) => (BindingReason::Deleted, "deleted".into()),
        Some(RevocationCause::Expired) => (BindingReason::Expired, "expired".into()),
        Some(RevocationCause::RoleDeleted) => (
            BindingReason::RoleDeleted,
            format!("FleetRole {role_name} was deleted, which revokes this binding"),
        ),
        None if binding.is_role_not_found() => (
            BindingReason::RoleNotFound,
            format!("FleetRole {role_name} does not exist, so create it"),
        ),
        None => {
            let cause = binding.selectors.as_ref().err()?;
            let message = format!("spec.{cause}; existing grants are unchanged");
            return Some(ReadySummary::new(BindingReason::InvalidSpec, message));
        }
    };
    let live_members = format_member_names(entries.iter().filter(|entry| entry.live));
    let message = if live_members.is_empty() {
        format!("{cause}; no member holds the grant")
    } else {
        format!("{cause}; still live in {live_members}")
    };
    Some(ReadySummary::new(reason, message))
}

/// Summarizes a withheld binding. The stored reason keeps it withheld after a restart.
fn summarize_withheld(binding: &ParsedBinding) -> Option<ReadySummary> {
    let reason = BindingReason::AdmissionPolicyMissing;
    binding
        .is_withheld
        .then(|| ReadySummary::new(reason, WITHHELD_MESSAGE.into()))
}

/// Summarizes the most severe entry that is not `Applied`, naming every member that has the same
/// state and reason.
fn summarize_unapplied_entries(entries: &[ClusterGrant]) -> Option<ReadySummary> {
    let by_severity = [
        GrantState::Revoking,
        GrantState::Failed,
        GrantState::Pending,
    ];
    let worst = by_severity
        .into_iter()
        .find_map(|state| entries.iter().find(|entry| entry.state == state))?;
    let is_same_cause =
        |entry: &&ClusterGrant| entry.state == worst.state && entry.reason == worst.reason;
    let member_names = format_member_names(entries.iter().filter(is_same_cause));
    let detail = worst
        .message
        .as_ref()
        .map(|message| format!(": {message}"))
        .unwrap_or_default();
    let reason = worst
        .reason
        .as_deref()
        .filter(|_| worst.state != GrantState::Revoking);
    Some(ReadySummary {
        is_ready: false,
        reason: reason.unwrap_or(BindingReason::Revoking.as_str()).into(),
        message: format!("{} in {member_names}{detail}", worst.state),
    })
}

/// Summarizes a binding all of whose entries are `Applied`.
fn summarize_applied(selected_count: usize) -> ReadySummary {
    if selected_count == 0 {
        let message = "spec.clusters selects no member; see `kubectl get mcl`";
        ReadySummary::new(BindingReason::NoMembers, message.into())
    } else {
        let message = format!("applied in {selected_count} of {selected_count} selected members");
        ReadySummary::new(BindingReason::Applied, message)
    }
}

fn format_member_names<'a>(entries: impl Iterator<Item = &'a ClusterGrant>) -> String {
    let names: Vec<_> = entries.map(|entry| entry.name.as_str()).collect();
    match names.split_at_checked(MAX_NAMED_MEMBERS) {
        Some((shown, omitted)) if !omitted.is_empty() => {
            format!("{} and {} more", shown.join(", "), omitted.len())
        }
        _ => names.join(", "),
    }
}
