//! Landfall's guarantees, numbered as in the README. Each check panics with the violating data.
//! Guarantees 1 and 3 are in [`removals`](crate::removals).

use std::time::Duration;

use jiff::SignedDuration;
use landfall_lab::*;

use crate::{
    harness::{Harness, UNMANAGED_NAME},
    nodes::{MEMBERS, NODES},
    removals::{REMOVAL_WINDOW, list_window_starts},
    workload::{NAMESPACE, format_key},
};

const PROBE_NAME: &str = "probe";
/// Longer than [`assert_restart_writes_nothing`] takes to restart the replicas and observe them.
const RESTART_CHECK_DURATION: SignedDuration = SignedDuration::from_secs(20);
/// Longer than Landfall debounces a change to a member, and then the status write.
const MAX_DEBOUNCE: SignedDuration = SignedDuration::from_secs(4);

/// Guarantee 2: no pod starts outside the selection. A pod of an older version may start on a node
/// that a newer version selects, because versions can share a node label.
pub fn assert_pods_match_selection(harness: &Harness) {
    for pod in harness.pods.list_pods() {
        let Some(number) = pod.version else { continue };
        let later_versions = harness.versions[number..]
            .iter()
            .filter(|version| version.name == pod.workload);
        let is_inside = later_versions
            .filter_map(|version| version.spec.as_ref())
            .any(|spec| spec.selects_node(pod.node));
        assert!(
            is_inside,
            "guarantee 2: {pod:?} is outside {:?}",
            harness.versions[number]
        );
    }
}

/// Guarantee 4: Landfall changes no object, annotation or node label that it does not own.
pub async fn assert_only_owned_fields_changed(harness: &Harness) {
    for member in &harness.fleet.members {
        for write in member.list_writes_since(harness.round.started_at) {
            let is_owned = write.resource == "nodes"
                || (write.namespace == NAMESPACE && !write.name.starts_with(UNMANAGED_NAME));
            assert!(is_owned, "guarantee 4: {write:?}");
        }
        for deployment in member.list("deployments", NAMESPACE).await {
            let was_annotated = harness
                .annotated_uids
                .contains(as_str(&deployment["metadata"]["uid"]));
            let has_annotation =
                deployment["metadata"]["annotations"]["example.com/note"] == "mine";
            assert_eq!(
                has_annotation, was_annotated,
                "guarantee 4: another client's annotation on {}",
                deployment["metadata"]
            );
        }
    }
    for node in &NODES {
        let object = harness.fleet.members[node.member_index]
            .get("node", node.name)
            .await;
        let mut labels = object["metadata"]["labels"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        labels.retain(|key, _| !key.starts_with("select.landfall.dev/"));
        assert_eq!(
            json!(labels),
            node.build_node().0["metadata"]["labels"],
            "guarantee 4: the labels of {}",
            node.name
        );
    }
}

/// Edits a SelectiveDeployment that selects every member, and returns the new value of its
/// ConfigMap.
async fn edit_probe(harness: &Harness) -> String {
    let value = harness.fleet.now().to_string();
    let spec = json!({
        "manifests": [build_config_map(PROBE_NAME, &value)],
        "rollout": {"maxConcurrent": "100%"},
    });
    let probe = build_selective_deployment(&format_key(PROBE_NAME), spec);
    harness.fleet.hub.apply(probe).await;
    value
}

async fn has_probe_value(member: &Cluster, value: &str) -> bool {
    member.get("configmap", &format_key(PROBE_NAME)).await["data"]["value"] == value
}

/// Guarantee 5: an edit reaches the healthy members while the others are still faulty.
pub async fn assert_faulty_members_block_no_other(harness: &Harness) {
    let value = edit_probe(harness).await;
    for (index, member) in harness.fleet.members.iter().enumerate() {
        if harness.round.faulted_members.contains(&index) {
            continue;
        }
        // The timeout is shorter than the time that Landfall needs to detect a stalled connection.
        wait_until_with_timeout(
            Duration::from_secs(15),
            &format!("guarantee 5: the edit reaches {}", member.name()),
            async || has_probe_value(member, &value).await,
        )
        .await;
    }
}

/// Asserts that an edit reaches every member after the faults are cleared. Landfall has then
/// reconnected, so a mistake cannot first take effect in the next round.
pub async fn assert_all_members_reconnect(harness: &Harness) {
    let value = edit_probe(harness).await;
    for member in &harness.fleet.members {
        wait_until(&format!("the edit reaches {}", member.name()), async || {
            has_probe_value(member, &value).await
        })
        .await;
    }
}

/// Waits until no timer of Landfall causes a write within [`RESTART_CHECK_DURATION`]. A removal
/// leaves the status when its window ends.
async fn wait_for_timers(harness: &Harness) {
    let owners = harness.fleet.hub.list("sd", NAMESPACE).await;
    let mut window_starts: Vec<_> = owners.iter().flat_map(list_window_starts).collect();
    window_starts.sort();
    let now = harness.fleet.now();
    let mut idle_at = now + MAX_DEBOUNCE;
    for window_end in window_starts.iter().map(|start| *start + REMOVAL_WINDOW) {
        if window_end < idle_at + RESTART_CHECK_DURATION {
            idle_at = idle_at.max(window_end + MAX_DEBOUNCE);
        }
    }
    tokio::time::sleep(idle_at.duration_since(now).unsigned_abs()).await;
}

/// Guarantee 6: a restart causes no write. The main loop checks that writes stop after each round.
pub async fn assert_restart_writes_nothing(harness: &mut Harness) {
    wait_for_timers(harness).await;
    let restarted_at = harness.fleet.now();
    for replica in 0..harness.replicas.len() {
        assert!(harness.replicas[replica].stop().await.success());
        harness.respawn_replica(replica);
    }
    harness.clear_hub_faults().await;
    assert_holds_for(
        Duration::from_secs(5),
        "guarantee 6: nothing is written",
        async || {
            let writes = harness.fleet.list_writes_since(restarted_at);
            check_that(writes.is_empty(), writes)
        },
    )
    .await;
}

/// Guarantee 7, during faults: an unreachable member is not reported as ready. After the faults,
/// [`convergence`](crate::convergence) compares each status with the pods.
pub async fn assert_unreachable_members_are_not_ready(harness: &Harness) {
    for &member in &harness.round.refused_members {
        let member = MEMBERS[member];
        wait_until(
            &format!("guarantee 7: {member} is not reported as ready"),
            async || {
                let owners = harness.fleet.hub.list("sd", NAMESPACE).await;
                let mut placements = owners
                    .iter()
                    .flat_map(|owner| as_array(&owner["status"]["placements"]));
                let ready_entry = placements
                    .find(|entry| entry["cluster"] == member && entry["state"] == "Ready");
                check_that(ready_entry.is_none(), ready_entry)
            },
        )
        .await;
    }
}
