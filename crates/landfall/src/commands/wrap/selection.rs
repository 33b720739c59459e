//! The node and member selection flags of `landfall wrap`, and the spec that they produce.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::ArgGroup;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use landfall_api::{
    AnyObject,
    deployment::{Area, Near, SelectiveDeploymentSpec, Selector},
};
use landfall_geo::Point;

use crate::input;

/// The flags that select nodes and members.
#[derive(clap::Args)]
#[command(
    next_help_heading = "Selection (a node must match every flag, and any one of a flag's values)"
)]
#[command(group(ArgGroup::new("bound").args(["radius_km", "count"]).multiple(true)))]
pub struct SelectionFlags {
    /// Continents, by name
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_location_name)]
    continent: Vec<String>,
    /// Countries, by ISO code or name
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = parse_location_name)]
    country: Vec<String>,
    /// States, by ISO code or name
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = parse_location_name)]
    state: Vec<String>,
    /// Cities, as nodes declare them
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_location_name)]
    city: Vec<String>,
    /// A point: selects the nearest nodes with --count, or the nodes within --radius-km
    #[arg(
        long,
        value_name = "LAT,LON",
        allow_hyphen_values = true,
        requires = "bound"
    )]
    #[arg(value_parser = parse_point)]
    near: Option<Point>,
    /// The maximum distance from --near
    #[arg(long, value_name = "KM", requires = "near", value_parser = parse_radius)]
    radius_km: Option<f64>,
    /// A file with a GeoJSON Polygon, MultiPolygon or Feature
    #[arg(long, value_name = "FILE")]
    polygon: Option<PathBuf>,
    /// Labels of the nodes, as KEY=VALUE or KEY!=VALUE
    #[arg(long, value_name = "LABELS", value_delimiter = ',')]
    #[arg(value_parser = parse_label_requirement)]
    nodes: Vec<LabelRequirement>,
    /// Labels of the members, as KEY=VALUE or KEY!=VALUE
    #[arg(long, value_name = "LABELS", value_delimiter = ',')]
    #[arg(value_parser = parse_label_requirement)]
    clusters: Vec<LabelRequirement>,
    /// Countries to exclude
    #[arg(long, value_name = "CODE", value_delimiter = ',', value_parser = parse_location_name)]
    exclude_country: Vec<String>,
    /// The number of nodes to select [default: all that match, including nodes added later]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    count: Option<u32>,
    /// Spread the selected nodes by cluster, city, state, country, continent or a node label
    #[arg(long, value_name = "DOMAIN", requires = "count")]
    spread_by: Option<String>,
    /// The maximum number of nodes in one --spread-by domain
    #[arg(long, value_name = "N", requires = "spread_by")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    max_per_domain: Option<u32>,
}

impl SelectionFlags {
    /// Builds a spec in which only `clusters`, `selectors` and `exclude` are set.
    pub fn into_spec(self) -> Result<SelectiveDeploymentSpec> {
        let area = Area {
            continents: self.continent,
            countries: self.country,
            states: self.state,
            cities: self.city,
            near: self.near.map(|point| Near {
                lat: point.lat(),
                lon: point.lon(),
                radius_km: self.radius_km,
            }),
            polygon: self.polygon.as_deref().map(read_polygon).transpose()?,
            nodes: build_label_selector(self.nodes)?,
        };
        let selector = Selector {
            area,
            count: self.count,
            spread_by: self.spread_by,
            max_per_domain: self.max_per_domain,
        };
        let exclude = Area {
            countries: self.exclude_country,
            ..Default::default()
        };
        Ok(SelectiveDeploymentSpec {
            clusters: build_label_selector(self.clusters)?,
            selectors: none_if_default(selector).into_iter().collect(),
            exclude: none_if_default(exclude).into_iter().collect(),
            ..Default::default()
        })
    }
}

fn none_if_default<T: Default + PartialEq>(value: T) -> Option<T> {
    (value != T::default()).then_some(value)
}

fn read_polygon(path: &Path) -> Result<AnyObject> {
    match &input::read_input_documents(&[path])?[..] {
        [geometry] => Ok(AnyObject(geometry.clone())),
        _ => bail!(
            "{} must contain one GeoJSON Polygon, MultiPolygon or Feature",
            path.display()
        ),
    }
}

#[derive(Clone)]
struct LabelRequirement {
    key: String,
    value: String,
    is_negated: bool,
}

fn parse_label_requirement(text: &str) -> Result<LabelRequirement, &'static str> {
    let pair = text
        .split_once('=')
        .filter(|(key, _)| !matches!(key.trim(), "" | "!"));
    let (key, value) = pair.ok_or("expected KEY=VALUE or KEY!=VALUE")?;
    let (key, is_negated) = key
        .strip_suffix('!')
        .map_or((key, false), |key| (key, true));
    Ok(LabelRequirement {
        key: key.trim().into(),
        value: value.strip_prefix('=').unwrap_or(value).trim().into(),
        is_negated,
    })
}

fn build_label_selector(requirements: Vec<LabelRequirement>) -> Result<Option<LabelSelector>> {
    let mut selector = LabelSelector::default();
    for LabelRequirement {
        key,
        value,
        is_negated,
    } in requirements
    {
        if is_negated {
            let not_in = LabelSelectorRequirement {
                key,
                operator: "NotIn".into(),
                values: Some(vec![value]),
            };
            selector
                .match_expressions
                .get_or_insert_default()
                .push(not_in);
            continue;
        }
        let labels = selector.match_labels.get_or_insert_default();
        if labels
            .insert(key.clone(), value.clone())
            .is_some_and(|previous| previous != value)
        {
            bail!("label {key} is given two values, which no object can match; specify one");
        }
    }
    Ok(none_if_default(selector))
}

fn parse_location_name(text: &str) -> Result<String, &'static str> {
    none_if_default(text.trim().to_owned()).ok_or("expected a location name")
}

fn parse_point(text: &str) -> Result<Point> {
    ensure!(
        text.split(',').count() == 2,
        "expected LAT,LON in decimal degrees, such as 45.76,4.84"
    );
    Ok(text.parse()?)
}

fn parse_radius(text: &str) -> Result<f64, &'static str> {
    let radius_km = text
        .trim()
        .parse()
        .ok()
        .filter(|radius_km| (0.0..=40_075.0).contains(radius_km));
    radius_km.ok_or("the radius must be a number from 0 to 40075")
}
