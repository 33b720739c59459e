//! Format 1 of the gzipped JSON that a revision's Secret stores.

use std::io::read_to_string;

use flate2::read::GzDecoder;
use landfall_planner::Revision;
use serde_json::json;

use crate::support::{NAMESPACE, build_full_revision, build_pipeline, read_fixture};

const FIXTURE: &str = "revision_format_1.json.gz";

fn unpack_fixture() -> Revision {
    Revision::decode(&read_fixture(FIXTURE), NAMESPACE, &build_pipeline()).unwrap()
}

fn decompress_json(compressed: &[u8]) -> String {
    read_to_string(GzDecoder::new(compressed)).unwrap()
}

#[test]
fn format_1_unpacks_with_the_same_digest() {
    assert_eq!(unpack_fixture().digest, "9d83db554bcdb3221647");
}

#[test]
fn format_1_unpacks_with_the_same_number() {
    assert_eq!(unpack_fixture().number, 7);
}

#[test]
fn format_1_unpacks_with_the_same_content() {
    assert_eq!(
        json!(unpack_fixture().spec.content),
        json!(build_full_revision().spec.content)
    );
}

#[test]
fn format_1_unpacks_with_the_same_dependencies() {
    assert_eq!(
        unpack_fixture().dependencies,
        build_full_revision().dependencies
    );
}

/// Compares decompressed text, because the compressed bytes depend on the gzip implementation.
#[test]
fn packing_produces_the_format_1_json() {
    let packed = build_full_revision().encode().unwrap();
    assert_eq!(
        decompress_json(&packed),
        decompress_json(&read_fixture(FIXTURE))
    );
}
