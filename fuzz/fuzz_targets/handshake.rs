//! The tunnel's upgrade request. The properties are in the crate, which has the private types.

#![no_main]

libfuzzer_sys::fuzz_target!(|request: &[u8]| landfall_tunnel::fuzzing::check_handshake(request));
