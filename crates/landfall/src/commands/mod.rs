//! One module for each subcommand, with its argument type and its `run_*` function.

pub mod access;
pub mod agent;
pub mod completions;
pub mod crds;
pub mod dashboard;
pub mod explain;
pub mod import;
mod installation;
pub mod join;
pub mod leave;
pub mod plan;
pub mod prune;
pub mod rollout;
pub mod run;
pub mod status;
pub mod wrap;
