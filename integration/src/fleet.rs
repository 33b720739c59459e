//! A hub and its member clusters.

use std::{
    iter,
    ops::Index,
    sync::{Arc, LazyLock},
    thread,
    time::Duration,
};

use futures::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    AuditedWrite, Cluster, Cmd, Kubeconfig, Landfall, as_array, as_str,
    audit::BARRIER_NAME,
    build_config_map, build_landfall_command, build_member_secret, build_selective_deployment,
    check_that,
    environment::{CONTROL_PLANE_USER, FleetEnvironment, UserGroups},
    etcd::Etcd,
    find_landfall_binary, wait_until,
};

const AGENT_DEPLOYMENT_KEY: &str = "landfall-system/landfall-agent-default";
const QUIESCENCE_PERIOD: Duration = Duration::from_millis(1500);
/// Tests mostly wait, so one core can run more than one fleet.
const FLEETS_PER_CORE: usize = 2;
/// Each fleet uses about 1.5 GiB of memory.
const MAX_CONCURRENT_FLEETS: usize = 6;

static FLEET_PERMITS: LazyLock<Semaphore> = LazyLock::new(|| {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    Semaphore::new(MAX_CONCURRENT_FLEETS.min(FLEETS_PER_CORE * cores))
});

/// The options of a fleet that has not started. See [`Fleet::builder`].
#[must_use]
pub struct FleetBuilder {
    members: Vec<String>,
    users: UserGroups,
    has_controllers: bool,
    uses_default_settings: bool,
    has_pod_network: bool,
    /// The cluster that does not share the fleet's etcd.
    own_etcd_cluster: Option<String>,
}

impl FleetBuilder {
    /// Calls [`Cluster::start_controllers`] on every member, so that pods run.
    pub fn with_controllers(mut self) -> Self {
        self.has_controllers = true;
        self
    }

    /// Lets the API servers' service proxy reach a pod from [`Cluster::create_loopback_pod`].
    pub fn with_pod_network(mut self) -> Self {
        self.has_pod_network = true;
        self
    }

    /// Gives the cluster `name`, a member or `hub`, an etcd of its own, so that it can be restored.
    pub fn with_own_etcd(mut self, name: &str) -> Self {
        self.own_etcd_cluster = Some(name.to_owned());
        self
    }

    /// Adds a user with a token, and with no permissions other than those of `groups`.
    pub fn with_user(mut self, name: &str, groups: &[&str]) -> Self {
        let groups = [groups, &["system:authenticated"]].concat();
        self.users.insert(name.to_owned(), groups.join(","));
        self
    }

    /// Runs the servers with their default settings and no audit log, for benchmarks.
    pub fn with_default_settings(mut self) -> Self {
        self.uses_default_settings = true;
        self
    }

    /// Starts the servers as soon as the limit on concurrent fleets allows. No member is
    /// registered.
    ///
    /// A test that starts two fleets can deadlock on that limit: use [`Fleet::start_extra_cluster`]
    /// instead.
    pub async fn start(self) -> Fleet {
        let permit = FLEET_PERMITS
            .acquire()
            .await
            .expect("the semaphore is never closed");
        let environment = Arc::new(
            FleetEnvironment::start(
                &self.users,
                self.uses_default_settings,
                self.has_pod_network,
            )
            .await,
        );
        let own_etcd = match &self.own_etcd_cluster {
            Some(name) => {
                Arc::new(Etcd::start(environment.file_path(&format!("{name}-etcd"))).await)
            }
            None => environment.etcd.clone(),
        };
        let select_etcd = |name: &str| {
            if self.own_etcd_cluster.as_deref() == Some(name) {
                own_etcd.clone()
            } else {
                environment.etcd.clone()
            }
        };
        let members = self.members.iter().map(async |name| {
            let member =
                Cluster::launch_on_etcd(environment.clone(), name, select_etcd(name)).await;
            if self.has_controllers {
                member.start_controllers().await;
            }
            member
        });
        let (hub, members) = tokio::join!(
            Cluster::launch_on_etcd(environment.clone(), "hub", select_etcd("hub")),
            join_all(members)
        );
        hub.ensure_namespace("landfall-system").await;
        Fleet {
            hub,
            members,
            _permit: permit,
        }
    }
}

