//! The Helm chart, the web map, monitoring and generated files.

mod argocd;
mod browser;
mod chart;
mod generated;
mod metric_names;
mod monitoring;
mod reference;
pub mod release;
mod samples;

use std::fs;

/// Returns the absolute path of the repository file `relative`.
fn resolve_repository_path(relative: &str) -> String {
    format!("{}/../{relative}", env!("CARGO_MANIFEST_DIR"))
}

fn read_repository_file(relative: &str) -> String {
    fs::read_to_string(resolve_repository_path(relative))
        .unwrap_or_else(|error| panic!("{relative}: {error}"))
}
