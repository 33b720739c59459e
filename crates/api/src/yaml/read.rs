//! Parses YAML and JSON input with kubectl's semantics.

use serde_json::{Value, value::RawValue};

use super::{error::ReadError, limits::MAX_BYTES, tree::TreeBuilder};

/// Parses a YAML stream or a sequence of JSON values, and returns the non-empty documents.
///
/// Scalars are resolved as in kubectl's YAML 1.1: `0644` is 420 and an unquoted `NO` is false.
/// `bytes` must be UTF-8, or UTF-16 with a byte order mark.
pub fn read_documents(bytes: &[u8]) -> Result<Vec<Value>, ReadError> {
    if bytes.len() > MAX_BYTES {
        return Err(ReadError::TooLarge);
    }
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    if has_errors {
        return Err(ReadError::NotText);
    }
    let mut builder = TreeBuilder::default();
    // JSON is a subset of YAML, except that JSON values may be concatenated without `---`.
    match serde_json::Deserializer::from_str(&text)
        .into_iter()
        .collect::<Result<Vec<&RawValue>, _>>()
    {
        Ok(values) => {
            for value in values {
                builder.parse_stream(value.get())?;
            }
        }
        Err(_) => builder.parse_stream(&text)?,
    }
    Ok(builder.into_documents())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{super::limits::MAX_DEPTH, *};

    fn read_single_document(text: &str) -> Value {
        let [document] = read_documents(text.as_bytes()).unwrap().try_into().unwrap();
        document
    }

    fn read_error_message(text: &str) -> String {
        read_documents(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn encoding_and_line_endings_do_not_change_the_documents() {
        let canonical = "kind: ConfigMap\ndata:\n  motd: |\n    héllo\n    😀\n";
        let utf16: Vec<u8> = format!("\u{feff}{canonical}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let encodings = [
            canonical.replace('\n', "\r\n").into_bytes(),
            format!("\u{feff}{canonical}").into_bytes(),
            format!("---\n# Source: empty.yaml\n---\n{canonical}...\n---\n").into_bytes(),
            canonical.trim_end().into(),
            utf16,
            b"{\n\t\"kind\":\"ConfigMap\",\n\
            \t\"data\": {\"motd\": \"h\\u00e9llo\\n\\ud83d\\ude00\\n\"}\n}"
                .to_vec(),
        ];
        for bytes in encodings {
            assert_eq!(
                read_documents(&bytes),
                Ok(vec![
                    json!({"kind": "ConfigMap", "data": {"motd": "héllo\n😀\n"}})
                ])
            );
        }
    }

    #[test]
    fn concatenated_json_values_are_separate_documents() {
        assert_eq!(
            read_documents(b"{\"a\":1}\n{\"a\":2}"),
            Ok(vec![json!({"a": 1}), json!({"a": 2})])
        );
    }

    #[test]
    fn quotes_and_tags_decide_the_type() {
        assert_eq!(
            read_single_document(
                "[0644, '0644', NO, \"NO\", !!str 1, !!int '3', !mine 3, !!binary aGk=]"
            ),
            json!([420, "0644", false, "NO", "1", 3, "3", "hi"])
        );
        assert_eq!(
            read_single_document("{80: a, 0x10: b, y: c}"),
            json!({"80": "a", "16": "b", "true": "c"})
        );
    }

    #[test]
    fn merges_and_repeated_keys_apply_in_order() {
        let document = read_single_document(
            "a: &a {p: 1, q: 1}\nb: &b {q: 2, r: 2}\nc: {p: 0, <<: [*a, *b], r: 3, r: 4, '<<': 5}",
        );
        assert_eq!(document["c"], json!({"p": 1, "q": 1, "r": 4, "<<": 5}));
    }

    #[test]
    fn duplicate_top_level_kind_is_rejected() {
        assert!(
            read_error_message("kind: A\nspec: {}\nkind: B\n")
                .starts_with("line 3, column 1: `kind` appears twice")
        );
    }

    #[test]
    fn errors_report_the_line_and_cause() {
        assert!(read_error_message("a:\n\tb: 1\n").starts_with("line 2"));
        assert!(read_error_message("a: 1\nb: {{ .Values.b }}\n").contains("render the template"));
        assert!(read_error_message("a: &a [*a]").contains("its own anchor"));
        assert!(read_error_message("a: 1\nb:\u{a0}2\nc: 3").starts_with("line 2"));
        assert!(read_error_message("```yaml\na: 1\n```").starts_with("line 1"));
        assert!(read_error_message("a: 1\n\0b: 2").starts_with("line 2"));
        assert!(read_error_message("a: .inf").contains("quote it"));
        assert_eq!(read_documents(b"a: caf\xe9"), Err(ReadError::NotText));
    }

    #[test]
    fn input_over_a_limit_is_rejected() {
        assert_eq!(
            read_documents(&vec![b' '; MAX_BYTES + 1]),
            Err(ReadError::TooLarge)
        );
        let build_nested_lists = |depth: usize, inner: &str| {
            format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth))
        };
        assert!(read_documents(build_nested_lists(MAX_DEPTH, "").as_bytes()).is_ok());
        for text in [
            build_nested_lists(MAX_DEPTH + 1, ""),
            build_nested_lists(100_000, ""),
            "- ".repeat(100_000),
        ] {
            assert_eq!(
                read_documents(text.as_bytes()),
                Err(ReadError::TooDeep { line: 1 })
            );
        }
        let deep_by_alias = format!(
            "a: &a {}\nb: {}",
            build_nested_lists(40, ""),
            build_nested_lists(40, "*a")
        );
        assert_eq!(
            read_documents(deep_by_alias.as_bytes()),
            Err(ReadError::TooDeep { line: 2 })
        );

        let doubling: String = (1..40)
            .map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1))
            .collect();
        for seed in ["x".to_owned(), "x".repeat(100_000)] {
            assert!(
                read_error_message(&format!("k0: &a0 {seed}\n{doubling}"))
                    .contains("with aliases expanded")
            );
        }
    }
}
