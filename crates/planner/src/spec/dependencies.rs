//! The ConfigMaps, Secrets and ServiceAccounts that are copied from the hub with a workload.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use landfall_api::well_known;
use serde_json::Value;

use super::{compiled::CompiledSpec, limits::estimate_decoded_size};
use crate::{
    manifest::{ObjectId, remove_fields, remove_metadata_keys, sanitize_object},
    problem::{Problem, build_invalid_spec_problem},
};

/// Prefixes of the labels and annotations with which other tools track the objects that they own.
/// Such a tool in a member would prune a copy that had them.
const TRACKING_KEY_PREFIXES: [&str; 14] = [
    "argocd.argoproj.io/",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "meta.helm.sh/",
    "helm.sh/",
    "kustomize.toolkit.fluxcd.io/",
    "helm.toolkit.fluxcd.io/",
    "kapp.k14s.io/",
    "applyset.kubernetes.io/",
    "config.k8s.io/",
    "objectset.rio.cattle.io/",
    "reconcile.external-secrets.io/",
    "cert-manager.io/",
    "controller.cert-manager.io/",
];

/// The types of the Secrets that are never copied to a member.
const HUB_ONLY_SECRET_TYPES: [&str; 3] = [
    "kubernetes.io/service-account-token",
    "bootstrap.kubernetes.io/token",
    well_known::REVISION_SECRET_TYPE,
];

/// For all members together. Each object takes one request to the hub.
const MAX_DEPENDENCY_COUNT: usize = 8192;
/// The names are listed in an annotation, and an API server limits those of one object to 256 KiB.
const MAX_DEPENDENCY_NAME_BYTES: usize = 192 << 10;
/// Enough for 16 MiB of data in base64, and the metadata of 4,096 objects.
pub const MAX_DEPENDENCY_DECODED_BYTES: usize = 36 << 20;

/// Resolves a spec's dependencies in batches, because a ServiceAccount can reference Secrets.
#[derive(Default)]
pub struct DependencyResolver {
    /// Every object that [`Self::next_batch`] has returned.
    pub requested: BTreeSet<ObjectId>,
    /// The objects that were passed to [`Self::add_object`].
    pub found: BTreeMap<ObjectId, Arc<Value>>,
    decoded_bytes: usize,
}

impl DependencyResolver {
    /// Returns the objects to read next: those of `direct_dependencies`, and of the references in
    /// `found`, that have not been requested. Returns `None` when resolution is complete, and fails
    /// if there are too many.
    pub fn next_batch(
        &mut self,
        spec: &CompiledSpec,
        direct_dependencies: &BTreeSet<ObjectId>,
    ) -> Result<Option<Vec<ObjectId>>, Problem> {
        let ids = spec.expand_dependencies(direct_dependencies, &self.found);
        if ids.len() > MAX_DEPENDENCY_COUNT {
            return Err(build_limit_problem(format_args!(
                "more than {MAX_DEPENDENCY_COUNT} objects are referenced"
            )));
        }
        let batch: Vec<_> = ids
            .into_iter()
            .filter(|id| self.requested.insert(id.clone()))
            .collect();
        Ok((!batch.is_empty()).then_some(batch))
    }

    /// Records the content of the requested object `id`. Fails if the objects are too large
    /// together, in which case no more may be read.
    pub fn add_object(&mut self, id: ObjectId, object: Arc<Value>) -> Result<(), Problem> {
        self.decoded_bytes += estimate_decoded_size(&object);
        check_decoded_size(self.decoded_bytes)?;
        self.found.insert(id, object);
        Ok(())
    }
}

/// Checks the length of the names of `ids`, which are the dependencies of one member.
pub(super) fn check_dependency_names(ids: &BTreeSet<ObjectId>) -> Result<(), Problem> {
    let compute_listed_length = |id: &ObjectId| id.kind.name.len() + id.name.len() + "/,".len();
    if ids.iter().map(compute_listed_length).sum::<usize>() > MAX_DEPENDENCY_NAME_BYTES {
        return Err(build_limit_problem(format_args!(
            "the names of the objects that one member needs are longer than {} KiB in all",
            MAX_DEPENDENCY_NAME_BYTES >> 10
        )));
    }
    Ok(())
}

/// Checks the total size of a revision's `dependencies`, which include the last copies of those
/// that were deleted from the hub.
pub fn check_dependency_size(dependencies: &BTreeMap<ObjectId, Arc<Value>>) -> Result<(), Problem> {
    check_decoded_size(
        dependencies
            .values()
            .map(|object| estimate_decoded_size(object))
            .sum(),
    )
}

fn check_decoded_size(decoded_bytes: usize) -> Result<(), Problem> {
    if decoded_bytes > MAX_DEPENDENCY_DECODED_BYTES {
        return Err(build_limit_problem(format_args!(
            "the referenced objects need more than {} MiB of memory in all",
            MAX_DEPENDENCY_DECODED_BYTES >> 20
        )));
    }
    Ok(())
}

fn build_limit_problem(cause: fmt::Arguments<'_>) -> Problem {
    build_invalid_spec_problem(
        "dependencies",
        format_args!("{cause}; reference fewer ConfigMaps and Secrets, or split the spec"),
    )
}

/// The value of the annotation that lists a member's dependencies on its manifests.
///
/// A dependency is kept while any one object lists it. The other copies are redundant, and their
/// size is the product of two counts that the spec controls, so their total is limited.
pub(crate) struct DependencyAnnotation {
    value: String,
    /// Workloads have their own total, because they are the objects that need the dependencies.
    workload_bytes: usize,
    other_bytes: usize,
}

