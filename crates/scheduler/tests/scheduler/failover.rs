//! Failover timers and the failover circuit breaker.

use jiff::SignedDuration;
use landfall_scheduler::{
    MemberAttributes, MemberHealth, Relocation, RelocationCause, ReplicaDistribution,
    WorkloadCategory,
};
use serde_json::json;

use crate::fixture::{TestEnv, TestOwner};

/// Returns a fleet with one pod bound to `a/1`, and a feasible node in each of three other members.
fn build_scheduled_fleet() -> (TestEnv, TestOwner) {
    let mut env = TestEnv::with_nodes(&[
        ("a/1", "FR", 16),
        ("b/1", "FR", 8),
        ("c/1", "FR", 4),
        ("d/1", "FR", 2),
    ]);
    let mut web = TestOwner::new("web", json!([{"count": 1}]), 1, 1);
    assert_eq!(web.schedule_nodes(&mut env), ["a/1"]);
    env.bind_pod("a/1", "web", 0, 1);
    env.advance_seconds(1000);
    (env, web)
}

#[test]
fn node_is_replaced_exactly_when_node_after_expires() {
    type Fault = fn(&mut TestEnv);
    let faults: [(Fault, RelocationCause); 4] = [
        (
            |env| drop(env.set_node_ready("a/1", false)),
            RelocationCause::NodeLost,
        ),
        (
            |env| drop(env.fleet.remove_node("a", "1", env.now)),
            RelocationCause::NodeLost,
        ),
        (|env| env.cordon_node("a/1"), RelocationCause::NodeCordoned),
        (
            |env| env.taint_node("a/1", "repair"),
            RelocationCause::FilterFailed,
        ),
    ];
    for (fault, cause) in faults {
        let (mut env, mut web) = build_scheduled_fleet();
        fault(&mut env);
        env.advance_seconds(29);
        assert_eq!(web.schedule_nodes(&mut env), ["a/1"]);
        assert_eq!(
            web.result.requeue_at,
            Some(env.now + SignedDuration::from_secs(1))
        );
        env.advance_seconds(1);
        assert_eq!(web.schedule_nodes(&mut env), ["b/1"]);
        assert_eq!(
            web.result.relocations,
            [Relocation {
                member: "a".into(),
                node: Some("1".into()),
                cause
            }]
        );
    }
}

#[test]
fn flapping_node_causes_at_most_one_relocation() {
    let (mut env, mut web) = build_scheduled_fleet();
    let mut history = Vec::new();
    for outage_seconds in [10, 29, 20, 45, 10, 90] {
        for (ready, seconds) in [(false, outage_seconds), (true, 5)] {
            env.set_node_ready("a/1", ready);
            env.advance_seconds(seconds);
            history.extend(web.schedule_nodes(&mut env));
        }
    }
    assert_eq!(history, [["a/1"; 6], ["b/1"; 6]].concat());
}

#[test]
fn lost_node_stays_selected_until_a_replacement_exists() {
    let mut env = TestEnv::with_nodes(&[("a/1", "FR", 4)]);
    let mut web = TestOwner::new("web", json!([{"count": 1}]), 1, 1);
    web.schedule_nodes(&mut env);
    env.set_node_ready("a/1", false);
    env.advance_seconds(60);
    assert_eq!(web.schedule_nodes(&mut env), ["a/1"]);
    assert_eq!(
        (
            web.result.blocked_relocations.len(),
            web.result.relocations.len()
        ),
        (1, 0)
    );
    assert_eq!(
        web.fit_error_message(),
        "0 of 1 node; of 1 other, 1 is not ready"
    );
    env.add_node("a/2", "FR", 4);
    assert_eq!(web.schedule_nodes(&mut env), ["a/2"]);
}

#[test]
fn unreachable_member_is_replaced_when_cluster_after_expires() {
    let (mut env, mut web) = build_scheduled_fleet();
    env.set_health("a", MemberHealth::Unreachable);
    env.advance_seconds(299);
    assert_eq!(web.schedule_nodes(&mut env), ["a/1"]);
    env.advance_seconds(1);
    assert_eq!(web.schedule_nodes(&mut env), ["b/1"]);
    assert_eq!(
        web.result.relocations[0].cause,
        RelocationCause::MemberUnreachable
    );
}

#[test]
fn jobs_and_workloads_with_failover_disabled_relocate_only_on_drain() {
    for is_job in [true, false] {
        let (mut env, mut web) = build_scheduled_fleet();
        web.request.failover.enabled = is_job;
        web.request.workloads[0].category = if is_job {
            WorkloadCategory::Job
        } else {
            WorkloadCategory::Replicated
        };
        env.set_health("a", MemberHealth::Unreachable);
        env.advance_seconds(86_400);
        assert_eq!(web.schedule_nodes(&mut env), ["a/1"]);
        assert_eq!(web.result.requeue_at, None);
        env.drain_member("a");
        assert_eq!(web.schedule_nodes(&mut env), ["b/1"]);
    }
}

