//! Wrapped Secrets, `allowPrivileged`, `maxPods` and `--default-restricted`.

use landfall_lab::*;

use super::{FLEET, deploy_spec, grant_placement, wait_until_forbidden};
use crate::support::shared_fleet::Fixture;

#[test]
fn wrapped_secret_reaches_members_without_appearing_in_the_spec() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let input = "{apiVersion: v1, kind: Secret, metadata: {name: db}, data: {key: c2VjcmV0}}";
        fleet.hub.ensure_namespace("wrapped").await;
        for format in ["yaml", "json"] {
            let wrap = ["wrap", "app", "-n", "wrapped", "-f", "-", "-o", format];
            let output = build_landfall_command(&wrap).stdin(input).await;
            let apply = fleet.hub.kubectl(&["apply", "-f", "-"]);
            apply.stdin(output.expect_success()).await.expect_success();
            let stored = fleet.hub.get("sd", "wrapped/app").await;
            assert!(!stored.to_string().contains("c2VjcmV0"), "{stored}");
        }
        let copy = fleet["eu"].wait_for_object("secret", "wrapped/db").await;
        assert_eq!(copy["data"]["key"], "c2VjcmV0");
    });
}

#[test]
fn external_ips_and_system_priority_need_allow_privileged() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let eu = &fleet["eu"];
        let service = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "web"},
            "spec": {"ports": [{"port": 80}], "externalIPs": ["192.0.2.1"]},
        });
        deploy_spec(fleet, "elevated/service", json!({"manifests": [service]})).await;
        let template = json!({"spec": {"priorityClassName": "system-node-critical"}});
        let spec = json!({
            "manifests": [build_deployment("web", 1)],
            "overrides": [{"mergePatch": {"spec": {"template": template}}}],
        });
        deploy_spec(fleet, "elevated/web", spec).await;
        wait_until_forbidden(fleet, "elevated/service", "externalIPs").await;
        wait_until_forbidden(fleet, "elevated/web", "system-node-critical").await;
        assert!(!eu.exists("namespace", "elevated").await);

        grant_placement(fleet, "elevated", json!({"allowPrivileged": true})).await;
        eu.wait_for_object("service", "elevated/web").await;
        eu.wait_for_object("deployment", "elevated/web").await;
    });
}

#[test]
fn autoscaler_does_not_hide_replicas_from_max_pods() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let eu = &fleet["eu"];
        // The member's own namespace blocks the tenant until the binding, with its limit, applies.
        eu.ensure_namespace("quota").await;
        grant_placement(fleet, "quota", json!({"maxPods": 5})).await;
        let deploy_autoscaled = async |name, api_version, replicas| {
            let target = json!({"apiVersion": api_version, "kind": "Deployment", "name": name});
            let autoscaler = json!({
                "apiVersion": "autoscaling/v2",
                "kind": "HorizontalPodAutoscaler",
                "metadata": {"name": name},
                "spec": {"scaleTargetRef": target, "maxReplicas": 5},
            });
            let spec = json!({"manifests": [build_deployment(name, replicas), autoscaler]});
            deploy_spec(fleet, &format!("quota/{name}"), spec).await;
        };
        for (name, api_version) in [("other-group", "example.com/v1"), ("apps", "apps/v1")] {
            deploy_autoscaled(name, api_version, 500).await;
            let key = format!("quota/{name}");
            wait_until_forbidden(fleet, &key, "requests 50").await;
            assert!(!eu.exists("deployment", &key).await);
        }
        deploy_autoscaled("within", "apps/v1", 2).await;
        eu.wait_for_object("deployment", "quota/within").await;
    });
}

#[tokio::test]
async fn default_restricted_admits_only_bound_tenants() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    fleet
        .register_member("eu", &[("landfall.dev/restricted", "false")])
        .await;
    let _landfall = fleet.start_landfall(&["--default-restricted"]).await;
    let spec = json!({"manifests": [build_config_map("settings", "a")]});
    deploy_spec(&fleet, "shop/settings", spec).await;
    wait_until_forbidden(&fleet, "shop/settings", "the member is restricted").await;
    assert!(!fleet["eu"].exists("namespace", "shop").await);

    grant_placement(&fleet, "shop", json!({})).await;
    fleet["eu"]
        .wait_for_object("configmap", "shop/settings")
        .await;
}
