//! The fields of nodes, pods and pod templates that scheduling needs, deserialized directly from
//! API server JSON.

mod labels;
mod node;
mod pod;
mod pod_requirements;
mod pod_spec;
mod quantity;
mod resources;
mod taint;
mod usage;

pub(crate) use labels::Label;
pub use labels::{LabelSelector, LabelSelectorSpec, LabelSet, RequirementSpec};
pub use node::{NodeRecord, parse_declared_location};
pub use pod::PodRecord;
pub(crate) use pod::SharedPodFields;
pub use pod_requirements::{PodRequirements, PodSpecError};
pub use resources::Resources;
pub use taint::Taint;
pub(crate) use usage::{HostPort, ResourceUsage};

/// The key prefix of selection labels: the node labels that Landfall manages and that its rendered
/// pod templates select.
pub const SELECTION_LABEL_PREFIX: &str = "select.landfall.dev/";

/// Deserializes `null` as `T::default()`, as the API server does.
fn deserialize_null_as_default<
    'de,
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de> + Default,
>(
    deserializer: D,
) -> Result<T, D::Error> {
    <Option<T> as serde::Deserialize>::deserialize(deserializer).map(Option::unwrap_or_default)
}
