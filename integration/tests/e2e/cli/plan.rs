//! `landfall plan`, compared with the result of applying the spec.

use std::collections::{BTreeMap, BTreeSet};

use landfall_lab::*;

#[tokio::test]
async fn plan_matches_result_of_apply() {
    let fleet = Fleet::builder(&["de", "fr"])
        .with_controllers()
        .start()
        .await;
    fleet["de"].add_nodes(&["Berlin"]).await;
    fleet["fr"].add_nodes(&["Lyon", "Paris"]).await;
    fleet.register_all_members().await;
    let _server = fleet.start_landfall(&[]).await;
    fleet.hub.ensure_namespace("shop").await;
    fleet
        .hub
        .apply_in_namespace("shop", build_config_map("settings", "1"))
        .await;
    for member in ["de", "fr"] {
        fleet.wait_for_member_condition(member, "Ready=True").await;
    }

    let near_lyon = |count| json!([{"near": {"lat": 45.76, "lon": 4.84}, "count": count}]);
    let mut spec = json!({
        "manifests": [build_deployment("web", 1), build_config_map("notes", "1")],
        "dependencies": [{"kind": "ConfigMap", "name": "settings"}],
        "selectors": near_lyon(1),
        "replicas": "PerNode",
        "rollout": {"maxConcurrent": 2},
    });
    assert_eq!(plan_then_apply(&fleet, &spec).await, ["fr Add"]);
    assert_eq!(plan_then_apply(&fleet, &spec).await, ["fr Keep"]);
    spec["selectors"] = near_lyon(3);
    assert_eq!(
        plan_then_apply(&fleet, &spec).await,
        ["de Add", "fr Change"]
    );
    spec["manifests"] = json!([build_deployment("web", 1)]);
    spec["images"] = json!([{"name": "nginx", "newTag": "1.28"}]);
    assert_eq!(
        plan_then_apply(&fleet, &spec).await,
        ["de Restart", "fr Restart"]
    );
    spec["selectors"] = json!([{"countries": ["FR"]}]);
    assert_eq!(
        plan_then_apply(&fleet, &spec).await,
        ["de Remove", "fr Restart"]
    );

    spec["selectors"] = near_lyon(4);
    let table = run_plan(&fleet, &spec, "table").await.expect_success();
    assert!(
        table.contains("TooFewNodes: 3 of 4 nodes") && table.contains("+berlin-1"),
        "{table}"
    );
    let conflicting = fleet
        .cli(&["plan", "-f", "-"])
        .stdin(build_selective_deployment("shop/rival", spec.clone()).to_string())
        .await;
    assert!(
        conflicting.exit_code == Some(3)
            && conflicting
                .stderr
                .contains("in fr: Deployment/web belongs to"),
        "{}",
        conflicting.stderr
    );
    spec["selectors"] = json!([{"countries": ["Atlantis"]}]);
    let rejected = run_plan(&fleet, &spec, "table").await;
    assert!(
        rejected.exit_code == Some(3) && rejected.stdout.contains("InvalidSpec"),
        "{}",
        rejected.stdout
    );
    spec["selectors"] = json!([{"near": {"lat": 1, "lon": 1}}]);
    let rejected = run_plan(&fleet, &spec, "table").await;
    assert!(
        rejected.exit_code != Some(0) && (rejected.stdout + &rejected.stderr).contains("radiusKm")
    );
}

async fn run_plan(fleet: &Fleet, spec: &Value, format: &str) -> CommandOutput {
    fleet
        .cli(&["plan", "-f", "-", "-o", format])
        .stdin(build_selective_deployment("shop/web", spec.clone()).to_string())
        .await
}

/// Plans and applies `spec`, asserts that the planned objects, nodes and pods match the members,
/// and returns each member's action.
async fn plan_then_apply(fleet: &Fleet, spec: &Value) -> Vec<String> {
    fleet.wait_for_quiescence().await;
    let start_time = fleet.now();
    let before = snapshot_member_objects(fleet).await;
    let plan = run_plan(fleet, spec, "json").await.expect_json();
    assert!(
        fleet.list_writes_since(start_time).is_empty(),
        "plan wrote {:?}",
        fleet.list_writes_since(start_time)
    );

    fleet
        .hub
        .apply(build_selective_deployment("shop/web", spec.clone()))
        .await;
    fleet.wait_for_condition("shop/web", "Ready=True").await;
    let mut predicted = BTreeSet::new();
    for member in as_array(&plan["members"]) {
        let cluster = as_str(&member["cluster"]);
        let nodes: Vec<_> = as_array(&member["nodes"]).iter().map(as_str).collect();
        assert_eq!(member["desiredPods"], nodes.len(), "{plan}");
        wait_until_eq("pods run on the planned nodes", nodes, async || {
            fleet[cluster].list_pod_nodes("shop").await
        })
        .await;
        for object in as_array(&member["objects"]) {
            let key = format!(
                "{cluster} {}/{}",
                as_str(&object["kind"]),
                as_str(&object["name"])
            );
            predicted.insert((key, as_str(&object["action"])));
        }
    }
    wait_until_eq("the planned objects change", predicted, async || {
        diff_snapshots(&before, &snapshot_member_objects(fleet).await)
    })
    .await;
    as_array(&plan["members"])
        .iter()
        .map(|member| {
            format!(
                "{} {}",
                as_str(&member["cluster"]),
                as_str(&member["action"])
            )
        })
        .collect()
}

type Contents = BTreeMap<String, Value>;

async fn snapshot_member_objects(fleet: &Fleet) -> Contents {
    let mut contents = Contents::new();
    for member in &fleet.members {
        for kind in ["Deployment", "ConfigMap"] {
            for object in member
                .list_by_label(&kind.to_lowercase(), "shop", "landfall.dev/fleet")
                .await
            {
                let key = format!("{} {kind}/{}", member.name(), get_name(&object));
                contents.insert(key, json!({"spec": object["spec"], "data": object["data"]}));
            }
        }
    }
    contents
}

fn diff_snapshots(before: &Contents, after: &Contents) -> BTreeSet<(String, &'static str)> {
    let action = |key: &String| match (before.get(key), after.get(key)) {
        (None, _) => Some("Add"),
        (_, None) => Some("Remove"),
        (Some(old), Some(new)) if old["spec"]["template"] != new["spec"]["template"] => {
            Some("Restart")
        }
        (Some(old), Some(new)) => (old != new).then_some("Change"),
    };
    before
        .keys()
        .chain(after.keys())
        .filter_map(|key| Some((key.clone(), action(key)?)))
        .collect()
}
