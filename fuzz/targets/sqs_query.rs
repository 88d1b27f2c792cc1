//! A request's body in the query protocol of SQS.

#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| buslane_sqs::fuzzing::form(body));
