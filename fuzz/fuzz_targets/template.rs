//! `${member.…}` templates. The properties are in the crate, which has the private types.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| landfall_planner::spec::fuzzing::check_template(text));
