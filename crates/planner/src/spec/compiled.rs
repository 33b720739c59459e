//! A spec that has passed every validation that does not depend on a member.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use landfall_api::{
    deployment::{LocalReference, ReplicaMode, SelectiveDeploymentSpec},
    digest::compute_digest,
    kinds::Kind,
};
use landfall_scheduler::NodeSelection;
use serde_json::Value;
use smol_str::SmolStr;

use super::{
    cluster_selector::MemberSelectors,
    content::{ContentOrigin, RevisionContent},
    hooks::{ManifestContext, Pipeline, WorkloadContext},
    limits::{check_images, check_spec},
    member_metadata::MemberMetadata,
    overrides::{CompiledOverride, compile_overrides},
    selection::compile_selection,
    validation::{validate_existing_workload, validate_manifests},
};
use crate::{
    manifest::{ObjectId, is_path_safe, sanitize_object},
    problem::{Problem, build_invalid_spec_problem},
    workload::{WorkloadManifest, get_pod_template},
};

/// A validated [`RevisionContent`], with the values derived from it and the hooks that render it.
#[derive(Debug)]
pub struct CompiledSpec {
    pub namespace: SmolStr,
    pub content: RevisionContent,
    /// The digest of `content`.
    pub digest: SmolStr,
    pub selection: Arc<NodeSelection>,
    /// The digest of the canonical form of `selection`, so equivalent selections share it.
    pub selection_digest: SmolStr,
    /// The identity of each manifest, in the order of the manifests.
    pub manifest_ids: Vec<ObjectId>,
    /// The workloads in `spec.existing`, sorted and deduplicated.
    pub existing: Vec<ObjectId>,
    /// The objects in `spec.dependencies`, sorted and deduplicated.
    pub declared_dependencies: Vec<ObjectId>,
    has_pod_templates: bool,
    overrides: Vec<CompiledOverride>,
    pipeline: Arc<Pipeline>,
}

/// One member's manifests, after the manifest hooks have run.
pub struct MemberManifests {
    /// The identity of each of `manifests`.
    pub ids: Vec<ObjectId>,
    pub manifests: Vec<Value>,
}

impl CompiledSpec {
    /// Validates and compiles the `spec` of a SelectiveDeployment in `namespace`.
    pub fn compile(
        spec: &SelectiveDeploymentSpec,
        namespace: &str,
        pipeline: &Arc<Pipeline>,
    ) -> Result<(Self, MemberSelectors), Problem> {
        check_spec(spec)?;
        let member_selectors = MemberSelectors::compile(spec)?;
        let content = RevisionContent::from_spec(spec)?;
        let compiled = Self::from_content(content, namespace, ContentOrigin::Spec, pipeline)?;
        Ok((compiled, member_selectors))
    }

    /// Validates and compiles `content`, by the rules that apply to `origin`.
    pub fn from_content(
        content: RevisionContent,
        namespace: &str,
        origin: ContentOrigin,
        pipeline: &Arc<Pipeline>,
    ) -> Result<Self, Problem> {
        let manifests = content.parse_manifests();
        let manifest_ids = validate_manifests(&manifests, namespace, content.replicas)?;
        let selection = compile_selection(&content.selectors, &content.exclude, origin)?;
        let existing = resolve_references(&content.existing, "existing", |id| {
            validate_existing_workload(id, &manifest_ids, content.replicas)
        })?;
        let declared_dependencies =
            resolve_references(&content.dependencies, "dependencies", |id| {
                id.kind
                    .is_dependency()
                    .then_some(())
                    .ok_or("kind must be ConfigMap, Secret or ServiceAccount")
            })?;
        let overrides = compile_overrides(&content.overrides, &manifests, origin)?;
        let has_pod_templates = manifest_ids
            .iter()
            .zip(&manifests)
            .any(|(id, manifest)| get_pod_template(&id.kind, manifest).is_some());
        Ok(Self {
            namespace: namespace.into(),
            digest: compute_digest(&content),
            content,
            selection_digest: compute_digest(&selection.to_canonical_string()),
            selection: Arc::new(selection),
            manifest_ids,
            existing,
            declared_dependencies,
            has_pod_templates,
            overrides,
            pipeline: pipeline.clone(),
        })
    }

    /// Whether the spec has overrides, so that members can get different manifests.
    pub fn has_overrides(&self) -> bool {
        !self.overrides.is_empty()
    }

