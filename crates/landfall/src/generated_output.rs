//! Prints the output of `wrap` and `import` in a form that `kubectl apply -f -` accepts.

use anyhow::Result;
use landfall_api::yaml::to_yaml;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    convert::GeneratedDeployment,
    output::{escape_control_chars, print_diagnostic, write_stdout},
};

/// The values of `-o` for `wrap` and `import`.
#[derive(clap::ValueEnum, Clone, Copy, Debug)]
pub enum ManifestFormat {
    Yaml,
    Json,
}

/// One document of the output.
#[derive(Serialize)]
#[serde(untagged)]
enum OutputObject<'a> {
    Secret(&'a Value),
    Deployment(&'a GeneratedDeployment),
}

/// Prints `deployments` to standard output, each after its Secrets. Their warnings go to standard
/// error, so that a pipe does not hide them.
pub fn print_deployments(
    deployments: &[GeneratedDeployment],
    format: ManifestFormat,
) -> Result<()> {
    for warning in deployments
        .iter()
        .flat_map(|deployment| &deployment.warnings)
    {
        print_diagnostic(format_args!("warning: {}", escape_control_chars(warning)));
    }
    let mut objects = Vec::new();
    for deployment in deployments {
        objects.extend(deployment.secrets.iter().map(OutputObject::Secret));
        objects.push(OutputObject::Deployment(deployment));
    }
    write_stdout(&match (format, objects.as_slice()) {
        (ManifestFormat::Yaml, _) => objects
            .iter()
            .map(to_yaml)
            .collect::<Result<Vec<_>, _>>()?
            .join("---\n"),
        (ManifestFormat::Json, [object]) => serde_json::to_string_pretty(object)? + "\n",
        (ManifestFormat::Json, _) => format!(
            "{:#}\n",
            json!({"apiVersion": "v1", "kind": "List", "items": objects})
        ),
    })
}
