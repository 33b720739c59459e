//! A SelectiveDeployment generated from a user's files, validated as far as possible without a
//! cluster.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use landfall_api::{AnyObject, SelectiveDeployment, deployment::SelectiveDeploymentSpec};
use landfall_planner::{CompiledSpec, manifest::ObjectId, spec::hooks::Pipeline};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// Client-side `kubectl apply` copies the object into an annotation, and this is the limit on the
/// total size of annotations.
const MAX_CLIENT_SIDE_APPLY_BYTES: usize = 256 << 10;

/// A generated SelectiveDeployment. Serializes without default values, and with `manifests` last.
#[derive(Debug)]
pub struct GeneratedDeployment {
    pub deployment: SelectiveDeployment,
    /// The hub Secrets that `spec.dependencies` names. They are printed as separate objects.
    pub secrets: Vec<Value>,
    /// Warnings to show to the user before the object is applied.
    pub warnings: Vec<String>,
}

/// Every error found in the input, displayed one on each line.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n"))]
pub struct ConversionErrors(pub Vec<String>);

impl From<String> for ConversionErrors {
    fn from(problem: String) -> Self {
        Self(vec![problem])
    }
}

impl GeneratedDeployment {
    /// Validates `spec`. If `metadata` has no namespace, uses the namespace of the manifests and
    /// `secrets`.
    pub(crate) fn new(
        mut metadata: ObjectMeta,
        spec: SelectiveDeploymentSpec,
        mut secrets: Vec<Value>,
        mut warnings: Vec<String>,
    ) -> Result<Self, String> {
        let manifests = spec.manifests.iter().map(|AnyObject(manifest)| manifest);
        metadata.namespace =
            resolve_namespace(metadata.namespace.as_deref(), manifests.chain(&secrets))?;
        if let Some(namespace) = &metadata.namespace {
            for secret in &mut secrets {
                secret["metadata"]["namespace"] = namespace.as_str().into();
            }
        }
        if let Some(namespace) = metadata
            .namespace
            .as_ref()
            .filter(|namespace| namespace.starts_with("kube-"))
        {
            return Err(format!(
                "namespace {namespace} is reserved for Kubernetes, so the hub rejects it; use a \
                 tenant's namespace"
            ));
        }
        let compiled = CompiledSpec::compile(
            &spec,
            metadata.namespace.as_deref().unwrap_or_default(),
            &Pipeline::standard().into(),
        );
        let (compiled_spec, _) = compiled.map_err(|problem| problem.message)?;
        let kinds: BTreeSet<_> = compiled_spec
            .manifest_ids
            .into_iter()
            .map(|id| id.kind)
            .collect();
        let deployment = SelectiveDeployment {
            metadata,
            spec,
            status: None,
        };

        for kind in kinds.iter().filter(|kind| kind.as_builtin().is_none()) {
            warnings.push(format!(
                "{kind} is placed only where a FleetRole lists it in `placement.extraKinds`"
            ));
        }
        let is_too_large = |object: &Value| object.to_string().len() > MAX_CLIENT_SIDE_APPLY_BYTES;
        if is_too_large(&json!(deployment)) || secrets.iter().any(is_too_large) {
            warnings.push(
                "the object is too large for client-side `kubectl apply`; use `kubectl apply \
                 --server-side`"
                    .into(),
            );
        }
        Ok(Self {
            deployment,
            secrets,
            warnings,
        })
    }
}

fn resolve_namespace<'a>(
    requested: Option<&'a str>,
    manifests: impl Iterator<Item = &'a Value>,
) -> Result<Option<String>, String> {
    let mut namespace = requested;
    for manifest in manifests {
        let Some(manifest_namespace) = manifest["metadata"]["namespace"]
            .as_str()
            .filter(|manifest_namespace| !manifest_namespace.is_empty())
        else {
            continue;
        };
        let expected = *namespace.get_or_insert(manifest_namespace);
        if let Ok(id) = ObjectId::from_manifest(manifest)
            && manifest_namespace != expected
        {
            return Err(format!(
                "{id} is in namespace {manifest_namespace}, not {expected}, and a \
                 SelectiveDeployment places objects only in its own namespace; render the \
                 manifests for one namespace (`helm template --namespace {expected}`)"
            ));
        }
    }
    Ok(namespace.map(str::to_owned))
}

impl Serialize for GeneratedDeployment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct OrderedObject<'a> {
            api_version: &'a str,
            kind: &'a str,
            metadata: &'a ObjectMeta,
            spec: OrderedSpec,
        }
        #[derive(Serialize)]
        struct OrderedSpec {
            #[serde(flatten)]
            placement: Value,
            #[serde(skip_serializing_if = "Option::is_none")]
            manifests: Option<Value>,
        }
        let mut placement = json!(self.deployment.spec);
        remove_defaults(&mut placement, &json!(SelectiveDeploymentSpec::default()));
        let manifests = placement
            .as_object_mut()
            .and_then(|fields| fields.remove("manifests"));
        OrderedObject {
            api_version: &SelectiveDeployment::api_version(&()),
            kind: &SelectiveDeployment::kind(&()),
            metadata: &self.deployment.metadata,
            spec: OrderedSpec {
                placement,
                manifests,
            },
        }
        .serialize(serializer)
    }
}

fn remove_defaults(value: &mut Value, defaults: &Value) {
    let Value::Object(fields) = value else { return };
    fields.retain(|key, field| defaults.get(key) != Some(field));
    for (key, field) in fields {
        if let Some(defaults) = defaults.get(key) {
            remove_defaults(field, defaults);
        }
    }
}
