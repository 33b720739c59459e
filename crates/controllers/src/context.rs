//! The context that every reconciler receives.

use std::sync::{Arc, atomic::AtomicBool};

use landfall_api::{deployment::SelectiveDeploymentSpec, report::ChangeEvent};
use landfall_multicluster::{Cluster, LeaderElector};
use landfall_planner::{
    Problem,
    spec::{Owner, ParsedDeployment, hooks::Pipeline},
};
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::{runtime::Handle, sync::broadcast};

use crate::{
    events::EventRecorder, metrics::Metrics, rbac::RbacController, render_budget::RenderBudget,
    state::ControllerState,
};

/// The clients, configuration and state that the controllers share.
pub struct Context {
    /// The hub client. It rejects writes unless this process is the leader.
    pub hub: Cluster,
    /// The runtime that drives the controllers and their connections.
    pub runtime: Handle,
    pub leader_elector: LeaderElector,
    /// Locked for the whole of a plan, so probes must not take it.
    pub state: Mutex<ControllerState>,
    /// Mirrors [`ControllerState::is_synced`] for the readiness probe.
    pub is_synced: Arc<AtomicBool>,
    /// The channel on which `state` publishes changes for the HTTP API.
    pub changes: broadcast::Sender<ChangeEvent>,
    pub rbac: RbacController,
    pub render_budget: RenderBudget,
    pub metrics: Metrics,
    pub events: EventRecorder,
    pub pipeline: Arc<Pipeline>,
    pub fleet_id: SmolStr,
    /// The hub namespaces that contain members' credentials.
    pub reserved_namespaces: Vec<String>,
}

impl Context {
    /// Validates and compiles `spec`. This is slow, so do not hold the state lock.
    pub fn parse_spec(
        &self,
        owner: Owner,
        spec: Result<&SelectiveDeploymentSpec, &Problem>,
    ) -> ParsedDeployment {
        ParsedDeployment::new(owner, spec, &self.reserved_namespaces, &self.pipeline)
    }
}
