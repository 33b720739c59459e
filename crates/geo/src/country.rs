//! Countries, parsed from ISO 3166-1 codes and English names.

use std::{collections::HashMap, fmt, str::FromStr, sync::LazyLock};

use crate::{
    Continent,
    name::{NameError, normalize_name, truncate_for_message},
};

/// An ISO 3166-1 country or territory, or Kosovo (`XK`). It displays as its two-letter code.
///
/// A territory with its own code is its own country: Puerto Rico is `PR`, not `US`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Country {
    code: [u8; 2],
    continent: Continent,
}

/// The countries of each continent, by two-letter code.
const COUNTRIES_BY_CONTINENT: [(Continent, &str); 7] = [
    (
        Continent::Africa,
        "AO BF BI BJ BW CD CF CG CI CM CV DJ DZ EG EH ER ET GA GH GM GN GQ GW KE KM LR LS LY MA \
         MG ML MR MU MW MZ NA NE NG RE RW SC SD SH SL SN SO SS ST SZ TD TG TN TZ UG YT ZA ZM ZW",
    ),
    (Continent::Antarctica, "AQ BV GS HM TF"),
    (
        Continent::Asia,
        "AE AF AM AZ BD BH BN BT CC CN CX GE HK ID IL IN IO IQ IR JO JP KG KH KP KR KW KZ LA LB \
         LK MM MN MO MV MY NP OM PH PK PS QA SA SG SY TH TJ TL TM TR TW UZ VN YE",
    ),
    (
        Continent::Europe,
        "AD AL AT AX BA BE BG BY CH CY CZ DE DK EE ES FI FO FR GB GG GI GR HR HU IE IM IS IT JE \
         LI LT LU LV MC MD ME MK MT NL NO PL PT RO RS RU SE SI SJ SK SM UA VA XK",
    ),
    (
        Continent::NorthAmerica,
        "AG AI AW BB BL BM BQ BS BZ CA CR CU CW DM DO GD GL GP GT HN HT JM KN KY LC MF MQ MS MX \
         NI PA PM PR SV SX TC TT US VC VG VI",
    ),
    (
        Continent::Oceania,
        "AS AU CK FJ FM GU KI MH MP NC NF NR NU NZ PF PG PN PW SB TK TO TV UM VU WF WS",
    ),
    (
        Continent::SouthAmerica,
        "AR BO BR CL CO EC FK GF GY PE PY SR UY VE",
    ),
];

/// The common names of countries whose ISO name is formal or has changed.
const COMMON_NAMES: &[(&str, &[&str])] = &[
    ("AE", &["UAE"]),
    ("AX", &["Aland"]),
    ("BA", &["Bosnia"]),
    ("BN", &["Brunei"]),
    ("BO", &["Bolivia"]),
    (
        "CD",
        &[
            "Democratic Republic of the Congo",
            "DR Congo",
            "DRC",
            "Congo-Kinshasa",
        ],
    ),
    ("CG", &["Republic of the Congo", "Congo-Brazzaville"]),
    ("CI", &["Ivory Coast"]),
    ("CV", &["Cape Verde"]),
    ("CZ", &["Czech Republic"]),
    ("FK", &["Falkland Islands"]),
    ("FM", &["Micronesia"]),
    ("GB", &["United Kingdom", "UK", "Great Britain", "Britain"]),
    ("IR", &["Iran"]),
    ("KP", &["North Korea"]),
    ("KR", &["South Korea", "Republic of Korea", "Korea"]),
    ("LA", &["Laos"]),
    ("MD", &["Moldova"]),
    ("MF", &["Saint Martin"]),
    ("MK", &["Macedonia"]),
    ("MM", &["Burma"]),
    ("MO", &["Macau"]),
    ("NL", &["Netherlands", "Holland"]),
    ("PS", &["Palestine"]),
    ("RU", &["Russia"]),
    ("SH", &["Saint Helena"]),
    ("SX", &["Sint Maarten"]),
    ("SY", &["Syria"]),
    ("SZ", &["Swaziland"]),
    ("TL", &["East Timor"]),
    ("TR", &["Turkey"]),
    ("TW", &["Taiwan"]),
    ("TZ", &["Tanzania"]),
    ("US", &["United States"]),
    ("VA", &["Vatican", "Vatican City"]),
    ("VE", &["Venezuela"]),
    ("VG", &["British Virgin Islands"]),
    ("VI", &["US Virgin Islands"]),
    ("XK", &["Kosovo", "XKX"]),
];

static COUNTRIES_BY_NAME: LazyLock<HashMap<String, Country>> = LazyLock::new(|| {
    let mut by_name = HashMap::new();
    for (continent, codes) in COUNTRIES_BY_CONTINENT {
        for code in codes.split(' ') {
            let country = Country {
                code: [code.as_bytes()[0], code.as_bytes()[1]],
                continent,
            };
            let iso = rust_iso3166::from_alpha2(code)
                .into_iter()
                .flat_map(|iso| [iso.alpha3, iso.name]);
            let common_names = COMMON_NAMES
                .iter()
                .filter(|(key, _)| *key == code)
                .flat_map(|(_, names)| *names);
            by_name.extend(
                iso.chain(common_names.copied())
                    .chain([code])
                    .map(|name| (normalize_name(name), country)),
            );
        }
    }
    by_name
});

impl Country {
    /// The two-letter code, such as `FR`.
    pub fn code(&self) -> &str {
        str::from_utf8(&self.code).expect("country codes are ASCII")
    }

    /// The continent to which this country belongs.
    pub fn continent(self) -> Continent {
        self.continent
    }
}

impl Continent {
    /// Iterates over the countries of this continent.
    pub fn countries(self) -> impl Iterator<Item = Country> {
        let entries = COUNTRIES_BY_CONTINENT
            .into_iter()
            .filter(move |(continent, _)| *continent == self);
        entries
            .flat_map(|(_, codes)| codes.split(' '))
            .filter_map(|code| code.parse().ok())
    }
}

impl FromStr for Country {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        let key = normalize_name(name);
        let country = COUNTRIES_BY_NAME
            .get(&key)
            .or_else(|| COUNTRIES_BY_NAME.get(key.strip_prefix("the")?));
        country
            .copied()
            .ok_or_else(|| NameError::Country(truncate_for_message(name)))
    }
}

impl fmt::Display for Country {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code())
    }
}

impl fmt::Debug for Country {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code())
    }
}
