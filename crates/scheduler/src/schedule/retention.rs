//! Ranks previously selected nodes, to choose which to keep when a spec change lowers `count`.

use foldhash::HashMap;

use super::assignments::{NodeAssignments, SelectedNode};
use crate::{IndexedNode, MemberHealth};

/// Returns `previous_nodes` in assignment order: the `count` highest-ranked nodes of each selector,
/// followed by all of `previous_nodes` in their given order. A node may therefore appear more than
/// once.
///
/// One node of each spread domain ranks before a second node of any domain. Within that order,
/// schedulable nodes of reachable members rank first, then nearer nodes, then nodes that already
/// run a pod of the request.
pub(super) fn order_by_retention_priority<'a>(
    previous_nodes: &[SelectedNode<'a>],
    assignments: &NodeAssignments<'a>,
) -> Vec<SelectedNode<'a>> {
    let mut order = Vec::new();
    for (selector_index, selector) in assignments.selection.counted.iter().enumerate() {
        let is_within_budget = |selected: &SelectedNode<'a>| {
            selected.candidate.budget.try_charge(previous_nodes.len())
        };
        if !previous_nodes.first().is_some_and(is_within_budget) {
            break;
        }
        let mut matching: Vec<_> = previous_nodes
            .iter()
            .filter(|selected| assignments.matches_selector(selector_index, selected))
            .collect();
        matching.sort_by_cached_key(|selected| {
            let is_unschedulable = selected.candidate.member.health() != MemberHealth::Ready
                || selected
                    .node
                    .is_none_or(|node| selected.candidate.filter_node(node).is_err());
            let point = selected
                .node
                .map_or(
                    &*selected.candidate.member.attributes().location,
                    IndexedNode::location,
                )
                .point;
            let near = selector.area.near.as_ref().zip(point);
            let has_no_own_pods = selected
                .node
                .and_then(|node| selected.candidate.own_usage_on(node))
                .is_none();
            (
                is_unschedulable,
                near.map(|(near, point)| near.unit_vector.distance_to(point.to_unit_vector())),
                has_no_own_pods,
            )
        });
        let mut round_by_domain = HashMap::default();
        let with_round = |selected: &SelectedNode<'a>| {
            (
                *round_by_domain
                    .entry(selected.spread_domain(selector))
                    .and_modify(|round| *round += 1)
                    .or_insert(0),
                *selected,
            )
        };
        let mut rounds: Vec<(usize, _)> = matching.into_iter().map(with_round).collect();
        rounds.sort_by_key(|(round, _)| *round);
        order.extend(
            rounds
                .into_iter()
                .take(selector.count)
                .map(|(_, selected)| selected),
        );
    }
    order.extend(previous_nodes);
    order
}
