//! The removal limit: a mistyped selection, label or location deletes no workload.

mod approval;
mod locations;
mod selection;
mod volumes;

use std::time::Duration;

use landfall_lab::*;

use crate::support::{
    scope::Scope,
    shared_fleet::{Fixture, SharedFleet},
};

const MEMBERS: [&str; 3] = ["a", "b", "c"];
/// Exceeds the delay of 2 s after which a change to a member or node is admitted.
const DEBOUNCE_TIMEOUT: Duration = Duration::from_secs(3);

static FLEET: SharedFleet = SharedFleet::new(|| Box::pin(start_fixture()));

/// Starts [`MEMBERS`] with real controllers and no nodes, each behind its own proxy.
async fn start_fixture() -> Fixture {
    let fleet = Fleet::builder(&MEMBERS).with_controllers().start().await;
    let proxies: Vec<_> = fleet.members.iter().map(Cluster::start_proxy).collect();
    for (member, proxy) in MEMBERS.iter().zip(&proxies) {
        fleet
            .register_kubeconfig(member, proxy.kubeconfig(), &[])
            .await;
    }
    let landfall = fleet.start_landfall(&[]).await;
    for member in MEMBERS {
        fleet.wait_for_member_condition(member, "Ready=True").await;
    }
    Fixture {
        landfall,
        proxies,
        fleet,
    }
}

/// Sets the label named after the scope's namespace on the Secret of `member`.
async fn set_member_label(scope: &Scope<'_>, member: &str, value: &str) {
    let patch = json!({"metadata": {"labels": {&scope.namespace: value}}});
    scope
        .hub
        .patch("secret", &format!("landfall-system/{member}"), patch)
        .await;
}

/// Merges `annotations` into those of the Secret of `member`.
async fn annotate_member(fleet: &Fleet, member: &str, annotations: Value) {
    let patch = json!({"metadata": {"annotations": annotations}});
    fleet
        .hub
        .patch("secret", &format!("landfall-system/{member}"), patch)
        .await;
}

/// Builds a `clusters` selector for the label of [`set_member_label`].
fn build_member_selector(scope: &Scope<'_>, value: &str) -> Value {
    json!({"matchLabels": {&scope.namespace: value}})
}

/// Gives each member a French node and the label value `prod`, deploys `web` to all of them, and
/// returns its spec.
async fn deploy_to_all_members(scope: &Scope<'_>) -> Value {
    for (member, city) in MEMBERS.into_iter().zip(["Paris", "Lyon", "Lille"]) {
        scope.add_city_nodes(member, &[city]).await;
        set_member_label(scope, member, "prod").await;
    }
    let spec = json!({
        "manifests": [build_deployment("web", 1)],
        "selectors": [{"countries": ["FR"]}],
        "clusters": build_member_selector(scope, "prod"),
    });
    scope.deploy("web", spec.clone()).await;
    scope
        .wait_for_pod_nodes("web", &["paris", "lyon", "lille"])
        .await;
    scope
        .hub
        .wait_for_match("sd", &scope.object_key("web"), |web| {
            web["status"]["readyClusters"] == 3
        })
        .await;
    scope.wait_until_ready("web").await;
    spec
}

/// Waits until the removals from exactly `members` are blocked for the current generation of
/// `web`, and returns the message of its `Degraded` condition.
async fn wait_for_blocked_members(scope: &Scope<'_>, members: &[&str]) -> String {
    let is_blocked = |web: &Value| {
        web["status"]["observedGeneration"] == web["metadata"]["generation"]
            && web["status"]["removals"]["blocked"] == json!(members)
    };
    scope
        .hub
        .wait_for_match("sd", &scope.object_key("web"), is_blocked)
        .await;
    for member in members {
        assert_eq!(
            scope.get_placement("web", member).await["reason"],
            "RemovalBlocked",
            "{member}"
        );
    }
    scope
        .wait_for_condition_message("web", "Degraded=True/RemovalBlocked")
        .await
}

/// Asserts for [`DEBOUNCE_TIMEOUT`] that the pods of `web` are exactly `expected`, a result of
/// [`Scope::get_pod_nodes`].
async fn assert_pods_unchanged(
    scope: &Scope<'_>,
    expected: &std::collections::BTreeMap<String, String>,
) {
    assert_holds_for(
        DEBOUNCE_TIMEOUT,
        "the pods of web are unchanged",
        async || {
            let actual = scope.get_pod_nodes("web").await;
            check_that(actual == *expected, actual)
        },
    )
    .await;
}

/// Waits for an Event with `reason` in the scope's namespace, and returns it.
async fn wait_for_event(scope: &Scope<'_>, reason: &str) -> Value {
    wait_until(&format!("a {reason} Event exists"), async || {
        let events = scope.hub.list("events", &scope.namespace).await;
        events.into_iter().find(|event| event["reason"] == reason)
    })
    .await
}

/// Builds the command `landfall rollout {verb} web`.
fn build_rollout_command(scope: &Scope<'_>, verb: &str) -> Cmd {
    scope.cli(&["rollout", verb, "web", "-n", &scope.namespace])
}
