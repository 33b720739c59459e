//! The response types of the HTTP API, and the read-only view of the fleet that produces them.
//!
//! A `schemars(rename)` attribute pins the name that a schema has in `/openapi.json`.

mod access;
mod explain;
mod fleet;
mod page;
mod placement;
mod plan;
mod view;

pub use access::*;
pub use explain::*;
pub use fleet::*;
pub use page::*;
pub use placement::*;
pub use plan::*;
pub use view::*;
