//! Deserialization of nodes, pods and pod templates.

use std::collections::BTreeMap;

use landfall_geo::LocationSource;
use landfall_scheduler::{MemberAttributes, NodeRecord, PodRecord, PodRequirements, WorkloadRef};
use serde_json::{Value, from_value, json};

use crate::fixture::{TestEnv, build_pod};

fn build_container(cpu: &str) -> Value {
    json!({"resources": {"requests": {"cpu": cpu}}})
}

fn build_owned_pod(kind: &str, name: &str, labels: Value) -> PodRecord {
    let owners =
        json!([{"kind": "Other", "name": "x"}, {"kind": kind, "name": name, "controller": true}]);
    let metadata =
        json!({"namespace": "shop", "name": "p", "labels": labels, "ownerReferences": owners});
    from_value(json!({"metadata": metadata})).unwrap()
}

#[test]
fn pod_requests_match_kube_scheduler() {
    let sidecar = json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}});
    for (spec, millis) in [
        (
            json!({"containers": [build_container("1"), build_container("250m")]}),
            1250,
        ),
        (
            json!({
                "containers": [build_container("1")],
                "initContainers": [build_container("3"), build_container("2")],
            }),
            3000,
        ),
        (
            json!({"containers": [build_container("2")], "initContainers": [sidecar]}),
            3000,
        ),
        (
            json!({
                "containers": [build_container("1")],
                "initContainers": [sidecar, build_container("3")],
            }),
            4000,
        ),
        (
            json!({
                "containers": [build_container("1")],
                "initContainers": [build_container("3"), sidecar],
            }),
            3000,
        ),
        (
            json!({"containers": [build_container("1")], "overhead": {"cpu": "100m"}}),
            1100,
        ),
        (
            json!({"containers": [{"resources": {"limits": {"cpu": 0.5}}}]}),
            500,
        ),
        (
            json!({"containers": [{"resources": {"limits": {"cpu": 2}, "requests": {"cpu": 0}}}]}),
            0,
        ),
        (
            json!({"containers": [build_container("1")], "resources": {"requests": {"cpu": "4"}}}),
            4000,
        ),
        (
            json!({
                "containers": [{"resources": null, "ports": null}],
                "tolerations": null,
                "affinity": {},
            }),
            0,
        ),
    ] {
        assert_eq!(
            PodRequirements::from_pod_spec(&spec)
                .unwrap()
                .requests()
                .cpu_millis,
            millis,
            "{spec}"
        );
        assert_eq!(
            build_pod("web", "web-0", "a", &spec).requests().cpu_millis,
            millis,
            "{spec}"
        );
    }
}

#[test]
fn invalid_quantity_error_names_the_value() {
    let error =
        PodRequirements::from_pod_spec(&json!({"containers": [build_container("2 cores")]}))
            .unwrap_err()
            .to_string();
    assert!(
        error.contains("\"2 cores\"") && error.contains("500m"),
        "{error}"
    );
}

#[test]
fn pod_resolves_to_its_workload() {
    let long = "d".repeat(253);
    let hash = json!({"pod-template-hash": "5d8f7c9b4d"});
    for (pod, kind, name, owned) in [
        (
            build_owned_pod("ReplicaSet", "web-5d8f7c9b4d", hash.clone()),
            "Deployment",
            "web",
            true,
        ),
        (
            build_owned_pod("ReplicaSet", "web-2-5d8f7c9b4d", hash.clone()),
            "Deployment",
            "web",
            false,
        ),
        (
            build_owned_pod("ReplicaSet", &format!("{}-5d8f7c9b4d", &long[..242]), hash),
            "Deployment",
            &long,
            true,
        ),
        (
            build_owned_pod("ReplicaSet", "web", json!({})),
            "ReplicaSet",
            "web",
            true,
        ),
        (
            build_owned_pod("Job", "backup-29984370", json!({})),
            "CronJob",
            "backup",
            true,
        ),
        (
            build_owned_pod("Job", "backup-29984370", json!({})),
            "Job",
            "backup-29984370",
            true,
        ),
        (
            build_owned_pod("Job", "backup-29984370", json!({})),
            "Job",
            "backup-29984371",
            false,
        ),
        (
            build_owned_pod("Job", "backup-2", json!({})),
            "CronJob",
            "backup",
            false,
        ),
    ] {
        let mut env = TestEnv::with_nodes(&[("m/a", "FR", 1)]);
        env.fleet.set_pod("m", pod);
        let found = env
            .fleet
            .member("m")
            .unwrap()
            .workload_pods(&WorkloadRef::new("shop", kind, name))
            .count();
        assert_eq!(found, usize::from(owned), "{kind} {name}");
    }
}

