//! Converts termination signals into a graceful shutdown of `landfall run` and `landfall agent`.

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// Returns a token that SIGTERM or SIGINT cancels.
pub fn install_shutdown_handler() -> Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    let shutdown = CancellationToken::new();
    let task_shutdown = shutdown.clone();
    let task = async move {
        let signal = tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
        };
        tracing::info!(signal, "stopping");
        task_shutdown.cancel();
    };
    tokio::spawn(task.instrument(tracing::debug_span!("signal_handler")));
    Ok(shutdown)
}
