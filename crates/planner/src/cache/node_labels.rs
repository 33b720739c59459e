//! Tracks which of a member's nodes must have which selection labels, and computes the patches.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use landfall_primitives::ObjectKey;
use landfall_scheduler::{IndexedMember, IndexedNode, NodeName};
use smol_str::SmolStr;

use super::ReconcileRequests;
use crate::{
    Problem,
    assignment::{Assignment, NodeLabel},
    flat::{FlatMap, FlatSet},
};

/// The desired and assumed selection labels of one member's nodes.
///
/// A key without a rule stays on its nodes while any pod or pod template selects it.
#[derive(Debug, Default)]
pub(super) struct NodeLabelState {
    /// One rule for each label key that an assignment uses.
    rules: FlatMap<SmolStr, LabelRule>,
    /// Keys that have no rule and that no pod or pod template selects. They are to be removed.
    unused_keys: HashSet<SmolStr>,
    /// Whether a node may have a key without a rule.
    has_unmanaged_keys: bool,
    /// Patches that were sent and that the node watch has not delivered yet.
    assumed: FlatMap<NodeName, NodeLabelPatch>,
    /// The problem of each node whose last patch failed.
    failures: BTreeMap<NodeName, Problem>,
}

/// For each label key, whether to set (`true`) or remove (`false`) it on a node.
pub type NodeLabelPatch = BTreeMap<SmolStr, bool>;

#[derive(Debug)]
struct LabelRule {
    label: NodeLabel,
    /// Nodes that keep the label until the pods that replace theirs are ready.
    retained_nodes: BTreeSet<NodeName>,
    /// The number of assignments that use the label key.
    reference_count: usize,
    /// Nodes whose label differs from the rule and that have not been patched yet.
    pending_nodes: FlatSet<NodeName>,
    /// The SelectiveDeployments to enqueue when `pending_nodes` becomes empty.
    waiting_owners: BTreeSet<ObjectKey>,
    /// Nodes that keep the label although they do not match. A change to another node can end
    /// that.
    unmatched_nodes: FlatSet<NodeName>,
}

impl LabelRule {
    fn selects_node(&self, node: &IndexedNode, nodes: &IndexedMember) -> bool {
        self.label.selects_node(node, nodes)
            || (self.retained_nodes.contains(node.name()) && self.label.selection.matches(node))
    }

    fn track_unmatched_node(&mut self, node: &IndexedNode) {
        if node.selection_labels().get(&self.label.key).is_some()
            && !self.label.selection.matches(node)
        {
            self.unmatched_nodes.insert(node.name().clone());
        } else {
            self.unmatched_nodes.remove(node.name());
        }
    }
}

fn get_node_label(assignment: Option<&Assignment>) -> Option<(&NodeLabel, &BTreeSet<NodeName>)> {
    let Assignment::Run {
        desired,
        scale_down,
    } = assignment?
    else {
        return None;
    };
    Some((desired.node_label.as_ref()?, &scale_down.retained_nodes))
}

/// Lists the selection label keys on `node` whose value is `fleet_id`.
fn list_fleet_keys<'a>(node: &'a IndexedNode, fleet_id: &'a str) -> impl Iterator<Item = &'a str> {
    node.selection_labels()
        .iter()
        .filter(move |(_, value)| *value == fleet_id)
        .map(|(key, _)| key)
}

/// Whether `node` has the label `key`, counting the patches in `assumed` as applied.
fn has_label(
    assumed: &FlatMap<NodeName, NodeLabelPatch>,
    node: &IndexedNode,
    key: &str,
    fleet_id: &str,
) -> bool {
    let assumed = assumed
        .get(node.name())
        .and_then(|assumed| assumed.get(key))
        .copied();
    assumed.unwrap_or_else(|| node.selection_labels().get(key) == Some(fleet_id))
}

