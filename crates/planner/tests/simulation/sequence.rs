//! Runs one seeded sequence of steps, then heals the fleet.

use std::{collections::BTreeSet, fmt, time::Duration};

use fastrand::Rng;

use crate::{
    checker::{Checker, Violation, check_final_state},
    controller::{InjectedFault, SimulatedController},
    environment::{Environment, MEMBERS},
    steps::{MemberChange, SpecEdit, Step},
    user_spec::{COUNTRIES, DEPENDENCY, INVALID_COUNTRY},
};

const STEP_COUNT: usize = 16;
/// No single step needs a tenth as many tasks.
const MAX_TASK_COUNT: usize = 2000;

/// A sequence that broke a guarantee.
pub struct SequenceFailure {
    violation: Violation,
    seed: u64,
    trace: Vec<String>,
}

impl fmt::Display for SequenceFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "seed {}: {}", self.seed, self.violation)?;
        write!(formatter, "{}", self.trace.join("\n"))
    }
}

struct Sequence {
    rng: Rng,
    environment: Environment,
    controller: SimulatedController,
    checker: Checker,
    trace: Vec<String>,
}

impl Sequence {
    fn new(environment: Environment, rng: Rng, fault: Option<InjectedFault>) -> Self {
        let mut trace = vec![format!("  {:?}", environment.spec)];
        for (name, member) in &environment.members {
            let countries: Vec<_> = member
                .cluster
                .nodes
                .values()
                .map(|node| node.country)
                .collect();
            trace.push(format!("  {name} has nodes in {countries:?}"));
        }
        Self {
            rng,
            checker: Checker::new(&environment.spec),
            environment,
            controller: SimulatedController::new(fault),

            trace,
        }
    }

    /// Runs at most `limit` tasks in random order. Returns the writes that they made to members.
    fn run_tasks(&mut self, limit: usize) -> Result<Vec<String>, Violation> {
        let mut result = Ok(());
        for _ in 0..limit {
            if self.controller.is_idle() || result.is_err() {
                break;
            }
            result =
                self.controller
                    .run_task(&mut self.environment, &mut self.checker, &mut self.rng);
            self.checker.observe(&self.environment);
        }
        let writes = self.controller.take_writes();
        self.trace.extend(
            writes
                .iter()
                .filter(|write| !write.contains(DEPENDENCY))
                .take(20)
                .map(|write| format!("    {write}")),
        );
        result.map(|()| writes)
    }

    fn run_until_idle(&mut self) -> Result<Vec<String>, Violation> {
        let writes = self.run_tasks(MAX_TASK_COUNT)?;
        if !self.controller.is_idle() {
            return Err(Violation::NoConvergence);
        }
        self.checker.check_converged(&self.environment)?;
        Ok(writes)
    }

    fn expect_no_writes(&mut self, trigger: &'static str) -> Result<(), Violation> {
        // A withheld replacement is not recorded, so the next plan may choose other nodes.
        let spec = &self.environment.spec;
        let is_provisional = spec.has_volume
            && spec.count.is_some()
            && self.environment.list_blocked_members().next().is_some();
        let writes = self.run_until_idle()?;
        if writes.is_empty() || is_provisional {
            return Ok(());
        }
        Err(Violation::WritesAtRest { trigger, writes })
    }

    fn apply_step(&mut self, step: &Step) {
        self.trace.push(format!("  {step:?}"));
        if matches!(step, Step::Approve) {
            self.checker.record_approval(&self.environment);
        }
        if matches!(step, Step::RestoreHub) && self.environment.hub_snapshot.is_some() {
            self.checker.record_restore();
        }
        // No two steps have the same time, which identifies an approval.
        self.environment.now += Duration::from_millis(1);
        step.apply(&mut self.environment);
        self.checker.observe(&self.environment);
        match step {
            Step::Restart | Step::RestoreHub => self.controller.restart(),
            Step::ChangeMember(name, MemberChange::SecretRecreated(_)) => self
                .controller
                .unregister_member(name, self.environment.now),
            _ => {}
        }

        self.controller.handle_environment_change(&self.environment);
    }

