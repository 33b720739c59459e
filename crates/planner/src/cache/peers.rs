//! Relates the SelectiveDeployments on the hub to one member.

use std::sync::Arc;

use landfall_api::deployment::ManagementState;

use super::MemberCache;
use crate::{
    assignment::Assignment,
    diff::{PeerDeployment, StagePosition},
    spec::ParsedDeployment,
};

/// A SelectiveDeployment on the hub that is not terminating.
pub struct HubDeployment {
    pub parsed: Arc<ParsedDeployment>,
    /// Whether the members' assignments are those of the current generation.
    pub is_planned: bool,
}

impl HubDeployment {
    /// Describes the deployment with respect to `member`.
    pub fn to_peer(&self, member: &MemberCache) -> PeerDeployment {
        let parsed = &self.parsed;
        let is_placed =
            member
                .assignment(&parsed.owner.key)
                .is_some_and(|state| match &state.assignment {
                    Assignment::Run { desired, .. } => !desired.is_selector_only,
                    Assignment::Keep { .. } => true,
                    _ => false,
                });
        let may_adopt = parsed.adopt
            && parsed.management_state == ManagementState::Managed
            && parsed.selects_member(member.values())
            && (is_placed || !self.is_planned);
        let stage_index = parsed
            .compiled
            .as_ref()
            .ok()
            .filter(|compiled| !compiled.member_selectors.stages.is_empty())
            .map(|compiled| compiled.member_selectors.find_stage_index(member.values()));
        PeerDeployment {
            name: parsed.owner.key.name.clone(),
            adopting_spec: parsed.compiled_spec().filter(|_| may_adopt).cloned(),
            stage_position: match stage_index {
                None => StagePosition::Unstaged,
                Some(0) => StagePosition::First,
                Some(_) => StagePosition::Later,
            },
        }
    }
}
