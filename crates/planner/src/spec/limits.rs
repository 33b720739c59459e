//! The limits on the memory that one SelectiveDeployment may use, and the estimates that enforce
//! them.
//!
//! The length of JSON text says little about its cost: `{"":0}` is 6 bytes, and takes about 700
//! once decoded. The limits therefore apply to the decoded size, which is estimated without
//! decoding.

use std::io;

use landfall_api::deployment::{ImageOverride, SelectiveDeploymentSpec};
use serde_json::Value;

use crate::{
    manifest::compute_json_size,
    problem::{Problem, ProblemReason, build_invalid_spec_problem},
};

const MIB: usize = 1 << 20;

const MAX_SPEC_JSON_BYTES: usize = MIB;
/// Kubernetes manifests and GeoJSON decode to at most about 45 times their length.
const MAX_SPEC_DECODED_BYTES: usize = 64 * MIB;
const MAX_OVERRIDE_JSON_BYTES: usize = 4 * MIB;
const MAX_OVERRIDE_DECODED_BYTES: usize = 32 * MIB;
const MAX_IMAGE_OVERRIDE_COUNT: usize = 1024;
/// Above the longest image reference: a name of 255 bytes, a tag of 128 and a digest.
const MAX_IMAGE_REPLACEMENT_BYTES: usize = 1024;

/// The first B-tree node of a map, without the share of its first entry.
const MAP_BYTES: usize = 528;
/// With [`ITEM_BYTES`], one key and one value in a half-full B-tree node.
const KEY_BYTES: usize = 48;
/// The unused part of the smallest allocation of a list.
const LIST_BYTES: usize = 64;
/// One value in a half-full list or B-tree node.
const ITEM_BYTES: usize = 64;
/// The allocator's rounding of a string.
const STRING_BYTES: usize = 8;

/// Returns the approximate number of heap bytes that `value` occupies.
pub fn estimate_decoded_size(value: &Value) -> usize {
    match value {
        Value::String(text) => STRING_BYTES + text.len(),
        Value::Array(items) if !items.is_empty() => {
            let estimate_item = |item| ITEM_BYTES + estimate_decoded_size(item);
            LIST_BYTES + items.iter().map(estimate_item).sum::<usize>()
        }
        Value::Object(fields) if !fields.is_empty() => {
            let estimate_field = |(key, field): (&String, _)| {
                KEY_BYTES + STRING_BYTES + key.len() + ITEM_BYTES + estimate_decoded_size(field)
            };
            MAP_BYTES + fields.iter().map(estimate_field).sum::<usize>()
        }
        _ => 0,
    }
}

