//! The hyper executor for the tasks of one tunnel connection.

use futures::FutureExt;
use landfall_multicluster::TaskSupervisor;
use tokio_util::sync::CancellationToken;

/// Runs a connection's tasks under `supervisor` until `closed` is cancelled. With a plain executor,
/// hyper would keep the connection open for as long as any `CONNECT` stream is open.
#[derive(Clone)]
pub struct CancellableExecutor {
    pub supervisor: TaskSupervisor,
    pub closed: CancellationToken,
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for CancellableExecutor {
    fn execute(&self, task: F) {
        self.supervisor
            .spawn_task("tunnel-stream", &self.closed, task.map(drop));
    }
}
