//! Kubernetes quantities: the parser accepts the same text as a floating-point reference, rounds
//! the same value up, and reads its own result back.

#![no_main]

#[path = "../../crates/scheduler/src/records/quantity.rs"]
mod quantity;

use quantity::Quantity;
use serde_json::Value;

const MAX_QUANTITY: f64 = (1_u64 << 52) as f64;
const RELATIVE_TOLERANCE: f64 = 1e-12;
/// The suffixes from 1000⁻³ to 1000⁶.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// The suffixes from 1024¹ to 1024⁶.
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

fn parse_quantity(text: &str) -> Option<Quantity> {
    serde_json::from_value(Value::from(text)).ok()
}

/// Returns the value of `text` in whole units, computed by the standard library.
fn parse_reference(text: &str) -> Option<f64> {
    let text = text.trim().trim_start_matches('+');
    let suffix = text.trim_start_matches(|c| matches!(c, '0'..='9' | '.'));
    let number = text.strip_suffix(suffix)?;
    let find_index = |suffixes: &[&str]| {
        let index = suffixes.iter().position(|other| *other == suffix)?;
        i16::try_from(index).ok()
    };
    let (exponent, factor) = if let Some(index) = find_index(&DECIMAL_SUFFIXES) {
        (3 * index - 9, 1.0)
    } else if let Some(index) = find_index(&BINARY_SUFFIXES) {
        (0, 1024_f64.powi(i32::from(index) + 1))
    } else {
        (suffix.strip_prefix(['e', 'E'])?.parse().ok()?, 1.0)
    };
    Some(format!("{number}e{exponent}").parse::<f64>().ok()? * factor)
}

fn assert_rounded_up(actual: i64, expected: f64) {
    let expected = expected.min(MAX_QUANTITY);
    let min = (expected * (1.0 - RELATIVE_TOLERANCE)).ceil();
    // A reference of 0 may have underflowed.
    let max = (expected * (1.0 + RELATIVE_TOLERANCE)).ceil().max(1.0);
    assert!(
        (min..=max).contains(&(actual as f64)),
        "got {actual}, expected {expected} rounded up"
    );
}

fn check_quantity(text: &str) {
    let parsed = parse_quantity(text);
    let reference = parse_reference(text);
    assert_eq!(parsed.is_some(), reference.is_some(), "{text:?}");
    let Some((quantity, expected)) = parsed.zip(reference) else {
        return;
    };
    let millis = quantity.to_millis();
    assert_rounded_up(quantity.to_units(), expected);
    assert_rounded_up(millis, expected * 1000.0);
    let round_trip = parse_quantity(&format!("{millis}m"));
    assert_eq!(round_trip.map(Quantity::to_millis), Some(millis));
    if let Ok(number @ Value::Number(_)) = serde_json::from_str(text) {
        let quantity: Quantity = serde_json::from_value(number).expect("a JSON number is accepted");
        assert_rounded_up(quantity.to_millis(), expected * 1000.0);
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| check_quantity(text));
