//! One generation of a SelectiveDeployment, validated and ready to plan.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use landfall_api::{
    IntOrPercent,
    deployment::{
        DeletionPolicy, FailoverSpec, ManagementState, RolloutSpec, SelectiveDeploymentSpec,
    },
};
use landfall_rbac::TenantPermissions;
use landfall_scheduler::{MemberName, WorkloadRequirements};

use super::{
    cluster_selector::MemberSelectors,
    compiled::{CompiledSpec, MemberManifests},
    dependencies::check_dependency_names,
    hooks::Pipeline,
    member_metadata::MemberMetadata,
    owner::Owner,
    required_permissions::RequiredPermissions,
    requirements::{has_persistent_data, parse_workloads},
};
use crate::{Problem, ProblemReason, manifest::ObjectId};

/// One generation of a SelectiveDeployment. The policy fields are usable even if `compiled` is an
/// error.
#[derive(Debug)]
pub struct ParsedDeployment {
    pub owner: Arc<Owner>,
    pub failover: FailoverSpec,
    pub rollout: RolloutSpec,
    /// `spec.maxUnavailableClusters`.
    pub max_unavailable: IntOrPercent,
    pub management_state: ManagementState,
    pub deletion_policy: DeletionPolicy,
    pub adopt: bool,
    /// The compiled spec, or the reason that the spec is rejected.
    pub compiled: Result<CompiledDeployment, Problem>,
    pub(crate) pipeline: Arc<Pipeline>,
}

/// A valid spec: what to run, and in which members.
#[derive(Debug)]
pub struct CompiledDeployment {
    pub spec: Arc<CompiledSpec>,
    pub member_selectors: MemberSelectors,
    /// The requirements of the workloads, before overrides.
    pub(crate) workloads: Vec<WorkloadRequirements>,
    /// The summary of the manifests before overrides.
    base_variants: Arc<ManifestVariants>,
    /// The permissions that the manifests need before overrides.
    required_permissions: RequiredPermissions,
    variant_cache: Mutex<VariantCache>,
}

#[derive(Debug)]
struct VariantCache {
    by_member: BTreeMap<MemberName, MemberVariant>,
    /// The last result of [`CompiledDeployment::compute_variants`].
    combined: Arc<ManifestVariants>,
}

/// The result of rendering the manifests for `member`.
#[derive(Debug)]
struct MemberVariant {
    member: Arc<MemberMetadata>,
    difference: Result<Option<Box<VariantDifference>>, Problem>,
}

/// What one member's overrides add to the summary of the manifests.
#[derive(Debug, Default, PartialEq)]
struct VariantDifference {
    added_dependencies: Vec<ObjectId>,
    /// Set if the requirements differ from the spec's.
    workloads: Option<Vec<WorkloadRequirements>>,
    /// Set if they differ from the spec's.
    required_permissions: Option<RequiredPermissions>,
    has_persistent_data: bool,
}

/// A summary of the manifests of every selected member, after overrides.
#[derive(Clone, Debug)]
pub struct ManifestVariants {
    /// The members that the summary was computed for.
    members: Vec<Arc<MemberMetadata>>,
    /// The hub objects that the manifests of any member reference directly.
    pub dependencies: BTreeSet<ObjectId>,
    /// The workloads of each member in which overrides change the requirements.
    pub(crate) workloads_by_member: BTreeMap<MemberName, Vec<WorkloadRequirements>>,
    /// Whether any workload in any member uses a persistent volume.
    pub(crate) has_persistent_data: bool,
}