#[test]
fn pod_reports_its_waiting_reason() {
    let get_waiting_reason = |status: Value| {
        from_value::<PodRecord>(json!({"metadata": {}, "status": status}))
            .unwrap()
            .waiting_reason()
            .unwrap()
            .to_owned()
    };
    let unscheduled = json!({
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": "0/1 nodes",
    });
    assert_eq!(
        &*get_waiting_reason(json!({"conditions": [unscheduled]})),
        "Unschedulable: 0/1 nodes"
    );
    let waiting = |reason| json!({"state": {"waiting": {"reason": reason}}});
    let statuses =
        json!({"containerStatuses": [waiting("ContainerCreating"), waiting("ErrImagePull")]});
    assert_eq!(&*get_waiting_reason(statuses), "ErrImagePull");
}

#[test]
fn finished_pod_uses_no_resources_and_no_selection_label() {
    let mut env = TestEnv::with_nodes(&[("m/b", "FR", 1)]);
    let spec = json!({
        "containers": [build_container("1")],
        "nodeSelector": {"select.landfall.dev/k": "default"},
    });
    let running = build_pod("web", "web-0", "a", &spec);
    env.fleet.set_pod("m", running.clone());
    env.add_node("m/a", "FR", 4);
    let get_usage = |env: &TestEnv| {
        let member = env.fleet.member("m").unwrap();
        (
            member.compute_capacity().requested.cpu_millis,
            member.has_pod_selecting("select.landfall.dev/k"),
        )
    };
    assert_eq!(get_usage(&env), (1000, true));
    let mut finished = running;
    finished.finished = true;
    env.fleet.set_pod("m", finished);
    assert_eq!(get_usage(&env), (0, false));
}

#[test]
fn node_location_prefers_landfall_keys_to_edgenet_labels() {
    let get_location = |metadata: Value| {
        from_value::<NodeRecord>(json!({"metadata": metadata}))
            .unwrap()
            .declared_location
    };
    let labels = json!({
        "edge-net.io/lat": "n38.989700",
        "edge-net.io/lon": "w-76.937800",
        "edge-net.io/state-iso": "MD",
    });
    let edgenet = get_location(json!({"name": "a", "labels": labels}));
    assert_eq!(
        (edgenet.region.state.unwrap().to_string(), edgenet.source),
        ("US-MD".to_owned(), LocationSource::EdgeNet)
    );
    let own = get_location(
        json!({"name": "a", "labels": labels, "annotations": {"landfall.dev/country": "FR"}}),
    );
    assert_eq!(
        (own.region.country.unwrap().code(), own.point, own.source),
        ("FR", None, LocationSource::Node)
    );
}

#[test]
fn node_without_location_inherits_member_location() {
    let mut env = TestEnv::with_nodes(&[("m/inherited", "", 1), ("m/own", "DE", 1)]);
    for country in ["FR", "ES"] {
        let annotations = BTreeMap::from([("landfall.dev/country".to_owned(), country.to_owned())]);
        env.fleet.set_member(
            &"m".into(),
            MemberAttributes::new(BTreeMap::new(), &annotations, false),
            env.now,
        );
        let get_location = |node| {
            env.fleet
                .member("m")
                .unwrap()
                .node(node)
                .unwrap()
                .location()
        };
        assert_eq!(
            (
                get_location("inherited").region.country.unwrap().code(),
                get_location("inherited").source
            ),
            (country, LocationSource::Member)
        );
        assert_eq!(get_location("own").region.country.unwrap().code(), "DE");
    }
}
