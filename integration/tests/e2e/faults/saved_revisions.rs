//! Saved revisions: any permitted size, failed saves, and restores that assign new UIDs.

use std::iter::repeat_with;

use base64::prelude::*;

use super::{restore::strip_server_fields, *};

async fn list_revision_secrets(hub: &Cluster) -> Vec<Value> {
    hub.list_by_label("secret", "shop", "landfall.dev/revision")
        .await
}

/// Waits until the status names `revision` as completed, and so as saved.
async fn wait_for_completion(hub: &Cluster, revision: u32) -> Value {
    hub.wait_for_match("sd", "shop/web", |actual| {
        let rollout = &actual["status"]["rollout"];
        actual["status"]["revision"] == revision && rollout["completed"] == rollout["digest"]
    })
    .await
}

/// Edits `shop/web` so that the member rejects it, and waits for the rollback to the saved
/// revision.
async fn assert_rollback_succeeds(hub: &Cluster) {
    let manifests = [
        build_config_map("web", "2"),
        build_config_map("invalid", "1"),
    ];
    let mut spec = json!({"manifests": manifests, "rollout": {"onFailure": "Rollback"}});
    spec["manifests"][1]["data"] = json!({"invalid key": ""});
    hub.patch("sd", "shop/web", json!({"spec": spec})).await;
    hub.wait_for_match("sd", "shop/web", |actual| {
        actual["status"]["rollout"]["phase"] == "RolledBack"
    })
    .await;
}

#[tokio::test]
async fn revision_larger_than_one_secret_is_rolled_back_to_after_a_restart() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let hub = &fleet.hub;
    fleet.register_all_members().await;
    let mut landfall = fleet.start_landfall(&[]).await;
    hub.ensure_namespace("shop").await;
    // Random data does not compress, so the revision needs three parts and an index.
    let mut dependencies = Vec::new();
    for index in 0..4 {
        let data: Vec<_> = repeat_with(|| fastrand::u8(..)).take(600_000).collect();
        let name = format!("data-{index}");
        hub.create(&json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "namespace": "shop"},
            "data": {"value": BASE64_STANDARD.encode(data)},
        }))
        .await;
        dependencies.push(json!({"kind": "Secret", "name": name}));
    }
    let mut deployment = build_config_map_deployment("web", "1");
    deployment["spec"]["dependencies"] = dependencies.into();
    hub.apply(deployment).await;
    wait_for_completion(hub, 1).await;
    let secret_count = list_revision_secrets(hub).await.len();
    assert!(secret_count >= 4, "{secret_count} revision Secrets");

    landfall.stop().await;
    let restart = async {
        hub.wait_for_match("sd", "shop/web", |actual| {
            actual["metadata"]["generation"] == 2
        })
        .await;
        landfall.restart().await;
    };
    tokio::join!(assert_rollback_succeeds(hub), restart);
    wait_for_config_map(&fleet["eu"], "web", "1").await;

    hub.delete("sd", "shop/web").await;
    hub.wait_for_deletion("sd", "shop/web").await;
    assert_eq!(list_revision_secrets(hub).await.len(), 0);
}

#[tokio::test]
async fn rejected_or_conflicting_save_is_retried_and_not_recorded() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let hub = &fleet.hub;
    fleet.register_all_members().await;
    let proxy = hub.start_proxy();
    proxy.fail_writes("/namespaces/shop/secrets", 403, &[]);
    let landfall = fleet.spawn_landfall(&proxy.kubeconfig(), &[]);
    landfall.wait_until_ready().await;
    hub.ensure_namespace("shop").await;
    hub.apply(build_config_map_deployment("web", "1")).await;
    fleet.wait_for_condition("shop/web", "Ready=True").await;
    assert_eq!(
        hub.get("sd", "shop/web").await["status"]["rollout"]["completed"],
        Value::Null
    );
    proxy.clear_faults();
    wait_for_completion(hub, 1).await;
    let name = get_name(&list_revision_secrets(hub).await[0]).to_owned();
    let key = format!("shop/{name}");

    // A user's Secret takes the name that revision 1 needs when it becomes the target again.
    hub.apply(build_config_map_deployment("web", "2")).await;
    hub.wait_for_deletion("secret", &key).await;
    let metadata = json!({"name": name, "namespace": "shop"});
    let foreign = hub
        .create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))
        .await;
    hub.apply(build_config_map_deployment("web", "1")).await;
    landfall
        .wait_for_log(&format!("{name} has another owner"))
        .await;
    assert_eq!(hub.get("secret", &key).await, foreign);
    hub.delete("secret", &key).await;
    wait_for_completion(hub, 3).await;
    assert_eq!(
        hub.get("secret", &key).await["type"],
        "landfall.dev/revision"
    );
}

#[tokio::test]
async fn revision_survives_a_restore_with_new_uids_until_its_owner_is_deleted() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let hub = &fleet.hub;
    fleet.register_all_members().await;
    let (mut landfall, ()) = tokio::join!(fleet.start_landfall(&[]), hub.start_base_controllers());
    hub.ensure_namespace("shop").await;
    hub.apply(build_config_map_deployment("web", "1")).await;
    let deployment = wait_for_completion(hub, 1).await;
    let secret_key = format!("shop/{}", get_name(&list_revision_secrets(hub).await[0]));
    let secret = hub.get("secret", &secret_key).await;
    landfall.stop().await;

    hub.patch("sd", "shop/web", json!({"metadata": {"finalizers": null}}))
        .await;
    hub.delete("secret", &secret_key).await;
    hub.delete("sd", "shop/web").await;
    hub.create(&strip_server_fields(deployment.clone())).await;
    hub.patch_status("sd", "shop/web", deployment["status"].clone())
        .await;
    hub.create(&strip_server_fields(secret)).await;
    // The deletion of this ConfigMap shows that the garbage collector has run.
    let mut dependent = build_config_map("dependent", "1");
    dependent["metadata"]["ownerReferences"] = json!([{
        "apiVersion": deployment["apiVersion"],
        "kind": deployment["kind"],
        "name": "web",
        "uid": deployment["metadata"]["uid"],
    }]);
    hub.apply_in_namespace("shop", dependent).await;
    hub.wait_for_deletion("configmap", "shop/dependent").await;
    assert!(hub.exists("secret", &secret_key).await);

    landfall.restart().await;
    fleet.wait_for_barrier(&["eu"]).await;
    hub.delete("sd", "shop/web").await;
    hub.wait_for_deletion("sd", "shop/web").await;
    assert!(!hub.exists("secret", &secret_key).await);
}
