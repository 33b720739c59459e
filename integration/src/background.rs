//! A dedicated Tokio runtime, so that kubelets and proxies keep running while a test blocks its
//! thread.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .enable_all()
        .build()
        .expect("start the lab's runtime")
});

/// A task that is aborted when this handle is dropped.
pub(crate) type BackgroundTask = AbortOnDropHandle<()>;

/// Spawns `future` on the lab's runtime.
pub(crate) fn spawn(future: impl Future<Output = ()> + Send + 'static) -> BackgroundTask {
    AbortOnDropHandle::new(RUNTIME.spawn(future))
}
