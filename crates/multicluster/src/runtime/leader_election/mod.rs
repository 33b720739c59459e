//! Fenced leader election on a Lease.
//!
//! kube has no leader election, and the usual implementations only notify a leader that it has lost
//! the Lease. A process that is frozen past its Lease receives that notification after its next
//! write. This one maintains a [`Fence`] that expires by the clock and is checked at the socket.
//!
//! The election runs on its own thread, runtime and connection, so that blocked worker threads or a
//! saturated connection cannot delay a renewal.

mod candidate;

use std::{io, sync::Arc, time::Duration};

use candidate::Candidate;
use landfall_primitives::ObjectKey;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    client::{Cluster, Fence},
    task::TaskSupervisor,
};

const MAX_LEASE_SECONDS: u64 = 86_400;
const TASK_NAME: &str = "leader-election";

/// The parameters of a leader election.
#[derive(Clone, Debug)]
pub struct LeaderElectionConfig {
    /// The Lease, which is created if it is missing. The verbs `get`, `list`, `watch`, `create` and
    /// `update` must be allowed on it.
    pub lease: ObjectKey,
    /// This process's `holderIdentity`. It must be unique among running processes.
    pub identity: String,
    /// How long a standby waits after the last renewal that it observed, in whole seconds and at
    /// least one. The leader renews after a fifth of it, and stops writing after two thirds.
    pub lease_duration: Duration,
}

impl LeaderElectionConfig {
    /// Creates a configuration with a 15 s lease. The identity is `candidate` with a random suffix.
    pub fn new(lease: ObjectKey, candidate: &str) -> Self {
        Self {
            lease,
            identity: format!("{candidate}_{:08x}", fastrand::u32(..)),
            lease_duration: Duration::from_secs(15),
        }
    }
}

/// The step of [`LeaderElector::spawn`] that failed.
#[derive(Debug, thiserror::Error)]
pub enum ElectorStartError {
    /// The Tokio runtime could not be created.
    #[error("cannot create the leader election runtime: {0}; check the limit on open files")]
    CreateRuntime(io::Error),
    /// The thread could not be created.
    #[error("cannot spawn the leader election thread: {0}; check the limit on processes")]
    SpawnThread(io::Error),
}

/// This process's participation in a leader election, which continues after it loses the Lease.
/// Clones share it, and dropping the last clone releases the Lease.
#[derive(Clone)]
pub struct LeaderElector {
    lease: ObjectKey,
    fence: Fence,
    leader_state: watch::Receiver<bool>,
    supervisor: TaskSupervisor,
    stop: CancellationToken,
    _stop_on_drop: Arc<DropGuard>,
}

impl LeaderElector {
    /// Starts the election on a new thread, with its own connection to `hub`. A panic in the
    /// election is reported to `supervisor`.
    pub fn spawn(
        hub: kube::Config,
        config: LeaderElectionConfig,
        supervisor: &TaskSupervisor,
    ) -> Result<Self, ElectorStartError> {
        let (elector, leader_state) = Self::new(config.lease.clone(), supervisor);
        let fence = elector.fence();
        let stop = elector.stop.clone();
        let supervisor = supervisor.clone();
        let election = async move {
            let hub = Cluster::connect_supervised_hub(hub, Fence::default(), &supervisor);
            let candidate =
                Candidate::new(hub.clone(), normalize_config(config), fence, leader_state);
            // The supervisor has already reported a panic, and nothing aborts this task.
            let _ = hub.spawn_task(TASK_NAME, candidate.run(stop)).await;
        };
        spawn_runtime_thread(election)?;
        Ok(elector)
    }

    fn new(lease: ObjectKey, supervisor: &TaskSupervisor) -> (Self, watch::Sender<bool>) {
        let (sender, leader_state) = watch::channel(false);
        let stop = CancellationToken::new();
        let elector = Self {
            lease,
            fence: Fence::closed(),
            leader_state,
            supervisor: supervisor.clone(),
            _stop_on_drop: Arc::new(stop.clone().drop_guard()),
            stop,
        };
        (elector, sender)
    }

    /// Returns the key of the Lease.
    pub fn lease(&self) -> &ObjectKey {
        &self.lease
    }

    /// Returns whether this process is the leader at this instant.
    pub fn is_leader(&self) -> bool {
        self.fence.is_open()
    }

    /// Subscribes to changes of leadership, for starting and stopping work. The channel can lag;
    /// only the fence is exact.
    pub fn subscribe(&self) -> watch::Receiver<bool> {
        self.leader_state.clone()
    }

    /// Returns the fence that is open while this process is the leader.
    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    /// Returns the supervisor that was passed to [`LeaderElector::spawn`].
    pub fn supervisor(&self) -> &TaskSupervisor {
        &self.supervisor
    }

    /// Closes the fence permanently and releases the Lease, so that a standby takes over
    /// immediately. Takes at most 3 s.
    pub async fn release(&self) {
        self.stop.cancel();
        let mut leader_state = self.leader_state.clone();
        while leader_state.changed().await.is_ok() {}
    }
}

/// A Lease stores its duration in whole seconds.
fn normalize_config(config: LeaderElectionConfig) -> LeaderElectionConfig {
    let seconds = config.lease_duration.as_secs().clamp(1, MAX_LEASE_SECONDS);
    LeaderElectionConfig {
        lease_duration: Duration::from_secs(seconds),
        ..config
    }
}

/// Runs `future` to completion on a new thread with a single-threaded runtime.
fn spawn_runtime_thread(
    future: impl Future<Output = ()> + Send + 'static,
) -> Result<(), ElectorStartError> {
    // The thread creates the runtime, because dropping one panics in the caller's async context.
    let (sender, runtime_error) = std::sync::mpsc::channel();
    let run_future = move || match tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
    {
        Ok(runtime) => {
            drop(sender);
            runtime.block_on(future);
        }
        Err(error) => drop(sender.send(error)),
    };
    let thread = std::thread::Builder::new()
        .name(TASK_NAME.into())
        .spawn(run_future);
    thread.map_err(ElectorStartError::SpawnThread)?;
    runtime_error
        .recv()
        .map_or(Ok(()), |error| Err(ElectorStartError::CreateRuntime(error)))
}
