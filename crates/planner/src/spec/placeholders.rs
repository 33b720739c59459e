//! `${member.…}` placeholders in the values of overrides.

use serde_json::Value;

use super::{limits::OverrideBudget, member_metadata::MemberMetadata};
use crate::problem::{Problem, ProblemReason};

enum TemplateToken<'a> {
    Text(&'a str),
    Name,
    Label(&'a str),
    Annotation(&'a str),
}

/// Splits `text` into literal text and placeholders. Any other `${…}` is literal, because a shell
/// script may contain it.
fn tokenize_template(mut text: &str) -> Result<Vec<TemplateToken<'_>>, String> {
    let mut tokens = Vec::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            tokens.extend([TemplateToken::Text(before), TemplateToken::Text("${")]);
            text = after;
        } else if let Some(after) = after.strip_prefix("member.") {
            let (field, rest) = after
                .split_once('}')
                .ok_or("${member. has no closing brace; write $${ for plain text")?;
            let token = match field.split_once('.') {
                None if field == "name" => TemplateToken::Name,
                Some(("labels", key)) => TemplateToken::Label(key),
                Some(("annotations", key)) => TemplateToken::Annotation(key),
                _ => {
                    return Err(format!(
                        "${{member.{field}}} is not member.name, member.labels.KEY or \
                         member.annotations.KEY"
                    ));
                }
            };
            tokens.extend([TemplateToken::Text(before), token]);
            text = rest;
        } else {
            tokens.extend([TemplateToken::Text(before), TemplateToken::Text("${")]);
            text = after;
        }
    }
    tokens.push(TemplateToken::Text(text));
    Ok(tokens)
}

fn visit_strings<E>(
    value: &mut Value,
    visit: &mut impl FnMut(&mut String) -> Result<(), E>,
) -> Result<(), E> {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items
            .iter_mut()
            .try_for_each(|item| visit_strings(item, visit)),
        Value::Object(fields) => fields
            .values_mut()
            .try_for_each(|field| visit_strings(field, visit)),
        _ => Ok(()),
    }
}

/// Returns the label keys and the annotation keys that the placeholders in `text` read.
pub fn list_placeholder_keys(text: &str) -> (Vec<&str>, Vec<&str>) {
    let mut labels = Vec::new();
    let mut annotations = Vec::new();
    for token in tokenize_template(text).unwrap_or_default() {
        match token {
            TemplateToken::Label(key) => labels.push(key),
            TemplateToken::Annotation(key) => annotations.push(key),
            TemplateToken::Text(_) | TemplateToken::Name => {}
        }
    }
    (labels, annotations)
}

/// Validates the syntax of every placeholder in `value`, independently of any member.
pub fn validate_placeholders(value: &Value) -> Result<(), String> {
    visit_strings(&mut value.clone(), &mut |text| {
        tokenize_template(text).map(drop)
    })
}

/// Expands the placeholders in every string of `value`, in a single pass: a substituted value is
/// never expanded again.
pub fn expand_placeholders(
    value: &mut Value,
    member: &MemberMetadata,
    budget: &mut OverrideBudget,
) -> Result<(), Problem> {
    let build_missing_problem = |section: &str, key: &str| {
        ProblemReason::MissingValue.with_message(format_args!(
            "member {} has no {section} {key}; add it to the member's Secret, or narrow the \
             override's clusters",
            member.name
        ))
    };
    visit_strings(value, &mut |text| {
        let mut expanded = String::with_capacity(text.len());
        for token in tokenize_template(text)
            .map_err(|cause| ProblemReason::InvalidSpec.with_message(cause))?
        {
            let token = match token {
                TemplateToken::Text(text) => text,
                TemplateToken::Name => &member.name,
                TemplateToken::Label(key) => member
                    .labels
                    .get(key)
                    .ok_or_else(|| build_missing_problem("label", key))?,
                TemplateToken::Annotation(key) => member
                    .annotations
                    .get(key)
                    .ok_or_else(|| build_missing_problem("annotation", key))?,
            };
            budget.charge_text(token.len())?;
            expanded.push_str(token);
        }
        *text = expanded;
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn expand_text(text: &str) -> Result<Value, Problem> {
        let labels = [("a.io/b".to_owned(), "\"${member.name}".to_owned())].into();
        let member = MemberMetadata {
            name: "paris".into(),
            labels,
            ..Default::default()
        };
        let mut value = json!(text);
        expand_placeholders(&mut value, &member, &mut OverrideBudget::default()).map(|()| value)
    }

    #[test]
    fn values_expand_once_as_plain_text() {
        assert_eq!(
            expand_text("${member.name}-${member.labels.a.io/b}"),
            Ok(json!("paris-\"${member.name}"))
        );
    }

    #[test]
    fn escapes_and_shell_variables_are_not_expanded() {
        assert_eq!(
            expand_text("$${member.name} ${HOME}"),
            Ok(json!("${member.name} ${HOME}"))
        );
    }

    #[test]
    fn missing_label_is_reported_as_missing_value() {
        assert_eq!(
            expand_text("${member.labels.size}").unwrap_err().reason,
            ProblemReason::MissingValue
        );
    }

    #[test]
    fn unknown_placeholder_field_is_invalid() {
        assert!(
            validate_placeholders(&json!({"a": ["${member.nmae}"]}))
                .unwrap_err()
                .contains("nmae")
        );
    }
}
