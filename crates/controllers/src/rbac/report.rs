//! Reports the grants in each member, for `/api/v1/access` and the overdue metric.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
};

use jiff::Timestamp;
use kube::core::Selector;
use landfall_api::{
    access::{ClusterGrant, FleetRoleBindingSpec, GrantState},
    report::{AccessGrant, AccessState},
};
use landfall_rbac::{
    BindingState, ParsedBinding, ResolvedRole, RevocationCause, build_binding_status,
};

use super::state::RbacState;

impl RbacState {
    /// Lists every binding by name, including deleted ones whose objects remain in a member.
    pub(super) fn list_grants(&self) -> Vec<AccessGrant> {
        let now = Timestamp::now();
        let mut grants: BTreeMap<&str, _> = self
            .resolved_bindings
            .iter()
            .map(|(name, parsed)| (name.as_str(), self.describe_grant(parsed, now)))
            .collect();
        for (member, revocation) in self.revocations.list_revocations() {
            let build_deleted_grant = || {
                build_unbound_grant(
                    &revocation.name,
                    AccessState::Deleted,
                    &revocation.role,
                    &revocation.subjects,
                )
            };
            let message = format!(
                "revoked at {:.0}; the member has not confirmed the revocation",
                revocation.since
            );
            add_live_member(
                grants
                    .entry(&revocation.name)
                    .or_insert_with(build_deleted_grant),
                member,
                GrantState::Revoking,
                "Unconfirmed",
                message,
            );
        }
        for (member, member_state) in &self.members {
            for (name, result) in member_state
                .results
                .iter()
                .filter(|(name, _)| !self.resolved_bindings.contains_key(*name))
            {
                let BindingState::Orphaned { role, subjects } = &result.state else {
                    continue;
                };
                let grant = grants.entry(name).or_insert_with(|| {
                    build_unbound_grant(name, AccessState::Orphaned, role, subjects)
                });
                let message = format!(
                    "the hub has no such binding; restore it, or run `landfall access revoke \
                     {name}`"
                );
                add_live_member(grant, member, GrantState::Failed, "Orphaned", message);
            }
        }
        grants.into_values().collect()
    }

    /// Counts the pairs of binding and member that [`Self::list_grants`] reports as Revoking.
    pub(super) fn count_overdue(&self) -> usize {
        let now = Timestamp::now();
        let mut pairs: HashSet<_> = self
            .revocations
            .list_revocations()
            .map(|(member, revocation)| (&revocation.name, member.clone()))
            .collect();
        for (name, parsed) in &self.resolved_bindings {
            let clusters = self.get_cluster_grants(parsed, now);
            let revoking = clusters
                .iter()
                .filter(|entry| entry.state == GrantState::Revoking);
            pairs.extend(revoking.map(|entry| (name, entry.name.clone())));
        }
        pairs.len()
    }

    /// Returns the per-member status of `parsed`. It is recomputed if the stored status could hide
    /// that a revoked grant is still live.
    fn get_cluster_grants<'a>(
        &self,
        parsed: &'a ParsedBinding,
        now: Timestamp,
    ) -> Cow<'a, [ClusterGrant]> {
        let stored = parsed
            .binding
            .status
            .as_ref()
            .map(|status| status.clusters.as_slice());
        match stored {
            Some(stored) if stored.is_empty() || parsed.get_revocation_cause(now).is_none() => {
                stored.into()
            }
            _ => build_binding_status(
                parsed,
                &Vec::from_iter(self.list_observations(parsed.name())),
                now,
            )
            .clusters
            .into(),
        }
    }

    fn describe_grant(&self, parsed: &ParsedBinding, now: Timestamp) -> AccessGrant {
        let spec = &parsed.binding.spec;
        AccessGrant {
            name: parsed.name().into(),
            state: match (parsed.get_revocation_cause(now), &parsed.role) {
                (Some(RevocationCause::Deleted), _) => AccessState::Deleted,
                (Some(RevocationCause::Expired), _) => AccessState::Expired,
                (_, ResolvedRole::Deleted | ResolvedRole::NotFound) => AccessState::RoleMissing,
                _ => AccessState::Active,
            },
            role: spec.role_ref.to_string(),
            rules: if let ResolvedRole::Fleet(role) = &parsed.role {
                role.spec.rules.clone()
            } else {
                Vec::new()
            },
            subjects: spec.subjects.iter().map(ToString::to_string).collect(),
            tenants: spec.tenants.clone(),
            scope: format_scope(spec),
            expires_at: spec.expires_at,
            clusters: self.get_cluster_grants(parsed, now).into_owned(),
        }
    }
}

fn format_scope(spec: &FleetRoleBindingSpec) -> String {
    match (
        &spec.namespaces,
        spec.namespace_selector.clone().map(Selector::try_from),
    ) {
        (Some(names), _) => names.join(","),
        (_, Some(Ok(selector))) if selector.selects_all() => "every namespace".into(),
        (_, Some(Ok(selector))) => format!("namespaces with {selector}"),
        _ if spec.cluster_wide => "cluster-wide".into(),
        _ => String::new(),
    }
}

/// Builds the report for a grant whose binding is no longer on the hub.
fn build_unbound_grant(
    name: &str,
    state: AccessState,
    role: &str,
    subjects: &[String],
) -> AccessGrant {
    AccessGrant {
        name: name.into(),
        state,
        role: role.into(),
        rules: Vec::new(),
        subjects: subjects.to_vec(),
        tenants: Vec::new(),
        scope: String::new(),
        expires_at: None,
        clusters: Vec::new(),
    }
}

/// Adds `member`, in which the grant is live, to `grant` unless it is already listed.
fn add_live_member(
    grant: &mut AccessGrant,
    member: &str,
    state: GrantState,
    reason: &str,
    message: String,
) {
    if let Err(index) = grant
        .clusters
        .binary_search_by(|entry| entry.name.as_str().cmp(member))
    {
        grant.clusters.insert(
            index,
            ClusterGrant {
                name: member.into(),
                state,
                live: true,
                reason: Some(reason.into()),
                message: Some(message),
            },
        );
    }
}
