//! Starts the fleet against which web/test/page.js runs in headless Chromium.

use landfall_lab::*;

use super::resolve_repository_path;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[tokio::test]
async fn map_works_in_chromium_and_escapes_markup() {
    let fleet = Fleet::builder(&["eu"])
        .with_controllers()
        .with_user("unprivileged", &[])
        .start()
        .await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    eu.add_nodes(&["Paris", "Berlin"]).await;
    eu.add_node(
        Node::new("lyon-1")
            .coordinates(45.76, 4.84)
            .annotation("landfall.dev/city", MARKUP),
    )
    .await;
    fleet.register_member("eu", &[("env", "prod")]).await;
    fleet.register_kubeconfig("broken", MARKUP, &[]).await;
    let landfall = fleet.start_landfall(&[]).await;

    hub.ensure_namespace("shop").await;
    let selectors = json!([{"countries": ["FR"]}, {"cities": [MARKUP]}]);
    let rollout = json!({"stages": [{"clusters": {"matchLabels": {"ring": "canary"}}}]});
    hub.apply(build_selective_deployment(
        "shop/web",
        json!({
            "manifests": [build_deployment("web", 1)],
            "selectors": selectors,
            "rollout": rollout,
        }),
    ))
    .await;
    hub.apply(build_selective_deployment(
        "shop/typo",
        json!({
            "manifests": [build_deployment("typo", 1)],
            "selectors": [{"countries": [MARKUP]}],
        }),
    ))
    .await;
    hub.apply(json!({
        "apiVersion": "landfall.dev/v1alpha1",
        "kind": "FleetRoleBinding",
        "metadata": {"name": "oncall"},
        "spec": {
            "roleRef": {"kind": "ClusterRole", "name": "view"},
            "subjects": [{"kind": "User", "name": MARKUP}],
            "clusters": {},
            "clusterWide": true,
        },
    }))
    .await;
    fleet.wait_for_condition("shop/web", "Ready=True").await;

    let lab = json!({
        "url": landfall.url(),
        "pid": landfall.pid(),
        "admin": hub.token("admin"),
        "unprivileged": hub.token("unprivileged"),
        "markup": MARKUP,
        "kubectl": find_tool("kubectl"),
    });
    let page = Cmd::new(find_tool("node")).args([resolve_repository_path("web/test/page.js")]);
    page.env("LAB", lab.to_string())
        .env("KUBECONFIG", fleet.write_kubeconfig())
        .await
        .expect_success();
}
