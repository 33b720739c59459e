//! The `landfall` binary: the control plane (`run`), the agent (`agent`), and the CLI commands.

mod api_client;
mod cli;
mod commands;
mod convert;
mod error;
mod generated_output;
mod input;
mod kube_flags;
mod logging;
mod output;
mod panic_hook;
mod progress;
mod signals;
mod value_parsers;

pub use cli::Cli;
