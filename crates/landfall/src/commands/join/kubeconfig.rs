//! Builds the hub's kubeconfig for a member, from the administrator's context and the
//! ServiceAccount's token.

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::config::Cluster;
use serde_json::json;

use crate::kube_flags::KubeFlags;

/// Resolves how the hub connects to the member. `server` overrides the context's URL, and discards
/// the proxy and TLS server name that belong to that URL.
pub fn resolve_member_endpoint(
    member: &KubeFlags,
    context_name: &str,
    server: Option<&str>,
) -> Result<Cluster> {
    let kubeconfig = member.read_kubeconfig()?;
    let context = kubeconfig
        .contexts
        .into_iter()
        .find(|context| context.name == *context_name)
        .and_then(|named| named.context);
    let context = context.with_context(|| {
        format!("there is no context {context_name}; see `kubectl config get-contexts`")
    })?;
    let cluster = kubeconfig
        .clusters
        .into_iter()
        .find(|cluster| cluster.name == context.cluster);
    let mut source = cluster
        .and_then(|named| named.cluster)
        .with_context(|| format!("context {context_name} has no cluster"))?;
    let certificate_authority_data = match (
        source.certificate_authority_data,
        source.certificate_authority,
    ) {
        (None, Some(path)) => Some(
            BASE64_STANDARD
                .encode(std::fs::read(&path).with_context(|| format!("cannot read {path}"))?),
        ),
        (data, _) => data,
    };
    if let Some(url) = server {
        source.server = Some(url.into());
        source.proxy_url = None;
        source.tls_server_name = None;
    }
    let is_https = source
        .server
        .as_ref()
        .is_some_and(|url| url.starts_with("https://") && url.parse::<http::Uri>().is_ok());
    ensure!(
        is_https,
        "the member's address must be an https:// URL; pass one with --server"
    );
    Ok(Cluster {
        server: source.server,
        proxy_url: source.proxy_url,
        tls_server_name: source.tls_server_name,
        certificate_authority_data,
        insecure_skip_tls_verify: source.insecure_skip_tls_verify,
        ..Cluster::default()
    })
}

/// Renders a kubeconfig with the ServiceAccount's `token` and none of the administrator's
/// credentials.
pub fn render_kubeconfig(name: &str, mut cluster: Cluster, token: Secret) -> Result<String> {
    let mut data = token.data.unwrap_or_default();
    // The hub verifies the member's certificate even if the administrator's context does not.
    if cluster.insecure_skip_tls_verify.take() == Some(true) {
        cluster.certificate_authority_data =
            data.remove("ca.crt").map(|ca| BASE64_STANDARD.encode(ca.0));
    }
    let token = String::from_utf8(data.remove("token").unwrap_or_default().0)
        .ok()
        .context("the token is not valid UTF-8")?;
    Ok(landfall_api::kubeconfig::render_kubeconfig(
        name,
        json!(cluster),
        json!({"token": token}),
    ))
}
