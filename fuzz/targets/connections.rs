#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ferrywire_engine::fuzz::connections(input));
