//! Division of replicas among members under `Total`.

use landfall_scheduler::{
    MemberHealth, ReplicaDistribution, WorkloadCategory, WorkloadRequirements,
};
use serde_json::json;

use crate::fixture::{TestEnv, TestOwner, build_pod_spec, build_workload};

fn build_total_owner(selectors: serde_json::Value, replicas: u32) -> TestOwner {
    TestOwner::new("web", selectors, replicas, 1).with_mode(ReplicaDistribution::Total)
}

#[test]
fn total_is_divided_by_capacity_and_new_member_gets_only_added_replicas() {
    let mut env = TestEnv::with_nodes(&[("a/1", "FR", 20), ("b/1", "FR", 10)]);
    let mut web = build_total_owner(json!([]), 9);
    assert_eq!(web.schedule_replicas(&mut env), ["a=6", "b=3"]);
    env.add_node("c/1", "FR", 30);
    assert_eq!(web.schedule_replicas(&mut env), ["a=6", "b=3", "c=0"]);
    web.request.workloads[0].replicas = 12;
    assert_eq!(web.schedule_replicas(&mut env), ["a=6", "b=3", "c=3"]);
    web.request.workloads[0].replicas = 4;
    assert_eq!(web.schedule_replicas(&mut env), ["a=2", "b=1", "c=1"]);
}

#[test]
fn scale_up_keeps_replicas_of_unreachable_member() {
    let mut env = TestEnv::with_nodes(&[("a/1", "FR", 10), ("b/1", "FR", 10)]);
    let mut web = build_total_owner(json!([]), 4);
    web.schedule_nodes(&mut env);
    env.set_health("a", MemberHealth::Unreachable);
    web.request.workloads[0].replicas = 6;
    web.previous.spec_changed = true;
    assert_eq!(web.schedule_replicas(&mut env), ["a=2", "b=4"]);
    env.advance_seconds(300);
    assert_eq!(web.schedule_replicas(&mut env), ["b=6"]);
}

#[test]
fn replicas_leave_lost_node_only_up_to_available_capacity() {
    let mut env = TestEnv::with_nodes(&[("a/1", "FR", 4), ("b/1", "FR", 4)]);
    let mut web = build_total_owner(json!([]), 6);
    web.schedule_nodes(&mut env);
    env.set_node_ready("a/1", false);
    env.advance_seconds(29);
    assert_eq!(web.schedule_replicas(&mut env), ["a=3", "b=3"]);
    env.advance_seconds(1);
    assert_eq!(web.schedule_replicas(&mut env), ["a=2", "b=4"]);
    assert!(web.result.needs_capacity());
}

#[test]
fn replicas_leave_a_draining_member() {
    let mut env = TestEnv::with_nodes(&[("a/1", "FR", 8), ("b/1", "FR", 8)]);
    let mut web = build_total_owner(json!([]), 4);
    web.schedule_nodes(&mut env);
    env.drain_member("a");
    assert_eq!(web.schedule_replicas(&mut env), ["b=4"]);
}

#[test]
fn replicas_that_do_not_fit_are_not_allocated() {
    let mut env = TestEnv::with_nodes(&[("a/1", "FR", 2), ("b/1", "FR", 1)]);
    let mut web = build_total_owner(json!([]), u32::MAX);
    assert_eq!(web.schedule_replicas(&mut env), ["a=2", "b=1"]);
    assert_eq!(
        web.fit_error_message(),
        "3 of 4294967295 replicas of StatefulSet/web fit on the 2 selected nodes"
    );
}

#[test]
fn every_counted_node_gets_a_replica_including_a_replacement() {
    let mut env = TestEnv::with_nodes(&[
        ("a/1", "FR", 64),
        ("a/2", "FR", 64),
        ("b/1", "FR", 4),
        ("c/1", "FR", 2),
    ]);
    let mut web = build_total_owner(json!([{"count": 3}]), 3);
    assert_eq!(web.schedule_replicas(&mut env), ["a=2", "b=1"]);
    env.set_node_ready("a/2", false);
    env.advance_seconds(30);
    assert_eq!(web.schedule_replicas(&mut env), ["a=1", "b=1", "c=1"]);
}

#[test]
fn nearest_node_is_skipped_if_only_another_fits_the_total() {
    let mut env = TestEnv::with_nodes(&[("a/near", "FR", 1), ("b/far", "FR", 8)]);
    for (path, lat) in [("a/near", "45"), ("b/far", "47")] {
        env.label_node(path, "landfall.dev/lat", lat);
        env.label_node(path, "landfall.dev/lon", "3");
    }
    let mut web = build_total_owner(json!([{"near": {"lat": 45, "lon": 3}, "count": 1}]), 4);
    assert_eq!(web.schedule_replicas(&mut env), ["b=4"]);
}

#[test]
fn workloads_of_one_request_share_capacity() {
    let mut env = TestEnv::with_nodes(&[("a/1", "FR", 4), ("b/1", "FR", 4)]);
    let mut web = build_total_owner(json!([]), 4);
    web.request
        .workloads
        .push(build_workload("db", 3, &build_pod_spec(2)));
    web.schedule_nodes(&mut env);
    assert_eq!(
        web.fit_error_message(),
        "2 of 3 replicas of StatefulSet/db fit on the 2 selected nodes"
    );
}

#[test]
fn each_workload_is_divided_by_capacity_of_its_feasible_nodes() {
    let mut env = TestEnv::with_nodes(&[
        ("a/plain", "FR", 6),
        ("a/gpu", "FR", 2),
        ("b/plain", "FR", 3),
        ("c/gpu", "FR", 4),
    ]);
    for node in ["a/gpu", "c/gpu"] {
        env.label_node(node, "gpu", "true");
        env.taint_node(node, "gpu");
    }
    let mut gpu_pod_spec = build_pod_spec(1);
    gpu_pod_spec["nodeSelector"] = json!({"gpu": "true"});
    gpu_pod_spec["tolerations"] = json!([{"key": "gpu", "operator": "Exists"}]);
    let mut app = build_total_owner(json!([]), 9);
    let driver = WorkloadRequirements {
        category: WorkloadCategory::Daemon,
        ..build_workload("driver", 1, &gpu_pod_spec)
    };
    app.request
        .workloads
        .extend([build_workload("worker", 4, &gpu_pod_spec), driver]);
    for _ in 0..2 {
        assert_eq!(app.schedule_replicas(&mut env), ["a=6", "b=3", "c=0"]);
        let workers = app
            .result
            .members
            .values()
            .map(|allocation| allocation.replicas[&app.request.workloads[1].reference]);
        assert_eq!(
            (workers.collect::<Vec<_>>(), app.fit_error_message()),
            (vec![1, 0, 3], "")
        );
    }
}
