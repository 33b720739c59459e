//! Node taints and pod tolerations.

use serde::Deserialize;
use smol_str::SmolStr;

use super::deserialize_null_as_default;

/// An entry of a node's `spec.taints`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: SmolStr,
    pub value: SmolStr,
    pub effect: SmolStr,
}

impl Taint {
    pub(super) fn blocks_scheduling(&self) -> bool {
        self.effect != "PreferNoSchedule"
    }
}

/// An entry of a pod's `spec.tolerations`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(super) struct Toleration {
    #[serde(deserialize_with = "deserialize_null_as_default")]
    key: SmolStr,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    operator: SmolStr,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    value: SmolStr,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    effect: SmolStr,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value)
    }
}
