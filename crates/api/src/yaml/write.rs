//! Writes YAML that kubectl reads back unchanged.

use serde::Serialize;
use serde_json::Value;
use serde_saphyr::SerializerOptions;

/// A value cannot be serialized as YAML.
#[derive(Debug, thiserror::Error)]
#[error("cannot write YAML: {0}")]
pub struct WriteError(#[from] serde_saphyr::SerializeError);

/// Serializes `value` as one YAML document that ends in a newline. Quotes the strings that YAML 1.1
/// would resolve to another type, such as `NO`, `on`, `1e3` and `0644`.
pub fn to_yaml(value: &impl Serialize) -> Result<String, WriteError> {
    let mut options = SerializerOptions::default();
    options.prefer_block_scalars =
        serde_json::to_value(value).is_ok_and(|value| is_block_scalar_safe(&value));
    Ok(serde_saphyr::to_string_with_options(value, options)?)
}

/// kubectl rejects a `|` block whose text begins with a tab, although YAML allows one.
fn is_block_scalar_safe(value: &Value) -> bool {
    match value {
        Value::String(text) => !text.trim_start_matches('\n').starts_with('\t'),
        Value::Array(items) => items.iter().all(is_block_scalar_safe),
        Value::Object(fields) => fields.values().all(is_block_scalar_safe),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;
    use crate::yaml::read_documents;

    fn arbitrary_string() -> impl Strategy<Value = String> {
        prop_oneof![
            "NO|no|on|Off|y|N|null|~|<<|=|---|1e3|0644|0x1F|1_0|\\.inf",
            "[-+._0-9exob]{0,5}",
            "[a \n\t\r#:'\"\\\\|>\u{85}\u{2028}\u{feff}\u{7f}é-]{0,8}",
            "[ab  \n]{70,120}",
        ]
    }

    fn arbitrary_value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            4 => arbitrary_string().prop_map(Value::from),
            1 => any::<i64>().prop_map(Value::from),
        ];
        leaf.prop_recursive(3, 12, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec((arbitrary_string(), inner), 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    #[test]
    fn multiline_string_is_a_block_scalar_unless_it_starts_with_a_tab() {
        assert_eq!(
            to_yaml(&json!({"a": "b\n\tc\n"})).unwrap(),
            "a: |\n  b\n  \tc\n"
        );
        assert_eq!(
            to_yaml(&json!({"a": "\tb\nc\n"})).unwrap(),
            "a: \"\\tb\\nc\\n\"\n"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn what_is_written_reads_back_the_same(value in arbitrary_value()) {
            let document = json!({"spec": value});
            let yaml = to_yaml(&document).unwrap();
            prop_assert_eq!(read_documents(yaml.as_bytes()), Ok(vec![document]), "{}", yaml);
        }
    }
}
