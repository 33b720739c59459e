//! The assignment of selected nodes to counted selectors. Each node is assigned to exactly one
//! selector.

use foldhash::HashMap;

use super::candidate::CandidateMember;
use crate::{
    FilterFailure, IndexedNode, NodeName, NodeSelection,
    selection::{CountedSelector, SpreadDomain},
};

/// A node that is selected, or being considered, for a counted selector.
#[derive(Clone, Copy)]
pub(super) struct SelectedNode<'a> {
    pub candidate: &'a CandidateMember<'a>,
    pub name: &'a NodeName,
    /// `None` if the node is deleted or its member is not listed. Such a node is assumed to match
    /// every selector.
    pub node: Option<&'a IndexedNode>,
}

impl<'a> SelectedNode<'a> {
    pub fn new(candidate: &'a CandidateMember<'a>, node: &'a IndexedNode) -> Self {
        Self {
            candidate,
            name: node.name(),
            node: Some(node),
        }
    }

    pub fn spread_domain(&self, selector: &CountedSelector) -> SpreadDomain<'a> {
        let Some(spread) = &selector.spread else {
            return SpreadDomain::All;
        };
        let location = self.node.map_or(
            &*self.candidate.member.attributes().location,
            IndexedNode::location,
        );
        spread.compute_domain(self.candidate.index, &location.region, |key| {
            self.node?.labels().get(key)
        })
    }
}

