//! `landfall crds`: prints the CustomResourceDefinitions.

use anyhow::Result;
use landfall_api::yaml::to_yaml;

use crate::output;

/// Prints the CRDs as a multi-document YAML stream.
pub fn run_crds() -> Result<()> {
    output::write_stdout(
        &landfall_api::generate_crds()
            .iter()
            .map(to_yaml)
            .collect::<Result<Vec<_>, _>>()?
            .join("---\n"),
    )
}
