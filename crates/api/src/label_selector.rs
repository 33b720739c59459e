//! Parses Kubernetes label selectors.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;

/// Parses `labels` as Kubernetes does: `NotIn` with no values is an error, not a match for
/// everything.
pub fn parse_label_selector(labels: &LabelSelector) -> Result<Selector, String> {
    for term in labels.match_expressions.iter().flatten() {
        let has_values = term
            .values
            .as_ref()
            .is_some_and(|values| !values.is_empty());
        match (term.operator.as_str(), has_values) {
            ("In" | "NotIn", true) | ("Exists" | "DoesNotExist", false) => {}
            _ => {
                return Err(format!(
                    "{:?} needs In or NotIn with values, or Exists or DoesNotExist without",
                    term.key
                ));
            }
        }
    }
    Selector::try_from(labels.clone()).map_err(|error| error.to_string())
}
