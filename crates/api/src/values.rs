//! Field types with manually defined schemas, and transforms that constrain generated schemas.

use std::{borrow::Cow, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A JSON object whose unknown fields the API server preserves.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AnyObject(pub serde_json::Value);

impl JsonSchema for AnyObject {
    fn schema_name() -> Cow<'static, str> {
        "AnyObject".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

const SELECTOR_OPERATORS: [&str; 6] = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];

/// Restricts the schema of `selector` to the operators of a Kubernetes label selector.
pub(crate) fn restrict_to_label_operators(selector: &mut Schema) {
    restrict_operators(selector, &SELECTOR_OPERATORS[..4]);
}

/// Like [`restrict_to_label_operators`], but also allows `Gt` and `Lt`, as node affinity does.
pub(crate) fn restrict_to_node_operators(selector: &mut Schema) {
    restrict_operators(selector, &SELECTOR_OPERATORS);
}

fn restrict_operators(selector: &mut Schema, operators: &[&str]) {
    if let Some(operator) =
        selector.pointer_mut("/properties/matchExpressions/items/properties/operator")
    {
        operator["enum"] = operators.into();
    }
}

/// Returns a transform that restricts `kind` in a list of references to `names`, ignoring case.
pub(crate) fn restrict_kinds(names: &'static [&str]) -> impl FnMut(&mut Schema) {
    move |references| {
        if let Some(kind) = references.pointer_mut("/items/properties/kind") {
            kind["pattern"] = format!("^(?i:{})$", names.join("|")).into();
        }
    }
}

/// A JSON object that is only stored and read back. It is kept as text, which uses far less memory
/// than a `serde_json::Value`.
#[derive(Clone, Debug, PartialEq)]
pub struct OpaqueJson(Box<str>);

impl OpaqueJson {
    /// Serializes `value` with sorted keys, so that the result equals what the API server returns.
    pub fn from_value(value: &impl Serialize) -> Option<Self> {
        Some(Self(serde_json::to_value(value).ok()?.to_string().into()))
    }

    /// Deserializes the object, or returns `None` if it is not a valid `T`.
    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.0).ok()
    }
}

impl Serialize for OpaqueJson {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.parse::<serde_json::Value>().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for OpaqueJson {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(
            serde_json::Value::deserialize(deserializer)?
                .to_string()
                .into(),
        ))
    }
}

/// A duration in Go's format, such as `90s` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct GoDuration(kube::core::Duration);

impl GoDuration {
    /// Creates a duration of `seconds` seconds.
    pub fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds).into())
    }

    /// Converts to a standard [`Duration`].
    pub fn to_duration(self) -> Duration {
        self.0.into()
    }
}

impl Serialize for GoDuration {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let millis = self.to_duration().as_millis();
        let units = [(3_600_000, "h"), (60_000, "m"), (1000, "s")];
        let (unit_millis, unit) = units
            .into_iter()
            .find(|(unit_millis, _)| millis.is_multiple_of(*unit_millis))
            .unwrap_or((1, "ms"));
        serializer.collect_str(&format_args!(
            "{}{}",
            millis / unit_millis,
            if millis == 0 { "s" } else { unit }
        ))
    }
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "GoDuration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": r"^([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$"})
    }
}

/// A number of members, or a percentage of them such as `10%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntOrPercent {
    Count(u32),
    Percent(u32),
}

impl Default for IntOrPercent {
    fn default() -> Self {
        Self::Count(0)
    }
}

impl IntOrPercent {
    /// Returns the count, or the percentage of `total` rounded down.
    pub fn scale_to(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => total * percent as usize / 100,
        }
    }
}

impl Serialize for IntOrPercent {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Count(count) => serializer.serialize_u32(*count),
            Self::Percent(percent) => serializer.collect_str(&format_args!("{percent}%")),
        }
    }
}

impl<'de> Deserialize<'de> for IntOrPercent {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
        let value = match IntOrString::deserialize(deserializer)? {
            IntOrString::Int(count) => count.try_into().ok().map(Self::Count),
            IntOrString::String(text) => text
                .strip_suffix('%')
                .and_then(|digits| digits.parse().ok())
                .map(Self::Percent),
        };
        value.ok_or_else(|| {
            serde::de::Error::custom("expected an integer such as 2, or a percentage such as 10%")
        })
    }
}

impl JsonSchema for IntOrPercent {
    fn schema_name() -> Cow<'static, str> {
        "IntOrPercent".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maximum": 1_000_000,
            "pattern": "^(100|[0-9]{1,2})%$",
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use super::*;

    #[test]
    fn durations_serialize_in_the_largest_whole_unit() {
        for (input, expected) in [
            ("90s", "90s"),
            ("1h30m", "90m"),
            ("120m", "2h"),
            ("1.5s", "1500ms"),
            ("0s", "0s"),
        ] {
            assert_eq!(
                to_value(from_value::<GoDuration>(json!(input)).unwrap()).unwrap(),
                json!(expected)
            );
        }
    }

    #[test]
    fn int_or_percent_parses_integers_and_percentages() {
        assert_eq!(
            from_value::<IntOrPercent>(json!(3)).unwrap().scale_to(50),
            3
        );
        assert_eq!(
            from_value::<IntOrPercent>(json!("10%"))
                .unwrap()
                .scale_to(59),
            5
        );
        assert!(from_value::<IntOrPercent>(json!("ten")).is_err());
        assert!(from_value::<IntOrPercent>(json!(-1)).is_err());
    }
}
