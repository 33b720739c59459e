//! Queries for members, their nodes, and their orphaned objects.

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Unbounded},
};

use landfall_api::{
    deployment::LocalReference,
    report::{
        ClusterReport, LocationReport, LocationSourceReport, NodeReport, OrphanReport, Page,
        PageCursor, ResourcesReport,
    },
};
use landfall_geo::{Location, LocationSource, Point};
use landfall_planner::cache::MemberCache;
use landfall_scheduler::{
    IndexedMember, IndexedNode, MemberHealth, MemberName, NodeName, Resources,
};

use crate::{
    context::Context,
    member_cluster::{describe_health, format_location},
    state::ControllerState,
};

/// Lists one page of members, by name.
pub fn list_clusters(state: &ControllerState, cursor: &PageCursor) -> Page<ClusterReport> {
    let remaining = state
        .cache
        .members()
        .range::<str, _>((Excluded(cursor.after.as_str()), Unbounded));
    let members =
        remaining.filter_map(|(name, cached)| Some((state.cache.index().member(name)?, cached)));
    cursor
        .take_page(members, |(indexed, _)| indexed.name().to_string())
        .map(|(indexed, cached)| describe_cluster(state, indexed, cached))
}

/// Returns the member `name`.
pub fn get_cluster(state: &ControllerState, name: &str) -> Option<ClusterReport> {
    Some(describe_cluster(
        state,
        state.cache.index().member(name)?,
        state.cache.member(name)?,
    ))
}

fn describe_cluster(
    state: &ControllerState,
    indexed: &IndexedMember,
    cached: &MemberCache,
) -> ClusterReport {
    let name = indexed.name();
    let attributes = indexed.attributes();
    let cause = describe_health(cached);
    let node_points = indexed
        .nodes()
        .filter_map(|node| Some((node.name(), node.location().point?)));
    let point = attributes.location.point.or_else(|| {
        node_points
            .min_by_key(|(name, _)| *name)
            .map(|(_, point)| point)
    });
    ClusterReport {
        name: name.to_string(),
        labels: attributes.labels.clone(),
        ready: cached.is_ready(),
        reason: cause.reason,
        message: cause.message,
        last_contact: state.get_last_contact(name),
        version: state
            .members
            .get(name)
            .and_then(|record| record.registration.version.clone()),
        location: format_location(indexed),
        lat: point.map(Point::lat),
        lon: point.map(Point::lon),
        nodes: indexed.nodes().len() as u32,
        ready_nodes: indexed
            .nodes()
            .filter(|node| is_node_ready(indexed, node))
            .count() as u32,
        held: cached.is_held(),
        draining: attributes.draining,
    }
}

fn is_node_ready(member: &IndexedMember, node: &IndexedNode) -> bool {
    member.health() == MemberHealth::Ready && node.record().ready
}

/// The fields of a node that its report is formatted from.
pub struct NodeSnapshot {
    member: MemberName,
    name: NodeName,
    is_ready: bool,
    is_cordoned: bool,
    location: Location,
    available: Resources,
}

/// Copies one page of the nodes of `only_member`, or of all members, by member and name. Only the
/// members on the page have their nodes sorted.
pub fn snapshot_nodes(
    state: &ControllerState,
    only_member: Option<&str>,
    cursor: &PageCursor,
) -> Page<NodeSnapshot> {
    let (after_member, after_node) = cursor.split_after_key();
    let members = state
        .cache
        .index()
        .members()
        .skip_while(|member| member.name().as_str() < after_member);
    let remaining = members
        .filter(|member| only_member.is_none_or(|name| member.name().as_str() == name))
        .flat_map(|member| {
            let is_after_cursor = |node: &&IndexedNode| {
                member.name().as_str() != after_member || node.name().as_str() > after_node
            };
            let mut nodes: Vec<_> = member.nodes().filter(is_after_cursor).collect();
            nodes.sort_unstable_by_key(|node| node.name());
            nodes.into_iter().map(move |node| (member, node))
        });
    let page = cursor.take_page(remaining, |(member, node)| {
        format!("{}/{}", member.name(), node.name())
    });
    page.map(|(member, node)| NodeSnapshot {
        member: member.name().clone(),
        name: node.name().clone(),
        is_ready: is_node_ready(member, node),
        is_cordoned: node.record().cordoned,
        location: node.location().clone(),
        available: node.available_resources(),
    })
}

impl NodeSnapshot {
    /// Formats the node for the HTTP API.
    pub fn into_report(self) -> NodeReport {
        NodeReport {
            cluster: self.member.to_string(),
            name: self.name.to_string(),
            ready: self.is_ready,
            cordoned: self.is_cordoned,
            location: describe_location(&self.location),
            available_resources: ResourcesReport {
                cpu_millis: self.available.cpu_millis,
                memory_bytes: self.available.memory_bytes,
                pods: self.available.pods,
                other: self
                    .available
                    .other_resources()
                    .map(|(name, amount)| (name.into(), amount))
                    .collect(),
            },
        }
    }
}

fn describe_location(location: &Location) -> LocationReport {
    let region = &location.region;
    LocationReport {
        source: match location.source {
            LocationSource::Node => LocationSourceReport::Node,
            LocationSource::EdgeNet => LocationSourceReport::EdgeNet,
            LocationSource::Member => LocationSourceReport::Member,
            LocationSource::Unknown => LocationSourceReport::Unknown,
        },
        lat: location.point.map(Point::lat),
        lon: location.point.map(Point::lon),
        city: region.city.as_ref().map(ToString::to_string),
        state: region.state.as_ref().map(ToString::to_string),
        country: region.country.as_ref().map(ToString::to_string),
        continent: region.continent.as_ref().map(ToString::to_string),
        problem: location.problem.as_deref().map(String::from),
    }
}

/// Lists the orphaned objects, grouped by member and former owner.
pub fn list_orphans(context: &Context) -> Vec<OrphanReport> {
    let state = context.state.lock();
    let orphans: Vec<_> = state
        .list_orphans()
        .filter_map(|(member, namespace, id, labels)| {
            let identity = state.cache.member(member)?.identity()?.clone();
            let group = (
                member.clone(),
                identity,
                namespace.clone(),
                labels.owner.clone(),
                labels.owner_uid.clone(),
            );
            Some((group, id.clone()))
        })
        .collect();
    drop(state);

    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (group, id) in orphans {
        groups.entry(group).or_default().push(LocalReference {
            kind: id.kind.name.to_string(),
            name: id.name.to_string(),
        });
    }
    let reports = groups.into_iter().map(
        |((member, identity, namespace, owner, owner_uid), mut objects)| {
            objects.sort();
            OrphanReport {
                cluster: member.to_string(),
                identity: identity.into(),
                namespace: namespace.into(),
                owner: owner.into(),
                owner_uid: owner_uid.into(),
                objects,
            }
        },
    );
    reports.collect()
}
