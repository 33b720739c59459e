//! Decides which Secret owns each member name. Performs no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use smol_str::SmolStr;

use super::secret_formats::{Registration, derive_member_name};
use crate::{NotReadyReason, ObjectKey, client::connection_state::ConnectionError};

/// A member's name and its new registration. `None` removes the member.
pub(super) type MemberUpdate = (SmolStr, Option<Registration>);

/// The Secrets that claim each member name.
#[derive(Default)]
pub(super) struct NameClaims {
    names_by_secret: HashMap<ObjectKey, Vec<SmolStr>>,
    claims: BTreeMap<SmolStr, NameClaim>,
    dirty_names: BTreeSet<SmolStr>,
}

#[derive(Default)]
struct NameClaim {
    claimants: BTreeMap<ObjectKey, Registration>,
    owner: Option<ObjectKey>,
    /// The members last reported for this name: the owner and its duplicates.
    reported_members: Vec<SmolStr>,
}

impl NameClaims {
    /// Records that `secret` owned `name` in an earlier run.
    pub fn restore_owner(&mut self, name: SmolStr, secret: ObjectKey) {
        self.claims.entry(name.clone()).or_default().owner = Some(secret);
        self.dirty_names.insert(name);
    }

    /// Replaces all registrations of `secret`.
    pub fn set_registrations(&mut self, secret: &ObjectKey, registrations: Vec<Registration>) {
        for name in self.names_by_secret.remove(secret).unwrap_or_default() {
            self.claims
                .entry(name.clone())
                .or_default()
                .claimants
                .remove(secret);
            self.dirty_names.insert(name);
        }
        for registration in registrations {
            let name = registration.name.clone();
            self.names_by_secret
                .entry(secret.clone())
                .or_default()
                .push(name.clone());
            self.claims
                .entry(name.clone())
                .or_default()
                .claimants
                .insert(secret.clone(), registration);
            self.dirty_names.insert(name);
        }
    }

    /// Resolves the names whose claims changed since the last call. An owner keeps its name, and an
    /// unowned name is assigned to the oldest Secret.
    pub fn resolve_dirty_names(&mut self) -> Vec<MemberUpdate> {
        let mut updates = Vec::new();
        for name in std::mem::take(&mut self.dirty_names) {
            let Some(mut claim) = self.claims.remove(&name) else {
                continue;
            };
            let find_oldest = || {
                claim
                    .claimants
                    .values()
                    .min_by_key(|claimant| claimant.to_precedence())
            };
            let owner = claim
                .owner
                .as_ref()
                .and_then(|secret| claim.claimants.get(secret))
                .or_else(find_oldest);
            let members: Vec<_> = owner
                .iter()
                .flat_map(|owner| {
                    claim
                        .claimants
                        .values()
                        .map(|claimant| resolve_claimant(claimant, &owner.secret))
                })
                .collect();
            claim.owner = owner.map(|owner| owner.secret.clone());
            let previous_members = std::mem::replace(
                &mut claim.reported_members,
                members.iter().map(|member| member.name.clone()).collect(),
            );
            updates.extend(
                previous_members
                    .into_iter()
                    .filter(|name| !claim.reported_members.contains(name))
                    .map(|name| (name, None)),
            );
            updates.extend(
                members
                    .into_iter()
                    .map(|member| (member.name.clone(), Some(member))),
            );
            if claim.owner.is_some() {
                self.claims.insert(name, claim);
            }
        }
        updates
    }
}

/// Returns the registration of `claimant`, as a duplicate unless its Secret is `owner`.
fn resolve_claimant(claimant: &Registration, owner: &ObjectKey) -> Registration {
    if claimant.secret == *owner {
        return claimant.clone();
    }
    let Registration { name, secret, .. } = claimant;
    let message = format!(
        "the name {name} belongs to Secret {owner}; delete Secret {secret} or give it another name"
    );
    Registration {
        name: derive_member_name(name, "duplicate", &secret.to_string()),
        kubeconfig: Err(ConnectionError::new(NotReadyReason::Duplicate, message)),
        ..claimant.clone()
    }
}
