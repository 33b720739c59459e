//! Edits of `selectors` and `clusters`, and of the member labels that `clusters` matches.

use landfall_lab::*;

use super::{
    FLEET, MEMBERS, annotate_member, assert_pods_unchanged, build_member_selector,
    build_rollout_command, deploy_to_all_members, set_member_label, wait_for_blocked_members,
    wait_for_event,
};
use crate::support::{assertions::assert_contains, scope::Scope};

#[test]
fn mistyped_country_is_blocked_until_reverted() {
    FLEET.run_scoped(async |scope| {
        let mut spec = deploy_to_all_members(scope).await;
        let pods = scope.get_pod_nodes("web").await;
        let start_time = scope.now();

        let canary = json!({"matchLabels": {"landfall.dev/cluster": "a"}});
        spec["rollout"] = json!({"stages": [{"clusters": canary, "soak": "10m"}]});
        spec["selectors"] = json!([{"countries": ["FI"]}]);
        scope.deploy("web", spec.clone()).await;
        let message = wait_for_blocked_members(scope, &MEMBERS).await;
        assert_contains(&message, "spec.selectors choose none of its nodes");
        assert_contains(
            &message,
            &format!("landfall rollout approve web -n {}", scope.namespace),
        );
        assert_eq!(
            wait_for_event(scope, "RemovalBlocked").await["type"],
            "Warning"
        );
        let output = build_rollout_command(scope, "status").await;
        assert_eq!(output.exit_code, Some(3));
        assert_contains(&output.stderr, "RemovalBlocked");
        assert_pods_unchanged(scope, &pods).await;
        assert_eq!(scope.list_member_writes(start_time), []);

        spec["selectors"] = json!([{"countries": ["FR"]}]);
        scope.deploy("web", spec).await;
        scope.wait_until_ready("web").await;
        assert_eq!(scope.get_pod_nodes("web").await, pods);
    });
}

#[test]
fn undo_restores_the_selection_and_ends_the_block() {
    FLEET.run_scoped(async |scope| {
        let mut spec = deploy_to_all_members(scope).await;
        let pods = scope.get_pod_nodes("web").await;
        spec["selectors"] = json!([{"cities": ["Paris"]}]);
        scope.deploy("web", spec).await;
        wait_for_blocked_members(scope, &["b", "c"]).await;
        let blocked_pods = scope["b"].list_uids("pods", &scope.namespace).await;
        assert!(blocked_pods.values().all(|uid| pods.contains_key(uid)));

        build_rollout_command(scope, "undo").await.expect_success();
        scope
            .wait_for_condition_message("web", "Degraded=True/RolledBack")
            .await;
        let deployment = scope.hub.get("sd", &scope.object_key("web")).await;
        assert_eq!(deployment["status"]["removals"], Value::Null);
        assert_eq!(deployment["status"]["clusters"], 3);
        scope
            .wait_for_pod_nodes("web", &["paris", "lyon", "lille"])
            .await;
        assert_eq!(
            scope["b"].list_uids("pods", &scope.namespace).await,
            blocked_pods
        );
    });
}

#[test]
fn undo_restores_the_cluster_selector_until_resume() {
    FLEET.run_scoped(async |scope| {
        deploy_to_all_members(scope).await;
        let pods = scope.get_pod_nodes("web").await;
        let edit = json!({"clusters": build_member_selector(scope, "prd")});
        scope.patch_spec("web", edit).await;
        wait_for_blocked_members(scope, &MEMBERS).await;

        build_rollout_command(scope, "undo").await.expect_success();
        let message = scope
            .wait_for_condition_message("web", "Degraded=True/RolledBack")
            .await;
        assert_contains(&message, "the edit of spec.clusters was undone");
        let deployment = scope.hub.get("sd", &scope.object_key("web")).await;
        assert_eq!(deployment["status"]["removals"], Value::Null);
        assert_eq!(deployment["status"]["clusters"], 3);

        build_rollout_command(scope, "resume")
            .await
            .expect_success();
        wait_for_blocked_members(scope, &MEMBERS).await;
        assert_pods_unchanged(scope, &pods).await;
    });
}

