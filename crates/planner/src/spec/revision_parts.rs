//! Distributes an encoded revision over Secrets, whose data is limited to 1 MiB each.
//!
//! A revision that fits is stored whole in its primary Secret: format 1. Otherwise the primary
//! Secret has an index, and the same bytes are split over numbered part Secrets: format 2.

use serde::{Deserialize, Serialize};

/// The API server's limit on the values of one Secret.
const MAX_SECRET_BYTES: usize = 1 << 20;
/// Bounds the reads and the memory for an index that a tenant wrote.
const MAX_PART_COUNT: usize = 64;
const INDEX_FORMAT_VERSION: u32 = 2;

/// The data key of a whole revision.
pub const WHOLE_KEY: &str = "revision.json.gz";
/// The data key of the index of a split revision.
pub const INDEX_KEY: &str = "revision.index.json";
/// The data key of one part of a split revision.
pub const PART_KEY: &str = "revision.json.gz.part";

#[derive(Serialize, Deserialize)]
struct PartIndex {
    format: u32,
    parts: usize,
}

/// The content of one Secret of a revision.
#[derive(Debug, PartialEq, Eq)]
pub struct RevisionSecret {
    /// The index of the part, or `None` for the primary Secret.
    pub part_index: Option<usize>,
    pub data_key: &'static str,
    pub data: Vec<u8>,
}

/// Lists the Secrets that store `encoded`, in the order in which to create them. The primary Secret
/// is last, so it exists only if the revision is complete.
pub fn split_revision(encoded: &[u8]) -> impl Iterator<Item = RevisionSecret> {
    let is_split = encoded.len() > MAX_SECRET_BYTES;
    let chunks = if is_split { encoded } else { &[] }.chunks(MAX_SECRET_BYTES);
    let (data_key, data) = if is_split {
        let index = PartIndex {
            format: INDEX_FORMAT_VERSION,
            parts: chunks.len(),
        };
        (
            INDEX_KEY,
            serde_json::to_vec(&index).expect("the index has only numbers"),
        )
    } else {
        (WHOLE_KEY, encoded.to_vec())
    };
    let parts = chunks.enumerate().map(|(index, chunk)| RevisionSecret {
        part_index: Some(index),
        data_key: PART_KEY,
        data: chunk.to_vec(),
    });
    parts.chain([RevisionSecret {
        part_index: None,
        data_key,
        data,
    }])
}

/// Returns the number of parts in `index`, or `None` if it is not a valid index of format 2.
pub fn parse_part_count(index: &[u8]) -> Option<usize> {
    let index: PartIndex = serde_json::from_slice(index).ok()?;
    (index.format == INDEX_FORMAT_VERSION && index.parts <= MAX_PART_COUNT).then_some(index.parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn revision_that_fits_one_secret_keeps_format_1() {
        let encoded = vec![7; MAX_SECRET_BYTES];
        let expected = RevisionSecret {
            part_index: None,
            data_key: "revision.json.gz",
            data: encoded.clone(),
        };
        assert!(split_revision(&encoded).eq([expected]));
    }

    #[test]
    fn larger_revision_is_split_with_its_index_last() {
        let encoded = vec![7; MAX_SECRET_BYTES + 1];
        let secrets: Vec<_> = split_revision(&encoded).collect();
        let layout: Vec<_> = secrets
            .iter()
            .map(|secret| (secret.part_index, secret.data_key))
            .collect();
        assert_eq!(
            layout,
            [
                (Some(0), "revision.json.gz.part"),
                (Some(1), "revision.json.gz.part"),
                (None, "revision.index.json")
            ]
        );
        assert!([&secrets[0].data[..], &secrets[1].data].concat() == encoded);
        assert_eq!(secrets[2].data, br#"{"format":2,"parts":2}"#);
        assert_eq!(parse_part_count(&secrets[2].data), Some(2));
    }

    #[test]
    fn index_with_unknown_format_or_too_many_parts_is_rejected() {
        for index in [
            r#"{"format":3,"parts":2}"#,
            r#"{"format":2,"parts":65}"#,
            "2",
        ] {
            assert_eq!(parse_part_count(index.as_bytes()), None, "{index}");
        }
    }
}