#[test]
fn uncounted_workload_leaves_draining_member_but_not_unreachable_member() {
    let mut env = TestEnv::with_nodes(&[("a/1", "FR", 4), ("b/1", "FR", 4)]);
    let mut web = TestOwner::new("web", json!([{"countries": ["FR"]}]), 1, 1);
    web.schedule_nodes(&mut env);
    env.set_health("a", MemberHealth::Unreachable);
    env.drain_member("b");
    env.advance_seconds(86_400);
    assert_eq!(web.schedule_replicas(&mut env), ["a=1"]);
}

#[test]
fn circuit_breaker_suspends_failover_during_partition_and_recovery() {
    let (mut env, mut web) = build_scheduled_fleet();
    for member in ["a", "b", "c", "d"] {
        env.set_health(member, MemberHealth::Unreachable);
    }
    env.advance_seconds(3600);
    for member in ["b", "c"] {
        env.set_health(member, MemberHealth::Ready);
        env.advance_seconds(600);
        assert_eq!(web.schedule_nodes(&mut env), ["a/1"]);
        assert!(web.result.failover_suspended);
    }
    env.set_health("d", MemberHealth::Ready);
    env.advance_seconds(299);
    assert_eq!(web.schedule_nodes(&mut env), ["a/1"]);
    assert!(!web.result.failover_suspended);
    env.advance_seconds(1);
    assert_eq!(web.schedule_nodes(&mut env), ["b/1"]);
}

#[test]
fn long_unreachable_member_does_not_open_the_circuit_breaker() {
    let (mut env, mut web) = build_scheduled_fleet();
    env.set_health("d", MemberHealth::Unreachable);
    env.advance_seconds(86_400);
    env.set_health("a", MemberHealth::Unreachable);
    env.advance_seconds(300);
    assert_eq!(web.schedule_nodes(&mut env), ["b/1"]);
}

#[test]
fn circuit_breaker_uses_restored_unreachable_times_after_restart() {
    for (hours_ago, expected_open) in [
        ([Some(500), Some(100)], false),
        ([None, None], false),
        ([Some(100), Some(100)], true),
    ] {
        let (mut env, _) = build_scheduled_fleet();
        for (member, hours) in ["c", "d"].into_iter().zip(hours_ago) {
            env.fleet.restore_unreachable_since(
                &member.into(),
                hours.map(|hours| env.now - SignedDuration::from_hours(hours)),
            );
            env.set_health(member, MemberHealth::Unreachable);
        }
        assert_eq!(
            env.fleet.is_circuit_breaker_open(),
            expected_open,
            "{hours_ago:?}"
        );
        for health in [MemberHealth::Ready, MemberHealth::Unreachable] {
            for member in ["c", "d"] {
                env.set_health(member, health);
            }
        }
        assert!(env.fleet.is_circuit_breaker_open());
    }
}

#[test]
fn unlisted_member_keeps_its_allocation_after_restart() {
    for (selectors, mode) in [
        (json!([{"count": 1}]), ReplicaDistribution::PerCluster),
        (json!([{"countries": ["FR"]}]), ReplicaDistribution::PerNode),
        (json!([{"countries": ["FR"]}]), ReplicaDistribution::Total),
    ] {
        let mut web = TestOwner::new("web", selectors, 3, 1).with_mode(mode);
        let before = web.schedule_replicas(&mut TestEnv::with_nodes(&[
            ("a/1", "FR", 8),
            ("a/2", "FR", 8),
        ]));

        let mut env = TestEnv::default();
        env.fleet
            .set_member(&"a".into(), MemberAttributes::default(), env.now);
        env.advance_seconds(3600);
        assert_eq!(web.schedule_replicas(&mut env), before);
        env.set_health("a", MemberHealth::Unreachable);
        env.advance_seconds(299);
        assert_eq!(web.schedule_replicas(&mut env), before);
        assert_eq!(web.result.fit_error, None);
    }
}

#[test]
fn custom_kind_fails_over() {
    let (mut env, mut web) = build_scheduled_fleet();
    let workload = &mut web.request.workloads[0];
    workload.category = WorkloadCategory::Job;
    workload.reference.kind = "Rollout".into();
    env.set_health("a", MemberHealth::Unreachable);
    env.advance_seconds(300);
    assert_eq!(web.schedule_nodes(&mut env), ["b/1"]);
}
