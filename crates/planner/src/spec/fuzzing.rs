//! The properties of `${member.…}` templates that the fuzz target `template` checks.

use std::sync::LazyLock;

use serde_json::Value;
use smol_str::SmolStr;

use super::{
    limits::OverrideBudget,
    member_metadata::MemberMetadata,
    placeholders::{expand_placeholders, list_placeholder_keys, validate_placeholders},
};
use crate::problem::ProblemReason;

/// The documented limit on the output of a member's overrides.
const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// Stands for each substituted value.
const MARKER: &str = "\u{e000}";
/// A value that would change if it were expanded again.
const NESTED_TEMPLATE: &str = "${member.name}$${";

static LONG_NAME: LazyLock<SmolStr> = LazyLock::new(|| "x".repeat(MAX_OUTPUT_BYTES / 16).into());

/// Builds a member whose name, and each label and annotation that `template` reads, is `value`.
fn build_member(template: &str, value: &str) -> MemberMetadata {
    let (labels, annotations) = list_placeholder_keys(template);
    let build_entry = |key: &str| (key.to_owned(), value.to_owned());
    MemberMetadata {
        name: value.into(),
        labels: labels.into_iter().map(build_entry).collect(),
        annotations: annotations.into_iter().map(build_entry).collect(),
    }
}

fn expand_text(template: &str, member: &MemberMetadata) -> Result<String, ProblemReason> {
    let mut value = Value::from(template);
    expand_placeholders(&mut value, member, &mut OverrideBudget::default())
        .map_err(|problem| problem.reason)?;
    match value {
        Value::String(text) => Ok(text),
        other => panic!("template {template:?} expanded to {other}, which is not a string"),
    }
}

/// Panics if the expansion of `template` violates a property.
pub fn check_template(template: &str) {
    let escaped = template.replace("${", "$${");
    let unescaped = expand_text(&escaped, &MemberMetadata::default());
    assert_eq!(unescaped.as_deref(), Ok(template), "escaping round trip");

    let mut member = build_member(template, MARKER);
    let result = expand_text(template, &member);
    assert_eq!(
        result.is_ok(),
        validate_placeholders(&template.into()).is_ok(),
        "a template expands exactly if it is valid"
    );
    let Ok(expanded) = result else {
        return;
    };
    if !template.contains(MARKER) {
        assert_eq!(
            expand_text(template, &build_member(template, NESTED_TEMPLATE)),
            Ok(expanded.replace(MARKER, NESTED_TEMPLATE)),
            "values are substituted as plain text"
        );
    }

    member.name = LONG_NAME.clone();
    match expand_text(template, &member) {
        Ok(output) => assert!(output.len() <= MAX_OUTPUT_BYTES, "{} bytes", output.len()),
        Err(reason) => assert_eq!(reason, ProblemReason::InvalidSpec),
    }

    member.name = SmolStr::default();
    if member.labels.pop_last().is_some() || member.annotations.pop_last().is_some() {
        assert_eq!(
            expand_text(template, &member),
            Err(ProblemReason::MissingValue),
            "every listed key is required"
        );
    }
}
