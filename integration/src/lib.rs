//! A lab of real Kubernetes control planes on loopback, for Landfall's tests, benchmarks and demo.
//!
//! etcd, the API servers, the controller manager and the scheduler are the real programs; only the
//! kubelet is simulated. A failed call panics with the server's error message, so tests need no
//! error handling. No child process outlives its parent, even if the parent is killed.
//!
//! ```no_run
//! # async fn example() {
//! use landfall_lab::*;
//!
//! let fleet = Fleet::builder(&["eu"]).with_controllers().start().await;
//! fleet["eu"].add_nodes(&["Paris", "Berlin"]).await;
//! fleet.register_member("eu", &[("env", "prod")]).await;
//! let _landfall = fleet.start_landfall(&[]).await;
//!
//! fleet.hub.ensure_namespace("shop").await;
//! let manifest = build_deployment("web", 2);
//! let spec = json!({"manifests": [manifest], "selectors": [{"countries": ["FR"]}]});
//! fleet.hub.apply(build_selective_deployment("shop/web", spec)).await;
//! fleet.wait_for_condition("shop/web", "Ready=True").await;
//! assert_eq!(fleet["eu"].list_pod_nodes("shop").await, ["paris-1", "paris-1"]);
//! # }
//! ```

mod api;
mod audit;
mod background;
mod cities;
mod cluster;
mod command;
mod connect_proxy;
mod credentials;
mod environment;
mod etcd;
mod fleet;
mod kubeconfig;
mod kubelet;
mod landfall;
mod metrics;
mod node;
mod objects;
mod pki;
mod pod_network;
mod port;
mod process;
mod proxy;
mod response;
mod simulated;
mod wait;

pub use api::Api;
pub use audit::AuditedWrite;
pub use cities::{CITIES, City};
pub use cluster::Cluster;
pub use command::{Cmd, CommandOutput, build_landfall_command, find_landfall_binary, find_tool};
pub use connect_proxy::ConnectProxy;
pub use fleet::{Fleet, FleetBuilder};
pub use kubeconfig::Kubeconfig;
pub use landfall::Landfall;
pub use metrics::Metrics;
pub use node::Node;
pub use objects::{
    as_array, as_str, build_config_map, build_deployment, build_member_secret,
    build_selective_deployment, build_workload, get_condition, get_name, parse_documents,
};
pub use pki::Identity;
pub use port::Port;
pub use process::Process;
pub use proxy::Proxy;
pub use response::Response;
pub use serde_json::{Value, json};
pub use simulated::SimulatedMembers;
pub use wait::{
    ProbeResult, WAIT_TIMEOUT, assert_holds_for, check_that, wait_until, wait_until_eq,
    wait_until_with_timeout,
};
