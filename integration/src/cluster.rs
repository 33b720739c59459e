//! One real Kubernetes control plane.

use std::{ops::Deref, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    Api, Cmd, Kubeconfig, Port, Process, as_array,
    background::{self, BackgroundTask},
    environment::{CONTROL_PLANE_USER, FleetEnvironment},
    etcd::Etcd,
    find_tool, kubelet, wait_until,
};

const API_SERVER_FLAGS: [&str; 9] = [
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    "--authorization-mode=RBAC",
    "--allow-privileged",
    "--service-cluster-ip-range=10.96.0.0/16",
    "--service-account-issuer=https://kubernetes.default.svc",
    // Both plugins depend on controllers that a lab cluster may not run.
    "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
    // These features require a newer etcd.
    "--feature-gates=SizeBasedListCostEstimate=false,DetectCacheInconsistency=false,\
     WatchList=false",
];
const LOW_OVERHEAD_FLAGS: [&str; 4] = [
    "--enable-priority-and-fairness=false",
    "--runtime-config=flowcontrol.apiserver.k8s.io/v1=false,certificates.k8s.io/v1=false",
    "--etcd-count-metric-poll-period=0",
    "--etcd-db-metric-poll-interval=0",
];
const CONTROLLER_FLAGS: [&str; 4] = [
    "--leader-elect=false",
    "--secure-port=0",
    "--kube-api-qps=2000",
    "--kube-api-burst=2000",
];
const BASE_CONTROLLERS: &str =
    "namespace,garbagecollector,clusterrole-aggregation,serviceaccount,serviceaccount-token";
const WORKLOAD_CONTROLLERS: &str = "deployment,replicaset,daemonset,statefulset,job,cronjob,\
    ttl-after-finished,disruption,podgc,persistentvolume-binder,pvc-protection";

/// A real API server. Derefs to its administrator's [`Api`].
pub struct Cluster {
    name: String,
    admin: Api,
    kubelet: Mutex<Option<BackgroundTask>>,
    controllers: Mutex<Vec<Process>>,
    api_server: Mutex<Process>,
    api_server_command: Cmd,
    etcd: Arc<Etcd>,
    port: Port,
    pub(crate) environment: Arc<FleetEnvironment>,
}

impl Cluster {
    /// Starts an API server whose data is under the etcd prefix `/name`, and waits until it is
    /// ready.
    pub(crate) async fn launch(environment: Arc<FleetEnvironment>, name: &str) -> Self {
        let etcd = environment.etcd.clone();
        Self::launch_on_etcd(environment, name, etcd).await
    }

    /// Like [`Cluster::launch`], with its data in `etcd`.
    pub(crate) async fn launch_on_etcd(
        environment: Arc<FleetEnvironment>,
        name: &str,
        etcd: Arc<Etcd>,
    ) -> Self {
        let port = Port::reserve();
        let mut command = environment
            .build_server_command("kube-apiserver")
            .args(API_SERVER_FLAGS)
            .args([
                format!("--secure-port={}", port.address().port()),
                format!("--etcd-servers=http://{}", etcd.port),
                format!("--etcd-prefix=/{name}"),
                format!("--tls-cert-file={}", environment.file_path("serving.crt")),
                format!(
                    "--tls-private-key-file={}",
                    environment.file_path("serving.key")
                ),
                format!("--client-ca-file={}", environment.file_path("ca.crt")),
                format!("--token-auth-file={}", environment.file_path("tokens.csv")),
                format!(
                    "--service-account-key-file={}",
                    environment.file_path("signer.pub")
                ),
                format!(
                    "--service-account-signing-key-file={}",
                    environment.file_path("signer.key")
                ),
            ]);
        if !environment.uses_default_settings {
            command = command.args(LOW_OVERHEAD_FLAGS).args([
                format!(
                    "--audit-policy-file={}",
                    environment.file_path("audit-policy.json")
                ),
                format!(
                    "--audit-log-path={}",
                    environment.file_path(&format!("{name}.audit"))
                ),
            ]);
        }
        if let Some(network) = &environment.pod_network {
            let egress_config_path = environment.write_file(
                &format!("{name}-egress.json"),
                network.build_egress_config().to_string(),
            );
            command = command.args(["--egress-selector-config-file", &egress_config_path]);
        }
        let cluster = Self {
            name: name.to_owned(),
            admin: Api::new(build_kube_config(
                &environment,
                &port,
                environment.token("admin"),
            )),
            kubelet: Mutex::default(),
            controllers: Mutex::default(),
            api_server: Mutex::new(command.spawn()),
            api_server_command: command,
            etcd,
            port,
            environment,
        };
        cluster.environment.write_file(
            &format!("{name}.kubeconfig"),
            cluster.kubeconfig_for_user("admin").to_string(),
        );
        cluster.wait_until_ready().await;
        cluster
    }

    async fn wait_until_ready(&self) {
        wait_until(
            &format!("the API server of {} is ready", self.name),
            async || {
                self.api_server.lock().assert_running();
                self.request("GET", "/readyz", &Value::Null).await
            },
        )
        .await;
    }

    /// Starts the real controller manager and scheduler, and the simulated kubelet.
    pub async fn start_controllers(&self) {
        let scheduler = self.build_controller_command("kube-scheduler").spawn();
        self.controllers.lock().push(scheduler);
        let config = self.build_client_config(self.environment.token(CONTROL_PLANE_USER));
        *self.kubelet.lock() = Some(background::spawn(kubelet::run(config)));
        self.start_controller_manager(&format!("{BASE_CONTROLLERS},{WORKLOAD_CONTROLLERS}"))
            .await;
    }

