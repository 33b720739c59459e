//! The record of one round, which the checks compare with the members' audit logs.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{
    mistakes::Mistake,
    nodes::{NodeSpec, list_member_nodes},
    pods::PodRecord,
    workload::{WorkloadSpec, WorkloadVersion},
};

/// An approval that the run gave for removing a workload from a member.
pub struct Approval {
    pub workload: &'static str,
    pub member: usize,
    pub given_at: Timestamp,
}

/// The edits, mistakes and faults since the fleet last converged.
#[derive(Default)]
pub struct Round {
    pub started_at: Timestamp,
    pub faults_cleared_at: Timestamp,
    /// The pods that were running when the round started.
    pub pods_before: Vec<PodRecord>,
    /// The number of versions that were applied before the round.
    pub first_version: usize,
    pub drifted_workloads: BTreeSet<&'static str>,
    pub faulted_nodes: BTreeSet<&'static str>,
    pub faulted_members: BTreeSet<usize>,
    /// The members whose proxy currently refuses connections.
    pub refused_members: BTreeSet<usize>,
    /// Whether a leader may have lost a status that it had not written yet.
    pub has_leader_fault: bool,
    /// Every mistake, including those that are reverted.
    pub mistakes: Vec<Mistake>,
    /// The number of `mistakes` that are reverted.
    pub reverted_count: usize,
    /// The specs that were applied with a typo.
    pub mistyped_versions: Vec<WorkloadVersion>,
    pub approvals: Vec<Approval>,
    /// The path of the snapshot that [`Mistake::HubRestore`] restores.
    pub hub_snapshot: Option<String>,
}

impl Round {
    /// Lists the mistyped specs of the workload `name`.
    pub fn list_mistyped_specs(&self, name: &str) -> impl Iterator<Item = &WorkloadSpec> {
        self.mistyped_versions
            .iter()
            .filter(move |version| version.name == name)
            .filter_map(|version| version.spec.as_ref())
    }

    /// Returns whether the location of `node` was mistyped.
    pub fn has_mistyped_location(&self, node: &NodeSpec) -> bool {
        self.mistakes.iter().any(|mistake| {
            matches!(
                mistake,
                Mistake::WrongLocation(other) | Mistake::InvalidLocation(other)
                    if other.name == node.name
            )
        })
    }

    /// Returns whether `member` lost the label by which the workloads select it.
    pub fn has_lost_label(&self, member: usize) -> bool {
        self.mistakes.iter().any(|mistake| {
            matches!(
                mistake,
                Mistake::MemberLabel(other) | Mistake::RecreatedSecret(other) if *other == member
            )
        })
    }

    /// Returns whether a mistake may have changed which nodes `count` selects for the workload
    /// `name`.
    pub fn may_move_counted_pods(&self, name: &str) -> bool {
        let affects_all_workloads = |mistake: &Mistake| {
            !matches!(mistake, Mistake::Spec { .. } | Mistake::OverrideValue(_))
        };
        self.mistakes.iter().any(affects_all_workloads)
            || self.list_mistyped_specs(name).next().is_some()
    }

    /// Returns whether the hub may have lost its record of a deletion.
    pub fn may_have_orphans(&self) -> bool {
        self.mistakes
            .iter()
            .any(|mistake| matches!(mistake, Mistake::HubRestore | Mistake::RecreatedSecret(_)))
    }

    /// Returns whether a node of `member` failed or was cordoned.
    pub fn has_faulted_node(&self, member: usize) -> bool {
        list_member_nodes(member).any(|node| self.faulted_nodes.contains(node.name))
    }

    /// Returns whether `node` was outside the selection of `spec` while another node of its member
    /// was inside, so that a pod moves within the member.
    pub fn moves_pod_within_member(&self, spec: &WorkloadSpec, node: &NodeSpec) -> bool {
        (!spec.selects_node(node) || self.has_mistyped_location(node))
            && list_member_nodes(node.member_index)
                .any(|other| other.name != node.name && spec.selects_node(other))
    }
}
