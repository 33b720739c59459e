//! Converts EdgeNet's SelectiveDeployments (`apps.edgenet.io`) into Landfall's.

mod edgenet_spec;
mod selectors;
#[cfg(test)]
mod tests;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use landfall_api::{
    AnyObject,
    deployment::{LocalReference, ReplicaMode, SelectiveDeploymentSpec, Selector},
    kinds::Kind,
};
use landfall_planner::manifest::{ObjectId, sanitize_manifests, sanitize_object};
use serde_json::Value;

use self::edgenet_spec::{
    ByReferenceSpec, EmbeddedSpec, FederatedSpec, WorkloadsByKind, decode_field,
};
use super::{ConversionErrors, GeneratedDeployment};

/// Converts each document, or returns the errors of all documents. `namespace` applies to documents
/// that have none.
pub fn import_documents(
    documents: Vec<Value>,
    namespace: Option<&str>,
) -> Result<Vec<GeneratedDeployment>, ConversionErrors> {
    let mut deployments = Vec::new();
    let mut errors = Vec::new();
    for (index, document) in sanitize_manifests(documents).iter().enumerate() {
        let id = ObjectId::from_manifest(document);
        let display_name = id
            .as_ref()
            .map_or_else(|_| format!("object {}", index + 1), ObjectId::to_string);
        let id = id.map_err(|field| format!("the document has no `{field}`"));
        match id.and_then(|id| convert_document(&id.kind, document, namespace)) {
            Ok(mut generated) => {
                for warning in &mut generated.warnings {
                    *warning = format!("{display_name}: {warning}");
                }
                deployments.push(generated);
            }
            Err(error) => errors.push(format!("{display_name}: {error}")),
        }
    }
    if !errors.is_empty() {
        return Err(ConversionErrors(errors));
    }
    if deployments.is_empty() {
        return Err("the input contains no SelectiveDeployment"
            .to_owned()
            .into());
    }
    Ok(deployments)
}

fn convert_document(
    kind: &Kind,
    document: &Value,
    namespace: Option<&str>,
) -> Result<GeneratedDeployment, String> {
    if *kind != Kind::new("apps.edgenet.io", "SelectiveDeployment") {
        return Err(
            "only SelectiveDeployments of apps.edgenet.io are imported; use `landfall wrap` for \
             manifests"
                .into(),
        );
    }
    let mut metadata: ObjectMeta = decode_field("metadata", &document["metadata"])?;
    if let Some(requested) = namespace
        && metadata.namespace.get_or_insert_with(|| requested.into()) != requested
    {
        return Err(format!(
            "metadata.namespace differs from {requested}; omit --namespace or edit the file"
        ));
    }
    let spec = &document["spec"];
    let mut warnings = Vec::new();
    let has_field = |field| spec.get(field).is_some();
    let is_federated = has_field("clusterAffinity")
        || has_field("clusterReplicas")
        || document["apiVersion"] == "apps.edgenet.io/v1alpha2";
    let spec = if has_field("controller") {
        convert_by_reference_spec(decode_field("spec", spec)?)?
    } else if is_federated {
        convert_federated_spec(decode_field("spec", spec)?, &mut warnings)?
    } else {
        convert_embedded_spec(decode_field("spec", spec)?, &mut warnings)?
    };
    if spec.manifests.is_empty() && spec.existing.is_empty() {
        return Err("spec: no workload is specified".into());
    }
    GeneratedDeployment::new(metadata, spec, Vec::new(), warnings)
}

fn convert_by_reference_spec(source: ByReferenceSpec) -> Result<SelectiveDeploymentSpec, String> {
    let mut spec = selectors::convert_selectors(&source.selector, Some(&source.r#type))?;
    for controller in source.controller {
        let kind = parse_workload_kind("spec.controller", &controller.r#type)?;
        spec.existing.push(LocalReference {
            kind: kind.name.clone().into(),
            name: controller.name,
        });
    }
    Ok(spec)
}

fn convert_embedded_spec(
    source: EmbeddedSpec,
    warnings: &mut Vec<String>,
) -> Result<SelectiveDeploymentSpec, String> {
    let mut spec = selectors::convert_selectors(&source.selector, None)?;
    spec.failover.enabled = source.recovery;
    for (kind, manifest) in convert_workloads(source.workloads)? {
        // EdgeNet ran a single cluster, so `replicas` was the total number of pods.
        if kind.is_replicated() {
            spec.replicas = ReplicaMode::Total;
        } else if !kind.is_builtin_named("DaemonSet") {
            warnings.push(format!(
                "a {} runs in each member that has a selected node, not once in the fleet",
                kind.name
            ));
        }
        spec.manifests.push(manifest);
    }
    Ok(spec)
}

fn convert_federated_spec(
    source: FederatedSpec,
    warnings: &mut Vec<String>,
) -> Result<SelectiveDeploymentSpec, String> {
    let (kinds, manifests): (Vec<_>, _) = convert_workloads(source.workloads)?.into_iter().unzip();
    let mut spec = SelectiveDeploymentSpec {
        manifests,
        ..Default::default()
    };
    spec.clusters = source.cluster_affinity.map(Into::into);
    if let Some(count) = source.cluster_replicas.filter(|count| *count > 0) {
        if kinds.iter().any(|kind| kind.is_builtin_named("DaemonSet")) {
            return Err(
                "spec.clusterReplicas has no equivalent for a DaemonSet, since Landfall counts \
                 nodes, not clusters; remove it and name the clusters in clusterAffinity"
                    .into(),
            );
        }
        warnings.push(format!(
            "clusterReplicas became one node in each of {count} members, so a member's pods \
             share that node; to let them spread, remove `selectors` and name the members in \
             `clusters`"
        ));
        let spread_by = Some("cluster".into());
        spec.selectors = vec![Selector {
            count: Some(count),
            spread_by,
            max_per_domain: Some(1),
            ..Default::default()
        }];
    }
    Ok(spec)
}

fn convert_workloads(workloads: WorkloadsByKind) -> Result<Vec<(Kind, AnyObject)>, String> {
    let mut manifests = Vec::new();
    for (list, items) in workloads {
        let kind = parse_workload_kind("spec.workloads", &list)?;
        for (index, mut fields) in items.into_iter().enumerate() {
            // EdgeNet derived the kind from the list's key, and ignored the manifest's
            // `apiVersion`.
            fields.insert(
                "apiVersion".into(),
                kind.as_builtin()
                    .map(|builtin| builtin.api_version())
                    .into(),
            );
            let declared_kind = fields.insert("kind".into(), kind.name.as_str().into());
            if let Some(declared_kind) = declared_kind.filter(|declared_kind| {
                declared_kind
                    .as_str()
                    .and_then(Kind::from_builtin_name)
                    .as_ref()
                    != Some(&kind)
            }) {
                return Err(format!(
                    "spec.workloads.{list}[{index}] has kind {declared_kind}, but its list is \
                     for {}s",
                    kind.name
                ));
            }
            let mut manifest = Value::Object(fields);
            sanitize_object(&mut manifest);
            manifests.push((kind.clone(), AnyObject(manifest)));
        }
    }
    Ok(manifests)
}

fn parse_workload_kind(field: &str, name: &str) -> Result<Kind, String> {
    Kind::from_builtin_name(name)
        .filter(Kind::is_workload)
        .ok_or_else(|| {
            format!("{field}: {name:?} is not Deployment, DaemonSet, StatefulSet, Job or CronJob")
        })
}
