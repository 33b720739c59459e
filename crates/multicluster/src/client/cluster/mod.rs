//! The handle to one cluster, which stays valid across reconnections and credential changes.

mod connection_slot;
mod discovery;
mod list;
mod overflow;
pub(crate) mod probe;
mod requests;

use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
};

pub(crate) use connection_slot::{ConnectionSlot, ReconnectBackoff};
pub use discovery::{ApiKind, ApiResource};
use futures::future::BoxFuture;
pub(crate) use list::{get_current_resource_version, list_raw_objects};
pub use requests::WriteOptions;
pub(crate) use requests::{accept, build_get_request};
use smol_str::SmolStr;
use tokio::{sync::watch, task::JoinHandle};
use tokio_util::sync::DropGuard;

use super::{
    ConnectionState, Fence, TcpConnector,
    transport::{Dialer, LastContact},
};
use crate::task::{TaskFailure, TaskFailureCause, TaskLifetime, TaskSupervisor};

const HUB_NAME: &str = "hub";

/// A client for one cluster, which uses the cluster's current connection and credential. Clones
/// share the client, and two handles are equal if they are clones of each other.
///
/// It never sends a request to a cluster of another identity. Requests are not retried, and fail
/// immediately while the cluster is not ready.
#[derive(Clone)]
pub struct Cluster(Arc<ClusterInner>);

struct ClusterInner {
    name: SmolStr,
    identity: SmolStr,
    default_namespace: String,
    connection_slot: Arc<ConnectionSlot>,
    discovery: discovery::DiscoveryCache,
    client: OnceLock<kube::Client>,
    supervisor: TaskSupervisor,
    fails_on_restore: AtomicBool,
    _close_on_drop: DropGuard,
}

impl Cluster {
    /// Connects in the background, without a fence and with a new [`TaskSupervisor`]. `config` is
    /// trusted: it may run credential plugins and read files. The cluster's name and identity are
    /// both `hub`. Must be called inside a Tokio runtime.
    pub fn connect_hub(config: kube::Config) -> Self {
        Self::connect_supervised_hub(config, Fence::default(), &TaskSupervisor::new())
    }

    /// Like [`Cluster::connect_hub`], but task failures are reported to `supervisor`, and every
    /// request other than a GET fails with [`Error::Fenced`](crate::Error::Fenced) while `fence` is
    /// closed.
    pub fn connect_supervised_hub(
        config: kube::Config,
        fence: Fence,
        supervisor: &TaskSupervisor,
    ) -> Self {
        let namespace = config.default_namespace.clone();
        let hub = Self::new(
            HUB_NAME.into(),
            None,
            namespace,
            LastContact::default(),
            supervisor,
        );
        let dialer = Dialer {
            connector: Arc::new(TcpConnector),
            fence,
        };
        let slot = hub.connection_slot().clone();
        hub.spawn_service(
            "connection",
            maintain_hub_connection(slot, dialer, Arc::new(config)),
        );
        hub
    }

    /// Creates a handle without a connection. `identity` is `None` for a hub.
    pub(crate) fn new(
        name: SmolStr,
        identity: Option<SmolStr>,
        default_namespace: String,
        contact: LastContact,
        supervisor: &TaskSupervisor,
    ) -> Self {
        let connection_slot = Arc::new(ConnectionSlot::new(identity.clone(), contact));
        Self(Arc::new(ClusterInner {
            identity: identity.unwrap_or_else(|| name.clone()),
            name,
            default_namespace,
            _close_on_drop: connection_slot.removed.clone().drop_guard(),
            connection_slot,
            discovery: discovery::DiscoveryCache::default(),
            client: OnceLock::new(),
            supervisor: supervisor.clone(),
            fails_on_restore: AtomicBool::new(false),
        }))
    }

    /// Makes a restore of the cluster's etcd fatal. The first watch that detects one closes the
    /// cluster and reports a failure to [`Cluster::supervisor`]. Without this, each watch relists
    /// independently, and handlers see the restored objects as if a user had reverted them.
    pub fn fail_on_restore(&self) {
        self.0.fails_on_restore.store(true, Ordering::Relaxed);
    }

