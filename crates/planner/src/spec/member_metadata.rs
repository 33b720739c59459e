//! The properties of a member that selectors and overrides can read.

use std::collections::BTreeMap;

use landfall_api::well_known;
use smol_str::SmolStr;

/// A member's name, and the labels and annotations of its Secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberMetadata {
    pub name: SmolStr,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

impl MemberMetadata {
    /// Whether the member keeps its current revisions.
    pub fn is_held(&self) -> bool {
        is_protection_enabled(self.annotations.get(well_known::HOLD))
    }

    /// Whether the member accepts only bound tenants.
    pub fn is_restricted(&self) -> bool {
        is_protection_enabled(self.labels.get(well_known::RESTRICTED))
    }

    /// Returns whether the annotation `key` is `true`, ignoring case.
    pub fn is_annotation_true(&self, key: &str) -> bool {
        self.annotations
            .get(key)
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

/// Returns whether `value` is set and is not a spelling of false, so that a typo in it does not
/// disable a protection.
fn is_protection_enabled(value: Option<&String>) -> bool {
    value.is_some_and(|value| {
        !["", "false", "no", "off", "0"]
            .iter()
            .any(|disabled| value.eq_ignore_ascii_case(disabled))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistyped_value_enables_hold_and_restriction_but_not_drain() {
        for (value, expected) in [
            ("ture", true),
            ("yes", true),
            ("False", false),
            ("no", false),
            ("", false),
        ] {
            let build_entry = |key: &str| (key.to_owned(), value.to_owned());
            let member = MemberMetadata {
                labels: [well_known::RESTRICTED].map(build_entry).into(),
                annotations: [well_known::HOLD, well_known::DRAIN]
                    .map(build_entry)
                    .into(),
                ..MemberMetadata::default()
            };
            assert_eq!(
                [member.is_held(), member.is_restricted()],
                [expected; 2],
                "{value}"
            );
            assert!(!member.is_annotation_true(well_known::DRAIN), "{value}");
        }
    }
}
