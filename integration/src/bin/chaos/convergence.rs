//! The objects and status that the fleet must converge to after all faults are cleared.

use std::collections::BTreeSet;

use landfall_lab::*;

use crate::{
    harness::Harness,
    nodes::{MEMBERS, NODES},
    operator,
    workload::{NAMESPACE, WorkloadVersion},
};

struct MemberObjects {
    deployments: Vec<Value>,
    config_maps: Vec<Value>,
    pods: Vec<Value>,
}

/// Confirms the intended changes until every workload's objects and status match its latest
/// version. Every mistake must be reverted. Returns whether the fleet had already converged.
pub async fn wait_for_convergence(harness: &mut Harness) -> bool {
    let versions: Vec<_> = harness
        .get_latest_versions()
        .into_values()
        .cloned()
        .collect();
    let mut poll_count = 0;
    wait_until("the fleet has converged", async || {
        poll_count += 1;
        let members = list_member_objects(harness).await;
        let owners = harness.fleet.hub.list("sd", NAMESPACE).await;
        for owner in &owners {
            operator::overwrite_ahead_revisions(harness, owner).await;
        }
        let mut result = Ok(());
        for version in &versions {
            let owner = find_by_name(&owners, version.name).unwrap_or(&Value::Null);
            let Err(mismatch) = check_converged(version, owner, &members) else {
                continue;
            };
            result = Err(format!(
                "{version:?}: {mismatch}; status {}",
                owner["status"]
            ));
            if let Some(spec) = &version.spec {
                operator::approve_intended_removals(harness, version.name, spec, owner).await;
            } else if owner.is_null() && harness.round.may_have_orphans() {
                operator::prune_orphans(harness, version.name).await;
            }
        }
        result
    })
    .await;
    poll_count == 1
}

async fn list_member_objects(harness: &Harness) -> Vec<MemberObjects> {
    let mut members = Vec::new();
    for member in &harness.fleet.members {
        let list = |kind| member.list(kind, NAMESPACE);
        let (deployments, config_maps, pods) =
            tokio::join!(list("deployments"), list("configmaps"), list("pods"));
        members.push(MemberObjects {
            deployments,
            config_maps,
            pods,
        });
    }
    members
}

fn find_by_name<'a>(objects: &'a [Value], name: &str) -> Option<&'a Value> {
    objects.iter().find(|object| get_name(object) == name)
}

fn check_equal<T: PartialEq + std::fmt::Debug>(
    description: &str,
    actual: T,
    expected: T,
) -> Result<(), String> {
    if actual == expected {
        Ok(())
    } else {
        Err(format!(
            "{description}: got {actual:?}, expected {expected:?}"
        ))
    }
}

fn check_converged(
    version: &WorkloadVersion,
    owner: &Value,
    members: &[MemberObjects],
) -> Result<(), String> {
    let spec = version.spec.as_ref();
    let number = version.number.to_string();
    let selected: Vec<_> = NODES
        .iter()
        .filter(|node| spec.is_some_and(|spec| spec.selects_node(node)))
        .collect();
    let pods = members.iter().flat_map(|member| &member.pods);
    let pods: Vec<_> = pods
        .filter(|pod| pod["metadata"]["labels"]["app"] == version.name)
        .collect();
    let mut placed_members = BTreeSet::new();
    for pod in &pods {
        let node = selected
            .iter()
            .find(|node| pod["spec"]["nodeName"] == node.name);
        placed_members.insert(
            node.ok_or(format!(
                "pod {} is on {}",
                get_name(pod),
                pod["spec"]["nodeName"]
            ))?
            .member_index,
        );
        check_equal(
            "a pod's version",
            as_str(&pod["metadata"]["labels"]["version"]),
            &number,
        )?;
        check_equal(
            "a pod's readiness",
            as_str(&get_condition(pod, "Ready")["status"]),
            "True",
        )?;
    }
    let count = spec.and_then(|spec| spec.count);
    match count {
        Some(count) => check_equal("pods", pods.len(), count.min(selected.len()))?,
        None => {
            check_equal(
                "members with pods",
                &placed_members,
                &selected.iter().map(|node| node.member_index).collect(),
            )?;
            check_equal("pods", pods.len(), placed_members.len())?;
        }
    }
    for (index, (name, member)) in MEMBERS.iter().zip(members).enumerate() {
        let is_placed = placed_members.contains(&index);
        check_equal(
            &format!("a Deployment in {name}"),
            find_by_name(&member.deployments, version.name).is_some(),
            is_placed,
        )?;
        let value = find_by_name(&member.config_maps, version.name)
            .map(|config_map| as_str(&config_map["data"]["value"]));
        let is_expected = is_placed && spec.is_some_and(|spec| spec.has_config_map);
        check_equal(
            &format!("the ConfigMap in {name}"),
            value,
            is_expected.then_some(&number),
        )?;
    }

    check_equal(
        "the SelectiveDeployment exists",
        !owner.is_null(),
        spec.is_some(),
    )?;
    if spec.is_none() {
        return Ok(());
    }
    check_equal(
        "observedGeneration",
        &owner["status"]["observedGeneration"],
        &owner["metadata"]["generation"],
    )?;
    for field in ["blocked", "waiting"] {
        let pending = &owner["status"]["removals"][field];
        check_equal(&format!("{field} removals"), pending, &Value::Null)?;
    }
    check_equal(
        "readyPods",
        owner["status"]["readyPods"].as_u64(),
        Some(pods.len() as u64),
    )?;
    let expected_reason = match selected.len() {
        0 => Some("NoMatchingNodes"),
        selected_count => count
            .is_some_and(|count| selected_count < count)
            .then_some("TooFewNodes"),
    };
    check_equal(
        "Ready",
        get_condition(owner, "Ready")["status"] == "True",
        expected_reason.is_none(),
    )?;
    expected_reason.map_or(Ok(()), |reason| {
        check_equal(
            "Placed",
            as_str(&get_condition(owner, "Placed")["reason"]),
            reason,
        )
    })
}
