//! Node selection, verified against the nodes to which the real scheduler binds pods.

mod capacity;
mod conversion;
mod enforcement;
mod existing;
mod jobs;
mod ordinals;
mod permissions;
mod pod_stability;
mod scale_down;
mod selectors;

use landfall_lab::*;

use crate::support::shared_fleet::{Fixture, SharedFleet};

static FLEET: SharedFleet = SharedFleet::new(|| Box::pin(start_fixture()));

/// Starts the members `west` and `east`, with real controllers and no nodes.
async fn start_fixture() -> Fixture {
    let fleet = Fleet::builder(&["west", "east"])
        .with_controllers()
        .start()
        .await;
    fleet.register_all_members().await;
    let landfall = fleet.start_landfall(&[]).await;
    for member in ["west", "east"] {
        fleet.wait_for_member_condition(member, "Ready=True").await;
    }
    Fixture::new(fleet, landfall)
}

/// Returns an `exclude` list that excludes Great Britain.
fn build_gb_exclusion() -> Value {
    json!([{"countries": ["GB"]}])
}
