//! `landfall import`: converts EdgeNet's SelectiveDeployments.

use std::path::PathBuf;

use anyhow::Result;

use crate::{convert::import_documents, generated_output, input, kube_flags::KubeFlags};

/// The arguments of `landfall import`.
#[derive(clap::Args)]
pub struct ImportArgs {
    /// EdgeNet's SelectiveDeployments, in YAML or JSON; `-` is standard input. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Output format
    #[arg(
        short,
        long,
        value_name = "FORMAT",
        default_value = "yaml",
        ignore_case = true
    )]
    output: generated_output::ManifestFormat,
}

/// Prints the converted SelectiveDeployments. Contacts no cluster.
pub fn run_import(args: ImportArgs, hub: &KubeFlags) -> Result<()> {
    generated_output::print_deployments(
        &import_documents(
            input::read_input_documents(&args.files)?,
            hub.namespace.as_deref(),
        )?,
        args.output,
    )
}