/// A running hub and its members. Index it by member name: `fleet["eu"]`. Dropping it kills its
/// servers.
pub struct Fleet {
    pub hub: Cluster,
    pub members: Vec<Cluster>,
    _permit: SemaphorePermit<'static>,
}

impl Fleet {
    /// Returns a builder for a hub and the members named in `members`.
    pub fn builder(members: &[&str]) -> FleetBuilder {
        let members = members.iter().map(|name| name.to_string()).collect();
        let builder = FleetBuilder {
            members,
            users: UserGroups::new(),
            has_controllers: false,
            uses_default_settings: false,
            has_pod_network: false,
            own_etcd_cluster: None,
        };
        let administrators = ["admin", "landfall", CONTROL_PLANE_USER].into_iter();
        let builder = administrators.fold(builder, |builder, name| {
            builder.with_user(name, &["system:masters"])
        });
        ["alice", "bob", "carol"]
            .into_iter()
            .fold(builder, |builder, name| builder.with_user(name, &[]))
    }

    /// Starts another cluster with the same CA and users, to serve as a late member, a replacement
    /// or a second hub.
    pub async fn start_extra_cluster(&self, name: &str) -> Cluster {
        Cluster::launch(self.hub.environment.clone(), name).await
    }

    /// Creates the Secret that registers `member`, or replaces its labels.
    pub async fn register_member(&self, member: &str, labels: &[(&str, &str)]) {
        self.register_kubeconfig(member, self[member].kubeconfig(), labels)
            .await;
    }

    /// Registers every member, with no labels.
    pub async fn register_all_members(&self) {
        join_all(
            self.members
                .iter()
                .map(|member| self.register_member(member.name(), &[])),
        )
        .await;
    }

    /// Applies a member Secret that holds `kubeconfig`, which need not be valid.
    pub async fn register_kubeconfig(
        &self,
        name: &str,
        kubeconfig: impl ToString,
        labels: &[(&str, &str)],
    ) {
        self.hub
            .apply(build_member_secret(name, kubeconfig, labels))
            .await;
    }

    /// Deletes the member Secret `name`.
    pub async fn unregister_member(&self, name: &str) {
        self.hub
            .delete("secret", &format!("landfall-system/{name}"))
            .await;
    }

    /// Starts `landfall run` on the hub with the additional `args`, and waits until it is ready.
    pub async fn start_landfall(&self, args: &[&str]) -> Landfall {
        let landfall = self.spawn_landfall(&self.hub.kubeconfig(), args);
        landfall.wait_until_ready().await;
        landfall
    }

    /// Starts `landfall run` with `hub` as its kubeconfig, such as a proxy's, and does not wait.
    pub fn spawn_landfall(&self, hub: &Kubeconfig, args: &[&str]) -> Landfall {
        let path = self.write_file(
            &format!("landfall-{}.kubeconfig", fastrand::u64(..)),
            hub.to_string(),
        );
        Landfall::spawn(
            build_landfall_command(&["run", "--kubeconfig", &path]).args(args),
            self.hub.token("admin"),
        )
    }

    /// Builds a `landfall` command that runs as the administrator, with [`Fleet::write_kubeconfig`]
    /// as `$KUBECONFIG`.
    pub fn cli(&self, args: &[&str]) -> Cmd {
        build_landfall_command(args).env("KUBECONFIG", self.write_kubeconfig())
    }

    /// Builds the command of the agent that `join --agent` installed in `member`, with the
    /// arguments and the ServiceAccount of the agent's pod.
    pub async fn build_agent_command(&self, member: &Cluster) -> Cmd {
        let deployment = member.get("deployment", AGENT_DEPLOYMENT_KEY).await;
        let pod_spec = &deployment["spec"]["template"]["spec"];
        let account = as_str(&pod_spec["serviceAccountName"]);
        let token = member
            .create_service_account_token(&format!("landfall-system/{account}"))
            .await;
        let kubeconfig = member.kubeconfig().with_token(&token).to_string();
        let path = self.write_file(&format!("agent-{}", member.name()), kubeconfig);
        let args = as_array(&pod_spec["containers"][0]["args"])
            .iter()
            .map(as_str);
        Cmd::new(find_landfall_binary())
            .args(args)
            .args(["--kubeconfig", &path])
    }

