//! The `growth` scenario: each kind of input at a large size and at a tenth of that size. No
//! operation should take more than ten times as long.

use std::{f64::consts::TAU, path::Path, time::Duration};

use futures::{StreamExt, future::join_all, stream};
use landfall_lab::*;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    Sizes,
    load::{BENCHMARK_TIMEOUT, compute_median, count_writes, measure_duration, run_request},
    object_watch::ObjectWatch,
    plot::{self, Bar},
    race::DeploymentRunner,
    report,
    scale::{is_ready, wait_for_synced_members},
    testbed::{
        TENANT, build_node, format_workload_name, generate_french_coordinates,
        start_populated_fleet,
    },
};

const SCALE_FACTOR: usize = 10;
const SMALL_MEMBER_NODES: usize = 10;
const NODE_AFTER: Duration = Duration::from_secs(1);
const REQUEST_DELAY: Duration = Duration::from_millis(200);
const MAP_PAGE_SIZE: usize = 10_000;
/// Longer than Landfall's status debounce.
const QUIESCENCE_PERIOD: Duration = Duration::from_millis(2200);
const REPEAT_COUNT: usize = 5;

type Timings = Vec<(String, Duration)>;

/// One page of a list. The items are only counted, so that parsing does not dominate the measured
/// time.
#[derive(Deserialize)]
struct Page {
    items: Vec<IgnoredAny>,
    r#continue: Option<String>,
}

/// Runs the scenario, prints its results, and writes a chart to `plot` if it is given.
pub async fn run(sizes: Sizes, plot: Option<&Path>) {
    let tenth = sizes.members.div_ceil(SCALE_FACTOR);
    let title = "Growth: a real hub and SIMULATED members. Times run until Ready, unless they say \
         otherwise.";
    report::print_heading_with_columns(title, "as named", "a tenth");
    let mut bars = compare_timings(
        measure_size(tenth, sizes).await,
        measure_size(tenth * SCALE_FACTOR, sizes).await,
    );
    report::print_heading_with_columns(
        "Distance: a real member, behind a proxy that delays each request",
        "as named",
        "a tenth",
    );
    bars.extend(compare_timings(
        measure_delayed_member(REQUEST_DELAY / SCALE_FACTOR as u32, sizes).await,
        measure_delayed_member(REQUEST_DELAY, sizes).await,
    ));
    if let Some(file) = plot {
        std::fs::write(file, plot::render_svg(&bars, SCALE_FACTOR)).expect("write the plot");
    }
}

fn compare_timings(small: Timings, large: Timings) -> Vec<Bar> {
    let bar = |((_, small), (label, large)): ((String, _), (String, _))| {
        report::print_ratio(&label, large, small, Some(SCALE_FACTOR as f64));
        Bar {
            label,
            small,
            large,
        }
    };
    small.into_iter().zip(large).map(bar).collect()
}

/// A fleet whose inputs are all proportional to `size`. Member 0 is large, and `size` other members
/// are small.
struct GrowthRun {
    size: usize,
    ready: ObjectWatch,
    members: SimulatedMembers,
    landfall: Landfall,
    fleet: Fleet,
    timings: Timings,
}

async fn measure_size(size: usize, sizes: Sizes) -> Timings {
    let fleet = start_populated_fleet(Fleet::builder(&[]), sizes).await;
    let members = SimulatedMembers::start(&fleet.hub, size + 1, |member| {
        let nodes = if member == 0 {
            5 * size
        } else {
            SMALL_MEMBER_NODES
        };
        (0..nodes)
            .map(|number| build_node(number, generate_french_coordinates(member + number)).0)
            .collect()
    });
    let landfall = fleet.start_landfall(&[]).await;
    landfall.wait_until_leader().await;
    let ready = ObjectWatch::start(
        &fleet.hub,
        "landfall.dev/v1alpha1/SelectiveDeployment",
        TENANT,
        is_ready,
    );
    let mut run = GrowthRun {
        size,
        ready,
        members,
        landfall,
        fleet,
        timings: Timings::new(),
    };
    run.measure_large_member().await;
    run.measure_large_specs().await;
    run.measure_many_members(sizes).await;
    run.measure_commands(sizes).await;
    run.measure_map_requests().await;
    run.measure_restart().await;
    run.measure_node_loss().await;
    run.timings
}

fn build_single_member_spec(number: usize, manifest: Value, selector: Value) -> Value {
    let clusters = json!({"matchLabels": {"landfall.dev/cluster": format!("member-{number}")}});
    json!({"manifests": [manifest], "clusters": clusters, "selectors": [selector]})
}

fn build_all_members_spec(tag: &str) -> Value {
    let images = json!([{"name": "nginx", "newTag": tag}]);
    json!({
        "manifests": [build_deployment("everywhere", 1)],
        "selectors": [{"countries": ["FR"]}],
        "images": images,
    })
}

