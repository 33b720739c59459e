//! Node selection: the nodes that match a request's selectors and none of its exclusions.

mod area;
mod city_list;
mod spec;
mod spread;

use std::collections::BTreeSet;

use landfall_geo::{Country, Location};

pub use self::spec::{NearSpec, SelectionError, SelectorSpec};
pub(crate) use self::{
    area::{Area, Ternary},
    spread::{SpreadDomain, SpreadKey},
};
use crate::{FilterFailure, IndexedNode, LabelSet, fleet::RegionBucket};

/// Validated selectors and exclusions. The default selects every node.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeSelection {
    pub(crate) uncounted: Vec<Area>,
    pub(crate) counted: Vec<CountedSelector>,
    pub(crate) exclude: Vec<Area>,
}

/// A selector with `count`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CountedSelector {
    /// The selector's index in `spec.selectors`.
    pub index: usize,
    pub area: Area,
    pub count: usize,
    pub spread: Option<SpreadKey>,
    pub max_per_domain: Option<usize>,
}

impl Default for NodeSelection {
    fn default() -> Self {
        Self {
            uncounted: vec![Area::default()],
            counted: Vec::new(),
            exclude: Vec::new(),
        }
    }
}

impl NodeSelection {
    /// Whether `node` matches any selector, counted or uncounted, and is verifiably outside every
    /// exclusion.
    pub fn matches(&self, node: &IndexedNode) -> bool {
        self.check_node(self.areas(), node.location(), node.labels())
            .is_ok()
    }

    /// Whether an uncounted selector selects `node`. The selected nodes are these and the counted
    /// nodes.
    pub fn matches_uncounted(&self, node: &IndexedNode) -> bool {
        self.check_node(&self.uncounted, node.location(), node.labels())
            .is_ok()
    }

    /// Whether `node` matches an exclusion, or cannot be verified to be outside one.
    pub fn excludes(&self, node: &IndexedNode) -> bool {
        self.exclude
            .iter()
            .any(|area| area.match_node(node.location(), node.labels()) != Ternary::No)
    }

    /// Whether `node` neither matches nor is ruled out, because its location is invalid or unknown.
    /// Such a node keeps the selections that it has, and gains none.
    ///
    /// A valid location that is too coarse for an exclusion does not qualify, so that a new
    /// exclusion fails closed.
    pub fn is_undecidable(&self, node: &IndexedNode) -> bool {
        let location = node.location();
        self.check_node(self.areas(), location, node.labels())
            == Err(FilterFailure::LocationUnknown)
            && (location.problem.is_some() || location.is_unknown() || !self.excludes(node))
    }

    /// Whether an exclusion requires the pods that run on `node` to leave it.
    pub fn evicts(&self, node: &IndexedNode) -> bool {
        self.excludes(node) && !self.is_undecidable(node)
    }

    /// Returns this selection with the exclusions of `other` added, or `None` if it has them all.
    pub fn add_exclusions(&self, other: &Self) -> Option<Self> {
        let mut added = other
            .exclude
            .iter()
            .filter(|area| !self.exclude.contains(area))
            .peekable();
        added.peek()?;
        let mut selection = self.clone();
        selection.exclude.extend(added.cloned());
        Some(selection)
    }

    /// Whether any selector has no `count`.
    pub fn has_uncounted_selector(&self) -> bool {
        !self.uncounted.is_empty()
    }

    /// Whether any selector has `count`.
    pub fn has_counted_selector(&self) -> bool {
        !self.counted.is_empty()
    }

    /// Whether every node is selected, in which case pods need no injected `nodeSelector`.
    pub fn selects_all_nodes(&self) -> bool {
        !self.has_counted_selector()
            && self.exclude.is_empty()
            && self.uncounted.contains(&Area::default())
    }

    /// Returns a string that is equal for selections with the same areas, regardless of spelling
    /// and order.
    ///
    /// The string is hashed into the `nodeSelector` keys of running pods, so its format must never
    /// change.
    pub fn to_canonical_string(&self) -> String {
        let join = |areas: BTreeSet<String>| areas.into_iter().collect::<Vec<_>>().join("|");
        let select = self.areas().map(Area::to_canonical_string);
        let exclude = self.exclude.iter().map(Area::to_canonical_string);
        format!(
            "select[{}]exclude[{}]",
            join(select.collect()),
            join(exclude.collect())
        )
    }

