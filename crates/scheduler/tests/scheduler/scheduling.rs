//! Filtering, ranking, reservations and fit errors on small fleets.

use landfall_scheduler::{
    FilterFailure, FitErrorReason, NodeCounts, ReplicaDistribution, WorkloadCategory,
    explain_result,
};
use serde_json::json;

use crate::fixture::{TestEnv, TestOwner, build_pod, build_pod_spec, build_workload};

fn build_fleet_with_large_and_small_nodes() -> TestEnv {
    let mut env = TestEnv::with_nodes(&[("big/a", "FR", 16), ("big/b", "FR", 16)]);
    for index in 0..10 {
        env.add_node(&format!("many/{index}"), "FR", 8);
    }
    env
}

#[test]
fn large_pod_is_scheduled_to_the_member_with_large_nodes() {
    let mut env = build_fleet_with_large_and_small_nodes();
    assert_eq!(
        TestOwner::new("db", json!([{"count": 1}]), 1, 12).schedule_nodes(&mut env),
        ["big/a"]
    );
}

#[test]
fn total_allocates_a_large_pod_to_the_member_with_large_nodes() {
    let mut env = build_fleet_with_large_and_small_nodes();
    assert_eq!(
        TestOwner::new("db2", json!([]), 1, 12)
            .with_mode(ReplicaDistribution::Total)
            .schedule_replicas(&mut env),
        ["big=1", "many=0"]
    );
}

#[test]
fn burst_of_requests_reserves_exactly_the_available_capacity() {
    for (mode, selectors) in [
        (ReplicaDistribution::PerCluster, json!([{"count": 1}])),
        (ReplicaDistribution::Total, json!([])),
    ] {
        let mut env = TestEnv::with_nodes(&[("ten/a", "FR", 10), ("five/a", "FR", 5)]);
        let has_fit_error = (0..16).map(|index| {
            let mut owner =
                TestOwner::new(&format!("app{index}"), selectors.clone(), 1, 1).with_mode(mode);
            owner.schedule_nodes(&mut env);
            owner.result.fit_error.is_some()
        });
        assert_eq!(
            has_fit_error.collect::<Vec<_>>(),
            [[false; 15].as_slice(), &[true]].concat()
        );
        assert!(
            env.fleet
                .members()
                .flat_map(|member| member.nodes())
                .all(|node| node.available_resources().cpu_millis == 0)
        );
    }
}

#[test]
fn reservation_ends_on_pod_binding_or_release() {
    let mut env = TestEnv::with_nodes(&[("m/a", "FR", 4), ("m/b", "FR", 4)]);
    let available_cpu = |env: &TestEnv| {
        ["a", "b"].map(|node| {
            env.fleet
                .member("m")
                .unwrap()
                .node(node)
                .unwrap()
                .available_resources()
                .cpu_millis
        })
    };
    let mut web = TestOwner::new("web", json!([{"count": 2}]), 2, 1);
    web.schedule_nodes(&mut env);
    assert_eq!(available_cpu(&env), [3000, 3000]);
    env.bind_pod("m/a", "web", 0, 1);
    assert_eq!(available_cpu(&env), [3000, 3000]);
    env.bind_pod("m/a", "web", 1, 1);
    assert_eq!(available_cpu(&env), [2000, 4000]);

    TestOwner::new("api", json!([{"count": 1}]), 1, 3).schedule_nodes(&mut env);
    assert_eq!(available_cpu(&env), [2000, 1000]);
    env.fleet.release(&"api".into());
    assert_eq!(available_cpu(&env), [2000, 4000]);
}

#[test]
fn finished_job_is_not_reserved_again() {
    let mut env = TestEnv::with_nodes(&[("m/a", "FR", 4)]);
    let mut job = TestOwner::new("job", json!([{"count": 1}]), 1, 3);
    job.request.workloads[0].category = WorkloadCategory::Job;
    job.schedule_nodes(&mut env);
    job.schedule_nodes(&mut env);
    assert_eq!(
        TestOwner::new("web", json!([{"count": 1}]), 1, 3).schedule_nodes(&mut env),
        [""; 0]
    );
    env.bind_pod("m/a", "job", 0, 3);
    env.fleet.remove_pod("m", "shop", "job-0");
    job.schedule_nodes(&mut env);
    assert_eq!(
        TestOwner::new("web", json!([{"count": 1}]), 1, 3).schedule_nodes(&mut env),
        ["m/a"]
    );
}

