//! The command tree, and the mapping from a command's result to an exit code.

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime::Builder;

use crate::{
    commands,
    error::{ConditionNotMet, format_error_chain},
    kube_flags::KubeFlags,
    output,
};

/// Places workloads on the nodes of many Kubernetes clusters by geography.
#[derive(Parser)]
#[command(name = "landfall", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    hub: KubeFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Run the control plane, and serve its HTTP API and dashboard
    Run(commands::run::RunArgs),
    /// Register a cluster as a member
    Join(commands::join::JoinArgs),
    /// Run in a member that the hub cannot dial, and maintain a tunnel to the hub
    Agent(commands::agent::AgentArgs),
    /// Unregister a member
    Leave(commands::leave::LeaveArgs),
    /// Print a SelectiveDeployment that wraps plain manifests
    Wrap(commands::wrap::WrapArgs),
    /// Convert EdgeNet's SelectiveDeployments, and print the result
    Import(commands::import::ImportArgs),
    /// Show where SelectiveDeployments run, and whether they are ready
    Status(commands::status::StatusArgs),
    /// Show what applying a SelectiveDeployment would change (a dry run)
    Plan(commands::plan::PlanArgs),
    /// Show, for each member and node, why a SelectiveDeployment does not run there
    Explain(commands::explain::ExplainArgs),
    /// Watch, pause, resume or undo a rollout
    #[command(subcommand)]
    Rollout(commands::rollout::RolloutCommand),
    /// List orphaned objects in members, and optionally delete them
    Prune(commands::prune::PruneArgs),
    /// Open the dashboard, a map of the fleet, in a browser
    Dashboard(commands::dashboard::DashboardArgs),
    /// List, grant or revoke access to members
    Access(commands::access::AccessArgs),
    /// Print the CustomResourceDefinitions
    Crds,
    /// Print a completion script for a shell
    Completions(commands::completions::CompletionsArgs),
}

impl Cli {
    /// Runs the command, and reports its error on standard error.
    pub fn run(self) -> ExitCode {
        match self.execute_command() {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) if error.is::<output::StdoutClosed>() => ExitCode::SUCCESS,
            Err(error) => {
                output::print_diagnostic(format_args!("error: {}", format_error_chain(&error)));
                if error.is::<ConditionNotMet>() {
                    ExitCode::from(3)
                } else {
                    ExitCode::FAILURE
                }
            }
        }
    }

    /// Runs the command on a runtime that uses only the main thread. `landfall run` adds a separate
    /// runtime for its controllers.
    fn execute_command(self) -> Result<()> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(self.dispatch_command());
        // Do not wait for blocking tasks: an HTTP handler may be waiting for the controllers' lock.
        runtime.shutdown_background();
        result
    }

    async fn dispatch_command(self) -> Result<()> {
        let hub = &self.hub;
        match self.command {
            Command::Run(args) => commands::run::run_control_plane(args, hub).await,
            Command::Join(args) => commands::join::run_join(args, hub).await,
            Command::Agent(args) => commands::agent::run_agent(args, hub).await,
            Command::Leave(args) => commands::leave::run_leave(args, hub).await,
            Command::Wrap(args) => commands::wrap::run_wrap(args, hub),
            Command::Import(args) => commands::import::run_import(args, hub),
            Command::Status(args) => commands::status::run_status(args, hub).await,
            Command::Plan(args) => commands::plan::run_plan(args, hub).await,
            Command::Explain(args) => commands::explain::run_explain(args, hub).await,
            Command::Rollout(args) => commands::rollout::run_rollout(args, hub).await,
            Command::Prune(args) => commands::prune::run_prune(args, hub).await,
            Command::Dashboard(args) => commands::dashboard::run_dashboard(args, hub).await,
            Command::Crds => commands::crds::run_crds(),
            Command::Access(args) => commands::access::run_access(args, hub).await,
            Command::Completions(args) => {
                commands::completions::run_completions(args, Self::command())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn command_definition_is_valid() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_command_rejects_an_invalid_fleet_id() {
        for command in [
            "run",
            "agent",
            "join a --member-context a",
            "leave a --purge",
        ] {
            let is_accepted = |id| {
                Cli::try_parse_from(format!("landfall {command} --fleet-id {id}").split(' '))
                    .is_ok()
            };
            assert!(is_accepted("prod") && !is_accepted("Prod"), "{command}");
        }
    }
}
