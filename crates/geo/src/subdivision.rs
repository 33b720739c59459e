//! ISO 3166-2 subdivisions, which selectors call states.

use std::{collections::HashMap, fmt, str::FromStr, sync::LazyLock};

use smol_str::SmolStr;

use crate::{
    Country,
    name::{NameError, normalize_name, truncate_for_message},
};

/// An ISO 3166-2 subdivision. It displays as its code, such as `US-TX`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subdivision {
    country: Country,
    /// The part of the code after the hyphen, padded with zero bytes.
    suffix: [u8; 3],
}

/// The countries that are preferred when an unqualified name or abbreviation is ambiguous.
const DEFAULT_COUNTRIES: [&str; 3] = ["US", "CA", "AU"];

/// English names that ISO gives only in the local language, and former codes that the boundary data
/// still uses.
const ALIASES: &[(&str, &str)] = &[
    ("BE-BRU", "Brussels"),
    ("BE-VLG", "Flanders"),
    ("BE-WAL", "Wallonia"),
    ("CN-GX", "Guangxi"),
    ("CN-NM", "Inner Mongolia"),
    ("CN-NX", "Ningxia"),
    ("CN-XJ", "Xinjiang"),
    ("CN-XZ", "Tibet"),
    ("DE-BY", "Bavaria"),
    ("DE-HE", "Hesse"),
    ("DE-NI", "Lower Saxony"),
    ("DE-NW", "North Rhine-Westphalia"),
    ("DE-RP", "Rhineland-Palatinate"),
    ("DE-SN", "Saxony"),
    ("DE-ST", "Saxony-Anhalt"),
    ("DE-TH", "Thuringia"),
    ("ES-AN", "Andalusia"),
    ("ES-CN", "Canary Islands"),
    ("ES-CT", "Catalonia"),
    ("ES-IB", "Balearic Islands"),
    ("ES-PV", "Basque Country"),
    ("IN-CG", "IN-CT"),
    ("IN-DH", "IN-DD"),
    ("IN-DH", "IN-DN"),
    ("IN-OD", "IN-OR"),
    ("IN-TS", "IN-TG"),
    ("IN-UK", "IN-UT"),
    ("IT-82", "Sicily"),
    ("IT-88", "Sardinia"),
    ("PK-JK", "PK-AJK"),
    ("US-DC", "Washington DC"),
];

/// Provinces with the same name as their enclosing region. The name resolves to the region, which
/// is also what reverse geocoding returns.
const PROVINCES_NAMED_AS_REGION: [&str; 7] =
    ["ES-M", "ES-MU", "ES-NA", "ES-O", "ES-S", "ES-LO", "ES-PM"];

struct SubdivisionIndex {
    by_code: HashMap<SmolStr, Subdivision>,
    by_name: HashMap<SmolStr, Vec<Subdivision>>,
}

static SUBDIVISION_INDEX: LazyLock<SubdivisionIndex> = LazyLock::new(|| {
    let mut names = SubdivisionIndex {
        by_code: HashMap::new(),
        by_name: HashMap::new(),
    };
    for line in include_str!(concat!(env!("OUT_DIR"), "/subdivisions.tsv")).lines() {
        let mut fields = line.splitn(3, '\t');
        let [code, suffix, name] = [(); 3].map(|()| fields.next().unwrap_or_default());
        names.add_name(code, code);
        names.add_name(code, suffix);
        if !PROVINCES_NAMED_AS_REGION.contains(&code) {
            names.add_name(code, name);
            names.add_name(code, strip_title(name));
        }
    }
    for (code, name) in ALIASES {
        names.add_name(code, name);
    }
    names
});

impl SubdivisionIndex {
    fn add_name(&mut self, code: &str, name: &str) {
        let Some(state) = Subdivision::from_iso(code) else {
            return;
        };
        if name.starts_with(&code[..3]) {
            self.by_code.insert(name.into(), state);
        }
        let states = self.by_name.entry(normalize_name(name).into()).or_default();
        if !states.contains(&state) {
            states.push(state);
        }
    }
}

/// Removes an administrative title: `Madrid, Comunidad de` becomes `Madrid`, and `Beijing Shi`
/// becomes `Beijing`.
fn strip_title(name: &str) -> &str {
    let name = name.split([',', '(', '[']).next().unwrap_or(name);
    name.trim_end_matches(" Sheng").trim_end_matches(" Shi")
}

impl Subdivision {
    /// Parses `US-TX`, `TX` or `Texas`.
    ///
    /// A name that several subdivisions share resolves to the one in `countries`, or else to the
    /// one in the United States, Canada or Australia. If it is still ambiguous (`WA`, `Punjab`),
    /// the error lists the candidate codes.
    pub fn parse(name: &str, countries: &[Country]) -> Result<Self, NameError> {
        if let Some(state) =
            Self::from_code(&name.trim().to_ascii_uppercase().replace(['_', ' '], "-"))
        {
            return Ok(state);
        }
        let matches = SUBDIVISION_INDEX
            .by_name
            .get(normalize_name(name).as_str())
            .ok_or_else(|| NameError::State(truncate_for_message(name)))?;
        let filter_matches = |predicate: &dyn Fn(&Subdivision) -> bool| {
            Some(
                matches
                    .iter()
                    .copied()
                    .filter(predicate)
                    .collect::<Vec<_>>(),
            )
            .filter(|states| !states.is_empty())
        };
        let candidates = filter_matches(&|state| countries.contains(&state.country))
            .or_else(|| filter_matches(&|state| DEFAULT_COUNTRIES.contains(&state.country.code())))
            .unwrap_or_else(|| matches.clone());
        match candidates[..] {
            [state] => Ok(state),
            _ => Err(NameError::AmbiguousState {
                value: truncate_for_message(name),
                candidates: candidates.iter().map(Subdivision::to_string).collect(),
            }),
        }
    }

    /// The country that contains this subdivision.
    pub fn country(self) -> Country {
        self.country
    }

    pub(crate) fn from_code(code: &str) -> Option<Self> {
        SUBDIVISION_INDEX.by_code.get(code).copied()
    }

    fn from_iso(code: &str) -> Option<Self> {
        let (country, rest) = code.split_once('-')?;
        let mut suffix = [0; 3];
        suffix
            .get_mut(..rest.len())?
            .copy_from_slice(rest.as_bytes());
        Some(Self {
            country: country.parse().ok()?,
            suffix,
        })
    }
}

impl FromStr for Subdivision {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        Self::parse(name, &[])
    }
}

impl fmt::Display for Subdivision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}-{}",
            self.country,
            String::from_utf8_lossy(&self.suffix).trim_end_matches('\0')
        )
    }
}

impl fmt::Debug for Subdivision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