#[test]
fn custom_kind_reservation_is_consumed_by_any_pod_of_sufficient_size() {
    let mut env = TestEnv::with_nodes(&[("m/a", "FR", 8)]);
    let mut custom = TestOwner::new("custom", json!([{"count": 1}]), 1, 3);
    let workload = &mut custom.request.workloads[0];
    workload.category = WorkloadCategory::Job;
    workload.reference.kind = "Rollout".into();
    custom.schedule_nodes(&mut env);
    env.bind_pod("m/a", "too-small", 0, 1);
    assert_eq!(
        TestOwner::new("web", json!([{"count": 1}]), 1, 5).schedule_nodes(&mut env),
        [""; 0]
    );
    env.bind_pod("m/a", "custom-5d8f7c9b4d", 0, 3);
    assert_eq!(custom.schedule_nodes(&mut env), ["m/a"]);
    assert_eq!(
        TestOwner::new("web", json!([{"count": 1}]), 1, 4).schedule_nodes(&mut env),
        ["m/a"]
    );
}

#[test]
fn own_pods_do_not_count_against_node_capacity() {
    let mut env = TestEnv::with_nodes(&[("m/a", "FR", 4)]);
    env.bind_pod("m/a", "web", 0, 4);
    assert_eq!(
        TestOwner::new("web", json!([{"count": 1}]), 1, 4).schedule_nodes(&mut env),
        ["m/a"]
    );
    assert_eq!(
        TestOwner::new("other", json!([{"count": 1}]), 1, 1).schedule_nodes(&mut env),
        [""; 0]
    );
}

#[test]
fn new_node_or_overcommit_causes_no_relocation() {
    for mode in [
        ReplicaDistribution::PerCluster,
        ReplicaDistribution::PerNode,
        ReplicaDistribution::Total,
    ] {
        let mut env = TestEnv::with_nodes(&[("m/a", "FR", 4)]);
        let mut web = TestOwner::new("web", json!([{"count": 1}]), 1, 1).with_mode(mode);
        web.schedule_nodes(&mut env);
        env.bind_pod("m/a", "web", 0, 1);
        env.bind_pod("m/a", "other", 0, 4);
        env.add_node("n/large", "FR", 64);
        assert_eq!(web.schedule_nodes(&mut env), ["m/a"]);
        assert!(!web.result.needs_capacity());
    }
}

#[test]
fn nearest_nodes_are_selected_across_a_pole() {
    let mut env = TestEnv::default();
    for (path, lat, lon) in [
        ("m/over", "89", "180"),
        ("m/beside", "84", "0"),
        ("m/far", "60", "0"),
    ] {
        env.add_node(path, "", 4);
        env.label_node(path, "landfall.dev/lat", lat);
        env.label_node(path, "landfall.dev/lon", lon);
    }
    let mut nearest = TestOwner::new(
        "a",
        json!([{"near": {"lat": 88, "lon": 0}, "count": 1}]),
        1,
        1,
    );
    assert_eq!(nearest.schedule_nodes(&mut env), ["m/over"]);
    let mut within = TestOwner::new(
        "b",
        json!([{"near": {"lat": 88, "lon": 0, "radiusKm": 500}, "count": 3}]),
        1,
        1,
    );
    assert_eq!(within.schedule_nodes(&mut env), ["m/beside", "m/over"]);
    assert_eq!(
        within.fit_error_message(),
        "2 of 3 nodes; of 1 other, 1 is outside 500 km of 88,0"
    );
}

