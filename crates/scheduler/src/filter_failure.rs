//! The reasons for which a node is not selected, with their user-visible messages.

use std::fmt;

use smol_str::SmolStr;

/// The reason a node was not selected. Variants are ordered as the filters run, so a greater value
/// means that the node passed more filters. `Display` produces a predicate about one node, such as
/// `is cordoned`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FilterFailure {
    /// The node's member is not in the request's `eligible_members`.
    MemberIneligible,
    /// The node matches an entry of `exclude`.
    Excluded,
    /// The node matches no selector.
    OutsideArea,
    /// The node's location is too incomplete to verify that it is inside a selector and outside
    /// every exclusion.
    LocationUnknown,
    /// The node's member is being drained.
    MemberDraining,
    /// The node's member is unreachable or not yet synced.
    MemberUnreachable,
    /// The node's `Ready` condition is not `True`.
    NotReady,
    /// The node has `spec.unschedulable` set.
    Cordoned,
    /// A workload does not tolerate the taint with this key.
    UntoleratedTaint(SmolStr),
    /// The node does not match the pods' `nodeSelector` or required node affinity.
    AffinityMismatch,
    /// The node has too little of the named resource.
    InsufficientResource(SmolStr),
    /// This host port is already in use on the node.
    HostPortConflict(u16),
    /// `maxPerDomain` is set, and the node has no value for `spreadBy`.
    MissingSpreadDomain,
    /// The node's spread domain already has `maxPerDomain` selected nodes.
    SpreadDomainFull,
    /// One pod fits on the node, but the member's pods do not all fit on the nodes that `count`
    /// still allows.
    InsufficientMemberCapacity,
    /// The node passes every filter, but `count` is already satisfied.
    CountSatisfied,
}

impl FilterFailure {
    /// Returns the user action that would resolve this failure.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::MemberIneligible => "check spec.clusters against the members' labels",
            Self::Excluded => "narrow spec.exclude, or add nodes outside it",
            Self::OutsideArea => "widen the selectors, or add nodes that match them",
            Self::LocationUnknown => {
                "set landfall.dev/lat, lon or city on the nodes or on their member's Secret"
            }
            Self::MemberDraining => "remove landfall.dev/drain from the member's Secret",
            Self::MemberUnreachable => "restore connectivity to the member",
            Self::NotReady => "restore the nodes to Ready",
            Self::Cordoned => "uncordon the nodes",
            Self::UntoleratedTaint(_) => "add a toleration, or remove the taint",
            Self::AffinityMismatch => {
                "relax the pods' nodeSelector or node affinity, or label the nodes"
            }
            Self::InsufficientResource(_) => "lower the requests, or add or free capacity",
            Self::HostPortConflict(_) => "use another host port, or add nodes",
            Self::MissingSpreadDomain => "give the nodes a value for spreadBy",
            Self::SpreadDomainFull => "raise maxPerDomain, or add nodes in other domains",
            Self::InsufficientMemberCapacity => {
                "raise count, lower the replicas or requests, or add capacity"
            }
            Self::CountSatisfied => "raise count",
        }
    }

    /// Formats the failure as a predicate whose verb agrees with `node_count`. `area` describes the
    /// selectors in the `OutsideArea` message.
    pub(crate) fn format_predicate(&self, node_count: usize, area: &str) -> String {
        let [is, has, s] = if node_count == 1 {
            ["is", "has", "s"]
        } else {
            ["are", "have", ""]
        };
        match self {
            Self::MemberIneligible => format!("{is} in a member that is not selected"),
            Self::Excluded => format!("{is} excluded"),
            Self::OutsideArea => format!("{is} outside {area}"),
            Self::LocationUnknown => format!("{has} an unknown location"),
            Self::MemberDraining => format!("{is} in a draining member"),
            Self::MemberUnreachable => format!("{is} in an unreachable member"),
            Self::NotReady => format!("{is} not ready"),
            Self::Cordoned => format!("{is} cordoned"),
            Self::UntoleratedTaint(key) => format!("{is} tainted {key}"),
            Self::AffinityMismatch => format!("fail{s} the pods' nodeSelector or node affinity"),
            Self::InsufficientResource(resource) => format!("lack{s} {resource}"),
            Self::HostPortConflict(port) => format!("{has} host port {port} in use"),
            Self::MissingSpreadDomain => format!("{has} no value for spreadBy"),
            Self::SpreadDomainFull => "would exceed maxPerDomain".to_owned(),
            Self::InsufficientMemberCapacity => "cannot fit all the member's pods".to_owned(),
            Self::CountSatisfied => format!("{is} not needed"),
        }
    }
}

impl fmt::Display for FilterFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.format_predicate(1, "the selectors"))
    }
}
