//! Leader election and the write fence.

use std::time::Duration;

use landfall_multicluster::{
    Error, LeaderElectionConfig, LeaderElector, ObjectKey, TaskSupervisor, WriteOptions,
};

use super::*;

fn build_hub_config(fleet: &Fleet) -> kube::Config {
    fleet.hub.build_client_config(fleet.hub.token("landfall"))
}

fn start_candidate(hub: kube::Config, lease_seconds: u64) -> LeaderElector {
    let mut config = LeaderElectionConfig::new(ObjectKey::new("default", "test"), "candidate");
    config.lease_duration = Duration::from_secs(lease_seconds);
    LeaderElector::spawn(hub, config, &TaskSupervisor::new()).unwrap()
}

#[tokio::test]
async fn one_candidate_leads_at_a_time() {
    let fleet = Fleet::builder(&[]).start().await;
    // The lease is far longer than the test, so only a release can transfer leadership.
    let mut candidates: Vec<_> = (0..6)
        .map(|_| start_candidate(build_hub_config(&fleet), 3600))
        .collect();
    while !candidates.is_empty() {
        let leader_index = wait_until("a candidate leads", async || {
            candidates.iter().position(LeaderElector::is_leader)
        })
        .await;
        let leader = candidates.remove(leader_index);
        assert!(!candidates.iter().any(LeaderElector::is_leader));
        leader.release().await;
        assert!(!leader.is_leader());
    }
    assert_eq!(
        fleet.hub.get("lease", "default/test").await["spec"]["leaseTransitions"],
        5
    );
}

#[tokio::test]
async fn partitioned_leader_cannot_write_until_it_is_elected_again() {
    let fleet = Fleet::builder(&[]).start().await;
    let proxy = fleet.hub.start_proxy();
    let partitioned = start_candidate(build_proxied_config(&fleet, &proxy), 4);
    let fenced = library::Cluster::connect_supervised_hub(
        build_hub_config(&fleet),
        partitioned.fence(),
        partitioned.supervisor(),
    );
    let path = build_config_maps_path("default").with_name("a");
    let write_object = async || {
        let body = build_config_map("a", "1").to_string();
        fenced
            .apply::<Value>(&path, body, WriteOptions::new("test"))
            .await
    };
    wait_until("the leader writes", write_object).await;
    proxy.stall_traffic();
    let standby = start_candidate(build_hub_config(&fleet), 4);
    standby
        .subscribe()
        .wait_for(|is_leader| *is_leader)
        .await
        .unwrap();
    assert!(!partitioned.is_leader() && !*partitioned.subscribe().borrow());
    assert_eq!(write_object().await, Err(Error::Fenced));
    let kube_api =
        kube::Api::<k8s_openapi::api::core::v1::ConfigMap>::namespaced(fenced.client(), "default");
    assert!(kube_api.delete("a", &Default::default()).await.is_err());
    fenced.get::<Value>(&path).await.unwrap();

    proxy.clear_faults();
    standby.release().await;
    wait_until("the first candidate leads again", write_object).await;
}

#[tokio::test]
async fn lease_is_renewed_while_the_calling_runtime_is_blocked() {
    const LEASE_SECONDS: u64 = 6;
    let fleet = Fleet::builder(&[]).start().await;
    let elector = start_candidate(build_hub_config(&fleet), LEASE_SECONDS);
    wait_until("the candidate leads", async || elector.is_leader()).await;
    // This blocks the only thread of the test's runtime. Without a renewal, the fence would close
    // after two thirds of the lease.
    std::thread::sleep(Duration::from_secs(LEASE_SECONDS));
    assert!(elector.is_leader());
}