    /// Starts only the controllers that empty deleted namespaces, collect garbage, aggregate the
    /// `view`, `edit` and `admin` ClusterRoles, and issue ServiceAccount tokens.
    pub async fn start_base_controllers(&self) {
        self.start_controller_manager(BASE_CONTROLLERS).await;
    }

    /// Like [`Cluster::start_base_controllers`], with the Endpoints and EndpointSlice controllers
    /// too.
    pub async fn start_endpoint_controllers(&self) {
        self.start_controller_manager(&format!("{BASE_CONTROLLERS},endpoint,endpointslice"))
            .await;
    }

    async fn start_controller_manager(&self, controllers: &str) {
        let manager = self
            .build_controller_command("kube-controller-manager")
            .args([
                format!("--controllers={controllers}"),
                format!(
                    "--service-account-private-key-file={}",
                    self.environment.file_path("signer.key")
                ),
                format!("--root-ca-file={}", self.environment.file_path("ca.crt")),
                format!(
                    "--flex-volume-plugin-dir={}",
                    self.environment.file_path("volume-plugins")
                ),
            ]);
        self.controllers.lock().push(manager.spawn());
        wait_until(
            &format!("the controllers of {} run", self.name),
            async || {
                for controller in self.controllers.lock().iter() {
                    controller.assert_running();
                }
                !as_array(&self.get("clusterrole", "admin").await["rules"]).is_empty()
            },
        )
        .await;
    }

    fn build_controller_command(&self, program: &str) -> Cmd {
        let kubeconfig = self.kubeconfig_for_user(CONTROL_PLANE_USER).to_string();
        let path = self
            .environment
            .write_file(&format!("{}-{program}.kubeconfig", self.name), kubeconfig);
        self.environment
            .build_server_command(program)
            .args(CONTROLLER_FLAGS)
            .args(["--kubeconfig", &path])
    }

    /// Kills the API server. Its data stays in etcd.
    pub fn stop(&self) {
        self.api_server.lock().kill();
    }

    /// Restarts the API server at the same address, and waits until it is ready.
    pub async fn start(&self) {
        self.stop();
        *self.api_server.lock() = self.api_server_command.spawn();
        self.wait_until_ready().await;
    }

    /// Saves a snapshot of the cluster's etcd with `etcdctl`, and returns its path. The cluster
    /// must
    /// have [its own etcd](crate::FleetBuilder::with_own_etcd).
    pub async fn save_snapshot(&self) -> String {
        assert!(
            !Arc::ptr_eq(&self.etcd, &self.environment.etcd),
            "{} shares its etcd; use FleetBuilder::with_own_etcd",
            self.name
        );
        let path = self
            .environment
            .file_path(&format!("{}-{}.db", self.name, fastrand::u64(..)));
        self.etcd.save_snapshot(&path).await;
        path
    }

    /// Stops the API server, restores the result of [`Cluster::save_snapshot`] with `etcdctl`, and
    /// starts the API server again.
    pub async fn restore_snapshot(&self, path: &str) {
        self.stop();
        self.etcd.restore_snapshot(path).await;
        self.start().await;
    }

    /// Returns the cluster's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the API server's URL.
    pub fn url(&self) -> String {
        format!("https://{}", self.port)
    }

    /// Returns the API server's port.
    pub fn port(&self) -> &Port {
        &self.port
    }

    /// Returns the CA certificate in PEM. All clusters and proxies of a fleet share this CA.
    pub fn ca_pem(&self) -> String {
        self.environment.authority.to_pem()
    }

    /// Returns the kubeconfig for Landfall, which authenticates as the administrator `landfall`.
    pub fn kubeconfig(&self) -> Kubeconfig {
        self.kubeconfig_for_user("landfall")
    }

    /// Returns a kubeconfig with the token of `user`.
    pub fn kubeconfig_for_user(&self, user: &str) -> Kubeconfig {
        Kubeconfig::new(
            &self.name,
            &self.url(),
            &self.ca_pem(),
            self.environment.token(user),
        )
    }

    /// Returns the path of the administrator's kubeconfig file.
    pub fn kubeconfig_path(&self) -> String {
        self.environment
            .file_path(&format!("{}.kubeconfig", self.name))
    }

    /// Builds a kube-rs client configuration that authenticates with `token`.
    pub fn build_client_config(&self, token: &str) -> kube::Config {
        build_kube_config(&self.environment, &self.port, token)
    }

    /// Returns a client for this cluster that authenticates with `token`.
    pub fn with_token(&self, token: &str) -> Api {
        Api::new(self.build_client_config(token))
    }

    /// Builds a kubectl command that runs as the administrator, unless `args` has `--token`.
    pub fn kubectl(&self, args: &[&str]) -> Cmd {
        let kubectl = Cmd::new(find_tool("kubectl"))
            .env("KUBECACHEDIR", self.environment.file_path("kubectl-cache"));
        kubectl.env("KUBECONFIG", self.kubeconfig_path()).args(args)
    }
}

fn build_kube_config(environment: &FleetEnvironment, port: &Port, token: &str) -> kube::Config {
    let mut config = kube::Config::new(format!("https://{port}").parse().expect("a valid URL"));
    config.root_cert = Some(vec![environment.authority.to_der()]);
    config.auth_info.token = Some(token.into());
    config
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.admin
    }
}
