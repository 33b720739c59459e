//! The labels and annotations of a member that a spec's overrides read.
//!
//! A change to these values is rolled out like an edit of the spec. So the member's objects record
//! the values that they were rendered with, and those to roll back to. The JSON is a stored format.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use landfall_api::deployment::Override;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::spec::MemberMetadata;

/// The keys that a spec's overrides read from a member.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ValueKeys {
    labels: BTreeSet<String>,
    annotations: BTreeSet<String>,
}

/// The value of each of some [`ValueKeys`], or `None` where the member lacks the key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberValues {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, Option<String>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<String, Option<String>>,
}

/// The content of the `landfall.dev/values` annotation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordedValues {
    /// The values that the object was rendered with.
    pub current: MemberValues,
    /// The values when the rollout of `completed_at` completed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    previous: Option<MemberValues>,
    /// The SelectiveDeployment's `status.rollout.completedAt` when `previous` was recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    completed_at: Option<Timestamp>,
}

/// Which values the rollout gate allows a member to be rendered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValuesVersion {
    /// Those that the member's Secret has now.
    Latest,
    /// Those that the member's objects were rendered with.
    Recorded,
    /// Those that the member had when the last rollout completed.
    Completed,
}

impl ValueKeys {
    /// Collects the keys in the placeholders and the cluster selectors of `overrides`.
    pub fn collect(overrides: &[Override]) -> Self {
        let mut keys = Self::default();
        for spec_override in overrides {
            if let Some(selector) = &spec_override.clusters {
                keys.labels.extend(
                    selector
                        .match_labels
                        .iter()
                        .flat_map(BTreeMap::keys)
                        .cloned(),
                );
                keys.labels.extend(
                    selector
                        .match_expressions
                        .iter()
                        .flatten()
                        .map(|term| term.key.clone()),
                );
            }
            for patch in spec_override
                .patch
                .iter()
                .flatten()
                .chain(&spec_override.merge_patch)
            {
                keys.add_placeholders(&patch.0);
            }
        }
        keys
    }

    fn add_placeholders(&mut self, value: &Value) {
        match value {
            Value::String(text) => {
                let (labels, annotations) = crate::spec::list_placeholder_keys(text);
                self.labels.extend(labels.into_iter().map(str::to_owned));
                self.annotations
                    .extend(annotations.into_iter().map(str::to_owned));
            }
            Value::Array(items) => {
                for item in items {
                    self.add_placeholders(item);
                }
            }
            Value::Object(fields) => {
                for field in fields.values() {
                    self.add_placeholders(field);
                }
            }
            _ => {}
        }
    }

    fn read_values(&self, member: &MemberMetadata) -> MemberValues {
        let read_keys = |keys: &BTreeSet<String>, values: &BTreeMap<String, String>| {
            keys.iter()
                .map(|key| (key.clone(), values.get(key).cloned()))
                .collect()
        };
        MemberValues {
            labels: read_keys(&self.labels, &member.labels),
            annotations: read_keys(&self.annotations, &member.annotations),
        }
    }

    /// Returns the metadata to render a member with, and the record of its values. `latest` is the
    /// member's Secret, and `completed_at` identifies the last completed rollout.
    pub fn resolve_values(
        &self,
        version: ValuesVersion,
        latest: &Arc<MemberMetadata>,
        recorded: Option<&Arc<RecordedValues>>,
        completed_at: Option<Timestamp>,
    ) -> (Arc<MemberMetadata>, Option<Arc<RecordedValues>>) {
        if *self == Self::default() {
            return (latest.clone(), None);
        }
        let completed = recorded.map(|recorded| {
            let previous = recorded.previous.as_ref();
            previous
                .filter(|_| recorded.completed_at == completed_at)
                .unwrap_or(&recorded.current)
        });
        let overlay = match version {
            ValuesVersion::Latest => None,
            ValuesVersion::Recorded => recorded.map(|recorded| &recorded.current),
            ValuesVersion::Completed => completed,
        };
        let metadata = overlay.map_or_else(|| latest.clone(), |values| values.apply_to(latest));
        let current = self.read_values(&metadata);
        if let Some(recorded) = recorded.filter(|recorded| recorded.current == current) {
            return (metadata, Some(recorded.clone()));
        }
        let previous = completed
            .filter(|completed| **completed != current)
            .cloned();
        let completed_at = completed_at.filter(|_| previous.is_some());
        (
            metadata,
            Some(Arc::new(RecordedValues {
                current,
                previous,
                completed_at,
            })),
        )
    }
}

