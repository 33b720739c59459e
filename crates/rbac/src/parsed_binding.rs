//! A FleetRoleBinding with its role resolved and its selectors parsed, and its desired native
//! objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::api::rbac::v1 as rbac;
use kube::{
    Resource, ResourceExt,
    core::{Selector, SelectorExt},
};
use landfall_api::{
    FleetRole, FleetRoleBinding,
    access::{
        BindingSubject, FIRST_SEEN_ANNOTATION, PlacementPermission, RESUMED_ANNOTATION, RoleKind,
        SubjectKind,
    },
    digest::compute_digest,
    kinds::RBAC_GROUP,
    label_selector::parse_label_selector,
    well_known,
};

use crate::{
    native::{FleetId, RbacContent, RbacObjectType, SourceVersion},
    reason::BindingReason,
    stored_status::{StoredEntry, StoredStatus},
};

/// The labels of a member or a namespace.
pub type ObjectLabels = BTreeMap<String, String>;

/// The role that a binding's `roleRef` resolves to.
#[derive(Clone, Debug)]
pub enum ResolvedRole {
    /// A ClusterRole that already exists in the member.
    MemberClusterRole,
    /// An existing FleetRole.
    Fleet(Arc<FleetRole>),
    /// A user is deleting the FleetRole.
    Deleted,
    /// The FleetRole does not exist, and no deletion by a user was observed.
    NotFound,
}

/// Why a binding is revoked in every member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RevocationCause {
    Deleted,
    Expired,
    RoleDeleted,
}

/// The namespaces in which a binding applies, within each selected member.
#[derive(Clone, Debug)]
pub(super) enum NamespaceScope {
    ClusterWide,
    Named(BTreeSet<String>),
    Selected(Selector),
}

/// A FleetRoleBinding prepared for diffing. Built once for each change, and shared by all members.
#[derive(Clone, Debug)]
pub struct ParsedBinding {
    pub binding: Arc<FleetRoleBinding>,
    pub role: ResolvedRole,
    pub(super) source_version: SourceVersion,
    pub(super) role_source_version: Option<SourceVersion>,
    /// The member selector and the namespace scope, or the validation error.
    pub(super) selectors: Result<(Selector, NamespaceScope), String>,
    /// A digest of the role, its rules, the subjects and the namespace scope.
    pub(super) revision: String,
    /// Whether the binding may only revoke. See [`Self::withhold_unless_accepted`].
    pub is_withheld: bool,
    /// The FleetRole's placement permission that the tenants may receive. `None` without tenants
    /// or without a FleetRole.
    pub(super) accepted_placement: Option<PlacementPermission>,
}

impl ParsedBinding {
    /// Parses `binding`. A deletion timestamp is treated as a deletion by a user, so the caller
    /// must first check that the CRD is not terminating.
    pub fn new(binding: Arc<FleetRoleBinding>, role: ResolvedRole) -> Self {
        let spec = &binding.spec;
        let scope = match (&spec.namespaces, &spec.namespace_selector) {
            (Some(names), _) => Ok(NamespaceScope::Named(names.iter().cloned().collect())),
            (_, Some(labels)) => parse_label_selector(labels)
                .map(NamespaceScope::Selected)
                .map_err(|error| format!("namespaceSelector: {error}")),
            _ if spec.cluster_wide => Ok(NamespaceScope::ClusterWide),
            _ => Ok(NamespaceScope::Named(BTreeSet::new())),
        };
        let clusters =
            parse_label_selector(&spec.clusters).map_err(|error| format!("clusters: {error}"));
        let role_source_version = match &role {
            ResolvedRole::Fleet(role) => Some(compute_source_version(&**role, &role.spec.rules)),
            _ => None,
        };
        let role_rules = role_source_version.as_ref().map(|version| &version.hash);
        let scope_fields = (
            &spec.namespaces,
            &spec.namespace_selector,
            spec.cluster_wide,
        );
        let revision =
            compute_digest(&(&spec.role_ref, &spec.subjects, scope_fields, role_rules)).into();
        let selectors = clusters.and_then(|clusters| Ok((clusters, scope?)));
        let accepted_placement = match &role {
            _ if spec.tenants.is_empty() => None,
            ResolvedRole::MemberClusterRole => None,
            ResolvedRole::Fleet(role) => Some(role.spec.placement.clone().unwrap_or_default()),
            // A role that is created again is compared with the one that was accepted.
            ResolvedRole::Deleted | ResolvedRole::NotFound => {
                StoredStatus::parse(&binding).accepted_placement().cloned()
            }
        };
        Self {
            accepted_placement,
            source_version: compute_source_version(&*binding, spec),
            role_source_version,
            selectors,
            revision,
            role,
            binding,
            is_withheld: false,
        }
    }

