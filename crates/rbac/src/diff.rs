//! Compares one FleetRoleBinding with a member's cached RBAC objects, and computes the next writes.

mod withholding;

use jiff::Timestamp;
use kube::core::SelectorExt;

use crate::{
    cache::RbacCache,
    native::{CachedRbacObject, RbacContent, RbacObjectKey, RbacObjectType, SourceVersion},
    parsed_binding::{NamespaceScope, ObjectLabels, ParsedBinding, ResolvedRole, RevocationCause},
    tombstones::RevocationTombstones,
};

/// One write to a member. `resource_version` and `uid` are preconditions.
#[derive(Clone, Debug, PartialEq)]
pub enum RbacOperation {
    Create(RbacContent),
    Update {
        content: RbacContent,
        resource_version: String,
    },
    Delete {
        uid: String,
    },
}

/// The state of one binding in one member.
#[derive(Clone, Debug, PartialEq)]
pub enum BindingState {
    /// No native binding is desired, and none grants anything.
    Absent,
    /// The native objects equal the desired ones.
    Applied,
    /// Creates or updates are pending.
    Granting,
    /// A native binding exists that must be removed.
    Revoking,
    /// Applied, except in these namespaces, which do not exist.
    MissingNamespaces(Vec<String>),
    /// The FleetRole does not exist, so the grant can only shrink.
    RoleNotFound,
    /// The hub appears restored from a backup, so its version is not applied until a user resumes
    /// the binding.
    HubBehind,
    /// A selector is invalid, so the native objects are left unchanged.
    InvalidSpec(String),
    /// A native binding exists, but the hub has neither its FleetRoleBinding nor a pending
    /// revocation.
    Orphaned { role: String, subjects: Vec<String> },
}

/// The input of [`compute_binding_diff`]: one binding and one member.
pub struct BindingDiffInput<'a> {
    /// The name of the FleetRoleBinding.
    pub name: &'a str,
    /// `None` if the hub has no binding of that name.
    pub binding: Option<&'a ParsedBinding>,
    /// Whether the member's MemberCluster has a pending revocation of that name.
    pub has_pending_revocation: bool,
    /// The FleetRoleBindings and FleetRoles that users have deleted from the hub.
    pub hub_tombstones: &'a RevocationTombstones,
    /// Whether the binding has selected the member since the member's current Secret registered it.
    pub was_selected: bool,
    pub member_labels: &'a ObjectLabels,
    pub cache: &'a RbacCache,
    pub now: Timestamp,
}

/// The writes that move a member towards the desired state of one binding.
#[derive(Clone, Debug, PartialEq)]
pub struct BindingDiff {
    /// Can run in any order. Compute the diff again afterwards: a native binding is created only
    /// after its role exists, and after the binding that it replaces is deleted.
    pub operations: Vec<(RbacObjectKey, RbacOperation)>,
    pub state: BindingState,
    /// Whether the member grants any permission under the binding's name.
    pub is_live: bool,
    /// The UID and generation of each hub object that `operations` revoke permanently.
    pub new_tombstones: Vec<(String, i64)>,
    /// The next expiry of a native binding, at which the diff must be computed again.
    pub requeue_at: Option<Timestamp>,
}

/// Computes the next writes and the current state of one binding in one member.
pub fn compute_binding_diff(input: &BindingDiffInput) -> BindingDiff {
    let expiries = input
        .list_cached_bindings()
        .filter_map(|(_, cached)| cached.content.expires_at);
    let mut diff = BindingDiff {
        operations: Vec::new(),
        state: BindingState::Absent,
        is_live: input.find_live_binding().is_some(),
        new_tombstones: Vec::new(),
        requeue_at: expiries.filter(|expires_at| *expires_at > input.now).min(),
    };
    for (key, cached) in input.list_cached_bindings() {
        if input.is_revoked_on_hub(key, cached) {
            push_removal(key, cached, &mut diff);
            diff.new_tombstones.extend(
                input
                    .find_revoked_version(key, cached)
                    .map(|version| (version.uid.clone(), version.generation)),
            );
        }
    }
    diff.state = match input.binding {
        _ if !diff.operations.is_empty() => BindingState::Revoking,
        None if input.has_pending_revocation => input.revoke_all(&mut diff),
        None => input.remove_expired(input.build_orphan_state(), &mut diff),
        Some(binding) => input.diff_against_binding(binding, &mut diff),
    };
    if input.binding.is_some_and(|binding| binding.is_withheld) {
        withholding::retain_revocations(&mut diff, input.cache, input.now);
    }
    diff
}

