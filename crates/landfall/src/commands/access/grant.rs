//! `landfall access grant`: creates a FleetRoleBinding with an expiry.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::{Timestamp, Unit};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{Api, api::PostParams};
use landfall_api::{
    FleetRole, FleetRoleBinding,
    access::{BindingSubject, FleetRoleBindingSpec, RoleKind, RoleRef, SubjectKind},
};

use crate::{
    kube_flags::KubeFlags,
    output,
    value_parsers::{parse_duration, parse_label},
};

/// The arguments of `landfall access grant`.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("role_ref").required(true))]
#[command(group = clap::ArgGroup::new("subjects").required(true).multiple(true))]
#[command(group = clap::ArgGroup::new("members").required(true))]
#[command(group = clap::ArgGroup::new("scope").required(true))]
pub struct GrantArgs {
    /// The name of the new FleetRoleBinding
    name: String,
    /// The FleetRole to grant
    #[arg(long, group = "role_ref", value_name = "NAME")]
    role: Option<String>,
    /// The ClusterRole to grant, which must exist in the members, such as view
    #[arg(long, group = "role_ref", value_name = "NAME")]
    clusterrole: Option<String>,
    /// A user to bind; may be repeated
    #[arg(long, group = "subjects", value_name = "NAME")]
    user: Vec<String>,
    /// A group to bind; may be repeated
    #[arg(long, group = "subjects", value_name = "NAME")]
    group: Vec<String>,
    /// A ServiceAccount to bind; may be repeated
    #[arg(long, group = "subjects", value_name = "NAMESPACE:NAME")]
    #[arg(value_parser = parse_service_account)]
    serviceaccount: Vec<BindingSubject>,
    /// Grant in the members that have all of these labels
    #[arg(
        long,
        group = "members",
        value_name = "KEY=VALUE",
        value_delimiter = ','
    )]
    #[arg(value_parser = parse_label)]
    clusters: Vec<(String, String)>,
    /// Grant in every member
    #[arg(long, group = "members")]
    all_clusters: bool,
    /// Grant in these namespaces of each member
    #[arg(long, group = "scope", value_name = "NAME", value_delimiter = ',')]
    namespaces: Vec<String>,
    /// Grant cluster-wide in each member
    #[arg(long, group = "scope")]
    cluster_wide: bool,
    /// The time until the binding expires, such as 30m or 4h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    duration: Duration,
    /// Print the FleetRoleBinding instead of creating it
    #[arg(long)]
    dry_run: bool,
}

/// Creates the binding, or prints it with `--dry-run`.
pub async fn run_grant(args: GrantArgs, hub: &KubeFlags) -> Result<()> {
    let expires_at = Timestamp::now()
        .round(Unit::Second)?
        .checked_add(args.duration)
        .context("--for is too long")?;
    let binding = args.build_binding(expires_at);
    if args.dry_run {
        return output::write_stdout(&landfall_api::yaml::to_yaml(&binding)?);
    }
    let client = hub.build_client().await?;
    // A user who may bind a role may lack permission to get it, so only NotFound is an error here.
    if let Some(role) = &args.role
        && let Ok(None) = Api::<FleetRole>::all(client.clone()).get_opt(role).await
    {
        bail!(
            "there is no FleetRole {role}; see `kubectl get fleetroles`, or use --clusterrole \
             for a member's ClusterRole"
        );
    }
    let name = &args.name;
    match Api::all(client)
        .create(&PostParams::default(), &binding)
        .await
    {
        Ok(_) => output::print_line(format_args!(
            "fleetrolebinding/{name} created; it expires at {expires_at}"
        )),
        Err(kube::Error::Api(status)) if status.is_already_exists() => {
            bail!(
                "FleetRoleBinding {name} exists; choose another name, or run `landfall access \
                 revoke {name}` first"
            )
        }
        Err(error) => Err(error).with_context(|| format!("cannot create FleetRoleBinding {name}")),
    }
}

impl GrantArgs {
    fn build_binding(&self, expires_at: Timestamp) -> FleetRoleBinding {
        let role_ref = match &self.role {
            Some(name) => RoleRef {
                kind: RoleKind::FleetRole,
                name: name.clone(),
            },
            None => RoleRef {
                kind: RoleKind::ClusterRole,
                name: self.clusterrole.clone().unwrap_or_default(),
            },
        };
        let users = self
            .user
            .iter()
            .map(|name| build_subject(SubjectKind::User, name, None));
        let groups = self
            .group
            .iter()
            .map(|name| build_subject(SubjectKind::Group, name, None));
        let match_labels = (!self.all_clusters).then(|| self.clusters.iter().cloned().collect());
        let spec = FleetRoleBindingSpec {
            role_ref,
            subjects: users
                .chain(groups)
                .chain(self.serviceaccount.iter().cloned())
                .collect(),
            tenants: Vec::new(),
            clusters: LabelSelector {
                match_labels,
                match_expressions: None,
            },
            namespaces: (!self.cluster_wide).then(|| self.namespaces.clone()),
            namespace_selector: None,
            cluster_wide: self.cluster_wide,
            expires_at: Some(expires_at),
        };
        FleetRoleBinding::new(&self.name, spec)
    }
}

fn build_subject(kind: SubjectKind, name: &str, namespace: Option<&str>) -> BindingSubject {
    BindingSubject {
        kind,
        name: name.into(),
        namespace: namespace.map(Into::into),
        api_group: None,
    }
}

fn parse_service_account(text: &str) -> Result<BindingSubject> {
    let (namespace, name) = text.split_once(':').context("expected NAMESPACE:NAME")?;
    Ok(build_subject(
        SubjectKind::ServiceAccount,
        name,
        Some(namespace),
    ))
}
