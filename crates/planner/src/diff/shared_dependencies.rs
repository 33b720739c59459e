//! Decides when a dependency that several SelectiveDeployments use may change in a member.

use smol_str::SmolStr;

use super::{DiffContext, Peers, StagePosition};
use crate::{
    assignment::DesiredState,
    observed::{ObjectRole, ObservedObject},
    render::{DesiredObject, compute_dependency_hash},
};

/// What a deployment does about a dependency whose copy is not the version in its revision.
#[derive(Debug, PartialEq)]
pub enum DependencyChange<'a> {
    /// Every user has this version, so the copy's owner writes it.
    Agreed,
    /// The copy has the version that this deployment was rolled back from. This deployment
    /// restores its own version, whoever owns the copy.
    Revert,
    /// The rollout of the deployment with this name has not reached the member.
    Wait(&'a SmolStr),
}

/// Returns `None` if `object` is not a dependency whose copy `observed` has another version.
pub fn decide_dependency_change<'a>(
    context: &DiffContext<'a>,
    desired: &DesiredState,
    object: &DesiredObject,
    observed: &ObservedObject,
) -> Option<DependencyChange<'a>> {
    let labels = observed.owner_labels.as_ref().filter(|labels| {
        object.role == ObjectRole::Dependency
            && labels.role == object.role
            && labels.hash != object.hash
    })?;
    let namespace = context.namespace_cache;
    let users_of_other_versions = namespace
        .get_claims(&object.id)
        .iter()
        .filter(|claim| {
            claim
                .dependency_hash
                .as_ref()
                .is_some_and(|hash| *hash != object.hash)
        })
        .map(|claim| &claim.owner);
    let undeclared_users = namespace
        .list_undeclared_users(&object.id)
        .filter(|name| (context.get_creation_timestamp)(name).is_some());
    let Some(other) = users_of_other_versions
        .chain(undeclared_users)
        .find(|name| **name != context.owner.name)
    else {
        return Some(DependencyChange::Agreed);
    };
    let has_target_version = context
        .peers
        .target
        .and_then(|target| target.dependencies.get(&object.id))
        .is_some_and(|body| compute_dependency_hash(desired, &object.id, body) == labels.hash);
    Some(if has_target_version {
        DependencyChange::Revert
    } else {
        DependencyChange::Wait(other)
    })
}

/// Returns whether the rollout of `owner` stays at the member until `other` reaches it.
pub fn must_block_rollout(peers: &Peers<'_>, owner: &str, other: &str) -> bool {
    let deployments = (peers.list_deployments)();
    let get_position = |name: &str| {
        deployments
            .iter()
            .find(|peer| peer.name == name)
            .map(|peer| peer.stage_position)
    };
    get_position(owner)
        .zip(get_position(other))
        .is_some_and(|(own, other)| is_blocking(own, other))
}

/// A canary verifies nothing until the dependency has changed, so it blocks. In every other case
/// two rollouts that visit the members in different orders could wait for each other.
fn is_blocking(own: StagePosition, other: StagePosition) -> bool {
    own == StagePosition::First && other != StagePosition::Later
}

#[cfg(test)]
mod tests {
    use super::{StagePosition::*, *};

    #[test]
    fn canary_blocks_only_for_rollout_that_reaches_it_first() {
        assert!(is_blocking(First, Unstaged) && is_blocking(First, First));
        assert!(!is_blocking(First, Later));
        assert!(!is_blocking(Unstaged, First) && !is_blocking(Later, First));
    }
}
