//! The writes that a diff can request. Executing one involves no further decision.

use serde_json::Value;
use smol_str::{SmolStr, ToSmolStr, format_smolstr};

use crate::manifest::ObjectId;

/// One request to a member's API server.
#[derive(Clone, Debug, PartialEq)]
pub enum WriteOperation {
    /// A server-side apply. `body` contains its precondition. `job_digest` is added to the Job
    /// history on success.
    Apply {
        id: ObjectId,
        body: Value,
        effect: WriteEffect,
        job_digest: Option<SmolStr>,
    },
    /// A merge patch of an object that keeps this fleet's label.
    Patch {
        id: ObjectId,
        patch: Value,
        effect: WriteEffect,
    },
    /// A merge patch that removes this fleet's label from an object that is not deleted.
    Release {
        id: ObjectId,
        uid: SmolStr,
        patch: Value,
    },
    /// Deletes the object, if it still has `uid`.
    Delete { id: ObjectId, uid: SmolStr },
    /// Annotates the pod `name`, so that its ReplicaSet removes it first when scaling down.
    LowerDeletionCost { name: SmolStr },
    /// Evicts the pod `name`. A `controller_patch` is applied first, because the pod's ReplicaSet
    /// or Job would otherwise recreate the pod on the same node.
    Evict {
        name: SmolStr,
        uid: SmolStr,
        controller_patch: Option<ControllerPatch>,
    },
}

/// A merge patch for a pod's ReplicaSet or Job.
#[derive(Clone, Debug, PartialEq)]
pub struct ControllerPatch {
    /// Pods are matched to this workload by name. Unless the workload controls the pod's ReplicaSet
    /// or Job, neither that object nor the pod is changed.
    pub workload: ObjectId,
    pub patch: Value,
}

/// The user-visible effect of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteEffect {
    /// The object is created.
    Add,
    /// The object changes, but its pod template does not.
    Change,
    /// The pod template changes.
    Restart,
    /// Only Landfall's own labels and annotations change.
    Relabel,
    /// A change by another client is reverted.
    Repair,
    /// Pods are kept inside the selection, while the rest of the desired state cannot be applied.
    EnforceSelection,
}

impl WriteOperation {
    /// The object that the operation writes, or `None` if it is a pod.
    pub fn id(&self) -> Option<&ObjectId> {
        match self {
            Self::Apply { id, .. }
            | Self::Patch { id, .. }
            | Self::Release { id, .. }
            | Self::Delete { id, .. } => Some(id),
            Self::LowerDeletionCost { .. } | Self::Evict { .. } => None,
        }
    }

    /// The effect of an apply or a patch.
    pub fn effect(&self) -> Option<WriteEffect> {
        match self {
            Self::Apply { effect, .. } | Self::Patch { effect, .. } => Some(*effect),
            _ => None,
        }
    }

    /// Whether the operation creates an object.
    pub fn is_create(&self) -> bool {
        matches!(self, Self::Apply { body, .. } if body["metadata"]["uid"].is_null())
    }

    /// Returns whether the operation deletes the object `id`.
    pub fn deletes_object(&self, id: &ObjectId) -> bool {
        matches!(self, Self::Delete { id: deleted, .. } if deleted == id)
    }

    /// Returns the key for backoff and messages, such as `Deployment/web`.
    pub fn to_target_key(&self) -> SmolStr {
        match self {
            // A separate key keeps this patch out of the backoff of a rejected apply.
            Self::Patch {
                id,
                effect: WriteEffect::EnforceSelection,
                ..
            } => format_smolstr!("the selection of {id}"),
            Self::Apply { id, .. }
            | Self::Patch { id, .. }
            | Self::Release { id, .. }
            | Self::Delete { id, .. } => id.to_smolstr(),
            Self::LowerDeletionCost { name } | Self::Evict { name, .. } => {
                format_smolstr!("Pod/{name}")
            }
        }
    }
}