#[test]
fn spread_selects_from_every_domain_before_repeating_one() {
    let mut env = TestEnv::with_nodes(&[
        ("m/a", "FR", 32),
        ("m/b", "FR", 16),
        ("m/c", "FR", 8),
        ("n/d", "DE", 2),
    ]);
    let mut soft = TestOwner::new("a", json!([{"count": 3, "spreadBy": "country"}]), 1, 0);
    assert_eq!(soft.schedule_nodes(&mut env), ["m/a", "m/b", "n/d"]);
    let mut hard = TestOwner::new(
        "b",
        json!([{"count": 3, "spreadBy": "country", "maxPerDomain": 1}]),
        1,
        0,
    );
    assert_eq!(hard.schedule_nodes(&mut env), ["m/a", "n/d"]);
    assert_eq!(
        hard.fit_error_message(),
        "2 of 3 nodes; of 2 others, 2 would exceed maxPerDomain"
    );
}

#[test]
fn broad_selector_does_not_take_the_only_node_of_a_narrow_selector() {
    let mut env = TestEnv::with_nodes(&[("m/paris", "FR", 32), ("m/berlin", "DE", 4)]);
    let mut web = TestOwner::new(
        "web",
        json!([{"continents": ["Europe"], "count": 1}, {"countries": ["FR"], "count": 1}]),
        1,
        1,
    );
    assert_eq!(web.schedule_nodes(&mut env), ["m/berlin", "m/paris"]);
    env.add_node("m/munich", "DE", 64);
    assert_eq!(web.schedule_nodes(&mut env), ["m/berlin", "m/paris"]);
    assert_eq!(web.fit_error_message(), "");
}

#[test]
fn selected_nodes_of_a_member_must_fit_all_its_pods() {
    let mut env = TestEnv::with_nodes(&[
        ("lone/a", "FR", 5),
        ("pair/a", "FR", 4),
        ("pair/b", "FR", 4),
    ]);
    let mut one = TestOwner::new("one", json!([{"count": 1}]), 4, 2);
    assert_eq!(one.schedule_nodes(&mut env), [""; 0]);
    assert_eq!(
        one.fit_error_message(),
        "0 of 1 node; of 3 others, 3 cannot fit all the member's pods"
    );
    assert_eq!(
        TestOwner::new("two", json!([{"count": 2}]), 4, 2).schedule_nodes(&mut env),
        ["pair/a", "pair/b"]
    );
}

#[test]
fn pods_that_no_longer_fit_relocate_to_a_larger_node() {
    for mode in [
        ReplicaDistribution::PerCluster,
        ReplicaDistribution::PerNode,
        ReplicaDistribution::Total,
    ] {
        let mut env = TestEnv::with_nodes(&[("m/small", "FR", 4)]);
        let mut web = TestOwner::new("web", json!([{"count": 1}]), 1, 1).with_mode(mode);
        web.schedule_nodes(&mut env);
        env.bind_pod("m/small", "web", 0, 1);
        web.request.workloads = vec![build_workload("web", 1, &build_pod_spec(8))];
        assert_eq!(web.schedule_replicas(&mut env), ["m=1"]);
        assert!(web.result.needs_capacity());
        env.add_node("n/large", "FR", 16);
        assert_eq!(web.schedule_nodes(&mut env), ["n/large"], "{mode:?}");
    }
}

#[test]
fn fit_error_counts_filter_failures_and_clears_when_a_node_is_added() {
    let mut env = TestEnv::with_nodes(&[
        ("m/a", "FR", 8),
        ("m/small1", "FR", 1),
        ("m/small2", "DE", 1),
        ("m/gpu", "FR", 8),
    ]);
    for index in 0..3 {
        env.add_node(&format!("us/{index}"), "US", 8);
    }
    env.taint_node("m/gpu", "gpu");
    let mut web = TestOwner::new(
        "web",
        json!([{"countries": ["FR", "Germany"], "count": 2}]),
        1,
        2,
    );
    web.schedule_nodes(&mut env);
    assert_eq!(
        web.fit_error_message(),
        "1 of 2 nodes; of 6 others, 3 are outside FR, DE, 2 lack cpu, 1 is tainted gpu"
    );
    assert_eq!(
        web.result.fit_error.as_ref().unwrap().reason,
        FitErrorReason::TooFewNodes
    );
    env.add_node("m/b", "DE", 8);
    assert_eq!(web.schedule_nodes(&mut env), ["m/a", "m/b"]);
    assert_eq!(web.result.fit_error, None);
}

