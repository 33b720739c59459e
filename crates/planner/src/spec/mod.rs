//! Validates a SelectiveDeployment's spec and compiles it into the form that planning reads.
//!
//! [`ParsedDeployment`] is one generation of the resource. [`CompiledSpec`] is the part that
//! determines what a member runs, and a [`Revision`] adds the dependencies to that.

mod cluster_selector;
mod compiled;
mod content;
pub mod dependencies;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod hooks;
pub mod limits;
mod member_metadata;
mod node_label;
mod overrides;
mod owner;
mod parsed;
mod placeholders;
mod pod_security;
mod required_permissions;
pub(crate) mod requirements;
mod revision;
pub mod revision_parts;
mod selection;
mod validation;

pub use cluster_selector::{ClusterSelector, MemberSelectors};
pub use compiled::{CompiledSpec, MemberManifests};
pub use content::{ContentOrigin, RevisionContent};
pub use member_metadata::MemberMetadata;
pub(crate) use node_label::{
    compute_node_label_key, compute_selection_key, compute_shared_label_key,
};
pub use owner::Owner;
pub use parsed::{CompiledDeployment, ManifestVariants, ParsedDeployment};
pub(crate) use placeholders::list_placeholder_keys;
pub use revision::{Revision, RevisionDecodeError, compute_target_revision};
pub use validation::build_cluster_scoped_problem;
pub(crate) use validation::{authorize_manifests, find_autoscaled_workloads, find_scale_target};
