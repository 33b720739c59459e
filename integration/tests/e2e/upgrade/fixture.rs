//! A fleet that the previous release manages, and the steps that populate and upgrade it.

use std::{env, path::PathBuf};

use jiff::Timestamp;
use landfall_lab::*;

use crate::{
    access::{build_binding, build_fleet_role, is_allowed},
    support::scope::build_job,
};

/// The member that the hub connects to directly. It is the first stage of rollouts.
pub const CANARY_MEMBER: &str = "canary";
/// The member that the hub reaches through an agent.
pub const AGENT_MEMBER: &str = "edge";
/// The names of all members.
pub const MEMBERS: [&str; 2] = [CANARY_MEMBER, AGENT_MEMBER];
/// The namespace of all workloads.
pub const NAMESPACE: &str = "shop";
/// The key of the SelectiveDeployment whose rollout is paused, and of its Deployments.
pub const STAGED_KEY: &str = "shop/staged";

/// A hub and an agent that run the previous release until they are upgraded.
pub struct UpgradeFixture {
    landfall: Landfall,
    agent: Process,
    /// The agent's command line, with the current binary.
    agent_command: Cmd,
    _tunnel_port: Port,
    pub fleet: Fleet,
}

fn find_previous_binary() -> PathBuf {
    let path = env::var_os("LANDFALL_PREVIOUS_BIN").expect(
        "$LANDFALL_PREVIOUS_BIN is not set; run scripts/test, or set it to the output of \
         scripts/previous-release",
    );
    path.into()
}

/// Builds a Deployment whose pods read their environment from `sources`.
fn build_deployment_with_env(name: &str, sources: Value) -> Value {
    let mut deployment = build_deployment(name, 1);
    deployment["spec"]["template"]["spec"]["containers"][0]["envFrom"] = sources;
    deployment
}

impl UpgradeFixture {
    /// Starts the fleet, and joins both members with the previous release.
    pub async fn start() -> Self {
        let previous_binary = find_previous_binary();
        let fleet = Fleet::builder(&MEMBERS).with_controllers().start().await;
        let edge = &fleet[AGENT_MEMBER];
        fleet[CANARY_MEMBER]
            .add_nodes(&["Paris", "Marseille", "London"])
            .await;
        edge.add_nodes(&["Grenoble", "Berlin"]).await;
        fleet.hub.ensure_namespace(NAMESPACE).await;
        fleet
            .register_member(CANARY_MEMBER, &[("ring", "canary")])
            .await;

        let tunnel_port = Port::reserve();
        let kubeconfig =
            fleet.write_file("landfall.kubeconfig", fleet.hub.kubeconfig().to_string());
        let run_command = Cmd::new(&previous_binary)
            .args(["run", "--kubeconfig", &kubeconfig])
            .args(["--tunnel-listen", &tunnel_port.to_string()]);
        let landfall = Landfall::spawn(run_command, fleet.hub.token("admin"));
        landfall.wait_until_ready().await;

        let hub_url = format!("https://{tunnel_port}");
        let join_command = fleet.cli(&["join", AGENT_MEMBER, "--agent", "--hub-url", &hub_url]);
        let manifests = join_command.with_program(&previous_binary).await;
        edge.apply(manifests.expect_success()).await;
        let agent_command = fleet.build_agent_command(edge).await;
        let agent = agent_command.clone().with_program(&previous_binary).spawn();
        for member in MEMBERS {
            fleet.wait_for_member_condition(member, "Ready=True").await;
        }
        Self {
            landfall,
            agent,
            agent_command,
            _tunnel_port: tunnel_port,
            fleet,
        }
    }

    /// Replaces the hub's process with the current binary, and waits until it has reconciled both
    /// members.
    pub async fn upgrade_hub(&mut self) {
        self.landfall
            .restart_with_binary(find_landfall_binary())
            .await;
        self.fleet.wait_for_barrier(&MEMBERS).await;
    }

    /// Stops the hub's process, runs `work`, and starts the process again.
    pub async fn restart_hub_around(&mut self, work: impl AsyncFnOnce(&Fleet)) {
        self.landfall.stop().await;
        work(&self.fleet).await;
        self.landfall.restart().await;
    }

    /// Replaces the agent with the current binary, and waits until the hub writes through it. The
    /// join token has been used, so the agent can only connect with its stored credentials.
    pub async fn upgrade_agent(&mut self) {
        self.agent.stop().await;
        self.agent = self.agent_command.spawn();
        self.fleet.wait_for_barrier(&MEMBERS).await;
    }

    /// Lists the writes of the hub and the agent to either member.
    pub fn list_member_writes_since(&self, since: Timestamp) -> Vec<AuditedWrite> {
        let members = self.fleet.members.iter();
        members
            .flat_map(|member| member.list_writes_since(since))
            .collect()
    }

    /// Applies the SelectiveDeployment `key`, and waits until it is ready.
    pub async fn apply_until_ready(&self, key: &str, spec: Value) {
        self.fleet
            .hub
            .apply(build_selective_deployment(key, spec))
            .await;
        self.fleet.wait_for_condition(key, "Ready=True").await;
    }

