//! The CLI against the chart's Service and certificate, through the hub's real service proxy.

use landfall_lab::*;

use super::discovery::{
    build_command_with_kubeconfig, list_dashboard_namespaces, list_visible_namespaces,
};
use crate::install::release::{KEY, Release};

#[tokio::test]
async fn chart_roles_reach_service_with_token_or_certificate() {
    let fleet = Fleet::builder(&["eu"]).with_pod_network().start().await;
    let hub = &fleet.hub;
    let (_release, ()) = tokio::join!(
        Release::install(&fleet, &[]),
        hub.start_endpoint_controllers()
    );
    fleet["eu"].add_nodes(&["Paris"]).await;
    fleet.register_all_members().await;
    for namespace in ["bank", "shop"] {
        hub.ensure_namespace(namespace).await;
        hub.apply(build_web_deployment(namespace, "1")).await;
    }
    for binding in [
        "clusterrolebinding viewer --clusterrole=landfall-viewer --user=alice",
        "rolebinding tenant -n shop --clusterrole=landfall-tenant --user=bob",
        "rolebinding clients -n landfall-system --role=landfall-client --user=alice --user=bob",
    ] {
        hub.kubectl(&["create"])
            .args(binding.split(' '))
            .await
            .expect_success();
    }
    // Neither user may read the endpoint Lease, and neither has the chart's CA.
    let by_token = |user| build_command_with_kubeconfig(&fleet, hub.kubeconfig_for_user(user));
    let by_certificate = |user| {
        build_command_with_kubeconfig(
            &fleet,
            hub.kubeconfig()
                .with_certificate(&hub.issue_client_certificate(user, "staff")),
        )
    };

    wait_until(
        "the error reports that the Service has no endpoints",
        async || {
            let error = by_token("bob").args(["status"]).await.expect_failure();
            check_that(
                error.contains("the hub did not proxy the request")
                    && error.contains("no endpoints"),
                error,
            )
        },
    )
    .await;
    hub.create_loopback_pod(&hub.get("deploy", KEY).await).await;
    hub.wait_for_match("endpoints", KEY, |endpoints| {
        !as_array(&endpoints["subsets"]).is_empty()
    })
    .await;
    for namespace in ["bank", "shop"] {
        fleet
            .wait_for_condition(&format!("{namespace}/web"), "Ready=True")
            .await;
    }

    for viewer in [by_token("alice"), by_certificate("alice"), fleet.cli(&[])] {
        assert_eq!(list_visible_namespaces(viewer).await, ["bank", "shop"]);
    }
    for (tenant, value) in [(by_token("bob"), "2"), (by_certificate("bob"), "3")] {
        assert_eq!(list_visible_namespaces(tenant.clone()).await, ["shop"]);
        assert!(
            tenant
                .clone()
                .args(["status", "-n", "bank"])
                .await
                .expect_failure()
                .contains("\"bob\" may not list")
        );
        assert_eq!(
            list_dashboard_namespaces(&fleet, tenant.clone()).await,
            ["shop"]
        );
        assert_plan_and_watch_work(&fleet, tenant, value).await;
    }
    assert!(
        by_token("carol")
            .args(["status"])
            .await
            .expect_failure()
            .contains("cannot list resource \"services\"")
    );
}

fn build_web_deployment(namespace: &str, value: &str) -> Value {
    build_selective_deployment(
        &format!("{namespace}/web"),
        json!({"manifests": [build_config_map("web", value)]}),
    )
}

/// Exercises a POST and an event stream, which a proxy may handle differently from a GET.
/// `revision` is the next revision number.
async fn assert_plan_and_watch_work(fleet: &Fleet, tenant: Cmd, revision: &str) {
    let edited = build_web_deployment("shop", revision);
    let plan = tenant
        .clone()
        .args(["plan", "-f", "-", "-o", "json"])
        .stdin(edited.to_string())
        .await
        .expect_json();
    assert_eq!(plan["members"][0]["action"], "Change", "{plan}");

    let watch = tenant
        .args(["status", "web", "-n", "shop", "--watch"])
        .spawn();
    watch.wait_for_log(": Ready").await;
    fleet.hub.apply(edited).await;
    watch
        .wait_for_log(&format!("revision {revision}: Ready"))
        .await;
    assert!(
        !watch.read_log().contains("trying again"),
        "{}",
        watch.read_log()
    );
}
