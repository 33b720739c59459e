//! Logs panics as structured log lines.
//!
//! The hook does not end the process. `TaskSupervisor` does that for controllers and watches, and a
//! panic in an HTTP handler or a tunnel handshake must cost only that request.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    panic, thread,
};

/// Replaces the panic hook with one that logs the panic, in the panicking task's spans.
pub fn install_panic_hook() {
    panic::set_hook(Box::new(|info| {
        let backtrace = Some(Backtrace::capture())
            .filter(|backtrace| backtrace.status() == BacktraceStatus::Captured);
        tracing::error!(
            thread = thread::current().name(),
            location = info.location().map(tracing::field::display),
            cause = info.payload_as_str(),
            backtrace = backtrace.map(tracing::field::display),
            "a task panicked"
        );
    }));
}
