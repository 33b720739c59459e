//! Node labels and label selectors.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use serde::Deserialize;
use smol_str::SmolStr;

use super::deserialize_null_as_default;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Label {
    pub key: SmolStr,
    pub value: SmolStr,
}

/// A node's labels, sorted by key. The fleet index interns each distinct label.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSet(pub(crate) Box<[Arc<Label>]>);

impl LabelSet {
    pub(super) fn from_sorted(labels: impl IntoIterator<Item = (SmolStr, SmolStr)>) -> Self {
        Self(
            labels
                .into_iter()
                .map(|(key, value)| Arc::new(Label { key, value }))
                .collect(),
        )
    }

    /// Returns the value of the label `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|label| label.key == key)
            .map(|label| label.value.as_str())
    }

    /// Iterates over the keys and values in key order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|label| (label.key.as_str(), label.value.as_str()))
    }
}

/// An unvalidated Kubernetes `LabelSelector`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelectorSpec {
    #[serde(deserialize_with = "deserialize_null_as_default")]
    pub match_labels: BTreeMap<SmolStr, SmolStr>,
    #[serde(deserialize_with = "deserialize_null_as_default")]
    pub match_expressions: Vec<RequirementSpec>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct RequirementSpec {
    /// An unvalidated entry of `matchExpressions`.
    pub key: SmolStr,
    pub operator: SmolStr,
    #[serde(default, deserialize_with = "deserialize_null_as_default")]
    pub values: BTreeSet<SmolStr>,
}

/// A validated conjunction of label requirements. `Display` produces kubectl's selector syntax,
/// normalized so that the order and spelling of the requirements do not affect the output.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelSelector(pub(crate) Vec<LabelRequirement>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LabelRequirement {
    pub key: SmolStr,
    operator: Operator,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Operator {
    In(Vec<SmolStr>),
    NotIn(Vec<SmolStr>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

impl LabelSelector {
    /// Validates `spec`. The error gives the cause and remedy of the first invalid requirement.
    pub fn new(spec: &LabelSelectorSpec) -> Result<Self, String> {
        // A key such as `a=b` would format like a different selector, and selections that format
        // identically share a selection label.
        let is_valid_key = |key: &str| {
            !key.is_empty()
                && key
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
        };
        let mut keys = spec.match_labels.keys().chain(
            spec.match_expressions
                .iter()
                .map(|expression| &expression.key),
        );
        if let Some(key) = keys.find(|key| !is_valid_key(key)) {
            return Err(format!(
                "{key:?} is not a label key: use letters, digits, '-', '_', '.' and '/'"
            ));
        }
        let build_equality = |(key, value): (&SmolStr, &SmolStr)| LabelRequirement {
            key: key.clone(),
            operator: Operator::In(vec![value.clone()]),
        };
        let expressions = spec.match_expressions.iter().map(LabelRequirement::new);
        let sorted: Result<BTreeSet<_>, _> = spec
            .match_labels
            .iter()
            .map(build_equality)
            .map(Ok)
            .chain(expressions)
            .collect();
        Ok(Self(sorted?.into_iter().collect()))
    }

    /// Whether the labels that `get_value` looks up satisfy every requirement.
    pub fn matches<'a>(&self, get_value: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0
            .iter()
            .all(|requirement| requirement.matches(get_value(&requirement.key)))
    }
}

impl LabelRequirement {
    fn new(spec: &RequirementSpec) -> Result<Self, String> {
        let RequirementSpec {
            key,
            operator,
            values,
        } = spec;
        let parse_integer = || {
            let integer = values
                .first()
                .filter(|_| values.len() == 1)
                .and_then(|value| value.parse().ok());
            integer.ok_or_else(|| {
                format!("operator {operator} on {key:?} needs exactly one integer in values")
            })
        };
        let operator = match (operator.as_str(), values.is_empty()) {
            ("In", false) => Operator::In(values.iter().cloned().collect()),
            ("NotIn", false) => Operator::NotIn(values.iter().cloned().collect()),
            ("Exists", true) => Operator::Exists,
            ("DoesNotExist", true) => Operator::DoesNotExist,
            ("Gt", _) => Operator::GreaterThan(parse_integer()?),
            ("Lt", _) => Operator::LessThan(parse_integer()?),
            ("In" | "NotIn", true) => {
                return Err(format!("operator {operator} on {key:?} needs values"));
            }
            ("Exists" | "DoesNotExist", false) => {
                return Err(format!("operator {operator} on {key:?} takes no values"));
            }
            _ => {
                return Err(format!(
                    "unknown operator {operator:?} on {key:?}: use In, NotIn, Exists or \
                     DoesNotExist"
                ));
            }
        };
        Ok(Self {
            key: key.clone(),
            operator,
        })
    }

    pub fn matches(&self, value: Option<&str>) -> bool {
        let is_in = |values: &[SmolStr]| {
            value.is_some_and(|value| {
                values
                    .binary_search_by(|allowed| allowed.as_str().cmp(value))
                    .is_ok()
            })
        };
        let parse_integer = || value.and_then(|value| value.parse::<i64>().ok());
        match &self.operator {
            Operator::In(values) => is_in(values),
            Operator::NotIn(values) => !is_in(values),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::GreaterThan(bound) => parse_integer().is_some_and(|integer| integer > *bound),
            Operator::LessThan(bound) => parse_integer().is_some_and(|integer| integer < *bound),
        }
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, LabelRequirement { key, operator }) in self.0.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            // Escape separators, so that no key or value can make two different selectors format
            // identically.
            let escape = |text: &SmolStr| {
                text.escape_default()
                    .to_string()
                    .replace(',', "\\,")
                    .replace(')', "\\)")
            };
            let join = |values: &[SmolStr]| values.iter().map(escape).collect::<Vec<_>>().join(",");
            let key = escape(key);
            match operator {
                Operator::In(values) if values.len() == 1 => write!(f, "{key}={}", join(values)),
                Operator::In(values) => write!(f, "{key} in ({})", join(values)),
                Operator::NotIn(values) => write!(f, "{key} notin ({})", join(values)),
                Operator::Exists => write!(f, "{key}"),
                Operator::DoesNotExist => write!(f, "!{key}"),
                Operator::GreaterThan(bound) => write!(f, "{key}>{bound}"),
                Operator::LessThan(bound) => write!(f, "{key}<{bound}"),
            }?;
        }
        Ok(())
    }
}
