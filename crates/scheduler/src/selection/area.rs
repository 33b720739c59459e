//! The constraints of one selector or exclusion, matched against a node or a whole region bucket.

use std::fmt::{self, Display};

use landfall_geo::{
    ChordDistance, Continent, Country, Location, Point, Polygon, Region, Subdivision, UnitVector,
};

use super::city_list::CityList;
use crate::{LabelSelector, LabelSet, fleet::RegionBucket};

/// Three-valued logic: a node with an unknown location is neither inside nor outside an area. `min`
/// is AND, and `max` is OR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ternary {
    No,
    Unknown,
    Yes,
}

impl From<bool> for Ternary {
    fn from(matches: bool) -> Self {
        if matches { Self::Yes } else { Self::No }
    }
}

/// A conjunction of constraints. Each list has no duplicates, and an empty list matches every node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Area {
    pub continents: Vec<Continent>,
    pub countries: Vec<Country>,
    pub states: Vec<Subdivision>,
    pub cities: CityList,
    pub near: Option<NearConstraint>,
    pub polygon: Option<Polygon>,
    pub labels: LabelSelector,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NearConstraint {
    pub center: Point,
    pub unit_vector: UnitVector,
    radius_km: Option<f64>,
    max_distance: ChordDistance,
}

impl NearConstraint {
    pub fn new(center: Point, radius_km: Option<f64>) -> Self {
        let max_distance = ChordDistance::from_km(radius_km.unwrap_or(f64::INFINITY));
        Self {
            center,
            unit_vector: center.to_unit_vector(),
            radius_km,
            max_distance,
        }
    }
}

impl Area {
    /// Returns the approximate number of scheduling steps that matching one node or bucket takes.
    pub fn estimate_match_steps(&self) -> usize {
        let polygon_steps = self.polygon.as_ref().map_or(0, Polygon::query_cost);
        3 + (self.countries.len() + self.states.len()) / 8 + 3 * self.labels.0.len() + polygon_steps
    }

    /// Matches a node with `location` and `labels`.
    pub fn match_node(&self, location: &Location, labels: &LabelSet) -> Ternary {
        let region_match = self.match_region(&location.region);
        if region_match == Ternary::No || !self.labels.matches(|key| labels.get(key)) {
            return Ternary::No;
        }
        let Some(point) = location.point else {
            return region_match.min(self.match_missing_point());
        };
        let is_within_radius = |near: &NearConstraint| {
            near.radius_km.is_none()
                || near.unit_vector.distance_to(point.to_unit_vector()) <= near.max_distance
        };
        let inside = self.near.as_ref().is_none_or(is_within_radius)
            && self
                .polygon
                .as_ref()
                .is_none_or(|polygon| polygon.contains(point));
        region_match.min(inside.into())
    }

    /// Returns the result of [`Self::match_node`] for every node of `bucket`, or `None` if the
    /// result may differ between nodes.
    pub fn match_bucket(&self, bucket: &RegionBucket) -> Option<Ternary> {
        let mut region_match = self.match_region(&bucket.region);
        if region_match == Ternary::No {
            return Some(Ternary::No);
        }
        let mut is_mixed = false;
        let mut rejects_all = |uniform: Option<bool>| {
            is_mixed |= uniform.is_none();
            uniform == Some(false)
        };
        let outside = match &bucket.bounding_box {
            Some(bounding_box) => {
                let is_within_radius = |near: &NearConstraint| {
                    let any_within =
                        bounding_box.min_distance(near.unit_vector) <= near.max_distance;
                    (!any_within
                        || bounding_box.max_distance(near.unit_vector) <= near.max_distance)
                        .then_some(any_within)
                };
                self.near
                    .as_ref()
                    .is_some_and(|near| rejects_all(is_within_radius(near)))
                    || self
                        .polygon
                        .as_ref()
                        .is_some_and(|polygon| rejects_all(polygon.contains_box(bounding_box)))
            }
            None => {
                region_match = region_match.min(self.match_missing_point());
                false
            }
        };
        let mut label_matches = self.labels.0.iter().map(|requirement| {
            let values = bucket.labels.values(&requirement.key)?;
            let mut results = values.map(|value| requirement.matches(value));
            results
                .next()
                .filter(|first| results.all(|result| result == *first))
        });
        if outside || label_matches.any(rejects_all) {
            return Some(Ternary::No);
        }
        (!is_mixed).then_some(region_match)
    }

    /// Returns the only countries in which a node can match, or `None` if the area names no country
    /// or state.
    pub fn possible_countries(&self) -> Option<Vec<Country>> {
        let countries: Vec<_> = self
            .countries
            .iter()
            .copied()
            .chain(self.states.iter().map(|state| state.country()))
            .collect();
        (!countries.is_empty()).then_some(countries)
    }

