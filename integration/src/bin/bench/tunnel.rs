//! The `tunnel` scenario: the latency and memory overhead of the agent's tunnel.

use std::time::Duration;

use futures::{StreamExt, stream};
use landfall_lab::*;
use landfall_multicluster as multicluster;
use landfall_tunnel::Agent;
use tokio::task::JoinSet;

use crate::{
    Sizes,
    load::{
        self, BENCHMARK_TIMEOUT, SAMPLE_INTERVAL, compute_median, measure_duration, run_request,
    },
    race::DeploymentRunner,
    report,
    scale::wait_for_synced_members,
    testbed::{build_node, generate_french_coordinates, start_populated_fleet},
};

const NAMESPACE: &str = "landfall-system";
const MAX_SLOWDOWN: f64 = 1.5;
const MAX_AGENT_MIB: f64 = 15.0;
/// Each agent has one open watch, and an API server limits the streams on a connection.
const AGENTS_PER_CONNECTION: usize = 25;

/// Runs the scenario, and prints its results.
pub async fn run(sizes: Sizes) {
    measure_one_agent(sizes).await;
    measure_many_agents(sizes).await;
}

async fn generate_join_manifests(fleet: &Fleet, name: &str, port: &Port) -> Vec<Value> {
    let url = format!("https://{port}");
    parse_documents(
        &fleet
            .cli(&["join", name, "--agent", "--hub-url", &url, "--replace"])
            .await
            .expect_success(),
    )
}

/// Compares two members that differ only in how the hub connects to them.
async fn measure_one_agent(sizes: Sizes) {
    report::print_heading(
        "The tunnel: a real member behind a real agent. The baseline is a member that the hub \
         dials.",
    );
    let fleet = start_populated_fleet(Fleet::builder(&["edge", "direct"]), sizes).await;
    let port = Port::reserve();
    let edge = &fleet["edge"];
    let hub = fleet
        .start_landfall(&["--tunnel-listen", &port.to_string()])
        .await;
    fleet
        .register_kubeconfig("direct", fleet["direct"].kubeconfig(), &[])
        .await;
    for object in generate_join_manifests(&fleet, "edge", &port).await {
        edge.apply(object).await;
    }
    let agent = fleet.build_agent_command(edge).await.spawn();
    wait_for_synced_members(&hub, 2).await;

    let runners =
        [0, 1].map(|index| DeploymentRunner::for_single_member(&fleet.hub, &fleet.members[index]));
    // The runners alternate, so that both are measured under the same load.
    let mut times = [Vec::new(), Vec::new()];
    for number in 0..4 * sizes.samples {
        times[number % 2].push(
            measure_duration(run_request(&runners[number % 2], sizes.requests + number)).await,
        );
        tokio::time::sleep(SAMPLE_INTERVAL).await;
    }
    let [tunnelled, direct] = times.map(compute_median);
    report::print_ratio(
        "One request, median until in the member",
        tunnelled,
        direct,
        Some(MAX_SLOWDOWN),
    );
    load::run_burst(&runners[0], sizes.requests, sizes).await;
    let label = format!(
        "The agent's peak memory, after {} more at once",
        sizes.requests
    );
    report::print_value(
        &label,
        agent.read_peak_resident_mib(),
        "MiB",
        Some(MAX_AGENT_MIB),
    );
}

