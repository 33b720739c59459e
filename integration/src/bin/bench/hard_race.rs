//! The `hard-race` scenario: each request selects the three nodes nearest to its own coordinates,
//! and is complete when its pods are ready.

use std::collections::BTreeMap;

use futures::future::join_all;
use kube::api::DynamicObject;
use landfall_lab::*;

use crate::{
    Sizes,
    load::{Measurements, Runner, measure_runner},
    object_watch::ObjectWatch,
    report,
    testbed::{
        DEPLOYMENTS, MEMBERS, TENANT, Testbed, TestbedMode, format_node_name, format_workload_name,
        generate_french_coordinates, generate_node_coordinates,
    },
};

const SELECTED_NODE_COUNT: usize = 3;

fn build_manifest(number: usize) -> Value {
    let mut manifest = build_deployment(&format_workload_name(number), 1);
    let requests = json!({"requests": {"cpu": "10m", "memory": "16Mi"}});
    manifest["spec"]["template"]["spec"]["containers"][0]["resources"] = requests;
    manifest
}

async fn create_request(hub: &Cluster, number: usize) {
    let (lat, lon) = generate_french_coordinates(number);
    let spec = json!({
        "manifests": [build_manifest(number)],
        "selectors": [{"near": {"lat": lat, "lon": lon}, "count": SELECTED_NODE_COUNT}],
    });
    hub.create(&build_selective_deployment(
        &format!("{TENANT}/{}", format_workload_name(number)),
        spec,
    ))
    .await;
}

struct LandfallRunner<'a> {
    hub: &'a Cluster,
    ready: ObjectWatch,
}

impl Runner for LandfallRunner<'_> {
    async fn send_request(&self, number: usize) {
        create_request(self.hub, number).await;
    }

    async fn wait_for_completion(&self, number: usize) {
        self.ready
            .wait_for_object(&format_workload_name(number))
            .await;
    }
}

/// Labels the nearest nodes and applies the Deployment in their members.
struct BaselineRunner<'a> {
    fleet: &'a Fleet,
    node_count: usize,
    available: Vec<ObjectWatch>,
}

impl BaselineRunner<'_> {
    /// Returns the numbers of the selected nodes, by member index.
    fn select_nodes(&self, number: usize) -> BTreeMap<usize, Vec<usize>> {
        let (lat, lon) = generate_french_coordinates(number);
        let nodes = (0..MEMBERS.len())
            .flat_map(|member| (0..self.node_count).map(move |node| (member, node)));
        let distance = |(node_lat, node_lon): (f64, f64)| {
            (node_lat - lat).hypot((node_lon - lon) * lat.to_radians().cos())
        };
        let mut nodes: Vec<_> = nodes
            .map(|(member, node)| {
                (
                    distance(generate_node_coordinates(member, node)),
                    member,
                    node,
                )
            })
            .collect();
        nodes.select_nth_unstable_by(SELECTED_NODE_COUNT - 1, |a, b| a.0.total_cmp(&b.0));
        let mut selected = BTreeMap::<_, Vec<_>>::new();
        for (_, member, node) in &nodes[..SELECTED_NODE_COUNT] {
            selected.entry(*member).or_default().push(*node);
        }
        selected
    }
}

impl Runner for BaselineRunner<'_> {
    async fn send_request(&self, number: usize) {
        create_request(&self.fleet.hub, number).await;
        let label = json!({format!("baseline.example/{}", format_workload_name(number)): "true"});
        let mut manifest = build_manifest(number);
        manifest["spec"]["template"]["spec"]["nodeSelector"] = label.clone();
        let write_to_member = async |(member, nodes): (usize, Vec<usize>)| {
            let member = &self.fleet.members[member];
            let patch = json!({"metadata": {"labels": label}});
            join_all(nodes.into_iter().map(async |node| {
                member
                    .patch("node", &format_node_name(node), patch.clone())
                    .await
            }))
            .await;
            member.apply_in_namespace(TENANT, manifest.clone()).await;
        };
        join_all(self.select_nodes(number).into_iter().map(write_to_member)).await;
    }

    async fn wait_for_completion(&self, number: usize) {
        for member in self.select_nodes(number).into_keys() {
            self.available[member]
                .wait_for_object(&format_workload_name(number))
                .await;
        }
    }
}

async fn measure_baseline(sizes: Sizes) -> Measurements {
    let testbed = Testbed::start(
        TestbedMode::Baseline,
        Fleet::builder(&MEMBERS).with_controllers(),
        sizes,
    )
    .await;
    let is_available = |object: &DynamicObject| object.data["status"]["availableReplicas"] == 1;
    let available = testbed
        .fleet
        .members
        .iter()
        .map(|member| ObjectWatch::start(member, DEPLOYMENTS, TENANT, is_available));
    measure_runner(
        &testbed,
        &BaselineRunner {
            fleet: &testbed.fleet,
            node_count: sizes.nodes,
            available: available.collect(),
        },
        sizes,
    )
    .await
}

/// Runs the scenario, and prints its results.
pub async fn run(sizes: Sizes) {
    let title = "real controllers, simulated kubelets. The baseline writes directly.";
    report::print_heading(&format!(
        "The hard race: 3 members of {} nodes, {title}",
        sizes.nodes
    ));
    let baseline = measure_baseline(sizes).await;
    let testbed = Testbed::start(
        TestbedMode::Landfall,
        Fleet::builder(&MEMBERS).with_controllers(),
        sizes,
    )
    .await;
    let is_ready =
        |object: &DynamicObject| get_condition(&object.data, "Ready")["status"] == "True";
    let ready = ObjectWatch::start(
        &testbed.fleet.hub,
        "landfall.dev/v1alpha1/SelectiveDeployment",
        TENANT,
        is_ready,
    );
    let measured = measure_runner(
        &testbed,
        &LandfallRunner {
            hub: &testbed.fleet.hub,
            ready,
        },
        sizes,
    )
    .await;

    report::print_ratio(
        "One request, median until Ready",
        measured.single,
        baseline.single,
        Some(3.0),
    );
    report::print_ratio(
        &format!("{} requests from {} clients", sizes.requests, sizes.clients),
        measured.burst,
        baseline.burst,
        Some(3.0),
    );
    report::print_count(
        "Hub writes a request, the user's own included",
        measured.hub_writes,
        baseline.hub_writes,
        Some(6.0),
    );
    report::print_count(
        "Member writes a request, Kubernetes' own included",
        measured.member_writes,
        baseline.member_writes,
        None,
    );
    report::print_ratio(
        "CPU time in the burst, to baseline wall time",
        measured.cpu,
        baseline.burst,
        None,
    );
    report::print_value(
        "Resident memory after the burst",
        testbed.read_resident_mib(),
        "MiB",
        None,
    );
}
