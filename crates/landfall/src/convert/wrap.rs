//! Wraps plain manifests, such as the output of `helm template`, in a SelectiveDeployment.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use landfall_api::{
    AnyObject, SelectiveDeployment,
    deployment::{LocalReference, SelectiveDeploymentSpec},
    kinds::Kind,
    names::is_dns_subdomain,
};
use landfall_planner::{
    manifest::{ObjectId, remove_fields, sanitize_manifests},
    spec::dependencies::sanitize_dependency,
};
use serde_json::Value;

use super::{ConversionErrors, GeneratedDeployment};

/// The limit that the CRD sets on `spec.dependencies`.
const MAX_DEPENDENCIES: usize = 256;
const TOKEN_SECRET_TYPE: &str = "kubernetes.io/service-account-token";

/// How to handle objects that a SelectiveDeployment cannot place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnplaceablePolicy {
    Reject,
    Skip,
}

/// Adds `documents` to `spec`: Secrets as dependencies, and other objects as manifests. Reports
/// every invalid document at once.
pub fn wrap_manifests(
    metadata: ObjectMeta,
    mut spec: SelectiveDeploymentSpec,
    documents: Vec<Value>,
    unplaceable_policy: UnplaceablePolicy,
) -> Result<GeneratedDeployment, ConversionErrors> {
    let mut warnings = Vec::new();
    let mut errors = Vec::new();
    for (index, manifest) in sanitize_manifests(documents).into_iter().enumerate() {
        let hook = manifest["metadata"]["annotations"]["helm.sh/hook"].as_str();
        // A Helm hook may have only a `generateName`, so hooks are dropped before `id` is required.
        let id = ObjectId::from_manifest(&manifest);
        let display_name = id
            .as_ref()
            .map_or_else(|_| format!("object {}", index + 1), ObjectId::to_string);
        if let Some(hook) = hook.filter(|hook| !is_release_hook(hook)) {
            warnings.push(format!("dropped {display_name}: it is a Helm {hook} hook"));
            continue;
        }
        match (id.as_ref().map(get_unplaceable_reason), unplaceable_policy) {
            (Err(field), _) => errors.push(format!(
                "{display_name} is not a Kubernetes manifest: it has no `{field}`"
            )),
            (Ok(_), _) if id.as_ref().is_ok_and(|id| is_misspelled_kind(&id.kind)) => {
                errors.push(format!(
                    "{display_name} has a misspelled `kind`: kinds are written like `ConfigMap`"
                ));
            }
            (Ok(_), _) if id.as_ref().is_ok_and(has_invalid_name) => {
                errors.push(format!(
                    "{display_name:?} has an invalid name: use lower-case letters, digits, - and ."
                ));
            }
            (Ok(Some(reason)), UnplaceablePolicy::Skip) => {
                warnings.push(format!("dropped {display_name}: {reason}"))
            }
            (Ok(Some(reason)), UnplaceablePolicy::Reject) => {
                errors.push(format!(
                    "{display_name} cannot be placed: {reason}, or omit it with --skip-unplaceable"
                ));
            }
            (Ok(None), _) => {
                warnings.extend(hook.map(|hook| {
                    format!(
                        "{display_name} is a Helm {hook} hook, but is applied with the other \
                         manifests"
                    )
                }));
                spec.manifests.push(AnyObject(manifest));
            }
        }
    }
    let secrets = extract_secrets(&mut spec, &mut warnings, &mut errors);
    if !errors.is_empty() {
        return Err(ConversionErrors(errors));
    }
    // Applied over an existing SelectiveDeployment, an empty one would delete every object that was
    // placed.
    if spec.manifests.is_empty() && secrets.is_empty() {
        warnings.push(
            "the input contains no manifest to place; check the command that generated it".into(),
        );
        return Err(ConversionErrors(warnings));
    }
    Ok(GeneratedDeployment::new(metadata, spec, secrets, warnings)?)
}

/// Removes the Secrets from `spec.manifests`, names them in `spec.dependencies`, and returns them.
/// Every viewer of a SelectiveDeployment can read its manifests.
fn extract_secrets(
    spec: &mut SelectiveDeploymentSpec,
    warnings: &mut Vec<String>,
    errors: &mut Vec<String>,
) -> Vec<Value> {
    let mut secrets = Vec::new();
    for AnyObject(mut manifest) in std::mem::take(&mut spec.manifests) {
        let secret_id = ObjectId::from_manifest(&manifest)
            .ok()
            .filter(|id| id.kind.is_builtin_named("Secret"));
        let Some(id) = secret_id else {
            spec.manifests.push(AnyObject(manifest));
            continue;
        };
        let reference = LocalReference {
            kind: id.kind.name.to_string(),
            name: id.name.to_string(),
        };
        if manifest["type"] == TOKEN_SECRET_TYPE {
            // On the hub, this Secret would receive a token for the hub, and is never copied.
            remove_fields(&mut manifest, "", &["data", "stringData"]);
            warnings.push(format!(
                "{id} is a ServiceAccount token, so it stays in `manifests` without data; each \
                 member issues its own token"
            ));
            spec.manifests.push(AnyObject(manifest));
        } else if sanitize_dependency(manifest.clone()).is_none() {
            errors.push(format!(
                "{id} has type {}, which is never copied from the hub; remove it from the input",
                manifest["type"]
            ));
        } else if spec.dependencies.contains(&reference) {
            errors.push(format!("{id} appears twice; keep one"));
        } else {
            spec.dependencies.push(reference);
            secrets.push(manifest);
        }
    }
    if spec.dependencies.len() > MAX_DEPENDENCIES {
        errors.push(format!(
            "the input has {} Secrets, and `dependencies` takes at most {MAX_DEPENDENCIES}; split \
             the input",
            secrets.len()
        ));
    }
    secrets
}

