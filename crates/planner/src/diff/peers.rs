//! What a diff reads about the SelectiveDeployments in its owner's namespace on the hub.

use std::sync::Arc;

use smol_str::SmolStr;

use crate::{CompiledSpec, Revision, manifest::ObjectId};

/// The hub's state that decides hand-overs and changes to shared dependencies.
pub struct Peers<'a> {
    /// The target revision of the diff's owner, which the member may not have reached.
    pub target: Option<&'a Revision>,
    /// Lists the deployments in the namespace, including the owner. It is called only when an
    /// object is pruned or a shared dependency changes.
    pub list_deployments: &'a dyn Fn() -> Vec<PeerDeployment>,
}

/// One SelectiveDeployment, with respect to one member.
pub struct PeerDeployment {
    pub name: SmolStr,
    /// The spec, if it has `adopt: true` and is or may become placed in the member.
    pub adopting_spec: Option<Arc<CompiledSpec>>,
    pub stage_position: StagePosition,
}

/// Where a member is in a deployment's rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StagePosition {
    /// The rollout has no stages.
    Unstaged,
    /// The first stage selects the member.
    First,
    /// The member follows the first stage.
    Later,
}

impl Peers<'_> {
    /// Returns whether a deployment other than `owner` will adopt the object `id`, even if its
    /// rollout has not reached the member.
    pub(super) fn has_adopter(&self, owner: &str, id: &ObjectId) -> bool {
        (self.list_deployments)().iter().any(|peer| {
            peer.name != owner
                && peer
                    .adopting_spec
                    .as_ref()
                    .is_some_and(|spec| spec.manifest_ids.contains(id))
        })
    }
}
