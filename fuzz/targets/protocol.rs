//! Any traffic through the PostgreSQL protocol tap.

#![no_main]

libfuzzer_sys::fuzz_target!(|script: &[u8]| millpond::fuzz_protocol(script));
