//! `managementState`, `deletionPolicy`, `adopt`, and two claims on one object.

use landfall_lab::*;

use super::{FLEET, build_west_selector};
use crate::support::scope::pod_spec_mut;

const SETTINGS: (&str, &str) = ("configmap", "settings");

fn build_settings_spec(value: &str) -> Value {
    json!({
        "manifests": [build_config_map("settings", value)],
        "clusters": build_west_selector(),
    })
}

#[test]
fn management_state_suspends_removes_and_restores_objects() {
    FLEET.run_scoped(async |scope| {
        scope.deploy("app", build_settings_spec("hub")).await;
        scope.wait_until_ready("app").await;

        scope
            .patch_spec("app", json!({"managementState": "Unmanaged"}))
            .await;
        wait_until_eq("the placement is Unmanaged", "Unmanaged", async || {
            scope.get_placement("app", "west").await["state"].take()
        })
        .await;
        let start_time = scope.now();
        scope["west"]
            .patch(
                "configmap",
                &scope.object_key("settings"),
                json!({"data": {"value": "manual"}}),
            )
            .await;
        scope.patch_spec("app", build_settings_spec("edited")).await;
        scope
            .hub
            .wait_for_match("sd", &scope.object_key("app"), |app| {
                app["status"]["observedGeneration"] == 3
            })
            .await;
        scope.wait_until_idle().await;
        assert_eq!(scope.list_member_writes(start_time), []);

        scope
            .patch_spec("app", json!({"managementState": "Managed"}))
            .await;
        scope
            .wait_for_field("west", SETTINGS, "/data/value", "edited")
            .await;
        scope
            .patch_spec("app", json!({"managementState": "Removed"}))
            .await;
        scope["west"]
            .wait_for_deletion("configmap", &scope.object_key("settings"))
            .await;
        scope
            .patch_spec("app", json!({"managementState": "Managed"}))
            .await;
        scope
            .wait_for_field("west", SETTINGS, "/data/value", "edited")
            .await;
        scope.wait_until_ready("app").await;
    });
}

#[test]
fn orphans_keep_running_and_can_be_adopted() {
    FLEET.run_scoped(async |scope| {
        scope
            .hub
            .apply_in_namespace(&scope.namespace, build_config_map("settings", "1"))
            .await;
        let mut agent = build_workload("DaemonSet", "agent");
        pod_spec_mut(&mut agent)["volumes"] =
            json!([{"name": "settings", "configMap": {"name": "settings"}}]);
        let spec = json!({
            "manifests": [agent],
            "clusters": build_west_selector(),
            "selectors": [{"cities": ["Paris"]}],
            "deletionPolicy": "Orphan",
        });
        scope
            .hub
            .apply(build_selective_deployment(
                &scope.object_key("old"),
                spec.clone(),
            ))
            .await;
        scope.wait_until_ready("old").await;
        let pods = scope.wait_for_pod_nodes("agent", &["paris"]).await;

        scope.delete_deployment("old").await;
        scope
            .hub
            .apply(build_selective_deployment(&scope.object_key("new"), spec))
            .await;
        scope
            .wait_for_message_fragment("new", "Degraded=True/Conflict", "adopt")
            .await;
        scope.wait_until_idle().await;
        assert_eq!(scope.get_pod_nodes("agent").await, pods);
        scope
            .wait_for_field("west", SETTINGS, "/data/value", "1")
            .await;

        scope
            .patch_spec("new", json!({"adopt": true, "deletionPolicy": "Delete"}))
            .await;
        scope.wait_until_ready("new").await;
        assert_eq!(scope.get_pod_nodes("agent").await, pods);
        scope.delete_deployment("new").await;
        scope.wait_for_pod_nodes("agent", &[]).await;
    });
}

#[test]
fn unowned_object_is_modified_only_with_adopt() {
    FLEET.run_scoped(async |scope| {
        let mut unowned = build_config_map("settings", "external");
        unowned["data"]["extra"] = "kept".into();
        let unowned = scope.apply_to_member("west", unowned).await;
        scope.deploy("app", build_settings_spec("desired")).await;
        scope
            .wait_for_message_fragment("app", "Degraded=True/Conflict", "settings")
            .await;
        assert_eq!(
            scope.get_object("west", "configmap", "settings").await,
            unowned
        );

        scope.patch_spec("app", json!({"adopt": true})).await;
        scope.wait_until_ready("app").await;
        scope
            .wait_for_field(
                "west",
                SETTINGS,
                "/data",
                json!({"value": "desired", "extra": "kept"}),
            )
            .await;
        scope
            .wait_for_field(
                "west",
                SETTINGS,
                "/metadata/uid",
                unowned["metadata"]["uid"].clone(),
            )
            .await;
    });
}

#[test]
fn edit_that_resolves_conflict_is_applied() {
    FLEET.run_scoped(async |scope| {
        scope
            .apply_to_member("west", build_config_map("taken", "external"))
            .await;
        let spec = |name| {
            json!({
                "manifests": [build_config_map("settings", "1"), build_config_map(name, "desired")],
                "clusters": build_west_selector(),
            })
        };
        scope.deploy("app", spec("taken")).await;
        scope
            .wait_for_condition_message("app", "Degraded=True/Conflict")
            .await;
        scope
            .wait_for_field("west", SETTINGS, "/data/value", "1")
            .await;

        scope.deploy("app", spec("renamed")).await;
        scope.wait_until_ready("app").await;
        scope
            .wait_for_field("west", ("configmap", "renamed"), "/data/value", "desired")
            .await;
        scope
            .wait_for_field("west", ("configmap", "taken"), "/data/value", "external")
            .await;
    });
}

#[test]
fn adopt_does_not_override_older_claim() {
    FLEET.run_scoped(async |scope| {
        scope.deploy("first", build_settings_spec("first")).await;
        scope.wait_until_ready("first").await;
        let mut second = build_settings_spec("second");
        second["adopt"] = true.into();
        scope.deploy("second", second).await;
        scope
            .wait_for_message_fragment("second", "Degraded=True/Conflict", "first")
            .await;
        scope.wait_until_idle().await;
        scope
            .wait_for_field("west", SETTINGS, "/data/value", "first")
            .await;

        scope.patch_spec("second", json!({"adopt": false})).await;
        scope.delete_deployment("first").await;
        scope.wait_until_ready("second").await;
        scope
            .wait_for_field("west", SETTINGS, "/data/value", "second")
            .await;
    });
}
