//! Parses and validates the selectors in a SelectiveDeployment's spec.

use std::{collections::BTreeSet, fmt::Display};

use landfall_geo::{Country, NameError, Point, Polygon, Subdivision};
use serde::Deserialize;

use super::{Area, CountedSelector, NodeSelection, SpreadKey, area::NearConstraint};
use crate::{LabelSelector, LabelSelectorSpec};

/// One unvalidated entry of `spec.selectors` or `spec.exclude`, deserialized from a
/// SelectiveDeployment's JSON.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SelectorSpec {
    pub continents: Vec<String>,
    pub countries: Vec<String>,
    pub states: Vec<String>,
    pub cities: Vec<String>,
    pub near: Option<NearSpec>,
    pub polygon: Option<serde_json::Value>,
    pub nodes: Option<LabelSelectorSpec>,
    pub count: Option<u32>,
    pub spread_by: Option<String>,
    pub max_per_domain: Option<u32>,
}

/// A selector's `near` field: a center in degrees and an optional radius.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NearSpec {
    pub lat: f64,
    pub lon: f64,
    pub radius_km: Option<f64>,
}

/// A selector or exclusion is invalid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct SelectionError {
    /// The path of the invalid field, such as `selectors[0].countries`.
    pub field: String,
    /// The cause and the remedy.
    pub message: String,
}

impl NodeSelection {
    /// Validates `selectors` and `exclude`. An empty `selectors` selects every node.
    pub fn new(
        selectors: &[SelectorSpec],
        exclude: &[SelectorSpec],
    ) -> Result<Self, SelectionError> {
        Self::parse(selectors, exclude, false)
    }

    /// Parses the selection of a saved revision, accepting the mistakes that earlier versions
    /// accepted. An invalid label key is still rejected: tenants can write saved revisions, and
    /// could use such a key to redefine another tenant's selection label.
    pub fn from_saved(
        selectors: &[SelectorSpec],
        exclude: &[SelectorSpec],
    ) -> Result<Self, SelectionError> {
        Self::parse(selectors, exclude, true)
    }

    fn parse(
        selectors: &[SelectorSpec],
        exclude: &[SelectorSpec],
        is_saved: bool,
    ) -> Result<Self, SelectionError> {
        let mut selection = Self::default();
        selection.uncounted.retain(|_| selectors.is_empty());
        for (index, spec) in selectors.iter().enumerate() {
            let parser = SelectorParser {
                spec,
                path: format!("selectors[{index}]"),
                is_saved,
            };
            let area = parser.parse_area()?;
            let spread = parser.parse_spread()?;
            // The API server prunes a misspelled field. The resulting empty selector must not
            // select the whole fleet.
            let has_constraint = spec.count.is_some() || area != Area::default();
            parser.require(
                has_constraint || is_saved,
                "",
                "is empty: set a field, or omit selectors to select every node",
            )?;
            let max_per_domain = spec.max_per_domain.map(|max| max as usize);
            match spec.count {
                Some(count) => {
                    selection.counted.push(CountedSelector {
                        index,
                        area,
                        count: count as usize,
                        spread,
                        max_per_domain,
                    });
                }
                None => selection.uncounted.push(area),
            }
        }
        for (index, spec) in exclude.iter().enumerate() {
            let parser = SelectorParser {
                spec,
                path: format!("exclude[{index}]"),
                is_saved,
            };
            parser.require(
                spec.count.is_none(),
                ".count",
                "an exclusion takes no count: remove it",
            )?;
            let area = parser.parse_area()?;
            parser.require(
                area != Area::default(),
                "",
                "is empty, so it would exclude every node: set a field, or remove it",
            )?;
            selection.exclude.push(area);
        }
        selection.uncounted.shrink_to_fit();
        selection.counted.shrink_to_fit();
        selection.exclude.shrink_to_fit();
        Ok(selection)
    }
}

