//! Writes the ISO 3166-2 subdivisions as tab-separated text. The table in `rust_iso3166` has 30,000
//! pointers, which would use a megabyte of memory in every process, including the agent.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let subdivisions = rust_iso3166::ALL
        .iter()
        .filter_map(|country| country.subdivisions())
        .flatten();
    let lines: String = subdivisions
        .map(|iso| format!("{}\t{}\t{}\n", iso.code, iso.region_code, iso.name))
        .collect();
    fs::write(
        Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("subdivisions.tsv"),
        lines,
    )
}
