//! Fixtures and assertions that several groups of tests use.

pub mod assertions;
pub mod scope;
pub mod shared_fleet;
