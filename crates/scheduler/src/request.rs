//! The input of [`schedule_request`](crate::schedule_request).

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use landfall_primitives::ObjectKey;

use crate::{MemberName, NodeSelection, PodRequirements, WorkloadRef};

/// The workloads of one owner, and the constraints on where they run.
#[derive(Clone, Debug, Default)]
pub struct SchedulingRequest {
    /// The object on whose behalf the request is made. Reservations and subscriptions are keyed by
    /// it, and share the `Arc` so that each index entry is one pointer.
    pub owner: Arc<ObjectKey>,
    pub selection: Arc<NodeSelection>,
    pub eligible_members: EligibleMembers,
    /// The workloads, in every member that has no entry in `workloads_by_member`.
    pub workloads: Vec<WorkloadRequirements>,
    /// The complete workload list of each member in which overrides change it. Under
    /// [`ReplicaDistribution::Total`], the replica count to divide still comes from `workloads`.
    pub workloads_by_member: BTreeMap<MemberName, Vec<WorkloadRequirements>>,
    pub replica_mode: ReplicaDistribution,
    pub failover: FailoverPolicy,
}

/// The members that the request's cluster selector and tenant permissions allow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum EligibleMembers {
    /// Every member.
    #[default]
    All,
    /// Only the named members.
    Only(Arc<BTreeSet<MemberName>>),
}

impl EligibleMembers {
    /// Whether `member` is eligible.
    pub fn contains(&self, member: &str) -> bool {
        match self {
            Self::All => true,
            Self::Only(members) => members.contains(member),
        }
    }
}

impl FromIterator<MemberName> for EligibleMembers {
    fn from_iter<I: IntoIterator<Item = MemberName>>(members: I) -> Self {
        Self::Only(Arc::new(members.into_iter().collect()))
    }
}

/// The scheduling requirements of one workload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkloadRequirements {
    pub reference: WorkloadRef,
    pub pod_requirements: PodRequirements,
    /// The manifest's replica count, or a Job's parallelism. Ignored for
    /// [`WorkloadCategory::Daemon`].
    pub replicas: u32,
    pub category: WorkloadCategory,
}

/// Determines how a workload's pod count is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadCategory {
    /// The replica count follows the request's [`ReplicaDistribution`].
    Replicated,
    /// One pod runs on each selected node.
    Daemon,
    /// A Job, CronJob or custom kind, which runs with the manifest's pod count in each member under
    /// every [`ReplicaDistribution`]. A request that contains only Jobs and CronJobs never fails
    /// over.
    Job,
}

/// How the manifest's replica count maps to a replica count in each selected member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReplicaDistribution {
    /// Each member runs the manifest's replica count.
    #[default]
    PerCluster,
    /// Each member runs the manifest's replica count multiplied by its selected node count.
    PerNode,
    /// The manifest's replica count is divided among the members in proportion to their available
    /// resources.
    Total,
}

/// Controls when lost nodes and unreachable members are replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FailoverPolicy {
    /// If `false`, only a spec change or a drain causes a relocation.
    pub enabled: bool,
    /// How long a node must be unschedulable or deleted before it is replaced.
    pub node_after: Duration,
    /// How long a member must be unreachable before it is replaced.
    pub cluster_after: Duration,
}

impl Default for FailoverPolicy {
    fn default() -> Self {
        Self {
            enabled: true,
            node_after: Duration::from_secs(30),
            cluster_after: Duration::from_secs(300),
        }
    }
}
