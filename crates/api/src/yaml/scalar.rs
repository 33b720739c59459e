//! Resolves the type of a YAML scalar as kubectl does: YAML 1.1 as implemented in Go, without
//! base-60 numbers and timestamps.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use serde_saphyr::granit_parser::{ScalarStyle, Tag};

/// Converts the scalar `text` to JSON according to its `style` and `tag`. An error never quotes
/// `text`.
pub(crate) fn resolve_scalar(
    text: &str,
    style: ScalarStyle,
    tag: Option<&Tag>,
) -> Result<Value, &'static str> {
    match tag {
        None if matches!(style, ScalarStyle::Plain { .. }) => resolve_plain_scalar(text),
        Some(tag) if matches!(tag.core_suffix(), Some("bool" | "int" | "float" | "null")) => {
            resolve_plain_scalar(text)
        }
        Some(tag) if tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() == Some("binary") => {
            let bytes = STANDARD
                .decode(text.split_whitespace().collect::<String>())
                .ok();
            let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok());
            text.map(Value::String).ok_or(
                "`!!binary` must contain base64-encoded UTF-8; remove the tag to keep the base64",
            )
        }
        _ => Ok(text.into()),
    }
}

fn resolve_plain_scalar(text: &str) -> Result<Value, &'static str> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" => return Err("JSON cannot represent NaN; quote it"),
        _ if matches!(strip_sign(text), ".inf" | ".Inf" | ".INF") => {
            return Err("JSON cannot represent infinity; quote it");
        }
        _ => parse_number(text).unwrap_or_else(|| text.into()),
    })
}

fn parse_number(text: &str) -> Option<Value> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    parse_integer(&text).map(Value::from).or_else(|| {
        let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
        // kubectl sends `1e3` and `2.0` as integers, so both are valid in integer fields.
        let is_integer = float.fract() == 0.0 && float.abs() < i64::MAX as f64;
        Some(if is_integer {
            Value::from(float as i64)
        } else {
            Value::from(float)
        })
    })
}

fn parse_integer(text: &str) -> Option<i64> {
    let magnitude = strip_sign(text);
    let (radix, digits) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((radix, magnitude.strip_prefix(prefix)?)))
        .unwrap_or((10, magnitude));
    if digits != strip_sign(digits) {
        return None;
    }
    let value = i128::from_str_radix(digits, radix).ok()?;
    i64::try_from(if text.starts_with('-') { -value } else { value }).ok()
}

fn strip_sign(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The expected values are what kubectl 1.34 printed for these scalars.
    #[test]
    fn plain_scalars_resolve_as_in_kubectl() {
        let resolve_all = |texts: &str| {
            Value::from_iter(
                texts
                    .split(' ')
                    .map(|text| resolve_plain_scalar(text).unwrap()),
            )
        };
        assert_eq!(
            resolve_all("0 0644 0o17 0X1f -0b1 1_000 1e3 1.0 1. 089 +1 .5 y Off ~ Null"),
            json!([
                0, 420, 15, 31, -1, 1000, 1000, 1, 1, 89, 1, 0.5, true, false, null, null
            ])
        );
        let strings = "1:30 oN 2001-01-01 1e999 _1 = 1.2.3 100m -inf +nan --1 0-1 0x . -";
        assert_eq!(resolve_all(strings), Value::from_iter(strings.split(' ')));
    }
}
