//! `landfall join` and `landfall leave`, using the ServiceAccount that `join` creates.

use landfall_lab::*;

use crate::{
    access::{
        build_binding, build_fleet_role, is_allowed, list_unconverged_grants,
        wait_for_binding_ready, wait_until_allowed, wait_until_denied,
    },
    support::assertions::has_selection_label,
};

fn build_join_command(fleet: &Fleet, name: &str, context: &str, flags: &[&str]) -> Cmd {
    fleet
        .cli(&["join", name, "--member-context", context])
        .args(flags)
}

#[tokio::test]
async fn member_lifecycle_from_join_to_leave() {
    let fleet = Fleet::builder(&["eu", "edge"]).start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    let edge = &fleet["edge"];
    tokio::join!(eu.start_base_controllers(), edge.start_controllers());
    eu.add_node(Node::new("unlocated")).await;
    edge.add_nodes(&["Paris", "Lyon"]).await;
    let proxy = edge.start_proxy();

    // `join` works before Landfall has ever run.
    build_join_command(
        &fleet,
        "eu",
        "eu",
        &["--label=env=prod", "--location=48.85,2.35"],
    )
    .await
    .expect_success();
    let landfall = fleet.start_landfall(&[]).await;
    fleet.wait_for_member_condition("eu", "Ready=True").await;
    let secret = hub.get("secret", "landfall-system/eu").await;
    build_join_command(&fleet, "eu", "eu", &[])
        .await
        .expect_success();
    assert_eq!(
        hub.get("secret", "landfall-system/eu").await,
        secret,
        "join is idempotent"
    );
    for (name, context, flags, expected_fragment) in [
        ("again", "eu", &[][..], "already joined as eu"),
        ("eu", "edge", &[], "--replace"),
        ("Edge", "edge", &[], "lower-case"),
        ("edge", "nowhere", &[], "no context nowhere"),
        ("edge", "edge", &["--server=http://127.0.0.1:1"], "https://"),
        ("edge", "edge", &["--label=a=b c"], "metadata.labels"),
        ("edge", "edge", &["--location=95,0"], "--location"),
        (
            "edge",
            "edge",
            &["--no-access", "--extra-kind=Widget.example.com"],
            "does not serve",
        ),
    ] {
        let stderr = build_join_command(&fleet, name, context, flags)
            .await
            .expect_failure();
        assert!(stderr.contains(expected_fragment), "{stderr}");
    }
    assert!(
        !edge.exists("namespace", "landfall-system").await,
        "a rejected join creates nothing"
    );
    build_join_command(
        &fleet,
        "edge",
        "edge",
        &[
            "--no-access",
            "--server",
            &proxy.url(),
            "--extra-kind=LimitRange",
        ],
    )
    .await
    .expect_success();

    hub.ensure_namespace("shop").await;
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    });
    let in_france = json!([{"countries": ["FR"]}]);
    hub.apply(build_selective_deployment(
        "shop/web",
        json!({"manifests": [build_deployment("web", 1), claim], "selectors": in_france}),
    ))
    .await;
    hub.apply(build_fleet_role("reader", &["get"])).await;
    hub.apply(build_binding("ann", json!({}))).await;
    wait_until_allowed(eu, "ann", "get", "shop").await;
    assert_no_access_member_runs_only_workloads(&fleet).await;

    eu.apply_in_namespace("shop", build_deployment("unowned", 1))
        .await;
    let existing = json!([{"kind": "Deployment", "name": "unowned"}]);
    hub.apply(build_selective_deployment(
        "shop/unowned",
        json!({"existing": existing, "selectors": in_france}),
    ))
    .await;
    eu.wait_for_match("deployment", "shop/unowned", |actual| {
        has_selection_label(&actual["spec"]["template"]["spec"]["nodeSelector"])
    })
    .await;
    assert_purge_deletes_only_owned_objects(&fleet).await;

    build_join_command(&fleet, "edge", "edge", &["--server", &proxy.url()])
        .await
        .expect_success();
    wait_until_allowed(edge, "ann", "get", "shop").await;
    wait_for_binding_ready(&fleet, "ann", "True").await;
    proxy.refuse_connections();
    fleet.wait_for_member_condition("edge", "Ready=False").await;
    hub.kubectl(&["delete", "fleetrolebinding", "ann"])
        .await
        .expect_success();
    assert!(
        fleet
            .cli(&["leave", "edge", "--purge"])
            .await
            .expect_failure()
            .contains("nothing was changed")
    );
    let leave_output = fleet.cli(&["leave", "edge"]).await;
    assert!(
        leave_output.stderr.contains("--forget"),
        "{}",
        leave_output.stderr
    );
    fleet
        .wait_for_member_condition("edge", "Ready=False/Unregistered")
        .await;
    assert_eq!(
        list_unconverged_grants(&landfall).await,
        ["ann Deleted edge"]
    );
    assert!(
        fleet
            .cli(&["leave", "edge", "--forget"])
            .await
            .stderr
            .contains("never confirmed that the grant ann was revoked")
    );
    hub.wait_for_deletion("mcl", "edge").await;
    assert!(edge.exists("deployment", "shop/web").await);
    assert!(
        fleet
            .cli(&["leave", "edge"])
            .await
            .expect_failure()
            .contains("there is no member edge")
    );
}