#[test]
fn mistyped_cluster_selector_is_blocked_and_drift_is_still_repaired() {
    FLEET.run_scoped(async |scope| {
        deploy_to_all_members(scope).await;
        let pods = scope.get_pod_nodes("web").await;

        scope
            .patch_spec(
                "web",
                json!({"clusters": build_member_selector(scope, "prd")}),
            )
            .await;
        let message = wait_for_blocked_members(scope, &MEMBERS).await;
        assert_contains(&message, "spec.clusters does not match its labels");
        assert_pods_unchanged(scope, &pods).await;

        scope["a"]
            .patch(
                "deployment",
                &scope.object_key("web"),
                json!({"spec": {"replicas": 0}}),
            )
            .await;
        scope
            .wait_for_field("a", ("deployment", "web"), "/spec/replicas", 1)
            .await;
        scope
            .wait_for_pod_nodes("web", &["paris", "lyon", "lille"])
            .await;
    });
}

#[test]
fn blocked_member_without_pods_stays_available() {
    FLEET.run_scoped(async |scope| {
        set_member_label(scope, "a", "prod").await;
        let clusters = build_member_selector(scope, "prod");
        scope
            .deploy(
                "web",
                json!({"manifests": [build_config_map("web", "1")], "clusters": clusters}),
            )
            .await;
        scope.wait_until_ready("web").await;

        set_member_label(scope, "a", "prd").await;
        assert_contains(
            &wait_for_blocked_members(scope, &["a"]).await,
            "no other member",
        );
        scope
            .wait_for_condition_message("web", "Available=True")
            .await;
    });
}

#[test]
fn mistyped_country_applied_during_downtime_removes_nothing() {
    FLEET.run_exclusive(async |fixture| {
        let scope = &Scope::new(&fixture.fleet).await;
        let mut spec = deploy_to_all_members(scope).await;
        let pods = scope.get_pod_nodes("web").await;

        // Only one member syncs at first, and one removal alone is within the limit.
        assert!(fixture.landfall.stop().await.success());
        spec["selectors"] = json!([{"countries": ["FI"]}]);
        scope.deploy("web", spec).await;
        fixture.proxies[1].refuse_connections();
        fixture.proxies[2].refuse_connections();
        fixture.landfall.restart().await;
        for member in ["b", "c"] {
            scope.wait_for_member_condition(member, "Ready=False").await;
        }
        assert_pods_unchanged(scope, &pods).await;

        fixture.proxies[1].clear_faults();
        fixture.proxies[2].clear_faults();
        wait_for_blocked_members(scope, &MEMBERS).await;
        assert_pods_unchanged(scope, &pods).await;
        scope.delete_deployment("web").await;
    });
}

#[test]
fn plan_predicts_blocked_removals() {
    FLEET.run_scoped(async |scope| {
        let mut spec = deploy_to_all_members(scope).await;
        spec["selectors"][0]["nodes"] = json!({"matchLabels": {"case": scope.namespace}});
        let run_plan = async |spec: &Value| {
            let manifest = build_selective_deployment(&scope.object_key("web"), spec.clone());
            let output = scope
                .cli(&["plan", "-f", "-", "-o", "json"])
                .stdin(manifest.to_string())
                .await;
            let plan: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
            let reasons = as_array(&plan["members"])
                .iter()
                .map(|member| member["blocked"]["reason"].clone());
            (output.exit_code, reasons.collect::<Value>())
        };

        spec["selectors"][0]["cities"] = json!(["Paris", "Lyon"]);
        assert_eq!(run_plan(&spec).await, (Some(0), json!([null, null, null])));

        spec["selectors"][0]["cities"] = json!(["Paris"]);
        assert_eq!(
            run_plan(&spec).await,
            (Some(3), json!([null, "RemovalBlocked", "RemovalBlocked"]))
        );
        scope.deploy("web", spec).await;
        wait_for_blocked_members(scope, &["b", "c"]).await;
    });
}

#[test]
fn second_removal_within_ten_minutes_is_blocked() {
    FLEET.run_scoped(async |scope| {
        deploy_to_all_members(scope).await;

        set_member_label(scope, "c", "retired").await;
        let pods = scope.wait_for_pod_nodes("web", &["paris", "lyon"]).await;
        assert_contains(
            as_str(&wait_for_event(scope, "RemovalAdmitted").await["message"]),
            "from c",
        );

        set_member_label(scope, "b", "retired").await;
        assert_contains(
            &wait_for_blocked_members(scope, &["b"]).await,
            "rollout.maxRemovals",
        );
        assert_pods_unchanged(scope, &pods).await;

        scope
            .patch_spec("web", json!({"rollout": {"maxRemovals": "100%"}}))
            .await;
        scope.wait_for_pod_nodes("web", &["paris"]).await;
    });
}

