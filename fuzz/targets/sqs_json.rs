//! A request's body in the JSON protocol of SQS.

#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| buslane_sqs::fuzzing::json(body));
