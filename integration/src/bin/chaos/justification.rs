//! Decides whether guarantee 1 allows one removal, from the record of its round.

use jiff::{SignedDuration, Timestamp};

use crate::{
    nodes::{MEMBERS, NodeSpec, list_member_nodes},
    pods::PodRecord,
    round::Round,
    workload::{WorkloadSpec, WorkloadVersion},
};

/// The maximum lag of this program's pod watch behind Landfall's.
const MAX_WATCH_LAG: SignedDuration = SignedDuration::from_secs(1);

/// Why a removal is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Justification {
    Deletion,
    Exclusion,
    Approval,
    Replacement,
    /// The member was deselected while another stayed selected. The caller must check the count.
    WithinLimit,
    /// An edit dropped the object from the manifests.
    DroppedManifest,
    /// The pod's node left the selection, and its member keeps the workload on another node.
    MovedWithinMember,
    /// No ready pod was lost.
    NoReadyPod,
}

/// What happened to one workload in a round.
pub struct WorkloadHistory<'a> {
    pub name: &'a str,
    pub round: &'a Round,
    /// The intended versions, starting with the one that was current when the round started.
    pub versions: Vec<&'a WorkloadVersion>,
    pub pods: Vec<&'a PodRecord>,
    /// The members in which Landfall created the Deployment, with the time.
    pub creations: Vec<(usize, Timestamp)>,
    /// The members in which Landfall evicted a pod.
    pub members_with_evictions: Vec<usize>,
}

impl WorkloadHistory<'_> {
    /// Returns why `member` may lose the workload at `time`.
    pub fn justify_member_removal(&self, member: usize, time: Timestamp) -> Option<Justification> {
        let specs = self.list_specs(time);
        let is_approved = self.round.approvals.iter().any(|approval| {
            approval.workload == self.name && approval.member == member && approval.given_at < time
        });
        let is_deselected = |spec: &WorkloadSpec| self.may_deselect(spec, member);
        let is_counted_choice =
            |spec: &WorkloadSpec| spec.count.is_some() && spec.selects_member(member);
        let selects_other_member = |spec: &WorkloadSpec| {
            (0..MEMBERS.len()).any(|other| other != member && spec.selects_member(other))
        };
        let keeps_other_member =
            |spec: &&WorkloadSpec| is_deselected(spec) && selects_other_member(spec);
        let is_replaced = |spec: &&WorkloadSpec| {
            (is_counted_choice(spec) || keeps_other_member(spec))
                && self.has_replacement(spec, member, time)
        };
        if self.is_deleted(time) {
            Some(Justification::Deletion)
        } else if list_member_nodes(member).any(|node| is_excluded(&specs, node)) {
            Some(Justification::Exclusion)
        } else if is_approved {
            Some(Justification::Approval)
        } else if specs.iter().any(is_replaced) {
            Some(Justification::Replacement)
        } else if specs.len() > 1
            && specs.iter().copied().any(is_counted_choice)
            && self.may_lack_ready_pod(member)
        {
            Some(Justification::NoReadyPod)
        } else {
            let is_limited = specs.iter().any(keeps_other_member);
            is_limited.then_some(Justification::WithinLimit)
        }
    }

    /// Returns why the ConfigMap may be deleted at `time` from a member that keeps the workload.
    pub fn justify_pruning(&self, time: Timestamp) -> Option<Justification> {
        let specs = self.list_specs(time);
        let is_dropped = specs.iter().any(|spec| !spec.has_config_map);
        is_dropped.then_some(Justification::DroppedManifest)
    }

    /// Returns why the pod `name` may be evicted at `time`. The removal limit allows no eviction: a
    /// member that it admits loses its Deployment instead.
    pub fn justify_eviction(&self, name: &str, time: Timestamp) -> Option<Justification> {
        let specs = self.list_specs(time);
        let was_ready = |pod: &&&PodRecord| pod.name == name && pod.first_ready_at.is_some();
        let Some(pod) = self.pods.iter().find(was_ready) else {
            return Some(Justification::NoReadyPod);
        };
        let is_moved = |spec: &&WorkloadSpec| self.round.moves_pod_within_member(spec, pod.node);
        let is_replaced = specs.iter().any(|spec| spec.count.is_some())
            && self.list_new_pods(time).any(|other| other.name != name);
        if is_excluded(&specs, pod.node) {
            Some(Justification::Exclusion)
        } else if specs.iter().any(is_moved) {
            Some(Justification::MovedWithinMember)
        } else {
            is_replaced.then_some(Justification::Replacement)
        }
    }

    /// Returns whether a user deleted the workload in this round before `time`.
    pub fn is_deleted(&self, time: Timestamp) -> bool {
        self.versions.iter().any(|version| {
            version.spec.is_none() && (self.round.started_at..time).contains(&version.applied_at)
        })
    }

    /// Lists the pods that first became ready in this round, before `time`.
    pub fn list_new_pods(&self, time: Timestamp) -> impl Iterator<Item = &PodRecord> {
        let period = self.round.started_at..time + MAX_WATCH_LAG;
        self.pods.iter().copied().filter(move |pod| {
            pod.first_ready_at
                .is_some_and(|ready_at| period.contains(&ready_at))
        })
    }

    /// Lists the intended and mistyped specs that Landfall may act on at `time`. A fault can delay
    /// its watch, so a later spec does not rule out an earlier one.
    fn list_specs(&self, time: Timestamp) -> Vec<&WorkloadSpec> {
        let intended = self.versions.iter().copied();
        intended
            .chain(&self.round.mistyped_versions)
            .filter(|version| version.name == self.name && version.applied_at < time)
            .filter_map(|version| version.spec.as_ref())
            .collect()
    }

    /// Returns whether `spec` selected no node of `member` at some time in the round. A faulted
    /// node keeps its selection, except under `count`.
    fn may_deselect(&self, spec: &WorkloadSpec, member: usize) -> bool {
        let round = self.round;
        let is_always_selected = |node: &NodeSpec| {
            let is_faulted =
                round.faulted_nodes.contains(node.name) || round.faulted_members.contains(&member);
            let may_be_unfit = is_faulted && spec.count.is_some();
            spec.selects_node(node) && !round.has_mistyped_location(node) && !may_be_unfit
        };
        round.has_lost_label(member) || !list_member_nodes(member).any(is_always_selected)
    }

    /// Returns whether pods in other members had replaced those of `member` at `time`. Without
    /// `count`, only a member that was added in this round is a replacement.
    fn has_replacement(&self, spec: &WorkloadSpec, member: usize, time: Timestamp) -> bool {
        let is_elsewhere = |pod: &&PodRecord| pod.node.member_index != member;
        let mut new_pods = self.list_new_pods(time).filter(is_elsewhere);
        match spec.count {
            Some(count) => {
                new_pods.next().is_some()
                    || self.list_pods_before().filter(is_elsewhere).count() >= count
            }
            None => new_pods.any(|pod| {
                self.creations
                    .iter()
                    .any(|&(other, created_at)| other == pod.node.member_index && created_at < time)
            }),
        }
    }

    fn may_lack_ready_pod(&self, member: usize) -> bool {
        self.round.has_faulted_node(member)
            || self.round.drifted_workloads.contains(self.name)
            || self.members_with_evictions.contains(&member)
            || self.creations.iter().any(|(other, _)| *other == member)
    }

    fn list_pods_before(&self) -> impl Iterator<Item = &PodRecord> {
        let pods = self.round.pods_before.iter();
        pods.filter(|pod| pod.workload == self.name)
    }
}

