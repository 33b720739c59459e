//! The placement policy: what each tenant may place in each member.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use landfall_api::{
    FleetRole, FleetRoleBinding,
    access::{PlacementPermission, RoleKind},
    kinds::Kind,
    label_selector::parse_label_selector,
};
use serde_json::Value;
use strum::{Display, EnumString};

use crate::{
    native::NAME_PREFIX,
    parsed_binding::{ParsedBinding, ResolvedRole},
    rule_coverage,
};

/// A snapshot of the placement permissions of every tenant.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PlacementPolicy {
    by_tenant: BTreeMap<String, Vec<(Selector, TenantPermissions)>>,
    /// An earlier policy that no permission may exceed. See [`Self::with_upper_bound`].
    upper_bound: Option<Box<Self>>,
}

/// A level of the Pod Security Standards. A greater level is stricter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum SecurityLevel {
    Privileged,
    /// The level of a hub namespace that does not set one.
    #[default]
    Baseline,
    Restricted,
}

/// The placement permissions of one tenant in one member.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TenantPermissions {
    /// Whether any binding lists the tenant and selects the member.
    pub is_bound: bool,
    /// The largest `maxPods` among the bound roles. A role without `maxPods` does not remove
    /// another role's limit.
    pub max_pods: Option<u32>,
    /// Whether a bound role sets `allowPrivileged`.
    pub allows_privileged: bool,
    /// Whether `--default-restricted` is set. [`PlacementPolicy`] leaves this at its default.
    pub requires_binding: bool,
    /// The level of the tenant's hub namespace. [`PlacementPolicy`] leaves this at its default.
    pub security_level: SecurityLevel,
    /// Each extra kind, with the rules of the roles that grant it.
    extra_kinds: BTreeMap<Kind, Vec<PolicyRule>>,
}

impl PlacementPolicy {
    /// Builds the policy at `now`. Ignores an expired binding, and a binding whose FleetRole is not
    /// in `roles`.
    pub fn new<'left>(
        roles: impl IntoIterator<Item = &'left FleetRole>,
        bindings: impl IntoIterator<Item = &'left FleetRoleBinding>,
        now: Timestamp,
    ) -> Self {
        let roles: BTreeMap<String, &FleetRole> = roles
            .into_iter()
            .map(|role| (role.name_any(), role))
            .collect();
        let grants = bindings
            .into_iter()
            .filter(|binding| !binding.spec.tenants.is_empty())
            .filter_map(|binding| {
                let role_ref = &binding.spec.role_ref;
                let permissions = match role_ref.kind {
                    RoleKind::FleetRole => {
                        let role = roles.get(&role_ref.name)?;
                        TenantPermissions::from_role(role, role.spec.placement.as_ref())
                    }
                    RoleKind::ClusterRole => TenantPermissions::from_cluster_role(),
                };
                Some((binding, permissions))
            });
        Self::from_grants(grants.collect(), now)
    }

    /// Builds the policy that was accepted before the admission policies went missing, from
    /// `bindings` to which [`ParsedBinding::withhold_unless_accepted`] was applied.
    pub fn from_accepted<'a>(
        bindings: impl IntoIterator<Item = &'a ParsedBinding>,
        now: Timestamp,
    ) -> Self {
        let grants = bindings
            .into_iter()
            .filter(|parsed| !parsed.is_withheld && parsed.get_revocation_cause(now).is_none())
            .filter_map(|parsed| {
                let permissions = match &parsed.role {
                    ResolvedRole::Fleet(role) => {
                        TenantPermissions::from_role(role, parsed.accepted_placement.as_ref())
                    }
                    ResolvedRole::MemberClusterRole => TenantPermissions::from_cluster_role(),
                    ResolvedRole::Deleted | ResolvedRole::NotFound => return None,
                };
                Some((&*parsed.binding, permissions))
            });
        Self::from_grants(grants.collect(), now)
    }

    /// Gives the tenants of each unexpired binding in `grants` its permissions.
    fn from_grants(
        mut grants: Vec<(&FleetRoleBinding, TenantPermissions)>,
        now: Timestamp,
    ) -> Self {
        grants.sort_by(|(left, _), (right, _)| left.metadata.name.cmp(&right.metadata.name));
        grants.retain(|(binding, _)| {
            binding
                .spec
                .expires_at
                .is_none_or(|expires_at| now < expires_at)
        });
        let mut by_tenant = BTreeMap::<_, Vec<_>>::new();
        for (FleetRoleBinding { spec, .. }, permissions) in grants {
            let Ok(clusters) = parse_label_selector(&spec.clusters) else {
                continue;
            };
            for tenant in &spec.tenants {
                by_tenant
                    .entry(tenant.clone())
                    .or_default()
                    .push((clusters.clone(), permissions.clone()));
            }
        }
        Self {
            by_tenant,
            upper_bound: None,
        }
    }

    /// Limits every permission to what `earlier` gave, so that only revocations take effect. If
    /// `earlier` is itself limited, its limit is reused.
    pub fn with_upper_bound(mut self, earlier: &Self) -> Self {
        let bound = earlier.upper_bound.as_deref().unwrap_or(earlier);
        self.upper_bound = Some(Box::new(bound.clone()));
        self
    }

    /// Returns the union of the bindings that list `tenant` and select a member with
    /// `member_labels`.
    pub fn get_permissions(
        &self,
        tenant: &str,
        member_labels: &BTreeMap<String, String>,
    ) -> TenantPermissions {
        let mut union = TenantPermissions::default();
        for (clusters, permissions) in self.by_tenant.get(tenant).into_iter().flatten() {
            if !clusters.matches(member_labels) {
                continue;
            }
            union.is_bound = true;
            union.max_pods = union.max_pods.max(permissions.max_pods);
            union.allows_privileged |= permissions.allows_privileged;
            for (kind, rules) in &permissions.extra_kinds {
                let union_rules = union.extra_kinds.entry(kind.clone()).or_default();
                union_rules.extend(rules.iter().cloned());
            }
        }
        if let Some(bound) = &self.upper_bound {
            union.intersect_with(&bound.get_permissions(tenant, member_labels));
        }
        union
    }
}

