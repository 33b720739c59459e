//! Resolves the names in an area to country codes, so that the dashboard need not match names.

use std::collections::BTreeSet;

use landfall_api::{deployment::Area, report::AreaOutline};
use landfall_geo::{Continent, Country, Subdivision};

/// Builds the outline of `area`: the countries that it can include, its circle and its polygon.
pub fn build_outline(area: &Area) -> AreaOutline {
    let countries: Vec<Country> = area
        .countries
        .iter()
        .filter_map(|name| name.parse().ok())
        .collect();
    let state_countries = area
        .states
        .iter()
        .filter_map(|name| Subdivision::parse(name, &countries).ok())
        .map(Subdivision::country);
    let continents = area.continents.iter().filter_map(|name| name.parse().ok());
    let fields: [BTreeSet<_>; 3] = [
        state_countries.collect(),
        continents.flat_map(Continent::countries).collect(),
        countries.iter().copied().collect(),
    ];
    // A node must satisfy every field that is set.
    let allowed = fields
        .into_iter()
        .filter(|field| !field.is_empty())
        .reduce(|left, right| &left & &right)
        .unwrap_or_default();
    AreaOutline {
        countries: allowed.iter().map(ToString::to_string).collect(),
        near: area.near.clone(),
        polygon: area.polygon.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn outline_is_the_intersection_of_the_fields() {
        let countries = |area| build_outline(&from_value(area).unwrap()).countries;
        assert_eq!(
            countries(json!({"continents": ["Europe"], "countries": ["france", "Japan"]})),
            ["FR"]
        );
        assert_eq!(countries(json!({"states": ["Texas"]})), ["US"]);
        assert_eq!(countries(json!({"cities": ["Paris"]})), [""; 0]);
    }
}
