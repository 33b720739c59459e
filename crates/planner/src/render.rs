//! Renders a desired state into the objects that a member must have.

use std::collections::{BTreeMap, BTreeSet};

use landfall_api::{digest::compute_digest, well_known};
use serde_json::Value;
use smol_str::{SmolStr, format_smolstr};

use crate::{
    Problem,
    assignment::DesiredState,
    manifest::{self, ObjectId, ensure_object_at},
    observed::ObjectRole,
    pod_count::compute_max_pod_count,
    spec::{
        MemberManifests, authorize_manifests, dependencies::DependencyAnnotation,
        find_autoscaled_workloads, hooks::WorkloadContext, limits::estimate_decoded_size,
    },
    workload::{self, WorkloadManifest},
};

/// The result of [`render_objects`].
#[derive(Debug, Default)]
pub struct RenderedObjects {
    /// The objects, in the order in which to apply them.
    pub objects: Vec<DesiredObject>,
    /// The dependencies that do not exist on the hub. A member keeps its copies of them.
    pub missing_dependencies: BTreeSet<ObjectId>,
    /// The maximum number of pods that the objects can create, for the `maxPods` quota.
    pub max_pod_count: u32,
}

/// One object as it must be in a member.
#[derive(Debug)]
pub struct DesiredObject {
    pub id: ObjectId,
    pub role: ObjectRole,
    /// The manifest with its owner labels. It omits `spec.replicas`, which depends on the state of
    /// the member's pods.
    pub body: Value,
    /// The digest of `body` without owner labels. For a workload, a dot and the digest of the pod
    /// template follow.
    pub hash: SmolStr,
    /// The value of `spec.replicas` that was removed from `body`.
    pub replicas: Option<u32>,
    /// Whether an autoscaler among the manifests targets the object.
    pub has_autoscaler: bool,
    /// For a Job, the entry in the Job history that records its creation.
    pub job_digest: Option<SmolStr>,
}

impl RenderedObjects {
    /// Returns the approximate number of heap bytes that the objects occupy.
    pub fn estimate_size(&self) -> usize {
        self.objects
            .iter()
            .map(|object| estimate_decoded_size(&object.body))
            .sum()
    }

    /// Returns the objects that must not be pruned while the member runs `desired`.
    pub fn collect_retained_ids<'a>(&'a self, desired: &'a DesiredState) -> BTreeSet<&'a ObjectId> {
        self.objects
            .iter()
            .map(|object| &object.id)
            .chain(&desired.revision.spec.existing)
            .chain(&self.missing_dependencies)
            .collect()
    }
}

impl DesiredState {
    /// The key and value of the workloads' `nodeSelector` entry, if they need one.
    pub fn node_selector_entry(&self) -> Option<(&str, &str)> {
        let label = self.node_label.as_ref()?;
        Some((&label.key, &self.owner.fleet_id))
    }

    /// Returns the replicas of workload `id` in this member, or `None` if the replica mode leaves
    /// `spec_replicas` unchanged.
    pub fn compute_replicas(&self, id: &ObjectId, spec_replicas: Option<u32>) -> Option<u32> {
        self.to_workload_context("")
            .compute_replicas(id, spec_replicas)
    }

    fn to_workload_context<'a>(&'a self, dependencies_digest: &'a str) -> WorkloadContext<'a> {
        WorkloadContext {
            content: &self.revision.spec.content,
            node_label: self.node_selector_entry(),
            node_count: self.node_count,
            replica_shares: &self.replica_shares,
            dependencies_digest,
        }
    }

    /// Returns the labels that record the owner and the revision of an object with `role`.
    pub fn build_owner_labels(&self, role: ObjectRole) -> impl Iterator<Item = (String, Value)> {
        let labels = [
            (well_known::FLEET, Some(self.owner.fleet_id.to_string())),
            (well_known::OWNER_UID, Some(self.owner.uid.to_string())),
            (
                well_known::GENERATION,
                Some(self.owner.generation.to_string()),
            ),
            (well_known::REVISION, Some(self.revision.digest.to_string())),
            (well_known::ROLE, role.as_label_value().map(str::to_owned)),
        ];
        labels
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?.into())))
    }
}

