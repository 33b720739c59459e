//! The edits, mistakes and faults that a sequence consists of.

use std::time::Duration;

use fastrand::Rng;
use smol_str::SmolStr;

use crate::{
    cluster::WORKLOAD,
    environment::{Environment, MEMBERS},
    user_spec::{COUNTRIES, INVALID_COUNTRY, pick_countries},
};

/// A valid country that no selector names, as a typo for `FR` produces.
const MISTYPED_COUNTRY: &str = "FI";

/// An edit of the SelectiveDeployment's spec.
#[derive(Clone, Debug)]
pub enum SpecEdit {
    Image(String),
    Countries(Vec<&'static str>),
    Exclude(Option<&'static str>),
    Count(u32),
    Environment(&'static str),
    ManagementState(&'static str),
    Invalid(bool),
}

/// A change to one member.
#[derive(Clone, Debug)]
pub enum MemberChange {
    Online(bool),
    Held(bool),
    Environment(&'static str),
    /// Creates the node if necessary.
    NodeCountry(String, &'static str),
    NodeReady(bool),
    DeploymentEdited,
    DeploymentDeleted,
    /// The Secret is deleted and created again, with this value of the label `env`.
    SecretRecreated(&'static str),
}

/// One step of a sequence.
#[derive(Clone, Debug)]
pub enum Step {
    EditSpec(SpecEdit),
    EditDependency,
    /// Sets the annotation `mirror` of every member.
    EditMirror(String),
    ChangeMember(&'static str, MemberChange),
    Pause,
    Undo,
    Resume,
    Approve,
    /// Takes a snapshot of the hub.
    BackUpHub,
    /// Restores the last snapshot of the hub, and restarts Landfall.
    RestoreHub,
    AdvanceClock(Duration),
    Restart,
}

impl SpecEdit {
    fn generate(rng: &mut Rng) -> Self {
        match rng.u8(..16) {
            0..4 => Self::Image(format!("web:{}", rng.u16(1..))),
            4..6 => Self::Image(format!("web:broken-{}", rng.u16(..))),
            6..8 => Self::Countries(pick_countries(rng)),
            8 => Self::Countries(vec![MISTYPED_COUNTRY]),
            9..11 => Self::Exclude(rng.choice(COUNTRIES).filter(|_| rng.u8(..4) > 0)),
            11 => Self::Count(rng.u32(1..4)),
            12..14 => Self::Environment(if rng.u8(..3) == 0 { "prd" } else { "prod" }),
            14 => Self::ManagementState(rng.choice(["Managed", "Unmanaged", "Removed"]).unwrap()),
            _ => Self::Invalid(rng.bool()),
        }
    }

    fn apply(&self, environment: &mut Environment) {
        let spec = &mut environment.spec;
        let previous = spec.to_json();
        match self.clone() {
            Self::Image(image) => spec.image = image,
            Self::Countries(countries) => spec.countries = countries,
            Self::Exclude(country) => spec.excluded_country = country,
            Self::Count(count) => spec.count = spec.count.map(|_| count),
            Self::Environment(value) => spec.environment = value,
            Self::ManagementState(state) => spec.management_state = state,
            Self::Invalid(is_invalid) => spec.is_invalid = is_invalid,
        }
        environment.generation += i64::from(spec.to_json() != previous);
    }
}

impl MemberChange {
    fn generate(rng: &mut Rng) -> Self {
        let node = format!("node-{}", rng.u8(..3));
        match rng.u8(..16) {
            0..4 => Self::Online(rng.bool()),
            4..6 => Self::Held(rng.bool()),
            6 => Self::Environment(rng.choice(["prod", "test"]).unwrap()),
            7..9 => Self::NodeCountry(node, rng.choice(COUNTRIES).unwrap()),
            9 => Self::NodeCountry(node, MISTYPED_COUNTRY),
            10..12 => Self::NodeReady(rng.bool()),
            12 => Self::DeploymentEdited,
            13 => Self::NodeCountry(node, INVALID_COUNTRY),
            14 => Self::SecretRecreated(rng.choice(["prod", "test"]).unwrap()),
            _ => Self::DeploymentDeleted,
        }
    }

    fn apply(&self, environment: &mut Environment, name: &str) {
        let member = environment.get_member_mut(name);
        let cluster = &mut member.cluster;
        match self {
            Self::Online(is_online) => member.is_online = *is_online,
            Self::Held(is_held) => member.is_held = *is_held,
            Self::Environment(value) | Self::SecretRecreated(value) => member.environment = value,
            Self::NodeCountry(node, country) => {
                cluster.update_node(node, |node| node.country = country);
            }
            Self::NodeReady(is_ready) => {
                cluster.update_node("node-0", |node| node.is_ready = *is_ready);
            }
            Self::DeploymentEdited => cluster.edit_deployment_by_hand(),
            Self::DeploymentDeleted => {
                cluster.delete_object(("Deployment".into(), WORKLOAD.into()))
            }
        }
        cluster.run_controllers();
    }
}

impl Step {
    /// Generates a random step.
    pub fn generate(rng: &mut Rng) -> Self {
        match rng.u8(..30) {
            0..7 => Self::EditSpec(SpecEdit::generate(rng)),
            7 => Self::EditDependency,
            8..15 => Self::ChangeMember(rng.choice(MEMBERS).unwrap(), MemberChange::generate(rng)),
            15 => rng.choice([Self::Pause, Self::Undo]).unwrap(),
            16 => Self::Resume,
            17..21 => Self::AdvanceClock(Duration::from_mins(rng.choice([1, 6, 11, 16]).unwrap())),
            21 => Self::Approve,
            24 => Self::EditMirror(format!("broken-{}", rng.u16(..))),
            25..27 => Self::EditMirror(format!("mirror-{}", rng.u16(..))),
            22 => Self::BackUpHub,
            23 => Self::RestoreHub,
            _ => Self::Restart,
        }
    }

    /// Applies the step to everything outside Landfall's process.
    pub fn apply(&self, environment: &mut Environment) {
        let rollout = environment
            .status
            .as_ref()
            .and_then(|status| status.rollout.as_ref());
        let digest = rollout.map(|rollout| SmolStr::new(rollout.to_control_token()));
        let controls = &mut environment.controls;
        match self {
            Self::EditSpec(edit) => edit.apply(environment),
            Self::EditMirror(mirror) => environment.mirror.clone_from(mirror),
            Self::EditDependency => environment.dependency_version += 1,
            Self::ChangeMember(name, change) => change.apply(environment, name),
            Self::Pause => controls.pause = digest,
            Self::Undo => controls.undo = rollout.map(|rollout| rollout.to_undo_token().into()),
            Self::Resume => {
                controls.pause = None;
                controls.undo = None;
                if let Some(status) = &environment.status
                    && !status.ahead_revisions.is_empty()
                {
                    controls.overwrite = Some(status.ahead_revisions.join(",").into());
                }
                let previous = controls.resume.as_deref().unwrap_or_default();
                controls.resume = Some(format!("{previous}+").into());
            }
            Self::AdvanceClock(duration) => environment.now += *duration,
            Self::Restart => {}
            Self::Approve => {
                let removals = environment
                    .status
                    .as_ref()
                    .and_then(|status| status.removals.as_ref());
                controls.approve_removals = removals
                    .and_then(|removals| removals.approval_token.as_deref())
                    .map(Into::into);
            }
            Self::BackUpHub => {
                environment.hub_snapshot = None;
                environment.hub_snapshot = Some(Box::new(environment.clone()));
            }
            Self::RestoreHub => environment.restore_hub(),
        }
    }
}
