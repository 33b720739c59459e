//! The in-memory cache of all members, from which every plan and diff is computed.
//!
//! The fields are private. Each mutation returns the keys that it makes stale, and the caller
//! enqueues them. A mutation that names an unknown member does nothing.
//!
//! | Module | Mutations |
//! |---|---|
//! | `membership` | members, their health, identity and pending removals |
//! | `inventory` | watch events of nodes, pods, namespaces and owned objects |
//! | `reconcile` | the steps of reconciling one assignment in one member |
//! | `node_reconcile` | node label patches and garbage collection |

mod assignment_state;
mod inventory;
mod member;
mod membership;
mod node_labels;
mod node_reconcile;
mod peers;
mod reconcile;
mod tenant_policy;

use std::{collections::BTreeMap, sync::Arc};

pub use assignment_state::AssignmentState;
pub use inventory::NamedWatchEvent;
use landfall_api::deployment::SelectiveDeploymentStatus;
use landfall_primitives::ObjectKey;
use landfall_rbac::{PlacementPolicy, SecurityLevel};
use landfall_scheduler::{
    FleetChange, FleetIndex, MemberName, NodeName, RequeueIndex, ScheduleResult, SchedulingRequest,
};
pub use member::{MemberCache, NamespaceOwnership, Outage, PendingRemoval};
pub use node_labels::NodeLabelPatch;
pub use node_reconcile::NodePatchResult;
pub use peers::HubDeployment;
pub use reconcile::{ReconcileInput, ReconcileResult};
use smol_str::SmolStr;
pub use tenant_policy::TenantPolicy;

use crate::assignment::Assignment;

/// The observed state of every member, and the assignments and reservations planned for them.
pub struct FleetCache {
    fleet_id: SmolStr,
    index: FleetIndex,
    requeue_index: RequeueIndex,
    members: BTreeMap<MemberName, MemberCache>,
    placement_policy: TenantPolicy,
    is_leader: bool,
}

/// The keys to enqueue after a change in one member.
#[derive(Debug, Default)]
#[must_use]
pub struct ReconcileRequests {
    /// SelectiveDeployments to plan again.
    pub deployments: Vec<ObjectKey>,
    /// SelectiveDeployments whose assignment in the member must be reconciled.
    pub assignments: Vec<ObjectKey>,
    /// Nodes of the member whose selection labels must be reconciled.
    pub nodes: Vec<NodeName>,
    /// Whether a node label or a watch of the member may have become unused.
    pub collect_garbage: bool,
}

impl ReconcileRequests {
    fn from_assignments(assignments: Vec<ObjectKey>) -> Self {
        Self {
            assignments,
            ..Self::default()
        }
    }

    fn from_nodes(nodes: Vec<NodeName>) -> Self {
        Self {
            nodes,
            ..Self::default()
        }
    }
}

/// The change that a plan makes to a SelectiveDeployment's resource reservations.
pub enum ReservationUpdate {
    /// Keep the current reservations.
    Unchanged,
    /// Release all reservations.
    Released,
    /// Replace the reservations with those of this scheduling result.
    Reserved(Box<(SchedulingRequest, ScheduleResult)>),
}

impl FleetCache {
    /// Creates an empty cache for a standby. Failover is suspended when more than the fraction
    /// `circuit_breaker_threshold` of the members become unreachable together.
    pub fn new(fleet_id: &str, circuit_breaker_threshold: f64) -> Self {
        Self {
            fleet_id: fleet_id.into(),
            index: FleetIndex::with_circuit_breaker_threshold(circuit_breaker_threshold),
            requeue_index: RequeueIndex::default(),
            members: BTreeMap::new(),
            placement_policy: TenantPolicy::default(),
            is_leader: false,
        }
    }

    /// The value of `--fleet-id`, with which this hub labels objects and nodes.
    pub fn fleet_id(&self) -> &SmolStr {
        &self.fleet_id
    }

    /// The scheduler's index of nodes and pods.
    pub fn index(&self) -> &FleetIndex {
        &self.index
    }

    /// All members, by name.
    pub fn members(&self) -> &BTreeMap<MemberName, MemberCache> {
        &self.members
    }

    /// The member called `name`.
    pub fn member(&self, name: &str) -> Option<&MemberCache> {
        self.members.get(name)
    }

    /// The permissions of tenants.
    pub fn placement_policy(&self) -> &TenantPolicy {
        &self.placement_policy
    }

    /// Whether assignments are executed. A standby only computes them.
    pub fn is_leader(&self) -> bool {
        self.is_leader
    }

    /// Sets the role of this process and discards all assignments. The caller must enqueue every
    /// SelectiveDeployment.
    pub fn set_leader(&mut self, is_leader: bool) {
        self.is_leader = is_leader;
        for member in self.members.values_mut() {
            member.clear_assignments();
        }
    }

