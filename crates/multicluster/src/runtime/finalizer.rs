//! The merge patch that adds or removes one finalizer.

use serde_json::{Value, json};

/// The change that [`build_finalizer_patch`] makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinalizerChange {
    /// Appends the finalizer.
    Add,
    /// Removes the finalizer.
    Remove,
}

/// Builds the JSON merge patch that adds the finalizer `name` to `finalizers` or removes it.
/// Returns `None` if `finalizers` needs no change.
///
/// A merge patch replaces the whole list, so the patch has `resource_version` as a precondition.
/// It fails with 409 rather than undo a concurrent change to another controller's finalizer.
pub fn build_finalizer_patch(
    resource_version: &str,
    finalizers: &[impl AsRef<str>],
    name: &str,
    change: FinalizerChange,
) -> Option<Value> {
    let current = finalizers.iter().map(AsRef::as_ref);
    let is_present = current.clone().any(|finalizer| finalizer == name);
    let desired: Vec<&str> = match change {
        FinalizerChange::Add if !is_present => current.chain([name]).collect(),
        FinalizerChange::Remove if is_present => {
            current.filter(|finalizer| *finalizer != name).collect()
        }
        FinalizerChange::Add | FinalizerChange::Remove => return None,
    };
    Some(json!({"metadata": {"resourceVersion": resource_version, "finalizers": desired}}))
}

#[cfg(test)]
mod tests {
    use super::{
        FinalizerChange::{Add, Remove},
        *,
    };

    #[test]
    fn add_appends_the_finalizer_with_a_version_precondition() {
        let expected = json!({"metadata": {"resourceVersion": "7", "finalizers": ["z", "own"]}});
        assert_eq!(
            build_finalizer_patch("7", &["z"], "own", Add),
            Some(expected)
        );
    }

    #[test]
    fn remove_keeps_the_other_finalizers_in_order() {
        let expected = json!({"metadata": {"resourceVersion": "7", "finalizers": ["z", "a"]}});
        assert_eq!(
            build_finalizer_patch("7", &["z", "own", "a"], "own", Remove),
            Some(expected)
        );
    }

    #[test]
    fn builds_no_patch_when_the_list_needs_no_change() {
        assert_eq!(build_finalizer_patch("7", &["own", "z"], "own", Add), None);
        assert_eq!(build_finalizer_patch("7", &["z"], "own", Remove), None);
    }
}
