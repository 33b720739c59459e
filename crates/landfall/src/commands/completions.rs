//! `landfall completions`: prints a shell completion script.

use anyhow::Result;

use crate::output;

/// The arguments of `landfall completions`.
#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell to generate the script for
    shell: clap_complete::Shell,
}

/// Prints the completion script for `command`, the root of the command tree.
pub fn run_completions(args: CompletionsArgs, mut command: clap::Command) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "landfall", &mut script);
    output::write_stdout(&String::from_utf8(script)?)
}
