//! Issuing and revoking credentials for a cluster.

use serde_json::{Value, json};

use crate::{Cluster, Identity, as_str, objects::split_key, wait_until_eq};

impl Cluster {
    /// Returns the static token of `user`, which is valid in every cluster of the fleet. `admin`
    /// and `landfall` are administrators; `alice`, `bob` and `carol` start with no permissions.
    /// [`FleetBuilder::with_user`](crate::FleetBuilder::with_user) adds users.
    pub fn token(&self, user: &str) -> &str {
        self.environment.token(user)
    }

    /// Issues a client certificate for `user` in `group`.
    pub fn issue_client_certificate(&self, user: &str, group: &str) -> Identity {
        self.environment
            .authority
            .issue_client_certificate(user, group)
    }

    /// Issues a serving certificate for `hosts` from the fleet's CA.
    pub fn issue_serving_certificate(&self, hosts: &[&str]) -> Identity {
        self.environment.authority.issue_server_certificate(hosts)
    }

    /// Requests a token for the ServiceAccount `key`, which is created if it does not exist.
    pub async fn create_service_account_token(&self, key: &str) -> String {
        if !self.exists("sa", key).await {
            let (namespace, name) = split_key(key);
            let account =
                json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}});
            self.apply_in_namespace(namespace, account).await;
        }
        let path = format!("{}/token", self.resolve_object_path("sa", key).await);
        let token_request = self
            .request(
                "POST",
                &path,
                &json!({"spec": {"expirationSeconds": 86_400}}),
            )
            .await
            .expect_success();
        as_str(&token_request["status"]["token"]).to_owned()
    }

    /// Creates an administrator token for Landfall that [`Cluster::revoke_token`] can revoke.
    pub async fn create_revocable_token(&self) -> String {
        let name = format!("landfall-{}", fastrand::u32(..));
        self.apply(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": name},
            "roleRef": {
                "apiGroup": "rbac.authorization.k8s.io",
                "kind": "ClusterRole",
                "name": "cluster-admin",
            },
            "subjects": [{"kind": "ServiceAccount", "namespace": "kube-system", "name": name}],
        }))
        .await;
        self.create_service_account_token(&format!("kube-system/{name}"))
            .await
    }

    /// Deletes the ServiceAccount of `token`, and waits until the API server's 10 s authentication
    /// cache has expired.
    pub async fn revoke_token(&self, token: &str) {
        let review = json!({
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenReview",
            "spec": {"token": token},
        });
        let review = self.create(&review).await;
        let account =
            as_str(&review["status"]["user"]["username"]).strip_prefix("system:serviceaccount:");
        self.delete(
            "sa",
            &account
                .expect("a live ServiceAccount token")
                .replace(':', "/"),
        )
        .await;
        let client = self.with_token(token);
        wait_until_eq("the token is rejected", 401, async || {
            client.request("GET", "/api", &Value::Null).await.status
        })
        .await;
    }
}
