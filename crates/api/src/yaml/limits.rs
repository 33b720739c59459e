//! Limits on the input, which bound the time and memory of parsing.

/// The maximum input size in bytes. It also limits the text that aliases expand to.
pub const MAX_BYTES: usize = 4 << 20;
/// The maximum nesting depth of lists and maps.
pub const MAX_DEPTH: usize = 64;
/// The maximum number of keys and values in one input, including the copies that anchors and
/// aliases create.
pub const MAX_VALUES: usize = 250_000;