    /// Runs a pod on every matching node. The pod template holds a digest of a ConfigMap and a
    /// Secret from the hub, so a change to that digest would restart the pods.
    pub async fn create_uncounted_workload(&self) {
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "token"},
            "stringData": {"token": "example"},
        });
        for dependency in [build_config_map("settings", "first"), secret] {
            self.fleet
                .hub
                .apply_in_namespace(NAMESPACE, dependency)
                .await;
        }
        let sources = json!([
            {"configMapRef": {"name": "settings"}},
            {"secretRef": {"name": "token"}},
        ]);
        let spec = json!({
            "manifests": [build_deployment_with_env("uncounted", sources)],
            "selectors": [{"countries": ["FR", "DE"]}],
            "exclude": [{"cities": ["Marseille"]}],
            "replicas": "PerNode",
            "restartOnChange": true,
        });
        self.apply_until_ready("shop/uncounted", spec).await;
    }

    /// Selects the two nodes nearest to Madrid, and then adds a node in Madrid. A binary that
    /// did not recognise the stored selection would move a pod to that node.
    pub async fn create_counted_workload(&self) {
        let madrid = City::from_name("Madrid");
        let spec = json!({
            "manifests": [build_deployment("counted", 1)],
            "selectors": [{"near": {"lat": madrid.lat, "lon": madrid.lon}, "count": 2}],
            "replicas": "PerNode",
        });
        self.apply_until_ready("shop/counted", spec).await;
        self.fleet[CANARY_MEMBER].add_nodes(&["Madrid"]).await;
    }

    /// Runs two Jobs in each member. One remains there. The other is deleted by its TTL, so only
    /// the SelectiveDeployment's status records that it ran.
    pub async fn run_jobs_to_completion(&self) {
        let mut expiring_job = build_job("expiring");
        expiring_job["spec"]["ttlSecondsAfterFinished"] = 0.into();
        let spec = json!({
            "manifests": [build_job("retained"), expiring_job],
            "selectors": [{"countries": ["FR"]}],
        });
        self.apply_until_ready("shop/jobs", spec).await;
        for member in &self.fleet.members {
            member
                .wait_for_condition("job", "shop/retained", "Complete=True")
                .await;
            member.wait_for_deletion("job", "shop/expiring").await;
            wait_until("the expired Job's pod is deleted", async || {
                member
                    .list_by_label("pods", NAMESPACE, "app=expiring")
                    .await
                    .is_empty()
            })
            .await;
        }
    }

    /// Completes revision 1, and pauses revision 2 while it soaks in the canary. Returns the
    /// canary's Deployment as of revision 1.
    pub async fn create_paused_rollout(&self) -> Value {
        let hub = &self.fleet.hub;
        let canary = &self.fleet[CANARY_MEMBER];
        let set_settings = async |value| {
            hub.apply_in_namespace(NAMESPACE, build_config_map("staged-settings", value))
                .await
        };
        set_settings("first").await;
        let sources = json!([{"configMapRef": {"name": "staged-settings"}}]);
        let stage = json!({"clusters": {"matchLabels": {"ring": "canary"}}, "soak": "1h"});
        let spec = json!({
            "manifests": [build_deployment_with_env("staged", sources)],
            "selectors": [{"countries": ["FR"]}],
            "restartOnChange": true,
            "rollout": {"stages": [stage]},
        });
        self.apply_until_ready(STAGED_KEY, spec).await;
        self.wait_for_rollout_phase(1, "Complete").await;
        let first_revision = canary.get("deployment", STAGED_KEY).await;

        set_settings("second").await;
        self.wait_for_rollout_phase(2, "Soaking").await;
        let pause_command = self
            .fleet
            .cli(&["rollout", "pause", "staged", "-n", NAMESPACE]);
        pause_command
            .with_program(find_previous_binary())
            .await
            .expect_success();
        self.wait_for_rollout_phase(2, "Paused").await;
        let second_revision = canary.get("deployment", STAGED_KEY).await;
        assert_ne!(second_revision["spec"], first_revision["spec"]);
        first_revision
    }

    /// Waits until the rollout of `revision` of [`STAGED_KEY`] is in `phase`.
    pub async fn wait_for_rollout_phase(&self, revision: u32, phase: &str) {
        let is_in_phase = |deployment: &Value| {
            let status = &deployment["status"];
            status["revision"] == revision && status["rollout"]["phase"] == phase
        };
        self.fleet
            .hub
            .wait_for_match("sd", STAGED_KEY, is_in_phase)
            .await;
    }

    /// Allows the user `alice` to get pods in [`NAMESPACE`] of both members.
    pub async fn create_grant(&self) {
        let hub = &self.fleet.hub;
        for member in &self.fleet.members {
            if !member.exists("namespace", NAMESPACE).await {
                member.ensure_namespace(NAMESPACE).await;
            }
        }
        hub.apply(build_fleet_role("reader", &["get"])).await;
        hub.apply(build_binding("alice", json!({}))).await;
        hub.wait_for_condition("fleetrolebinding", "alice", "Ready=True")
            .await;
        wait_until_eq("alice has access", [true, true], async || {
            self.review_access().await
        })
        .await;
    }

    /// Returns, for each member, whether its authorizer allows `alice` to get pods.
    pub async fn review_access(&self) -> Vec<bool> {
        let mut decisions = Vec::new();
        for member in &self.fleet.members {
            decisions.push(is_allowed(member, "alice", "get", NAMESPACE).await);
        }
        decisions
    }
}
