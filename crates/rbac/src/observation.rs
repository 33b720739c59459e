//! What the controller has observed of one FleetRoleBinding in one member: the input of status.

use crate::{
    diff::BindingState,
    parsed_binding::{ObjectLabels, ParsedBinding},
    stored_status::find_cluster_grant,
};

/// The result of the last reconcile of one binding in one member.
#[derive(Clone, Debug, PartialEq)]
pub struct BindingReconcileResult {
    pub state: BindingState,
    /// Whether the member grants any permission under the binding's name.
    pub is_live: bool,
    /// Set if a write to the member failed.
    pub write_failure: Option<RbacWriteFailure>,
}

/// A failed write to a member. Both fields are copied to the member's status entry.
#[derive(Clone, Debug, PartialEq)]
pub struct RbacWriteFailure {
    pub reason: &'static str,
    pub message: String,
}

/// Whether a member's [`BindingReconcileResult`] for one binding is current, and why not.
///
/// This is not member health: in one healthy member, one binding can be `Current` while another is
/// `Pending`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObservationState {
    /// The member is reachable, and the binding's current version has been reconciled there.
    Current,
    /// The member's RBAC objects are still being listed, or the binding is in the member's work
    /// queue.
    Pending,
    /// The member was reachable before, so it can have the grant.
    Unreachable,
    /// The member has never been reachable, so nothing can have been written to it.
    NeverConnected,
    /// The member forbids Landfall to list its RBAC objects.
    Forbidden,
}

/// The observation of one binding in one member.
pub struct MemberObservation<'a> {
    /// The member's name.
    pub name: &'a str,
    /// The member's labels.
    pub labels: &'a ObjectLabels,
    pub state: ObservationState,
    /// `None` if, at the last reconcile, the binding had no objects in the member and required
    /// none.
    pub result: Option<&'a BindingReconcileResult>,
}

impl MemberObservation<'_> {
    /// Returns whether this member can affect the status of `binding`, in any [`ObservationState`].
    pub fn affects_status(&self, binding: &ParsedBinding) -> bool {
        let status = binding.binding.status.as_ref();
        self.result.is_some()
            || binding.selects_member(self.labels)
            || status.is_some_and(|status| find_cluster_grant(status, self.name).is_some())
    }
}
