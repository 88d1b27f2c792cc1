//! The head of a signed request, and the same bytes as an access key id.

#![no_main]

use buslane_gateway::identity::TokenId;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let named = buslane_sqs::fuzzing::signature(input);
    // Reading the id to revoke goes through every field, where a MAC would stop it at the start.
    let own = format!("BL{}", data_encoding::BASE32_NOPAD.encode(input));
    for key_id in named.into_iter().chain([own]) {
        if let Ok(id) = key_id.parse::<TokenId>() {
            assert_eq!(id.to_string().parse(), Ok(id));
        }
    }
});
