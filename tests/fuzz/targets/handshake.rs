#![no_main]

#[allow(dead_code, reason = "the suites use the rest")]
#[path = "../handshake.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| checks::handshake(bytes));