/// Returns whether Helm runs `hook` on install or upgrade. Test, delete and rollback hooks must not
/// run on placement.
fn is_release_hook(hook: &str) -> bool {
    hook.split(',')
        .any(|event| event.trim().ends_with("install") || event.trim().ends_with("upgrade"))
}

/// A misspelled kind would otherwise be treated as a custom kind, with misleading advice to grant
/// it.
fn is_misspelled_kind(kind: &Kind) -> bool {
    let name = &kind.name;
    !name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        || Kind::from_builtin_name(name).is_some_and(|default| default.name != *name)
}

/// Checks only built-in kinds: Kubernetes allows almost any name for a PodDisruptionBudget and for
/// some extra kinds.
fn has_invalid_name(ObjectId { kind, name }: &ObjectId) -> bool {
    kind.as_builtin().is_some()
        && !kind.is_builtin_named("PodDisruptionBudget")
        && !is_dns_subdomain(name)
}

fn get_unplaceable_reason(ObjectId { kind, .. }: &ObjectId) -> Option<&'static str> {
    if kind.is_cluster_scoped() {
        Some("it is cluster-scoped; apply it to the members yourself")
    } else if kind.is_bare_pod() {
        Some("it is a bare Pod; make it a Deployment or a Job")
    } else if kind.group == *SelectiveDeployment::group(&()) {
        Some("it belongs on the hub; apply it there as it is")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use landfall_api::{
        deployment::{Area, Selector},
        yaml::{read_documents, to_yaml},
    };
    use serde_json::json;

    use super::*;

    const CONFIG_MAP: &str =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {debug: 'on'}}";

    fn wrap_yaml(
        country: &str,
        documents: &[&str],
        unplaceable_policy: UnplaceablePolicy,
    ) -> Result<GeneratedDeployment, ConversionErrors> {
        let metadata = ObjectMeta {
            name: Some("app".into()),
            ..Default::default()
        };
        let area = Area {
            countries: vec![country.into()],
            ..Default::default()
        };
        let spec = SelectiveDeploymentSpec {
            selectors: vec![Selector {
                area,
                ..Default::default()
            }],
            ..Default::default()
        };
        wrap_manifests(
            metadata,
            spec,
            read_documents(documents.join("\n---\n").as_bytes()).unwrap(),
            unplaceable_policy,
        )
    }

    fn get_error_message(documents: &[&str]) -> String {
        wrap_yaml("FR", documents, UnplaceablePolicy::Reject)
            .unwrap_err()
            .to_string()
    }

    #[test]
    fn output_omits_default_fields() {
        let yaml =
            to_yaml(&wrap_yaml("NO", &[CONFIG_MAP], UnplaceablePolicy::Reject).unwrap()).unwrap();
        let expected = json!({
            "apiVersion": "landfall.dev/v1alpha1",
            "kind": "SelectiveDeployment",
            "metadata": {"name": "app"},
            "spec": {
                "selectors": [{"countries": ["NO"]}],
                "manifests": read_documents(CONFIG_MAP.as_bytes()).unwrap(),
            },
        });
        assert_eq!(read_documents(yaml.as_bytes()).unwrap(), [expected]);
    }

    #[test]
    fn keeps_only_helm_install_and_upgrade_hooks() {
        let build_hook = |name: &str, events: &str| {
            format!(
                "{{apiVersion: v1, kind: Secret, metadata: {{name: {name}, annotations: \
                 {{helm.sh/hook: '{events}'}}}}}}"
            )
        };
        let hooks = [
            build_hook("a", "test"),
            build_hook("b", "pre-delete"),
            build_hook("c", "pre-install, pre-rollback"),
        ];
        let generated = wrap_yaml(
            "FR",
            &hooks.each_ref().map(String::as_str),
            UnplaceablePolicy::Reject,
        )
        .unwrap();
        assert_eq!(generated.secrets.len(), 1);
        assert_eq!(
            generated.warnings,
            [
                "dropped Secret/a: it is a Helm test hook",
                "dropped Secret/b: it is a Helm pre-delete hook",
                "Secret/c is a Helm pre-install, pre-rollback hook, but is applied with the \
                 other manifests",
            ]
        );
    }

    const MIXED_KINDS: [&str; 3] = [
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader}}",
        "{apiVersion: v1, kind: Pod, metadata: {name: debug}}",
        "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}",
    ];

    fn build_secret_in(namespace: &str) -> String {
        let metadata = format!("{{name: {namespace}, namespace: {namespace}}}");
        format!("{{apiVersion: v1, kind: Secret, metadata: {metadata}}}")
    }

    #[track_caller]
    fn assert_rejected(documents: &[&str], expected: &str) {
        let message = get_error_message(documents);
        assert!(message.contains(expected), "{message}");
    }

    #[test]
    fn error_lists_every_unplaceable_object() {
        assert_rejected(&MIXED_KINDS, "ClusterRole/reader cannot");
        assert_rejected(&MIXED_KINDS, "Pod/debug cannot");
    }

    #[test]
    fn skip_policy_drops_unplaceable_objects_with_warnings() {
        let generated = wrap_yaml("FR", &MIXED_KINDS, UnplaceablePolicy::Skip).unwrap();
        assert_eq!(generated.deployment.spec.manifests.len(), 1);
        assert_eq!(generated.warnings.len(), 3);
        let expected = "Widget.example.com is placed only where a FleetRole";
        assert!(generated.warnings[2].starts_with(expected));
    }

    #[test]
    fn namespace_is_taken_from_the_manifests() {
        let generated = wrap_yaml(
            "FR",
            &[CONFIG_MAP, &build_secret_in("shop")],
            UnplaceablePolicy::Reject,
        )
        .unwrap();
        assert_eq!(
            generated.deployment.metadata.namespace.as_deref(),
            Some("shop")
        );
    }

    #[test]
    fn secret_becomes_a_dependency() {
        let secret = "{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {a: b}}";
        let documents = [secret, CONFIG_MAP, &build_secret_in("shop")];
        let generated = wrap_yaml("FR", &documents, UnplaceablePolicy::Reject).unwrap();
        let spec = &generated.deployment.spec;
        assert_eq!(
            json!(spec.manifests),
            json!(read_documents(CONFIG_MAP.as_bytes()).unwrap())
        );
        assert_eq!(
            json!(spec.dependencies),
            json!([{"kind": "Secret", "name": "db"}, {"kind": "Secret", "name": "shop"}])
        );
        assert_eq!(generated.secrets[0]["metadata"]["namespace"], "shop");
        assert_eq!(generated.secrets[0]["data"], json!({"a": "Yg=="}));
    }

    fn build_typed_secret(secret_type: &str) -> String {
        let fields = format!("type: {secret_type}, data: {{token: Yg==}}");
        format!("{{apiVersion: v1, kind: Secret, metadata: {{name: token}}, {fields}}}")
    }

    #[test]
    fn service_account_token_stays_inline_without_data() {
        let secret = build_typed_secret(TOKEN_SECRET_TYPE);
        let generated = wrap_yaml("FR", &[&secret], UnplaceablePolicy::Reject).unwrap();
        assert!(generated.secrets.is_empty());
        assert_eq!(generated.deployment.spec.manifests[0].0.get("data"), None);
    }

    #[test]
    fn bootstrap_token_is_rejected() {
        let secret = build_typed_secret("bootstrap.kubernetes.io/token");
        assert_rejected(&[&secret], "never copied from the hub");
    }

    #[test]
    fn duplicate_secret_is_rejected() {
        let secret = build_secret_in("shop");
        assert_rejected(&[&secret, &secret], "Secret/shop appears twice");
    }

    #[test]
    fn manifests_in_two_namespaces_are_rejected() {
        let message = get_error_message(&[&build_secret_in("shop"), &build_secret_in("till")]);
        assert!(message.starts_with("Secret/till is in namespace till, not shop"));
    }

    #[test]
    fn misspelled_kind_is_rejected() {
        assert_rejected(
            &[&CONFIG_MAP.replace("ConfigMap", "configmap")],
            "misspelled `kind`",
        );
    }

    #[test]
    fn duplicate_manifest_is_rejected() {
        assert_rejected(&[CONFIG_MAP, CONFIG_MAP], "ConfigMap/settings");
    }

    #[test]
    fn unknown_country_is_rejected() {
        let error = wrap_yaml("Atlantis", &[CONFIG_MAP], UnplaceablePolicy::Reject).unwrap_err();
        assert!(error.to_string().contains("Atlantis"));
    }

    #[test]
    fn system_namespace_is_rejected() {
        let message = get_error_message(&[&build_secret_in("kube-system")]);
        assert!(message.starts_with("namespace kube-system is reserved for Kubernetes"));
    }

    #[test]
    fn invalid_name_is_rejected() {
        assert_rejected(
            &[&CONFIG_MAP.replace("settings", "\"settings\\t\"")],
            "settings\\t\" has an invalid name",
        );
    }

    #[test]
    fn empty_input_is_rejected() {
        assert_rejected(&["# empty"], "no manifest");
    }

    #[test]
    fn document_that_is_not_a_manifest_is_rejected() {
        let message = get_error_message(&[CONFIG_MAP, "Error: chart not found"]);
        assert!(message.starts_with("object 2 is not a Kubernetes manifest"));
    }
}