impl MemberValues {
    /// Returns whether `member` has exactly these values.
    pub fn matches(&self, member: &MemberMetadata) -> bool {
        let has_values = |expected: &BTreeMap<String, Option<String>>,
                          actual: &BTreeMap<String, String>| {
            expected
                .iter()
                .all(|(key, value)| actual.get(key) == value.as_ref())
        };
        has_values(&self.labels, &member.labels)
            && has_values(&self.annotations, &member.annotations)
    }

    fn apply_to(&self, member: &Arc<MemberMetadata>) -> Arc<MemberMetadata> {
        if self.matches(member) {
            return member.clone();
        }
        let mut member = MemberMetadata::clone(member);
        for (values, target) in [
            (&self.labels, &mut member.labels),
            (&self.annotations, &mut member.annotations),
        ] {
            for (key, value) in values {
                match value {
                    Some(value) => target.insert(key.clone(), value.clone()),
                    None => target.remove(key),
                };
            }
        }
        Arc::new(member)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn build_keys() -> ValueKeys {
        let overrides: Vec<Override> = from_value(json!([{
            "clusters": {"matchLabels": {"tier": "edge"}},
            "mergePatch": {"data": {"image": "${member.annotations.mirror}/web", "text": "$${member.labels.escaped}"}},
        }]))
        .unwrap();
        ValueKeys::collect(&overrides)
    }

    /// Resolves `version` for a member whose Secret has `mirror`, after `completion_count`
    /// rollouts.
    fn resolve_mirror(
        version: ValuesVersion,
        mirror: &str,
        recorded: &mut Option<Arc<RecordedValues>>,
        completion_count: i64,
    ) -> String {
        let latest = Arc::new(MemberMetadata {
            annotations: [("mirror".to_owned(), mirror.to_owned())].into(),
            ..MemberMetadata::default()
        });
        let completed_at = Timestamp::from_second(completion_count).ok();
        let (metadata, record) =
            build_keys().resolve_values(version, &latest, recorded.as_ref(), completed_at);
        *recorded = record;
        metadata.annotations["mirror"].clone()
    }

    #[test]
    fn stored_record_has_only_the_keys_that_overrides_read() {
        let mut recorded = None;
        resolve_mirror(ValuesVersion::Latest, "a", &mut recorded, 1);
        resolve_mirror(ValuesVersion::Latest, "b", &mut recorded, 1);
        let expected = json!({
            "current": {"labels": {"tier": null}, "annotations": {"mirror": "b"}},
            "previous": {"labels": {"tier": null}, "annotations": {"mirror": "a"}},
            "completedAt": "1970-01-01T00:00:01Z",
        });
        assert_eq!(json!(recorded), expected);
    }

    #[test]
    fn waiting_member_keeps_its_recorded_values() {
        let mut recorded = None;
        resolve_mirror(ValuesVersion::Latest, "a", &mut recorded, 1);
        assert_eq!(
            resolve_mirror(ValuesVersion::Recorded, "typo", &mut recorded, 1),
            "a"
        );
    }

    #[test]
    fn rollback_skips_values_whose_rollout_never_completed() {
        let mut recorded = None;
        for mirror in ["a", "typo", "second-typo"] {
            resolve_mirror(ValuesVersion::Latest, mirror, &mut recorded, 1);
        }
        assert_eq!(
            resolve_mirror(ValuesVersion::Completed, "second-typo", &mut recorded, 1),
            "a"
        );
    }

    #[test]
    fn rollback_keeps_values_whose_rollout_completed() {
        let mut recorded = None;
        resolve_mirror(ValuesVersion::Latest, "a", &mut recorded, 1);
        resolve_mirror(ValuesVersion::Latest, "b", &mut recorded, 1);
        assert_eq!(
            resolve_mirror(ValuesVersion::Completed, "b", &mut recorded, 2),
            "b"
        );
    }
}
