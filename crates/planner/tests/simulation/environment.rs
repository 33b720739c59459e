//! Everything outside Landfall's process: the clock, the hub's stored objects and the members.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::Timestamp;
use landfall_api::deployment::SelectiveDeploymentStatus;
use landfall_planner::placement::RolloutControls;
use smol_str::SmolStr;

use crate::{
    cluster::Cluster,
    user_spec::{COUNTRIES, UserSpec},
};

/// The members' names. The first is the canary.
pub const MEMBERS: [&str; 4] = ["canary", "lyon", "berlin", "madrid"];

/// A member's Secret, network link and cluster.
#[derive(Clone, Debug)]
pub struct Member {
    pub cluster: Cluster,
    /// The value of the Secret's label `env`.
    pub environment: &'static str,
    pub is_held: bool,
    pub is_online: bool,
}

/// The state that survives a restart of Landfall.
#[derive(Clone, Debug)]
pub struct Environment {
    pub now: Timestamp,
    pub spec: UserSpec,
    pub generation: i64,
    /// The data of the ConfigMap that the pods depend on.
    pub dependency_version: u32,
    /// The annotation `mirror` of every member's Secret.
    pub mirror: String,
    pub controls: RolloutControls,
    pub status: Option<SelectiveDeploymentStatus>,
    pub saved_revisions: BTreeMap<SmolStr, Vec<u8>>,
    pub members: BTreeMap<&'static str, Member>,
    pub hub_snapshot: Option<Box<Self>>,
}

impl Member {
    fn generate(rng: &mut Rng) -> Self {
        let mut cluster = Cluster::default();
        for index in 0..rng.u8(1..4) {
            let country = rng.choice(COUNTRIES).unwrap();
            cluster.update_node(&format!("node-{index}"), |node| node.country = country);
        }
        Self {
            cluster,
            environment: "prod",
            is_held: false,
            is_online: true,
        }
    }

    /// Whether `spec` selects this member and allows at least one of its nodes.
    pub fn is_eligible(&self, spec: &UserSpec) -> bool {
        let mut nodes = self.cluster.nodes.values();
        self.environment == spec.environment && nodes.any(|node| spec.allows_country(node.country))
    }
}

impl Environment {
    /// Generates a fleet with a new SelectiveDeployment and nothing placed.
    pub fn generate(rng: &mut Rng) -> Self {
        Self {
            now: Timestamp::UNIX_EPOCH,
            spec: UserSpec::generate(rng),
            generation: 1,
            dependency_version: 0,
            mirror: "mirror".to_owned(),
            controls: RolloutControls::default(),
            status: None,
            saved_revisions: BTreeMap::new(),
            hub_snapshot: None,
            members: MEMBERS.map(|name| (name, Member::generate(rng))).into(),
        }
    }

    /// Reverts everything that the hub stores to the snapshot, if there is one.
    pub fn restore_hub(&mut self) {
        let Some(snapshot) = self.hub_snapshot.take() else {
            return;
        };
        let mut restored = Self {
            now: self.now,
            ..*snapshot
        };
        for (name, member) in &mut restored.members {
            member.cluster = self.members[name].cluster.clone();
            member.is_online = self.members[name].is_online;
        }
        *self = restored;
    }

    /// The members that the stored status reports as `RemovalBlocked`.
    pub fn list_blocked_members(&self) -> impl Iterator<Item = &'static str> {
        let removals = self
            .status
            .as_ref()
            .and_then(|status| status.removals.as_ref());
        MEMBERS
            .into_iter()
            .filter(move |name| removals.is_some_and(|removals| removals.blocked.contains(*name)))
    }

    /// Returns whether the status reports the member `name` with the reason `HubBehind`.
    pub fn is_ahead_of_hub(&self, name: &str) -> bool {
        let mut placements = self.status.iter().flat_map(|status| &status.placements);
        placements
            .any(|entry| entry.cluster == name && entry.reason.as_deref() == Some("HubBehind"))
    }

    pub fn get_member_mut(&mut self, name: &str) -> &mut Member {
        self.members.get_mut(name).unwrap()
    }

    /// The image that the spec and the members' Secrets ask for.
    pub fn get_desired_image(&self) -> String {
        self.spec.resolve_image(&self.mirror)
    }

    /// The value of `status.rollout.phase`.
    pub fn get_rollout_phase(&self) -> Option<&str> {
        Some(&self.status.as_ref()?.rollout.as_ref()?.phase)
    }
}
