//! `landfall wrap`: wraps plain manifests in a SelectiveDeployment.

mod selection;

use std::path::PathBuf;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use landfall_api::deployment::{ReplicaMode, SelectiveDeploymentSpec};
use selection::SelectionFlags;

use crate::{
    convert::{UnplaceablePolicy, wrap_manifests},
    generated_output, input,
    kube_flags::KubeFlags,
    value_parsers::parse_object_name,
};

/// The arguments of `landfall wrap`.
#[derive(clap::Args)]
pub struct WrapArgs {
    /// The SelectiveDeployment's name
    #[arg(value_parser = parse_object_name)]
    name: String,
    /// Manifests, in YAML or JSON; `-` is standard input. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// How a workload's replicas are interpreted: PerCluster, PerNode or Total
    #[arg(long, value_name = "MODE", default_value = "PerCluster")]
    #[arg(value_parser = parse_replica_mode)]
    replicas: ReplicaMode,
    /// Omit cluster-scoped objects and bare Pods, with a warning, instead of failing
    #[arg(long)]
    skip_unplaceable: bool,
    /// Output format
    #[arg(
        short,
        long,
        value_name = "FORMAT",
        default_value = "yaml",
        ignore_case = true
    )]
    output: generated_output::ManifestFormat,
    #[command(flatten)]
    selection: SelectionFlags,
}

/// Prints the generated SelectiveDeployment and its hub Secrets. Contacts no cluster.
pub fn run_wrap(args: WrapArgs, hub: &KubeFlags) -> Result<()> {
    let metadata = ObjectMeta {
        name: Some(args.name),
        namespace: hub.namespace.clone(),
        ..Default::default()
    };
    let spec = SelectiveDeploymentSpec {
        replicas: args.replicas,
        ..args.selection.into_spec()?
    };
    let unplaceable_policy = if args.skip_unplaceable {
        UnplaceablePolicy::Skip
    } else {
        UnplaceablePolicy::Reject
    };
    generated_output::print_deployments(
        &[wrap_manifests(
            metadata,
            spec,
            input::read_input_documents(&args.files)?,
            unplaceable_policy,
        )?],
        args.output,
    )
}

fn parse_replica_mode(text: &str) -> Result<ReplicaMode, &'static str> {
    match &*text.replace('-', "").to_ascii_lowercase() {
        "percluster" => Ok(ReplicaMode::PerCluster),
        "pernode" => Ok(ReplicaMode::PerNode),
        "total" => Ok(ReplicaMode::Total),
        _ => Err("expected PerCluster, PerNode or Total"),
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::{Value, json};

    use super::*;

    fn parse_spec(flags: &str) -> Result<Value> {
        #[derive(Parser)]
        struct Command {
            #[command(flatten)]
            args: WrapArgs,
        }
        let command = Command::try_parse_from(format!("wrap -f - {flags}").split_whitespace())?;
        Ok(json!(command.args.selection.into_spec()?))
    }

    #[test]
    fn selection_flags_produce_one_selector() {
        let spec = parse_spec(
            "app --near -33.9,18.4 --count 3 --country ZA,NA --country BW --clusters \
                 env=prod,tier!=lab",
        )
        .unwrap();
        let near = json!({"lat": -33.9, "lon": 18.4});
        assert_eq!(
            spec["selectors"],
            json!([{"countries": ["ZA", "NA", "BW"], "near": near, "count": 3}])
        );
        let not_lab = json!([{"key": "tier", "operator": "NotIn", "values": ["lab"]}]);
        assert_eq!(
            spec["clusters"],
            json!({"matchLabels": {"env": "prod"}, "matchExpressions": not_lab})
        );
    }

    #[test]
    fn no_flags_produce_no_selector() {
        assert_eq!(
            parse_spec("app").unwrap(),
            json!(SelectiveDeploymentSpec::default())
        );
    }

    #[test]
    fn error_names_the_invalid_flag() {
        for (flags, expected) in [
            ("App", "lower-case"),
            ("app --near 45,4", "--radius-km"),
            ("app --near 45,76,4,84 --count 1", "decimal degrees"),
            ("app --near 95,4 --count 1", "latitude"),
            ("app --near 4,NaN --count 1", "longitude"),
            ("app --count 0", "--count"),
            ("app --spread-by city", "--count"),
            ("app --city Lyon,", "location name"),
            ("app --clusters =prod", "KEY=VALUE"),
            ("app --nodes !=lab", "KEY=VALUE"),
            ("app --clusters env=a,env=b", "two values"),
        ] {
            let message = parse_spec(flags).unwrap_err().to_string();
            assert!(message.contains(expected), "{flags}: {message}");
        }
    }
}