impl ParsedDeployment {
    /// Compiles `spec`, which is an error if it could not be deserialized. `reserved_namespaces`
    /// are the hub namespaces that contain members' credentials.
    pub fn new(
        owner: Owner,
        spec: Result<&SelectiveDeploymentSpec, &Problem>,
        reserved_namespaces: &[String],
        pipeline: &Arc<Pipeline>,
    ) -> Self {
        let compiled = spec.map_err(Problem::clone).and_then(|spec| {
            CompiledDeployment::new(spec, &owner.key.namespace, reserved_namespaces, pipeline)
        });
        // The deletion policy of an unreadable spec is unknown, so deletion must not delete
        // objects.
        let fallback_spec = SelectiveDeploymentSpec {
            deletion_policy: DeletionPolicy::Orphan,
            ..Default::default()
        };
        let spec = spec.unwrap_or(&fallback_spec);
        Self {
            owner: Arc::new(owner),
            failover: spec.failover.clone(),
            rollout: spec.rollout.clone(),
            max_unavailable: spec.max_unavailable_clusters,
            management_state: spec.management_state,
            deletion_policy: spec.deletion_policy,
            adopt: spec.adopt,
            compiled,
            pipeline: pipeline.clone(),
        }
    }

    /// The compiled spec, unless the spec is rejected.
    pub fn compiled_spec(&self) -> Option<&Arc<CompiledSpec>> {
        self.compiled.as_ref().ok().map(|compiled| &compiled.spec)
    }

    /// Whether the spec is valid and [`CompiledSpec::is_selective`].
    pub fn is_selective(&self) -> bool {
        self.compiled_spec().is_some_and(|spec| spec.is_selective())
    }

    /// Returns whether the spec is valid and `spec.clusters` matches `member`.
    pub fn selects_member(&self, member: &MemberMetadata) -> bool {
        self.compiled
            .as_ref()
            .is_ok_and(|compiled| compiled.member_selectors.clusters.matches(&member.labels))
    }
}

impl CompiledDeployment {
    fn new(
        spec: &SelectiveDeploymentSpec,
        namespace: &str,
        reserved_namespaces: &[String],
        pipeline: &Arc<Pipeline>,
    ) -> Result<Self, Problem> {
        if namespace.starts_with("kube-")
            || reserved_namespaces
                .iter()
                .any(|reserved| reserved == namespace)
        {
            return Err(ProblemReason::Forbidden.with_message(format_args!(
                "namespace {namespace} is reserved for Kubernetes or for members' credentials; \
                 create the SelectiveDeployment in a tenant's namespace"
            )));
        }
        let (spec, member_selectors) = CompiledSpec::compile(spec, namespace, pipeline)?;
        let manifests = spec.content.parse_manifests();
        let dependencies = spec.find_direct_dependencies(&spec.manifest_ids, &manifests);
        check_dependency_names(&dependencies)?;
        let base_variants = Arc::new(ManifestVariants {
            members: Vec::new(),
            dependencies,
            workloads_by_member: BTreeMap::new(),
            has_persistent_data: has_persistent_data(&spec.manifest_ids, &manifests),
        });
        Ok(Self {
            workloads: parse_workloads(namespace, &spec.manifest_ids, &manifests)?,
            required_permissions: RequiredPermissions::from_manifests(
                &spec.manifest_ids,
                &manifests,
            ),
            member_selectors,
            spec: Arc::new(spec),
            variant_cache: Mutex::new(VariantCache {
                by_member: BTreeMap::new(),
                combined: base_variants.clone(),
            }),
            base_variants,
        })
    }

    /// Renders the manifests of `member` for [`Self::compute_variants`], unless that result is
    /// cached. Returns whether it rendered, so that a caller can yield to other tasks. Fails if the
    /// overrides exceed a limit in this member.
    pub fn prepare_variant(&self, member: &Arc<MemberMetadata>) -> Result<bool, Problem> {
        if let Some(cached) = self
            .lock_variant_cache()
            .by_member
            .get(member.name.as_str())
            && cached.member == *member
        {
            return cached
                .difference
                .as_ref()
                .map(|_| false)
                .map_err(Problem::clone);
        }
        let variant = MemberVariant {
            member: member.clone(),
            difference: self.compute_difference(member),
        };
        let result = variant
            .difference
            .as_ref()
            .map(|_| true)
            .map_err(Problem::clone);
        self.lock_variant_cache()
            .by_member
            .insert(member.name.as_str().into(), variant);
        result
    }

