//! The cities of an area, with a membership test whose cost does not grow with their number.

use std::collections::HashSet;

use landfall_geo::City;

/// A list up to this length is searched linearly, which is faster than hashing.
const MAX_UNINDEXED_LEN: usize = 8;

/// Distinct cities in the order of the spec. Unlike countries and states, their number is limited
/// only by the size of the spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CityList {
    cities: Box<[City]>,
    index: Option<Box<CityIndex>>,
}

#[derive(Clone, Debug, PartialEq)]
struct CityIndex(HashSet<City>);

impl CityList {
    pub fn as_slice(&self) -> &[City] {
        &self.cities
    }

    pub fn contains(&self, city: &City) -> bool {
        match &self.index {
            Some(index) => index.0.contains(city),
            None => self.cities.contains(city),
        }
    }
}

impl From<Vec<City>> for CityList {
    fn from(cities: Vec<City>) -> Self {
        Self {
            index: (cities.len() > MAX_UNINDEXED_LEN)
                .then(|| Box::new(CityIndex(cities.iter().cloned().collect()))),
            cities: cities.into(),
        }
    }
}
