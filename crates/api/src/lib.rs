//! Landfall's custom resources, well-known labels and annotations, HTTP types, and a
//! kubectl-compatible YAML reader and writer. This crate performs no I/O.

pub mod access;
pub mod deployment;
pub mod digest;
pub mod kinds;
pub mod kubeconfig;
pub mod label_selector;
pub mod member;
pub mod names;
pub mod report;
mod values;
pub mod well_known;
mod wire_string;
pub mod yaml;

pub use access::{FleetRole, FleetRoleBinding};
pub use deployment::SelectiveDeployment;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use member::MemberCluster;
pub use values::{AnyObject, GoDuration, IntOrPercent, OpaqueJson};

/// Generates the CustomResourceDefinitions that `landfall run` installs.
pub fn generate_crds() -> Vec<CustomResourceDefinition> {
    vec![
        SelectiveDeployment::crd(),
        MemberCluster::crd(),
        FleetRole::crd(),
        FleetRoleBinding::crd(),
    ]
}