    /// Lists the ready pods that `step` must not restart.
    fn list_unaffected_pods(&self, step: &Step) -> BTreeSet<String> {
        let environment = &self.environment;
        let is_at_rest = self.controller.is_idle()
            && environment.spec.count.is_none()
            && environment
                .status
                .as_ref()
                .is_some_and(|status| status.removals.is_none())
            && environment.get_rollout_phase() == Some("Complete");
        let Step::ChangeMember(name, MemberChange::NodeCountry(node, _)) = step else {
            return BTreeSet::new();
        };
        let pods = environment.members[name].cluster.pods.iter();
        // `PerNode` has one replica fewer without the node, wherever the pods were scheduled.
        if environment.spec.replica_mode == "PerNode"
            && pods.clone().all(|(_, pod)| pod.node.as_ref() != Some(node))
        {
            return BTreeSet::new();
        }
        pods.filter(|(_, pod)| {
            is_at_rest && pod.is_ready && pod.image == environment.get_desired_image()
        })
        .filter(|(_, pod)| pod.node.as_ref() != Some(node))
        .map(|(pod, _)| format!("{name}/{pod}"))
        .collect()
    }

    /// Applies `step`, waits for convergence, and checks that reconciling again writes nothing.
    fn run_step_to_convergence(&mut self, step: &Step) -> Result<(), Violation> {
        let was_idle = self.controller.is_idle();
        let unaffected_pods = self.list_unaffected_pods(step);
        self.apply_step(step);
        if was_idle && matches!(step, Step::Restart) {
            return self.expect_no_writes("a restart");
        }
        self.run_until_idle()?;
        for pod in unaffected_pods {
            let (member, name) = pod.split_once('/').unwrap();
            if !self.environment.members[member]
                .cluster
                .pods
                .contains_key(name)
            {
                return Err(Violation::UnrelatedPodRestarted { pod });
            }
        }
        self.controller.enqueue_everything(&self.environment);
        self.expect_no_writes("reconciling again")
    }

    fn heal(&mut self) -> Result<(), Violation> {
        for member in MEMBERS {
            for change in [
                MemberChange::Online(true),
                MemberChange::Held(false),
                MemberChange::NodeReady(true),
            ] {
                self.apply_step(&Step::ChangeMember(member, change));
            }
        }
        for (name, member) in self.environment.members.clone() {
            for (node, _) in member
                .cluster
                .nodes
                .into_iter()
                .filter(|(_, node)| node.country == INVALID_COUNTRY)
            {
                self.apply_step(&Step::ChangeMember(
                    name,
                    MemberChange::NodeCountry(node, COUNTRIES[0]),
                ));
            }
        }
        self.apply_step(&Step::EditMirror("final".to_owned()));
        // The canary may be outside the selection, where it verifies nothing.
        self.environment.spec.has_canary_stage = false;
        for edit in [
            SpecEdit::Invalid(false),
            SpecEdit::ManagementState("Managed"),
            SpecEdit::Image("web:final".to_owned()),
        ] {
            self.apply_step(&Step::EditSpec(edit));
        }
        self.run_until_idle()?;
        for step in [
            Step::Resume,
            Step::AdvanceClock(Duration::from_mins(6)),
            Step::Approve,
            Step::AdvanceClock(Duration::from_mins(1)),
        ] {
            self.run_step_to_convergence(&step)?;
        }
        check_final_state(&self.environment)
    }

    fn deploy(&mut self) -> Result<(), Violation> {
        self.controller.handle_environment_change(&self.environment);
        self.run_until_idle().map(drop)
    }

    fn run(&mut self) -> Result<(), Violation> {
        self.deploy()?;
        for _ in 0..STEP_COUNT {
            let step = Step::generate(&mut self.rng);
            if self.rng.u8(..4) > 0 {
                self.run_step_to_convergence(&step)?;
            } else {
                // The next step arrives while this one is being processed.
                self.apply_step(&step);
                let limit = self.rng.usize(..12);
                self.run_tasks(limit)?;
                self.trace.push("    (interrupted)".to_owned());
            }
        }
        self.heal()
    }
}

/// Runs the sequence that `seed` determines.
pub fn run_sequence(seed: u64) -> Result<(), SequenceFailure> {
    let mut rng = Rng::with_seed(seed);
    let mut sequence = Sequence::new(Environment::generate(&mut rng), rng, None);
    sequence.run().map_err(|violation| SequenceFailure {
        violation,
        seed,
        trace: sequence.trace,
    })
}

/// Deploys to `environment` and runs `steps`, with `fault` injected into the controller.
pub fn run_steps(
    environment: Environment,
    steps: &[Step],
    fault: Option<InjectedFault>,
) -> Result<(), Violation> {
    let mut sequence = Sequence::new(environment, Rng::with_seed(0), fault);
    sequence.deploy()?;
    steps
        .iter()
        .try_for_each(|step| sequence.run_step_to_convergence(step))
}
