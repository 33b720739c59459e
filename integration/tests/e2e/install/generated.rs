//! Checks that generated files match their sources. With `REGENERATE=1`, the test rewrites them.

use std::{env, fs};

use landfall_lab::*;

use super::{read_repository_file, reference, resolve_repository_path};

#[tokio::test]
async fn generated_files_are_current() {
    let crds = build_landfall_command(&["crds"]).await.expect_success();
    for (file, contents) in [
        (
            "docs/reference.md",
            reference::render_reference(&parse_documents(&crds)),
        ),
        ("config/crds/landfall.yaml", crds),
        (
            "charts/landfall/files/alerts.yaml",
            read_repository_file("config/prometheus/alerts.yaml"),
        ),
        (
            "charts/landfall/files/no-escalation.yaml",
            read_repository_file("config/policy/no-escalation.yaml"),
        ),
    ] {
        if env::var_os("REGENERATE").is_some() {
            fs::write(resolve_repository_path(file), &contents).unwrap();
        }
        assert!(
            read_repository_file(file) == contents,
            "{file} is stale: run REGENERATE=1 scripts/test generated_files"
        );
    }
}
