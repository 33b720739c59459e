//! The manifests in config/samples.

use std::fs;

use landfall_lab::*;

use super::{argocd, resolve_repository_path};

#[tokio::test]
async fn every_sample_applies_and_becomes_healthy() {
    let fleet = Fleet::builder(&["eu"]).with_controllers().start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    eu.add_nodes(&["Paris", "Lyon", "Zurich", "New York"]).await;
    fleet.register_member("eu", &[("region", "eu")]).await;
    let _landfall = fleet.start_landfall(&[]).await;
    hub.ensure_namespace("shop").await;
    eu.apply(
        "{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {landfall.dev/tenant: \
         'true'}}}",
    )
    .await;
    eu.apply_in_namespace("shop", build_deployment("billing", 1))
        .await;

    let samples = resolve_repository_path("config/samples");
    let applied = hub
        .kubectl(&[
            "apply",
            "-n",
            "shop",
            "--validate=strict",
            "-o",
            "name",
            "-f",
            &samples,
        ])
        .await
        .expect_success();
    assert!(applied.lines().count() >= fs::read_dir(samples).unwrap().count());
    for object in applied
        .lines()
        .filter(|object| !object.starts_with("fleetrole."))
    {
        wait_until(&format!("Argo CD finds {object} healthy"), async || {
            let object = hub
                .kubectl(&["get", "-n", "shop", "-o", "json", object])
                .await
                .expect_json();
            check_that(
                argocd::evaluate_health(&object).await == "Healthy",
                &object["status"],
            )
        })
        .await;
    }
}
