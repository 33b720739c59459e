//! Builds the status of a MemberCluster from its member's record and cache.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use landfall_api::{
    member::{MemberClusterStatus, UNREGISTERED_REASON},
    report::PlanCause,
};
use landfall_planner::{
    cache::MemberCache,
    status::{build_condition, truncate_to_seconds},
};
use landfall_scheduler::{IndexedMember, MemberHealth, MemberName, Resources};

use super::location::build_location_condition;
use crate::state::ControllerState;

/// The maximum number of countries in a member's location.
const MAX_COUNTRIES: usize = 6;

/// Builds the status of the member `name`. A field that is not known now keeps its `stored` value.
pub fn build_member_cluster_status(
    state: &ControllerState,
    name: &MemberName,
    stored: &MemberClusterStatus,
    now: Timestamp,
) -> MemberClusterStatus {
    let mut status = stored.clone();
    let build_conditions = |is_ready, cause| {
        vec![build_condition(
            "Ready",
            is_ready,
            cause,
            &stored.conditions,
            now,
        )]
    };
    let Some((record, member)) = state.members.get(name).zip(state.cache.member(name)) else {
        let message = "the member's Secret was deleted while removals are pending; register \
                       the member again, or run `landfall leave --forget`";
        status.conditions = build_conditions(false, PlanCause::new(UNREGISTERED_REASON, message));
        status.secret = None;
        status.secret_uid = None;
        return status;
    };
    if member.health() == MemberHealth::Unsynced {
        return status;
    }
    status.conditions = build_conditions(member.is_ready(), describe_health(member));
    status.last_contact = member
        .outage()
        .and_then(|outage| outage.last_contact)
        .map(truncate_to_seconds);
    let registration = &record.registration;
    // The previous UID stays until every SelectiveDeployment has been planned with the new Secret,
    // so that a restart before then also detects the replacement.
    if !member.has_new_secret() || status.secret.is_none() {
        status.secret_uid = Some(registration.secret_uid.to_string());
    }
    status.secret = Some(registration.secret.to_string());
    status.identity = member.identity().map(ToString::to_string);
    status.fleet_id = Some(state.cache.fleet_id().to_string());
    status.version = registration.version.clone().or(status.version);
    if member.has_synced()
        && let Some(indexed) = state.cache.index().member(name)
        && let Some(handle) = &record.handle
    {
        let capacity = indexed.compute_capacity();
        status.nodes = Some(capacity.nodes as u32);
        status.ready_nodes = Some(capacity.ready_nodes as u32);
        status.capacity = format_quantities(&capacity.allocatable);
        status.location = format_location(indexed);
        status
            .conditions
            .extend(build_location_condition(indexed, &stored.conditions, now));
        status.kinds = handle
            .owned_watches
            .list_kinds()
            .iter()
            .map(|kind| format!("{}/{}", kind.api_version, kind.kind))
            .collect();
    }
    status
}

/// Returns the reason and message of the Ready condition of `member`.
pub fn describe_health(member: &MemberCache) -> PlanCause {
    match member.outage() {
        Some(outage) => outage.cause.clone(),
        None if member.is_ready() => {
            PlanCause::new("Connected", "the member is connected and synced")
        }
        None => PlanCause::new("Connecting", "the member has not been synced yet"),
    }
}

/// Formats `total` as Kubernetes quantities, by resource name.
fn format_quantities(total: &Resources) -> BTreeMap<String, String> {
    let cpu = if total.cpu_millis % 1000 == 0 {
        (total.cpu_millis / 1000).to_string()
    } else {
        format!("{}m", total.cpu_millis)
    };
    let standard = [
        ("cpu", cpu),
        ("memory", format!("{}Mi", total.memory_bytes >> 20)),
        ("pods", total.pods.to_string()),
    ];
    let extended = total
        .other_resources()
        .filter(|(_, amount)| *amount > 0)
        .map(|(name, amount)| (name, amount.to_string()));
    standard
        .into_iter()
        .chain(extended)
        .map(|(name, amount)| (name.to_owned(), amount))
        .collect()
}

/// Formats the declared city and country of `member`, or else the countries of its nodes.
pub fn format_location(member: &IndexedMember) -> Option<String> {
    let declared = &member.attributes().location.region;
    let mut parts: Vec<_> = declared
        .city
        .iter()
        .map(ToString::to_string)
        .chain(declared.country.map(|country| country.to_string()))
        .collect();
    if parts.is_empty() {
        let countries: BTreeSet<_> = member
            .nodes()
            .filter_map(|node| node.location().region.country)
            .collect();
        parts.extend(
            countries
                .iter()
                .take(MAX_COUNTRIES)
                .map(ToString::to_string),
        );
        parts.extend((countries.len() > MAX_COUNTRIES).then(|| "…".to_owned()));
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}
