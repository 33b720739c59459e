//! Discovers the fleet id and image of the Landfall installation on a hub.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Container};
use kube::{Api, Client, api::ListParams};
use landfall_api::member::MemberClusterStatus;

use crate::value_parsers::parse_dns_label;

/// The fleet id of a hub that runs without `--fleet-id`.
pub const DEFAULT_FLEET_ID: &str = "default";

/// Finds Landfall's container, if the chart installed it and the caller may list Deployments.
pub async fn find_landfall_container(hub: &Client, namespace: &str) -> Option<Container> {
    let list_params = ListParams::default().labels("app.kubernetes.io/name=landfall");
    let deployments = Api::<Deployment>::namespaced(hub.clone(), namespace)
        .list(&list_params)
        .await
        .into_iter()
        .flatten();
    let pods = deployments.filter_map(|deployment| deployment.spec?.template.spec);
    pods.flat_map(|pod| pod.containers)
        .find(|container| container.name == "landfall")
}

/// The `--fleet-id` flag of the commands that can discover the id from the hub.
#[derive(clap::Args)]
pub struct FleetIdFlag {
    /// The --fleet-id of `landfall run`, needed only if the hub has no record of it
    #[arg(long, value_name = "ID", value_parser = parse_dns_label)]
    fleet_id: Option<String>,
}

impl FleetIdFlag {
    /// Returns the id in the status of `members`, else the chart's, else the flag's. Fails if the
    /// flag differs from a discovered id.
    pub async fn resolve_fleet_id(
        &self,
        hub: &Client,
        namespace: &str,
        members: impl IntoIterator<Item = &MemberClusterStatus>,
    ) -> Result<Option<String>> {
        let discovered_id = match find_common_fleet_id(members) {
            Some(id) => Some(id),
            None => find_landfall_container(hub, namespace)
                .await
                .and_then(|container| parse_fleet_id_argument(&container)),
        };
        match (discovered_id, &self.fleet_id) {
            (Some(discovered_id), Some(flag_id)) if discovered_id != *flag_id => {
                bail!(
                    "this hub's fleet id is {discovered_id}, not {flag_id}; omit --fleet-id, or \
                     check --context"
                )
            }
            (discovered_id, flag_id) => Ok(discovered_id.or_else(|| flag_id.clone())),
        }
    }
}

/// Returns the fleet id if `members` record exactly one. The ids differ while a hub that restarted
/// with a new id is updating them.
fn find_common_fleet_id<'a>(
    members: impl IntoIterator<Item = &'a MemberClusterStatus>,
) -> Option<String> {
    let mut ids: BTreeSet<_> = members
        .into_iter()
        .filter_map(|status| status.fleet_id.as_ref())
        .collect();
    ids.pop_first().filter(|_| ids.is_empty()).cloned()
}

fn parse_fleet_id_argument(container: &Container) -> Option<String> {
    container
        .args
        .iter()
        .flatten()
        .find_map(|argument| parse_dns_label(argument.strip_prefix("--fleet-id=")?).ok())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn common_fleet_id_requires_exactly_one_distinct_value() {
        let find_id = |statuses: Value| {
            find_common_fleet_id(&from_value::<Vec<MemberClusterStatus>>(statuses).unwrap())
        };
        assert_eq!(
            find_id(json!([{"fleetId": "prod"}, {}, {"fleetId": "prod"}])).as_deref(),
            Some("prod")
        );
        assert_eq!(
            find_id(json!([{"identity": "written by an earlier version"}])),
            None
        );
        assert_eq!(
            find_id(json!([{"fleetId": "prod"}, {"fleetId": "test"}])),
            None
        );
    }
}
