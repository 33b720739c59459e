//! Which owners each fleet change requeues.

use landfall_scheduler::{FleetChange, MemberHealth, RequeueIndex};
use serde_json::json;

use crate::fixture::{TestEnv, TestOwner};

fn build_indexed_fleet() -> (TestEnv, RequeueIndex) {
    let mut env = TestEnv::with_nodes(&[
        ("eu/paris", "FR", 8),
        ("eu/lyon", "FR", 2),
        ("us/austin", "US", 8),
    ]);
    let mut index = RequeueIndex::default();
    for (name, selector) in [
        ("all-fr", json!({"countries": ["FR"]})),
        ("all-us", json!({"countries": ["US"]})),
        ("one-fr", json!({"countries": ["FR"], "count": 1})),
        ("unfilled-fr", json!({"countries": ["FR"], "count": 2})),
    ] {
        let mut owner = TestOwner::new(name, json!([selector]), 1, 3);
        owner.schedule_nodes(&mut env);
        index.update_owner(&owner.request, &owner.result);
    }
    (env, index)
}

fn list_requeued(index: &RequeueIndex, changes: Vec<FleetChange>) -> Vec<String> {
    changes
        .iter()
        .flat_map(|change| index.list_affected_owners(change))
        .map(|owner| owner.to_string())
        .collect()
}

#[test]
fn heartbeat_reports_no_change() {
    let (mut env, _) = build_indexed_fleet();
    let heartbeat = env.edit_node("eu/paris", |node| {
        node["metadata"]["resourceVersion"] = json!("2");
        node["status"]["conditions"][0]["lastHeartbeatTime"] = json!("2030-01-01T00:00:00Z");
    });
    assert_eq!(heartbeat, []);
}

#[test]
fn selection_label_is_stored_separately_and_reports_no_change() {
    let (mut env, _) = build_indexed_fleet();
    assert_eq!(
        env.label_node("eu/paris", "select.landfall.dev/abc", "default"),
        []
    );
    let paris = env.fleet.member("eu").unwrap().node("paris").unwrap();
    assert_eq!(
        paris.selection_labels().get("select.landfall.dev/abc"),
        Some("default")
    );
    assert_eq!(paris.labels().get("select.landfall.dev/abc"), None);
}

#[test]
fn node_change_requeues_only_owners_that_select_or_could_select_the_node() {
    let (mut env, mut index) = build_indexed_fleet();
    assert_eq!(
        list_requeued(&index, env.add_node("eu/berlin", "DE", 8)),
        [""; 0]
    );
    assert_eq!(
        list_requeued(&index, env.add_node("eu/nice", "FR", 8)),
        ["all-fr", "unfilled-fr"]
    );
    assert_eq!(
        list_requeued(&index, env.set_node_ready("eu/paris", false)),
        ["all-fr", "one-fr", "unfilled-fr"]
    );
    assert_eq!(
        list_requeued(
            &index,
            env.label_node("eu/nice", "landfall.dev/country", "US")
        ),
        ["all-fr", "all-us", "unfilled-fr"]
    );
    index.remove_owner(&"all-us".into());
    assert_eq!(
        list_requeued(&index, env.set_node_ready("us/austin", false)),
        [""; 0]
    );
}

#[test]
fn freed_resources_requeue_only_owners_that_need_capacity() {
    let (mut env, index) = build_indexed_fleet();
    assert_eq!(
        list_requeued(&index, env.bind_pod("eu/lyon", "unmanaged", 0, 1)),
        [""; 0]
    );
    assert_eq!(
        list_requeued(&index, env.fleet.remove_pod("eu", "shop", "unmanaged-0")),
        ["unfilled-fr"]
    );
    assert_eq!(
        list_requeued(&index, env.fleet.release(&"one-fr".into())),
        ["unfilled-fr"]
    );
}

#[test]
fn pod_change_requeues_its_owner() {
    let (mut env, index) = build_indexed_fleet();
    assert_eq!(
        list_requeued(&index, env.bind_pod("eu/paris", "one-fr", 0, 3)),
        ["one-fr"]
    );
}

#[test]
fn unsynced_member_requeues_no_owner_until_ready() {
    let (mut env, index) = build_indexed_fleet();
    env.set_health("us", MemberHealth::Unsynced);
    assert_eq!(env.add_node("us/dallas", "US", 8), []);
    let requeued = list_requeued(&index, env.set_health("us", MemberHealth::Ready));
    assert!(requeued.contains(&"all-us".to_owned()));
}