impl DependencyAnnotation {
    /// The size after which no further workload, or no further other object, gets a copy.
    const MAX_TOTAL_BYTES: usize = 1 << 20;

    pub fn new(ids: &BTreeSet<ObjectId>) -> Self {
        let names: Vec<_> = ids.iter().map(ToString::to_string).collect();
        Self {
            value: names.join(","),
            workload_bytes: 0,
            other_bytes: 0,
        }
    }

    /// Returns the value for the manifest `id`, which is empty if the manifest gets no copy.
    pub fn take_for(&mut self, id: &ObjectId) -> &str {
        let total_bytes = if id.kind.is_workload() {
            &mut self.workload_bytes
        } else {
            &mut self.other_bytes
        };
        if *total_bytes >= Self::MAX_TOTAL_BYTES {
            return "";
        }
        *total_bytes += self.value.len();
        &self.value
    }
}

/// Converts a hub `object` to the form that is copied to members. Returns `None` if the object must
/// not leave the hub.
pub fn sanitize_dependency(mut object: Value) -> Option<Value> {
    if HUB_ONLY_SECRET_TYPES
        .iter()
        .any(|secret_type| object["type"] == *secret_type)
    {
        return None;
    }
    sanitize_object(&mut object);
    remove_metadata_keys(&mut object, "/metadata", &TRACKING_KEY_PREFIXES);
    remove_fields(&mut object, "/metadata", &["namespace", "generateName"]);
    Some(object)
}

#[cfg(test)]
mod tests {
    use landfall_api::kinds::Kind;
    use serde_json::json;

    use super::*;

    #[test]
    fn resolver_requests_indirect_pull_secret_once() {
        let spec = CompiledSpec::from_test_json(json!({})).unwrap();
        let direct_dependencies = BTreeSet::from(
            [("ServiceAccount", "web"), ("Secret", "absent")].map(|(kind, name)| ObjectId {
                kind: Kind::new("", kind),
                name: name.into(),
            }),
        );
        let account = Arc::new(json!({"imagePullSecrets": [{"name": "absent"}, {"name": "pull"}]}));
        let mut resolver = DependencyResolver::default();
        let mut batches = Vec::new();
        while let Some(batch) = resolver.next_batch(&spec, &direct_dependencies).unwrap() {
            batches.push(
                batch
                    .iter()
                    .map(ToString::to_string)
                    .collect::<BTreeSet<_>>(),
            );
            let account_ids = batch
                .into_iter()
                .filter(|id| id.kind.is_builtin_named("ServiceAccount"));
            resolver
                .found
                .extend(account_ids.map(|id| (id, account.clone())));
        }
        assert_eq!(
            json!(batches),
            json!([["Secret/absent", "ServiceAccount/web"], ["Secret/pull"]])
        );
    }

    /// Resolves `count` Secrets, each with `data_bytes` bytes of data and a name of `name_length`.
    fn resolve_secrets(count: usize, name_length: usize, data_bytes: usize) -> Result<(), Problem> {
        let spec = CompiledSpec::from_test_json(json!({})).unwrap();
        let build_id = |index| ObjectId {
            kind: Kind::new("", "Secret"),
            name: format!("{index:0name_length$}").into(),
        };
        let secret = Arc::new(json!({
            "apiVersion": "v1", "kind": "Secret", "type": "Opaque", "metadata": {"name": "a"},
            "data": {"value": "A".repeat(data_bytes.div_ceil(3) * 4)},
        }));
        let mut resolver = DependencyResolver::default();
        let ids = (0..count).map(build_id).collect();
        check_dependency_names(&ids)?;
        let batch = resolver.next_batch(&spec, &ids)?;
        batch
            .unwrap()
            .into_iter()
            .try_for_each(|id| resolver.add_object(id, secret.clone()))
    }

    #[test]
    fn sixteen_mib_of_secret_data_is_within_limits() {
        for count in [16, 400, 4096] {
            assert_eq!(resolve_secrets(count, 30, (16 << 20) / count), Ok(()));
        }
    }

    #[test]
    fn problem_names_exceeded_limit() {
        for (result, expected) in [
            (resolve_secrets(8193, 4, 1), "8192 objects"),
            (resolve_secrets(1000, 253, 1), "192 KiB"),
            (resolve_secrets(128, 3, 1_000_000), "36 MiB"),
        ] {
            let problem = result.unwrap_err();
            assert!(problem.message.contains(expected), "{problem}");
        }
    }

    #[test]
    fn annotation_copies_are_limited_separately_for_workloads() {
        let build_id = |kind, index: usize| ObjectId {
            kind: Kind::parse(kind),
            name: format!("{index:0248}").into(),
        };
        let ids = (0..256).map(|index| build_id("Secret", index)).collect();
        let mut annotation = DependencyAnnotation::new(&ids);
        for kind in ["ConfigMap", "Deployment.apps"] {
            let copies =
                (0..1000).filter(|index| !annotation.take_for(&build_id(kind, *index)).is_empty());
            assert_eq!(copies.count(), 17, "{kind}");
        }
    }

    #[test]
    fn service_account_token_is_not_copied() {
        let secret = json!({"type": "kubernetes.io/service-account-token"});
        assert_eq!(sanitize_dependency(secret), None);
    }

    #[test]
    fn sanitize_removes_tracking_labels() {
        let labels = json!({"app.kubernetes.io/instance": "argo", "team": "a"});
        let object = json!({"metadata": {"name": "c", "namespace": "shop", "labels": labels}});
        let expected = json!({"metadata": {"name": "c", "labels": {"team": "a"}}});
        assert_eq!(sanitize_dependency(object), Some(expected));
    }
}