async fn measure_repeated(attempt: impl AsyncFn(usize)) -> Duration {
    compute_median(
        stream::iter(0..REPEAT_COUNT)
            .then(|number| measure_duration(attempt(number)))
            .collect()
            .await,
    )
}

impl GrowthRun {
    async fn register_member(&self, number: usize) {
        self.fleet
            .register_kubeconfig(
                &format!("member-{number}"),
                self.members.kubeconfig(number),
                &[],
            )
            .await;
    }

    /// Waits until the hub receives no more writes from earlier steps, and then measures `future`.
    async fn measure_after_quiescence(&self, future: impl Future) -> Duration {
        wait_until_with_timeout(BENCHMARK_TIMEOUT, "writes to the hub stop", async || {
            let writes_before = count_writes(&self.fleet.hub).await;
            tokio::time::sleep(QUIESCENCE_PERIOD).await;
            count_writes(&self.fleet.hub).await == writes_before
        })
        .await;
        measure_duration(future).await
    }

    async fn apply_and_wait(&self, name: &str, spec: Value) {
        let stored = self
            .fleet
            .hub
            .apply(build_selective_deployment(
                &format!("{TENANT}/{name}"),
                spec,
            ))
            .await;
        self.ready
            .wait_until(|generations| {
                generations.get(name).copied() == stored["metadata"]["generation"].as_i64()
            })
            .await;
    }

    async fn measure_large_member(&mut self) {
        let nodes = 5 * self.size;
        let time = self
            .measure_after_quiescence(async {
                tokio::join!(
                    self.register_member(0),
                    wait_for_synced_members(&self.landfall, 1)
                )
            })
            .await;
        self.timings
            .push((format!("Reading a member of {nodes} nodes"), time));
        let time = self
            .measure_after_quiescence(self.apply_and_wait(
                "all",
                build_single_member_spec(
                    0,
                    build_deployment("all", 1),
                    json!({"countries": ["FR"]}),
                ),
            ))
            .await;
        self.timings
            .push((format!("A request that labels all {nodes}"), time));
    }

    async fn measure_large_specs(&mut self) {
        self.register_member(1).await;
        wait_for_synced_members(&self.landfall, 2).await;
        let bytes = 900 * self.size;
        let manifest = build_config_map("large", &"x".repeat(bytes));
        let time = self
            .measure_after_quiescence(self.apply_and_wait(
                "large",
                build_single_member_spec(1, manifest, json!({"countries": ["FR"]})),
            ))
            .await;
        self.timings
            .push((format!("A manifest of {} KB", bytes / 1000), time));

        let points = 10 * self.size;
        let ring = (0..points).map(|point| {
            let (sin, cos) = (TAU * point as f64 / points as f64).sin_cos();
            json!([3.0 + 6.0 * cos, 46.5 + 6.0 * sin].map(|degrees| (degrees * 1e5).round() / 1e5))
        });
        let selector =
            json!({"polygon": {"type": "Polygon", "coordinates": [ring.collect::<Value>()]}});
        let time = self
            .measure_after_quiescence(self.apply_and_wait(
                "polygon",
                build_single_member_spec(1, build_deployment("polygon", 1), selector),
            ))
            .await;
        self.timings
            .push((format!("A polygon of {points} points"), time));
    }

    async fn measure_many_members(&mut self, sizes: Sizes) {
        let size = self.size;
        let time = self
            .measure_after_quiescence(async {
                stream::iter(2..=size)
                    .for_each_concurrent(sizes.clients, |number| self.register_member(number))
                    .await;
                wait_for_synced_members(&self.landfall, size + 1).await;
            })
            .await;
        self.timings
            .push((format!("Registering {size} members"), time));
        let time = self
            .measure_after_quiescence(
                self.apply_and_wait("everywhere", build_all_members_spec("1.27")),
            )
            .await;
        self.timings
            .push((format!("One request to all {size}"), time));
        let time = self
            .measure_after_quiescence(
                self.apply_and_wait("everywhere", build_all_members_spec("1.28")),
            )
            .await;
        self.timings
            .push(("Its new image, a tenth of them at a time".to_owned(), time));
    }

