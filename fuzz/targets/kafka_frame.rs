//! A request of the Kafka protocol, without its length.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    buslane_kafka::fuzzing::frame(input);
});