    /// Checks that `permissions` allow the kinds and the privileged fields in the manifests of
    /// `member`.
    pub fn check_required_permissions(
        &self,
        member: &Arc<MemberMetadata>,
        permissions: &TenantPermissions,
    ) -> Result<(), Problem> {
        if self.spec.has_overrides()
            && self.prepare_variant(member).is_ok()
            && let Some(variant) = self
                .lock_variant_cache()
                .by_member
                .get(member.name.as_str())
            && let Ok(Some(difference)) = &variant.difference
            && let Some(required) = &difference.required_permissions
        {
            return required.check_permissions(permissions);
        }
        self.required_permissions.check_permissions(permissions)
    }

    /// Summarizes the manifests of `members`. Only the members whose metadata has changed since
    /// they were last rendered are rendered again.
    pub fn compute_variants(&self, members: Vec<Arc<MemberMetadata>>) -> Arc<ManifestVariants> {
        let cached = self.lock_variant_cache().combined.clone();
        if cached.members == members {
            return cached;
        }
        let mut variants = ManifestVariants {
            members,
            ..ManifestVariants::clone(&self.base_variants)
        };
        for member in &variants.members {
            // The caller of `prepare_variant`, or the member's reconciler, reports the problem.
            if self.prepare_variant(member).is_err() {
                continue;
            }
            let cache = self.lock_variant_cache();
            if let Some((name, variant)) = cache.by_member.get_key_value(member.name.as_str())
                && let Ok(Some(difference)) = &variant.difference
            {
                variants
                    .dependencies
                    .extend(difference.added_dependencies.iter().cloned());
                variants.has_persistent_data |= difference.has_persistent_data;
                if let Some(workloads) = &difference.workloads {
                    variants
                        .workloads_by_member
                        .insert(name.clone(), workloads.clone());
                }
            }
        }
        let variants = Arc::new(variants);
        let names: BTreeSet<_> = variants
            .members
            .iter()
            .map(|member| member.name.as_str())
            .collect();
        let mut cache = self.lock_variant_cache();
        cache
            .by_member
            .retain(|name, _| names.contains(name.as_str()));
        cache.combined = variants.clone();
        variants.clone()
    }

    /// Returns how overrides change the summary in `member`, or `None` if they do not. Fails only
    /// if
    /// a limit is exceeded: the member's reconciler reports any other rendering error.
    fn compute_difference(
        &self,
        member: &MemberMetadata,
    ) -> Result<Option<Box<VariantDifference>>, Problem> {
        let spec = &self.spec;
        let result = match spec.run_manifest_hooks(member) {
            Err(problem) if problem.reason == ProblemReason::InvalidSpec => return Err(problem),
            result => result.and_then(|manifests| spec.validate_hook_output(manifests)),
        };
        let Ok(MemberManifests { ids, manifests }) = result else {
            return Ok(None);
        };
        let dependencies = spec.find_direct_dependencies(&ids, &manifests);
        check_dependency_names(&dependencies)?;
        let difference = VariantDifference {
            added_dependencies: dependencies
                .difference(&self.base_variants.dependencies)
                .cloned()
                .collect(),
            workloads: parse_workloads(&spec.namespace, &ids, &manifests)
                .ok()
                .filter(|workloads| *workloads != self.workloads),
            required_permissions: Some(RequiredPermissions::from_manifests(&ids, &manifests))
                .filter(|required| *required != self.required_permissions),
            has_persistent_data: !self.base_variants.has_persistent_data
                && has_persistent_data(&ids, &manifests),
        };
        Ok((difference != VariantDifference::default()).then(|| Box::new(difference)))
    }

    fn lock_variant_cache(&self) -> MutexGuard<'_, VariantCache> {
        self.variant_cache
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
