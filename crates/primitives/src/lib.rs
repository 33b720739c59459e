//! Small types that both the pure crates and the I/O crates use. No item here performs I/O or reads
//! a clock or a random number generator.
#![warn(missing_docs)]

mod assume_cache;
mod backoff;
mod object_key;
mod resource_version;

pub use assume_cache::{AssumeState, InFlightRequests, RequestToken};
pub use backoff::Backoff;
pub use object_key::ObjectKey;
pub use resource_version::compare_resource_versions;
