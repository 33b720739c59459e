//! The fields of a spec that are hashed into a revision's digest and stored in its Secret.

use landfall_api::deployment::{
    Area, ImageOverride, LocalReference, Override, ReplicaMode, SelectiveDeploymentSpec, Selector,
};
use serde::{Deserialize, Serialize};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use crate::{
    manifest::sanitize_manifests,
    problem::{Problem, build_invalid_spec_problem},
};

/// The part of a spec that determines what a member runs.
///
/// The digest of this JSON is a label on the members' objects, so the names and the order of the
/// fields must not change, and a new field must be omitted while it has its default value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RevisionContent {
    /// A JSON array. As text it needs a twentieth of the memory of a `Value`, and parsing it costs
    /// as much as cloning a `Value`.
    manifests: Box<RawValue>,
    pub existing: Vec<LocalReference>,
    pub dependencies: Vec<LocalReference>,
    /// Whether `spec.restartOnChange` is `true`.
    pub restart_on_change: bool,
    /// Whether `spec.restartOnChange` is `false`. It is neither hashed nor saved, because `false`
    /// and unset have always had one digest. Only the target revision's value is read.
    #[serde(skip)]
    pub never_restarts: bool,
    pub selectors: Vec<Selector>,
    pub exclude: Vec<Area>,
    pub replicas: ReplicaMode,
    pub overrides: Vec<Override>,
    pub images: Vec<ImageOverride>,
}

/// The source of a [`RevisionContent`]. A validation rule that is added in a later release must not
/// apply to saved content, because members may still run it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContentOrigin {
    /// The current spec of a SelectiveDeployment.
    Spec,
    /// A revision's Secret.
    Saved,
}

impl RevisionContent {
    /// Copies the content fields of `spec`, with sanitized manifests.
    pub(super) fn from_spec(spec: &SelectiveDeploymentSpec) -> Result<Self, Problem> {
        let manifests =
            sanitize_manifests(spec.manifests.iter().map(|manifest| manifest.0.clone()));
        Ok(Self {
            manifests: to_raw_value(&manifests)
                .map_err(|cause| build_invalid_spec_problem("manifests", cause))?,
            existing: spec.existing.clone(),
            dependencies: spec.dependencies.clone(),
            restart_on_change: spec.restart_on_change == Some(true),
            never_restarts: spec.restart_on_change == Some(false),
            selectors: spec.selectors.clone(),
            exclude: spec.exclude.clone(),
            replicas: spec.replicas,
            overrides: spec.overrides.clone(),
            images: spec.images.clone(),
        })
    }

    /// Returns a new copy of the manifests.
    pub fn parse_manifests(&self) -> Vec<Value> {
        serde_json::from_str(self.manifests.get()).unwrap_or_default()
    }
}