#[test]
fn no_matching_node_yields_no_allocation_and_a_fit_error() {
    let mut env = TestEnv::with_nodes(&[("m/a", "DE", 8), ("m/b", "", 8)]);
    let mut web = TestOwner::new("web", json!([{"countries": ["FR"]}]), 1, 1);
    assert_eq!(web.schedule_replicas(&mut env), [""; 0]);
    assert_eq!(
        web.fit_error_message(),
        "no node matches; of 2 nodes, 1 is outside FR, 1 has an unknown location"
    );
    assert_eq!(
        web.result.fit_error.unwrap().reason,
        FitErrorReason::NoMatchingNodes
    );
}

#[test]
fn explain_returns_first_filter_failure_of_each_node() {
    let names = [
        "selected", "surplus", "outside", "lost", "cordoned", "tainted", "arm", "small", "nogpu",
        "port",
    ];
    let mut env = TestEnv::with_nodes(&[("other/a", "FR", 8)]);
    for name in names {
        let path = format!("m/{name}");
        env.add_node(
            &path,
            if name == "outside" { "DE" } else { "FR" },
            if name == "small" { 1 } else { 8 },
        );
        env.edit_node(&path, |node| {
            node["status"]["allocatable"]["example.com/gpu"] = json!(u8::from(name != "nogpu"))
        });
        env.label_node(&path, "arch", if name == "arm" { "arm64" } else { "amd64" });
    }
    env.set_node_ready("m/lost", false);
    env.cordon_node("m/cordoned");
    env.taint_node("m/tainted", "batch");
    env.taint_node("m/selected", "edge");
    let ports = json!([{"containerPort": 80, "hostPort": 80}]);
    env.fleet.set_pod(
        "m",
        build_pod(
            "proxy",
            "proxy",
            "port",
            &json!({"containers": [{"ports": ports}]}),
        ),
    );

    let term =
        json!({"matchExpressions": [{"key": "arch", "operator": "In", "values": ["amd64"]}]});
    let spec = json!({
        "hostNetwork": true,
        "tolerations": [{"key": "edge", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]},
        }},
        "containers": [{
            "resources": {"limits": {"cpu": 2, "example.com/gpu": 1}},
            "ports": [{"containerPort": 80}],
        }],
    });
    let mut web = TestOwner::new("web", json!([{"countries": ["FR"], "count": 1}]), 1, 1);
    web.request.workloads = vec![build_workload("web", 1, &spec)];
    web.request.eligible_members = ["m".into()].into_iter().collect();
    web.schedule_nodes(&mut env);

    let explained = explain_result(&env.fleet, &web.request, &web.result, env.fleet.members());
    let get_filter_result = |name: &str| {
        explained[0]
            .nodes
            .iter()
            .find(|(node, _)| **node.name() == *name)
            .unwrap()
            .1
            .clone()
    };
    let expected = [
        Ok(()),
        Err(FilterFailure::CountSatisfied),
        Err(FilterFailure::OutsideArea),
        Err(FilterFailure::NotReady),
        Err(FilterFailure::Cordoned),
        Err(FilterFailure::UntoleratedTaint("batch".into())),
        Err(FilterFailure::AffinityMismatch),
        Err(FilterFailure::InsufficientResource("cpu".into())),
        Err(FilterFailure::InsufficientResource(
            "example.com/gpu".into(),
        )),
        Err(FilterFailure::HostPortConflict(80)),
    ];
    assert_eq!(names.map(get_filter_result), expected);
    assert_eq!(
        explained[1].nodes[0].1,
        Err(FilterFailure::MemberIneligible)
    );
}

#[test]
fn override_changes_requirements_only_in_its_member() {
    let mut env = TestEnv::with_nodes(&[("large/a", "FR", 8), ("small/a", "FR", 2)]);
    let mut web = TestOwner::new("web", json!([{"count": 2}]), 1, 4);
    web.request.workloads_by_member.insert(
        "small".into(),
        vec![build_workload("web", 2, &build_pod_spec(1))],
    );
    assert_eq!(web.schedule_replicas(&mut env), ["large=1", "small=2"]);
}

