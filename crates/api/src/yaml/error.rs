//! The error type of the reader.

use super::limits::{MAX_BYTES, MAX_DEPTH, MAX_VALUES};

/// Why the input could not be parsed. No message quotes a value, because a value may belong to a
/// Secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ReadError {
    #[error("the input is larger than {} MiB; split it", MAX_BYTES >> 20)]
    TooLarge,
    #[error("the input is not UTF-8 text; save it as UTF-8")]
    NotText,
    #[error("line {line}: lists and maps are nested more than {MAX_DEPTH} deep")]
    TooDeep { line: usize },
    #[error(
        "line {line}: with aliases expanded, the input has more than {MAX_VALUES} values or {} \
         MiB of text; split it",
        MAX_BYTES >> 20
    )]
    ExpansionTooLarge { line: usize },
    #[error("line {line}, column {column}: {problem}")]
    Malformed {
        line: usize,
        column: usize,
        problem: String,
    },
}
