//! A local fleet for trying Landfall. `scripts/demo` builds and runs it.

use std::path::Path;

use clap::Parser;
use landfall_lab::*;

/// Starts a hub and three members, places a sample on their French nodes, and runs until Ctrl-C.
#[derive(Parser)]
#[command(name = "scripts/demo")]
struct Flags {
    /// Exit after showing the result
    #[arg(long)]
    once: bool,
}

const SAMPLE: &str = include_str!("../../../config/samples/country.yaml");

/// Each member's name, its `region` and `ring` labels, and the cities of its nodes.
const MEMBERS: [(&str, &str, &str, &str); 3] = [
    (
        "europe-north",
        "eu",
        "canary",
        "Paris,Paris,Lille,London,Dublin,Amsterdam,Berlin,Frankfurt,Stockholm",
    ),
    (
        "europe-south",
        "eu",
        "main",
        "Lyon,Marseille,Toulouse,Bordeaux,Geneva,Milan,Madrid,Barcelona",
    ),
    (
        "world",
        "global",
        "main",
        "New York,Chicago,Dallas,San Francisco,Toronto,São Paulo,Nairobi,Johannesburg,Bengaluru,\
         Singapore,Tokyo,Seoul,Sydney",
    ),
];

async fn run_step<T>(description: &str, future: impl Future<Output = T>) -> T {
    let start = std::time::Instant::now();
    eprint!("{description} ... ");
    let result = future.await;
    eprintln!("{:.1} s", start.elapsed().as_secs_f64());
    result
}

#[tokio::main]
async fn main() {
    let flags = Flags::parse();
    let fleet = run_step("Starting a hub and three members", start_fleet()).await;
    run_step(
        "Adding nodes and registering the members",
        add_nodes_and_register_members(&fleet),
    )
    .await;
    let landfall = run_step("Starting Landfall", start_landfall(&fleet)).await;
    run_step(
        "Placing config/samples/country.yaml on French nodes",
        apply_sample(&fleet),
    )
    .await;
    print_result(&fleet, &landfall).await;
    if !flags.once {
        print_next_steps(&fleet, &landfall);
        tokio::signal::ctrl_c().await.expect("listen for Ctrl-C");
    }
}

async fn start_fleet() -> Fleet {
    let fleet = Fleet::builder(&MEMBERS.map(|(name, ..)| name))
        .with_controllers()
        .start()
        .await;
    fleet.hub.start_base_controllers().await;
    fleet
}

async fn add_nodes_and_register_members(fleet: &Fleet) {
    for (name, region, ring, cities) in MEMBERS {
        fleet[name]
            .add_nodes(&cities.split(',').collect::<Vec<_>>())
            .await;
        fleet
            .register_member(name, &[("env", "prod"), ("region", region), ("ring", ring)])
            .await;
    }
}

async fn start_landfall(fleet: &Fleet) -> Landfall {
    let landfall = fleet.start_landfall(&[]).await;
    for member in &fleet.members {
        fleet
            .wait_for_member_condition(member.name(), "Ready=True")
            .await;
    }
    landfall
}

async fn apply_sample(fleet: &Fleet) {
    fleet.hub.ensure_namespace("shop").await;
    fleet
        .hub
        .kubectl(&["apply", "-n", "shop", "-f", "-"])
        .stdin(SAMPLE)
        .await
        .expect_success();
    fleet.wait_for_condition("shop/web", "Ready=True").await;
}

async fn print_result(fleet: &Fleet, landfall: &Landfall) {
    for args in [
        &["get", "memberclusters"][..],
        &["get", "selectivedeployments", "-n", "shop"],
    ] {
        print!(
            "\n$ kubectl {}\n{}",
            args.join(" "),
            fleet.hub.kubectl(args).await.expect_success()
        );
    }
    println!("\n{:<15}{:<24}{:<14}CITY", "MEMBER", "POD", "NODE");
    for member in &fleet.members {
        for pod in member.list_ready_pods("shop").await {
            let node = member.get("node", as_str(&pod["spec"]["nodeName"])).await;
            let city = City::from_name(as_str(
                &node["metadata"]["annotations"]["landfall.dev/city"],
            ));
            println!(
                "{:<15}{:<24}{:<14}{}, {}",
                member.name(),
                get_name(&pod),
                get_name(&node),
                city.name,
                city.country
            );
        }
    }
    let placement = landfall
        .get("/api/v1/placements/shop/web")
        .await
        .expect_success();
    let [ready, pods, nodes] = ["ready", "readyPods", "nodeCount"].map(|field| &placement[field]);
    println!(
        "\nGET /api/v1/placements/shop/web: ready {ready}, readyPods {pods}, nodeCount {nodes}"
    );
    let placements = landfall
        .scrape_metric("landfall_placements", &[("state", "Ready")])
        .await
        .unwrap_or_default();
    println!("GET /metrics: landfall_placements{{state=\"Ready\"}} {placements}");
    println!("\nThe control planes are real. The nodes are simulated, so no container runs.");
}

fn print_next_steps(fleet: &Fleet, landfall: &Landfall) {
    let format_parent = |program: &Path| program.parent().unwrap_or(program).display().to_string();
    let binary_directory = format_parent(&find_landfall_binary());
    let tool_directory = format_parent(&find_tool("kubectl"));
    let url = landfall.url();
    let token = fleet.hub.token("admin");
    let kubeconfig = fleet.write_kubeconfig();
    let log = landfall.log_path().display();
    println!(
        r#"
The map, signed in:

  {url}/#token={token}

In another terminal:

  export KUBECONFIG='{kubeconfig}' PATH='{binary_directory}:{tool_directory}':$PATH
  landfall status -A
  landfall explain web -n shop
  kubectl --context europe-south get pods -n shop -o wide
  kubectl --context europe-south delete deployment web -n shop    # Landfall recreates it
  kubectl apply -n shop -f config/samples/nearest.yaml
  curl -s -H 'Authorization: Bearer {token}' {url}/api/v1/placements/shop/web
  curl -s {url}/metrics
  tail -f '{log}'

Ctrl-C stops everything and removes its files."#
    );
}
