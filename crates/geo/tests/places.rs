//! Tests of name parsing, reverse geocoding and location inheritance.

use landfall_geo::{
    City, Continent, Country, DeclaredLocation, Location, LocationSource, Point, Subdivision,
};

fn resolve_coordinates(lat: &str, lon: &str) -> Location {
    DeclaredLocation {
        lat: Some(lat),
        lon: Some(lon),
        ..DeclaredLocation::default()
    }
    .resolve(LocationSource::Node)
}

fn resolve_names(country: &str, state: &str, city: &str) -> Location {
    DeclaredLocation {
        country: Some(country),
        state: Some(state),
        city: Some(city),
        ..DeclaredLocation::default()
    }
    .resolve(LocationSource::Node)
}

fn resolve_paris() -> Location {
    DeclaredLocation {
        lat: Some("48.86"),
        lon: Some("2.35"),
        city: Some("Paris"),
        ..DeclaredLocation::default()
    }
    .resolve(LocationSource::Member)
}

fn format_parsed_state(name: &str) -> String {
    name.parse::<Subdivision>()
        .map_or_else(|error| error.to_string(), |state| state.to_string())
}

#[test]
fn country_aliases_parse_to_the_same_code() {
    for (code, names) in [
        ("FR", &["FR", "fra", "France", " france\r"][..]),
        ("GB", &["UK", "United_Kingdom", "the united kingdom"]),
        ("CI", &["Côte d'Ivoire", "cote-divoire", "Ivory Coast"]),
        ("TR", &["Türkiye", "Turkey"]),
        ("XK", &["Kosovo"]),
    ] {
        for name in names {
            assert_eq!(name.parse::<Country>().unwrap().code(), code);
        }
    }
}

#[test]
fn every_iso_country_and_subdivision_round_trips() {
    for iso in rust_iso3166::ALL {
        for name in [iso.alpha2, iso.alpha3, iso.name] {
            assert_eq!(name.parse::<Country>().unwrap().code(), iso.alpha2);
        }
        let country: Country = iso.alpha2.parse().unwrap();
        assert!(
            country
                .continent()
                .countries()
                .any(|other| other == country)
        );
        for subdivision in iso.subdivisions().unwrap_or_default() {
            assert_eq!(format_parsed_state(subdivision.code), subdivision.code);
        }
    }
}

#[test]
fn unknown_name_error_quotes_the_value_and_the_remedy() {
    let error = "Frnace".parse::<Country>().unwrap_err().to_string();
    assert!(
        error.contains("\"Frnace\"") && error.contains("ISO 3166"),
        "{error}"
    );
    assert!(
        "Atlantis"
            .parse::<Continent>()
            .unwrap_err()
            .to_string()
            .contains("North America")
    );
    assert!(format_parsed_state("Texsa").contains("US-TX"));
}

#[test]
fn unqualified_state_resolves_to_the_best_known_subdivision() {
    for (name, code) in [
        ("TX", "US-TX"),
        ("us_tx", "US-TX"),
        ("Texas", "US-TX"),
        ("CA", "US-CA"),
        ("Georgia", "US-GA"),
        ("Montana", "US-MT"),
        ("Québec", "CA-QC"),
        ("Karnataka", "IN-KA"),
        ("Bavaria", "DE-BY"),
        ("Madrid", "ES-MD"),
        ("Beijing", "CN-BJ"),
        ("ile de france", "FR-IDF"),
    ] {
        assert_eq!(format_parsed_state(name), code);
    }
}

#[test]
fn ambiguous_state_requires_a_country() {
    assert_eq!(
        format_parsed_state("WA"),
        "state \"WA\" is ambiguous: write one of AU-WA, US-WA"
    );
    assert_eq!(
        Subdivision::parse("WA", &["AU".parse().unwrap()])
            .unwrap()
            .to_string(),
        "AU-WA"
    );
}

