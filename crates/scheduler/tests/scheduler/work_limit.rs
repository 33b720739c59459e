//! The limit on the work of one scheduling call.

use landfall_scheduler::{
    ScheduleResult, WorkLimitExceeded, try_explain_result, try_schedule_request,
};
use serde_json::{Value, json};

use crate::fixture::{TestEnv, TestOwner, build_pod_spec, build_workload};

fn build_fleet(node_count: usize) -> TestEnv {
    let mut env = TestEnv::default();
    for index in 0..node_count {
        let path = format!("eu/node-{index}");
        env.add_node(&path, "FR", 8);
        env.edit_node(&path, |node| {
            node["metadata"]["annotations"] = json!({
                "landfall.dev/lat": (45.0 + index as f64 / 1000.0).to_string(),
                "landfall.dev/lon": "2",
                "landfall.dev/city": format!("city{}", index % 30),
            });
        });
    }
    env
}

fn build_near_selectors(selector_count: u32, count: u32) -> Value {
    let build_selector =
        |index| json!({"near": {"lat": 45, "lon": f64::from(index) / 100.0}, "count": count});
    (0..selector_count).map(build_selector).collect()
}

fn try_schedule(env: &TestEnv, owner: &TestOwner) -> Result<ScheduleResult, WorkLimitExceeded> {
    try_schedule_request(&env.fleet, &owner.request, &owner.previous, env.now)
}

#[test]
fn oversubscribed_selectors_with_long_city_exclusion_are_within_limit() {
    let env = build_fleet(900);
    let mut owner = TestOwner::new("web", json!([]), 1, 1);
    let cities: Vec<_> = (29..10_029).map(|index| format!("city{index}")).collect();
    owner.edit_selection(build_near_selectors(256, 10), json!([{"cities": cities}]));
    for spec_changed in [false, false, true] {
        owner.previous.spec_changed = spec_changed;
        let result = try_schedule(&env, &owner).unwrap();
        assert_eq!(result.members["eu"].counted_nodes.len(), 870);
        let explained =
            try_explain_result(&env.fleet, &owner.request, &result, env.fleet.members());
        assert_eq!(explained.unwrap()[0].nodes.len(), 900);
        owner.previous = result.to_previous_placement();
    }
}

#[test]
fn many_selectors_with_many_workloads_exceed_limit() {
    let env = build_fleet(300);
    let mut owner = TestOwner::new("web", build_near_selectors(256, 1), 1, 1);
    let build_numbered_workload =
        |index| build_workload(&format!("web-{index}"), 1, &build_pod_spec(1));
    owner.request.workloads = (0..1000).map(build_numbered_workload).collect();
    assert_eq!(try_schedule(&env, &owner), Err(WorkLimitExceeded));
}

#[test]
fn explanation_of_unselected_nodes_exceeds_limit_although_scheduling_does_not() {
    let env = build_fleet(2000);
    let mut owner = TestOwner::new("web", build_near_selectors(32, 1), 1, 1);
    let build_numbered_workload =
        |index| build_workload(&format!("web-{index}"), 1, &json!({"containers": []}));
    owner.request.workloads = (0..100).map(build_numbered_workload).collect();
    let result = try_schedule(&env, &owner).unwrap();
    let explained = try_explain_result(&env.fleet, &owner.request, &result, env.fleet.members());
    assert_eq!(explained.err(), Some(WorkLimitExceeded));
}
