//! The `failover` and `takeover` scenarios: the time to recover from a failure. Landfall's timers
//! determine these times, so each is measured once.

use std::time::Duration;

use kube::{ResourceExt, api::DynamicObject};
use landfall_lab::*;

use crate::{
    load::{measure_duration, run_request},
    object_watch::ObjectWatch,
    race::DeploymentRunner,
    report,
    testbed::{DEPLOYMENTS, TENANT, wait_for_ready_members},
};

const NODE_AFTER: Duration = Duration::from_secs(2);
const CLUSTER_AFTER: Duration = Duration::from_secs(5);

/// Runs the `failover` scenario, and prints its results.
pub async fn measure_failover() {
    report::print_heading(&format!(
        "Failover: nodeAfter {NODE_AFTER:?}, clusterAfter {CLUSTER_AFTER:?}"
    ));
    let fleet = Fleet::builder(&["near", "far"])
        .with_controllers()
        .with_default_settings()
        .start()
        .await;
    let near = &fleet["near"];
    let far = &fleet["far"];
    let proxy = fleet["near"].start_proxy();
    near.add_nodes(&["Lyon", "Grenoble"]).await;
    far.add_nodes(&["Paris"]).await;
    fleet
        .register_kubeconfig("near", proxy.kubeconfig(), &[])
        .await;
    fleet.register_member("far", &[]).await;
    let _landfall = fleet.start_landfall(&[]).await;
    wait_for_ready_members(&fleet).await;

    let key = format!("{TENANT}/web");
    let lyon = City::from_name("Lyon");
    let spec = json!({
        "manifests": [build_deployment("web", 1)],
        "selectors": [{"near": {"lat": lyon.lat, "lon": lyon.lon}, "count": 1}],
        "failover": {
            "nodeAfter": format!("{NODE_AFTER:?}"),
            "clusterAfter": format!("{CLUSTER_AFTER:?}"),
        },
    });
    let is_selected = |node: &DynamicObject| {
        node.labels()
            .keys()
            .any(|key| key.starts_with("select.landfall.dev/"))
    };
    let selected_nodes = ObjectWatch::start(near, "/v1/Node", "", is_selected);
    let far_deployments = ObjectWatch::start(far, DEPLOYMENTS, TENANT, |_| true);
    fleet.hub.ensure_namespace(TENANT).await;
    fleet
        .hub
        .apply(build_selective_deployment(&key, spec))
        .await;
    selected_nodes.wait_for_object("lyon-1").await;
    fleet.wait_for_condition(&key, "Ready=True").await;

    let time = measure_duration(async {
        tokio::join!(
            near.mark_node_unreachable("lyon-1"),
            selected_nodes.wait_for_object("grenoble-1")
        )
    })
    .await;
    report::print_value(
        "A node fails, until its replacement is written",
        time.as_secs_f64(),
        "s",
        Some(NODE_AFTER.as_secs_f64() + 1.0),
    );
    wait_until_eq("the pod has moved", ["grenoble-1"], async || {
        near.list_pod_nodes(TENANT).await
    })
    .await;
    fleet.wait_for_condition(&key, "Ready=True").await;

    proxy.stall_traffic();
    report::print_value(
        "A member stalls, until the replacement is written",
        measure_duration(far_deployments.wait_for_object("web"))
            .await
            .as_secs_f64(),
        "s",
        None,
    );
}

/// Runs the `takeover` scenario, and prints its results.
pub async fn measure_takeover() {
    report::print_heading("Takeover: from the signal until the standby has placed a new request");
    let fleet = Fleet::builder(&["a"]).with_default_settings().start().await;
    fleet["a"].add_nodes(&["Paris"]).await;
    fleet.register_all_members().await;
    fleet.hub.ensure_namespace(TENANT).await;
    let runner = DeploymentRunner::through_landfall(&fleet.hub, &fleet.members, TENANT);
    let mut first = fleet.start_landfall(&[]).await;
    run_request(&runner, 0).await;

    let second = fleet.start_landfall(&[]).await;
    wait_for_synced_standby(&second).await;
    let time = measure_duration(async {
        first.stop().await;
        run_request(&runner, 1).await;
    });
    report::print_value(
        "The leader stops cleanly",
        time.await.as_secs_f64(),
        "s",
        Some(2.0),
    );

    first.restart().await;
    wait_for_synced_standby(&first).await;
    second.kill();
    report::print_value(
        "The leader is killed",
        measure_duration(run_request(&runner, 2))
            .await
            .as_secs_f64(),
        "s",
        Some(20.0),
    );
}

async fn wait_for_synced_standby(standby: &Landfall) {
    let read_ready_count = async || standby.scrape_metric("landfall_member_ready", &[]).await;
    wait_until_eq(
        "the standby has synced the member",
        Some(1.0),
        read_ready_count,
    )
    .await;
}