/// Validates one selector or exclusion, prefixing errors with `path`.
struct SelectorParser<'a> {
    spec: &'a SelectorSpec,
    path: String,
    is_saved: bool,
}

impl SelectorParser<'_> {
    fn parse_area(&self) -> Result<Area, SelectionError> {
        let spec = self.spec;
        let parse_polygon = if self.is_saved {
            Polygon::from_geojson_lenient
        } else {
            Polygon::from_geojson
        };
        let countries: Vec<Country> =
            self.parse_names(".countries", &spec.countries, str::parse)?;
        Ok(Area {
            continents: self.parse_names(".continents", &spec.continents, str::parse)?,
            states: self.parse_names(".states", &spec.states, |name| {
                Subdivision::parse(name, &countries)
            })?,
            cities: self
                .parse_names(".cities", &spec.cities, str::parse)?
                .into(),
            countries,
            near: spec.near.map(|near| self.parse_near(near)).transpose()?,
            polygon: self.with_field_path(
                ".polygon",
                spec.polygon.as_ref().map(parse_polygon).transpose(),
            )?,
            labels: self
                .with_field_path(
                    ".nodes",
                    spec.nodes.as_ref().map(LabelSelector::new).transpose(),
                )?
                .unwrap_or_default(),
        })
    }

    fn parse_near(&self, near: NearSpec) -> Result<NearConstraint, SelectionError> {
        self.require(
            near.radius_km.is_some() || self.spec.count.is_some(),
            ".near",
            "needs radiusKm or count",
        )?;
        self.require(
            near.radius_km.is_none_or(|km| km >= 0.0),
            ".near.radiusKm",
            "must not be negative",
        )?;
        Ok(NearConstraint::new(
            self.with_field_path(".near", Point::new(near.lat, near.lon))?,
            near.radius_km,
        ))
    }

    fn parse_spread(&self) -> Result<Option<SpreadKey>, SelectionError> {
        let SelectorSpec {
            count,
            spread_by,
            max_per_domain,
            ..
        } = self.spec;
        self.require(
            *count != Some(0),
            ".count",
            "must be at least 1; omit it to select every matching node",
        )?;
        self.require(
            spread_by.is_none() || count.is_some(),
            ".spreadBy",
            "needs count",
        )?;
        self.require(
            max_per_domain.is_none() || spread_by.is_some(),
            ".maxPerDomain",
            "needs spreadBy",
        )?;
        self.require(
            *max_per_domain != Some(0),
            ".maxPerDomain",
            "must be at least 1",
        )?;
        if let Some(singular) = spread_by.as_deref().and_then(SpreadKey::from_plural) {
            self.require(
                self.is_saved,
                ".spreadBy",
                &format!("write {singular}: anything else is read as a node label"),
            )?;
        }
        Ok(spread_by.as_deref().map(SpreadKey::from))
    }

    fn parse_names<T: Clone + Ord>(
        &self,
        field: &str,
        names: &[String],
        parse: impl Fn(&str) -> Result<T, NameError>,
    ) -> Result<Vec<T>, SelectionError> {
        self.require(
            names.iter().all(|name| !name.is_empty()),
            field,
            "has no value: name a location, or remove it",
        )?;
        let parsed: Result<Vec<T>, _> = names.iter().map(|name| parse(name)).collect();
        let mut seen = BTreeSet::new();
        Ok(self
            .with_field_path(field, parsed)?
            .into_iter()
            .filter(|name| seen.insert(name.clone()))
            .collect())
    }

    /// Returns an error for `field` with `message` unless `condition` is `true`.
    fn require(&self, condition: bool, field: &str, message: &str) -> Result<(), SelectionError> {
        self.with_field_path(field, if condition { Ok(()) } else { Err(message) })
    }

    fn with_field_path<T>(
        &self,
        field: &str,
        parsed: Result<T, impl Display>,
    ) -> Result<T, SelectionError> {
        parsed.map_err(|error| SelectionError {
            field: format!("{}{field}", self.path),
            message: error.to_string(),
        })
    }
}
