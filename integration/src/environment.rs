//! The resources that the clusters of one fleet share: etcd, a temporary directory, the certificate
//! authority and the users.

use std::{collections::BTreeMap, fs, sync::Arc};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Cmd,
    etcd::Etcd,
    find_tool,
    pki::{CertificateAuthority, generate_key},
    pod_network::PodNetwork,
    process::get_temp_directory,
};

/// The user that the controller manager, scheduler and kubelet share.
pub(crate) const CONTROL_PLANE_USER: &str = "control-plane";

/// The comma-separated groups of each user, by user name. Every cluster has these users.
pub(crate) type UserGroups = BTreeMap<String, String>;

/// The shared resources of one fleet. Dropping it kills etcd and removes the directory.
pub(crate) struct FleetEnvironment {
    pub etcd: Arc<Etcd>,
    pub authority: CertificateAuthority,
    tokens: BTreeMap<String, String>,
    /// Servers run with their default settings and no audit log.
    pub uses_default_settings: bool,
    pub pod_network: Option<PodNetwork>,
    directory: TempDir,
}

impl FleetEnvironment {
    /// Starts etcd, and writes the certificates, keys and tokens that the API servers read.
    pub async fn start(
        users: &UserGroups,
        uses_default_settings: bool,
        has_pod_network: bool,
    ) -> Self {
        let directory = TempDir::with_prefix_in("fleet-", get_temp_directory())
            .expect("create the fleet's directory");
        let etcd = Arc::new(Etcd::start(format!("{}/etcd", directory.path().display())).await);
        let tokens = users
            .keys()
            .map(|user| (user.clone(), format!("lab{:032x}", fastrand::u128(..))))
            .collect();
        let pod_network = has_pod_network
            .then(|| PodNetwork::start(format!("{}/pods.sock", directory.path().display())));
        let environment = Self {
            etcd,
            authority: CertificateAuthority::new(),
            tokens,
            uses_default_settings,
            pod_network,
            directory,
        };
        environment.write_server_files(users);
        environment
    }

    fn write_server_files(&self, users: &UserGroups) {
        let serving_identity = self
            .authority
            .issue_server_certificate(&["127.0.0.1", "localhost"]);
        let rows = users
            .iter()
            .map(|(user, groups)| format!("{},{user},{user},\"{groups}\"\n", self.token(user)));
        self.write_file("tokens.csv", rows.collect::<String>());
        self.write_file("ca.crt", self.authority.to_pem());
        self.write_file("serving.crt", serving_identity.cert);
        self.write_file("serving.key", serving_identity.key);
        let signing_key = generate_key();
        self.write_file("signer.key", signing_key.serialize_pem());
        self.write_file("signer.pub", signing_key.public_key_pem());
        self.write_file("audit-policy.json", build_audit_policy().to_string());
    }

    /// Returns the static token of `user`.
    pub fn token(&self, user: &str) -> &str {
        self.tokens
            .get(user)
            .unwrap_or_else(|| panic!("unknown user {user}; add it with FleetBuilder::with_user"))
    }

    /// Returns the path of `name` in the fleet's directory.
    pub fn file_path(&self, name: &str) -> String {
        format!("{}/{name}", self.directory.path().display())
    }

    /// Writes `name` in the fleet's directory, and returns its path.
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.file_path(name);
        fs::write(&path, contents).unwrap_or_else(|error| panic!("write {path}: {error}"));
        path
    }

    /// Builds the command of a Kubernetes component. Outside benchmarks, it trades memory and
    /// parallelism for a faster start.
    pub fn build_server_command(&self, program: &str) -> Cmd {
        let cmd = Cmd::new(find_tool(program)).args(["--profiling=false"]);
        if self.uses_default_settings {
            cmd
        } else {
            cmd.env("GOGC", "400").env("GOMAXPROCS", "1")
        }
    }
}

/// Builds the audit policy, which records the request body of each write by a user other than
/// Kubernetes' own components.
fn build_audit_policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "users": ["system:apiserver", CONTROL_PLANE_USER]},
            {
                "level": "Request",
                "verbs": ["create", "update", "patch", "delete", "deletecollection"],
            },
        ],
    })
}
