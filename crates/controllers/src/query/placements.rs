//! Queries for SelectiveDeployments: paged lists, and one in detail down to each node.

use std::{
    collections::BTreeSet,
    iter,
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use jiff::Timestamp;
use landfall_api::{
    deployment::{PlacementStatus, SelectiveDeploymentStatus},
    report::{
        MemberPlacementReport, Page, PageCursor, PlacementDetail, PlacementFilter, PlacementQuery,
        PlacementSummary, PlacementTotals, SelectedNodeReport, Visibility,
    },
};
use landfall_multicluster::ObjectKey;
use landfall_planner::cache::FleetCache;

use super::{
    outline::build_outline,
    selection::{group_pods_by_node, is_named_node_selected, list_current_nodes, list_placements},
};
use crate::{
    context::Context,
    state::{ControllerState, DeploymentEntry},
};

/// The fields of a SelectiveDeployment that its summary is formatted from.
struct DeploymentSnapshot {
    key: ObjectKey,
    generation: i64,
    creation_timestamp: Timestamp,
    is_terminating: bool,
    status: Option<Arc<SelectiveDeploymentStatus>>,
}

/// Lists the namespaces that have a SelectiveDeployment, with one lookup for each namespace.
pub fn list_tenants(state: &ControllerState) -> BTreeSet<String> {
    let find_next_namespace = |key: &&ObjectKey| {
        let upper_bound =
            ObjectKey::new(key.namespace.clone(), &*char::MAX.encode_utf8(&mut [0; 4]));
        state
            .deployments
            .range(upper_bound..)
            .next()
            .map(|(key, _)| key)
    };
    iter::successors(state.deployments.keys().next(), find_next_namespace)
        .map(|key| key.namespace.to_string())
        .collect()
}

/// Lists one page of the SelectiveDeployments that match `filter`. `build_item` receives each one's
/// summary, and its placements in the members that `filter` selects.
pub fn list_deployments<T>(
    context: &Context,
    filter: &PlacementFilter,
    cursor: &PageCursor,
    build_item: impl Fn(PlacementSummary, &[PlacementStatus]) -> T,
) -> Page<T> {
    let page = snapshot_deployments(&context.state.lock(), filter, cursor);
    page.map(|snapshot| {
        build_item(
            snapshot.to_summary(),
            list_placements(snapshot.status.as_deref(), filter.cluster.as_deref()),
        )
    })
}

fn snapshot_deployments(
    state: &ControllerState,
    filter: &PlacementFilter,
    cursor: &PageCursor,
) -> Page<DeploymentSnapshot> {
    let (namespace, name) = cursor.split_after_key();
    let after = ObjectKey::new(namespace, name);
    let list_after = |key: ObjectKey| state.deployments.range((Excluded(key), Unbounded));
    let remaining: Box<dyn Iterator<Item = _>> = match &filter.namespaces {
        None => Box::new(list_after(after)),
        Some(namespaces) => Box::new(namespaces.iter().flat_map(|namespace| {
            list_after(after.clone().max(ObjectKey::new(namespace, "")))
                .take_while(move |(key, _)| key.namespace == namespace)
        })),
    };
    let matching = remaining.filter(|(key, entry)| {
        let placements =
            list_placements(entry.status().map(Arc::as_ref), filter.cluster.as_deref());
        let selects_node = |node: &str| {
            placements.iter().any(|placement| {
                is_named_node_selected(&state.cache, key, &placement.cluster, node)
            })
        };
        (filter.cluster.is_none() || !placements.is_empty())
            && filter.node.as_deref().is_none_or(selects_node)
    });
    cursor
        .take_page(matching, |(key, _)| key.to_string())
        .map(|(key, entry)| DeploymentSnapshot::new(key, entry))
}

/// Returns the SelectiveDeployment that `query` names, with the selected nodes of each placement.
pub fn get_deployment_detail(context: &Context, query: &PlacementQuery) -> Option<PlacementDetail> {
    let key = ObjectKey::new(&query.namespace, &query.name);
    let state = context.state.lock();
    let entry = state.deployments.get(&key)?;
    let snapshot = DeploymentSnapshot::new(&key, entry);
    let spec = entry
        .parsed
        .as_ref()
        .and_then(|parsed| parsed.compiled_spec())
        .cloned();
    let placements = list_placements(snapshot.status.as_deref(), query.cluster.as_deref());
    let selected_nodes: Vec<_> = placements
        .iter()
        .map(|placement| {
            count_pods_on_selected_nodes(&state.cache, &key, placement, query.visibility)
        })
        .collect();
    drop(state);

    let (selectors, exclude) = spec
        .map(|spec| (spec.content.selectors.clone(), spec.content.exclude.clone()))
        .unwrap_or_default();
    Some(PlacementDetail {
        summary: snapshot.to_summary(),
        conditions: snapshot
            .status
            .as_ref()
            .map(|status| status.conditions.clone())
            .unwrap_or_default(),
        areas: selectors
            .iter()
            .map(|selector| build_outline(&selector.area))
            .collect(),
        excluded: exclude.iter().map(build_outline).collect(),
        selectors,
        exclude,
        placements: iter::zip(placements, selected_nodes)
            .map(|(placement, selected)| MemberPlacementReport {
                status: placement.clone(),
                selected,
            })
            .collect(),
    })
}

fn count_pods_on_selected_nodes(
    cache: &FleetCache,
    key: &ObjectKey,
    placement: &PlacementStatus,
    visibility: Visibility,
) -> Vec<SelectedNodeReport> {
    let pods_by_node = group_pods_by_node(cache, key, &placement.cluster);
    let nodes = match visibility {
        Visibility::Fleet => list_current_nodes(cache, key, &placement.cluster),
        Visibility::StatusOnly => placement.nodes.iter().map(String::as_str).collect(),
    };
    let reports = nodes.into_iter().map(|node| {
        let pods = pods_by_node.get(node).map_or(&[][..], Vec::as_slice);
        SelectedNodeReport {
            name: node.into(),
            pods: pods.len() as u32,
            ready_pods: pods.iter().filter(|pod| pod.ready).count() as u32,
        }
    });
    reports.collect()
}

impl DeploymentSnapshot {
    fn new(key: &ObjectKey, entry: &DeploymentEntry) -> Self {
        Self {
            key: key.clone(),
            generation: entry.metadata.generation,
            creation_timestamp: entry.metadata.creation_timestamp,
            is_terminating: entry.metadata.is_terminating(),
            status: entry.status().cloned(),
        }
    }

    fn to_summary(&self) -> PlacementSummary {
        let empty_status = SelectiveDeploymentStatus::default();
        let status = self.status.as_deref().unwrap_or(&empty_status);
        let ready_condition = status
            .conditions
            .iter()
            .find(|condition| condition.type_ == "Ready");
        let (ready, reason, message) = match ready_condition {
            _ if self.is_terminating => (
                false,
                "Deleting",
                "its objects are being deleted from the members",
            ),
            Some(condition) if status.observed_generation == self.generation => (
                condition.status == "True",
                &*condition.reason,
                &*condition.message,
            ),
            _ => (false, "Pending", "the latest spec has not been planned yet"),
        };
        PlacementSummary {
            namespace: self.key.namespace.to_string(),
            name: self.key.name.to_string(),
            created: Some(self.creation_timestamp),
            generation: self.generation,
            observed_generation: status.observed_generation,
            ready,
            reason: reason.into(),
            message: message.into(),
            revision: status.revision,
            phase: status.rollout.as_ref().map(|rollout| rollout.phase.clone()),
            totals: PlacementTotals {
                clusters: status.clusters,
                ready_clusters: status.ready_clusters,
                updated_clusters: status
                    .rollout
                    .as_ref()
                    .map_or(0, |rollout| rollout.updated_clusters),
                node_count: status.node_count,
                ready_pods: status.ready_pods,
                desired_pods: status.desired_pods,
            },
        }
    }
}
