//! The splitter of watches and lists: its output is bounded, independent of chunk boundaries, and
//! equal to `serde_json`'s.

#![no_main]

#[path = "../../crates/multicluster/src/client/json_splitter.rs"]
mod json_splitter;

use json_splitter::JsonSplitter;
use serde_json::Value;

/// The only variant of `landfall_multicluster::Error` that the splitter returns.
#[derive(Debug, PartialEq)]
enum Error {
    Decode(String),
}

#[derive(Debug, PartialEq)]
struct SplitOutput {
    items: Vec<Vec<u8>>,
    envelope: Result<Vec<u8>, Error>,
}

fn split_in_chunks(mut splitter: JsonSplitter, input: &[u8], chunk_size: usize) -> SplitOutput {
    let mut items = Vec::new();
    let result = input.chunks(chunk_size).try_for_each(|chunk| {
        splitter.push_chunk(chunk, |item| {
            items.push(item.to_vec());
            Ok(())
        })
    });
    SplitOutput {
        items,
        envelope: result.map(|()| splitter.envelope),
    }
}

/// Splits `input` with several chunk sizes, and returns the output that all of them must give.
fn split_and_compare(build_splitter: fn() -> JsonSplitter, input: &[u8]) -> SplitOutput {
    let expected = split_in_chunks(build_splitter(), input, usize::MAX);
    for chunk_size in [1, 2 + input.len() % 29] {
        let actual = split_in_chunks(build_splitter(), input, chunk_size);
        assert_eq!(actual, expected, "chunk size {chunk_size}");
    }
    let buffers = expected.items.iter().chain(&expected.envelope);
    assert!(buffers.map(Vec::len).sum::<usize>() <= input.len());
    expected
}

fn decode_json(json: &[u8]) -> Value {
    serde_json::from_slice(json).expect("the splitter returns valid JSON for valid JSON")
}

fn check_watch(input: &[u8]) {
    let output = split_and_compare(JsonSplitter::for_watch, input);
    let events: Result<Vec<Value>, _> = serde_json::Deserializer::from_slice(input)
        .into_iter()
        .collect();
    if let Ok(expected) = events
        && expected.iter().all(Value::is_object)
    {
        assert!(output.envelope.is_ok());
        let actual: Vec<_> = output.items.iter().map(|item| decode_json(item)).collect();
        assert_eq!(actual, expected);
    }
}

fn check_list(input: &[u8]) {
    split_and_compare(JsonSplitter::for_list, input);
    let Ok(Value::Object(mut list)) = serde_json::from_slice(input) else {
        return;
    };
    // Encoding again removes duplicate keys, which an API server never sends.
    let encoded = serde_json::to_vec(&list).expect("a map encodes");
    let Some(Value::Array(expected)) = list.insert("items".into(), Value::Array(Vec::new())) else {
        return;
    };
    let array_count = list.values().filter(|field| field.is_array()).count();
    if array_count == 1 && expected.iter().all(Value::is_object) {
        let output = split_and_compare(JsonSplitter::for_list, &encoded);
        let actual: Vec<_> = output.items.iter().map(|item| decode_json(item)).collect();
        assert_eq!(actual, expected);
        let envelope = output.envelope.expect("a valid list is accepted");
        assert_eq!(decode_json(&envelope), Value::Object(list));
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check_watch(input);
    check_list(input);
});