    /// Writes the administrator's kubeconfig, and returns its path. The current context is `hub`,
    /// and each member has a context of its own name.
    pub fn write_kubeconfig(&self) -> String {
        let members = self
            .members
            .iter()
            .map(|member| member.kubeconfig_for_user("admin"));
        let merged = members.fold(self.hub.kubeconfig_for_user("admin"), Kubeconfig::merge);
        // The file is replaced atomically, because a running command may be reading it.
        let temporary_path = self.write_file("kubeconfig.new", merged.to_string());
        let path = self.hub.environment.file_path("kubeconfig");
        std::fs::rename(temporary_path, &path).expect("write the kubeconfig");
        path
    }

    /// Writes a file in the fleet's temporary directory, and returns its path.
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        self.hub.environment.write_file(name, contents)
    }

    /// Waits until the SelectiveDeployment `key` has the condition `expected` for its current
    /// generation, and returns that condition. `expected` is `Type=Status` or `Type=Status/Reason`.
    pub async fn wait_for_condition(&self, key: &str, expected: &str) -> Value {
        self.hub.wait_for_condition("sd", key, expected).await
    }

    /// Like [`Fleet::wait_for_condition`], for the MemberCluster `name`.
    pub async fn wait_for_member_condition(&self, name: &str, expected: &str) -> Value {
        self.hub.wait_for_condition("mcl", name, expected).await
    }

    /// Returns the current time, to pass to [`Fleet::list_writes_since`] later.
    pub fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    /// Lists Landfall's writes to the hub and all members from `since` on. See
    /// [`Cluster::list_writes`].
    pub fn list_writes_since(&self, since: Timestamp) -> Vec<AuditedWrite> {
        iter::once(&self.hub)
            .chain(&self.members)
            .flat_map(|cluster| cluster.list_writes_since(since))
            .collect()
    }

    /// Waits until Landfall has propagated a new change to `members` and has then stopped writing,
    /// so that a test can assert that something did not happen.
    ///
    /// The change is an edit of the SelectiveDeployment `lab-barrier/lab-barrier`, which is not
    /// deleted afterwards. [`Cluster::list_writes`] omits its writes.
    pub async fn wait_for_barrier(&self, members: &[&str]) {
        let key = format!("{BARRIER_NAME}/{BARRIER_NAME}");
        let value = fastrand::u64(..).to_string();
        let spec = json!({
            "manifests": [build_config_map(BARRIER_NAME, &value)],
            "rollout": {"maxConcurrent": "100%"},
        });
        self.hub.ensure_namespace(BARRIER_NAME).await;
        self.hub.apply(build_selective_deployment(&key, spec)).await;
        for member in members {
            self[member]
                .wait_for_match("configmap", &key, |barrier| {
                    barrier["data"]["value"] == value
                })
                .await;
        }
        self.wait_for_quiescence().await;
    }

    /// Waits until Landfall has not written to any cluster for 1.5 s. Panics if it never stops.
    pub async fn wait_for_quiescence(&self) {
        self.wait_for_delayed_creates().await;
        wait_until("Landfall stops writing", async || {
            let since = self.now();
            tokio::time::sleep(QUIESCENCE_PERIOD).await;
            let writes = self.list_writes_since(since);
            check_that(writes.is_empty(), writes)
        })
        .await;
    }

    /// For 5 s after a CRD is established, an API server delays each create by 2 s, and the audit
    /// log does not show a create while it is delayed.
    async fn wait_for_delayed_creates(&self) {
        const CRD: &str = "memberclusters.landfall.dev";
        if self.hub.exists("crd", CRD).await {
            let crd = self.hub.get("crd", CRD).await;
            let established =
                as_str(&crate::get_condition(&crd, "Established")["lastTransitionTime"])
                    .parse::<Timestamp>();
            let age = established
                .map(|time| Timestamp::now().duration_since(time).unsigned_abs())
                .unwrap_or_default();
            tokio::time::sleep(Duration::from_secs(7).saturating_sub(age)).await;
        }
    }
}

impl Index<&str> for Fleet {
    type Output = Cluster;

    fn index(&self, name: &str) -> &Cluster {
        self.members
            .iter()
            .find(|member| member.name() == name)
            .unwrap_or_else(|| panic!("no member {name}"))
    }
}
