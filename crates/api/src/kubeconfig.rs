//! The kubeconfig that Landfall stores in a member's Secret.

use serde_json::{Value, json};

/// Renders a kubeconfig with one `cluster`, one `user` and one context, all named `member`.
pub fn render_kubeconfig(member: &str, cluster: Value, user: Value) -> String {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": member,
        "clusters": [{"name": member, "cluster": cluster}],
        "users": [{"name": member, "user": user}],
        "contexts": [{"name": member, "context": {"cluster": member, "user": member}}],
    });
    format!("{kubeconfig:#}")
}