impl NodeLabelState {
    /// Replaces the rule of the assignment `previous` with that of `next`, and adds the nodes to
    /// patch to `requests`.
    pub(super) fn replace_rule(
        &mut self,
        previous: Option<&Assignment>,
        next: Option<&Assignment>,
        nodes: &IndexedMember,
        fleet_id: &str,
        requests: &mut ReconcileRequests,
    ) {
        if let Some((label, retained_nodes)) = get_node_label(next) {
            self.unused_keys.remove(&label.key);
            let build_rule = || LabelRule {
                label: label.clone(),
                retained_nodes: retained_nodes.clone(),
                reference_count: 0,
                pending_nodes: FlatSet::default(),
                waiting_owners: BTreeSet::new(),
                unmatched_nodes: FlatSet::default(),
            };
            let rule = self.rules.get_or_insert_with(label.key.clone(), build_rule);
            if rule.reference_count == 0
                || (&rule.label, &rule.retained_nodes) != (label, retained_nodes)
            {
                rule.label = label.clone();
                rule.retained_nodes = retained_nodes.clone();
                let mismatched = nodes.nodes().filter(|node| {
                    rule.selects_node(node, nodes)
                        != has_label(&self.assumed, node, &label.key, fleet_id)
                });
                let mismatched: Vec<_> = mismatched.map(|node| node.name().clone()).collect();
                rule.pending_nodes.extend(mismatched.iter().cloned());
                rule.unmatched_nodes = FlatSet::default();
                for node in nodes.nodes() {
                    rule.track_unmatched_node(node);
                }
                requests.nodes.extend(mismatched);
            }
            rule.reference_count += 1;
        }
        if let Some((label, _)) = get_node_label(previous)
            && let Some(rule) = self.rules.get_mut(&label.key)
        {
            rule.reference_count -= 1;
            if rule.reference_count == 0 {
                self.rules.remove(&label.key);
                self.has_unmanaged_keys = true;
                requests.collect_garbage = true;
            }
        }
    }

    /// Records a change of `node`, and adds the nodes to patch to `requests`.
    pub(super) fn handle_node_update(
        &mut self,
        node: &IndexedNode,
        nodes: &IndexedMember,
        fleet_id: &str,
        requests: &mut ReconcileRequests,
    ) {
        requests.nodes.push(node.name().clone());
        if let Some(assumed) = self.assumed.get_mut(node.name()) {
            assumed.retain(|key, is_set| {
                *is_set != (node.selection_labels().get(key) == Some(fleet_id))
            });
            if assumed.is_empty() {
                self.assumed.remove(node.name());
            }
        }
        for (key, rule) in self.rules.iter_mut() {
            // Pods are evicted from a node only after its label is removed, so that their
            // replacements cannot be scheduled there.
            rule.track_unmatched_node(node);
            let mut affected = vec![node];
            if rule.label.selection.matches(node) {
                affected.extend(
                    rule.unmatched_nodes
                        .iter()
                        .filter_map(|name| nodes.node(name)),
                );
            }
            for node in affected {
                if has_label(&self.assumed, node, key, fleet_id) && !rule.selects_node(node, nodes)
                {
                    rule.pending_nodes.insert(node.name().clone());
                    requests.nodes.push(node.name().clone());
                }
            }
        }
        let has_unmanaged_key =
            list_fleet_keys(node, fleet_id).any(|key| !self.rules.contains_key(key));
        self.has_unmanaged_keys |= has_unmanaged_key;
        requests.collect_garbage |= has_unmanaged_key;
    }

    /// Discards all assumed patches, which a relist makes unreliable. Returns their nodes.
    pub(super) fn clear_assumed(&mut self) -> Vec<NodeName> {
        std::mem::take(&mut self.assumed).keys().cloned().collect()
    }

    /// Whether a node may have a selection label key that no assignment uses.
    pub(super) fn has_unmanaged_keys(&self) -> bool {
        self.has_unmanaged_keys
    }

    /// Computes the patch for `node`, and assumes from now on that the patch is applied.
    pub(super) fn begin_patch(
        &mut self,
        node: &IndexedNode,
        nodes: &IndexedMember,
        fleet_id: &str,
    ) -> NodeLabelPatch {
        // A change of the member's location moves its nodes without a watch event.
        for (_, rule) in self.rules.iter_mut() {
            rule.track_unmatched_node(node);
        }
        let managed = self
            .rules
            .iter()
            .map(|(key, rule)| (key.as_str(), rule.selects_node(node, nodes)));
        let unused = list_fleet_keys(node, fleet_id)
            .filter(|key| self.unused_keys.contains(*key))
            .map(|key| (key, false));
        let mismatched = managed.chain(unused).filter(|(key, is_desired)| {
            *is_desired != has_label(&self.assumed, node, key, fleet_id)
        });
        let patch: NodeLabelPatch = mismatched
            .map(|(key, is_desired)| (key.into(), is_desired))
            .collect();
        if !patch.is_empty() {
            self.assumed
                .get_or_insert_with(node.name().clone(), NodeLabelPatch::new)
                .extend(patch.clone());
        }
        patch
    }

