//! The fleet that a benchmark runs on. Landfall and its baseline each get a new, identical fleet.

use futures::{StreamExt, stream};
use landfall_lab::*;

use crate::Sizes;

/// The members of the three-member scenarios.
pub const MEMBERS: [&str; 3] = ["a", "b", "c"];
/// The namespace of the benchmark's workloads.
pub const TENANT: &str = "bench";
/// The `group/version/Kind` of Deployments.
pub const DEPLOYMENTS: &str = "apps/v1/Deployment";
const CACHED_IMAGE_COUNT: usize = 30;

/// Which side of a comparison a testbed measures.
#[derive(Clone, Copy, PartialEq)]
pub enum TestbedMode {
    /// No controller runs on the hub, and the client writes to the members directly.
    Baseline,
    Landfall,
}

/// A populated fleet and, unless it is the baseline's, a Landfall process.
pub struct Testbed {
    pub landfall: Option<Landfall>,
    pub fleet: Fleet,
}

impl Testbed {
    /// Starts `fleet`. In Landfall mode, it also waits until every member is registered and ready.
    pub async fn start(mode: TestbedMode, fleet: FleetBuilder, sizes: Sizes) -> Self {
        let fleet = start_populated_fleet(fleet, sizes).await;
        // In baseline mode Landfall only installs the CRDs, so that both modes make the same write
        // to the hub.
        let landfall = fleet.start_landfall(&[]).await;
        if mode == TestbedMode::Baseline {
            landfall.stop().await;
            return Self {
                landfall: None,
                fleet,
            };
        }
        fleet.register_all_members().await;
        wait_for_ready_members(&fleet).await;
        Self {
            landfall: Some(landfall),
            fleet,
        }
    }

    /// Returns the members that the client must write to directly.
    pub fn direct_members(&self) -> &[Cluster] {
        if self.landfall.is_none() {
            &self.fleet.members
        } else {
            &[]
        }
    }

    /// Returns Landfall's resident set size in MiB. Panics in baseline mode.
    pub fn read_resident_mib(&self) -> f64 {
        self.landfall
            .as_ref()
            .expect("a baseline testbed has no Landfall process")
            .read_resident_mib()
    }
}

/// Starts a fleet with its nodes and the tenant's namespace.
pub async fn start_populated_fleet(fleet: FleetBuilder, sizes: Sizes) -> Fleet {
    let fleet = fleet.with_default_settings().start().await;
    fleet.hub.ensure_namespace(TENANT).await;
    for (index, member) in fleet.members.iter().enumerate() {
        member.ensure_namespace(TENANT).await;
        member
            .patch(
                "namespace",
                TENANT,
                json!({"metadata": {"labels": {"landfall.dev/tenant": "true"}}}),
            )
            .await;
        let nodes = stream::iter(0..sizes.nodes)
            .map(|number| build_node(number, generate_node_coordinates(index, number)));
        nodes
            .for_each_concurrent(sizes.clients, |node| member.add_node(node))
            .await;
    }
    fleet
}

/// Waits until every MemberCluster is Ready.
pub async fn wait_for_ready_members(fleet: &Fleet) {
    for member in &fleet.members {
        fleet
            .wait_for_member_condition(member.name(), "Ready=True")
            .await;
    }
}

/// Returns a latitude and longitude inside France, determined by `seed`.
pub fn generate_french_coordinates(seed: usize) -> (f64, f64) {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (44.0 + 5.0 * random.f64(), 0.5 + 5.0 * random.f64())
}

/// Returns the name of the node `number`.
pub fn format_node_name(number: usize) -> String {
    format!("node-{number}")
}

/// Returns the coordinates of the node `number` in the member at index `member`.
pub fn generate_node_coordinates(member: usize, number: usize) -> (f64, f64) {
    generate_french_coordinates((member + 1) * 10_000_000 + number)
}

/// Builds a node whose status lists cached images, so that it has a realistic size.
pub fn build_node(number: usize, (lat, lon): (f64, f64)) -> Node {
    let mut node = Node::new(&format_node_name(number)).coordinates(lat, lon);
    let images = (0..CACHED_IMAGE_COUNT).map(|image| {
        let name = format!("registry.example/team/service-{image}");
        json!({
            "names": [format!("{name}@sha256:{image:064x}"), format!("{name}:v1.0.0")],
            "sizeBytes": 50_000_000,
        })
    });
    node.0["status"]["images"] = images.collect();
    node
}

/// Returns the name of the workload of the request `number`.
pub fn format_workload_name(number: usize) -> String {
    format!("web-{number}")
}
