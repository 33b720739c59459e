//! What controllers run on: the work queue, the reconcile loop, finalizers and leader election.

mod controller;
mod controller_map;
mod finalizer;
mod leader_election;
mod object_controller;
mod work_queue;

pub use controller::{Action, Controller, ControllerHandle, ReconcileObserver};
pub use controller_map::{ControllerMap, EnsureWatchError};
pub use finalizer::{FinalizerChange, build_finalizer_patch};
pub use leader_election::{ElectorStartError, LeaderElectionConfig, LeaderElector};
pub use object_controller::{ControllerSet, ObjectChange, ObjectController};
pub use work_queue::WorkQueue;