    /// Returns a string that identifies the fields that rank nodes (the `near` center and
    /// `spreadBy`), as opposed to those that filter them. Scheduling keeps previously selected
    /// nodes, so when this string changes, schedule with no previous nodes to apply the new
    /// ranking.
    pub fn to_preference_string(&self) -> String {
        let preferences = self.counted.iter().flat_map(|selector| {
            let near = selector
                .area
                .near
                .as_ref()
                .map(|near| format!("near {}", near.center));
            near.into_iter().chain(
                selector
                    .spread
                    .as_ref()
                    .map(|spread| format!("by {spread}")),
            )
        });
        preferences
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect::<Vec<_>>()
            .join("; ")
    }

    /// Iterates over the areas of the uncounted selectors, then of the counted selectors.
    pub(crate) fn areas(&self) -> impl Iterator<Item = &Area> + Clone {
        self.uncounted
            .iter()
            .chain(self.counted.iter().map(|selector| &selector.area))
    }

    /// Returns the only countries in which a node can match, or `None` if some selector does not
    /// restrict the country.
    pub(crate) fn possible_countries(&self) -> Option<BTreeSet<Country>> {
        Some(
            self.areas()
                .map(Area::possible_countries)
                .collect::<Option<Vec<_>>>()?
                .into_iter()
                .flatten()
                .collect(),
        )
    }

    /// Checks that a node with `location` and `labels` is inside one of `areas` and outside every
    /// exclusion.
    pub(crate) fn check_node<'a>(
        &'a self,
        areas: impl IntoIterator<Item = &'a Area>,
        location: &Location,
        labels: &LabelSet,
    ) -> Result<(), FilterFailure> {
        let match_any = |matched: Ternary, area: &Area| {
            if matched == Ternary::Yes {
                matched
            } else {
                matched.max(area.match_node(location, labels))
            }
        };
        to_filter_result(
            self.exclude.iter().fold(Ternary::No, match_any),
            areas.into_iter().fold(Ternary::No, match_any),
        )
    }

    /// Returns the result of [`Self::check_node`] for every node of `bucket`, or `None` if the
    /// result may differ between nodes.
    pub(crate) fn check_bucket<'a>(
        &'a self,
        areas: impl IntoIterator<Item = &'a Area>,
        bucket: &RegionBucket,
    ) -> Option<Result<(), FilterFailure>> {
        Some(to_filter_result(
            match_any_area(&self.exclude, bucket)?,
            match_any_area(areas, bucket)?,
        ))
    }

    /// Returns `Some(true)` if every node of `bucket` matches `areas`, `Some(false)` if none does,
    /// and `None` if each node must be checked.
    pub(crate) fn matches_bucket<'a>(
        &'a self,
        areas: impl IntoIterator<Item = &'a Area>,
        bucket: &RegionBucket,
    ) -> Option<bool> {
        let inside = match_any_area(areas, bucket);
        if inside.is_some_and(|inside| inside != Ternary::Yes)
            || match_any_area(&self.exclude, bucket)? != Ternary::No
        {
            return Some(false);
        }
        inside.map(|_| true)
    }
}

/// Returns the disjunction of `areas` for every node of `bucket`, or `None` if it may differ
/// between nodes.
fn match_any_area<'a>(
    areas: impl IntoIterator<Item = &'a Area>,
    bucket: &RegionBucket,
) -> Option<Ternary> {
    let mut matched = Some(Ternary::No);
    for area in areas {
        match area.match_bucket(bucket) {
            Some(Ternary::Yes) => return Some(Ternary::Yes),
            area_match => {
                matched = matched
                    .zip(area_match)
                    .map(|(matched, area_match)| matched.max(area_match))
            }
        }
    }
    matched
}

fn to_filter_result(excluded: Ternary, inside: Ternary) -> Result<(), FilterFailure> {
    match (excluded, inside) {
        (Ternary::No, Ternary::Yes) => Ok(()),
        (Ternary::Yes, _) => Err(FilterFailure::Excluded),
        (_, Ternary::No) => Err(FilterFailure::OutsideArea),
        _ => Err(FilterFailure::LocationUnknown),
    }
}
