//! Topology keys and domains for a selector's `spreadBy`.

use std::fmt;

use landfall_geo::{Continent, Country, Region, Subdivision};
use smol_str::SmolStr;

/// A selector's `spreadBy`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum SpreadKey {
    Cluster,
    City,
    State,
    Country,
    Continent,
    Label(SmolStr),
}

/// A topology domain: a set of nodes with the same value for a [`SpreadKey`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SpreadDomain<'a> {
    /// Every node, if the selector has no `spreadBy`.
    All,
    /// The nodes of a country that have no value for the key. They could belong to any other
    /// domain, so `maxPerDomain` rejects them.
    Unknown(Option<Country>),
    Member(usize),
    /// Not qualified by state, which a node may omit. Counting two cities as one domain is safe,
    /// because it cannot exceed `maxPerDomain`.
    City(Option<Country>, &'a str),
    State(Subdivision),
    Country(Country),
    Continent(Continent),
    Label(&'a str),
}

impl SpreadKey {
    /// Returns the key whose plural is `name`. Users write plurals by analogy with the fields
    /// `cities` and `countries`.
    pub fn from_plural(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "clusters" => Some(Self::Cluster),
            "cities" => Some(Self::City),
            "states" => Some(Self::State),
            "countries" => Some(Self::Country),
            "continents" => Some(Self::Continent),
            _ => None,
        }
    }

    /// Returns the domain of a node whose spread label has `value`.
    pub fn label_domain(value: Option<&str>) -> SpreadDomain<'_> {
        value.map_or(SpreadDomain::Unknown(None), SpreadDomain::Label)
    }

    /// Returns the domain of a node in `region` of the member at `member_index`. `get_label` looks
    /// up the node's labels.
    pub fn compute_domain<'a>(
        &self,
        member_index: usize,
        region: &'a Region,
        get_label: impl FnOnce(&str) -> Option<&'a str>,
    ) -> SpreadDomain<'a> {
        let domain = match self {
            Self::Cluster => Some(SpreadDomain::Member(member_index)),
            Self::City => region
                .city
                .as_ref()
                .map(|city| SpreadDomain::City(region.country, city.key())),
            Self::State => region.state.map(SpreadDomain::State),
            Self::Country => region.country.map(SpreadDomain::Country),
            Self::Continent => region.continent.map(SpreadDomain::Continent),
            Self::Label(key) => return Self::label_domain(get_label(key)),
        };
        domain.unwrap_or(SpreadDomain::Unknown(region.country))
    }
}

impl From<&str> for SpreadKey {
    fn from(name: &str) -> Self {
        match name.to_ascii_lowercase().as_str() {
            "cluster" => Self::Cluster,
            "city" => Self::City,
            "state" => Self::State,
            "country" => Self::Country,
            "continent" => Self::Continent,
            _ => Self::Label(name.into()),
        }
    }
}

impl fmt::Display for SpreadKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cluster => "cluster",
            Self::City => "city",
            Self::State => "state",
            Self::Country => "country",
            Self::Continent => "continent",
            Self::Label(key) => key,
        })
    }
}
