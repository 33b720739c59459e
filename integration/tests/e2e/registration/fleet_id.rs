//! `join` and `leave` take the fleet id from the hub.

use landfall_lab::*;

#[tokio::test]
async fn purge_deletes_only_objects_of_recorded_fleet_id() {
    let fleet = Fleet::builder(&["eu", "us"]).start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    let us = &fleet["us"];
    fleet.register_all_members().await;
    let landfall = fleet.start_landfall(&["--fleet-id=prod"]).await;
    hub.ensure_namespace("shop").await;
    hub.apply(build_selective_deployment(
        "shop/owned",
        json!({"manifests": [build_config_map("owned", "a")]}),
    ))
    .await;
    let mut unowned = build_config_map("unowned", "a");
    unowned["metadata"]["labels"] = json!({"landfall.dev/fleet": "default"});
    for member in [eu, us] {
        member.wait_for_object("configmap", "shop/owned").await;
        member.apply_in_namespace("shop", unowned.clone()).await;
        hub.wait_for_match("mcl", member.name(), |record| {
            record["status"]["fleetId"] == "prod"
        })
        .await;
    }
    let get_existence = async |member: &Cluster| {
        (
            member.exists("configmap", "shop/owned").await,
            member.exists("configmap", "shop/unowned").await,
        )
    };
    let assert_purge_rejected = async |name, flags: &[&str], expected_fragment| {
        let stderr = fleet
            .cli(&["leave", name, "--purge"])
            .args(flags)
            .await
            .expect_failure();
        assert!(stderr.contains(expected_fragment), "{stderr}");
        let secret = hub.get("secret", &format!("landfall-system/{name}")).await;
        assert!(!secret.is_null() && !secret.to_string().contains("leaving"));
        assert_eq!(get_existence(&fleet[name]).await, (true, true));
    };

    assert_purge_rejected(
        "eu",
        &["--fleet-id=default"],
        "fleet id is prod, not default",
    )
    .await;
    fleet
        .cli(&["leave", "eu", "--purge"])
        .await
        .expect_success();
    assert_eq!(get_existence(eu).await, (false, true));
    hub.wait_for_deletion("mcl", "eu").await;

    // Simulate a MemberCluster written by a version that did not record `fleetId`.
    landfall.stop().await;
    let clear_fleet_id = r#"--patch={"status":{"fleetId":null}}"#;
    hub.kubectl(&[
        "patch",
        "mcl",
        "us",
        "--subresource=status",
        "--type=merge",
        clear_fleet_id,
    ])
    .await
    .expect_success();
    assert_purge_rejected("us", &[], "no fleet id on record").await;
    fleet
        .cli(&["leave", "us", "--purge", "--fleet-id=prod"])
        .await
        .expect_success();
    assert_eq!(get_existence(us).await, (false, true));
}

#[tokio::test]
async fn agent_manifests_use_fleet_id_of_hub() {
    let fleet = Fleet::builder(&[]).start().await;
    let port = Port::reserve();
    let build_join_command = |name| {
        fleet.cli(&[
            "join",
            name,
            "--agent",
            "--image=agent",
            "--hub-url",
            &format!("https://{port}"),
        ])
    };
    let default_output = build_join_command("first").await;
    assert!(
        default_output.stderr.contains("no fleet id on record"),
        "{}",
        default_output.stderr
    );
    assert!(
        default_output
            .expect_success()
            .contains("--fleet-id=default")
    );

    // Before any MemberCluster exists, the fleet id comes from the chart's Deployment.
    let mut installed = build_deployment("landfall", 1);
    installed["metadata"]["labels"] = json!({"app.kubernetes.io/name": "landfall"});
    installed["spec"]["template"]["spec"]["containers"] = json!([
        {"name": "landfall", "image": "landfall", "args": ["run", "--fleet-id=prod"]},
    ]);
    fleet
        .hub
        .apply_in_namespace("landfall-system", installed)
        .await;
    assert!(
        build_join_command("first")
            .await
            .expect_success()
            .contains("--fleet-id=prod")
    );
    fleet
        .hub
        .delete("deployment", "landfall-system/landfall")
        .await;

    let _landfall = fleet.start_landfall(&["--fleet-id=prod"]).await;
    fleet
        .hub
        .wait_for_match("mcl", "first", |record| {
            record["status"]["fleetId"] == "prod"
        })
        .await;
    assert!(
        build_join_command("second")
            .args(["--fleet-id=test"])
            .await
            .expect_failure()
            .contains("fleet id is prod, not test")
    );
    assert!(!fleet.hub.exists("secret", "landfall-system/second").await);
    assert!(
        build_join_command("second")
            .await
            .expect_success()
            .contains("--fleet-id=prod")
    );
}
