//! Generates SelectiveDeployments from plain manifests (`wrap`) and from EdgeNet's (`import`).

mod generated;
mod import;
mod wrap;

pub use generated::{ConversionErrors, GeneratedDeployment};
pub use import::import_documents;
pub use wrap::{UnplaceablePolicy, wrap_manifests};
