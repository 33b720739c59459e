//! The fleet under test, and a record of the edits and faults applied to it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use jiff::Timestamp;
use landfall_lab::*;

use crate::{
    nodes::{MEMBERS, NODES},
    pods::PodHistory,
    round::Round,
    workload::{
        CLUSTER_LABEL, IMAGE_TAG_LABEL, NAMESPACE, WORKLOAD_NAMES, WorkloadSpec, WorkloadVersion,
        format_key,
    },
};

/// The name of the objects in each member that Landfall does not own.
pub const UNMANAGED_NAME: &str = "unmanaged";
const LANDFALL_ARGS: [&str; 2] = ["--lease-duration", "3s"];

/// Two Landfall replicas, their fleet, and a fault-injecting proxy in front of each cluster.
pub struct Harness {
    pub replicas: [Landfall; 2],
    pub hub_proxy: Proxy,
    pub proxies: [Proxy; 3],
    pub pods: PodHistory,
    pub fleet: Fleet,
    /// Every intended edit so far, indexed by version number.
    pub versions: Vec<WorkloadVersion>,
    pub round: Round,
    /// The UIDs of the managed Deployments that another client has annotated.
    pub annotated_uids: BTreeSet<String>,
}

impl Harness {
    /// Starts the fleet and both replicas, and applies a random spec for each workload.
    pub async fn start(rng: &mut Rng) -> Self {
        let fleet = Fleet::builder(&MEMBERS)
            .with_controllers()
            .with_own_etcd("hub")
            .start()
            .await;
        let proxies = [0, 1, 2].map(|member| fleet.members[member].start_proxy());
        for node in &NODES {
            fleet.members[node.member_index]
                .add_node(node.build_node())
                .await;
        }
        for (member, proxy) in fleet.members.iter().zip(&proxies) {
            let metadata = json!({"name": NAMESPACE, "labels": {"landfall.dev/tenant": "true"}});
            member
                .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
                .await;
            member
                .apply_in_namespace(NAMESPACE, build_config_map(UNMANAGED_NAME, "untouched"))
                .await;
            member
                .apply_in_namespace(NAMESPACE, build_deployment(UNMANAGED_NAME, 2))
                .await;
            fleet
                .register_kubeconfig(
                    member.name(),
                    proxy.kubeconfig(),
                    &[CLUSTER_LABEL, IMAGE_TAG_LABEL],
                )
                .await;
        }
        fleet.hub.ensure_namespace(NAMESPACE).await;
        let hub_proxy = fleet.hub.start_proxy();
        let replicas =
            [(); 2].map(|()| fleet.spawn_landfall(&hub_proxy.kubeconfig(), &LANDFALL_ARGS));
        let mut harness = Self {
            replicas,
            hub_proxy,
            proxies,
            pods: PodHistory::watch(&fleet),
            fleet,
            versions: Vec::new(),
            round: Round::default(),
            annotated_uids: BTreeSet::new(),
        };
        harness.clear_hub_faults().await;
        for name in WORKLOAD_NAMES {
            harness
                .edit_workload(name, Some(WorkloadSpec::random(rng)))
                .await;
        }
        harness
    }

    /// Resets [`Harness::round`], and records the pods that are running.
    pub fn begin_round(&mut self) {
        let pods_before = self
            .pods
            .list_pods()
            .into_iter()
            .filter(|pod| pod.is_running)
            .collect();
        self.round = Round {
            started_at: self.fleet.now(),
            pods_before,
            first_version: self.versions.len(),
            ..Default::default()
        };
    }

    /// Applies `spec` to the workload `name`, or deletes the workload if `spec` is `None`.
    pub async fn edit_workload(&mut self, name: &'static str, spec: Option<WorkloadSpec>) {
        let is_already_deleted = spec.is_none()
            && self
                .get_latest_versions()
                .get(name)
                .is_none_or(|latest| latest.spec.is_none());
        let version = WorkloadVersion {
            name,
            number: self.versions.len(),
            spec,
            applied_at: self.fleet.now(),
        };
        if !is_already_deleted && self.apply_version(&version).await {
            self.versions.push(version);
        }
    }

    /// Writes `version` to the hub without recording it. Returns false if the object is
    /// terminating, because an edit would be lost when the object is removed.
    pub async fn apply_version(&self, version: &WorkloadVersion) -> bool {
        let hub = &self.fleet.hub;
        let key = format_key(version.name);
        let current = hub.get("sd", &key).await;
        match &version.spec {
            _ if !current["metadata"]["deletionTimestamp"].is_null() => return false,
            Some(spec) => drop(
                hub.apply(spec.build_manifest(version.name, version.number))
                    .await,
            ),
            None if current.is_null() => {}
            None => hub.delete("sd", &key).await,
        }
        true
    }

    /// Returns the latest version of each workload.
    pub fn get_latest_versions(&self) -> BTreeMap<&'static str, &WorkloadVersion> {
        self.versions
            .iter()
            .map(|version| (version.name, version))
            .collect()
    }

    /// Lists the versions of the workload `name` that were current at any time in this round,
    /// oldest first.
    pub fn list_versions_in_round(&self, name: &str) -> Vec<&WorkloadVersion> {
        let (earlier, recent) = self.versions.split_at(self.round.first_version);
        let has_name = |version: &&WorkloadVersion| version.name == name;
        earlier
            .iter()
            .rfind(has_name)
            .into_iter()
            .chain(recent.iter().filter(has_name))
            .collect()
    }

    /// Returns the index of the replica that acquired the Lease last. It reads the logs, because a
    /// suspended replica cannot serve metrics.
    pub fn find_leader_index(&self) -> usize {
        let find_acquisition_time = |replica: &Landfall| {
            let log = replica.read_log();
            let line = log
                .lines()
                .rfind(|line| line.contains("leadership changed") && line.contains("true"))?;
            line.split(['"', ' '])
                .find_map(|word| word.parse::<Timestamp>().ok())
        };
        usize::from(
            find_acquisition_time(&self.replicas[1]) > find_acquisition_time(&self.replicas[0]),
        )
    }

    /// Replaces the replica at `index` with a new process.
    pub fn respawn_replica(&mut self, index: usize) {
        self.replicas[index] = self
            .fleet
            .spawn_landfall(&self.hub_proxy.kubeconfig(), &LANDFALL_ARGS);
    }

    /// Clears the hub proxy's faults, resumes both replicas, and waits until one is the leader.
    pub async fn clear_hub_faults(&self) {
        self.hub_proxy.clear_faults();
        for replica in &self.replicas {
            replica.resume();
            replica.wait_until_ready().await;
        }
        wait_until("a replica is the leader", async || {
            let [first, second] = self
                .replicas
                .each_ref()
                .map(|replica| replica.scrape_metric("landfall_leader", &[]));
            [first.await, second.await].contains(&Some(1.0))
        })
        .await;
    }

    /// Clears the member proxies' faults, and makes each faulted node ready and schedulable.
    pub async fn clear_member_faults(&mut self) {
        for proxy in &self.proxies {
            proxy.clear_faults();
        }
        for node in NODES
            .iter()
            .filter(|node| self.round.faulted_nodes.contains(node.name))
        {
            self.fleet.members[node.member_index]
                .mark_node_ready(node.name)
                .await;
            self.fleet.members[node.member_index]
                .set_node_cordoned(node.name, false)
                .await;
        }
        self.round.faults_cleared_at = self.fleet.now();
    }
}