#[test]
fn cities_compare_without_case_accents_or_separators() {
    let city = |name: &str| name.parse::<City>().unwrap();
    assert_eq!(city("São Paulo"), city("sao_paulo"));
    assert_eq!(city("Sa\u{303}o-Paulo"), city("SAOPAULO"));
    assert_ne!(city("Lyon"), city("Lyons"));
    assert_eq!(city("Los_Angeles").to_string(), "Los Angeles");
}

#[test]
fn coordinates_accept_a_sign_or_a_hemisphere() {
    let expected = Point::new(-33.5, -76.934).unwrap();
    for (lat, lon) in [
        ("-33.5", "-76.934"),
        ("s33.5", "w76.934"),
        ("s-33.500", "w-76.934000"),
        ("33.5° S", "76.934W"),
    ] {
        assert_eq!(Point::parse(lat, lon), Ok(expected));
    }
    for (lat, lon) in [
        ("91", "0"),
        ("0", "181"),
        ("NaN", "0"),
        ("e10", "n10"),
        ("48,85", "2"),
    ] {
        assert!(Point::parse(lat, lon).is_err(), "{lat} {lon}");
    }
}

#[test]
fn coordinates_resolve_to_country_and_state() {
    for (lat, lon, country, state) in [
        ("40.758", "-73.9855", "US", Some("US-NY")),
        ("48.573", "7.752", "FR", None),
        ("48.573", "7.815", "DE", None),
        ("17.385", "78.487", "IN", Some("IN-TS")),
        ("18.42", "-66.06", "PR", None),
        ("28.12", "-15.44", "ES", None),
        ("-77.85", "166.67", "AQ", None),
    ] {
        let region = resolve_coordinates(lat, lon).region;
        assert_eq!(region.country.unwrap().code(), country);
        assert_eq!(
            region.state.map(|state| state.to_string()).as_deref(),
            state
        );
        assert_eq!(region.city, None);
    }
    assert_eq!(resolve_coordinates("30", "-40").region.country, None);
}

#[test]
fn distances_cross_the_antimeridian_and_the_poles() {
    let compute_distance_km = |a: &str, b: &str| {
        a.parse::<Point>()
            .unwrap()
            .distance_km(b.parse().unwrap())
            .round()
    };
    assert_eq!(
        compute_distance_km("48.8566,2.3522", "51.5074,-0.1278"),
        344.0
    );
    assert_eq!(compute_distance_km("0,179.5", "0,-179.5"), 111.0);
    assert_eq!(compute_distance_km("89,0", "89,180"), 222.0);
}

#[test]
fn node_inherits_undeclared_fields_from_its_member() {
    assert_eq!(
        Location::default().inherit_from_member(&resolve_paris()),
        resolve_paris()
    );
    assert_eq!(
        resolve_names("FR", "", "")
            .inherit_from_member(&resolve_paris())
            .point,
        resolve_paris().point
    );
}

#[test]
fn node_inherits_nothing_unless_the_member_confirms_its_fields() {
    for location in [
        resolve_names("DE", "", ""),
        resolve_names("", "", "Geneva"),
        resolve_coordinates("45.76", "4.84"),
        resolve_names("Frnace", "", ""),
    ] {
        assert_eq!(
            location.clone().inherit_from_member(&resolve_paris()),
            location
        );
    }
}

#[test]
fn fallback_fills_missing_fields_only_without_conflict() {
    assert_eq!(
        resolve_names("", "", "Lyon")
            .merge_fallback(&resolve_coordinates("45.76", "4.84"))
            .region
            .country
            .unwrap()
            .code(),
        "FR"
    );
    assert_eq!(
        resolve_names("DE", "", "").merge_fallback(&resolve_paris()),
        resolve_names("DE", "", "")
    );
}

#[test]
fn state_is_resolved_within_the_declared_country() {
    assert_eq!(
        resolve_names("AU", "WA", "")
            .region
            .state
            .unwrap()
            .to_string(),
        "AU-WA"
    );
    assert_eq!(
        resolve_names("", "Texas", "").region.continent,
        Some(Continent::NorthAmerica)
    );
    let conflicting = resolve_names("FR", "TX", "");
    assert_eq!(conflicting.region.state, None);
    assert!(conflicting.problem.unwrap().contains("US-TX is not in FR"));
}