#[test]
fn uncounted_selection_includes_and_counts_unschedulable_nodes() {
    let mut env = TestEnv::with_nodes(&[
        ("m/a", "FR", 1),
        ("m/b", "FR", 1),
        ("m/c", "FR", 1),
        ("m/d", "FR", 1),
        ("m/e", "DE", 1),
    ]);
    env.set_node_ready("m/a", false);
    env.cordon_node("m/b");
    env.taint_node("m/c", "gpu");
    let mut web = TestOwner::new("web", json!([{"countries": ["FR"]}]), 2, 8)
        .with_mode(ReplicaDistribution::PerNode);
    assert_eq!(web.schedule_replicas(&mut env), ["m=8"]);
    assert_eq!(
        web.result.members["m"].node_counts,
        NodeCounts {
            selected: 4,
            not_ready: 1,
            cordoned: 1,
            untolerated: 1
        }
    );
}

#[test]
fn member_without_matching_nodes_is_kept_until_the_spec_changes() {
    let mut env = TestEnv::with_nodes(&[("m/a", "FR", 1), ("n/a", "FR", 1)]);
    let mut web = TestOwner::new("web", json!([{"countries": ["FR"]}]), 1, 1);
    web.schedule_nodes(&mut env);
    env.fleet.remove_node("m", "a", env.now);
    env.advance_seconds(3600);
    assert_eq!(web.schedule_replicas(&mut env), ["m=1", "n=1"]);
    web.previous.spec_changed = true;
    assert_eq!(web.schedule_replicas(&mut env), ["n=1"]);
}

#[test]
fn lower_count_keeps_earlier_nodes() {
    let mut env = TestEnv::with_nodes(&[("m/a", "FR", 2), ("m/b", "GB", 8), ("m/c", "FR", 4)]);
    let mut web = TestOwner::new("web", json!([{"count": 3}]), 1, 1);
    web.schedule_nodes(&mut env);
    web.edit_selection(json!([{"count": 2}]), json!([]));
    assert_eq!(web.schedule_nodes(&mut env), ["m/b", "m/c"]);
}

#[test]
fn exclusion_replaces_a_node_even_with_failover_disabled() {
    let mut env = TestEnv::with_nodes(&[("m/a", "FR", 2), ("m/b", "GB", 8), ("m/c", "FR", 4)]);
    let mut web = TestOwner::new("web", json!([{"count": 2}]), 1, 1);
    assert_eq!(web.schedule_nodes(&mut env), ["m/b", "m/c"]);
    web.request.failover.enabled = false;
    web.edit_selection(json!([{"count": 2}]), json!([{"countries": ["GB"]}]));
    assert_eq!(web.schedule_nodes(&mut env), ["m/a", "m/c"]);
}

#[test]
fn scale_down_keeps_best_ranked_nodes_regardless_of_stored_order() {
    for (edit, expected) in [
        (json!({"count": 2}), ["m/c", "m/d"]),
        (json!({"count": 2, "spreadBy": "country"}), ["m/b", "m/d"]),
        (
            json!({"count": 4, "spreadBy": "country", "maxPerDomain": 1}),
            ["m/b", "m/d"],
        ),
    ] {
        let mut env = TestEnv::with_nodes(&[
            ("m/a", "DE", 8),
            ("m/b", "DE", 8),
            ("m/c", "FR", 8),
            ("m/d", "FR", 8),
        ]);
        for (path, lat) in [("m/a", "52"), ("m/b", "50"), ("m/c", "48"), ("m/d", "46")] {
            env.label_node(path, "landfall.dev/lat", lat);
            env.label_node(path, "landfall.dev/lon", "7");
        }
        let near = |mut selector: serde_json::Value| {
            selector["near"] = json!({"lat": 45, "lon": 7});
            json!([selector])
        };
        let mut web = TestOwner::new("web", near(json!({"count": 4})), 1, 1);
        web.schedule_nodes(&mut env);
        web.previous.nodes.sort();
        web.edit_selection(near(edit), json!([]));
        assert_eq!(web.schedule_nodes(&mut env), expected);
    }
}
