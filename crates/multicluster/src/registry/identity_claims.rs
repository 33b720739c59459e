//! Decides which member owns each cluster identity. Performs no I/O.
//!
//! At startup, members connect in an arbitrary order. Arbitration therefore collects the result of
//! each member's first connection attempt, and assigns each identity to the oldest Secret.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use smol_str::SmolStr;

use crate::ObjectKey;

type Precedence = (Option<Timestamp>, ObjectKey);

/// The one-to-one assignment of cluster identities to members.
#[derive(Default)]
pub(super) struct IdentityClaims {
    member_by_identity: HashMap<SmolStr, SmolStr>,
    identity_by_member: HashMap<SmolStr, SmolStr>,
    /// The members without a persisted identity whose first attempt arbitration still waits for.
    pending_members: HashMap<SmolStr, Precedence>,
    /// The identity that each member's first attempt found, oldest Secret first.
    candidates: BTreeMap<(Precedence, SmolStr), SmolStr>,
}

impl IdentityClaims {
    /// Releases the current identity of `member` and assigns `identity` to it. If another member
    /// owns `identity`, returns that member's name.
    pub fn claim(&mut self, member: &SmolStr, identity: &SmolStr) -> Result<(), SmolStr> {
        self.release(member);
        if let Some(owner) = self.member_by_identity.get(identity) {
            return Err(owner.clone());
        }
        self.member_by_identity
            .insert(identity.clone(), member.clone());
        self.identity_by_member
            .insert(member.clone(), identity.clone());
        Ok(())
    }

    pub fn get_identity(&self, member: &str) -> Option<&SmolStr> {
        self.identity_by_member.get(member)
    }

    pub fn is_claimed(&self, identity: &str) -> bool {
        self.member_by_identity.contains_key(identity)
    }

    pub fn release(&mut self, member: &str) {
        if let Some(identity) = self.identity_by_member.remove(member) {
            self.member_by_identity.remove(&identity);
        }
    }

    /// Releases the identities of persisted members that are not in `members`, and marks each of
    /// `members` that has no identity as pending.
    pub fn start_arbitration(&mut self, mut members: HashMap<SmolStr, Precedence>) {
        self.identity_by_member
            .retain(|member, _| members.contains_key(member));
        self.member_by_identity
            .retain(|_, member| members.contains_key(member));
        members.retain(|member, _| !self.identity_by_member.contains_key(member));
        self.pending_members = members;
    }

    /// Records the `identity`, if any, that the first attempt of `member` found. Returns whether
    /// `member` was pending.
    pub fn record_first_attempt(&mut self, member: &SmolStr, identity: Option<&SmolStr>) -> bool {
        let Some(precedence) = self.pending_members.remove(member) else {
            return false;
        };
        self.candidates
            .extend(identity.map(|identity| ((precedence, member.clone()), identity.clone())));
        true
    }

    pub fn has_pending_members(&self) -> bool {
        !self.pending_members.is_empty()
    }

    /// Assigns each unowned identity to its oldest candidate for which `is_registered` is true.
    pub fn finish_arbitration(&mut self, is_registered: impl Fn(&str) -> bool) {
        self.pending_members = HashMap::new();
        for ((_, member), identity) in std::mem::take(&mut self.candidates) {
            if is_registered(&member) {
                // A candidate that loses receives this error again when it claims the identity
                // itself.
                let _ = self.claim(&member, &identity);
            }
        }
    }
}