    /// Whether the spec can produce or manage a workload in any member.
    pub fn has_pods(&self) -> bool {
        self.has_pod_templates || self.has_overrides() || !self.existing.is_empty()
    }

    /// Whether the spec has `existing` workloads and no manifests.
    pub fn has_only_existing_workloads(&self) -> bool {
        self.manifest_ids.is_empty() && !self.existing.is_empty()
    }

    /// Whether the node label key belongs to this deployment alone and is unchanged by edits of the
    /// selection. A Job needs such a key, because its pod template is immutable.
    pub fn has_exclusive_label(&self) -> bool {
        let creates_jobs =
            |id: &ObjectId| id.kind.is_builtin_named("Job") || id.kind.is_builtin_named("CronJob");
        self.selection.has_counted_selector() || self.manifest_ids.iter().any(creates_jobs)
    }

    /// Whether the scheduler selects a subset of the matching nodes or members, rather than all.
    pub fn is_selective(&self) -> bool {
        self.selection.has_counted_selector() || self.content.replicas == ReplicaMode::Total
    }

    /// Runs the manifest hooks for `member`. With overrides the result is validated again, because
    /// an override can change any field.
    pub fn render_manifests(&self, member: &MemberMetadata) -> Result<MemberManifests, Problem> {
        self.validate_hook_output(self.run_manifest_hooks(member)?)
    }

    /// The first step of [`Self::render_manifests`]. `InvalidSpec` means that a limit is exceeded.
    pub(super) fn run_manifest_hooks(
        &self,
        member: &MemberMetadata,
    ) -> Result<Vec<Value>, Problem> {
        // A saved revision may predate this limit and must still open, so it is enforced here too.
        check_images(&self.content.images)?;
        let mut manifests = self.content.parse_manifests();
        let context = ManifestContext {
            content: &self.content,
            member,
            overrides: &self.overrides,
        };
        self.pipeline.run_manifest_hooks(&context, &mut manifests)?;
        Ok(manifests)
    }

    /// The second step of [`Self::render_manifests`].
    pub(super) fn validate_hook_output(
        &self,
        mut manifests: Vec<Value>,
    ) -> Result<MemberManifests, Problem> {
        if !self.has_overrides() {
            return Ok(MemberManifests {
                ids: self.manifest_ids.clone(),
                manifests,
            });
        }
        for manifest in &mut manifests {
            sanitize_object(manifest);
        }
        let ids = validate_manifests(&manifests, &self.namespace, self.content.replicas)?;
        Ok(MemberManifests { ids, manifests })
    }

    /// Runs the workload hooks on `workload`.
    pub fn render_workload(
        &self,
        context: &WorkloadContext<'_>,
        workload: &mut WorkloadManifest<'_>,
    ) -> Result<(), Problem> {
        self.pipeline.run_workload_hooks(context, workload)
    }

    /// Returns the hub objects that `manifests` or `spec.dependencies` reference, except `ids`,
    /// which are the identities of `manifests`.
    pub fn find_direct_dependencies(
        &self,
        ids: &[ObjectId],
        manifests: &[Value],
    ) -> BTreeSet<ObjectId> {
        let mut dependencies: BTreeSet<_> = ids
            .iter()
            .zip(manifests)
            .flat_map(|(id, manifest)| self.pipeline.run_triggers(id, manifest))
            .chain(self.declared_dependencies.iter().cloned())
            .collect();
        for id in ids {
            dependencies.remove(id);
        }
        dependencies
    }

    /// Returns `direct_dependencies`, and the objects that those in `hub_objects` reference in
    /// turn.
    pub fn expand_dependencies(
        &self,
        direct_dependencies: &BTreeSet<ObjectId>,
        hub_objects: &BTreeMap<ObjectId, Arc<Value>>,
    ) -> BTreeSet<ObjectId> {
        let mut dependencies: BTreeSet<_> = direct_dependencies
            .iter()
            .filter_map(|id| hub_objects.get_key_value(id))
            .flat_map(|(id, object)| self.pipeline.run_triggers(id, object))
            .collect();
        for id in &self.manifest_ids {
            dependencies.remove(id);
        }
        dependencies.extend(direct_dependencies.iter().cloned());
        dependencies
    }
}

