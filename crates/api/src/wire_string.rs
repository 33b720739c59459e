//! `Display` for enums whose variants have explicit wire strings.

/// Implements `Display` for enums of unit variants by writing the variant's `serde(rename)` string,
/// so that messages and JSON cannot disagree.
macro_rules! impl_display_via_serde {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, formatter)
            }
        }
    )+};
}

pub(crate) use impl_display_via_serde;

#[cfg(test)]
mod tests {
    #[derive(serde::Serialize)]
    enum Example {
        #[serde(rename = "wire-name")]
        RustName,
    }

    impl_display_via_serde!(Example);

    #[test]
    fn display_writes_the_wire_string() {
        assert_eq!(Example::RustName.to_string(), "wire-name");
    }
}
