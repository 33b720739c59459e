//! Landfall's ServiceAccount in a member, and its RBAC rules.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{
    core::v1::{Secret, ServiceAccount},
    rbac::v1::{ClusterRole, ClusterRoleBinding},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, Patch, PatchParams},
    discovery,
    error::DiscoveryError,
    runtime::wait::await_condition,
};
use landfall_api::{kinds, kinds::Kind};
use landfall_rbac::RBAC_GROUP;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// The namespace of the ServiceAccount.
pub const ACCOUNT_NAMESPACE: &str = "landfall-system";
const TOKEN_TIMEOUT: Duration = Duration::from_secs(30);
const MANAGE_VERBS: [&str; 7] = [
    "get", "list", "watch", "create", "update", "patch", "delete",
];

/// Builds the rules for managing workloads and RBAC. `bind` and `escalate` already allow any
/// permission, so a narrower resource list would protect nothing.
pub fn build_full_rules() -> Vec<Value> {
    vec![
        build_rule("*", &["*"], &MANAGE_VERBS),
        build_rule(
            RBAC_GROUP,
            &["roles", "clusterroles"],
            &["bind", "escalate"],
        ),
    ]
}

/// Builds the rules for managing the built-in workload kinds, with no permissions on RBAC.
pub fn build_default_workload_rules() -> Vec<Value> {
    let mut rules = vec![
        build_rule("", &["nodes", "pods"], &["get", "list", "watch", "patch"]),
        build_rule("", &["pods/eviction"], &["create"]),
        build_rule(
            "",
            &["namespaces"],
            &["get", "list", "watch", "create", "patch"],
        ),
    ];
    rules.extend(
        kinds::BUILTIN_KINDS
            .iter()
            .map(|kind| build_rule(kind.group, &[kind.plural], &MANAGE_VERBS)),
    );
    rules
}

/// Builds the default workload rules plus a rule for each of `extra_kinds`, which the member must
/// serve.
pub async fn build_workload_rules(member: &Client, extra_kinds: &[String]) -> Result<Vec<Value>> {
    let mut rules = build_default_workload_rules();
    for kind in extra_kinds.iter().map(|text| Kind::parse(text)) {
        ensure!(
            !kind.is_rbac(),
            "--extra-kind {kind} is an RBAC kind, which --no-access excludes"
        );
        let describe_unserved = || {
            format!(
                "the member does not serve {kind}; write it as Kind.group, and install its CRD \
                 first"
            )
        };
        let resource = discover_resource(member, &kind)
            .await?
            .with_context(describe_unserved)?;
        rules.push(build_rule(&kind.group, &[&resource.plural], &MANAGE_VERBS));
    }
    Ok(rules)
}

/// Finds `kind` in the member's API discovery. Returns `None` if the member does not serve it.
pub async fn discover_resource(member: &Client, kind: &Kind) -> Result<Option<ApiResource>> {
    let served = match discovery::group(member, &kind.group).await {
        Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => Vec::new(),
        group => group
            .with_context(|| format!("cannot discover {kind} in the member"))?
            .resources_by_stability(),
    };
    Ok(served
        .into_iter()
        .map(|(resource, _)| resource)
        .find(|resource| resource.kind == kind.name))
}

fn build_rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

/// Creates or updates the ServiceAccount `name` with `rules`. Returns its token Secret once the
/// token controller has populated it.
pub async fn create_service_account(
    member: &Client,
    name: &str,
    rules: Vec<Value>,
) -> Result<Secret> {
    super::ensure_namespace(member, ACCOUNT_NAMESPACE).await?;
    let role: ClusterRole = apply_object(
        Api::all(member.clone()),
        json!({"metadata": {"name": name}, "rules": rules}),
    )
    .await?;
    // A ServiceAccount loses its permissions when it deletes its own binding, so the ClusterRole
    // owns the other objects and one deletion cascades to all of them.
    let metadata = json!({"name": name, "ownerReferences": [role.owner_ref(&())]});
    apply_object::<ServiceAccount>(
        Api::namespaced(member.clone(), ACCOUNT_NAMESPACE),
        json!({ "metadata": metadata }),
    )
    .await?;
    let binding = json!({
        "metadata": metadata,
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": ACCOUNT_NAMESPACE}],
    });
    apply_object::<ClusterRoleBinding>(Api::all(member.clone()), binding).await?;

    let secrets = Api::<Secret>::namespaced(member.clone(), ACCOUNT_NAMESPACE);
    let token = json!({
        "metadata": {"name": name, "annotations": {"kubernetes.io/service-account.name": name}},
        "type": "kubernetes.io/service-account-token",
    });
    let token = apply_object(secrets.clone(), token).await?.name_any();
    let is_populated = |secret: Option<&Secret>| {
        secret
            .and_then(|secret| secret.data.as_ref())
            .is_some_and(|data| data.contains_key("token"))
    };
    let populated = tokio::time::timeout(
        TOKEN_TIMEOUT,
        await_condition(secrets, &token, is_populated),
    )
    .await;
    let populated = populated
        .ok()
        .context("no token was issued in 30 s; check the member's kube-controller-manager")?;
    populated?.context("the token's Secret was deleted; run this again")
}

async fn apply_object<K>(api: Api<K>, mut object: Value) -> Result<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
{
    object["apiVersion"] = json!(K::api_version(&()));
    object["kind"] = json!(K::kind(&()));
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    let applied = api
        .patch(
            name,
            &PatchParams::apply("landfall-join").force(),
            &Patch::Apply(&object),
        )
        .await;
    applied.with_context(|| format!("cannot write {} {name}", K::kind(&())))
}
