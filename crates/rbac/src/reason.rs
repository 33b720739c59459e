//! The `reason` values in a FleetRoleBinding's status.

use strum::{EnumString, IntoStaticStr};

/// Why a FleetRoleBinding, or its entry for one member, is in its current state.
///
/// The variant names are the stored strings, so they never change. A failed write has a reason of
/// its own: see [`RbacWriteFailure`](crate::RbacWriteFailure).
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
pub(crate) enum BindingReason {
    AdmissionPolicyMissing,
    Applied,
    Deleted,
    Expired,
    HubBehind,
    InvalidSpec,
    NamespaceMissing,
    NoAccess,
    NoMembers,
    Revoking,
    RoleDeleted,
    RoleNotFound,
    Unreachable,
    Waiting,
}

impl BindingReason {
    /// Returns the string that is stored in status.
    pub(crate) fn as_str(self) -> &'static str {
        self.into()
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantNames;

    use super::*;

    #[test]
    fn stored_strings_never_change() {
        let expected = "AdmissionPolicyMissing Applied Deleted Expired HubBehind InvalidSpec \
             NamespaceMissing NoAccess NoMembers Revoking RoleDeleted RoleNotFound Unreachable \
             Waiting";
        assert_eq!(BindingReason::VARIANTS.join(" "), expected);
    }
}