    /// Applies the rule for a hub without the `bind` and `escalate` policies: the binding may only
    /// revoke, unless its stored status shows that this generation and these rules were already
    /// accepted. Its tenants are limited to the placement permission in the stored status.
    pub fn withhold_unless_accepted(&mut self) {
        let stored = StoredStatus::parse(&self.binding);
        let is_accepted = self.binding.status.as_ref().is_some_and(|status| {
            // Resuming a binding changes no generation, but needs the `bind` check.
            let is_resumable = |entry| StoredEntry::parse(entry).is_hub_behind;
            status.observed_generation == self.source_version.generation
                && status.revision == self.revision
                && stored.ready_reason != Some(BindingReason::AdmissionPolicyMissing)
                && !status.clusters.iter().any(is_resumable)
        });
        self.is_withheld = !is_accepted;
        if let Some((accepted, stored)) = self
            .accepted_placement
            .as_mut()
            .zip(stored.accepted_placement())
        {
            accepted.clone_from(stored);
        }
    }

    /// The name of the FleetRoleBinding.
    pub fn name(&self) -> &str {
        self.binding.metadata.name.as_deref().unwrap_or_default()
    }

    /// The name of the referenced FleetRole, or `None` if `roleRef` is a ClusterRole.
    pub fn fleet_role_name(&self) -> Option<&str> {
        let role = &self.binding.spec.role_ref;
        (role.kind == RoleKind::FleetRole).then_some(&role.name)
    }

    pub(super) fn is_role_not_found(&self) -> bool {
        matches!(self.role, ResolvedRole::NotFound)
    }

    /// Returns why the binding is revoked at `now`, or `None` if it is active.
    pub fn get_revocation_cause(&self, now: Timestamp) -> Option<RevocationCause> {
        if self.binding.metadata.deletion_timestamp.is_some() {
            Some(RevocationCause::Deleted)
        } else if self
            .binding
            .spec
            .expires_at
            .is_some_and(|expires_at| expires_at <= now)
        {
            Some(RevocationCause::Expired)
        } else {
            matches!(self.role, ResolvedRole::Deleted).then_some(RevocationCause::RoleDeleted)
        }
    }

    /// Returns whether the binding has subjects and selects a member with `labels`. Ignores
    /// revocation.
    pub fn grants_subjects_in(&self, labels: &ObjectLabels) -> bool {
        !self.binding.spec.subjects.is_empty() && self.selects_member(labels)
    }

    /// Returns whether `spec.clusters` matches `labels`, whether the binding has subjects or
    /// tenants.
    pub fn selects_member(&self, labels: &ObjectLabels) -> bool {
        self.selectors
            .as_ref()
            .is_ok_and(|(clusters, _)| clusters.matches(labels))
    }

    /// Returns whether the stored status lists `member_name` as a member that the binding selected.
    pub fn status_lists_member(&self, member_name: &str) -> bool {
        let mut entries = self
            .binding
            .status
            .iter()
            .flat_map(|status| &status.clusters);
        entries.any(|entry| entry.name == member_name && !StoredEntry::parse(entry).is_hub_behind)
    }

    /// Returns whether the stored status records that the grant was revoked in `member_name`, which
    /// the binding has not selected since.
    pub fn was_revoked_in(&self, member_name: &str) -> bool {
        StoredStatus::parse(&self.binding).is_deselected(member_name)
    }

    /// Returns whether a change to `namespace` in a member can change the binding's desired
    /// objects.
    pub fn depends_on_namespace(&self, namespace: &str) -> bool {
        self.selectors.as_ref().is_ok_and(|(_, scope)| match scope {
            NamespaceScope::ClusterWide => false,
            NamespaceScope::Named(names) => names.contains(namespace),
            NamespaceScope::Selected(_) => true,
        })
    }

    /// Returns whether the binding and its FleetRole both have Landfall's finalizer, without which
    /// a deletion could be missed.
    pub fn has_finalizers(&self) -> bool {
        has_landfall_finalizer(&*self.binding)
            && !matches!(&self.role, ResolvedRole::Fleet(role) if !has_landfall_finalizer(&**role))
    }