/// Converts `references`, the list in the spec field `field`, to sorted and deduplicated
/// identities, each of which must pass `validate`.
fn resolve_references(
    references: &[LocalReference],
    field: &str,
    validate: impl Fn(&ObjectId) -> Result<(), &'static str>,
) -> Result<Vec<ObjectId>, Problem> {
    let mut ids = BTreeSet::new();
    for (index, reference) in references.iter().enumerate() {
        let id = ObjectId {
            kind: Kind::from_builtin_name(&reference.kind)
                .unwrap_or_else(|| Kind::new("", &reference.kind)),
            name: reference.name.as_str().into(),
        };
        let result = if is_path_safe(&id.name) {
            validate(&id)
        } else {
            Err("name is not a valid object name")
        };
        result
            .map_err(|cause| build_invalid_spec_problem(format_args!("{field}[{index}]"), cause))?;
        ids.insert(id);
    }
    Ok(ids.into_iter().collect())
}

#[cfg(test)]
impl CompiledSpec {
    /// Compiles the JSON `spec` in the namespace `shop`, with the standard pipeline.
    pub(crate) fn from_test_json(spec: Value) -> Result<Self, Problem> {
        let spec = serde_json::from_value(spec).unwrap();
        Ok(Self::compile(&spec, "shop", &Arc::new(Pipeline::standard()))?.0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn invalid_match_expression_is_rejected_in_every_cluster_selector() {
        let manifests =
            json!([{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}]);
        for (operator, values, is_valid) in [
            ("NotIn", json!([]), false),
            ("NotIn", json!(null), false),
            ("In", json!([]), false),
            ("Exists", json!(["prod"]), false),
            ("NotIn", json!(["prod"]), true),
            ("Exists", json!(null), true),
        ] {
            let expression = json!({"key": "env", "operator": operator, "values": values});
            let clusters = json!({"matchExpressions": [expression]});
            for (field, mut spec) in [
                ("spec.clusters", json!({"clusters": clusters})),
                (
                    "spec.rollout.stages[0].clusters",
                    json!({"rollout": {"stages": [{"clusters": clusters}]}}),
                ),
                (
                    "spec.overrides[0].clusters",
                    json!({"overrides": [{"clusters": clusters, "mergePatch": {}}]}),
                ),
            ] {
                spec["manifests"] = manifests.clone();
                let problem = CompiledSpec::from_test_json(spec).err();
                let reported_field = problem
                    .as_ref()
                    .and_then(|problem| problem.message.split(':').next());
                assert_eq!(
                    reported_field,
                    (!is_valid).then_some(field),
                    "{operator} {values}: {problem:?}"
                );
            }
        }
    }

    #[test]
    fn null_location_field_is_rejected() {
        for field in ["continents", "countries", "states", "cities", "polygon"] {
            let spec = json!({"selectors": [{field: null, "count": 3}]});
            let message = CompiledSpec::from_test_json(spec).unwrap_err().message;
            assert!(
                message.starts_with(&format!("spec.selectors[0].{field}:")),
                "{message}"
            );
        }
    }

    #[test]
    fn null_count_is_treated_as_absent() {
        let spec = json!({"selectors": [{"countries": ["FR"], "count": null}]});
        assert!(!CompiledSpec::from_test_json(spec).unwrap().is_selective());
    }

    fn compile_with_items(item: Value, json_bytes: usize) -> Result<CompiledSpec, Problem> {
        let items = vec![&item; json_bytes / (item.to_string().len() + 1)];
        let manifest =
            json!({"apiVersion": "a.io/v1", "kind": "A", "metadata": {"name": "a"}, "spec": items});
        CompiledSpec::from_test_json(json!({"manifests": [manifest]}))
    }

    #[test]
    fn spec_of_one_mib_of_short_env_entries_is_accepted() {
        compile_with_items(json!({"name": "A", "value": "1"}), (1 << 20) - 1000).unwrap();
    }

    #[test]
    fn spec_of_nested_maps_exceeds_memory_limit() {
        let problem = compile_with_items(json!({"": {"": {"": 0}}}), 600_000).unwrap_err();
        assert!(problem.message.contains("64 MiB of memory"), "{problem}");
    }

    #[test]
    fn long_image_replacement_is_invalid() {
        let spec = json!({"images": [{"name": "a", "newName": "b".repeat(1025)}]});
        let problem = CompiledSpec::from_test_json(spec).unwrap_err();
        assert!(problem.message.starts_with("spec.images[0]:"), "{problem}");
    }
}