    /// Discards the patch that [`Self::begin_patch`] assumed for the node `name`.
    pub(super) fn forget_patch(&mut self, name: &NodeName) {
        self.assumed.remove(name);
    }

    /// Records the result of reconciling the node `name`.
    /// Returns the SelectiveDeployments that were waiting for the labels.
    pub(super) fn finish_patch(
        &mut self,
        name: &NodeName,
        nodes: &IndexedMember,
        failure: Option<Problem>,
        fleet_id: &str,
    ) -> Vec<ObjectKey> {
        let node = nodes.node(name);
        if node.is_none() {
            self.forget_patch(name);
        }
        let has_failed = failure.is_some();
        match failure {
            Some(failure) => drop(self.failures.insert(name.clone(), failure)),
            None => drop(self.failures.remove(name)),
        }
        let mut unblocked_owners = Vec::new();
        for (key, rule) in self
            .rules
            .iter_mut()
            .filter(|(_, rule)| !rule.pending_nodes.is_empty() || !rule.waiting_owners.is_empty())
        {
            if has_failed
                || node.is_none_or(|node| {
                    rule.selects_node(node, nodes) == has_label(&self.assumed, node, key, fleet_id)
                })
            {
                rule.pending_nodes.remove(name);
            }
            if rule.pending_nodes.is_empty() {
                unblocked_owners.extend(std::mem::take(&mut rule.waiting_owners));
            }
        }
        unblocked_owners
    }

    /// Checks that exactly the selected nodes have the label `key`.
    ///
    /// Returns `None` while patches are pending, and the problem if one failed. In both cases
    /// [`Self::finish_patch`] returns `owner` when the result may have changed.
    pub(super) fn check_label(
        &mut self,
        key: &str,
        owner: &ObjectKey,
        nodes: &IndexedMember,
        fleet_id: &str,
    ) -> Option<Result<(), Problem>> {
        let Some(rule) = self.rules.get_mut(key) else {
            return Some(Ok(()));
        };
        let is_mismatched = |name: &NodeName| {
            nodes.node(name).is_some_and(|node| {
                rule.selects_node(node, nodes)
                    != (node.selection_labels().get(key) == Some(fleet_id))
            })
        };
        let most_severe = self
            .failures
            .iter()
            .filter(|(name, _)| is_mismatched(name))
            .min_by_key(|(_, problem)| problem.reason.severity_rank());
        let result = match most_severe {
            _ if !rule.pending_nodes.is_empty() => None,
            Some((_, problem)) => Some(Err(problem.clone())),
            None => return Some(Ok(())),
        };
        rule.waiting_owners.insert(owner.clone());
        result
    }

    /// Marks for removal each key that has no rule, that no pod selects, and for which
    /// `is_in_template` is false. Returns the nodes that have such a key.
    pub(super) fn collect_unused_keys(
        &mut self,
        nodes: &IndexedMember,
        fleet_id: &str,
        is_in_template: impl Fn(&str) -> bool,
    ) -> Vec<NodeName> {
        let unmanaged: HashSet<_> = nodes
            .nodes()
            .flat_map(|node| list_fleet_keys(node, fleet_id))
            .filter(|key| !self.rules.contains_key(*key))
            .collect();
        self.has_unmanaged_keys = !unmanaged.is_empty();
        self.unused_keys = unmanaged
            .into_iter()
            .filter(|key| !nodes.has_pod_selecting(key) && !is_in_template(key))
            .map(Into::into)
            .collect();
        let stale_nodes = nodes.nodes().filter(|node| {
            list_fleet_keys(node, fleet_id).any(|key| self.unused_keys.contains(key))
        });
        stale_nodes.map(|node| node.name().clone()).collect()
    }
}