    /// Returns the value to set as [`FIRST_SEEN_ANNOTATION`], or `None` if the binding already has
    /// one under its own name.
    pub fn build_first_seen_annotation(&self) -> Option<String> {
        self.parse_first_seen_uid()
            .is_none()
            .then(|| format!("{}/{}", self.name(), self.source_version.uid))
    }

    /// Returns whether the binding was recreated from a backup and has not been resumed since.
    pub(super) fn is_restored(&self) -> bool {
        self.parse_first_seen_uid()
            .is_some_and(|uid| uid != self.source_version.uid)
            && self.parse_resumed_generation().is_none()
    }

    /// Returns whether a user resumed the binding's current generation.
    pub(super) fn is_resumed(&self) -> bool {
        self.parse_resumed_generation() == Some(self.source_version.generation)
    }

    /// A copy under another name is a new binding, so the annotation is valid only if it contains
    /// the binding's name.
    fn parse_first_seen_uid(&self) -> Option<&str> {
        self.binding
            .annotations()
            .get(FIRST_SEEN_ANNOTATION)?
            .strip_prefix(self.name())?
            .strip_prefix('/')
    }

    fn parse_resumed_generation(&self) -> Option<i64> {
        let value = self.binding.annotations().get(RESUMED_ANNOTATION)?;
        value
            .strip_prefix(&self.source_version.uid)?
            .strip_prefix('/')?
            .parse()
            .ok()
    }

    pub(super) fn build_native_binding(
        &self,
        fleet_id: &FleetId,
        is_namespaced: bool,
    ) -> RbacContent {
        let spec = &self.binding.spec;
        let (kind, name) = match self.fleet_role_name() {
            Some(role) => (
                RbacObjectType::Role.kind_and_plural(is_namespaced).0,
                fleet_id.build_object_name(role),
            ),
            None => ("ClusterRole", spec.role_ref.name.clone()),
        };
        RbacContent {
            source_version: Some(self.source_version.clone()),
            role_ref: Some(rbac::RoleRef {
                api_group: RBAC_GROUP.into(),
                kind: kind.into(),
                name,
            }),
            subjects: spec.subjects.iter().map(to_native_subject).collect(),
            expires_at: spec.expires_at,
            rules: Vec::new(),
        }
    }

    pub(super) fn build_native_role(&self, is_namespaced: bool) -> Option<RbacContent> {
        let ResolvedRole::Fleet(role) = &self.role else {
            return None;
        };
        // A Role cannot contain `nonResourceURLs` rules, and a RoleBinding would not grant them.
        let role_rules = role
            .spec
            .rules
            .iter()
            .map(normalize_rule)
            .filter(|rule| !is_namespaced || rule.non_resource_urls.is_none());
        Some(RbacContent {
            source_version: self.role_source_version.clone(),
            rules: role_rules.collect(),
            ..RbacContent::default()
        })
    }
}

/// Returns whether `object` has Landfall's finalizer.
pub fn has_landfall_finalizer(object: &impl Resource) -> bool {
    object
        .finalizers()
        .iter()
        .any(|finalizer| finalizer == well_known::FINALIZER)
}

fn compute_source_version(object: &impl Resource, spec: &impl serde::Serialize) -> SourceVersion {
    let generation = object.meta().generation.unwrap_or_default();
    SourceVersion {
        uid: object.uid().unwrap_or_default(),
        generation,
        hash: compute_digest(spec).into(),
    }
}

fn to_native_subject(subject: &BindingSubject) -> rbac::Subject {
    rbac::Subject {
        api_group: (subject.kind != SubjectKind::ServiceAccount).then(|| RBAC_GROUP.into()),
        kind: subject.kind.to_string(),
        name: subject.name.clone(),
        namespace: subject.namespace.clone(),
    }
}

/// Removes empty lists. The API server omits them, so they would otherwise be detected as permanent
/// drift.
fn normalize_rule(rule: &rbac::PolicyRule) -> rbac::PolicyRule {
    let clone_non_empty = |list: &Option<Vec<String>>| list.clone().filter(|list| !list.is_empty());
    rbac::PolicyRule {
        api_groups: clone_non_empty(&rule.api_groups),
        non_resource_urls: clone_non_empty(&rule.non_resource_urls),
        resource_names: clone_non_empty(&rule.resource_names),
        resources: clone_non_empty(&rule.resources),
        verbs: rule.verbs.clone(),
    }
}
