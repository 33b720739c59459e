//! Finds the ConfigMaps, Secrets and ServiceAccounts that an object references.

use std::collections::BTreeSet;

use landfall_api::kinds::Kind;
use serde_json::Value;

use crate::{
    manifest::{ObjectId, is_path_safe},
    workload::{iter_containers, iter_items},
};

/// The volume sources that reference a Secret in `secretRef`.
const VOLUMES_WITH_SECRETS: [&str; 7] = [
    "cephfs",
    "cinder",
    "flexVolume",
    "iscsi",
    "rbd",
    "scaleIO",
    "storageos",
];

/// Returns the objects that `pod_spec` references, except those that exist in every namespace.
pub fn find_pod_references(pod_spec: &Value) -> BTreeSet<ObjectId> {
    let mut references = vec![
        ("ServiceAccount", &pod_spec["serviceAccountName"]),
        ("ServiceAccount", &pod_spec["serviceAccount"]),
    ];
    references.extend(
        iter_items(&pod_spec["imagePullSecrets"]).map(|secret| ("Secret", &secret["name"])),
    );
    for volume in iter_items(&pod_spec["volumes"]) {
        references.push(("ConfigMap", &volume["configMap"]["name"]));
        references.push(("Secret", &volume["secret"]["secretName"]));
        references.push(("Secret", &volume["azureFile"]["secretName"]));
        references.push(("Secret", &volume["csi"]["nodePublishSecretRef"]["name"]));
        references.extend(
            VOLUMES_WITH_SECRETS.map(|source| ("Secret", &volume[source]["secretRef"]["name"])),
        );
        for source in iter_items(&volume["projected"]["sources"]) {
            references.push(("ConfigMap", &source["configMap"]["name"]));
            references.push(("Secret", &source["secret"]["name"]));
        }
    }
    for container in iter_containers(pod_spec) {
        for source in iter_items(&container["envFrom"]) {
            references.push(("ConfigMap", &source["configMapRef"]["name"]));
            references.push(("Secret", &source["secretRef"]["name"]));
        }
        for source in iter_items(&container["env"]).map(|variable| &variable["valueFrom"]) {
            references.push(("ConfigMap", &source["configMapKeyRef"]["name"]));
            references.push(("Secret", &source["secretKeyRef"]["name"]));
        }
    }
    collect_object_ids(references)
}

/// Returns the image pull secrets of `service_account`, which its pods need in order to start.
pub fn find_service_account_references(service_account: &Value) -> BTreeSet<ObjectId> {
    collect_object_ids(
        iter_items(&service_account["imagePullSecrets"]).map(|secret| ("Secret", &secret["name"])),
    )
}

/// Converts pairs of kind and name to identities. Skips invalid names, and the objects that
/// Kubernetes creates in every namespace.
fn collect_object_ids<'a>(
    references: impl IntoIterator<Item = (&'static str, &'a Value)>,
) -> BTreeSet<ObjectId> {
    references
        .into_iter()
        .filter_map(|(kind, name)| Some((kind, name.as_str().filter(|name| is_path_safe(name))?)))
        .filter(|reference| {
            !matches!(
                reference,
                ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt")
            )
        })
        .map(|(kind, name)| ObjectId {
            kind: Kind::new("", kind),
            name: name.into(),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn finds_objects_referenced_by_pod_spec() {
        let pod_spec = json!({
            "serviceAccountName": "default",
            "imagePullSecrets": [{"name": "pull"}],
            "volumes": [{"projected": {"sources": [
                {"configMap": {"name": "kube-root-ca.crt"}},
                {"secret": {"name": "tls"}},
            ]}}],
            "initContainers": [{"envFrom": [{"configMapRef": {"name": "init"}}]}],
            "containers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "../escape"}}}]}],
        });
        let references: Vec<_> = find_pod_references(&pod_spec)
            .iter()
            .map(ToString::to_string)
            .collect();
        assert_eq!(references, ["ConfigMap/init", "Secret/pull", "Secret/tls"]);
    }
}
