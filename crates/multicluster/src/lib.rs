#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod client;
mod registry;
mod runtime;
mod task;

pub use client::{
    ApiError, ApiKind, ApiResource, BoxError, ByteStream, Cluster, ConnectionState, Connector,
    ConnectorDiagnostic, Error, Fence, ListSource, NotReadyReason, ResourcePath, TcpConnector,
    WatchEvent, WriteOptions, watch_cached_objects, watch_objects,
};
pub use landfall_primitives::ObjectKey;
pub use registry::{
    CLUSTER_LABEL, ClusterWatcher, ClusterWatcherOptions, MEMBER_LABEL, MemberEvent,
    PersistedMember, RegisteredMember, find_kubeconfig_key, is_member_secret, read_member_config,
};
pub use runtime::{
    Action, Controller, ControllerHandle, ControllerMap, ControllerSet, ElectorStartError,
    EnsureWatchError, FinalizerChange, LeaderElectionConfig, LeaderElector, ObjectChange,
    ObjectController, ReconcileObserver, WorkQueue, build_finalizer_patch,
};
pub use task::{TaskFailure, TaskFailureCause, TaskSupervisor};