    /// Replaces the placement policy. Returns whether it changed, in which case the caller must
    /// enqueue every SelectiveDeployment.
    #[must_use]
    pub fn set_placement_policy(&mut self, policy: Arc<PlacementPolicy>) -> bool {
        let is_changed = self.placement_policy.bindings != policy;
        self.placement_policy.bindings = policy;
        is_changed
    }

    /// Treats every member as restricted. Call this before anything is planned.
    pub fn restrict_all_members(&mut self) {
        self.placement_policy.restricts_all_members = true;
    }

    /// Sets the Pod Security level of the hub `namespace`, or with `None` records its deletion.
    /// Returns whether it changed, in which case the caller must enqueue every SelectiveDeployment
    /// in `namespace`, and their assignments.
    #[must_use]
    pub fn set_security_level(
        &mut self,
        namespace: &SmolStr,
        level: Option<SecurityLevel>,
    ) -> bool {
        let levels = &mut self.placement_policy.security_levels;
        let previous = match level {
            Some(level) => levels.insert(namespace.clone(), level),
            None => levels.remove(namespace),
        };
        previous != level
    }

    /// Lists, for each member that has any, the assignments in `namespace`.
    pub fn find_assignments_in(&self, namespace: &str) -> Vec<(MemberName, ReconcileRequests)> {
        let assignments = self.members.iter().filter_map(|(name, member)| {
            let keys = member.assignments.keys();
            let keys: Vec<_> = keys
                .filter(|key| key.namespace == namespace)
                .cloned()
                .collect();
            (!keys.is_empty()).then(|| (name.clone(), ReconcileRequests::from_assignments(keys)))
        });
        assignments.collect()
    }

    /// Applies `update` to the reservations of `key`. Returns the other SelectiveDeployments that
    /// can use the released resources.
    #[must_use]
    pub fn update_reservation(
        &mut self,
        key: &ObjectKey,
        update: ReservationUpdate,
    ) -> Vec<ObjectKey> {
        let changes = match update {
            ReservationUpdate::Unchanged => Vec::new(),
            ReservationUpdate::Released => {
                self.requeue_index.remove_owner(key);
                self.index.release(key)
            }
            ReservationUpdate::Reserved(schedule) => {
                let (request, result) = &*schedule;
                self.requeue_index.update_owner(request, result);
                self.index.reserve(&request.owner, result)
            }
        };
        changes
            .iter()
            .flat_map(|change| self.requeue_index.list_affected_owners(change))
            .filter(|other| other != key)
            .collect()
    }

    /// Sets or removes the assignment of `key` in the member `name`. A first assignment restores
    /// its Job history from the stored `status`.
    pub fn set_assignment(
        &mut self,
        name: &MemberName,
        key: &ObjectKey,
        assignment: Option<Assignment>,
        status: Option<&SelectiveDeploymentStatus>,
    ) -> ReconcileRequests {
        match self.members.get_mut(name).zip(self.index.member(name)) {
            Some((member, nodes)) => {
                member.set_assignment(key, assignment, status, nodes, &self.fleet_id)
            }
            None => ReconcileRequests::default(),
        }
    }

    /// Lists, for each member, the assignments that claim an object which `key` still owns. They
    /// must be reconciled when `key` is deleted from the hub.
    pub fn find_claimants(&self, key: &ObjectKey) -> Vec<(MemberName, ReconcileRequests)> {
        let claimants = self.members.iter().filter_map(|(name, member)| {
            let namespace = member.namespace(&key.namespace);
            let keys: Vec<_> = namespace
                .list_owned_objects(&key.name)
                .flat_map(|(id, ..)| namespace.get_claims(id))
                .map(|claim| ObjectKey::new(key.namespace.clone(), claim.owner.clone()))
                .collect();
            (!keys.is_empty()).then(|| (name.clone(), ReconcileRequests::from_assignments(keys)))
        });
        claimants.collect()
    }

    /// Maps `changes` of the fleet index in the member `name` to the keys that they affect.
    fn map_changes_to_requests(
        &self,
        name: &MemberName,
        changes: &[FleetChange],
    ) -> ReconcileRequests {
        let mut requests = ReconcileRequests::default();
        let member = self.members.get(name);
        for change in changes {
            let is_pod = matches!(change, FleetChange::Pod { .. });
            let affects_diff = is_pod || matches!(change, FleetChange::Node { .. });
            for key in self.requeue_index.list_affected_owners(change) {
                if affects_diff
                    && member.is_some_and(|member| member.assignments.contains_key(&key))
                {
                    requests.assignments.push(key.clone());
                }
                if !is_pod {
                    requests.deployments.push(key);
                }
            }
            requests.collect_garbage |=
                is_pod && member.is_some_and(|member| member.node_labels.has_unmanaged_keys());
        }
        requests
    }
}
