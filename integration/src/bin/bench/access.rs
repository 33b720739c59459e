//! The `access` scenario: granting and revoking access in every member.

use std::{cell::Cell, time::Duration};

use futures::future::join_all;
use landfall_lab::*;

use crate::{
    Sizes,
    load::{self, Runner, compute_median, measure_duration, measure_runner},
    object_watch::FleetWatch,
    race::DeploymentRunner,
    report,
    testbed::{MEMBERS, TENANT, Testbed, TestbedMode},
};

const RBAC_GROUP: &str = "rbac.authorization.k8s.io";
const REVOCATION_INTERVAL: Duration = Duration::from_millis(100);

struct BindingRunner<'a> {
    testbed: &'a Testbed,
    watch: FleetWatch,
}

fn format_hub_binding_name(number: usize) -> String {
    format!("grant-{number}")
}

fn format_member_binding_name(number: usize) -> String {
    format!("landfall:default:{}", format_hub_binding_name(number))
}

fn build_role_binding(name: &str, number: usize) -> Value {
    json!({
        "apiVersion": format!("{RBAC_GROUP}/v1"), "kind": "RoleBinding", "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": "Role", "name": "landfall:default:reader"},
        "subjects": [{"apiGroup": RBAC_GROUP, "kind": "User", "name": format!("user-{number}")}],
    })
}

impl<'a> BindingRunner<'a> {
    async fn start(testbed: &'a Testbed) -> Self {
        let spec = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
        let metadata = json!({"name": "reader"});
        let role = json!({
            "apiVersion": "landfall.dev/v1alpha1",
            "kind": "FleetRole",
            "metadata": metadata,
            "spec": spec,
        });
        testbed.fleet.hub.create(&role).await;
        Self {
            testbed,
            watch: FleetWatch::start(
                &testbed.fleet.members,
                &format!("{RBAC_GROUP}/v1/RoleBinding"),
                TENANT,
            ),
        }
    }

    async fn revoke_binding(&self, number: usize) {
        self.testbed
            .fleet
            .hub
            .delete("fleetrolebinding", &format_hub_binding_name(number))
            .await;
        self.watch
            .wait_for_deletion(&format_member_binding_name(number))
            .await;
    }

    /// Measures the baseline of a revocation: one deletion on the hub, then one in each member.
    async fn measure_direct_revocation(&self) -> Duration {
        let Fleet { hub, members, .. } = &self.testbed.fleet;
        let key = format!("{TENANT}/direct");
        join_all(
            members
                .iter()
                .chain([hub])
                .map(|cluster| cluster.apply_in_namespace(TENANT, build_role_binding("direct", 0))),
        )
        .await;
        self.watch.wait_for_object("direct").await;
        measure_duration(async {
            hub.delete("rolebinding", &key).await;
            join_all(
                members
                    .iter()
                    .map(|member| member.delete("rolebinding", &key)),
            )
            .await;
            self.watch.wait_for_deletion("direct").await;
        })
        .await
    }

    /// Alternates revocations through Landfall and direct ones, at least once and until `is_done`
    /// is set. Returns the median of each.
    async fn measure_revocations(
        &self,
        numbers: impl Iterator<Item = usize>,
        is_done: &Cell<bool>,
    ) -> (Duration, Duration) {
        let mut measured = Vec::new();
        let mut baseline = Vec::new();
        for number in numbers {
            tokio::time::sleep(REVOCATION_INTERVAL).await;
            measured.push(measure_duration(self.revoke_binding(number)).await);
            baseline.push(self.measure_direct_revocation().await);
            if is_done.get() {
                break;
            }
        }
        (compute_median(measured), compute_median(baseline))
    }
}

impl Runner for BindingRunner<'_> {
    async fn send_request(&self, number: usize) {
        let binding = json!({
            "apiVersion": "landfall.dev/v1alpha1",
            "kind": "FleetRoleBinding",
            "metadata": {"name": format_hub_binding_name(number)},
            "spec": {
                "roleRef": {"kind": "FleetRole", "name": "reader"},
                "subjects": [{"kind": "User", "name": format!("user-{number}")}],
                "clusters": {},
                "namespaces": [TENANT],
            },
        });
        self.testbed.fleet.hub.create(&binding).await;
        let role_binding = build_role_binding(&format_member_binding_name(number), number);
        join_all(
            self.testbed
                .direct_members()
                .iter()
                .map(|member| member.apply_in_namespace(TENANT, role_binding.clone())),
        )
        .await;
    }

    async fn wait_for_completion(&self, number: usize) {
        self.watch
            .wait_for_object(&format_member_binding_name(number))
            .await;
    }
}

/// Runs the scenario, and prints its results.
pub async fn run(sizes: Sizes) {
    report::print_heading("Access: 3 members. The baseline writes to the members directly.");
    let baseline = {
        let testbed = Testbed::start(TestbedMode::Baseline, Fleet::builder(&MEMBERS), sizes).await;
        measure_runner(&testbed, &BindingRunner::start(&testbed).await, sizes).await
    };
    let testbed = Testbed::start(TestbedMode::Landfall, Fleet::builder(&MEMBERS), sizes).await;
    let runner = BindingRunner::start(&testbed).await;
    let measured = measure_runner(&testbed, &runner, sizes).await;
    report::print_ratio(
        "One binding, median until in all members",
        measured.single,
        baseline.single,
        None,
    );
    report::print_ratio(
        &format!("{} bindings from {} clients", sizes.requests, sizes.clients),
        measured.burst,
        baseline.burst,
        Some(2.3),
    );
    report::print_count(
        "Hub writes a binding, the user's own included",
        measured.hub_writes,
        baseline.hub_writes,
        None,
    );
    report::print_count(
        "Member writes a binding",
        measured.member_writes,
        baseline.member_writes,
        None,
    );

    let is_done = Cell::new(false);
    let (measured, baseline) = runner
        .measure_revocations(sizes.requests..sizes.requests + sizes.samples, &is_done)
        .await;
    report::print_ratio("A revocation, median", measured, baseline, None);
    let burst = async {
        load::run_burst(
            &DeploymentRunner::from_testbed(&testbed),
            sizes.requests,
            sizes,
        )
        .await;
        is_done.set(true);
    };
    let (burst, (measured, baseline)) = tokio::join!(
        measure_duration(burst),
        runner.measure_revocations(0..sizes.requests, &is_done)
    );
    report::print_ratio(
        &format!("The same during a burst of {} workloads", sizes.requests),
        measured,
        baseline,
        None,
    );
    report::print_value("That burst", burst.as_secs_f64(), "s", None);
}