    /// Handles a restore that a watch has detected. Returns whether it is fatal.
    pub(crate) fn handle_restore(&self) -> bool {
        let is_fatal = self.0.fails_on_restore.load(Ordering::Relaxed);
        if is_fatal {
            self.0.supervisor.report_failure(TaskFailure {
                task: "watch",
                cluster: Some(self.0.name.clone()),
                cause: TaskFailureCause::ClusterRestored,
            });
            self.close();
        }
        is_fatal
    }

    /// Returns the member's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Returns the UID of the member's `kube-system` namespace.
    pub fn identity(&self) -> &str {
        &self.0.identity
    }

    /// Returns a kube client that uses the same connection and fence, also after a credential
    /// change.
    ///
    /// It cannot upgrade a connection (exec, port-forward). kube logs the whole body of a response
    /// that it cannot decode, so read Secrets with [`Cluster::get`] and
    /// [`watch_objects`](crate::watch_objects).
    pub fn client(&self) -> kube::Client {
        let build_client = || {
            let slot = self.connection_slot().clone();
            let service = tower::service_fn(move |request| {
                let slot = slot.clone();
                async move { slot.send(request).await }
            });
            kube::Client::new(service, self.0.default_namespace.clone())
        };
        self.0.client.get_or_init(build_client).clone()
    }

    /// Returns the supervisor of this cluster's tasks. A member has its hub's supervisor.
    pub fn supervisor(&self) -> &TaskSupervisor {
        &self.0.supervisor
    }

    /// Runs a long-lived `task` until the cluster is removed. A panic or an earlier return is
    /// reported to [`Cluster::supervisor`]. Aborting the returned handle is not.
    pub fn spawn_service(
        &self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> JoinHandle<()> {
        self.spawn_boxed(name, TaskLifetime::UntilCancelled, Box::pin(task))
    }

    /// Runs `task` until it returns or the cluster is removed. A panic is reported to
    /// [`Cluster::supervisor`].
    pub fn spawn_task(
        &self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> JoinHandle<()> {
        self.spawn_boxed(name, TaskLifetime::Finite, Box::pin(task))
    }

    fn spawn_boxed(
        &self,
        name: &'static str,
        lifetime: TaskLifetime,
        task: BoxFuture<'static, ()>,
    ) -> JoinHandle<()> {
        let cluster = Some(self.0.name.clone());
        self.supervisor().spawn_boxed(
            name,
            cluster,
            lifetime,
            &self.connection_slot().removed,
            task,
        )
    }

    /// Subscribes to the state of the connection.
    pub fn subscribe_state(&self) -> watch::Receiver<ConnectionState> {
        self.connection_slot().subscribe_state()
    }

    /// Returns whether the state of the connection is [`ConnectionState::Ready`].
    pub fn is_ready(&self) -> bool {
        self.subscribe_state().borrow().is_ready()
    }

    /// Waits until the cluster is removed, or replaced by a cluster of another identity.
    pub async fn wait_until_removed(&self) {
        self.connection_slot().removed.cancelled().await;
    }

    /// Returns whether the cluster has been removed, replaced or closed.
    pub fn is_removed(&self) -> bool {
        self.connection_slot().removed.is_cancelled()
    }

    /// Cancels the cluster's tasks and closes its connection permanently. Call this only on a hub:
    /// a member is closed by its [`ClusterWatcher`](crate::ClusterWatcher).
    pub fn close(&self) {
        self.connection_slot().close();
    }

    pub(crate) fn connection_slot(&self) -> &Arc<ConnectionSlot> {
        &self.0.connection_slot
    }
}

/// Keeps a connection to the hub in `slot`. Never returns.
async fn maintain_hub_connection(
    slot: Arc<ConnectionSlot>,
    dialer: Dialer,
    config: Arc<kube::Config>,
) {
    let mut backoff = ReconnectBackoff::default();
    loop {
        let serve_connection = async {
            let connection = dialer.dial(HUB_NAME, &config).await?;
            probe::probe_version(&connection).await?;
            slot.attach(connection).wait_until_unusable().await
        };
        if let Err(error) = serve_connection.await
            && slot.mark_not_ready(error.clone())
        {
            let reason = error.reason;
            tracing::warn!(%reason, cause = error.message, "the API server is not ready");
        }
        backoff.wait_for_next_attempt().await;
    }
}

impl PartialEq for Cluster {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Cluster {}

impl fmt::Debug for Cluster {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Cluster")
            .field("name", &self.name())
            .field("identity", &self.identity())
            .finish()
    }
}
