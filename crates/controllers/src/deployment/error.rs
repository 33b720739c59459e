//! The errors of the SelectiveDeployment controllers. Each variant names the step that failed.

use landfall_multicluster::Error;
use landfall_planner::manifest::ObjectId;
use smol_str::SmolStr;

/// Why a SelectiveDeployment could not be planned or finalized.
#[derive(Debug, thiserror::Error)]
pub enum DeploymentError {
    #[error("cannot add the finalizer: {0}")]
    AddFinalizer(Error),
    #[error(
        "the hub accepted the finalizer patch but did not store it; check its mutating admission"
    )]
    FinalizerNotStored,
    #[error("cannot remove the finalizer: {0}")]
    RemoveFinalizer(Error),
    #[error("cannot set deletionPolicy: Orphan for a deletion with --cascade=orphan: {0}")]
    SetOrphanPolicy(Error),
    #[error("cannot read the earlier versions to check for --cascade=orphan: {0}")]
    ReadHistory(Error),
    #[error("cannot read the SelectiveDeployment CRD to confirm the deletion: {0}")]
    ReadCrd(Error),
    #[error("cannot read the dependency {0}: {1}")]
    ReadDependency(ObjectId, Error),
    #[error("cannot read the Secret of revision {0}: {1}")]
    LoadRevision(SmolStr, Error),
    #[error("cannot delete the revision Secrets: {0}")]
    DeleteRevisions(Error),
}

/// Why the status or the saved revisions of a SelectiveDeployment could not be written.
#[derive(Debug, thiserror::Error)]
pub enum StatusError {
    #[error("cannot encode revision {0}: {1}")]
    EncodeRevision(SmolStr, String),
    #[error("cannot create the Secret of revision {0}: {1}")]
    SaveRevision(SmolStr, Error),
    #[error("cannot save revision {0}: the Secret {1} has another owner; delete or rename it")]
    ForeignSecret(SmolStr, String),
    #[error("cannot write the status: {0}")]
    WriteStatus(Error),
    #[error("cannot list the revision Secrets: {0}")]
    ListRevisions(Error),
    #[error("cannot delete an unused revision Secret: {0}")]
    DeleteRevision(Error),
}
