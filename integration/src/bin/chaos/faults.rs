//! The faults and user edits that the chaos run injects.

use fastrand::Rng;
use landfall_lab::*;

use crate::{
    harness::Harness,
    mistakes::Mistake,
    nodes::{MEMBERS, NODES, NodeSpec},
    operator,
    workload::{NAMESPACE, WORKLOAD_NAMES, WorkloadSpec},
};

/// One step of a round. A `&str` is a workload's name, and a `usize` is a member's index.
#[derive(Debug)]
pub enum Fault {
    Edit(&'static str, WorkloadSpec),
    Delete(&'static str),
    /// Another client deletes the workload in one member.
    Drift(&'static str, usize),
    /// Another client annotates the workload in one member.
    Annotate(&'static str, usize),
    FailNode(&'static NodeSpec),
    FlapNode(&'static NodeSpec),
    Cordon(&'static NodeSpec),
    MemberNetwork(usize, NetworkFault),
    HubNetwork(NetworkFault),
    KillLeader,
    SuspendLeader,
    Mistake(Mistake),
    /// Reverts the mistakes so far, before the end of the round does.
    RevertMistakes,
}

/// A change to the proxy in front of an API server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NetworkFault {
    Refuse,
    Stall,
    Throttle,
    /// Responds to every write with this 5xx status. Reads and watches still succeed.
    FailWrites(u16),
    /// Withholds watch events. A later `ExpireWatches` discards them.
    PauseWatches,
    ExpireWatches,
    Drop,
    Clear,
}

impl NetworkFault {
    fn random(rng: &mut Rng) -> Self {
        use NetworkFault::*;
        let choices = [
            Refuse,
            Refuse,
            Stall,
            Throttle,
            FailWrites([500, 502, 503, 504][rng.usize(..4)]),
            PauseWatches,
            ExpireWatches,
            ExpireWatches,
            Drop,
            Clear,
        ];
        choices[rng.usize(..choices.len())]
    }

    fn inject(self, proxy: &Proxy) {
        match self {
            Self::Refuse => proxy.refuse_connections(),
            Self::Stall => proxy.stall_traffic(),
            Self::Throttle => proxy.throttle_requests(),
            Self::FailWrites(status) => proxy.fail_writes("", status, &[]),
            Self::PauseWatches => proxy.pause_watches(),
            Self::ExpireWatches => proxy.expire_watches(),
            Self::Drop => proxy.drop_connections(),
            Self::Clear => proxy.clear_faults(),
        }
    }
}

impl Fault {
    /// Generates a random step other than a mistake.
    pub fn random(rng: &mut Rng) -> Self {
        let name = WORKLOAD_NAMES[rng.usize(..WORKLOAD_NAMES.len())];
        let member = rng.usize(..MEMBERS.len());
        let node = &NODES[rng.usize(..NODES.len())];
        match rng.u8(..100) {
            0..18 => Self::Edit(name, WorkloadSpec::random(rng)),
            18..23 => Self::Delete(name),
            23..27 => Self::Drift(name, member),
            27..31 => Self::Annotate(name, member),
            31..45 => Self::FailNode(node),
            45..50 => Self::FlapNode(node),
            50..56 => Self::Cordon(node),
            56..80 => Self::MemberNetwork(member, NetworkFault::random(rng)),
            80..83 => Self::RevertMistakes,
            83..92 => Self::HubNetwork(NetworkFault::random(rng)),
            92..98 => Self::KillLeader,
            _ => Self::SuspendLeader,
        }
    }

    /// Returns the category that the final summary counts this fault under.
    pub fn category(&self) -> &'static str {
        match self {
            Self::Edit(..) | Self::Delete(_) => "edits",
            Self::Drift(..) | Self::Annotate(..) => "changes in members",
            Self::FailNode(_) | Self::FlapNode(_) | Self::Cordon(_) => "node faults",
            Self::MemberNetwork(..) => "member network faults",
            Self::HubNetwork(_) => "hub network faults",
            Self::KillLeader | Self::SuspendLeader => "leader faults",
            Self::Mistake(mistake) => mistake.category(),
            Self::RevertMistakes => "early reverts",
        }
    }

    /// Injects the fault, and records it in the current round of `harness`.
    pub async fn inject(self, harness: &mut Harness) {
        harness.round.has_leader_fault |= matches!(
            self,
            Self::HubNetwork(_) | Self::KillLeader | Self::SuspendLeader
        );
        let members = &harness.fleet.members;
        let format_path = |name| format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{name}");
        match self {
            Self::Edit(name, spec) => harness.edit_workload(name, Some(spec)).await,
            Self::Delete(name) => harness.edit_workload(name, None).await,
            Self::Drift(name, member) => {
                if members[member]
                    .request("DELETE", &format_path(name), &Value::Null)
                    .await
                    .is_success()
                {
                    harness.round.drifted_workloads.insert(name);
                }
            }
            Self::Annotate(name, member) => {
                let patch = json!({"metadata": {"annotations": {"example.com/note": "mine"}}});
                let response = members[member]
                    .request("PATCH", &format_path(name), &patch)
                    .await;
                if response.is_success() {
                    harness
                        .annotated_uids
                        .insert(as_str(&response.parse_json()["metadata"]["uid"]).into());
                }
            }
            Self::FailNode(node) | Self::FlapNode(node) => {
                harness.round.faulted_nodes.insert(node.name);
                members[node.member_index]
                    .mark_node_unreachable(node.name)
                    .await;
                if matches!(self, Self::FlapNode(_)) {
                    members[node.member_index].mark_node_ready(node.name).await;
                }
            }
            Self::Cordon(node) => {
                harness.round.faulted_nodes.insert(node.name);
                members[node.member_index]
                    .set_node_cordoned(node.name, true)
                    .await;
            }
            Self::MemberNetwork(member, fault) => {
                harness.round.faulted_members.insert(member);
                // A stall would mask a refusal, so each of these faults replaces the previous ones.
                if matches!(
                    fault,
                    NetworkFault::Refuse | NetworkFault::Stall | NetworkFault::Clear
                ) {
                    harness.proxies[member].clear_faults();
                    harness.round.refused_members.remove(&member);
                }
                if fault == NetworkFault::Refuse {
                    harness.round.refused_members.insert(member);
                }
                fault.inject(&harness.proxies[member]);
            }
            Self::HubNetwork(fault) => fault.inject(&harness.hub_proxy),
            Self::KillLeader => {
                let leader = harness.find_leader_index();
                harness.replicas[leader].assert_running();
                harness.replicas[leader].kill();
                harness.respawn_replica(leader);
            }
            Self::SuspendLeader => harness.replicas[harness.find_leader_index()].suspend(),
            Self::Mistake(mistake) => operator::make_mistake(harness, mistake).await,
            Self::RevertMistakes => operator::revert_mistakes(harness).await,
        }
    }
}
