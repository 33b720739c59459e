//! The SelectiveDeployment custom resource.

mod selectors;
mod spec;
mod status;

pub use selectors::*;
pub use spec::*;
pub use status::*;
