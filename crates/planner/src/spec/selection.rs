//! Converts a spec's `selectors` and `exclude` to the scheduler's node selection.

use landfall_api::deployment::{Area, Selector};
use landfall_scheduler::{NodeSelection, SelectorSpec};
use serde::Serialize;

use super::content::ContentOrigin;
use crate::problem::{Problem, build_invalid_spec_problem};

/// Validates and compiles `selectors` and `exclude`, by the rules that apply to `origin`.
pub fn compile_selection(
    selectors: &[Selector],
    exclude: &[Area],
    origin: ContentOrigin,
) -> Result<NodeSelection, Problem> {
    let selectors = convert_selectors("selectors", &selectors)?;
    let exclude = convert_selectors("exclude", &exclude)?;
    let selection = match origin {
        ContentOrigin::Spec => NodeSelection::new(&selectors, &exclude),
        ContentOrigin::Saved => NodeSelection::from_saved(&selectors, &exclude),
    };
    selection.map_err(|error| build_invalid_spec_problem(error.field, error.message))
}

fn convert_selectors(
    field: &str,
    selectors: &impl Serialize,
) -> Result<Vec<SelectorSpec>, Problem> {
    serde_json::to_value(selectors)
        .and_then(serde_json::from_value)
        .map_err(|cause| build_invalid_spec_problem(field, cause))
}
