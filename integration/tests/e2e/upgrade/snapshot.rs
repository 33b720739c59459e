//! The state of a fleet that an upgrade must not change.

use std::collections::{BTreeMap, BTreeSet};

use landfall_lab::*;

use super::fixture::NAMESPACE;

/// Field values by `cluster kind/name pointer`.
pub type FleetSnapshot = BTreeMap<String, Value>;

/// The kinds to read in each member, with the JSON pointers of their recorded fields.
const MEMBER_FIELDS: [(&str, &[&str]); 7] = [
    (
        "pod",
        &[
            "/metadata/uid",
            "/metadata/deletionTimestamp",
            "/spec/nodeName",
        ],
    ),
    ("deployment", &["/metadata/uid", "/metadata/generation"]),
    ("job", &["/metadata/uid", "/metadata/generation"]),
    ("configmap", &["/metadata/resourceVersion"]),
    ("secret", &["/metadata/resourceVersion"]),
    ("role", &["/metadata/resourceVersion"]),
    ("rolebinding", &["/metadata/resourceVersion"]),
];

/// The same for the hub, whose Secrets include the saved revisions.
const HUB_FIELDS: [(&str, &[&str]); 2] = [
    (
        "sd",
        &[
            "/status/revision",
            "/status/readyPods",
            "/status/rollout/phase",
            "/status/rollout/digest",
        ],
    ),
    ("secret", &["/metadata/resourceVersion"]),
];

/// Reads the recorded fields of every object in [`NAMESPACE`] of the hub and the members.
pub async fn take_snapshot(fleet: &Fleet) -> FleetSnapshot {
    let mut snapshot = read_fields(&fleet.hub, &HUB_FIELDS).await;
    for member in &fleet.members {
        snapshot.extend(read_fields(member, &MEMBER_FIELDS).await);
    }
    snapshot
}

async fn read_fields(cluster: &Cluster, fields: &[(&str, &[&str])]) -> FleetSnapshot {
    let mut snapshot = FleetSnapshot::new();
    let cluster_name = cluster.name();
    for (kind, pointers) in fields {
        let objects = cluster.list(kind, NAMESPACE).await;
        assert!(
            !objects.is_empty(),
            "{cluster_name} has no {kind} to compare"
        );
        for object in &objects {
            for pointer in *pointers {
                let key = format!("{cluster_name} {kind}/{} {pointer}", get_name(object));
                snapshot.insert(key, object.pointer(pointer).cloned().unwrap_or_default());
            }
        }
    }
    snapshot
}

/// Asserts that the fleet matches `expected`. It polls, because status writes are debounced after
/// an agent reconnects. A changed UID, generation or resource version never matches again.
pub async fn assert_snapshot_unchanged(fleet: &Fleet, expected: &FleetSnapshot) {
    wait_until(
        "the fleet matches its state before the upgrade",
        async || {
            let actual = take_snapshot(fleet).await;
            let keys: BTreeSet<_> = expected.keys().chain(actual.keys()).collect();
            let differences: Vec<_> = keys
                .into_iter()
                .filter(|key| expected.get(*key) != actual.get(*key))
                .map(|key| format!("{key}: {:?} => {:?}", expected.get(key), actual.get(key)))
                .collect();
            check_that(differences.is_empty(), differences)
        },
    )
    .await;
}
