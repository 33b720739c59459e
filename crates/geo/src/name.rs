//! Normalization of location names, and the errors for unknown names.

/// A name that matches no known location. The message gives the value and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error(
        "unknown country {0:?}: use an ISO 3166 code or English name, such as FR, FRA or France"
    )]
    Country(String),
    #[error(
        "unknown continent {0:?}: use Africa, Antarctica, Asia, Europe, North America, Oceania \
         or South America"
    )]
    Continent(String),
    #[error("unknown state {0:?}: use its ISO 3166-2 code, such as US-TX or DE-BY")]
    State(String),
    #[error("state {value:?} is ambiguous: write one of {}", .candidates.join(", "))]
    AmbiguousState {
        value: String,
        candidates: Vec<String>,
    },
    #[error("city {0:?} has no letters or digits: give its name, such as Lyon")]
    City(String),
}

/// Converts `name` to the form in which names are compared: lowercase ASCII letters and digits.
pub(crate) fn normalize_name(name: &str) -> String {
    let ascii = deunicode::deunicode_with_tofu_cow(name, "");
    ascii
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .map(|c| c.to_ascii_lowercase())
        .collect()
}

/// Truncates a user-supplied `value` to 64 characters for an error message.
pub(crate) fn truncate_for_message(value: &str) -> String {
    value.chars().take(64).collect()
}
