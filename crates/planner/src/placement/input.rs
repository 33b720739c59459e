//! The per-deployment input of planning.

use std::sync::{Arc, LazyLock};

use landfall_api::deployment::{ManagementState, SelectiveDeploymentStatus};
use smol_str::SmolStr;

use crate::{
    Problem, ProblemReason, Revision,
    flat::FlatMap,
    spec::{CompiledDeployment, ParsedDeployment},
};

/// The values of the rollout annotations on a SelectiveDeployment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RolloutControls {
    /// The digest of the revision whose rollout is paused.
    pub pause: Option<SmolStr>,
    /// The digest of the revision to roll back from.
    pub undo: Option<SmolStr>,
    /// An opaque token. A change of its value resumes a failed rollout.
    pub resume: Option<SmolStr>,
    /// The comma-separated digests of unknown revisions that the hub may overwrite.
    pub overwrite: Option<SmolStr>,
    /// The approval token of the blocked removals to admit.
    pub approve_removals: Option<SmolStr>,
}

impl RolloutControls {
    /// Returns whether the user has allowed overwriting the revision with `digest`.
    pub(crate) fn allows_overwrite(&self, digest: &str) -> bool {
        self.overwrite
            .as_ref()
            .is_some_and(|digests| digests.split(',').any(|allowed| allowed == digest))
    }
}

/// Everything that planning reads about one SelectiveDeployment.
#[derive(Clone, Copy)]
pub struct PlanInput<'a> {
    pub deployment: &'a ParsedDeployment,
    /// The revision to roll out, or the reason that the spec is rejected.
    pub target: &'a Result<Arc<Revision>, Problem>,
    pub controls: &'a RolloutControls,
    /// Earlier revisions, by digest.
    pub revisions: &'a FlatMap<SmolStr, Arc<Revision>>,
    /// The last status, which is the only state that one plan passes to the next.
    pub previous_status: Option<&'a SelectiveDeploymentStatus>,
    /// Whether `previous_status` was read from the hub, and so may lag the members.
    pub is_status_from_hub: bool,
}

impl<'a> PlanInput<'a> {
    /// The input for a deployment that is being deleted: no target, controls or revisions.
    pub(crate) fn for_finalization(
        deployment: &'a ParsedDeployment,
        previous_status: Option<&'a SelectiveDeploymentStatus>,
    ) -> Self {
        static NO_TARGET: LazyLock<Result<Arc<Revision>, Problem>> = LazyLock::new(|| {
            Err(ProblemReason::InvalidSpec.with_message("the SelectiveDeployment is being deleted"))
        });
        static NO_CONTROLS: LazyLock<RolloutControls> = LazyLock::new(RolloutControls::default);
        static NO_REVISIONS: LazyLock<FlatMap<SmolStr, Arc<Revision>>> =
            LazyLock::new(FlatMap::default);
        Self {
            deployment,
            target: &NO_TARGET,
            controls: &NO_CONTROLS,
            revisions: &NO_REVISIONS,
            previous_status,
            is_status_from_hub: false,
        }
    }

    /// Returns the compiled spec and the target revision, if the deployment is managed and valid.
    pub(crate) fn get_managed_target(&self) -> Option<(&'a CompiledDeployment, &'a Arc<Revision>)> {
        match (
            self.deployment.management_state,
            &self.deployment.compiled,
            self.target,
        ) {
            (ManagementState::Managed, Ok(compiled), Ok(target)) => Some((compiled, target)),
            _ => None,
        }
    }
}
