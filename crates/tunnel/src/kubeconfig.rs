//! The kubeconfig of a member that is reached through its agent.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::wire::ApiServerLogin;

/// The unresolvable server host that tells the connector to use the tunnel.
pub const TUNNEL_HOST: &str = "agent.landfall.invalid";

/// Renders the kubeconfig of `member`. `login` is `None` until the agent has joined.
///
/// No value of `ca` or `login`, which the agent supplies, can change the host or add a field.
pub fn render_tunnel_kubeconfig(
    member: &str,
    ca: Option<&str>,
    login: Option<&ApiServerLogin>,
) -> String {
    let prefix = login.map_or("", |login| login.path_prefix.trim_matches('/'));
    let mut cluster = json!({"server": format!("https://{TUNNEL_HOST}/{prefix}")});
    if let Some(ca) = ca {
        cluster["certificate-authority-data"] = BASE64_STANDARD.encode(ca).into();
    }
    let mut user = json!({});
    if let Some(login) = login {
        cluster["tls-server-name"] = login.server_name.as_str().into();
        user["token"] = login.token.as_str().into();
    }
    landfall_api::kubeconfig::render_kubeconfig(member, cluster, user)
}

/// Returns whether the server of the stored `kubeconfig` is [`TUNNEL_HOST`].
pub fn is_tunnelled(kubeconfig: &str) -> bool {
    let kubeconfig: Value = serde_json::from_str(kubeconfig).unwrap_or_default();
    let server = kubeconfig["clusters"][0]["cluster"]["server"].as_str();
    server.is_some_and(|server| server.starts_with(&format!("https://{TUNNEL_HOST}/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agent_values_cannot_change_the_server_host() {
        for text in [
            "@elsewhere",
            "//elsewhere",
            ".elsewhere:1",
            "\"},\"proxy-url\":\"http://elsewhere",
        ] {
            let login = ApiServerLogin {
                server_name: text.into(),
                path_prefix: text.into(),
                token: text.into(),
            };
            let rendered = render_tunnel_kubeconfig("a", Some(text), Some(&login));
            let parsed = kube::config::Kubeconfig::from_yaml(&rendered).unwrap();
            let cluster = parsed.clusters[0].cluster.clone().unwrap();
            assert!(
                cluster
                    .server
                    .unwrap()
                    .starts_with("https://agent.landfall.invalid/")
            );
            assert_eq!(cluster.proxy_url, None);
        }
    }
}
