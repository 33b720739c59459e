//! The `scale` scenario: the whole process over a large fleet. The hub is real, and the members are
//! simulated at the HTTP level.

use std::time::Duration;

use futures::{StreamExt, stream};
use kube::api::DynamicObject;
use landfall_lab::*;
use tokio::time::sleep;

use crate::{
    Sizes,
    load::{BENCHMARK_TIMEOUT, measure_duration, poll_until},
    object_watch::ObjectWatch,
    report,
    testbed::{build_node, format_node_name, format_workload_name, generate_french_coordinates},
};

const NODES_PER_MEMBER: usize = 100;
/// Each member also has one pod for each of its 50 placements.
const UNMANAGED_PODS_PER_MEMBER: usize = 450;
const REQUESTS_PER_MEMBER: usize = 10;
const PLACEMENTS_PER_REQUEST: usize = 5;
const REQUESTS_PER_TENANT: usize = 100;
const MAX_PEAK_MIB: f64 = 500.0;
const HTTP_SAMPLES: usize = 500;
const IDLE_PERIOD: Duration = Duration::from_secs(5);

fn build_member_objects(member: usize) -> Vec<Value> {
    let nodes = (0..NODES_PER_MEMBER).map(|number| {
        build_node(number, generate_french_coordinates(member))
            .cpu(32)
            .0
    });
    nodes
        .chain((0..UNMANAGED_PODS_PER_MEMBER).map(build_unmanaged_pod))
        .collect()
}

fn build_unmanaged_pod(number: usize) -> Value {
    let app = format!("other-{}", number / 10);
    let owner = json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": format!("{app}-5d9c7b"),
        "uid": app,
        "controller": true,
    });
    let resources = json!({"requests": {"cpu": "500m", "memory": "512Mi"}});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": "others",
            "name": format!("{app}-5d9c7b-{number:05}"),
            "labels": {"app": app, "pod-template-hash": "5d9c7b"},
            "ownerReferences": [owner],
        },
        "spec": {
            "nodeName": format_node_name(number % NODES_PER_MEMBER),
            "containers": [{"name": "app", "image": app, "resources": resources}],
        },
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

fn format_tenant_name(number: usize) -> String {
    format!("tenant-{}", number / REQUESTS_PER_TENANT)
}

/// Builds the request `number`. Even requests select a group of members and a country; odd requests
/// select the nearest nodes in distinct members.
fn build_request(number: usize, group_count: usize) -> Value {
    let (lat, lon) = generate_french_coordinates(usize::MAX - number);
    let nearest = json!({
        "near": {"lat": lat, "lon": lon},
        "count": PLACEMENTS_PER_REQUEST,
        "spreadBy": "cluster",
    });
    let group = json!({"matchLabels": {"group": (number / 2 % group_count).to_string()}});
    let mut spec = match number % 2 {
        0 => json!({"clusters": group, "selectors": [{"countries": ["FR"]}]}),
        _ => json!({"selectors": [nearest]}),
    };
    spec["manifests"] = json!([build_deployment(&format_workload_name(number), 1)]);
    build_selective_deployment(
        &format!(
            "{}/{}",
            format_tenant_name(number),
            format_workload_name(number)
        ),
        spec,
    )
}

/// Runs the scenario, and prints its results.
pub async fn run(sizes: Sizes) {
    let group_count = sizes.members.div_ceil(PLACEMENTS_PER_REQUEST);
    let member_count = group_count * PLACEMENTS_PER_REQUEST;
    let request_count = member_count * REQUESTS_PER_MEMBER;
    let node_count = member_count * NODES_PER_MEMBER;
    let placement_count = request_count * PLACEMENTS_PER_REQUEST;
    let pod_count = member_count * UNMANAGED_PODS_PER_MEMBER + placement_count;
    report::print_heading(&format!(
        "Scale: {member_count} SIMULATED members, {node_count} nodes, {pod_count} pods, \
         {request_count} requests, {placement_count} placements"
    ));
    let fleet = Fleet::builder(&[]).with_default_settings().start().await;
    let hub = &fleet.hub;
    let members = &SimulatedMembers::start(&fleet.hub, member_count, build_member_objects);
    let register = async |number: usize| {
        let group = (number % group_count).to_string();
        fleet
            .register_kubeconfig(
                &format!("member-{number}"),
                members.kubeconfig(number),
                &[("group", &group)],
            )
            .await;
    };
    stream::iter(0..member_count)
        .for_each_concurrent(sizes.clients, register)
        .await;
    for number in (0..request_count).step_by(REQUESTS_PER_TENANT) {
        hub.ensure_namespace(&format_tenant_name(number)).await;
    }

    let mut landfall = fleet.start_landfall(&[]).await;
    print_seconds(
        "First start, until every member is read",
        measure_duration(wait_for_synced_members(&landfall, member_count)).await,
    );
    let ready = ObjectWatch::start(
        hub,
        "landfall.dev/v1alpha1/SelectiveDeployment",
        "",
        is_ready,
    );
    let create_all = async {
        let send = async |number| drop(hub.create(&build_request(number, group_count)).await);
        stream::iter(0..request_count)
            .for_each_concurrent(sizes.clients, send)
            .await;
        ready
            .wait_until(|generations| generations.len() == request_count)
            .await;
    };
    print_seconds(
        "All requests, until Ready",
        measure_duration(create_all).await,
    );
    report::print_value(
        "Peak memory so far",
        landfall.read_peak_resident_mib(),
        "MiB",
        Some(MAX_PEAK_MIB),
    );
    report::print_value(
        "Connections a member",
        members.connection_count() as f64 / member_count as f64,
        "open",
        Some(1.0),
    );

    measure_restart(&mut landfall, members, member_count).await;
    measure_heartbeats(&landfall, members).await;
    measure_http_latency(&landfall).await;
    measure_rollout(hub, &ready, member_count).await;
}

