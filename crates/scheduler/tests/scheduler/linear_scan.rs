//! A reference implementation of one counted selector: filters every node, then sorts the feasible
//! nodes.

use std::cmp::Reverse;

use foldhash::HashMap;
use landfall_geo::{Continent, Country, Point, Subdivision};
use landfall_scheduler::{
    FleetIndex, IndexedMember, IndexedNode, MemberHealth, MemberName, NodeName, SchedulingRequest,
};
use serde_json::Value;

#[derive(PartialEq, Eq, Hash)]
enum Domain<'a> {
    Unknown(Option<Country>),
    Named(Option<Country>, &'a str),
    State(Subdivision),
    Country(Country),
    Continent(Continent),
}

/// Returns the nodes for `selector` in selection order. `request` must have only that selector, and
/// one pod with no tolerations.
pub fn select_by_linear_scan(
    fleet: &FleetIndex,
    request: &SchedulingRequest,
    selector: &Value,
) -> Vec<(MemberName, NodeName)> {
    let requests = request.workloads[0].pod_requirements.requests();
    let near = selector["near"]["lat"]
        .as_f64()
        .zip(selector["near"]["lon"].as_f64());
    let center = near.map(|(lat, lon)| Point::new(lat, lon).unwrap().to_unit_vector());
    let mut feasible = Vec::new();
    let members = fleet.members().filter(|member| {
        member.health() == MemberHealth::Ready && request.eligible_members.contains(member.name())
    });
    for (member_index, member) in members.enumerate() {
        for node in member
            .nodes()
            .filter(|node| request.selection.matches(node))
        {
            let record = node.record();
            let available = node.available_resources();
            let is_schedulable = record.ready && !record.cordoned && record.taints.is_empty();
            if is_schedulable
                && available.cpu_millis >= requests.cpu_millis
                && available.memory_bytes >= requests.memory_bytes
                && available.pods > 0
            {
                let distance = center
                    .zip(node.location().point)
                    .map(|(center, point)| center.distance_to(point.to_unit_vector()));
                feasible.push((
                    (
                        distance,
                        Reverse((available.cpu_millis, available.memory_bytes)),
                        member_index,
                    ),
                    member,
                    node,
                ));
            }
        }
    }
    let tie_breaker = |node: &IndexedNode| {
        (
            node.location().region.clone(),
            node.location().point.is_some(),
            node.name().clone(),
        )
    };
    let compare = |left: &(_, _, &IndexedNode), right: &(_, _, &IndexedNode)| {
        Ord::cmp(&left.0, &right.0).then_with(|| tie_breaker(left.2).cmp(&tie_breaker(right.2)))
    };

    let count = selector["count"].as_u64().unwrap() as usize;
    let spread = selector["spreadBy"].as_str();
    if spread.is_none() && feasible.len() > count {
        feasible.select_nth_unstable_by(count, compare);
        feasible.truncate(count);
    }
    feasible.sort_unstable_by(compare);

    // A node's round is the number of higher-ranked nodes in its domain.
    let limit = selector["maxPerDomain"].as_u64();
    let mut round_by_domain = HashMap::default();
    let mut rounds = Vec::new();
    for (_, member, node) in feasible {
        let domain = spread.map(|spread| compute_domain(spread, member, node));
        if limit.is_some() && matches!(domain, Some(Domain::Unknown(_))) {
            continue;
        }
        let round: &mut u64 = round_by_domain.entry(domain).or_default();
        if *round < limit.unwrap_or(count as u64) {
            rounds.push((*round, member, node));
        }
        *round += 1;
    }
    rounds.sort_by_key(|(round, ..)| *round);
    rounds
        .iter()
        .take(count)
        .map(|(_, member, node)| (member.name().clone(), node.name().clone()))
        .collect()
}

fn compute_domain<'a>(
    spread: &str,
    member: &'a IndexedMember,
    node: &'a IndexedNode,
) -> Domain<'a> {
    let region = &node.location().region;
    let domain = match spread {
        "cluster" => Some(Domain::Named(None, member.name())),
        "city" => region
            .city
            .as_ref()
            .map(|city| Domain::Named(region.country, city.key())),
        "state" => region.state.map(Domain::State),
        "country" => region.country.map(Domain::Country),
        "continent" => region.continent.map(Domain::Continent),
        key => {
            return node
                .labels()
                .get(key)
                .map_or(Domain::Unknown(None), |value| Domain::Named(None, value));
        }
    };
    domain.unwrap_or(Domain::Unknown(region.country))
}