    /// Returns this area's part of
    /// [`NodeSelection::to_canonical_string`](super::NodeSelection::to_canonical_string). The
    /// format must never change.
    pub fn to_canonical_string(&self) -> String {
        let near = |near: &NearConstraint| {
            format!(
                "{}~{}",
                near.center,
                near.radius_km.map_or(String::new(), |km| km.to_string())
            )
        };
        let fields = [
            (
                "continents",
                join_sorted(
                    self.continents
                        .iter()
                        .map(|continent| continent.name().replace(' ', "")),
                ),
            ),
            (
                "countries",
                join_sorted(self.countries.iter().map(Country::to_string)),
            ),
            (
                "states",
                join_sorted(self.states.iter().map(Subdivision::to_string)),
            ),
            (
                "cities",
                join_sorted(
                    self.cities
                        .as_slice()
                        .iter()
                        .map(|city| city.key().to_owned()),
                ),
            ),
            ("near", self.near.as_ref().map(near).unwrap_or_default()),
            (
                "polygon",
                self.polygon
                    .as_ref()
                    .map(|polygon| polygon.canonical().to_owned())
                    .unwrap_or_default(),
            ),
            ("nodes", self.labels.to_string()),
        ];
        let present = fields.iter().filter(|(_, values)| !values.is_empty());
        format!(
            "{{{}}}",
            present
                .map(|(field, values)| format!("{field}({values})"))
                .collect::<String>()
        )
    }

    /// Returns the result of the geometric constraints for a node without coordinates.
    fn match_missing_point(&self) -> Ternary {
        if self.near.is_some() || self.polygon.is_some() {
            Ternary::Unknown
        } else {
            Ternary::Yes
        }
    }

    /// Matches the named regions. A node's enclosing region can rule out a smaller one: a node in
    /// France is not in Texas, even if its state is unknown.
    fn match_region(&self, region: &Region) -> Ternary {
        let may_be_in = |country: Country| match region.country {
            Some(actual) => actual == country,
            None => region
                .continent
                .is_none_or(|actual| actual == country.continent()),
        };
        match_list(&self.continents, &region.continent, |_| true)
            .min(match_list(&self.countries, &region.country, |country| {
                may_be_in(*country)
            }))
            .min(match_list(&self.states, &region.state, |state| {
                may_be_in(state.country())
            }))
            .min(match &region.city {
                _ if self.cities.as_slice().is_empty() => Ternary::Yes,
                Some(city) => self.cities.contains(city).into(),
                None => Ternary::Unknown,
            })
    }
}

/// Matches `actual` against `allowed`. If `actual` is unknown, the result is `Unknown` unless
/// `is_possible` rules out every allowed value.
#[inline]
fn match_list<T: PartialEq>(
    allowed: &[T],
    actual: &Option<T>,
    is_possible: impl Fn(&T) -> bool,
) -> Ternary {
    match actual {
        _ if allowed.is_empty() => Ternary::Yes,
        Some(actual) => allowed.contains(actual).into(),
        None => Ternary::Unknown.min(allowed.iter().any(is_possible).into()),
    }
}

fn join_sorted(values: impl Iterator<Item = String>) -> String {
    let mut values: Vec<_> = values.collect();
    values.sort();
    values.join(",")
}

/// Formats the area to follow the word "outside" in a message.
impl Display for Area {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let near = |near: &NearConstraint| match near.radius_km {
            Some(km) => format!("{km} km of {}", near.center),
            None => format!("range of {}", near.center),
        };
        let fields = [
            format_truncated_list(&self.continents),
            format_truncated_list(&self.countries),
            format_truncated_list(&self.states),
            format_truncated_list(self.cities.as_slice()),
            self.near.as_ref().map(near),
            self.polygon.as_ref().map(|_| "the polygon".to_owned()),
            (!self.labels.0.is_empty()).then(|| format!("nodes {:.200}", self.labels.to_string())),
        ];
        f.write_str(&fields.into_iter().flatten().collect::<Vec<_>>().join(" / "))
    }
}

fn format_truncated_list(values: &[impl Display]) -> Option<String> {
    const MAX_ITEMS: usize = 8;
    let prefix = values
        .iter()
        .take(MAX_ITEMS)
        .map(|value| format!("{:.64}", value.to_string()))
        .collect::<Vec<_>>()
        .join(", ");
    match values.len() {
        0 => None,
        1..=MAX_ITEMS => Some(prefix),
        length => Some(format!("{prefix} and {} more", length - MAX_ITEMS)),
    }
}