/// Returns whether a SelectiveDeployment is Ready for its current generation.
pub fn is_ready(object: &DynamicObject) -> bool {
    let is_current =
        object.data["status"]["observedGeneration"].as_i64() == object.metadata.generation;
    is_current && get_condition(&object.data, "Ready")["status"] == "True"
}

fn print_seconds(label: &str, time: Duration) {
    report::print_value(label, time.as_secs_f64(), "s", None);
}

/// Waits until Landfall reports `count` ready members.
pub async fn wait_for_synced_members(landfall: &Landfall, member_count: usize) {
    let is_synced = async || {
        landfall.scrape_metric("landfall_member_ready", &[]).await == Some(member_count as f64)
    };
    poll_until("every member is ready", is_synced).await;
}

/// Waits until Landfall has stopped reconciling, and returns its reconcile count.
async fn wait_until_idle(landfall: &Landfall) -> f64 {
    let read_reconcile_count = async || {
        landfall
            .scrape_metric("landfall_reconcile_total", &[])
            .await
            .expect("a count of reconciles")
    };
    wait_until_with_timeout(BENCHMARK_TIMEOUT, "Landfall is idle", async || {
        let before = read_reconcile_count().await;
        sleep(IDLE_PERIOD).await;
        (read_reconcile_count().await == before).then_some(before)
    })
    .await
}

async fn measure_restart(landfall: &mut Landfall, members: &SimulatedMembers, member_count: usize) {
    wait_until_idle(landfall).await;
    landfall.stop().await;
    let writes_before = members.write_count();
    let start = async {
        landfall.restart().await;
        wait_for_synced_members(landfall, member_count).await;
    };
    print_seconds(
        "Restart, until every member is read",
        measure_duration(start).await,
    );
    wait_until_idle(landfall).await;
    print_seconds("CPU time until idle again", landfall.read_cpu_time());
    report::print_value(
        "Peak memory of the restart",
        landfall.read_peak_resident_mib(),
        "MiB",
        Some(MAX_PEAK_MIB),
    );
    report::print_value(
        "Member writes of the restart",
        (members.write_count() - writes_before) as f64,
        "writes",
        Some(0.0),
    );
}

async fn measure_heartbeats(landfall: &Landfall, members: &SimulatedMembers) {
    let before = wait_until_idle(landfall).await;
    members.send_heartbeats(&format_node_name(0));
    report::print_value(
        "Reconciles for a node's heartbeat in each member",
        wait_until_idle(landfall).await - before,
        "runs",
        Some(0.0),
    );
}

async fn measure_http_latency(landfall: &Landfall) {
    let routes = [
        (
            "p99 of one placement, to /healthz",
            format!(
                "/api/v1/placements/{}/{}",
                format_tenant_name(1),
                format_workload_name(1)
            ),
            3.0,
        ),
        (
            "p99 of a page of 500, to /healthz",
            "/api/v1/placements?limit=500".to_owned(),
            25.0,
        ),
        ("p99 of /metrics, to /healthz", "/metrics".to_owned(), 50.0),
    ];
    let get = async |path: &str| {
        measure_duration(async { assert_eq!(landfall.get(path).await.status, 200, "{path}") }).await
    };
    let p99 = |mut times: Vec<Duration>| *times.select_nth_unstable(HTTP_SAMPLES * 99 / 100).1;
    for (label, path, limit) in routes {
        // The requests alternate, so that both are measured under the same load.
        let mut times = Vec::new();
        let mut baseline = Vec::new();
        for _ in 0..HTTP_SAMPLES {
            times.push(get(&path).await);
            baseline.push(get("/healthz").await);
        }
        report::print_ratio(label, p99(times), p99(baseline), Some(limit));
    }
}

async fn measure_rollout(hub: &Cluster, ready: &ObjectWatch, member_count: usize) {
    let apply = async |tag: &str| {
        let images = json!([{"name": "nginx", "newTag": tag}]);
        let spec = json!({
            "manifests": [build_deployment("everywhere", 1)],
            "selectors": [{"countries": ["FR"]}],
            "images": images,
        });
        let generation = hub
            .apply(build_selective_deployment(
                &format!("{}/everywhere", format_tenant_name(0)),
                spec,
            ))
            .await["metadata"]["generation"]
            .as_i64();
        ready
            .wait_until(|generations| generations.get("everywhere").copied() == generation)
            .await;
    };
    print_seconds(
        &format!("One request to all {member_count} members, until Ready"),
        measure_duration(apply("1.27")).await,
    );
    print_seconds(
        "Its new image, a tenth of them at a time",
        measure_duration(apply("1.28")).await,
    );
}
