//! Short, stable digests. They are stored on member objects, so the algorithm never changes.

use std::fmt::Write;

use serde::Serialize;
use smol_str::SmolStr;

/// Returns the first 80 bits of the SHA-256 of the JSON of `value`, in hex.
pub fn compute_digest(value: &impl Serialize) -> SmolStr {
    let json = serde_json::to_vec(value).expect("only maps with string keys are digested");
    let sum = ring::digest::digest(&ring::digest::SHA256, &json);
    let mut hex = String::with_capacity(20);
    for byte in &sum.as_ref()[..10] {
        let _ = write!(hex, "{byte:02x}");
    }
    hex.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digest_is_stable_and_ignores_key_order() {
        let value: serde_json::Value = serde_json::from_str(r#"{"b":2,"a":1}"#).unwrap();
        assert_eq!(compute_digest(&value), "43258cff783fe7036d8a");
    }
}
