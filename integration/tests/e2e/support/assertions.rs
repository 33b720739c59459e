//! Assertions on error output, audit logs and status.

use std::collections::BTreeMap;

use jiff::Timestamp;
use landfall_lab::*;

/// Asserts that `text` contains `fragment`, and prints both otherwise.
#[track_caller]
pub fn assert_contains(text: &str, fragment: &str) {
    assert!(text.contains(fragment), "{fragment:?} is not in {text:?}");
}

/// Asserts that `before` is not empty and that each of its entries is unchanged in `after`.
#[track_caller]
pub fn assert_uids_retained(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) {
    assert!(!before.is_empty(), "there was no object to retain");
    assert!(
        before
            .iter()
            .all(|(name, uid)| after.get(name) == Some(uid)),
        "objects were replaced: {before:?} became {after:?}"
    );
}

/// Returns the entry for `member` in the `status.placements` of `deployment`, or null.
pub fn find_placement<'a>(deployment: &'a Value, member: &str) -> &'a Value {
    as_array(&deployment["status"]["placements"])
        .iter()
        .find(|placement| placement["cluster"] == member)
        .unwrap_or(&Value::Null)
}

/// Returns whether `labels`, a label map or a `nodeSelector`, has a selection label.
pub fn has_selection_label(labels: &Value) -> bool {
    labels
        .as_object()
        .is_some_and(|labels| labels.keys().any(|key| key.contains("select.landfall.dev")))
}

/// Returns Landfall's writes to all members since `start_time`, excluding writes to the hub.
pub fn list_member_writes(fleet: &Fleet, start_time: Timestamp) -> Vec<AuditedWrite> {
    fleet
        .members
        .iter()
        .flat_map(|member| member.list_writes_since(start_time))
        .collect()
}