/// Computes [`estimate_decoded_size`] from the JSON text that is written to it, in constant memory.
#[derive(Debug, Default)]
struct JsonSizeEstimator {
    /// The length of the text.
    json_bytes: usize,
    /// The estimate for the text.
    decoded_bytes: usize,
    /// The cost of the map or list that was just opened, which applies unless it is empty.
    pending_bytes: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl JsonSizeEstimator {
    /// Appends `json` to the text.
    fn scan(&mut self, json: &[u8]) {
        self.json_bytes += json.len();
        for &byte in json {
            if self.is_in_string {
                self.scan_string_byte(byte);
            } else if !byte.is_ascii_whitespace() {
                self.scan_structural_byte(byte);
            }
        }
    }

    fn scan_string_byte(&mut self, byte: u8) {
        match byte {
            b'"' if !self.is_escaped => self.is_in_string = false,
            b'\\' if !self.is_escaped => self.is_escaped = true,
            _ => {
                self.is_escaped = false;
                self.decoded_bytes += 1;
            }
        }
    }

    fn scan_structural_byte(&mut self, byte: u8) {
        let pending_bytes = std::mem::take(&mut self.pending_bytes);
        if !matches!(byte, b'}' | b']') {
            self.decoded_bytes += pending_bytes;
        }
        match byte {
            b'{' => self.pending_bytes = MAP_BYTES + ITEM_BYTES,
            b'[' => self.pending_bytes = LIST_BYTES + ITEM_BYTES,
            b',' => self.decoded_bytes += ITEM_BYTES,
            b':' => self.decoded_bytes += KEY_BYTES,
            b'"' => {
                self.decoded_bytes += STRING_BYTES;
                self.is_in_string = true;
            }
            _ => {}
        }
    }

    fn check_spec_decoded_size(&self) -> Result<(), Problem> {
        if self.decoded_bytes > MAX_SPEC_DECODED_BYTES {
            return Err(ProblemReason::InvalidSpec.with_message(format_args!(
                "spec: its maps and lists need more than {} MiB of memory; split it",
                MAX_SPEC_DECODED_BYTES / MIB
            )));
        }
        Ok(())
    }
}

impl io::Write for JsonSizeEstimator {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.scan(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Checks that `json`, the text of a spec, is safe to decode.
pub fn check_spec_json(json: &str) -> Result<(), Problem> {
    let mut estimator = JsonSizeEstimator::default();
    estimator.scan(json.as_bytes());
    estimator.check_spec_decoded_size()
}

/// Checks the length and the decoded size of `spec`, and its image replacements.
pub(super) fn check_spec(spec: &SelectiveDeploymentSpec) -> Result<(), Problem> {
    let mut estimator = JsonSizeEstimator::default();
    serde_json::to_writer(&mut estimator, spec)
        .map_err(|cause| build_invalid_spec_problem("*", cause))?;
    if estimator.json_bytes > MAX_SPEC_JSON_BYTES {
        return Err(ProblemReason::InvalidSpec
            .with_message("spec: larger than 1 MiB; split it, or move data to dependencies"));
    }
    estimator.check_spec_decoded_size()?;
    check_images(&spec.images)
}

/// Checks the number and length of `images`. Each is compared with, and may be copied into, every
/// container.
pub(super) fn check_images(images: &[ImageOverride]) -> Result<(), Problem> {
    if images.len() > MAX_IMAGE_OVERRIDE_COUNT {
        return Err(build_invalid_spec_problem(
            "images",
            format_args!("more than {MAX_IMAGE_OVERRIDE_COUNT} entries; remove the unused ones"),
        ));
    }
    let is_too_long = |image: &ImageOverride| {
        let parts = image.new_name.iter().chain(&image.new_tag);
        parts.map(String::len).sum::<usize>() > MAX_IMAGE_REPLACEMENT_BYTES
    };
    images.iter().position(is_too_long).map_or(Ok(()), |index| {
        Err(build_invalid_spec_problem(
            format_args!("images[{index}]"),
            format_args!(
                "newName and newTag are longer than {MAX_IMAGE_REPLACEMENT_BYTES} bytes; shorten \
                 them"
            ),
        ))
    })
}

/// What the overrides have cost so far for one member's manifests.
#[derive(Default)]
pub(super) struct OverrideBudget {
    json_bytes: usize,
    decoded_bytes: usize,
}

impl OverrideBudget {
    /// Charges for a copy of `value`.
    pub fn charge_value(&mut self, value: &Value) -> Result<(), Problem> {
        self.charge_memory(estimate_decoded_size(value))?;
        self.charge_json(compute_json_size(value))
    }

    /// Charges for `byte_count` bytes of text.
    pub fn charge_text(&mut self, byte_count: usize) -> Result<(), Problem> {
        self.charge_memory(byte_count)?;
        self.charge_json(byte_count)
    }

    /// Charges for `byte_count` bytes of memory. Nothing is refunded when memory is freed, so the
    /// total also limits the work.
    pub fn charge_memory(&mut self, byte_count: usize) -> Result<(), Problem> {
        self.decoded_bytes += byte_count;
        check_override_total(self.decoded_bytes, MAX_OVERRIDE_DECODED_BYTES, "memory")
    }

    fn charge_json(&mut self, byte_count: usize) -> Result<(), Problem> {
        self.json_bytes += byte_count;
        check_override_total(self.json_bytes, MAX_OVERRIDE_JSON_BYTES, "JSON")
    }
}

fn check_override_total(byte_count: usize, limit: usize, resource: &str) -> Result<(), Problem> {
    if byte_count > limit {
        return Err(ProblemReason::InvalidSpec.with_message(format_args!(
            "overrides need more than {} MiB of {resource} for one member; narrow their targets, \
             or copy less",
            limit / MIB
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_and_value_have_the_same_estimate() {
        let value = json!({"a": [1, {}, [], [[null]], "x\"{[,:\\"], "b\n": {"c": {"d": true}}});
        for text in [format!("{value}"), format!("{value:#}")] {
            let mut estimator = JsonSizeEstimator::default();
            for chunk in text.as_bytes().chunks(3) {
                estimator.scan(chunk);
            }
            assert_eq!(estimator.decoded_bytes, estimate_decoded_size(&value));
        }
    }
}
