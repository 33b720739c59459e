//! The observed state of a member: its objects, reduced to the fields that decisions read.

mod exclusive_resources;
mod namespace;
mod object;

pub use exclusive_resources::ExclusiveResource;
pub use namespace::{NamedWatch, NamespaceCache, ObjectClaim};
pub use object::{ObjectRole, ObservedObject, OwnerLabels, WireObject};
