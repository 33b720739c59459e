//! Why a SelectiveDeployment does or does not run on each member and node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wire_string::impl_display_via_serde;

/// The checks that must pass for a pod to run on a node, in evaluation order.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[schemars(rename = "Step")]
pub enum ExplainStep {
    #[serde(rename = "reachable")]
    Reachable,
    #[serde(rename = "labels")]
    Labels,
    #[serde(rename = "tenancy")]
    Tenancy,
    #[serde(rename = "place")]
    Location,
    #[serde(rename = "fit")]
    Fit,
    #[serde(rename = "rollout")]
    Rollout,
    #[serde(rename = "apply")]
    Apply,
    #[serde(rename = "pod")]
    Pod,
}

impl_display_via_serde!(ExplainStep);

/// The result of the checks: the first step that fails, if any.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct ExplainVerdict {
    /// Absent when every step passes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<ExplainStep>,
    pub message: String,
}

impl ExplainVerdict {
    /// Creates the result of a failure at `step`.
    pub fn failed(step: ExplainStep, message: impl Into<String>) -> Self {
        Self {
            step: Some(step),
            message: message.into(),
        }
    }

    /// Creates the result for which every step passes.
    pub fn passed(message: impl Into<String>) -> Self {
        Self {
            step: None,
            message: message.into(),
        }
    }
}

/// The result of the checks for one member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MemberExplanation {
    pub cluster: String,
    #[serde(flatten)]
    pub verdict: ExplainVerdict,
    /// The member's rollout stage, numbered from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<u32>,
    /// The number of the revision that the member runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    /// Empty if the member fails a step before `place`, because all of its nodes then fail that
    /// step.
    pub nodes: Vec<NodeExplanation>,
}

/// The result of the checks for one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeExplanation {
    pub name: String,
    pub selected: bool,
    #[serde(flatten)]
    pub verdict: ExplainVerdict,
}