impl TenantPermissions {
    /// Removes every permission that `other` lacks.
    fn intersect_with(&mut self, other: &Self) {
        self.is_bound &= other.is_bound;
        self.allows_privileged &= other.allows_privileged;
        self.max_pods = self.max_pods.into_iter().chain(other.max_pods).min();
        self.extra_kinds.retain(|kind, rules| {
            let other_rules = other.extra_kinds.get(kind);
            *rules = rule_coverage::intersect_rules(other_rules.map_or(&[], Vec::as_slice), rules);
            other_rules.is_some()
        });
    }

    /// Returns the permissions of a binding to a member's ClusterRole.
    fn from_cluster_role() -> Self {
        Self {
            is_bound: true,
            ..Self::default()
        }
    }

    /// Returns the permissions of a binding to `role`, with `placement` in place of the role's own.
    fn from_role(role: &FleetRole, placement: Option<&PlacementPermission>) -> Self {
        let placement = placement.cloned().unwrap_or_default();
        let with_rules = |kind: Kind| {
            let rules = if kind.is_rbac() {
                role.spec.rules.clone()
            } else {
                Vec::new()
            };
            (kind, rules)
        };
        let extra_kinds = placement
            .extra_kinds
            .iter()
            .map(|text| with_rules(Kind::parse(text)))
            .collect();
        Self {
            is_bound: true,
            max_pods: placement.max_pods,
            allows_privileged: placement.allow_privileged,
            extra_kinds,
            ..Self::default()
        }
    }

    /// Returns whether a bound role lists the kind in `extraKinds`.
    pub fn allows_kind(&self, group: &str, kind: &str) -> bool {
        self.extra_kinds.contains_key(&Kind::new(group, kind))
    }

    /// Rejects a Role or RoleBinding `manifest` that grants more than the FleetRoles that allow its
    /// kind. Accepts every non-RBAC kind.
    ///
    /// A RoleBinding may reference only a Role in `all_manifests`, because the rules of other roles
    /// are unknown here. The caller must not apply the RoleBinding in a member where applying that
    /// Role failed.
    pub fn check_rbac_manifest(
        &self,
        manifest: &Value,
        all_manifests: &[&Value],
    ) -> Result<(), String> {
        let kind = get_manifest_kind(manifest);
        if !kind.is_rbac() {
            return Ok(());
        }
        let name = as_str_or_empty(&manifest["metadata"]["name"]);
        let granted_rules = self.extra_kinds.get(&kind).map_or(&[][..], Vec::as_slice);
        let result = match kind.name.as_str() {
            _ if name.starts_with(NAME_PREFIX) => {
                Err(format!("names that start with {NAME_PREFIX} are reserved"))
            }
            "Role" => check_role_manifest(granted_rules, manifest),
            "RoleBinding" => check_binding_manifest(granted_rules, manifest, all_manifests),
            _ => Err("only Roles and RoleBindings can be placed".into()),
        };
        result.map_err(|cause| format!("{} {name}: {cause}", kind.name))
    }
}

fn check_role_manifest(granted_rules: &[PolicyRule], role: &Value) -> Result<(), String> {
    let rules: Option<Vec<PolicyRule>> = serde_json::from_value(role["rules"].clone())
        .map_err(|error| format!("cannot parse its rules: {error}"))?;
    // Applied over an existing Role, a manifest without rules would retain the existing rules.
    let rules = rules
        .filter(|rules| !rules.is_empty())
        .ok_or("a placed Role must specify its rules")?;
    let result = rules
        .iter()
        .try_for_each(|rule| rule_coverage::check_rule_covered(granted_rules, rule));
    result.map_err(|cause| format!("the Role exceeds the granting FleetRole: {cause}"))
}

fn check_binding_manifest(
    granted_rules: &[PolicyRule],
    binding: &Value,
    all_manifests: &[&Value],
) -> Result<(), String> {
    let kind = as_str_or_empty(&binding["roleRef"]["kind"]);
    let name = as_str_or_empty(&binding["roleRef"]["name"]);
    let is_named_role = |manifest: &&&Value| {
        let manifest_kind = get_manifest_kind(manifest);
        kind == "Role"
            && manifest_kind.is_rbac()
            && manifest_kind.name == "Role"
            && manifest["metadata"]["name"] == name
    };
    let mut roles = all_manifests.iter().filter(is_named_role).peekable();
    if roles.peek().is_none() {
        return Err(format!(
            "roleRef is {kind} {name}, whose rules are unknown; bind a Role from the same manifests"
        ));
    }
    roles.try_for_each(|role| check_role_manifest(granted_rules, role))
}

fn get_manifest_kind(manifest: &Value) -> Kind {
    Kind::from_api_version(
        as_str_or_empty(&manifest["apiVersion"]),
        as_str_or_empty(&manifest["kind"]),
    )
}

fn as_str_or_empty(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
