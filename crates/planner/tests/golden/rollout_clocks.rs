//! The JSON of the rollout timers that a SelectiveDeployment's status stores.

use landfall_planner::rollout::policy::RolloutState;
use serde_json::{from_value, json};

#[test]
fn every_stored_field_round_trips() {
    let stored = json!({
        "changing": {
            "ap": {},
            "eu": {"started": "2026-01-02T03:04:05Z", "healthySince": "2026-01-02T03:05:00Z"},
            "sa": {"slotless": true, "failure": "ApplyFailed"},
            "us": {"failure": "DeadlineExceeded"},
        },
        "updated": ["canary"],
        "behind": ["offline"],
        "replacing": true,
        "complete": true,
        "rolledBack": true,
    });
    assert_eq!(
        json!(from_value::<RolloutState>(stored.clone()).unwrap()),
        stored
    );
}

#[test]
fn default_fields_are_omitted() {
    assert_eq!(json!(RolloutState::default()), json!({}));
}

#[test]
fn absent_fields_deserialize_to_defaults() {
    assert_eq!(
        from_value::<RolloutState>(json!({})).unwrap(),
        RolloutState::default()
    );
}
