//! Rejects a member's kubeconfig that would run a program, read a file or expose its credential.

use kube::config::{AuthInfo, Cluster, ExecConfig};

use super::get_non_empty;
use crate::{NotReadyReason, client::connection_state::ConnectionError};

/// The environment variables that a kubeconfig may set for a plugin. A denylist would be unsafe,
/// because too many variables select code or files.
const ALLOWED_PLUGIN_VARIABLES: [&str; 17] = [
    "AAD_LOGIN_METHOD",
    "AAD_SERVICE_PRINCIPAL_CLIENT_ID",
    "AAD_SERVICE_PRINCIPAL_CLIENT_SECRET",
    "AWS_ACCESS_KEY_ID",
    "AWS_DEFAULT_REGION",
    "AWS_PROFILE",
    "AWS_REGION",
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_STS_REGIONAL_ENDPOINTS",
    "AZURE_CLIENT_ID",
    "AZURE_CLIENT_SECRET",
    "AZURE_TENANT_ID",
    "CLOUDSDK_CORE_PROJECT",
    "USE_GKE_GCLOUD_AUTH_PLUGIN",
];

/// The exceptions that the operator allows beyond inline credentials and verified TLS.
#[derive(Default)]
pub(in crate::registry) struct KubeconfigPolicy {
    pub allowed_exec_plugins: Vec<String>,
    pub allow_insecure: bool,
}

/// Returns an `UnsafeKubeconfig` error for the first field that `policy` does not allow.
pub(super) fn enforce_policy(
    cluster: &Cluster,
    user: &AuthInfo,
    policy: &KubeconfigPolicy,
) -> Result<(), ConnectionError> {
    let files = [
        (
            &cluster.certificate_authority,
            "certificate-authority",
            "certificate-authority-data",
        ),
        (
            &user.client_certificate,
            "client-certificate",
            "client-certificate-data",
        ),
        (&user.client_key, "client-key", "client-key-data"),
        (&user.token_file, "tokenFile", "token"),
    ];
    if let Some((_, field, inline)) = files
        .iter()
        .find(|(path, ..)| get_non_empty(path).is_some())
    {
        return Err(build_unsafe_error(format!(
            "{field} names a file, which is never read; put its content in {inline}"
        )));
    }
    if user.auth_provider.is_some() {
        return Err(build_unsafe_error(
            "auth-provider is never run; use a token or a client certificate",
        ));
    }
    if cluster.insecure_skip_tls_verify == Some(true) && !policy.allow_insecure {
        return Err(build_unsafe_error(
            "insecure-skip-tls-verify is set; provide certificate-authority-data, or allow it with \
             --allow-insecure-members",
        ));
    }
    user.exec
        .as_ref()
        .map_or(Ok(()), |plugin| validate_exec_plugin(plugin, policy))
}

fn validate_exec_plugin(
    plugin: &ExecConfig,
    policy: &KubeconfigPolicy,
) -> Result<(), ConnectionError> {
    let command = plugin.command.as_deref().unwrap_or_default();
    if command.contains(['/', '\\']) {
        return Err(build_unsafe_error(
            "exec.command is a path; use the bare name of an allowed plugin, or a token",
        ));
    }
    if !policy
        .allowed_exec_plugins
        .iter()
        .any(|allowed| allowed == command)
    {
        let command = &command[..command.floor_char_boundary(64)];
        return Err(build_unsafe_error(format!(
            "exec would run {command:?}; use a token, or allow it with --allow-exec-plugin"
        )));
    }
    let mut names = plugin
        .env
        .iter()
        .flatten()
        .filter_map(|variable| variable.get("name"));
    match names.find(|name| !ALLOWED_PLUGIN_VARIABLES.contains(&name.as_str())) {
        Some(name) => Err(build_unsafe_error(format!(
            "exec.env sets {name:?}, which could change what runs; set it in the controller's \
             own environment"
        ))),
        None => Ok(()),
    }
}

pub(super) fn build_unsafe_error(message: impl Into<String>) -> ConnectionError {
    ConnectionError::new(NotReadyReason::UnsafeKubeconfig, message)
}
