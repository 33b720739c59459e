//! The handle through which a member's RBAC tasks reach their state.

use landfall_multicluster::Cluster;

use super::{SharedRbacState, member_state::MemberRbacState, state::RbacState};

/// The shared RBAC state, and the cluster of one member.
#[derive(Clone)]
pub struct MemberRbacHandle {
    pub state: SharedRbacState,
    pub cluster: Cluster,
}

impl MemberRbacHandle {
    /// Returns the member's state, or `None` if it has been removed or now has another cluster.
    pub fn get_member<'a>(&self, state: &'a mut RbacState) -> Option<&'a mut MemberRbacState> {
        state
            .members
            .get_mut(self.cluster.name())
            .filter(|member| member.registration.cluster.as_ref() == Some(&self.cluster))
    }

    /// Locks the state and applies `update` to the result of [`Self::get_member`].
    pub fn with_member<T>(&self, update: impl FnOnce(&mut MemberRbacState) -> T) -> Option<T> {
        self.get_member(&mut self.state.lock()).map(update)
    }
}
