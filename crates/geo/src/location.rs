//! A partially known location, and the rules for merging two of them.

use crate::{City, Continent, Country, Point, Subdivision};

/// The named fields of a location. `None` means unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region {
    pub continent: Option<Continent>,
    pub country: Option<Country>,
    pub state: Option<Subdivision>,
    pub city: Option<City>,
}

/// Where a location was declared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum LocationSource {
    #[default]
    Unknown,
    /// `landfall.dev/` keys on the node.
    Node,
    /// `edge-net.io/` labels on the node.
    EdgeNet,
    /// `landfall.dev/` keys on the member's Secret.
    Member,
}

/// The coordinates and region of a node or member. Any part may be unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location {
    pub point: Option<Point>,
    pub region: Region,
    pub source: LocationSource,
    /// Why a declared value was ignored, with the remedy.
    pub problem: Option<Box<str>>,
}

impl Location {
    /// Returns whether neither the coordinates nor any region field is known.
    pub fn is_unknown(&self) -> bool {
        self.point.is_none() && self.region == Region::default()
    }

    /// Fills missing fields from `fallback`, a lower-priority declaration for the same object,
    /// unless a field conflicts.
    pub fn merge_fallback(self, fallback: &Self) -> Self {
        let is_compatible = !self
            .compare_fields(fallback)
            .contains(&FieldComparison::Conflicting);
        self.fill_missing_if(is_compatible, fallback)
    }

    /// Fills the missing fields of a node's location from its `member`.
    ///
    /// Fields are inherited only if `member` confirms every field that the node declares. For
    /// example, a node that declares only a city may be across a border, so it does not inherit the
    /// country of a member in another city.
    pub fn inherit_from_member(self, member: &Self) -> Self {
        let is_confirmed = self
            .compare_fields(member)
            .iter()
            .all(|field| *field == FieldComparison::Consistent);
        self.fill_missing_if(is_confirmed, member)
    }

    fn compare_fields(&self, other: &Self) -> [FieldComparison; 5] {
        let left = &self.region;
        let right = &other.region;
        [
            FieldComparison::compare(&self.point, &other.point),
            FieldComparison::compare(&left.continent, &right.continent),
            FieldComparison::compare(&left.country, &right.country),
            FieldComparison::compare(&left.state, &right.state),
            FieldComparison::compare(&left.city, &right.city),
        ]
    }

    fn fill_missing_if(self, is_compatible: bool, other: &Self) -> Self {
        // The intended value of an invalid field is unknown, so nothing is inherited.
        if !is_compatible || self.problem.is_some() {
            return self;
        }
        if self.is_unknown() {
            return other.clone();
        }
        let region = Region {
            continent: self.region.continent.or(other.region.continent),
            country: self.region.country.or(other.region.country),
            state: self.region.state.or(other.region.state),
            city: self.region.city.or_else(|| other.region.city.clone()),
        };
        Self {
            point: self.point.or(other.point),
            region,
            ..self
        }
    }
}

#[derive(PartialEq)]
enum FieldComparison {
    Consistent,
    Unconfirmed,
    Conflicting,
}

impl FieldComparison {
    fn compare<T: PartialEq>(left: &Option<T>, right: &Option<T>) -> Self {
        match (left, right) {
            (Some(_), None) => Self::Unconfirmed,
            (Some(left), Some(right)) if left != right => Self::Conflicting,
            _ => Self::Consistent,
        }
    }
}
