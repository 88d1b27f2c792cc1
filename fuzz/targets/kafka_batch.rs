//! A record batch of the Kafka protocol, plain or compressed.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    buslane_kafka::fuzzing::batch(input);
});
