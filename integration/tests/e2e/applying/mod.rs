//! The objects that are applied to members, their ownership, and the specs that are rejected.

mod admission;
mod data_changes;
mod dependencies;
mod fields;
mod overrides;
mod ownership;
mod pruning;
mod restart;
mod validation;

use landfall_lab::*;

use crate::support::shared_fleet::{Fixture, SharedFleet};

static FLEET: SharedFleet = SharedFleet::new(|| Box::pin(start_fixture()));

/// Builds a cluster selector for `west`, the only member that runs pods.
fn build_west_selector() -> Value {
    json!({"matchLabels": {"landfall.dev/cluster": "west"}})
}

/// Starts `west`, with controllers, and `east`, which has none and is behind the only proxy.
async fn start_fixture() -> Fixture {
    let fleet = Fleet::builder(&["west", "east"]).start().await;
    fleet["west"].start_controllers().await;
    fleet["west"]
        .add_node(Node::new("paris").city("Paris"))
        .await;
    fleet["east"]
        .add_node(Node::new("berlin").city("Berlin"))
        .await;
    let east = fleet["east"].start_proxy();
    fleet
        .register_member("west", &[("size", "small"), ("zone", "w1")])
        .await;
    fleet
        .register_kubeconfig("east", east.kubeconfig(), &[])
        .await;
    let landfall = fleet.start_landfall(&[]).await;
    for member in ["west", "east"] {
        fleet.wait_for_member_condition(member, "Ready=True").await;
    }

    Fixture {
        landfall,
        proxies: vec![east],
        fleet,
    }
}
