//! Landfall's controllers: the I/O around the pure decisions of `landfall-planner` and
//! `landfall-rbac`.
//!
//! | Module | Reconciles | Runs in |
//! |---|---|---|
//! | `deployment` | each SelectiveDeployment into assignments, and its status | the hub |
//! | `member` | each assignment into objects, and each node's labels | every member |
//! | `member_cluster` | each member's MemberCluster | the hub |
//! | `rbac` | FleetRoles and FleetRoleBindings | the hub and every member |
//!
//! Watches update `state`, whose mutations enqueue keys for these controllers. `query` and `gauges`
//! only read it. `rbac` has a state and a lock of its own. `membership` adds members to both
//! states, removes them, and starts their controllers.

mod admission_policy;
mod context;
mod crd;
mod deployment;
mod events;
mod gauges;
mod health;
mod member;
mod member_cluster;
mod membership;
mod metrics;
mod object;
mod query;
mod rbac;
mod render_budget;
mod startup;
mod state;

use std::{sync::Arc, time::Duration};

use context::Context;
use landfall_api::report::FleetView;
use landfall_multicluster::{ClusterWatcherOptions, LeaderElector};
use landfall_planner::spec::hooks::Pipeline;
pub use startup::{ControllersError, start};
use tokio::task::JoinHandle;

/// The configuration of the controllers.
pub struct Options {
    /// Landfall's own namespace on the hub.
    pub namespace: String,
    /// The value with which this hub labels objects and nodes in members.
    pub fleet_id: String,
    /// The fraction of members that may become unreachable together before failover is suspended.
    pub max_unreachable_fraction: f64,
    /// The duration of the leader election Lease.
    pub lease_duration: Duration,
    /// The configuration of the member registry.
    pub members: ClusterWatcherOptions,
    /// The hooks that render manifests for each member.
    pub pipeline: Arc<Pipeline>,
    /// Whether every member is treated as if it had the label `landfall.dev/restricted`.
    pub restricts_all_members: bool,
    /// Whether new grants are withheld while the hub lacks the `bind` and `escalate` policies.
    pub requires_admission_policy: bool,
}

/// A handle to the running controllers.
pub struct Controllers {
    context: Arc<Context>,
    task: JoinHandle<Result<(), ControllersError>>,
}

impl Controllers {
    /// The read-only view that the HTTP API serves.
    pub fn view(&self) -> Arc<dyn FleetView> {
        Arc::new(query::FleetQuery::new(self.context.clone()))
    }

    /// The leader elector of this process.
    pub fn leadership(&self) -> LeaderElector {
        self.context.leader_elector.clone()
    }

    /// Resolves once the controllers have stopped and the Lease is released.
    ///
    /// # Errors
    /// If startup fails permanently or a supervised task ends. The process must then exit.
    pub async fn stopped(self) -> Result<(), ControllersError> {
        self.task.await?
    }
}
