//! Staged rollouts, holds and rollbacks, with the real Deployment controller in every member.

mod app;
mod failures;
mod max_failures;
mod max_surge;
mod member_changes;
mod reports;
mod restarts;
mod unavailable_members;

use crate::support::shared_fleet::{Fixture, SharedFleet};

static FLEET: SharedFleet = SharedFleet::new(|| Box::pin(start_fixture()));

async fn start_fixture() -> Fixture {
    let fleet = app::start_rollout_fleet(&["canary", "a", "b"]).await;
    let landfall = fleet.start_landfall(&[]).await;
    Fixture::new(fleet, landfall)
}
