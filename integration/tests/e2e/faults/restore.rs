//! Restoring the hub from an outdated backup.

use super::*;

/// Strips the fields of `object` that a backup tool does not restore, including UID, generation and
/// status.
pub(super) fn strip_server_fields(mut object: Value) -> Value {
    for field in [
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "managedFields",
    ] {
        object["metadata"].as_object_mut().unwrap().remove(field);
    }
    object.as_object_mut().unwrap().remove("status");
    object
}

#[tokio::test]
async fn outdated_backup_deletes_downgrades_and_grants_nothing() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    fleet.register_all_members().await;
    let (landfall, new_hub) = tokio::join!(
        fleet.start_landfall(&[]),
        fleet.start_extra_cluster("new-hub")
    );
    hub.ensure_namespace("shop").await;
    for name in ["same", "edited"] {
        hub.apply(build_config_map_deployment(name, "1")).await;
        wait_for_config_map(eu, name, "1").await;
    }
    hub.apply(build_view_binding("oncall", &["alice", "bob"]))
        .await;
    wait_for_bound_users(eu, &["alice", "bob"]).await;
    let backup = [
        hub.get("sd", "shop/same").await,
        hub.get("sd", "shop/edited").await,
        hub.get("fleetrolebinding", "oncall").await,
    ];
    for name in ["edited", "later"] {
        hub.apply(build_config_map_deployment(name, "2")).await;
        wait_for_config_map(eu, name, "2").await;
    }
    hub.apply(build_view_binding("oncall", &["alice"])).await;
    wait_for_bound_users(eu, &["alice"]).await;
    landfall.stop().await;

    // Initially the new hub has only the member's Secret.
    let start_time = fleet.now();
    new_hub.ensure_namespace("landfall-system").await;
    new_hub
        .apply(build_member_secret("eu", eu.kubeconfig(), &[]))
        .await;
    let landfall = fleet.spawn_landfall(&new_hub.kubeconfig(), &[]);
    landfall.wait_until_ready().await;
    landfall.wait_until_leader().await;
    let cli = |args: &[&str]| {
        landfall_lab::build_landfall_command(args).env("KUBECONFIG", new_hub.kubeconfig_path())
    };
    let wait_for_orphans = async |expected: &[&str]| {
        wait_until("the orphans are reported", async || {
            let orphans = landfall.get("/api/v1/orphans").await.parse_json();
            let mut names: Vec<_> = as_array(&orphans["items"])
                .iter()
                .map(|orphan| as_str(&orphan["owner"]))
                .collect();
            names.sort();
            check_that(names == expected, &orphans)
        })
        .await;
    };
    wait_for_orphans(&["edited", "later", "same"]).await;
    assert_no_member_writes_for(&fleet, start_time, 1).await;

    new_hub.ensure_namespace("shop").await;
    for object in backup {
        new_hub.create(&strip_server_fields(object)).await;
    }
    new_hub
        .wait_for_condition("sd", "shop/same", "Ready=True")
        .await;
    new_hub
        .wait_for_match("sd", "shop/edited", |edited| {
            find_placement(edited, "eu")["reason"] == "HubBehind"
        })
        .await;
    new_hub
        .wait_for_match("fleetrolebinding", "oncall", |binding| {
            binding["status"]["clusters"][0]["reason"] == "HubBehind"
        })
        .await;
    assert_eq!(
        eu.get("configmap", "shop/edited").await["data"]["value"],
        "2"
    );
    assert_eq!(list_bound_users(eu).await, ["alice"]);
    assert_no_removals(eu);

    // Adopted objects follow edits again. The others require `rollout resume` or `prune`.
    new_hub
        .patch(
            "sd",
            "shop/same",
            json!({"spec": build_config_map_deployment("same", "3")["spec"]}),
        )
        .await;
    wait_for_config_map(eu, "same", "3").await;
    cli(&["rollout", "resume", "edited", "-n", "shop"])
        .await
        .expect_success();
    wait_for_config_map(eu, "edited", "1").await;
    wait_for_orphans(&["later"]).await;
    assert!(
        cli(&["prune", "-A", "--dry-run"])
            .await
            .expect_success()
            .contains("later")
    );
    assert_no_removals(eu);
    // An API server delays the first creates of a new CRD by two seconds.
    new_hub.wait_for_condition("mcl", "eu", "Ready=True").await;
    cli(&["prune", "-A", "--yes"]).await.expect_success();
    eu.wait_for_deletion("configmap", "shop/later").await;
    wait_for_orphans(&[]).await;
    assert_eq!(
        eu.list_writes()
            .iter()
            .filter(|write| write.is_removal() && write.resource == "configmaps")
            .count(),
        1
    );
}
