//! Task supervision: every background task has a name and a span, and its failure is reported.
//!
//! Tokio discards the panic of a detached task. A process that has lost a watch or a controller
//! that way would keep its Lease and pass its probes while it reconciles nothing. The owner of the
//! process awaits [`TaskSupervisor::wait_for_failure`] and exits, so that a standby takes over.

use std::{any::Any, fmt, panic::AssertUnwindSafe, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use smol_str::SmolStr;
use tokio::{sync::SetOnce, task::JoinHandle};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// Spawns tasks and records the first one that fails. Clones share the record.
#[derive(Clone, Debug, Default)]
pub struct TaskSupervisor {
    first_failure: Arc<SetOnce<TaskFailure>>,
}

/// A supervised task that panicked, or a service that returned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct TaskFailure {
    /// The name that the task was spawned with.
    pub task: &'static str,
    /// The name of the cluster that the task belongs to, if any.
    pub cluster: Option<SmolStr>,
    /// How the task ended.
    pub cause: TaskFailureCause,
}

/// How a supervised task failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TaskFailureCause {
    /// The task panicked with this message.
    #[error("panicked: {0}")]
    Panicked(String),
    /// The task is a service, and returned before it was cancelled.
    #[error("returned before it was cancelled")]
    Returned,
    /// A watch found that its cluster was restored. See
    /// [`Cluster::fail_on_restore`](crate::Cluster::fail_on_restore).
    #[error(
        "found that the cluster was restored from a backup, so the cached state is invalid and \
         the process must restart"
    )]
    ClusterRestored,
}

/// Whether a task may return before it is cancelled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TaskLifetime {
    Finite,
    UntilCancelled,
}