#[test]
fn removal_waits_for_rollout_and_undo_cancels_it() {
    FLEET.run_scoped(async |scope| {
        let mut spec = deploy_to_all_members(scope).await;
        let canary = json!({"matchLabels": {"landfall.dev/cluster": "a"}});
        spec["rollout"] = json!({"stages": [{"clusters": canary, "soak": "10m"}]});
        spec["selectors"] = json!([{"cities": ["Paris", "Lyon"]}]);
        let pod_uids = scope["c"].list_uids("pods", &scope.namespace).await;
        scope.deploy("web", spec).await;
        wait_until_eq("the removal waits", "AwaitingRollout", async || {
            scope.get_placement("web", "c").await["reason"].take()
        })
        .await;

        build_rollout_command(scope, "undo").await.expect_success();
        scope
            .wait_for_condition_message("web", "Progressing=False/RolledBack")
            .await;
        let pods = scope
            .wait_for_pod_nodes("web", &["paris", "lyon", "lille"])
            .await;
        assert_pods_unchanged(scope, &pods).await;
        assert_eq!(
            scope["c"].list_uids("pods", &scope.namespace).await,
            pod_uids
        );
    });
}

#[test]
fn move_removes_last_member_only_after_replacement_is_available() {
    FLEET.run_scoped(async |scope| {
        scope.add_city_nodes("a", &["Paris"]).await;
        scope.add_city_nodes("b", &["Berlin"]).await;
        scope.wait_for_node_count(2).await;
        let build_spec = |country| {
            let selectors = json!([{"countries": [country]}]);
            json!({"manifests": [build_deployment("web", 1)], "selectors": selectors})
        };
        scope.deploy("web", build_spec("FR")).await;
        scope.wait_until_ready("web").await;

        scope["b"]
            .set_node_cordoned(&scope.node_name("berlin"), true)
            .await;
        scope.deploy("web", build_spec("DE")).await;
        let pods = scope.wait_for_pod_nodes("web", &["paris", ""]).await;
        assert_pods_unchanged(scope, &pods).await;
        assert_eq!(
            scope.get_placement("web", "a").await["reason"],
            "AwaitingReplacement"
        );

        scope["b"]
            .set_node_cordoned(&scope.node_name("berlin"), false)
            .await;
        scope.wait_for_pod_nodes("web", &["berlin"]).await;
        scope.wait_until_ready("web").await;
    });
}

#[test]
fn relabelled_member_keeps_workload_while_held() {
    FLEET.run_exclusive(async |fixture| {
        let scope = &Scope::new(&fixture.fleet).await;
        deploy_to_all_members(scope).await;
        let pods = scope.get_pod_nodes("web").await;

        annotate_member(scope, "c", json!({"landfall.dev/hold": "true"})).await;
        set_member_label(scope, "c", "retired").await;
        wait_until_eq("the member is held", "Held", async || {
            scope.get_placement("web", "c").await["reason"].take()
        })
        .await;
        assert_pods_unchanged(scope, &pods).await;

        annotate_member(scope, "c", json!({"landfall.dev/hold": null})).await;
        scope.wait_for_pod_nodes("web", &["paris", "lyon"]).await;
    });
}

#[test]
fn stopping_existing_workload_is_blocked() {
    FLEET.run_scoped(async |scope| {
        let mut web = build_deployment("web", 1);
        let expression = json!({"key": "case", "operator": "In", "values": [scope.namespace]});
        let required = json!({"nodeSelectorTerms": [{"matchExpressions": [expression]}]});
        web["spec"]["template"]["spec"]["affinity"] = json!({
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required},
        });
        for (member, city) in [("a", "Paris"), ("b", "Berlin")] {
            scope.add_city_nodes(member, &[city]).await;
            scope.apply_to_member(member, web.clone()).await;
        }
        scope.wait_for_pod_nodes("web", &["paris", "berlin"]).await;
        let start_time = scope.now();

        let existing = json!([{"kind": "Deployment", "name": "web"}]);
        let spec = json!({"existing": existing, "selectors": [{"countries": ["FR"]}]});
        scope.deploy("web", spec).await;
        assert_contains(
            &wait_for_blocked_members(scope, &["b"]).await,
            "spec.existing",
        );
        scope.wait_until_idle().await;
        let mut writes = scope["b"].list_writes_since(start_time);
        writes.retain(|write| write.namespace == scope.namespace);
        assert_eq!(writes, []);

        scope.approve_removals("web").await;
        scope.wait_for_pod_nodes("web", &["paris", ""]).await;
        scope.wait_until_ready("web").await;
    });
}