async fn assert_no_access_member_runs_only_workloads(fleet: &Fleet) {
    let edge = &fleet["edge"];
    wait_until_eq("a pod runs", 1, async || {
        edge.list_ready_pods("shop").await.len()
    })
    .await;
    let city = edge.list_pod_nodes("shop").await[0].replace("-1", "");
    fleet
        .hub
        .patch(
            "sd",
            "shop/web",
            json!({"spec": {"exclude": [{"cities": [city]}]}}),
        )
        .await;
    wait_until("the pod moves to the other node", async || {
        edge.list_pod_nodes("shop")
            .await
            .iter()
            .any(|node| !node.starts_with(&city))
    })
    .await;
    fleet
        .hub
        .patch("sd", "shop/web", json!({"spec": {"exclude": null}}))
        .await;

    fleet.wait_for_member_condition("edge", "Ready=True").await;
    assert!(
        wait_for_binding_ready(fleet, "ann", "False/NoAccess")
            .await
            .contains("edge")
    );
    assert!(!is_allowed(edge, "ann", "get", "shop").await);
    let account = "--as=system:serviceaccount:landfall-system:landfall-default";
    for (request, response) in [
        (["list", "rolebindings"], "no"),
        (["create", "roles"], "no"),
        (["patch", "limitranges"], "yes"),
    ] {
        assert_eq!(
            edge.kubectl(&["auth", "can-i", account, "-A"])
                .args(request)
                .await
                .stdout
                .trim(),
            response
        );
    }
    let rejected: Vec<_> = edge
        .list_writes()
        .into_iter()
        .filter(|write| write.code == 403)
        .collect();
    assert!(rejected.is_empty(), "{rejected:?}");
    fleet.hub.apply(build_binding("bob", json!({}))).await;
    wait_for_binding_ready(fleet, "bob", "False/NoAccess").await;
    fleet
        .hub
        .kubectl(&["delete", "fleetrolebinding", "bob"])
        .await
        .expect_success();
    assert!(fleet.hub.get("mcl", "edge").await["status"]["pendingRevocations"].is_null());
}

async fn assert_purge_deletes_only_owned_objects(fleet: &Fleet) {
    let eu = &fleet["eu"];
    fleet
        .register_kubeconfig("duplicate", eu.kubeconfig(), &[])
        .await;
    fleet
        .wait_for_member_condition("duplicate", "Ready=False/Duplicate")
        .await;
    assert!(
        fleet
            .cli(&["leave", "duplicate", "--purge"])
            .await
            .expect_failure()
            .contains("also the member eu")
    );
    fleet.cli(&["leave", "duplicate"]).await.expect_success();

    fleet
        .cli(&["leave", "eu", "--purge"])
        .await
        .expect_success();
    assert!(!fleet.hub.exists("secret", "landfall-system/eu").await);
    wait_until_denied(eu, "ann", "get", "shop").await;
    eu.wait_for_deletion("serviceaccount", "landfall-system/landfall-default")
        .await;
    eu.wait_for_deletion("clusterrolebinding", "landfall-default")
        .await;
    assert!(!eu.exists("deployment", "shop/web").await && eu.exists("pvc", "shop/data").await);
    for (kind, key) in [("deployment", "shop/unowned"), ("node", "unlocated")] {
        let retained = eu.get(kind, key).await;
        assert!(
            !retained.is_null() && !retained.to_string().contains("select.landfall.dev"),
            "{retained}"
        );
    }
    fleet.hub.wait_for_deletion("mcl", "eu").await;
}
