//! The hook pipeline that transforms a spec's manifests into one member's objects.

mod context;
mod images;
mod pipeline;
mod references;
mod standard;

pub use context::{ManifestContext, WorkloadContext};
pub use pipeline::{Pipeline, PipelineBuilder, PipelineError};
