//! The hooks that Landfall's deployment controller runs.

use std::collections::BTreeSet;

use landfall_api::{deployment::ReplicaMode, well_known};
use serde_json::{Value, json};

use super::{
    context::WorkloadContext,
    images::replace_image,
    pipeline::Pipeline,
    references::{find_pod_references, find_service_account_references},
};
use crate::{
    Problem,
    conditions::ConditionKind,
    manifest::ObjectId,
    spec::overrides::apply_overrides,
    workload::{WorkloadManifest, get_pod_template, get_spec_replicas},
};

impl Pipeline {
    /// Builds the pipeline that implements the SelectiveDeployment API.
    pub fn standard() -> Self {
        Self::builder()
            .manifest_hook("overrides", |context, manifests| {
                apply_overrides(context.overrides, context.member, manifests)
            })
            .workload_hook("images", replace_images)
            .workload_hook("replicas", scale_replicas)
            .workload_hook("nodes", inject_node_selector)
            .workload_hook("restartOnChange", annotate_dependencies_digest)
            .trigger("pod templates", |id, manifest| {
                get_pod_template(&id.kind, manifest)
                    .map(|template| find_pod_references(&template["spec"]))
                    .unwrap_or_default()
            })
            .trigger("service accounts", find_pull_secrets)
            .conditions(ConditionKind::ALL)
            .build()
            .expect("the standard hooks have distinct names")
    }
}

fn find_pull_secrets(id: &ObjectId, manifest: &Value) -> BTreeSet<ObjectId> {
    if id.kind.is_builtin_named("ServiceAccount") {
        find_service_account_references(manifest)
    } else {
        BTreeSet::new()
    }
}

fn replace_images(
    context: &WorkloadContext<'_>,
    workload: &mut WorkloadManifest<'_>,
) -> Result<(), Problem> {
    for image in workload.images_mut() {
        if let Some(replacement) = replace_image(image, &context.content.images) {
            *image = replacement;
        }
    }
    Ok(())
}

fn scale_replicas(
    context: &WorkloadContext<'_>,
    workload: &mut WorkloadManifest<'_>,
) -> Result<(), Problem> {
    if !workload.id.kind.is_replicated() {
        return Ok(());
    }
    let spec_replicas = get_spec_replicas(workload.json());
    if let Some(replicas) = context.compute_replicas(workload.id, spec_replicas) {
        workload.set_replicas(replicas);
    }
    if context.content.replicas == ReplicaMode::PerNode {
        add_topology_spread_constraint(workload);
    }
    Ok(())
}

/// The constraint does not depend on the number of nodes, so a new node restarts no pod.
fn add_topology_spread_constraint(workload: &mut WorkloadManifest<'_>) {
    const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
    let constraint = json!({
        "maxSkew": 1,
        "topologyKey": HOSTNAME_LABEL,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": workload.json()["spec"]["selector"],
        "matchLabelKeys": ["pod-template-hash"],
        "nodeTaintsPolicy": "Honor",
    });
    let constraints = workload
        .ensure_template_object(&["spec"])
        .entry("topologySpreadConstraints")
        .or_insert(json!([]));
    let is_equivalent = |existing: &Value| {
        existing["topologyKey"] == HOSTNAME_LABEL
            && existing["whenUnsatisfiable"] == "DoNotSchedule"
    };
    if let Some(constraints) = constraints.as_array_mut()
        && !constraints.iter().any(is_equivalent)
    {
        constraints.push(constraint);
    }
}

fn inject_node_selector(
    context: &WorkloadContext<'_>,
    workload: &mut WorkloadManifest<'_>,
) -> Result<(), Problem> {
    workload.set_node_selector(context.node_label);
    Ok(())
}

fn annotate_dependencies_digest(
    context: &WorkloadContext<'_>,
    workload: &mut WorkloadManifest<'_>,
) -> Result<(), Problem> {
    // A Job's pod template is immutable, and a Job is not restarted.
    if context.content.restart_on_change && !workload.id.kind.is_builtin_named("Job") {
        workload
            .ensure_template_object(&["metadata", "annotations"])
            .insert(
                well_known::DEPENDENCIES.into(),
                context.dependencies_digest.into(),
            );
    }
    Ok(())
}
