//! Reads and writes YAML and JSON with kubectl's semantics.

mod error;
mod limits;
mod read;
mod scalar;
mod tree;
mod write;

pub use error::ReadError;
pub use limits::MAX_BYTES;
pub use read::read_documents;
pub use write::{WriteError, to_yaml};
