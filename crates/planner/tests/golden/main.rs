//! Golden tests for the values that Landfall stores in clusters or exposes to users.
//!
//! Running clusters hold these values. A failure is a compatibility break: fix the code, not the
//! expected value.

mod digests;
mod metadata_keys;
mod node_labels;
mod rbac;
mod rendering;
mod rollout_clocks;
mod saved_revision;
mod support;
mod wire_strings;