    async fn measure_commands(&mut self, sizes: Sizes) {
        let size = self.size;
        let apply_request = async |number| {
            let spec = build_single_member_spec(
                number,
                build_deployment(&format_workload_name(number), 1),
                json!({"countries": ["FR"]}),
            );
            self.apply_and_wait(&format_workload_name(number), spec)
                .await;
        };
        let time = self
            .measure_after_quiescence(
                stream::iter(1..=size).for_each_concurrent(sizes.clients, apply_request),
            )
            .await;
        self.timings
            .push((format!("{size} requests, each to one member"), time));

        self.measure_after_quiescence(async {}).await;
        let edit_path = self.fleet.write_file(
            "edit.json",
            build_selective_deployment(
                &format!("{TENANT}/everywhere"),
                build_all_members_spec("1.29"),
            )
            .to_string(),
        );
        for (label, args) in [
            (
                format!("status -A of {size} requests, median"),
                &["status", "-A"][..],
            ),
            (
                format!("explain over {size} members, median"),
                &["explain", "everywhere", "-n", TENANT],
            ),
            (
                format!("plan over {size} members, median"),
                &["plan", "-f", &edit_path],
            ),
        ] {
            let time =
                measure_repeated(async |_| drop(self.fleet.cli(args).await.expect_success())).await;
            self.timings.push((label, time));
        }
    }

    /// Measures the requests that the dashboard sends when it loads.
    async fn measure_map_requests(&mut self) {
        let count_items = async |list: &str| {
            let mut count = 0;
            let mut token = String::new();
            loop {
                let page = self
                    .landfall
                    .get(&format!(
                        "/api/v1/{list}?limit={MAP_PAGE_SIZE}&continue={token}"
                    ))
                    .await;
                let page: Page = serde_json::from_str(&page.text).expect("a page");
                count += page.items.len();
                token = page.r#continue.unwrap_or_default();
                if token.is_empty() {
                    return count;
                }
            }
        };
        let nodes = count_items("nodes").await;
        let time = measure_repeated(async |_| {
            drop(join_all(["clusters", "nodes", "placements"].map(&count_items)).await)
        })
        .await;
        self.timings.push((
            format!("The map's requests for {nodes} nodes, median"),
            time,
        ));
    }

    async fn measure_restart(&mut self) {
        self.landfall.stop().await;
        let time = measure_duration(async {
            self.landfall.restart().await;
            wait_for_synced_members(&self.landfall, self.size + 1).await;
        })
        .await;
        self.timings
            .push(("A cold restart, until all of that is read".to_owned(), time));
    }

    /// Measures failover of all selected nodes. Each replacement takes one write, to label the
    /// node.
    async fn measure_node_loss(&mut self) {
        let size = self.size;
        let mut spec = build_single_member_spec(
            0,
            build_deployment("counted", 1),
            json!({"countries": ["FR"], "count": size}),
        );
        spec["failover"] = json!({"nodeAfter": format!("{NODE_AFTER:?}")});
        let time = self
            .measure_after_quiescence(self.apply_and_wait("counted", spec))
            .await;
        self.timings
            .push((format!("Selecting {size} of {} nodes", 5 * size), time));

        let deployment = self.fleet.hub.get("sd", &format!("{TENANT}/counted")).await;
        let selected_nodes = as_array(&deployment["status"]["placements"][0]["nodes"]);
        assert_eq!(
            selected_nodes.len(),
            size,
            "status lists the selected nodes"
        );
        let writes_before = self.members.write_count();
        let time = self
            .measure_after_quiescence(async {
                for node in selected_nodes {
                    self.members.mark_node_unreachable(0, as_str(node));
                }
                let replaced = async {
                    while self.members.write_count() < writes_before + size {
                        tokio::time::sleep(Duration::from_millis(1)).await;
                    }
                };
                tokio::time::timeout(BENCHMARK_TIMEOUT, replaced)
                    .await
                    .expect("the nodes are replaced");
            })
            .await;
        self.timings.push((
            format!("Failing all {size}, until replaced, less nodeAfter"),
            time.saturating_sub(NODE_AFTER),
        ));
    }
}

async fn measure_delayed_member(delay: Duration, sizes: Sizes) -> Timings {
    let fleet = start_populated_fleet(Fleet::builder(&["far"]), sizes).await;
    let proxy = fleet["far"].start_proxy();
    proxy.delay_requests(delay);
    let landfall = fleet.start_landfall(&[]).await;
    let sync_duration = measure_duration(async {
        tokio::join!(
            fleet.register_kubeconfig("far", proxy.kubeconfig(), &[]),
            wait_for_synced_members(&landfall, 1)
        )
    })
    .await;
    // An API server delays creates for 5 s after a CRD is installed.
    tokio::time::sleep(Duration::from_secs(5)).await;
    let runner = DeploymentRunner::through_landfall(&fleet.hub, &fleet.members, TENANT);
    let first_duration = measure_duration(run_request(&runner, REPEAT_COUNT)).await;
    vec![
        (format!("Reading a member {delay:?} away"), sync_duration),
        (
            format!("The first request, which labels {} nodes", sizes.nodes),
            first_duration,
        ),
        (
            "Later requests, median".to_owned(),
            measure_repeated(async |number| run_request(&runner, number).await).await,
        ),
    ]
}
