//! The tenants' NATS port on a simulated node. The input chooses a token, and its client's operations.

#![no_main]

#[path = "../../crates/endpoints/nats/src/boundary/mod.rs"]
#[allow(dead_code, reason = "only the seeded test reads the counts")]
mod boundary;

libfuzzer_sys::fuzz_target!(|input: &[u8]| boundary::check(input, &mut Default::default()));
