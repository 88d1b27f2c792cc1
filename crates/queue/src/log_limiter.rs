//! Bounding the log lines that tenants can cause.

use std::hash::{BuildHasher as _, Hash, RandomState};
use std::num::NonZeroUsize;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

const REMEMBERED_KEYS: NonZeroUsize = NonZeroUsize::new(16 * 1024).expect("not zero");
const LINES_PER_SECOND: u32 = 20;

/// Admits one line for a key in each interval, and twenty a second in all.
pub struct LogLimiter {
    interval: Duration,
    hasher: RandomState,
    recent: Mutex<Recent>,
}

struct Recent {
    keys: LruCache<u64, Instant>,
    /// When the current second began, and its lines.
    second: Option<(Instant, u32)>,
}

impl LogLimiter {
    /// One that has admitted nothing.
    pub fn new(interval: Duration) -> Self {
        let (keys, second) = (LruCache::sparse(REMEMBERED_KEYS), None);
        Self {
            interval,
            hasher: RandomState::new(),
            recent: Mutex::new(Recent { keys, second }),
        }
    }

    /// Whether to write the line now.
    pub fn admits(&self, key: impl Hash) -> bool {
        let (key, now) = (self.hasher.hash_one(key), Instant::now());
        let Recent { keys, second } = &mut *self.recent.lock();
        second.take_if(|(began, _)| now >= *began + Duration::from_secs(1));
        let (_, lines) = second.get_or_insert((now, 0));
        let is_new = keys
            .get(&key)
            .is_none_or(|then| now >= *then + self.interval);
        let is_admitted = is_new && *lines < LINES_PER_SECOND;
        if is_admitted {
            *lines += 1;
            keys.put(key, now);
        }
        is_admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_key_is_admitted_once_in_its_interval_and_a_flood_of_keys_is_cut() {
        let limiter = LogLimiter::new(Duration::from_secs(60));
        let admitted = || (0..30).filter(|key| limiter.admits(key)).count();
        for (seconds, count) in [(0, 20), (0, 0), (1, 10), (1, 0), (60, 20)] {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            assert_eq!(admitted(), count);
        }
    }
}