impl BindingDiffInput<'_> {
    fn list_cached_bindings(&self) -> impl Iterator<Item = (&RbacObjectKey, &CachedRbacObject)> {
        self.cache.list_bindings(self.name)
    }

    fn list_cached_versions(&self) -> impl Iterator<Item = &SourceVersion> {
        self.list_cached_bindings()
            .filter_map(|(_, cached)| cached.content.source_version.as_ref())
    }

    /// Returns whether `cached` or its role was rendered from a hub object that a user deleted, as
    /// after a restore of the member. An object that is still on the hub decides for itself.
    fn is_revoked_on_hub(&self, key: &RbacObjectKey, cached: &CachedRbacObject) -> bool {
        let is_deleted = |object: Option<&CachedRbacObject>, current: Option<&SourceVersion>| {
            object
                .and_then(|object| object.content.source_version.as_ref())
                .is_some_and(|version| {
                    current.is_none_or(|current| current.uid != version.uid)
                        && self.hub_tombstones.is_revoked(version)
                })
        };
        let find_role = || {
            self.cache
                .objects
                .get(&self.cache.get_role_key(key, cached)?)
        };
        !self.has_pending_revocation
            && !self.hub_tombstones.is_empty()
            && (is_deleted(
                Some(cached),
                self.binding.map(|binding| &binding.source_version),
            ) || is_deleted(
                find_role(),
                self.binding
                    .and_then(|binding| binding.role_source_version.as_ref()),
            ))
    }

    /// Finds a native binding that has subjects.
    fn find_live_binding(&self) -> Option<(&RbacObjectKey, &CachedRbacObject)> {
        self.list_cached_bindings()
            .find(|(_, cached)| !cached.content.subjects.is_empty())
    }

    fn diff_against_binding(
        &self,
        binding: &ParsedBinding,
        diff: &mut BindingDiff,
    ) -> BindingState {
        let revocation = binding.get_revocation_cause(self.now);
        if revocation == Some(RevocationCause::Deleted) || self.is_revoked_by_role_deletion(binding)
        {
            return self.revoke_all(diff);
        }
        let scope = match &binding.selectors {
            Ok((_, scope)) => scope,
            Err(_) if revocation.is_some() => return self.revoke_all(diff),
            Err(cause) if diff.is_live => {
                return self.remove_expired(BindingState::InvalidSpec(cause.clone()), diff);
            }
            Err(_) => return BindingState::Absent,
        };
        let is_desired = revocation.is_none() && binding.grants_subjects_in(self.member_labels);
        let (namespaces, missing_namespaces) = if is_desired {
            self.resolve_namespaces(scope)
        } else {
            Default::default()
        };
        if self.is_hub_behind(binding, is_desired, &namespaces) {
            return self.remove_expired(BindingState::HubBehind, diff);
        }
        if !is_desired {
            return self.revoke_all(diff);
        }

        for (key, cached) in self.list_cached_bindings() {
            if !namespaces.contains(&key.namespace.as_deref()) {
                push_removal(key, cached, diff);
            }
        }
        let mut is_converged = true;
        for namespace in &namespaces {
            is_converged &= self.diff_namespace(binding, *namespace, diff);
        }
        let has_deletion = diff
            .operations
            .iter()
            .any(|(_, operation)| matches!(operation, RbacOperation::Delete { .. }));
        if has_deletion {
            BindingState::Revoking
        } else if binding.is_role_not_found() {
            BindingState::RoleNotFound
        } else if !is_converged || !diff.operations.is_empty() {
            BindingState::Granting
        } else if missing_namespaces.is_empty() {
            BindingState::Applied
        } else {
            BindingState::MissingNamespaces(missing_namespaces)
        }
    }

    /// Returns whether a user deleted the FleetRole that the native bindings reference.
    fn is_revoked_by_role_deletion(&self, binding: &ParsedBinding) -> bool {
        match binding.role {
            ResolvedRole::Deleted => self.list_cached_bindings().all(|(key, cached)| {
                let role_key = self.cache.get_role_key(key, cached);
                role_key.as_ref().map(|key| &*key.owner) == binding.fleet_role_name()
            }),
            ResolvedRole::NotFound => self.has_pending_revocation,
            ResolvedRole::MemberClusterRole | ResolvedRole::Fleet(_) => false,
        }
    }

    /// Returns the namespaces to grant in (`None` is cluster-wide), and the named namespaces that
    /// do not exist.
    fn resolve_namespaces<'a>(
        &'a self,
        scope: &'a NamespaceScope,
    ) -> (Vec<Option<&'a str>>, Vec<String>) {
        let namespaces = &self.cache.namespaces;
        match scope {
            NamespaceScope::ClusterWide => (vec![None], Vec::new()),
            NamespaceScope::Named(names) => {
                let (existing, missing): (Vec<_>, Vec<_>) = names
                    .iter()
                    .partition(|name| namespaces.contains_key(*name));
                (
                    existing.into_iter().map(|name| Some(&**name)).collect(),
                    missing.into_iter().cloned().collect(),
                )
            }
            NamespaceScope::Selected(selector) => {
                let selected = namespaces
                    .iter()
                    .filter(|(_, labels)| selector.matches(labels));
                (
                    selected.map(|(name, _)| Some(&**name)).collect(),
                    Vec::new(),
                )
            }
        }
    }

    /// Returns whether applying the hub's version could undo a change or a revocation that the hub
    /// lost in a restore.
    fn is_hub_behind(
        &self,
        binding: &ParsedBinding,
        is_desired: bool,
        namespaces: &[Option<&str>],
    ) -> bool {
        if binding.is_resumed() {
            return false;
        }
        let would_undo_change = !self.has_pending_revocation
            && (self.is_cached_binding_ahead(binding, is_desired)
                || self.is_cached_role_ahead(binding, namespaces)
                || (!is_desired && self.is_deselected_by_new_secret(binding)));
        let would_create = is_desired && self.list_cached_bindings().next().is_none();
        would_undo_change || (would_create && self.may_have_been_revoked(binding))
    }

    fn is_cached_binding_ahead(&self, binding: &ParsedBinding, is_desired: bool) -> bool {
        let hub_version = &binding.source_version;
        // A different UID means a restore. An identical spec is then no proof that the member is
        // deselected: the restore may have reverted the member's labels.
        self.list_cached_versions().any(|cached| {
            cached.is_ahead_of(hub_version) || (!is_desired && cached.uid != hub_version.uid)
        })
    }

    fn is_cached_role_ahead(&self, binding: &ParsedBinding, namespaces: &[Option<&str>]) -> bool {
        let Some((role_name, hub_version)) = binding
            .fleet_role_name()
            .zip(binding.role_source_version.as_ref())
        else {
            return false;
        };
        namespaces
            .iter()
            .map(|namespace| RbacObjectKey::new(RbacObjectType::Role, role_name, *namespace))
            .filter_map(|key| {
                self.cache
                    .objects
                    .get(&key)?
                    .content
                    .source_version
                    .as_ref()
            })
            .any(|cached| cached.is_ahead_of(hub_version))
    }

    /// Returns whether the binding is unchanged, and stopped selecting the member only because the
    /// member was registered again by a Secret with different labels.
    fn is_deselected_by_new_secret(&self, binding: &ParsedBinding) -> bool {
        !self.was_selected
            && binding.get_revocation_cause(self.now).is_none()
            && self
                .list_cached_versions()
                .any(|cached| *cached == binding.source_version)
    }

    /// Returns whether the binding came from a backup, or the member has a tombstone for the
    /// binding or its role.
    fn may_have_been_revoked(&self, binding: &ParsedBinding) -> bool {
        let tombstones = &self.cache.tombstones;
        binding.is_restored()
            || tombstones.is_revoked(&binding.source_version)
            || binding
                .role_source_version
                .as_ref()
                .is_some_and(|version| tombstones.is_revoked(version))
    }

    /// Adds the operations for `namespace` to `diff`. Returns whether the native binding there is
    /// up to date.
    fn diff_namespace(
        &self,
        binding: &ParsedBinding,
        namespace: Option<&str>,
        diff: &mut BindingDiff,
    ) -> bool {
        let objects = &self.cache.objects;
        let key = RbacObjectKey::new(RbacObjectType::Binding, self.name, namespace);
        let mut desired = binding.build_native_binding(&self.cache.fleet_id, namespace.is_some());
        let cached = objects.get(&key);
        if let Some(cached) = cached
            && binding.is_role_not_found()
        {
            // Without its FleetRole a grant may only shrink: the subjects may have been removed
            // because the role was deleted.
            desired
                .subjects
                .retain(|subject| cached.content.subjects.contains(subject));
        }

        // Until the native role is Landfall's and up to date, a new binding would grant the rules
        // of any role with that name.
        let mut may_create = binding.has_finalizers() && !binding.is_role_not_found();
        let role = binding
            .fleet_role_name()
            .zip(binding.build_native_role(namespace.is_some()));
        if let Some((role_name, desired_role)) = role {
            let role_key = RbacObjectKey::new(RbacObjectType::Role, role_name, namespace);
            let operation = match objects.get(&role_key) {
                Some(cached_role) if cached_role.matches_content(&desired_role) => None,
                Some(cached_role) => Some(build_update(cached_role, desired_role)),
                None => {
                    (may_create || cached.is_some()).then_some(RbacOperation::Create(desired_role))
                }
            };
            if let Some(operation) = operation {
                may_create = false;
                diff.operations.push((role_key, operation));
            }
        }
        match cached {
            None if may_create => diff.operations.push((key, RbacOperation::Create(desired))),
            None => {}
            // `roleRef` is immutable, so the native binding is deleted and then created again.
            Some(cached) if cached.content.role_ref != desired.role_ref => {
                push_removal(&key, cached, diff)
            }
            Some(cached) if cached.matches_content(&desired) => return true,
            Some(cached) => diff.operations.push((key, build_update(cached, desired))),
        }
        false
    }

    /// Removes every native binding, and adds a tombstone where a restore could bring the grant
    /// back.
    fn revoke_all(&self, diff: &mut BindingDiff) -> BindingState {
        for (key, cached) in self.list_cached_bindings() {
            push_removal(key, cached, diff);
            if let Some(version) = self.find_revoked_version(key, cached) {
                diff.new_tombstones
                    .push((version.uid.clone(), version.generation));
            }
        }
        if diff.operations.is_empty() {
            BindingState::Absent
        } else {
            BindingState::Revoking
        }
    }

    /// Finds the version of the FleetRoleBinding or FleetRole whose edit or deletion revokes
    /// `cached`.
    ///
    /// Returns `None` for an expiry or a change of member labels, which revoke a grant without a
    /// new generation and need no tombstone.
    fn find_revoked_version<'a>(
        &'a self,
        key: &RbacObjectKey,
        cached: &'a CachedRbacObject,
    ) -> Option<&'a SourceVersion> {
        let version = cached.content.source_version.as_ref()?;
        match self.binding {
            None => Some(version),
            Some(binding) if binding.source_version.generation > version.generation => {
                Some(version)
            }
            Some(ParsedBinding {
                role: ResolvedRole::Deleted | ResolvedRole::NotFound,
                ..
            }) => {
                let role_key = self.cache.get_role_key(key, cached)?;
                self.cache
                    .objects
                    .get(&role_key)?
                    .content
                    .source_version
                    .as_ref()
            }
            Some(_) => None,
        }
    }

    /// Removes only the native bindings whose own expiry has passed. Returns `state` if there are
    /// none.
    fn remove_expired(&self, state: BindingState, diff: &mut BindingDiff) -> BindingState {
        for (key, cached) in self.list_cached_bindings() {
            if cached
                .content
                .expires_at
                .is_some_and(|expires_at| expires_at <= self.now)
            {
                push_removal(key, cached, diff);
            }
        }
        if diff.operations.is_empty() {
            state
        } else {
            BindingState::Revoking
        }
    }

    fn build_orphan_state(&self) -> BindingState {
        let Some((key, cached)) = self.find_live_binding() else {
            return BindingState::Absent;
        };
        let role = match (
            self.cache.get_role_key(key, cached),
            &cached.content.role_ref,
        ) {
            (Some(role_key), _) => format!("FleetRole/{}", role_key.owner),
            (None, Some(role_ref)) => format!("{}/{}", role_ref.kind, role_ref.name),
            (None, None) => String::new(),
        };
        let subjects = cached
            .content
            .subjects
            .iter()
            .map(|subject| match &subject.namespace {
                Some(namespace) => format!("{}/{namespace}:{}", subject.kind, subject.name),
                None => format!("{}/{}", subject.kind, subject.name),
            });
        BindingState::Orphaned {
            role,
            subjects: subjects.collect(),
        }
    }
}

fn build_update(cached: &CachedRbacObject, content: RbacContent) -> RbacOperation {
    RbacOperation::Update {
        content,
        resource_version: cached.resource_version.clone(),
    }
}

/// Deletes `cached`. A terminating binding that a finalizer blocks still grants access, so its
/// subjects are removed instead.
fn push_removal(key: &RbacObjectKey, cached: &CachedRbacObject, diff: &mut BindingDiff) {
    if !cached.is_terminating {
        diff.operations.push((
            key.clone(),
            RbacOperation::Delete {
                uid: cached.uid.clone(),
            },
        ));
    } else if !cached.content.subjects.is_empty() {
        let content = RbacContent {
            subjects: Vec::new(),
            ..cached.content.clone()
        };
        diff.operations
            .push((key.clone(), build_update(cached, content)));
    }
}