/// A matching of nodes to counted selectors. A `selector_index` is an index into
/// `selection.counted`.
pub(super) struct NodeAssignments<'a> {
    pub selection: &'a NodeSelection,
    /// Each node with its selector index, in assignment order.
    entries: Vec<(SelectedNode<'a>, usize)>,
    by_member: HashMap<usize, HashMap<&'a NodeName, Option<&'a IndexedNode>>>,
    count_by_selector: Vec<usize>,
    count_by_domain: HashMap<(usize, SpreadDomain<'a>), usize>,
}

impl<'a> NodeAssignments<'a> {
    pub fn new(selection: &'a NodeSelection) -> Self {
        let count_by_selector = vec![0; selection.counted.len()];
        Self {
            selection,
            entries: Vec::new(),
            by_member: HashMap::default(),
            count_by_selector,
            count_by_domain: HashMap::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &SelectedNode<'a>> {
        self.entries.iter().map(|(selected, _)| selected)
    }

    pub fn get(&self, index: usize) -> (SelectedNode<'a>, usize) {
        self.entries[index]
    }

    pub fn contains(&self, candidate: &CandidateMember<'_>, name: &NodeName) -> bool {
        self.by_member
            .get(&candidate.index)
            .is_some_and(|nodes| nodes.contains_key(name))
    }

    pub fn nodes_in_member(
        &self,
        candidate: &CandidateMember<'_>,
    ) -> impl Iterator<Item = Option<&'a IndexedNode>> {
        self.by_member
            .get(&candidate.index)
            .into_iter()
            .flat_map(|nodes| nodes.values().copied())
    }

    /// Returns how many more nodes the selector needs to satisfy its `count`.
    pub fn remaining_count(&self, selector_index: usize) -> usize {
        self.selection.counted[selector_index]
            .count
            .saturating_sub(self.count_by_selector[selector_index])
    }

    pub fn has_unfilled_selector(&self) -> bool {
        (0..self.count_by_selector.len())
            .any(|selector_index| self.remaining_count(selector_index) > 0)
    }

    pub fn count_in_domain(&self, selector_index: usize, domain: SpreadDomain<'a>) -> usize {
        self.count_by_domain
            .get(&(selector_index, domain))
            .copied()
            .unwrap_or(0)
    }

    /// Checks that `maxPerDomain` allows the selector another node in `domain`.
    pub fn check_domain_limit(
        &self,
        selector_index: usize,
        domain: SpreadDomain<'a>,
    ) -> Result<(), FilterFailure> {
        match self.selection.counted[selector_index].max_per_domain {
            Some(_) if matches!(domain, SpreadDomain::Unknown(_)) => {
                Err(FilterFailure::MissingSpreadDomain)
            }
            Some(max) if self.count_in_domain(selector_index, domain) >= max => {
                Err(FilterFailure::SpreadDomainFull)
            }
            _ => Ok(()),
        }
    }

    /// Whether `selected` could be assigned to the selector, ignoring its `count`.
    pub fn can_assign(&self, selector_index: usize, selected: &SelectedNode<'a>) -> bool {
        let domain = selected.spread_domain(&self.selection.counted[selector_index]);
        self.matches_selector(selector_index, selected)
            && (selected.node.is_none() || self.check_domain_limit(selector_index, domain).is_ok())
    }

    pub fn push(&mut self, selected: SelectedNode<'a>, selector_index: usize) {
        self.by_member
            .entry(selected.candidate.index)
            .or_default()
            .insert(selected.name, selected.node);
        self.adjust_counts(&selected, selector_index, 1);
        self.entries.push((selected, selector_index));
    }

    /// Removes every assignment after the first `len`.
    pub fn truncate(&mut self, len: usize) {
        for (selected, selector_index) in self.entries.split_off(len) {
            self.by_member
                .entry(selected.candidate.index)
                .or_default()
                .remove(selected.name);
            self.adjust_counts(&selected, selector_index, -1);
        }
    }

    pub fn reassign(&mut self, index: usize, target: usize) {
        let (selected, source) = self.entries[index];
        self.adjust_counts(&selected, source, -1);
        self.adjust_counts(&selected, target, 1);
        self.entries[index].1 = target;
    }

    /// Assigns `selected` to any selector that accepts it, moving other nodes between selectors if
    /// necessary. Returns whether it was assigned.
    pub fn try_assign_node(&mut self, selected: SelectedNode<'a>) -> bool {
        if !self.has_unfilled_selector() || self.contains(selected.candidate, selected.name) {
            return false;
        }
        let selector_index =
            self.find_augmenting_path(&selected, &mut vec![false; self.count_by_selector.len()]);
        selector_index
            .inspect(|selector_index| self.push(selected, *selector_index))
            .is_some()
    }

    /// Finds and applies one augmenting path of the bipartite matching. Returns the selector that
    /// can then accept `selected`.
    fn find_augmenting_path(
        &mut self,
        selected: &SelectedNode<'a>,
        visited: &mut [bool],
    ) -> Option<usize> {
        let budget = selected.candidate.budget;
        if !budget.try_charge(visited.len() / 4) {
            return None;
        }
        let unfilled = (0..visited.len()).find(|index| {
            !visited[*index]
                && self.remaining_count(*index) > 0
                && self.can_assign(*index, selected)
        });
        if unfilled.is_some() {
            return unfilled;
        }
        let unvisited: Vec<_> = (0..visited.len())
            .filter(|index| !visited[*index] && self.matches_selector(*index, selected))
            .collect();
        for selector_index in unvisited {
            if std::mem::replace(&mut visited[selector_index], true)
                || visited.iter().all(|visited| *visited)
            {
                continue;
            }
            if !budget.try_charge(self.entries.len() / 4) {
                return None;
            }
            let selector = &self.selection.counted[selector_index];
            let full_domain = (!self.can_assign(selector_index, selected))
                .then(|| selected.spread_domain(selector));
            for index in 0..self.entries.len() {
                let (other, assigned_to) = self.entries[index];
                let frees_domain = |domain| {
                    !matches!(domain, SpreadDomain::Unknown(_))
                        && other.spread_domain(selector) == domain
                };
                if assigned_to == selector_index
                    && full_domain.is_none_or(frees_domain)
                    && let Some(target) = self.find_augmenting_path(&other, visited)
                {
                    self.reassign(index, target);
                    return Some(selector_index);
                }
            }
        }
        None
    }

    pub fn matches_selector(&self, selector_index: usize, selected: &SelectedNode<'a>) -> bool {
        let area_steps = self.selection.counted[selector_index]
            .area
            .estimate_match_steps();
        if !selected.candidate.budget.try_charge_matches(1, area_steps) {
            return false;
        }
        let area = &self.selection.counted[selector_index].area;
        selected.node.is_none_or(|node| {
            match self
                .selection
                .check_node([area], node.location(), node.labels())
            {
                Ok(()) => true,
                // The search for new nodes never offers such a node, so it was selected before.
                Err(FilterFailure::LocationUnknown) => self.selection.is_undecidable(node),
                Err(_) => false,
            }
        })
    }

    fn adjust_counts(&mut self, selected: &SelectedNode<'a>, selector_index: usize, delta: isize) {
        let domain_count = self
            .count_by_domain
            .entry((
                selector_index,
                selected.spread_domain(&self.selection.counted[selector_index]),
            ))
            .or_default();
        *domain_count = domain_count.saturating_add_signed(delta);
        self.count_by_selector[selector_index] =
            self.count_by_selector[selector_index].saturating_add_signed(delta);
    }
}
