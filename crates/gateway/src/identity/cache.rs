//! Tokens that were already verified, so that a signature is checked once and not per request.
//!
//! An entry stops counting when its token expires or its issuer withdraws the key. Only accepted
//! tokens enter, so a stranger cannot push tenants out.

use std::num::NonZeroUsize;
use std::sync::{Arc, Weak};

use aws_lc_rs::digest::{SHA256, digest};
use lru::LruCache;
use parking_lot::Mutex;

use super::Principal;
use super::claims::has_expired;
use super::jwks::PublicKey;

const SHARDS: usize = 16;
const TOKENS_PER_SHARD: NonZeroUsize = NonZeroUsize::new(4096).expect("not zero");

/// Stands for a token in the cache: entries have a fixed size, and hold no usable credential.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub(super) fn of(token: &str) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest(&SHA256, token.as_bytes()).as_ref());
        Self(bytes)
    }
}

struct Entry {
    principal: Principal,
    /// Dangles once the issuer's key set has been replaced.
    signed_by: Weak<PublicKey>,
}

pub(super) struct VerifiedTokens([Mutex<LruCache<Fingerprint, Entry>>; SHARDS]);

impl VerifiedTokens {
    pub(super) fn new() -> Self {
        Self(std::array::from_fn(|_| {
            Mutex::new(LruCache::sparse(TOKENS_PER_SHARD))
        }))
    }

    pub(super) fn get(&self, token: &Fingerprint, now: u64) -> Option<Principal> {
        let mut shard = self.shard(token).lock();
        let entry = shard.get(token)?;
        if has_expired(entry.principal.0.expires_at, now) || entry.signed_by.strong_count() == 0 {
            shard.pop(token);
            return None;
        }
        Some(entry.principal.clone())
    }

    pub(super) fn insert(&self, token: Fingerprint, principal: Principal, key: &Arc<PublicKey>) {
        let entry = Entry {
            principal,
            signed_by: Arc::downgrade(key),
        };
        self.shard(&token).lock().put(token, entry);
    }

    pub(super) fn clear(&self) {
        self.0.iter().for_each(|shard| shard.lock().clear());
    }

    fn shard(&self, token: &Fingerprint) -> &Mutex<LruCache<Fingerprint, Entry>> {
        &self.0[usize::from(token.0[0]) % SHARDS]
    }
}

#[cfg(test)]
mod tests {
    use super::super::Grant;
    use super::*;

    fn filled(tokens: usize) -> (VerifiedTokens, Arc<PublicKey>) {
        let key = Arc::new(PublicKey::p256(Vec::new()));
        let principal = Principal(Arc::new(Grant {
            org: buslane_bus::org("acme").unwrap(),
            subject: "ada".into(),
            expires_at: 1000,
            access: Default::default(),
            lineage: Vec::new(),
            built_in_key: None,
        }));
        let cache = VerifiedTokens::new();
        for token in 0..tokens {
            cache.insert(Fingerprint::of(&token.to_string()), principal.clone(), &key);
        }
        (cache, key)
    }

    #[test]
    fn an_entry_ends_with_its_token() {
        let (cache, _key) = filled(1);
        assert!(cache.get(&Fingerprint::of("1"), 0).is_none());
        assert!(cache.get(&Fingerprint::of("0"), 1119).is_some());
        assert!(cache.get(&Fingerprint::of("0"), 1120).is_none());
    }

    #[test]
    fn an_entry_ends_with_its_key() {
        let (cache, key) = filled(1);
        drop(key);
        assert!(cache.get(&Fingerprint::of("0"), 0).is_none());
    }

    #[test]
    fn the_oldest_entries_are_evicted() {
        let (cache, _key) = filled(80_000);
        let held: usize = cache.0.iter().map(|shard| shard.lock().len()).sum();
        assert_eq!(held, SHARDS * TOKENS_PER_SHARD.get());
        assert!(cache.get(&Fingerprint::of("0"), 0).is_none());
        assert!(cache.get(&Fingerprint::of("79999"), 0).is_some());
    }
}
