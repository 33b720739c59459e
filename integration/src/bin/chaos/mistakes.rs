//! The mistakes that the chaos run makes and later reverts.

use fastrand::Rng;

use crate::{
    nodes::{MEMBERS, NODES, NodeSpec},
    workload::WORKLOAD_NAMES,
};

/// A change that no user intended. A `usize` is a member's index.
#[derive(Clone, Copy, Debug)]
pub enum Mistake {
    /// Applies the spec of the first existing workload from `workload_index` on, with a typo.
    Spec {
        workload_index: usize,
        typo: SpecTypo,
    },
    /// Mistypes the label by which the workloads select the member.
    MemberLabel(usize),
    /// Mistypes the label from which overrides read the image tag, so that new pods never start.
    OverrideValue(usize),
    /// Gives the node coordinates in a country that no workload selects.
    WrongLocation(&'static NodeSpec),
    /// Gives the node a latitude with a decimal comma.
    InvalidLocation(&'static NodeSpec),
    /// Deletes the member's Secret, and creates it again without its labels.
    RecreatedSecret(usize),
    /// Restores the hub's etcd from the snapshot that was saved when the round started.
    HubRestore,
}

/// The mistyped field of a spec.
#[derive(Clone, Copy, Debug)]
pub enum SpecTypo {
    /// The selector has no country with a node.
    AllCountries,
    /// The selector's first country has no node.
    FirstCountry,
    /// `clusters` matches no member.
    ClusterLabel,
}

impl Mistake {
    /// Generates one mistake of each category but [`Mistake::HubRestore`], in random order.
    pub fn generate_batch(rng: &mut Rng) -> Vec<Self> {
        let selector_typo = [SpecTypo::AllCountries, SpecTypo::FirstCountry][rng.usize(..2)];
        let [selector, cluster_label] =
            [selector_typo, SpecTypo::ClusterLabel].map(|typo| Self::Spec {
                workload_index: rng.usize(..WORKLOAD_NAMES.len()),
                typo,
            });
        let node = &NODES[rng.usize(..NODES.len())];
        let location = if rng.u8(..3) == 0 {
            Self::InvalidLocation(node)
        } else {
            Self::WrongLocation(node)
        };
        let mut batch = vec![
            selector,
            cluster_label,
            location,
            Self::MemberLabel(rng.usize(..MEMBERS.len())),
            Self::OverrideValue(rng.usize(..MEMBERS.len())),
            Self::RecreatedSecret(rng.usize(..MEMBERS.len())),
        ];
        rng.shuffle(&mut batch);
        batch
    }

    /// Returns the category that the final summary counts this mistake under.
    pub fn category(&self) -> &'static str {
        match self {
            Self::Spec {
                typo: SpecTypo::ClusterLabel,
                ..
            } => "mistyped clusters labels",
            Self::Spec { .. } => "mistyped selectors",
            Self::MemberLabel(_) => "mistyped member labels",
            Self::OverrideValue(_) => "mistyped override values",
            Self::WrongLocation(_) | Self::InvalidLocation(_) => "mistyped locations",
            Self::RecreatedSecret(_) => "recreated Secrets",
            Self::HubRestore => "hub restores",
        }
    }
}
