#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| baton::fuzzing::decoder_v0_3(input));
