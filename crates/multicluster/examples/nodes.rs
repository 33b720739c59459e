//! Prints the members registered in a hub namespace, and their nodes, as they change.
//!
//! `cargo run --example nodes [NAMESPACE]`, with the hub as the current kubeconfig context.

use k8s_openapi::api::core::v1::Node;
use landfall_multicluster::{
    BoxError, Cluster, ClusterWatcher, ClusterWatcherOptions, ListSource, MemberEvent,
    ObjectChange, ObjectController, ResourcePath,
};
use serde::Deserialize;

/// Only the declared fields are decoded and cached.
#[derive(Deserialize)]
struct PartialNode {
    #[serde(default)]
    spec: PartialNodeSpec,
}

#[derive(Default, Deserialize)]
struct PartialNodeSpec {
    #[serde(default)]
    unschedulable: bool,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let namespace = std::env::args()
        .nth(1)
        .unwrap_or_else(|| "landfall-system".into());
    let hub = Cluster::connect_hub(kube::Config::infer().await?);
    // A watcher retries indefinitely, so list once to report a wrong hub or missing permissions
    // immediately.
    let secrets = ListSource::new(ResourcePath::new("v1", "secrets").in_namespace(&namespace))
        .metadata_only();
    hub.list::<serde::de::IgnoredAny>(&secrets).await?;

    let members = ClusterWatcher::start(&hub, ClusterWatcherOptions::new(namespace));
    members.add_handler(|event| match event {
        MemberEvent::Added(member) | MemberEvent::Changed { new: member, .. } => {
            println!("{}: {:?}", member.name, member.state);
        }
        MemberEvent::Removed(member) => println!("{}: removed", member.name),
    });

    let _controllers = ObjectController::<PartialNode>::from_event_handler(
        ListSource::new(ResourcePath::of::<Node>()),
        async |cluster, key, change| {
            let status = match change {
                ObjectChange::Deleted(_) => "deleted",
                ObjectChange::Created(node)
                | ObjectChange::Updated { new: node, .. }
                | ObjectChange::Triggered(node) => {
                    if node.spec.unschedulable {
                        "cordoned"
                    } else {
                        "schedulable"
                    }
                }
            };
            println!("{}: node {key} is {status}", cluster.name());
            Ok(())
        },
    )
    .with_predicate(|old, new| {
        old.is_none_or(|old| old.spec.unschedulable != new.spec.unschedulable)
    })
    .run_in_members(&members);

    Ok(tokio::signal::ctrl_c().await?)
}