/// Returns whether one of `specs` excludes `node`, and one has the node's country.
fn is_excluded(specs: &[&WorkloadSpec], node: &NodeSpec) -> bool {
    specs
        .iter()
        .any(|spec| spec.excluded_city == Some(node.city))
        && specs
            .iter()
            .any(|spec| spec.countries.contains(&node.country))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{mistakes::Mistake, round::Approval, workload::CLUSTER_LABEL};

    const NORTH: usize = 0;
    const SOUTH: usize = 1;

    fn build_timestamp(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn build_version(country: &'static str) -> WorkloadVersion {
        let spec = WorkloadSpec {
            countries: vec![country],
            cluster_label_value: CLUSTER_LABEL.1,
            ..WorkloadSpec::default()
        };
        WorkloadVersion {
            name: "ant",
            number: 0,
            spec: Some(spec),
            applied_at: build_timestamp(1),
        }
    }

    /// Judges the removal from `member`, at second 10, of a workload with the intended `countries`.
    fn justify_removal(
        round: &Round,
        countries: &[&'static str],
        member: usize,
    ) -> Option<Justification> {
        let versions: Vec<_> = countries.iter().copied().map(build_version).collect();
        let history = WorkloadHistory {
            name: "ant",
            round,
            versions: versions.iter().collect(),
            pods: Vec::new(),
            creations: Vec::new(),
            members_with_evictions: Vec::new(),
        };
        history.justify_member_removal(member, build_timestamp(10))
    }

    #[test]
    fn typo_that_selects_nothing_justifies_no_removal() {
        let round = Round {
            mistyped_versions: vec![build_version("FI")],
            faulted_members: [NORTH].into(),
            ..Round::default()
        };
        assert_eq!(justify_removal(&round, &["FR"], NORTH), None);
    }

    #[test]
    fn mistyped_member_label_is_subject_to_the_limit_in_that_member_only() {
        let round = Round {
            mistakes: vec![Mistake::MemberLabel(NORTH)],
            ..Round::default()
        };
        let expected = Some(Justification::WithinLimit);
        assert_eq!(justify_removal(&round, &["FR"], NORTH), expected);
        assert_eq!(justify_removal(&round, &["FR"], SOUTH), None);
    }

    #[test]
    fn intended_edit_over_the_limit_needs_an_earlier_approval_for_the_member() {
        let build_approval = |member, second| Approval {
            workload: "ant",
            member,
            given_at: build_timestamp(second),
        };
        let round = Round {
            approvals: vec![build_approval(NORTH, 9), build_approval(SOUTH, 11)],
            ..Round::default()
        };
        let expected = Some(Justification::Approval);
        assert_eq!(justify_removal(&round, &["FR", "JP"], NORTH), expected);
        assert_eq!(justify_removal(&round, &["FR", "JP"], SOUTH), None);
    }
}
