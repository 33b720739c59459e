//! A revision that the previous release could not save is saved in format 2 after the upgrade.

use std::iter::repeat_with;

use base64::prelude::*;
use landfall_lab::*;

use super::fixture::{MEMBERS, NAMESPACE, UpgradeFixture};

const KEY: &str = "shop/large";
const SECRET_NAMES: [&str; 2] = ["data-0", "data-1"];

/// Writes random data, which does not compress, to the hub's Secret `name`. Returns the data.
async fn write_random_secret(hub: &Cluster, name: &str) -> String {
    let bytes: Vec<_> = repeat_with(|| fastrand::u8(..)).take(600_000).collect();
    let value = BASE64_STANDARD.encode(bytes);
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": {"value": value},
    });
    hub.apply_in_namespace(NAMESPACE, secret).await;
    value
}

/// Lists the data keys of all revision Secrets, sorted.
async fn list_revision_data_keys(hub: &Cluster) -> Vec<String> {
    let secrets = hub
        .list_by_label("secret", NAMESPACE, "landfall.dev/revision")
        .await;
    let data = secrets
        .iter()
        .filter_map(|secret| secret["data"].as_object());
    let mut keys: Vec<_> = data.flat_map(|data| data.keys().cloned()).collect();
    keys.sort();
    keys
}

async fn list_pod_uids(fleet: &Fleet) -> Vec<String> {
    let mut uids = Vec::new();
    for member in &fleet.members {
        uids.extend(member.list_uids("pods", NAMESPACE).await.into_values());
    }
    uids
}

#[tokio::test]
async fn unsaved_revision_is_saved_on_takeover_and_rolled_back_to_after_a_restart() {
    let mut fixture = UpgradeFixture::start().await;
    let hub = &fixture.fleet.hub;
    let mut original_values = Vec::new();
    for name in SECRET_NAMES {
        original_values.push(write_random_secret(hub, name).await);
    }
    let spec = json!({
        "manifests": [build_deployment("large", 1)],
        "dependencies": SECRET_NAMES.map(|name| json!({"kind": "Secret", "name": name})),
        "rollout": {"maxConcurrent": "100%", "onFailure": "Rollback"},
    });
    fixture.apply_until_ready(KEY, spec).await;
    hub.wait_for_match("sd", KEY, |actual| {
        actual["status"]["rollout"]["completed"].is_string()
    })
    .await;
    fixture.fleet.wait_for_barrier(&MEMBERS).await;
    assert_eq!(list_revision_data_keys(hub).await, [""; 0]);
    let pod_uids = list_pod_uids(&fixture.fleet).await;
    assert_eq!(pod_uids.len(), MEMBERS.len());
    let upgraded_at = fixture.fleet.now();

    fixture.upgrade_hub().await;
    let part_key = "revision.json.gz.part";
    let expected_keys = ["revision.index.json", part_key, part_key];
    wait_until_eq("the revision is saved", expected_keys, async || {
        list_revision_data_keys(&fixture.fleet.hub).await
    })
    .await;
    assert_eq!(fixture.list_member_writes_since(upgraded_at), []);
    assert_eq!(list_pod_uids(&fixture.fleet).await, pod_uids);

    // The hub's data changes while Landfall is down, so only the saved revision has the original.
    let mut rejected = build_config_map("rejected", "");
    rejected["data"] = json!({"invalid key": ""});
    let patch = json!({"spec": {"manifests": [build_deployment("large", 1), rejected]}});
    fixture
        .restart_hub_around(async |fleet| {
            write_random_secret(&fleet.hub, SECRET_NAMES[0]).await;
            fleet.hub.patch("sd", KEY, patch).await;
        })
        .await;
    let hub = &fixture.fleet.hub;
    hub.wait_for_match("sd", KEY, |actual| {
        actual["status"]["rollout"]["phase"] == "RolledBack"
    })
    .await;
    fixture.fleet.wait_for_barrier(&MEMBERS).await;
    for member in &fixture.fleet.members {
        for (name, expected) in SECRET_NAMES.iter().zip(&original_values) {
            let secret = member.get("secret", &format!("{NAMESPACE}/{name}")).await;
            let is_restored = secret["data"]["value"] == *expected;
            assert!(is_restored, "{name} differs in {}", member.name());
        }
    }
    assert_eq!(list_pod_uids(&fixture.fleet).await, pod_uids);
}
