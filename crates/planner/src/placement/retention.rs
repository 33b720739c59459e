//! Corrects a schedule for nodes that have a selection label but no longer match the selection.

use std::collections::HashSet;

use crate::cache::MemberCache;
use landfall_scheduler::ScheduleResult;

use super::{context::PlanContext, member_context::MemberContext};
use crate::{CompiledSpec, spec::compute_node_label_key};

/// Adds to `result` the labeled nodes whose location has become invalid or unknown. Then deselects
/// the members in which pods can run although no node is selected, so that stopping those pods
/// passes the removal limit.
pub(super) fn reconcile_with_node_labels(
    context: &PlanContext<'_>,
    spec: &CompiledSpec,
    result: &mut ScheduleResult,
) {
    // The scheduler keeps a member whose nodes are not listed yet, which must not cancel its
    // pending removal.
    if let Some(removals) = context.previous.removals {
        result.retain_members(|name, _| {
            let is_synced = context
                .cache
                .member(name)
                .is_some_and(MemberCache::has_synced);
            is_synced || !removals.is_pending(name)
        });
    }
    let Some(label_key) = compute_node_label_key(context.owner(), spec) else {
        return;
    };
    let mut deselected = HashSet::new();
    for member in context
        .members
        .iter()
        .filter(|member| is_placed_and_selected(member))
    {
        let selected_count = result
            .members
            .get(member.name)
            .map_or(0, |allocation| allocation.node_counts.selected);
        // Scanning nodes is proportional to the fleet's size, so it is limited to members that have
        // lost one.
        if member
            .previous
            .is_some_and(|entry| 0 < selected_count && entry.node_count() <= selected_count)
        {
            continue;
        }
        let counted_nodes = result
            .members
            .get(member.name)
            .map_or(&[][..], |allocation| &allocation.counted_nodes);
        let retained_count = context
            .list_labeled_nodes(member, &label_key)
            .filter(|node| {
                spec.selection.has_uncounted_selector()
                    && spec.selection.is_undecidable(node)
                    && !counted_nodes.contains(node.name())
            })
            .count() as u32;
        if retained_count > 0 {
            result
                .members
                .entry(member.name.clone())
                .or_default()
                .node_counts
                .selected += retained_count;
        } else if selected_count == 0 && context.has_usable_node(member, &spec.selection) {
            deselected.insert(member.name);
        }
    }
    if !deselected.is_empty() {
        result.retain_members(|name, _| !deselected.contains(name));
    }
}

fn is_placed_and_selected(member: &MemberContext<'_>) -> bool {
    member.owned.newest_labels.is_some()
        && member.cache.has_synced()
        && member.is_selected
        && !member.is_draining()
}
