//! A workload that rolls out in stages during the faults, sometimes with an image that never
//! starts.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use landfall_lab::*;

use crate::{
    harness::Harness,
    nodes::{MEMBERS, NODES},
    workload::NAMESPACE,
};

/// The name of the SelectiveDeployment and of its Deployment.
const NAME: &str = "release";
/// `minReadySeconds` is 2, and Kubernetes counts it from a time rounded down to the second.
const MIN_UPDATE_DURATION: SignedDuration = SignedDuration::from_secs(1);
const SOAK_DURATION: SignedDuration = SignedDuration::from_secs(1);
/// The time after the faults are cleared during which a member may have no available pod, and so
/// not count against `maxConcurrent`.
const RECOVERY_PERIOD: SignedDuration = SignedDuration::from_secs(3);

fn get_image(template: &Value) -> &str {
    as_str(&template["spec"]["containers"][0]["image"])
}

fn is_broken(image: &str) -> bool {
    image.contains("broken")
}

/// Starts a rollout, with the first member as its canary.
pub async fn start_rollout(harness: &Harness, tag: usize, is_broken: bool) {
    let mut workload = build_deployment(NAME, 1);
    workload["spec"]["minReadySeconds"] = 2.into();
    workload["spec"]["template"]["spec"]["containers"][0]["image"] =
        format!("{}:{tag}", if is_broken { "broken" } else { "good" }).into();
    let canary = json!({"matchLabels": {"landfall.dev/cluster": MEMBERS[0]}});
    let stages = json!([{"clusters": canary, "soak": format!("{}s", SOAK_DURATION.as_secs())}]);
    let rollout = json!({
        "stages": stages,
        "maxConcurrent": 1,
        "progressDeadline": "10s",
        "onFailure": "Rollback",
    });
    // The nodes are selected by label, so that a mistyped location does not change the stages.
    let french_nodes = NODES.iter().filter(|node| node.country == "FR");
    let racks = Vec::from_iter(french_nodes.map(|node| node.name));
    let nodes = json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": racks}]});
    let spec =
        json!({"manifests": [workload], "selectors": [{"nodes": nodes}], "rollout": rollout});
    harness
        .fleet
        .hub
        .apply(build_selective_deployment(
            &format!("{NAMESPACE}/{NAME}"),
            spec,
        ))
        .await;
}

/// Waits until every member runs the same working image. Faults can make a working image miss its
/// deadline and roll back too.
pub async fn wait_for_rollout(harness: &Harness) {
    wait_until("the rollout has ended", async || {
        let owner = harness
            .fleet
            .hub
            .get("sd", &format!("{NAMESPACE}/{NAME}"))
            .await;
        let mut running_images = Vec::new();
        for member in &harness.fleet.members {
            let pods = member
                .list_by_label("pods", NAMESPACE, &format!("app={NAME}"))
                .await;
            let is_healthy =
                pods.len() == 1 && get_condition(&pods[0], "Ready")["status"] == "True";
            running_images.push(is_healthy.then(|| get_image(&pods[0]).to_owned()));
        }
        let status = &owner["status"];
        let desired_image = get_image(&owner["spec"]["manifests"][0]["spec"]["template"]);
        let common_image = running_images[0].as_deref().filter(|_| {
            running_images
                .iter()
                .all(|other| *other == running_images[0])
        });
        let has_ended = common_image.is_some_and(|image| {
            let expected_phase = if image == desired_image {
                "Complete"
            } else {
                "RolledBack"
            };
            status["rollout"]["phase"] == expected_phase
        });
        let is_current = status["observedGeneration"] == owner["metadata"]["generation"];
        check_that(
            has_ended && is_current,
            (&running_images, status.to_string()),
        )
    })
    .await;
}

/// Asserts the order and timing of this round's rollout from the audit logs. Returns whether
/// `maxConcurrent` was checked.
pub fn assert_stage_order(harness: &Harness) -> bool {
    let round = &harness.round;
    let mut first_writes = BTreeMap::<String, [Option<Timestamp>; 3]>::new();
    for (index, member) in harness.fleet.members.iter().enumerate() {
        for write in member
            .list_writes()
            .iter()
            .filter(|write| write.name == NAME && write.may_be_committed())
        {
            let image = get_image(&write.body["spec"]["template"]);
            // A cancelled request may have been recorded without its body.
            if image.is_empty() {
                continue;
            }
            let times = first_writes.entry(image.into()).or_default();
            times[index].get_or_insert(write.received_at);
        }
    }
    assert!(
        first_writes.contains_key("good:0"),
        "the audit logs do not show images: {first_writes:?}"
    );
    let mut was_throttled = false;
    for (image, [canary, second_stage @ ..]) in first_writes {
        let Some(second_stage_start) = second_stage
            .into_iter()
            .flatten()
            .min()
            .filter(|second_stage_start| *second_stage_start > round.started_at)
        else {
            continue;
        };
        assert!(
            !is_broken(&image),
            "rollout: {image} was written to a member after the canary"
        );
        let has_soaked = canary
            .is_some_and(|time| time + MIN_UPDATE_DURATION + SOAK_DURATION <= second_stage_start);
        assert!(
            has_soaked,
            "rollout: {image} reached the canary at {canary:?} and the next stage at \
             {second_stage_start}"
        );

        // Unreachable members, and members with no available pod, do not count against
        // `maxConcurrent`.
        let was_faulted = round.faulted_members.iter().any(|member| *member > 0)
            || NODES.iter().any(|node| {
                node.member_index > 0
                    && node.country == "FR"
                    && round.faulted_nodes.contains(node.name)
            });
        let is_limit_applicable =
            !was_faulted || second_stage_start > round.faults_cleared_at + RECOVERY_PERIOD;
        if is_limit_applicable && let [Some(one), Some(other)] = second_stage {
            assert!(
                one.duration_since(other).abs() >= MIN_UPDATE_DURATION,
                "rollout: two members were updated to {image} concurrently: {second_stage:?}"
            );
            was_throttled = true;
        }
    }
    was_throttled
}
