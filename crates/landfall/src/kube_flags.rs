//! The kubectl-style global flags, and the hub client that they configure.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The flags that select the hub and the namespace.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Hub")]
pub struct KubeFlags {
    /// The hub's kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's ServiceAccount]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The hub's context in the kubeconfig
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The tenant's namespace; for `run`, `join` and `leave`, Landfall's own
    #[arg(short, long, global = true, value_name = "NAME")]
    pub namespace: Option<String>,
    /// The namespace that Landfall runs in
    #[arg(
        long,
        global = true,
        value_name = "NAME",
        env = "LANDFALL_NAMESPACE",
        default_value = "landfall-system"
    )]
    pub landfall_namespace: String,
}

impl KubeFlags {
    /// Loads the hub's client configuration. Its default namespace is `-n`, else the context's.
    pub async fn load_config(&self) -> Result<Config> {
        let mut config = if self.is_in_cluster() {
            Config::incluster().context("cannot use the pod's ServiceAccount; pass --kubeconfig")?
        } else {
            let options = KubeConfigOptions {
                context: self.context.clone(),
                ..Default::default()
            };
            Config::from_custom_kubeconfig(self.read_kubeconfig()?, &options)
                .await
                .context("cannot use the kubeconfig; select the hub with --context")?
        };
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        Ok(config)
    }

    /// Builds a client of the hub's API server, whose `default_namespace()` is `-n`, else the
    /// context's.
    pub async fn build_client(&self) -> Result<Client> {
        Client::try_from(self.load_config().await?).context("cannot use the hub's credentials")
    }

    /// Returns the tenant's namespace: `-n`, else the context's.
    pub async fn resolve_tenant_namespace(&self) -> Result<String> {
        match &self.namespace {
            Some(namespace) => Ok(namespace.clone()),
            None => Ok(self.load_config().await?.default_namespace),
        }
    }

    /// Reads the user's whole kubeconfig, including other contexts.
    pub fn read_kubeconfig(&self) -> Result<Kubeconfig> {
        match self
            .kubeconfig
            .as_ref()
            .map_or_else(Kubeconfig::read, Kubeconfig::read_from)
        {
            Ok(kubeconfig) => Ok(kubeconfig),
            // The parser's message quotes the lines around the error, which may contain a token.
            Err(KubeconfigError::Parse(error)) => {
                let line = error
                    .location()
                    .map(|location| format!(" at line {}", location.line()))
                    .unwrap_or_default();
                Err(anyhow!(
                    "the kubeconfig is not valid{line}; check it with `kubectl config view`"
                ))
            }
            Err(error) => {
                Err(error).context("no kubeconfig for the hub; pass --kubeconfig or set KUBECONFIG")
            }
        }
    }

    /// Landfall's own namespace, for the commands in which `-n` specifies that namespace.
    pub fn system_namespace(&self) -> &str {
        self.namespace
            .as_deref()
            .unwrap_or(&self.landfall_namespace)
    }

    /// As in kubectl, the pod's ServiceAccount is used only if no kubeconfig is specified or found.
    fn is_in_cluster(&self) -> bool {
        self.kubeconfig.is_none()
            && self.context.is_none()
            && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
            && std::env::var_os("KUBECONFIG").is_none()
            && !std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists())
    }
}
