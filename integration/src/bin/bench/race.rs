//! The `race` scenario: each request places one small Deployment in every member.

use std::time::Duration;

use futures::future::join_all;
use landfall_lab::*;

use crate::{
    Sizes,
    load::{Runner, measure_median, measure_runner},
    object_watch::FleetWatch,
    report,
    testbed::{DEPLOYMENTS, MEMBERS, TENANT, Testbed, TestbedMode, format_workload_name},
};

/// Creates a SelectiveDeployment for each request, and watches for its Deployments.
pub struct DeploymentRunner<'a> {
    hub: &'a Cluster,
    /// The members that the client writes to itself, in the baseline.
    direct_members: &'a [Cluster],
    tenant: &'a str,
    watch: FleetWatch,
    /// The only member that requests select, or `None` for all members.
    selected_member: Option<&'a str>,
}

impl<'a> DeploymentRunner<'a> {
    /// Creates a runner for all members of `testbed`, in either mode.
    pub fn from_testbed(testbed: &'a Testbed) -> Self {
        Self {
            direct_members: testbed.direct_members(),
            ..Self::through_landfall(&testbed.fleet.hub, &testbed.fleet.members, TENANT)
        }
    }

    /// Creates a runner whose requests are complete when they have reached all of `watched`.
    pub fn through_landfall(hub: &'a Cluster, watched: &[Cluster], tenant: &'a str) -> Self {
        Self {
            hub,
            direct_members: &[],
            tenant,
            watch: FleetWatch::start(watched, DEPLOYMENTS, tenant),
            selected_member: None,
        }
    }

    /// Creates a runner whose requests select only `member`.
    pub fn for_single_member(hub: &'a Cluster, member: &'a Cluster) -> Self {
        Self {
            selected_member: Some(member.name()),
            ..Self::through_landfall(hub, std::slice::from_ref(member), TENANT)
        }
    }

    /// Measures the median time from sending a manual edit until a watch observes its repair.
    async fn measure_drift_repair(&self, member: &Cluster, sizes: Sizes) -> Duration {
        measure_median(sizes.requests, sizes, async |number| {
            let name = format_workload_name(number);
            let edited = member
                .patch(
                    "deployment",
                    &format!("{TENANT}/{name}"),
                    json!({"spec": {"replicas": 5}}),
                )
                .await;
            let generation = edited["metadata"]["generation"].as_i64();
            self.watch.0[0]
                .wait_until(|generations| generations.get(&name).copied() > generation)
                .await;
        })
        .await
    }
}

impl Runner for DeploymentRunner<'_> {
    async fn send_request(&self, number: usize) {
        let manifest = build_deployment(&format_workload_name(number), 1);
        let mut spec = json!({"manifests": [manifest], "selectors": [{"countries": ["FR"]}]});
        if let Some(member) = self.selected_member {
            spec["clusters"] = json!({"matchLabels": {"landfall.dev/cluster": member}});
        }
        self.hub
            .create(&build_selective_deployment(
                &format!("{}/{}", self.tenant, format_workload_name(number)),
                spec,
            ))
            .await;
        join_all(
            self.direct_members
                .iter()
                .map(|member| member.apply_in_namespace(self.tenant, manifest.clone())),
        )
        .await;
    }

    async fn wait_for_completion(&self, number: usize) {
        self.watch
            .wait_for_object(&format_workload_name(number))
            .await;
    }
}

/// Runs the scenario, and prints its results.
pub async fn run(sizes: Sizes) {
    report::print_heading(&format!(
        "The race: 3 members of {} nodes. The baseline writes to the members directly.",
        sizes.nodes
    ));
    let baseline = {
        let testbed = Testbed::start(TestbedMode::Baseline, Fleet::builder(&MEMBERS), sizes).await;
        measure_runner(&testbed, &DeploymentRunner::from_testbed(&testbed), sizes).await
    };
    let testbed = Testbed::start(TestbedMode::Landfall, Fleet::builder(&MEMBERS), sizes).await;
    let runner = DeploymentRunner::from_testbed(&testbed);
    let measured = measure_runner(&testbed, &runner, sizes).await;

    report::print_ratio(
        "One request, median until in all members",
        measured.single,
        baseline.single,
        Some(1.7),
    );
    report::print_ratio(
        &format!("{} requests from {} clients", sizes.requests, sizes.clients),
        measured.burst,
        baseline.burst,
        Some(2.3),
    );
    report::print_count(
        "Hub writes a request, the user's own included",
        measured.hub_writes,
        baseline.hub_writes,
        Some(3.2),
    );
    report::print_count(
        "Member writes a request",
        measured.member_writes,
        baseline.member_writes,
        Some(3.05),
    );
    report::print_ratio(
        "CPU time in the burst, to baseline wall time",
        measured.cpu,
        baseline.burst,
        Some(0.3),
    );
    report::print_value(
        "Resident memory after the burst",
        testbed.read_resident_mib(),
        "MiB",
        Some(45.0),
    );
    let drift = runner
        .measure_drift_repair(&testbed.fleet.members[0], sizes)
        .await;
    report::print_ratio(
        "Drift and its repair, median, to one request",
        drift,
        baseline.single,
        Some(0.9),
    );
}