/// Runs the hooks for `desired`, authorizes the result, and adds the dependencies and owner labels.
pub fn render_objects(desired: &DesiredState) -> Result<RenderedObjects, Problem> {
    if desired.is_selector_only {
        return Ok(RenderedObjects::default());
    }
    let revision = &desired.revision;
    let spec = &revision.spec;
    let MemberManifests { ids, manifests } = spec.render_manifests(&desired.member)?;
    authorize_manifests(&ids, &manifests, &desired.grant)?;

    let direct_dependencies = spec.find_direct_dependencies(&ids, &manifests);
    let dependency_ids = spec.expand_dependencies(&direct_dependencies, &revision.dependencies);
    let mut dependency_annotation = DependencyAnnotation::new(&dependency_ids);
    let dependencies: BTreeMap<_, _> = dependency_ids
        .iter()
        .filter_map(|id| Some((id, revision.dependencies.get(id)?)))
        .collect();
    let dependencies_digest = compute_digest(&dependencies.values().collect::<Vec<_>>());
    let context = desired.to_workload_context(&dependencies_digest);
    let autoscaled_ids: BTreeSet<_> = find_autoscaled_workloads(&manifests).collect();

    let mut objects = Vec::with_capacity(dependencies.len() + ids.len());
    for (&id, &body) in &dependencies {
        objects.push(build_desired_object(
            desired,
            id.clone(),
            ObjectRole::Dependency,
            Value::clone(body),
            "",
        ));
    }
    for (id, mut body) in ids.into_iter().zip(manifests) {
        if let Some(mut workload) = WorkloadManifest::new(&id, &mut body) {
            spec.render_workload(&context, &mut workload)?;
        }
        let has_autoscaler = autoscaled_ids.contains(&id);
        let annotation = dependency_annotation.take_for(&id);
        objects.push(DesiredObject {
            has_autoscaler,
            ..build_desired_object(desired, id, ObjectRole::Manifest, body, annotation)
        });
    }
    objects.sort_by_key(|object| object.id.kind.apply_order());
    let counted_objects = objects
        .iter()
        .map(|object| (&object.id, &object.body, object.replicas));
    let max_pod_count = compute_max_pod_count(counted_objects, desired.node_count);
    let missing_dependencies = dependency_ids
        .iter()
        .filter(|id| !dependencies.contains_key(id))
        .cloned()
        .collect();
    Ok(RenderedObjects {
        objects,
        missing_dependencies,
        max_pod_count,
    })
}

/// Returns the [`DesiredObject::hash`] that the dependency `id` with `body` has under `desired`.
pub fn compute_dependency_hash(desired: &DesiredState, id: &ObjectId, body: &Value) -> SmolStr {
    build_desired_object(
        desired,
        id.clone(),
        ObjectRole::Dependency,
        body.clone(),
        "",
    )
    .hash
}

fn build_desired_object(
    desired: &DesiredState,
    id: ObjectId,
    role: ObjectRole,
    mut body: Value,
    dependencies_annotation: &str,
) -> DesiredObject {
    let replicas = workload::get_spec_replicas(&body).filter(|_| id.kind.is_replicated());
    if replicas.is_some() {
        manifest::remove_fields(&mut body, "/spec", &["replicas"]);
    }
    ensure_object_at(&mut body, &["metadata"]).insert(
        "namespace".into(),
        desired.owner.key.namespace.as_str().into(),
    );

    // A Job keeps the selection that it was created with, so its digests exclude the `nodeSelector`
    // entry.
    let job_without_selector = id
        .kind
        .is_builtin_named("Job")
        .then(|| with_select_key(&id, body.clone(), None, ""));
    let hashed_body = job_without_selector.as_ref().unwrap_or(&body);
    let hash = match workload::get_pod_template(&id.kind, hashed_body) {
        Some(template) => {
            format_smolstr!(
                "{}.{}",
                compute_digest(hashed_body),
                compute_digest(template)
            )
        }
        None => compute_digest(hashed_body),
    };
    let job_digest = job_without_selector
        .map(|job| compute_digest(&(&desired.cluster_identity, &id.name, &job["spec"])));

    let labels = ensure_object_at(&mut body, &["metadata", "labels"]);
    labels.extend(desired.build_owner_labels(role));
    labels.insert(well_known::HASH.into(), hash.as_str().into());
    let annotations = ensure_object_at(&mut body, &["metadata", "annotations"]);
    annotations.insert(
        well_known::OWNER.into(),
        desired.owner.key.name.as_str().into(),
    );
    if let Some(values) = desired
        .member_values
        .as_ref()
        .filter(|_| role == ObjectRole::Manifest)
    {
        annotations.insert(
            well_known::VALUES.into(),
            serde_json::json!(values).to_string().into(),
        );
    }
    if !dependencies_annotation.is_empty() {
        annotations.insert(well_known::NEEDS.into(), dependencies_annotation.into());
    }
    DesiredObject {
        id,
        role,
        body,
        hash,
        replicas,
        has_autoscaler: false,
        job_digest,
    }
}

/// Returns `body` with `key: fleet_id` as Landfall's only entry in its `nodeSelector`, or with no
/// such entry if `key` is `None`.
pub fn with_select_key(id: &ObjectId, mut body: Value, key: Option<&str>, fleet_id: &str) -> Value {
    if let Some(mut workload) = WorkloadManifest::new(id, &mut body) {
        workload.set_node_selector(key.map(|key| (key, fleet_id)));
    }
    body
}

/// Returns whether two values of [`DesiredObject::hash`] have different pod templates.
pub fn is_pod_template_changed(old_hash: &str, new_hash: &str) -> bool {
    old_hash.split_once('.').map(|(_, template)| template)
        != new_hash.split_once('.').map(|(_, template)| template)
}