impl TaskSupervisor {
    /// Creates a supervisor without tasks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs a long-lived `task` until `stop` is cancelled. A panic or an earlier return is a
    /// failure. Aborting the returned handle is not.
    pub fn spawn_service(
        &self,
        name: &'static str,
        stop: &CancellationToken,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> JoinHandle<()> {
        self.spawn_boxed(
            name,
            None,
            TaskLifetime::UntilCancelled,
            stop,
            Box::pin(task),
        )
    }

    /// Runs `task` until it returns or `stop` is cancelled. Only a panic is a failure.
    pub fn spawn_task(
        &self,
        name: &'static str,
        stop: &CancellationToken,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> JoinHandle<()> {
        self.spawn_boxed(name, None, TaskLifetime::Finite, stop, Box::pin(task))
    }

    /// Waits until a task has failed, and returns the first failure. Every failure has already been
    /// logged at error level.
    pub async fn wait_for_failure(&self) -> TaskFailure {
        self.first_failure.wait().await.clone()
    }

    /// `task` is boxed because each enclosing future would otherwise reserve space for a copy of
    /// it, and a leftover waker could keep that space allocated after the task has ended.
    pub(crate) fn spawn_boxed(
        &self,
        name: &'static str,
        cluster: Option<SmolStr>,
        lifetime: TaskLifetime,
        stop: &CancellationToken,
        task: BoxFuture<'static, ()>,
    ) -> JoinHandle<()> {
        // An enabled span stays allocated as long as its task, and each member has about ten tasks.
        // At debug level, the spans of an idle member cost no memory by default.
        let span = tracing::debug_span!(parent: None, "task", name, cluster = cluster.as_deref());
        let supervisor = self.clone();
        let stop = stop.clone();
        let mut task = AssertUnwindSafe(task).catch_unwind();
        let supervised = async move {
            let result = tokio::select! {
                biased;
                () = stop.cancelled() => return,
                result = &mut task => result,
            };
            let cause = match result {
                Err(payload) => TaskFailureCause::from_panic(&*payload),
                Ok(()) if lifetime == TaskLifetime::Finite || stop.is_cancelled() => return,
                Ok(()) => TaskFailureCause::Returned,
            };
            supervisor.report_failure(TaskFailure {
                task: name,
                cluster,
                cause,
            });
        };
        tokio::spawn(supervised.instrument(span))
    }

    /// Logs `failure`, and records it unless an earlier failure is recorded.
    pub(crate) fn report_failure(&self, failure: TaskFailure) {
        tracing::error!(
            task = failure.task,
            cluster = failure.cluster.as_deref(),
            cause = ?failure.cause.to_string(),
            "task failed"
        );
        let _ = self.first_failure.set(failure);
    }
}

impl TaskFailureCause {
    /// Extracts the message from the `payload` that `catch_unwind` returned.
    pub(crate) fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let formatted = || payload.downcast_ref::<String>().map(String::as_str);
        let message = payload.downcast_ref::<&str>().copied().or_else(formatted);
        Self::Panicked(
            message
                .unwrap_or("the panic payload is not a string")
                .to_owned(),
        )
    }
}

impl fmt::Display for TaskFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "task {}", self.task)?;
        if let Some(cluster) = &self.cluster {
            write!(formatter, " of cluster {cluster}")?;
        }
        write!(formatter, " {}", self.cause)
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    fn get_failure(supervisor: &TaskSupervisor) -> Option<String> {
        supervisor
            .wait_for_failure()
            .now_or_never()
            .map(|failure| failure.to_string())
    }

    #[tokio::test]
    async fn panic_in_a_finite_task_is_reported_with_its_message() {
        let supervisor = TaskSupervisor::new();
        let index = std::hint::black_box(7);
        let task = async move { panic!("index {index}") };
        supervisor
            .spawn_task("sweep", &CancellationToken::new(), task)
            .await
            .unwrap();
        assert_eq!(
            get_failure(&supervisor).unwrap(),
            "task sweep panicked: index 7"
        );
    }

    #[tokio::test]
    async fn service_that_returns_is_reported() {
        let supervisor = TaskSupervisor::new();
        supervisor
            .spawn_service("nodes", &CancellationToken::new(), async {})
            .await
            .unwrap();
        let expected = "task nodes returned before it was cancelled";
        assert_eq!(get_failure(&supervisor).unwrap(), expected);
    }

    #[tokio::test]
    async fn finite_task_may_return() {
        let supervisor = TaskSupervisor::new();
        supervisor
            .spawn_task("sweep", &CancellationToken::new(), async {})
            .await
            .unwrap();
        assert_eq!(get_failure(&supervisor), None);
    }

    #[tokio::test]
    async fn cancelled_service_is_not_a_failure() {
        let supervisor = TaskSupervisor::new();
        let stop = CancellationToken::new();
        let service = supervisor.spawn_service("nodes", &stop, pending());
        tokio::task::yield_now().await;
        stop.cancel();
        service.await.unwrap();
        assert_eq!(get_failure(&supervisor), None);
    }

    #[tokio::test]
    async fn service_may_return_when_it_observes_the_cancellation_first() {
        let supervisor = TaskSupervisor::new();
        let stop = CancellationToken::new();
        let service_stop = stop.clone();
        let service = async move { service_stop.cancel() };
        supervisor
            .spawn_service("nodes", &stop, service)
            .await
            .unwrap();
        assert_eq!(get_failure(&supervisor), None);
    }

    #[tokio::test]
    async fn aborted_service_is_not_a_failure() {
        let supervisor = TaskSupervisor::new();
        let service = supervisor.spawn_service("nodes", &CancellationToken::new(), pending());
        tokio::task::yield_now().await;
        service.abort();
        assert!(service.await.unwrap_err().is_cancelled());
        assert_eq!(get_failure(&supervisor), None);
    }

    #[tokio::test]
    async fn first_failure_is_kept() {
        let supervisor = TaskSupervisor::new();
        for name in ["first", "second"] {
            supervisor
                .spawn_service(name, &CancellationToken::new(), async {})
                .await
                .unwrap();
        }
        assert_eq!(supervisor.wait_for_failure().await.task, "first");
    }
}
