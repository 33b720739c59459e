//! The result of a dry run of a SelectiveDeployment.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wire_string::impl_display_via_serde;

/// The changes that applying a SelectiveDeployment would make.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Plan")]
pub struct PlanReport {
    pub namespace: String,
    pub name: String,
    /// Whether the hub already has a SelectiveDeployment of this name.
    pub exists: bool,
    /// Why Landfall would reject the spec. If set, nothing would change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<PlanCause>,
    /// Why the Placed condition would be false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortfall: Option<PlanCause>,
    /// The members with a current or planned placement, sorted by name.
    pub members: Vec<MemberPlanReport>,
}

/// A reason and a message, as in a condition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Cause")]
pub struct PlanCause {
    pub reason: String,
    pub message: String,
}

impl PlanCause {
    /// Creates a cause from the text of `reason` and `message`.
    pub fn new(reason: impl ToString, message: impl ToString) -> Self {
        Self {
            reason: reason.to_string(),
            message: message.to_string(),
        }
    }
}

/// The planned changes in one member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "MemberPlan")]
pub struct MemberPlanReport {
    pub cluster: String,
    /// `Add` or `Remove` if the whole placement is added or removed. Otherwise the most disruptive
    /// action among the member's objects and nodes.
    pub action: PlanAction,
    /// Why the change would be blocked or delayed in this member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked: Option<PlanCause>,
    /// The member's rollout stage, numbered from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<u32>,
    /// The number of the revision that the member runs now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    /// The number of nodes that would be selected.
    pub node_count: u32,
    /// The names of the nodes that would be selected. In this field, `nodesAdded` and
    /// `nodesRemoved`, a user who may not list MemberClusters sees only nodes that are selected by
    /// `count`.
    pub nodes: Vec<String>,
    pub nodes_added: Vec<String>,
    pub nodes_removed: Vec<String>,
    pub desired_pods: u32,
    /// The objects that would be written or removed. Their contents are never shown.
    pub objects: Vec<ObjectPlanReport>,
}

/// The planned action for one object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ObjectPlan")]
pub struct ObjectPlanReport {
    pub kind: String,
    pub name: String,
    pub action: PlanAction,
}

/// A planned action, ordered from least to most disruptive. `Restart` is a change that replaces
/// pods.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[schemars(rename = "Action")]
pub enum PlanAction {
    #[default]
    #[serde(rename = "Keep")]
    Keep,
    #[serde(rename = "Add")]
    Add,
    #[serde(rename = "Change")]
    Change,
    #[serde(rename = "Restart")]
    Restart,
    #[serde(rename = "Remove")]
    Remove,
}

impl_display_via_serde!(PlanAction);