/// Runs real agents in this process. One real API server stores their Secrets, each under its own
/// fleet ID, and the agents forward to simulated members.
async fn measure_many_agents(sizes: Sizes) {
    let count = sizes.members;
    report::print_heading(&format!(
        "The tunnel: {count} agents in one process, to SIMULATED members, beside direct members"
    ));
    let fleet = Fleet::builder(&["agent-host"])
        .with_default_settings()
        .start()
        .await;
    let port = Port::reserve();
    let members = SimulatedMembers::start(&fleet.hub, count, |number| {
        vec![build_node(0, generate_french_coordinates(number)).0]
    });
    let format_member_name = |number: usize| format!("member-{number}");

    let register = async |number| {
        fleet
            .register_kubeconfig(&format_member_name(number), members.kubeconfig(number), &[])
            .await
    };
    stream::iter(0..count)
        .for_each_concurrent(sizes.clients, register)
        .await;
    let mut landfall = fleet
        .start_landfall(&["--tunnel-listen", &port.to_string()])
        .await;
    wait_for_synced_members(&landfall, count).await;
    let direct = measure_restart(&mut landfall, count).await;
    let direct_mib = landfall.read_resident_mib();

    let agent_host = &fleet["agent-host"];
    agent_host.ensure_namespace(NAMESPACE).await;
    let convert = async |number| {
        for mut object in generate_join_manifests(&fleet, &format_member_name(number), &port).await
        {
            if object["kind"] == "Secret" || object["kind"] == "ServiceAccount" {
                object["metadata"]["name"] =
                    json!(get_name(&object).replace("default", &format_member_name(number)));
                agent_host.apply(object).await;
            }
        }
    };
    stream::iter(0..count)
        .for_each_concurrent(sizes.clients, convert)
        .await;
    let connect = |_| {
        multicluster::Cluster::connect_hub(
            agent_host.build_client_config(agent_host.token("landfall")),
        )
    };
    let host_connections: Vec<_> = (0..count.div_ceil(AGENTS_PER_CONNECTION))
        .map(connect)
        .collect();
    let mut agents = JoinSet::new();
    for number in 0..count {
        let mut api_server = fleet.hub.build_client_config("simulated");
        api_server.cluster_url =
            as_str(&members.kubeconfig(number).0["clusters"][0]["cluster"]["server"])
                .parse()
                .expect("a URL");
        api_server.default_namespace = NAMESPACE.into();
        let agent = Agent::new(
            host_connections[number % host_connections.len()].clone(),
            api_server,
            &format_member_name(number),
            Duration::MAX,
        );
        let agent = agent.expect("a verified server");
        agents.spawn(async move { agent.maintain_connection().await });
    }
    let all_joined =
        wait_until_with_timeout(BENCHMARK_TIMEOUT, "every agent has joined", async || {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let joined_count = landfall.read_log().matches("agent connected").count();
            check_that(joined_count >= count, joined_count)
        });
    report::print_value(
        "All join at once",
        measure_duration(all_joined).await.as_secs_f64(),
        "s",
        None,
    );
    wait_for_synced_members(&landfall, count).await;

    let list_secret_versions = async || {
        let secrets = fleet.hub.list("secret", NAMESPACE).await.into_iter();
        secrets
            .map(|mut secret| secret["metadata"]["resourceVersion"].take())
            .collect::<Vec<_>>()
    };
    let versions_before = list_secret_versions().await;
    let tunnelled = measure_restart(&mut landfall, count).await;
    let connection_count = landfall.read_log().matches("agent connected").count();
    assert!(
        connection_count >= count,
        "only {connection_count} members reconnected through their agents"
    );
    report::print_ratio(
        "The hub restarts, until every member is read",
        tunnelled,
        direct,
        None,
    );
    report::print_count(
        "The hub's resident memory then, in MiB",
        landfall.read_resident_mib(),
        direct_mib,
        None,
    );
    report::print_value(
        "Connections for each agent",
        connection_count as f64 / count as f64,
        "opened",
        None,
    );
    let rewritten_count = versions_before
        .iter()
        .zip(list_secret_versions().await)
        .filter(|(old, new)| *old != new)
        .count();
    report::print_value(
        "Secrets rewritten",
        rewritten_count as f64,
        "writes",
        Some(0.0),
    );
}

async fn measure_restart(landfall: &mut Landfall, count: usize) -> Duration {
    landfall.stop().await;
    measure_duration(async {
        landfall.restart().await;
        wait_for_synced_members(landfall, count).await;
    })
    .await
}
